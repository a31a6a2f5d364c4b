"""Scores of a store's levels and trees against true segmentations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.config import Config
from modeseek.config.levels import TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.core.errors import InputError, some
from modeseek.engine.measure import agreement
from modeseek.engine.scale_tree.scale_space import scales_of
from modeseek.evaluation.matching import Matches
from modeseek.evaluation.rasters import open_raster
from modeseek.results.collection import Collection
from modeseek.results.result import Result
from modeseek.store.root import Store

# One row a segmentation. The last four are counts of boundary pixels, and `weight` is pixels x truths.
COLUMNS = ("covering", "pri", "vi", "n_regions", "weight", "found", "found_matched", "true", "true_matched")


class ImageScores(NamedTuple):
    """Rows of COLUMNS for one image."""

    levels: Array  # (level, COLUMNS)
    trees: dict[str, Array]  # (height, COLUMNS), by tree


# An image's scores, or the reason why it has none.
Outcome = ImageScores | str


class PlainEvaluation(TypedDict):
    """What `modeseek evaluate --json` prints."""

    n_images: int
    levels: dict[str, dict[str, float]]
    trees: dict[str, dict[str, float]]
    skipped: dict[str, str]
    unused_truths: list[str]


@dataclass(frozen=True)
class Evaluation:
    """Scores against true segmentations. `evaluate` returns one.

    Attributes
    ----------
    levels : pandas.DataFrame
        A row for each level: `covering`, `pri`, `vi`, boundary `precision`, `recall` and `f`, and mean `n_regions`.
    trees : pandas.DataFrame
        A row for each tree, with its scores at the best height for all images (`covering_ods` and so on) and at
        the best height for each image (`covering_ois`).
    images : xarray.Dataset
        `covering`, `pri` and `vi` over (image, level).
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

    levels: pd.DataFrame
    trees: pd.DataFrame
    images: xr.Dataset
    skipped: dict[str, str]
    unused_truths: list[str]

    def to_dict(self) -> PlainEvaluation:
        """Convert the scores to plain values, for JSON.

        Returns
        -------
        dict
            `n_images`, `levels`, `trees`, `skipped` and `unused_truths`. Tables are by row and then by column.
        """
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
    return np.array(scales_of(config.scale_tree))


def score_image(pair: tuple[str, str], store: Store) -> Outcome:
    """Score one image, given as its id and the location of its truth."""
    image_id, location = pair
    result: Result = Collection(store)[image_id]
    try:
        with open_raster(location) as raster:
            truths = raster.segments()
    except InputError as error:
        return str(error)
    if wrong := [truth.shape for truth in truths if truth.shape != result.shape]:
        return f"{location} has the size {wrong[0]}, but the image {result.shape}"
    stack = result.labels.values
    if not stack.any() or not truths:
        return "it has no valid pixel, or its truth has no segmentation"
    by_level = np.array([score_labels(labels, truths) for labels in stack])
    boundaries = [agreement.boundary_of(truth, stack[0] > 0) for truth in truths]
    by_tree = {}
    for name, tree in result.trees.items():
        leaves = stack[result.levels.index(TREE_LEAVES[name])]
        heights = heights_of(name, result.config)
        overlaps = agreement.Overlaps.of(leaves, truths)
        by_region = [(*overlaps.scores(tree.hierarchy.at_height(h)), overlaps.pixels.sum()) for h in heights]
        strength = agreement.on_pixels(*agreement.boundary_strength(tree.hierarchy, leaves))
        by_tree[name] = np.hstack([by_region, agreement.boundary_counts(strength, boundaries, heights)])
    return ImageScores(by_level, by_tree)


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


def summarize(outcomes: Mapping[str, Outcome], matches: Matches, collection: Collection) -> Evaluation:
    scored = {name: scores for name, scores in sorted(outcomes.items()) if isinstance(scores, ImageScores)}
    reasons = matches.ambiguous | {name: str(why) for name, why in outcomes.items() if name not in scored}
    skipped = {name: reasons.get(name, "no truth has its name") for name in collection if name not in scored}
    if not scored:
        raise InputError(
            f"No image could be scored: {some(f'{name}: {why}' for name, why in skipped.items())}. "
            "A truth has the name and the size of its image."
        )
    levels = collection.config.stored_levels
    by_level = np.array([scores.levels for scores in scored.values()])
    trees = {}
    for tree in next(iter(scored.values())).trees:
        rows = np.array([scores.trees[tree] for scores in scored.values()])
        trees[tree] = best_settings(rows, heights_of(tree, collection.config))
    images = xr.Dataset(
        {name: (("image", "level"), by_level[..., i]) for i, name in enumerate(COLUMNS[:3])},
        {"image": list(scored), "level": levels},
    )
    return Evaluation(pooled(by_level).set_axis(levels), pd.DataFrame(trees).T, images, skipped, matches.unused)
