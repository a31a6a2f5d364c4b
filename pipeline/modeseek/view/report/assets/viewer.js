// The large view of the image that the address names.

const PAN_PIXELS = 80;
const STAND_INS = {
  filtered: "F(s), the filtered image, stands in for the source.",
  nothing: "The source is missing, so only boundaries are drawn.",
};

class Viewer {
  constructor() {
    this.dialog = byId("viewer");
    this.stage = byId("stage");
    this.camera = new Camera(this.stage, this.onMove.bind(this), this.onSteer.bind(this));
    this.dialog.onkeydown = (event) => this.onKey(event);
    this.dialog.onclose = () => this.onClose();
    byId("close").onclick = () => go(CLOSED);
    byId("previous").onclick = () => this.step(-1);
    byId("next").onclick = () => this.step(1);
    byId("zoom-in").onclick = () => this.camera.zoom(ZOOM_STEP);
    byId("zoom-out").onclick = () => this.camera.zoom(1 / ZOOM_STEP);
    byId("fit").onclick = () => this.camera.fit();
  }

  show(address) {
    const { level, image, crop, zoom = null } = address;
    if (!image) {
      this.showPart(null);
      this.dialog.close();
      return;
    }
    const row = report.table.ids.indexOf(image);
    this.picture = pictureOf(row);
    this.list = listOf(address);
    this.place = this.list.rows.indexOf(row);
    const parts = this.picture?.parts ?? [];
    const part = parts[Number(crop)] ?? parts[0] ?? null;
    byId("viewer-name").replaceChildren(nameElement(image));
    byId("viewer-scores").textContent = row < 0 ? "" : scoresLine(row, level);
    byId("viewer-coordinates").textContent = row < 0 ? "" : coordinatesLine(row);
    byId("viewer-place").textContent = this.place < 0 ? "" : placeInList(this.place, this.list);
    byId("viewer-note").textContent = part ? pictureNote(this.picture, part, level) : whyNoPicture(row);
    if (hasChanged(this, "buttons", part)) byId("parts").replaceChildren(...partButtons(parts, part));
    if (!this.dialog.open) this.dialog.showModal();
    if (!this.dialog.contains(document.activeElement)) this.stage.focus();
    // At another level the same part stays where it is, so that levels can be compared.
    if (part !== this.camera.part) this.showPart(part, zoom);
    else if (part && zoom !== this.zoom) this.camera.lookAt(part, zoom);
    this.zoom = zoom;
    this.layers?.showLevel(level);
  }

  showPart(part, zoom) {
    this.stage.replaceChildren();
    this.layers = part && new Layers(this.stage, part);
    if (part && part === this.picture.parts[0]) this.layers.sheet.append(...cropFrames(this.picture.parts));
    byId("zoom").textContent = "";
    this.camera.lookAt(part, zoom);
  }

  onSteer() {
    this.zoom = this.camera.view;
    amendSoon({ zoom: this.zoom });
  }

  onMove(placement) {
    this.layers.place(placement);
    const scale = placement.scale * resolutionOf(this.layers.part);
    byId("zoom").textContent = `${formatNumber(Number((100 * scale).toPrecision(3)))}%`;
  }

  step(by) {
    const { rows } = this.list;
    if (!rows.length) return;
    // An image that is not in the list lies between the last and the first.
    const place = this.place < 0 ? Math.min(by, 0) : this.place + by;
    go(imageFields(rows.at(place % rows.length), readAddress().list));
  }

  // The browser has ways of its own to close a dialog, and the address must then follow.
  onClose() {
    if (!this.dialog.open && readAddress().image) go(CLOSED);
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const isForMenu = event.target.matches("select") && event.key.startsWith("Arrow");
    const action = this.actionOf(event.key.toLowerCase());
    if (isForMenu || !action) return;
    event.preventDefault();
    action();
  }

  actionOf(key) {
    const { camera } = this;
    const actions = {
      "+": () => camera.zoom(ZOOM_STEP),
      "=": () => camera.zoom(ZOOM_STEP),
      "-": () => camera.zoom(1 / ZOOM_STEP),
      0: () => camera.fit(),
      arrowleft: () => camera.pan(PAN_PIXELS, 0),
      arrowright: () => camera.pan(-PAN_PIXELS, 0),
      arrowup: () => camera.pan(0, PAN_PIXELS),
      arrowdown: () => camera.pan(0, -PAN_PIXELS),
      escape: () => go(CLOSED),
      b: () => byId("viewer-outlines").click(),
      l: goToNextLevel,
      n: () => this.step(1),
      p: () => this.step(-1),
    };
    return actions[key];
  }
}

// The list that the large view was opened from, in its order on the page. Next and Previous go through it.
function listOf(address) {
  const { list, level } = address;
  const ranking = report.worst[level].find((each) => rankingName(each) === list);
  if (ranking) return { title: rankingTitle(ranking), rows: ranking.rows };
  if (list === "outliers") return { title: "Outliers", rows: outlierRows(level) };
  if (list === "failures") return { title: "Failures", rows: page.failures.table?.found ?? [] };
  if (list !== "images") return { title: "Pictures", rows: page.gallery.rows };
  return { title: page.images.rows ? `Images of ${wellTitle(address)}` : "Images", rows: page.images.table.found };
}

function placeInList(place, { title, rows }) {
  return `${title}: ${formatNumber(place + 1)} of ${formatNumber(rows.length)}`;
}

function goToNextLevel() {
  const { levels } = report;
  const place = levels.indexOf(readAddress().level);
  go({ level: levels[(place + 1) % levels.length] });
}

// How many pixels a part has for each of the image's.
function resolutionOf(part) {
  const [top, left, bottom, right] = part.box;
  return Math.max(part.width, part.height) / Math.max(right - left, bottom - top);
}

function pictureNote(picture, part, level) {
  const notes = picture.sections ? [picture.sections] : [];
  if (picture.shows !== "source") notes.push(STAND_INS[picture.shows]);
  if (resolutionOf(part) < 1) notes.push("This overview is reduced. The crops are at full resolution.");
  if (!part.sides[level]) notes.push("Only they show the small regions of this level.");
  return notes.join(" ");
}

function whyNoPicture(row) {
  if (row < 0) return "This report has no image of that name.";
  if (isMissing(row)) return `This image is missing. ${report.table.errors[row]}`;
  if (report.table.errors[row] !== null) return `This image failed: ${report.table.errors[row]}`;
  return `This image has no picture. ${report.whyNotDrawn}`;
}

function partButtons(parts, current) {
  if (parts.length < 2) return [];
  return parts.map((part, crop) => {
    const properties = { onclick: () => go({ crop, zoom: null }), ariaPressed: part === current, title: placeOf(part) };
    return element("button", properties, crop ? `Crop ${crop}` : "Whole");
  });
}

function placeOf(part) {
  const [top, left, bottom, right] = part.box;
  return `Rows ${top} to ${bottom}, columns ${left} to ${right}`;
}

// Frames that show on the whole image where its crops lie. Their numbers open them.
function cropFrames([whole, ...crops]) {
  const [, , height, width] = whole.box;
  return crops.map(({ box: [top, left, bottom, right] }, index) => {
    const number = element("a", { onclick: () => go({ crop: index + 1, zoom: null }) }, index + 1);
    const frame = element("div", { className: "crop-frame" }, number);
    Object.assign(frame.style, {
      left: `${(100 * left) / width}%`,
      top: `${(100 * top) / height}%`,
      width: `${(100 * (right - left)) / width}%`,
      height: `${(100 * (bottom - top)) / height}%`,
    });
    return frame;
  });
}
