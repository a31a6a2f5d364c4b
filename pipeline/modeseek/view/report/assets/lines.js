// Boundaries, drawn along the sides of the image's pixels. A line is one screen pixel wide at any zoom.
// It is bright, which shows on dark, and has a shadow, which shows on light.

const RIGHT_SIDE = 1;
const LOWER_SIDE = 2;
const LINE_COLOR = "#ffeb00";
const SHADOW_COLOR = packedColor(0, 0, 0, 150);

function packedColor(...rgba) {
  return new Uint32Array(Uint8Array.from(rgba).buffer)[0];
}

// In the PNG, red marks a boundary on a pixel's right side, and green one on its lower side.
async function loadSides(url) {
  const image = element("img", { src: url });
  await image.decode();
  const { width, height } = image;
  const context = element("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  const rgba = context.getImageData(0, 0, width, height).data;
  const marks = new Uint8Array(width * height);
  for (let pixel = 0; pixel < marks.length; pixel++) {
    if (rgba[4 * pixel] > 127) marks[pixel] |= RIGHT_SIDE;
    if (rgba[4 * pixel + 1] > 127) marks[pixel] |= LOWER_SIDE;
  }
  return { width, height, marks };
}

// Along one axis: the image's pixel under each screen pixel, and under one more. It is -1 beside the image.
function pixelsUnder(screenLength, imageLength, offset, scale) {
  return Int32Array.from({ length: screenLength + 1 }, (_, position) => {
    const pixel = Math.floor((position + 0.5 - offset) / scale);
    return pixel >= 0 && pixel < imageLength ? pixel : -1;
  });
}

// Whether a walk from the pixel `start` crosses a boundary. Zoomed out, one screen pixel is several steps.
function crosses(marks, side, start, stride, nSteps) {
  for (let step = 0; step < nSteps; step++) {
    if (marks[start + step * stride] & side) return true;
  }
  return false;
}

// The image's corner lies at (x, y) of the canvas, and each of its pixels is `scale` of the canvas's wide.
// Each of the `outlines` has its `sides` and its `color`.
function drawLines(canvas, outlines, placement) {
  const lines = new ImageData(canvas.width, canvas.height);
  for (const outline of outlines) addLines(lines, outline, placement);
  canvas.getContext("2d").putImageData(lines, 0, 0);
}

function addLines(lines, { sides, color }, { x: left, y: top, scale }) {
  const { width, height } = lines;
  const lineColor = packedColor(...color.match(/\w\w/g).map((digits) => parseInt(digits, 16)), 255);
  const columns = pixelsUnder(width, sides.width, left, scale);
  const rows = pixelsUnder(height, sides.height, top, scale);
  const colors = new Uint32Array(lines.data.buffer);
  for (let y = 0; y < height - 1; y++) {
    if (rows[y] < 0) continue;
    for (let x = 0; x < width - 1; x++) {
      if (columns[x] < 0) continue;
      const pixel = rows[y] * sides.width + columns[x];
      const isUpright = crosses(sides.marks, RIGHT_SIDE, pixel, 1, columns[x + 1] - columns[x]);
      const isLevel = crosses(sides.marks, LOWER_SIDE, pixel, sides.width, rows[y + 1] - rows[y]);
      const here = y * width + x;
      // A shadow falls on a pixel that comes later, so a line there is drawn over it. It spares another set's line.
      if (isUpright) colors[here + 1] ||= SHADOW_COLOR;
      if (isLevel) colors[here + width] ||= SHADOW_COLOR;
      if (isUpright || isLevel) colors[here] = lineColor;
    }
  }
}
