"""The measures that need all of an object's pixels at once: quartiles, convex hull, local background and texture.

Where scikit-image has a measure, this gives its value. Lengths in a volume count a voxel's shortest side.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import in_3d
from modeseek.core.description import OF_CHANNELS, OF_STAINS, SHAPE_DETAILS, ValueScale
from modeseek.core.directions import Step, directions
from modeseek.core.picture import is_number
from modeseek.engine.compiler.jit import helper, kernel, plain
from modeseek.engine.objects.hulls import shapes_in_volume

# An object's local background lies in its bounding box with this margin.
BACKGROUND_MARGIN = 5
# For its texture, an object's values are cut into this many levels between its least and its greatest.
N_GREYS = 16
# The optical density in red, green and blue of each of `STAINS` (Ruifrok and Johnston, 2001).
_RGB_OF_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_STAINS_OF_RGB = np.linalg.inv(_RGB_OF_STAINS)
_DARKEST = 1e-6  # of white


def margin_for(spacing: Sequence[float]) -> list[int]:
    """The BACKGROUND_MARGIN by axis."""
    return [math.ceil(round(BACKGROUND_MARGIN / side, 9)) for side in spacing]


class WholeObjects:
    """Some objects of a label image. `boxes` (object, 2, axis) has the start and the stop of each of `numbers`.

    Its kernels take a plane as one slice.
    """

    def __init__(self, labels: Array, numbers: Array, boxes: Array, spacing: Sequence[float]) -> None:
        self._spacing = spacing
        self._labels = plain(labels, np.uint32).reshape(in_3d(labels.shape, 1))
        self._numbers = plain(numbers, np.uint32)
        self._boxes = np.tile([[0], [1]], (len(boxes), 1, 3)).astype(np.int64)
        self._boxes[..., -labels.ndim :] = boxes
        margin = np.array(in_3d(margin_for(spacing), 0))
        self._grounds = self._boxes + [-margin, margin]
        self._steps = tuple(in_3d(step, 0) for step in directions(labels.ndim))
        self._room = np.empty(np.prod(self._grounds[:, 1] - self._grounds[:, 0], axis=1).max(initial=0))

    def shapes(self) -> Array:
        """(object, `shape_details`)."""
        if len(self._spacing) == 3:
            return shapes_in_volume(self._labels, self._numbers, self._boxes, self._spacing)
        out = np.empty((self._numbers.size, len(SHAPE_DETAILS)))
        _shapes(self._labels[0], self._numbers, plain(self._boxes[..., 1:], np.int64), out)
        return out

    def of_channel(self, plane: Array, valid: Array) -> Array:
        """(object, OF_CHANNELS). What is no number is left out."""
        is_present = valid & is_number(plane) if plane.dtype.kind == "f" else valid
        values = self._as_labels(np.where(is_present, plane, np.float64(np.nan)))
        out = np.full((self._numbers.size, len(OF_CHANNELS)), np.nan)
        pairs = np.empty((N_GREYS, N_GREYS))
        _of_channel(
            self._labels, self._numbers, self._boxes, self._grounds, self._steps, values, self._room, pairs, out
        )
        return out

    def of_stain(self, densities: Array) -> Array:
        """(object, OF_STAINS)."""
        out = np.full((self._numbers.size, len(OF_STAINS)), np.nan)
        _of_stain(self._labels, self._numbers, self._boxes, self._as_labels(densities), self._room, out)
        return out

    def commonest(self, others: Array) -> Array:
        """The label, in another label image, that most of each object's pixels have. Of equals it is the lowest."""
        out = np.zeros(self._numbers.size)
        _commonest(self._labels, self._numbers, self._boxes, self._as_labels(others), self._room, out)
        return out

    def _as_labels(self, values: Array) -> Array:
        """Give values the shape of the labels, and the one type that the kernels take."""
        return plain(values, np.float64).reshape(self._labels.shape)


def stain_densities(values: Array, scale: ValueScale) -> Iterator[Array]:
    """Give the optical density of each of `STAINS`, from the values (c, ...) of an image in colour."""
    densities = [
        -np.log10(np.maximum(values[channel] / np.float64(white), _DARKEST))
        for channel, white in zip(scale.channels, scale.high, strict=True)
    ]
    for red, green, blue in _STAINS_OF_RGB.T:
        yield np.maximum(red * densities[0] + green * densities[1] + blue * densities[2], 0)


@helper
def _gather(labels: Array, number: int, box: Array, values: Array, room: Array) -> int:
    """List in `room` the values, other than NaN, of the pixels that have a label. The box may pass the array's ends."""
    count = 0
    for z in range(max(box[0, 0], 0), min(box[1, 0], labels.shape[0])):
        for y in range(max(box[0, 1], 0), min(box[1, 1], labels.shape[1])):
            for x in range(max(box[0, 2], 0), min(box[1, 2], labels.shape[2])):
                at = np.uint64(z), np.uint64(y), np.uint64(x)
                room[np.uint64(count)] = values[at]
                count += labels[at] == number and not np.isnan(values[at])
    return count


@helper
def _select(values: Array, place: int) -> None:
    """Reorder the values so that none before `place` is greater than the one there, and none after it is less."""
    first = 0
    end = values.size
    while end - first > 1:
        pivot = values[(first + end) // 2]
        less_end = _move_forward(values, first, end, pivot)
        if place < less_end:
            end = less_end
            continue
        first = _move_forward(values, less_end, end, np.nextafter(pivot, np.inf))
        if place < first:
            return


@helper
def _move_forward(values: Array, first: int, end: int, limit: float) -> int:
    """Put the values under a limit first within a span, without a branch, and return where they end."""
    for place in range(first, end):
        value = values[np.uint64(place)]
        values[np.uint64(place)] = values[np.uint64(first)]
        values[np.uint64(first)] = value
        first += value < limit
    return first


@kernel
def _quantile(values: Array, share: float) -> float:
    """As `np.quantile`. This reorders the values."""
    position = share * (values.size - 1)
    below = int(position)
    _select(values, below)
    above = values[below] if position == below else values[below + 1 :].min()
    return values[below] + (above - values[below]) * (position - below)


@kernel
def _of_channel(
    labels: Array,
    numbers: Array,
    boxes: Array,
    grounds: Array,
    steps: tuple[Step, ...],
    values: Array,
    room: Array,
    pairs: Array,
    out: Array,
) -> None:
    for row in range(numbers.size):
        ground = room[: _gather(labels, np.uint32(0), grounds[row], values, room)]
        if ground.size:
            out[row, 3] = _quantile(ground, 0.5)
        own = room[: _gather(labels, numbers[row], boxes[row], values, room)]
        if not own.size:
            continue
        for quartile in range(3):
            out[row, quartile] = _quantile(own, (quartile + 1) / 4)
        _count_pairs(labels, numbers[row], boxes[row], steps, values, own.min(), own.max(), room, pairs)
        _textures(pairs, out[row, 4:])


@helper
def _count_pairs(
    labels: Array,
    number: int,
    box: Array,
    steps: tuple[Step, ...],
    values: Array,
    least: float,
    greatest: float,
    greys: Array,
    pairs: Array,
) -> None:
    """Count how often two grey levels are neighbours within an object. `steps` lead to a pixel's earlier neighbours."""
    # The box's grey levels, with a row and a column at each side, and a slice before it if a step leads there.
    # -1 is outside the object.
    width = box[1, 2] - box[0, 2] + 2
    height = box[1, 1] - box[0, 1] + 2
    first = box[0, 0] + steps[0][0]
    greys[: (box[1, 0] - first) * height * width] = -1
    pairs[:] = 0
    span = greatest - least if greatest > least else 1.0
    for z in range(box[0, 0], box[1, 0]):
        for y in range(box[0, 1], box[1, 1]):
            for x in range(box[0, 2], box[1, 2]):
                at = np.uint64(z), np.uint64(y), np.uint64(x)
                if labels[at] != number or np.isnan(values[at]):
                    continue
                place = ((z - first) * height + y - box[0, 1] + 1) * width + x - box[0, 2] + 1
                grey = min(int((values[at] - least) / span * N_GREYS), N_GREYS - 1)
                greys[np.uint64(place)] = grey
                for deep, down, across in steps:
                    earlier = greys[np.uint64(place + (deep * height + down) * width + across)]
                    if earlier >= 0:
                        pairs[np.uint64(grey), np.uint64(earlier)] += 1


@kernel
def _textures(pairs: Array, out: Array) -> None:
    """Haralick's contrast, homogeneity, energy and correlation. `pairs` has each pair in one order only."""
    total = 2 * pairs.sum()
    if not total:
        return
    contrast = homogeneity = squares = mean = mean_square = mean_product = 0.0
    for first in range(N_GREYS):
        for second in range(N_GREYS):
            share = (pairs[first, second] + pairs[second, first]) / total
            contrast += share * (first - second) ** 2
            homogeneity += share / (1 + (first - second) ** 2)
            squares += share**2
            mean += share * first
            mean_square += share * first**2
            mean_product += share * first * second
    variance = mean_square - mean**2
    out[0] = contrast
    out[1] = homogeneity
    out[2] = math.sqrt(squares)
    out[3] = (mean_product - mean**2) / variance if variance > 1e-12 else 1.0


@kernel
def _of_stain(labels: Array, numbers: Array, boxes: Array, densities: Array, room: Array, out: Array) -> None:
    for row in range(numbers.size):
        own = room[: _gather(labels, numbers[row], boxes[row], densities, room)]
        out[row, 0] = own.mean()
        out[row, 1] = own.max()
        out[row, 2] = _quantile(own, 0.5)


@kernel
def _commonest(labels: Array, numbers: Array, boxes: Array, others: Array, room: Array, out: Array) -> None:
    for row in range(numbers.size):
        rest = room[: _gather(labels, numbers[row], boxes[row], others, room)]
        most = 0
        while rest.size > most:  # take out the lowest label, until too few pixels are left to win
            lowest = rest.min()
            count = _move_forward(rest, 0, rest.size, lowest + 1)
            if count > most:
                most = count
                out[row] = lowest
            rest = rest[count:]


@kernel
def _shapes(labels: Array, numbers: Array, boxes: Array, out: Array) -> None:
    """As in scikit-image, the convex object is the pixels whose centres lie in the hull of the object's."""
    for row in range(numbers.size):
        own = labels[boxes[row, 0, 0] : boxes[row, 1, 0], boxes[row, 0, 1] : boxes[row, 1, 1]]
        firsts = np.full(len(own), own.shape[1])
        lasts = np.full(len(own), -1)
        area = 0
        for y in range(own.shape[0]):
            for x in range(own.shape[1]):
                if own[y, x] == numbers[row]:
                    firsts[y] = min(firsts[y], x)
                    lasts[y] = x
                    area += 1
        # The left side is the right side of the mirror image.
        is_met = lasts >= 0
        rights = _within_hull(_hull_side(lasts, is_met), len(own))
        lefts = _within_hull(_hull_side(-firsts, is_met), len(own))
        out[row, 0] = area / (rights + lefts + 1).sum()
        is_met = rights + lefts >= 0
        out[row, 1], out[row, 2] = _feret_diameters(_hull_side(lefts, is_met), _hull_side(rights, is_met))


@kernel
def _hull_side(lasts: Array, is_met: Array) -> Array:
    """Give the corners (corner, 2), from the top down, of the right side of the hull of rows that end at `lasts`.

    A pixel counts as the midpoints of its sides. Positions are doubled, so that those are whole numbers.
    """
    corners = np.empty((2 * lasts.size + 1, 2), np.int64)
    count = 0
    for y in range(-1, 2 * lasts.size):
        x = -(2**40)
        for row in range(max(y // 2, 0), min((y + 1) // 2 + 1, lasts.size)):
            if is_met[row]:
                x = max(x, 2 * lasts[row] + (y % 2 == 0))
        if x == -(2**40):
            continue
        while count > 1 and _is_inside(corners[count - 2], corners[count - 1], y, x):
            count -= 1
        corners[count, 0] = y
        corners[count, 1] = x
        count += 1
    return corners[:count]


@helper
def _is_inside(before: Array, corner: Array, y: int, x: int) -> bool:
    """Tell whether a corner lies on or left of the line from the one before it to a later point."""
    return (corner[1] - before[1]) * (y - before[0]) <= (x - before[1]) * (corner[0] - before[0])


@kernel
def _within_hull(corners: Array, n_rows: int) -> Array:
    """Give the last column of each row whose centre is not right of a hull's side."""
    lasts = np.empty(n_rows, np.int64)
    edge = 0
    for row in range(n_rows):
        while corners[edge + 1, 0] < 2 * row:
            edge += 1
        down = corners[edge + 1, 0] - corners[edge, 0]
        across = corners[edge + 1, 1] - corners[edge, 1]
        lasts[row] = (corners[edge, 1] * down + across * (2 * row - corners[edge, 0])) // (2 * down)
    return lasts


@helper
def _feret_diameters(mirrored_left: Array, right: Array) -> tuple[float, float]:
    """The greatest and the least width of a hull. The least lies across one of its edges."""
    n_corners = len(right) + len(mirrored_left)
    longest = 0.0
    narrowest = np.inf
    for first in range(n_corners):
        y, x = _corner(mirrored_left, right, first)
        next_y, next_x = _corner(mirrored_left, right, (first + 1) % n_corners)
        furthest = 0
        for second in range(n_corners):
            other_y, other_x = _corner(mirrored_left, right, second)
            longest = max(longest, math.sqrt((other_y - y) ** 2 + (other_x - x) ** 2))
            furthest = max(furthest, abs((next_y - y) * (other_x - x) - (next_x - x) * (other_y - y)))
        if furthest:  # the two sides may share their end
            narrowest = min(narrowest, furthest / math.sqrt((next_y - y) ** 2 + (next_x - x) ** 2))
    return longest / 2, narrowest / 2


@helper
def _corner(mirrored_left: Array, right: Array, place: int) -> tuple[int, int]:
    """Count down the right side, and then up the left."""
    if place < len(right):
        return right[place, 0], right[place, 1]
    from_top = len(right) + len(mirrored_left) - 1 - place
    return mirrored_left[from_top, 0], -mirrored_left[from_top, 1]
