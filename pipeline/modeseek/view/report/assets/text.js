// Elements, names and numbers. Names and causes are the user's text: they reach the page only as text nodes.

const LONGEST_UNBROKEN_NAME = 24;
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

// A labelled menu. `onChoice` gets the place of the title that was chosen.
function menu(label, titles, onChoice) {
  const options = titles.map((title) => element("option", {}, title));
  const select = element("select", {}, ...options);
  select.onchange = () => onChoice(select.selectedIndex);
  return element("label", {}, `${label} `, select);
}

// A name may break after a slash, and a long part of it also after an underscore or a space. A word never breaks.
function nameElement(name) {
  const parts = name.split(/(?<=\/)/);
  const pieces = parts.flatMap((part) => (part.length > LONGEST_UNBROKEN_NAME ? part.split(/(?<=[_ ])/) : [part]));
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
