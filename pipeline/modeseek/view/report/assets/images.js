// The table of all images, failed ones included, and the table of the failures alone.

class ImageTable {
  constructor(holder) {
    this.table = new PagedTable(holder, "Filter by any column", "");
    byId("show-all").onclick = () => {
      go({ well: null });
      this.table.filter.focus();
    };
  }

  show(address) {
    const { wells } = report.table;
    if (hasChanged(this, "columns", address.level)) this.columns = imageColumns(address.level);
    if (hasChanged(this, "rows", address.plate, address.well)) {
      const isOfWell = (row) => wells.names[row] === address.well && wells.plates[row] === (address.plate ?? "");
      this.rows = wells && address.well ? [...wells.names.keys()].filter(isOfWell) : undefined;
      byId("chosen-well").hidden = !this.rows;
      byId("well-name").textContent = wellTitle(address);
    }
    this.table.show(address, this.columns, this.rows);
  }

  reveal() {
    byId("images-section").scrollIntoView();
    byId("show-all").focus();
  }
}

class FailureTable {
  constructor(holder) {
    this.rows = failedRows();
    if (!this.rows.length) {
      holder.append("None.");
      return;
    }
    this.table = new PagedTable(holder, "Filter by name or cause", "failure-");
    this.columns = [nameColumn("failures"), causeColumn("Cause")];
  }

  show(address) {
    this.table?.show(address, this.columns, this.rows);
  }
}

function wellTitle({ plate, well }) {
  return plate ? `well ${well} of plate ${plate}` : `well ${well}`;
}

function isMissing(row) {
  return Boolean(report.table.missing?.[row]);
}

function failedRows() {
  const { errors } = report.table;
  return [...errors.keys()].filter((row) => errors[row] !== null && !isMissing(row));
}

function nameColumn(list) {
  const { ids } = report.table;
  return { title: "Image", values: ids, isText: true, text: (row) => ids[row], cell: (row) => imageLink(row, list) };
}

function causeColumn(title) {
  const { errors } = report.table;
  const text = (row) => (errors[row] === null ? "" : `${isMissing(row) ? "missing" : "failed"}: ${errors[row]}`);
  const cell = (row) => (errors[row] === null ? "" : element("div", { className: "cause" }, errors[row]));
  return { title, values: errors, isText: true, text, cell };
}

// The user's coordinates. The plate and the well come first, as the map names them, unless those say the same.
function coordinateColumns() {
  const { coords, wells } = report.table;
  const columns = Object.entries(coords).map(([name, values]) => givenColumn(name, values));
  if (!wells) return columns;
  const isNamedAlike = wells.names.every((name, row) => name === null || name === coords[wells.coords.well]?.[row]);
  if (!isNamedAlike) columns.unshift(givenColumn("Well", wells.names));
  if (!wells.coords.plate && wells.plates.some(Boolean)) columns.unshift(givenColumn("Plate", wells.plates));
  return columns;
}

function coordinatesLine(row) {
  const known = page.coordinates.filter((column) => column.text(row));
  return known.map((column) => `${column.title} ${column.text(row)}`).join(", ");
}

function imageColumns(level) {
  const { scores, gates } = report.table;
  return [
    nameColumn("images"),
    ...report.measures[level].map((measure) => scoreColumn(measure, level, scores[level][measure])),
    ...gates.map((gate) => numberColumn(gate.share.title, sharesByImage(gate), formatShare)),
    ...page.coordinates,
    ...(report.table.missing || failedRows().length ? [causeColumn("Failure")] : []),
  ];
}
