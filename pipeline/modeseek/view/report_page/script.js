"use strict";
// Names and causes are the user's text: they reach the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const TITLES = { n_regions: "Regions", U: "U", E: "E" };
const PAGE = 15;
const hasOverlay = new Set(data.overlays.map((overlay) => overlay.image));

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function shown(value) {
  if (typeof value !== "number") return value ?? "";
  return value.toLocaleString("en", Number.isInteger(value) ? {} : { maximumSignificantDigits: 4 });
}

function imageName(index) {
  return hasOverlay.has(index) ? element("a", { href: `#image-${index}` }, data.ids[index]) : data.ids[index];
}

// Only one page of rows is ever in the document, so 100,000 rows cost no more to draw than 15.
function pagedTable(holder, firstCell) {
  let columns = [], order = [], sortedBy = 0, direction = 1, page = 0;
  const filter = element("input", { type: "search", placeholder: "Filter by name", oninput: arrange });
  const turn = (label, step) => element("button", { onclick: () => { page += step; draw(); } }, label);
  const back = turn("Previous", -1), next = turn("Next", 1), count = element("span"), table = element("table");
  holder.append(element("div", { className: "controls" }, filter, back, next, count), table);

  function arrange() {
    const wanted = filter.value.toLowerCase(), names = columns[0].values, keys = columns[sortedBy].values;
    order = [...names.keys()].filter((row) => names[row].toLowerCase().includes(wanted));
    order.sort((a, b) => (keys[a] === null) - (keys[b] === null) || direction * ((keys[a] > keys[b]) - (keys[a] < keys[b])));
    page = 0;
    draw();
  }

  function draw() {
    const rows = order.slice(page * PAGE, (page + 1) * PAGE);
    const align = (column) => ({ className: typeof column.values[0] === "string" ? "text" : "" });
    const heading = columns.map((column, index) => {
      const onclick = () => { direction = sortedBy === index ? -direction : 1; sortedBy = index; arrange(); };
      const arrow = sortedBy !== index ? "" : direction > 0 ? " ▲" : " ▼";
      return element("th", align(column), element("button", { onclick }, column.title + arrow));
    });
    const cells = (row) => columns.map((c, i) => element("td", align(c), i ? shown(c.values[row]) : firstCell(row)));
    table.replaceChildren(element("tr", {}, ...heading), ...rows.map((row) => element("tr", {}, ...cells(row))));
    const first = page * PAGE;
    count.textContent = rows.length ? `${shown(first + 1)} to ${shown(first + rows.length)} of ${shown(order.length)}` : "No rows";
    back.disabled = page === 0;
    next.disabled = first + PAGE >= order.length;
  }

  return (newColumns) => { columns = newColumns; arrange(); };
}

function histogram(name, all) {
  const values = Float64Array.from(all.filter((value) => value !== null)).sort();
  if (!values.length) return element("figure", {}, `${TITLES[name]}: no values`);
  const low = values[0], high = values.at(-1);
  const scale = low > 0 && high / low > 50 ? Math.log : (value) => value;
  const counts = new Array(Math.min(40, 4 + 2 * Math.ceil(Math.sqrt(values.length)))).fill(0);
  for (const value of values) {
    const share = (scale(value) - scale(low)) / (scale(high) - scale(low)) || 0;
    counts[Math.min(Math.floor(share * counts.length), counts.length - 1)] += 1;
  }
  const tallest = Math.max(...counts);
  const bars = counts.map((n) => element("div", { title: `${shown(n)} images`, style: `height: ${n && Math.max(2, 100 * n / tallest)}%` }));
  const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
  const axis = [shown(low), scale === Math.log ? "logarithmic" : "", shown(high)].map((text) => element("span", {}, text));
  return element("figure", {},
    element("figcaption", {}, `${TITLES[name]}: median ${shown(median)}`),
    element("div", { className: "bars" }, ...bars),
    element("div", { className: "range" }, ...axis));
}

const showImages = pagedTable(byId("images"), imageName);

function showOverlays() {
  const level = byId("level").value;
  byId("overlays").replaceChildren(...data.overlays.map(({ image, picture, outlines }) => {
    const layers = [picture, ...(byId("outlines").checked ? [outlines[level]] : [])];
    return element("figure", { id: `image-${image}` },
      element("figcaption", {}, `${data.ids[image]}: ${shown(data.metrics[level].n_regions[image])} regions`),
      element("div", { className: "stack" }, ...layers.map((src) => element("img", { src, alt: "" }))));
  }));
}

function showLevel() {
  const level = byId("level").value, metrics = data.metrics[level];
  byId("histograms").replaceChildren(...Object.keys(TITLES).map((name) => histogram(name, metrics[name])));
  const outliers = data.outliers[level].map(({ image, measure, side }) =>
    element("li", {}, imageName(image), `: ${TITLES[measure]} ${shown(metrics[measure][image])} is unusually ${side}`));
  byId("outliers").replaceChildren(...(outliers.length ? outliers : [element("li", {}, "None at this level.")]));
  showImages([
    { title: "Image", values: data.ids },
    ...Object.entries(TITLES).map(([name, title]) => ({ title, values: metrics[name] })),
    ...Object.entries(data.coords).map(([title, values]) => ({ title, values })),
  ]);
  showOverlays();
}

if (data.failures.length) {
  const columns = ["Image", "Cause"].map((title, i) => ({ title, values: data.failures.map((failure) => failure[i]) }));
  pagedTable(byId("failures"), (row) => data.failures[row][0])(columns);
} else {
  byId("failures").append("None.");
}
byId("level").append(...data.levels.map((level) => element("option", {}, level)));
byId("level").value = ["instances", "classes", "objects", "refined", data.levels[0]].find((level) => data.levels.includes(level));
byId("level").onchange = showLevel;
byId("outlines").onchange = showOverlays;
showLevel();
