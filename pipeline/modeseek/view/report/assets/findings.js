// What a model found, in all and by groups of images. groups.py and findings.py compute every number here.

const FORMATS = {
  total: formatNumber,
  mean: (value) => formatNumber(value === null ? null : Number(value.toFixed(1))),
  share: formatShare,
};

function gateLine({ name, level }, share, passed, judged) {
  if (!judged) return `${name}: none of ${level} could be judged`;
  return `${name}: ${formatShare(share)} of ${level} (${formatNumber(passed)} of ${formatNumber(judged)})`;
}

// The last grouping is by image.
function sharesByImage(gate) {
  return gate.share.values.at(-1);
}

function imageGateLine(gate, row) {
  return gateLine(gate, sharesByImage(gate)[row], gate.passed[row], gate.judged[row]);
}

function gateTotal(gate) {
  const line = element("b", {}, gateLine(gate, gate.share.overall, gate.nPassed, gate.nJudged));
  return element("p", {}, line, ", by ", element("code", {}, gate.formula));
}

function groupColumns(place, quantities) {
  const { keys, notes, nDone, nFailed, nMissing } = report.table.groupings[place];
  const given = (columns) => columns.map(({ title, values }) => givenColumn(title, values));
  return [
    ...given(keys),
    numberColumn("Images", nDone),
    numberColumn("Failed", nFailed),
    ...(report.table.missing ? [numberColumn("Missing", nMissing)] : []),
    ...quantities.map(({ title, values, format }) => numberColumn(title, values[place], FORMATS[format])),
    ...given(notes),
  ];
}

function classKey({ name, color }, detail = "") {
  return element("span", {}, swatch(color), name, detail);
}

function totalLine({ origin, classes, quantities }) {
  const images = counted(report.table.errors.filter((error) => error === null).length, "image");
  if (!classes) return [element("b", {}, counted(quantities[0].overall ?? 0, "object")), ` in ${images}: ${origin}.`];
  if (!classes.some(({ share }) => share)) return [`No pixel of ${images} has a class, by ${origin}.`];
  const keys = classes.map((each) => classKey(each, `: ${formatShare(each.share)}`));
  return [`Of all classified area in ${images}, by ${origin}:`, element("span", { className: "legend" }, ...keys)];
}

class Findings {
  constructor() {
    const { wells, gates, findings } = report.table;
    this.levels = report.levels.filter((level) => Object.hasOwn(findings, level));
    if (!this.levels.length) return;
    byId("findings").hidden = false;
    byId("gates").append(...gates.map(gateTotal));
    this.maps = wells && new PlateMaps(byId("plates"), wells);
    this.table = new PagedTable(byId("groups"), "Filter the groups", "group-");
    this.by = new Menu("By", "by", { "group-filter": null, "group-sort": null });
    this.table.filter.before(this.by.label);
  }

  // Those of the chosen level, if it has any.
  show(address) {
    const level = [address.level, report.firstLevel, ...this.levels].find((each) => this.levels.includes(each));
    if (!level) return;
    if (hasChanged(this, "level", level)) this.showLevel(level);
    if (hasChanged(this, "columns", level, address.by)) {
      const titles = report.table.groupings.map(({ title }) => title);
      this.columns = groupColumns(this.by.show(titles, address.by), this.quantities);
    }
    this.table.show(address, this.columns);
    this.maps?.show(address, this.quantities);
  }

  showLevel(level) {
    const findings = report.table.findings[level];
    const title = findings.classes ? "Class areas" : "Counts";
    byId("findings-title").textContent = this.levels.length > 1 ? `${title} of ${level}` : title;
    byId("total").replaceChildren(...totalLine(findings));
    this.quantities = [...report.table.gates.map(({ share }) => share), ...findings.quantities];
  }
}

function showClassLegends(level) {
  const classes = report.table.findings[level]?.classes ?? [];
  for (const legend of document.querySelectorAll(".class-legend")) {
    legend.replaceChildren(...classes.map((each) => classKey(each)));
  }
}
