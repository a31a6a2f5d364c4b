"""Scores against a truth: of separate objects on a background of 0, of classes, and of partitions.

scores = object_scores([count_objects(found, true) for found, true in images])
scores = class_scores([count_classes(found, true, known) for found, true, known in images])

The first labels of any `Overlaps` here are the found ones, and the second the true ones.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from modeseek.core.arrays import Array
from modeseek.core.errors import InputError
from modeseek.engine.measure import agreement
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.results.regions.relations import Overlaps

# Two objects match if their intersection over union (IoU) is above a threshold. From 0.5 up, matches are unique.
IOU_THRESHOLDS = np.arange(50, 95, 5) / 100
# A model's memory grows with the number of classes, and that of the confusion matrix with its square.
MOST_CLASSES = 1000
# One row a segmentation. `weight` is pixels x truths. The last four are counts of boundary pixels, which a volume's
# rows lack, since the benchmark matches boundaries as lines in a plane.
COLUMNS = ("covering", "pri", "vi", "n_regions", "weight", "found", "found_matched", "true", "true_matched")


class ObjectCounts(NamedTuple):
    """What the scores need of one image."""

    n_found: int
    n_true: int
    n_matched: Array  # at each of IOU_THRESHOLDS
    intersection: int  # the two sums of the aggregated Jaccard index, in pixels
    union: int

    @property
    def f1(self) -> float:
        """The image's own F1."""
        return _share(2 * self.n_matched[0], self.n_found + self.n_true)


class ObjectScores(NamedTuple):
    """Scores pooled over images. All are 1 at best, but `count_error` is 0."""

    f1: float  # this, precision and recall are at an IoU over 0.5
    object_precision: float
    object_recall: float
    ap: float  # matched / (matched + false + missed), as a mean over IOU_THRESHOLDS
    aji: float  # the aggregated Jaccard index (Kumar et al., IEEE TMI 36, 2017)
    count_error: float  # each image's |found - true|, added up, as a share of all true objects


def count_regions(found: Array, true: Array, pixels: Array) -> ObjectCounts:
    """Count the objects of a partition, by its overlaps. It has no background, so its largest region is that."""
    largest = np.bincount(found, pixels).argmax()
    return count_objects(np.where(found == largest, 0, found), true, pixels)


def count_objects(found: Array, true: Array, pixels: Array | None = None) -> ObjectCounts:
    """Compare two arrays of labels, which may have gaps. Each entry stands for one pixel, or for so many `pixels`."""
    found, true, pixels = Overlaps.of(found, true, pixels)
    found_area = np.bincount(found, pixels, minlength=1)
    true_area = np.bincount(true, pixels, minlength=1)
    of_objects = (found > 0) & (true > 0)
    found, true, shared = found[of_objects], true[of_objects], pixels[of_objects]
    iou = shared / (found_area[found] + true_area[true] - shared)

    # The aggregated index pairs each true object with its best match, however poor, and charges for the rest.
    best_first = np.argsort(-iou, kind="stable")
    _, first_of_true = np.unique(true[best_first], return_index=True)
    best = best_first[first_of_true]
    unused_area = found_area[1:].sum() - found_area[np.unique(found[best])].sum()
    intersection = shared[best].sum()
    union = true_area[1:].sum() + found_area[found[best]].sum() - intersection + unused_area
    return ObjectCounts(
        n_found=int(np.count_nonzero(found_area[1:])),
        n_true=int(np.count_nonzero(true_area[1:])),
        n_matched=(iou[:, np.newaxis] > IOU_THRESHOLDS).sum(axis=0),
        intersection=int(intersection),
        union=int(union),
    )


def mostly_known(objects: Array, known: Array) -> Array:
    """Drop the objects that lie mainly where nobody has labelled. They are neither right nor wrong."""
    area = np.bincount(objects.ravel())
    known_area = np.bincount(objects[known], minlength=area.size)
    return np.where((2 * known_area > area)[objects], objects, 0)


def object_scores(images: Iterable[ObjectCounts]) -> ObjectScores:
    """Pool the counts of one or more images. Finding nothing where there is nothing is perfect."""
    n_found, n_true, n_matched, intersection, union = map(np.array, zip(*images, strict=True))
    matched = n_matched.sum(axis=0)
    n_objects = n_found.sum() + n_true.sum()
    return ObjectScores(
        f1=_share(2 * matched[0], n_objects),
        object_precision=_share(matched[0], n_found.sum()),
        object_recall=_share(matched[0], n_true.sum()),
        ap=float(np.mean([_share(count, n_objects - count) for count in matched])),
        aji=_share(intersection.sum(), union.sum()),
        count_error=float(np.abs(n_found - n_true).sum() / max(n_true.sum(), 1)),
    )


def _share(part: int, whole: int) -> float:
    return float(part / whole) if whole else 1.0


class ClassScores(NamedTuple):
    """Scores from the pooled pixels of all images."""

    accuracy: float
    mean_iou: float  # over the classes that the truth holds, background among them
    iou: dict[int, float]  # by the numbers of those classes
    confusion: pd.DataFrame  # pixels, with a row for each of those, and a column for each class that is true or found
    kappa: float  # Cohen's. NaN if both sides have just one class, the same
    users_accuracy: dict[int, float]  # the share of the pixels given a class that have it. NaN if none is given it
    producers_accuracy: dict[int, float]  # the share of a class's true pixels that are given it


def require_few_classes(classes: Iterable[int], source: str) -> None:
    """`source` names what has them."""
    n_classes = len(set(classes) - {0})
    if n_classes > MOST_CLASSES:
        raise InputError(
            f"There are {n_classes:,} classes in {source}, and at most {MOST_CLASSES:,} can be used. If each number "
            "is an object, use --task instances. Otherwise, join classes."
        )


def count_classes(found: Array, true: Array, known: Array) -> Overlaps:
    """Compare two images of class numbers, within the `known` pixels."""
    return Overlaps.of(found[known], true[known])


def class_scores(images: Iterable[Overlaps]) -> ClassScores:
    """Pool the counts of images, which must hold at least one pixel between them."""
    found, true, pixels = Overlaps.summed(images)
    require_few_classes(true, "the truths")
    classes = np.union1d(found, true)
    confusion = np.zeros((classes.size, classes.size), np.int64)
    confusion[classes.searchsorted(true), classes.searchsorted(found)] = pixels
    right = confusion.diagonal()
    n_true = confusion.sum(axis=1)
    n_found = confusion.sum(axis=0)
    is_true = n_true > 0

    def by_class(wholes: Array) -> dict[int, float]:
        shares = np.divide(right, wholes, out=np.full(classes.size, np.nan), where=wholes > 0)
        return dict(zip(classes[is_true].tolist(), shares[is_true].tolist(), strict=True))

    iou = by_class(n_true + n_found - right)
    accuracy = float(right.sum() / n_true.sum())
    by_chance = float((n_true / n_true.sum()) @ (n_found / n_true.sum()))  # products of counts could overflow
    return ClassScores(
        accuracy=accuracy,
        mean_iou=float(np.mean(list(iou.values()))),
        iou=iou,
        confusion=pd.DataFrame(confusion, classes, classes).loc[is_true],
        kappa=(accuracy - by_chance) / (1 - by_chance) if by_chance < 1 else np.nan,
        users_accuracy=by_class(n_found),
        producers_accuracy=by_class(n_true),
    )


class SegmentOverlaps(NamedTuple):
    """The pixels that each region of a partition shares with each segment of a truth, over all truths of one image.

    The arrays have one entry for each pair that overlaps. Segments are numbered on from one truth to the next.
    """

    region: Array
    segment: Array
    pixels: Array
    n_truths: int

    @classmethod
    def of(cls, labels: Array, truths: Sequence[Array]) -> Self:
        """Count the overlaps. Label k is region k - 1. No-data is left out; in a truth, 0 is a segment like others."""
        valid = labels > 0
        parts = []
        first_segment = 0
        for truth in truths:
            true_labels, segment_of_pixel = np.unique(truth[valid], return_inverse=True)
            label, segment, pixels = Overlaps.of(labels[valid], segment_of_pixel)
            parts.append([label - 1, first_segment + segment, pixels])
            first_segment += true_labels.size
        region, segment, pixels = np.hstack(parts)
        return cls(region, segment, pixels.astype(float), len(truths))

    def scores(self, groups: Array) -> tuple[float, float, float, int]:
        """Score the segmentation in which region k is part of `groups[k]`, as a mean over the truths.

        Returns
        -------
        covering
            The best intersection over union of each segment with a group, weighted by the segment's area.
        rand_index
            PRI: the share of pairs of pixels that both sides put together, or both put apart.
        variation_of_information
            VI: the entropy of each side given the other, added, in bits.
        n_groups
            The number of groups that have pixels.
        """
        segment_area = np.bincount(self.segment, self.pixels)
        n_segments = segment_area.size
        # Add up the overlaps of each pair of a group and a segment.
        pairs, pair_of_overlap = np.unique(groups[self.region] * n_segments + self.segment, return_inverse=True)
        group, segment = np.divmod(pairs, n_segments)
        shared = np.bincount(pair_of_overlap, self.pixels)
        # Each pixel has been counted once for each truth.
        group_area = np.bincount(group, shared) / self.n_truths
        n_counted = self.pixels.sum()
        n_pixels = n_counted / self.n_truths

        best_match = np.zeros(n_segments)
        np.maximum.at(best_match, segment, shared / (group_area[group] + segment_area[segment] - shared))
        covering = best_match @ segment_area / n_counted

        # A set of n pixels holds n**2 ordered pairs. The sides disagree on those that just one puts together.
        pairs_in_groups = self.n_truths * (group_area @ group_area)
        pairs_in_segments = segment_area @ segment_area
        pairs_in_both = shared @ shared
        disagreeing = pairs_in_groups + pairs_in_segments - 2 * pairs_in_both
        rand_index = 1 - disagreeing / (n_counted * max(n_pixels - 1, 1))

        variation = shared @ np.log2(group_area[group] * segment_area[segment] / shared**2) / n_counted
        return covering, rand_index, variation, int(np.count_nonzero(group_area))


def score_cuts(tree: Hierarchy, leaves: Array, heights: Array, truths: Sequence[Array]) -> Array:
    """The COLUMNS of a tree's cut at each height."""
    overlaps = SegmentOverlaps.of(leaves, truths)
    by_region = [(*overlaps.scores(tree.at_height(height)), overlaps.pixels.sum()) for height in heights]
    if leaves.ndim == 3:
        return np.array(by_region)
    boundaries = [agreement.boundary_of(truth, leaves > 0) for truth in truths]
    strength = agreement.on_pixels(*agreement.boundary_strength(tree, leaves))
    return np.hstack([by_region, agreement.boundary_counts(strength, boundaries, heights)])


def score_labels(labels: Array, truths: Sequence[Array]) -> Array:
    """The COLUMNS of one label image."""
    valid = labels > 0
    overlaps = SegmentOverlaps.of(labels, truths)
    by_region = [*overlaps.scores(np.arange(labels.max())), overlaps.pixels.sum()]
    if labels.ndim == 3:
        return np.array(by_region)
    boundaries = [agreement.boundary_of(truth, valid) for truth in truths]
    counts = agreement.boundary_counts(agreement.boundary_of(labels, valid).astype(float), boundaries, np.zeros(1))
    return np.array([*by_region, *counts[0]])


def pooled(rows: Array) -> pd.DataFrame:
    """The dataset's scores at each setting, from (image, setting, COLUMNS)."""
    covering, pri, vi, n_regions, weight, *counts = np.moveaxis(rows, 2, 0)
    table = {"covering": np.average(covering, axis=0, weights=weight), "pri": pri.mean(axis=0), "vi": vi.mean(axis=0)}
    if counts:
        table |= zip(("precision", "recall", "f"), _boundary_scores(*np.sum(counts, axis=1)), strict=True)
    return pd.DataFrame(table | {"n_regions": n_regions.mean(axis=0)})


def _boundary_scores(found: Array, found_matched: Array, true: Array, true_matched: Array) -> tuple[Array, ...]:
    precision = np.where(found, found_matched / np.maximum(found, 1), 1)
    recall = np.where(true, true_matched / np.maximum(true, 1), 1)
    return precision, recall, 2 * precision * recall / np.maximum(precision + recall, 1e-12)


def best_settings(rows: Array, settings: Array) -> dict[str, float]:
    """ODS and OIS from (image, setting, COLUMNS). Each measure chooses its own setting."""
    curves = pooled(rows)
    best: dict[str, float] = {}
    merits = {"covering": rows[..., 0], "pri": rows[..., 1], "vi": -rows[..., 2]}
    if "f" in curves:
        merits["f"] = _boundary_scores(*np.moveaxis(rows[..., -4:], 2, 0))[2]
    for name, merit in merits.items():
        at = int(curves[name].to_numpy().argmin() if name == "vi" else curves[name].to_numpy().argmax())
        each_best = pooled(np.take_along_axis(rows, merit.argmax(axis=1)[:, None, None], axis=1))
        best[f"{name}_ods"] = curves[name][at]
        best[f"{name}_ois"] = each_best[name][0]
        best[f"{name}_ods_height"] = settings[at]
    if "f" not in curves:
        return best
    at_best_f = int(curves["f"].to_numpy().argmax())
    return best | {f"{name}_ods": curves[name][at_best_f] for name in ("precision", "recall")}
