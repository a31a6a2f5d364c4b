"""A DataArray with an `image` dimension, in memory or backed by Dask, in place of files."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.errors import InputError, some
from modeseek.core.locations import printable
from modeseek.core.metrics import coordinate_name
from modeseek.flow.cluster.checks import Job
from modeseek.flow.failures import Failure
from modeseek.flow.survey import Image, Surveyed, stored_under, survey_unreadable
from modeseek.sources.arrays import array_layout, from_array
from modeseek.sources.input_file import InputFile
from modeseek.store.marker import Source


class ArrayInput:
    def __init__(self, array: Any, settings: InputSettings) -> None:
        if not array.sizes.get("image"):
            raise InputError(
                f"The array needs the dims (image, y, x) and perhaps one of channels, not {dict(array.sizes)}."
            )
        self._array = array.transpose("image", ...)
        array_layout(self._array[0], settings)  # refuses now what every worker would refuse
        digits = len(str(array.sizes["image"] - 1))
        names = (
            array["image"].values
            if "image" in array.coords
            else [f"{i:0{digits}}" for i in range(array.sizes["image"])]
        )
        ids = ["_".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in names]
        odd = [name for name in ids if {"", ".", ".."} & set(name.split("/")) or {"\\", "\0"} & set(name)]
        if wrong := odd + [name for name, count in Counter(ids).items() if count > 1]:
            raise InputError(
                f"The image coordinate must hold distinct relative paths, unlike {some(map(repr, wrong))}."
            )
        columns = _columns(array)
        self._position = {name: position for position, name in enumerate(ids)}
        self.files = [
            InputFile(name, f"array[{name}]", {key: values[position] for key, values in columns.items()})
            for name, position in self._position.items()
        ]

    def data_of(self, image: Any) -> Any:
        """The values of an InputFile or an Image, not computed yet."""
        return self._array[self._position[image.id]]


def _columns(array: Any) -> dict[str, list[Any]]:
    """The coordinates along `image`, with None for a blank."""
    columns: dict[str, list[Any]] = {}
    for name, coord in array.coords.items():
        if coord.dims != ("image",) or name == "image":
            continue
        column = coordinate_name(str(name))
        if column in columns:
            raise InputError(f"Two coordinates of the array would both be named {column!r}. Rename {name!r}.")
        is_number = coord.dtype.kind in "iuf"
        values = coord.values.tolist() if is_number else [printable(str(value)) for value in coord.values]
        is_blank = ~np.isfinite(coord.values) if is_number else coord.isnull().values
        columns[column] = [None if blank else value for value, blank in zip(values, is_blank, strict=True)]
    return columns


def survey_array(file: InputFile, job: Job, array: Any) -> Surveyed:
    job.require_fit_worker()
    stored = stored_under(file.id, job.store)
    try:
        picture = from_array(array, job.config.input)
    except Exception as error:
        return survey_unreadable(file, {"": stored} if stored else {}, Failure.of(file, error))
    digest = hashlib.sha256(repr((picture.values.shape, picture.values.dtype)).encode())
    digest.update(np.ravel(picture.values).view(np.uint8).data)
    # Other values under the same id are another image, which must not replace the stored one.
    source = Source(path=f"array {digest.hexdigest()[:12]}", content=digest.hexdigest())
    shape = (len(picture.values), picture.valid.shape[0], picture.valid.shape[1])
    image = Image(file.id, file.location, "", file.coords, shape, source)
    return Surveyed(file, [image.compared_with(stored)], [], None)
