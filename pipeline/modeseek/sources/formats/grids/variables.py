"""The variables of a Zarr group or a NetCDF file as xarray's, unread, and which of them are images."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.core import indexing

from modeseek.sources.formats.series import Selection


class _Unread(xr.backends.BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[Selection], Any]) -> None:
        self.shape = shape
        self.dtype = dtype
        self._read = read

    def __getitem__(self, key: Any) -> NDArray[Any]:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """xarray copies coordinates. This is never written to, and its open file cannot be copied."""
        return self


def lazy_variable(
    dims: Sequence[Any],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    attributes: Mapping[str, Any],
    read: Callable[[Selection], Any],
) -> xr.Variable:
    return xr.Variable(dims, indexing.LazilyIndexedArray(_Unread(shape, dtype, read)), attributes)


def names_in(attributes: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """List the variables that these attributes refer to."""
    return [name.rstrip(":") for key in keys for name in str(attributes.get(key, "")).split()]


def describing_names(all_attributes: Iterable[Mapping[str, Any]]) -> set[str]:
    """Name the coordinates and cell bounds, given the attributes of a group and of its variables."""
    keys = ("coordinates", "bounds", "climatology", "grid_mapping")
    return {name for attributes in all_attributes for name in names_in(attributes, keys)}


def coordinate_names(dims: Sequence[Any], attributes: Mapping[str, Any]) -> list[str]:
    """List the names that a variable's coordinates may have. Not every writer refers to its grid mapping."""
    named = names_in(attributes, ("coordinates", "grid_mapping"))
    return list(dict.fromkeys([*map(str, dims), *named, "spatial_ref", "crs"]))


def with_coordinates(variable: xr.Variable, others: Mapping[Any, xr.Variable]) -> xr.DataArray:
    """Give a variable those of the `others` that are its coordinates, decoded. Its own values stay as stored."""
    names = [name for name in coordinate_names(variable.dims, variable.attrs) if name in others]
    decoded = {name: _decoded_coordinate(others[name]) for name in names}
    fitting = {name: coord for name, coord in decoded.items() if coord.sizes.items() <= variable.sizes.items()}
    return xr.DataArray(variable, fitting)


def _decoded_coordinate(stored: xr.Variable) -> xr.Variable:
    if "grid_mapping_name" in stored.attrs or "crs_wkt" in stored.attrs:
        return xr.Variable((), 0, stored.attrs)  # its value and its dims mean nothing
    try:
        return _decoded(stored, decode_times=True)
    except (ValueError, OverflowError, ImportError):  # a calendar or a unit, such as months, that has no dates
        return _decoded(stored, decode_times=False)


def _decoded(stored: xr.Variable, *, decode_times: bool) -> xr.Variable:
    dataset = xr.Dataset({"coordinate": stored.to_base_variable()})
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        dataset = xr.decode_cf(dataset, decode_times=decode_times, decode_timedelta=False, decode_coords=False)
    return dataset.variables["coordinate"]
