"""The columns of the region table that are in units of length."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import Description
from modeseek.results.georeference import completed
from modeseek.results.region_table import row_numbers
from modeseek.results.windows import BLOCK, WindowReader
from modeseek.sources.formats.ground import Ground, ground_of

# Where the area of pixels departs from a plane by less than this share, a region's is that at its centroid.
_NEARLY_LINEAR = 2e-4
_LENGTHS = ("perimeter", "perimeter_crofton", "axis_major_length", "axis_minor_length")


def ground_for(description: Description) -> Ground | None:
    """Tell how large an image's pixels are, if its source says."""
    georeference = description.georeference and completed(description.georeference)
    if georeference and (ground := ground_of(georeference, (description.height, description.width))):
        return ground
    if description.pixel_size is None:
        return None
    return Ground(description.pixel_size, description.unit or "", np.array([[np.prod(description.pixel_size)]]))


def physical_columns(
    columns: dict[str, Array], ground: Ground, shape: tuple[int, int], labels: WindowReader
) -> dict[str, Array]:
    height, width = ground.pixel_size
    n_pixels = columns["area"]
    sides: Array | float
    if ground.areas.size == 1:
        areas = n_pixels * ground.areas.item()
        # Perimeters and axes count upright and level steps alike, so they have a length only if pixels are square.
        sides = width if abs(height / width - 1) < 0.001 else np.nan
    else:
        areas = _areas_on(ground.areas, columns, shape, labels)
        # On the ellipsoid, the pixels of Web Mercator are up to 0.7% from square.
        sides = np.sqrt(areas / n_pixels) if abs(height / width - 1) < 0.01 else np.nan
    return {
        "area_physical": areas,
        **{f"{name}_physical": columns[name] * sides for name in _LENGTHS},
        "centroid_y_physical": columns["centroid_y"] * height,
        "centroid_x_physical": columns["centroid_x"] * width,
        "unit": np.full(n_pixels.size, ground.unit, object),
    }


def _areas_on(lattice: Array, columns: dict[str, Array], shape: tuple[int, int], labels: WindowReader) -> Array:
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
    for box in Box.of(shape).squares(BLOCK):
        if not ((columns["top"] < box.bottom) & (columns["bottom"] > box.top)).any():
            continue
        down = _interpolation(np.arange(box.top, box.bottom) / last_pixel[0], len(lattice))
        across = _interpolation(np.arange(box.left, box.right) / last_pixel[1], len(lattice))
        found = labels(box.window)
        is_listed = (in_table[0] <= found) & (found <= in_table[-1])  # the table may be some of a level's rows
        rows = row_numbers(in_table, found * is_listed)
        by_row += np.bincount(rows.ravel(), (down @ lattice @ across.T).ravel(), by_row.size)
    return by_row[1:]


def _interpolation(places: Array, n_knots: int) -> Array:
    """Give the weights (place, knot) that interpolate linearly between knots that are spread evenly from 0 to 1."""
    return np.maximum(1 - np.abs(places[:, None] * (n_knots - 1) - np.arange(n_knots)), 0)
