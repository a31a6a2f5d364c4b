"""Variants as another microscope, stain or mishap might give them, and made-up ones that no licensed set shows.

The networks are told what is no object mostly from here: the examples have few empty wells, flecks or borders.
"""

import imagecodecs
import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import expit

from modeseek.core.arrays import Array
from modeseek.core.predictors import Appearance
from modeseek.engine.predict.resampling import zoomed
from modeseek.learning.variants import Variant, crowded, pieces

# The optical densities of haematoxylin, eosin and DAB in red, green and blue (Ruifrok and Johnston, 2001).
_HAEMATOXYLIN = np.array([0.65, 0.70, 0.29], np.float32)
_EOSIN = np.array([0.07, 0.99, 0.11], np.float32)
_DAB = np.array([0.27, 0.57, 0.78], np.float32)
_INKS = np.array([[1, 1, 1], [1, 0.3, 0.6], [1, 0.7, 0.1], [0.1, 1, 1], [0.1, 0.3, 1]])
_UNMIXING = np.linalg.pinv(np.column_stack([_HAEMATOXYLIN, _EOSIN]))
# Where objects cover less than this share, there is room to crowd them.
_SPARSE = 0.35
_SHAPE = (256, 256)  # of a made-up picture


def relit(variant: Variant, rng: Generator) -> Variant:
    """Change the response, the sharpness and the noise a little. That suits objects of any kind."""
    values = variant.values
    low = 0 if variant.appearance == "stained" else values.min()
    span = max(float(values.max() - low), 1e-30)
    gamma = np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.04, (len(values), 1, 1))).astype(np.float32)
    values = (np.maximum(values - low, 0) / span) ** gamma + low / span
    if rng.random() < 0.1:
        values = _blurred(values, rng.uniform(0.4, 0.9))
    if rng.random() < 0.2:
        values = values + _noise(values.shape, rng) * values.std() * rng.uniform(0, 0.15)
    return variant._replace(values=values)


def troubled(variant: Variant, rng: Generator) -> Variant:
    """Change a picture of nuclei as much as laboratories differ, and add what is no nucleus."""
    if variant.appearance == "other":
        return relit(variant, rng)
    variant = _restained(variant, rng) if variant.appearance == "stained" else _reimaged(variant, rng)
    return _with_border(variant, rng) if rng.random() < 0.1 else variant


def _reimaged(variant: Variant, rng: Generator) -> Variant:
    """For fluorescence. The light of the usual nucleus is made 1, and that of the background 0."""
    shape = variant.truth.shape
    if rng.random() < 0.07:
        return variant._replace(values=_blank_well(shape, rng), truth=np.zeros_like(variant.truth))
    if np.mean(variant.truth > 0) < _SPARSE and rng.random() < 0.25:
        variant = crowded(variant, rng)
    is_object = variant.truth > 0
    light = variant.values - np.percentile(variant.values[:, ::3, ::3], 10)
    if not is_object.any() or rng.random() < 0.2:
        return variant
    light /= max(np.abs(light[:, is_object]).mean(), 1e-30)
    light = np.sign(light) * np.abs(light) ** np.exp(rng.normal(0, 0.2))
    if rng.random() < 0.3:  # strong nuclei beside faint ones
        light *= np.exp(_field(shape, 30, rng) * rng.uniform(0, 0.8))
    if rng.random() < 0.25:  # a grain within them, or foci
        grain = _field(shape, rng.uniform(1.5, 5), rng)
        light *= 1 + rng.uniform(0, 0.3) * (grain if rng.random() < 0.6 else 6 * np.maximum(grain - 1, 0))
    if rng.random() < 0.15:  # a few that are far brighter
        gains = np.where(rng.random(variant.truth.max() + 1) < 0.12, 30 ** rng.random(), 0) * _is_label(variant.truth)
        light *= 1 + _blurred(gains[variant.truth], 0.7)
    if rng.random() < 0.12:  # haze, or a cytoplasm that shines a little
        mottle = np.exp(0.4 * _field(shape, rng.uniform(4, 20), rng))
        light += _blurred(light.clip(0, 2), rng.uniform(3, 8)) * mottle * rng.uniform(0.2, 1)
    if rng.random() < 0.25:
        light += _field(shape, rng.uniform(50, 200), rng) * rng.uniform(0, 1) ** 2
    if rng.random() < 0.12:
        light += _flecks(shape, rng) * ~ndimage.maximum_filter(is_object, 3) * 60 ** rng.random()
    if rng.random() < 0.1:
        light = np.minimum(light, rng.uniform(0.7, 1.5))
    light = _through_optics(light, rng)
    if rng.random() < 0.45:
        shot = np.sqrt(1 + np.abs(light) * rng.uniform(0, 3))
        light += _noise(light.shape, rng) * shot * rng.uniform(0.05, 0.5) ** 2
    if rng.random() < 0.15:
        light = _as_bytes(light * rng.uniform(6, 80) + rng.uniform(-1, 20), rng)
    return variant._replace(values=light.astype(np.float32))


def _blank_well(shape: tuple[int, ...], rng: Generator) -> Array:
    """Make noise: perhaps denoised, mottled, unevenly lit, with flecks, in few grey levels or compressed."""
    light = rng.standard_normal((1, *shape), np.float32)
    if rng.random() < 0.5:
        light = _blurred(light, 6 ** rng.uniform(-0.4, 1))
        light /= light.std()
    if rng.random() < 0.35:
        mottle = _blurred(rng.standard_normal(shape, np.float32), rng.uniform(3, 12))
        light += mottle / mottle.std() * rng.uniform(0.2, 2.5)
    light += _field(shape, rng.uniform(80, 400), rng) * rng.choice([0, 0, 1, 8])
    if rng.random() < 0.15:
        light += _flecks(shape, rng) * 300 ** rng.random()
    if rng.random() < 0.5:
        light = _as_bytes(light * 10 ** rng.uniform(-0.6, 0.5) + rng.choice([0, 12]) + rng.random(), rng)
    return light.astype(np.float32)


def _flecks(shape: tuple[int, ...], rng: Generator) -> Array:
    """Make hot pixels, or a fibre."""
    if rng.random() < 0.6:
        return (rng.random(shape) < 10 ** rng.uniform(-4, -2.8)) * rng.random(shape, np.float32)
    course = _field(shape, 90, rng)
    return np.exp(-((course / rng.uniform(0.005, 0.03)) ** 2)) * (_field(shape, 60, rng) > 0)


def _restained(variant: Variant, rng: Generator) -> Variant:
    """For brightfield, whose values must be near 1 on glass. Stains add up in optical density."""
    shape = variant.truth.shape
    density = -np.log(np.maximum(variant.values, 0.01))
    if rng.random() < 0.2:
        density = _as_immunostain(density, variant.truth, rng)
    elif rng.random() < 0.8:
        density = _with_other_stains(density, variant.truth > 0, rng)
    if rng.random() < 0.06:  # the edge of the tissue, which often stains darker, or nothing but glass
        inside = _field(shape, 120, rng) + 0.05 * _field(shape, 8, rng) + rng.choice([0.3, 0.3, -9])
        rim = 1 + rng.uniform(0, 1.5) * np.exp(-np.abs(inside) * 25)
        density = density * expit(inside * 150) * rim
        variant = variant._replace(truth=pieces(variant.truth * (inside > 0)))
    if rng.random() < 0.05:  # ink, pigment or dust
        blots = _field(shape, 70, rng) + 0.5 * _field(shape, rng.uniform(2, 6), rng) - rng.uniform(0.6, 1.4)
        ink = rng.uniform(1.5, 4) * rng.choice(_INKS)
        density = density + _tinted(expit(blots * 12), ink)
        variant = variant._replace(known=variant.known & ((blots < 0) | (variant.truth == 0)))
    if rng.random() < 0.2:
        density = density + 0.15 * _field(shape, 150, rng)
    light = _through_optics(np.exp(-density + rng.normal(0, 0.04, (3, 1, 1))), rng)
    if rng.random() < 0.3:
        light += _noise((rng.choice([1, 3]), *shape), rng) * rng.uniform(0, 0.14) ** 2
    if rng.random() < 0.08:
        light = np.tensordot(rng.dirichlet([4, 6, 3]), light, axes=1)[np.newaxis]
    if rng.random() < 0.2:
        light = _as_bytes(light * 240, rng)
    return variant._replace(values=np.maximum(light, 0).astype(np.float32))


def _with_other_stains(density: Array, is_object: Array, rng: Generator) -> Array:
    """Change the strength and the hue of both stains, and perhaps lay fibres around the nuclei, as keratin has."""
    shape = is_object.shape
    for amount, stain in zip(np.tensordot(_UNMIXING, density, axes=1), (_HAEMATOXYLIN, _EOSIN), strict=True):
        other = (stain + rng.normal(0, 0.07, 3)) * np.exp(rng.normal(0, 0.25))
        density = density + _tinted(amount, other - stain)
    grey = density.mean(axis=0)
    density = (grey + (density - grey) * np.exp(rng.normal(0, 0.2))) * np.float32(np.exp(rng.normal(0, 0.25)))
    if rng.random() < 0.15:
        along, across = rng.uniform(2, 10), rng.uniform(0.8, 4)
        grain = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), rng.permutation([along, across]))
        grain = grain / grain.std() + 0.7 * _field(shape, 60, rng) + rng.uniform(-1, 1)
        amount = expit(grain * rng.uniform(1.5, 6)) * (1 - 0.8 * _blurred(is_object, 1))
        pink = np.array([rng.uniform(0.05, 0.3), 1, rng.uniform(0.3, 0.7)]) * rng.uniform(0.2, 1.3)
        density = density + _tinted(amount, pink)
    return density


def _as_immunostain(density: Array, truth: Array, rng: Generator) -> Array:
    """Make a faint counterstain of H&E, and add DAB to some of the nuclei, to the cytoplasm or to the membranes."""
    shape = truth.shape
    # Haematoxylin absorbs nearly all the red, and eosin the green that is left.
    nuclear = np.maximum(density[0] - np.percentile(density[0, ::3, ::3], 3), 0)
    rest = np.maximum(density[1] - density[0], 0)
    nuclear /= max(float(np.percentile(nuclear[::2, ::2], 99)), 0.3)
    rest /= max(float(rest.max()), 0.2)
    counterstain = nuclear ** rng.uniform(0.9, 1.5) * rng.uniform(0.4, 1.5) + rest * rng.uniform(0, 0.25)

    dab = np.zeros(shape, np.float32)
    place = rng.choice(["nuclei", "cytoplasm", "membranes"], p=[0.35, 0.2, 0.45])
    if place == "nuclei":
        n_labels = truth.max() + 1
        strengths = (rng.random(n_labels) < rng.random()) * rng.uniform(0.3, 1.2, n_labels) * _is_label(truth)
        positive = _blurred(strengths[truth], rng.uniform(0.6, 1.1))
        dab = positive * (0.3 + nuclear) * rng.uniform(0.6, 2.5)
        counterstain *= 1 - rng.uniform(0.3, 0.9) * positive.clip(0, 1)
    elif truth.any():
        distance, nearest = ndimage.distance_transform_edt(truth == 0, return_indices=True)
        reach = rng.uniform(3, 10) * np.exp(0.25 * _field(shape, 10, rng))
        cells = truth[tuple(nearest)] * (distance < reach)
        membranes = ndimage.maximum_filter(cells, 2) != ndimage.minimum_filter(cells, 2)
        dab = (cells > 0) * (0.4 + rest + nuclear) * rng.uniform(0.05, 1 if place == "cytoplasm" else 0.5)
        dab = dab + membranes * (place == "membranes") * np.exp(0.6 * _field(shape, 7, rng)) * rng.uniform(0.4, 2)
        dab = _blurred(dab * np.where(truth > 0, rng.uniform(0, 0.35), 1), rng.uniform(0.6, 1.2))
        dab *= np.exp(0.35 * _field(shape, rng.uniform(1.5, 3), rng)) * rng.uniform(0.3, 1.3)
        dab *= expit(3 * _field(shape, 50, rng) + rng.uniform(0, 4))
    blue = np.array([0.7, rng.uniform(0.5, 0.7), rng.uniform(0.22, 0.42)])
    return _tinted(counterstain, blue) + _tinted(dab, _DAB + rng.normal(0, 0.05, 3)) + rng.uniform(0, 0.1)


def _with_border(variant: Variant, rng: Generator) -> Variant:
    """Cover a side or a corner with black, white or no-data, as padding and unscanned tiles do."""
    height, width = variant.truth.shape
    is_covered = np.zeros((height, width), bool)
    is_covered[: rng.choice([height, rng.integers(height)]), : rng.integers(2, width // 2)] = True
    is_covered = np.rot90(is_covered, int(rng.integers(4)))
    variant = variant._replace(truth=pieces(variant.truth * ~is_covered), known=variant.known | is_covered)
    if rng.random() < 0.4:
        return variant._replace(valid=variant.valid & ~is_covered)
    low, high = variant.values.min(), variant.values.max()
    beyond = (high - low) * 100 ** rng.uniform(-0.7, 1)
    fills = [0, 1.1 * high] if variant.appearance == "stained" else [low - beyond, high + beyond]
    return variant._replace(values=np.where(is_covered, np.float32(rng.choice(fills)), variant.values))


def _through_optics(light: Array, rng: Generator) -> Array:
    """Perhaps blur or sharpen, or take the picture with fewer pixels and magnify it again."""
    choice = rng.random()
    if choice < 0.1:
        return _blurred(light, rng.uniform(0.5, 1.3))
    if choice < 0.2:
        return light + (light - _blurred(light, 1.2)) * rng.uniform(0.3, 1.5)
    if choice < 0.35:
        zoom = rng.uniform(0.35, 0.8)
        return zoomed(zoomed(light, zoom), 1 / zoom, light.shape[1:])
    return light


def _as_bytes(light: Array, rng: Generator) -> Array:
    """Round to 8 bits, and half the time save as JPEG."""
    pixels = np.moveaxis(np.rint(light).clip(0, 255).astype(np.uint8), 0, -1).copy()
    if rng.random() < 0.5:
        encoded = imagecodecs.jpeg8_encode(pixels, level=int(rng.integers(40, 92)))
        pixels = imagecodecs.jpeg8_decode(encoded).reshape(pixels.shape)
    return np.moveaxis(pixels, -1, 0).astype(np.float32)


def _is_label(truth: Array) -> Array:
    return np.arange(truth.max() + 1) > 0


def _tinted(amount: Array, color: Array) -> Array:
    return color.astype(np.float32)[:, None, None] * amount.astype(np.float32)


def _blurred(planes: Array, sigma: float) -> Array:
    return ndimage.gaussian_filter(planes.astype(np.float32), sigma, truncate=3, axes=(-2, -1))


def _noise(shape: tuple[int, ...], rng: Generator) -> Array:
    """Make noise of deviation 1: white, or half the time blurred, as after resampling or denoising."""
    noise = rng.standard_normal(shape, np.float32)
    if rng.random() < 0.5:
        noise = _blurred(noise, 4 ** rng.uniform(-0.5, 0.5))
    return noise / noise.std()


def _field(shape: tuple[int, ...], spacing: float, rng: Generator) -> Array:
    """Interpolate between standard normal values that lie `spacing` pixels apart."""
    knots = rng.standard_normal([int(size / spacing) + 3 for size in shape], np.float32)
    top, left = rng.integers(int(spacing) + 1, size=2) + int(spacing / 2)
    return zoomed(knots, spacing, (top + shape[0], left + shape[1]))[top:, left:]


def discs(rng: Generator) -> Variant:
    """Even, round and bright objects, such as beads, with little noise or none."""
    radius = rng.uniform(7, 11)
    points = _scattered(int(10 ** rng.uniform(0.7, 2.2)), 2 * radius * rng.uniform(0.85, 1.3), rng)
    distance, nearest = KDTree(points).query(np.moveaxis(np.indices(_SHAPE), 0, -1))
    radii = radius * np.exp(rng.normal(0, rng.uniform(0, 0.2), len(points)))
    truth = (nearest + 1) * (distance < radii[nearest])
    brightness = np.exp(rng.normal(0, rng.uniform(0, 0.3), len(points)))[nearest] * (truth > 0)
    dome = np.sqrt(np.maximum(1 - rng.choice([0, 0.8]) * (distance / radii[nearest]) ** 2, 0))
    light = ndimage.gaussian_filter(brightness * dome, rng.uniform(0, 1.6))
    return _variant(light + rng.normal(0, rng.choice([0, 0.02, 0.1]), _SHAPE), truth, "bright")


def cells(rng: Generator) -> Variant:
    """Cells of many sizes and shapes, with membranes or halos, as in tissue or in a culture without a stain."""
    points = _scattered(int(rng.integers(60, 260)), 7, rng)
    # The points' density varies, and so do the cells' sizes.
    points = points[_field(_SHAPE, 60, rng)[*points.T] + rng.normal(0.4, 0.6, len(points)) > 0]
    bends = [_field(_SHAPE, 45, rng) * rng.uniform(2, 11) + _field(_SHAPE, 9, rng) for _ in _SHAPE]
    distance, nearest = KDTree(points).query(np.moveaxis(np.indices(_SHAPE) + bends, 0, -1))
    is_culture = rng.random() < 0.5
    reach = rng.uniform(7, 20) * np.exp(0.35 * _field(_SHAPE, 14, rng)) if is_culture else np.inf
    truth = (nearest + 1) * (distance < reach)
    is_cell = truth > 0
    depth = ndimage.distance_transform_edt(ndimage.maximum_filter(truth, 2) == ndimage.minimum_filter(truth, 2))

    width = rng.uniform(0.7, 1.8) * np.exp(0.3 * _field(_SHAPE, 12, rng))
    membranes = np.exp(-((depth / width) ** 2)) * np.exp(rng.uniform(0.1, 0.6) * _field(_SHAPE, 9, rng))
    grain = _field(_SHAPE, rng.uniform(1.2, 3), rng) * rng.uniform(0.05, 0.35)
    organelles = np.clip(3 * (_field(_SHAPE, rng.uniform(4, 10), rng) - 0.9), 0, 1) * rng.uniform(-0.9, 0.2)
    tones = rng.normal(0, rng.uniform(0, 0.25), len(points))[nearest]
    inside = (grain * np.exp(rng.normal(0, 0.4, len(points)))[nearest] + organelles * (depth > 2) + tones) * is_cell
    if is_culture:  # phase contrast shows what is thicker than its surroundings as dark, with a bright halo
        thickness = is_cell * np.minimum(depth / rng.uniform(1, 6), 1) * np.exp(2 * tones) - inside
        halo = ndimage.gaussian_filter(thickness, rng.uniform(1.5, 4)) - thickness
        light = halo + membranes * rng.uniform(-0.1, 0.4)
    else:
        light = inside - membranes
        truth = truth * (depth > width * rng.choice([-1, 0.6]))
    light = ndimage.gaussian_filter(light, rng.uniform(0.3, 0.9)) + rng.normal(0, rng.uniform(0.01, 0.07), _SHAPE)
    return _variant(light * rng.choice([1, 1, -1]), truth, "other")


def _scattered(n_tries: int, least_distance: float, rng: Generator) -> Array:
    points = rng.integers(_SHAPE, size=(n_tries, 2))
    too_close = KDTree(points).query_pairs(least_distance, output_type="ndarray")
    return np.delete(points, too_close[:, 1], axis=0)


def _variant(light: Array, truth: Array, appearance: Appearance) -> Variant:
    return Variant.whole(light[np.newaxis].astype(np.float32), truth, appearance)._replace(truth=pieces(truth))
