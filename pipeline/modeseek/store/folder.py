"""Whole objects under one location: the only operations that the commit protocol needs."""

import errno
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from modeseek.core.errors import ModeseekError, StoreError
from modeseek.core.locations import filesystem, is_remote, listed_location

# The name of an object while it is being written.
PARTIAL = re.compile(r".+\.[0-9a-f]{32}\.partial")
_NOT_THERE = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ}
_ABOUT_ONE_PATH = _NOT_THERE - {errno.ENOENT} | {errno.EEXIST, errno.EACCES, errno.EPERM}
_REFUSALS_ON_WINDOWS = 100


class PathError(StoreError):
    """The storage works, but not at this path: its name does not suit the disk, or something is in the way."""


@contextmanager
def _if_there() -> Iterator[None]:
    """Pass over the errors that only say that a path has no such object."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NOT_THERE and not isinstance(error, FileNotFoundError):
            raise


class Folder:
    """Any failure of the storage is a StoreError."""

    def __init__(self, location: str) -> None:
        self.location = location

    def __truediv__(self, key: str) -> "Folder":
        return Folder(f"{self.location}/{key}" if key else self.location)

    @contextmanager
    def _doing(self, verb: str) -> Iterator[Any]:
        try:
            yield filesystem(self.location)
        except ModeseekError:
            raise
        except Exception as error:  # S3 clients raise many kinds
            problem = f"{self.location}: cannot {verb} the store: {getattr(error, 'strerror', None) or error}."
            if not is_remote(self.location) and getattr(error, "errno", None) in _ABOUT_ONE_PATH:
                raise PathError(
                    f"{problem} Check the permissions, that no file is in the way, and that the disk allows this name."
                ) from error
            raise StoreError(
                f"{problem} Check the free space, the permissions and the connection, then run the same command again."
            ) from error

    def get(self, key: str) -> bytes | None:
        path = f"{self.location}/{key}"
        with self._doing("read") as fs:
            if is_remote(path):
                with suppress(FileNotFoundError):
                    return fs.cat_file(path)
            else:
                with _if_there():
                    return Path(path).read_bytes()
        return None

    def metadata(self) -> dict[str, Any] | None:
        """The zarr.json here; None if there is none, or it is damaged."""
        return parse_metadata(self.get("zarr.json"))

    def attributes(self) -> dict[str, Any] | None:
        """The attributes of the Zarr group here; None if there is none, or it is damaged."""
        metadata = self.metadata()
        return None if metadata is None else metadata["attributes"]

    def put(self, objects: Mapping[str, bytes]) -> None:
        """Write objects, in any order. Each appears whole or not at all."""
        with self._doing("write to") as fs:
            if is_remote(self.location):
                fs.pipe({f"{self.location}/{key}": data for key, data in objects.items()})
                return
            for parent in {os.path.dirname(key) for key in objects}:
                os.makedirs(f"{self.location}/{parent}", exist_ok=True)
            unique = uuid.uuid4().hex
            for key, data in objects.items():
                _write_whole(f"{self.location}/{key}", data, unique)

    def sweep(self) -> None:
        """Delete the temporary files that killed writers left. Zarr would warn of them."""
        if is_remote(self.location):
            return
        with self._doing("write to"):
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
        with self._doing("write to") as fs, suppress(FileNotFoundError):
            if is_remote(path):
                fs.rm_file(path)
            else:
                os.unlink(path)

    def remove_tree(self) -> None:
        """Delete everything here. Only for a folder whose name is a digest or an id of our own making."""
        with self._doing("write to") as fs:
            if is_remote(self.location):
                for found in fs.find(self.location):  # fs.rm would read brackets in a name as a pattern
                    fs.rm_file(found)
            else:
                # Another run may be deleting the same files, or a late task adding one. What is left does no harm.
                shutil.rmtree(self.location, ignore_errors=True)

    def remove_if_empty(self) -> None:
        if not is_remote(self.location):  # object storage has no empty folders
            with suppress(OSError):
                os.rmdir(self.location)


def parse_metadata(data: bytes | None) -> dict[str, Any] | None:
    """The content of a zarr.json, with a dict of attributes; None if it is not that."""
    try:
        metadata = json.loads(data or b"")
        return metadata | {"attributes": dict(metadata.get("attributes", {}))}
    except (ValueError, TypeError, AttributeError):
        return None


def _write_whole(path: str, data: bytes, unique: str) -> None:
    partial = Path(f"{path}.{unique}.partial")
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
