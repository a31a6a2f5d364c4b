// Starts the page, and keeps it in step with the address. view/report/page.py says what `report` holds.

const report = JSON.parse(byId("data").textContent);
const page = { level: null, address: null };

// A large table comes as gzip in base64.
function unpacked(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length).map((_, place) => characters.charCodeAt(place));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function showLevel(level) {
  page.level = level;
  for (const select of document.querySelectorAll(".level-switch")) {
    select.value = level;
    select.title = report.meanings[level];
  }
  showScores(level);
  showClassLegends(level);
  showSetLegends(level);
}

function showBoundaries(isOn) {
  for (const checkbox of document.querySelectorAll(".lines-switch")) checkbox.checked = isOn;
  document.body.classList.toggle("no-lines", !isOn);
}

function followAddress() {
  if (location.hash === page.address) return;
  page.address = location.hash;
  const address = readAddress();
  if (address.level !== page.level) showLevel(address.level);
  // The large view comes last, since it goes through the lists of the others.
  for (const part of [page.findings, page.gallery, page.images, page.failures, page.viewer]) part.show(address);
}

// The page and the large view each have both switches.
function connectSwitches() {
  for (const select of document.querySelectorAll(".level-switch")) {
    select.onchange = () => go({ level: select.value });
  }
  for (const checkbox of document.querySelectorAll(".lines-switch")) {
    checkbox.onchange = () => showBoundaries(checkbox.checked);
  }
}

// The address is taken, so these are no links.
function connectJumps() {
  for (const button of document.querySelectorAll("[data-to]")) {
    button.onclick = () => byId(button.dataset.to).scrollIntoView();
  }
}

async function start() {
  if (typeof report.table === "string") report.table = await unpacked(report.table);
  page.coordinates = coordinateColumns();
  page.findings = new Findings();
  page.viewer = new Viewer();
  page.gallery = new Gallery(byId("overlays"));
  page.images = new ImageTable(byId("images"));
  page.failures = new FailureTable(byId("failures"));
  connectJumps();
  connectSwitches();
  window.onhashchange = followAddress;
  followAddress();
  if (page.images.rows && !readAddress().image) page.images.reveal();
}

start();
