"""A DataArray with an `image` dimension, in memory or backed by Dask, in place of files."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from modeseek.config import InputSettings
from modeseek.errors import InputError, some
from modeseek.flow.checks import Job
from modeseek.flow.failures import Failure
from modeseek.flow.survey import Surveyed, image_of
from modeseek.metrics import coordinate_name
from modeseek.picture import array_layout, from_array
from modeseek.sources.discovery import InputFile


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
        odd = [name for name in ids if {"", ".", "..", "zarr.json"} & set(name.split("/")) or {"\\", "\0"} & set(name)]
        if wrong := odd + [name for name, count in Counter(ids).items() if count > 1]:
            raise InputError(
                f"The image coordinate must hold distinct relative paths, unlike {some(map(repr, wrong))}."
            )
        columns = {
            coordinate_name(str(name)): coord.values.tolist()
            if coord.dtype.kind in "iuf"
            else list(map(str, coord.values))
            for name, coord in array.coords.items()
            if coord.dims == ("image",) and name != "image"
        }
        self._position = {name: position for position, name in enumerate(ids)}
        self.files = [
            InputFile(
                name, f"array[{name}]", {key: values[i] for key, values in columns.items() if values[i] == values[i]}
            )
            for name, i in self._position.items()
        ]

    def data_of(self, image: Any) -> Any:
        """The values of an InputFile or an Image, not computed yet."""
        return self._array[self._position[image.id]]


def survey_array(file: InputFile, job: Job, array: Any) -> Surveyed:
    job.require_fit_worker()
    try:
        picture = from_array(array, job.config.input)
    except InputError as error:
        return Surveyed(file, [], [], Failure.of(file, error))
    digest = hashlib.sha256(repr((picture.values.shape, picture.values.dtype)).encode())
    digest.update(np.ravel(picture.values).view(np.uint8).data)
    # Other values under the same id are another image, which must not replace the stored one.
    source = {"path": f"array {digest.hexdigest()[:12]}", "stamp": "", "content": digest.hexdigest()}
    marker = job.store.marker(file.id) if job.store else None
    shape = (len(picture.values), picture.valid.shape[0], picture.valid.shape[1])
    return Surveyed(file, [image_of(file, "", {}, shape, source, marker)], [], None)
