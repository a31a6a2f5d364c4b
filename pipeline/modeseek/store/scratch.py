"""scratch/: what the tiles of one image pass to each other as records of arrays, until the image is committed.

The bytes are a CRC-32, one line of JSON, and then the arrays. The JSON has the record, with
{"array": [type, shape, stored size of each piece]} in the place of each array. A boolean takes one bit.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
from imagecodecs import deflate_crc32
from numcodecs import Blosc
from pydantic import BaseModel, ConfigDict, TypeAdapter

from modeseek.core.arrays import Array
from modeseek.store import layout
from modeseek.store.folder import Folder
from modeseek.store.root import PLAIN_GROUP, Store

_SHUFFLING = Blosc("lz4", clevel=1, shuffle=Blosc.SHUFFLE, blocksize=2**18)
_CHECKSUM_BYTES = 4
# Blosc takes at most 2 GB at a time, which the merge tree of a large slide exceeds.
_PIECE_VALUES = 2**24
_ALIVE = "alive"
_DIGEST = re.compile("[0-9a-f]{24}")

Value = TypeVar("Value")


class Damaged(Exception):
    """The bytes are not as they were written."""


def _pieces(flat: Array) -> list[Array]:
    return [flat[first : first + _PIECE_VALUES] for first in range(0, flat.size, _PIECE_VALUES)]


def pack(record: Any) -> bytes:
    bodies: list[bytes] = []

    def as_json(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_dump()
        if isinstance(value, np.generic):
            return value.item()
        flat = np.packbits(np.ravel(value)) if value.dtype == bool else np.ravel(value)
        pieces = [_SHUFFLING.encode(piece) for piece in _pieces(flat)]
        bodies.extend(pieces)
        return {"array": [value.dtype.str, value.shape, [len(piece) for piece in pieces]]}

    line = json.dumps(record, default=as_json).encode()
    parts = [line, b"\n", *bodies]
    return b"".join([_checksum(*parts), *parts])


def unpack(data: bytes, kind: Any) -> Any:
    """Give the record back, as the type `kind`."""
    view = memoryview(data)
    if data[:_CHECKSUM_BYTES] != _checksum(view[_CHECKSUM_BYTES:]) or len(data) == _CHECKSUM_BYTES:
        raise Damaged
    line_end = data.index(b"\n", _CHECKSUM_BYTES)
    position = line_end + 1

    def from_json(fields: dict[str, Any]) -> Any:
        # JSON is read in the order in which it was written, and so are the bodies.
        nonlocal position
        if list(fields) != ["array"]:
            return fields
        dtype, shape, sizes = fields["array"]
        n_values = math.prod(shape)
        is_bits = np.dtype(dtype) == bool
        flat = np.empty(-(-n_values // 8), np.uint8) if is_bits else np.empty(n_values, dtype)
        for piece, size in zip(_pieces(flat), sizes, strict=True):
            _SHUFFLING.decode(view[position : position + size], out=piece)
            position += size
        return (np.unpackbits(flat, count=n_values).view(bool) if is_bits else flat).reshape(shape)

    record = json.loads(data[_CHECKSUM_BYTES:line_end], object_hook=from_json)
    return _adapter(kind).validate_python([record])[0]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """It is for a list, since pydantic takes these options only for a type that has none of its own."""
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))


def _checksum(*parts: bytes | memoryview) -> bytes:
    """The same CRC-32 as zlib's, in a fifth of the time."""
    checksum = 0
    for part in filter(len, parts):
        checksum = deflate_crc32(part, checksum)  # type: ignore[arg-type]
    return checksum.to_bytes(_CHECKSUM_BYTES)


class ScratchGone(Exception):
    """The scratch data went while it was in use: it is damaged, or another run has taken the image."""


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]


def discard(store: Store, image_ids: Iterable[str] | None = None) -> None:
    """Delete these images' scratch data, and no other's. By default, that of all."""
    root = store.folder / layout.SCRATCH
    names = set(filter(_DIGEST.fullmatch, root.subfolders()))
    if names and image_ids is not None:
        names.intersection_update(map(_digest, image_ids))
    for name in names:
        _withdraw(root / name, keep=None)
        (root / name).remove_tree()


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
        self._root = store.folder / layout.SCRATCH
        self._name = _digest(recipe)
        self._image = self._root / _digest(image_id)
        self.folder = self._image / self._name

    def has_begun(self) -> bool:
        return bool(self.folder.get(_ALIVE))

    def begin(self) -> None:
        """Go on with what an interrupted run left under this recipe, and drop any other."""
        _withdraw(self._image, keep=self._name if self.has_begun() else None)
        self._root.put({"zarr.json": PLAIN_GROUP})
        self.folder.put({_ALIVE: b"1"})

    def require_alive(self) -> None:
        """Call this before writing: the image may be committed, or be another run's, by now."""
        if not self.has_begun():
            raise ScratchGone

    def save(self, key: str, record: Any) -> None:
        data = pack(record)
        self.require_alive()
        self.folder.put({key: data})

    def load(self, key: str, kind: type[Value]) -> Value:
        try:
            return unpack(self.folder.get(key) or b"", kind)
        except Damaged:
            self.folder.remove(_ALIVE)  # as after a power cut; the next run starts the image again
            raise ScratchGone from None

    def finish(self, task: str, outcome: Any) -> None:
        self.save(f"done/{task}", outcome)

    def outcome(self, task: str, kind: type[Value]) -> Value | None:
        """What `finish` noted for a task, or None if it has not finished."""
        with suppress(Damaged):
            return unpack(self.folder.get(f"done/{task}") or b"", kind)
        return None
