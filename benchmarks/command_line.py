"""The CPU time of `modeseek run` with the default settings, in all its processes, beside OpenCV's on the same images.

Start-up is taken out by difference: the command runs on a few images, and then on those and the ones to measure.
The commands inherit this process's environment, so NUMBA_CPU_NAME and the like apply to them.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
import tifffile

import bsds

CROP_SIDE = 64
# Enough that each worker has loaded the engine in the shorter run too.
_WARM_UP_IMAGES = 16


class Cost(NamedTuple):
    """CPU seconds, user and system, for all of some images."""

    modeseek: float
    opencv: float
    n_images: int
    n_pixels: int

    def row(self, title):
        each = 1000 * self.modeseek / self.n_images
        a_megapixel = 1e6 * self.modeseek / self.n_pixels
        return f"| {title} | {each:.1f} | {a_megapixel:.2f} | {self.modeseek / self.opencv:.2f} |"


def cost_of(paths, *options):
    """What it costs to segment these files. `options` are further arguments of `modeseek run`."""
    with tempfile.TemporaryDirectory() as scratch:
        warm_up = Path(scratch, "warm-up")
        write_crops(_WARM_UP_IMAGES, warm_up)
        measured = Path(scratch, "measured")
        measured.mkdir()
        for number, path in enumerate(map(Path, paths)):
            (measured / f"{number}{path.suffix}").symlink_to(path.resolve())
        command_seconds(warm_up, "-o", f"{scratch}/first.zarr", *options)  # which may have to compile
        start_up = command_seconds(warm_up, "-o", f"{scratch}/few.zarr", *options)
        whole = command_seconds(warm_up, measured, "-o", f"{scratch}/whole.zarr", *options)
    seconds, pixels = zip(*map(opencv_cost, paths), strict=True)
    return Cost(whole - start_up, sum(seconds), len(paths), sum(pixels))


def command_seconds(*arguments):
    """The driver waits for its workers, so their time counts as its children's, and that as ours."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, "-m", "modeseek", "run", *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime - before.ru_utime + after.ru_stime - before.ru_stime


@cache
def opencv_cost(path):
    """The CPU seconds of its filter alone, and the image's pixels."""
    image = tifffile.imread(path) if Path(path).suffix == ".svs" else imagecodecs.imread(path)
    cv2.setNumThreads(1)
    started = time.process_time()
    cv2.pyrMeanShiftFiltering(image, 7, 22, maxLevel=0)
    return time.process_time() - started, image.shape[0] * image.shape[1]


def write_crops(count, folder):
    """Squares of the photographs of train, as JPEGs. Each round takes another square of every photograph."""
    photos = [imagecodecs.imread(path) for path in bsds.images("train")[:count]]
    rng = np.random.default_rng(0)
    paths = [folder / f"{number // 1000}/{number}.jpg" for number in range(count)]
    for path, photo in zip(paths, itertools.cycle(photos)):
        top, left = (rng.integers(side - CROP_SIDE) for side in photo.shape[:2])
        crop = np.ascontiguousarray(photo[top : top + CROP_SIDE, left : left + CROP_SIDE])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(imagecodecs.jpeg8_encode(crop, level=90))
    return paths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["photographs", "small", "slide"], help="which of those to run")
    parser.add_argument("--split", default="val", help="of BSDS500, for the photographs")
    parser.add_argument("--images", type=int, default=100, help="how many photographs")
    parser.add_argument("--crops", type=int, default=2000, help="how many small images")
    options = parser.parse_args()
    print("| `modeseek run` on | CPU ms an image | CPU s/MP | Ratio |\n|---|--:|--:|--:|")
    if "photographs" in options.parts:
        paths = bsds.images(options.split)[: options.images]
        print(cost_of(paths).row(f"{len(paths)} photographs of BSDS500 {options.split}"), flush=True)
    if "small" in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            paths = write_crops(options.crops, Path(scratch))
            print(cost_of(paths).row(f"{len(paths):,} crops of {CROP_SIDE} x {CROP_SIDE}"), flush=True)
    if "slide" in options.parts:
        slide = bsds.folder().parent / "realistic/histology_he_cmu1.svs"
        print(cost_of([slide] * 4).row("An H&E slide of 2967 x 2220"), flush=True)


if __name__ == "__main__":
    main()
