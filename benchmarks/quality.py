"""Agreement on BSDS500 val: with people, beside felzenszwalb and SLIC, and with the papers' methods and table."""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import binary_dilation
from skimage.segmentation import felzenszwalb, slic

import bsds
import modeseek
from modeseek.engine.measure.agreement import boundary_of
from modeseek.evaluation.rasters import read_segments
from modeseek.evaluation.scores import best_settings, score_labels
from modeseek.results.regions.relations import Overlaps

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
FELZENSZWALB_SCALES = np.array([100, 200, 300, 450, 700, 1000, 1500, 2500])


def felzenszwalb_scores(path):
    image, truths = np.asarray(Image.open(path)), read_segments(str(bsds.truth_of(path)))
    return [score_labels(felzenszwalb(image, scale, 0.8, 20) + 1, truths) for scale in FELZENSZWALB_SCALES]


def people():
    with tempfile.TemporaryDirectory() as scratch:
        modeseek.run(bsds.images("val"), scratch)
        found = modeseek.evaluate(scratch, bsds.folder() / "groundTruth/val")
    with ProcessPoolExecutor() as pool:
        peer = best_settings(np.array(list(pool.map(felzenszwalb_scores, bsds.images("val")))), FELZENSZWALB_SCALES)
    print(
        found.levels.round(3).to_string(),
        found.trees.T.assign(felzenszwalb=pd.Series(peer)).round(3).to_string(),
        sep="\n\n",
    )


def superpixel_scores(labels, truths):
    area = np.bincount(labels.ravel())[1:]
    everywhere = np.ones(labels.shape, bool)
    boundary = boundary_of(labels, everywhere)
    is_near = binary_dilation(boundary, iterations=2)
    accuracies = []
    for truth in truths:
        overlaps = pd.DataFrame(Overlaps.of(labels, truth)._asdict())
        accuracies.append(overlaps.groupby("first")["pixels"].max().sum() / labels.size)
    return {
        "regions": area.size,
        "largest %": 100 * area.max() / labels.size,
        "specks %": 100 * np.mean(area < area.mean() / 10),
        "ASA": np.mean(accuracies),
        "recall": np.mean([is_near[boundary_of(truth, everywhere)].mean() for truth in truths]),
        "boundary %": 100 * boundary.mean(),
    }


def superpixels_of(path):
    """SLIC gives fewer regions than it is asked for, so the cuts are made to the count that it gave."""
    image, truths = np.asarray(Image.open(path)), read_segments(str(bsds.truth_of(path)))
    tree = modeseek.segment(image, {"levels": ["patches"]}).trees["merge"]
    of_slic = slic(image, n_segments=250, start_label=1)
    of_compact_slic = slic(image, n_segments=200, compactness=20, start_label=1)
    count = int(of_slic.max())
    methods = {
        "even cut": tree.cut(n_regions=count, even=True),
        "SLIC": of_slic,
        "SLIC, compactness 20": of_compact_slic,
        "plain cut": tree.cut(n_regions=count),
    }
    return pd.DataFrame({name: superpixel_scores(labels, truths) for name, labels in methods.items()}).T


def superpixels():
    paths = bsds.images("val")[::2]
    by_method = pd.concat(map(superpixels_of, paths)).groupby(level=0, sort=False)
    table = by_method.mean().assign(**{"largest of all %": by_method["largest %"].max()})
    print(f"Means of {len(paths)} photographs", table.round(3).to_string(), sep="\n")


def agreement_with_literal(path):
    from reference.megret import adjusted_rand_index

    image, heights = np.asarray(Image.open(path).reduce(3)), 0.05001 * 1.1 ** np.arange(20)
    *binned, literal = (
        modeseek.segment(image, {"levels": ["modes"], "scale_tree": {"precision": precision}}).trees["scale"]
        for precision in ("fast", "balanced", "fine", "literal")
    )
    return [np.mean([adjusted_rand_index(tree.cut(h), literal.cut(h)) for h in heights]) for tree in binned]


def papers():
    for name in ("tree", "house", "peppers"):
        image = np.asarray(Image.open(bsds.folder().parent / f"paper/{name}.tiff"))
        print(
            name, modeseek.segment(image, ROOT / f"configs/song-{name}.toml").metrics.to_dataframe().round(4), sep="\n"
        )
    with ProcessPoolExecutor() as pool:
        scores = np.mean(list(pool.map(agreement_with_literal, bsds.images("val")[::4])), axis=0)
    print("Adjusted Rand index against the literal method, for fast, balanced and fine:", scores.round(3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"people": people, "papers": papers, "superpixels": superpixels}
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
