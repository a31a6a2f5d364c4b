"""The pictures of a report, and the crops of large images, as data URLs with as many pixels as its size allows.

Boundaries are not painted in. Each level comes as a map of the pixel sides that they run along, and the page draws
them one screen pixel wide at any zoom. A volume is one picture of three sections, with no crops.
"""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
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
from modeseek.view.sets import opening_level
from modeseek.view.sheets import VolumeSheet, crossing_in, volume_sheet

Shown = Literal["source", "filtered", "nothing"]

# Of 255. A steeper slope counts no more, so that a field of faint texture beats the one sharp edge of a cover slip.
_CLEAR_SLOPE = 6
# A place is a candidate if it has this share of the texture of the best one.
_ENOUGH_TEXTURE = 0.7
# How many places are tried along the length of one crop.
_PLACES_A_SIDE = 8
# An image may take this many times an equal share of the spare bytes, so the worst, which come first, get most pixels.
_HEAD_START = 1.3
# However many images follow, each of the first few may take this share of all bytes.
_N_WORST = 10
_SHARE_OF_WORST = 0.02
# A view of this side is read at once. Only an image with this many bytes to itself is read at a larger one.
_USUAL_SIDE = 2048
_AMPLE_BYTES = 2_500_000
# What a slide's overview cannot show is shown in more crops, as far as its bytes go.
_MOST_CROPS = 24
# With boundaries at more than this share of its pixels, a reduced picture would show nothing but lines.
_MOST_BOUNDARY = 0.3
_BETWEEN_SECTIONS = 70  # a grey that no black ground is taken for
# Red marks a boundary on a pixel's right side, and green one on its lower side.
_SIDE_COLORS = [0, 0, 0, 255, 0, 0, 0, 255, 0, 255, 255, 0]


def _texture_of(rgb: Array) -> Array:
    """Tissue, cells and land vary from place to place. Glass, dark ground and no-data do not, whatever their colour."""
    grey = ndimage.uniform_filter(rgb.mean(axis=2, dtype=np.float32), 3)  # evens out the camera's noise
    slope = np.hypot(ndimage.sobel(grey, 0), ndimage.sobel(grey, 1)) / 8  # Sobel's weights add up to 8
    return np.asarray(np.minimum(slope, _CLEAR_SLOPE))


def _crop_boxes(texture: Array, step: int, shape: Shape, side: int, count: int) -> list[Box]:
    """Up to `count` squares that do not overlap, the best first. `texture` is that of every `step`-th pixel."""
    height, width = min(side, shape[0]), min(side, shape[1])
    stride = max(side // _PLACES_A_SIDE, step)
    corners = np.mgrid[: shape[0] - height + 1 : stride, : shape[1] - width + 1 : stride].reshape(2, -1).T
    around = ndimage.uniform_filter(texture, (max(height // step, 1), max(width // step, 1)))
    centres = (corners + (height // 2, width // 2)) // step
    scores = around[centres[:, 0], centres[:, 1]].clip(0)

    best_first = np.argsort(-scores, kind="stable")
    candidates = corners[best_first[scores[best_first] >= _ENOUGH_TEXTURE * scores.max()]]
    return [Box.at(start, (height, width)) for start in _far_apart(candidates, count, side)]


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
    sections: str  # where those of a volume lie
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
    _Size(3072, 8, 1024),
]


@dataclass(frozen=True)
class _View:
    """The pixels of a window."""

    rgb: Array
    labels: dict[str, Array]  # by level
    shows: Shown

    @classmethod
    def read(cls, result: Result, window: Window) -> "_View":
        strips, names = zip(*(background(result, strip) for strip in _strips(window, result.shape)), strict=True)
        labels = {level: result.level(level, window) for level in result.levels}
        return cls(np.concatenate(strips), labels, _shown_as(names[0], result))

    @classmethod
    def of_sections(cls, result: Result, sheet: VolumeSheet) -> "_View":
        rgb, name = sheet.background(result, _BETWEEN_SECTIONS)
        labels = {level: sheet.of(partial(result.level, level)) for level in result.levels}
        return cls(rgb, labels, _shown_as(name, result))

    @cached_property
    def texture(self) -> Array:
        return _texture_of(self.rgb)

    def resized(self, height: int, width: int) -> "_View":
        rgb = np.asarray(Image.fromarray(self.rgb).resize((width, height), Image.Resampling.LANCZOS))
        rows = ((np.arange(height) + 0.5) * self.rgb.shape[0] / height).astype(int)
        columns = ((np.arange(width) + 0.5) * self.rgb.shape[1] / width).astype(int)
        labels = {level: plane[np.ix_(rows, columns)] for level, plane in self.labels.items()}
        return _View(rgb, labels, self.shows)


def _shown_as(name_of_background: str, result: Result) -> Shown:
    if name_of_background == "source":
        return "source"
    return "filtered" if result.has("filtered") else "nothing"


def _strips(window: Window, shape: Shape) -> list[Window]:
    """Divide a large window by rows, since each pixel takes some 70 bytes on its way to a colour."""
    rows, columns = (range(size)[part] for size, part in zip(shape, window, strict=True))
    height = _USUAL_SIDE**2 // len(columns)
    strips = (rows[start : start + height] for start in range(0, len(rows), height))
    return [(slice(strip.start, strip.stop, strip.step), window[1]) for strip in strips]


class _Room(NamedTuple):
    """The bytes that are left for an image and for those that follow it."""

    n_bytes: int
    n_images: int
    assured: float  # to this image

    def share(self, least: int) -> float:
        """What the image may take, if each of the others needs the `least` that it needs itself."""
        spare = self.n_bytes - self.n_images * least
        return max(least + spare * min(_HEAD_START / self.n_images, 1), self.assured)


def draw_all(
    rows: Sequence[int], results: Iterable[Result], n_bytes: int, *, stop_when_full: bool = False
) -> list[DrawnImage]:
    """Each image has a share of the bytes that those before it have left. None is drawn below the least size."""
    pictures: list[DrawnImage] = []
    left = n_bytes
    for place, (row, result) in enumerate(zip(rows, results, strict=True)):
        assured = _SHARE_OF_WORST * n_bytes if place < _N_WORST else 0
        draw = _draw_volume if len(result.shape) == 3 else _draw
        picture = draw(row, result, _Room(left, len(rows) - place, assured))
        left -= _bytes_of(picture)
        if stop_when_full and left < 0:
            break
        pictures.append(picture)
    return pictures


def _bytes_of(value: object) -> int:
    return len(json.dumps(value))


def _draw(row: int, result: Result, room: _Room) -> DrawnImage:
    """Draw at the least size, to learn what a pixel costs, and then at the greatest that fits."""
    longest_side = _SIZES[-1].longest_side if room.share(0) >= _AMPLE_BYTES else _USUAL_SIDE
    window = overview_window(result.shape, longest_side)
    whole = _View.read(result, window)
    parts = _parts(result, whole, window[0].step, _SIZES[0], n_bytes=0)
    n_bytes = room.share(_bytes_of(parts))
    least_pixels = _SIZES[0].pixels(result.shape)
    affordable_pixels = least_pixels * n_bytes / _bytes_of(parts)
    larger = [size for size in _SIZES if least_pixels < size.pixels(result.shape) <= affordable_pixels]
    for size in reversed(larger):
        # This may cost more than foreseen, since a larger overview has room for the lines of more levels.
        finer = _parts(result, whole, window[0].step, size, n_bytes)
        if _bytes_of(finer) <= n_bytes:
            parts = finer
            break
    return DrawnImage(row=row, shows=whole.shows, channels=channel_key(result), sections="", parts=parts)


def _draw_volume(row: int, result: Result, room: _Room) -> DrawnImage:
    """As for a plane, but no larger than it takes to show every voxel."""
    box = Box.of(result.shape)
    crossing = crossing_in(result, box, [opening_level(result.config), *result.levels])

    def drawn(longest_side: int) -> DrawnImage:
        sheet = volume_sheet(result, longest_side, box, crossing)
        view = _View.of_sections(result, sheet)
        part = _part(result, view, Box.of(sheet.shape))
        remark = "" if sheet.shows_every_voxel else ", reduced"
        sections = f"The {sheet.caption}, at true proportions{remark}."
        return DrawnImage(row=row, shows=view.shows, channels=channel_key(result), sections=sections, parts=[part])

    least, *larger = (size.longest_side for size in _SIZES)
    picture = drawn(least)
    n_bytes = room.share(_bytes_of(picture))
    side = least
    for longer in larger:
        is_affordable = _bytes_of(picture) * (longer / least) ** 2 <= n_bytes
        if is_affordable and not volume_sheet(result, side, box, crossing).shows_every_voxel:
            side = longer
    return picture if side == least else drawn(side)


def _parts(result: Result, whole: _View, step: int, size: _Size, n_bytes: float) -> list[Cutout]:
    """`whole` has every `step`-th pixel of the image. All crops but the first must fit in `n_bytes`."""
    everything = Box.of(result.shape)
    if step == 1 and size.pixels(result.shape) == result.shape[0] * result.shape[1]:
        return [_part(result, whole, everything)]
    overview = _part(result, whole.resized(*size.reduced(whole.rgb.shape[:2])), everything)
    n_bytes -= _bytes_of([overview])
    is_slide = max(result.shape) > _SIZES[-1].longest_side
    n_crops = _MOST_CROPS if is_slide and n_bytes > 0 else size.n_crops
    crops: list[Cutout] = []
    for box in _crop_boxes(whole.texture, step, result.shape, size.crop_side, n_crops):
        crop = _part(result, _View.read(result, box.window), box)
        n_bytes -= _bytes_of([crop])
        if crops and n_bytes < 0:
            break
        crops.append(crop)
    return [overview, *sorted(crops, key=lambda crop: crop["box"])]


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
