"""What the convolutional networks see of an image: its contrast, measured against each pixel's own surroundings.

No statistic of the whole image enters, so a fleck, a padded border or a value range changes nothing far from it.
The planes are the same for any gain, and for bright nuclei for any usual offset too.
"""

from functools import reduce

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.predictors import Appearance
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.predict.resampling import zoomed

# First three colours against the strongest thing near. Then their mean against the usual contrast around; the strength
# of that contrast against the ground, but for bright nuclei; for stains, two hues; and a constant, which is 1 for
# nuclei, -1 for other objects and 0 for no-data.
WIDE, STRENGTH, REDNESS, BLUENESS, KIND = range(3, 8)
N_PLANES = 8

# The surroundings are measured on square cells of pixels. These are sides of windows, in cells.
_GROUND_WINDOW = 13
_PEAK_WINDOW = 5
# Contrast under this share of the ground's own value is rounding, or for stains a grey level.
_ROUNDING = 2e-5
_GREY_LEVEL = 4e-3
# Padding is of one value, and this share of its outline runs straight for at least so many pixels.
_STRAIGHT_SHARE = 0.6
_STRAIGHT_LENGTH = 32
_EDGE_SPACING = 8  # of the rows in which outlines are looked at
_TINY = np.float32(1e-30)


def without_padding(plane: Array, valid: Array) -> Array:
    """Give the valid pixels of a plane, less borders and unscanned tiles of the lowest or highest value.

    A clipped background or a saturated nucleus has one value too, but no straight outline.
    """
    present = plane if valid.all() else plane[valid]
    for fill in (present.min(), present.max()) if present.size else ():
        is_fill = (plane == fill) & valid
        if np.count_nonzero(is_fill) < _STRAIGHT_LENGTH:
            continue
        if not (_straight_edges(is_fill)[0].any() or _straight_edges(is_fill.T)[0].any()):
            continue
        parts, n_parts = ndimage.label(is_fill)
        n_straight, n_all = np.zeros((2, n_parts + 1))
        for turned in (parts, parts.T):
            is_straight, is_edge = _straight_edges(turned > 0)
            beside = np.maximum(turned[::_EDGE_SPACING, 1:], turned[::_EDGE_SPACING, :-1])
            n_straight += np.bincount(beside[is_straight], minlength=n_parts + 1)
            n_all += np.bincount(beside[is_edge], minlength=n_parts + 1)
        valid = valid & ~(n_straight > _STRAIGHT_SHARE * n_all)[parts]
    return valid


def _straight_edges(mask: Array) -> tuple[Array, Array]:
    """In some rows, mark the edges between two columns that run straight down, and all edges."""
    rows = mask[::_EDGE_SPACING]
    is_edge = rows[:, 1:] != rows[:, :-1]
    return ndimage.grey_opening(is_edge, (_STRAIGHT_LENGTH // _EDGE_SPACING + 1, 1), mode="constant"), is_edge


def contrast_planes(values: Array, valid: Array, appearance: Appearance, cell: int) -> Array:
    """Turn `values` (1 or 3, y, x) into N_PLANES planes. Both sides must be multiples of `cell`."""
    is_stained = appearance == "stained"
    values = plain(values, np.float32)
    if is_stained and values.min() < 0:  # as in a standardised picture. Light cannot be less than none
        values = values - values.min()
    has_value = valid.astype(np.float32, order="C")
    share = _cell_means(has_value, cell)
    has_data = share > 0
    means = _cell_means(values if valid.all() else values * has_value, cell) / np.maximum(share, _TINY)
    ground_of_cells = _ground(-means if is_stained else means, has_data)
    ground = zoomed(ground_of_cells, cell)

    planes = np.zeros((N_PLANES, *valid.shape), np.float32)
    mean = np.zeros(valid.shape, np.float32)
    _subtract_ground(values, has_value, ground, is_stained, planes, mean)
    level = _cell_means(np.maximum(mean, 0), cell)
    least = np.float32(_GREY_LEVEL) if is_stained else _ROUNDING * np.abs(ground_of_cells).mean(axis=0) + _TINY
    near = _geometric_mean(ndimage.maximum_filter(level, _PEAK_WINDOW) + least, has_data, 3)
    wide = _geometric_mean(level + 0.003 * near + least, has_data, _GROUND_WINDOW)
    _scale_contrast(mean, *zoomed(np.stack([near, wide]), cell), len(values), planes)

    if appearance == "other":
        # Without a stain, only the strength of a texture tells a sheet of cells from the noise of an empty place.
        strength = np.log10(near / (np.abs(ground_of_cells).mean(axis=0) + _TINY) + 1e-3)
        planes[STRENGTH] = zoomed(np.minimum(strength, 0) + 1, cell) * has_value
    if is_stained:
        np.multiply(mean, 3, out=planes[STRENGTH])
    if is_stained and len(values) == 3:
        _add_hues(values, has_value, ground[1], planes)
    np.multiply(has_value, -1 if appearance == "other" else 1, out=planes[KIND])
    return planes


# These steps are compiled, since in numpy they make a model of stained nuclei over a tenth slower.


@pixel_kernel
def _subtract_ground(values: Array, has_value: Array, ground: Array, is_stained: bool, out: Array, mean: Array) -> None:
    """Give each colour's contrast, and add their mean. For stains, it is the share of the light that is absorbed.

    Stains darken, so their ground is that of the negated values: minus the white of the glass.
    """
    weight = np.float32(1 / len(values))
    for colour in range(len(values)):
        for y in range(mean.shape[0]):
            for x in range(mean.shape[1]):
                contrast = values[colour, y, x] - ground[colour, y, x]
                if is_stained:
                    white = max(-ground[colour, y, x], _TINY)
                    contrast = _clipped(-values[colour, y, x] - ground[colour, y, x], -white, white) / white
                out[colour, y, x] = contrast * has_value[y, x]
                mean[y, x] += contrast * has_value[y, x] * weight


@pixel_kernel
def _scale_contrast(mean: Array, near: Array, wide: Array, n_colours: int, planes: Array) -> None:
    """Turn the first planes, which hold the colours' contrast, into that against what is near, and add WIDE."""
    one, two = np.float32(1), np.float32(2)
    for y in range(mean.shape[0]):
        for colour in range(n_colours):
            row = planes[colour, y]
            for x in range(row.size):
                row[x] = _clipped(row[x] * two / near[y, x], np.float32(-3), np.float32(6))
        for colour in range(n_colours, WIDE):
            for x in range(mean.shape[1]):
                planes[colour, y, x] = planes[0, y, x]
        for x in range(mean.shape[1]):
            # A fourth root keeps a dim object and one a hundred times as bright beside it within the networks' range.
            root = np.sqrt(np.sqrt(one + min(abs(mean[y, x]) / wide[y, x], np.float32(1000))))
            planes[WIDE, y, x] = (root - one) * (two if mean[y, x] >= 0 else -two)


@pixel_kernel
def _add_hues(values: Array, has_value: Array, green_ground: Array, planes: Array) -> None:
    zero = np.float32(0)
    for y in range(has_value.shape[0]):
        for x in range(has_value.shape[1]):
            red = max(values[0, y, x], zero)
            green = max(values[1, y, x], zero)
            blue = max(values[2, y, x], zero)
            # A share of the white is added, or the darkest pixels would have the strongest hues.
            brightness = red + green + blue + np.float32(0.3) * max(-green_ground[y, x], _TINY)
            gain = np.float32(5) * has_value[y, x] / brightness
            planes[REDNESS, y, x] = (red - green) * gain
            planes[BLUENESS, y, x] = (blue - green) * gain


@helper
def _clipped(value: float, lowest: float, highest: float) -> float:
    return min(max(value, lowest), highest)


def _cell_means(planes: Array, cell: int) -> Array:
    height, width = planes.shape[-2:]
    rows = planes.reshape(*planes.shape[:-2], height // cell, cell, width).sum(axis=-2)
    return reduce(np.add, (rows[..., offset::cell] for offset in range(cell))) / np.float32(cell * cell)


def _ground(means: Array, has_data: Array) -> Array:
    """Give what is left of each plane without the things that are narrower than the window: its opening.

    Unlike a blur, that follows a step, such as the edge of a padded border. The second window is wider, so that the
    higher side of a step leaves no bright rim.
    """
    lowest = ndimage.minimum_filter(np.where(has_data, means, np.inf), _GROUND_WINDOW, axes=(1, 2))
    ground = ndimage.maximum_filter(np.where(has_data, lowest, -np.inf), _GROUND_WINDOW + 2, axes=(1, 2))
    return np.where(np.isfinite(ground), ground, 0)


def _geometric_mean(levels: Array, has_data: Array, window: int) -> Array:
    """Smooth positive levels so that one very high level weighs little. Far from any data, they stay as they are."""
    weights = has_data + np.float32(1e-3)
    logarithms = ndimage.uniform_filter(np.log(levels) * weights, window) / ndimage.uniform_filter(weights, window)
    return np.exp(logarithms)
