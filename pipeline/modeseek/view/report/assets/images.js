// The table of all images, failed ones included, and the table of the failures alone.

class ImageTable {
  constructor(holder) {
    this.table = new PagedTable(holder, "Filter by name or failure", imageSearchText);
    this.rows = undefined; // all
  }

  showLevel(level) {
    this.columns = imageColumns(level);
    this.table.show(this.columns, this.rows);
  }

  showWell(title, rows) {
    const showAll = element("button", { onclick: () => this.showAll() }, "Show all");
    byId("chosen-well").replaceChildren(`Only the images of ${title}. `, showAll);
    this.table.filter.value = "";
    this.restrictTo(rows);
    byId("images-section").scrollIntoView();
    showAll.focus();
  }

  showAll() {
    this.restrictTo(undefined);
    this.table.filter.focus();
  }

  restrictTo(rows) {
    this.rows = rows;
    byId("chosen-well").hidden = !rows;
    this.table.show(this.columns, rows);
  }
}

function imageSearchText(row) {
  const { ids, errors } = report.table;
  return errors[row] === null ? ids[row] : `${ids[row]}\n${isMissing(row) ? "missing" : "failed"}: ${errors[row]}`;
}

function isMissing(row) {
  return Boolean(report.table.missing?.[row]);
}

function failedRows() {
  const { errors } = report.table;
  return [...errors.keys()].filter((row) => errors[row] !== null && !isMissing(row));
}

function nameColumn() {
  return { title: "Image", values: report.table.ids, isText: true, cell: imageLink };
}

function causeColumn(title) {
  const { errors } = report.table;
  const cell = (row) => (errors[row] === null ? "" : element("div", { className: "cause" }, errors[row]));
  return { title, values: errors, isText: true, cell };
}

function imageColumns(level) {
  const { scores, coords, gates, ids } = report.table;
  return [
    nameColumn(),
    ...report.measures[level].map((measure) => scoreColumn(measure, level, scores[level][measure])),
    ...gates.map((gate) => numberColumn(gateTitle(gate), ids.map((_, row) => shareOf(gate, [row])), formatShare)),
    ...Object.entries(coords).map(([name, values]) => givenColumn(name, values)),
    ...(report.table.missing || failedRows().length ? [causeColumn("Failure")] : []),
  ];
}

function showFailures(holder) {
  const rows = failedRows();
  if (!rows.length) {
    holder.append("None.");
    return;
  }
  const table = new PagedTable(holder, "Filter by name or cause", imageSearchText);
  table.show([nameColumn(), causeColumn("Cause")], rows);
  byId("to-failures").onclick = () => byId("failures-section").scrollIntoView();
}
