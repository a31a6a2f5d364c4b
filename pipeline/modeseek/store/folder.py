"""Whole objects under one location: the only operations that the commit protocol and the readers need."""

import errno
import json
import os
import posixpath
import re
import shutil
import time
import uuid
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar

from modeseek.core.errors import ModeseekError, StoreError, some
from modeseek.core.locations import filesystem, is_remote, listed_location, open_file

# Where some bytes start, and where they stop.
ByteRange = tuple[int, int]
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# The name of an object while it is being written.
PARTIAL = re.compile(r".+\.[0-9a-f]{32}\.partial")
_NOT_THERE = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ}
_ABOUT_ONE_PATH = _NOT_THERE - {errno.ENOENT} | {errno.EEXIST, errno.EACCES, errno.EPERM}
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_REFUSALS_ON_WINDOWS = 100
_REQUESTS_AT_ONCE = 16
# Ranges that lie closer than this are fetched as one, since a request costs more than the bytes between them.
_SHORT_GAP = 2**18
_NAME_IS_UTF8 = 0x800  # a flag of an entry of a zip


class PathError(StoreError):
    """The storage works, but not at this path: its name does not suit the disk, or something is in the way."""


class Folder:
    """What is not there reads as None, and any failure of the storage is a StoreError."""

    def __init__(self, location: str) -> None:
        self.location = location

    def __truediv__(self, key: str) -> "Folder":
        return Folder(f"{self.location}/{key}" if key else self.location)

    def afresh(self) -> Self:
        """The same place, with nothing remembered of what it held."""
        return self

    def require_writable(self) -> None:
        """Refuse a kind of folder that can never be written."""

    @contextmanager
    def _doing(self, verb: str) -> Iterator[Any]:
        """Give the client of the object storage, or None on a disk. `verb` is for the message of a failure."""
        try:
            yield filesystem(self.location) if is_remote(self.location) else None
        except ModeseekError:
            raise
        except Exception as error:  # S3 clients raise many kinds
            raise self._failure(verb, error) from error

    def _writing(self) -> AbstractContextManager[Any]:
        """The same for every method that changes anything."""
        self.require_writable()
        return self._doing("write to")

    def _failure(self, verb: str, error: Exception) -> StoreError:
        problem = f"{self.location}: cannot {verb} the store: {getattr(error, 'strerror', None) or error}."
        if not is_remote(self.location) and _errno(error) in _ABOUT_ONE_PATH:
            return PathError(
                f"{problem} Check the permissions, that no file is in the way, and that the disk allows this name."
            )
        return StoreError(
            f"{problem} Check the free space, the permissions and the connection, then run the same command again."
        )

    def _read(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        """Bytes of an object, as a slice would give them."""
        path = f"{self.location}/{key}"
        try:
            return _read_remote(path, start, stop) if is_remote(path) else _read_local(path, start, stop)
        except ModeseekError:
            raise
        except Exception as error:
            if isinstance(error, FileNotFoundError) or (not is_remote(path) and _errno(error) in _NOT_THERE):
                return None
            raise self._failure("read", error) from error

    def get(self, key: str) -> bytes | None:
        return self._read(key)

    def get_each(self, keys: Sequence[str]) -> Iterator[bytes | None]:
        return map_requests(self.get, keys, self.location)

    def get_end(self, key: str, size: int) -> bytes | None:
        """The last bytes of an object."""
        return self._read(key, -size)

    def get_ranges(self, key: str, ranges: Sequence[ByteRange]) -> list[bytes] | None:
        found: dict[ByteRange, bytes] = {}
        groups = _close_together(ranges)
        covers = [(group[0][0], max(stop for _, stop in group)) for group in groups]
        fetched = map_requests(lambda cover: self._read(key, *cover), covers, self.location)
        for group, (first, _), data in zip(groups, covers, fetched, strict=True):
            if data is None:
                return None
            found |= {(start, stop): data[start - first : stop - first] for start, stop in group}
        return [found[wanted] for wanted in ranges]

    def metadata(self) -> dict[str, Any] | None:
        """The zarr.json here; None if there is none, or it is damaged."""
        return parse_metadata(self.get("zarr.json"))

    def attributes(self) -> dict[str, Any] | None:
        """The attributes of the Zarr group here; None if there is none, or it is damaged."""
        metadata = self.metadata()
        return None if metadata is None else metadata["attributes"]

    def put(self, objects: Mapping[str, bytes]) -> None:
        """Write objects, in any order. Each appears whole or not at all."""
        with self._writing() as fs:
            if is_remote(self.location):
                fs.pipe({f"{self.location}/{key}": data for key, data in objects.items()})
                return
            for parent in {os.path.dirname(key) for key in objects}:
                os.makedirs(f"{self.location}/{parent}", exist_ok=True)
            unique = uuid.uuid4().hex
            for key, data in objects.items():
                _write_whole(f"{self.location}/{key}", data, unique)

    def put_group(self, objects: Mapping[str, bytes], metadata: bytes) -> None:
        """Write objects and their zarr.json, which never appears before they do."""
        with self._writing():
            is_new = not is_remote(self.location) and not os.path.lexists(self.location)
            if is_new:
                _fill_new_folder(self.location, objects)
        if not is_new:
            self.sweep()
            self.put(objects)
        self.put_metadata(metadata)

    def put_metadata(self, metadata: bytes) -> None:
        self.put({"zarr.json": metadata})

    def remove_metadata(self) -> None:
        self.remove("zarr.json")

    def sweep(self) -> None:
        """Delete the temporary files that killed writers left. Zarr would warn of them."""
        if is_remote(self.location):
            return
        with self._writing():
            for path in Path(self.location).rglob("*.partial"):
                if PARTIAL.fullmatch(path.name):
                    path.unlink(missing_ok=True)

    def entries(self) -> dict[str, bool]:
        """Whether each thing directly inside is a folder, in order of name. A missing folder has nothing."""
        with self._doing("list") as fs, suppress(FileNotFoundError):
            if not is_remote(self.location):
                with os.scandir(self.location) as found:
                    return dict(sorted((entry.name, entry.is_dir()) for entry in found))
            kinds = {listed_location(self.location, e["name"]): e["type"] for e in fs.ls(self.location, detail=True)}
            kinds.pop(self.location, None)
            return dict(sorted((path.rpartition("/")[2], kind == "directory") for path, kind in kinds.items()))
        return {}

    def names(self) -> list[str]:
        return list(self.entries())

    def subfolders(self) -> list[str]:
        return [name for name, is_folder in self.entries().items() if is_folder]

    def is_link(self) -> bool:
        return not is_remote(self.location) and os.path.islink(self.location)

    def remove(self, key: str) -> None:
        """Delete one object, if it is there."""
        path = f"{self.location}/{key}"
        with self._writing() as fs, suppress(FileNotFoundError):
            if is_remote(path):
                fs.rm_file(path)
            else:
                os.unlink(path)

    def remove_tree(self) -> None:
        """Delete everything here. Only for a folder whose name is a digest or an id of our own making."""
        with self._writing() as fs:
            if is_remote(self.location):
                for found in fs.find(self.location):  # fs.rm would read brackets in a name as a pattern
                    fs.rm_file(found)
            else:
                # Another run may be deleting the same files, or a late task adding one. What is left does no harm.
                shutil.rmtree(self.location, ignore_errors=True)

    def remove_if_empty(self) -> None:
        with self._writing(), suppress(OSError):
            if not is_remote(self.location):  # object storage has no empty folders
                os.rmdir(self.location)


class _ZippedFolder(Folder):
    """A folder of a store that someone has zipped whole. It is read where it lies, and never written."""

    def __init__(self, archive: str, stamp: str, path: str = "") -> None:
        """`stamp` is that of the file `archive` when the store was opened, and `path` starts at the store's root."""
        super().__init__(f"{archive}/{path}" if path else archive)
        self._archive = archive
        self._stamp = stamp
        self._path = path

    def __truediv__(self, key: str) -> Folder:
        return _ZippedFolder(self._archive, self._stamp, posixpath.join(self._path, key)) if key else self

    @contextmanager
    def _opened(self) -> Iterator["_OpenZip"]:
        with self._doing("read"):
            try:
                yield _open_zip(self._archive, self._stamp, os.getpid())
            except (zipfile.BadZipFile, RuntimeError) as error:  # also a password, or a rare kind of compression
                raise StoreError(f"{self._archive} cannot be read as a zipped store: {error}. Unzip it.") from error

    def _read(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        with self._opened() as opened:
            entry = opened.files.get(posixpath.join(self._path, key))
            with suppress(zipfile.BadZipFile, zlib.error, EOFError):
                return opened.archive.read(entry)[start:stop] if entry else None
        return b""  # which every reader takes for a damaged object

    def get_ranges(self, key: str, ranges: Sequence[ByteRange]) -> list[bytes] | None:
        data = self.get(key)  # a deflated file can only be read from its start
        return None if data is None else [data[start:stop] for start, stop in ranges]

    def entries(self) -> dict[str, bool]:
        with self._opened() as opened:
            return dict(sorted(opened.folders.get(self._path, {}).items()))

    def require_writable(self) -> None:
        raise StoreError(f"{self._archive} is a zipped store, which can only be read. Unzip it, and name the folder.")


class _OpenZip:
    """Its paths start at the store's root, wherever in the zip that is."""

    def __init__(self, location: str) -> None:
        self.archive = zipfile.ZipFile(open_file(location))
        entries = {_path_of(entry): entry for entry in self.archive.infolist()}
        paths = [path for path in entries if not path.endswith("/") and "__MACOSX/" not in path]
        root = _root_among(paths, location)
        self.files = {path.removeprefix(root): entries[path] for path in paths if path.startswith(root)}
        # The entries of each folder. zipfile and fsspec go through the whole zip to list one.
        self.folders: dict[str, dict[str, bool]] = defaultdict(dict)
        for path in self.files:
            parts = path.split("/")
            for depth, name in enumerate(parts):
                self.folders["/".join(parts[:depth])][name] = depth < len(parts) - 1


@lru_cache(maxsize=4)
def _open_zip(location: str, stamp: str, process: int) -> _OpenZip:
    """Open a zip once for each version of it, and each process: a forked one must not share the file's position."""
    return _OpenZip(location)


def _path_of(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _NAME_IS_UTF8:
        with suppress(UnicodeError):  # macOS writes UTF-8 and does not say so
            name = name.encode("cp437").decode()
    return name if "/" in name else name.replace("\\", "/")  # as old versions of PowerShell wrote them


def _root_among(paths: Sequence[str], location: str) -> str:
    """What comes before the topmost zarr.json."""
    groups = [path.removesuffix("zarr.json") for path in paths if posixpath.basename(path) == "zarr.json"]
    least = min((group.count("/") for group in groups), default=0)
    topmost = sorted(group for group in groups if group.count("/") == least)
    if len(topmost) != 1:
        holds = f"several Zarr folders, {some(topmost)}" if topmost else "no modeseek store"
        raise StoreError(f"{location} holds {holds}. Name a store, or a zip of one whole store.")
    return topmost[0]


def folder_at(location: str) -> Folder:
    """The folder at a location, or the one inside it if it is a zip."""
    folder = Folder(location)
    # In object storage, other names are spared a request.
    if location.lower().endswith(".zip") or (os.path.isfile(location) and zipfile.is_zipfile(location)):
        with folder._doing("read"):
            fs = filesystem(location)
            if fs.isfile(location):
                return _ZippedFolder(location, str(fs.ukey(location)))
    return folder


def map_requests(function: Callable[[Item], Outcome], items: Sequence[Item], location: str) -> Iterator[Outcome]:
    """Map in order. Object storage is slow to answer, so there some calls wait at the same time."""
    if len(items) < 2 or not is_remote(location):
        yield from map(function, items)
        return
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        for first in range(0, len(items), _REQUESTS_AT_ONCE):  # so that outcomes do not pile up
            yield from threads.map(function, items[first : first + _REQUESTS_AT_ONCE])


def _close_together(ranges: Sequence[ByteRange]) -> list[list[ByteRange]]:
    groups: list[list[ByteRange]] = []
    for start, stop in sorted(ranges):
        if not groups or start - groups[-1][-1][1] >= _SHORT_GAP:
            groups.append([])
        groups[-1].append((start, stop))
    return groups


def _read_local(path: str, start: int, stop: int | None) -> bytes:
    with open(path, "rb") as file:
        if not start and stop is None:
            return file.read()
        start, stop, _ = slice(start, stop).indices(file.seek(0, os.SEEK_END))
        file.seek(start)
        return file.read(stop - start)


def _read_remote(path: str, start: int, stop: int | None) -> bytes:
    fs = filesystem(path)
    if not start and stop is None:
        return fs.cat_file(path)
    if start < 0 and path.startswith("az://"):  # Azure cannot count from the end
        start = max(fs.size(path) + start, 0)
    try:
        return fs.cat_file(path, start=start, end=stop)
    except FileNotFoundError:
        raise
    except Exception:
        if fs.size(path) <= max(start, 0):  # a range beyond the end is refused, in each client's own words
            return b""
        raise


def _errno(error: Exception) -> int | None:
    return getattr(error, "errno", None)


def parse_metadata(data: bytes | None) -> dict[str, Any] | None:
    """The content of a zarr.json, with a dict of attributes; None if it is not that."""
    try:
        metadata = json.loads(data or b"")
        return metadata | {"attributes": dict(metadata.get("attributes", {}))}
    except (ValueError, TypeError, AttributeError):
        return None


def _fill_new_folder(folder: str, objects: Mapping[str, bytes]) -> None:
    """Write objects that no zarr.json describes yet. Temporary names would add 15% to the work on a small image.

    Another run may be writing the same objects. A file is written in place only by the one that has made it, and the
    other replaces it with a whole one. So when either has finished, every object is whole and stays so.
    """
    for parent in sorted({"", *(key.rpartition("/")[0] for key in objects)}):
        with suppress(OSError):  # `_write_whole` makes what is missing, or says why it cannot
            os.mkdir(f"{folder}/{parent}")
    for key, data in objects.items():
        try:
            _write_new(f"{folder}/{key}", data)
        except OSError:
            _write_whole(f"{folder}/{key}", data, uuid.uuid4().hex)


def _write_new(path: str, data: bytes) -> None:
    """`open` would make three more system calls."""
    descriptor = os.open(path, _NEW_FILE, 0o666)
    try:
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
    finally:
        os.close(descriptor)


def _write_whole(path: str, data: bytes, unique: str) -> None:
    folder, name = os.path.split(path)
    partial = Path(folder, f"{name[:40]}.{unique}.partial")  # a long name leaves no room for more
    try:
        for attempts_left in (2, 1, 0):
            try:
                partial.write_bytes(data)
                return _replace(partial, path)
            except FileNotFoundError:  # another run has swept the file away, or its empty folder
                if not attempts_left:
                    raise
                partial.parent.mkdir(parents=True, exist_ok=True)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def _replace(partial: Path, path: str) -> None:
    """Windows refuses while another process reads the target, as runs do with each other's records."""
    for _ in range(_REFUSALS_ON_WINDOWS if os.name == "nt" else 0):
        with suppress(PermissionError):
            return os.replace(partial, path)
        time.sleep(0.02)
    return os.replace(partial, path)
