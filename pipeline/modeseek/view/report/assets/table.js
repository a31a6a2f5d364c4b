// A table that filters, sorts and turns pages. Only one page is in the document, so 100,000 rows are as quick as 15.
//
// A column has a `title`, `values` by row, and `text(row)`, which the filter looks in. It may have `isText`,
// `cell(row)` to show more than that text, and a `name` for the address, if its title changes with the level.

const ROWS_A_PAGE = 15;

class PagedTable {
  // The table's fields in the address begin with `prefix`.
  constructor(holder, hint, prefix) {
    this.filterField = `${prefix}filter`;
    this.sortField = `${prefix}sort`;
    this.filter = element("input", { type: "search", placeholder: hint, ariaLabel: hint, autocomplete: "off" });
    this.filter.oninput = () => this.onType();
    this.back = element("button", { onclick: () => this.turn(-1) }, "Previous");
    this.next = element("button", { onclick: () => this.turn(1) }, "Next");
    this.count = element("span", { role: "status" });
    this.heading = element("tr");
    this.body = element("tbody");
    const table = element("table", { className: "paged" }, element("thead", {}, this.heading), this.body);
    holder.append(
      element("div", { className: "controls" }, this.filter, this.back, this.next, this.count),
      element("div", { className: "scrolls" }, table),
    );
  }

  // `rows` are those to list, by default all.
  show(address, columns, rows) {
    const sort = address[this.sortField] ?? "";
    const typed = address[this.filterField] ?? "";
    this.columns = columns;
    if (hasChanged(this, "heading", columns)) {
      this.heading.replaceChildren(...columns.map((column) => this.headingCell(column)));
    }
    if (hasChanged(this, "order", columns, rows, sort)) this.sort(rows ?? columns[0].values.keys(), sort);
    if (hasChanged(this, "found", this.sorted, typed)) this.applyFilter(typed);
  }

  headingCell(column) {
    const button = element("button", { onclick: () => this.sortBy(column) }, column.title);
    return element("th", { className: column.isText ? "text" : "", scope: "col" }, button);
  }

  sortBy(column) {
    const isReversed = column === this.sortedBy && this.direction > 0;
    go({ [this.sortField]: sortName(column, isReversed ? -1 : 1) });
  }

  // The heading is only marked, and not made anew, so its button keeps the focus.
  sort(rows, wanted) {
    const named = this.columns.find((column) => [sortName(column, 1), sortName(column, -1)].includes(wanted));
    this.sortedBy = named ?? this.columns[0];
    this.direction = wanted === sortName(this.sortedBy, -1) ? -1 : 1;
    this.sorted = [...rows].sort(rowOrder(this.sortedBy, this.direction));
    for (const cell of this.heading.cells) cell.removeAttribute("aria-sort");
    const cell = this.heading.cells[this.columns.indexOf(this.sortedBy)];
    cell.setAttribute("aria-sort", this.direction > 0 ? "ascending" : "descending");
  }

  // Back undoes a filter as a whole, and not letter by letter.
  onType() {
    const change = readAddress()[this.filterField] && this.filter.value ? amend : go;
    change({ [this.filterField]: this.filter.value });
  }

  // Each word must be in some column.
  applyFilter(typed) {
    if (this.filter.value !== typed) this.filter.value = typed;
    const words = searchable(typed).match(/\S+/g) ?? [];
    const matches = (row) => words.every((word) => this.columns.some((column) => hasWord(column, row, word)));
    this.found = this.sorted.filter(matches);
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

function sortName({ name, title }, direction) {
  return `${name ?? title}.${direction > 0 ? "up" : "down"}`;
}

// A number must begin with the word, since its last digits would match by chance. Its commas need no typing.
function hasWord(column, row, word) {
  if (!column.isText && !/^[-\d]/.test(word)) return false;
  column.searchable ??= column.values.map((_, each) => searchable(column.text(each)));
  if (column.isText) return column.searchable[row].includes(word);
  return column.searchable[row].replaceAll(",", "").startsWith(word.replaceAll(",", ""));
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

// In a narrow window each value has its title beside it.
function tableCell(column, row) {
  const cell = element("td", { className: column.isText ? "text" : "" }, (column.cell ?? column.text)(row));
  cell.dataset.title = column.title;
  return cell;
}

function tableRow(columns, row) {
  return element("tr", {}, ...columns.map((column) => tableCell(column, row)));
}

function numberColumn(title, values, format = formatNumber) {
  return { title, values, text: (row) => format(values[row]) };
}

// Values that the user gave are shown as they are: a year gets no comma, and a dose is not rounded.
function givenColumn(title, values) {
  const isText = values.some((value) => typeof value === "string");
  const text = (row) => String(values[row] ?? "");
  return { title, values, isText, text, cell: (row) => text(row) && nameElement(text(row)) };
}
