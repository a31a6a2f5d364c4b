"""The slices of a stack as one image, for input.volumes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.boxes import Window
from modeseek.core.errors import InputError
from modeseek.core.picture import MAX_WINDOWED_PIXELS, Picture
from modeseek.sources.arrays import with_spacing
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
        slices = self._slices[window[0]]
        for z, plane in enumerate(slices):
            part = read(plane, window[1:])
            if z == 0:
                values = np.empty((len(part.values), len(slices), *part.valid.shape), part.values.dtype)
                valid = np.empty(values.shape[1:], bool)
            values[:, z] = part.values
            valid[z] = part.valid
        return part._replace(values=values, valid=valid, facts=self.facts)


def volumes_of(planes: Iterable[Plane], settings: InputSettings) -> list[Volume]:
    """Join the planes that differ only in z."""
    stacks = defaultdict(list)
    for plane in planes:
        if "z" not in plane.place:
            raise InputError(
                "input.volumes is on, but it is no stack with z. If one of its axes is z, say so with input.axes, "
                'such as "zyx". Otherwise leave it out with input.exclude, or run it without input.volumes.'
            )
        stacks[plane.place.get("page"), plane.place.get("t")].append(plane)
    return [Volume(slices, settings) for slices in stacks.values()]
