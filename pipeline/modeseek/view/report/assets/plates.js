// A map of each plate, with its wells coloured by one quantity. All plates share one scale.

const MOST_PLATES_AT_ONCE = 4;
// The lightness of a well's colour, in percent, at the least and the greatest value.
const PALEST = 92;
const DARKEST = 28;

function wellName(rowName, column) {
  return rowName + String(column + 1).padStart(2, "0");
}

// For each plate, the number of each well's group, by the well's name.
function groupsByPlate({ keys }) {
  const plates = new Map();
  for (const [group, name] of keys.at(-1).values.entries()) {
    if (name === null) continue;
    const plate = keys.length > 1 ? (keys[0].values[group] ?? "") : "";
    if (!plates.has(plate)) plates.set(plate, new Map());
    plates.get(plate).set(name, group);
  }
  return plates;
}

function wellColor(share) {
  return `hsl(212 65% ${PALEST + share * (DARKEST - PALEST)}%)`;
}

function legendEntry(kind, sign, meaning) {
  const sample = element("span", { className: `well ${kind}` }, sign);
  return element("span", {}, sample, meaning);
}

class PlateMaps {
  constructor(holder, wells) {
    this.wells = wells;
    this.grouping = report.table.groupings[0];
    this.plates = groupsByPlate(this.grouping);
    this.groups = [...this.plates.values()].flatMap((plate) => [...plate.values()]);
    this.quantityMenu = new Menu("Show", "show");
    this.plateMenu = new Menu("Plate", "plate", { well: null });
    this.plateMenu.label.hidden = this.plates.size <= MOST_PLATES_AT_ONCE;
    this.maps = element("div", { className: "maps" });
    this.legend = element("p", { className: "legend quiet" });
    const controls = element("div", { className: "controls" }, this.quantityMenu.label, this.plateMenu.label);
    this.holder = holder;
    holder.append(controls, this.maps, this.legend);
  }

  show(address, quantities) {
    this.holder.hidden = !quantities.length;
    if (!quantities.length || !hasChanged(this, "maps", quantities, address.show, address.plate)) return;
    const titles = quantities.map(({ title }) => title);
    this.quantity = quantities[this.quantityMenu.show(titles, address.show)];
    this.values = this.quantity.values[0];
    this.greatest = this.groups.reduce((most, group) => Math.max(most, this.values[group] ?? 0), 0);
    const names = [...this.plates.keys()];
    const shown = this.plateMenu.label.hidden ? names : [names[this.plateMenu.show(names, address.plate)]];
    this.maps.replaceChildren(...shown.map((plate) => this.plateMap(plate)));
    this.legend.replaceChildren(...this.legendItems());
  }

  plateMap(plate) {
    const columns = [...Array(this.wells.nColumns).keys()];
    const heading = columns.map((column) => element("th", { scope: "col" }, column + 1));
    const rows = this.wells.rowNames.map((rowName) => {
      const cells = columns.map((column) => this.wellCell(plate, wellName(rowName, column)));
      return element("tr", {}, element("th", { scope: "row" }, rowName), ...cells);
    });
    const table = element("table", { className: "plate" }, element("tr", {}, element("td"), ...heading), ...rows);
    if (plate) table.createCaption().append("Plate ", nameElement(plate));
    return element("div", { className: "scrolls" }, table);
  }

  wellCell(plate, name) {
    const group = this.plates.get(plate).get(name);
    if (group === undefined) {
      return element("td", {}, element("span", { className: "well absent", title: `${name}: no image` }));
    }
    const title = `${name}: ${this.describe(group)}`;
    const button = element("button", { className: "well", title, ariaLabel: title });
    button.onclick = () => {
      go({ plate, well: name, filter: null });
      page.images.reveal();
    };
    this.paint(button, group);
    return element("td", {}, button);
  }

  format(value) {
    return FORMATS[this.quantity.format](value);
  }

  // Among shares, a 0 would pass for a well in which no object is positive.
  get empty() {
    if (this.quantity.format === "share") return { value: null, sign: "–", meaning: "nothing to judge" };
    return { value: 0, sign: "0", meaning: "nothing found" };
  }

  countsOf(group) {
    const { nDone, nFailed, nMissing } = this.grouping;
    return { nDone: nDone[group], nFailed: nFailed[group], nMissing: nMissing[group] };
  }

  isUneven(group) {
    const { nDone, nFailed, nMissing } = this.countsOf(group);
    return nDone > 0 && nDone + nFailed + nMissing !== this.wells.usualImages;
  }

  describe(group) {
    const { nDone, nFailed, nMissing } = this.countsOf(group);
    const value = this.values[group];
    const finding = value === this.empty.value ? this.empty.meaning : `${this.quantity.title} ${this.format(value)}`;
    const clauses = nDone ? [`${finding} in ${counted(nDone, "image")}`] : [];
    if (nFailed) clauses.push(`${counted(nFailed, "image")} failed`);
    if (nMissing) clauses.push(`${formatNumber(nMissing)} missing`);
    if (this.isUneven(group)) clauses.push(`other wells have ${counted(this.wells.usualImages, "image")}`);
    const notes = this.grouping.notes.filter(({ values }) => values[group] !== null);
    return [...clauses, ...notes.map(({ title, values }) => `${title} ${values[group]}`)].join("; ");
  }

  paint(button, group) {
    const { nDone, nFailed, nMissing } = this.countsOf(group);
    if (!nDone) {
      button.classList.add("failed");
      button.append("×");
      return;
    }
    button.classList.toggle("partly-failed", nFailed + nMissing > 0);
    button.classList.toggle("uneven", this.isUneven(group));
    const value = this.values[group];
    if (value === this.empty.value) {
      button.classList.add("empty");
      button.append(this.empty.sign);
      return;
    }
    const share = value / (this.greatest || 1);
    button.style.backgroundColor = wellColor(share);
    button.style.color = share > 0.65 ? "white" : "black";
    button.append(this.format(value));
  }

  legendItems() {
    const ramp = swatch(`linear-gradient(to right, ${wellColor(0)}, ${wellColor(0.5)}, ${wellColor(1)})`);
    ramp.classList.add("ramp");
    const items = [
      element("span", {}, this.format(0), ramp, this.format(this.greatest)),
      legendEntry("empty", this.empty.sign, this.empty.meaning),
      legendEntry("failed", "×", "failed or missing"),
      legendEntry("partly-failed", "", "some images failed or are missing"),
      legendEntry("absent", "", "no image"),
    ];
    if (this.groups.some((group) => this.isUneven(group))) {
      const usual = counted(this.wells.usualImages, "image");
      items.push(legendEntry("uneven", "", `not the usual ${usual}, so its total cannot be compared`));
    }
    const nOff = this.wells.names.filter((name) => name === null).length;
    if (nOff) items.push(element("mark", {}, `Not on the map, for want of a well: ${counted(nOff, "image")}`));
    return items;
  }
}
