// A table that filters, sorts and turns pages. Only one page is in the document, so 100,000 rows are as quick as 15.
//
// A column has a `title` and `values` by row. It may have `isText`, and `cell(row)` for what to show of a value.

const ROWS_A_PAGE = 15;

class PagedTable {
  // `searchText(row)` is what the filter looks in.
  constructor(holder, hint, searchText) {
    this.searchText = searchText;
    this.columns = [];
    this.sortedBy = 0;
    this.direction = 1;
    this.page = 0;
    this.filter = element("input", { type: "search", placeholder: hint, ariaLabel: hint });
    this.filter.oninput = () => this.applyFilter();
    this.back = element("button", { onclick: () => this.turn(-1) }, "Previous");
    this.next = element("button", { onclick: () => this.turn(1) }, "Next");
    this.count = element("span", { role: "status" });
    this.heading = element("tr");
    this.body = element("tbody");
    const table = element("table", {}, element("thead", {}, this.heading), this.body);
    holder.append(
      element("div", { className: "controls" }, this.filter, this.back, this.next, this.count),
      element("div", { className: "scrolls" }, table),
    );
  }

  // `rows` are those to list, by default all.
  show(columns, rows = columns[0].values.keys()) {
    if (columns.length !== this.columns.length) this.sortedBy = 0;
    this.columns = columns;
    this.rows = [...rows];
    this.heading.replaceChildren(...columns.map((column, index) => this.headingCell(column, index)));
    this.sort();
  }

  headingCell(column, index) {
    const button = element("button", { onclick: () => this.sortBy(index) }, column.title);
    return element("th", { className: column.isText ? "text" : "", scope: "col" }, button);
  }

  sortBy(index) {
    this.direction = index === this.sortedBy ? -this.direction : 1;
    this.sortedBy = index;
    this.sort();
  }

  // The heading is only marked, and not made anew, so its button keeps the focus.
  sort() {
    const order = rowOrder(this.columns[this.sortedBy], this.direction);
    this.sorted = [...this.rows].sort(order);
    for (const cell of this.heading.cells) cell.removeAttribute("aria-sort");
    this.heading.cells[this.sortedBy].setAttribute("aria-sort", this.direction > 0 ? "ascending" : "descending");
    this.applyFilter();
  }

  applyFilter() {
    const wanted = searchable(this.filter.value.trim());
    const matches = (row) => searchable(this.searchText(row)).includes(wanted);
    this.found = wanted ? this.sorted.filter(matches) : this.sorted;
    this.page = 0;
    this.draw();
  }

  hasPage(page) {
    return page >= 0 && page * ROWS_A_PAGE < this.found.length;
  }

  turn(step) {
    if (!this.hasPage(this.page + step)) return;
    this.page += step;
    this.draw();
  }

  draw() {
    const first = this.page * ROWS_A_PAGE;
    const rows = this.found.slice(first, first + ROWS_A_PAGE);
    this.body.replaceChildren(...rows.map((row) => tableRow(this.columns, row)));
    const range = `${formatNumber(first + 1)} to ${formatNumber(first + rows.length)}`;
    this.count.textContent = rows.length ? `${range} of ${formatNumber(this.found.length)}` : "No rows";
    // A button that is really disabled would lose the focus.
    this.back.ariaDisabled = !this.hasPage(this.page - 1);
    this.next.ariaDisabled = !this.hasPage(this.page + 1);
  }
}

// A file name may have an accent as a character of its own, where the keyboard gives one letter.
function searchable(text) {
  return text.normalize().toLowerCase();
}

// Blanks come last in both directions.
function rowOrder({ values, isText }, direction) {
  const compare = isText ? naturally : (a, b) => a - b;
  return (first, second) => {
    const a = values[first];
    const b = values[second];
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * compare(a, b);
  };
}

function tableRow(columns, row) {
  const cells = columns.map((column) => element("td", { className: column.isText ? "text" : "" }, column.cell(row)));
  return element("tr", {}, ...cells);
}

function numberColumn(title, values, format = formatNumber) {
  return { title, values, cell: (row) => format(values[row]) };
}

// Values that the user gave are shown as they are: a year gets no comma, and a dose is not rounded.
function givenColumn(title, values) {
  const isText = values.some((value) => typeof value === "string");
  return { title, values, isText, cell: (row) => nameElement(String(values[row] ?? "")) };
}
