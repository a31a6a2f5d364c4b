"""A result is made part by part: first the levels that share the label stack, and then each named set of objects.

Each part is one pass of the engine over the picture, with its own settings and the labels of the levels it needs.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from modeseek.config import Config, SetConfig
from modeseek.config.settings import set_settings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Description, Facts, ValueScale
from modeseek.core.errors import InputError
from modeseek.core.picture import Picture, has_data
from modeseek.engine.methods import methods_for
from modeseek.engine.segment import Products, segment
from modeseek.sources.arrays import chosen_channels


class LabelFile(NamedTuple):
    """The user's own labels for one image."""

    location: str
    digest: str
    is_numbered: bool  # each object has a number of its own, so a window can be read by itself


class LabelFiles(Protocol):
    """Finds and reads those. They are paired and understood as truths are, which a higher package knows."""

    def match(self, image_ids: Sequence[str], folder: str, inputs: Iterable[str]) -> dict[str, str | InputError]:
        """Give the location of each image's labels, or why there is none."""

    def identify(self, location: str, image_id: str, shape: Shape) -> LabelFile: ...

    def read(self, file: LabelFile, image_id: str, shape: Shape, facts: Facts, box: Box) -> Array: ...


# Gives the labels of a level over a picture. For a set of given labels that is not made yet, it gives those.
LabelsOf = Callable[[str, Facts], Array]


def recipes_for(config: Config, files: Mapping[str, LabelFile]) -> dict[str, str]:
    """Digest, for each set, all that its result depends on beside the image and the store's own digest."""
    recipes: dict[str, str] = {}
    for name in config.parts[1:]:
        own = config.objects[name]
        others = [recipes.get(other) for other in own.others.values()]
        given = files[name].digest if name in files else None
        identity = [set_settings(own), methods_for(config.settings_of(name)), others, given]
        recipes[name] = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
    return recipes


def picture_for(config: Config, picture: Picture, labels_of: LabelsOf) -> Picture:
    """The picture as the part with these settings sees it."""
    if not isinstance(config, SetConfig):
        return picture
    own = config.own
    channels = picture.channels
    if own.channels:
        try:
            channels = chosen_channels(config.input, len(picture.values), picture.facts.channel_names or ())
        except InputError as error:
            raise InputError(str(error).replace("input.channels", f"objects.{config.name}.channels")) from None
    labels = {role: labels_of(level, picture.facts) for role, level in own.others.items()}
    if own.labels:
        labels["given"] = labels_of(config.name, picture.facts)
    valid = picture.valid & has_data(picture.values, channels, None)
    return picture._replace(channels=channels, valid=valid, labels=labels)


def segment_parts(
    picture: Picture,
    config: Config,
    parts: Iterable[str],
    labels_of: LabelsOf,
    scales: Mapping[str, ValueScale] | None = None,
    n_threads: int = 1,
) -> dict[str, Products]:
    """Make some parts of a picture's result. `labels_of` is asked only for what these do not give."""
    made: dict[str, Products] = {}
    planes: dict[str, Array] = {}

    def any_labels(level: str, facts: Facts) -> Array:
        return planes[level] if level in planes else labels_of(level, facts)

    for part in parts:
        settings = config.settings_of(part)
        try:
            seen = picture_for(settings, picture, any_labels)
            made[part] = products = segment(seen, settings, None if part else scales, n_threads=n_threads)
        except InputError as error:
            raise of_part(part, error) from None
        if products.labels is not None:
            planes.update(zip(products.description.levels, products.labels, strict=True))
    return made


def of_part(part: str, error: InputError) -> InputError:
    return InputError(f"for the set {part}, {error}") if part else error


def described(made: Mapping[str, Products], recipes: Mapping[str, str], kept: Description | None = None) -> Description:
    """Describe an image that has these parts, beside any that it keeps."""
    description = made[""].description if kept is None else kept
    no_facts = dict.fromkeys(Facts.model_fields)  # they are the image's, and are not stored twice
    sets = dict(description.objects or {})
    for name, products in made.items():
        if name:
            sets[name] = products.description.model_copy(update=no_facts | {"recipe": recipes.get(name)})
    return description.model_copy(update={"objects": sets or None})
