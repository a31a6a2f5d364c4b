"""GDAL, through rasterio: set up to read only our files and their side-cars, and what it knows of an image's place.

rasterio is slow to import, so it is imported only once there is a map to read.
"""

import io
import posixpath
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import IO, Any, cast

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.description import Georeference
from modeseek.core.locations import existing_files, filesystem, is_remote, open_file, parent, printable, split_root

LONGITUDE_LATITUDE = 4326
NO_TRANSFORM = [1, 0, 0, 0, 1, 0]  # what GDAL gives for none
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

    with (
        rasterio.Env(rasterio.session.DummySession(), **_OPTIONS),
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
    ):
        yield rasterio


class SideCars:
    """The files that say more about the image at `location`, such as a world file or a header.

    All are looked for at once, since in object storage each look is a request.
    """

    def __init__(self, location: str) -> None:
        stem, extension = posixpath.splitext(location)
        world_names = _in_both_cases(stem, [f"{extension[:2]}{extension[-1:]}w", f"{extension}w", ".wld"])
        after_name = _in_both_cases(location, [".aux.xml", ".msk", ".ovr", ".hdr"])
        after_stem = _in_both_cases(stem, [".tab", ".rpb", "_rpc.txt", ".hdr", ".aux"])
        prj_names = _in_both_cases(stem, [".prj"])
        existing = existing_files(world_names + after_name + after_stem + prj_names)
        self.location = location
        self.for_gdal = [name for name in existing if name not in prj_names]  # it does not look for a .prj
        self.prj_files = [name for name in existing if name in prj_names]
        # Through rasterio, GDAL reads the world file of an image that it does not open by itself as empty.
        self.missed_world_files = [name for name in existing if name in world_names and not _is_native(location)]


def _in_both_cases(start: str, endings: Iterable[str]) -> list[str]:
    return [start + case(ending) for ending in endings for case in (str.lower, str.upper)]


def _is_side_car_name(location: str) -> bool:
    """Tell whether this is the name of a note about an image, which no VRT has for a source."""
    endings = (".xml", ".msk", ".ovr", ".aux", ".hdr", ".sta", ".tab", ".wld", "w", ".rpb", ".rpc", ".txt", ".imd")
    return location.lower().endswith(endings) and not location.lower().endswith(".raw")


def open_dataset(beside: SideCars, driver: str, **options: Any) -> Any:
    """Open the image that these are the side-cars of."""
    location = beside.location
    with gdal() as rasterio:
        if _is_native(location):
            return rasterio.open(location, driver=driver, **options)
        return rasterio.open(_name_in_container(location), driver=driver, opener=_container()(beside), **options)


def files_read_for(dataset: Any, location: str) -> list[str]:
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
            self._known = beside.for_gdal

        def isfile(self, path: str) -> bool:
            location = _location_of(path, self._location)
            # GDAL tries dozens of names for side-cars, and each try would be a request.
            if parent(location) == parent(self._location) and _is_side_car_name(location):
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


def georeference_of(dataset: Any) -> Georeference | None:
    """Read the georeference of an open rasterio dataset."""
    transform = list(dataset.transform[:6])
    points, their_crs = dataset.gcps
    rpcs = dataset.rpcs and dataset.rpcs.to_dict()
    if transform != NO_TRANSFORM:
        return placed_in(dataset.crs, transform=transform, rpcs=rpcs)
    if points:
        rows = [[point.row, point.col, point.x, point.y, point.z or 0] for point in points]
        return placed_in(their_crs, control_points=rows, rpcs=rpcs)
    if rpcs:
        return placed_in(f"EPSG:{LONGITUDE_LATITUDE}", rpcs=rpcs)
    return placed_in(dataset.crs) if dataset.crs else None


def placed_in(crs: Any, transform: list[float] | None = None, **placement: Any) -> Georeference:
    """`crs` is a rasterio CRS, any text that names one, or None."""
    epsg, wkt = _horizontal_system(crs if isinstance(crs, str) else crs.to_wkt(version="WKT2")) if crs else (None, None)
    return Georeference(epsg=epsg, transform=transform, wkt=wkt, **placement)


@lru_cache(maxsize=64)
def _horizontal_system(text: str) -> tuple[int | None, str]:
    """Give the EPSG code and the WKT. Finding a code can take a search of PROJ's database."""
    with gdal() as rasterio:
        crs = rasterio.CRS.from_user_input(text)
        if components := crs.to_dict(projjson=True).get("components"):  # labels have no heights
            crs = rasterio.CRS.from_user_input(components[0])
        return crs.to_epsg(), crs.to_wkt(version="WKT2")


def reprojected(source: Any, target: Any, places: Array) -> Array:
    """Move places into another coordinate system. The first axis is east, north and perhaps height.

    A place that either system lacks, such as one beyond the planet's limb, becomes infinite.
    """
    from rasterio._err import CPLE_AppDefinedError
    from rasterio.warp import transform

    def moved(columns: Array) -> Array:
        try:
            return np.array(transform(source, target, *columns))
        except CPLE_AppDefinedError:  # for one such place, rasterio may fail them all
            if columns.shape[1] == 1:
                return np.full(columns.shape, np.inf)
            return np.hstack([moved(half) for half in np.array_split(columns, 2, axis=1)])

    with gdal():
        return moved(places.reshape(len(places), -1)).reshape(places.shape)


def placement_for_rasterio(georeference: Georeference) -> dict[str, Any]:
    """Give the arguments with which `rasterio.open` writes a file at that place."""
    from rasterio import CRS, Affine
    from rasterio.control import GroundControlPoint
    from rasterio.rpc import RPC

    crs = CRS.from_wkt(georeference.wkt) if georeference.wkt else CRS()  # control points need one, if an empty one
    placement: dict[str, Any] = {}
    if georeference.rpcs:
        placement["rpcs"] = RPC(**georeference.rpcs)
    if georeference.transform:
        placement |= {"crs": crs, "transform": Affine(*georeference.transform)}
    elif georeference.control_points:
        placement |= {"crs": crs, "gcps": [GroundControlPoint(*point) for point in georeference.control_points]}
    elif not georeference.rpcs:
        placement["crs"] = crs
    return placement
