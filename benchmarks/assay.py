"""Cells, spots and whole assays against scikit-image and known truths. docs/quality.md has the figures.

    python benchmarks/assay.py [cells] [spots] [plates] [speed] [scaling]

`cells` needs MODESEEK_TEST_DATA.
"""

import os
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import tifffile
from scipy import optimize, spatial
from skimage import feature, filters, measure, segmentation

import modeseek
import simulated


def object_counts(found, truth):
    """Twice the pairs with an IoU over a half, and all objects. Their ratio is the F1."""
    size = int(truth.max()) + 1
    pairs, shared = np.unique(found.astype(np.int64) * size + truth, return_counts=True)
    ours, theirs = np.divmod(pairs, size)
    areas, true_areas = np.bincount(found.ravel()), np.bincount(truth.ravel())
    is_match = (ours > 0) & (theirs > 0) & (3 * shared > areas[ours] + true_areas[theirs])
    return 2 * is_match.sum(), np.count_nonzero(areas[1:]) + np.count_nonzero(true_areas[1:])


def f1(counts):
    matched, total = np.sum(list(counts), axis=0)
    return matched / total


def watershed_of_phase(phase, nuclei, share, compactness):
    slope = filters.sobel(filters.gaussian(phase, 1))
    texture = filters.gaussian(slope, 3)
    mask = (texture > share * filters.threshold_li(texture)) | (nuclei > 0)
    return segmentation.watershed(slope / slope.std(), nuclei, mask=mask, compactness=compactness)


def cells(folder):
    data = Path(os.environ["MODESEEK_TEST_DATA"], "labelled/cells_with_nuclei")
    axes = {"input": {"axes": "cyx"}}
    model = modeseek.learn(data / "train/images", data / "train/truth", "instances", axes)
    nuclei = {"nuclei": {"model": "nuclei-fluorescent", "channels": [1]}}
    grown = {"learned": {"seeds": "nuclei", "model": model}, "no_model": {"seeds": "nuclei", "channels": [0]}}

    def examples(split, sets):
        for path in sorted(data.glob(f"{split}/images/*")):
            image = tifffile.imread(path)
            truth = imagecodecs.imread(data / split / "truth" / f"{path.stem}.png")
            yield image[0], truth, modeseek.segment(image, axes | {"objects": sets})

    def peer_score(fields, settings):
        return f1(object_counts(watershed_of_phase(a, r.level("nuclei"), *settings), truth) for a, truth, r in fields)

    train = list(examples("train", nuclei))
    best = max([(share, c) for share in (0.6, 0.8, 1) for c in (0, 0.5)], key=partial(peer_score, train))
    val = list(examples("val", nuclei | grown))
    for level in grown:
        print(f"cells, {level}: F1 {f1(object_counts(result.level(level), truth) for _, truth, result in val):.3f}")
    print(f"cells, scikit-image's watershed with {best} from train: F1 {peer_score(val, best):.3f}")


def spot_counts(found, points):
    """Spots match one to one, within 3 pixels."""
    is_near = spatial.distance_matrix(found.reshape(-1, 2), points) <= 3
    return 2 * is_near[optimize.linear_sum_assignment(is_near, maximize=True)].sum(), len(found) + len(points)


def spots(folder):
    settings = {"objects": {"spots": {"method": "spots"}}}

    def ours(image):
        return modeseek.segment(image, settings).regions("spots")[["centroid_y", "centroid_x"]].to_numpy()

    for sigmas in [(1.2, 2.5), (1, 1)]:
        fields = [simulated.spot_field(seed, sigmas=sigmas) for seed in range(1000, 1004)]
        peer = {
            threshold: f1(
                spot_counts(feature.blob_log(image.astype(float), *sigmas, 3, threshold=threshold)[:, :2], points)
                for image, points in fields
            )
            for threshold in (26, 30, 34, 38, 42, 46)
        }
        best = max(peer, key=peer.get)
        own = f1(spot_counts(ours(image), points) for image, points in fields)
        print(f"spots of sigma {sigmas}: F1 {own:.3f}; blob_log {peer[best]:.3f} at its best threshold, {best}")
    empty = [len(ours(simulated.spot_field(seed, share=0)[0])) for seed in range(2000, 2050)]
    print(f"spots in {len(empty)} empty fields: {sum(empty)}")


def plates(folder):
    wells = {"A01": (1.5, 0.1), "A02": (2, 0.5), "A03": (4, 0.9)}
    fields = {well: simulated.cell_field(1000 + n, (700, 700), *wells[well]) for n, well in enumerate(wells)}
    stained = {well: simulated.stained_field(1000 + n, (600, 600), wells[well][1]) for n, well in enumerate(wells)}
    for well in wells:
        tifffile.imwrite(folder / f"{well}_cells.tif", fields[well].image, metadata={"axes": "CYX"}, imagej=True)
        tifffile.imwrite(folder / f"{well}_stained.tif", stained[well][0])
    sets = {
        "nuclei": {"model": "nuclei-fluorescent", "channels": [0]},
        "cells": {"seeds": "nuclei", "channels": [1]},
        "cytoplasm": {"inside": "cells", "outside": "nuclei"},
        "foci": {"method": "spots", "channels": [3], "parent": "nuclei"},
    }
    ratio = "(nuclei.median_2 - cells.background_2) / (cytoplasm.median_2 - cells.background_2)"
    assay = {"objects": sets, "measures": {"ratio": ratio}, "gates": {"positive": "ratio > 1.15"}}
    ki67 = {
        "objects": {"nuclei": {"model": "nuclei-stained"}},
        "gates": {"positive": "nuclei.mean_dab > 0.2, 0.4, 0.6"},
    }

    def summary(name, settings):
        done = modeseek.run(f"{folder}/*_{name}.tif", folder / f"{name}.zarr", settings)
        return modeseek.open(done.store).summary("nuclei").set_axis(list(wells))

    found = summary("cells", assay)[["n_regions", "ratio_mean", "percent_positive", "n_foci"]]
    true = [[f.ratios.size, f.ratios.mean(), 100 * np.mean(f.ratios > 1), f.n_foci.sum()] for f in fields.values()]
    print("plates, found over true:", (found / np.array(true)).astype(float).round(3), sep="\n")
    found = summary("stained", ki67)[["n_regions", "percent_positive", "h_score"]]
    dabs = [dab for *_, dab in stained.values()]
    true = [[dab.size, 100 * np.mean(dab > 0), 100 * np.digitize(dab, [0.2, 0.4, 0.6]).mean()] for dab in dabs]
    print((found / np.array(true)).astype(float).round(3))


def our_assay(field, folder):
    """The nuclei are given, so that the network is left aside."""
    sets = {
        "nuclei": {"labels": folder / "nuclei.tif"},
        "cells": {"seeds": "nuclei", "channels": [1]},
        "foci": {"method": "spots", "channels": [3], "parent": "nuclei"},
    }
    result = modeseek.segment(field.image[:4], {"input": {"axes": "cyx"}, "objects": sets}, threads=1)
    return [result.regions(level) for level in sets]


def quartiles(mask, values):
    return np.percentile(values[mask], [25, 50, 75])


def textures(mask, values):
    own = values[mask]
    greys = np.minimum((values - float(own.min())) / (np.ptp(own) or 1) * 16, 15)
    pairs = feature.graycomatrix(np.where(mask, greys, 16).astype(np.uint8), [1], np.arange(4) * np.pi / 4, 17, True)
    pairs = pairs[:16, :16].sum(axis=3, keepdims=True)
    return [feature.graycoprops(pairs, name).item() for name in ("contrast", "homogeneity", "energy", "correlation")]


def their_assay(field, folder):
    """The same steps and measures, but for the local background, which scikit-image lacks."""
    nuclei = tifffile.imread(folder / "nuclei.tif")
    actin = filters.gaussian(field.image[1], 1)
    cells = segmentation.watershed(filters.sobel(actin), nuclei, mask=actin > filters.threshold_li(actin))
    blobs = feature.blob_log(field.image[3].astype(float), 1, 4, 5, threshold=80).astype(int)
    foci = np.zeros(nuclei.shape, int)
    foci[blobs[:, 0], blobs[:, 1]] = np.arange(1, len(blobs) + 1)
    names = ["label", "area", "centroid", "bbox", "perimeter_crofton", "eccentricity", "orientation", "solidity"]
    names += ["axis_major_length", "axis_minor_length", "feret_diameter_max"]
    names += [f"intensity_{name}" for name in ("mean", "std", "min", "max")]
    values = np.moveaxis(field.image[:4], 0, -1)
    return [
        pd.DataFrame(measure.regionprops_table(labels, values, names, extra_properties=[quartiles, textures]))
        for labels in (nuclei, cells, segmentation.expand_labels(foci, 2))
    ]


def cpu_seconds(assay, field, folder):
    started = time.process_time()
    assay(field, folder)
    return time.process_time() - started


def field_in(folder, side):
    field = simulated.cell_field(1000, (side, side))
    tifffile.imwrite(folder / "nuclei.tif", field.nuclei.astype(np.uint32))
    return field


def speed(folder):
    field = field_in(folder, 1000)
    ours, theirs = (min(cpu_seconds(assay, field, folder) for _ in range(2)) for assay in (our_assay, their_assay))
    print(f"speed on {field.ratios.size} cells: {ours:.2f} CPU s, and {theirs / ours:.1f} times that in scikit-image")


def scaling(folder):
    costs = []
    for side in (700, 2214):
        field = field_in(folder, side)
        seconds = min(cpu_seconds(our_assay, field, folder) for _ in range(2))
        tracemalloc.start()
        our_assay(field, folder)
        costs.append([field.ratios.size, seconds, tracemalloc.get_traced_memory()[1]])
        tracemalloc.stop()
    print(
        "{:.1f} times the cells take {:.1f} times the time and {:.1f} times the memory".format(*np.divide(*costs[::-1]))
    )


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (cells, spots, plates, speed, scaling)}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(scratch))
