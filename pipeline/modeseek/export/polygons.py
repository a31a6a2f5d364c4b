"""Regions as valid polygons along pixel sides, traced a block at a time, and placed on a map or in pixels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import shapely

from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box, Shape
from modeseek.core.description import Description, Georeference
from modeseek.results.regions.table import STARTS, STOPS
from modeseek.results.windows import BLOCK, WindowReader, read_with_ring
from modeseek.sources.formats.maps.gdal import NO_TRANSFORM


class Polygons(NamedTuple):
    """A multipolygon for each of some regions. Each array of starts ends with the end of its last entry."""

    labels: Array
    vertices: Array  # (vertex, 2): x and y
    ring_starts: Array  # among the vertices
    polygon_starts: Array  # among the rings
    region_starts: Array  # among the polygons

    @classmethod
    def of_shapes(cls, labels: Array, shapes: Any) -> "Polygons":
        polygons, owners = shapely.get_parts(shapes, return_index=True)
        _, vertices, (ring_starts, polygon_starts) = shapely.to_ragged_array(polygons)
        return cls(labels, vertices, ring_starts, polygon_starts, np.searchsorted(owners, np.arange(labels.size + 1)))

    def shapes(self) -> Any:
        starts = (self.ring_starts, self.polygon_starts, self.region_starts)
        return shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, self.vertices.astype(float), starts)

    def without_zero(self) -> "Polygons":
        """Leave out no-data and background, which come first."""
        if self.labels[0] != 0:
            return self
        polygon = self.region_starts[1]
        ring = self.polygon_starts[polygon]
        vertex = self.ring_starts[ring]
        starts = self.ring_starts[ring:] - vertex, self.polygon_starts[polygon:] - ring
        return Polygons(self.labels[1:], self.vertices[vertex:], *starts, self.region_starts[1:] - polygon)


def trace(read: WindowReader, shape: Shape, table: Mapping[str, Array], simplify: float) -> Iterator[Polygons]:
    """Outline each region of `table` once, in pixels. Memory holds one block, and the regions that go on beyond it."""
    boxes = Box.of(shape).tiles(BLOCK)
    if len(boxes) == 1:
        outlines = _trace_block(read, boxes[0], shape, simplify)
        yield from [outlines] if outlines.labels.size else []
        return

    labels = table["label"]
    blocks = Blocks(shape, (BLOCK,) * len(shape))
    first_block = blocks.holding([table[name] for name in STARTS])
    last_block = blocks.holding([table[name] - 1 for name in STOPS])
    crossing = np.flatnonzero(first_block != last_block)
    waiting: dict[int, _Crossing] = defaultdict(_Crossing)
    for number, box in enumerate(boxes):
        outlines = _trace_block(read, box, shape, simplify)
        if outlines.labels.size:
            shapes = outlines.shapes()
            crosses = np.isin(outlines.labels, labels[crossing])
            for label, part in zip(outlines.labels[crosses].tolist(), shapes[crosses], strict=True):
                waiting[label].add(part, box)
            if not crosses.all():
                yield Polygons.of_shapes(outlines.labels[~crosses], shapes[~crosses])
        ended = labels[crossing[last_block[crossing] == number]]
        if ended.size:
            yield Polygons.of_shapes(ended, [waiting.pop(label).joined() for label in ended.tolist()])


class _Crossing:
    """The parts of a region that lies in several blocks.

    A union takes much time and memory, so it gets only the outer rings of the polygons that reach their block's side.
    Nothing within such a ring can meet another block. The holes are put back afterwards.
    """

    def __init__(self) -> None:
        self._inner: list[Any] = []
        self._shells: list[Any] = []
        self._holes: list[Any] = []  # for each shell, an array of rings

    def add(self, part: Any, box: Box) -> None:
        polygons = shapely.get_parts(part)
        reaches_side = (shapely.bounds(polygons) == [*box.start[::-1], *box.stop[::-1]]).any(axis=1)
        self._inner.extend(polygons[~reaches_side])
        for polygon in polygons[reaches_side]:
            rings = shapely.get_rings(polygon)
            self._shells.append(shapely.Polygon(rings[0]))
            self._holes.append(rings[1:])

    def joined(self) -> Any:
        # The shells meet only on the blocks' sides, at whole numbers, so nothing is rounded. y points down.
        outer = shapely.get_parts(shapely.orient_polygons(shapely.union_all(self._shells), exterior_cw=True))
        rings = [list(shapely.get_rings(polygon)) for polygon in outer]
        points = shapely.STRtree(shapely.point_on_surface(self._shells))
        for polygon, shell in points.query(outer, predicate="contains").T.tolist():
            rings[polygon].extend(self._holes[shell])
        return shapely.multipolygons([*(shapely.polygons(each[0], each[1:] or None) for each in rings), *self._inner])


def _trace_block(read: WindowReader, box: Box, shape: Shape, simplify: float) -> Polygons:
    from modeseek.engine.measure.rings import trace_rings  # here, since numba is slow to load

    rings = trace_rings(read_with_ring(read, box, shape))
    polygon_starts = _starts(rings.pieces)
    polygon_labels = rings.labels[polygon_starts[:-1]]
    region_starts = _starts(polygon_labels)
    vertices = rings.vertices + np.array(box.start[::-1], np.int32)
    outlines = Polygons(polygon_labels[region_starts[:-1]], vertices, rings.starts, polygon_starts, region_starts)
    return (_simplified(outlines, simplify) if simplify else outlines).without_zero()


def _starts(values: Array) -> Array:
    """Where each run of equal values begins, and where the last ends."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))


def _simplified(outlines: Polygons, tolerance: float) -> Polygons:
    """Simplify the polygons that fill a block, those of 0 too. Its sides stay, so it still fits the next block."""
    shapes = outlines.shapes()
    while tolerance >= 0.5:  # a smaller one removes no corner of a pixel
        simpler = shapely.coverage_simplify(shapes, tolerance, simplify_boundary=False)
        if shapely.is_valid(simpler).all():  # GEOS may move a border across a small island
            return Polygons.of_shapes(outlines.labels, simpler)
        tolerance /= 2
    return outlines


class MapOrPixels(NamedTuple):
    transform: list[float]  # as in `Georeference`
    georeference: Georeference | None  # None if they are in pixels

    @classmethod
    def of(cls, description: Description, *, pixels: bool) -> "MapOrPixels":
        georeference = description.georeference
        if georeference and georeference.transform and not pixels:
            return cls(georeference.transform, georeference)
        down, across = description.downsample or (1, 1)  # QuPath counts pixels of the finest level
        return cls([across, 0, 0, 0, down, 0], None)

    def crs(self) -> str | None:
        """The coordinate system, by its code if it has one, and else as WKT."""
        if self.georeference is None:
            return None
        if self.georeference.epsg:
            return f"EPSG:{self.georeference.epsg}"
        return self.georeference.wkt

    def apply(self, outlines: Polygons) -> Polygons:
        if self.transform == NO_TRANSFORM:
            return outlines
        a, b, c, d, e, f = self.transform
        x, y = outlines.vertices.T.astype(float)
        # No matrix product: its rounding may depend on the row, and neighbours must get the very same vertices.
        return outlines._replace(vertices=np.column_stack([a * x + b * y + c, d * x + e * y + f]))
