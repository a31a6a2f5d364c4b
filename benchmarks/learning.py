"""Learned and bundled models on the val splits of the labelled sets, beside two baselines, with their CPU time.

The time of learning is that of all processes, with the workers' start. The time of a run includes reading and
storing, on a worker that has already started. Run it twice on a new installation, since the first run compiles.
"""

import argparse
import json
import math
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import pandas as pd
import psutil
import rasterio
from distributed import Client
from PIL import Image
from rasterio.features import rasterize

import baselines
import bsds
import modeseek
from modeseek.core.arrays import Array
from modeseek.evaluation.scores import class_scores, count_classes, count_objects, object_scores


class Row(NamedTuple):
    data_set: str
    required: float
    task: str = "instances"
    bundled: str | None = None  # the model to score, in place of one that is learned here
    n_points: int | None = None  # learn from only so many labelled pixels
    draw: int = 0  # of those

    @property
    def folder(self) -> Path:
        found = Path(os.environ.get("MODESEEK_TEST_DATA", ""), "labelled", self.data_set)
        if not found.is_dir():
            sys.exit(f"Set MODESEEK_TEST_DATA to a folder with labelled/{self.data_set} in it.")
        return found.resolve()

    @property
    def zero(self) -> str | None:
        return "unlabelled" if self.task == "classes" else None

    @property
    def examples(self) -> list[Path]:
        """Those of few.txt, or else all of train."""
        few = self.folder / "few.txt"
        return [self.folder / line for line in few.read_text().split()] if few.exists() else self.images("train")

    def images(self, split: str) -> list[Path]:
        return sorted((self.folder / split / "images").iterdir())


_FLUORESCENT = {"nuclei_fluorescent": 0.93, "kromp": 0.88, "large_nuclei": 0.93}
_STAINED = {"nuinsseg": 0.72, "tnbc": 0.82, "consep": 0.68, "nuclei_stained": 0.85, "cpm15": 0.82, "ihc": 0.72}
ROWS = {
    **{name: Row(name, goal, bundled="nuclei-fluorescent") for name, goal in _FLUORESCENT.items()},
    **{name: Row(name, goal, bundled="nuclei-stained") for name, goal in _STAINED.items()},
    "fluorescent": Row("nuclei_fluorescent", 0.92),
    "stained": Row("nuclei_stained", 0.85),
    "phase-cells": Row("phase_cells", 0.75),
    "neurites": Row("neurites", 0.87),
    "land-cover": Row("land_cover", 0.64, "classes"),
    "land-cover-points": Row("land_cover", 0.53, "classes", n_points=500),
}
_LANDSAT = "landsat-polygons"
_N_DRAWS = 5
_N_SPLITS = 8
_REQUIRED_GAIN = 0.03
_OPENCV_IMAGES = 10
_LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


def read_pairs(images: list[Path], truths: Path) -> list[tuple[Array, Array]]:
    return [(imagecodecs.imread(path), imagecodecs.imread(truths / f"{path.stem}.png")) for path in images]


def example_truths(row: Row, scratch: Path) -> Path:
    """The folder of truths to learn from. For points, it is made of random labelled pixels of all the examples."""
    full = row.folder / "train/truth"
    if row.n_points is None:
        return full
    truths = [truth for _, truth in read_pairs(row.examples, full)]
    n_labelled = [np.count_nonzero(truth) for truth in truths]
    rng = np.random.default_rng(row.draw)
    n_chosen = rng.multivariate_hypergeometric(n_labelled, row.n_points)
    (scratch / "points").mkdir()
    for path, truth, count in zip(row.examples, truths, n_chosen, strict=True):
        chosen = rng.choice(np.flatnonzero(truth), count, replace=False)
        points = np.zeros_like(truth)
        points.flat[chosen] = truth.flat[chosen]
        imagecodecs.imwrite(scratch / f"points/{path.stem}.png", points)
    return scratch / "points"


def baseline_scores(row: Row, truths: Path) -> dict[str, float]:
    examples = read_pairs(row.examples, truths)
    val = read_pairs(row.images("val"), row.folder / "val/truth")
    if row.task == "classes":
        methods = {
            "forest": baselines.forest_with_majority(examples),
            "pixel classifier": baselines.pixel_classes(examples),
        }
        return {
            name: class_scores(count_classes(method(image), truth, truth > 0) for image, truth in val).mean_iou
            for name, method in methods.items()
        }
    methods = {"Otsu": baselines.otsu_watershed(examples), "pixel classifier": baselines.pixel_instances(examples)}
    return {
        name: object_scores(count_objects(method(image), truth) for image, truth in val).f1
        for name, method in methods.items()
    }


def with_cpu_seconds(learn: Callable[[], modeseek.Model]) -> tuple[modeseek.Model, float]:
    """Time this process and all that it starts. A child's last twentieth of a second may be missed."""
    of_child: dict[int, float] = {}
    finished = threading.Event()
    watching = 0.0

    def watch() -> None:
        nonlocal watching
        while not finished.wait(0.05):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    of_child[child.pid] = sum(child.cpu_times()[:2])
        watching = time.thread_time()

    earlier = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
    watcher = threading.Thread(target=watch, daemon=True)
    started = time.process_time()
    watcher.start()
    model = learn()
    finished.set()
    watcher.join()
    return model, time.process_time() - started - watching + sum(of_child.values()) - earlier


def model_scores(row: Row, truths: Path, scratch: Path) -> dict[str, float]:
    figures = {}
    if row.bundled:
        model = modeseek.Model.load(row.bundled)
    else:
        model, figures["learning, CPU s"] = with_cpu_seconds(
            lambda: modeseek.learn(row.examples, truths, task=row.task, zero=row.zero)
        )
        if model.score and row.task == "classes":
            figures["held out"] = model.score.value
    images = row.images("val")
    # The worker is a thread of this process, so that process_time covers it.
    with Client(processes=False, n_workers=1, threads_per_worker=1, **_LOOPBACK) as client:
        modeseek.run(images[:1], scratch / "warm-up.zarr", {"model": model}, client)
        started = time.process_time()
        store = modeseek.run(images, scratch / "val.zarr", {"model": model}, client).store
        seconds = time.process_time() - started
        evaluation = modeseek.evaluate(store, row.folder / "val/truth", client, zero=row.zero)
    if evaluation.skipped:
        sys.exit(f"Some images were not scored: {evaluation.skipped}")
    megapixels = sum(np.prod(result.shape) for result in modeseek.open(store).values()) / 1e6
    score = evaluation.levels.loc[row.task, "mean_iou" if row.task == "classes" else "f1"]
    figures["run, CPU s/MP"] = seconds / megapixels
    figures["run / OpenCV on the same"] = seconds / megapixels / opencv_seconds_per_megapixel(images[::4])
    return {"modeseek": score, **figures}


def row_scores(row: Row, only: str | None) -> dict[str, float]:
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        truths = example_truths(row, Path(scratch))
        if only != "modeseek" and not row.bundled:
            figures |= baseline_scores(row, truths)
        if only != "baselines":
            figures |= model_scores(row, truths, Path(scratch))
    print(row, {column: round(float(value), 3) for column, value in figures.items()}, file=sys.stderr)
    return figures


def landsat_table() -> pd.DataFrame:
    """Learn from half of each class's polygons, and score the pixels of the others. Split 0 is the data's own."""
    folder = Row("landsat_polygons", _REQUIRED_GAIN).folder
    scene = folder / "images/chiapas.tif"
    train, val = (json.loads((folder / split / "chiapas.geojson").read_text()) for split in ("train", "val"))
    polygons = train["features"] + val["features"]
    _, numbers = np.unique([polygon["properties"]["class"] for polygon in polygons], return_inverse=True)
    with rasterio.open(scene) as file:
        image = file.read().transpose(1, 2, 0)
        shapes = [(polygon["geometry"], place) for place, polygon in enumerate(polygons, start=1)]
        polygon_of = rasterize(shapes, file.shape, transform=file.transform)
    truth = np.append(0, numbers + 1)[polygon_of]

    rows = []
    with Client(processes=False, n_workers=1, threads_per_worker=1, **_LOOPBACK) as client:
        for split in range(_N_SPLITS):
            rng = np.random.default_rng(split)
            by_class = (rng.permutation(np.flatnonzero(numbers == number)) for number in np.unique(numbers))
            halves = [place for own in by_class for place in own[: math.ceil(own.size / 2)]]
            chosen = np.array(halves) if split else np.arange(len(train["features"]))
            with tempfile.TemporaryDirectory() as scratch:
                drawing = train | {"features": [polygons[place] for place in chosen]}
                Path(scratch, "chiapas.geojson").write_text(json.dumps(drawing))
                model = modeseek.learn(scene, scratch, "classes", client=client, zero="unlabelled")
            is_example = np.isin(polygon_of, chosen + 1)
            is_scored = (truth > 0) & ~is_example
            found = {
                "forest": baselines.forest_with_majority([(image, truth * is_example)])(image),
                "modeseek": modeseek.segment(image, {"model": model}).level("classes"),
            }
            row = {name: (classes == truth)[is_scored].mean() for name, classes in found.items()}
            held_out = model.score.accuracy if model.score else math.nan
            rows.append(row | {"gain": row["modeseek"] - row["forest"], "held out": held_out, "context": model.context})
    table = pd.DataFrame(rows)
    table.loc["mean"] = table.mean(numeric_only=True)
    return table


def resized_scores(row: Row) -> dict[str, float]:
    """Score a bundled model on the images at half and twice their size, and give its count against that at theirs."""
    val = read_pairs(row.images("val"), row.folder / "val/truth")
    figures = {}
    n_found = {}
    for zoom in (1, 0.5, 2):
        counts = []
        n_found[zoom] = 0
        for image, truth in val:
            size = round(zoom * truth.shape[1]), round(zoom * truth.shape[0])
            resized = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))
            found = modeseek.segment(resized, {"model": row.bundled}).level("instances")
            counts.append(
                count_objects(found, np.asarray(Image.fromarray(truth).resize(size, Image.Resampling.NEAREST)))
            )
            n_found[zoom] += int(found.max())
        if zoom != 1:
            figures |= {f"F1 x{zoom}": object_scores(counts).f1, f"count x{zoom}": n_found[zoom] / n_found[1]}
    return figures


def opencv_seconds_per_megapixel(paths: list[Path]) -> float:
    import cv2

    cv2.setNumThreads(1)
    images = [np.asarray(Image.open(path).convert("RGB")) for path in paths[:: math.ceil(len(paths) / _OPENCV_IMAGES)]]
    started = time.process_time()
    for image in images:
        cv2.pyrMeanShiftFiltering(image, 7, 22, maxLevel=0)
    return (time.process_time() - started) / sum(image[..., 0].size / 1e6 for image in images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", nargs="+", default=[*ROWS, _LANDSAT], choices=[*ROWS, _LANDSAT], help="by default, all"
    )
    parser.add_argument("--only", choices=["baselines", "modeseek"], help="by default, both")
    parser.add_argument("--resized", action="store_true", help="also score the bundled models at other sizes")
    options = parser.parse_args()
    if _LANDSAT in options.rows:
        print(f"Accuracy on Landsat, by split of the polygons. The mean gain must be {_REQUIRED_GAIN}:")
        print(landsat_table().round(3).to_string())
    figures: dict[str, dict[str, float]] = {}
    for name in (name for name in options.rows if name != _LANDSAT):
        row = ROWS[name]
        draws = [row_scores(row._replace(draw=draw), options.only) for draw in range(_N_DRAWS if row.n_points else 1)]
        figures[name] = {"required": row.required, **pd.DataFrame(draws).mean()}
        if options.resized and row.bundled:
            figures[name] |= resized_scores(row)
    if not figures:
        return
    table = pd.DataFrame(figures).T
    if options.only != "baselines":
        yardstick = opencv_seconds_per_megapixel(bsds.images("val"))
        table["run / OpenCV"] = table["run, CPU s/MP"] / yardstick
        print(f"OpenCV's pyrMeanShiftFiltering(7, 22) takes {yardstick:.2f} CPU s/MP on BSDS500.")
    print("F1 of objects, or mean IoU of land cover:")
    print(table.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
