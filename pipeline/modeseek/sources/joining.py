"""One image from several files, one for each channel. Coarser bands and masks are read on the pixels of another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.boxes import Window
from modeseek.core.description import Calibration, Facts
from modeseek.core.errors import InputError
from modeseek.core.picture import MAX_WINDOWED_PIXELS, check_size
from modeseek.sources.planes import Plane, Stored

# Pixels are taken to run alike if they stray by less than this share of one over the whole image.
_MOST_SKEW = 0.25


class _Axis(NamedTuple):
    """A place p of the target, counted in pixels from its corner, is `step` times p plus `start` in the source."""

    step: float
    start: float
    n_target: int
    n_source: int

    @property
    def is_covered(self) -> bool:
        """Coarse pixels often end a little short of the fine ones, or beyond them."""
        ends = (self.start, self.start + self.step * self.n_target)
        slack = max(1, abs(self.step))
        return min(ends) > -slack and max(ends) < self.n_source + slack

    def nearest(self, span: slice) -> np.ndarray:
        centres = np.arange(*span.indices(self.n_target)) + 0.5
        # A centre that lies on a border, as where pixels are offset by half, must not be decided by rounding.
        return np.floor(centres * self.step + self.start + 1e-6).astype(np.int64).clip(0, self.n_source - 1)


class Regridded(NamedTuple):
    """Each pixel takes the value that the source has at its centre, so no value is made up."""

    source: Plane
    rows: _Axis
    columns: _Axis

    @classmethod
    def onto(cls, target: Plane, source: Plane) -> Self:
        """Raises an InputError that goes on from the source's name, if the two are not of the same ground."""
        rows, columns = _by_map(target, source) or _by_size(target, source)
        return cls(source, rows, columns)

    def stored(self, window: Window) -> Stored:
        if all(axis == (1, 0, axis.n_source, axis.n_source) for axis in (self.rows, self.columns)):
            return self.source.stored(window)
        rows = self.rows.nearest(window[0])
        columns = self.columns.nearest(window[1])
        top, left = int(rows.min()), int(columns.min())
        part = self.source.stored((slice(top, int(rows.max()) + 1), slice(left, int(columns.max()) + 1)))
        values, valid = (array.take(rows - top, -2).take(columns - left, -1) for array in (part.values, part.valid))
        return part._replace(values=values, valid=valid)


def _by_map(target: Plane, source: Plane) -> tuple[_Axis, _Axis] | None:
    """None unless both have a transform."""
    ours, theirs = target.facts.georeference, source.facts.georeference
    if not (ours and theirs and ours.transform and theirs.transform):
        return None
    remedy = "Warp it to the same grid, as with gdalwarp"
    if ours.epsg and theirs.epsg and ours.epsg != theirs.epsg:
        raise InputError(f"is in EPSG:{theirs.epsg}, but the image in EPSG:{ours.epsg}. {remedy}.")
    to_map, source_to_map = (np.reshape([*each, 0, 0, 1], (3, 3)) for each in (ours.transform, theirs.transform))
    (across, skew_x, left), (skew_y, down, top), _ = np.linalg.solve(source_to_map, to_map).round(9).tolist()
    rows = _Axis(down, top, target.shape[0], source.shape[0])
    columns = _Axis(across, left, target.shape[1], source.shape[1])
    skew = max(abs(skew_x) * target.shape[0], abs(skew_y) * target.shape[1])
    if skew > _MOST_SKEW or not (rows.is_covered and columns.is_covered):
        raise InputError(f"does not cover the image's ground, or is turned against it. {remedy}.")
    return rows, columns


def _by_size(target: Plane, source: Plane) -> tuple[_Axis, _Axis]:
    """With no map, one must be the other divided by a whole number, as after binning."""
    larger, smaller = sorted([target.shape, source.shape], reverse=True)
    factor = round(max(larger) / max(smaller))
    if not all(abs(fine - factor * coarse) < factor for fine, coarse in zip(larger, smaller, strict=True)):
        raise InputError(
            f"has {source.shape[0]} x {source.shape[1]} pixels, but the image {target.shape[0]} x {target.shape[1]} "
            "pixels. It must be of the same size, or smaller by a whole factor."
        )
    step = 1 / factor if larger == target.shape else factor
    return _Axis(step, 0, target.shape[0], source.shape[0]), _Axis(step, 0, target.shape[1], source.shape[1])


def joined_planes(files: Mapping[str, Mapping[str, Plane]], settings: InputSettings) -> Iterator[Plane]:
    """`files` has the planes of each channel's file, by suffix."""
    (first_name, first), *others = files.items()
    for name, planes in others:
        if list(planes) != list(first):
            raise InputError(
                f"the files of its channels {first_name} and {name} have {len(first)} and {len(planes)} planes, or "
                "other kinds of planes. Leave one out with input.exclude, or export them alike."
            )
    return (JoinedPlane({name: planes[suffix] for name, planes in files.items()}, settings) for suffix in first)


class JoinedPlane(Plane):
    """The planes of several files, on the pixels of the finest."""

    def __init__(self, members: Mapping[str, Plane], settings: InputSettings) -> None:
        self._members = members
        self._finest = max(members.values(), key=lambda member: math.prod(member.shape))
        self._regridded = []
        for name, member in members.items():
            try:
                self._regridded.append(Regridded.onto(self._finest, member))
            except InputError as error:
                raise InputError(f"its channel {name} {error}") from None
        n_channels = sum(member.n_channels for member in members.values())
        check_size(self._finest.shape[0], self._finest.shape[1], n_channels, np.dtype(float), MAX_WINDOWED_PIXELS)
        super().__init__(self._finest.shape, n_channels, self._finest.place, settings)

    @property
    def coords(self) -> dict[str, Any]:
        return self._finest.coords

    @cached_property
    def facts(self) -> Facts:
        names = []
        for name, member in self._members.items():
            own_names = member.facts.channel_names or range(member.n_channels)
            names += [name] if member.n_channels == 1 else [f"{name}_{own}" for own in own_names]
        calibration = self._joined([member.facts.calibration for member in self._members.values()])
        return self._finest.facts.model_copy(update={"channel_names": names, "calibration": calibration})

    @property
    def has_windows(self) -> bool:
        return all(member.has_windows for member in self._members.values())

    def stored(self, window: Window) -> Stored:
        parts = [member.stored(window) for member in self._regridded]
        part_of_channel = [part for part in parts for _ in part.values]
        # As in one file, a channel that is not segmented has no say in which pixels are valid.
        valid = np.logical_and.reduce([part_of_channel[channel].valid for channel in self.channels])
        values = np.concatenate([part.values for part in parts])
        return Stored(values, valid, False, None, self._joined([part.calibration for part in parts]))

    def _joined(self, calibrations: Sequence[Calibration | None]) -> Calibration | None:
        scale: list[float] = []
        offset: list[float] = []
        units: list[str] = []
        for calibration, member in zip(calibrations, self._members.values(), strict=True):
            scale += calibration.scale if calibration else [1] * member.n_channels
            offset += calibration.offset if calibration else [0] * member.n_channels
            units += (calibration and calibration.units) or [""] * member.n_channels
        return Calibration.stated(scale, offset, units)
