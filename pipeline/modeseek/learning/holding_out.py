"""Set about a fifth of the examples aside, and score a model on them."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from modeseek.config import Config, Model
from modeseek.config.model import HeldOutScore
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.segment import segment
from modeseek.evaluation.scores import (
    ClassCounts,
    ObjectCounts,
    class_scores,
    count_classes,
    count_objects,
    mostly_known,
    object_scores,
)
from modeseek.learning.example import Example, Workers

Item = TypeVar("Item")
_HELD_OUT_SHARE = 0.2


class Split(NamedTuple):
    fitted: list[Example]
    held_out: list[Example]
    description: str


def is_enough(examples: Sequence[Example], task: str) -> bool:
    """Tell whether there is anything to tell apart: an object and its background, or two classes."""
    seen: set[int] = set()
    for example in examples:
        labels = example.truth[example.known]
        seen.update(np.flatnonzero(np.bincount(labels > 0 if task == "instances" else labels)).tolist())
        if len(seen) > 1 or (task == "instances" and 1 in seen):
            return True
    return False


def split(images: Sequence[Sequence[Example]], task: str) -> Split | None:
    """Split the examples, which are given by image. None if there are too few labels for both parts."""
    labelled = [image for image in images if _has_labels(image)]
    empty = [example for image in images if not _has_labels(image) for example in image]
    if len(labelled) > 1:
        fitted_images, held_images = _with_a_fifth_aside(labelled)
        fitted = [example for image in fitted_images for example in image]
        held_out = [example for image in held_images for example in image]
        description = f"{len(held_images):,} of {len(images):,} images"
    else:
        (crops,) = labelled
        fitted, held_out = _with_a_fifth_aside(crops) if len(crops) > 1 else _cut_in_two(crops[0])
        description = "a part of the one labelled image"
    if not is_enough(fitted, task) or not _has_labels(held_out):
        return None
    return Split(fitted + empty, held_out, description)


def _has_labels(examples: Sequence[Example]) -> bool:
    return any(example.truth[example.known].any() for example in examples)


def _with_a_fifth_aside(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    count = max(1, round(_HELD_OUT_SHARE * len(items)))
    aside = {int((turn + 0.5) * len(items) / count) for turn in range(count)}
    return [item for at, item in enumerate(items) if at not in aside], [items[at] for at in sorted(aside)]


def _cut_in_two(example: Example) -> tuple[list[Example], list[Example]]:
    """Cut across the longer side, where a fifth of the labelled pixels lie beyond."""
    whole = Box.of(example.truth.shape)
    rows, columns = np.nonzero(example.known & (example.truth > 0))
    axis, places = (0, rows) if np.ptp(rows) > np.ptp(columns) else (1, columns)
    cut = int(np.quantile(places, 1 - _HELD_OUT_SHARE))
    before = whole.along(axis, 0, cut)
    beyond = whole.along(axis, cut, whole.stop[axis])
    return [_cropped(example, before)], [_cropped(example, beyond)]


def _cropped(example: Example, box: Box) -> Example:
    return Example(example.picture.cropped(box), example.scale, example.truth[box.window], example.known[box.window])


def score_held_out(model: Model, parts: Split, workers: Workers) -> HeldOutScore:
    if model.task == "instances":
        f1 = object_scores(workers("scoring", _count_objects, parts.held_out, model)).f1
        return HeldOutScore(name="F1", value=round(f1, 4), held_out=parts.description)
    mean_iou = class_scores(workers("scoring", _count_classes, parts.held_out, model)).mean_iou
    return HeldOutScore(name="mean IoU", value=round(mean_iou, 4), held_out=parts.description)


def _found_in(example: Example, model: Model) -> Array:
    labels = segment(example.picture, Config(model=model), {example.picture.family: example.scale}).labels
    assert labels is not None
    return labels[0]


def _count_classes(example: Example, model: Model) -> ClassCounts:
    return count_classes(_found_in(example, model), example.truth, example.known)


def _count_objects(example: Example, model: Model) -> ObjectCounts:
    found = mostly_known(_found_in(example, model), example.known)
    return count_objects(found, mostly_known(example.truth, example.known))
