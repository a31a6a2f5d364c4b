"""The labels and rows that an export writes: as the store has them, or with the numbers of linked objects."""

from collections.abc import Iterator
from functools import partial

from modeseek.export.request import Request
from modeseek.results import linking
from modeseek.results.batches import row_batches
from modeseek.results.contents import ALL_ROWS
from modeseek.results.linked_table import Columns, linked_values, renumbered
from modeseek.results.plane_opener import PlaneOpener
from modeseek.results.region_parts import reads_by_rows
from modeseek.results.region_table import with_counts
from modeseek.results.result import Result
from modeseek.results.stack_layout import StackLayout, z_step
from modeseek.results.windows import WindowReader
from modeseek.store.root import Store


class Planes:
    """The images of one stack, or one image by itself."""

    def __init__(self, store: Store, layout: StackLayout, request: Request) -> None:
        self.layout = layout
        self.request = request
        self._open = PlaneOpener(store, layout)
        self._latest: Result | None = None
        self._links: dict[str, linking.Links] = {}

    def result(self, image_id: str) -> Result:
        """Open an image. The latest stays open, with what it has decoded, for its other levels."""
        if self._latest is None or self._latest.id != image_id:
            self._latest = self._open(image_id)
        return self._latest

    def labels(self, image_id: str, level: str) -> WindowReader:
        result = self.result(image_id)
        if not self.request.link:
            return partial(result.level, level)
        return partial(linking.numbered, result, level, self._linked(level).numbers[image_id])

    def columns(self, image_id: str, level: str, rows: slice = ALL_ROWS) -> Columns:
        request = self.request
        result = self.result(image_id)
        columns = result.columns(level, parent=request.parent, channel_names=request.channel_names, rows=rows)
        if not request.link:
            return columns
        if request.parent:
            columns["parent"] = self._linked(request.parent).numbers[image_id][columns["parent"]]
        return renumbered(columns, self._linked(level).numbers[image_id])

    def column_parts(self, image_id: str, level: str) -> Iterator[Columns]:
        """Give the same rows some at a time, since all of a slide's may not fit in memory."""
        result = self.result(image_id)
        is_divided = reads_by_rows(result.config, level, self.request.parent)
        for rows in row_batches(result.n_regions(level)) if is_divided else [ALL_ROWS]:
            yield self.columns(image_id, level, rows)

    def linked_columns(self, level: str) -> Columns:
        """One row for each object of the whole stack."""
        tables = (
            with_counts(self.columns(image_id, level), self.result(image_id).n_missing(level))
            for image_id in self.layout.planes.values()
        )
        step = z_step(self.layout, self._open.first.description)
        return linked_values(self.layout, self._linked(level), tables, step)

    def _linked(self, level: str) -> linking.Links:
        if level not in self._links:
            self._links[level] = linking.link(self.layout, self._open, level, linking.MIN_OVERLAP)
        return self._links[level]
