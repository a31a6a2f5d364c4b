"""An array or a DataArray as an image, and the rules on axes and channels that files share with it."""

import logging
from collections.abc import Hashable, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modeseek.config import InputSettings
from modeseek.core.description import Facts
from modeseek.core.errors import InputError, some
from modeseek.core.locations import printable
from modeseek.core.picture import Picture, calibrated, check_size, has_data, plain_numbers
from modeseek.core.units import converted, symbol_of
from modeseek.sources.formats.grids.data_arrays import AXIS_OF_DIM, Coding, facts_of
from modeseek.sources.formats.grids.place import z_step_of
from modeseek.sources.formats.series import STACK_AXES

log = logging.getLogger("modeseek")

# In an array, a dim with an unknown name is taken for y, x or c, so more names must be known as stacks.
_AXIS_OF_DIM = AXIS_OF_DIM | {"depth": "z", "slice": "z", "frame": "t"}


def chosen_channels(settings: InputSettings, n_channels: int, names: Sequence[str] = ()) -> tuple[int, ...]:
    """Give the numbers of the channels to segment, in the order asked for. One that is named twice counts once."""
    lowered = [name.lower() for name in names]
    chosen = []
    for wanted in settings.channels or range(n_channels):
        number = wanted
        if isinstance(wanted, str) and wanted.lower() in lowered:
            number = lowered.index(wanted.lower())
        if isinstance(number, str) or number >= n_channels:
            raise InputError(
                f"channel {wanted!r} was asked for, but the image has {n_channels} "
                f"({some(names, 20) or f'0 to {n_channels - 1}'}). Change input.channels, or leave this image out."
            )
        if number not in chosen:
            chosen.append(number)
    return tuple(chosen)


def with_spacing(facts: Facts, settings: InputSettings) -> Facts:
    """Add input.spacing, unless the source gives the size of a voxel itself. It is that of a pyramid's finest level."""
    if settings.spacing is None:
        return facts
    depth, height, width = settings.spacing
    down, across = facts.downsample or (1, 1)
    pixel_size = [height * down, width * across]
    if facts.voxel_size:
        given = [converted(side, settings.spacing_unit, facts.unit) or 0 for side in (depth, *pixel_size)]
        if not np.allclose(given, facts.voxel_size, rtol=0.01, atol=0):
            stated = " x ".join(f"{side:.4g}" for side in facts.voxel_size)
            log.warning(f"A volume states voxels of {stated} {facts.unit}, so input.spacing does not count for it.")
        return facts
    return facts.model_copy(
        update={"z_step": depth, "pixel_size": pixel_size, "unit": symbol_of(settings.spacing_unit)}
    )


def array_facts(array: Any, axes: str, settings: InputSettings) -> tuple[Facts, Coding]:
    """Read what a DataArray says beside its values, and for a volume the distance between its slices."""
    facts, coding = facts_of(array, axes)
    if not settings.volumes:
        return facts, coding
    z_step = z_step_of(array, array.dims[axes.index("z")], facts.unit)
    return facts.model_copy(update={"z_step": z_step}), coding


def _stack_axes(settings: InputSettings) -> set[str]:
    """The axes along which there are several images."""
    return set(STACK_AXES) - {"z"} if settings.volumes else set(STACK_AXES)


class ArrayLayout(NamedTuple):
    """Where the one image lies in an array."""

    axes: str  # a letter for each axis, as in input.axes
    selection: tuple[int | slice, ...]  # takes the image out of any stack axes

    def upright(self, array: Any) -> NDArray[Any]:
        """Read the image as (c, y, x), or a volume as (c, z, y, x)."""
        kept = [axis for axis, part in zip(self.axes, self.selection, strict=True) if isinstance(part, slice)]
        image = np.asarray(array[self.selection]).transpose([kept.index(axis) for axis in "czyx" if axis in kept])
        return image if "c" in kept else image[np.newaxis]


def array_layout(array: Any, settings: InputSettings) -> ArrayLayout:
    """Find the image in an array or a DataArray, or refuse it. No value is read."""
    shape = tuple(array.shape)
    dims = getattr(array, "dims", ())
    axes = settings.axes or (_axes_of_volume(shape, dims) if settings.volumes else _own_axes(shape, dims))
    if settings.volumes and "z" not in axes:
        raise InputError(f'input.volumes is on, but the axes "{axes}" have no z. Name one so, as in "zyx".')
    if len(axes) != len(shape):
        raise InputError(
            f'input.axes is "{axes}", but an image of this array has the shape {shape}. '
            "Give one letter for each of those axes, or leave input.axes out."
        )
    sizes = dict(zip(axes, shape, strict=True))
    stacks = _stack_axes(settings)
    selection = tuple(_chosen_plane(axis, sizes[axis], settings) if axis in stacks else np.s_[:] for axis in axes)
    n_rows = sizes["y"] * (sizes["z"] if settings.volumes else 1)
    check_size(n_rows, sizes["x"], sizes.get("c", 1), array.dtype)
    return ArrayLayout(axes, selection)


def stack_dims(dims: Sequence[Hashable], settings: InputSettings) -> dict[Hashable, str]:
    """Find the dims along which a DataArray holds several images, each with its letter."""
    stacks = _stack_axes(settings)
    if settings.axes and len(settings.axes) == len(dims):
        return {dim: axis for dim, axis in zip(dims, settings.axes, strict=True) if axis in stacks}
    if settings.axes or len(dims) <= 2:
        return {}
    named = {dim: _AXIS_OF_DIM.get(str(dim).lower()) for dim in dims}
    unknown = [dim for dim in dims if named[dim] is None]
    n_unclaimed = len(set("zyxc" if settings.volumes else "yxc") - set(named.values()))
    named |= dict.fromkeys(unknown[: max(len(unknown) - n_unclaimed, 0)], "p")
    return {dim: axis for dim, axis in named.items() if axis and axis in stacks}


def _axes_of_volume(shape: tuple[int, ...], dims: Sequence[Hashable]) -> str:
    """Give each axis a letter by its name. The others are z, y, x and c, in that order."""
    named = [_AXIS_OF_DIM.get(str(dim).lower()) for dim in dims] or [None] * len(shape)
    unclaimed = (axis for axis in "zyxc" if axis not in named)
    axes = "".join(axis or next(unclaimed, "?") for axis in named)
    is_whole = set("zyx") <= set(axes) and "?" not in axes and len(set(axes)) == len(axes)
    # Without names, only its length tells whether the last axis is x or the channels.
    has_channels_last = shape[-1] == min(shape) if len(shape) == 4 else is_whole and shape[-1] <= 4
    if not is_whole or (not any(named) and has_channels_last != ("c" in axes)):
        raise InputError(
            f"A volume has the shape (z, y, x) or (z, y, x, c), but this array has the shape {shape}. "
            'Set input.axes, such as "zyx" or "czyx", or leave input.volumes out.'
        )
    return axes


def _own_axes(shape: tuple[int, ...], dims: Sequence[Hashable]) -> str:
    """Give each axis a letter by its name. The others are y, x and c, in that order."""
    named = [_AXIS_OF_DIM.get(str(dim).lower()) for dim in dims] or [None] * len(shape)
    if not any(named) and len(shape) == 3 and shape[0] <= 4 and min(shape[1:]) > 16:
        raise InputError(
            f"The array has the shape {shape}, which as (y, x, c) is a thin strip with {shape[2]} channels. "
            'Set input.axes to "cyx" if the channels come first, "zyx" for slices, or "yxc" if it is a strip.'
        )
    unclaimed = (axis for axis in "yxc" if axis not in named)
    axes = "".join(axis or next(unclaimed, "?") for axis in named)
    if {"y", "x"} <= set(axes) and "?" not in axes and len(set(axes)) == len(axes):
        return axes
    if len(shape) == 2:  # a section such as (z, x) or (time, x)
        return "yx"
    described = f"dims {dict(zip(dims, shape, strict=True))}" if dims else f"shape {shape}"
    raise InputError(
        f"An image has the shape (y, x) or (y, x, c), but this array has the {described}. "
        "Pass one plane at a time, or set input.axes."
    )


def _chosen_plane(axis: str, size: int, settings: InputSettings) -> int:
    """Find the one plane to take along a stack axis: its only entry, or the one that the settings choose."""
    if size == 1:
        return 0
    name = STACK_AXES[axis]
    wanted = {number for number in getattr(settings, name) or range(size) if number < size}
    if len(wanted) != 1:
        raise InputError(
            f"The array has {size} planes along {name}, and each is an image of its own. "
            f"Choose one of them with input.{name}, or give the DataArray to run, which takes them all. "
            "If they are channels, name the dim c, or give it the letter c in input.axes."
        )
    return wanted.pop()


def from_array(array: Any, settings: InputSettings, mask: Any = None) -> Picture:
    """Make a picture of the image that `array_layout` finds. `mask` is True where its pixels are valid."""
    if isinstance(array, str | PathLike):
        raise InputError(f"{printable(str(array))} is a path, and no array. Give it to modeseek.run, or read it first.")
    if getattr(array, "mode", None) in ("P", "PA", "LA", "RGBA", "CMYK", "LAB", "YCbCr"):
        raise InputError(f"This is a Pillow image of mode {array.mode}. Pass image.convert('RGB'), with alpha as mask.")
    array = array if hasattr(array, "dtype") else np.asarray(array)
    layout = array_layout(array, settings)
    dim_of = dict(zip(layout.axes, array.dims, strict=True)) if hasattr(array, "dims") else {}
    facts, coding = array_facts(array, layout.axes, settings) if dim_of else (Facts(), Coding())
    values = plain_numbers(coding.numbers(layout.upright(array)))
    channels = chosen_channels(settings, len(values), facts.channel_names or ())
    valid = has_data(values, channels, settings.nodata)
    if coding.nodata is not None:
        valid &= has_data(values, channels, coding.nodata)
    if np.ma.isMaskedArray(array):
        valid &= ~layout.upright(np.ma.getmaskarray(array))[list(channels)].any(axis=0)
    if mask is not None:
        upright_dims = [dim_of.get(axis) for axis in "zyx"[-valid.ndim :]]
        if set(getattr(mask, "dims", ())) == set(upright_dims):
            mask = mask.transpose(*upright_dims)
        if np.shape(mask) != valid.shape:
            raise InputError(f"The mask has the shape {np.shape(mask)}, but the image {valid.shape}. Make them equal.")
        valid &= np.asarray(mask) != 0
    if coding.calibration and not coding.is_calibrated:
        values = calibrated(values, coding.calibration)
    return Picture(values, valid, channels, len(values) == 3, None, with_spacing(facts, settings))
