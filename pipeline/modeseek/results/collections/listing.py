"""Which images of a store are finished, told with as few reads of their markers as is safe.

A run marks metrics/ as behind before it changes an image, so a current table knows of all that runs have done. It does
not know of a marker that was deleted or edited by hand, or withdrawn after the table was read. So an image that it
lists goes unread only with further evidence.
"""

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.core.arrays import Array
from modeseek.core.locations import is_remote
from modeseek.core.text import natural_order
from modeseek.store import layout, metrics_table, pack
from modeseek.store.root import Store, children

Status = Literal["done", "failed", "missing"]


def has_status(metrics: xr.Dataset | pd.DataFrame, status: Status) -> Array:
    return metrics["status"].to_numpy() == status


def done_rows(metrics: xr.Dataset) -> xr.Dataset:
    """Leave out the images that have no result."""
    is_done = has_status(metrics, "done")
    return metrics if is_done.all() else metrics.isel(image=is_done)  # a copy of a million rows takes a second


def side_names(metrics: xr.Dataset) -> tuple[str, ...]:
    """The variables that have the images' shapes, by axis."""
    return ("depth", "height", "width") if metrics_table.has_volumes(metrics) else ("height", "width")


def n_pixels(metrics: xr.Dataset) -> Array:
    """Of each image."""
    return np.prod([metrics[name].values for name in side_names(metrics)], axis=0)


def pixel_measures(metrics: xr.Dataset) -> Array:
    """The area of each image's pixels, or the volume of its voxels, in its unit. It is NaN if a side is unknown."""
    return np.prod([metrics[f"pixel_{name}"].values for name in side_names(metrics)], axis=0)


def done_ids(metrics: xr.Dataset) -> list[str]:
    return metrics["image"].values[has_status(metrics, "done")].tolist()


class KnownMetrics(NamedTuple):
    """The metrics that a collection starts from."""

    metrics: xr.Dataset | None  # None if the stored ones may be behind the images
    written_at: int | None  # the time of metrics/zarr.json, if they are from there and that is on a disk

    @classmethod
    def read(cls, store: Store) -> Self:
        # The time comes first, so that it is never that of a later table.
        written_at = None if is_remote(store.location) else _time_of(f"{store.location}/{layout.METRICS}/zarr.json")
        metrics = metrics_table.read_current(store)
        return cls(metrics, None if metrics is None else written_at)

    def done_ids(self) -> list[str]:
        return [] if self.metrics is None else done_ids(self.metrics)


def all_committed(store: Store, table: KnownMetrics) -> list[str]:
    """Every committed image, in natural order."""
    done = table.done_ids()
    if is_remote(store.location) and store.header.is_packed and metrics_table.is_still_current(store, table.metrics):
        presumed = _with_packs(store, done)
    else:
        presumed = _older_than(table.written_at, store, done)
    found = set(store.image_ids(presumed))
    in_order = [image_id for image_id in done if image_id in found]  # sorting a million takes seconds
    return in_order if len(in_order) == len(found) else sorted(found, key=natural_order)


def still_committed(store: Store, table: KnownMetrics) -> list[str]:
    """Those of the table's images that are committed. This costs nothing for the store's other images."""
    done = table.done_ids()
    presumed = _older_than(table.written_at, store, done)
    return [image_id for image_id in done if image_id in presumed or store.marker(image_id)]


def _older_than(time: int | None, store: Store, image_ids: Iterable[str]) -> set[str]:
    """The images whose markers are on the disk, and were last written before a time."""
    if time is None:
        return set()
    images = f"{store.location}/{layout.IMAGES}"
    is_packed = store.header.is_packed

    def is_older(image_id: str) -> bool:
        changed_at = _time_of(f"{images}/{image_id}{pack.SUFFIX}") if is_packed else None
        if changed_at is None:  # a tiled image is a folder in a packed store too
            changed_at = _time_of(f"{images}/{image_id}/zarr.json")
        return changed_at is not None and changed_at < time

    return set(filter(is_older, image_ids))


def _time_of(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def _with_packs(store: Store, image_ids: list[str]) -> set[str]:
    """The images that have a pack. Unlike a folder, it cannot be in object storage without its marker."""
    found: set[str] = set()
    for group in {image_id.rpartition("/")[0] for image_id in image_ids}:
        _, packs = children(store.image_folder(group), packed=True)
        found.update(f"{group}/{name}".removeprefix("/") for name in packs)
    return found.intersection(image_ids)
