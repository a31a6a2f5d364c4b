// Named sets of objects, whose outlines are drawn together. `report.sets` is in the order of drawing.

function setOf(level) {
  return report.sets.find((set) => set.level === level);
}

// The regions of a partition cover the image, and would only be confused with objects.
function showsSets(level) {
  return report.kinds[level] !== "partition";
}

// The levels to outline, each with its colour, from the lowest up. The chosen level is always among them.
function outlinesAt(level) {
  const others = report.sets.filter((set) => showsSets(level) && set.isShown && set.level !== level);
  return setOf(level) ? [...others, setOf(level)] : [{ level, color: LINE_COLOR }, ...others];
}

function setKey(set, level) {
  const isChosen = set.level === level;
  const checkbox = element("input", { type: "checkbox", checked: set.isShown || isChosen, disabled: isChosen });
  checkbox.dataset.set = set.level;
  checkbox.onchange = () => switchSet(set, checkbox.checked);
  return element("label", { title: report.meanings[set.level] }, checkbox, swatch(set.color), set.level);
}

function showSetLegends(level) {
  const sets = showsSets(level) ? report.levels.map(setOf).filter(Boolean) : [];
  for (const legend of document.querySelectorAll(".set-legend")) {
    legend.replaceChildren(...sets.map((set) => setKey(set, level)));
  }
}

function switchSet(set, isShown) {
  set.isShown = isShown;
  for (const checkbox of document.querySelectorAll(`[data-set="${set.level}"]`)) checkbox.checked = isShown;
  page.gallery.showLevel(page.level);
  page.viewer.layers?.showLevel(page.level);
}
