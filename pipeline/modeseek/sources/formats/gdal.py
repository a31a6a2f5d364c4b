"""GDAL, through rasterio, set up to read only the files that we give it.

rasterio is slow to import, so it is imported only once there is a map to read.
"""

import io
import posixpath
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any, cast

from modeseek.core.locations import filesystem, is_remote, open_file, parent, printable, split_root
from modeseek.sources.formats.side_cars import SideCars, is_side_car_name

_OPTIONS = {
    # Take the file at its word, where GDAL would flip a south-up image or replace a code with its successor.
    "GTIFF_HONOUR_NEGATIVE_SCALEY": "YES",
    "OSR_USE_NON_DEPRECATED": "NO",
    "GDAL_NUM_THREADS": "1",  # Dask owns the cores
    "GDAL_CACHEMAX": 2**26,  # bytes. Each block is read about once
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # to look for side-cars, it would list a folder of a million files
    # A VRT may name any address. Storage is reached through fsspec alone, and no file makes GDAL go online.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "PROJ_NETWORK": "OFF",
}


@contextmanager
def gdal() -> Iterator[Any]:
    """Give the module rasterio, with our options set, and without its warning that an image is on no map."""
    import rasterio

    if rasterio.env.hasenv() and _OPTIONS.items() <= rasterio.env.getenv().items():
        yield rasterio  # a caller has set them, and doing so again is a good part of the time of a small file
        return
    with (
        rasterio.Env(rasterio.session.DummySession(), **_OPTIONS),
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
    ):
        yield rasterio


def open_dataset(beside: SideCars, driver: str, **options: Any) -> Any:
    """Open the image that these are the side-cars of."""
    location = beside.location
    with gdal() as rasterio:
        if _is_native(location):
            return rasterio.open(location, driver=driver, **options)
        return rasterio.open(_name_in_container(location), driver=driver, opener=_container()(beside), **options)


def files_of(dataset: Any, location: str) -> list[str]:
    """List the other files that GDAL reads for a dataset. An address that only GDAL understands stays as it is."""
    with gdal():
        own, *others = dataset.files
    if _is_native(location):
        return others
    prefix = own.removesuffix(_name_in_container(location))
    return [_location_of(name.removeprefix(prefix), location) if name.startswith(prefix) else name for name in others]


def _is_native(location: str) -> bool:
    """GDAL opens a file on a disk by itself, if its name is valid Unicode."""
    return not is_remote(location) and printable(location) == location


def _name_in_container(location: str) -> str:
    """Each byte becomes one character, so that any name is valid Unicode."""
    return split_root(location)[1].encode(errors="surrogateescape").decode("latin-1")


def _location_of(name: str, beside: str) -> str:
    path = posixpath.normpath(name).encode("latin-1", "replace").decode(errors="surrogateescape")
    return split_root(beside)[0] + path


@cache
def _container() -> type:
    from rasterio.abc import FileContainer

    class Container(FileContainer):
        """The files around one location, as GDAL asks for them."""

        def __init__(self, beside: SideCars) -> None:
            self._location = beside.location
            self._known = beside.for_gdal()

        def isfile(self, path: str) -> bool:
            location = _location_of(path, self._location)
            # GDAL tries dozens of names for side-cars, and each try would be a request.
            if parent(location) == parent(self._location) and is_side_car_name(location):
                return location in self._known
            return location == self._location or bool(filesystem(location).isfile(location))

        def open(self, path: str, mode: str = "rb", **options: Any) -> IO[bytes]:
            if not mode.startswith("r") or not self.isfile(path):
                raise FileNotFoundError(path)
            # rasterio keeps handles in a dict, and fsspec's on one file are equal, so one would be freed while in use.
            return io.BufferedReader(cast(io.RawIOBase, open_file(_location_of(path, self._location))))

        def size(self, path: str) -> int:
            location = _location_of(path, self._location)
            return int(filesystem(location).size(location))

        def isdir(self, path: str) -> bool:
            return False

        def ls(self, path: str) -> list[str]:
            return []

        def mtime(self, path: str) -> int:
            return 0

        def rm(self, path: str) -> None:
            raise PermissionError(path)

    return Container


def missed_world_file(beside: SideCars) -> str | None:
    """Find the world file of an image that GDAL does not open by itself. Through rasterio, it reads that as empty."""
    return None if _is_native(beside.location) else next(iter(beside.world_files()), None)
