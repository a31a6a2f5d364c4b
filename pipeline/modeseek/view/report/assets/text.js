// Elements, names and numbers. Names and causes are the user's text: they reach the page only as text nodes.

const LONGEST_UNBROKEN_NAME = 20;
// Where a piece of a name that is too long may break, from the best place to the last resort.
const NAME_BREAKS = [/(?<=[_ ])/, /(?<=[-.,@=])/, /(.{12})/u];
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const wholeNumbers = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const smallNumbers = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

function byId(id) {
  return document.getElementById(id);
}

function element(tag, properties, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, properties);
  node.append(...children);
  return node;
}

function piecesOf(text, [place, ...worsePlaces]) {
  if (text.length <= LONGEST_UNBROKEN_NAME || !place) return [text];
  return text.split(place).flatMap((piece) => (piece ? piecesOf(piece, worsePlaces) : []));
}

// A name may break after a slash, and elsewhere only where it would push its values out of a narrow window.
function nameElement(name) {
  const pieces = name.split(/(?<=\/)/).flatMap((part) => piecesOf(part, NAME_BREAKS));
  const nodes = pieces.flatMap((piece) => [element("span", {}, piece), element("wbr")]);
  return element("span", { className: "name" }, ...nodes);
}

function formatNumber(value) {
  if (value === null) return "";
  return (Math.abs(value) >= 1000 ? wholeNumbers : smallNumbers).format(value);
}

function formatShare(value) {
  return value === null ? "" : `${(100 * value).toFixed(1)}%`;
}

function formatScore(measure, value) {
  if (value === null) return "";
  if (measure === "saturation" || measure === "debris") return `${(100 * value).toFixed(2)}%`;
  if (measure === "focus") return value.toFixed(2);
  return measure === "U" ? value.toFixed(5) : formatNumber(value);
}

function counted(count, singular, plural = `${singular}s`) {
  return `${formatNumber(count)} ${count === 1 ? singular : plural}`;
}

// What a level's regions are called, in the singular and the plural.
function regionNouns(level) {
  if (report.kinds[level] === "instances") return ["object", "objects"];
  if (report.kinds[level] === "classes") return ["class", "classes"];
  return ["region", "regions"];
}

function measureTitle(measure, level) {
  const word = measure === "n_regions" ? regionNouns(level)[1] : measure;
  return word[0].toUpperCase() + word.slice(1);
}

function swatch(color) {
  return element("span", { className: "swatch", style: `background: ${color}` });
}
