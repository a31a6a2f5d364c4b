"""A packed image: the objects that its folder would hold, as one uncompressed zip with the zarr.json last.

So the end of the file has the marker and the place of every object, and one request opens the image.
"""

import io
import struct
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self
from zlib import crc32

from modeseek.store import layout
from modeseek.store.folder import Folder, Span

SUFFIX = ".zip"
# A larger zip needs the records of zip64, which `_read_directory` does not know.
MOST_BYTES = 2**31 - 2**24
_TAIL_BYTES = 2**16
# The fields that we need of a zip's last record, and of an entry of its directory.
_END = struct.Struct("<4s8xII2x")  # signature, the directory's size, and its start
_ENTRY = struct.Struct("<16xI4xIH12xI")  # CRC-32, size, length of the name, start of the object's header
_HEADER_BYTES = 30  # before an object's name, which its bytes follow


class _Directory(NamedTuple):
    spans: dict[str, Span]
    metadata: bytes | None  # the zarr.json
    tail: bytes = b""  # of the file
    tail_start: int = 0


class Pack:
    """The `Container` that is the file `name` of a folder. It reads its directory once, when first asked."""

    def __init__(self, folder: Folder, name: str) -> None:
        self.location = f"{folder.location}/{name}"
        self._folder = folder
        self._name = name

    def afresh(self) -> Self:
        return type(self)(self._folder, self._name)

    @cached_property
    def _directory(self) -> _Directory:
        """It is empty if the file is missing, damaged, or some other zip."""
        size = _TAIL_BYTES
        while True:
            tail = self._folder.get_end(self._name, size) or b""
            try:
                return _read_directory(tail)
            except _TooShort:
                if len(tail) < size:
                    return _Directory({}, None)
                size *= 8

    def get(self, key: str) -> bytes | None:
        return self._directory.metadata if key == "zarr.json" else next(self.get_each([key]))

    def get_each(self, keys: Sequence[str]) -> Iterator[bytes | None]:
        spans = self._directory.spans
        known = [key for key in keys if key in spans]
        found = self._folder.get_spans(self._name, [spans[key] for key in known])
        return map(dict(zip(known, found or (), strict=False)).get, keys)

    def get_end(self, key: str, size: int) -> bytes | None:
        directory = self._directory
        if key not in directory.spans:
            return None
        _, stop = directory.spans[key]
        if stop - size >= directory.tail_start:
            return directory.tail[stop - size - directory.tail_start : stop - directory.tail_start]
        found = self._folder.get_spans(self._name, [(max(stop - size, 0), stop)])
        return found[0] if found else None

    def get_spans(self, key: str, spans: Sequence[Span]) -> list[bytes] | None:
        if key not in self._directory.spans:
            return None
        first, _ = self._directory.spans[key]
        return self._folder.get_spans(self._name, [(first + start, first + stop) for start, stop in spans])

    def put_group(self, objects: Mapping[str, bytes], metadata: bytes) -> None:
        """The same objects always get the same places, so a reader outlives a change of the zarr.json."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", allowZip64=False) as archive:
            for key in sorted(objects, key=_place):
                archive.writestr(_entry(key), objects[key])
            archive.writestr(_entry("zarr.json"), metadata)
        self._folder.put({self._name: packed.getvalue()})

    def put_metadata(self, metadata: bytes) -> None:
        """If another run has changed the file since it was read here, that change stands."""
        whole = self._folder.get(self._name) or b""
        with suppress(_TooShort):
            now = _read_directory(whole)
            if now.metadata is not None and now.metadata == self._directory.metadata:
                self.put_group({key: whole[start:stop] for key, (start, stop) in now.spans.items()}, metadata)

    def remove_metadata(self) -> None:
        self._folder.remove(self._name)

    def is_valid_zip(self) -> bool:
        """Other programs also read the headers between the objects, which no checksum of ours covers."""
        try:
            with zipfile.ZipFile(io.BytesIO(self._folder.get(self._name) or b"")) as archive:
                return archive.testzip() is None
        except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError):
            return False


def _entry(key: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(key)
    entry.external_attr = 0o100644 << 16  # once unzipped, a file that all may read
    return entry


def _place(key: str) -> tuple[bool, bool, str, str, str]:
    """Order objects so that what is read together lies together: the chunks of one table that hold the same rows.

    The labels come last, so that the index of their shard is in the tail.
    """
    array, _, name = key.rpartition("/")
    group = array.rpartition("/")[0]
    rows = name.removeprefix("c.").partition(".")[0]
    return name != "zarr.json", array == layout.LABELS, group, rows, key


class _TooShort(Exception):
    """The directory or the zarr.json begins before the bytes that were read."""


def _read_directory(tail: bytes) -> _Directory:
    """Read the end of a file that `put_group` wrote. `zipfile` takes five times as long, and needs the file's size."""
    nothing = _Directory({}, None)
    if len(tail) < _END.size:
        return nothing
    signature, directory_size, directory_start = _END.unpack(tail[-_END.size :])
    tail_start = directory_start + directory_size + _END.size - len(tail)
    if signature != b"PK\x05\x06" or tail_start < 0:
        return nothing
    if directory_start < tail_start:
        raise _TooShort

    spans = {}
    key, checksum = "", 0
    position = directory_start - tail_start
    while position + _ENTRY.size <= len(tail) - _END.size:
        checksum, size, name_length, header_start = _ENTRY.unpack_from(tail, position)
        position += _ENTRY.size + name_length
        key = tail[position - name_length : position].decode("latin-1")
        start = header_start + _HEADER_BYTES + name_length
        spans[key] = (min(start, directory_start), min(start + size, directory_start))
    if key != "zarr.json":
        return nothing
    start, stop = spans.pop(key)
    if start < tail_start:
        raise _TooShort
    metadata = tail[start - tail_start : stop - tail_start]
    return _Directory(spans, metadata, tail, tail_start) if crc32(metadata) == checksum else nothing
