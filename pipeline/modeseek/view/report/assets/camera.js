// Zoom and pan of the large view, by mouse and by finger.

const ZOOM_STEP = 1.5;
const LARGEST_SCALE = 40;
const WHEEL_PIXELS_A_STEP = 120;

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

class Camera {
  // `onMove` gets each new placement. `onSteer` is called after those that the reader asked for.
  constructor(stage, onMove, onSteer) {
    this.stage = stage;
    this.onMove = onMove;
    this.onSteer = onSteer;
    this.part = null;
    this.grips = new Map(); // the point of each finger, or of the mouse, that is down
    stage.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    stage.ondblclick = (event) => this.zoom(ZOOM_STEP ** 2, this.pointOf(event));
    stage.onpointerdown = (event) => this.onGrab(event);
    stage.onpointermove = (event) => this.onDrag(event);
    stage.onlostpointercapture = (event) => this.grips.delete(event.pointerId);
    stage.ondragstart = (event) => event.preventDefault();
    new ResizeObserver(() => this.onResize()).observe(stage);
  }

  // The scale and the part's point at the middle of the stage, as in "4_120_80". It is null for a fitted picture.
  get view() {
    if (this.isFitted) return null;
    const { x, y, scale } = this.placement;
    const middle = [(this.stage.clientWidth / 2 - x) / scale, (this.stage.clientHeight / 2 - y) / scale];
    return [scale.toPrecision(6), ...middle.map((place) => place.toFixed(2))].map(Number).join("_");
  }

  // `part` may be null, for no picture. It is fitted unless there is a `view`.
  lookAt(part, view) {
    this.part = part;
    if (!part) return;
    const [wanted, column, row] = (view ?? "").split("_").map(Number);
    if (![wanted, column, row].every(Number.isFinite)) {
      this.moveTo(fittedPlacement(part, this.stage));
      this.isFitted = true;
      return;
    }
    const scale = this.allowed(wanted);
    this.moveTo({ x: this.stage.clientWidth / 2 - scale * column, y: this.stage.clientHeight / 2 - scale * row, scale });
  }

  fit() {
    if (!this.part) return;
    this.lookAt(this.part);
    this.onSteer();
  }

  allowed(scale) {
    const fitted = fittedPlacement(this.part, this.stage).scale;
    return clamp(scale, Math.min(fitted, 1), Math.max(4 * fitted, LARGEST_SCALE));
  }

  // What lies under `point` stays there.
  zoom(factor, point = { x: this.stage.clientWidth / 2, y: this.stage.clientHeight / 2 }) {
    if (!this.part) return;
    const old = this.placement;
    const scale = this.allowed(old.scale * factor);
    const x = point.x - ((point.x - old.x) * scale) / old.scale;
    const y = point.y - ((point.y - old.y) * scale) / old.scale;
    this.moveTo({ x, y, scale });
    this.onSteer();
  }

  pan(right, down) {
    if (!this.part) return;
    const { x, y, scale } = this.placement;
    this.moveTo({ x: x + right, y: y + down, scale });
    this.onSteer();
  }

  // The picture always covers the middle of the stage, so it cannot be lost.
  moveTo({ x, y, scale }) {
    const middleX = this.stage.clientWidth / 2;
    const middleY = this.stage.clientHeight / 2;
    this.placement = {
      x: clamp(x, middleX - scale * this.part.width, middleX),
      y: clamp(y, middleY - scale * this.part.height, middleY),
      scale,
    };
    this.isFitted = false;
    this.onMove(this.placement);
  }

  pointOf(event) {
    const box = this.stage.getBoundingClientRect();
    return { x: event.clientX - box.left, y: event.clientY - box.top };
  }

  onWheel(event) {
    event.preventDefault();
    const isInPixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL;
    const steps = isInPixels ? event.deltaY / WHEEL_PIXELS_A_STEP : Math.sign(event.deltaY);
    this.zoom(ZOOM_STEP ** -steps, this.pointOf(event));
  }

  onGrab(event) {
    if (event.button !== 0 || event.target.closest("a")) return;
    this.stage.setPointerCapture(event.pointerId);
    this.grips.set(event.pointerId, this.pointOf(event));
  }

  // One finger pans. With two, the picture stays under both.
  onDrag(event) {
    if (!this.grips.has(event.pointerId)) return;
    const before = spanOf([...this.grips.values()]);
    this.grips.set(event.pointerId, this.pointOf(event));
    const after = spanOf([...this.grips.values()]);
    this.pan(after.x - before.x, after.y - before.y);
    if (before.length && after.length) this.zoom(after.length / before.length, after);
  }

  onResize() {
    if (!this.part) return;
    if (this.isFitted) this.lookAt(this.part);
    else this.moveTo(this.placement);
  }
}

// The middle of the first two points, and their distance.
function spanOf([first, second = first]) {
  const length = Math.hypot(second.x - first.x, second.y - first.y);
  return { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2, length };
}
