"""A DataArray as our facts and as a series: its no-data, scale, offset and bands, whoever made it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modeseek.core.description import Calibration, Facts
from modeseek.core.errors import InputError
from modeseek.core.locations import printable
from modeseek.core.metrics import coordinate_name
from modeseek.sources.formats.grids.place import place_facts
from modeseek.sources.formats.series import STACK_AXES, Index, Series, looks_channels_last

_FILL_NAMES = ("_FillValue", "missing_value", "nodata", "nodatavals")
_DIM_NAMES = {
    "y": ("y", "lat", "latitude"),
    "x": ("x", "lon", "longitude"),
    "c": ("c", "channel", "channels", "band", "rgb"),
    "z": ("z",),
    "t": ("t", "time"),
    "p": ("page", "plane", "image"),
}
AXIS_OF_DIM = {name: axis for axis, names in _DIM_NAMES.items() for name in names}
# In a file, one of these holds the channels, unless another dim does. "variable" is of xarray's to_dataarray.
_OTHER_CHANNEL_DIMS = ("bands", "wavelength", "wavelengths", "variable")
# CF's standard names of coordinates.
_AXIS_OF_STANDARD_NAME = {
    "time": "t",
    **dict.fromkeys(["latitude", "grid_latitude", "projection_y_coordinate"], "y"),
    **dict.fromkeys(["longitude", "grid_longitude", "projection_x_coordinate"], "x"),
}


class Coding(NamedTuple):
    """How the numbers that an array holds now stand for its values."""

    fills: tuple[float, ...] = ()
    calibration: Calibration | None = None
    is_calibrated: bool = False  # xarray has applied the calibration already
    unsigned: np.dtype[Any] | None = None  # the true type, where a format without it holds its bits as signed
    valid_range: tuple[float, float] | None = None  # numbers beyond it are fills too

    @property
    def nodata(self) -> float | None:
        return self.fills[0] if self.fills else None

    def numbers(self, held: NDArray[Any]) -> NDArray[Any]:
        """Give the numbers in their true type, with `nodata` in place of every other fill value."""
        numbers = held if self.unsigned is None else held.astype(self.unsigned)
        if self.valid_range:
            lowest, highest = self.valid_range
            fill = np.array(np.nan if self.nodata is None else self.nodata, numbers.dtype)
            numbers = np.where((numbers < lowest) | (numbers > highest), fill, numbers)
        if len(self.fills) < 2:
            return numbers
        fills = np.array(self.fills, numbers.dtype)
        return np.where(np.isin(numbers, fills[1:]), fills[0], numbers)


def _coding_of(array: Any, channel_dim: Hashable | None) -> Coding:
    """Read CF's and rioxarray's attributes. As xarray applies one, it moves it from `attrs` to `encoding`."""
    is_unsigned = array.dtype.kind == "i" and str(array.attrs.get("_Unsigned")).lower() == "true"
    unsigned = np.dtype(f"u{array.dtype.itemsize}") if is_unsigned else None
    applied = _calibration_in(array.encoding, array, channel_dim)
    valid_range = _valid_range(array, applied)
    if applied:
        # The fills that xarray knows are NaN by now. Any other went through the same steps as the values.
        fills = _fills_in(array.attrs) * applied.scale[0] + applied.offset[0]
        return Coding(_possible(fills, array.dtype), applied, is_calibrated=True, valid_range=valid_range)
    fills = np.concatenate([_fills_in(array.attrs), _fills_in(array.encoding)])
    if unsigned is not None:
        fills %= 2 ** (8 * unsigned.itemsize)
    dtype = array.dtype if unsigned is None else unsigned
    possible = _possible(fills, dtype)
    if valid_range and not possible and dtype.kind in "iu":  # some number has to stand for those beyond the range
        limits = np.iinfo(dtype)
        possible = tuple(limit for limit in (limits.min, limits.max) if not valid_range[0] < limit < valid_range[1])
        valid_range = valid_range if possible else None
    calibration = _calibration_in(array.attrs, array, channel_dim)
    return Coding(possible, calibration, unsigned=unsigned, valid_range=valid_range)


def _valid_range(array: Any, applied: Calibration | None) -> tuple[float, float] | None:
    """Read CF's limits of stored whole numbers, widened by half a step and scaled as the array's numbers are.

    Those of floats are not trusted: they outlive unpacking and arithmetic, and would then hide true values.
    """
    if array.attrs.keys().isdisjoint({"valid_range", "valid_min", "valid_max"}):
        return None
    stored = np.dtype(array.encoding.get("dtype", array.dtype))
    if stored.kind not in "iu":
        return None
    is_unsigned = "true" in (str(each.get("_Unsigned")).lower() for each in (array.attrs, array.encoding))
    limits = np.iinfo(f"u{stored.itemsize}" if is_unsigned else stored)
    one_by_one = [array.attrs.get("valid_min", limits.min), array.attrs.get("valid_max", limits.max)]
    stated = np.ravel(array.attrs.get("valid_range", one_by_one))
    if stated.dtype.kind not in "iu" or stated.size != 2:
        return None
    ends = stated.astype(float)
    if is_unsigned:
        ends %= limits.max + 1
    if ends[0] >= ends[1]:
        return None
    ends += [-0.5, 0.5]
    if applied:
        ends = np.outer(ends, applied.scale) + applied.offset
    return float(ends.min()), float(ends.max())


def _fills_in(attributes: Mapping[str, Any]) -> NDArray[np.float64]:
    fills = []
    for name in _FILL_NAMES:
        for entry in np.ravel(attributes.get(name, ())):
            try:
                fills.append(float(entry))
            except (TypeError, ValueError):  # such as None or "none"
                continue
    return np.array(fills)


def _possible(fills: NDArray[np.float64], dtype: np.dtype[Any]) -> tuple[float, ...]:
    """Keep, once each, the fills that this type can hold. NaN is no data in any case."""
    if dtype.kind == "f":
        kept = fills[np.abs(fills) <= np.finfo(dtype).max].tolist()
    elif dtype.kind in "iu":
        limits = np.iinfo(dtype)
        whole = fills[(fills == np.round(fills)) & (fills >= limits.min) & (fills <= limits.max)]
        kept = [min(int(fill), limits.max) for fill in whole]  # as a float, the largest int64 was rounded up
    else:
        kept = []
    return tuple(dict.fromkeys(kept))


def _calibration_in(attributes: Mapping[str, Any], array: Any, channel_dim: Hashable | None) -> Calibration | None:
    def figures(name: str, name_by_band: str, default: float) -> list[float]:
        # Only beside rioxarray's band coordinate is so common a word as "scales" about the values.
        by_band = attributes.get(name_by_band, default) if "band" in array.coords else default
        stated = attributes.get(name, by_band)
        entries = _by_channel(stated, array, channel_dim)
        if entries is None:
            raise InputError(f"its {name} is {stated}, which does not fit its bands. Give one figure, or one a band.")
        return [float(entry) for entry in entries]

    scale = figures("scale_factor", "scales", 1)
    offset = figures("add_offset", "offsets", 0)
    units = _by_channel(array.attrs.get("units") or "", array, channel_dim) or []
    return Calibration.stated(scale, offset, [str(unit or "") for unit in units])


def _channel_names(array: Any, channel_dim: Hashable | None) -> list[str] | None:
    """Name the channels by their coordinate, or else by the descriptions that rioxarray keeps in `long_name`."""
    if channel_dim in array.coords and array[channel_dim].dtype.kind in "OUTS":
        return [name.decode() if isinstance(name, bytes) else str(name) for name in array[channel_dim].values]
    described = array.attrs.get("long_name")
    if described is None or (channel_dim is None and "band" not in array.coords):
        return None
    if np.size(described) == 1 and array.sizes.get(channel_dim, 1) > 1:  # it describes the whole
        return None
    names = _by_channel(described, array, channel_dim)
    return [str(name) for name in names] if names and all(names) else None


def _by_channel(stated: Any, array: Any, channel_dim: Hashable | None) -> list[Any] | None:
    """Give each channel its entry of an attribute, or None if that cannot be told."""
    entries = np.ravel(stated).tolist()
    n_channels = array.sizes.get(channel_dim, 1)
    if len(entries) == 1:
        return entries * n_channels
    # rioxarray's attributes still list all of a file's bands after some are selected. It numbers them from 1.
    numbers = np.ravel(array.coords["band"]) if "band" in array.coords else np.array([])
    if numbers.dtype.kind in "iu" and numbers.size == n_channels and set(numbers) <= set(range(1, len(entries) + 1)):
        return [entries[number - 1] for number in numbers]
    return entries if len(entries) == n_channels else None


def facts_of(array: Any, axes: str) -> tuple[Facts, Coding]:
    """Read what a DataArray says beside its values. `axes` has a letter for each of its dims."""
    dim_of = dict(zip(axes, array.dims, strict=True))
    coding = _coding_of(array, dim_of.get("c"))
    place = place_facts(array, dim_of["y"], dim_of["x"]) if "y" in dim_of else Facts()
    names = _channel_names(array, dim_of.get("c"))
    return place.model_copy(update={"channel_names": names, "calibration": coding.calibration}), coding


def _stored_axes(dims: Sequence[Hashable], shape: Sequence[int], attributes: Mapping[Hashable, Any]) -> str:
    """Give each axis of a file's array a letter: by its name, by its coordinate's `attributes`, or by the shape.

    Beside y and x, axes of unknown names are pages.
    """
    named = [AXIS_OF_DIM.get(str(dim).lower()) or _cf_axis(attributes.get(dim, {})) for dim in dims]
    spectral = [position for position, dim in enumerate(dims) if str(dim).lower() in _OTHER_CHANNEL_DIMS]
    if spectral and "c" not in named:
        named[spectral[-1]] = "c"
    axes = "".join(axis or "p" for axis in named)
    if axes.count("y") == axes.count("x") == 1:
        return axes
    if len(shape) == 2:
        return "yx"
    if looks_channels_last(shape):
        return "yxc"
    if named and all(named[:-2]) and not any(named[-2:]) and not {"y", "x"} & set(axes):
        return axes[:-2] + "yx"  # as in (time, south_north, west_east)
    return "?" * max(len(shape), 1)


def _cf_axis(attributes: Mapping[str, Any]) -> str | None:
    axis = str(attributes.get("axis")).lower()
    return axis if axis in ("y", "x", "t") else _AXIS_OF_STANDARD_NAME.get(str(attributes.get("standard_name")))


def series_of(array: Any) -> Series:
    """Describe a lazy variable of a file, whose values are not decoded."""
    axes = _stored_axes(array.dims, array.shape, {name: coord.attrs for name, coord in array.coords.items()})
    facts, coding = facts_of(array, axes)
    stack_dims = [dim for dim, axis in zip(array.dims, axes, strict=True) if axis in STACK_AXES]
    labels = {name: coord for name, coord in array.coords.items() if is_label(coord, stack_dims)}
    entries = {name: plain_labels(coord) for name, coord in labels.items()}

    def coords_of(index: Index) -> dict[str, Any]:
        at = {array.dims[position]: number for position, number in index.items()}
        return {
            coordinate_name(str(name)): entries[name][tuple(at[dim] for dim in coord.dims)]
            for name, coord in labels.items()
            if at.keys() >= set(coord.dims)  # input.axes may have made other dims the stack
        }

    return Series(
        axes=axes,
        shape=array.shape,
        dtype=array.dtype if coding.unsigned is None else coding.unsigned,
        read=lambda window: coding.numbers(array.variable[window].values),
        is_rgb=axes == "yxc" and array.shape[2] == 3,
        nodata=coding.nodata,
        has_windows=True,
        facts=facts,
        coords_of=coords_of,
    )


def is_label(coord: Any, stack_dims: Sequence[Hashable]) -> bool:
    """Tell whether a coordinate tells images apart: it runs along the stack, or is the time of them all."""
    if coord.dims:
        return set(coord.dims) <= set(stack_dims)
    return coord.dtype.kind == "M" or coord.name == "time"


def plain_labels(coord: Any) -> NDArray[np.object_]:
    """Give a coordinate's entries as JSON can hold them: numbers, text, times in ISO 8601, and None for a blank."""
    values = coord.values
    if values.dtype.kind in "iuf":
        return np.where(np.isfinite(values), values.astype(object), np.array(None))
    if values.dtype.kind == "M":
        texts = [str(time).rstrip("0").rstrip(".") for time in np.datetime_as_string(values.ravel(), "us")]
    else:
        texts = [printable(entry.decode() if isinstance(entry, bytes) else str(entry)) for entry in values.ravel()]
    return np.where(coord.isnull().values, np.array(None), np.array(texts, object).reshape(values.shape))
