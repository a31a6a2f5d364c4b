"""scratch/: what the tiles of one image pass to each other, until the image is committed."""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numcodecs import Blosc
from numpy.typing import NDArray

from modeseek.store import layout
from modeseek.store.folder import Folder
from modeseek.store.root import PLAIN_GROUP, Store

_CODEC = Blosc("lz4", clevel=1, shuffle=Blosc.SHUFFLE)
_ALIVE = "alive"
_DIGEST = re.compile("[0-9a-f]{24}")


class Withdrawn(Exception):
    """The scratch data went while it was in use: it is damaged, or another run has taken the image."""


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def discard(store: Store, image_ids: Iterable[str]) -> None:
    """Delete these images' scratch data, and no other's."""
    root = store.folder / layout.SCRATCH
    if names := set(root.subfolders()):
        for name in names.intersection(map(_digest, image_ids)):
            _withdraw(root / name, keep=None)
            (root / name).remove_tree()


def discard_all(store: Store) -> None:
    root = store.folder / layout.SCRATCH
    for name in filter(_DIGEST.fullmatch, root.subfolders()):
        _withdraw(root / name, keep=None)
        (root / name).remove_tree()
    tidy(store)


def tidy(store: Store) -> None:
    """Delete scratch/ itself if no image has data there. An image that begins meanwhile makes it again."""
    root = store.folder / layout.SCRATCH
    if root.names() == ["zarr.json"]:
        root.remove("zarr.json")
    root.remove_if_empty()


def _withdraw(image: Folder, keep: str | None) -> None:
    for recipe in set(image.subfolders()) - {keep}:
        (image / recipe).remove(_ALIVE)  # first, so that no task trusts what is left
        (image / recipe).remove_tree()


class Scratch:
    """The data of one image under one `recipe`: whatever else would change that data."""

    def __init__(self, store: Store, image_id: str, recipe: object) -> None:
        self._root, self._name = store.folder / layout.SCRATCH, _digest(recipe)
        self._image = self._root / _digest(image_id)
        self.folder = self._image / self._name

    def begin(self) -> None:
        """Go on with what an interrupted run left under this recipe, and drop any other."""
        _withdraw(self._image, keep=self._name if self.folder.get(_ALIVE) else None)
        self._root.put({"zarr.json": PLAIN_GROUP})
        self.folder.put({_ALIVE: b"1"})

    def require_alive(self) -> None:
        """Call this before writing: the image may be committed, or be another run's, by now."""
        if not self.folder.get(_ALIVE):
            raise Withdrawn

    def save(self, key: str, arrays: Mapping[str, Any]) -> None:
        """A checksum, a line of JSON, then each array compressed. np.savez takes several times as long."""
        flat = {name: np.ravel(values) for name, values in arrays.items()}
        bodies = {name: _CODEC.encode(values) if values.size else b"" for name, values in flat.items()}
        header = [(name, flat[name].dtype.str, np.shape(arrays[name]), len(body)) for name, body in bodies.items()]
        data = b"".join([json.dumps(header).encode(), b"\n", *bodies.values()])
        self._put({key: _checksum(data) + data})

    def load(self, key: str) -> dict[str, NDArray[Any]]:
        data = self.folder.get(key) or b""
        if data[:4] != _checksum(memoryview(data)[4:]):
            self.folder.remove(_ALIVE)  # as after a power cut; the next run starts the image again
            raise Withdrawn
        arrays, end = {}, data.index(b"\n", 4) + 1
        for name, dtype, shape, size in json.loads(data[4:end]):
            arrays[name] = np.empty(shape, dtype)
            if size:
                _CODEC.decode(memoryview(data)[end : end + size], arrays[name].reshape(-1))
            end += size
        return arrays

    def _put(self, objects: Mapping[str, bytes]) -> None:
        self.require_alive()
        self.folder.put(objects)

    def outcome(self, step: str) -> Any:
        """What `finish` noted for a step, or None if it has not finished."""
        with suppress(ValueError):
            return json.loads(self.folder.get(f"done/{step}") or b"")
        return None

    def finish(self, step: str, outcome: Mapping[str, Any]) -> None:
        self._put({f"done/{step}": json.dumps(outcome).encode()})
