"""The connected pieces of a map of classes: found across blocks, rid of the small ones, and measured.

A piece is the pixels of one class that are joined by their sides, as in GDAL. Memory holds one block, a few numbers
for each piece, and the blocks' labels in compressed form.
"""

from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape, Window
from modeseek.results.images.no_data import HasData
from modeseek.results.regions.relations import Overlaps, adjacency
from modeseek.results.regions.table import CENTROID, STARTS, STOPS
from modeseek.results.windows import BLOCK, WindowReader, beside, read_with_ring

_CHUNK = 256
_SIDES = ((-1, 0), (1, 0), (0, -1), (0, 1))


class Pieces(NamedTuple):
    """Pieces 1..n in raster order of their first pixel. 0 is no-data, and a background has pieces like any class."""

    fragments: Any  # (y, x): the pieces as each block finds them by itself, numbered on from block to block
    piece_of: Array  # by fragment
    classes: Array  # by piece

    @classmethod
    def of(cls, read: WindowReader, has_data: HasData, shape: Shape) -> "Pieces":
        # Here, since numba is slow to load.
        from modeseek.engine.structures.disjoint import components
        from modeseek.engine.structures.label_tables import first_pixels
        from modeseek.engine.structures.labelling import connected_pieces

        fragments = _raster(shape)
        # By fragment: its class, and its first pixel in the flat image. No-data comes before all.
        classes = [np.zeros(1, np.uint32)]
        firsts = [np.array([-1])]
        n_fragments = 1
        # The last row and the last column of the blocks so far.
        above = np.zeros(shape[1], np.uint32)
        left = np.zeros(shape[0], np.uint32)
        seams = []
        for box in Box.of(shape).tiles(BLOCK):
            values = read(box.window)
            own = connected_pieces(values, has_data(box))
            begins = first_pixels(own)
            y, x = np.unravel_index(begins, box.shape)
            classes.append(values[y, x])
            firsts.append(np.ravel_multi_index((y + box.start[0], x + box.start[1]), shape))
            np.add(own, n_fragments - 1, out=own, where=own > 0)
            n_fragments += begins.size
            fragments[box.window] = own
            rows, columns = box.window
            seams += [Overlaps.of(above[columns], own[0]), Overlaps.of(left[rows], own[:, 0])]
            above[columns] = own[-1]
            left[rows] = own[:, -1]

        # Each fragment is first taken for a piece. Those of one class that meet at a seam are then joined.
        order = np.argsort(np.concatenate(firsts))
        unjoined = cls(fragments, np.argsort(order).astype(np.uint32), np.concatenate(classes)[order])
        before, after, _ = Overlaps.summed(seams)
        a, b = unjoined.piece_of[before], unjoined.piece_of[after]
        continues = (a > 0) & (b > 0) & (unjoined.classes[a] == unjoined.classes[b])
        return unjoined._grouped(components(n_fragments, a[continues], b[continues]))

    def numbers(self, window: Window) -> Array:
        return self.piece_of[self.fragments[window]]

    def class_numbers(self, window: Window) -> Array:
        return self.classes[self.numbers(window)]

    def sieved(self, areas: Array, least: float) -> "Pieces":
        """Give each piece under the `least` area the class of its largest neighbour. `areas` begin with piece 1.

        If that neighbour is small too, both follow it to its own largest. That is the rule of GDAL's sieve, which
        knows no areas but counts of pixels, and leaves the small pieces whose way leads to no large one. Here the
        rule is repeated until only those are left that no-data surrounds.
        """
        from modeseek.engine.structures.disjoint import components, roots_of

        borders = adjacency(self.numbers, self.fragments.shape)
        a, b = borders["a"].to_numpy(), borders["b"].to_numpy()
        every = np.arange(self.classes.size)
        # Pieces that have been joined go by the first of them. The others then have no border, so they stay as is.
        group = every
        classes = self.classes
        while True:
            sizes = np.bincount(group[1:], areas, every.size)
            by_size = np.lexsort((-every, sizes))  # of equals, the earlier counts as larger
            rank = np.argsort(by_size)
            highest_near = rank.copy()
            np.maximum.at(highest_near, a, rank[b])
            np.maximum.at(highest_near, b, rank[a])
            target = np.where(sizes < least, by_size[highest_near], every)
            if np.array_equal(target, every):
                return self._replace(classes=classes)._grouped(group)
            classes = classes[roots_of(target)]
            is_gone = classes[a] == classes[b]
            joined = components(every.size, a[is_gone], b[is_gone])
            group = joined[group]
            a, b = joined[a[~is_gone]], joined[b[~is_gone]]

    def without_background(self) -> "Pieces":
        return self._grouped(np.where(self.classes > 0, np.arange(self.classes.size), 0))

    def dissolved(self) -> "Pieces":
        """Take all of a class for one piece, in order of the classes. The background becomes 0."""
        return self._grouped(self.classes)

    def _grouped(self, keys: Array) -> "Pieces":
        """Join the pieces that have one key, and number them in order of that. No-data has the least."""
        _, first, number = np.unique(keys, return_index=True, return_inverse=True)
        return Pieces(self.fragments, number.astype(np.uint32)[self.piece_of], self.classes[first])

    def measured(self, confidence: WindowReader | None = None) -> dict[str, Array]:
        """Give the size and place of each piece, as a region table has them, and the mean of its confidence above 0."""
        shape = self.fragments.shape
        n_rows = self.classes.size
        area, perimeter, confidence_sum, n_confident = np.zeros((4, n_rows), np.int64)
        place_sums = np.zeros((2, n_rows))
        starts = np.full((2, n_rows), max(shape))
        stops = np.zeros((2, n_rows), np.int64)
        for box in Box.of(shape).tiles(BLOCK):
            ringed = read_with_ring(self.numbers, box, shape)
            own = beside(ringed)
            for step in _SIDES:
                np.add.at(perimeter, own[own != beside(ringed, step)], 1)

            # The runs of one piece along a row are far fewer than the pixels.
            begins_run = own != beside(ringed, (0, -1))
            begins_run[:, 0] = True
            begins = np.flatnonzero(begins_run)
            lengths = np.diff(begins, append=own.size)
            piece = own[begins_run]
            np.add.at(area, piece, lengths)
            y, x = np.unravel_index(begins, box.shape)
            spans: list[tuple[Array, Array | int]] = [(y + box.start[0], 1), (x + box.start[1], lengths)]
            for axis, (start, extent) in enumerate(spans):
                np.add.at(place_sums[axis], piece, lengths * (start + (extent - 1) / 2))
                np.minimum.at(starts[axis], piece, start)
                np.maximum.at(stops[axis], piece, start + extent)
            if confidence:
                percent = confidence(box.window).ravel()
                np.add.at(confidence_sum, piece, np.add.reduceat(percent, begins, dtype=np.int64))
                np.add.at(n_confident, piece, np.add.reduceat(percent > 0, begins, dtype=np.int64))

        columns: dict[str, Array] = {"label": np.arange(1, n_rows, dtype=np.uint32), "area": area[1:]}
        columns.update(zip(CENTROID, place_sums[:, 1:] / area[1:], strict=True))
        columns.update(zip(STARTS + STOPS, [*starts[:, 1:], *stops[:, 1:]], strict=True))
        columns["perimeter"] = perimeter[1:]
        columns["touches_edge"] = ((starts.T == 0) | (shape == stops.T)).any(axis=1)[1:]
        if confidence:
            columns["confidence"] = confidence_sum[1:] / n_confident[1:]
        return columns


def _raster(shape: Shape) -> Any:
    """Make an array of labels that takes little memory, whatever its size."""
    if max(shape) <= BLOCK:
        return np.zeros(shape, np.uint32)
    import zarr  # slow to import, and small images do not need it

    return zarr.create_array({}, shape=shape, chunks=(_CHUNK, _CHUNK), dtype=np.uint32)
