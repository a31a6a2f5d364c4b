"""The variables of a Zarr group or a NetCDF file as xarray's, unread, and which of them are images."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends.zarr import FillValueCoder
from xarray.core import indexing


class _Unread(xr.backends.BackendArray):
    def __init__(self, stored: Any) -> None:
        self.shape = stored.shape
        self.dtype = stored.dtype
        self._stored = stored

    def __getitem__(self, key: Any) -> NDArray[Any]:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        return np.asarray(self._stored[key])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """xarray copies coordinates. This is never written to, and its open file cannot be copied."""
        return self


def lazy_variable(dims: Sequence[Any], stored: Any, attributes: Mapping[str, Any]) -> xr.Variable:
    """`stored` has a shape and a dtype, and reads when it is indexed."""
    return xr.Variable(dims, indexing.LazilyIndexedArray(_Unread(stored)), attributes)


def names_in(attributes: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """List the variables that these attributes refer to."""
    return [name.rstrip(":") for key in keys for name in str(attributes.get(key, "")).split()]


def describing_names(all_attributes: Iterable[Mapping[str, Any]]) -> set[str]:
    """Name the coordinates and cell bounds, given the attributes of a group and of its variables."""
    keys = ("coordinates", "bounds", "climatology", "grid_mapping")
    return {name for attributes in all_attributes for name in names_in(attributes, keys)}


def _coordinate_names(dims: Sequence[Any], attributes: Mapping[str, Any]) -> list[str]:
    """List the names that a variable's coordinates may have. Not every writer refers to its grid mapping."""
    named = names_in(attributes, ("coordinates", "grid_mapping"))
    return list(dict.fromkeys([*map(str, dims), *named, "spatial_ref", "crs"]))


def with_coordinates(variable: xr.Variable, others: Mapping[Any, xr.Variable]) -> xr.DataArray:
    """Give a variable those of the `others` that are its coordinates, decoded. Its own values stay as stored."""
    names = [name for name in _coordinate_names(variable.dims, variable.attrs) if name in others]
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


def zarr_variable(array: Any, group: Any) -> tuple[xr.DataArray, list[str]]:
    """Give a Zarr array with its coordinates, and name the arrays of its group that may be those.

    Each array is opened by itself, since xarray opens no group in which one lacks the names of its dimensions.
    """
    dims = _dims_of(array)
    others = {}
    for name in _coordinate_names(dims, array.attrs) if dims else ():
        member = None if "/" in name else group.get(name)
        if hasattr(member, "shape") and (its_dims := _dims_of(member)) is not None:
            others[name] = lazy_variable(its_dims, member, _plain(member))
    partly_named = getattr(array.metadata, "dimension_names", None) or [None] * array.ndim
    dims = dims or [name or f"dim_{axis}" for axis, name in enumerate(partly_named)]
    variable = lazy_variable(dims, array, _plain(array) | {"_FillValue": _fill_value_of(array)})
    return with_coordinates(variable, others), list(others)


def _dims_of(array: Any) -> list[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return list(names) if len(set(names) - {None}) == array.ndim else None


def _plain(array: Any) -> dict[str, Any]:
    """Give the attributes that xarray does not encode."""
    return {name: value for name, value in array.attrs.items() if name not in ("_FillValue", "_ARRAY_DIMENSIONS")}


def _fill_value_of(array: Any) -> Any:
    """Zarr's own fill value is that of unwritten chunks. Only in xarray's Zarr 2 does it mark no-data."""
    stated = array.attrs.get("_FillValue")
    if stated is None and "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.zarr_format == 2:
        return array.metadata.fill_value
    is_base64 = isinstance(stated, str) and stated.endswith("=")
    return FillValueCoder.decode(stated, array.dtype) if is_base64 else stated
