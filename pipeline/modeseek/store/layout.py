"""The name, dimensions, type and meaning of every array. docs/store.md describes it."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from modeseek.config.levels import TREE_LEAVES
from modeseek.core.description import Description, Facts
from modeseek.core.units import UNITS

if TYPE_CHECKING:  # reading a store does not need the engine, which is slow to import
    from modeseek.engine.segment import Products, TablePart

# A reader refuses a higher format. What only some stores have is no new format, but a feature in their header.
FORMAT = 3
PACKED = "packed"
OBJECTS = "objects"  # also the group of the named sets: under each image, and at the root for their models
VOLUMES = "volumes"
FEATURES = (PACKED, OBJECTS, VOLUMES)
IMAGES = "images"
METRICS = "metrics"
MODEL = "model"
RUNS = "runs"
SCRATCH = "scratch"
PARTS = (IMAGES, METRICS, MODEL, OBJECTS, RUNS, SCRATCH)
LABELS = "labels/stack/label"
LEVELS = "labels/stack/level"
REGIONS = "regions"


class Variable(NamedTuple):
    dims: tuple[str, ...]
    dtype: str | None  # None is the source's own
    meaning: str

    @property
    def is_raster(self) -> bool:
        return self.dims[-2:] == ("y", "x")

    def of_shape(self, shape: Sequence[int]) -> Self:
        """The variable as an array of this shape has it. A raster of a volume has z before y and x."""
        if len(shape) == len(self.dims):
            return self
        return self._replace(dims=(*self.dims[:-2], "z", "y", "x"))


_TREE = {
    "parent": Variable(("node",), "int64", "The node that this one merges into; a root names itself"),
    "birth": Variable(("node",), "float64", "The height at which the node appears"),
    "death": Variable(("node",), "float64", "The height at which it merges, or the tree ends"),
}
IMAGE_VARIABLES = {
    "filtered": Variable(("c", "y", "x"), None, "F(s), the filtered image, in the source's units"),
    "convergence": Variable(("y", "x"), "uint32", "M(s), the number of paths that end at each pixel"),
    "confidence": Variable(("y", "x"), "uint8", "The chance of each pixel's class, in percent; 0 is no-data"),
    LABELS: Variable(("level", "y", "x"), "uint32", "Regions 1..n in raster order; 0 is no-data"),
    LEVELS: Variable(("level",), "string", "The name of each level"),
    **{f"trees/{tree}/{name}": variable for tree in TREE_LEAVES for name, variable in _TREE.items()},
    "regions/level": Variable(("region",), "string", "The level of the region"),
    "regions/label": Variable(("region",), "uint32", "Its label in that level"),
    "regions/area": Variable(("region",), "int64", "Its number of pixels"),
    "regions/centroid": Variable(("region", "axis"), "float64", "Its mean y and x, in pixels"),
    "regions/bbox": Variable(("region", "side"), "uint32", "Top, left, and one past bottom and right"),
    "regions/perimeter": Variable(("region",), "int64", "The pixel sides on its outline, holes included"),
    "regions/mean": Variable(("region", "c"), "float64", "Its mean, in the source's units"),
    "regions/std": Variable(("region", "c"), "float64", "Its standard deviation, in the source's units"),
    "regions/extremes": Variable(("region", "end", "c"), None, "Its least and its greatest value"),
    "regions/moments": Variable(("region", "moment"), "float64", "Sums of yy, xx, xy from its corner; diagonal exits"),
    "regions/missing": Variable(("region", "c"), "int64", "How many of its values are NaN, infinite or fill"),
    "regions/clipped": Variable(("region", "statistic", "segmented"), "float64", "Mean and std, with outliers clipped"),
    "regions/score": Variable(("region",), "float64", "The chance that an instance is a true object; else NaN"),
    "regions/details": Variable(("region", "detail"), "float64", "The further measures of an object of a named set"),
    "regions/detail": Variable(("detail",), "string", "The name of each of those"),
    "regions/parent": Variable(("region",), "uint32", "The label, in the set's parent, that most of its pixels have"),
}
_BY_LEVEL = ("image", "level")
_BY_IMAGE = ("image",)
METRIC_VARIABLES = {
    "image": Variable(_BY_IMAGE, "string", "The image's id"),
    "level": IMAGE_VARIABLES[LEVELS],
    "U": Variable(_BY_LEVEL, "float64", "Uniformity; 1 is best"),
    "E": Variable(_BY_LEVEL, "float64", "Evaluation function; lower is better"),
    "U_literal": Variable(_BY_LEVEL, "float64", "U against the largest variance of a region"),
    "E_literal": Variable(_BY_LEVEL, "float64", "E from unsquared distances"),
    "n_regions": Variable(_BY_LEVEL, "int64", "The number of regions"),
    "focus": Variable(_BY_LEVEL, "float64", "Fine detail against coarser in the level's channels; less is blurred"),
    "saturation": Variable(_BY_LEVEL, "float64", "The share of pixels at the highest value of one of those channels"),
    "debris": Variable(_BY_LEVEL, "float64", "The share of the field that stands out, and is no object"),
    "source": Variable(_BY_IMAGE, "string", "The file that the image is from"),
    "status": Variable(_BY_IMAGE, "string", "done, failed or missing"),
    "error": Variable(_BY_IMAGE, "string", "Why it has no result"),
    "height": Variable(_BY_IMAGE, "int64", "Rows of pixels"),
    "width": Variable(_BY_IMAGE, "int64", "Columns of pixels"),
    "channels": Variable(_BY_IMAGE, "int64", "Channels of the source"),
    "pixel_height": Variable(_BY_IMAGE, "float64", "The height of a pixel in its unit, or NaN"),
    "pixel_width": Variable(_BY_IMAGE, "float64", "The width of a pixel in its unit, or NaN"),
    "unit": Variable(_BY_IMAGE, "string", "The unit of length, where the source has one"),
    "seconds": Variable(_BY_IMAGE, "float64", "Time taken to read and segment it"),
}
# Only a store of volumes has these. In any other, `depth` may be a coordinate of the user's.
VOLUME_METRICS = {
    "depth": Variable(_BY_IMAGE, "int64", "Slices of a volume"),
    "pixel_depth": Variable(_BY_IMAGE, "float64", "The depth of a voxel in its unit, or NaN"),
}


def typed(values: Any, variable: Variable) -> NDArray[Any]:
    return np.asarray(values, object if variable.dtype == "string" else variable.dtype)


def prefix_of(part: str) -> str:
    """A named set lies under its image, with the layout of an image."""
    return f"{OBJECTS}/{part}/" if part else ""


def in_part(path: str) -> str:
    """A path without the `prefix_of` its part."""
    return path.split("/", 2)[2] if path.startswith(f"{OBJECTS}/") else path


def part_of(path: str) -> str | None:
    """The part that an object of an image belongs to. That is None for the group of all sets."""
    first, *rest = path.split("/")
    if first != OBJECTS:
        return ""
    return rest[0] if rest and rest != ["zarr.json"] else None


def image_arrays(parts: Mapping[str, "Products"]) -> dict[str, NDArray[Any]]:
    """Put the engine's Products under their paths."""
    return {prefix_of(part) + path: values for part in parts for path, values in _arrays_of(parts[part]).items()}


def _arrays_of(products: "Products") -> dict[str, NDArray[Any]]:
    trees = products.trees
    rasters = {
        "filtered": products.filtered,
        "convergence": products.convergence,
        "confidence": products.confidence,
        LABELS: products.labels,
    }
    arrays = {path: raster for path, raster in rasters.items() if raster is not None}
    names = {LEVELS: list(products.description.levels), "regions/detail": products.description.details}
    arrays |= {path: np.array(listed, object) for path, listed in names.items() if listed}
    arrays |= {f"trees/{name}/{field}": getattr(tree, field) for name, tree in trees.items() for field in _TREE}
    arrays = {path: typed(values, IMAGE_VARIABLES[path]) for path, values in arrays.items()}
    if table := products.table:
        arrays |= region_arrays(table, products.description, has_missing=bool(table.regions.missing.any()))
    return arrays


def region_arrays(part: "TablePart", description: Description, *, has_missing: bool) -> dict[str, NDArray[Any]]:
    """Put the columns of some rows under their paths. `has_missing` speaks of the whole table."""
    level_bounds = accumulate((sums.regions for sums in description.levels.values()), initial=-part.first_row)
    bounds_in_part = (min(max(row, 0), part.labels.size) for row in level_bounds)
    rows_by_level = [end - first for first, end in pairwise(bounds_in_part)]
    columns = {
        "level": np.array(list(description.levels), object).repeat(rows_by_level),
        "label": part.labels,
        **part.regions._asdict(),
        "missing": part.regions.missing if has_missing else None,
        "score": part.scores,
        "clipped": part.clipped,
        "details": part.details,
        "parent": part.parents,
    }
    arrays = {f"{REGIONS}/{name}": values for name, values in columns.items() if values is not None}
    return {path: typed(values, IMAGE_VARIABLES[path]) for path, values in arrays.items() if path in IMAGE_VARIABLES}


def multiscales(dims: Sequence[str], paths: Sequence[str], facts: Facts, name: str) -> dict[str, Any]:
    """OME-NGFF 0.5 attributes for arrays, each of which has every second row and column of the one before."""
    unit = UNITS[facts.unit].ome_name if facts.unit in UNITS else None
    # Without a unit, lengths are in pixels of the source's finest level.
    size = facts.pixel_size if unit and facts.pixel_size else facts.downsample or [1.0, 1.0]
    leading = [facts.z_step if dim == "z" and unit and facts.z_step else 1.0 for dim in dims[:-2]]
    axes = [{"name": dim, "type": {"c": "channel", "level": "level"}.get(dim, "space")} for dim in dims]
    for axis in axes:
        if unit and axis["type"] == "space" and (axis["name"] != "z" or facts.z_step):
            axis["unit"] = unit
    datasets = []
    for step, path in enumerate(paths):
        transformations = [{"type": "scale", "scale": leading + [side * 2**step for side in size]}]
        if facts.translation and (unit or not facts.unit):
            # It places the centre of the first pixel, which is the same pixel in every array.
            transformations.append({"type": "translation", "translation": [0.0] * len(leading) + facts.translation})
        datasets.append({"path": path, "coordinateTransformations": transformations})
    return {"version": "0.5", "multiscales": [{"name": name, "axes": axes, "datasets": datasets}]}


def group_attributes(paths: Sequence[str], facts: Description, name: str) -> dict[str, dict[str, Any]]:
    """The OME-NGFF attributes of an image's groups, by path."""
    space = "zyx"[-len(facts.shape) :]
    stack = multiscales(["level", *space], ["label"], facts, "stack")
    attributes: dict[str, dict[str, Any]] = {"": {}}
    for prefix in (path.removesuffix(LEVELS) for path in paths if path.endswith(LEVELS)):
        source = {"image": "../" * (2 + prefix.count("/"))}
        attributes[f"{prefix}labels"] = {"ome": {"version": "0.5", "labels": ["stack"]}}
        attributes[f"{prefix}labels/stack"] = {"ome": stack | {"image-label": {"source": source}}}
    if shown := next((path for path in ("filtered", "convergence") if path in paths), None):
        attributes[""]["ome"] = multiscales([*IMAGE_VARIABLES[shown].dims[:-2], *space], [shown], facts, name)
    return attributes
