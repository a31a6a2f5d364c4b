"""Truths that are stored as pixels: label images, masks and BSDS .mat files."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError
from modeseek.core.locations import filesystem
from modeseek.sources.image_file import ImageFile

_MOST_CHANNELS = 4  # colour and alpha
_SCAN_SIDE = 2048
# Gives the samples (c, y, x) in a box, and which pixels (y, x) the file does not declare as no-data.
SampleReader = Callable[[Box], tuple[Array, Array]]


class Raster:
    """An open file of labels. `annotations` has every person's labels in a BSDS file, and is empty for others."""

    def __init__(
        self, location: str, shape: tuple[int, ...], read: SampleReader, annotations: tuple[Array, ...] = ()
    ) -> None:
        self.location = location
        self.shape = shape
        self._read = read
        self.annotations = annotations

    def segments(self) -> list[Array]:
        """Read each annotation whole. Every value or colour is a segment."""
        if self.annotations:
            return list(self.annotations)
        samples, _ = self._read(Box.of(self.shape))
        self._require_whole_numbers(samples)
        if len(samples) == 1:
            return [samples[0]]
        _, labels = np.unique(samples.reshape(len(samples), -1).T, axis=0, return_inverse=True)
        return [labels.reshape(self.shape)]

    def values(self, box: Box) -> Array:
        """Read one int64 a pixel: its value, or its colour as 0xRRGGBB. No-data and transparent pixels are 0."""
        samples = self._visible_samples(box)
        if not self.is_coloured:
            return samples[0]
        bits = 8 if self._has_8_bits else 16
        red, green, blue = samples
        return (red << 2 * bits) | (green << bits) | blue

    @cached_property
    def is_coloured(self) -> bool:
        """Grey that was saved as RGB is not."""
        if len(self._read(Box(0, 0, 1, 1))[0]) < 3:
            return False
        return any(np.ptp(self._visible_samples(box), axis=0).any() for box in self._blocks)

    @cached_property
    def is_binary(self) -> bool:
        """Whether it has at most one value beside 0."""
        seen: set[int] = set()
        for box in self._blocks:
            values = self.values(box)
            seen.update(np.unique(values[values != 0])[:2].tolist())
            if len(seen) > 1:
                return False
        return True

    @property
    def is_empty(self) -> bool:
        return not any(self.values(box).any() for box in self._blocks)

    def colours(self) -> set[str]:
        """The names of its colours but black. A file of numbers has none."""
        if not self.is_coloured:
            return set()
        return {colour_name(value) for box in self._blocks for value in np.unique(self.values(box)) if value}

    @property
    def _blocks(self) -> list[Box]:
        return Box.of(self.shape).squares(_SCAN_SIDE)

    @cached_property
    def _has_8_bits(self) -> bool:
        return self._read(Box(0, 0, 1, 1))[0].itemsize == 1

    def _visible_samples(self, box: Box) -> Array:
        """Read the grey or the RGB samples as int64, with 0 where there is no data."""
        samples, valid = self._read(box)
        if len(samples) in (2, 4):  # the last is alpha
            valid = valid & (samples[-1] != 0)
            samples = samples[:-1]
        visible = np.where(valid, samples, 0)
        self._require_whole_numbers(visible)
        return visible.astype(np.int64)

    def _require_whole_numbers(self, samples: Array) -> None:
        if samples.dtype.kind == "f" and (samples != np.rint(samples)).any():
            raise InputError(f"{self.location} holds fractions or NaN, not labels. Save it with whole numbers.")


def colour_name(value: int) -> str:
    return f"#{value:06x}"


@contextmanager
def open_raster(location: str, shape: tuple[int, int] | None = None) -> Iterator[Raster]:
    """Open a file of labels, upright as images are. Of a pyramid, take the level that has `shape`."""
    with ExitStack() as open_files:
        try:
            raster = _open(location, shape, open_files)
        except Exception as error:
            cause = str(error).removeprefix(f"{location}: ")
            raise InputError(
                f"{location} is not a label image or a BSDS .mat file ({type(error).__name__}: {cause})"
            ) from error
        yield raster


def read_segments(location: str) -> list[Array]:
    """Read each annotation in a file whole, as a partition (y, x)."""
    with open_raster(location) as raster:
        return raster.segments()


def _open(location: str, shape: tuple[int, int] | None, open_files: ExitStack) -> Raster:
    if location.lower().endswith(".mat"):
        annotations = _bsds_annotations(location)
        first = annotations[0]
        return Raster(location, first.shape, _reader_of(first[np.newaxis]), annotations)
    file = _pyramid_level(location, shape, open_files)
    plane, *others = file.planes.values()
    if others or plane.n_channels > _MOST_CHANNELS:
        raise InputError("it holds a stack. Save each plane as a file, named like movie@t3z0.png.")
    if not file.has_windows(plane.suffix):
        whole = file.read(plane.suffix)
        return Raster(location, plane.shape, _reader_of(whole.values, whole.valid))

    def read(box: Box) -> tuple[Array, Array]:
        picture = file.read(plane.suffix, box.window)
        return picture.values, picture.valid

    return Raster(location, plane.shape, read)


def _pyramid_level(location: str, shape: tuple[int, int] | None, open_files: ExitStack) -> ImageFile:
    """Open the level that has the shape, or else the finest."""
    finest = open_files.enter_context(_labels_at(location, 0))
    file = finest
    level = 0
    while shape is not None and next(iter(file.planes.values())).shape != shape:
        level += 1
        try:
            file = open_files.enter_context(_labels_at(location, level))
        except InputError:  # there are no more levels
            return finest
    return file


def _labels_at(location: str, level: int) -> ImageFile:
    """Alpha stays a channel. A palette is not applied, since it may give two labels one colour."""
    return ImageFile(location, InputSettings(alpha=False, pyramid_level=level), as_labels=True)


def _reader_of(samples: Array, valid: Array | None = None) -> SampleReader:
    has_data = np.broadcast_to(True, samples.shape[1:]) if valid is None else valid
    return lambda box: (samples[:, *box.window], has_data[box.window])


def _bsds_annotations(location: str) -> tuple[Array, ...]:
    from scipy.io import loadmat

    with filesystem(location).open(location) as file:
        return tuple(cell["Segmentation"][0, 0] for cell in loadmat(file)["groundTruth"].ravel())
