"""The columns that come from other levels and from formulas: relatives' measures, counts of children, and gates.

They are made whenever a table is read, so a gate can change without a new run.
"""

import logging
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from modeseek.config import Config
from modeseek.config.formulas import Formula, parse
from modeseek.config.levels import Kind
from modeseek.config.settings import formulas_of
from modeseek.core.arrays import Array
from modeseek.core.errors import NotFoundError
from modeseek.results.regions.table import CENTROID_IN_VOLUME, SLICES, STARTS, STOPS, channel_columns

log = logging.getLogger("modeseek")

Columns = dict[str, Array]
# A cell's row does not repeat these of its relatives.
_OF_PLACE = ("label", "unit", "parent", "parent_class", "touches_edge", *CENTROID_IN_VOLUME, *SLICES, *STARTS, *STOPS)
# With fewer objects, two populations cannot be told from chance.
_FEWEST_VALUES = 20
_MOST_VALUES = 20_000
# Between two populations, the density falls to at most this share of the lower peak.
_DIP = 0.7


class Assay:
    """Of one image. `own` reads some rows of a level's own columns, and `whole` all of one stored column."""

    def __init__(
        self,
        config: Config,
        channel_names: Sequence[str] | None,
        own: Callable[[str, slice], Columns],
        whole: Callable[[str, str], Array],
    ) -> None:
        self._config = config
        self._renamed = channel_columns(channel_names)
        self._own = own
        self._whole = whole

    def rows(self, level: str, own: Columns) -> "FamilyRows":
        """`own` has the level's own columns, of consecutive rows."""
        return FamilyRows(self, self._config, level, own)

    def named(self, columns: Columns) -> Columns:
        return {self._renamed.get(name, name): values for name, values in columns.items()}

    def of_relative(self, level: str, labels: Array) -> Columns:
        """Give a level's own columns for some labels, ascending. Where it has no such object they are blank."""
        in_table = self._whole(level, "label")
        first, end = in_table.searchsorted([labels[0], int(labels[-1]) + 1]) if labels.size else (0, 0)
        columns = self._own(level, slice(first, end))
        is_there = np.isin(labels, columns["label"])
        places = np.where(is_there, columns["label"].searchsorted(labels), end - first)
        return {
            name: np.append(values, np.array(None, object if values.dtype == object else float))[places]
            for name, values in columns.items()
        }

    def n_children(self, level: str, labels: Array) -> Array:
        parents = np.sort(self._whole(level, "parent"))
        return parents.searchsorted(labels, "right") - parents.searchsorted(labels)


class FamilyRows:
    """Some objects of a level, with all that their family knows of them."""

    def __init__(self, assay: Assay, config: Config, level: str, own: Columns) -> None:
        self._assay = assay
        self._config = config
        self._level = level
        self._family = config.family_of(level)
        self._tables = {level: own}
        self._labels = own["label"]

    def _table(self, level: str) -> Columns:
        if level not in self._tables:
            self._tables[level] = self._assay.of_relative(level, self._labels)
        return self._tables[level]

    def _shared(self) -> Columns:
        """What holds for an object in every level of its family: the number of its children, and its tissue."""
        sets = self._config.objects
        children = [name for name, own in sets.items() if own.parent in self._family]
        columns = {f"n_{name}": self._assay.n_children(name, self._labels) for name in children}
        in_classes = (name for name in (self._level, *self._family) if _has_parent_class(self._config, name))
        if placed := next(in_classes, None):
            classes = self._table(placed)["parent_class"]
            is_named = classes.dtype == object
            columns["parent_class"] = classes if is_named else np.nan_to_num(classes).astype(np.int64)
        return columns

    def look_up(self, level: str | None, column: str, known: Mapping[str, Array]) -> Array:
        if level is None:
            return known[column]
        table = self._table(level)
        columns = table | self._assay.named(table)
        if _plain(column) not in map(_plain, columns):
            columns |= self._shared()
        for name, values in columns.items():
            if _plain(name) == _plain(column):
                return np.where(values == None, np.nan, values) if values.dtype == object else values.astype(float)  # noqa: E711
        raise NotFoundError(f"column of {level}, which a formula uses,", column, columns)

    def values(self, gates: Mapping[str, str], until: str | None = None) -> Columns:
        """Compute the formulas, in which a test is 1, 0 or NaN. `gates` are those whose `auto` has its numbers."""
        known: Columns = {}
        for name, formula in formulas_of(self._config, self._level).items():
            if name == until:
                break
            formula = parse(gates[name]) if name in gates else formula
            known[name] = self.value_of(formula, known)
            if formula.higher_grades:
                known[f"{name}_grade"] = known[name] + sum(self.value_of(test, known) for test in formula.higher_grades)
        return known

    def value_of(self, formula: Formula, known: Mapping[str, Array]) -> Array:
        try:
            return formula.value(lambda level, column: self.look_up(level, column, known)).astype(float)
        except TypeError:
            raise NotFoundError(
                "A formula compares a number with text, or computes with text. Only a class has a name, as in "
                'nuclei.parent_class == "tumour".'
            ) from None

    def columns(self, gates: Mapping[str, str], *, channel_names: bool) -> Columns:
        """The level's own, and then the others."""

        def as_asked(columns: Columns) -> Columns:
            return self._assay.named(columns) if channel_names else columns

        columns = as_asked(self._tables[self._level]) | self._shared()
        own = self._config.objects.get(self._level)
        if own and own.seeds and not own.outside:  # a whole cell
            for relative in (name for name in self._family if name != self._level):
                theirs = as_asked(self._table(relative)).items()
                columns |= {f"{relative}_{name}": v for name, v in theirs if not name.startswith(_OF_PLACE)}
        for name, values in self.values(gates).items():
            columns[name] = values == 1 if name in self._config.gates else values
        return columns


def _has_parent_class(config: Config, level: str) -> bool:
    parent = config.objects[level].parent if level in config.objects else None
    return parent is not None and config.kind_of(parent) is Kind.CLASSES


def _plain(name: str) -> str:
    """Python's parser has put a formula's names into this form."""
    return unicodedata.normalize("NFKC", name).casefold()


def automatic_gates(config: Config, rows_of: Callable[[str], Iterable[FamilyRows]]) -> dict[str, str]:
    """Write the formulas that have `auto` with numbers. `rows_of` gives a level's objects, image by image."""
    gates: dict[str, str] = {}
    for level in config.stored_levels:
        formulas = formulas_of(config, level) if config.family_of(level)[0] == level else {}
        for name, formula in formulas.items():
            thresholds = []
            for term in formula.automatic:
                by_image = [rows.value_of(term, rows.values(gates, until=name)) for rows in rows_of(level)]
                thresholds.append(threshold_between(np.concatenate([np.empty(0), *by_image])))
            if np.isnan(thresholds).any():
                log.warning(
                    "The objects do not fall into two populations, so the gate %s has no threshold and its results "
                    "are blank. Give a number in place of auto.",
                    name,
                )
            if thresholds:
                gates[name] = formula.with_thresholds(thresholds)
    return gates


def threshold_between(values: Array) -> float:
    """Fit two normal populations, and give the thinnest place between them. It is NaN if there is none.

    Intensities spread in proportion to their size, so values above 0 are also tried as logarithms.
    """
    from sklearn.mixture import GaussianMixture  # slow to import

    values = np.sort(values[np.isfinite(values)])
    n_outliers = values.size // 200  # at each end. One or two would otherwise pass for a population
    values = values[n_outliers : values.size - n_outliers]
    if values.size < _FEWEST_VALUES or values[0] == values[-1]:
        return np.nan
    values = values[:: values.size // _MOST_VALUES + 1]
    fits = []
    for is_log in (False, True)[: 1 + (values[0] > 0)]:
        seen = np.log(values) if is_log else values
        standard = ((seen - seen.mean()) / seen.std())[:, None]
        # What this change of variable adds to a fit's information criterion, so that the fits can be compared.
        stretch = 2 * (values.size * np.log(seen.std()) + is_log * seen.sum())
        for n_populations in (1, 2):
            fit = GaussianMixture(n_populations, reg_covar=1e-3, n_init=3, random_state=0).fit(standard)
            fits.append((fit.bic(standard) + stretch, is_log, seen, fit))
    _, is_log, seen, fit = min(fits, key=lambda entry: entry[0])
    between = np.linspace(fit.means_.min(), fit.means_.max(), 501)
    density = np.exp(fit.score_samples(between[:, None]))
    if density.min() > _DIP * min(density[0], density[-1]):
        return np.nan
    places = between[[density.argmin(), -1]] * seen.std() + seen.mean()
    threshold, upper = np.exp(places) if is_log else places
    # The values themselves must thin out there too. A pile at 0, where a measure is clipped, is no population.
    n_at_threshold, n_at_upper = (np.sum(np.abs(values - at) <= (upper - threshold) / 8) for at in (threshold, upper))
    return float(threshold) if n_at_threshold <= _DIP * n_at_upper else np.nan
