"""The engine makes and drops many arrays. If glibc hands each back to the system, a job takes half as long again."""

import ctypes
import os
import platform
from functools import cache

import numpy as np

# For the workers that we start, in which even a tile's arrays are reused.
ENVIRONMENT = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**29)}

_DASK_TRIM_THRESHOLD = "65536"
# The numbers of two parameters of mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# Unaided, glibc reuses freed blocks of up to this size, and keeps up to twice as much.
_MOST_REUSED_BYTES = 2**25


@cache
def encourage_reuse() -> None:
    """Let glibc reuse freed arrays in a program that is not ours, without changing any of its settings.

    glibc raises its thresholds to the size of the largest block that was freed, unless the program has set them. So
    this frees one block, just within the limit. It is never touched, and so takes no memory on any system.
    """
    np.empty(_MOST_REUSED_BYTES - 2**17, np.uint8)


@cache
def undo_eager_trimming() -> None:
    """Let glibc reuse freed arrays in a worker that Dask's nanny started.

    The nanny sets a threshold of 64 kB, above which freed memory goes back to the system. This sets the highest
    thresholds that glibc would choose unaided. It does nothing if the user has set another threshold.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == _DASK_TRIM_THRESHOLD and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _MOST_REUSED_BYTES)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2 * _MOST_REUSED_BYTES)
