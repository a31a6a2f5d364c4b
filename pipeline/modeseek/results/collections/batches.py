"""Reading many images of a store: which of them one task takes, how it opens them, and their labels as one array."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape, Window
from modeseek.core.errors import SettingsError, StoreError, some
from modeseek.core.locations import is_remote
from modeseek.results.collections import listing
from modeseek.results.contents import ALL_ROWS, ContentsInStore
from modeseek.results.images.result import Result, assay_rows
from modeseek.results.placing import map_coordinates, placed
from modeseek.results.regions.assay import FamilyRows, automatic_gates
from modeseek.results.windows import BLOCK, LazyArray, Position, block_side, dims_of
from modeseek.store.marker import Marker
from modeseek.store.root import Store

T = TypeVar("T")

_ROWS_A_BATCH = 500_000
_IMAGES_A_BATCH = 200
_IMAGES_FOR_GATES = 1000
# The store keeps all levels of an image up to this size in one object, so one level costs as much as all.
_ONE_OBJECT_PIXELS = 2**20
# Dask reads a whole chunk for any part of it. This many small images on a disk take a few milliseconds.
_IMAGES_A_CHUNK = 16
_MOST_CHUNKS = 20_000


def find_image(store: Store, image_id: str) -> tuple[Marker, ContentsInStore] | None:
    """The marker and the arrays of an image, if it is committed."""
    found = store.open_image(image_id)
    if found is None:
        return None
    marker, snapshot = found
    return marker, ContentsInStore(snapshot, marker, store.config.input)


def open_result(store: Store, image_id: str) -> Result:
    """Open an image that the metrics list as done."""
    if found := find_image(store, image_id):
        return Result(image_id, store.config, *found, partial(gates_of, store))
    raise StoreError(
        f"{store.location}: the result of {image_id} is in the metrics, but was withdrawn or lost since. "
        "Open the store again. If that does not help, run `modeseek run` on it again."
    )


def gates_of(store: Store) -> dict[str, str]:
    """Find the thresholds of the automatic gates, once, in images that are spread evenly over the whole store."""
    if store.automatic_gates is None:
        ids = listing.all_committed(store, listing.KnownMetrics.read(store))
        taken = ids[:: len(ids) // _IMAGES_FOR_GATES + 1]

        def rows_of(level: str) -> Iterable[FamilyRows]:
            return (assay_rows(open_result(store, image_id), level, slice(_ROWS_A_BATCH)) for image_id in taken)

        store.automatic_gates = automatic_gates(store.config, rows_of)
    return store.automatic_gates


def image_batches(n_rows: Array) -> list[slice]:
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


def collection_labels(store: Store, done: xr.Dataset, level: str | None) -> xr.DataArray:
    """(image, y, x) of one level, or with None (image, level, y, x) of all that are stored."""
    ids = done["image"].values
    sides = listing.side_names(done)
    sizes = sorted(set(zip(*(done[name].values.tolist() for name in sides), strict=True)))
    if not ids.size:
        raise SettingsError("None of these images has a result, so there are no labels. See their metrics.error.")
    if len(sizes) > 1:
        choice = ", ".join(f"{name}=..." for name in sides)
        raise SettingsError(f"These images have {len(sizes)} sizes, not one: {some(sizes)}. Use select({choice}).")
    dims = dims_of(sizes[0])
    levels = [level] if level else store.config.stored_levels
    chunks = _chunk_shape(ids.size, len(levels), sizes[0], is_remote(store.location))
    lazy = lazy_labels(partial(open_result, store), ids, levels, sizes[0], chunks)

    on_map = _shared_map_coordinates(store, ids)
    # A list may have columns named x and y.
    done = done.rename({name: f"list_{name}" for name in (*dims, *on_map) if name in done.coords})
    if level:
        array = xr.DataArray(lazy[:, 0], done.drop_dims("level").coords, ("image", *dims), name="label")
        array = array.assign_coords(level=level)
    else:
        array = xr.DataArray(lazy, done.coords, ("image", "level", *dims), name="label")
    return placed(array, on_map, nodata=0)


def _chunk_shape(n_images: int, n_levels: int, shape: Shape, is_far: bool) -> Shape:
    if math.prod(shape) > _ONE_OBJECT_PIXELS:
        return 1, 1, *[block_side(shape)] * len(shape)
    # In object storage every image costs requests, so images share a chunk only to keep the graph small.
    wanted = max(1 if is_far else _IMAGES_A_CHUNK, math.ceil(n_images / _MOST_CHUNKS))
    fitting = max(1, BLOCK**2 // (n_levels * math.prod(shape)))
    return min(wanted, fitting), n_levels, *shape


def _shared_map_coordinates(store: Store, ids: Array) -> dict[str, xr.Variable]:
    """Those of images of one size, if they are all at one place. Markers are read only until one differs."""
    markers = (open_result(store, image_id).description for image_id in ids)
    first = next(markers)
    if first.georeference is None or any(marker.georeference != first.georeference for marker in markers):
        return {}
    return map_coordinates(first)


def lazy_labels(
    open_image: Callable[[str], Result],
    ids: Array,
    levels: Sequence[str],
    shape: Shape,
    chunks: Shape,
    numbers: dict[str, Any] | None = None,
) -> Any:
    """Make the Dask array (*ids.shape, level, y, x). It is 0 where an id is blank. `numbers` are those of `Links`.

    Stacking one lazy array for each image would open every image to build the graph. Here, only the tasks that are
    computed open theirs.
    """
    import dask.array

    read = partial(_read_labels, open_image, ids, levels, numbers)
    whole = LazyArray(read, (*ids.shape, len(levels), *shape), np.uint32, ids.ndim)
    return dask.array.from_array(whole, chunks, name=False, fancy=False, meta=np.empty((0,) * whole.ndim, np.uint32))


def _read_labels(
    open_image: Callable[[str], Result],
    ids: Array,
    levels: Sequence[str],
    numbers: dict[str, Any] | None,
    position: Position,
    window: Window,
) -> Array | None:
    image_id = ids[position]
    if not image_id:
        return None
    result = open_image(image_id)
    labels = np.stack([result.level(level, window[1:]) for level in levels[window[0]]])
    return labels if numbers is None else numbers[image_id][labels]
