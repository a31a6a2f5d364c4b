"""The pictures of a report, and the crops of large images, as data URLs with as many pixels as its size allows.

Boundaries are not painted in. Each level comes as a map of the pixel sides that they run along, and the page draws
them one screen pixel wide at any zoom.
"""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from PIL import Image
from scipy import ndimage

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape, Window
from modeseek.core.class_colours import class_colour
from modeseek.results.images.result import Result
from modeseek.results.windows import overview_window
from modeseek.view.drawing import background, channel_key

Shown = Literal["source", "filtered", "nothing"]

# Of 255. A steeper slope counts no more, so that a field of faint texture beats the one sharp edge of a cover slip.
_CLEAR_SLOPE = 6
# A place is a candidate if it has this share of the texture of the best one.
_ENOUGH_TEXTURE = 0.7
# How many places are tried along the length of one crop.
_PLACES_A_SIDE = 8
# An image may take this many times an equal share of the bytes, so the worst, which come first, get most pixels.
_HEAD_START = 1.3
# With boundaries at more than this share of its pixels, a reduced picture would show nothing but lines.
_MOST_BOUNDARY = 0.3
# Red marks a boundary on a pixel's right side, and green one on its lower side.
_SIDE_COLORS = [0, 0, 0, 255, 0, 0, 0, 255, 0, 255, 255, 0]


def _texture_of(rgb: Array) -> Array:
    """Tissue, cells and land vary from place to place. Glass, dark ground and no-data do not, whatever their colour."""
    grey = ndimage.uniform_filter(rgb.mean(axis=2, dtype=np.float32), 3)  # evens out the camera's noise
    slope = np.hypot(ndimage.sobel(grey, 0), ndimage.sobel(grey, 1)) / 8  # Sobel's weights add up to 8
    return np.asarray(np.minimum(slope, _CLEAR_SLOPE))


def _crop_boxes(texture: Array, step: int, shape: Shape, side: int, count: int) -> list[Box]:
    """Up to `count` squares that do not overlap. `texture` is that of every `step`-th pixel of the image."""
    height, width = min(side, shape[0]), min(side, shape[1])
    stride = max(side // _PLACES_A_SIDE, step)
    corners = np.mgrid[: shape[0] - height + 1 : stride, : shape[1] - width + 1 : stride].reshape(2, -1).T
    around = ndimage.uniform_filter(texture, (max(height // step, 1), max(width // step, 1)))
    centres = (corners + (height // 2, width // 2)) // step
    scores = around[centres[:, 0], centres[:, 1]].clip(0)

    best_first = np.argsort(-scores, kind="stable")
    candidates = corners[best_first[scores[best_first] >= _ENOUGH_TEXTURE * scores.max()]]
    return [Box.at(start, (height, width)) for start in sorted(_far_apart(candidates, count, side))]


def _far_apart(corners: Array, count: int, side: int) -> list[list[int]]:
    """The first corner, and then again and again the one farthest from all that are taken."""
    taken: list[list[int]] = []
    distances = np.full(len(corners), np.inf)
    # A distance is the greater of those down and across, so squares overlap if it is less than their side.
    while len(taken) < count and distances.max() >= side:
        corner = corners[distances.argmax()]
        taken.append(corner.tolist())
        distances = np.minimum(distances, np.abs(corners - corner).max(axis=1))
    return taken


class Cutout(TypedDict):
    """The whole of an image, or a crop."""

    box: tuple[int, ...]  # its start and then its stop, in the image's pixels
    width: int  # of the picture, which is less than that of the box if it is reduced
    height: int
    picture: str
    sides: dict[str, str | None]  # by level; None where the regions are too small for a reduced picture
    tints: dict[str, str]  # the colours of each level of classes


class DrawnImage(TypedDict):
    row: int
    shows: Shown
    channels: str  # which of them have which colour, in a store of named sets
    parts: list[Cutout]  # the whole comes first


class _Size(NamedTuple):
    """How large to draw an image. One that would take no more pixels at full resolution is drawn so, with no crops."""

    longest_side: int
    n_crops: int
    crop_side: int

    def reduced(self, shape: Sequence[int]) -> tuple[int, int]:
        factor = min(self.longest_side / max(shape), 1)
        return max(round(shape[0] * factor), 1), max(round(shape[1] * factor), 1)

    def pixels(self, shape: Sequence[int]) -> int:
        height, width = self.reduced(shape)
        return min(height * width + self.n_crops * self.crop_side**2, shape[0] * shape[1])


_SIZES = [
    _Size(512, 1, 256),
    _Size(640, 1, 320),
    _Size(800, 1, 384),
    _Size(1024, 2, 384),
    _Size(1280, 3, 512),
    _Size(1600, 4, 512),
    _Size(2048, 8, 640),
]


@dataclass(frozen=True)
class _View:
    """The pixels of a window."""

    rgb: Array
    labels: dict[str, Array]  # by level
    shows: Shown

    @classmethod
    def read(cls, result: Result, window: Window) -> "_View":
        rgb, name = background(result, window)
        stand_in: Shown = "filtered" if result.has("filtered") else "nothing"
        labels = {level: result.level(level, window) for level in result.levels}
        return cls(rgb, labels, "source" if name == "source" else stand_in)

    @cached_property
    def texture(self) -> Array:
        return _texture_of(self.rgb)

    def resized(self, height: int, width: int) -> "_View":
        rgb = np.asarray(Image.fromarray(self.rgb).resize((width, height), Image.Resampling.LANCZOS))
        rows = ((np.arange(height) + 0.5) * self.rgb.shape[0] / height).astype(int)
        columns = ((np.arange(width) + 0.5) * self.rgb.shape[1] / width).astype(int)
        labels = {level: plane[np.ix_(rows, columns)] for level, plane in self.labels.items()}
        return _View(rgb, labels, self.shows)


def draw_all(rows: Sequence[int], results: Iterable[Result], n_bytes: int) -> list[DrawnImage]:
    """Each image has a share of the bytes that those before it have left."""
    pictures: list[DrawnImage] = []
    for row, result in zip(rows, results, strict=True):
        share = min(_HEAD_START / (len(rows) - len(pictures)), 1)
        picture = _draw(row, result, int(share * n_bytes))
        n_bytes -= len(json.dumps(picture))
        pictures.append(picture)
    return pictures


def _draw(row: int, result: Result, n_bytes: int) -> DrawnImage:
    """Draw at the least size, to learn what a pixel costs, and then at the greatest that fits."""
    window = overview_window(result.shape, _SIZES[-1].longest_side)
    whole = _View.read(result, window)
    parts = _parts(result, whole, window[0].step, _SIZES[0])
    least_pixels = _SIZES[0].pixels(result.shape)
    affordable_pixels = least_pixels * n_bytes / len(json.dumps(parts))
    larger = [size for size in _SIZES if least_pixels < size.pixels(result.shape) <= affordable_pixels]
    for size in reversed(larger):
        # This may cost more than foreseen, since a larger overview has room for the lines of more levels.
        finer = _parts(result, whole, window[0].step, size)
        if len(json.dumps(finer)) <= n_bytes:
            parts = finer
            break
    return DrawnImage(row=row, shows=whole.shows, channels=channel_key(result), parts=parts)


def _parts(result: Result, whole: _View, step: int, size: _Size) -> list[Cutout]:
    """`whole` has every `step`-th pixel of the image."""
    everything = Box.of(result.shape)
    if step == 1 and size.pixels(result.shape) == result.shape[0] * result.shape[1]:
        return [_part(result, whole, everything)]
    overview = whole.resized(*size.reduced(whole.rgb.shape[:2]))
    boxes = _crop_boxes(whole.texture, step, result.shape, size.crop_side, size.n_crops)
    crops = [_part(result, _View.read(result, box.window), box) for box in boxes]
    return [_part(result, overview, everything), *crops]


def _part(result: Result, view: _View, box: Box) -> Cutout:
    height, width = view.rgb.shape[:2]
    is_reduced = (height, width) != box.shape
    sides: dict[str, str | None] = {}
    tints = {}
    for level, labels in view.labels.items():
        if result.config.kind_of(level) is Kind.CLASSES:
            tints[level] = _tint_url(labels)
        marks = _boundary_sides(labels)
        is_too_fine = is_reduced and np.mean(marks > 0) > _MOST_BOUNDARY
        sides[level] = None if is_too_fine else _sides_url(marks)
    picture = _data_url(Image.fromarray(view.rgb), "webp", quality=75 if is_reduced else 90, method=2)
    return Cutout(box=box.start + box.stop, width=width, height=height, picture=picture, sides=sides, tints=tints)


def _boundary_sides(labels: Array) -> Array:
    """1 where the pixel to the right has another label, plus 2 where the one below has."""
    marks = np.zeros(labels.shape, np.uint8)
    marks[:, :-1] |= labels[:, :-1] != labels[:, 1:]
    marks[:-1] |= (labels[:-1] != labels[1:]) * np.uint8(2)
    return marks


def _sides_url(marks: Array) -> str:
    image = Image.fromarray(marks)
    image.putpalette(_SIDE_COLORS)
    return _data_url(image, "png", bits=2)


def _tint_url(classes: Array) -> str:
    """Each class in its colour. The label 0 is transparent."""
    colors = np.zeros((int(classes.max()) + 1, 4), np.uint8)
    for number in np.unique(classes[classes > 0]).tolist():
        colors[number] = np.rint(np.multiply((*class_colour(number), 1), 255))
    return _data_url(Image.fromarray(colors[classes]), "webp", lossless=True, method=1)


def _data_url(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
