"""The scores of a store's images, pooled into an `Evaluation`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.core.arrays import Array
from modeseek.core.errors import InputError, some
from modeseek.evaluation.matching import Matches
from modeseek.evaluation.scores import COLUMNS, ObjectCounts, best_settings, class_scores, object_scores, pooled
from modeseek.evaluation.scoring import ImageScores, Outcome, Request, heights_of
from modeseek.evaluation.truth import warn_of_doubts
from modeseek.results.collections.collection import Collection


class Recommendation(TypedDict):
    measure: str
    level: str
    merge_height: float | None


class PlainEvaluation(TypedDict):
    """What `modeseek evaluate --json` prints."""

    n_images: int
    tasks: list[str]
    levels: dict[str, dict[str, float]]
    trees: dict[str, dict[str, float]]
    classes: dict[str, dict[str, float]]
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
        mean `n_regions`. For classes: `accuracy` and `mean_iou`.
    trees : pandas.DataFrame
        A row for each tree, with its scores at the best height for all images (`covering_ods`, `f1_ods` and so
        on) and at the best height for each image (`covering_ois`, `f1_ois`).
    classes : pandas.DataFrame
        A row for each true class, by its name or else its number: `iou` and `pixels`. Empty for other tasks.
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
            `n_images`, and every attribute but `images`. Tables are by row and then by column.
        """
        return {
            "n_images": self.images.sizes["image"],
            "tasks": self.tasks,
            "levels": self.levels.to_dict("index"),
            "trees": self.trees.to_dict("index"),
            "classes": self.classes.to_dict("index"),
            "confusion": self.confusion.to_dict("index"),
            "recommended": self.recommended,
            "skipped": self.skipped,
            "unused_truths": self.unused_truths,
        }

    def __repr__(self) -> str:
        counts = f"{self.images.sizes['image']} images scored, {len(self.skipped)} skipped"
        tables = [str(table.round(3)) for table in (self.levels, self.trees.T, self.classes) if not table.empty]
        return "\n\n".join([counts, *tables])


class _Tables:
    """The parts of an Evaluation, to which each task adds its columns."""

    def __init__(self, images: Sequence[ImageScores], levels: list[str], heights: Mapping[str, Array]) -> None:
        self._images = images
        self._heights = heights
        self.tasks: list[str] = []
        self.levels = pd.DataFrame(index=levels)
        self.trees: dict[str, dict[str, float]] = {tree: {} for tree in heights}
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
        self.by_image["f1"] = np.array([[each.f1 for each in row] for row in counts])
        self.by_image["n_found"] = np.array([[each.n_found for each in row] for row in counts])
        self.by_image["n_true"] = np.array([[each.n_true for each in row] for row in counts])
        if "n_regions" not in self.levels:
            self.levels["n_regions"] = self.by_image["n_found"].mean(axis=0)
        for tree, heights in self._heights.items():
            self.trees[tree] |= _best_for_objects([image.objects_of_cuts[tree] for image in self._images], heights)

    def add_classes(self, class_names: Mapping[int, str]) -> None:
        self.tasks.append("classes")
        scores = class_scores(image.classes for image in self._images)
        self.levels = self.levels.assign(accuracy=scores.accuracy, mean_iou=scores.mean_iou)
        self.by_image["accuracy"] = np.array([[class_scores([image.classes]).accuracy] for image in self._images])
        names = {number: class_names.get(number, str(number)) for number in scores.classes}
        confusion = pd.DataFrame(scores.confusion, scores.classes, scores.classes).loc[list(scores.iou)]
        self.classes = pd.DataFrame({"iou": scores.iou, "pixels": confusion.sum(axis=1)}).rename(index=names)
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


def summarize(
    outcomes: Mapping[str, Outcome], matches: Matches, collection: Collection, request: Request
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
    trees = images[0].partitions_of_cuts or images[0].objects_of_cuts
    levels = request.levels
    tables = _Tables(images, levels, {tree: heights_of(tree, collection.config) for tree in trees})
    if request.task == "classes":
        tables.add_classes(request.meaning.class_names)
    if request.scores_partitions:
        tables.add_partitions()
    if request.task == "instances" or (request.scores_objects and any(image.has_background for image in images)):
        tables.add_instances()
    by_image = {name: (("image", "level"), values) for name, values in tables.by_image.items()}
    return Evaluation(
        tasks=tables.tasks,
        levels=tables.levels,
        trees=pd.DataFrame(tables.trees).T,
        classes=tables.classes,
        confusion=tables.confusion,
        recommended=tables.recommendation(),
        images=xr.Dataset(by_image, {"image": list(scored), "level": levels}),
        skipped=skipped,
        unused_truths=matches.unused,
    )
