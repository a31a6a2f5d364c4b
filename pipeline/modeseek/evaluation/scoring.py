"""Scores of a store's levels and trees against true segmentations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.config import Config
from modeseek.config.levels import TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.core.errors import InputError, some
from modeseek.engine.measure import agreement
from modeseek.evaluation.truth import Matches, read_truths
from modeseek.results.collection import Collection
from modeseek.store.root import Store

# One row a segmentation. The last four are counts of boundary pixels, and `weight` is pixels x truths.
COLUMNS = ("covering", "pri", "vi", "n_regions", "weight", "found", "found_matched", "true", "true_matched")


@dataclass(frozen=True)
class Evaluation:
    levels: pd.DataFrame
    """Covering, PRI, VI and boundary precision, recall and F of each level."""
    trees: pd.DataFrame
    """The same at each tree's best height for all images (ods), and for each image (ois)."""
    images: xr.Dataset
    """Covering, PRI and VI over (image, level)."""
    skipped: dict[str, str]
    """Why an image was not scored, by its id."""
    unused_truths: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "n_images": self.images.sizes["image"],
            "levels": self.levels.to_dict("index"),
            "trees": self.trees.to_dict("index"),
            "skipped": self.skipped,
            "unused_truths": self.unused_truths,
        }

    def __repr__(self) -> str:
        counts = f"{self.images.sizes['image']} images scored, {len(self.skipped)} skipped"
        return f"{counts}\n\n{self.levels.round(3)}\n\n{self.trees.T.round(3)}"


def heights_of(tree: str, config: Config) -> Array:
    """Where a tree is cut: at the benchmark's 99 thresholds, or at every scale."""
    if tree == "merge":
        return np.arange(1, 100) / 100
    settings = config.scale_tree
    n_steps = int(np.log(settings.last_scale / settings.first_scale) / np.log(settings.scale_step) + 1e-9)
    return settings.first_scale * settings.scale_step ** np.arange(n_steps + 1) * (1 + 1e-9)


def score_image(pair: tuple[str, str], store: Store) -> dict[str, Array] | str:
    """Rows of COLUMNS for "levels" and for each tree, or the reason why the image cannot be scored."""
    result = Collection(store)[pair[0]]
    try:
        truths = read_truths(pair[1])
    except InputError as error:
        return str(error)
    if wrong := [truth.shape for truth in truths if truth.shape != result.shape]:
        return f"{pair[1]} has the size {wrong[0]}, but the image {result.shape}"
    stack = result.labels.values
    if not stack.any() or not truths:
        return "it has no valid pixel, or its truth has no segmentation"
    rows = {"levels": np.array([score_labels(labels, truths) for labels in stack])}
    boundaries = [agreement.boundary_of(truth, stack[0] > 0) for truth in truths]
    for name, tree in result.trees.items():
        leaves, heights = stack[result.levels.index(TREE_LEAVES[name])], heights_of(name, result.config)
        overlaps = agreement.Overlaps.of(leaves, truths)
        by_region = [(*overlaps.scores(tree.hierarchy.at_height(h)), overlaps.pixels.sum()) for h in heights]
        strength = agreement.on_pixels(*agreement.boundary_strength(tree.hierarchy, leaves))
        rows[name] = np.hstack([by_region, agreement.boundary_counts(strength, boundaries, heights)])
    return rows


def score_labels(labels: Array, truths: Sequence[Array]) -> Array:
    """The COLUMNS of one label image."""
    valid, overlaps = labels > 0, agreement.Overlaps.of(labels, truths)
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
        best |= {f"{name}_ods": curves[name][at], f"{name}_ois": each_best[name][0], f"{name}_ods_height": settings[at]}
    return best | {f"{name}_ods": curves[name][at] for name in ("precision", "recall")}  # where F is best


def summarize(outcomes: Mapping[str, Any], matches: Matches, collection: Collection) -> Evaluation:
    scored = {name: rows for name, rows in sorted(outcomes.items()) if isinstance(rows, dict)}
    reasons = matches.ambiguous | {name: str(why) for name, why in outcomes.items() if name not in scored}
    skipped = {name: reasons.get(name, "no truth has its name") for name in collection if name not in scored}
    if not scored:
        raise InputError(
            f"No image could be scored: {some(f'{name}: {why}' for name, why in skipped.items())}. "
            "A truth has the name and the size of its image."
        )
    stacked = {part: np.array([rows[part] for rows in scored.values()]) for part in next(iter(scored.values()))}
    by_level, levels = stacked.pop("levels"), collection.config.stored_levels
    trees = {name: best_settings(rows, heights_of(name, collection.config)) for name, rows in stacked.items()}
    images = xr.Dataset(
        {name: (("image", "level"), by_level[..., i]) for i, name in enumerate(COLUMNS[:3])},
        {"image": list(scored), "level": levels},
    )
    return Evaluation(pooled(by_level).set_axis(levels), pd.DataFrame(trees).T, images, skipped, matches.unused)
