"""OME-Zarr 0.4 and 0.5 images and plates, plain Zarr arrays, and the variables that xarray writes."""

import json
from collections.abc import Iterator
from typing import Any

from modeseek.core.locations import child, filesystem, parent, zarr_store
from modeseek.sources.formats.grids import data_arrays, ome_zarr
from modeseek.sources.formats.series import Series, at_level

MARKS = frozenset({"zarr.json", ".zgroup", ".zarray"})  # a folder that has one of these files is Zarr
EXPORT_MARK = "exported_by_modeseek"  # the attribute by which a later run passes over an export


def is_modeseek_store(location: str) -> bool:
    """Tell whether this is the root of a store, or an image in one."""
    return _has_attribute(location, "modeseek")


def is_export(location: str) -> bool:
    return _has_attribute(location, EXPORT_MARK)


def _has_attribute(location: str, name: str) -> bool:
    try:
        return name in json.loads(filesystem(location).cat_file(f"{location}/zarr.json"))["attributes"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _open(location: str) -> Any:
    import zarr  # slow to import, and most collections have no Zarr in them

    return zarr.open(zarr_store(location), mode="r")


def _is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def images_under(location: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """List the path of each image in a Zarr hierarchy, with its coordinates on a plate."""
    node = _open(location)
    ome = ome_zarr.attributes_of(node)
    if _is_array(node) or "multiscales" in ome:
        yield "", {}
    elif "plate" in ome:
        for well in ome["plate"]["wells"]:
            row, column = well["path"].split("/")
            for field, image in enumerate(ome_zarr.attributes_of(node[well["path"]])["well"]["images"]):
                coords = {"row": row, "column": column, "well": row + column, "field": field}
                yield f"/{well['path']}/{image['path']}", coords
    else:
        from modeseek.sources.formats.grids.variables import describing_names  # here, since it loads xarray

        members = dict(node.members())
        no_images = {"labels", "OME"} | describing_names(each.attrs for each in (node, *members.values()))
        for name, member in sorted(members.items()):
            if name not in no_images and getattr(member, "ndim", 2) >= 2:
                yield from ((f"/{name}{path}", coords) for path, coords in images_under(f"{location}/{name}"))


def series_of(location: str, pyramid_level: int) -> tuple[Series, list[str]]:
    """Describe a plain array, or one resolution of an OME-Zarr image.

    Also list the arrays beside it that its facts come from, so that a change to them can be noticed.
    """
    node = _open(location)
    if not _is_array(node):
        return ome_zarr.series_of(node, pyramid_level), []
    array = at_level([node], pyramid_level)
    coordinates = _coordinates_of(array, location)
    series = data_arrays.series_of(_as_data_array(array, coordinates))
    return series, [child(parent(location), name) for name in coordinates]


def _dims_of(array: Any) -> list[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return list(names) if len(set(names) - {None}) == array.ndim else None


def _coordinates_of(array: Any, location: str) -> dict[str, Any]:
    """Open the arrays of the same group that may be coordinates of this one."""
    from modeseek.sources.formats.grids.variables import coordinate_names

    dims = _dims_of(array)
    folder = parent(location)
    if not dims or not any(filesystem(folder).isfile(child(folder, mark)) for mark in ("zarr.json", ".zgroup")):
        return {}
    group = _open(folder)
    members = {name: group.get(name) for name in coordinate_names(dims, array.attrs) if "/" not in name}
    return {name: member for name, member in members.items() if _is_array(member) and _dims_of(member) is not None}


def _as_data_array(array: Any, beside: dict[str, Any]) -> Any:
    """Each array is opened by itself, since xarray opens no group in which one lacks the names of its dimensions."""
    from modeseek.sources.formats.grids.variables import lazy_variable, with_coordinates

    coordinates = {
        name: lazy_variable(_dims_of(member) or (), member.shape, member.dtype, _plain(member), member.__getitem__)
        for name, member in beside.items()
    }
    partly_named = getattr(array.metadata, "dimension_names", None) or [None] * array.ndim
    dims = _dims_of(array) or [name or f"dim_{axis}" for axis, name in enumerate(partly_named)]
    attributes = _plain(array) | {"_FillValue": _fill_value_of(array)}
    return with_coordinates(lazy_variable(dims, array.shape, array.dtype, attributes, array.__getitem__), coordinates)


def _plain(array: Any) -> dict[str, Any]:
    """Give the attributes that xarray does not encode."""
    return {name: value for name, value in array.attrs.items() if name not in ("_FillValue", "_ARRAY_DIMENSIONS")}


def _fill_value_of(array: Any) -> Any:
    """Zarr's own fill value is that of unwritten chunks. Only in xarray's Zarr 2 does it mark no-data."""
    from xarray.backends.zarr import FillValueCoder

    stated = array.attrs.get("_FillValue")
    if stated is None and "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.zarr_format == 2:
        return array.metadata.fill_value
    is_base64 = isinstance(stated, str) and stated.endswith("=")
    return FillValueCoder.decode(stated, array.dtype) if is_base64 else stated
