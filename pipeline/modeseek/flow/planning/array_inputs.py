"""A DataArray of one image or a stack of them, in memory or backed by Dask, in place of files."""

import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.errors import InputError, some
from modeseek.core.locations import printable
from modeseek.core.metrics import coordinate_name
from modeseek.core.picture import plain_numbers
from modeseek.flow.cluster.checks import Job
from modeseek.flow.failures import Failure
from modeseek.flow.planning.survey import FileToSurvey, Image, Surveyed, stored_under, survey_unreadable
from modeseek.sources.arrays import array_facts, array_layout, chosen_channels, stack_dims
from modeseek.sources.formats.grids.data_arrays import Coding, is_label, plain_labels
from modeseek.sources.formats.series import STACK_AXES
from modeseek.sources.patterns import InputFile
from modeseek.store.marker import Origin


class ArrayInput:
    def __init__(self, array: Any, settings: InputSettings) -> None:
        if hasattr(array, "data_vars"):
            raise InputError(
                'This is a Dataset. Pass one variable, or dataset.to_dataarray("band") to make them channels.'
            )
        if array.ndim - ("image" in array.dims) < 2 or not array.size:
            raise InputError(
                "The array needs the dims y and x, and perhaps channels and a stack such as image or time, "
                f"not {dict(array.sizes)}."
            )
        self._array = array
        stacks = stack_dims([dim for dim in array.dims if dim != "image"], settings)
        self._lettered = list(stacks) if settings.axes else []  # input.axes counts these, so they must stay
        chosen = {dim: _chosen_along(array, dim, axis, settings) for dim, axis in stacks.items()}
        names = {dim: _names_along(array, dim) for dim in stacks}
        if "image" in array.dims:
            # The image coordinate is the whole id, unless it leaves several planes.
            names = {"image": _image_names(array)} | {dim: names[dim] for dim in stacks if len(chosen[dim]) > 1}
            chosen = {"image": range(array.sizes["image"]), **chosen}
        numbered = {dim: STACK_AXES[axis] for dim, axis in stacks.items() if dim in names}
        columns = _columns(array, list(names))

        self._places: dict[str, dict[Hashable, int]] = {}  # of each image, along each stack dim
        self.files = []
        for numbers in itertools.product(*chosen.values()):
            place = dict(zip(chosen, numbers, strict=True))
            image_id = "_".join(names[dim][place[dim]] for dim in names) or _only_name(array)
            coords = {name: entries[tuple(place[dim] for dim in dims)] for name, (dims, entries) in columns.items()}
            coords |= {name: place[dim] for dim, name in numbered.items()}
            self._places[image_id] = place
            self.files.append(InputFile(image_id, f"array[{image_id}]", coords))
        _require_paths([file.id for file in self.files])
        array_layout(self.data_of(self.files[0]), settings)  # refuses now what every worker would refuse

    def data_of(self, image: Any) -> Any:
        """The values of an InputFile or an Image, not computed yet."""
        place = self._places[image.id]
        return self._array.isel({dim: [number] if dim in self._lettered else number for dim, number in place.items()})


def _chosen_along(array: Any, dim: Hashable, axis: str, settings: InputSettings) -> Sequence[int]:
    size = array.sizes[dim]
    wanted = getattr(settings, STACK_AXES[axis])
    chosen = [number for number in range(size) if size == 1 or not wanted or number in wanted]
    if not chosen:
        raise InputError(f"The array has {size} planes along {dim}, and input.{STACK_AXES[axis]} chooses none of them.")
    return chosen


def _image_names(array: Any) -> list[str]:
    if "image" not in array.coords:
        count = array.sizes["image"]
        return [str(number).zfill(len(str(count - 1))) for number in range(count)]
    return ["_".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in array["image"].values]


def _names_along(array: Any, dim: Hashable) -> list[str]:
    """Name the entries of a stack dim by their labels, which stay the same when the stack grows or is sliced."""
    labels = plain_labels(array[dim]) if dim in array.coords else range(array.sizes[dim])
    names = [_as_name(label if isinstance(label, str) and label else f"{dim}{label}") for label in labels]
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:  # two scenes may have one time
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return distinct


def _only_name(array: Any) -> str:
    """Name a single image. One that was taken out of a time series has the id that it has there."""
    if "time" in array.coords and array["time"].ndim == 0:
        return _names_along(array["time"].expand_dims("time"), "time")[0]
    return _as_name(str(array.name or "image"))


def _as_name(label: str) -> str:
    """Leave out the time of a plain date, and the characters that some systems forbid in a folder's name."""
    return re.sub(r"[^\w.+-]+", "_", label.removesuffix("T00:00:00").replace(":", ""))


def _require_paths(ids: Sequence[str]) -> None:
    odd = [name for name in ids if {"", ".", ".."} & set(name.split("/")) or {"\\", "\0"} & set(name)]
    if wrong := odd + [name for name, count in Counter(ids).items() if count > 1]:
        raise InputError(f"The image coordinate must hold distinct relative paths, unlike {some(map(repr, wrong))}.")


def _columns(array: Any, dims: Sequence[Hashable]) -> dict[str, tuple[Sequence[Hashable], Any]]:
    """The coordinates along these dims, each with its own dims and its entries, with None for a blank."""
    columns = {}
    for name, coord in array.coords.items():
        if name == "image" or not is_label(coord, dims):
            continue
        column = coordinate_name(str(name))
        if column in columns:
            raise InputError(f"Two coordinates of the array would both be named {column!r}. Rename {name!r}.")
        entries = plain_labels(coord)
        if coord.dims == ("image",) and coord.dtype.kind == "M":  # stores have these in numpy's spelling
            entries = np.where(coord.isnull().values, entries, [printable(str(time)) for time in coord.values])
        columns[column] = (coord.dims, entries)
    return columns


def survey_array(request: FileToSurvey, job: Job, array: Any) -> Surveyed:
    job.require_fit_worker()
    file = request.file
    stored = stored_under(file.id, job.store) if "" in request.stored_suffixes else None
    try:
        source, shape = _identify(array, job.config.input)
    except Exception as error:
        return survey_unreadable(file, {"": stored} if stored else {}, Failure.of(file, error))
    image = Image(file.id, file.location, "", file.coords, shape, source)
    return Surveyed(file, [image.compared_with(stored)], [], None)


def _identify(array: Any, settings: InputSettings) -> tuple[Origin, tuple[int, ...]]:
    """Give the source of one image, and its shape, with the channels first."""
    layout = array_layout(array, settings)
    values = plain_numbers(layout.upright(array))
    facts, coding = array_facts(array, layout.axes, settings)
    chosen_channels(settings, len(values), facts.channel_names or ())  # refuses a channel that it lacks
    digest = hashlib.sha256(repr((values.shape, values.dtype)).encode())
    digest.update(np.ravel(values).view(np.uint8).data)
    # Other values under the same id are another image, which must not replace the stored one.
    path = f"array {digest.hexdigest()[:12]}"
    # The same values with other facts are the same image, whose result is out of date.
    if facts.as_dict() or coding != Coding():
        meaning = [facts.as_dict(), coding.fills, coding.is_calibrated, str(coding.unsigned)]
        digest.update(json.dumps(meaning, sort_keys=True).encode())
    return Origin(path=path, content=digest.hexdigest()), values.shape
