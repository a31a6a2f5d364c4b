// Zoom and pan of the large view, by mouse and by finger.

const ZOOM_STEP = 1.5;
const LARGEST_SCALE = 40;
const WHEEL_PIXELS_A_STEP = 120;

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

class Camera {
  // `onMove` gets each new placement.
  constructor(stage, onMove) {
    this.stage = stage;
    this.onMove = onMove;
    this.part = null;
    stage.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    stage.ondblclick = (event) => this.zoom(ZOOM_STEP ** 2, this.pointOf(event));
    stage.onpointerdown = (event) => this.onGrab(event);
    stage.onpointermove = (event) => this.onDrag(event);
    stage.ondragstart = (event) => event.preventDefault();
    new ResizeObserver(() => this.onResize()).observe(stage);
  }

  // `part` may be null, for no picture.
  lookAt(part) {
    this.part = part;
    this.fit();
  }

  fit() {
    if (!this.part) return;
    this.moveTo(fittedPlacement(this.part, this.stage));
    this.isFitted = true;
  }

  // What lies under `point` stays there.
  zoom(factor, point = { x: this.stage.clientWidth / 2, y: this.stage.clientHeight / 2 }) {
    if (!this.part) return;
    const fitted = fittedPlacement(this.part, this.stage).scale;
    const old = this.placement;
    const scale = clamp(old.scale * factor, Math.min(fitted, 1), Math.max(4 * fitted, LARGEST_SCALE));
    const x = point.x - ((point.x - old.x) * scale) / old.scale;
    const y = point.y - ((point.y - old.y) * scale) / old.scale;
    this.moveTo({ x, y, scale });
  }

  pan(right, down) {
    if (!this.part) return;
    const { x, y, scale } = this.placement;
    this.moveTo({ x: x + right, y: y + down, scale });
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
    if (event.button !== 0 || !event.isPrimary || event.target.closest("a")) return;
    this.stage.setPointerCapture(event.pointerId);
    this.grip = this.pointOf(event);
  }

  onDrag(event) {
    if (!event.isPrimary || !this.stage.hasPointerCapture(event.pointerId)) return;
    const point = this.pointOf(event);
    this.pan(point.x - this.grip.x, point.y - this.grip.y);
    this.grip = point;
  }

  onResize() {
    if (this.isFitted) this.fit();
    else this.pan(0, 0);
  }
}
