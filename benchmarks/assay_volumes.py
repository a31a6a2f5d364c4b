"""How well and how fast cells and spots are found in made-up stacks. Prints the figures of docs/volumes.md."""

import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from scipy import spatial

import modeseek
import simulated_volumes as simulated

SPOTS = {"spots": {"method": "spots"}}


def segment(volume, sets, step):
    settings = {"input": {"axes": "ZYX", "volumes": True, "spacing": [step, 1, 1]}, "objects": sets}
    return modeseek.segment(volume, settings)


def score_spots(step, elongation, snr=4):
    """A spot is found if the nearest one lies within 2 pixels, or as many more along z as spots are longer."""
    n_found = n_true = 0
    errors = []
    tolerance = 2 * np.array([max(elongation / step, 0.5), 1, 1])
    for seed in range(100, 103):
        volume, points = simulated.spot_stack(seed, (120 // step, 128, 128), step, elongation, snr)
        found = segment(volume, SPOTS, step).regions("spots")[["centroid_z", "centroid_y", "centroid_x"]].to_numpy()
        distances, nearest = spatial.KDTree(found / tolerance).query(points / tolerance)
        errors += list(np.abs(found[nearest] - points)[distances < 1])
        n_found += len(found)
        n_true += len(points)
    print(
        f"{n_true} spots {snr} times the noise and {elongation} times as long as wide, slices {step} pixels apart: "
        f"F1 {2 * len(errors) / (n_found + n_true):.3f}, median errors {np.median(errors, axis=0).round(2)} voxels"
    )


def count_false_spots(ground, n_stacks=25):
    stacks = (simulated.spot_stack(seed, share=0, ground=ground)[0] for seed in range(n_stacks))
    count = sum(segment(stack, SPOTS, 3).n_regions("spots") for stack in stacks)
    print(f"Spots in {n_stacks} empty stacks of 32 x 128 x 128, about {2 * ground} photons a voxel: {count}")


def score_cells(folder):
    stack = simulated.cell_stack(100, (54, 180, 180))
    tifffile.imwrite(folder / "nuclei.tif", stack.nuclei.astype(np.uint16), imagej=True, metadata={"axes": "ZYX"})
    sets = {"nuclei": {"labels": folder / "nuclei.tif"}, "cells": {"seeds": "nuclei", "channels": [0]}}
    for channel in ("actin", "membrane"):
        volume = stack.image[simulated.CHANNELS.index(channel)]
        cells = segment(volume, sets, 2.5).level("cells")
        overlap = np.sum((cells == stack.cells) & (cells > 0)) / np.sum((cells > 0) | (stack.cells > 0))
        print(f"{stack.n_foci.size} cells grown over {channel}: intersection over union {overlap:.3f}")
    for name, chosen, channel in [("Given nuclei and their cells", sets, 1), ("Spots", SPOTS, 2)]:
        start = time.process_time()
        segment(stack.image[channel], chosen, 2.5)
        print(f"{name}, with all measures: {(time.process_time() - start) / stack.cells.size * 1e6:.2f} µs a voxel")


if __name__ == "__main__":
    for step, elongation in [(3, 3), (1, 3), (1, 1)]:
        score_spots(step, elongation)
    for ground in (200, 5, 0.5):
        count_false_spots(ground)
    with tempfile.TemporaryDirectory() as folder:
        score_cells(Path(folder))
