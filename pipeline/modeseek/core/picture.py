"""One image in memory, as the readers give it and the engine takes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modeseek.core.boxes import Box
from modeseek.core.description import Calibration, Facts
from modeseek.core.errors import InputError

# In memory, in a file that is decoded whole, and in one that is read by windows.
MAX_PIXELS, MAX_DECODED_PIXELS, MAX_WINDOWED_PIXELS = 2**29, 2**30, 2**35
MAX_CHANNELS = 512
# Programs fill gaps with the end of a float type, often without saying so. That of float32 is often rounded.
_FLOAT32_FILLS = np.array([3.4e38, np.finfo(np.float32).max], np.float64)
# From here on a float64 is a fill. Under it, a sum over MAX_WINDOWED_PIXELS is finite.
_FLOAT64_FILL = np.float64(1e297)


class Picture(NamedTuple):
    values: NDArray[Any]  # (c, y, x), or for a volume (c, z, y, x)
    valid: NDArray[np.bool_]  # (y, x) or (z, y, x)
    channels: tuple[int, ...]  # those that are segmented, in the order asked for
    is_rgb: bool
    full_scale: int | None  # white, where the file says so and its type does not
    facts: Facts
    labels: dict[str, NDArray[Any]] = {}  # (y, x), by role: the other levels that a named set is made from

    @property
    def family(self) -> str:
        """Images can share a value scale if they have the same channels and type. Stores keep this text."""
        color = " RGB" if self.is_rgb else ""
        return f"{len(self.values)} x {self.values.dtype.name}{color}, {list(self.channels)}"

    def cropped(self, box: Box) -> "Picture":
        labels = {role: plane[box.window] for role, plane in self.labels.items()}
        return self._replace(values=self.values[:, *box.window], valid=self.valid[box.window], labels=labels)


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
            "put the axes in the order (y, x, c), or set input.axes."
        )


def is_number(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the floats that are neither NaN, infinite nor a fill value."""
    clear_of_fills = np.float32(3.39e38)
    found = (values < clear_of_fills) & (values > -clear_of_fills)
    if found.all():
        return found
    doubtful = ~found
    sizes = np.abs(values[doubtful])
    is_real = sizes < _FLOAT64_FILL
    for fill in _FLOAT32_FILLS:
        is_real &= np.abs(sizes / fill - 1) > 1e-6  # as written with seven digits
    found[doubtful] = is_real
    return found


def has_data(values: NDArray[Any], channels: Sequence[int], nodata: float | None) -> NDArray[np.bool_]:
    """Where `values` (c, y, x) are numbers in the segmented channels, and not `nodata`."""
    valid = np.ones(values.shape[1:], bool)
    if values.dtype.kind == "f":
        for channel in channels:
            valid &= is_number(values[channel])
    if nodata is not None:
        with np.errstate(over="ignore"):
            marked = values == (values.dtype.type(nodata) if values.dtype.kind == "f" else nodata)
        # 0 or 255 in one band is a real value; -9999 or 3e38 is not.
        valid &= ~(marked.all(axis=0) if 0 <= nodata < 1e30 else marked[list(channels)].any(axis=0))
    return valid


def calibrated(stored: NDArray[Any], calibration: Calibration) -> NDArray[Any]:
    """Turn stored numbers (c, y, x) into the values that they stand for, in the narrowest floats that hold them."""
    values = np.empty(stored.shape, np.result_type(stored.dtype, np.float32))
    for plane, numbers, scale, offset in zip(values, stored, calibration.scale, calibration.offset, strict=True):
        wide = numbers.astype(np.float64)
        if numbers.dtype.kind == "f":
            wide[~is_number(numbers)] = np.nan  # once scaled, a fill value would pass for a real one
        plane[:] = wide * scale + offset
    return values


def plain_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """Contiguous values in native byte order, of a type that Zarr and numba both have."""
    widened = {"b1": np.uint8, "f2": np.float32, "f16": np.float64}.get(values.dtype.str[1:])
    return np.ascontiguousarray(values, widened or values.dtype.newbyteorder("="))
