"""What the merge tree knows of each patch and each border: sums that add up when regions merge."""

import math
from typing import NamedTuple

import numpy as np

from modeseek.engine.blur import Blur, gradient, steepness
from modeseek.engine.filter import Filtered
from modeseek.engine.graph import QUANTUM, Contacts, contract, find_contacts
from modeseek.engine.jit import Array, helper, kernel, plain
from modeseek.engine.refine import window_counts
from modeseek.engine.windows import Box

# A cue depends on the pixels no further away than this.
REACH = 20
SQUARE = 512

# A region's row: four histograms, each a whole number of vectors long, then plain sums.
LIGHT_BINS, HUE_BINS = 4, 5
COLOR, ORIENTATION, ROUGHNESS, MOTTLE, AREA = 0, 112, 128, 144, 160
LIGHT, RED, YELLOW, ENERGY, SLOPE, SQUARES, ROW = range(AREA + 1, AREA + 8)
_BINS = 16
_DIRECTIONS = 8

# A border's row: its length, then the sums along it of these.
BORDER_CUES = (
    "light_slope", "light_slope_wide", "color_slope", "color_slope_wide", "relative_slope",
    "light_change", "color_change", "texture_change", "unvisited", "filtered_step",
)  # fmt: skip


class Cues(NamedTuple):
    regions: Array  # (region, ROW)
    ends: Array  # (border, 2)
    borders: Array  # (border, 1 + len(BORDER_CUES))


def gather_cues(lab: Array, valid: Array, filtered: Filtered, labels: Array, box: Box | None = None) -> Cues:
    """Sum the cues of `lab` (3, y, x) over the `labels` 1..n in a box, by default the whole.

    Every term is a multiple of QUANTUM, so sums over boxes add up exactly to those of the whole.
    Working square by square keeps the many planes in between small, and in the processor's cache.
    """
    regions = np.zeros((labels.max(initial=0), ROW))
    ends, borders = [np.empty((0, 2), np.int64)], [np.empty((0, 1 + len(BORDER_CUES)))]
    for square in (box or Box(0, 0, *valid.shape)).squares(SQUARE):
        around = square.grown(REACH, valid.shape)
        window, inner = around.window, square.within(around)
        if valid[square.window].any():
            contacts = find_contacts(labels[window], inner)
            maps, pixels = _planes(lab[:, *window], valid[window], filtered.convergence[window])
            _sum_regions(plain(labels[window], np.uint32), tuple(inner), pixels[:7], pixels[7:], regions)
            ends.append(contacts.ends)
            borders.append(_sum_borders(contacts, maps, filtered.values[:, *window]))
    return Cues(regions, *contract(np.concatenate(ends), np.concatenate(borders), np.arange(len(regions))))


def _sum_borders(contacts: Contacts, maps: list[Array], filtered: Array) -> Array:
    here, there = contacts.pixels
    values = [(cue.take(here) + cue.take(there)) / 2 for cue in maps]
    planes = np.ascontiguousarray(filtered)
    values.append(np.sqrt(np.sqrt(sum((plane.take(here) - plane.take(there)) ** 2 for plane in planes))))
    return np.stack([contacts.sums(), *(contacts.sums(np.rint(v / QUANTUM) * QUANTUM) for v in values)], axis=1)


def _planes(lab: Array, valid: Array, convergence: Array) -> tuple[list[Array], tuple[Array, ...]]:
    """All but the last of the BORDER_CUES, and what `_sum_regions` bins and sums."""
    blur = {sigma: Blur(valid, sigma) for sigma in (1, 1.5, 2, 3, 4, 6)}
    smooth = [blur[1](plane) for plane in lab]
    light, wide_light = np.where(valid, lab[0], smooth[0]), blur[2](lab[0])
    down, across = gradient(light)
    steps = np.sqrt(down * down + across * across)
    energy = blur[1.5](steps)
    light_slope, color_slope = steepness(smooth[:1]), steepness(smooth[1:])
    slope = np.sqrt(light_slope * light_slope + color_slope * color_slope)
    along = [down, across, (down + across) * 0.7071, (down - across) * 0.7071]

    maps = [
        light_slope,
        steepness([wide_light]),
        color_slope,
        steepness(map(blur[4], lab[1:])),
        slope / (blur[6](slope) + 0.003),
        _histogram_change([light], blur[3]),
        _histogram_change([_squash(plane) / 1.4 + 0.5 for plane in lab[1:]], blur[3]),
        steepness(np.log(blur[4](np.minimum(np.abs(change), 0.05)) + 0.003) for change in along),
        window_counts((convergence == 0) & valid, 5) * np.float32(1 / 25),
    ]
    shading = 0.7 / (np.maximum(light, 0) + 0.2)  # so that a shadow keeps the hue of what it falls on
    pixels = [
        light,
        *(_squash(plane * shading) / 1.4 + 0.5 for plane in lab[1:]),
        np.arctan2(down, across) / np.pi + 1,
        steps / (steps + 0.01),
        (np.log(energy / (np.maximum(wide_light, 0) + 0.1) + 0.004) + 5.5) / 5,
        (np.log(blur[1](color_slope) + 0.001) + 6.5) / 4,
        *lab,
        np.log(energy + 0.002),
        slope,
        lab[0] * lab[0] + lab[1] * lab[1] + lab[2] * lab[2],
    ]
    return maps, tuple(plain(plane, np.float32).ravel() for plane in pixels)


def _squash(chroma: Array) -> Array:
    """Into -1..1, with most room for the weak colours, which are most."""
    return chroma / (np.abs(chroma) + 0.3)


def _histogram_change(planes: list[Array], blur: Blur) -> Array:
    """How fast the local histograms of values in 0..1 change, in Hellinger distance."""
    positions = [np.clip(plane, 0, 1) * 7 for plane in planes]
    # A bin that no pixel falls in changes nowhere.
    shares = (_share(at, centre) for at in positions for centre in range(int(at.min()), math.ceil(at.max()) + 1))
    return steepness(np.sqrt(blur(share) + 0.01) for share in shares)


@kernel
def _share(position: Array, centre: int) -> Array:
    out = np.empty_like(position)
    source, target = position.ravel(), out.ravel()
    for i in range(source.size):
        target[i] = max(np.float32(1) - abs(source[i] - np.float32(centre)), np.float32(0))
    return out


@helper
def _between(value: float, n_bins: int) -> tuple[int, int]:
    """The bin under a value in 0..1, and the share of the next, in 32nds."""
    position = int(min(max(value, 0), 0.99999) * ((n_bins - 1) * 32))
    return position >> 5, position & 31


@kernel
def _sum_regions(
    labels: Array, box: tuple[int, ...], binned: tuple[Array, ...], summed: tuple[Array, ...], sums: Array
) -> None:
    light, red, yellow, angle, strength, roughness, mottle = binned
    top, left, bottom, right = box
    for down, across in np.ndindex(bottom - top, right - left):
        label, pixel = labels[top + down, left + across], (top + down) * labels.shape[1] + left + across
        if not label:
            continue
        row = sums[label - 1]
        i, up_i = _between(light[pixel], LIGHT_BINS)
        j, up_j = _between(red[pixel], HUE_BINS)
        k, up_k = _between(yellow[pixel], HUE_BINS)
        for di in range(2):
            for dj in range(2):
                share = (up_i if di else 32 - up_i) * (up_j if dj else 32 - up_j) / 32**3
                cell = COLOR + ((i + di) * HUE_BINS + j + dj) * HUE_BINS + k
                row[cell] += share * (32 - up_k)
                row[cell + 1] += share * up_k
        # A direction counts as much as its gradient is strong; the rest goes to a bin for "flat".
        position, weight = int(angle[pixel] * (_DIRECTIONS * 32)), int(strength[pixel] * 256) / 256
        row[ORIENTATION + ((position >> 5) & (_DIRECTIONS - 1))] += weight * (32 - (position & 31)) / 32
        row[ORIENTATION + ((position >> 5) + 1 & (_DIRECTIONS - 1))] += weight * (position & 31) / 32
        row[ORIENTATION + _DIRECTIONS] += 1 - weight
        for first, value in ((ROUGHNESS, roughness[pixel]), (MOTTLE, mottle[pixel])):
            i, up_i = _between(value, _BINS)
            row[first + i] += (32 - up_i) / 32
            row[first + i + 1] += up_i / 32
        row[AREA] += 1
        for column in range(len(summed)):
            row[LIGHT + column] += np.rint(summed[column][pixel] * (1 / QUANTUM)) * QUANTUM
