"""A cache of compiled kernels that many workers can share.

numba's own cache misses edits to a callee in another file, fails at import when no folder is
writable, and has an index that racing workers can mix up. This one has no index: a file's path is
the digest of everything its code depends on, so every writer of one path writes equivalent code.

    <cache folder>/modeseek/
        engine-<digest of the engine's source, the versions of Python and numba, and bounds checking>/
            <digest of a kernel's name, its argument types and the processor>     checksum, then pickled code
            <the same>.<random>                                                   a file still being written

Any edit to the engine therefore starts a new folder. Folders that go unused for 30 days are deleted.
"""

import hashlib
import os
import pickle
import re
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

_KEPT_SECONDS = 30 * 24 * 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The names that we write. Nothing else is ever deleted.
_FOLDER_NAME = re.compile(r"\w+-[0-9a-f]{32}")
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{32})?")


def _digest(identity: object) -> str:
    """Hash the `repr` of a value to 32 hexadecimal digits."""
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


def _source_digest() -> str:
    """Digest the text of every engine module, since a kernel holds the code of all that it calls."""
    root = Path(__file__).parents[1]
    # An editor's lock file, such as .#filter.py, is no module and may be a broken link.
    modules = [path for path in root.rglob("*.py") if path.stem.isidentifier()]
    return _digest(sorted(hashlib.sha256(path.read_bytes()).digest() for path in modules))


# Taken at import, so that an edit during a session does not file the old code under the new digest.
_SOURCE_DIGEST = _source_digest()


def engine_folder() -> Path:
    """Return the folder for the kernels of this version of the engine, under this compiler."""
    compiler = sys.version, numba.__version__, numba.config.BOUNDSCHECK
    root = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir(), "modeseek")
    return root / f"engine-{_digest([_SOURCE_DIGEST, compiler])}"


class DigestCache(NullCache):
    """The compiled forms of one kernel. Each file is a checksum, followed by the pickled code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, codegen: Any) -> Path:
        """Name the file for these argument types on this processor."""
        processor = codegen.magic_tuple()
        identity = self._function.__module__, self._function.__qualname__, str(signature), processor
        return engine_folder() / _digest(identity)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a kernel. On None, numba compiles it and saves it over whatever was there."""
        context.refresh()
        path = self._path(signature, context.codegen())
        _note_use_and_prune(path.parent)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        checksum = entry[:_CHECKSUM_BYTES]
        code = entry[_CHECKSUM_BYTES:]
        # Damaged machine code would load, and then kill the process or give wrong results.
        if checksum != _checksum(path, code):
            return None
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Save a kernel. It is written under another name and then renamed, so no reader sees half of it."""
        path = self._path(signature, compiled.codegen)
        code = serialize.dumps(compiled._reduce())
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # with nowhere to write, each process compiles for itself
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(_checksum(path, code) + code)
                os.replace(partial, path)
            finally:
                partial.unlink(missing_ok=True)


def _checksum(path: Path, code: bytes) -> bytes:
    """Hash the code together with its file's name, so that one kernel's file cannot pass for another's."""
    return hashlib.sha256(path.name.encode() + code).digest()


@cache
def _note_use_and_prune(in_use: Path) -> None:
    """Once in each process, date the folder in use, and delete those that nobody has used for long."""
    with suppress(OSError):
        os.utime(in_use)
    with suppress(OSError):
        for folder in in_use.parent.iterdir():
            if folder != in_use:
                _delete_if_unused(folder)


def _delete_if_unused(folder: Path) -> None:
    """Delete a folder that is old and holds only our files.

    A process that still wants the folder loses only time: it compiles again.
    """
    with suppress(OSError):  # another process may be deleting it too
        if not _FOLDER_NAME.fullmatch(folder.name) or folder.is_symlink():
            return
        if time.time() - folder.stat().st_mtime < _KEPT_SECONDS:
            return
        entries = list(folder.iterdir())
        if not all(_ENTRY_NAME.fullmatch(entry.name) for entry in entries):
            return
        for entry in entries:
            entry.unlink()
        folder.rmdir()
