"""The sections of a labelled volume that a model learns from, since its networks see only planes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from modeseek.config.model import BUNDLED, Model
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts, ValueScale
from modeseek.core.picture import Picture
from modeseek.core.predictors import InstancePredictor
from modeseek.engine.predict import sizes
from modeseek.engine.predict.instances import changes_of
from modeseek.engine.predict.sections import Haze, mean_across, thickness_at
from modeseek.evaluation.slices import Profile
from modeseek.evaluation.truth import Labelled, Truth

# Of a volume that is labelled throughout, by axis. Neighbours are much alike, and a side view reads every slice.
_MOST_SECTIONS = (24, 12, 12)
# For so many that hold objects, one that holds none is added. Those show the blur beyond an object's ends.
_OBJECTS_TO_EMPTY = 6
# A side view that needs more shows little but its interpolation.
_MOST_STRETCH = 10
_MOST_PROBED = 32  # windows that tell a volume's noise


class Section(NamedTuple):
    """The plane at a position along one axis of a volume."""

    axis: int
    position: int
    stretches: tuple[float, float, float]  # of the volume's axes, so that the objects look round

    def in_volume(self, box: Box) -> Box:
        spans = box.spans
        spans.insert(self.axis, (self.position, self.position + 1))
        return Box.spanning(spans)

    def stretched_shape(self, shape: Shape) -> Shape:
        factors = np.delete(self.stretches, self.axis).tolist()
        return tuple(max(round(length * factor), 1) for length, factor in zip(shape, factors, strict=True))

    def stretched(self, raster: Array, *, is_smooth: bool = False) -> Array:
        zoom = np.divide(self.stretched_shape(raster.shape), raster.shape)
        return ndimage.zoom(raster, zoom, order=int(is_smooth), mode="nearest", grid_mode=True)


class SectionReader:
    """Reads sections as the engine shows them to a network: as means of a few slices, with their haze."""

    def __init__(self, read: Callable[[Box], Picture], shape: Shape, scale: ValueScale, diameter: float) -> None:
        """`diameter` is that of the objects in the stretched sections."""
        self._read = read
        self._shape = shape
        predictor = Model.load(BUNDLED[0]).predictor
        assert isinstance(predictor, InstancePredictor)
        self._zoom = sizes.zoom_for(predictor, diameter)

        windows = sizes.windows_over(Box.of(shape), shape)
        windows = windows[:: math.ceil(len(windows) / _MOST_PROBED)]
        pictures = (read(sizes.slab_behind(window, shape)) for window in windows)
        changes = np.array([changes_of(scale, picture.values, picture.valid) for picture in pictures])
        self._noise_share = sizes.noise_share_of(changes.sum(axis=0))

    def __call__(self, section: Section, box: Box) -> tuple[Picture, Array]:
        """Give a box of a section, stretched, and the haze (c, y, x) in its values."""
        zooms = tuple(self._zoom * factor for factor in section.stretches)
        haze = Haze.of(zooms, self._noise_share)
        margins = [0, 0, 0]
        margins[section.axis] = thickness_at(zooms[section.axis]) // 2
        slab = section.in_volume(box).grown(margins, self._shape)
        covered = slab.grown((haze.reach, 0, 0), self._shape)
        around = self._read(covered)
        own = slab.within(covered)
        thick = around.cropped(own)

        def flattened(values: Array) -> Array:
            means, _ = mean_across(section.axis, values, thick.valid)
            return np.stack([section.stretched(plane, is_smooth=True) for plane in means])

        values = flattened(thick.values)
        values = values if thick.values.dtype.kind == "f" else np.rint(values)
        # A value that was blended with a gap is none.
        is_gap = ~thick.valid.any(axis=section.axis)
        valid = section.stretched(np.asarray(is_gap, np.float32), is_smooth=True) == 0
        pixel_size = thick.facts.pixel_size and [min(thick.facts.pixel_size)] * 2
        facts = thick.facts.model_copy(update={"pixel_size": pixel_size})
        picture = thick._replace(values=values.astype(thick.values.dtype), valid=valid, facts=facts)
        return picture, flattened(haze.within(around.values, around.valid)[:, *own.window]).astype(np.float32)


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
    is_by_slice = profile.skips_slices or profile.is_numbered_by_slice
    has_side_views = not is_by_slice and 1 / _MOST_STRETCH <= along_z <= _MOST_STRETCH
    if not has_side_views:  # then the truth does not tell the objects' depth either
        along_z = facts.voxel_size[0] / min(facts.voxel_size[1:]) if facts.voxel_size else 1
    stretches = along_z, down, across
    if is_by_slice:
        return [Section(0, z, stretches) for z in profile.labelled_slices]
    return [
        Section(axis, position, stretches)
        for axis in range(3 if has_side_views else 1)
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
