"""Shapes placed on an image and drawn by GDAL, and the frames among them, which say where the labelling was done."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.evaluation.features import FRAME_CLASS, IGNORED_CLASS, Drawing, Feature, Geometry, Grid, points_of

_LONGITUDE_LATITUDE = "OGC:CRS84"


class Placement(NamedTuple):
    """How a file's coordinates relate to an image's pixels."""

    matrix: Array  # (3, 3): from (column, row, 1) to the image's own coordinates
    reprojection: tuple[str, str] | None = None  # from the file's coordinate system to the image's
    is_on_map: bool = False


class Shapes(NamedTuple):
    """Geometries in the image's own coordinates."""

    geometries: list[Geometry]
    bounds: Array  # (shape, 4): top, left, bottom and right, in pixels
    matrix: Array

    @classmethod
    def of(cls, geometries: Sequence[Geometry], placement: Placement) -> Self:
        from rasterio.warp import transform_geom

        placed = list(geometries)
        if placement.reprojection and placed:
            placed = transform_geom(*placement.reprojection, placed)
        extremes = [(points.min(axis=0), points.max(axis=0)) for points in map(points_of, placed)]
        west, south, east, north = np.reshape(extremes, (-1, 4)).T
        # A map may be turned against the image, so all four corners count.
        corners = np.array([[west, west, east, east], [south, north, south, north], np.ones((4, len(placed)))])
        columns, rows, _ = np.tensordot(np.linalg.inv(placement.matrix), corners, axes=1)
        in_pixels = np.stack([rows.min(axis=0), columns.min(axis=0), rows.max(axis=0), columns.max(axis=0)], axis=1)
        return cls(placed, in_pixels, placement.matrix)

    def only(self, chosen: Array) -> "Shapes":
        return Shapes([self.geometries[i] for i in np.flatnonzero(chosen)], self.bounds[chosen], self.matrix)

    def near(self, box: Box) -> Array:
        """Mark the shapes whose bounds reach into a box."""
        return np.all((self.bounds[:, :2] < box.stop) & (self.bounds[:, 2:] >= box.start), axis=1)

    def within(self, index: int) -> Array:
        """Mark the other shapes whose bounds lie within those of one shape."""
        outer = self.bounds[index]
        inside = (self.bounds[:, :2] >= outer[:2]).all(axis=1) & (self.bounds[:, 2:] <= outer[2:]).all(axis=1)
        return inside & (self.bounds != outer).any(axis=1)

    def draw(self, box: Box) -> Array:
        """Give each pixel whose centre is in shape k the value k + 1. Smaller shapes lie on top of larger ones."""
        from rasterio import Affine
        from rasterio.features import rasterize

        near = np.flatnonzero(self.near(box))
        if not near.size:
            return np.zeros(box.shape, np.uint32)
        sizes = np.prod(self.bounds[near, 2:] - self.bounds[near, :2], axis=1)
        largest_first = near[np.argsort(-sizes, kind="stable")]
        y, x = box.start
        from_box = self.matrix @ [[1, 0, x], [0, 1, y], [0, 0, 1]]
        numbered = [(self.geometries[index], int(index) + 1) for index in largest_first]
        return rasterize(numbered, box.shape, transform=Affine(*from_box[:2].ravel()), dtype="uint32")


def place(location: str, drawing: Drawing, grid: Grid) -> Placement:
    """Find the reading of a file's coordinates that puts shapes on the image."""
    shape, facts = grid
    if drawing.shape is not None:
        _require_same_size(location, drawing.shape, grid)
    geometries = [feature.geometry for feature in drawing.features]
    if not geometries:
        return Placement(np.eye(3))
    try:
        as_written = Shapes.of(geometries, Placement(np.eye(3))).bounds
        for placement in _placements(drawing, as_written, facts):
            if Shapes.of(geometries, placement).near(Box.of(shape)).any():
                return placement
    except Exception as error:  # GDAL's errors have no public base
        raise InputError(
            f"{location}: its shapes cannot be placed on the image ({type(error).__name__}: {error}). "
            "Export it again, in the image's coordinate system."
        ) from error
    raise InputError(
        f"{location}: none of its shapes lies on the image of {shape[0]} x {shape[1]} pixels. Check that it was "
        "drawn on this image. Map coordinates need an image with a georeference."
    )


def _require_same_size(location: str, drawn_on: Shape, grid: Grid) -> None:
    downsample = np.array(grid.facts.downsample or (1, 1))
    if (np.abs(downsample * grid.shape - drawn_on) >= downsample).any():  # a coarser level's size is rounded
        raise InputError(
            f"{location} was drawn on an image of the size {drawn_on}, but this one has {grid.shape}. "
            "Use the image that it was drawn on."
        )


def _placements(drawing: Drawing, as_written: Array, facts: Facts) -> Iterator[Placement]:
    """List what the coordinates may mean, the likeliest first. `as_written` has the shapes' bounds."""
    down, across = facts.downsample or (1, 1)  # drawing programs count the pixels of a pyramid's finest level
    in_pixels = Placement(np.diag([across, down, 1.0]))
    ys, xs = as_written[:, ::2], as_written[:, 1::2]
    georeference = facts.georeference
    if drawing.is_in_pixels:
        yield in_pixels
    elif georeference is None or georeference.transform is None:
        if ys.mean() < 0:  # QGIS hangs an image that has no georeference below the x axis
            yield Placement(np.diag([across, -down, 1.0]))
        elif drawing.crs is None:
            yield in_pixels
    else:
        on_map = np.reshape([*georeference.transform, 0, 0, 1], (3, 3))
        image_crs = georeference.wkt
        if drawing.crs and image_crs:
            yield Placement(on_map, (drawing.crs, image_crs), is_on_map=True)
            return
        yield Placement(on_map, is_on_map=True)
        if image_crs and np.abs(xs).max() <= 180 and np.abs(ys).max() <= 90:
            yield Placement(on_map, (_LONGITUDE_LATITUDE, image_crs), is_on_map=True)
        # The longitudes and latitudes of some other place would crowd into a pixel or two.
        if drawing.crs is None and max(np.ptp(xs), np.ptp(ys)) > 2:
            yield in_pixels


# A free outline is a frame if it holds this many shapes. One, such as a cell's nucleus, is too few.
_FEWEST_HELD = 2
# It is looked into only if its bounds have this many times the area of the usual shape's.
_LEAST_SIZE = 2


def find_frames(features: list[Feature], shapes: Shapes, *, has_classes: bool) -> Array:
    """Mark the shapes of the class Region*, and annotations and cores of a tissue microarray around others.

    Where the labels are classes, a shape that has a class is a label.
    """
    is_frame = np.array([feature.class_key == FRAME_CLASS for feature in features], bool)
    is_detected = np.array([feature.object_type in ("detection", "cell") for feature in features], bool)
    has_detections = is_detected.any()
    sizes = np.prod(shapes.bounds[:, 2:] - shapes.bounds[:, :2], axis=1)
    least_size = _LEAST_SIZE * np.median(sizes) if features else 0
    empty_rectangles = []
    for index, feature in enumerate(features):
        has_role = feature.class_key in (FRAME_CLASS, IGNORED_CLASS)
        is_class_label = has_classes and feature.class_key is not None
        if feature.object_type != "annotation" or has_role or is_class_label:
            continue
        if _is_rectangle(feature):
            is_frame[index] = shapes.within(index).any()
            if not is_frame[index]:
                empty_rectangles.append(index)
        elif has_detections and (shapes.within(index) & is_detected).any():
            is_frame[index] = True
        elif sizes[index] > least_size:
            is_frame[index] = _holds_several(shapes, index)

    # Where there are frames, the objects lie in them. So a rectangle apart from them is a frame with no object.
    frames = shapes.only(is_frame)
    if frames.geometries:
        for index in empty_rectangles:
            is_frame[index] = not frames.near(_centre_of(shapes, index)).any()

    # QuPath lays out every core, labelled or not. Frames within one say more exactly where the labelling was done.
    is_core = np.array([is_bare_core(feature, has_classes=has_classes) for feature in features], bool)
    for index in np.flatnonzero(is_core).tolist():
        held = shapes.within(index) & ~is_core
        is_frame[index] = is_core.all() or (held.any() and not (held & is_frame).any())
    return is_frame


def is_bare_core(feature: Feature, *, has_classes: bool) -> bool:
    """Tell a core of a tissue microarray that is no label. It is one only if it has a class, and those are wanted."""
    return feature.object_type == "core" and not (has_classes and feature.class_key is not None)


def _is_rectangle(feature: Feature) -> bool:
    if feature.geometry["type"] != "Polygon":
        return False
    xs, ys = points_of(feature.geometry).T
    return len(set(xs)) == len(set(ys)) == 2


def _holds_several(shapes: Shapes, index: int) -> bool:
    outline = shapes.only(np.arange(len(shapes.bounds)) == index)
    n_held = 0
    for other in np.flatnonzero(shapes.within(index)).tolist():
        n_held += bool(outline.draw(_centre_of(shapes, other)).any())
        if n_held == _FEWEST_HELD:
            return True
    return False


def _centre_of(shapes: Shapes, index: int) -> Box:
    """The pixel in the middle of a shape's bounds."""
    y, x = shapes.bounds[index].reshape(2, 2).mean(axis=0).astype(int).tolist()
    return Box.at((y, x), 1)
