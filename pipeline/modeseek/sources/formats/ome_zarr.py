"""One image of OME-Zarr 0.4 or 0.5."""

from typing import Any

import numpy as np

from modeseek.core.description import Facts
from modeseek.core.units import pixel_size_facts
from modeseek.sources.formats.axes import AXIS_OF_DIM
from modeseek.sources.formats.series import Series, at_level


def attributes_of(node: Any) -> dict[str, Any]:
    """Give the OME attributes, which 0.5 keeps under "ome" and 0.4 at the top."""
    return dict(node.attrs.get("ome", node.attrs))


def series_of(group: Any, pyramid_level: int) -> Series:
    ome = attributes_of(group)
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
