"""The codecs of Zarr v3 that stores use: how a chunk becomes bytes, and chunks become a shard."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numcodecs import CRC32C, Blosc, VLenUTF8, Zstd, blosc

from modeseek.core.arrays import Array

Codec = Mapping[str, Any]  # as an array's metadata names it
# Raise this when the same values come to be other bytes, so that no unfinished tiled image keeps shards of both kinds.
VERSION = 4

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_TEXT = {"name": "vlen-utf8", "configuration": {}}
_CHECKSUM = {"name": "crc32c"}
# On the results of photographs, level 3 takes half as long again and saves 4% of the bytes.
_ZSTD_SETTINGS = {"level": 2, "checksum": True}
_COMPRESS = {"name": "zstd", "configuration": _ZSTD_SETTINGS}
_INTERLEAVE = {"name": "transpose", "configuration": {"order": [1, 2, 0]}}
PLAIN: Sequence[Codec] = (_BYTES, _COMPRESS)  # what every reader of Zarr v3 decodes
_ZSTD = Zstd(**_ZSTD_SETTINGS)
_SHUFFLE = {"cname": "zstd", "clevel": 1, "blocksize": 2**22}
_BLOSC = Blosc(shuffle=Blosc.SHUFFLE, **_SHUFFLE)
_CRC32C = CRC32C()
_DISK_BLOCK = 4096
# In a shard's index, the offset and the size of a chunk that was left out.
NO_CHUNK = np.iinfo(np.uint64).max

# Its threads write their blocks in the order that they finish, and a task that runs twice must write the same bytes.
blosc.use_threads = False


def for_chunks(dtype: np.dtype[Any], shape: Sequence[int], *, is_raster: bool) -> list[Codec]:
    """Choose what makes the results of photographs small in little time. Each choice has a checksum."""
    if dtype.kind == "O":
        return [_TEXT, _COMPRESS]
    # Levels, and colours, change at the same pixels. Side by side, they are one run of bytes and not several.
    has_like_planes = is_raster and len(shape) == 3 and shape[0] > 1 and dtype in (np.uint8, np.uint32)
    order = [_INTERLEAVE] if has_like_planes else []
    if dtype.kind in "iu" and dtype.itemsize > 1 and math.prod(shape) * dtype.itemsize > _DISK_BLOCK:
        # Small numbers have high bytes of zero, which shuffling brings together.
        shuffle = _SHUFFLE | {"shuffle": "shuffle", "typesize": dtype.itemsize}
        return [*order, _BYTES, {"name": "blosc", "configuration": shuffle}, _CHECKSUM]
    return [*order, _BYTES, _COMPRESS]


def for_shards(dtype: np.dtype[Any], chunk: Sequence[int]) -> list[Codec]:
    inner = {"chunk_shape": chunk, "codecs": for_chunks(dtype, chunk, is_raster=True)}
    index = {"index_codecs": [_BYTES, _CHECKSUM], "index_location": "end"}
    return [{"name": "sharding_indexed", "configuration": inner | index}]


def encode(values: Array, codecs: Sequence[Codec]) -> bytes:
    """Encode one chunk."""
    data: Any = values
    for codec in codecs:
        match codec["name"]:
            case "transpose":
                data = np.stack(list(data), axis=-1)  # quicker than copying a transposed view
            case "bytes":
                data = np.ascontiguousarray(data, data.dtype.newbyteorder("<"))
            case "vlen-utf8":
                data = VLenUTF8().encode(data)
            case "zstd":
                data = _ZSTD.encode(data)
            case "blosc":
                data = _BLOSC.encode(data)
            case "crc32c":
                data = _CRC32C.encode(data)
    return bytes(data)


def decode(encoded: bytes, codecs: Sequence[Codec], dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """Decode one chunk, which may be read-only. Damaged bytes raise a RuntimeError or a ValueError."""
    data: Any = encoded
    for codec in reversed(codecs):
        match codec["name"]:
            case "crc32c":
                data = _CRC32C.decode(data)
            case "blosc":
                data = _BLOSC.decode(data)
            case "zstd":
                data = _ZSTD.decode(data)
            case "vlen-utf8":
                data = VLenUTF8().decode(data)
            case "bytes":
                data = np.frombuffer(data, dtype.newbyteorder("<"))
            case "transpose":
                data = data.reshape(*shape[1:], shape[0]).transpose(2, 0, 1)
            case unknown:
                raise ValueError(f"modeseek writes no codec {unknown}")
    return data.reshape(shape)


def shard_of(chunks: Sequence[bytes]) -> bytes:
    """Join encoded chunks, and end with their index. A chunk of no bytes is left out, and reads as zeros."""
    sizes = np.array([len(chunk) for chunk in chunks], "<u8")
    index = np.stack([sizes.cumsum() - sizes, sizes], axis=1)
    index[sizes == 0] = NO_CHUNK
    return b"".join([*chunks, encode(index, [_BYTES, _CHECKSUM])])


def index_size(n_chunks: int, index_codecs: Sequence[Codec]) -> int:
    """The bytes of a shard's index. Release 0.1.0 wrote it without a checksum."""
    return 16 * n_chunks + 4 * (_CHECKSUM in index_codecs)
