"""Read parts and overviews of rasters that may be far larger than memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modeseek.core.boxes import Window
from modeseek.core.errors import SettingsError

WHOLE: Window = (slice(None), slice(None))
BLOCK = 2048


def overview_window(shape: tuple[int, int], longest_side: int) -> Window:
    """Every n-th pixel, so that neither side is longer than that."""
    return (slice(None, None, -(-max(shape) // longest_side)),) * 2


def read_window(read: Callable[[Window], NDArray[Any]], shape: tuple[int, int], window: Window) -> NDArray[Any]:
    """Read a window, whose slices may have steps, from `read`, which is given one block at a time."""
    rows, columns = (range(size)[part] for size, part in zip(shape, window, strict=True))
    if not (rows and columns) or min(rows.step, columns.step) < 0:
        raise SettingsError(f"The window {window} has no pixel, in order, of an image of {shape[0]} x {shape[1]}.")
    if rows.step == columns.step == 1:
        return read((slice(rows.start, rows.stop), slice(columns.start, columns.stop)))
    return np.block(
        [
            [
                read((slice(ys[0], ys[-1] + 1), slice(xs[0], xs[-1] + 1)))[..., :: rows.step, :: columns.step].copy()
                for xs in _by_block(columns)
            ]
            for ys in _by_block(rows)
        ]
    )


def _by_block(positions: range) -> list[NDArray[Any]]:
    return np.split(np.array(positions), np.flatnonzero(np.diff(np.array(positions) // BLOCK)) + 1)
