"""A packed image: the objects that its folder would hold, as one uncompressed zip with the zarr.json last.

So the end of the file has the marker and the place of every object, and one request opens the image.
"""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from modeseek.store import layout
from modeseek.store.folder import ByteRange, Folder

SUFFIX = ".zip"
# A larger zip needs the records of zip64, which not every reader of packs knows.
MOST_BYTES = 2**31 - 2**24
# How much of the file's end is fetched, try after try, until that holds the directory and the zarr.json.
_TAIL_BYTES = (2**16, 2**19, 2**22, 2**25, 2**28)
_HEADER_BYTES = 30  # before an object's name, which its bytes follow
_BAD_ZIP = (zipfile.BadZipFile, EOFError, RuntimeError, ValueError)


class _Directory(NamedTuple):
    ranges: dict[str, ByteRange]
    metadata: bytes | None  # the zarr.json
    tail: bytes = b""  # of the file
    tail_start: int = 0


class Pack:
    """The file `name` of a folder, used as a `Folder` is. It reads its directory once, when first asked."""

    def __init__(self, folder: Folder, name: str) -> None:
        self.location = f"{folder.location}/{name}"
        self._folder = folder
        self._name = name

    def afresh(self) -> Self:
        return type(self)(self._folder, self._name)

    @cached_property
    def _directory(self) -> _Directory:
        """It is empty if the file is missing, damaged, or some other zip."""
        for size in _TAIL_BYTES:
            tail = self._folder.get_end(self._name, size) or b""
            if directory := _read_directory(tail):
                return directory
            if len(tail) < size:
                break
        return _Directory({}, None)

    def get(self, key: str) -> bytes | None:
        return self._directory.metadata if key == "zarr.json" else next(self.get_each([key]))

    def get_each(self, keys: Sequence[str]) -> Iterator[bytes | None]:
        ranges = self._directory.ranges
        known = [key for key in keys if key in ranges]
        found = self._folder.get_ranges(self._name, [ranges[key] for key in known])
        return map(dict(zip(known, found or (), strict=False)).get, keys)

    def get_end(self, key: str, size: int) -> bytes | None:
        directory = self._directory
        if key not in directory.ranges:
            return None
        _, stop = directory.ranges[key]
        if stop - size >= directory.tail_start:
            return directory.tail[stop - size - directory.tail_start : stop - directory.tail_start]
        found = self._folder.get_ranges(self._name, [(max(stop - size, 0), stop)])
        return found[0] if found else None

    def get_ranges(self, key: str, ranges: Sequence[ByteRange]) -> list[bytes] | None:
        if key not in self._directory.ranges:
            return None
        first, _ = self._directory.ranges[key]
        return self._folder.get_ranges(self._name, [(first + start, first + stop) for start, stop in ranges])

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
        now = _read_directory(whole)
        if now and now.metadata is not None and now.metadata == self._directory.metadata:
            self.put_group({key: whole[start:stop] for key, (start, stop) in now.ranges.items()}, metadata)

    def remove_metadata(self) -> None:
        self._folder.remove(self._name)

    def is_valid_zip(self) -> bool:
        """Other programs also read the headers between the objects, which no checksum of ours covers."""
        try:
            with zipfile.ZipFile(io.BytesIO(self._folder.get(self._name) or b"")) as archive:
                return archive.testzip() is None
        except _BAD_ZIP:
            return False


# What holds the objects of an image, or of metrics/. Its zarr.json describes all the others.
Container = Folder | Pack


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


def _read_directory(tail: bytes) -> _Directory | None:
    """Read the end of a file that `put_group` wrote. None if that is damaged, or too little of it."""
    try:
        with zipfile.ZipFile(io.BytesIO(tail)) as archive:
            entries = archive.infolist()
            if not entries or entries[-1].filename != "zarr.json" or entries[-1].compress_type != zipfile.ZIP_STORED:
                return _Directory({}, None)
            metadata = archive.read(entries[-1])
    except _BAD_ZIP:
        return None
    # zipfile counts offsets from the start of the bytes that it is given, and the first object begins the file.
    tail_start = -min(entry.header_offset for entry in entries)
    ranges = {}
    for entry in entries[:-1]:
        start = tail_start + entry.header_offset + _HEADER_BYTES + len(entry.filename)
        ranges[entry.filename] = (start, start + entry.file_size)
    return _Directory(ranges, metadata, tail, tail_start)
