"""Reading many images of a store: which of them one task takes, how it opens them, and their labels as one array."""

import math
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import xarray as xr

from modeseek.core.arrays import Array
from modeseek.core.errors import SettingsError, StoreError, some
from modeseek.core.locations import is_remote
from modeseek.results.contents import ALL_ROWS, ContentsInStore
from modeseek.results.images.result import Result
from modeseek.results.placing import map_coordinates, placed
from modeseek.store.marker import Marker
from modeseek.store.root import Store

T = TypeVar("T")

_ROWS_A_BATCH = 500_000
_IMAGES_A_BATCH = 200
# Up to this size, an image on a disk costs more in Python than in decoding.
_SMALL_PIXELS = 2**16
_TURN = threading.Lock()


def find_image(store: Store, image_id: str) -> tuple[Marker, ContentsInStore] | None:
    """The marker and the arrays of an image, if it is committed."""
    found = store.open_image(image_id)
    if found is None:
        return None
    marker, snapshot = found
    return marker, ContentsInStore(snapshot, marker, store.config.input)


@dataclass(frozen=True)
class Reader:
    """Opens the images that the metrics list as done. It is small, so that every task can carry it."""

    store: Store
    takes_turns: bool

    @classmethod
    def of(cls, store: Store, done: xr.Dataset) -> Self:
        most_pixels = (done["height"].values * done["width"].values).max(initial=0)
        return cls(store, takes_turns=bool(most_pixels <= _SMALL_PIXELS) and not is_remote(store.location))

    def open(self, image_id: str) -> tuple[Marker, ContentsInStore]:
        if found := find_image(self.store, image_id):
            return found
        raise StoreError(
            f"{self.store.location}: the result of {image_id} is in the metrics, but was withdrawn or lost since. "
            "Open the store again. If that does not help, run `modeseek run` on it again."
        )

    def result(self, image_id: str) -> Result:
        return Result(image_id, self.store.config, *self.open(image_id))

    def turn(self) -> AbstractContextManager[object]:
        """Hold this while reading a batch.

        Threads that read small files hand each other the GIL at every one, which takes longer than taking turns.
        """
        return _TURN if self.takes_turns else nullcontext()


def batches(n_rows: Array) -> list[slice]:
    """Cut images with these numbers of rows into runs that suit one task. With no image, there is one empty run."""
    # A small image counts as more rows than it has, which bounds the images of a batch too.
    load = np.maximum(n_rows, _ROWS_A_BATCH // _IMAGES_A_BATCH)
    batch_of_image = (np.cumsum(load) - 1) // _ROWS_A_BATCH
    is_large = n_rows > _ROWS_A_BATCH
    # A large image begins a run, since it reaches into another batch. It ends that run too, so that it is alone.
    ends_run = (np.diff(batch_of_image) > 0) | is_large[:-1]
    starts = [0, *(np.flatnonzero(ends_run) + 1).tolist()]
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(n_rows)], strict=True)]


def row_batches(n_rows: int) -> list[slice]:
    """Cut the rows of one image, such as a slide, into runs that suit one task."""
    if n_rows <= _ROWS_A_BATCH:
        return [ALL_ROWS]
    return [slice(start, start + _ROWS_A_BATCH) for start in range(0, n_rows, _ROWS_A_BATCH)]


def computed(tasks: Iterable[Callable[[], T]]) -> list[T]:
    """Run tasks on Dask: on the current client if there is one, and else on threads."""
    import dask

    return list(dask.compute(*(dask.delayed(task, pure=False)() for task in tasks)))


_CHUNK_SIDE = 2048
_CHUNK_PIXELS = _CHUNK_SIDE**2
# The store keeps all levels of an image up to this size in one object, so one level costs as much as all.
_ONE_OBJECT_PIXELS = 2**20
# Dask reads a whole chunk for any part of it. This many small images on a disk take a few milliseconds.
_IMAGES_A_CHUNK = 16
_MOST_CHUNKS = 20_000


def lazy_labels(reader: Reader, done: xr.Dataset, level: str | None) -> xr.DataArray:
    """(image, y, x) of one level, or with None (image, level, y, x) of all that are stored."""
    import dask.array

    ids = done["image"].values.tolist()
    sizes = sorted(set(zip(done["height"].values.tolist(), done["width"].values.tolist(), strict=True)))
    if not ids:
        raise SettingsError("None of these images has a result, so there are no labels. See their metrics.error.")
    if len(sizes) > 1:
        raise SettingsError(
            f"These images have {len(sizes)} sizes, not one: {some(sizes)}. Use select(height=..., width=...)."
        )
    shape = (len(ids), 1 if level else done.sizes["level"], *sizes[0])
    chunks = _chunk_shape(shape, is_remote(reader.store.location))
    labels = _Labels(reader, ids, shape, level)
    lazy = dask.array.from_array(labels, chunks, name=False, fancy=False, meta=np.empty((0,) * 4, np.uint32))

    on_map = _shared_map_coordinates(reader, ids)
    # A list may have columns named x and y.
    done = done.rename({name: f"list_{name}" for name in ("y", "x", *on_map) if name in done.coords})
    if level:
        array = xr.DataArray(lazy[:, 0], done.drop_dims("level").coords, ("image", "y", "x"), name="label")
        array = array.assign_coords(level=level)
    else:
        array = xr.DataArray(lazy, done.coords, ("image", "level", "y", "x"), name="label")
    return placed(array, on_map, nodata=0)


def _chunk_shape(shape: tuple[int, ...], is_far: bool) -> tuple[int, ...]:
    n_images, n_levels, height, width = shape
    if height * width > _ONE_OBJECT_PIXELS:
        return 1, 1, _CHUNK_SIDE, _CHUNK_SIDE
    # In object storage every image costs requests, so images share a chunk only to keep the graph small.
    wanted = max(1 if is_far else _IMAGES_A_CHUNK, math.ceil(n_images / _MOST_CHUNKS))
    fitting = max(1, _CHUNK_PIXELS // (n_levels * height * width))
    return min(wanted, fitting), n_levels, height, width


def _shared_map_coordinates(reader: Reader, ids: list[str]) -> dict[str, xr.Variable]:
    """Those of images of one size, if they are all at one place. Markers are read only until one differs."""
    markers = (reader.open(image_id)[0] for image_id in ids)
    first = next(markers)
    if first.georeference is None or any(marker.georeference != first.georeference for marker in markers):
        return {}
    return map_coordinates(first)


class _Labels:
    """The array-like (image, level, y, x) that Dask reads from.

    Stacking one lazy array for each image would open every image to build the graph. With this, only the tasks
    that are computed open theirs.
    """

    dtype = np.dtype(np.uint32)
    ndim = 4

    def __init__(self, reader: Reader, ids: list[str], shape: tuple[int, ...], level: str | None) -> None:
        self.shape = shape
        self._reader = reader
        self._ids = ids
        self._level = level

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        chosen = self._ids[key[0]]
        with self._reader.turn():
            if isinstance(chosen, str):
                return self._read(chosen, *key[1:])
            return np.array([self._read(image_id, *key[1:]) for image_id in chosen], np.uint32)

    def _read(self, image_id: str, levels: int | slice, rows: slice, columns: slice) -> Array:
        if self._level:
            return self._reader.result(image_id).level(self._level, (rows, columns))[np.newaxis][levels]
        _, contents = self._reader.open(image_id)
        return contents.values("labels", (levels, rows, columns))
