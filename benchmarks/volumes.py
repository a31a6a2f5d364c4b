"""The bundled model of fluorescent nuclei on volumes: its F1, and its time for a voxel against that for a pixel.

MODESEEK_TEST_DATA=../shared/data python benchmarks/volumes.py [val | train | memory]

`memory` runs 1,024 x 1,024 x 512 voxels of crowded nuclei on Dask, and gives the peak of the largest process.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

import modeseek
from modeseek.results.regions.relations import Overlaps
from watch import watched

MODEL = {"model": "nuclei-fluorescent"}
SPACINGS = {"embryos_3d": [2, 0.8, 0.8], "dense_3d": None}


def n_matched(found: np.ndarray, truth: np.ndarray) -> int:
    """Objects match if they share more than half of their union."""
    own, true, shared = Overlaps.of(found, truth)
    unions = np.bincount(found.ravel())[own] + np.bincount(truth.ravel())[true] - shared
    return int(np.count_nonzero((2 * shared > unions) & (own > 0) & (true > 0)))


def timed(image: np.ndarray, settings: dict) -> tuple[modeseek.Result, float]:
    started = time.process_time()
    result = modeseek.segment(image, settings, threads=1)
    return result, time.process_time() - started


def as_one_plane(volume: np.ndarray) -> np.ndarray:
    """The slices side by side, which spares a plane the fixed cost of many small images."""
    n_across = int(len(volume) ** 0.5)
    return np.vstack([np.hstack(row) for row in np.split(volume[: n_across**2], n_across)])


def measure(folder: Path, spacing: list[float] | None) -> None:
    settings = MODEL | {"input": {"volumes": True, "spacing": spacing}}
    counts = []
    ratios = []
    for path in sorted((folder / "images").iterdir()):
        volume = tifffile.imread(path)
        truth = tifffile.imread(folder / "truth" / path.name)
        if not counts:  # the first call loads the kernels
            modeseek.segment(volume, settings)
            modeseek.segment(volume[0], MODEL)
        result, seconds = timed(volume, settings)
        plane = as_one_plane(volume)
        ratios.append(seconds / volume.size / (timed(plane, MODEL)[1] / plane.size))
        n_true = len(set(np.unique(truth)) - {0})
        counts.append((n_matched(result.level("instances"), truth), result.n_regions("instances"), n_true))
        print(f"  {path.name}: matched, found, true = {counts[-1]}; a voxel takes {ratios[-1]:.1f} times a pixel")
    matched, found, true = np.transpose(counts)
    pooled = 2 * matched.sum() / (found.sum() + true.sum())
    by_volume = np.mean(2 * matched / (found + true))
    print(f"{folder}: F1 {pooled:.3f} over all nuclei, {by_volume:.3f} by volume; median time {np.median(ratios):.1f}")


def measure_memory(path: Path, shape: tuple[int, ...] = (512, 1024, 1024)) -> None:
    """The volume is a small one at twice its size, mirrored over and over."""
    small = ndimage.zoom(tifffile.imread(path), 2, order=1)
    large = np.pad(small, [(0, wanted - side) for wanted, side in zip(shape, small.shape, strict=True)], "symmetric")
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(f"{folder}/large.tif", large)
        del large
        options = ["--model", MODEL["model"], "--set", "input.volumes=true", "--workers", 2]
        usage = watched("run", f"{folder}/large.tif", "-o", f"{folder}/out.zarr", *options)
        print(modeseek.open(f"{folder}/out.zarr")["large.tif"])
    print(f"{usage.worker_cpu + usage.driver_cpu:.0f} CPU s")
    print(f"largest worker {usage.worker_bytes / 1e9:.2f} GB, driver {usage.driver_bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    labelled = Path(os.environ["MODESEEK_TEST_DATA"], "labelled")
    (wanted,) = sys.argv[1:] or ["val"]
    if wanted == "memory":
        measure_memory(labelled / "dense_3d/val/images/img3d.tif")
    for name, spacing in SPACINGS.items():
        if (labelled / name / wanted).is_dir():
            measure(labelled / name / wanted, spacing)
