// The small pictures, each of which opens the large view.

// With no more images than this, their crops are in the gallery too.
const MOST_IMAGES_WITH_CROPS = 6;
// More are made on request, since each costs memory.
const TILES_AT_ONCE = 96;

// The rows of all pictures, the worst first. The ranking settles ties among the page's rounded scores.
function inOrderOf({ measure, side, rows: worst }, level) {
  const others = report.pictures.map(({ row }) => row).filter((row) => !worst.includes(row));
  const order = rowOrder({ values: report.table.scores[level][measure] }, side === "low" ? 1 : -1);
  return [...worst.filter(pictureOf), ...others.sort((a, b) => order(a, b) || a - b)];
}

class Gallery {
  constructor(holder) {
    this.holder = holder;
    this.tilesByRow = new Map();
    this.nShown = TILES_AT_ONCE;
    this.order = new Menu("The worst first, by", "order");
    byId("gallery-order").append(this.order.label);
    byId("more").onclick = () => {
      this.nShown += TILES_AT_ONCE;
      this.arrange();
    };
  }

  show({ level, order }) {
    if (!hasChanged(this, "order", level, order)) return;
    const rankings = report.worst[level];
    const ranking = rankings[this.order.show(rankings.map(rankingTitle), order)];
    this.level = level;
    this.rows = inOrderOf(ranking, level);
    this.arrange();
  }

  arrange() {
    this.tiles = this.rows.slice(0, this.nShown).flatMap((row) => this.tilesOf(row));
    this.holder.replaceChildren(...this.tiles.map((tile) => tile.figure));
    byId("more").hidden = this.rows.length <= this.nShown;
    this.showLevel(this.level);
  }

  tilesOf(row) {
    if (!this.tilesByRow.has(row)) {
      const picture = pictureOf(row);
      const parts = report.pictures.length <= MOST_IMAGES_WITH_CROPS ? picture.parts : picture.parts.slice(0, 1);
      const tiles = parts.map((_, crop) => new Tile(picture, crop));
      this.tilesByRow.set(row, tiles);
    }
    return this.tilesByRow.get(row);
  }

  showLevel(level) {
    for (const tile of this.tiles) tile.showLevel(level);
  }
}

class Tile {
  constructor(picture, crop) {
    this.picture = picture;
    this.crop = crop;
    const name = report.table.ids[picture.row];
    this.frame = link(imageFields(picture.row, null, crop), { className: "frame", ariaLabel: `Open ${name}` });
    this.details = element("div", { className: "quiet" });
    this.figure = element("figure", {}, this.frame, element("figcaption", {}, nameElement(name), this.details));
    this.layers = new Layers(this.frame, picture.parts[crop]);
    new ResizeObserver(() => this.fit()).observe(this.frame);
    new IntersectionObserver((changes) => this.onScroll(changes.at(-1)), { rootMargin: "300px" }).observe(this.frame);
  }

  fit() {
    this.layers.place(fittedPlacement(this.layers.part, this.frame));
  }

  // Boundaries take a moment to draw, so only tiles in sight get them.
  onScroll({ isIntersecting }) {
    this.isInSight = isIntersecting;
    if (this.isInSight) this.layers.showLevel(this.level);
  }

  showLevel(level) {
    this.level = level;
    this.details.replaceChildren(...this.captionLines().map((line) => element("div", {}, line)));
    if (this.isInSight) this.layers.showLevel(level);
  }

  captionLines() {
    const { row, shows, channels, parts } = this.picture;
    const lines = [this.crop ? `Crop ${this.crop}, at full resolution` : scoresLine(row, this.level)];
    if (!this.crop) lines.push(coordinatesLine(row), ...report.table.gates.map((gate) => imageGateLine(gate, row)));
    if (channels && shows !== "nothing") lines.push(channels);
    if (!parts[this.crop].sides[this.level]) lines.push("The regions are too small for this overview. See its crops.");
    if (shows !== "source") lines.push(element("mark", {}, STAND_INS[shows]));
    return lines;
  }
}
