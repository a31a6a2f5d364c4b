"""Wait until what was written is on the disk, where a power cut cannot take it."""

import ctypes
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from modeseek.core.errors import StoreError
from modeseek.core.locations import is_remote
from modeseek.store import layout, pack
from modeseek.store.root import Store, parents_of


def flush(store: Store, image_ids: Iterable[str] = ()) -> None:
    """Flush these images and the store's own records, as far as this machine holds them in memory."""
    if is_remote(store.location):  # an object is safe once it is written
        return
    try:
        if sys.platform == "linux":
            # That is a tenth of the cost of flushing each file. images/ may be a link to another disk.
            _flush_file_system(store.location)
            _flush_file_system(store.image_folder("").location)
        else:
            flush_files(store, image_ids)
    except OSError as error:
        raise StoreError(
            f"{store.location}: the results could not be flushed to the disk: {error.strerror}. "
            "Check the disk, then run the same command again."
        ) from error


def _flush_file_system(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


def flush_files(store: Store, image_ids: Iterable[str]) -> None:
    root = Path(store.location)
    paths = {root / "zarr.json", *(root / layout.RUNS).rglob("*"), *(root / layout.METRICS).rglob("*")}
    paths.add(root / layout.MODEL / "zarr.json")
    for image_id in image_ids:
        paths.update((root / layout.IMAGES / image_id).rglob("*"))
        paths.add(root / layout.IMAGES / f"{image_id}{pack.SUFFIX}")
        paths.update(root / layout.IMAGES / group / "zarr.json" for group in parents_of(image_id))
    for path in filter(Path.is_file, paths):
        # Windows flushes only a file that is open for writing. Another run may have renamed this one away.
        with suppress(FileNotFoundError), path.open("rb+") as file:
            os.fsync(file.fileno())
