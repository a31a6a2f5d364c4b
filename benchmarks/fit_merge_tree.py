"""Fit the merge tree's weights on the BSDS500 train split, and write merge_weights.json.

A logistic regression learns which borders people draw, on the regions of the tree's own cuts, for
a few rounds. A weight on size, which the regression cannot see the use of, is then added by search,
and the constant moves so that the best cut lies at cost 0.
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.special import expit

import bsds
from modeseek import Config
from modeseek.engine.measure.agreement import Overlaps
from modeseek.engine.merge_tree import merge_cost, merging
from modeseek.engine.merge_tree.cue_rows import AREA
from modeseek.engine.merge_tree.merge_cost import FEATURES
from modeseek.engine.merge_tree.stages import CUE_PARTS, MERGE_TREE, joined_cues, patches_around
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.in_memory import InMemory
from modeseek.engine.staging.stage import Block, Whole
from modeseek.engine.structures.graph import RegionGraph, add_by, contract
from modeseek.engine.structures.label_tables import number_by_first
from modeseek.evaluation.truth import read_truths
from modeseek.sources.arrays import from_array

COLOR_FEATURES = {
    "mottle_distance",
    "chroma_difference",
    "lesser_chroma",
    "color_slope",
    "color_slope_wide",
    "color_change",
}
START = {"size": 0.25, "color_distance": 0.7, "light_slope_wide": 0.35, "contact": -0.2}
CUT_SIZES = [800, 500, 300, 200, 130, 90, 60, 40, 28, 20, 14, 10, 7, 5]
COSTS = np.linspace(-3, 4, 36)
threads = ThreadPoolExecutor(os.cpu_count())


class Example(NamedTuple):
    cues: RegionGraph
    overlaps: Overlaps


def example(path, config, grey):
    picture = from_array(np.asarray(Image.open(path).convert("L" if grey else "RGB")), config.input)
    # Stop before the tree is built, which leaves the cues of each square.
    stages = list(takewhile(lambda stage: stage is not MERGE_TREE, stages_for(config)))
    workspace = InMemory(picture, config, {})
    workspace.run([*stages, replace(MERGE_TREE, combine=None)], wanted={*MERGE_TREE.needs, CUE_PARTS})
    patches = patches_around(Block(workspace, MERGE_TREE, attempt=0, index=0))
    cues = joined_cues(Whole(workspace, MERGE_TREE, attempt=0))
    return Example(cues, Overlaps.of(patches, read_truths(str(bsds.truth_of(path)))))


def labelled_borders(case, weights):
    """Features, the chance that people separate the two regions, and how much that matters."""
    tree = merging.merge_tree(case.cues, weights)
    region, segment, pixels, _ = case.overlaps
    shares = np.zeros((tree.n_leaves, segment.max() + 1))
    shares[region, segment] = pixels
    rows = []
    for n_regions in CUT_SIZES:
        groups = number_by_first(tree.with_regions(n_regions))
        regions = add_by(groups, case.cues.regions, groups.max() + 1)
        ends, borders = contract(case.cues.ends, case.cues.borders, groups)
        features = merge_cost.all_features(regions.astype(np.float32), ends, borders.astype(np.float32))
        truth = add_by(groups, shares, len(regions))
        truth /= np.linalg.norm(truth, axis=1, keepdims=True)
        apart = 1 - (truth[ends[:, 0]] * truth[ends[:, 1]]).sum(axis=1)
        rows.append(np.column_stack([features, apart, regions[ends, AREA].min(axis=1) ** 0.75]).astype(np.float32))
    return np.vstack(rows)


def regress(rows, names):
    """Fit a weighted logistic regression to the rows of `labelled_borders`, on the features with these names."""
    x = rows[:, [FEATURES.index(name) for name in names]].astype(float)
    apart = rows[:, -2]
    weight = rows[:, -1] / rows[:, -1].sum()
    fitted = np.zeros(len(names))
    ridge = 2e-4 * np.diag([name != "constant" for name in names])
    for _ in range(7):  # Newton's method
        p = expit(x @ fitted)
        fitted += np.linalg.solve(
            (x.T * (weight * p * (1 - p))) @ x + ridge, x.T @ (weight * (apart - p)) - ridge @ fitted
        )
    return dict(zip(names, fitted, strict=True))


def curves(cases, weights):
    """Mean covering, PRI and VI at each of the COSTS, and the covering at each image's best."""

    def score(case):
        tree = merging.merge_tree(case.cues, weights)
        return [case.overlaps.scores(tree.at_height(height))[:3] for height in expit(COSTS)]

    scores = np.array(list(threads.map(score, cases)))
    shares = [case.overlaps.n_truths for case in cases]
    covering = np.average(scores[..., 0], axis=0, weights=shares)
    return covering, *scores[..., 1:].mean(axis=0).T, np.average(scores[..., 0].max(axis=1), weights=shares)


def report(title, cases, weights):
    covering, pri, vi, best = curves(cases, weights)
    print(f"{title}: covering {covering.max():.4f} / {best:.4f}, PRI {pri.max():.4f}, VI {vi.min():.4f}", flush=True)
    return covering.max() + best + pri.max() - vi.min() / 4, covering


def with_size(weights, extra):
    return weights | {"size": weights["size"] + extra, "constant": weights["constant"] - 10 * extra}


def fit(cases, names):
    weights = START
    rows = []
    for _ in range(3):
        rows = [*rows[-len(cases) :], *threads.map(lambda case, now=weights: labelled_borders(case, now), cases)]
        regressed = regress(np.vstack(rows), names)
        weights = with_size(regressed, 0.15)
    tried = [with_size(regressed, extra) for extra in (0.05, 0.1, 0.15, 0.2, 0.25)]
    (_, covering), weights = max(((report("train", cases, w), w) for w in tried), key=lambda pair: pair[0][0])
    weights["constant"] -= COSTS[np.convolve(covering, [1, 2, 3, 2, 1], "same").argmax()]
    return {name: round(float(weight), 4) for name, weight in weights.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without", nargs="+", default=[], choices=FEATURES, help="leave features out; writes nothing")
    parser.add_argument("--color-space", help="filter in this space; writes nothing")
    options = parser.parse_args()
    is_trial = options.without or options.color_space
    config = Config(levels=["patches"], filter={"color_space": options.color_space} if options.color_space else {})
    fitted = {}
    for kind in ["color"] if is_trial else ["color", "grey"]:
        train, val = (
            list(threads.map(lambda p, grey=kind == "grey": example(p, config, grey), bsds.images(s)))
            for s in ("train", "val")
        )
        left_out = set(options.without) | (COLOR_FEATURES if kind == "grey" else set())
        fitted[kind] = fit(train, [name for name in FEATURES if name not in left_out])
        report(f"val, {kind}", val, fitted[kind])
    if not is_trial:
        Path(merging.__file__).with_name("merge_weights.json").write_text(json.dumps(fitted, indent=2) + "\n")


if __name__ == "__main__":
    main()
