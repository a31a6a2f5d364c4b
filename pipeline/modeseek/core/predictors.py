"""What a model has learned, as plain data. `engine.predict` applies it, and `learning` fits it."""

import base64
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from modeseek.core.arrays import Array
from modeseek.core.description import Record


def _as_matrix(value: Any) -> Array:
    if isinstance(value, dict):
        try:
            value = np.frombuffer(base64.b64decode(value["float32"], validate=True), "<f4").reshape(value["shape"])
        except (KeyError, TypeError) as error:
            raise ValueError("a matrix needs the fields shape and float32") from error
    matrix = np.array(value, np.float32, order="C")
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError("a matrix needs two axes and finite numbers")
    return matrix


def _as_fields(matrix: Array) -> dict[str, Any]:
    return {"shape": list(matrix.shape), "float32": base64.b64encode(matrix.astype("<f4").tobytes()).decode()}


# An affine map (output, input + 1), whose last column is the constant. In JSON it is its shape and its bytes.
Matrix = Annotated[Array, PlainValidator(_as_matrix), PlainSerializer(_as_fields)]


class Network(Record):
    """A perceptron: affine layers, with max(0, x) between them. Its outputs are log-odds."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    layers: list[Matrix] = Field(min_length=1)

    @model_validator(mode="after")
    def _layers_fit(self) -> Self:
        for layer, following in zip(self.layers, self.layers[1:], strict=False):
            if following.shape[1] != len(layer) + 1:
                raise ValueError("the layers of a network do not fit each other")
        return self

    @property
    def n_inputs(self) -> int:
        return self.layers[0].shape[1] - 1

    @property
    def n_outputs(self) -> int:
        return len(self.layers[-1])


class InstancePredictor(Record):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    task: Literal["instances"] = "instances"
    projection: Matrix  # from the scaled channels to a few planes. In the first, objects are brighter than the rest
    # The median diameter of the examples' objects: in their own pixels, and in those that the networks see.
    diameter: float = Field(gt=0, allow_inf_nan=False)
    seen_diameter: float = Field(gt=0, allow_inf_nan=False)
    pixels: tuple[Network, Network]  # from the image to a draft of the maps, and from the draft to the maps
    merging: Network  # whether two touching regions belong apart
    choice: Network  # whether a region is an object
    is_solid: bool = True  # whether holes in objects are filled


class ClassPredictor(Record):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    task: Literal["classes"] = "classes"
    classes: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(min_length=1)  # the truth's numbers; 0 is background
    projection: Matrix  # from the scaled channels to a few planes
    networks: list[Network] = Field(min_length=1)  # each from a patch's features to one output for each class

    @model_validator(mode="after")
    def _networks_fit(self) -> Self:
        if any(network.n_outputs != len(self.classes) for network in self.networks):
            raise ValueError("a network needs one output for each class")
        return self
