"""Tell no-data from background, since a model's level has 0 for both."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

from modeseek.config import Config, Model
from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.predictors import ClassPredictor
from modeseek.results.images.result import Result
from modeseek.sources.fingerprint import open_original
from modeseek.store.marker import Marker

# Marks the pixels (y, x) of a box at which the image has data.
HasData = Callable[[Box], Array]


def model_making(level: str, config: Config) -> Model | None:
    """The model that made a level, if the store has it. That of the setting `model` names its level by its task."""
    model = config.objects[level].model if level in config.objects else config.model
    return model if isinstance(model, Model) and config.kind_of(level) == model.task else None


def possible_classes(level: str, config: Config) -> list[int] | None:
    """The numbers that a level of classes can have, with 0 for a background. None if there is no model to tell."""
    model = model_making(level, config)
    return model.predictor.classes if model and isinstance(model.predictor, ClassPredictor) else None


@contextmanager
def open_data_mask(result: Result, level: str, otherwise: HasData) -> Iterator[HasData]:
    """Tell no-data by the level's confidence, by a level in which 0 means nothing else, or else by the source.

    If that is gone too, `otherwise` has to tell.
    """
    if result.has("confidence", level):
        yield lambda box: result.confidence(level, box.window) > 0
        return
    if telling := [name for name in result.levels if not _has_background(name, result.config)]:
        yield lambda box: result.level(telling[0], box.window) > 0
        return
    marker = cast(Marker, result.description)
    source = marker.source
    settings = result.config.input
    with open_original(
        source.path,
        source.channels,
        marker.plane,
        settings,
        stamp=source.stamp,
        content=source.content,
        mosaic=source.mosaic,
        part="valid",
    ) as read_valid:
        yield (lambda box: read_valid(box.window)) if read_valid else otherwise


def _has_background(level: str, config: Config) -> bool:
    classes = possible_classes(level, config)
    return 0 in classes if classes else config.kind_of(level) is not Kind.PARTITION
