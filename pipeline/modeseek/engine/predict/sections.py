"""A model of planes on a volume: its maps on the sections across each axis, combined, and followed in 3-D.

A section gives the two parts of the shift that lie in it, so each part is the mean of two kinds of section
(Stringer et al., 2021). The other maps are the means of all three.

As in a plane, the network works on the cells of a lattice that is fixed to the volume. The combined maps are rounded
to bytes, which blocks read from each other. So all later steps are exact, whichever block takes them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Frame
from modeseek.core.predictors import PixelNetworks
from modeseek.engine.compiler.threads import side_by_side
from modeseek.engine.predict import shifts
from modeseek.engine.predict.leaves import N_MAPS, Mapped
from modeseek.engine.predict.resampling import Taps

Entry = TypeVar("Entry")
# Reads some boxes of the volume, and gives what serves each as one plane across an axis, as `shifts.Read` does.
Reader = Callable[[Sequence[Box]], Callable[[Box, int], tuple[Array, Array]]]
Zooms = tuple[float, ...]  # the network's pixels to a voxel, along z, y and x

# In voxels: the side of a cell, which divides that of a usual block, and the most that is seen or followed around it.
_CELL = 256
REACH = 96
HALO = _CELL * 5 // 4 + 2 * REACH
# In the network's pixels: neighbouring slices are averaged into one section, for as long as that is no thicker.
_THICKEST = 4.5
# A voxel is in the foreground from this mean chance on. Sections that graze an object miss it, so it is low.
_FOREGROUND_CHANCE = 0.35
# The choice is less sure of means than of the maps that it was fitted to, so this share of its least chance will do.
SHARE_OF_LEAST_CHANCE = 0.75
# What 1 is as a byte, for each map and then for the three parts of the shift.
_UNITS = np.array([127, 127, 16, 64, 32, 64, 64, 64, 64, 64], np.float32).reshape(-1, 1, 1, 1)
# In the network's pixels: the sigma along z over which the light of other slices is taken to spread.
_HAZE_SIGMA = 4.0
# At most this share of that light is taken away. That strengthens noise, so a volume of which noise makes the second
# share keeps it all.
_MOST_HAZE_TAKEN, _NOISIEST = 0.7, 0.4


class Haze(NamedTuple):
    """The light from objects out of focus, which makes them seem longer along z than they are, and fuses them."""

    sigma: float  # in slices
    share: float  # that is taken away

    @classmethod
    def of(cls, zooms: Zooms, noise_share: float) -> Self:
        share = min(max(1 - noise_share / _NOISIEST, 0), _MOST_HAZE_TAKEN)
        return cls(min(_HAZE_SIGMA / zooms[0], REACH / 4), share)

    @property
    def reach(self) -> int:
        return math.ceil(2 * self.sigma)

    def within(self, values: Array, valid: Array) -> Array:
        """Give what is to be taken from values (c, z, y, x). It is right but for `reach` slices at each cut end."""
        precision = np.result_type(values.dtype, np.float32)
        blur = partial(
            ndimage.gaussian_filter1d, sigma=self.sigma, axis=-3, output=precision, mode="nearest", radius=self.reach
        )
        if valid.all():  # the same to the last bit as below, for less work
            return blur(values) * (self.share / blur(np.ones((len(valid), 1, 1), bool)))
        return blur(np.where(valid, values, 0)) * (self.share / np.maximum(blur(valid), 1e-6))


class Look(NamedTuple):
    """How a model sees one volume."""

    networks: PixelNetworks
    zooms: Zooms
    is_inverted: bool


def thickness_at(zoom: float) -> int:
    """Give how many slices make one section, across an axis that is seen at this zoom."""
    return min(max(int(_THICKEST / zoom), 1), REACH // 2)


def mean_across(axis: int, values: Array, valid: Array) -> tuple[Array, Array]:
    """Make one plane (c, y, x) of some slices, from their valid voxels."""
    counts = valid.sum(axis=axis)
    sums = np.zeros((len(values), *counts.shape))
    for planes, has_data in zip(np.moveaxis(values, 1 + axis, 0), np.moveaxis(valid, axis, 0), strict=True):
        np.add(sums, planes, out=sums, where=has_data)  # slice by slice, so that it rounds alike in any array
    return sums / np.maximum(counts, 1), counts > 0


def combined_maps(reader: Reader, frame: Frame, look: Look) -> Array:
    """Give the maps and the shift (N_MAPS + 3, z, y, x) of a block's own box, as bytes."""
    total = np.zeros((N_MAPS + 3, *frame.box.shape), np.float32)
    for axis in range(3):
        in_plane = [other for other in range(3) if other != axis]
        spans = [shifts.lattice_spans(frame.box.window[other], frame.image_shape[other], _CELL) for other in in_plane]
        spans.insert(axis, [frame.box.spans[axis]])
        for cell in map(Box.spanning, product(*spans)):
            part = total[:, *cell.overlap(frame.box).within(frame.box).window]
            slices = zip(np.moveaxis(part, 1 + axis, 0), _maps_across(axis, cell, reader, frame, look), strict=True)
            for sums, maps in slices:
                sums[:N_MAPS] += maps[:N_MAPS]
                sums[N_MAPS + in_plane[0]] += maps[shifts.DOWN]
                sums[N_MAPS + in_plane[1]] += maps[shifts.ACROSS]
    total[:N_MAPS] *= _UNITS[:N_MAPS] / 3
    total[N_MAPS:] *= _UNITS[N_MAPS:] / 2
    return np.rint(total, out=total).clip(-127, 127, out=total).astype(np.int8)


def _maps_across(axis: int, cell: Box, reader: Reader, frame: Frame, look: Look) -> Iterator[Array]:
    """Yield the maps of each slice across an axis, as far as a cell and the block share it."""
    shape = frame.image_shape
    thickness = thickness_at(look.zooms[axis])
    between = Taps.of(cell.window[axis], thickness, math.ceil(shape[axis] / thickness))
    window = cell.grown([min(math.ceil(shifts.MARGIN / zoom), REACH) for zoom in look.zooms], shape)
    firsts = range(between.span.start * thickness, between.span.stop * thickness, thickness)
    slabs = [window.along(axis, first, min(first + thickness, shape[axis])) for first in firsts]
    read = reader(slabs)
    wanted = Box.spanning(_without(axis, cell.overlap(frame.box).within(window).spans))
    down, across = _without(axis, look.zooms)

    def maps_of(slab: Box) -> Array:
        values, valid = read(slab, axis)
        if not valid.any():
            return np.zeros((N_MAPS + 2, *wanted.shape), np.float32)
        return shifts.maps_within(wanted, values, valid, look.networks, (down, across), look.is_inverted)

    sections = side_by_side(maps_of, slabs)
    for (before, after), weights in zip(between.places.T - between.span.start, between.weights.T, strict=True):
        yield sections[before] * weights[0] + sections[after] * weights[1] if weights[1] else sections[before]


def _without(axis: int, by_axis: Sequence[Entry]) -> list[Entry]:
    return [*by_axis[:axis], *by_axis[axis + 1 :]]


def mapped(read_maps: Callable[[Box], Array], read_valid: Callable[[Box], Array], frame: Frame, zooms: Zooms) -> Mapped:
    """Follow the combined shift to its modes, and link the voxels of a block."""
    # A step is one of the network's pixels. In quarters of a voxel, times a byte's shift, positions are exact.
    steps = np.clip(np.rint(4 / np.array(zooms)) / 4, 0.25, REACH // (2 * shifts.N_STEPS))
    longest_paths = np.ceil(steps * 2 * shifts.N_STEPS).astype(int).tolist()  # a byte's shift is under 2
    covered = frame.box.grown(shifts.AROUND, frame.image_shape)
    reached = covered.grown([length + 1 for length in longest_paths], frame.image_shape)
    own = covered.within(reached).window

    as_bytes = read_maps(reached)
    valid = read_valid(reached)
    is_foreground = (as_bytes[shifts.FOREGROUND] > _FOREGROUND_CHANCE * _UNITS[shifts.FOREGROUND]) & valid
    in_voxels = as_bytes[N_MAPS:] * (steps.reshape(3, 1, 1, 1) / _UNITS[N_MAPS:]).astype(np.float32)
    is_core = shifts.arrivals_of(in_voxels, is_foreground)[own] > shifts.CORE_ARRIVALS
    del in_voxels

    maps = as_bytes[:, *own] / _UNITS
    ringed = frame.ringed.within(covered)
    links = shifts.links_along(maps[N_MAPS:], is_foreground[own], is_core, ringed)
    return Mapped(maps[:N_MAPS], covered, valid[own][ringed.window], is_foreground[own][ringed.window], links)
