"""The names, labels and rows of the levels of one image: stored ones, and cuts that are made on request."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import TREE_LEAVES, Cut, CutToCount, EvenCut, level_named, tree_cut_by
from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.description import Description, LevelSums
from modeseek.core.errors import NotFoundError
from modeseek.core.picture import is_number
from modeseek.engine.measure.uniformity import level_sums
from modeseek.engine.structures.grouping import label_table
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.results.contents import ALL_ROWS, Contents, RegionRows
from modeseek.results.regions.table import measured_columns, only_rows, row_numbers
from modeseek.results.regions.unions import Unions, measure_outlines
from modeseek.results.windows import WindowReader, blocks_of, read_window

if TYPE_CHECKING:
    from modeseek.results.images.superpixels import Superpixels

# With so few rows, numpy's time goes into its calls. So the columns of all levels are then made together, once,
# which halves the time for the tables of a small image.
_FEW_ROWS = 2048
# Making superpixels reads all labels, so a reader that takes turns among a few such cuts must find each again.
_EVEN_CUTS_KEPT = 4
_TREE_OF_LEAVES = {leaves: tree for tree, leaves in TREE_LEAVES.items()}


def checked_level(name: str, config: Config, trees: Sequence[str] | None = None) -> str:
    """Give the name back if that level is stored or can be cut from a tree. Otherwise raise a NotFoundError.

    The `trees` are by default those that a store of these settings keeps.
    """
    stored = config.stored_levels
    if is_among(name, stored):
        return name
    tree = tree_cut_by(name)
    trees = stored_trees(config) if trees is None else trees
    if tree in trees:
        return name
    if tree:
        raise NotFoundError(
            f"The level {name} is a cut of the {tree} tree, which this result lacks: output.trees was off, or none "
            f"of its levels needed that tree. Segment again with {name} among the levels."
        )
    cuts = [f"{tree}_{place}" for tree in trees for place in ("0.1", "n50")]
    raise NotFoundError("level", name, dict.fromkeys([*stored, *cuts]))


def is_among(name: str, levels: Sequence[str]) -> bool:
    """Tell whether a level is one of these. Refuse what is no name at all, such as the labels of `Tree.cut`."""
    if not isinstance(name, str):
        raise NotFoundError(
            f'A level is given by its name here, such as "merge_n50", and not as {type(name).__name__}. '
            "Only Result.regions and Result.columns take labels."
        )
    return name in levels


def stored_trees(config: Config) -> list[str]:
    """The trees that a result of these settings has."""
    return [tree for tree, leaves in TREE_LEAVES.items() if config.output.trees and leaves in config.bases]


@dataclass
class _Cut:
    """A level that is made on request."""

    name: str
    leaves: str  # the level of its tree's leaves
    table: Array  # from their labels to its own
    unions: Unions | None = None  # made when its rows are first asked for


class Levels:
    """The levels of one part of a result. A method that is given an unknown name raises a NotFoundError."""

    def __init__(
        self, config: Config, description: Description, contents: Contents, voxel_size: list[float] | None
    ) -> None:
        """The description of a named set lacks the image's `voxel_size`."""
        self.description = description
        self.contents = contents
        self.shape = description.shape
        self._config = config
        self._voxel_size = voxel_size
        self._stored = [level for level in config.stored_levels if level in description.levels]
        self._hierarchies: dict[str, Hierarchy] = {}
        # Only the latest is kept: a reader goes over one level's blocks, and a slider over ever new heights.
        self._latest_cut: _Cut | None = None
        self._even_cuts: dict[int, Superpixels] = {}  # by their counts, the oldest first

    def require(self, part: str) -> None:
        if not self.contents.has(part):
            raise NotFoundError(
                f"This result has no {part}: output.{part} was off, or none of its levels needed that. "
                "Segment the image again with other settings."
            )

    def hierarchy(self, tree: str) -> Hierarchy:
        if tree not in self._hierarchies:
            self._hierarchies[tree] = Hierarchy._make(field[:] for field in self.contents.tree(tree))
        return self._hierarchies[tree]

    def superpixels(self, n_regions: int) -> "Superpixels":
        """Make an even cut of the merge tree, which the result must have."""
        from modeseek.results.images.superpixels import Superpixels  # here, since it loads numba

        cut = self._even_cuts.get(n_regions)
        if cut is None:
            patches = partial(self.labels, TREE_LEAVES["merge"])
            cut = Superpixels(n_regions, patches, self.hierarchy("merge"), self.description, self.contents)
            self._even_cuts = dict([*self._even_cuts.items(), (n_regions, cut)][-_EVEN_CUTS_KEPT:])
        return cut

    def labels(self, name: str, window: Window) -> Array:
        if even := self._even_cut(name):
            return even.labels(window)
        if not self._is_stored(name):
            cut = self._cut(name)
            return cut.table[self.labels(cut.leaves, window)]
        index = self._stored.index(name)
        return read_window(lambda part: self.contents.values("labels", (index, *part)), self.shape, window)

    def count(self, name: str) -> int:
        """The number of regions."""
        if even := self._even_cut(name):
            return even.count
        return self.description.levels[name].regions if self._is_stored(name) else int(self._cut(name).table.max())

    def sums(self, name: str) -> LevelSums:
        if self._is_stored(name):
            return self.description.levels[name]
        if even := self._even_cut(name):
            return even.sums()
        unions = self._unions(name)
        scale = self.description.value_scale
        if (clipped := unions.leaves.clipped) is not None:
            leaves = unions.leaves._replace(mean=clipped[:, 0], std=clipped[:, 1], missing=None)
            unions = unions._replace(leaves=leaves)
            scale = scale.renumbered(0)
        area = unions.area()
        unknown_distances = np.full(area.size, np.nan)
        return level_sums(area, unions.std(unions.mean()), unknown_distances, scale)

    def means(self, name: str, rows: slice = ALL_ROWS) -> tuple[Array, Array]:
        """The regions' labels, and their means (region, c). This reads no outline."""
        if self._is_stored(name):
            stored = self._as_stored(name, rows)
            return stored.label.copy(), stored.mean.copy()
        even = self._even_cut(name)
        means = even.rows().mean.copy() if even else self._unions(name).mean()
        return np.arange(1, len(means) + 1)[rows], means[rows]

    def missing(self, name: str, rows: slice) -> Array:
        """How many of each region's values are no number, (region, c). It is NaN where that cannot be told."""
        missing = None
        if self._unsegmented_channels() and self._is_stored(name):
            missing = self.stored_rows(name, rows).missing
        elif self._unsegmented_channels():
            even = self._even_cut(name)
            of_all = even.rows().missing if even else self._unions(name).missing()
            missing = None if of_all is None else of_all[rows]
        if missing is None:
            return np.zeros((len(range(self.count(name))[rows]), self.description.channels))
        return missing.astype(float)

    def columns(self, name: str, rows: slice) -> dict[str, Array]:
        """The `measured_columns` of some rows of a level. The caller owns them."""
        if even := self._even_cut(name):
            columns = only_rows(self.measured(even.rows()), rows)
        elif not self._is_stored(name):
            of_cut = self._unions(name).rows(partial(self.labels, name), self.shape)
            return only_rows(self.measured(of_cut), rows)
        elif self._columns_of_all is not None:
            columns = only_rows(self._columns_of_all, self._place_of(name, rows))
        else:
            columns = self.measured(self._with_moments(name, rows))
        return {column: values.copy() for column, values in columns.items()}

    def measured(self, rows: RegionRows) -> dict[str, Array]:
        return measured_columns(rows, self.shape, self._voxel_size)

    def details(self, name: str, rows: slice) -> dict[str, Array]:
        """The further columns that a named set has."""
        if self.description.details is None:
            return {}
        place = self._place_of(name, rows)
        values = self.contents.values("regions/details", (place,))
        columns = dict(zip(self.description.details, values.T.copy(), strict=True))
        if "regions/parent" in self.contents.shapes:
            columns["parent"] = self.contents.values("regions/parent", (place,)).copy()
        return columns

    def whole_column(self, name: str, column: str) -> Array:
        self.require("regions")
        return self.contents.values(f"regions/{column}", (self._place_of(name, ALL_ROWS),))

    def stored_rows(self, name: str, rows: slice = ALL_ROWS) -> RegionRows:
        """Rows of a stored level, whose `n_values` and `sums` are right, or else NaN."""
        stored = self._as_stored(name, rows)
        if "missing" in self.contents.unmeasured and (missing := self._count_missing(name)) is not None:
            return stored._replace(missing=missing[rows])
        return stored

    def _with_moments(self, name: str, rows: slice) -> RegionRows:
        """If the table lacks them, they are measured on the labels."""
        stored = self.stored_rows(name, rows)
        if "moments" not in self.contents.unmeasured:
            return stored
        whole = self._as_stored(name)
        _, moments = measure_outlines(self._row_reader(name, whole), self.shape, whole.bbox)
        return stored._replace(moments=moments[rows])

    @cached_property
    def _columns_of_all(self) -> dict[str, Array] | None:
        self.require("regions")
        n_rows = sum(sums.regions for sums in self.description.levels.values())
        if n_rows > _FEW_ROWS or self.contents.unmeasured or len(self._stored) == 1:
            return None
        return self.measured(self.contents.regions(slice(0, n_rows)))

    def _is_stored(self, name: str) -> bool:
        return is_among(name, self._stored)

    def _place_of(self, name: str, rows: slice) -> slice:
        """All stored levels share one table, in their order."""
        sums = self.description.levels
        first = sum(sums[earlier].regions for earlier in self._stored[: self._stored.index(name)])
        chosen = range(first, first + sums[name].regions)[rows]
        return slice(chosen.start, chosen.start + len(chosen))

    def _as_stored(self, name: str, rows: slice = ALL_ROWS) -> RegionRows:
        self.require("regions")
        return self.contents.regions(self._place_of(name, rows))

    def _row_reader(self, name: str, rows: RegionRows) -> WindowReader:
        return lambda window: row_numbers(rows.label, self.labels(name, window))

    def _unsegmented_channels(self) -> list[int]:
        """Only these can have values that are no number in a region. In the others, those make a pixel no-data."""
        return sorted(set(range(self.description.channels)) - set(self.description.value_scale.channels))

    def _count_missing(self, name: str) -> Array | None:
        """Count the values that are no number in F(s), which keeps the channels that are not segmented."""
        others = self._unsegmented_channels()
        if not others:
            return None
        rows = self._as_stored(name)
        missing = np.zeros((len(rows.label) + 1, self.description.channels))
        if not self.contents.has("filtered"):
            missing[:, others] = np.nan
            return missing[1:]
        read_rows = self._row_reader(name, rows)
        for box in blocks_of(self.shape):
            for channel in others:
                values = self.contents.values("filtered", (channel, *box.window))
                if values.dtype.kind != "f":
                    return None
                np.add.at(missing[:, channel], read_rows(box.window)[~is_number(values)], 1)
        return missing[1:]

    def _even_cut(self, name: str) -> "Superpixels | None":
        """None for a level that is stored, or is another kind of cut."""
        if self._is_stored(name):
            return None
        rule = level_named(checked_level(name, self._config, self.contents.tree_names)).rule
        return self.superpixels(rule.n_regions) if isinstance(rule, EvenCut) else None

    def _cut(self, name: str) -> _Cut:
        cut = self._latest_cut
        if cut is None or cut.name != name:
            level = level_named(checked_level(name, self._config, self.contents.tree_names))
            assert isinstance(level.rule, Cut | CutToCount)  # no other level passes that check unless it is stored
            selection = self.hierarchy(_TREE_OF_LEAVES[level.base]).cut_by(level.rule, self._config)
            cut = self._latest_cut = _Cut(name, level.base.value, label_table(selection))
        return cut

    def _unions(self, name: str) -> Unions:
        cut = self._cut(name)
        if cut.unions is None:
            cut.unions = Unions.of(self.stored_rows(cut.leaves), cut.table)
        return cut.unions
