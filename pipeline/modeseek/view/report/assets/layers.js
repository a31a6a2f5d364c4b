// One part of an image in a frame: its picture, the tint of its classes, and its boundaries.
// A placement has the part's corner `x` and `y` in the frame, and its `scale`, in CSS pixels.

function pictureOf(row) {
  return report.pictures.find((picture) => picture.row === row);
}

function fittedPlacement(part, frame) {
  const scale = Math.min(frame.clientWidth / part.width, frame.clientHeight / part.height);
  const x = (frame.clientWidth - scale * part.width) / 2;
  const y = (frame.clientHeight - scale * part.height) / 2;
  return { x, y, scale };
}

class Layers {
  constructor(frame, part) {
    this.frame = frame;
    this.part = part;
    this.outlines = [];
    this.sheet = element("div", { className: "sheet" }, element("img", { src: part.picture, alt: "" }));
    this.canvas = element("canvas", { className: "lines" });
    this.tints = Object.entries(part.tints).map(([level, src]) => {
      const image = element("img", { src, alt: "", className: "tint" });
      this.sheet.append(image);
      return { level, image };
    });
    frame.replaceChildren(this.sheet, this.canvas);
  }

  async showLevel(level) {
    const wanted = outlinesAt(level).filter((outline) => this.part.sides[outline.level]);
    const choice = [level, ...wanted.map((outline) => outline.level)].join();
    if (choice === this.choice) return;
    this.choice = choice;
    const load = async (outline) => ({ color: outline.color, sides: await loadSides(this.part.sides[outline.level]) });
    const outlines = await Promise.all(wanted.map(load));
    if (choice !== this.choice) return; // another was made meanwhile
    this.outlines = outlines;
    for (const tint of this.tints) tint.image.hidden = tint.level !== level;
    this.draw();
    this.canvas.dataset.level = level;
  }

  place(placement) {
    this.placement = placement;
    const { x, y, scale } = placement;
    Object.assign(this.sheet.style, {
      left: `${x}px`,
      top: `${y}px`,
      width: `${scale * this.part.width}px`,
      height: `${scale * this.part.height}px`,
      imageRendering: scale >= 4 ? "pixelated" : "auto",
    });
    // A drag moves the picture more often than the screen is drawn.
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { canvas, frame } = this;
    canvas.width = Math.round(frame.clientWidth * devicePixelRatio); // this clears it too
    canvas.height = Math.round(frame.clientHeight * devicePixelRatio);
    if (!this.outlines.length || !this.placement || !canvas.width || !canvas.height) return;
    const x = this.placement.x * devicePixelRatio;
    const y = this.placement.y * devicePixelRatio;
    const scale = this.placement.scale * devicePixelRatio;
    // The smaller the picture, the more of it the lines cover, so they let more of it through.
    // Those of sets are told apart by their colours, which must stay true.
    canvas.style.opacity = this.outlines.length > 1 ? 1 : Math.min(0.5 + 0.25 * scale, 1);
    drawLines(canvas, this.outlines, { x, y, scale });
  }
}
