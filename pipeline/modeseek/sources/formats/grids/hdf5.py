"""The groups of NetCDF 4, and the names of the other kinds of HDF5."""

from functools import partial
from typing import Any

import xarray as xr

from modeseek.core.errors import InputError
from modeseek.sources.formats.grids.variables import lazy_variable
from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import Selection


def netcdf_groups(file: OpenFile) -> dict[str, xr.Dataset]:
    """Open each group, undecoded, by its path."""
    import h5py

    with h5py.File(file.handle, "r") as root:
        _require_netcdf(root)
    file.handle.seek(0)
    # open_groups decodes in spite of decode_cf=False, so each step is turned off by its name.
    steps = ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "concat_characters")
    undecoded: dict[str, Any] = dict.fromkeys(steps, False)
    groups = xr.open_groups(file.handle, engine="h5netcdf", cache=False, phony_dims="sort", **undecoded)
    return {path: _without_handles(file.keep_open(group)) for path, group in groups.items()}


def _without_handles(group: xr.Dataset) -> xr.Dataset:
    """xarray's own variables cannot be copied when they read from a file handle."""
    variables = {
        name: lazy_variable(variable.dims, variable.shape, variable.dtype, variable.attrs, partial(_read, variable))
        for name, variable in group.variables.items()
    }
    return xr.Dataset(variables, attrs=group.attrs)


def _read(variable: xr.Variable, selection: Selection) -> Any:
    return variable[selection].values


def _require_netcdf(root: Any) -> None:
    def has_anywhere(attribute: str) -> bool:
        return bool(root.visititems(lambda _, member: attribute in member.attrs or None))

    if "_NCProperties" in root.attrs:
        return
    if "ImarisDataSet" in root.attrs or "DataSetInfo" in root:
        kind, remedy = "an Imaris file", "Convert it to OME-TIFF, as with Fiji or bfconvert"
    elif "ilastikVersion" in root or has_anywhere("axistags"):
        kind, remedy = "HDF5 from ilastik", "Export the images from ilastik as TIFF"
    elif has_anywhere("DIMENSION_LIST"):  # NetCDF before 4.4 has only this mark
        return
    else:
        kind, remedy = "HDF5 that is not NetCDF", "Load the image with h5py and give it to modeseek.segment"
    raise InputError(f"it is {kind}, which modeseek does not read. {remedy}, or take it out of the inputs.")
