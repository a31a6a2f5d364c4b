"""The description of an image: what its file says of it, and what its segmentation found.

These are stored as JSON in each image's marker, under the names that they have here.
"""

import math
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from modeseek.core.arrays import Array


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Georeference(Record):
    """Where an image lies on a map. `sources.formats.geotiff` reads and writes it."""

    epsg: int | None  # None where the system has no code
    # a, b, c, d, e, f: east = a x + b y + c and north = d x + e y + f, with x and y from the image's top left corner.
    # None where the file has only ground control points.
    transform: list[float] | None
    # The GeoTIFF tags as the file had them, by their numbers. They hold the whole system, and any control points.
    tags: dict[str, Any] = {}


class Facts(Record):
    """What a file says of an image beside its pixels. None is what it does not say."""

    channel_names: list[str] | None = None
    pixel_size: list[float] | None = None  # height and width, in `unit`
    unit: str | None = None
    downsample: list[float] | None = None  # how many pixels of a pyramid's finest level one pixel is, down and across
    georeference: Georeference | None = None

    def as_dict(self, *, mode: Literal["python", "json"] = "python") -> dict[str, Any]:
        """The fields that are not None, as plain values."""
        return {name: value for name, value in self.model_dump(mode=mode).items() if value is not None}


class ValueScale(Record):
    """`low` maps to 0 and `high` to 1, in each of the `channels` that are segmented."""

    kind: str  # "color" or "measurement"
    channels: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def spans(self) -> Array:
        """The width of each channel's range. Divide by it: the inverse of a denormal is infinite."""
        return np.subtract(self.high, self.low, dtype=np.float64)

    @property
    def weight(self) -> float:
        """What one span is in scaled units. It makes a bandwidth mean the same for any number of channels."""
        return math.sqrt(3 / len(self.channels))


class LevelSums(Record):
    """The sums over a level's regions that U and E come from. Deviations are in scaled units."""

    regions: int
    pixels: int
    squares: float  # of each pixel's deviation from its region's mean
    squares_by_root_area: float  # the same, with each region's divided by the root of its area
    distances_by_root_area: float  # likewise, but of deviations that are not squared
    largest_variance: float  # of any one region


class Description(Facts):
    height: int
    width: int
    channels: int
    value_scale: ValueScale
    greatest_variance: float  # that any region of values within the image's extremes could have
    levels: dict[str, LevelSums]
    class_names: dict[int, str] | None = None  # by label of the level classes, where its model has names
