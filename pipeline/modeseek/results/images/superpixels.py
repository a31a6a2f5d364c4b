"""Superpixels on request, from the stored patches and their tree. Importing this loads numba."""

from functools import cached_property

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box, Window
from modeseek.core.description import Description, LevelSums
from modeseek.core.errors import NotFoundError
from modeseek.engine.measure.regions import RegionTable, shapes_in, table_of
from modeseek.engine.measure.uniformity import level_sums, scale_for_scores, with_clipped_channels
from modeseek.engine.merge_tree.superpixels import Grid, describe, fragment_labels, superpixel_tables
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.results.contents import Contents, RegionRows
from modeseek.results.windows import BLOCK, WHOLE, WindowReader, read_window


class Superpixels:
    """One even cut. It keeps a table for each block, and paints a block again when a window meets it."""

    def __init__(
        self, n_regions: int, patches: WindowReader, tree: Hierarchy, description: Description, contents: Contents
    ) -> None:
        shape = (description.height, description.width)
        self._patches = patches
        self._description = description
        self._contents = contents
        self._blocks = Blocks(shape, (BLOCK, BLOCK))
        self._grid = Grid.of(shape, description.levels["patches"].pixels, n_regions)
        self._latest: tuple[int, Array] | None = None  # a block's number and its labels
        fragments = []
        for frame in map(self._blocks.frame, range(self._blocks.n_blocks)):
            ringed = patches(frame.ringed.window)
            fragments.append(describe(fragment_labels(ringed, frame, [self._grid]), ringed, frame))
        self._tables = superpixel_tables(fragments, tree, self._grid)
        self.count = max(int(table.max()) for table in self._tables)

    def labels(self, window: Window) -> Array:
        return read_window(self._labels_of_box, self._blocks.shape, window)

    def rows(self) -> RegionRows:
        table = self._table.of_channels(slice(self._description.channels))
        columns = {name: column for name, column in table._asdict().items() if name in RegionRows._fields}
        return RegionRows(np.arange(1, self.count + 1, dtype=np.uint32), **columns)

    def sums(self) -> LevelSums:
        table = self._table
        return level_sums(table.area, table.std, table.distance, scale_for_scores(self._description))

    @cached_property
    def _table(self) -> RegionTable:
        """A patch's values cannot be divided among its pieces, so they are measured in the source, as in a run."""
        description = self._description
        n_clipped = 0 if description.usual_extremes is None else len(description.usual_extremes)
        as_measured = description.model_copy(
            update={"channels": description.channels + n_clipped, "value_scale": scale_for_scores(description)}
        )
        with self._contents.source() as read:
            if read is None:
                name = f"merge_n{self._grid.n_regions}_even"
                raise NotFoundError(
                    f"The values of {name} are measured in {self._contents.source_name}, which is gone or has changed. "
                    f"Put it back, or segment again with {name} among the levels. The labels need no source."
                )
            labels = self.labels(WHOLE)
            shapes = shapes_in(labels, self.count)
            return table_of(labels, shapes, lambda part: with_clipped_channels(read(part), description), as_measured)

    def _labels_of_box(self, window: Window) -> Array:
        box = Box.of_window(window)
        labels = np.empty(box.shape, np.uint32)
        for index in self._blocks.meeting(box):
            frame = self._blocks.frame(index)
            part = frame.box.overlap(box)
            labels[part.within(box).window] = self._painted(index)[part.within(frame.ringed).window]
        return labels

    def _painted(self, index: int) -> Array:
        """The labels of a block's ringed box."""
        latest = self._latest
        if latest is None or latest[0] != index:
            frame = self._blocks.frame(index)
            fragments = fragment_labels(self._patches(frame.ringed.window), frame, [self._grid])
            latest = self._latest = (index, self._tables[index][fragments])
        return latest[1]
