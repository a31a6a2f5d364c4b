"""OME-Zarr 0.4 and 0.5 images and plates, plain Zarr arrays, and the variables that xarray writes."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.core.locations import child, filesystem, parent, zarr_store
from modeseek.core.units import converted, pixel_size_facts, with_z_step
from modeseek.sources.formats.grids import data_arrays
from modeseek.sources.formats.grids.data_arrays import AXIS_OF_DIM
from modeseek.sources.formats.series import Series, at_level, with_channel_names

MARKS = frozenset({"zarr.json", ".zgroup", ".zarray"})  # a folder that has one of these files is Zarr
EXPORT_MARK = "exported_by_modeseek"  # the attribute by which a later run passes over an export


def has_attribute(location: str, name: str) -> bool:
    try:
        return name in json.loads(filesystem(location).cat_file(f"{location}/zarr.json"))["attributes"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _open(location: str) -> Any:
    import zarr  # slow to import, and most collections have no Zarr in them

    return zarr.open(zarr_store(location), mode="r")


def images_under(location: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """List the path of each image in a Zarr hierarchy, with its coordinates on a plate."""
    node = _open(location)
    ome = _ome_attributes(node)
    if hasattr(node, "shape") or "multiscales" in ome:
        yield "", {}
    elif "plate" in ome:
        for well in ome["plate"]["wells"]:
            row, column = well["path"].split("/")
            for field, image in enumerate(_ome_attributes(node[well["path"]])["well"]["images"]):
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
    if not hasattr(node, "shape"):
        return _ome_series(node, pyramid_level), []
    from modeseek.sources.formats.grids.variables import zarr_variable  # here, since it loads xarray

    array = at_level([node], pyramid_level)
    folder = parent(location)
    has_names = getattr(array.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in array.attrs
    is_in_group = has_names and any(filesystem(folder).isfile(child(folder, mark)) for mark in ("zarr.json", ".zgroup"))
    variable, coordinates = zarr_variable(array, _open(folder) if is_in_group else {})
    return data_arrays.series_of(variable), [child(folder, name) for name in coordinates]


def _ome_attributes(node: Any) -> dict[str, Any]:
    """Give the OME attributes, which 0.5 keeps under "ome" and 0.4 at the top."""
    return dict(node.attrs.get("ome", node.attrs))


def _ome_series(group: Any, pyramid_level: int) -> Series:
    ome = _ome_attributes(group)
    multiscale = ome["multiscales"][0]
    dataset = at_level(multiscale["datasets"], pyramid_level)
    array = group[dataset["path"]]
    # Before 0.4, axes were bare names, or not given.
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    letters = _letters(axes)
    channels = ome.get("omero", {}).get("channels", [])
    colors = [str(channel.get("color")).upper() for channel in channels]
    facts = _placement_facts(multiscale, dataset, axes, [letters.index("y"), letters.index("x")])
    if "z" in letters:
        (step,), _ = _transform(multiscale, dataset, [letters.index("z")])
        facts = with_z_step(facts, float(step), axes[letters.index("z")].get("unit"))
    facts = with_channel_names(facts, [channel.get("label") for channel in channels])
    return Series(
        axes=letters,
        shape=array.shape,
        dtype=array.dtype,
        read=array.__getitem__,
        is_rgb=array.dtype == np.uint8 and colors == ["FF0000", "00FF00", "0000FF"],
        has_windows=True,
        facts=facts,
    )


def _letters(axes: list[dict[str, Any]]) -> str:
    """Give each axis a letter by its type, or else by its name."""
    by_name = [AXIS_OF_DIM.get(axis["name"].lower(), "p") for axis in axes]
    letters = [AXIS_OF_DIM.get(str(axis.get("type")), letter) for axis, letter in zip(axes, by_name, strict=True)]
    if letters.count("y") == letters.count("x") == 1:
        return "".join(letters)
    # Under other names, rows and columns are the last two axes in space.
    in_space = [i for i, axis in enumerate(axes) if axis.get("type", "space") == "space" and letters[i] not in "ct"]
    if len(in_space) < 2:
        raise InputError("its header names fewer than two axes in space. Mend the axes of its multiscales.")
    letters = ["p" if letter in "yx" else letter for letter in letters]
    letters[in_space[-2]] = "y"
    letters[in_space[-1]] = "x"
    return "".join(letters)


def _placement_facts(
    multiscale: dict[str, Any], dataset: dict[str, Any], axes: list[dict[str, Any]], positions: list[int]
) -> Facts:
    """Read the pixel size and the translation of one resolution. `positions` are those of y and x."""
    size, shift = _transform(multiscale, dataset, positions)
    finest_size, _ = _transform(multiscale, multiscale["datasets"][0], positions)
    height_unit, width_unit = (axes[position].get("unit") for position in positions)
    unit = width_unit or height_unit
    facts = pixel_size_facts(size[0], size[1], unit, height_unit)
    changes: dict[str, Any] = {}
    if not finest_size.all():
        return facts
    if (size != finest_size).any():
        changes["downsample"] = (size / finest_size).tolist()
    if shift.any() and facts.unit:
        changes["translation"] = [converted(float(shift[0]), height_unit or unit, unit), float(shift[1])]
    elif shift.any():
        changes["translation"] = (shift / finest_size).tolist()  # with no unit, in pixels of the finest level
    return facts.model_copy(update=changes)


def _transform(
    multiscale: dict[str, Any], dataset: dict[str, Any], positions: list[int]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Compose a resolution's own steps, and then those of the whole image, into one scale and one translation."""
    scale = np.ones(len(positions))
    shift = np.zeros(len(positions))
    for step in (*dataset.get("coordinateTransformations", []), *multiscale.get("coordinateTransformations", [])):
        if "scale" in step:
            factors = np.take(step["scale"], positions)
            scale *= factors
            shift *= factors
        elif "translation" in step:
            shift += np.take(step["translation"], positions)
    return scale, shift
