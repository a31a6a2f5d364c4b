"""OME-Zarr 0.4 and 0.5 images and plates, and plain Zarr arrays."""

import json
from collections.abc import Iterator
from typing import Any

from modeseek.core.locations import filesystem, zarr_store
from modeseek.sources.formats import ome_zarr
from modeseek.sources.formats.axes import AXIS_OF_DIM, looks_channels_last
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
        for name, member in sorted(node.members()):
            if name not in ("labels", "OME") and getattr(member, "ndim", 2) >= 2:
                yield from ((f"/{name}{path}", coords) for path, coords in images_under(f"{location}/{name}"))


def series_of(location: str, pyramid_level: int) -> Series:
    """Describe a plain array, or one resolution of an OME-Zarr image."""
    node = _open(location)
    if _is_array(node):
        return _plain_series(at_level([node], pyramid_level))
    return ome_zarr.series_of(node, pyramid_level)


def _plain_series(array: Any) -> Series:
    axes = _plain_axes(array)
    fill = array.attrs.get("_FillValue") if array.metadata.zarr_format == 3 else None
    return Series(
        axes=axes,
        shape=array.shape,
        dtype=array.dtype,
        read=array.__getitem__,
        is_rgb=axes == "yxc" and array.shape[2] == 3,
        nodata=fill if isinstance(fill, int | float) else None,
        has_windows=True,
    )


def _plain_axes(array: Any) -> str:
    """Give each axis a letter by its name, or else by the array's shape. Axes of unknown names are pages."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    axes = "".join(AXIS_OF_DIM.get(str(name).lower(), "p") for name in names)
    if "y" in axes and "x" in axes:
        return axes
    if array.ndim == 2:
        return "yx"
    if looks_channels_last(array.shape):
        return "yxc"
    return "?" * max(array.ndim, 1)
