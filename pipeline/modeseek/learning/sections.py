"""The sections of a labelled volume that a model learns from, since its networks see only planes."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts
from modeseek.core.picture import Picture
from modeseek.evaluation.slices import Profile
from modeseek.evaluation.truth import Labelled, Truth

# Of a volume that is labelled throughout, by axis. Neighbours are much alike, and a side view reads every slice.
_MOST_SECTIONS = (24, 12, 12)
# For so many that hold objects, one that holds none is added. Those show the blur beyond an object's ends.
_OBJECTS_TO_EMPTY = 6
# A side view that needs more shows little but its interpolation.
_MOST_STRETCH = 10


class Section(NamedTuple):
    """The plane at a position along one axis of a volume."""

    axis: int
    position: int
    stretch: tuple[float, float]  # of its rows and columns, so that the objects look round

    def in_volume(self, box: Box) -> Box:
        spans = box.spans
        spans.insert(self.axis, (self.position, self.position + 1))
        return Box.spanning(spans)

    def stretched_shape(self, shape: Shape) -> Shape:
        return tuple(max(round(length * factor), 1) for length, factor in zip(shape, self.stretch, strict=True))

    def stretched(self, raster: Array, *, is_smooth: bool = False) -> Array:
        zoom = np.divide(self.stretched_shape(raster.shape), raster.shape)
        return ndimage.zoom(raster, zoom, order=int(is_smooth), mode="nearest", grid_mode=True)

    def picture_of(self, slab: Picture) -> Picture:
        """Stretch a part of the volume that is one voxel thick."""
        valid = slab.valid.squeeze(self.axis)
        planes = np.where(valid, slab.values.squeeze(1 + self.axis), 0)
        values = np.stack([self.stretched(plane, is_smooth=True) for plane in planes])
        # A value that was blended with a gap is none.
        has_gap = self.stretched((~valid).astype(np.float32), is_smooth=True) > 0
        pixel_size = slab.facts.pixel_size and [min(slab.facts.pixel_size)] * 2
        facts = slab.facts.model_copy(update={"pixel_size": pixel_size})
        return slab._replace(values=values, valid=~has_gap, facts=facts)


class SectionTruth(Truth):
    """A section of a volume's truth, not stretched."""

    def __init__(self, volume: Truth, section: Section) -> None:
        shape = tuple(length for axis, length in enumerate(volume.shape) if axis != section.axis)
        super().__init__(volume.location, volume.meaning, shape)
        self._volume = volume
        self._section = section

    def _read(self, box: Box) -> Labelled:
        slab = self._volume.read(self._section.in_volume(box))
        return Labelled(*(raster.squeeze(self._section.axis) for raster in slab))


def choose_sections(profile: Profile, facts: Facts) -> list[Section]:
    """Only the labelled slices, unless the truth shows whole objects from the side too."""
    along_z, down, across = _stretches(profile, facts)
    if profile.skips_slices or profile.is_numbered_by_slice:
        return [Section(0, z, (down, across)) for z in profile.labelled_slices]
    stretches = [(down, across)]
    if 1 / _MOST_STRETCH <= along_z <= _MOST_STRETCH:
        stretches += [(along_z, across), (along_z, down)]
    return [
        Section(axis, position, stretch)
        for axis, stretch in enumerate(stretches)
        for position in _positions(profile.areas[axis], _MOST_SECTIONS[axis])
    ]


def _stretches(profile: Profile, facts: Facts) -> tuple[float, float, float]:
    """Give a factor for each axis. The finer side of a slice's pixel keeps its size.

    That of z is measured, since the spacing may be unknown and a microscope draws objects out along z. The thinner
    objects are along an axis, the more faces they have across it.
    """
    height, width = facts.pixel_size or (1, 1)
    down, across = height / min(height, width), width / min(height, width)
    n_along_z, n_down, n_across = profile.faces.tolist()
    n_in_slice = math.sqrt(n_down / down * n_across / across)
    return n_along_z / max(n_in_slice, 1), down, across


def _positions(areas: Array, most: int) -> list[int]:
    with_objects = _evenly(np.flatnonzero(areas), most)
    empty = _evenly(np.flatnonzero(areas == 0), math.ceil(len(with_objects) / _OBJECTS_TO_EMPTY))
    return sorted(with_objects + empty)


def _evenly(positions: Array, most: int) -> list[int]:
    count = min(most, positions.size)
    return [int(positions[int((turn + 0.5) * positions.size / count)]) for turn in range(count)]
