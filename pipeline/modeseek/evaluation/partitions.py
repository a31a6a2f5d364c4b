"""Scores of partitions, in which every pixel belongs to a region, against true ones."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from modeseek.core.arrays import Array
from modeseek.engine.measure import agreement
from modeseek.engine.structures.hierarchy import Hierarchy

# One row a segmentation. The last four are counts of boundary pixels, and `weight` is pixels x truths.
COLUMNS = ("covering", "pri", "vi", "n_regions", "weight", "found", "found_matched", "true", "true_matched")


def score_cuts(tree: Hierarchy, leaves: Array, heights: Array, truths: Sequence[Array]) -> Array:
    """The COLUMNS of a tree's cut at each height."""
    overlaps = agreement.Overlaps.of(leaves, truths)
    by_region = [(*overlaps.scores(tree.at_height(height)), overlaps.pixels.sum()) for height in heights]
    boundaries = [agreement.boundary_of(truth, leaves > 0) for truth in truths]
    strength = agreement.on_pixels(*agreement.boundary_strength(tree, leaves))
    return np.hstack([by_region, agreement.boundary_counts(strength, boundaries, heights)])


def score_labels(labels: Array, truths: Sequence[Array]) -> Array:
    """The COLUMNS of one label image."""
    valid = labels > 0
    overlaps = agreement.Overlaps.of(labels, truths)
    boundaries = [agreement.boundary_of(truth, valid) for truth in truths]
    counts = agreement.boundary_counts(agreement.boundary_of(labels, valid).astype(float), boundaries, np.zeros(1))
    return np.array([*overlaps.scores(np.arange(labels.max())), overlaps.pixels.sum(), *counts[0]])


def pooled(rows: Array) -> pd.DataFrame:
    """The dataset's scores at each setting, from (image, setting, COLUMNS)."""
    covering, pri, vi, n_regions, weight, *counts = np.moveaxis(rows, 2, 0)
    table = {"covering": np.average(covering, axis=0, weights=weight), "pri": pri.mean(axis=0), "vi": vi.mean(axis=0)}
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
    merits["f"] = _boundary_scores(*np.moveaxis(rows[..., -4:], 2, 0))[2]
    for name, merit in merits.items():
        at = int(curves[name].to_numpy().argmin() if name == "vi" else curves[name].to_numpy().argmax())
        each_best = pooled(np.take_along_axis(rows, merit.argmax(axis=1)[:, None, None], axis=1))
        best[f"{name}_ods"] = curves[name][at]
        best[f"{name}_ois"] = each_best[name][0]
        best[f"{name}_ods_height"] = settings[at]
    at_best_f = int(curves["f"].to_numpy().argmax())
    return best | {f"{name}_ods": curves[name][at_best_f] for name in ("precision", "recall")}
