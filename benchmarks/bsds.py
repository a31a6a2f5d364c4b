"""Where the benchmarks find BSDS500."""

import os
import sys
from pathlib import Path


def folder() -> Path:
    found = Path(os.environ.get("MODESEEK_TEST_DATA", ""), "bsds500")
    if not found.is_dir():
        sys.exit("Set MODESEEK_TEST_DATA to a folder with bsds500/images and bsds500/groundTruth in it.")
    return found.resolve()


def images(split: str) -> list[Path]:
    return sorted((folder() / "images" / split).glob("*.jpg"))


def truth_of(image: Path) -> Path:
    return folder() / "groundTruth" / image.parent.name / f"{image.stem}.mat"
