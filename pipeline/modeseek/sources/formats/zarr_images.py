"""OME-Zarr 0.4 and 0.5 images and plates, and plain Zarr arrays."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from modeseek.core.description import Facts
from modeseek.core.locations import filesystem, zarr_store
from modeseek.core.units import pixel_size_facts
from modeseek.sources.formats.axes import AXIS_OF_DIM, looks_channels_last
from modeseek.sources.formats.series import Series, at_level

MARKS = frozenset({"zarr.json", ".zgroup", ".zarray"})  # a folder that has one of these files is Zarr


def is_modeseek_store(location: str) -> bool:
    """Tell whether this is the root of a store, or an image in one."""
    try:
        return "modeseek" in json.loads(filesystem(location).cat_file(f"{location}/zarr.json"))["attributes"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _open(location: str) -> Any:
    import zarr  # slow to import, and most collections have no Zarr in them

    return zarr.open(zarr_store(location), mode="r")


def _is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def _ome(node: Any) -> dict[str, Any]:
    """Give the OME attributes, which 0.5 keeps under "ome" and 0.4 at the top."""
    return dict(node.attrs.get("ome", node.attrs))


def images_under(location: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """List the path of each image in a Zarr hierarchy, with its coordinates on a plate."""
    node = _open(location)
    ome = _ome(node)
    if _is_array(node) or "multiscales" in ome:
        yield "", {}
    elif "plate" in ome:
        for well in ome["plate"]["wells"]:
            row, column = well["path"].split("/")
            for field, image in enumerate(_ome(node[well["path"]])["well"]["images"]):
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
    return _ome_series(node, pyramid_level)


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


def _ome_series(group: Any, pyramid_level: int) -> Series:
    ome = _ome(group)
    multiscale = ome["multiscales"][0]
    dataset = at_level(multiscale["datasets"], pyramid_level)
    array = group[dataset["path"]]
    # Before 0.4, axes were bare names, or not given.
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    steps = [*dataset.get("coordinateTransformations", []), *multiscale.get("coordinateTransformations", [])]
    channels = ome.get("omero", {}).get("channels", [])
    colors = [str(channel.get("color")).upper() for channel in channels]
    return Series(
        axes="".join(_ome_letter(axis) for axis in axes[:-2]) + "yx",
        shape=array.shape,
        dtype=array.dtype,
        read=array.__getitem__,
        is_rgb=array.dtype == np.uint8 and colors == ["FF0000", "00FF00", "0000FF"],
        has_windows=True,
        facts=_ome_facts(steps, axes[-1].get("unit"), channels),
    )


def _ome_letter(axis: dict[str, Any]) -> str:
    """Give an axis a letter by its type, or else by its name."""
    by_name = AXIS_OF_DIM.get(axis["name"].lower(), "p")
    return AXIS_OF_DIM.get(str(axis.get("type")), by_name)


def _ome_facts(steps: list[dict[str, Any]], unit: str | None, channels: list[dict[str, Any]]) -> Facts:
    """Read the pixel size from the coordinate transformations, and the names from the channels' labels."""
    facts = Facts()
    if scales := [step["scale"][-2:] for step in steps if step["type"] == "scale"]:
        height, width = np.prod(scales, axis=0)
        facts = pixel_size_facts(height, width, unit)
    if channels and all(channel.get("label") for channel in channels):
        names = [str(channel["label"]) for channel in channels]
        facts = facts.model_copy(update={"channel_names": names})
    return facts
