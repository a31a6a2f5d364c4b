"""One image in memory, as the readers give it and the engine takes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modeseek.config import InputSettings
from modeseek.errors import InputError, some

# In memory, in a file that is decoded whole, and in one that is read by windows.
MAX_PIXELS, MAX_DECODED_PIXELS, MAX_WINDOWED_PIXELS = 2**29, 2**30, 2**35
MAX_CHANNELS = 512


class Picture(NamedTuple):
    values: NDArray[Any]  # (c, y, x)
    valid: NDArray[np.bool_]  # (y, x)
    channels: tuple[int, ...]  # those that are segmented
    is_rgb: bool
    full_scale: int | None  # white, where the file says so and its type does not
    facts: dict[str, Any]  # plain JSON that is kept with the result: channel names, pixel size, georeference


def check_size(height: int, width: int, n_channels: int, dtype: np.dtype[Any], most: int = MAX_PIXELS) -> None:
    """Refuse, from a header alone, what cannot be segmented."""
    if dtype.kind not in "biuf":
        raise InputError(f"the values are of type {dtype}, not real numbers. Convert them, or leave this image out.")
    if 0 in (height, width, n_channels):
        raise InputError(f"the image is empty ({height} x {width}, {n_channels} channels). Leave it out.")
    if height * width > most:
        remedy = "Save it as tiled TIFF" if most < MAX_WINDOWED_PIXELS else "Set input.pyramid_level"
        raise InputError(f"{height:,} x {width:,} pixels are past the limit of {most:,}. {remedy}, or crop it.")
    if n_channels > MAX_CHANNELS:
        raise InputError(
            f"{n_channels:,} channels are past the limit of {MAX_CHANNELS}. If that axis is not channels, "
            "put the axes in the order (y, x, c), or for a file set input.axes."
        )


def chosen_channels(settings: InputSettings, n_channels: int, names: Sequence[str] = ()) -> tuple[int, ...]:
    lowered = [name.lower() for name in names]
    chosen = set()
    for wanted in settings.channels or range(n_channels):
        number = lowered.index(wanted.lower()) if isinstance(wanted, str) and wanted.lower() in lowered else wanted
        if isinstance(number, str) or number >= n_channels:
            raise InputError(
                f"channel {wanted!r} was asked for, but the image has {n_channels} "
                f"({some(names, 20) or f'0 to {n_channels - 1}'}). Change input.channels, or leave this image out."
            )
        chosen.add(number)
    return tuple(sorted(chosen))


def has_data(values: NDArray[Any], channels: Sequence[int], nodata: float | None) -> NDArray[np.bool_]:
    """Where `values` (c, y, x) are finite in the segmented channels, and not `nodata`."""
    valid = np.ones(values.shape[1:], bool)
    if values.dtype.kind == "f":
        for channel in channels:
            valid &= np.isfinite(values[channel])
    if nodata is not None:
        with np.errstate(over="ignore"):
            marked = values == (values.dtype.type(nodata) if values.dtype.kind == "f" else nodata)
        # 0 or 255 in one band is a real value; -9999 or 3e38 is not.
        valid &= ~(marked.all(axis=0) if 0 <= nodata < 1e30 else marked[list(channels)].any(axis=0))
    return valid


def plain_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """Contiguous values in native byte order, of a type that Zarr and numba both have."""
    widened = {"b1": np.uint8, "f2": np.float32, "f16": np.float64}.get(values.dtype.str[1:])
    return np.ascontiguousarray(values, widened or values.dtype.newbyteorder("="))


def from_array(array: Any, settings: InputSettings, mask: Any = None) -> Picture:
    """A picture from (y, x) or (y, x, c) values. A DataArray with dims y and x may have any order."""
    dims, names = getattr(array, "dims", ()), []
    if {"y", "x"} <= set(dims):
        array = array.transpose("y", "x", ...)
        if array.ndim == 3 and array.dims[2] in array.coords and array[array.dims[2]].dtype.kind in "OUT":
            names = [str(name) for name in array[array.dims[2]].values]
    if getattr(array, "mode", None) in ("P", "PA", "LA", "RGBA", "CMYK", "LAB", "YCbCr"):
        raise InputError(f"This is a Pillow image of mode {array.mode}. Pass image.convert('RGB'), with alpha as mask.")
    array = array if hasattr(array, "dtype") else np.asarray(array)
    if array.ndim not in (2, 3):
        raise InputError(f"An image has the shape (y, x) or (y, x, c), not {array.shape}. Pass one plane at a time.")
    height, width, n_channels = (*array.shape, 1)[:3]
    check_size(height, width, n_channels, array.dtype)
    values = plain_numbers(np.moveaxis(np.atleast_3d(np.asarray(array)), 2, 0))
    channels = chosen_channels(settings, n_channels, names)
    valid = has_data(values, channels, settings.nodata)
    if np.ma.isMaskedArray(array):
        valid &= ~np.atleast_3d(np.ma.getmaskarray(array))[..., list(channels)].any(axis=2)
    if mask is not None:
        if np.shape(mask) != valid.shape:
            raise InputError(f"The mask has the shape {np.shape(mask)}, but the image {valid.shape}. Make them equal.")
        valid &= np.asarray(mask) != 0
    return Picture(values, valid, channels, n_channels == 3, None, {"channel_names": names} if names else {})
