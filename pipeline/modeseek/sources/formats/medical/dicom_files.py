"""Which files are DICOM, what their headers say of each frame, and which files are the slices of one series.

Only the tags that place and decode pixels are taken, so nothing of the patient can reach a store.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.locations import filesystem, is_remote, listed_location, open_file, parent
from modeseek.core.text import natural_order

# Scanners save slices with no extension, or under a name whose last part is a number, such as a UID.
_EXTENSION = re.compile(r"|\.(dcm|dicom|ima|\d+)", re.IGNORECASE)
_MAGIC = slice(128, 132)
# Where an enhanced multi-frame file has what other files have at the top.
_FUNCTIONAL_GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence"),
    *("PixelValueTransformationSequence", "FrameContentSequence", "MREchoSequence", "MRImageFrameTypeSequence"),
)
_OF_ONE_KIND = ("EchoNumbers", "EffectiveEchoTime", "ImageType", "FrameType")
_ORDER_IN_TIME = ("TemporalPositionIndex", "TemporalPositionIdentifier", "TriggerTime", "InstanceNumber")


class Layout(NamedTuple):
    """How the pixels of a frame are stored."""

    shape: tuple[int, int]
    photometric: str
    n_samples: int
    dtype: np.dtype[Any]
    bits: int


class Frame(NamedTuple):
    """One 2-D image of a file. Lengths are in mm, and the patient's axes point left, backwards and to the head."""

    location: str
    number: int  # within its file
    layout: Layout
    kind: tuple[str, ...]  # such as the echo, or magnitude and phase. Frames that differ in it are of different stacks
    position: Array | None  # of the first pixel's centre
    directions: Array | None  # (2, 3): along a row, and down a column
    pixel_size: Array | None  # height and width
    stated_step: float | None  # between slices; positions know better
    slope: float
    intercept: float
    has_table: bool  # that gives the values, in place of those two
    order: tuple[float, ...]  # among the frames at one position

    @property
    def is_rescaled(self) -> bool:
        return self.has_table or (self.slope, self.intercept) != (1, 0)

    @property
    def is_placed(self) -> bool:
        return not (self.position is None or self.directions is None or self.pixel_size is None)


class Header(NamedTuple):
    frames: list[Frame]  # none if the file holds no image, or one that is refused
    refusal: str | None = None  # why its image is not read, and the remedy
    series: str = ""  # what the slices of one series share. A file that is no slice stands alone
    instance: str = ""  # what the copies of one file share
    series_number: int | None = None
    is_movie: bool = False
    frame_milliseconds: float | None = None


def begins_like_dicom(start: bytes) -> bool:
    return start[_MAGIC] == b"DICM"


def _is_named_like_dicom(location: str) -> bool:
    name = posixpath.basename(location)
    return not name.startswith(".") and _EXTENSION.fullmatch(posixpath.splitext(name)[1]) is not None


def is_dicom(location: str) -> bool:
    """Only a file whose name allows it is opened."""
    if not _is_named_like_dicom(location):
        return False
    try:
        return begins_like_dicom(filesystem(location).cat_file(location, start=0, end=_MAGIC.stop))
    except OSError:
        return False


def header_of(location: str) -> Header:
    return _read_header(location, filesystem(location).ukey(location))


def header_if_dicom(location: str) -> Header | None:
    """None also without pydicom, and for a damaged file. That stays an input of its own, which fails with the cause."""
    if not (is_dicom(location) and find_spec("pydicom")):
        return None
    try:
        return header_of(location)
    except Exception:  # pydicom raises many kinds
        return None


@lru_cache(maxsize=8192)
def _read_header(location: str, stamp: str) -> Header:
    """A series is opened again for many of its planes. The `stamp` changes with the file, and so renews the cache."""
    from pydicom import dcmread

    with open_file(location) as handle:
        dataset = dcmread(handle, stop_before_pixels=True)
    if refusal := _refusal(dataset):
        return Header([], refusal)
    if "BitsAllocated" not in dataset:
        return Header([])
    frames = [_frame(location, dataset, number) for number in range(int(dataset.get("NumberOfFrames") or 1))]
    is_slice = len(frames) == 1 and frames[0].is_placed
    series_number = _number(dataset, "SeriesNumber")
    series = dataset.get("SeriesInstanceUID")
    # Some tools that remove identifiers give all files one UID, so a UID alone tells neither a series nor a copy.
    return Header(
        frames,
        series=f"{series} {series_number}" if series and is_slice else "",
        instance=f"{dataset.get('SOPInstanceUID') or location} {frames[0].position} {frames[0].order}",
        series_number=None if series_number is None else int(series_number),
        is_movie="FrameTime" in dataset or "FrameTimeVector" in dataset,
        frame_milliseconds=_number(dataset, "FrameTime"),
    )


def _refusal(dataset: Any) -> str | None:
    if "TotalPixelMatrixColumns" in dataset:
        return "it is a DICOM slide in tiles, which modeseek does not read. Convert it to OME-TIFF, as with bfconvert."
    if "MOSAIC" in (dataset.get("ImageType") or ()):
        return "it is a Siemens DICOM mosaic, with many slices in one frame. Convert it to NIfTI, as with dcm2niix."
    kind = dataset.file_meta.get("MediaStorageSOPClassUID")
    if "BitsAllocated" not in dataset and (not kind or "Image Storage" in kind.name):
        return "its DICOM header describes no pixels, so it may be cut short. Copy or export it again."
    return None


def _frame(location: str, dataset: Any, number: int) -> Frame:
    tags = _tags_of_frame(dataset, number)
    position = _vector(tags, "ImagePositionPatient", 3)
    directions = _vector(tags, "ImageOrientationPatient", 6)
    if directions is not None:
        directions = directions.reshape(2, 3)
        directions = directions if np.cross(*directions).any() else None
    if number and "PerFrameFunctionalGroupsSequence" not in dataset:
        # The position is that of the first frame. Only a map of doses says how far the others are from it.
        offsets = _vector(tags, "GridFrameOffsetVector", int(dataset.NumberOfFrames))
        if position is None or directions is None or offsets is None:
            position = None
        else:
            position = position + np.cross(*directions) * (offsets[number] - offsets[0])
    pixel_size = _vector(tags, "PixelSpacing", 2)
    return Frame(
        location,
        number,
        _layout(dataset),
        kind=tuple(str(tags.get(keyword)) for keyword in _OF_ONE_KIND),
        position=position,
        directions=directions,
        pixel_size=pixel_size if pixel_size is not None and pixel_size.min() > 0 else None,
        stated_step=_number(tags, "SpacingBetweenSlices"),
        slope=_number(tags, "RescaleSlope") or _number(tags, "DoseGridScaling") or 1,
        intercept=_number(tags, "RescaleIntercept") or 0,
        has_table=bool(dataset.get("ModalityLUTSequence")),
        order=(*(_number(tags, keyword) or 0 for keyword in _ORDER_IN_TIME), number),
    )


def _tags_of_frame(dataset: Any, number: int) -> Any:
    """A frame's own tags win over those that all frames share, and those over the file's."""
    from pydicom import Dataset

    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    if not (shared or own):
        return dataset
    tags = Dataset(dict(dataset.items()))
    for groups in (*shared, *own[number : number + 1]):
        for keyword in _FUNCTIONAL_GROUPS:
            for item in groups.get(keyword) or ():
                tags.update(item)
    return tags


def _layout(dataset: Any) -> Layout:
    n_bytes = max(dataset.BitsAllocated // 8, 1)
    # Only floats go without this tag.
    kind = {0: "u", 1: "i", None: "f"}[dataset.get("PixelRepresentation")]
    return Layout(
        shape=(dataset.Rows, dataset.Columns),
        photometric=str(dataset.PhotometricInterpretation),
        n_samples=dataset.SamplesPerPixel,
        dtype=np.dtype(f"{kind}{n_bytes}"),
        bits=dataset.get("BitsStored") or dataset.BitsAllocated,
    )


def _vector(tags: Any, keyword: str, length: int) -> Array | None:
    """None if the tag is absent, empty or of another length."""
    value = tags.get(keyword)
    if value is None or value == "":
        return None
    numbers = np.array(value, np.float64, ndmin=1)
    return numbers if len(numbers) == length and np.isfinite(numbers).all() else None


def _number(tags: Any, keyword: str) -> float | None:
    numbers = _vector(tags, keyword, 1)
    return None if numbers is None else float(numbers[0])


class SortedOut(NamedTuple):
    further_slices: set[str]  # the first file of their series stands for them
    without_image: set[str]  # such as a DICOMDIR or a report


def sort_out(locations: Iterable[str]) -> SortedOut:
    """Find the DICOM files that are no inputs of their own."""
    slices = defaultdict(list)
    without_image = set()
    for location in locations:
        header = header_if_dicom(location)
        if header and header.series:
            slices[parent(location), header.series].append(location)
        elif header and not (header.frames or header.refusal):
            without_image.add(location)
    further = {location for files in slices.values() for location in sorted(files, key=natural_order)[1:]}
    return SortedOut(further, without_image)


def other_slices(location: str, series: str) -> list[str]:
    """List the other files of a series, which are in the same folder."""
    folder = parent(location)
    fs = filesystem(folder)
    stamp = repr(fs.ls(folder, detail=True)) if is_remote(folder) else fs.ukey(folder)
    by_series = _files_by_series(folder, stamp)
    # A damaged file may have been copied again since, which does not change its folder's stamp.
    candidates = {*by_series.get(series, ()), *by_series.get(None, ())} - {location}
    return sorted(other for other in candidates if _series_of(other) == series)


@lru_cache(maxsize=16)
def _files_by_series(folder: str, stamp: str) -> dict[str | None, list[str]]:
    """The cache spares each of a folder's many series the headers of all the others."""
    by_series = defaultdict(list)
    for entry in filesystem(folder).ls(folder, detail=True):
        location = listed_location(folder, entry["name"])
        if entry["type"] == "file" and _is_named_like_dicom(location):
            by_series[_series_of(location)].append(location)
    return by_series


def _series_of(location: str) -> str | None:
    """None if the file cannot be read."""
    header = header_if_dicom(location)
    return None if header is None or header.refusal else header.series
