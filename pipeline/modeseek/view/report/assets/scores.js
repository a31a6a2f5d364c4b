// What the scores of one level say: the worst images, the outliers and the distributions.

const GOOD_ENDS = { focus: " (higher is better)", U: " (higher is better)", E: " (lower is better)" };
const MOST_BARS = 40;
// Values whose greatest is more than this many times their least get a logarithmic axis.
const WIDEST_LINEAR_RATIO = 50;

function showScores(level) {
  const rankings = report.worst[level];
  byId("meaning").replaceChildren("Level ", element("b", {}, level), `: ${report.meanings[level]}.`);
  byId("meaning").hidden = report.sets.length > 0 && showsSets(level); // the list of sets has it
  for (const meaning of document.querySelectorAll("[data-measure]")) {
    meaning.hidden = !report.measures[level].includes(meaning.dataset.measure);
  }
  byId("worst").replaceChildren(...rankings.map((ranking) => rankingList(ranking, level)));
  const outliers = rankings.flatMap((ranking) => outlierItems(ranking, level));
  if (!outliers.length) outliers.push(element("li", {}, "No image is far worse than the rest at this level."));
  byId("outliers").replaceChildren(...outliers);
  byId("histograms").replaceChildren(...report.measures[level].map((measure) => histogram(measure, level)));
}

function scoreText(row, measure, level) {
  const value = report.table.scores[level][measure][row];
  if (value === null) return "";
  if (measure === "n_regions") return counted(value, ...regionNouns(level));
  return `${measure} ${formatScore(measure, value)}`;
}

function scoresLine(row, level) {
  const texts = report.measures[level].map((measure) => scoreText(row, measure, level));
  return texts.filter(Boolean).join(", ");
}

function rankingTitle({ measure, side }) {
  if (measure === "n_regions") return side === "low" ? "Fewest objects" : "Most objects";
  return side === "low" ? `Lowest ${measure}` : `Highest ${measure}`;
}

// What the address calls a ranking.
function rankingName({ measure, side }) {
  return `${measure}.${side}`;
}

function outlierRows(level) {
  return [...new Set(report.worst[level].flatMap(({ outliers }) => outliers))];
}

function rankingList(ranking, level) {
  const values = report.table.scores[level][ranking.measure];
  const columns = [nameColumn(rankingName(ranking)), scoreColumn(ranking.measure, level, values)];
  const table = element("table", {}, ...ranking.rows.map((row) => tableRow(columns, row)));
  const list = ranking.rows.length ? table : element("p", { className: "quiet" }, "None to speak of.");
  return element("div", { className: "scrolls" }, element("h3", {}, rankingTitle(ranking)), list);
}

function scoreColumn(measure, level, values) {
  const format = (value) => formatScore(measure, value);
  return { ...numberColumn(measureTitle(measure, level), values, format), name: measure };
}

function outlierItems({ measure, side, outliers }, level) {
  return outliers.map((row) => {
    const finding = `: ${scoreText(row, measure, level)} is unusually ${side}`;
    return element("li", {}, imageLink(row, "outliers"), finding);
  });
}

function histogram(measure, level) {
  const title = measureTitle(measure, level) + (GOOD_ENDS[measure] ?? "");
  const known = report.table.scores[level][measure].filter((value) => value !== null);
  if (!known.length) return element("figure", {}, `${title}: no values`);
  const values = Float64Array.from(known).sort();
  const low = values[0];
  const high = values.at(-1);
  const isLogarithmic = low > 0 && high / low > WIDEST_LINEAR_RATIO;
  const counts = binCounts(isLogarithmic ? values.map(Math.log) : values);
  const axis = [formatScore(measure, low), isLogarithmic ? "logarithmic" : "", formatScore(measure, high)];
  return element(
    "figure",
    {},
    element("figcaption", {}, `${title}: median ${formatScore(measure, medianOf(values))}`),
    element("div", { className: "bars" }, ...bars(counts)),
    element("div", { className: "range quiet" }, ...axis.map((text) => element("span", {}, text))),
  );
}

function medianOf(sorted) {
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

function binCounts(sorted) {
  const nBins = Math.min(MOST_BARS, 4 + 2 * Math.ceil(Math.sqrt(sorted.length)));
  const span = sorted.at(-1) - sorted[0] || 1;
  const counts = new Array(nBins).fill(0);
  for (const value of sorted) {
    const bin = Math.floor((nBins * (value - sorted[0])) / span);
    counts[Math.min(bin, nBins - 1)] += 1;
  }
  return counts;
}

function bars(counts) {
  const tallest = Math.max(...counts);
  return counts.map((count) => {
    const percent = count ? Math.max(2, (100 * count) / tallest) : 0; // one image among thousands still shows
    return element("div", { title: counted(count, "image"), style: `height: ${percent}%` });
  });
}
