"""The default job on volumes: its CPU time beside scikit-image's in one run, and the memory of a run in blocks."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from skimage import filters, segmentation

import modeseek
from speed import cpu_seconds
from watch import watched

PARTS = ["time", "memory"]
SPACING = [2, 0.8, 0.8]
SETTINGS = {"input": {"axes": "zyx", "volumes": True, "spacing": SPACING}}
OURS = "modeseek, the seven default levels"
SLIC = "scikit-image slic"
WATERSHED = "scikit-image watershed of the Sobel gradient"
CONTENDERS = {
    OURS: partial(modeseek.segment, config=SETTINGS, threads=1),
    # Its default compactness is for Lab, and would cut grey values into plain cubes.
    SLIC: partial(segmentation.slic, compactness=0.1, spacing=np.divide(SPACING, min(SPACING)), channel_axis=None),
    WATERSHED: lambda volume: segmentation.watershed(filters.sobel(volume)),
}


def volumes(name):
    return sorted(Path(os.environ["MODESEEK_TEST_DATA"], "labelled", name, "val/images").glob("*.tif"))


def race(paths):
    """The contenders take turns on each volume, so that all meet the same noise."""
    seconds = {name: [] for name in CONTENDERS}
    n_voxels = 0
    for work in CONTENDERS.values():
        work(tifffile.imread(paths[0])[:8, :32, :32])
    for volume in map(tifffile.imread, paths):
        n_voxels += volume.size
        for name, work in CONTENDERS.items():
            seconds[name].append(cpu_seconds(partial(work, volume)))
    together = np.add(seconds[SLIC], seconds[WATERSHED])
    print(f"| {len(paths)} volumes of embryos_3d | CPU s a million voxels | Ratio to both peers | Highest ratio |")
    print("|---|--:|--:|--:|")
    for name, spent in seconds.items():
        ratios = spent / together
        print(f"| {name} | {sum(spent) / n_voxels * 1e6:.2f} | {np.median(ratios):.2f} | {ratios.max():.2f} |")


def run_in_blocks(path, shape, scratch):
    """Mirror a volume until it has the shape, and segment that from the command line."""
    volume = tifffile.imread(path)
    margins = [(0, max(wanted - length, 0)) for wanted, length in zip(shape, volume.shape, strict=True)]
    volume = np.pad(volume, margins, "symmetric")[tuple(map(slice, shape))]
    tifffile.imwrite(scratch / "large.tif", volume, tile=(256, 256), metadata={"axes": "ZYX"})
    del volume
    settings = ["--set", "input.volumes=true", "--set", f"input.spacing={SPACING}", "--workers", 1]
    usage = watched("run", scratch / "large.tif", "-o", scratch / "large.zarr", *settings)
    print(
        f"\n{' x '.join(map(str, shape))}: {usage.worker_cpu / np.prod(shape) * 1e6:.2f} CPU s a million voxels. "
        f"The worker peaks at {usage.worker_bytes / 1e9:.2f} GB, and the driver at {usage.driver_bytes / 1e9:.2f} GB."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--shape", type=int, nargs=3, default=[512, 1024, 1024], help="z, y and x, for memory")
    parser.add_argument("--source", default="dense_3d", help="the labelled set whose first volume is mirrored")
    options = parser.parse_args()
    if "time" in options.parts:
        race(volumes("embryos_3d"))
    if "memory" in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            run_in_blocks(volumes(options.source)[0], options.shape, Path(scratch))


if __name__ == "__main__":
    main()
