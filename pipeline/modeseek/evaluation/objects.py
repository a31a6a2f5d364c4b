"""Scores of separate objects against true ones. In both label images, 0 is background.

scores = object_scores([count_objects(found, true) for found, true in images])
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.results.overlaps import Overlaps

# Two objects match if their intersection over union (IoU) is above a threshold. From 0.5 up, matches are unique.
IOU_THRESHOLDS = np.arange(50, 95, 5) / 100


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


class SharedPixels(NamedTuple):
    """How many pixels each pair of a found label and a true label shares, for the pairs that share any."""

    found: Array
    true: Array
    pixels: Array

    @classmethod
    def of(cls, found: Array, true: Array, weights: Array | None = None) -> Self:
        """Count the pairs in two equally shaped arrays of labels below 2**32."""
        return cls(*Overlaps.of(found, true, weights))

    def relabelled(self, table: Array) -> Self:
        """Replace found label k by `table[k]`, as a cut of a tree does."""
        return self.of(table[self.found], self.true, self.pixels)

    def without_largest(self) -> Self:
        """Make the largest found region the background, for a level that has none."""
        if not self.found.size:
            return self
        largest = np.bincount(self.found, self.pixels).argmax()
        return self.of(np.where(self.found == largest, 0, self.found), self.true, self.pixels)

    def counts(self) -> ObjectCounts:
        found_area = np.bincount(self.found, self.pixels, minlength=1)
        true_area = np.bincount(self.true, self.pixels, minlength=1)
        of_objects = (self.found > 0) & (self.true > 0)
        found, true, shared = self.found[of_objects], self.true[of_objects], self.pixels[of_objects]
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


def count_objects(found: Array, true: Array, known: Array | None = None) -> ObjectCounts:
    """Compare two label images (y, x), within the `known` pixels if those are given."""
    if known is not None:
        found, true = found[known], true[known]
    return SharedPixels.of(found, true).counts()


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
