"""The JIT defaults of every kernel, and a compile cache that many workers can share.

numba's own cache misses edits to a callee in another file, fails at import when no folder is
writable, and has an index that racing workers can mix up. This one has no index: a file's name is
the digest of everything its code depends on, so every writer of one name writes equivalent code.
"""

import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numpy.typing import NDArray

Array = NDArray[Any]


def cache_folder() -> Path:
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir(), "modeseek")


def plain(array: Any, dtype: Any) -> Array:
    """Contiguous and writable. numba compiles a kernel again for any other kind of array."""
    return np.require(array, dtype, ["C", "W"])


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile an entry point: serial, without the GIL, cached on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(_named_in_full(function))
    compiled._cache = _DigestCache(function)
    return compiled


def pixel_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an entry point that allocates nothing, which spares its views reference counting.

    Its wrapper allocates instead. numpy asks for huge pages, which fault far less often.
    """
    return kernel(function, _nrt=False)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a step of a kernel. It cannot allocate, which spares it reference counting."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(error_model="numpy", **options)(_named_in_full(function))


def _named_in_full(function: Callable[..., Any]) -> Callable[..., Any]:
    """numba tells closures apart by a counter, which repeats in the other processes that fill the cache."""
    constants = (cell.cell_contents for cell in function.__closure__ or ())
    function.__qualname__ += "".join(f"_{getattr(constant, '__qualname__', constant)}" for constant in constants)
    return function


@cache
def _source_digest(module: str) -> str:
    """Digest of an engine module and of the engine modules that it imports."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from modeseek\.engine\.(\w+) import", source, re.MULTILINE)
    return _digest([source, *map(_source_digest, imported)])


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


def _module_folder(module: str) -> Path:
    compiler = sys.version, numba.__version__, numba.config.BOUNDSCHECK
    return cache_folder() / f"{module}-{_digest([_source_digest(module), compiler])}"


def is_compiled() -> bool:
    """Whether an image was segmented with this cache before. Regions are measured last."""
    return os.path.isdir(_module_folder("regions"))


class _DigestCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        identity = function.__qualname__, str(signature), codegen.magic_tuple()  # the last names the processor
        return _module_folder(function.__module__.rpartition(".")[2]) / _digest(identity)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            saved = pickle.loads(self._path(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return CompileResult._rebuild(context, *saved)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path = self._path(signature, compiled.codegen)
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # with nowhere to write, each process compiles for itself
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(serialize.dumps(compiled._reduce()))
            os.replace(partial, path)
