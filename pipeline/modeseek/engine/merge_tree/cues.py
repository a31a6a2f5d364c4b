"""What the merge tree knows of each patch and each border: sums that add up when regions merge.

Every term is a multiple of QUANTUM, so sums over squares add up exactly to those of the whole image.
Working square by square keeps the many planes in between small, and in the processor's cache.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.pixelwise import pixelwise
from modeseek.engine.compiler.simd import Vector, sqrt
from modeseek.engine.compiler.vector_math import half_turns, log
from modeseek.engine.merge_tree.cue_planes import REACH, WidePlanes, planes_of, squashed
from modeseek.engine.presegment.boundaries import unvisited_counts
from modeseek.engine.structures.disjoint import compact
from modeseek.engine.structures.graph import QUANTUM, add_by, find_contacts, keys_of
from modeseek.engine.values.blur import steepness

SQUARE = 512

# A region's row: four histograms, each a whole number of vectors long, then plain sums.
COLOR, ORIENTATION, ROUGHNESS, MOTTLE, AREA = 0, 112, 128, 144, 160
LIGHT, RED, YELLOW, ENERGY, SLOPE, SQUARES, ROW = range(AREA + 1, AREA + 8)
_LIGHT_BINS, _HUE_BINS, _TEXTURE_BINS, _DIRECTIONS = 4, 5, 16, 8
# A value is shared between its two nearest bins in this many parts.
_PARTS = 32
_ONE = round(1 / QUANTUM)
# Scaled values beyond this count as this, so that no sum overflows.
_FAR = 1000

# A border's row: its length, then the sums along it of these.
BORDER_CUES = (
    "light_slope", "light_slope_wide", "color_slope", "color_slope_wide", "relative_slope",
    "light_change", "color_change", "texture_change", "unvisited", "filtered_step",
)  # fmt: skip


class Cues(NamedTuple):
    regions: Array  # (region, ROW)
    ends: Array  # (border, 2)
    borders: Array  # (border, 1 + len(BORDER_CUES))


class PatchBorders(NamedTuple):
    """What the pre-segmentation's graph knows already, so that F need not be kept."""

    ends: Array  # (border, 2), sorted
    steps: Array  # the last of the BORDER_CUES


class Part(NamedTuple):
    """The cues of one square. They are most of a large image's memory, so only the rim's wait in float64."""

    patches: Array
    regions: Array
    ends: Array
    borders: Array
    rim_patches: Array  # those that other squares may have too
    rim_regions: Array
    rim_ends: Array
    rim_borders: Array


def cue_window(box: Box, shape: tuple[int, ...]) -> Box:
    """The pixels that the cues of a box depend on."""
    return box.grown(REACH, shape).from_even_corner()


def cue_parts(lab: Callable[[Box], Array], valid: Array, convergence: Array, labels: Array, box: Box) -> Iterator[Part]:
    """Sum the cues over the `labels` in a box. The arrays cover its `cue_window`, or the whole image."""
    squares = (square for square in box.squares(SQUARE) if valid[square.window].any())
    return (_part(lab, valid, convergence, labels, square) for square in squares)


def _part(lab: Callable[[Box], Array], valid: Array, convergence: Array, labels: Array, square: Box) -> Part:
    around, ringed = cue_window(square, valid.shape), square.grown(1, valid.shape)
    local, valid = np.zeros(around.shape, np.uint32), valid[around.window]
    own = local[ringed.within(around).window]
    patches, own[:] = compact(labels[ringed.window])
    unvisited = plain(unvisited_counts(convergence[around.window], valid, 5), np.uint8)
    quanta, ends, borders = _sum_square(lab(around), valid, unvisited, local, square.within(around), patches.size)

    on_rim = np.isin(np.arange(1, patches.size + 1), np.concatenate([*own[:2], *own[-2:], *own.T[:2], *own.T[-2:]]))
    pairs, shared = patches[ends].astype(np.int32), on_rim[ends].all(axis=1)
    return Part(
        patches, np.multiply(quanta, QUANTUM, dtype=np.float32), pairs[~shared], borders[~shared].astype(np.float32),
        patches[on_rim], quanta[on_rim] * QUANTUM, pairs[shared], borders[shared],
    )  # fmt: skip


def join_parts(n_patches: int, known: PatchBorders, parts: Iterable[Part]) -> Cues:
    """The cues of the whole image, in float32."""
    keys, regions = keys_of(known.ends), np.empty((n_patches, ROW), np.float32)
    borders = np.empty((keys.size, 1 + len(BORDER_CUES)), np.float32)
    region_rims, border_rims = [], []
    for part in parts:
        regions[part.patches], borders[keys.searchsorted(keys_of(part.ends))] = part.regions, part.borders
        region_rims.append((part.rim_patches, part.rim_regions))
        border_rims.append((keys.searchsorted(keys_of(part.rim_ends)), part.rim_borders))
        del part  # before the next is made
    _add_rims(region_rims, regions)
    _add_rims(border_rims, borders)
    borders[:, -1] = known.steps
    return Cues(regions, known.ends, borders)


def _add_rims(rims: list[tuple[Array, Array]], out: Array) -> None:
    """Set the rows that the rims name to their sums. Empties `rims`."""
    if rims:
        rows, sums = map(np.concatenate, zip(*rims, strict=True))
        rims.clear()
        distinct, which = np.unique(rows, return_inverse=True)
        out[distinct] = add_by(which, sums, distinct.size)


def _sum_square(lab: Array, valid: Array, unvisited: Array, labels: Array, box: Box, n_patches: int) -> Cues:
    """The regions' sums are whole numbers of quanta."""
    planes, wide = planes_of(np.clip(lab, -_FAR, _FAR, out=lab), valid)
    ends, border, pixels = find_contacts(labels, box)
    borders = np.zeros((len(ends), 1 + len(BORDER_CUES)))
    slopes = planes.light_slope, steepness([planes.wide_light]), planes.color_slope
    _sum_borders(pixels, border, slopes, wide, unvisited, borders)
    del wide, slopes, border, pixels
    counts = np.zeros((n_patches + 1, ROW), np.int64)
    for band in box.bands(16):
        rows = band.window[0]
        terms = _region_terms(*lab[:, rows], *(plane[rows] for plane in planes))
        _sum_regions(labels[rows], box.left, box.right, terms, counts)
    return Cues(counts[1:], ends, borders)


@pixel_kernel
def _sum_borders(
    pixels: Array, border: Array, slopes: tuple[Array, ...], wide: WidePlanes, unvisited: Array, sums: Array
) -> None:
    """Add all but the last of the BORDER_CUES. Those of a pair of neighbours are the mean of its pixels'."""
    width = np.uint32(unvisited.shape[1])
    for pair in range(border.size):
        here, there, row = pixels[pair, 0], pixels[pair, 1], sums[border[pair]]
        a = _border_cues(slopes, wide, unvisited, here // width, here % width)
        b = _border_cues(slopes, wide, unvisited, there // width, there % width)
        row[0] += 1
        for cue in range(len(a)):
            row[1 + cue] += np.rint((a[cue] + b[cue]) * np.float32(_ONE / 2)) * QUANTUM


@helper
def _border_cues(slopes: tuple[Array, ...], wide: WidePlanes, unvisited: Array, y: int, x: int) -> tuple[Any, ...]:
    light_slope, color_slope, square = slopes[0][y, x], slopes[2][y, x], (np.uint32(y >> 1), np.uint32(x >> 1))
    relative_slope = np.sqrt(light_slope**2 + color_slope**2) / (wide.mean_slope[square] + np.float32(0.003))
    return (
        light_slope, slopes[1][y, x], color_slope, wide.color_slope[square], relative_slope,
        wide.light_change[square], wide.color_change[square], wide.texture_change[square],
        np.float32(unvisited[y, x]) * np.float32(1 / 25),
    )  # fmt: skip


@helper
def _position(value: Vector, n_bins: int) -> Vector:
    """Where a value in 0..1 lies among the bins, in _PARTS of a bin."""
    return min(max(value, 0), 0.99999) * ((n_bins - 1) * _PARTS)


@pixelwise(13)
def _region_terms(
    lightness: Vector, a: Vector, b: Vector, light: Vector, wide_light: Vector, down: Vector, across: Vector,
    energy: Vector, light_slope: Vector, color_slope: Vector, mottle: Vector,
) -> tuple[Vector, ...]:  # fmt: skip
    """The `_position` in each histogram, the strength of the gradient in 256ths, and the plain terms in quanta."""
    shading = 0.7 / (max(light, 0) + 0.2)  # so that a shadow keeps the hue of what it falls on
    change = sqrt(down * down + across * across)
    return (
        _position(light, _LIGHT_BINS),
        _position(squashed(a * shading), _HUE_BINS),
        _position(squashed(b * shading), _HUE_BINS),
        half_turns(down, across) * (_DIRECTIONS * _PARTS),
        _position((log(energy / (max(wide_light, 0) + 0.1) + 0.004) + 5.5) * (1 / 5), _TEXTURE_BINS),
        _position((log(mottle + 0.001) + 6.5) * (1 / 4), _TEXTURE_BINS),
        change / (change + 0.01) * 256,
        lightness * _ONE,
        a * _ONE,
        b * _ONE,
        log(energy + 0.002) * _ONE,
        sqrt(light_slope * light_slope + color_slope * color_slope) * _ONE,
        (lightness * lightness + a * a + b * b) * _ONE,
    )


@helper
def _between(position: float) -> tuple[Any, Any]:
    """The bin under a `_position`, and the parts that go to the next."""
    parts = np.int64(position) & 0xFFFF
    return parts >> 5, parts & (_PARTS - 1)


@helper
def _share(row: Array, below: int, above: int, up: int, amount: int) -> None:
    row[np.uint64(below)] += amount * (_PARTS - up)
    row[np.uint64(above)] += amount * up


@pixel_kernel
def _sum_regions(labels: Array, left: int, right: int, terms: Array, counts: Array) -> None:
    for y in range(len(labels)):
        for x in range(np.uint64(left), np.uint64(right)):
            row, term = counts[labels[y, x]], terms[:, y, x]
            (i, up_i), (j, up_j), (k, up_k) = _between(term[0]), _between(term[1]), _between(term[2])
            for di in range(2):
                for dj in range(2):
                    cell = COLOR + ((i + di) * _HUE_BINS + j + dj) * _HUE_BINS + k
                    parts = (up_i if di else _PARTS - up_i) * (up_j if dj else _PARTS - up_j)
                    _share(row, cell, cell + 1, up_k, parts * (_ONE // _PARTS**3))
            # A direction counts as much as its gradient is strong; the rest goes to a bin for "flat".
            (i, up), strength = _between(term[3]), np.int64(term[6]) * (_ONE // 256)
            _share(row, ORIENTATION + i % _DIRECTIONS, ORIENTATION + (i + 1) % _DIRECTIONS, up, strength // _PARTS)
            row[ORIENTATION + _DIRECTIONS] += _ONE - strength
            for first, (i, up) in ((ROUGHNESS, _between(term[4])), (MOTTLE, _between(term[5]))):
                _share(row, first + i, first + i + 1, up, _ONE // _PARTS)
            row[AREA] += _ONE
            for column in range(ROW - LIGHT):
                row[LIGHT + column] += np.int64(term[7 + column])
