"""Placeholder."""

from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import Series

NETCDF_MAGIC: tuple[bytes, ...] = ()


def netcdf_series(file: OpenFile, pyramid_level: int) -> list[Series]:
    raise NotImplementedError
