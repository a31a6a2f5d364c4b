"""A DataArray as our facts and as a series, whether it is the user's or a variable of Zarr or NetCDF."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modeseek.core.description import Facts
from modeseek.core.locations import printable
from modeseek.core.metrics import coordinate_name
from modeseek.sources.formats.axes import STACK_AXES, stored_axes
from modeseek.sources.formats.grid_place import place_facts
from modeseek.sources.formats.grid_values import Coding, channel_names, coding_of
from modeseek.sources.formats.series import Index, Selection, Series


def facts_of(array: Any, axes: str) -> tuple[Facts, Coding]:
    """Read what a DataArray says beside its values. `axes` has a letter for each of its dims."""
    dim_of = dict(zip(axes, array.dims, strict=True))
    coding = coding_of(array, dim_of.get("c"))
    place = place_facts(array, dim_of["y"], dim_of["x"]) if "y" in dim_of else Facts()
    names = channel_names(array, dim_of.get("c"))
    return place.model_copy(update={"channel_names": names, "calibration": coding.calibration}), coding


def series_of(array: Any) -> Series:
    """Describe a lazy variable of a file, whose values are not decoded."""
    axes = stored_axes(array.dims, array.shape, {name: coord.attrs for name, coord in array.coords.items()})
    facts, coding = facts_of(array, axes)
    stack_dims = [dim for dim, axis in zip(array.dims, axes, strict=True) if axis in STACK_AXES]
    labels = {
        coordinate_name(str(name)): (coord.dims, plain_labels(coord))
        for name, coord in array.coords.items()
        if is_label(coord, stack_dims)
    }

    def read(selection: Selection) -> NDArray[Any]:
        return coding.numbers(array.variable[selection].values)

    return Series(
        axes=axes,
        shape=array.shape,
        dtype=array.dtype if coding.unsigned is None else coding.unsigned,
        read=read,
        is_rgb=axes == "yxc" and array.shape[2] == 3,
        nodata=coding.nodata,
        has_windows=True,
        facts=facts,
        coords_of=partial(_labels_at, labels, array.dims),
    )


def is_label(coord: Any, stack_dims: Sequence[Hashable]) -> bool:
    """Tell whether a coordinate tells images apart: it runs along the stack, or is the time of them all."""
    if coord.dims:
        return set(coord.dims) <= set(stack_dims)
    return coord.dtype.kind == "M" or coord.name == "time"


def plain_labels(coord: Any) -> NDArray[np.object_]:
    """Give a coordinate's entries as JSON can hold them: numbers, text, times in ISO 8601, and None for a blank."""
    values = coord.values
    if values.dtype.kind in "iuf":
        return np.where(np.isfinite(values), values.astype(object), np.array(None))
    if values.dtype.kind == "M":
        texts = [str(time).rstrip("0").rstrip(".") for time in np.datetime_as_string(values.ravel(), "us")]
    else:
        texts = [printable(entry.decode() if isinstance(entry, bytes) else str(entry)) for entry in values.ravel()]
    return np.where(coord.isnull().values, np.array(None), np.array(texts, object).reshape(values.shape))


def _labels_at(
    labels: Mapping[str, tuple[Sequence[Hashable], NDArray[np.object_]]], dims: Sequence[Hashable], index: Index
) -> dict[str, Any]:
    at = {dims[position]: number for position, number in index.items()}
    return {
        name: entries[tuple(at[dim] for dim in along)]
        for name, (along, entries) in labels.items()
        if at.keys() >= set(along)  # input.axes may have made other dims the stack
    }
