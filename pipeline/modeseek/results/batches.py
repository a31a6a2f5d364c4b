"""Reading many images of a store: which of them one task takes, and how it opens them."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import xarray as xr

from modeseek.core.arrays import Array
from modeseek.core.errors import StoreError
from modeseek.core.locations import is_remote
from modeseek.results.contents import ALL_ROWS
from modeseek.results.result import Result
from modeseek.results.stored import Stored
from modeseek.store.marker import Marker
from modeseek.store.root import Store

T = TypeVar("T")

_ROWS_A_BATCH = 500_000
_IMAGES_A_BATCH = 200
# Up to this size, an image on a disk costs more in Python than in decoding.
_SMALL_PIXELS = 2**16
_TURN = threading.Lock()


def find_image(store: Store, image_id: str) -> tuple[Marker, Stored] | None:
    """The marker and the arrays of an image, if it is committed."""
    found = store.open_image(image_id)
    if found is None:
        return None
    marker, snapshot = found
    return marker, Stored(snapshot, marker, store.config.input)


@dataclass(frozen=True)
class Reader:
    """Opens the images that the metrics list as done. It is small, so that every task can carry it."""

    store: Store
    takes_turns: bool

    @classmethod
    def of(cls, store: Store, done: xr.Dataset) -> Self:
        most_pixels = (done["height"].values * done["width"].values).max(initial=0)
        return cls(store, takes_turns=bool(most_pixels <= _SMALL_PIXELS) and not is_remote(store.location))

    def open(self, image_id: str) -> tuple[Marker, Stored]:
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
