"""The scores of one stored image against its truth."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from modeseek.config import Config, Model
from modeseek.config.levels import MODEL_LEVELS, TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError, SettingsError, some
from modeseek.core.predictors import ClassPredictor
from modeseek.engine.scale_tree.scale_space import scales_of
from modeseek.evaluation.features import Grid
from modeseek.evaluation.matching import Matches, lies_in, match_truths
from modeseek.evaluation.scores import (
    ClassCounts,
    ObjectCounts,
    SharedPixels,
    count_classes,
    mostly_known,
    require_few_classes,
    score_cuts,
    score_labels,
)
from modeseek.evaluation.truth import Meaning, Task, Truth, Zero, check_choices, meaning_of, open_truth
from modeseek.results.collections.collection import Collection
from modeseek.results.images.levels import checked_level
from modeseek.results.images.result import Result
from modeseek.results.windows import BLOCK
from modeseek.sources.by_products import masks_among
from modeseek.sources.fingerprint import open_original
from modeseek.store.marker import Marker
from modeseek.store.root import Store

_NOTHING_TO_SCORE = "it has no valid pixel, or its truth has no segmentation"
# How far objects are followed out of a frame, to tell whether they lie mainly in it.
_BEYOND_A_FRAME = 128


class Request(NamedTuple):
    """What to score. With no task, that is partitions, and objects too unless 0 is unlabelled."""

    task: Task | None
    meaning: Meaning
    levels: list[str]

    @property
    def scores_partitions(self) -> bool:
        return self.task in (None, "partition")

    @property
    def scores_objects(self) -> bool:
        return self.meaning.task == "instances"


@dataclass
class ImageScores:
    """What was not asked for stays empty."""

    partitions: dict[str, Array] = field(default_factory=dict)  # partitions.COLUMNS, by level
    partitions_of_cuts: dict[str, Array] = field(default_factory=dict)  # (height, COLUMNS), by tree
    objects: dict[str, ObjectCounts] = field(default_factory=dict)  # by level
    objects_of_cuts: dict[str, list[ObjectCounts]] = field(default_factory=dict)  # at each height, by tree
    has_background: bool = False  # the truth has a 0
    classes: ClassCounts = field(default_factory=Counter)
    doubts: set[str] = field(default_factory=set)  # of how the truth was read


# An image's scores, or the reason why it has none.
Outcome = ImageScores | str
# Marks the pixels (y, x) of a box at which the image has data.
HasData = Callable[[Box], Array]


def match_stored(collection: Collection, failed: Iterable[str], truth: str) -> Matches:
    """Find the truths of a store's images, and of the `failed` ones. They may lie among the images' files."""
    metrics = collection.metrics
    ids = metrics["image"].values.tolist()
    source_of = dict(zip(ids, metrics["source"].values.tolist(), strict=True))
    scenes = dict(zip(ids, map(str, metrics["scene"].values), strict=True)) if "scene" in metrics.coords else {}
    # A run may have been given the masks too. They are truths all the same, and have none of their own.
    masks = {path for path in masks_among(list(source_of.values())) if lies_in(path, truth)}
    image_ids = [image_id for image_id in [*collection, *sorted(failed)] if source_of.get(image_id) not in masks]

    def grid_of(image_id: str) -> Grid | None:
        if image_id not in collection:
            return None
        result = collection[image_id]
        return Grid(result.shape, result.description)

    return match_truths(image_ids, truth, set(source_of.values()) - masks, scenes=scenes, grid_of=grid_of)


def request_for(
    collection: Collection,
    truths: Iterable[str],
    task: Task | None,
    zero: Zero | None,
    levels: Sequence[str] | str | None = None,
) -> Request:
    """Settle the task, which is by default that of the model's level, the levels, and the numbers of the classes."""
    check_choices(task, zero)
    stored = collection.config.stored_levels
    named = [levels] if isinstance(levels, str) else levels or stored
    levels = [checked_level(name, collection.config) for name in dict.fromkeys(named)]
    if task is None and "instances" in levels:
        task = "instances"
    if task is None and "classes" in levels:
        task = "classes"
    if task != "classes":
        read_as = task or ("partition" if zero == "unlabelled" else "instances")
        return Request(task, meaning_of(truths, read_as, zero), levels)

    model = collection.config.model
    if "classes" not in stored or not isinstance(model, Model):
        raise SettingsError(
            f"{collection.store.location} has no level classes, since no model of classes made it. "
            "Run it with such a model, or score its regions with --task partition."
        )
    if "classes" not in levels:
        raise SettingsError(f"Only the level classes has classes. Score {some(levels)} with --task partition.")
    meaning = meaning_of(truths, task, zero, model.class_names)
    if meaning.class_names and not model.class_names:
        raise InputError(
            f"The truths name their classes ({some(meaning.class_names.values())}), but {model.name} knows its "
            "classes only by number. Give truths with the numbers that it was learned from."
        )
    return Request(task, meaning, ["classes"])


def heights_of(tree: str, config: Config) -> Array:
    """Where a tree is cut: at the benchmark's 99 thresholds, or at every scale."""
    if tree == "merge":
        return np.arange(1, 100) / 100
    return np.array(scales_of(config.scale_tree))


def score_image(pair: tuple[str, str], store: Store, request: Request) -> Outcome:
    """Score one image, given as its id and the location of its truth."""
    image_id, location = pair
    result: Result = Collection(store)[image_id]
    scores = ImageScores()
    try:
        with (
            open_truth(location, request.meaning, image_id, result.shape, result.description) as truth,
            _open_data_mask(result) as has_data,
        ):
            if request.task == "classes":
                _add_classes(scores, result, has_data, truth)
            if request.scores_partitions:
                _add_partitions(scores, result, has_data, truth, request.levels)
            if request.scores_objects:
                _add_objects(scores, result, has_data, truth, request.levels)
            if request.task is not None or scores.has_background:  # or else the truth is only a partition
                scores.doubts = truth.doubts
    except InputError as error:
        return str(error)
    return scores


def _add_classes(scores: ImageScores, result: Result, has_data: HasData, truth: Truth) -> None:
    for box in truth.extent.tiles(BLOCK):
        true, known = truth.read(box)
        if known.any():
            scores.classes += count_classes(result.level("classes", box.window), true, known & has_data(box))
    if not scores.classes:
        raise InputError(_NOTHING_TO_SCORE)
    require_few_classes(len({true for true, _ in scores.classes} - {0}), truth.location)


def _add_partitions(
    scores: ImageScores, result: Result, has_data: HasData, truth: Truth, levels: Sequence[str]
) -> None:
    truths = truth.segments()
    labels, known = truth.read()
    scored = known & has_data(Box.of(result.shape))
    if truth.meaning.zero == "unlabelled":
        scored &= labels > 0
    if not scored.any():
        raise InputError(_NOTHING_TO_SCORE)
    for level in levels:
        regions = result.level(level)
        if level in MODEL_LEVELS:  # the background is a region, and the numbers of classes may be far apart
            regions = np.unique(regions, return_inverse=True)[1] + 1
        scores.partitions[level] = score_labels(regions * scored, truths)
    for name, tree in result.trees.items():
        leaves = result.level(TREE_LEAVES[name]) * scored
        scores.partitions_of_cuts[name] = score_cuts(tree.hierarchy, leaves, heights_of(name, result.config), truths)


def _add_objects(scores: ImageScores, result: Result, has_data: HasData, truth: Truth, levels: Sequence[str]) -> None:
    box = truth.extent.grown(_BEYOND_A_FRAME, result.shape)
    labels, known = truth.read(box)
    scored = known & has_data(box)
    if not scored.any():
        raise InputError(_NOTHING_TO_SCORE)
    true = labels[scored]
    scores.has_background = not true.all() and not truth.lacks_zero
    shared_with = {}
    for level in {*levels, *(TREE_LEAVES[name] for name in result.trees)}:
        found = result.level(level, box.window)
        if level == "instances":
            found = mostly_known(found, known)
        shared_with[level] = SharedPixels.of(found[scored], true)
    for level in levels:
        shared = shared_with[level]
        scores.objects[level] = (shared if level in MODEL_LEVELS else shared.without_largest()).counts()
    for name, tree in result.trees.items():
        of_leaves = shared_with[TREE_LEAVES[name]]
        # Label k is leaf k - 1, and node n becomes label n + 1.
        tables = (np.append(0, tree.hierarchy.at_height(height) + 1) for height in heights_of(name, result.config))
        scores.objects_of_cuts[name] = [of_leaves.relabelled(table).without_largest().counts() for table in tables]


@contextmanager
def _open_data_mask(result: Result) -> Iterator[HasData]:
    """Tell no-data by a level in which 0 means nothing else, or else by the source. If that is gone, all counts."""
    telling = [level for level in result.levels if level not in MODEL_LEVELS]
    model = result.config.model
    if isinstance(model, Model) and isinstance(model.predictor, ClassPredictor) and 0 not in model.predictor.classes:
        telling.append("classes")
    if telling:
        yield lambda box: result.level(telling[0], box.window) > 0
        return
    marker = cast(Marker, result.description)
    source = marker.source
    settings = result.config.input
    with open_original(
        source.path, source.channels, marker.plane, settings, stamp=source.stamp, content=source.content, part="valid"
    ) as read_valid:
        yield lambda box: read_valid(box.window) if read_valid else np.ones(box.shape, bool)
