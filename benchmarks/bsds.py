"""Where the benchmarks find BSDS500."""

import os
import sys
from pathlib import Path

import imagecodecs
import numpy as np

LANDSCAPE = (321, 481)


def folder() -> Path:
    found = Path(os.environ.get("MODESEEK_TEST_DATA", ""), "bsds500")
    if not found.is_dir():
        sys.exit("Set MODESEEK_TEST_DATA to a folder with bsds500/images and bsds500/groundTruth in it.")
    return found.resolve()


def images(split: str) -> list[Path]:
    return sorted((folder() / "images" / split).glob("*.jpg"))


def truth_of(image: Path) -> Path:
    return folder() / "groundTruth" / image.parent.name / f"{image.stem}.mat"


def mosaic_blocks(height: int, width: int, side: int):
    """A mosaic of the landscape photographs of train, as squares in raster order."""
    photos = [photo for path in images("train") if (photo := imagecodecs.imread(path)).shape == (*LANDSCAPE, 3)]
    down, across = LANDSCAPE
    for top in range(0, height, side):
        rows = [
            np.hstack([photos[(37 * row + column) % len(photos)] for column in range(width // across + 1)])
            for row in range(top // down, (top + side) // down + 1)
        ]
        band = np.vstack(rows)[top % down :][: min(side, height - top), :width]
        yield from (np.ascontiguousarray(band[:, left : left + side]) for left in range(0, width, side))


def mosaic(side: int):
    return next(mosaic_blocks(side, side, side))
