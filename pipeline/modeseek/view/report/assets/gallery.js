// The small pictures, each of which opens the large view.

// With no more images than this, their crops are in the gallery too.
const MOST_IMAGES_WITH_CROPS = 6;

class Gallery {
  constructor(holder) {
    const hasRoom = report.pictures.length <= MOST_IMAGES_WITH_CROPS;
    this.tiles = report.pictures.flatMap((picture) => {
      const parts = hasRoom ? picture.parts : picture.parts.slice(0, 1);
      return parts.map((_, crop) => new Tile(picture, crop));
    });
    holder.append(...this.tiles.map((tile) => tile.figure));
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
    this.frame = element("a", { className: "frame", ariaLabel: `Open ${name}` });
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
    this.frame.href = imageAddress(this.picture.row, this.crop);
    this.details.replaceChildren(...this.captionLines().map((line) => element("div", {}, line)));
    if (this.isInSight) this.layers.showLevel(level);
  }

  captionLines() {
    const { row, shows, channels, parts } = this.picture;
    const lines = [this.crop ? `Crop ${this.crop}, at full resolution` : scoresLine(row, this.level)];
    if (!this.crop) lines.push(...report.table.gates.map((gate) => gateLine(gate, [row])));
    if (channels && shows !== "nothing") lines.push(channels);
    if (!parts[this.crop].sides[this.level]) lines.push("The regions are too small for this overview. See its crops.");
    if (shows !== "source") lines.push(element("mark", {}, STAND_INS[shows]));
    return lines;
  }
}
