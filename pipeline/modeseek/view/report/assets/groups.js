// What a model found, added up over groups of images as Collection.summary does.
//
// A grouping has a `title` and `keys`: columns, by image, whose values tell the groups apart.
// A quantity has a `title`, a `format`, and `of(group)`, which is its value. That of a gate has its `gate`.

// The series that are added up: the count of objects, or the area of each class.
function amounts() {
  const classes = report.table.classes[page.findingsLevel];
  if (!classes) return [report.table.scores[page.findingsLevel].n_regions];
  return classes.classes.map(({ areas }) => areas);
}

function sumOf(values) {
  return values.reduce((sum, value) => sum + value, 0);
}

function groupOf(rows) {
  const done = rows.filter((row) => report.table.errors[row] === null);
  const sums = amounts().map((series) => sumOf(done.map((row) => series[row])));
  const nMissing = rows.filter(isMissing).length;
  return { rows, nDone: done.length, nFailed: rows.length - done.length - nMissing, nMissing, sums, total: sumOf(sums) };
}

function groupsBy(keys) {
  const rowsByKey = new Map();
  for (const row of report.table.ids.keys()) {
    const key = JSON.stringify(keys.map(({ values }) => values[row]));
    if (!rowsByKey.has(key)) rowsByKey.set(key, []);
    rowsByKey.get(key).push(row);
  }
  return [...rowsByKey.values()].map(groupOf);
}

// Where no image has a result nothing was measured, and a 0 would pass for an empty well.
function valueOf(quantity, group) {
  return group.nDone ? quantity.of(group) : null;
}

function countsOf(gate, rows) {
  return [gate.passed, gate.judged].map((counts) => sumOf(rows.map((row) => counts[row])));
}

// Every object counts once, so a field of few objects weighs less than a full one.
function shareOf(gate, rows) {
  const [passed, judged] = countsOf(gate, rows);
  return judged ? passed / judged : null;
}

function gateTitle({ name, level }) {
  return `${name}, % of ${level}`;
}

function gateLine(gate, rows) {
  const [passed, judged] = countsOf(gate, rows);
  if (!judged) return `${gate.name}: none of ${gate.level} could be judged`;
  return `${gate.name}: ${formatShare(passed / judged)} of ${gate.level} (${formatNumber(passed)} of ${formatNumber(judged)})`;
}

function gateQuantity(gate) {
  return { title: gateTitle(gate), format: formatShare, of: (group) => shareOf(gate, group.rows), gate };
}

function gateTotal(gate) {
  const line = element("b", {}, gateLine(gate, [...report.table.ids.keys()]));
  return element("p", {}, line, ", by ", element("code", {}, gate.formula));
}

function countQuantities() {
  const formatMean = (value) => formatNumber(value === null ? null : Number(value.toFixed(1)));
  return [
    { title: "Objects", format: formatNumber, of: (group) => group.total },
    { title: "Objects per image", format: formatMean, of: (group) => group.total / group.nDone },
  ];
}

function classQuantities({ classes, unit }) {
  const shares = classes.map(({ name }, index) => ({
    title: `${name}, share`,
    format: formatShare,
    of: (group) => (group.total ? group.sums[index] / group.total : null),
  }));
  const areas = classes.map(({ name }, index) => ({
    title: `${name}, ${unit}`,
    format: formatNumber,
    of: (group) => group.sums[index],
  }));
  return [...shares, ...areas];
}

function groupings() {
  const { coords, ids, wells } = report.table;
  const byOne = (title, values) => ({ title, keys: [{ title, values }] });
  const names = Object.keys(coords).filter((name) => !wells?.coords.includes(name));
  return [
    ...(wells ? [{ title: "well", keys: wellKeys(wells) }] : []),
    ...names.map((name) => byOne(name, coords[name])),
    byOne("image", ids),
  ];
}

function groupColumns(keys, groups, quantities) {
  const ofGroups = (read) => groups.map(read);
  return [
    ...keys.map(({ title, values }) => givenColumn(title, ofGroups((group) => values[group.rows[0]]))),
    numberColumn("Images", ofGroups((group) => group.nDone)),
    numberColumn("Failed", ofGroups((group) => group.nFailed)),
    ...(report.table.missing ? [numberColumn("Missing", ofGroups((group) => group.nMissing))] : []),
    ...quantities.map((each) => numberColumn(each.title, ofGroups((group) => valueOf(each, group)), each.format)),
  ];
}

function showGroupTable(holder, quantities) {
  const choices = groupings();
  let keyColumns = [];
  const searchText = (row) => keyColumns.map(({ values }) => values[row] ?? "").join(" ");
  const table = new PagedTable(holder, "Filter the groups", searchText);

  function choose(index) {
    const { keys } = choices[index];
    const columns = groupColumns(keys, groupsBy(keys), quantities);
    keyColumns = columns.slice(0, keys.length);
    table.filter.value = "";
    table.show(columns);
  }

  const titles = choices.map(({ title }) => title);
  table.filter.before(menu("By", titles, choose));
  choose(0);
}

function classKey({ name, color }, detail = "") {
  return element("span", {}, swatch(color), name, detail);
}

function totalLine() {
  const { ids } = report.table;
  const classes = report.table.classes[page.findingsLevel];
  const all = groupOf([...ids.keys()]);
  const images = counted(all.nDone, "image");
  if (!classes) return [element("b", {}, counted(all.total, "object")), ` in ${images}.`];
  if (!all.total) return [`No pixel of ${images} has a class.`];
  const keys = classes.classes.map((each, index) => classKey(each, `: ${formatShare(all.sums[index] / all.total)}`));
  return [element("span", { className: "legend" }, `Of all classified area in ${images}:`, ...keys)];
}

// Those of the level that is shown, if it has any, and else those that were shown last or the first that there are.
// `onWell` gets the title and the rows of a well that is clicked.
function showFindings(shownLevel, onWell) {
  const { wells, gates } = report.table;
  const hasFindings = (level) =>
    report.kinds[level] === "instances" || report.table.classes[level] || gates.some((gate) => gate.level === level);
  const levels = report.levels.filter(hasFindings);
  const level = levels.includes(shownLevel) ? shownLevel : (page.findingsLevel ?? levels[0]);
  if (level === page.findingsLevel) return;
  page.findingsLevel = level;
  const classes = report.table.classes[level];
  byId("findings").hidden = false;
  byId("findings-title").textContent = (classes ? "Class areas" : "Counts") + (levels.length > 1 ? ` of ${level}` : "");
  byId("total").replaceChildren(...totalLine());
  for (const id of ["plates", "groups"]) byId(id).replaceChildren();
  byId("gates").replaceChildren(...gates.map(gateTotal));
  const quantities = [...gates.map(gateQuantity), ...(classes ? classQuantities(classes) : countQuantities())];
  if (wells && quantities.length) new PlateMaps(byId("plates"), wells, quantities, onWell).draw();
  showGroupTable(byId("groups"), quantities);
}

function showClassLegends(level) {
  const classes = report.table.classes[level]?.classes ?? [];
  for (const legend of document.querySelectorAll(".class-legend")) {
    legend.replaceChildren(...classes.map((each) => classKey(each)));
  }
}
