"""The scores of each image of a store against its truth, pooled into an `Evaluation`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict, cast

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.config import Config
from modeseek.config.levels import TREE_LEAVES, Kind
from modeseek.config.settings import levels_of_kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError, SettingsError, some
from modeseek.engine.scale_tree.scale_space import scales_of
from modeseek.evaluation.features import ImageGrid
from modeseek.evaluation.matching import Matches, lies_in, match_truths
from modeseek.evaluation.scores import (
    COLUMNS,
    ObjectCounts,
    best_settings,
    class_scores,
    count_classes,
    count_objects,
    count_regions,
    mostly_known,
    object_scores,
    pooled,
    require_few_classes,
    score_cuts,
    score_labels,
)
from modeseek.evaluation.slices import Profile
from modeseek.evaluation.truth import Meaning, Truth, Zero, check_choices, meaning_of, open_truth, warn_of_doubts
from modeseek.results.collections.collection import Collection
from modeseek.results.images.levels import checked_level
from modeseek.results.images.no_data import HasData, model_making, open_data_mask
from modeseek.results.images.result import Result
from modeseek.results.regions.relations import Overlaps
from modeseek.results.windows import BLOCK
from modeseek.sources.by_products import masks_among
from modeseek.store.marker import Marker
from modeseek.store.root import Store

_NOTHING_TO_SCORE = "it has no valid pixel, or its truth has no segmentation"
# How far objects are followed out of a frame, to tell whether they lie mainly in it.
_BEYOND_A_FRAME = 128


class Recommendation(TypedDict):
    measure: str
    level: str
    merge_height: float | None


class PlainEvaluation(TypedDict):
    """What `modeseek evaluate --json` prints."""

    n_images: int
    tasks: list[str]
    levels: dict[str, dict[str, float | None]]
    trees: dict[str, dict[str, float]]
    classes: dict[str, dict[str, float | None]]
    confusion: dict[str, dict[str, int]]
    recommended: Recommendation
    skipped: dict[str, str]
    unused_truths: list[str]


@dataclass(frozen=True)
class Evaluation:
    """Scores against true segmentations. `evaluate` returns one.

    Attributes
    ----------
    tasks : list of str
        What was scored: "partition", "instances", both of those, or "classes".
    levels : pandas.DataFrame
        A row for each level. For a partition: `covering`, `pri`, `vi`, boundary `precision`, `recall` and `f`.
        For instances: `f1`, `object_precision`, `object_recall`, `ap`, `aji` and `count_error`. With either, the
        mean `n_regions`. For classes: `accuracy`, `mean_iou` and Cohen's `kappa`. Volumes have no boundary scores.
    trees : pandas.DataFrame
        A row for each tree, with its scores at the best height for all images (`covering_ods`, `f1_ods` and so
        on) and at the best height for each image (`covering_ois`, `f1_ois`).
    classes : pandas.DataFrame
        A row for each true class, by its name or else its number: `iou`, `pixels`, `users_accuracy` (NaN if no
        pixel was given the class) and `producers_accuracy`. Empty for other tasks. Of several levels of classes,
        this and `confusion` are of the recommended one.
    confusion : pandas.DataFrame
        Pixels, with a row for each true class and a column for each found one. Empty for other tasks.
    recommended : dict
        The best `level`, the best `merge_height` if there is a merge tree, and the `measure` that chose them.
    images : xarray.Dataset
        Over (image, level): `covering`, `pri` and `vi`; or `f1`, `n_found` and `n_true`; or `accuracy`.
    skipped : dict
        Why an image was not scored, by its id.
    unused_truths : list of str
        The truths that no image has the name of.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
    >>> import pathlib, tifffile
    >>> pathlib.Path("truth").mkdir(exist_ok=True)
    >>> _ = tifffile.imwrite("truth/a.tif", squares.astype("uint8"))
    >>> evaluation = modeseek.evaluate("squares.zarr", "truth")
    >>> evaluation.to_dict()["levels"]["refined"]["pri"]
    1.0
    """

    tasks: list[str]
    levels: pd.DataFrame
    trees: pd.DataFrame
    classes: pd.DataFrame
    confusion: pd.DataFrame
    recommended: Recommendation
    images: xr.Dataset
    skipped: dict[str, str]
    unused_truths: list[str]

    def to_dict(self) -> PlainEvaluation:
        """Convert the scores to plain values, for JSON.

        Returns
        -------
        dict
            `n_images`, and every attribute but `images`. Tables are by row and then by column, with None for NaN.
        """
        return {
            "n_images": self.images.sizes["image"],
            "tasks": self.tasks,
            "levels": _plain(self.levels),
            "trees": self.trees.to_dict("index"),
            "classes": _plain(self.classes),
            "confusion": self.confusion.to_dict("index"),
            "recommended": self.recommended,
            "skipped": self.skipped,
            "unused_truths": self.unused_truths,
        }

    def __repr__(self) -> str:
        counts = f"{self.images.sizes['image']} images scored, {len(self.skipped)} skipped"
        tables = [str(table.round(3)) for table in (self.levels, self.trees.T, self.classes) if not table.empty]
        return "\n\n".join([counts, *tables])


def _plain(table: pd.DataFrame) -> dict[str, dict[str, float | None]]:
    return table.astype(object).where(table.notna(), None).to_dict("index")


class ScoreRequest(NamedTuple):
    """What to score. With no task, that is partitions, and objects too unless 0 is unlabelled."""

    task: Kind | None
    meanings: dict[str, Meaning]  # how the truths are read, for each level


@dataclass
class ImageScores:
    """What was not asked for stays empty."""

    partitions: dict[str, Array] = field(default_factory=dict)  # COLUMNS, by level
    partitions_of_cuts: dict[str, Array] = field(default_factory=dict)  # (height, COLUMNS), by tree
    objects: dict[str, ObjectCounts] = field(default_factory=dict)  # by level
    objects_of_cuts: dict[str, list[ObjectCounts]] = field(default_factory=dict)  # at each height, by tree
    has_background: bool = False  # the truth has a 0
    classes: dict[str, Overlaps] = field(default_factory=dict)  # by level
    doubts: set[str] = field(default_factory=set)  # of how the truth was read


def match_stored(collection: Collection, failed: Iterable[str], truth: str) -> Matches:
    """Find the truths of a store's images, and of the `failed` ones. They may lie among the images' files."""
    metrics = collection.metrics
    ids = metrics["image"].values.tolist()
    source_of = dict(zip(ids, metrics["source"].values.tolist(), strict=True))
    scenes = dict(zip(ids, map(str, metrics["scene"].values), strict=True)) if "scene" in metrics.coords else {}
    # A run may have been given the masks too. They are truths all the same, and have none of their own.
    masks = {path for path in masks_among(list(source_of.values())) if lies_in(path, truth)}
    image_ids = [image_id for image_id in [*collection, *sorted(failed)] if source_of.get(image_id) not in masks]

    def grid_of(image_id: str) -> ImageGrid | None:
        if image_id not in collection:
            return None
        result = collection[image_id]
        return ImageGrid(result.shape, result.description)

    images = set(source_of.values()) - masks
    may_be_joined = collection.config.input.mosaic or collection.config.input.volumes
    for image_id in collection if may_be_joined else ():  # the metrics name only the first file
        images |= cast(Marker, collection[image_id].description).source.files
    return match_truths(image_ids, truth, images, scenes=scenes, grid_of=grid_of)


def request_for(
    collection: Collection,
    truths: Iterable[str],
    task: str | None,
    zero: Zero | None,
    levels: Sequence[str] | str | None = None,
) -> ScoreRequest:
    """Settle the levels, the task, which is by default their kind, and the numbers of the classes."""
    check_choices(task, zero)
    config = collection.config
    named = [levels] if isinstance(levels, str) else levels or config.stored_levels
    kinds = {name: config.kind_of(checked_level(name, config)) for name in named}
    usual_task = next((kind for kind in (Kind.INSTANCES, Kind.CLASSES) if kind in kinds.values()), None)
    task = Kind(task) if task else usual_task
    if task is not Kind.CLASSES:
        read_as = task or (Kind.PARTITION if zero == "unlabelled" else Kind.INSTANCES)
        return ScoreRequest(task, dict.fromkeys(kinds, meaning_of(truths, read_as, zero)))

    of_classes = levels_of_kind(config, Kind.CLASSES)
    if not of_classes:
        raise SettingsError(
            f"{collection.store.location} has no level of classes, since no model of classes made it. "
            "Run it with such a model, or score its regions with --task partition."
        )
    if Kind.CLASSES not in kinds.values():
        raise SettingsError(f"Classes are only in {some(of_classes)}. Score {some(kinds)} with --task partition.")
    truths = list(truths)
    meanings = {level: _meaning_for(level, config, truths, zero) for level in kinds if level in of_classes}
    return ScoreRequest(task, meanings)


def _meaning_for(level: str, config: Config, truths: list[str], zero: Zero | None) -> Meaning:
    """Number the truths' classes as a level of classes does."""
    model = model_making(level, config)
    class_names = model.class_names if model else {}
    meaning = meaning_of(truths, Kind.CLASSES, zero, class_names)
    if meaning.class_names and not class_names:
        raise InputError(
            f"The truths name their classes ({some(meaning.class_names.values())}), but the level {level} knows its "
            "classes only by number. Give truths with the numbers that its model was learned from."
        )
    return meaning


def _heights_of(tree: str, config: Config) -> Array:
    """Where a tree is cut: at the benchmark's 99 thresholds, or at every scale."""
    if tree == "merge":
        return np.arange(1, 100) / 100
    return np.array(scales_of(config.scale_tree))


def score_image(pair: tuple[str, str], store: Store, request: ScoreRequest) -> ImageScores | str:
    """Score one image, given as its id and the location of its truth, or give the reason why it has no scores."""
    image_id, location = pair
    result: Result = Collection(store)[image_id]
    scores = ImageScores()
    levels = list(request.meanings)
    try:
        # Each level of classes numbers the truth in its own way. Other levels share one reading.
        for level in levels if request.task is Kind.CLASSES else levels[:1]:
            with (
                open_truth(location, request.meanings[level], image_id, result.shape, result.description) as truth,
                open_data_mask(result, level, otherwise=lambda box: np.ones(box.shape, bool)) as has_data,
            ):
                if request.task is Kind.CLASSES:
                    _add_classes(scores, result, has_data, truth, level)
                if request.task in (None, Kind.PARTITION):
                    _add_partitions(scores, result, has_data, truth, levels)
                if truth.meaning.task is Kind.INSTANCES:
                    _add_objects(scores, result, has_data, truth, levels)
                if request.task is not None or scores.has_background:  # or else the truth is only a partition
                    scores.doubts = truth.doubts
    except InputError as error:
        return str(error)
    return scores


def _add_classes(scores: ImageScores, result: Result, has_data: HasData, truth: Truth, level: str) -> None:
    parts = []
    for box in truth.extent.tiles(BLOCK):
        true, known = truth.read(box)
        if known.any():
            parts.append(count_classes(result.level(level, box.window), true, known & has_data(box)))
    if not any(part.pixels.size for part in parts):
        raise InputError(_NOTHING_TO_SCORE)
    scores.classes[level] = Overlaps.summed(parts)
    require_few_classes(scores.classes[level].second, truth.location)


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
        if result.config.kind_of(level) is not Kind.PARTITION:  # 0 is a region, and the labels may have gaps
            regions = np.unique(regions, return_inverse=True)[1] + 1
        scores.partitions[level] = score_labels(regions * scored, truths)
    for name, tree in result.trees.items():
        leaves = result.level(TREE_LEAVES[name]) * scored
        scores.partitions_of_cuts[name] = score_cuts(tree.hierarchy, leaves, _heights_of(name, result.config), truths)


def _add_objects(scores: ImageScores, result: Result, has_data: HasData, truth: Truth, levels: Sequence[str]) -> None:
    box = truth.extent.grown(_BEYOND_A_FRAME, result.shape)
    labels, known = truth.read(box)
    scored = known & has_data(box)
    if not scored.any():
        raise InputError(_NOTHING_TO_SCORE)
    if labels.ndim == 3:
        truth.doubts |= _doubts_of_slices(truth.profile())
    true = labels[scored]
    scores.has_background = not true.all() and not truth.lacks_zero
    for level in levels:
        found = result.level(level, box.window)
        kind = result.config.kind_of(level)
        if kind is Kind.PARTITION:
            scores.objects[level] = count_regions(*Overlaps.of(found[scored], true))
        else:
            found = mostly_known(found, known) if kind is Kind.INSTANCES else found
            scores.objects[level] = count_objects(found[scored], true)
    for name, tree in result.trees.items():
        leaves, objects, pixels = Overlaps.of(result.level(TREE_LEAVES[name], box.window)[scored], true)
        # Label k is leaf k - 1, and node n becomes label n + 1.
        tables = (np.append(0, tree.hierarchy.at_height(height) + 1) for height in _heights_of(name, result.config))
        scores.objects_of_cuts[name] = [count_regions(table[leaves], objects, pixels) for table in tables]


def _doubts_of_slices(profile: Profile) -> set[str]:
    remedy = "To score slices, run without input.volumes, and save each labelled slice as a file like a@z3.png."
    if profile.skips_slices:
        return {f"Only some slices seem to be labelled, but the others are scored as background. {remedy}"}
    if profile.is_numbered_by_slice:
        return {f"Each slice seems to be numbered by itself, but objects are scored in three dimensions. {remedy}"}
    return set()


def evaluation_of(
    outcomes: Mapping[str, ImageScores | str], matches: Matches, collection: Collection, request: ScoreRequest
) -> Evaluation:
    scored = {name: scores for name, scores in sorted(outcomes.items()) if isinstance(scores, ImageScores)}
    reasons = matches.ambiguous | {name: str(why) for name, why in outcomes.items() if name not in scored}
    skipped = {name: reasons.get(name, "no truth has its name") for name in collection if name not in scored}
    skipped |= reasons  # some are of images that failed, which the collection does not list
    if not scored:
        raise InputError(
            f"No image could be scored: {some(f'{name}: {why}' for name, why in skipped.items())}. "
            "A truth has the name and the size of its image."
        )
    warn_of_doubts((matches.truth_of[name], scores.doubts) for name, scores in scored.items())
    images = list(scored.values())
    tables = _Tables(images, list(request.meanings), collection.config)
    if request.task is Kind.CLASSES:
        tables.add_classes(request.meanings)
    if request.task in (None, Kind.PARTITION):
        tables.add_partitions()
    if request.task is Kind.INSTANCES or any(image.has_background for image in images):
        tables.add_instances()
    by_image = {name: (("image", "level"), values) for name, values in tables.by_image.items()}
    return Evaluation(
        tasks=tables.tasks,
        levels=tables.levels,
        trees=pd.DataFrame(tables.trees).T,
        classes=tables.classes,
        confusion=tables.confusion,
        recommended=tables.recommendation(),
        images=xr.Dataset(by_image, {"image": list(scored), "level": list(request.meanings)}),
        skipped=skipped,
        unused_truths=matches.unused,
    )


class _Tables:
    """The parts of an Evaluation, to which each task adds its columns."""

    def __init__(self, images: Sequence[ImageScores], levels: list[str], config: Config) -> None:
        self._images = images
        trees = images[0].partitions_of_cuts or images[0].objects_of_cuts
        self._heights = {tree: _heights_of(tree, config) for tree in trees}
        self.tasks: list[str] = []
        self.levels = pd.DataFrame(index=levels)
        self.trees: dict[str, dict[str, float]] = {tree: {} for tree in trees}
        self.by_image: dict[str, Array] = {}  # (image, level)
        self.classes = pd.DataFrame()
        self.confusion = pd.DataFrame()

    def add_partitions(self) -> None:
        self.tasks.append("partition")
        rows = np.array([[image.partitions[level] for level in self.levels.index] for image in self._images])
        self.levels = self.levels.join(pooled(rows).set_axis(self.levels.index))
        self.by_image |= {name: rows[..., column] for column, name in enumerate(COLUMNS[:3])}
        for tree, heights in self._heights.items():
            cuts = np.array([image.partitions_of_cuts[tree] for image in self._images])
            self.trees[tree] |= best_settings(cuts, heights)

    def add_instances(self) -> None:
        self.tasks.append("instances")
        counts = [[image.objects[level] for level in self.levels.index] for image in self._images]
        scores = [object_scores(of_level) for of_level in zip(*counts, strict=True)]
        self.levels = self.levels.join(pd.DataFrame(scores, self.levels.index))
        for name in ("f1", "n_found", "n_true"):
            self.by_image[name] = np.array([[getattr(each, name) for each in row] for row in counts])
        if "n_regions" not in self.levels:
            self.levels["n_regions"] = self.by_image["n_found"].mean(axis=0)
        for tree, heights in self._heights.items():
            self.trees[tree] |= _best_for_objects([image.objects_of_cuts[tree] for image in self._images], heights)

    def add_classes(self, meanings: Mapping[str, Meaning]) -> None:
        self.tasks.append("classes")
        scores = {level: class_scores(image.classes[level] for image in self._images) for level in meanings}
        for name in ("accuracy", "mean_iou", "kappa"):
            self.levels[name] = [getattr(each, name) for each in scores.values()]
        by_image = [[class_scores([image.classes[level]]).accuracy for level in meanings] for image in self._images]
        self.by_image["accuracy"] = np.array(by_image)
        best = self.recommendation()["level"]
        confusion = scores[best].confusion
        names = {number: meanings[best].class_names.get(number, str(number)) for number in confusion.columns}
        by_class = {
            "iou": scores[best].iou,
            "pixels": confusion.sum(axis=1),
            "users_accuracy": scores[best].users_accuracy,
            "producers_accuracy": scores[best].producers_accuracy,
        }
        self.classes = pd.DataFrame(by_class).rename(index=names)
        self.confusion = confusion.rename(index=names, columns=names)

    def recommendation(self) -> Recommendation:
        # Covering rewards finding a large background, so it only decides where there are no objects to count.
        measure = next(name for name in ("mean_iou", "f1", "covering") if name in self.levels)
        height = self.trees["merge"][f"{measure}_ods_height"] if "merge" in self.trees else None
        return {"measure": measure, "level": self.levels[measure].idxmax(), "merge_height": height}


def _best_for_objects(counts: Sequence[Sequence[ObjectCounts]], heights: Array) -> dict[str, float]:
    """Score a tree at the height with the best F1, from the counts of each image at each height."""
    by_height = [object_scores(at_height) for at_height in zip(*counts, strict=True)]
    f1 = np.array([scores.f1 for scores in by_height])
    equally_good = np.flatnonzero(f1 == f1.max())
    best = equally_good[equally_good.size // 2]  # the ends of a plateau are the likeliest to fail on other images
    each_best = [max(of_image, key=lambda at_height: at_height.f1) for of_image in counts]
    at_best = {f"{name}_ods": score for name, score in by_height[best]._asdict().items()}
    return at_best | {"f1_ois": object_scores(each_best).f1, "f1_ods_height": float(heights[best])}
