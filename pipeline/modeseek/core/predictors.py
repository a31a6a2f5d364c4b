"""What a model has learned, as plain data. `engine.predict` applies it, and `learning` fits it."""

import base64
import hashlib
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from modeseek.core.arrays import Array
from modeseek.core.description import Record


def _as_matrix(value: Any) -> Array:
    if isinstance(value, dict):
        name = "float16" if "float16" in value else "float32"
        try:
            numbers = np.frombuffer(base64.b64decode(value[name], validate=True), np.dtype(name).newbyteorder("<"))
            value = numbers.reshape(value["shape"])
        except (KeyError, TypeError) as error:
            raise ValueError("a matrix needs the fields shape, and float32 or float16") from error
    matrix = np.array(value, np.float32, order="C")
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError("a matrix needs two axes and finite numbers")
    return matrix


def _as_fields(matrix: Array) -> dict[str, Any]:
    is_half = np.abs(matrix).max() <= np.finfo(np.float16).max and (matrix.astype(np.float16) == matrix).all()
    numbers = matrix.astype("<f2" if is_half else "<f4")
    return {"shape": list(matrix.shape), numbers.dtype.name: base64.b64encode(numbers.tobytes()).decode()}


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


class ConvolutionalNetwork(Record):
    """The weights of one of the networks in `engine.predict.convolutions`, by the names of its layers."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    layers: dict[str, Matrix]

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(matrix.tobytes() for matrix in self.layers.values())).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConvolutionalNetwork) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)


# Nuclei that give light, nuclei that absorb it, or objects of any other look.
Appearance = Literal["bright", "stained", "other"]


class PixelNetworks(Record):
    appearance: Appearance
    shifts: ConvolutionalNetwork  # where objects are, and which way their centres lie
    sizes: ConvolutionalNetwork | None  # how large an image's objects are. None if it does not know these objects
    micrometres: float | None = Field(None, gt=0, allow_inf_nan=False)  # their usual diameter


class InstancePredictor(Record):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    task: Literal["instances"] = "instances"
    projection: Matrix  # from the channels to the planes that the networks of pixels take
    # The median diameter of the examples' objects: in their own pixels, and in those that the networks see.
    diameter: float = Field(gt=0, allow_inf_nan=False)
    seen_diameter: float = Field(gt=0, allow_inf_nan=False)
    pixels: PixelNetworks | tuple[Network, Network]  # the two perceptrons are those of format 1
    merging: Network  # whether two touching regions belong apart
    choice: Network  # whether a region is an object
    least_chance: float = Field(0.47, gt=0, lt=1)  # from which a region is worth choosing. Format 1 has the default
    is_solid: bool = True  # whether holes in objects are filled


class Context(Record):
    """How much say three views of a pixel have in its class. Each is a weight on the logarithms of their chances."""

    name: str
    own: float = Field(ge=0, allow_inf_nan=False)  # what its own values tell
    near: float = Field(ge=0, allow_inf_nan=False)  # the mean of that over its neighbours
    sigma: float = Field(gt=0, le=8)  # of the Gaussian of that mean, in pixels
    patch: float = Field(ge=0, allow_inf_nan=False)  # what the look of its patch and the surroundings tells

    @model_validator(mode="after")
    def _some_view_has_a_say(self) -> Self:
        if not (self.own or self.patch):
            raise ValueError("a pixel or its patch must have a say")
        return self


class UsualValues(Record):
    """Where the examples lie among the logarithms of values. Neither matrix has a column of constants."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    whitening: Matrix  # (channel, channel): after it, nearly all their pixels are within 1 of their mean
    centres: Matrix  # (centre, channel): that mean, and then each class's, after the whitening


class PixelClasses(Record):
    network: Network  # from the logarithms of a pixel's values to one output for each class
    context: Context
    usual: UsualValues
    metres: float | None = Field(None, gt=0, allow_inf_nan=False)  # the side of the examples' pixels


class ClassPredictor(Record):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    task: Literal["classes"] = "classes"
    classes: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(min_length=1)  # the truth's numbers; 0 is background
    projection: Matrix  # from the scaled channels to the few planes that patches are described in
    networks: list[Network]  # each from a patch's features to one output for each class
    pixels: PixelClasses | None = None  # formats 1 and 2 have none, and give each patch one class

    @model_validator(mode="after")
    def _networks_fit(self) -> Self:
        of_pixels = [self.pixels.network] if self.pixels else []
        if any(network.n_outputs != len(self.classes) for network in self.networks + of_pixels):
            raise ValueError("a network needs one output for each class")
        if bool(self.networks) != (self.pixels is None or self.pixels.context.patch > 0):
            raise ValueError("it must have networks for patches exactly if those have a say")
        return self
