"""Whole objects under one location: the only operations that the commit protocol needs."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from modeseek.errors import ModeseekError, StoreError
from modeseek.locations import filesystem, is_remote

PARTIAL = ".partial"


class Folder:
    """Any failure of the storage is a StoreError, so that it is never blamed on an image."""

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
            raise StoreError(
                f"{self.location}: cannot {verb} the store: {getattr(error, 'strerror', None) or error}. "
                "Check the free space, the permissions and the connection, then run the same command again."
            ) from error

    def get(self, key: str) -> bytes | None:
        with self._doing("read") as fs, suppress(FileNotFoundError, NotADirectoryError):
            path = f"{self.location}/{key}"
            return fs.cat_file(path) if is_remote(path) else Path(path).read_bytes()
        return None

    def attributes(self) -> dict[str, Any] | None:
        """The attributes of the Zarr group here; None if there is none, or it is cut short."""
        try:
            return dict(json.loads(self.get("zarr.json") or b"")["attributes"])
        except (ValueError, KeyError, TypeError):
            return None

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
        if not is_remote(self.location):
            with self._doing("write to"):
                for partial in Path(self.location).rglob(f"*{PARTIAL}"):
                    partial.unlink(missing_ok=True)

    def names(self) -> list[str]:
        """What lies directly inside; nothing if the folder does not exist."""
        with self._doing("list") as fs, suppress(FileNotFoundError):
            if not is_remote(self.location):
                return sorted(os.listdir(self.location))
            paths = [f"s3://{path}".rstrip("/") for path in fs.ls(self.location, detail=False)]
            return sorted(path.rpartition("/")[2] for path in paths if path != self.location)
        return []

    def remove(self, key: str) -> None:
        """Delete an object, or all under a prefix, if it is there."""
        path = f"{self.location}/{key}"
        with self._doing("write to") as fs, suppress(FileNotFoundError):
            if not is_remote(path):
                # fs.rm would read brackets in a name as a pattern.
                shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)
                return
            for found in fs.find(path):
                fs.rm_file(found)


def _write_whole(path: str, data: bytes, unique: str) -> None:
    partial = Path(f"{path}.{unique}{PARTIAL}")
    try:
        for attempts_left in (2, 1, 0):
            partial.write_bytes(data)
            try:
                return os.replace(partial, path)
            except FileNotFoundError:  # another run has swept it away
                if not attempts_left:
                    raise
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
