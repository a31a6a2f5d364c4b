"""The stages that grow seeds into cells over an image: what is in the way of growth, and how far it may go.

With no model, an image's own values decide, once a sample of them has told what its channel shows.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from modeseek.config.objects import most_distance
from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.description import Description
from modeseek.core.errors import InputError
from modeseek.core.units import converted
from modeseek.engine.objects.growing import as_resistance, grow_by
from modeseek.engine.predict import shifts
from modeseek.engine.values.blur import Blur, reach

_SIGMA = 1.0
# Phase contrast shows a cell as texture: the slope of the values, averaged over this sigma.
_TEXTURE_SIGMA = 3.0
# The pixels within this distance of a seed are taken to be of its cell.
_NEAR = 5
# An outline lies at half the height of the step that is within this distance of it.
_STEP_REACH = 3
HALO = reach(_SIGMA) + 1 + reach(_TEXTURE_SIGMA) + _STEP_REACH + _NEAR
# With no distance given, growth through free pixels ends at this many diameters of the usual seed.
_USUAL_REACH = 4


class Relief(NamedTuple):
    """Planes or volumes, or the samples of them."""

    height: Array
    slope: Array
    texture: Array

    @classmethod
    def of(cls, plane: Array, valid: Array, spacing: Sequence[float]) -> "Relief":
        height = Blur(valid, _SIGMA, spacing=spacing)(plane)
        slope = reduce(np.hypot, (_rise(height, axis) / side for axis, side in enumerate(spacing))) / 2
        return cls(height, slope, Blur(valid, _TEXTURE_SIGMA, spacing=spacing)(slope))


def _rise(height: Array, axis: int) -> Array:
    """From the pixel before to the one after. At an end, the pixel stands for the one that is missing."""
    framed = np.pad(height, [(1, 1) if other == axis else (0, 0) for other in range(height.ndim)], "edge")
    before = (slice(None),) * axis
    return framed[*before, 2:] - framed[*before, :-2]


class Sample(NamedTuple):
    """Of the valid pixels outside the seeds, on a lattice."""

    relief: Relief
    is_near: Array


class Staining(NamedTuple):
    """How an image shows its cells. The levels are of the height, or for phase contrast of the texture."""

    stain: str
    ground: float
    cell: float  # just outside the seeds
    peak: float  # of the height, on membranes
    noise: float  # the usual slope of the ground


def sample_of(relief: Relief, valid: Array, seeds: Array, lattice: Window, spacing: Sequence[float]) -> Sample:
    is_near = grow_by(seeds, [_NEAR / side for side in spacing])[lattice] > 0
    is_taken = valid[lattice] & (seeds[lattice] == 0)
    return Sample(Relief._make(plane[lattice][is_taken] for plane in relief), is_near[is_taken])


def staining_of(samples: list[Sample], stain: str) -> Staining:
    height, slope, texture = map(np.concatenate, zip(*(sample.relief for sample in samples), strict=True))
    is_near = np.concatenate([sample.is_near for sample in samples])
    if not is_near.any():  # there is no seed, or nowhere to grow
        return Staining("cytoplasm", 0, 0, 0, 0)
    darkest, dark, middle, bright, peak = np.percentile(height, [0.5, 10, 50, 90, 99]).tolist()
    near = float(np.median(height[is_near]))
    noise = float(np.median(slope[height <= middle]))
    calm = float(np.percentile(texture, 10))
    ridges = height[height > near + 15 * noise]
    if stain == "auto":
        # Taking a membrane for cytoplasm costs little, and the reverse floods the field. So a membrane must be proved,
        # by figures that a few bright cells or specks do not move.
        is_dark_by_seeds = near - dark < max(4 * noise, (bright - dark) / 4)
        stain = "membrane" if is_dark_by_seeds and ridges.size > height.size / 100 else "cytoplasm"
        # In phase contrast the ground is the calmest part, and cells have parts that are far darker than it.
        has_shadows = np.median(height[texture <= calm]) - darkest > max(10 * calm, (peak - darkest) / 8)
        if has_shadows and np.percentile(height[is_near], 25) < middle:
            stain = "phase"
    ridge = float(np.percentile(ridges, 80)) if ridges.size else peak
    if stain == "phase":
        return Staining(stain, calm, float(np.median(texture[is_near])), ridge, 0)
    return Staining(stain, dark, near, ridge, noise)


def resistance_of(relief: Relief, valid: Array, staining: Staining, diameter: float, spacing: Sequence[float]) -> Array:
    """`diameter` is that of the usual seed, so that a border costs as much at any magnification."""
    if staining.stain == "membrane":
        ridge = _share(relief.height, staining.cell + 3 * staining.noise, staining.peak)
        return as_resistance(3 * diameter * ridge**2, valid)
    if staining.stain == "phase":
        # Halos lie within cells as well as between them, so counting them as borders does worse.
        is_textured = _share(relief.texture, staining.ground, staining.cell) > 0.15
        return as_resistance(np.zeros(valid.shape, np.float32), valid & is_textured)
    steepness = _share(relief.slope, 2 * staining.noise, 2 * staining.noise + staining.cell - staining.ground)
    shade = 1 - _share(relief.height, staining.ground, staining.cell)
    return as_resistance(diameter * steepness + shade, valid & _is_lit(relief.height, staining, spacing))


def _share(plane: Array, low: float, high: float) -> Array:
    return np.clip((plane - np.float32(low)) / np.float32(max(high - low, 1e-6)), 0, 1)


def _is_lit(plane: Array, staining: Staining, spacing: Sequence[float]) -> Array:
    """A low threshold keeps dim cells. Alone it would give each bright one its blurred fringe too."""
    least = staining.ground + max(0.2 * (staining.cell - staining.ground), 5 * staining.noise)
    window = [2 * math.ceil(_STEP_REACH / side) + 1 for side in spacing]
    lowest = ndimage.minimum_filter(plane, window)
    is_fringe = (lowest < least) & (2 * plane < lowest + ndimage.maximum_filter(plane, window))
    return (plane > least) & ~is_fringe


def learned_resistance(maps: Array, valid: Array, diameter: float) -> Array:
    """Growth stays in a model's foreground, and is slow over its outlines and wherever its shifts part."""
    border = maps[shifts.OUTLINE] ** 2 + np.maximum(maps[shifts.PARTING], 0)
    return as_resistance(diameter / 2 * border, valid & (maps[shifts.FOREGROUND] > 0.5))


def usual_diameter(n_pixels: int, n_seeds: int, spacing: Sequence[float]) -> float:
    """That of a disc or a ball of the seeds' mean size."""
    if len(spacing) == 2:
        return math.sqrt(4 / math.pi * n_pixels / max(n_seeds, 1))
    return math.cbrt(6 / math.pi * n_pixels * math.prod(spacing) / max(n_seeds, 1))


def reach_by_axis(distance: float | str | None, source: Description, diameter: float) -> list[float]:
    """How far seeds may grow, in pixels. In a volume, a number counts the shortest sides of a voxel."""
    is_volume = source.depth is not None
    most = most_distance(is_volume=is_volume)
    if not isinstance(distance, str):
        pixels = distance or min(max(_USUAL_REACH * diameter, 1), most)
        return [pixels if side == 1 else round(pixels / side, 9) for side in source.spacing]
    length, unit = distance.split()
    sides = source.voxel_size if is_volume else source.pixel_size
    in_its_unit = converted(float(length), unit, source.unit) if sides else None
    if in_its_unit is None or sides is None:
        remedy = "voxels. Set input.spacing, or give pixels" if is_volume else "pixels. Give pixels"
        raise InputError(f"distance is {distance}, but the file does not give the size of its {remedy}.")
    by_axis = [round(in_its_unit / side, 9) for side in sides]  # 0.6 / 0.2 is to be 3
    least = max(by_axis) if is_volume else min(by_axis)  # slices may lie further apart than the distance
    if not 1 <= least <= max(by_axis) <= most:
        raise InputError(
            f"a distance of {distance} is {max(by_axis):.3g} of its pixels, and must be from 1 to {most}"
            f"{' in a volume' * is_volume}. Change it, or check the file's pixel size."
        )
    return by_axis
