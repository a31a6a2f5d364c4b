"""What reading and exporting a store cost, as shares of the CPU time of the run that made it.

The cluster is one worker thread in this process, so that this process's CPU time is all there is.
"""

import argparse
import logging
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dask
import numpy as np
from distributed import Client

import bsds
import modeseek
from command_line import write_crops
from modeseek.results.collections.overview import overview

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import buckets

MOST_AS_OME_ZARR = 200
LAYOUTS = {"plain": {}, "packed": {"output": {"packed": True}}}
FORMATS = {"tiff": 40, "csv": 40, "parquet": 40, "geojson": 100, "gpkg": 100, "ome-zarr": None}  # at most, in percent


def all_labels(collection):
    """Read every chunk, and keep none. Photographs lie or stand, so there is an array for each height."""
    for height in np.unique(collection.metrics.height):
        collection.select(height=height).labels.data.max().compute()


def one_of_labels(collection):
    return collection.select(height=collection.metrics.height.values[0]).labels[0, 0].values


# Each gets a collection that was just opened. The numbers are the most that it may take on small images, in percent.
READINGS = {
    "`open`": (lambda collection: None, None),
    "`metrics`": (lambda collection: collection.metrics, None),
    "`len`": (len, None),
    "`select`, and its ids": (lambda collection: list(collection.select("*1*")), None),
    "`info`": (overview, None),
    "`collection[id]`, every image": (lambda collection: sum(1 for _ in collection.values()), None),
    '`regions("objects").compute()`': (lambda collection: collection.regions("objects").compute(), 5),
    '`region_tables("objects")`': (lambda collection: sum(map(len, collection.region_tables("objects"))), None),
    '`regions("merge_n20").compute()`': (lambda collection: collection.regions("merge_n20").compute(), None),
    '`summary("objects")`': (lambda collection: collection.summary("objects"), None),
    "`labels`, all nine levels": (all_labels, 10),
    "`labels`, one level of one image": (one_of_labels, None),
}
LIMITS = {name: most for name, (_, most) in READINGS.items()} | {f"Export as {f}": most for f, most in FORMATS.items()}
LIMITS = {name: f"{most}%" for name, most in LIMITS.items() if most}
LIMITS |= {"S3 requests an image: the run": "4 packed", "S3 requests an image: a level": "3 packed"}
LIMITS |= {"S3 requests an image: a table": "3 packed"}


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def on_disk(images, settings, client, scratch):
    """Run, read and export. Give the cells of one column of the table, by row."""
    store = scratch / "store.zarr"
    run = cpu_seconds(partial(modeseek.run, images, store, settings, client))
    assert len(modeseek.open(store)) == len(images)
    cells = {"The run: CPU ms an image": f"{1000 * run / len(images):.1f}"}
    for name, (read, _) in READINGS.items():
        cells[name] = f"{cpu_seconds(lambda read=read: read(modeseek.open(store))) / run:.2%}"
    for format in FORMATS:
        collection = modeseek.open(store)
        if format == "ome-zarr":  # a folder of many files for each image
            collection = collection.select(list(collection)[:MOST_AS_OME_ZARR])
        seconds = cpu_seconds(partial(collection.export, scratch / "export", format, client=client))
        cells[f"Export as {format}"] = f"{seconds / len(collection) / (run / len(images)):.0%}"
        shutil.rmtree(scratch / "export")

    entries = list(store.rglob("*"))
    n_bytes = sum(path.stat().st_size for path in entries if path.is_file())
    jpeg_bytes = sum(path.stat().st_size for path in images)
    cells["Files and folders an image"] = f"{len(entries) / len(images):.1f}"
    cells["KB an image: the store"] = f"{n_bytes / len(images) / 1000:.1f}"
    cells["KB an image: the JPEG"] = f"{jpeg_bytes / len(images) / 1000:.1f}"
    cells["The store, in times its JPEGs"] = f"{n_bytes / jpeg_bytes:.1f}"
    shutil.rmtree(store)
    return cells


def on_s3(images, settings, client):
    """Count all requests, also those that do not grow with the images. The sources stay on the disk."""
    store = "s3://benchmark/store.zarr"
    steps = {
        "the run": partial(modeseek.run, images, store, settings, client),
        "a level": lambda: modeseek.open(store).level("objects").compute(),
        "a table": lambda: modeseek.open(store).regions("objects").compute(),
    }
    cells = {}
    with buckets.storage("benchmark") as storage:
        for name, step in steps.items():
            storage.requests.clear()
            step()
            cells[f"S3 requests an image: {name}"] = f"{len(storage.requests) / len(images):.1f}"
    return cells


def print_table(columns):
    rows = dict.fromkeys(name for cells in columns.values() for name in cells)
    print(f"| | {' | '.join(columns)} | At most, on small images |")
    print(f"|---|{'--:|' * (len(columns) + 1)}")
    for name in rows:
        figures = [cells.get(name, "") for cells in columns.values()]
        print(f"| {name} | {' | '.join(figures)} | {LIMITS.get(name, '')} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000, help="how many small images")
    parser.add_argument("--photographs", type=int, default=100, help="how many of BSDS500 val; 0 leaves them out")
    parser.add_argument("--on-s3", type=int, default=200, help="how many of the small images go to S3; 0 is none")
    options = parser.parse_args()

    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # moto's server would print every request
    dask.config.set({"distributed.worker.profile.enabled": False})  # as on modeseek's own workers
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    one_thread = {"processes": False, "n_workers": 1, "threads_per_worker": 1}
    # It is not the default client, so `compute` uses Dask's threads, as in a user's script.
    with tempfile.TemporaryDirectory() as folder, Client(set_as_default=False, **one_thread, **loopback) as client:
        scratch = Path(folder)
        small = write_crops(options.images, scratch / "crops")
        on_disk(small[:2], {}, client, scratch)  # so that no figure includes importing or compiling
        columns = {}
        for layout, settings in LAYOUTS.items():
            cells = on_disk(small, settings, client, scratch)
            if options.on_s3:
                cells |= on_s3(small[: options.on_s3], settings, client)
            columns[f"Small, {layout}"] = cells
        photographs = bsds.images("val")[: options.photographs]
        for layout, settings in LAYOUTS.items() if photographs else ():
            columns[f"Val, {layout}"] = on_disk(photographs, settings, client, scratch)
    print_table(columns)


if __name__ == "__main__":
    main()
