"""A store that someone has zipped whole. It is read where it lies, and never written."""

import os
import posixpath
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from modeseek.core.errors import StoreError, some
from modeseek.core.locations import is_remote, open_file
from modeseek.store.folder import Folder, Span

_NAME_IS_UTF8 = 0x800


class _Listing(NamedTuple):
    """An open zip. Paths start at the store's root, wherever in the zip that is."""

    archive: zipfile.ZipFile
    files: dict[str, zipfile.ZipInfo]
    folders: dict[str, dict[str, bool]]  # the entries of each


class ZippedFolder(Folder):
    """The folder `path` of the store in the file `archive`, which had this `stamp` when the store was opened."""

    def __init__(self, archive: str, stamp: str, path: str = "") -> None:
        super().__init__(f"{archive}/{path}" if path else archive)
        self._archive = archive
        self._stamp = stamp
        self._path = path

    def __truediv__(self, key: str) -> "ZippedFolder":
        return ZippedFolder(self._archive, self._stamp, posixpath.join(self._path, key)) if key else self

    @contextmanager
    def _opened(self) -> Iterator[_Listing]:
        with self._doing("read"):
            try:
                yield _listing(self._archive, self._stamp, os.getpid())
            except (zipfile.BadZipFile, RuntimeError) as error:  # also a password, or a rare kind of compression
                raise StoreError(f"{self._archive} cannot be read as a zipped store: {error}. Unzip it.") from error

    def get(self, key: str) -> bytes | None:
        with self._opened() as listing:
            entry = listing.files.get(posixpath.join(self._path, key))
            with suppress(zipfile.BadZipFile, zlib.error, EOFError):
                return listing.archive.read(entry) if entry else None
        return b""  # which every reader takes for a damaged object

    def get_end(self, key: str, size: int) -> bytes | None:
        data = self.get(key)
        return data and data[-size:]

    def get_spans(self, key: str, spans: Sequence[Span]) -> list[bytes] | None:
        data = self.get(key)  # a deflated file can only be read from its start
        return None if data is None else [data[start:stop] for start, stop in spans]

    def entries(self) -> dict[str, bool]:
        with self._opened() as listing:
            return dict(sorted(listing.folders.get(self._path, {}).items()))

    def require_writable(self) -> None:
        raise StoreError(f"{self._archive} is a zipped store, which can only be read. Unzip it, and name the folder.")


def folder_at(location: str) -> Folder:
    """The folder at a location, or the one inside it if it is a zip."""
    if is_remote(location):
        may_be_zip = location.lower().endswith(".zip")  # other names are spared a request
    else:
        may_be_zip = os.path.isfile(location) and (location.lower().endswith(".zip") or zipfile.is_zipfile(location))
    stamp = Folder(location).file_stamp() if may_be_zip else None
    return ZippedFolder(location, stamp) if stamp else Folder(location)


@lru_cache(maxsize=4)
def _listing(location: str, stamp: str, process: int) -> _Listing:
    """Open a zip once for each version of it, and each process: a forked one must not share the file's position."""
    archive = zipfile.ZipFile(open_file(location))
    entries = {_path_of(entry): entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))}
    root = _root_among([path for path in entries if "__MACOSX/" not in path], location)
    files = {path.removeprefix(root): entry for path, entry in entries.items() if path.startswith(root)}
    folders: dict[str, dict[str, bool]] = defaultdict(dict)
    for path in files:
        parts = path.split("/")
        for depth, name in enumerate(parts):
            folders["/".join(parts[:depth])][name] = depth < len(parts) - 1
    return _Listing(archive, files, folders)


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
