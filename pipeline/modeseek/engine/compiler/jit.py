"""The JIT defaults of every kernel, and working memory that begins with a cache line, as numpy's may not.

    decorator       called from      may allocate    cached on disk
    `kernel`        Python           yes             yes
    `pixel_kernel`  Python           no              yes
    `helper`        compiled code    no              as part of its callers, into which it is inlined

None checks bounds, and division by zero gives inf or NaN, as in numpy.

Kernels often cast an index to an unsigned type, as in `row[np.uint64(x)]`. That spares numba's test for a
negative index. Cast last: numba makes a float of the sum of a uint64 and a signed integer.
"""

import ctypes
import math
import os
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.cache import DigestCache, engine_folder

_CACHE_LINE = 64


def plain(array: Any, dtype: Any) -> Array:
    """Make an array contiguous, writable and of this dtype, by a copy only if it is not so already.

    numba compiles a kernel again for any other kind of array.
    """
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.writeable else array.copy()


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile an entry point: serial, without the GIL, cached on disk."""
    _add_closure_to_name(function)
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    compiled._cache = DigestCache(function)
    return compiled


def pixel_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an entry point that allocates nothing, which spares its views reference counting.

    Its wrapper allocates instead. numpy asks for huge pages, which fault far less often.
    """
    return kernel(function, _nrt=False)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a step of a kernel. It cannot allocate, which spares it reference counting."""
    _add_closure_to_name(function)
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, error_model="numpy", forceinline=True, **options)


def _add_closure_to_name(function: Callable[..., Any]) -> None:
    """Rename a function in place after the values that it closes over: `climb` for 5 axes becomes `climb_5`.

    The name identifies both the cached file and the symbol in the machine code. numba itself tells closures
    apart by a counter, which repeats in the other processes that fill the cache.
    """
    for cell in function.__closure__ or ():
        constant = cell.cell_contents
        name = getattr(constant, "__qualname__", constant)
        function.__qualname__ += f"_{name}"


def is_compiled() -> bool:
    """Tell whether this version of the engine has left any compiled code in the cache."""
    return os.path.isdir(engine_folder())


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(room.data))  # `room.ctypes.data` is several times slower
    return np.ndarray(shape, dtype, room, -address % _CACHE_LINE)
