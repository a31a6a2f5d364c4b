"""What every reader gives: a stored array with named axes, and what its samples mean."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from modeseek.core.boxes import Window
from modeseek.core.description import Facts
from modeseek.core.errors import InputError

Selection = tuple[int | slice, ...]  # one entry for each axis
_Resolution = TypeVar("_Resolution")


class Conversion(NamedTuple):
    """From stored samples (c, y, x), without alpha, to the values that they stand for."""

    apply: Callable[[NDArray[Any]], NDArray[Any]]
    n_channels: int


@dataclass(frozen=True)
class Series:
    """Axes are y, x, z, t, p (any other stack), c (channels), s (a pixel's samples) or ? (unknown)."""

    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Selection], NDArray[Any]]
    is_rgb: bool = False
    alpha: int | None = None  # which sample
    conversion: Conversion | None = None
    nodata: float | None = None
    read_mask: Callable[[Window], NDArray[Any]] | None = None
    orientation: int = 1  # as EXIF and TIFF number them
    full_scale: int | None = None
    has_windows: bool = False  # a window can be read without decoding the whole plane
    facts: Facts = field(default_factory=Facts)

    def size(self, axes: str) -> int:
        """Multiply the lengths of the axes that have one of these letters."""
        return math.prod(size for axis, size in zip(self.axes, self.shape, strict=True) if axis in axes)


def at_level(levels: Sequence[_Resolution], wanted: int) -> _Resolution:
    """Choose one of the resolutions of a pyramid, or refuse a level that it lacks."""
    if wanted >= len(levels):
        has = f"levels 0 to {len(levels) - 1}" if len(levels) > 1 else "no pyramid"
        raise InputError(
            f"pyramid level {wanted} was asked for, but the image has {has}. "
            "Lower input.pyramid_level, or leave this file out."
        )
    return levels[wanted]
