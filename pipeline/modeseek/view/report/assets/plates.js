// A map of each plate, with its wells coloured by one quantity. All plates share one scale.

const MOST_PLATES_AT_ONCE = 4;
// The lightness of a well's colour, in percent, at the least and the greatest value.
const PALEST = 92;
const DARKEST = 28;

// The columns that tell wells apart. A1 and A01 are one well here.
function wellKeys({ plates, rows, columns, rowNames }) {
  const names = rows.map((row, image) => (row === null ? null : wellName(rowNames[row], columns[image])));
  const well = { title: "well", values: names };
  return plates.some(Boolean) ? [{ title: "plate", values: plates }, well] : [well];
}

function wellName(rowName, column) {
  return rowName + String(column + 1).padStart(2, "0");
}

// For each plate, its groups of images by the name of their well.
function wellsByPlate(wells) {
  const keys = wellKeys(wells);
  const plates = new Map();
  for (const group of groupsBy(keys)) {
    const plate = wells.plates[group.rows[0]];
    const name = keys.at(-1).values[group.rows[0]];
    if (name === null) continue;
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
  constructor(holder, wells, quantities, onWell) {
    this.wells = wells;
    this.onWell = onWell;
    this.plates = wellsByPlate(wells);
    this.quantity = quantities[0];
    const names = [...this.plates.keys()].sort(naturally);
    this.shown = names.length > MOST_PLATES_AT_ONCE ? [names[0]] : names;
    const controls = element("div", { className: "controls" });
    const titles = quantities.map(({ title }) => title);
    controls.append(menu("Show", titles, (index) => this.change({ quantity: quantities[index] })));
    if (this.shown !== names) controls.append(menu("Plate", names, (index) => this.change({ shown: [names[index]] })));
    this.maps = element("div", { className: "maps" });
    this.legend = element("p", { className: "legend quiet" });
    holder.append(controls, this.maps, this.legend);
  }

  change(choice) {
    Object.assign(this, choice);
    this.draw();
  }

  draw() {
    const groups = [...this.plates.values()].flatMap((plate) => [...plate.values()]);
    this.greatest = groups.reduce((most, group) => Math.max(most, valueOf(this.quantity, group) ?? 0), 0);
    this.maps.replaceChildren(...this.shown.map((plate) => this.plateMap(plate)));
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
    if (!group) return element("td", {}, element("span", { className: "well absent", title: `${name}: no image` }));
    const place = plate ? `well ${name} of plate ${plate}` : `well ${name}`;
    const title = `${name}: ${this.describe(group)}`;
    const button = element("button", { className: "well", title, ariaLabel: title });
    button.onclick = () => this.onWell(place, group.rows);
    this.paint(button, group);
    return element("td", {}, button);
  }

  isEmpty(group) {
    return this.quantity.gate ? valueOf(this.quantity, group) === null : !group.total;
  }

  // Under a gate, a 0 would pass for a well in which no object is positive.
  get emptyKey() {
    return this.quantity.gate ? { sign: "–", meaning: "nothing to judge" } : { sign: "0", meaning: "nothing found" };
  }

  describe(group) {
    const missing = group.nMissing ? `; ${formatNumber(group.nMissing)} missing` : "";
    if (!group.nDone) return `${counted(group.nFailed, "image")} failed${missing}`;
    const { title, format } = this.quantity;
    const finding = this.isEmpty(group) ? this.emptyKey.meaning : `${title} ${format(valueOf(this.quantity, group))}`;
    const failures = group.nFailed ? `; ${formatNumber(group.nFailed)} more failed` : "";
    return `${finding} in ${counted(group.nDone, "image")}${failures}${missing}`;
  }

  paint(button, group) {
    if (!group.nDone) {
      button.classList.add("failed");
      button.append("×");
      return;
    }
    button.classList.toggle("partly-failed", group.nDone < group.rows.length);
    if (this.isEmpty(group)) {
      button.classList.add("empty");
      button.append(this.emptyKey.sign);
      return;
    }
    const value = valueOf(this.quantity, group);
    const share = value / (this.greatest || 1);
    button.style.backgroundColor = wellColor(share);
    button.style.color = share > 0.65 ? "white" : "black";
    button.append(this.quantity.format(value));
  }

  legendItems() {
    const { format } = this.quantity;
    const ramp = swatch(`linear-gradient(to right, ${wellColor(0)}, ${wellColor(0.5)}, ${wellColor(1)})`);
    ramp.classList.add("ramp");
    const items = [
      element("span", {}, format(0), ramp, format(this.greatest)),
      legendEntry("empty", this.emptyKey.sign, this.emptyKey.meaning),
      legendEntry("failed", "×", "failed or missing"),
      legendEntry("partly-failed", "", "some images failed or are missing"),
      legendEntry("absent", "", "no image"),
    ];
    const nOff = this.wells.rows.filter((row) => row === null).length;
    if (nOff) items.push(element("mark", {}, `Not on the map, for want of a well: ${counted(nOff, "image")}`));
    return items;
  }
}
