"""OME-Zarr 0.4 and 0.5 images and plates, and plain Zarr arrays."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from modeseek.core.locations import filesystem, zarr_store
from modeseek.core.units import pixel_size
from modeseek.sources.formats.series import Series, at_level, looks_channels_last

MARKS = frozenset({"zarr.json", ".zgroup", ".zarray"})
_AXES = {"y": "y", "x": "x", "z": "z", "t": "t", "time": "t", "lat": "y", "lon": "x", "latitude": "y", "longitude": "x"}
_AXES |= dict.fromkeys(["c", "channel", "channels", "band", "rgb"], "c")


def is_modeseek_store(location: str) -> bool:
    """Whether this is the root of a store, or an image in one."""
    try:
        return "modeseek" in json.loads(filesystem(location).cat_file(f"{location}/zarr.json"))["attributes"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _open(location: str) -> Any:
    import zarr  # slow to import, and most collections have no Zarr in them

    return zarr.open(zarr_store(location), mode="r")


def _ome(node: Any) -> dict[str, Any]:
    return dict(node.attrs.get("ome", node.attrs))


def images_under(location: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The path of each image in a Zarr hierarchy, with its coordinates on a plate."""
    node = _open(location)
    ome = _ome(node)
    if hasattr(node, "shape") or "multiscales" in ome:
        yield "", {}
    elif "plate" in ome:
        for well in ome["plate"]["wells"]:
            row, column = well["path"].split("/")
            for field, image in enumerate(_ome(node[well["path"]])["well"]["images"]):
                yield (
                    f"/{well['path']}/{image['path']}",
                    {"row": row, "column": column, "well": row + column, "field": field},
                )
    else:
        for name, member in sorted(node.members()):
            if name not in ("labels", "OME") and getattr(member, "ndim", 2) >= 2:
                yield from ((f"/{name}{path}", coords) for path, coords in images_under(f"{location}/{name}"))


def series_of(location: str, pyramid_level: int) -> Series:
    node = _open(location)
    ome = _ome(node)
    multiscale = {} if hasattr(node, "shape") else ome["multiscales"][0]
    dataset = at_level(multiscale.get("datasets", [{}]), pyramid_level)
    if not multiscale:
        names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS") or ()
        axes = "".join(_AXES.get(str(name).lower(), "p") for name in names)
        if not {"y", "x"} <= set(axes):
            axes = "yx" if node.ndim == 2 else "yxc" if looks_channels_last(node.shape) else "?" * max(node.ndim, 1)
        is_rgb = axes == "yxc" and node.shape[2] == 3
        nodata = node.attrs.get("_FillValue") if node.metadata.zarr_format == 3 else None
        nodata = nodata if isinstance(nodata, int | float) else None
        return Series(axes, node.shape, node.dtype, node.__getitem__, is_rgb, nodata=nodata, has_windows=True)

    array = node[dataset["path"]]
    described = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    axes = (
        "".join(_AXES.get(str(axis.get("type")), _AXES.get(axis["name"].lower(), "p")) for axis in described[:-2])
        + "yx"
    )
    steps = [*dataset.get("coordinateTransformations", []), *multiscale.get("coordinateTransformations", [])]
    scale = np.prod([step["scale"][-2:] for step in steps if step["type"] == "scale"] or [[0, 0]], axis=0)
    facts = pixel_size(scale[0], scale[1], described[-1].get("unit"))
    channels = ome.get("omero", {}).get("channels", [])
    if channels and all(channel.get("label") for channel in channels):
        facts["channel_names"] = [str(channel["label"]) for channel in channels]
    colors = [str(channel.get("color")).upper() for channel in channels]
    is_rgb = array.dtype == np.uint8 and colors == ["FF0000", "00FF00", "0000FF"]
    return Series(axes, array.shape, array.dtype, array.__getitem__, is_rgb, has_windows=True, facts=facts)
