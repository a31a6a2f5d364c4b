"""Fit the built-in weights of the merge tree to the people's segmentations in BSDS500.

    python -m modeseek.learning.merge_weights BSDS500_FOLDER -o merge_weights.json

A logistic regression learns which borders people draw, on the regions of the tree's own cuts, for a few rounds.
A weight on size, which the regression cannot see the use of, is then added by search. Last, the constant moves
so that the best cut lies at cost 0.
"""

import argparse
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import takewhile
from os import cpu_count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.special import expit

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.errors import InputError, ModeseekError
from modeseek.engine.merge_tree import merge_cost, merging
from modeseek.engine.merge_tree.cue_rows import AREA
from modeseek.engine.merge_tree.merge_cost import FEATURES
from modeseek.engine.merge_tree.stages import CUE_PARTS, MERGE_TREE, joined_cues, patches_around
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.in_memory import InMemory
from modeseek.engine.staging.stage import Block, Whole
from modeseek.engine.structures.graph import RegionGraph, add_by, contract
from modeseek.engine.structures.grouping import number_by_first
from modeseek.evaluation.rasters import read_segments
from modeseek.evaluation.scores import SegmentOverlaps
from modeseek.sources.arrays import from_array

CostWeights = dict[str, float]  # by feature

# Grey images have none of these.
COLOR_FEATURES = frozenset(
    ["mottle_distance", "chroma_difference", "lesser_chroma", "color_slope", "color_slope_wide", "color_change"]
)
_FIRST_GUESS = {"size": 0.25, "color_distance": 0.7, "light_slope_wide": 0.35, "contact": -0.2}
_ROUNDS = 3
_CUT_SIZES = (800, 500, 300, 200, 130, 90, 60, 40, 28, 20, 14, 10, 7, 5)  # in regions
_SCORED_COSTS = np.linspace(-3, 4, 36)
_EXTRA_SIZE_IN_ROUNDS = 0.15
_EXTRA_SIZES = (0.05, 0.1, 0.15, 0.2, 0.25)
_USUAL_LOG2_SIZE = 10
_RIDGE = 2e-4
_NEWTON_STEPS = 7
_THREADS = ThreadPoolExecutor(cpu_count())  # the engine releases the GIL. They start when first used


class Photograph(NamedTuple):
    cues: RegionGraph  # of its patches
    overlaps: SegmentOverlaps  # of those with the people's segments


class Borders(NamedTuple):
    """Borders between regions, to regress on. The arrays are float32."""

    features: Array  # (border, feature)
    apart: Array  # the chance that people separate the two regions
    importance: Array


class Curves(NamedTuple):
    """Mean scores of the cuts at each of the scored costs."""

    covering: Array
    pri: Array
    vi: Array
    covering_ois: float  # with each image at its own best cost

    @property
    def merit(self) -> float:
        """One number from all of them. VI moves about four times as far as the others."""
        return float(self.covering.max() + self.covering_ois + self.pri.max() - self.vi.min() / 4)

    def __str__(self) -> str:
        covering = f"covering {self.covering.max():.4f} / {self.covering_ois:.4f}"
        return f"{covering}, PRI {self.pri.max():.4f}, VI {self.vi.min():.4f}"


def read_split(folder: Path, split: str, config: Config, *, grey: bool) -> list[Photograph]:
    """Prepare the photographs of "train" or "val" in a folder that is laid out as BSDS500 is."""
    paths = sorted((folder / "images" / split).glob("*.jpg"))
    if not paths:
        raise InputError(f"{folder} has no images/{split}/*.jpg. Name BSDS500's folder of images and groundTruth.")
    read = partial(_photograph, truths=folder / "groundTruth" / split, config=config, grey=grey)
    return list(_THREADS.map(read, paths))


def fit(photographs: Sequence[Photograph], names: Sequence[str]) -> CostWeights:
    """Fit the weights of the named features, which must include "constant" and "size"."""
    weights = _FIRST_GUESS
    of_last_round: list[Borders] = []
    for _ in range(_ROUNDS):
        of_this_round = list(_THREADS.map(partial(_borders_met, weights=weights), photographs))
        regressed = _regress(_joined([*of_last_round, *of_this_round]), names)
        weights = _with_extra_size(regressed, _EXTRA_SIZE_IN_ROUNDS)
        of_last_round = of_this_round

    candidates = [_with_extra_size(regressed, extra) for extra in _EXTRA_SIZES]
    curves = [score(photographs, candidate) for candidate in candidates]
    best = int(np.argmax([each.merit for each in curves]))
    smoothed_covering = np.convolve(curves[best].covering, [1, 2, 3, 2, 1], "same")
    weights = candidates[best]
    weights["constant"] -= _SCORED_COSTS[smoothed_covering.argmax()]
    return {name: round(float(weight), 4) for name, weight in weights.items()}


def score(photographs: Sequence[Photograph], weights: CostWeights) -> Curves:
    """Score the trees that some weights give."""

    def scores_of(photograph: Photograph) -> list[tuple[float, ...]]:
        tree = merging.merge_tree(photograph.cues, weights)
        return [photograph.overlaps.scores(tree.at_height(height))[:3] for height in expit(_SCORED_COSTS)]

    scores = np.array(list(_THREADS.map(scores_of, photographs)))
    covering, pri, vi = np.moveaxis(scores, 2, 0)  # each (image, cost)
    n_truths = [photograph.overlaps.n_truths for photograph in photographs]
    return Curves(
        covering=np.average(covering, axis=0, weights=n_truths),
        pri=pri.mean(axis=0),
        vi=vi.mean(axis=0),
        covering_ois=np.average(covering.max(axis=1), weights=n_truths),
    )


def _photograph(path: Path, truths: Path, config: Config, grey: bool) -> Photograph:
    with Image.open(path) as image:
        picture = from_array(np.asarray(image.convert("L" if grey else "RGB")), config.input)
    # Stop before the tree is built, which leaves the cues of each square.
    stages = list(takewhile(lambda stage: stage is not MERGE_TREE, stages_for(config)))
    workspace = InMemory(picture, config, {})
    workspace.run([*stages, replace(MERGE_TREE, combine=None)], wanted={*MERGE_TREE.needs, CUE_PARTS})
    patches = patches_around(Block(workspace, MERGE_TREE, index=0))
    cues = joined_cues(Whole(workspace, MERGE_TREE))
    return Photograph(cues, SegmentOverlaps.of(patches, read_segments(str(truths / f"{path.stem}.mat"))))


def _borders_met(photograph: Photograph, weights: CostWeights) -> Borders:
    """Collect the borders in several cuts of the tree that the weights give."""
    cues, overlaps = photograph
    tree = merging.merge_tree(cues, weights)
    pixels_by_segment = np.zeros((tree.n_leaves, overlaps.segment.max() + 1))
    pixels_by_segment[overlaps.region, overlaps.segment] = overlaps.pixels
    by_cut = []
    for n_regions in _CUT_SIZES:
        region_of_leaf = number_by_first(tree.with_regions(n_regions))
        regions = add_by(region_of_leaf, cues.regions, region_of_leaf.max() + 1)
        ends, borders = contract(cues.ends, cues.borders, region_of_leaf)
        features = merge_cost.all_features(regions.astype(np.float32), ends, borders.astype(np.float32))
        # Two regions belong together as far as they lie in the same segments: the cosine of their shares.
        shares = add_by(region_of_leaf, pixels_by_segment, len(regions))
        shares /= np.linalg.norm(shares, axis=1, keepdims=True)
        apart = 1 - (shares[ends[:, 0]] * shares[ends[:, 1]]).sum(axis=1)
        importance = regions[ends, AREA].min(axis=1) ** 0.75
        by_cut.append(Borders(features, apart.astype(np.float32), importance.astype(np.float32)))
    return _joined(by_cut)


def _joined(parts: Sequence[Borders]) -> Borders:
    return Borders(*map(np.concatenate, zip(*parts, strict=True)))


def _regress(borders: Borders, names: Sequence[str]) -> CostWeights:
    """Fit a logistic regression by Newton's method. scikit-learn's takes no chances as targets."""
    features = borders.features[:, [FEATURES.index(name) for name in names]].astype(float)
    importance = borders.importance / borders.importance.sum()
    ridge = _RIDGE * np.diag([name != "constant" for name in names])
    weights = np.zeros(len(names))
    for _ in range(_NEWTON_STEPS):
        predicted = expit(features @ weights)
        gradient = features.T @ (importance * (borders.apart - predicted)) - ridge @ weights
        curvature = (features.T * (importance * predicted * (1 - predicted))) @ features + ridge
        weights += np.linalg.solve(curvature, gradient)
    return dict(zip(names, weights, strict=True))


def _with_extra_size(weights: CostWeights, extra: float) -> CostWeights:
    """Make small regions merge sooner and large ones later. One of the usual size keeps its cost."""
    return weights | {"size": weights["size"] + extra, "constant": weights["constant"] - _USUAL_LOG2_SIZE * extra}


def main(arguments: Sequence[str] | None = None) -> None:
    """Fit on train, print the scores on val, and write the weights if asked to."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="has images/ and groundTruth/, each with train/ and val/")
    parser.add_argument("--output", "-o", type=Path, help="the package's own is engine/merge_tree/merge_weights.json")
    optional_features = [name for name in FEATURES if name not in ("constant", "size")]
    parser.add_argument("--without", nargs="+", default=[], choices=optional_features, help="leave features out")
    parser.add_argument("--color-space", default="lab", choices=["lab", "luv", "rgb"], help="filter in this space")
    options = parser.parse_args(arguments)
    config = Config(levels=["patches"], filter={"color_space": options.color_space})
    fitted = {}
    for kind, lacking in (("color", frozenset[str]()), ("grey", COLOR_FEATURES)):
        try:
            train = read_split(options.folder, "train", config, grey=kind == "grey")
            val = read_split(options.folder, "val", config, grey=kind == "grey")
        except ModeseekError as error:
            parser.error(str(error))
        fitted[kind] = fit(train, [name for name in FEATURES if name not in lacking.union(options.without)])
        print(f"val, {kind}: {score(val, fitted[kind])}", flush=True)
    if options.output:
        options.output.write_text(json.dumps(fitted, indent=2) + "\n")


if __name__ == "__main__":
    main()
