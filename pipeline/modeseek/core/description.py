"""The description of an image: what its file says of it, and what its segmentation found.

These are stored as JSON in each image's marker, under the names that they have here.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from modeseek.core.arrays import Array
from modeseek.core.text import caseless


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Georeference(Record):
    """Where an image lies on a map. `sources.formats.maps.gdal` reads and writes it."""

    epsg: int | None  # None where the system has no code
    # a, b, c, d, e, f: east = a x + b y + c and north = d x + e y + f, with x and y from the image's top left corner.
    # None where the image is placed by one of the last three means instead.
    transform: list[float] | None
    wkt: str | None = None  # the coordinate system, without heights
    control_points: list[list[float]] | None = None  # each is row, column, east, north and height
    rpcs: dict[str, Any] | None = None  # a sensor's rational polynomial coefficients, as rasterio names them
    # The north of each row and the east of each column, of a grid whose own no transform gives exactly.
    centres: tuple[list[float], list[float]] | None = None
    tags: None = None  # always empty, but part of the digests by which stores know arrays and Zarr images


class Calibration(Record):
    """For each channel: a value is `scale` times the stored number, plus `offset`."""

    scale: list[float]
    offset: list[float]
    units: list[str] | None = None

    @classmethod
    def stated(cls, scale: Sequence[float], offset: Sequence[float], units: Sequence[str | None]) -> Self | None:
        """None if the figures change nothing."""
        if set(scale) == {1} and set(offset) == {0}:
            return None
        names = [unit or "" for unit in units]
        return cls(scale=list(scale), offset=list(offset), units=names if any(names) else None)


class Facts(Record):
    """What a file says of an image beside its pixels. None is what it does not say."""

    channel_names: list[str] | None = None
    pixel_size: list[float] | None = None  # height and width, in `unit`
    unit: str | None = None
    z_step: float | None = None  # between the slices of a stack, in `unit`
    t_step: float | None = None  # between the frames of a movie, in seconds
    # y and x of the first pixel's centre, as OME-Zarr has it: in `unit`, or else in pixels of the finest level.
    translation: list[float] | None = None
    downsample: list[float] | None = None  # how many pixels of a pyramid's finest level one pixel is, down and across
    georeference: Georeference | None = None
    calibration: Calibration | None = None
    # A 4 x 4 matrix from (x, y, z, 1), where z numbers the file's slices, to the voxel's centre in the patient, in
    # `unit`. The patient's axes point right, forwards and to the head, as those of NIfTI do.
    voxel_to_patient: list[list[float]] | None = None

    @property
    def voxel_size(self) -> list[float] | None:
        """Depth, height and width in `unit`, if all are known."""
        return [self.z_step, *self.pixel_size] if self.z_step and self.pixel_size else None

    def as_dict(self, *, mode: Literal["python", "json"] = "python") -> dict[str, Any]:
        """The fields that are not None, as plain values."""
        return {name: value for name, value in self.model_dump(mode=mode).items() if value is not None}


def numbers_by_name(channel_names: Sequence[str]) -> dict[str, int]:
    """Give the number of each channel that its name alone tells, by that name without letter case."""
    names = list(map(caseless, channel_names))
    return {name: number for number, name in enumerate(names) if names.count(name) == 1}


class ValueScale(Record):
    """`low` maps to 0 and `high` to 1, in each of the `channels` that are segmented."""

    kind: str  # "color" or "measurement"
    channels: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    is_log: bool = False  # equal ratios between them, not equal differences, map to equal steps

    @property
    def spans(self) -> Array:
        """The width of each channel's range. Divide by it: the inverse of a denormal is infinite."""
        return np.subtract(self.high, self.low, dtype=np.float64)

    @property
    def weight(self) -> float:
        """What one span is in scaled units. It makes a bandwidth mean the same for any number of channels."""
        return math.sqrt(3 / len(self.channels))

    def renumbered(self, first: int) -> Self:
        """The same scale, for an array in which the segmented channels follow each other from `first` on."""
        return self.model_copy(update={"channels": tuple(range(first, first + len(self.channels)))})


class LevelSums(Record):
    """The sums over a level's regions that U and E come from. Deviations are in scaled units."""

    regions: int
    pixels: int
    squares: float  # of each pixel's deviation from its region's mean
    squares_by_root_area: float  # the same, with each region's divided by the root of its area
    distances_by_root_area: float  # likewise, but of deviations that are not squared
    largest_variance: float  # of any one region


class Quality(Record):
    """Of a field, in the channels that a level is found in. None is what the field cannot tell."""

    focus: float | None = None  # about 1 for sharp edges, and less the more they are blurred
    saturation: float | None = None  # the share of pixels at a channel's highest value
    debris: float | None = None  # the share of the field that stands out, and is no object or far too strong for one


class Description(Facts):
    depth: int | None = None  # only a volume has one
    height: int
    width: int
    channels: int
    value_scale: ValueScale
    greatest_variance: float  # that any region of values within the image's extremes could have, outliers aside
    # Only if it has outliers: the lowest and highest other value of each segmented channel. U and E clip to those.
    usual_extremes: list[tuple[float, float]] | None = None
    levels: dict[str, LevelSums]
    object_diameter: float | None = None  # that a model of instances took the usual object to have, in pixels
    is_inverted: bool | None = None  # whether it took the contrast to be the opposite of its examples'
    class_names: dict[int, str] | None = None  # by label of the level classes, where its model has names
    quality: Quality | None = None  # for the level that a model or a named set makes
    objects: dict[str, "Description"] | None = None  # of each named set, without the facts
    # Only in the description of a named set:
    details: list[str] | None = None  # the names of its table's further columns
    stain: str | None = None  # what the channels that its seeds grew over were taken to show
    recipe: str | None = None  # a digest of its settings, its methods, and the labels that it was made from

    @property
    def shape(self) -> tuple[int, ...]:
        """(y, x), or for a volume (z, y, x)."""
        return (self.height, self.width) if self.depth is None else (self.depth, self.height, self.width)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The sides of a voxel by axis, in units of the shortest. The methods take the pixels of a plane as squares."""
        sides = self.voxel_size if self.depth and self.voxel_size else [1.0] * len(self.shape)
        return tuple(side / min(sides) for side in sides)

    def holding(self, level: str) -> "Description":
        """The description of the part that has a level."""
        return (self.objects or {}).get(level, self)


SHAPE_DETAILS = ("solidity", "feret_diameter_max", "feret_diameter_min")
OF_CHANNELS = ("q1", "median", "q3", "background", "contrast", "homogeneity", "energy", "correlation")
STAINS = ("haematoxylin", "eosin", "dab")
OF_STAINS = ("mean", "max", "median")


def shape_details(n_axes: int) -> tuple[str, ...]:
    """A volume lacks the least width, which may lie between any two edges of a hull and so is slow to find."""
    return SHAPE_DETAILS if n_axes == 2 else SHAPE_DETAILS[:-1]


def spot_columns(n_axes: int) -> list[str]:
    """The details that only spots have."""
    return [*(f"centroid_{axis}" for axis in "zyx"[-n_axes:]), "significance"]


def detail_names(source: Description) -> list[str]:
    """The details that every object of a named set has."""
    names = list(shape_details(len(source.shape)))
    names += [f"{measure}_{c}" for measure in OF_CHANNELS for c in range(source.channels)]
    has_stains = source.value_scale.kind == "color"
    return names + [f"{measure}_{stain}" for measure in OF_STAINS for stain in STAINS if has_stains]
