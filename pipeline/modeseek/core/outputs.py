"""Files that we write for users: never over theirs unasked, and never half."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from modeseek.core.errors import SettingsError, some
from modeseek.core.locations import Place, is_remote, locate


def local_path(place: Place) -> Path:
    if is_remote(location := locate(place)):
        raise SettingsError(f"{location}: only stores are written to object storage. Name a local path.")
    return Path(location)


def require_free(paths: Iterable[Path], overwrite: bool) -> None:
    if not overwrite and (taken := [path for path in paths if os.path.lexists(path)]):
        raise SettingsError(f"{some(taken, 3)} would be overwritten. Choose another place, or give --overwrite.")


def require_writable(path: Path) -> None:
    """Refuse, before long work, a file that could not be written after it."""
    folder = next(parent for parent in path.parents if parent.exists()) if path.parents else path
    if path.is_dir():
        raise SettingsError(f"{path} is a folder. Name a file.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SettingsError(f"{path} cannot be written, since {folder} is no writable folder. Choose another place.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write a file or a folder to, which then takes the place of `path`."""
    with writing_to(path), scratch_in(path.parent) as scratch:
        written = scratch / path.name
        yield written
        put(written, path)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn the system's errors into one that names the place."""
    try:
        yield
    except OSError as error:
        raise SettingsError(f"{path} cannot be written: {error.strerror or error}. Choose another place.") from error


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Give a hidden folder for unfinished files, and remove it after."""
    # Not tempfile's: on Windows, a file from its private folders stays closed to other users once it is moved.
    scratch = folder / f".partial-{uuid.uuid4().hex[:8]}"
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)  # after a failure, a worker may still be writing there


def put(written: Path, path: Path) -> None:
    """Move a finished file or folder from its scratch folder to `path`. A folder that was there goes to scratch."""
    if written.is_dir() and path.is_dir():
        path.rename(written.with_name(f"old-{uuid.uuid4().hex}"))
    written.replace(path)
