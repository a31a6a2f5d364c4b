"""The JIT defaults of every kernel."""

import os
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.cache import DigestCache, engine_folder


def plain(array: Any, dtype: Any) -> Array:
    """Contiguous and writable. numba compiles a kernel again for any other kind of array."""
    return np.require(array, dtype, ["C", "W"])


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile an entry point: serial, without the GIL, cached on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(_named_in_full(function))
    compiled._cache = DigestCache(function)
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


def is_compiled() -> bool:
    """Whether this version of the engine has left any compiled code in the cache."""
    return os.path.isdir(engine_folder())
