"""One image from several files, one for each channel."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.boxes import Window
from modeseek.core.description import Calibration, Facts
from modeseek.core.errors import InputError
from modeseek.core.picture import MAX_WINDOWED_PIXELS, check_size
from modeseek.sources.planes import Plane, Stored
from modeseek.sources.regridding import Regridded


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
        check_size(*self._finest.shape, n_channels, np.dtype(float), MAX_WINDOWED_PIXELS)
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
