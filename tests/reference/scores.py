"""Scores of objects and classes, read straight from their definitions. Each takes a list of (found, true)."""

import numpy as np


def _masks(labels):
    return [labels == label for label in np.unique(labels) if label]


def _iou(a, b):
    return (a & b).sum() / (a | b).sum()


def hits_false_missed(pairs, threshold):
    hits = sum(_iou(f, t) > threshold for found, true in pairs for f in _masks(found) for t in _masks(true))
    return hits, sum(len(_masks(found)) for found, _ in pairs) - hits, sum(len(_masks(t)) for _, t in pairs) - hits


def f1(pairs):
    hits, false, missed = hits_false_missed(pairs, 0.5)
    return 2 * hits / (2 * hits + false + missed)


def average_precision(pairs):
    counts = [hits_false_missed(pairs, t) for t in (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9)]
    return np.mean([hits / (hits + false + missed) for hits, false, missed in counts])


def aggregated_jaccard(pairs):
    """Algorithm 1 of Kumar et al. A true object that nothing overlaps uses up no found one."""
    intersection = union = 0
    for found, true in pairs:
        candidates, used = _masks(found), set()
        for target in _masks(true):
            ious = [_iou(candidate, target) for candidate in candidates]
            if any(ious):
                best = np.argmax(ious)
                used.add(best)
                intersection += (candidates[best] & target).sum()
                union += (candidates[best] | target).sum()
            else:
                union += target.sum()
        union += sum(candidate.sum() for index, candidate in enumerate(candidates) if index not in used)
    return intersection / union


def count_error(pairs):
    return sum(abs(len(_masks(f)) - len(_masks(t))) for f, t in pairs) / sum(len(_masks(t)) for _, t in pairs)


def without_largest(labels):
    return np.where(labels == np.bincount(labels.ravel()).argmax(), 0, labels)


def iou_by_class(pairs):
    found, true = (np.concatenate([np.ravel(each) for each in side]) for side in zip(*pairs, strict=True))
    return {number: _iou(found == number, true == number) for number in np.unique(true).tolist()}
