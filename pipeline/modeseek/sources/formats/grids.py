"""Tell NetCDF by its first bytes, without loading its reader."""

from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import Series

NETCDF_MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF\r\n\x1a\n")  # NetCDF 4 is HDF5


def netcdf_series(file: OpenFile, pyramid_level: int) -> list[Series]:
    from modeseek.sources.formats import netcdf  # xarray is slow to import, and most collections have no NetCDF

    return netcdf.series_of(file, pyramid_level)
