"""Working memory that begins with a cache line. numpy's may not, and then each vector straddles two lines."""

import ctypes
import math
from typing import Any

import numpy as np

from modeseek.core.arrays import Array

_CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(room.data))  # `room.ctypes.data` is several times slower
    return np.ndarray(shape, dtype, room, -address % _CACHE_LINE)
