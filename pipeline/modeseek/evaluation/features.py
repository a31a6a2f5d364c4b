"""Shapes that someone has drawn, where they lie on an image, and the frames that say where the labelling was done."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts, Georeference
from modeseek.core.errors import InputError
from modeseek.core.names import plane_numbers

# QGIS leaves the name of the attribute to the user. The first of these that a file has holds the class.
CLASS_ATTRIBUTES = (
    *("classification", "classifica"),  # a Shapefile keeps ten letters
    *("class", "class_name", "classname", "class_id", "classid", "label", "category", "type", "name"),
)
_ROW_NUMBERS = ("id", "fid", "ogc_fid", "objectid")
_AREAS = ("Polygon", "MultiPolygon")
# How many lists lie around each position, in every kind of geometry that has coordinates of its own.
_NESTING = {"Point": 0, "MultiPoint": 1, "LineString": 1, "MultiLineString": 2, "Polygon": 2, "MultiPolygon": 3}
GEOMETRIES = (*_NESTING, "GeometryCollection")
_LONGITUDE_LATITUDE = "OGC:CRS84"
# A free outline is a frame if it holds this many shapes. One, such as a cell's nucleus, is too few.
_FEWEST_HELD = 2
# It is looked into only if its bounds have this many times the area of the usual shape's.
_LEAST_SIZE = 2

Geometry = dict[str, Any]
ClassKey = str | int  # a class's name, or its number
# QuPath's own classes for the part that was labelled, and for parts to leave out.
FRAME_CLASS = "Region*"
IGNORED_CLASS = "Ignore*"


class StackPlace(NamedTuple):
    """The plane of a stack on which a shape was drawn."""

    t: int = 0
    z: int = 0
    is_along_any_axis: bool = False  # ImageJ numbers the planes of a plain stack, whatever they are

    def is_of(self, image_id: str) -> bool:
        numbers = plane_numbers(image_id)
        if not numbers:
            return True
        # QuPath shows plain pages as either axis.
        if numbers.keys() == {"page"} or (self.is_along_any_axis and len(numbers) == 1):
            return max(self.t, self.z) in numbers.values()
        return (self.t, self.z) == (numbers.get("t", 0), numbers.get("z", 0))


class Feature(NamedTuple):
    geometry: Geometry
    class_key: ClassKey | None
    # QuPath's "annotation", "detection", "cell", "tile" or "core". Also a "crowd" of objects that are not told
    # apart, or "background".
    object_type: str | None = None
    plane: StackPlace | None = None  # None if the file does not say
    nucleus: Geometry | None = None  # of a QuPath cell

    @property
    def is_area(self) -> bool:
        parts = self.geometry.get("geometries", [self.geometry])
        return any(part["type"] in _AREAS for part in parts)


class Drawing(NamedTuple):
    """The shapes that a file has for one image."""

    features: list[Feature]
    crs: str | None = None  # the coordinate system that the file names
    is_in_pixels: bool = True  # or else they may be on a map
    shape: Shape | None = None  # of the image that they were drawn on, if the file says


class MapPlace(NamedTuple):
    """Where pixels lie on a map."""

    to_map: Array  # (3, 3): from (column, row, 1)
    wkt: str | None  # the coordinate system

    @classmethod
    def of(cls, georeference: Georeference | None) -> Self | None:
        """None if no transform places them."""
        if georeference is None or georeference.transform is None:
            return None
        return cls(np.reshape([*georeference.transform, 0, 0, 1], (3, 3)), georeference.wkt)


class ImageGrid(NamedTuple):
    """The pixels of an image."""

    shape: Shape
    facts: Facts


class DrawnFile(NamedTuple):
    """A file of shapes. It may serve many images, so the geometries of each are made when they are asked for."""

    class_keys: set[ClassKey | None]
    image_names: Collection[str]  # if it says which image its shapes belong to
    # From one of those names, or else None, and the image's grid if it is known. Shapes off the grid may be left out.
    drawing: Callable[[str | None, ImageGrid | None], Drawing]

    @classmethod
    def of(cls, drawing: Drawing, image_names: Collection[str] = ()) -> Self:
        """The file of one drawing."""
        return cls({feature.class_key for feature in drawing.features}, image_names, lambda name, grid: drawing)


def corners_of(shape: Shape) -> Array:
    """Give the corners of an image as four columns of (column, row, 1)."""
    height, width = shape
    return np.array([[0, width, 0, width], [0, 0, height, height], [1] * 4])


def points_of(geometry: Geometry) -> Array:
    """List x and y of every point, (point, 2). A ValueError or a TypeError says that they are not numbers."""
    if geometry["type"] == "GeometryCollection":
        return np.vstack([points_of(part) for part in geometry["geometries"]])
    positions = [geometry["coordinates"]]
    for _ in range(_NESTING[geometry["type"]]):
        positions = list(chain.from_iterable(positions))
    points = np.array([position[:2] for position in positions])
    if points.shape != (len(positions), 2) or points.dtype.kind not in "if" or not np.isfinite(points).all():
        raise ValueError(f"the points of a {geometry['type']} are not pairs of numbers")
    return points


def class_attribute(attributes: Collection[str]) -> str | None:
    """Choose an attribute with a usual name, or else the only one that does not number the rows."""
    by_lower_case = {name.lower(): name for name in sorted(attributes)}
    for name in CLASS_ATTRIBUTES:
        if name in by_lower_case:
            return by_lower_case[name]
    others = [name for name in attributes if name.lower() not in _ROW_NUMBERS]
    return others[0] if len(others) == 1 else None


def class_key(value: Any) -> ClassKey | None:
    """Read a class as a number if it is a whole one, and else as a name. A blank is None."""
    if isinstance(value, dict):  # QuPath's classification; a derived class has several names
        value = value.get("name") or ": ".join(value.get("names", []))
    text = "" if value is None or value != value else str(value).strip()
    whole_number = re.fullmatch(r"(\d{1,9})(\.0*)?", text)
    return int(whole_number[1]) if whole_number else text or None


class ShapePlacement(NamedTuple):
    """How a file's coordinates relate to an image's pixels."""

    matrix: Array  # (3, 3): from (column, row, 1) to the image's own coordinates
    reprojection: tuple[str, str] | None = None  # from the file's coordinate system to the image's
    is_on_map: bool = False


class PlacedShapes(NamedTuple):
    """Geometries in the image's own coordinates."""

    geometries: list[Geometry]
    starts: Array  # (shape, axis): where the bounds of each begin, in pixels
    stops: Array
    matrix: Array

    @classmethod
    def of(cls, geometries: Sequence[Geometry], placement: ShapePlacement) -> Self:
        from rasterio.warp import transform_geom

        placed = list(geometries)
        if placement.reprojection and placed:
            placed = transform_geom(*placement.reprojection, placed)
        extremes = [(points.min(axis=0), points.max(axis=0)) for points in map(points_of, placed)]
        west, south, east, north = np.reshape(extremes, (-1, 4)).T
        # A map may be turned against the image, so all four corners count.
        corners = np.array([[west, west, east, east], [south, north, south, north], np.ones((4, len(placed)))])
        in_pixels = np.tensordot(np.linalg.inv(placement.matrix), corners, axes=1)[[1, 0]].T  # (shape, corner, axis)
        return cls(placed, in_pixels.min(axis=1), in_pixels.max(axis=1), placement.matrix)

    @property
    def sizes(self) -> Array:
        """The areas of their bounds."""
        return np.prod(self.stops - self.starts, axis=1)

    def only(self, chosen: Array) -> "PlacedShapes":
        geometries = [self.geometries[index] for index in np.flatnonzero(chosen)]
        return PlacedShapes(geometries, self.starts[chosen], self.stops[chosen], self.matrix)

    def near(self, box: Box) -> Array:
        """Mark the shapes whose bounds reach into a box."""
        return np.all((self.starts < box.stop) & (self.stops >= box.start), axis=1)

    def within(self, index: int) -> Array:
        """Mark the other shapes whose bounds lie within those of one shape."""
        margins = np.hstack([self.starts - self.starts[index], self.stops[index] - self.stops])
        return (margins.min(axis=1) >= 0) & (margins.max(axis=1) > 0)

    def centre(self, index: int | np.integer) -> Box:
        """The pixel in the middle of a shape's bounds."""
        return Box.at(((self.starts[index] + self.stops[index]) / 2).astype(int).tolist(), 1)

    def draw(self, box: Box) -> Array:
        """Give each pixel whose centre is in shape k the value k + 1. Smaller shapes lie on top of larger ones."""
        from rasterio import Affine
        from rasterio.features import rasterize

        near = np.flatnonzero(self.near(box))
        if not near.size:
            return np.zeros(box.shape, np.uint32)
        largest_first = near[np.argsort(-self.sizes[near], kind="stable")]
        y, x = box.start
        from_box = self.matrix @ [[1, 0, x], [0, 1, y], [0, 0, 1]]
        numbered = [(self.geometries[index], int(index) + 1) for index in largest_first]
        return rasterize(numbered, box.shape, transform=Affine(*from_box[:2].ravel()), dtype="uint32")


def place(location: str, drawing: Drawing, grid: ImageGrid) -> ShapePlacement:
    """Find the reading of a file's coordinates that puts shapes on the image."""
    shape, facts = grid
    downsample = np.array(facts.downsample or (1, 1))  # a coarser level's size is rounded
    if drawing.shape and (np.abs(downsample * shape - drawing.shape) >= downsample).any():
        raise InputError(
            f"{location} was drawn on an image of the size {drawing.shape}, but this one has {shape}. "
            "Use the image that it was drawn on."
        )
    geometries = [feature.geometry for feature in drawing.features]
    if not geometries:
        return ShapePlacement(np.eye(3))
    try:
        for placement in _placements(drawing, facts):
            if PlacedShapes.of(geometries, placement).near(Box.of(shape)).any():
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


def _placements(drawing: Drawing, facts: Facts) -> Iterator[ShapePlacement]:
    """List what the coordinates may mean, the likeliest first."""
    down, across = facts.downsample or (1, 1)  # drawing programs count the pixels of a pyramid's finest level
    in_pixels = ShapePlacement(np.diag([across, down, 1.0]))
    if drawing.is_in_pixels:
        yield in_pixels
        return
    as_written = PlacedShapes.of([feature.geometry for feature in drawing.features], ShapePlacement(np.eye(3)))
    ys, xs = np.vstack([as_written.starts, as_written.stops]).T
    map_place = MapPlace.of(facts.georeference)
    if map_place is None:
        if ys.mean() < 0:  # QGIS hangs an image that has no georeference below the x axis
            yield ShapePlacement(np.diag([across, -down, 1.0]))
        elif drawing.crs is None:
            yield in_pixels
    else:
        on_map, image_crs = map_place
        if drawing.crs and image_crs:
            yield ShapePlacement(on_map, (drawing.crs, image_crs), is_on_map=True)
            return
        yield ShapePlacement(on_map, is_on_map=True)
        if image_crs and np.abs(xs).max() <= 180 and np.abs(ys).max() <= 90:
            yield ShapePlacement(on_map, (_LONGITUDE_LATITUDE, image_crs), is_on_map=True)
        # The longitudes and latitudes of some other place would crowd into a pixel or two.
        if drawing.crs is None and max(np.ptp(xs), np.ptp(ys)) > 2:
            yield in_pixels


def find_frames(features: list[Feature], shapes: PlacedShapes, is_core: Array, *, has_classes: bool) -> Array:
    """Mark the shapes of the class Region*, and annotations and cores of a tissue microarray around others.

    Where the labels are classes, a shape that has a class is a label. `is_core` marks the cores that are none.
    """
    is_frame = np.array([feature.class_key == FRAME_CLASS for feature in features], bool)
    is_detected = np.array([feature.object_type in ("detection", "cell") for feature in features], bool)
    has_detections = is_detected.any()
    sizes = shapes.sizes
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
            is_frame[index] = not frames.near(shapes.centre(index)).any()

    # QuPath lays out every core, labelled or not. Frames within one say more exactly where the labelling was done.
    for index in np.flatnonzero(is_core).tolist():
        held = shapes.within(index) & ~is_core
        is_frame[index] = is_core.all() or (held.any() and not (held & is_frame).any())
    return is_frame


def _is_rectangle(feature: Feature) -> bool:
    if feature.geometry["type"] != "Polygon":
        return False
    xs, ys = points_of(feature.geometry).T
    return len(set(xs)) == len(set(ys)) == 2


def _holds_several(shapes: PlacedShapes, index: int) -> bool:
    outline = shapes.only(np.arange(len(shapes.geometries)) == index)
    held = (other for other in np.flatnonzero(shapes.within(index)) if outline.draw(shapes.centre(other)).any())
    return len(list(islice(held, _FEWEST_HELD))) == _FEWEST_HELD
