"""The slices of a stack as one image, for input.volumes. They are the planes of one file, or a file each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.boxes import Box, Window
from modeseek.core.errors import InputError
from modeseek.core.picture import MAX_WINDOWED_PIXELS, Picture
from modeseek.sources.arrays import with_spacing
from modeseek.sources.mosaics import Header, MemberReader
from modeseek.sources.planes import Plane


class Volume(Plane):
    """Its shape is (z, y, x). It has windows even if its slices have none, since each slice is read by itself."""

    has_windows = True

    def __init__(self, slices: Sequence[Plane], settings: InputSettings) -> None:
        first = slices[0]
        if len({(each.shape, each.n_channels, each.sample_type) for each in slices}) > 1:
            raise InputError("its slices differ in size or type, so they are no volume. Set input.volumes = false.")
        if len(slices) * first.shape[0] * first.shape[1] > MAX_WINDOWED_PIXELS:
            raise InputError(f"it has more than {MAX_WINDOWED_PIXELS:,} voxels. Set input.pyramid_level, or crop it.")
        self._slices = slices
        self.facts = with_spacing(first.facts, settings)
        self.sample_type = first.sample_type
        place = {name: number for name, number in first.place.items() if name != "z"}
        super().__init__((len(slices), *first.shape), first.n_channels, place, settings)

    @property
    def coords(self) -> dict[str, Any]:
        """Those that hold for the whole stack."""
        last = self._slices[-1].coords
        return {name: value for name, value in self._slices[0].coords.items() if last.get(name) == value}

    def stored(self, window: Window) -> Picture:
        return self.stacked(lambda plane, part: plane.stored(part), window)

    def stacked(self, read: Callable[[Plane, Window], Picture], window: Window) -> Picture:
        """Put together what `read` gives for each slice in a window. Only one slice is ever held twice."""
        along_z: slice = window[0]
        slices = self._slices[along_z]
        for z, plane in enumerate(slices):
            part = read(plane, window[1:])
            if z == 0:
                values = np.empty((len(part.values), len(slices), *part.valid.shape), part.values.dtype)
                valid = np.empty(values.shape[1:], bool)
            values[:, z] = part.values
            valid[z] = part.valid
        return part._replace(values=values, valid=valid, facts=self.facts)


class _FileSlice(Plane):
    """A slice in a file of its own. That is open only while it is read, so a volume may have any number of them."""

    has_windows = False

    def __init__(
        self, header: Header, z: int, read: Callable[[Sequence[int], Window], Picture], settings: InputSettings
    ) -> None:
        self._header = header
        self._read = read
        # One slice cannot tell in which direction the others lie in a patient.
        self.facts = header.facts.model_copy(update={"voxel_to_patient": None})
        self.sample_type = header.sample_type
        super().__init__(header.shape, header.n_channels, header.place | {"z": z}, settings)

    @property
    def coords(self) -> dict[str, Any]:
        return self._header.coords | self.place

    def read(self, window: Window | None = None) -> Picture:
        return self.stored(window or Box.of(self.shape).window)

    def stored(self, window: Window) -> Picture:
        """As in a mosaic, the file has applied its mask, the user's no-data value and the calibration."""
        return self._read(self.channels, window)


def file_slices(files: Iterable[Mapping[str, Header]], read: MemberReader, settings: InputSettings) -> Iterator[Plane]:
    """`files` has the planes of each, by suffix, in order of z. Errors go on from the name of the first."""
    for z, planes in enumerate(files):
        header = next(iter(planes.values()))
        if "z" in header.place:
            raise InputError(
                f"{header.location} is a stack with z by itself, or its header joins the slices already. "
                "Take {z} out of input.pattern, or give that field or the list's column another name."
            )
        traits = _traits_of(planes)
        if z == 0:
            usual = traits
        for name, own in traits.items():
            if own != usual[name]:
                raise InputError(
                    f"its slice {header.location} has the {name} {own}, not {usual[name]}, so they are no volume. "
                    "Export them alike, or leave this volume out with input.exclude."
                )
        yield from (_FileSlice(each, z, partial(read, z, suffix), settings) for suffix, each in planes.items())


def _traits_of(planes: Mapping[str, Header]) -> dict[str, Any]:
    """What the files of one volume must share."""
    header = next(iter(planes.values()))
    facts = header.facts
    return {
        "planes": [suffix or "one plane" for suffix in planes],
        "shape": header.shape,
        "type": header.sample_type,
        "channels": (facts.channel_names if header.n_channels > 1 else None) or header.n_channels,
        "calibration": facts.calibration,
        "pixel size": facts.pixel_size and " x ".join(f"{side:.4g} {facts.unit}" for side in facts.pixel_size),
    }


def volumes_of(planes: Iterable[Plane], settings: InputSettings) -> list[Volume]:
    """Join the planes that differ only in z."""
    stacks = defaultdict(list)
    for plane in planes:
        if "z" not in plane.place:
            raise InputError(
                "input.volumes is on, but it is no stack with z. If one of its axes is z, say so with input.axes, "
                'such as "zyx". If it is one slice, give {z} in input.pattern or a column z in a list: files that '
                "differ in no other coordinate are then joined, if each has its own z. "
                "Otherwise leave it out with input.exclude, or run it without input.volumes."
            )
        stacks[plane.place.get("page"), plane.place.get("t")].append(plane)
    return [Volume(slices, settings) for slices in stacks.values()]
