"""Truths that are stored as pixels: label images, masks and BSDS .mat files. A volume's truth is a stack."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts, Georeference
from modeseek.core.errors import InputError
from modeseek.core.locations import filesystem, is_remote
from modeseek.sources.formats.medical.patient import require_same_directions
from modeseek.sources.image_file import ImageFile
from modeseek.sources.planes import Plane

_MOST_CHANNELS = 4  # colour and alpha
_SCAN_SIDE = 1024
_STACK_EXTENSIONS = (".tif", ".tiff", ".nii", ".nii.gz", ".zarr")
# Labels are often saved with no names for their axes, or with the slices as channels or frames. None is the file's own.
_AXES_TO_TRY = {2: (None,), 3: (None, "zyx", "tzyx")}
# Stands for the pixels that a file declares as no-data. No label is so low.
NO_DATA = -(2**62)
# Gives the samples (c, ...) in a box, and which pixels the file does not declare as no-data.
SampleReader = Callable[[Box], tuple[Array, Array]]


@dataclass
class LabelRaster:
    """An open file of labels."""

    location: str
    shape: Shape
    read: SampleReader
    facts: Facts = field(default_factory=Facts)
    annotations: tuple[Array, ...] = ()  # every person's labels in a BSDS file

    @property
    def georeference(self) -> Georeference | None:
        """A volume is never placed by the map."""
        return self.facts.georeference if len(self.shape) == 2 else None

    def segments(self) -> list[Array]:
        """Read each annotation whole. Every value or colour is a segment."""
        if self.annotations:
            return list(self.annotations)
        samples, _ = self.read(Box.of(self.shape))
        self._require_whole_numbers(samples)
        if len(samples) == 1:
            return [samples[0]]
        _, labels = np.unique(samples.reshape(len(samples), -1).T, axis=0, return_inverse=True)
        return [labels.reshape(self.shape)]

    def values(self, box: Box) -> Array:
        """Read one int64 a pixel: its value, its colour as 0xRRGGBB, or NO_DATA. Transparent pixels are 0."""
        samples, valid = self._visible_samples(box)
        if not self.is_coloured:
            return np.where(valid, samples[0], NO_DATA)
        bits = 8 if self._first_pixel.itemsize == 1 else 16
        red, green, blue = samples
        return np.where(valid, (red << 2 * bits) | (green << bits) | blue, NO_DATA)

    def brightness(self, box: Box) -> Array:
        """Read each pixel's value, or the sum of its red, green and blue. No-data is 0."""
        samples, _ = self._visible_samples(box)
        return samples.sum(axis=0) if self.is_coloured else samples[0]

    @cached_property
    def is_coloured(self) -> bool:
        """Grey that was saved as RGB is not."""
        if self.n_samples < 3:
            return False
        return any(np.ptp(self._visible_samples(box)[0], axis=0).any() for box in self.blocks)

    @property
    def n_samples(self) -> int:
        return len(self._first_pixel)

    @property
    def blocks(self) -> list[Box]:
        return scanned(Box.of(self.shape))

    def is_uniform(self, box: Box) -> bool:
        """Tell whether all pixels in a box are equal. That is quick, and true of most of a slide's truth."""
        samples, valid = self.read(box)
        return not valid.any() or bool(valid.all() and (samples == samples[:, *[slice(1)] * valid.ndim]).all())

    @cached_property
    def _first_pixel(self) -> Array:
        return self.read(Box.of((1,) * len(self.shape)))[0]

    @cached_property
    def _greatest_alpha(self) -> float:
        return max(float(self.read(box)[0][-1].max()) for box in self.blocks)

    def _visible_samples(self, box: Box) -> tuple[Array, Array]:
        """Read the grey or the RGB samples as int64, with 0 where there is no data, and which pixels have data."""
        samples, valid = self.read(box)
        is_visible = valid
        if len(samples) in (2, 4):  # the last is alpha, which fades out at the edge of a soft brush
            is_visible = valid & (samples[-1] > self._greatest_alpha / 2)
            samples = samples[:-1]
        visible = np.where(is_visible, samples, 0)
        self._require_whole_numbers(visible)
        return visible.astype(np.int64), valid

    def _require_whole_numbers(self, samples: Array) -> None:
        if samples.dtype.kind == "f" and (samples != np.rint(samples)).any():
            raise InputError(f"{self.location} holds fractions or NaN, not labels. Save it with whole numbers.")


def scanned(box: Box) -> list[Box]:
    """Cut a box into squares that are cheap to hold. Those of a volume are one slice thick."""
    return box.tiles((1, _SCAN_SIDE, _SCAN_SIDE)[-len(box.shape) :])


def colour_name(value: int) -> str:
    return f"#{value:06x}"


@contextmanager
def open_raster(location: str, shape: Shape | None = None, suffix: str = "") -> Iterator[LabelRaster]:
    """Open a file of labels, upright as images are.

    Of a pyramid, take the level that has `shape`. Of a stack, take the plane for the image that has `suffix`.
    If `shape` has three axes, a stack is read as one volume.
    """
    refuse_pickle(location)
    with ExitStack() as open_files:
        try:
            raster = _open(location, shape, suffix, open_files)
        except Exception as error:
            cause = str(error).removeprefix(f"{location}: ")
            raise InputError(
                f"{location} is not a label image or a BSDS .mat file ({type(error).__name__}: {cause})"
            ) from error
        yield raster


def require_aligned(raster: LabelRaster, image: Facts) -> None:
    """Refuse labels whose axes run another way through the patient than those of their scan."""
    try:
        require_same_directions(image, raster.facts)
    except InputError as error:
        raise InputError(f"{raster.location} {error}") from None


def refuse_pickle(location: str) -> None:
    """Cellpose's _seg.npy is a pickle, and loading one runs whatever code it holds. So its name alone decides."""
    if location.lower().endswith("_seg.npy"):
        raise InputError(
            f"{location} is Cellpose's own file, a pickle, which is never opened since it can run code. Save the "
            "masks as a label image: in Cellpose, File > Save masks as PNG/tif, or its option --save_tif."
        )


def planes_in(location: str) -> list[str]:
    """List the suffixes of a file's planes. One that is no stack, or cannot be read, has an empty one."""
    if location.lower().endswith(_STACK_EXTENSIONS):
        with suppress(InputError), _labels_at(location, 0) as file:
            return list(file.planes)
    return [""]


def volumes_in(location: str) -> list[str]:
    """Likewise for its volumes, such as the frames of a movie."""
    for axes in _AXES_TO_TRY[3] if location.lower().endswith(_STACK_EXTENSIONS) else ():
        with suppress(InputError), _labels_at(location, 0, n_axes=3, axes=axes) as file:
            if len(file.planes) > 1:
                return list(file.planes)
    return [""]


def counterpart(suffix: str, suffixes: Collection[str]) -> str | None:
    """Find a plane in another stack. One that has a single axis may call it by any name, as @p3 for @z3."""
    along_one_axis = [f"@{axis}{suffix[2:]}" for axis in "ptz"] if suffix[2:].isdecimal() else []
    return next((each for each in [suffix, *along_one_axis] if each in suffixes), None)


def read_segments(location: str) -> list[Array]:
    """Read each annotation in a file whole, as a partition (y, x)."""
    with open_raster(location) as raster:
        return raster.segments()


def _open(location: str, shape: Shape | None, suffix: str, open_files: ExitStack) -> LabelRaster:
    n_axes = len(shape) if shape else 2
    if location.lower().endswith(".mat"):
        annotations = _bsds_annotations(location)
        first = annotations[0]
        return LabelRaster(location, first.shape, _reader_of(first[np.newaxis]), annotations=annotations)
    if location.lower().endswith(".npy"):
        labels = _load_array(location)
        if labels.ndim != n_axes or labels.dtype.kind not in "biuf":
            wanted = "one plane" if n_axes == 2 else "one volume (z, y, x)"
            raise InputError(f"it holds {labels.dtype} of the shape {labels.shape}. Save {wanted} of whole numbers.")
        return LabelRaster(location, labels.shape, _reader_of(labels[np.newaxis]))
    file = _best_reading(location, shape, n_axes, open_files)
    own_suffix = counterpart(suffix, file.planes) if len(file.planes) > 1 else next(iter(file.planes))
    plane = None if own_suffix is None else file.planes[own_suffix]
    if plane is None or plane.n_channels > _MOST_CHANNELS:
        if n_axes == 3:
            raise InputError("it holds several volumes. Save each as a file, named like movie@t3.tif.")
        raise InputError("it holds a stack. Save each plane as a file, named like movie@t3z0.png.")
    if not file.has_windows(plane.suffix):
        whole = file.read(plane.suffix)
        return LabelRaster(location, plane.shape, _reader_of(whole.values, whole.valid), plane.facts)

    def read(box: Box) -> tuple[Array, Array]:
        picture = file.read(plane.suffix, box.window)
        return picture.values, picture.valid

    return LabelRaster(location, plane.shape, read, plane.facts)


def _load_array(location: str) -> Array:
    """A local file is mapped, so that a window reads no more than itself."""
    if not is_remote(location):
        with suppress(ValueError):  # loading it tells the cause better
            return np.load(location, mmap_mode="r", allow_pickle=False)
    with filesystem(location).open(location) as handle:
        return np.load(handle, allow_pickle=False)


def _best_reading(location: str, shape: Shape | None, n_axes: int, open_files: ExitStack) -> ImageFile:
    """Open the level of a pyramid, with the axes, that gives the shape. Failing that, the first that can be read."""
    readings = []
    for axes in _AXES_TO_TRY[n_axes]:
        with suppress(InputError):  # the axes do not suit it, or there are no more levels
            for level in count():
                readings.append(open_files.enter_context(_labels_at(location, level, n_axes, axes)))
                if shape in (None, _first_plane(readings[-1]).shape):
                    return readings[-1]
    if readings:
        return readings[0]
    with _labels_at(location, 0) as file:  # this raises the cause, if it cannot be read even as planes
        n_planes = len(file.planes)
    found = "one plane" if n_planes == 1 else f"{n_planes:,} planes that are no z-stack"
    raise InputError(f"it holds {found}, but its image is a volume. Save the labels as one stack (z, y, x).")


def _first_plane(file: ImageFile) -> Plane:
    return next(iter(file.planes.values()))


def _labels_at(location: str, level: int, n_axes: int = 2, axes: str | None = None) -> ImageFile:
    """Alpha stays a channel. A palette is not applied, since it may give two labels one colour."""
    settings = InputSettings(alpha=False, pyramid_level=level, volumes=n_axes == 3, axes=axes)
    return ImageFile(location, settings, as_labels=True)


def _reader_of(samples: Array, valid: Array | None = None) -> SampleReader:
    has_data = np.broadcast_to(True, samples.shape[1:]) if valid is None else valid
    return lambda box: (samples[:, *box.window], has_data[box.window])


def _bsds_annotations(location: str) -> tuple[Array, ...]:
    from scipy.io import loadmat

    with filesystem(location).open(location) as file:
        return tuple(cell["Segmentation"][0, 0] for cell in loadmat(file)["groundTruth"].ravel())
