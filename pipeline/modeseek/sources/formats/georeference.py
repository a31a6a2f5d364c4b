"""From what GDAL knows of an image's place to our record of it, and back."""

from functools import lru_cache
from typing import Any

from modeseek.core.description import Georeference
from modeseek.sources.formats.gdal import gdal

LONGITUDE_LATITUDE = 4326
NO_TRANSFORM = [1, 0, 0, 0, 1, 0]  # what GDAL gives for none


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
