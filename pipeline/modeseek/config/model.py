"""`Model`, the reference to one that a store's header holds, and its file, which docs/store.md describes."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from modeseek.core.description import Record
from modeseek.core.errors import SettingsError
from modeseek.core.locations import Place, is_address, printable
from modeseek.core.outputs import local_path, replacing
from modeseek.core.predictors import ClassPredictor, InstancePredictor
from modeseek.version import __version__

FORMAT = 3
_FORMAT_FIELD = "modeseek_model"
_GET_ANOTHER = "Copy it again, or make it again with `modeseek learn`."
# Format 1 did not record the methods, which had these versions.
_METHODS_OF_FORMAT_1 = {
    "instances": {"value scale": "2", "pixel features": "1", "region features": "1"},
    "classes": {
        "value scale": "2",
        "patch features": "1",
        "filter": "1",
        "refine": "1",
        "merge tree": "1, weights d1f82fcb",
    },
}


class HeldOutScore(Record):
    """How a trial model did on examples that it was not fitted to."""

    name: str  # such as "F1"
    value: FiniteFloat
    held_out: str  # which examples, such as "4 of 20 images"
    accuracy: FiniteFloat | None = None  # for classes: the share of those pixels that were right


class ModelContents(Record):
    model_config = ConfigDict(extra="forbid")

    task: Literal["instances", "classes"]
    n_channels: int = Field(ge=1)
    channel_names: list[str] | None = None
    value_kind: Literal["color", "measurement", "auto"]
    value_range: list[tuple[FiniteFloat, FiniteFloat]] | None = None  # by channel. None is each image's own
    value_type: str | None = None  # of the examples, if they share one, as numpy names it
    settings: dict[str, Any] = {}  # that the predictor's features depend on, by dotted name
    object_diameters: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None  # percentiles 5, 50 and 95
    class_names: dict[int, str] = {}
    score: HeldOutScore | None = None
    credits: str = ""
    methods: dict[str, str] = {}  # the version of each method that the predictor's numbers depend on
    predictor: InstancePredictor | ClassPredictor = Field(discriminator="task")

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.predictor.task != self.task:
            raise ValueError(f"a model of {self.task} has a predictor of {self.predictor.task}")
        for by_channel in (self.channel_names, self.value_range):
            if by_channel is not None and len(by_channel) != self.n_channels:
                raise ValueError(f"names and ranges must be given for all {self.n_channels} channels")
        return self


class Decoded(NamedTuple):
    contents: ModelContents
    digest: str


def encode(contents: ModelContents) -> bytes:
    """Equal contents give equal bytes."""
    fields = contents.model_dump(mode="json")
    return as_bytes({_FORMAT_FIELD: FORMAT, "sha256": _checksum(fields), "model": fields})


def as_bytes(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=1).encode() + b"\n"


@lru_cache(maxsize=4)  # every task brings its model to the worker again
def decode(data: bytes) -> Decoded:
    """The errors leave it to the caller to name the file."""
    document = _document(data)
    if document[_FORMAT_FIELD] > FORMAT:
        raise SettingsError(
            f"this model has format {document[_FORMAT_FIELD]}, which is newer than format {FORMAT} of this "
            f"modeseek, {__version__}. Upgrade modeseek."
        )
    digest = _checksum(document.get("model"))
    if document.get("sha256") != digest:
        raise SettingsError(f"this model is damaged: its checksum does not fit its contents. {_GET_ANOTHER}")
    try:
        contents = ModelContents.model_validate(document.get("model"))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "model"
        raise SettingsError(f"this model is damaged ({place}: {problem['msg']}). {_GET_ANOTHER}") from None
    if document[_FORMAT_FIELD] == 1:
        contents = contents.model_copy(update={"methods": _METHODS_OF_FORMAT_1[contents.task]})
    return Decoded(contents, digest)


def _document(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, dict) and isinstance(document.get(_FORMAT_FIELD), int):
        return document
    if _FORMAT_FIELD.encode() in data[:100]:
        raise SettingsError(f"this model is damaged or cut short. {_GET_ANOTHER}")
    raise SettingsError("this is not a modeseek model, or it is damaged. Name a file that `modeseek learn` wrote.")


def _checksum(fields: Any) -> str:
    """Of the values and not their text, so that a file whose line ends were converted is still the same model."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


BUNDLED = ("nuclei-fluorescent", "nuclei-stained")
_DIGEST_LENGTH = 16
# No model is near this size, so a larger file is something else, and is not read to its end.
_MOST_BYTES = 2**28


@dataclass(frozen=True)
class ModelReference:
    """Tells which model is meant, without its contents."""

    name: str
    digest: str
    task: str = field(default="", compare=False)  # known only for the model of a named set

    def __str__(self) -> str:
        return f"{self.name}@{self.digest}"

    @classmethod
    def parse(cls, text: str, task: str = "") -> Self:
        name, _, digest = text.rpartition("@")
        return cls(name, digest, task)


class Model:
    """What `learn` has learned: how to find one kind of object, or how to tell some classes apart.

    Get one from `modeseek.learn` or `Model.load`, and give it as the setting `model`. Two models are equal if
    their contents are, whatever their names.

    Parameters
    ----------
    data
        The bytes of a model file.
    name
        What messages and stores call the model.

    Raises
    ------
    SettingsError
        If the bytes are not a model, are damaged, or have a newer format than this release reads.

    Examples
    --------
    >>> import modeseek
    >>> model = modeseek.Model.load("nuclei-fluorescent")
    >>> model.task, model.n_channels
    ('instances', 1)
    >>> modeseek.Config(model=model).levels
    ['instances']
    """

    def __init__(self, data: bytes, name: str = "unsaved") -> None:
        try:
            self._contents, self._digest = decode(data)
        except SettingsError as error:
            raise SettingsError(f"{name}: {error}") from None
        self._data = data
        self._name = os.path.basename(name)

    @classmethod
    def load(cls, source: Place) -> Self:
        """Read a model.

        Parameters
        ----------
        source
            The path of a file, or the name of a bundled model: "nuclei-fluorescent" or "nuclei-stained".

        Returns
        -------
        Model
            The model.

        Raises
        ------
        SettingsError
            If the file cannot be read, is not a model, is damaged, or has a newer format.

        Examples
        --------
        >>> import modeseek
        >>> modeseek.Model.load("nuclei-stained").n_channels
        3
        """
        name = printable(os.fspath(source))
        if is_address(name):
            raise SettingsError("A model is read from a local file. Download it, and give its path.")
        path = files("modeseek") / "models" / f"{name}.model" if source in BUNDLED else Path(source).expanduser()
        try:
            with path.open("rb") as file:
                data = file.read(_MOST_BYTES)
        except OSError as error:
            raise SettingsError(
                f"{name}: {error.strerror}. Name a file that `modeseek learn` wrote, "
                f"or a bundled model: {' or '.join(BUNDLED)}."
            ) from None
        return cls(data, name)

    def save(self, path: Place) -> None:
        """Write the model to a file, in place of any that is there. A failure never leaves half a file.

        Parameters
        ----------
        path
            The file. By custom its name ends in .model.

        Raises
        ------
        SettingsError
            If the file cannot be written.

        Examples
        --------
        >>> import modeseek
        >>> model = modeseek.Model.load("nuclei-fluorescent")
        >>> model.save("copy.model")
        >>> modeseek.Model.load("copy.model") == model
        True
        """
        with replacing(local_path(path)) as written, written.open("wb") as file:
            file.write(self._data)
            file.flush()
            os.fsync(file.fileno())

    @property
    def name(self) -> str:
        """The bundled name or the name of the file that it was loaded from, or "unsaved"."""
        return self._name

    @property
    def digest(self) -> str:
        """The start of the file's checksum. It tells one model from another."""
        return self._digest[:_DIGEST_LENGTH]

    @property
    def task(self) -> str:
        """Either "instances" or "classes", which is also the name of the level that the model makes."""
        return self._contents.task

    @property
    def n_channels(self) -> int:
        """How many channels an image must have, after `input.channels`."""
        return self._contents.n_channels

    @property
    def channel_names(self) -> list[str] | None:
        """The names that the examples' files gave those channels, if they all gave the same."""
        names = self._contents.channel_names
        return list(names) if names else None

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the model brings to a run, by dotted name: its value scale, and those of its features."""
        contents = self._contents
        value_range = list(contents.value_range) if contents.value_range else "image"
        return {"values.kind": contents.value_kind, "values.range": value_range, **contents.settings}

    @property
    def value_type(self) -> str | None:
        """The type of the examples' values, such as "uint16", if they shared one."""
        return self._contents.value_type

    @property
    def context(self) -> str | None:
        """What tells a pixel's class: "pixel", "neighbours", "neighbourhood", "patch" or "surroundings"."""
        predictor = self._contents.predictor
        if not isinstance(predictor, ClassPredictor):
            return None
        return predictor.pixels.context.name if predictor.pixels else "surroundings"

    @property
    def object_diameters(self) -> tuple[float, float, float] | None:
        """The 5th percentile, the median and the 95th percentile of the examples' objects, in pixels."""
        return self._contents.object_diameters

    @property
    def class_names(self) -> dict[int, str]:
        """The name of each class by its number, where the truth had names."""
        return dict(self._contents.class_names)

    @property
    def score(self) -> HeldOutScore | None:
        """The `name` and `value` of a trial model's score, and the examples `held_out` for it. None with too few.

        For classes it also has the `accuracy`.
        """
        return self._contents.score

    @property
    def credits(self) -> str:
        """Whose images and labels the model was learned from."""
        return self._contents.credits

    @property
    def methods(self) -> dict[str, str]:
        """The version of each of the engine's methods that the model depends on. It runs only with those."""
        return dict(self._contents.methods)

    @property
    def predictor(self) -> InstancePredictor | ClassPredictor:
        """The fitted numbers, which the engine applies."""
        return self._contents.predictor

    def __bytes__(self) -> bytes:
        return self._data

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._data, self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and other._digest == self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        score = f"; held-out {self.score.name} {self.score.value:.3f}" if self.score else ""
        return f"<modeseek.Model {self.name!r}: {self.task}, from {self.n_channels} channel(s){score}>"


def model_of(contents: ModelContents) -> Model:
    return Model(encode(contents))


def reference_to(model: Model | ModelReference) -> ModelReference:
    return ModelReference(model.name, model.digest)
