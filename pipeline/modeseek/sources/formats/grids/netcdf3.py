"""The variables of classic NetCDF, read by windows from a file handle.

SciPy parses the header. Left to itself, it would then read the whole file, unless that is on a disk.
"""

import math
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.io import netcdf_file

from modeseek.core.errors import InputError
from modeseek.sources.formats.grids.variables import lazy_variable
from modeseek.sources.formats.series import Selection


class _Entry(NamedTuple):
    """A variable in the header, as SciPy gives it."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[Any, ...]  # begins with None if it has records
    attributes: dict[str, Any]
    typecode: str
    itemsize: int
    dtype: str
    start: int
    padded_bytes: int  # of all of it, or of one record

    @property
    def has_records(self) -> bool:
        return self.shape[:1] == (None,)


class _Header(netcdf_file):
    def _read_var_array(self) -> None:
        self.fp.read(4)  # the tag of the list
        self.__dict__["entries"] = [_Entry(*self._read_var()) for _ in range(self._unpack_int())]

    def close(self) -> None:
        """The handle is not ours to close."""

    __del__ = close


def dataset_in(handle: IO[bytes]) -> xr.Dataset:
    header = _Header(handle, mmap=False)
    # The records of all variables alternate. Those of a single one are not padded.
    recorded = [entry for entry in header.entries if entry.has_records]
    record_bytes = sum(int(entry.padded_bytes) for entry in recorded)
    if len(recorded) == 1:
        record_bytes = math.prod(recorded[0].shape[1:]) * recorded[0].itemsize

    variables = {}
    for entry in header.entries:
        shape = tuple(int(header._recs if size is None else size) for size in entry.shape)
        strides = [math.prod(shape[axis + 1 :]) * entry.itemsize for axis in range(len(shape))]
        if entry.has_records:
            strides[0] = record_bytes
        read = partial(_read, handle, entry, shape, strides)
        dtype = np.dtype(entry.dtype).newbyteorder("=")
        variables[entry.name] = lazy_variable(entry.dims, shape, dtype, _with_text(entry.attributes), read)
    return xr.Dataset(variables, attrs=_with_text(header._attributes))


def _with_text(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in attributes.items()
    }


def _read(handle: IO[bytes], entry: _Entry, shape: tuple[int, ...], strides: list[int], key: Selection) -> NDArray[Any]:
    """Read the box around a selection, in runs of whole rows."""
    wanted = [np.atleast_1d(np.arange(size)[part]) for size, part in zip(shape, key, strict=True)]
    values = np.empty([len(numbers) for numbers in wanted], np.dtype(entry.dtype).newbyteorder("="))
    n_outer = max(len(shape) - 2, int(entry.has_records))
    inner = wanted[n_outer:]
    for place in np.ndindex(values.shape[:n_outer]) if values.size else ():
        start = int(entry.start) + sum(int(wanted[axis][i]) * strides[axis] for axis, i in enumerate(place))
        if not inner:
            values[place] = _read_run(handle, start, (), entry.dtype)
            continue
        first, last = int(inner[0].min()), int(inner[0].max())
        run_shape = (last + 1 - first, *shape[n_outer + 1 :])
        rows = _read_run(handle, start + first * strides[n_outer], run_shape, entry.dtype)
        values[place] = rows[np.ix_(inner[0] - first, *inner[1:])]
    return values[(*(slice(None) if isinstance(part, slice) else 0 for part in key), ...)]


def _read_run(handle: IO[bytes], start: int, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    handle.seek(start)
    data = handle.read(n_bytes)
    if len(data) < n_bytes:
        raise InputError("the file is cut short: it is smaller than its header says. Copy it again.")
    return np.frombuffer(data, dtype).reshape(shape)
