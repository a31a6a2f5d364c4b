"""The images of a collection as a table to sort."""

import numpy as np

from modeseek.core.metrics import QUALITIES
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import has_status
from modeseek.results.collections.summary import sort_keys

_FIRST_COLUMNS = ("image", "n_regions", *QUALITIES, "U", "E")


class Listing:
    """`columns` are the metrics of one level. `order` has the place in them of each row that is shown."""

    def __init__(self, collection: Collection, level: str) -> None:
        self._metrics = collection.metrics
        self._is_done = has_status(self._metrics, "done")
        self.order = np.arange(self._metrics.sizes["image"])
        self._sorted_by = ("image", False)
        self.choose_level(level)

    def choose_level(self, level: str) -> None:
        variables = self._metrics.sel(level=level, drop=True).variables
        names = dict.fromkeys([*_FIRST_COLUMNS, *self._metrics.coords, *variables])
        self.columns = {str(name): variables[name].values for name in names if name in variables}
        # A failed image has no count, where the metrics have 0.
        self.columns["n_regions"] = np.where(self._is_done, self.columns["n_regions"], np.nan)
        self.sort(self._sorted_by[0], descending=self._sorted_by[1])

    def sort(self, column: str, *, descending: bool) -> None:
        """Blanks come last, and ties stay in the order of the ids."""
        self._sorted_by = (column, descending)
        keys = sort_keys(column, self.columns[column])
        self.order = keys.sort_values(ascending=not descending, kind="stable").index.to_numpy()

    def text(self, row: int, column: str) -> str:
        value = self.columns[column][self.order[row]]
        if not isinstance(value, float | np.floating):
            return str(value)
        if np.isnan(value):
            return ""
        return f"{value:.0f}" if value.is_integer() else f"{value:.5g}"

    def row_of(self, image_id: str) -> int:
        return int(np.flatnonzero(self.order == self._metrics.indexes["image"].get_loc(image_id))[0])

    def finished_after(self, row: int, step: int = 1) -> str | None:
        """The id of the next image that did not fail, or with a step of -1 of the one before."""
        places = self.order[row + 1 :] if step > 0 else self.order[:row][::-1]
        ids = (self.columns["image"][place] for place in places if self._is_done[place])
        return next(map(str, ids), None)
