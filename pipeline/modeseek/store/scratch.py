"""scratch/: what the tiles of one image pass to each other, until the image is committed."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numcodecs import Zstd
from numpy.typing import NDArray

from modeseek.store import encoding, layout
from modeseek.store.folder import Folder
from modeseek.store.root import Store

_ZSTD = Zstd(level=-5, checksum=True)
_ALIVE = "alive"


class Withdrawn(Exception):
    """The scratch data went while it was in use: another run has finished the image, or taken it over."""


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]


def discard(store: Store, image_ids: Sequence[str]) -> None:
    """Delete these images' scratch data, and the folder with the last of it."""
    folder = store.folder / layout.SCRATCH
    if names := set(folder.names()):
        for name in (gone := names & set(map(_digest, image_ids))):
            _withdraw(folder / name, keep=None)
            folder.remove(name)
        if names - gone <= {"zarr.json"}:
            store.folder.remove(layout.SCRATCH)


def _withdraw(folder: Folder, keep: str | None) -> None:
    for name in set(folder.names()) - {keep}:
        folder.remove(f"{name}/{_ALIVE}")  # first, so that no task trusts what is left
        folder.remove(name)


class Scratch:
    """The data of one image under one `recipe`: whatever else would change that data."""

    def __init__(self, store: Store, image_id: str, recipe: object) -> None:
        self._root, self._name = store.folder / layout.SCRATCH, _digest(recipe)
        self._image = self._root / _digest(image_id)
        self.folder = self._image / self._name

    def begin(self) -> None:
        """Go on with what an interrupted run left under this recipe, and drop any other."""
        _withdraw(self._image, keep=self._name if self.folder.get(_ALIVE) else None)
        self._root.put({"zarr.json": encoding.to_json(encoding.group({}))})
        self.folder.put({_ALIVE: b"1"})

    def require_alive(self) -> None:
        """Call this before writing: the image may be committed, or be another run's, by now."""
        if not self.folder.get(_ALIVE):
            raise Withdrawn

    def save(self, key: str, arrays: Mapping[str, Any], *, compress: bool = True) -> None:
        """A line of JSON, then each array's bytes. np.savez would copy and checksum them all twice more."""
        flat = [np.ravel(values) for values in arrays.values()]
        bodies: list[Any] = [
            _ZSTD.encode(values) if compress and values.size else values.view(np.uint8) for values in flat
        ]
        header = [
            (name, values.dtype.str, np.shape(arrays[name]), compress and values.size > 0, len(body))
            for name, values, body in zip(arrays, flat, bodies, strict=True)
        ]
        self._put({key: b"".join([json.dumps(header).encode(), b"\n", *bodies])})

    def load(self, key: str) -> dict[str, NDArray[Any]]:
        """Arrays that were not compressed are read-only."""
        if (data := self.folder.get(key)) is None:
            raise Withdrawn
        arrays, end = {}, data.index(b"\n") + 1
        for name, dtype, shape, is_compressed, size in json.loads(data[:end]):
            body, end = memoryview(data)[end : end + size], end + size
            values = _ZSTD.decode(body, np.empty(math.prod(shape), dtype)) if is_compressed else body
            arrays[name] = np.frombuffer(values, dtype).reshape(shape)
        return arrays

    def _put(self, objects: Mapping[str, bytes]) -> None:
        self.require_alive()
        self.folder.put(objects)

    def outcome(self, step: str) -> Any:
        """What `finish` noted for a step, or None if it has not finished."""
        return json.loads(self.folder.get(f"done/{step}") or "null")

    def finish(self, step: str, outcome: Mapping[str, Any]) -> None:
        self._put({f"done/{step}": json.dumps(outcome).encode()})
