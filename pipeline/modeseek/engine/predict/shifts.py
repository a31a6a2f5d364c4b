"""Mode seeking with a learned shift: the maps of a model of instances, and the links that make its leaves.

The network tells each pixel of an object which way the object's centre lies. Pixels follow that shift, and M(s) counts
those that arrive at s. As in Song's method, the connected places where many arrive are the cores, and every other
pixel joins the one that it is shifted to.

The network works on the cells of a lattice that is fixed to the image, each with a margin. So a pixel's maps are the
same to the last bit, whichever block asks for them.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise, product
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Frame, in_3d
from modeseek.core.predictors import Appearance, PixelNetworks
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.threads import side_by_side
from modeseek.engine.predict.contrast import WIDE
from modeseek.engine.predict.convolutions import (
    IS_OBJECT,
    IS_OUTLINE,
    SHIFT_NETWORK,
    SHIFT_X,
    SHIFT_Y,
    planes_for,
    run_network,
)
from modeseek.engine.predict.leaves import N_MAPS, Mapped, link
from modeseek.engine.predict.resampling import Taps, resample, spanned, zoomed_where_valid
from modeseek.engine.structures.labelling import FRONT

# Gives the planes that the networks take (1 or 3, y, x) and the valid pixels, of a box of the image.
Read = Callable[[Box], tuple[Array, Array]]

# The maps: two chances, the logarithm of M(s), the length of the shift, how fast the shifts around a pixel part, and
# two contrasts. The shift itself follows them.
FOREGROUND, OUTLINE, CONVERGENCE, SURENESS, PARTING, NEAR_CONTRAST, WIDE_CONTRAST, DOWN, ACROSS = range(N_MAPS + 2)
# A pixel is in the foreground from this chance on. Under a half, it keeps faint objects whole; a later step drops
# what is no object.
_FOREGROUND_CHANCE = 0.47
N_STEPS = 10
# A place is part of a core where more than seven pixels arrive.
CORE_ARRIVALS = 7.5

# In the network's pixels: about the side of a cell, and what is seen around it.
_CELL = 512
MARGIN = 32
# In the image's pixels: the largest side of a cell, and that of a usual tile.
_LARGEST_CELL = 1024
_TILE = 2048
# A block needs the maps of its ring, and of the ring's neighbours.
AROUND = 2


def mixed(values: Array, projection: Array) -> Array:
    """Mix channels (c, y, x) into a model's planes. One channel stands for as many equal ones as the model takes."""
    weights = projection[:, :-1]
    if np.array_equal(weights, np.eye(len(weights))):
        return values
    return np.einsum("pc,cyx->pyx", weights, values)  # `project` would round otherwise where one channel stands in


def the_other_way(values: Array, appearance: Appearance) -> tuple[Array, Appearance]:
    """Give what the networks are to see of planes whose contrast is inverted."""
    if appearance == "stained":
        return values.mean(axis=0, keepdims=True), "bright"
    return -values, appearance


def halo_for(zoom: float) -> int:
    """How far from a block, in the image's own pixels, `mapped` looks at this zoom or any greater."""
    return AROUND + _cell_side(zoom) * 5 // 4 + math.ceil(MARGIN / zoom)


def _cell_side(zoom: float) -> int:
    return min(2 ** round(math.log2(_CELL / zoom)), _LARGEST_CELL)


def cells_of(frame: Frame, zoom: float) -> list[tuple[Box, Box]]:
    """List the cells that a block needs, each with the window that the network sees for it."""
    shape = frame.image_shape
    covered = frame.box.grown(AROUND, shape)
    by_axis = (lattice_spans(*axis, _cell_side(zoom), AROUND) for axis in zip(covered.window, shape, strict=True))
    cells = map(Box.spanning, product(*by_axis))
    return [(cell, cell.grown(math.ceil(MARGIN / zoom), shape)) for cell in cells]


def lattice_spans(wanted: slice, size: int, side: int, seam: int = 0) -> list[tuple[int, int]]:
    """Give the lattice's spans along one axis that meet the wanted one.

    Where usual tiles meet there is a narrow span, of `seam` to either side, so that a tile does not need its
    neighbours' whole cells. A short rest at the image's end goes with the last cell.
    """
    edges = [0]
    for edge in range(side, size - side // 4, side):
        edges += [edge - seam, edge + seam] if seam and edge % _TILE == 0 else [edge]
    return [(start, stop) for start, stop in pairwise([*edges, size]) if start < wanted.stop and stop > wanted.start]


def mapped(read: Read, frame: Frame, networks: PixelNetworks, zoom: float, is_inverted: bool = False) -> Mapped:
    """Make the maps of a block, and link its pixels. The network sees the image magnified by `zoom`."""
    covered = frame.box.grown(AROUND, frame.image_shape)
    maps = np.zeros((N_MAPS + 2, *covered.shape), np.float32)
    valid = np.zeros(covered.shape, bool)

    def fill(cell_and_window: tuple[Box, Box]) -> None:
        cell, window = cell_and_window
        values, is_valid = read(window)
        wanted = cell.overlap(covered)
        own = wanted.within(window)
        place = wanted.within(covered).window
        valid[place] = is_valid[own.window]
        if not valid[place].any():
            return
        maps[:, *place] = maps_within(own, values, is_valid, networks, (zoom, zoom), is_inverted)

    side_by_side(fill, cells_of(frame, zoom))
    is_foreground = _foreground(maps, valid)
    ringed = frame.ringed.within(covered)
    is_core = maps[CONVERGENCE] > np.float64(math.log(1 + CORE_ARRIVALS))
    links = links_along(maps[N_MAPS:], is_foreground, is_core, ringed)
    return Mapped(maps[:N_MAPS], covered, valid[ringed.window], is_foreground[ringed.window], links)


def maps_within(
    box: Box, values: Array, valid: Array, networks: PixelNetworks, zooms: tuple[float, float], is_inverted: bool
) -> Array:
    """Give the maps and the shift in a box of a plane. The network sees all of that, magnified along each axis."""
    values, appearance = the_other_way(values, networks.appearance) if is_inverted else (values, networks.appearance)
    seen = _maps_of(*zoomed_where_valid(values, valid, zooms), networks, appearance)
    if zooms == (1, 1):
        return seen[:, *box.window]
    taps = [Taps.of(span, 1 / zoom, size) for span, zoom, size in zip(box.window, zooms, seen.shape[1:], strict=True)]
    return resample(seen[:, *spanned(*taps).window], *taps)


def _maps_of(values: Array, valid: Array, networks: PixelNetworks, appearance: Appearance) -> Array:
    planes = planes_for(SHIFT_NETWORK, values, valid, appearance)
    outputs = run_network(SHIFT_NETWORK, networks.shifts, planes)
    # The first two outputs are log-odds, and each has four planes.
    chances = outputs[: 4 * SHIFT_Y]
    chances[:] = 0.5 + 0.5 * np.tanh(0.5 * chances)
    maps = np.zeros((N_MAPS + 2, *valid.shape), np.float32)
    _spread(outputs, planes, maps)
    np.log(1 + arrivals_of(maps[N_MAPS:], _foreground(maps, valid)), out=maps[CONVERGENCE])
    return maps


def _foreground(maps: Array, valid: Array) -> Array:
    return (maps[FOREGROUND] > _FOREGROUND_CHANCE) & valid


@pixel_kernel
def _spread(outputs: Array, planes: Array, maps: Array) -> None:
    """Make all maps but M(s). Each output comes as four planes of half the size: one for each of 2 x 2 pixels."""
    _, height, width = maps.shape
    for y in range(height):
        for output, index in ((IS_OBJECT, FOREGROUND), (IS_OUTLINE, OUTLINE), (SHIFT_Y, DOWN), (SHIFT_X, ACROSS)):
            for side in range(2):
                source = outputs[4 * output + 2 * (y % 2) + side, y // 2]
                target = maps[index, y, side::2]
                for x in range(target.size):
                    target[x] = source[x]
        for x in range(width):
            maps[SURENESS, y, x] = np.sqrt(maps[DOWN, y, x] ** 2 + maps[ACROSS, y, x] ** 2)
        for x in range(width):
            maps[NEAR_CONTRAST, y, x] = (planes[0, y, x] + planes[1, y, x] + planes[2, y, x]) * np.float32(1 / 12)
            maps[WIDE_CONTRAST, y, x] = planes[WIDE, y, x] * np.float32(1 / 4)
        for x in range(width - 2):
            maps[PARTING, y, x + 1] = maps[ACROSS, y, x + 2] - maps[ACROSS, y, x]
    for y in range(height - 2):
        for x in range(width):
            maps[PARTING, y + 1, x] += maps[DOWN, y + 2, x] - maps[DOWN, y, x]


def arrivals_of(shift: Array, is_foreground: Array) -> Array:
    """Give M(s). Each pixel of the foreground takes N_STEPS steps, by the `shift` (axis, ...) of the pixel it is on."""
    shape = in_3d(is_foreground.shape, 1)
    arrivals = np.zeros(shape, np.float32)
    count = _arrival_counter(len(shift))
    count(plain(shift, np.float32).reshape(-1, *shape), plain(is_foreground, bool).reshape(shape), arrivals)
    return arrivals.reshape(is_foreground.shape)


@cache
def _arrival_counter(n_axes: int) -> Callable[..., Any]:
    @pixel_kernel
    def count(shift: Array, is_foreground: Array, arrivals: Array) -> None:
        depth, height, width = arrivals.shape
        for start_z in range(depth):
            for start_y in range(height):
                for start_x in range(width):
                    if not is_foreground[start_z, start_y, start_x]:
                        continue
                    # A pixel reaches from its index to the next, so cutting off a position's fraction gives its pixel.
                    z = np.float32(start_z + 0.5 if n_axes == 3 else 0)
                    y = np.float32(start_y + 0.5)
                    x = np.float32(start_x + 0.5)
                    for _ in range(N_STEPS):
                        at = np.uint32(z), np.uint32(y), np.uint32(x)
                        if n_axes == 3:
                            z = _within(z + shift[0][at], depth)
                        y = _within(y + shift[n_axes - 2][at], height)
                        x = _within(x + shift[n_axes - 1][at], width)
                    arrivals[np.uint32(z), np.uint32(y), np.uint32(x)] += 1

    return count


@helper
def _within(place: float, size: int) -> np.float32:
    """Keep a position on the axis. Written so, it does that to NaN too."""
    return min(np.float32(place), np.float32(size - 0.5)) if place > 0 else np.float32(0)


def links_along(shift: Array, is_foreground: Array, is_core: Array, box: Box) -> Array:
    """Link each foreground pixel of the box to the neighbour that lies most in its shift's direction.

    Link the pixels of a core to each other too. Links that leave the box are left out.
    """
    shape = in_3d(is_foreground.shape, 1)
    links = np.zeros(in_3d(box.shape, 1), np.uint8)
    masks = (plain(mask, bool).reshape(shape) for mask in (is_foreground, is_core))
    _link(plain(shift, np.float32).reshape(-1, *shape), *masks, box.in_3d, links)
    return links.reshape(box.shape)


@pixel_kernel
def _link(shift: Array, is_foreground: Array, is_core: Array, box: Corners, links: Array) -> None:
    (front, top, left), (back, bottom, right) = box
    depth, height, width = is_foreground.shape
    for z in range(front, back):
        in_slice = links[z - front]
        for y in range(top, bottom):
            for x in range(left, right):
                if not is_foreground[z, y, x]:
                    continue
                down = shift[-2, z, y, x]
                across = shift[-1, z, y, x]
                best_z = z
                best_y = y
                best_x = x
                best = np.float32(-np.inf)
                for near_y in range(max(y - 1, 0), min(y + 2, height)):
                    for near_x in range(max(x - 1, 0), min(x + 2, width)):
                        if not is_foreground[z, near_y, near_x] or (near_y == y and near_x == x):
                            continue
                        along = down * np.float32(near_y - y) + across * np.float32(near_x - x)
                        if near_y != y and near_x != x:
                            along *= np.float32(0.5**0.5)
                        if along > best:
                            best = along
                            best_y = near_y
                            best_x = near_x
                        is_in_box = top <= near_y < bottom and left <= near_x < right
                        if is_core[z, y, x] and is_in_box and is_core[z, near_y, near_x]:
                            link(in_slice, y - top, x - left, near_y - top, near_x - left)
                for near_z in (z - 1, z + 1):
                    if not (0 <= near_z < depth and is_foreground[near_z, y, x]):
                        continue
                    along = shift[0, z, y, x] * np.float32(near_z - z)
                    if along > best:
                        best = along
                        best_z = near_z
                    if front <= near_z < z and is_core[z, y, x] and is_core[near_z, y, x]:
                        in_slice[y - top, x - left] |= FRONT
                if best_z != z:
                    if front <= best_z < back:
                        links[max(z, best_z) - front, y - top, x - left] |= FRONT
                elif top <= best_y < bottom and left <= best_x < right:
                    link(in_slice, y - top, x - left, best_y - top, best_x - left)
