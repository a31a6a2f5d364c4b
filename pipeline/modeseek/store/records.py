"""Records of arrays as bytes. np.savez takes several times as long, and a pickle could run code when it is read.

The bytes are a CRC-32, one line of JSON, and then the compressed arrays. The JSON has the record, with
{"array": [type, shape, compressed size]} in the place of each array.
"""

import json
import zlib
from functools import cache
from typing import Any

import numpy as np
from numcodecs import Blosc
from pydantic import BaseModel, ConfigDict, TypeAdapter

_CODEC = Blosc("lz4", clevel=1, shuffle=Blosc.SHUFFLE)
_CHECKSUM_BYTES = 4


class Damaged(Exception):
    """The bytes are not as they were written."""


def pack(record: Any) -> bytes:
    bodies: list[bytes] = []

    def as_json(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_dump()
        if isinstance(value, np.generic):
            return value.item()
        body = _CODEC.encode(np.ravel(value)) if value.size else b""
        bodies.append(body)
        return {"array": [value.dtype.str, value.shape, len(body)]}

    line = json.dumps(record, default=as_json).encode()
    data = b"".join([line, b"\n", *bodies])
    return _checksum(data) + data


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
        dtype, shape, size = fields["array"]
        array = np.empty(shape, dtype)
        if size:
            _CODEC.decode(view[position : position + size], array.reshape(-1))
        position += size
        return array

    record = json.loads(data[_CHECKSUM_BYTES:line_end], object_hook=from_json)
    return _adapter(kind).validate_python([record])[0]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """It is for a list, since pydantic takes these options only for a type that has none of its own."""
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)
