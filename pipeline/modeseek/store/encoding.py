"""Arrays and groups as the objects of Zarr v3: how a chunk becomes bytes, and chunks become a shard.

The commit protocol needs an image's objects as bytes, to checksum them and to write the marker
last. The zarr library also costs 3 ms an array, which is most of the time of a small image.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numcodecs import CRC32C, Blosc, VLenUTF8, Zstd, blosc
from numpy.typing import NDArray

from modeseek.core.arrays import Array
from modeseek.store.layout import Variable

Codec = Mapping[str, Any]  # as an array's metadata names it
# Raise this when shards or scratch data come to be other bytes, so that no unfinished tiled image keeps both kinds.
VERSION = 5

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_TEXT = {"name": "vlen-utf8", "configuration": {}}
_CHECKSUM = {"name": "crc32c"}
# On the results of photographs, level 3 takes half as long again and saves 4% of the bytes.
_ZSTD_SETTINGS = {"level": 2, "checksum": True}
_COMPRESS = {"name": "zstd", "configuration": _ZSTD_SETTINGS}
_INTERLEAVE = {"name": "transpose", "configuration": {"order": [1, 2, 0]}}
_PLAIN: Sequence[Codec] = (_BYTES, _COMPRESS)  # what every reader of Zarr v3 decodes
_ZSTD = Zstd(**_ZSTD_SETTINGS)
_SHUFFLE = {"cname": "zstd", "clevel": 1, "blocksize": 2**22}
_BLOSC = Blosc(shuffle=Blosc.SHUFFLE, **_SHUFFLE)
_CRC32C = CRC32C()
_DISK_BLOCK = 4096
# In a shard's index, the offset and the size of a chunk that was left out.
NO_CHUNK = np.iinfo(np.uint64).max
# A raster of more pixels than this is sharded, so that a window or a level can be read alone.
_ONE_CHUNK_PIXELS = 2**20
CHUNK_SIDE = 512
_CHUNK_SIDE_OF_VOLUMES = 64
_TABLE_ROWS = 2**18
_JSON = json.JSONEncoder(separators=(",", ":"), allow_nan=False)

# Its threads write their blocks in the order that they finish, and a task that runs twice must write the same bytes.
blosc.use_threads = False


def _chunk_codecs(dtype: np.dtype[Any], shape: Sequence[int], *, is_raster: bool) -> list[Codec]:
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


def _shard_codecs(dtype: np.dtype[Any], chunk: Sequence[int]) -> list[Codec]:
    inner = {"chunk_shape": chunk, "codecs": _chunk_codecs(dtype, chunk, is_raster=True)}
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


def chunk_key(position: Iterable[int]) -> str:
    return ".".join(["c", *map(str, position)])


def _shard_of(chunks: Sequence[bytes]) -> bytes:
    """Join encoded chunks, and end with their index. A chunk of no bytes is left out, and reads as zeros."""
    sizes = np.array([len(chunk) for chunk in chunks], "<u8")
    index = np.stack([sizes.cumsum() - sizes, sizes], axis=1)
    index[sizes == 0] = NO_CHUNK
    return b"".join([*chunks, encode(index, [_BYTES, _CHECKSUM])])


def index_size(n_chunks: int, index_codecs: Sequence[Codec]) -> int:
    """The bytes of a shard's index. Its codecs say whether it ends in a checksum."""
    return 16 * n_chunks + 4 * (_CHECKSUM in index_codecs)


class Encoding(NamedTuple):
    """How one array is cut into objects, and each object into compressed chunks."""

    variable: Variable
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    block: tuple[int, ...]
    chunk: tuple[int, ...]
    is_plain: bool = False  # for viewers, which may lack the codecs that make a store smallest

    @property
    def _codecs(self) -> Sequence[Codec]:
        if self.is_plain:
            return _PLAIN
        if self.chunk != self.block:
            return _shard_codecs(self.dtype, self.chunk)
        return _chunk_codecs(self.dtype, self.chunk, is_raster=self.variable.is_raster)

    def metadata(self) -> dict[str, Any]:
        is_text = self.dtype == object
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": "string" if is_text else self.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.block}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": "" if is_text else 0,
            "codecs": self._codecs,
            "dimension_names": self.variable.dims,
            "attributes": {"long_name": self.variable.meaning},
        }

    def objects(self, values: NDArray[Any], corner: Sequence[int] = ()) -> dict[str, bytes]:
        """Encode the blocks that `values` covers. Its `corner`, on the last axes, is a block's corner.

        Given a corner, no values stand for a block of zeros.
        """
        if not corner and values.shape == self.block:  # as most arrays are, for which the rest would be slow
            return {chunk_key([0] * values.ndim): self._block(values)}
        first = np.array([0] * (values.ndim - len(corner)) + list(corner)) // self.block
        return {
            chunk_key(first + index): self._block(piece)
            for index, piece in _pieces(values, np.maximum(values.shape, bool(corner)).tolist(), self.block)
        }

    def _block(self, values: NDArray[Any]) -> bytes:
        if self.chunk == self.block:
            return encode(self._padded(values), self._codecs)
        inner = self._codecs[0]["configuration"]["codecs"]
        pieces = [piece for _, piece in _pieces(values, self.block, self.chunk)]
        return _shard_of([encode(self._padded(piece), inner) if piece.size else b"" for piece in pieces])

    def _padded(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.shape != self.chunk:
            padded = np.full(self.chunk, "" if self.dtype == object else 0, self.dtype)
            padded[tuple(map(slice, values.shape))] = values
            return padded
        return values.astype(self.dtype, copy=False)


def encoding_for(variable: Variable, shape: Sequence[int], dtype: Any, tile_size: int | None = None) -> Encoding:
    """One object an array; for a raster that is written by tiles, one a tile."""
    variable = variable.of_shape(shape)
    n_axes, most = (3, _CHUNK_SIDE_OF_VOLUMES) if "z" in variable.dims else (2, CHUNK_SIDE)
    block = chunk = tuple(max(1, size) for size in shape)
    if not variable.is_raster:
        block = chunk = (math.ceil(block[0] / math.ceil(block[0] / _TABLE_ROWS)), *block[1:])
    elif tile_size:
        sides = [side for side in range(most // 4, most + 1) if tile_size % side == 0]
        side = max(sides, default=tile_size)
        block = (*block[:-n_axes], *[tile_size] * n_axes)
        chunk = (*[1] * (len(shape) - n_axes), *[side] * n_axes)
    elif math.prod(shape[-n_axes:]) > _ONE_CHUNK_PIXELS:
        chunk = (*[1] * (len(shape) - n_axes), *(min(size, most) for size in shape[-n_axes:]))
        block = tuple(math.ceil(size / side) * side for size, side in zip(shape, chunk, strict=True))
    return Encoding(variable, tuple(shape), np.dtype(dtype), block, chunk)


def encoding_by_parts(variable: Variable, n_rows: int, first_part: NDArray[Any]) -> Encoding:
    """One object a part, for a column whose parts are all as long as the first, but for the last."""
    chunk = tuple(max(1, size) for size in first_part.shape)
    return Encoding(variable, (n_rows, *first_part.shape[1:]), first_part.dtype, chunk, chunk)


def _pieces(values: NDArray[Any], extent: Sequence[int], piece: Sequence[int]) -> list[tuple[Any, NDArray[Any]]]:
    counts = [math.ceil(size / side) for size, side in zip(extent, piece, strict=True)]
    return [
        (index, values[tuple(slice(i * side, (i + 1) * side) for i, side in zip(index, piece, strict=True))])
        for index in np.ndindex(*counts)
    ]


def group(attributes: Mapping[str, Any], members: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The metadata of a group, with that of all its `members`, by path, consolidated in it."""
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    if members is not None:
        inline = {path: members[path] for path in sorted(members, key=lambda path: (path.count("/"), path))}
        metadata["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": inline}
    return metadata


def to_json(metadata: Mapping[str, Any]) -> bytes:
    return _JSON.encode(metadata).encode()


def is_own_metadata(data: bytes) -> bool:
    """Whether `to_json` wrote this zarr.json. Zarr's libraries space or order theirs differently."""
    return data.startswith(
        (b'{"zarr_format":3,"node_type":"group","attributes":', b'{"zarr_format":3,"node_type":"array"')
    )


def hierarchy(
    encodings: Mapping[str, Encoding], attributes: Mapping[str, Mapping[str, Any]]
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The zarr.json objects of arrays and of the groups between, and the members for the group above them all."""
    members = {path: encoding.metadata() for path, encoding in encodings.items()}
    objects = {f"{path}/zarr.json": to_json(metadata) for path, metadata in members.items()}
    holders = {path.rpartition("/")[0] + "/" for path in encodings if "/" in path}
    parents = {holder[:end] for holder in holders for end, letter in enumerate(holder) if letter == "/"}
    for parent in sorted(parents, reverse=True):  # children first
        prefix = f"{parent}/"
        own = attributes.get(parent, {})
        inside = {path.removeprefix(prefix): member for path, member in members.items() if path.startswith(prefix)}
        objects[f"{prefix}zarr.json"] = to_json(group(own, inside))
        members[parent] = group(own, {})
    return objects, members


def encode_arrays(
    arrays: Mapping[str, NDArray[Any]], variables: Mapping[str, Variable]
) -> tuple[dict[str, bytes], dict[str, Encoding]]:
    """The chunks of whole arrays, and their encodings."""
    encodings = {path: encoding_for(variables[path], values.shape, values.dtype) for path, values in arrays.items()}
    chunks = {f"{path}/{key}": data for path, e in encodings.items() for key, data in e.objects(arrays[path]).items()}
    return chunks, encodings
