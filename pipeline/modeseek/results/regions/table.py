"""The region table as users get it, with scikit-image's measures of shape and the columns in units of length."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.core.description import OF_CHANNELS, Description
from modeseek.core.metrics import as_word
from modeseek.results.contents import RegionRows
from modeseek.results.regions.solids import AXES, solid_columns
from modeseek.results.windows import WindowReader, blocks_of
from modeseek.sources.formats.maps.ground import Ground, ground_of

# The columns of a region's place, by axis.
CENTROID = ("centroid_y", "centroid_x")
STARTS = ("top", "left")
STOPS = ("bottom", "right")
# Those of a volume. As in the table of a linked stack, `last_z` is a slice of the region, and not one past it.
CENTROID_IN_VOLUME = ("centroid_z", *CENTROID)
SLICES = ("first_z", "last_z")
STATISTICS = ("mean", "std", "min", "max", "sum")
_SHAPES = ("eccentricity", "axis_major_length", "axis_minor_length", "orientation", "perimeter_crofton")
_LENGTHS = ("axis_major_length", "axis_minor_length", "perimeter_crofton")
_FERETS = ("feret_diameter_max", "feret_diameter_min")
# The last column of a level that a model makes. It is blank, or left out, for objects that have no score.
MODEL_COLUMNS = {Kind.INSTANCES: "score", Kind.CLASSES: "class"}
# Where the area of pixels departs from a plane by less than this share, a region's is that at its centroid.
_NEARLY_LINEAR = 2e-4


def size_column(n_axes: int) -> str:
    """The name of a region's number of pixels."""
    return "area" if n_axes == 2 else "volume"


def centroid_columns(n_axes: int) -> tuple[str, ...]:
    return CENTROID_IN_VOLUME[-n_axes:]


def n_axes_of(columns: Container[str]) -> int:
    """Tell a table of volumes by a name that no measure can have. In a table of planes, one may be called volume."""
    return 3 if "centroid_z" in columns else 2


def shape_columns(rows: RegionRows) -> dict[str, Array]:
    """Of the regions of a plane."""
    sum_yy, sum_xx, sum_xy, diagonal_exits = rows.moments.T
    area = rows.area.astype(float)
    sum_y, sum_x = np.rint((rows.centroid - rows.bbox[:, :2]) * area[:, None]).T

    # The covariances, times the square of the area. As whole numbers they tell a symmetric region exactly.
    yy = area * sum_yy - sum_y * sum_y
    xx = area * sum_xx - sum_x * sum_x
    twice_xy = 2 * (area * sum_xy - sum_y * sum_x)
    excess = yy - xx
    trace = yy + xx
    gap = np.sqrt(excess * excess + twice_xy * twice_xy)  # between the two eigenvalues
    twice_major = trace + gap
    twice_minor = np.maximum(trace - gap, 0)

    orientation = np.arctan2(twice_xy, excess) / 2
    orientation[gap == 0] = -math.pi / 4  # scikit-image's choice for a region that has no long axis
    return {
        # Only a single pixel has a `twice_major` under 1, and its gap is 0.
        "eccentricity": np.sqrt(np.minimum(2 * gap / np.maximum(twice_major, 1), 1)),
        "axis_major_length": np.sqrt(8 * twice_major) / area,
        "axis_minor_length": np.sqrt(8 * twice_minor) / area,
        "orientation": orientation,
        # Crofton's formula over four directions. Diagonal lines of pixels lie closer together than rows do.
        "perimeter_crofton": math.pi / 8 * (rows.perimeter + diagonal_exits / math.sqrt(2)),
    }


def region_columns(kind: Kind, n_channels: int, *, physical: bool, named: bool, n_axes: int = 2) -> dict[str, str]:
    """The columns in their order, with their types. `physical` adds those that need a pixel size.

    A class is given by its name if the classes are `named`, and else by its number.
    """
    size = size_column(n_axes)
    centroid = centroid_columns(n_axes)
    columns = {"label": "uint32", size: "int64"} | dict.fromkeys(centroid, "float64")
    if n_axes == 2:
        columns |= dict.fromkeys((*STARTS, *STOPS, "perimeter"), "int64")
        shapes = list(_SHAPES)
        with_units = [size, "perimeter", *centroid, *_LENGTHS]
    else:
        columns |= dict.fromkeys((*SLICES, *STARTS, *STOPS), "int64") | {"surface": "float64"}
        shapes = list(AXES)
        with_units = [size, "surface", *centroid, *AXES]
    columns |= {f"{name}_{channel}": "float64" for name in STATISTICS for channel in range(n_channels)}
    columns |= dict.fromkeys(shapes, "float64")
    columns["touches_edge"] = "bool"
    if physical:
        columns |= {f"{name}_physical": "float64" for name in with_units}
        columns["unit"] = "string"
    if kind is Kind.INSTANCES:
        columns["score"] = "float64"
    if kind is Kind.CLASSES:
        columns["class"] = "string" if named else "int64"
    return columns


def measured_columns(rows: RegionRows, shape: Shape, voxel_size: Sequence[float] | None = None) -> dict[str, Array]:
    """Make the columns that need only the rows, which may be of several levels. They may be views of the rows.

    A volume's physical surface and axes are among them, since those do not follow from the ones in voxels.
    """
    n_axes = len(shape)
    starts, stops = np.hsplit(rows.bbox, 2)
    columns = {"label": rows.label, size_column(n_axes): rows.area}
    columns.update(zip(centroid_columns(n_axes), rows.centroid.T, strict=True))
    columns.update(zip(STARTS, starts.T[-2:], strict=True))
    columns.update(zip(STOPS, stops.T[-2:], strict=True))
    columns["touches_edge"] = ((starts == 0) | (stops == shape)).any(axis=1)
    n_channels = rows.mean.shape[1]
    statistics = (rows.mean, rows.std, rows.extremes[:, 0], rows.extremes[:, 1], rows.sums)
    for name, values in zip(STATISTICS, statistics, strict=True):
        for channel in range(n_channels):
            columns[f"{name}_{channel}"] = values[:, channel]
    if rows.score is not None:
        columns["score"] = rows.score
    if n_axes == 2:
        return columns | {"perimeter": rows.perimeter} | shape_columns(rows)
    columns |= {"first_z": starts[:, 0], "last_z": stops[:, 0] - 1} | solid_columns(rows)
    if voxel_size:
        columns |= {f"{name}_physical": values for name, values in solid_columns(rows, voxel_size).items()}
    return columns


def region_values(kind: Kind, columns: dict[str, Array], class_names: dict[int, str]) -> dict[str, Array]:
    """Give one level's measured and physical columns their order and their types, and add its classes."""
    if kind is Kind.CLASSES:
        columns = columns | {"class": classes_of(columns["label"], class_names)}
    n_channels = len(channels_of(columns))
    possible = region_columns(kind, n_channels, physical=True, named=bool(class_names), n_axes=n_axes_of(columns))
    types = {name: object if dtype == "string" else dtype for name, dtype in possible.items() if name in columns}
    # The details of a named set follow the others. Only in a level of instances does a score mean anything.
    further = {name: values for name, values in columns.items() if name not in types and name != "score"}
    return {name: np.asarray(columns[name], dtype) for name, dtype in types.items()} | further


def classes_of(labels: Array, class_names: dict[int, str]) -> Array:
    """Give the names of classes, with None for 0; or their numbers, if the model has no names."""
    if not class_names:
        return labels.astype(np.int64)
    names = {0: None} | class_names
    return np.array([names.get(label, str(label)) for label in labels.tolist()], object)


def channel_columns(channel_names: Sequence[str] | None) -> dict[str, str]:
    """Map columns such as mean_0 to those with their channel's name, such as mean_DAPI.

    A name becomes one word, or the channel's number if it has no letter or digit. Names that are the same, in any
    case, get their channels' numbers after them, since databases ignore case.
    """
    words = [as_word(name) or str(channel) for channel, name in enumerate(channel_names or ())]
    while True:
        uses = Counter(word.casefold() for word in words)
        if len(uses) == len(words):
            break
        words = [f"{word}_{channel}" if uses[word.casefold()] > 1 else word for channel, word in enumerate(words)]
    return {
        f"{name}_{channel}": f"{name}_{word}" for name in STATISTICS + OF_CHANNELS for channel, word in enumerate(words)
    }


def channels_of(columns: Iterable[str]) -> list[str]:
    """The channels' numbers or names, as a table's columns have them."""
    return [name.removeprefix("mean_") for name in columns if name.startswith("mean_")]


def with_counts(columns: dict[str, Array], n_missing: Array) -> dict[str, Array]:
    """Add count_<c> to one image's table: how many values each mean is of, and so its weight when it is pooled."""
    size = columns[size_column(n_axes_of(columns))]
    counts = size - np.nan_to_num(n_missing).T  # where it is unknown, none is the best guess
    by_channel = zip_longest(channels_of(columns), counts, fillvalue=size)  # stains follow the channels
    return columns | {f"count_{channel}": count for channel, count in by_channel}


def only_rows(columns: dict[str, Array], rows: slice | Array) -> dict[str, Array]:
    return {name: values[rows] for name, values in columns.items()}


def as_frame(columns: dict[str, Array]) -> pd.DataFrame:
    typed = {name: pd.array(values, "string") if values.dtype == object else values for name, values in columns.items()}
    return pd.DataFrame(typed)


def row_numbers(in_table: Array, labels: Array) -> Array:
    """Turn labels into their places among those `in_table`, counted from 1; 0 stays. That closes any gaps."""
    if in_table.max(initial=0) == in_table.size:
        return labels
    return np.searchsorted(in_table, labels, side="right")


def rows_spanning(labels: Array, n_gaps: int) -> slice:
    """The rows that can be those of these labels. Label k is row k - 1, or up to `n_gaps` rows before that."""
    greatest = int(labels.max())
    least = int(labels.min(where=labels > 0, initial=max(greatest, 1)))
    return slice(max(least - 1 - n_gaps, 0), greatest)


def painted(values: Array, labels: Array) -> Array:
    """Give each pixel the row of `values` (region, c) that belongs to its label, and NaN where that is 0."""
    no_data = np.full(values.shape[1], np.nan)
    return np.vstack([no_data, values])[labels]


def ground_for(description: Description) -> Ground | None:
    """Tell how large an image's pixels are, if its source says. Of a voxel, it must give all three sides."""
    if description.depth is not None:
        sides = description.voxel_size
        return Ground(sides, description.unit or "", np.array([[np.prod(sides)]])) if sides else None
    georeference = description.georeference
    if georeference and (ground := ground_of(georeference, (description.height, description.width))):
        return ground
    if description.pixel_size is None:
        return None
    return Ground(description.pixel_size, description.unit or "", np.array([[np.prod(description.pixel_size)]]))


def physical_columns(columns: dict[str, Array], ground: Ground, shape: Shape, labels: WindowReader) -> dict[str, Array]:
    spacing = ground.pixel_size
    n_axes = len(shape)
    by_axis = zip(centroid_columns(n_axes), spacing, strict=True)
    shared = {f"{name}_physical": columns[name] * length for name, length in by_axis}
    shared["unit"] = np.full(columns[size_column(n_axes)].size, ground.unit, object)
    if n_axes == 3:
        # The engine measures these with the spacing, and counts the shortest side of a voxel as 1.
        ferets = {f"{name}_physical": columns[name] * min(spacing) for name in _FERETS if name in columns}
        return {"volume_physical": columns["volume"] * ground.areas.item(), **ferets, **shared}

    from_square = max(abs(length / spacing[-1] - 1) for length in spacing)
    n_pixels = columns["area"]
    sides: Array | float
    if ground.areas.size == 1:
        areas = n_pixels * ground.areas.item()
        # Perimeters and axes count upright and level steps alike, so they have a length only if pixels are square.
        sides = spacing[-1] if from_square < 0.001 else np.nan
    else:
        areas = _areas_on(ground.areas, columns, shape, labels)
        # On the ellipsoid, the pixels of Web Mercator are up to 0.7% from square.
        sides = np.sqrt(areas / n_pixels) if from_square < 0.01 else np.nan
    return {
        "area_physical": areas,
        **{f"{name}_physical": columns[name] * sides for name in ("perimeter", *_LENGTHS, *_FERETS) if name in columns},
        **shared,
    }


def _areas_on(lattice: Array, columns: dict[str, Array], shape: Shape, labels: WindowReader) -> Array:
    """Give the regions' areas, where that of a pixel varies over the image as `lattice` says."""
    corners = lattice[np.ix_([0, -1], [0, -1])]
    between_corners = _interpolation(np.linspace(0, 1, len(lattice)), 2)
    last_pixel = np.maximum(np.subtract(shape, 1), 1)
    if np.abs(between_corners @ corners @ between_corners.T / lattice - 1).max() < _NEARLY_LINEAR:
        down = _interpolation(columns["centroid_y"] / last_pixel[0], 2)
        across = _interpolation(columns["centroid_x"] / last_pixel[1], 2)
        return columns["area"] * np.einsum("ri,ij,rj->r", down, corners, across)

    in_table = columns["label"]
    by_row = np.zeros(in_table.size + 1)
    for box in blocks_of(shape):
        if not ((columns[STARTS[0]] < box.stop[0]) & (columns[STOPS[0]] > box.start[0])).any():
            continue
        down = _interpolation(np.arange(*box.spans[0]) / last_pixel[0], len(lattice))
        across = _interpolation(np.arange(*box.spans[1]) / last_pixel[1], len(lattice))
        found = labels(box.window)
        is_listed = (in_table[0] <= found) & (found <= in_table[-1])  # the table may be some of a level's rows
        rows = row_numbers(in_table, found * is_listed)
        by_row += np.bincount(rows.ravel(), (down @ lattice @ across.T).ravel(), by_row.size)
    return by_row[1:]


def _interpolation(places: Array, n_knots: int) -> Array:
    """Give the weights (place, knot) that interpolate linearly between knots that are spread evenly from 0 to 1."""
    return np.maximum(1 - np.abs(places[:, None] * (n_knots - 1) - np.arange(n_knots)), 0)
