"""Shapefiles and GeoPackages, which GDAL reads through pyogrio. One layer may cover many scenes."""

import glob
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np
import pyogrio
import shapely
from rasterio.warp import transform_bounds
from shapely.geometry import mapping

from modeseek.core.arrays import Array
from modeseek.core.errors import some
from modeseek.core.locations import child, filesystem, is_remote
from modeseek.evaluation.features import (
    ClassKey,
    Drawing,
    DrawnFile,
    Feature,
    ImageGrid,
    MapPlace,
    StackPlace,
    class_attribute,
    class_key,
    corners_of,
)

# This attribute says which image a shape belongs to, as in our own export. Scenes may overlap.
_IMAGE_ATTRIBUTE = "image"


class _Layer(NamedTuple):
    geometries: Array  # shapely's
    class_keys: list[ClassKey | None]
    image_names: Array | None  # of each shape
    crs: str | None

    @classmethod
    def read(cls, path: str, name: str) -> Self:
        about, _, encoded, columns = pyogrio.raw.read(path, layer=name, force_2d=True)
        geometries = shapely.from_wkb(encoded)
        is_drawn = ~shapely.is_missing(geometries) & ~shapely.is_empty(geometries)
        attributes = {field: column[is_drawn] for field, column in zip(about["fields"], columns, strict=True)}
        image_names = attributes.pop(_IMAGE_ATTRIBUTE).astype(str) if _IMAGE_ATTRIBUTE in attributes else None
        attribute = class_attribute(attributes)
        classes = attributes[attribute].tolist() if attribute else [None] * is_drawn.sum()
        # A GeoPackage cannot leave its system out, so it names an undefined one.
        crs = about["crs"] if about["crs"] and "undefined" not in about["crs"][:40].lower() else None
        return cls(geometries[is_drawn], list(map(class_key, classes)), image_names, crs)

    def drawing(self, image_name: str | None, grid: ImageGrid | None) -> Drawing:
        is_own = np.ones(len(self.geometries), bool)
        if image_name is not None and self.image_names is not None:
            is_own = self.image_names == image_name
        near = np.flatnonzero(is_own & self._is_near(grid))
        # If all lie elsewhere, one stands for them, so that the layer is not taken for that of an empty scene.
        chosen = near if near.size else np.flatnonzero(is_own)[:1]
        features = [Feature(mapping(self.geometries[i]), self.class_keys[i], plane=StackPlace()) for i in chosen]
        return Drawing(features, self.crs, is_in_pixels=False)

    def _is_near(self, grid: ImageGrid | None) -> Array:
        """Mark the shapes whose bounds meet those of an image, or all if that cannot be told."""
        everywhere = np.ones(len(self.geometries), bool)
        map_place = MapPlace.of(grid.facts.georeference) if grid else None
        if not (grid and map_place and map_place.wkt and self.crs):
            return everywhere
        corners = map_place.to_map[:2] @ corners_of(grid.shape)
        bounds = transform_bounds(map_place.wkt, self.crs, *corners.min(axis=1), *corners.max(axis=1))
        if not np.isfinite(bounds).all() or bounds[0] > bounds[2]:  # as across the antimeridian
            return everywhere
        return shapely.intersects(shapely.envelope(self.geometries), shapely.box(*bounds))


def read_layers(location: str) -> DrawnFile:
    """Read a file's layer. If it has several, each must be named as its image."""
    with _on_disk(location) as path:
        names = [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
        layers = {name: _Layer.read(path, name) for name in names}
    class_keys = {key for layer in layers.values() for key in layer.class_keys}
    if len(layers) == 1:
        (only,) = layers.values()
        return DrawnFile(class_keys, [] if only.image_names is None else sorted(set(only.image_names)), only.drawing)

    def drawing(name: str | None, grid: ImageGrid | None) -> Drawing:
        if name is None:
            raise ValueError(f"it needs one layer of shapes, or one named as each image, but has {some(names) or 0}")
        return layers[name].drawing(None, grid)

    return DrawnFile(class_keys, names, drawing)


@contextmanager
def _on_disk(location: str) -> Iterator[str]:
    """Copy a file from object storage, with the other parts of a Shapefile. GDAL would not use our credentials."""
    if not is_remote(location):
        yield location
        return
    fs = filesystem(location)
    stem, extension = posixpath.splitext(location)
    parts = fs.glob(f"{glob.escape(stem)}.???") if extension.lower() == ".shp" else [location]
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            fs.get_file(part, child(folder, f"layer{posixpath.splitext(part)[1]}"))
        yield child(folder, f"layer{extension}")
