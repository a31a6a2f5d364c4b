"""Read parts and overviews of rasters that may be far larger than memory.

This does not use Dask arrays. They would be computed by whichever scheduler is the default, which may be a distant
cluster, and a threaded one would hold a block for each core. A loop holds one block, and also works inside a task.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape, Window
from modeseek.core.errors import SettingsError

WHOLE: Window = ()
BLOCK = 2048
_BLOCK_OF_VOLUMES = 128

# Gives the values (..., y, x) in a window.
WindowReader = Callable[[Window], Array]
Position = tuple[int, ...]  # an index along each dim of a stack


def overview_window(shape: Shape, longest_side: int) -> Window:
    """Take every n-th pixel, so that neither side is longer than `longest_side`."""
    step = -(-max(shape) // longest_side)  # rounded up
    return (slice(None, None, step),) * len(shape)


def read_window(read: WindowReader, shape: Shape, window: Window) -> Array:
    """Read a window whose slices may have steps. `read` never sees a step: it is given a block at a time instead."""
    window = window or Box.of(shape).window
    if len(window) != len(shape):
        raise SettingsError(f"The window {window} needs one slice for each axis of an image of the shape {shape}.")
    spans = [range(size)[part] for size, part in zip(shape, window, strict=True)]
    if not all(span and span.step > 0 for span in spans):
        size = " x ".join(map(str, shape))
        raise SettingsError(f"The window {window} has no pixel, in order, of an image of {size}.")
    if all(span.step == 1 for span in spans):
        return read(tuple(slice(span.start, span.stop) for span in spans))
    steps: Window = tuple(slice(None, None, span.step) for span in spans)

    def thinned(*chosen: Array) -> Any:
        """Give the blocks along the axes that are still open, in the nested lists of `np.block`."""
        if len(chosen) < len(spans):
            return [thinned(*chosen, places) for places in _by_block(spans[len(chosen)], block_side(shape))]
        block = read(tuple(slice(places[0], places[-1] + 1) for places in chosen))
        return block[..., *steps].copy()  # a view would keep the whole block alive

    return np.block(thinned())


def block_side(shape: Shape) -> int:
    """The side of the blocks in which an image is read, so that memory holds little of it at a time."""
    return BLOCK if len(shape) == 2 else _BLOCK_OF_VOLUMES


def blocks_of(shape: Shape) -> list[Box]:
    return Box.of(shape).tiles(block_side(shape))


def dims_of(shape: Shape) -> tuple[str, ...]:
    return ("z", "y", "x")[-len(shape) :]


def read_with_ring(labels: WindowReader, box: Box, shape: Shape) -> Array:
    """Read the labels of a box and of one pixel around it, which is 0 beyond the image."""
    covered = box.grown(1, shape)
    ring = box.grown(1)
    ringed = np.zeros(ring.shape, np.uint32)
    ringed[covered.within(ring).window] = labels(covered.window)
    return ringed


def beside(ringed: Array, step: ArrayLike = 0) -> Array:
    """For each pixel within the ring, give the label that lies a step away. A step is -1, 0 or 1 along each axis."""
    within_ring = Box.of(ringed.shape).grown(-1)
    return ringed[Box.at(np.add(within_ring.start, step).tolist(), within_ring.shape).window]


def labels_in(read: WindowReader, shape: Shape) -> Array:
    """List the labels of an image in order, without 0."""
    found = np.unique(np.concatenate([np.unique(read(box.window)) for box in blocks_of(shape)]))
    return found[found > 0]


def _by_block(positions: range, side: int) -> list[Array]:
    """Split ascending positions wherever they cross into another block."""
    listed = np.array(positions)
    return np.split(listed, np.flatnonzero(np.diff(listed // side)) + 1)


class LazyArray:
    """An array that napari or Dask can slice. Indexing it reads nothing; `np.asarray` reads."""

    def __init__(
        self, read: Callable[[Position, Window], Array | None], shape: Shape, dtype: DTypeLike, n_stack_axes: int = 0
    ) -> None:
        """`read` gets an index along each of the first `n_stack_axes`, and a window of the others. Its None is 0."""
        self._read = read
        self._n_stack_axes = n_stack_axes
        self.dtype = np.dtype(dtype)
        self._take(list(map(range, shape)))

    def _take(self, axes: list[int | range]) -> None:
        """`axes` has what is taken along each axis of the whole: a range, or an integer if the axis is dropped."""
        self._axes = axes
        self.shape = tuple(len(axis) for axis in axes if isinstance(axis, range))
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)

    def __getitem__(self, key: Any) -> Self:
        keys = iter(key if isinstance(key, tuple) else [key])
        part = copy.copy(self)
        part._take([axis[next(keys, slice(None))] if isinstance(axis, range) else axis for axis in self._axes])
        return part

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        spans = [axis if isinstance(axis, range) else range(axis, axis + 1) for axis in self._axes]
        values = np.zeros([len(span) for span in spans], dtype or self.dtype)
        stack, others = spans[: self._n_stack_axes], spans[self._n_stack_axes :]
        if values.size:
            window = tuple(slice(span[0], span[-1] + 1) for span in others)
            steps = tuple(slice(None, None, span.step) for span in others)
            for index in np.ndindex(*map(len, stack)):
                position = tuple(span[place] for span, place in zip(stack, index, strict=True))
                if (found := self._read(position, window)) is not None:
                    values[index] = found[steps]
        return values.reshape(self.shape)
