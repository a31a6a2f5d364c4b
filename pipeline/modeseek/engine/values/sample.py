"""A sample of an image's values, the same whole or by tiles."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Frame
from modeseek.core.picture import Picture
from modeseek.engine.compiler.jit import plain

# Percentiles and noise are exact up to this many pixels, and come from an even sample beyond.
SAMPLE_PIXELS = 2**21
# This many of the most extreme values at each end are exact at any size.
N_EXTREMES = 9
_LONGEST_STRETCH = 512


class ValueSample(NamedTuple):
    """What the scale is chosen from. Samples of tiles, or of images, pool into one."""

    smallest: Array  # (c, N_EXTREMES) over all valid pixels, ascending; +inf where there are too few
    largest: Array  # likewise, descending; -inf where there are too few
    whole_numbers: bool
    blocks: Array  # (c, 2, 2, n): squares of four neighbours
    valid: Array  # (2, 2, n)

    @property
    def minimum(self) -> Array:
        return self.smallest[:, 0]

    @property
    def maximum(self) -> Array:
        return self.largest[:, 0]

    @classmethod
    def of_squares(cls, blocks: Array, valid: Array) -> Self:
        """Make a sample of floats whose extremes are those of its own squares."""
        present = blocks[:, valid]
        return cls(_extremes(present, largest=False), _extremes(present, largest=True), False, blocks, valid)

    @classmethod
    def pooled(cls, samples: Sequence["ValueSample"]) -> Self:
        smallest = np.sort(np.hstack([sample.smallest for sample in samples]))
        largest = np.sort(np.hstack([sample.largest for sample in samples]))[:, ::-1]
        return cls(
            smallest[:, :N_EXTREMES].copy(),
            largest[:, :N_EXTREMES].copy(),
            all(sample.whole_numbers for sample in samples),
            np.concatenate([sample.blocks for sample in samples], axis=-1),
            np.concatenate([sample.valid for sample in samples], axis=-1),
        )

    def taken(self, squares: Array) -> Self:
        return self._replace(blocks=self.blocks.take(squares, axis=-1), valid=self.valid.take(squares, axis=-1))


def as_floats(values: Array) -> Array:
    """The narrowest floats that hold the values, so that kernels compile for two types only."""
    return plain(values, np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


def sample_spacing(shape: Sequence[int]) -> int:
    """Every how many rows and columns a square is taken from an image (c, ...). Many channels get fewer."""
    wanted = min(SAMPLE_PIXELS, 16 * SAMPLE_PIXELS // shape[0])
    return max(2, math.ceil(2 * math.sqrt(math.prod(shape[1:]) / wanted)))


def sample_box(values: Array, valid: Array, spacing: int, frame: Frame, covered: Box) -> tuple[ValueSample, Array]:
    """Take the extremes of a box of an image, and squares of four pixels on the image's lattice.

    `values` (c, ...) and `valid` are of the box `covered`, which has at least one more row and column.
    A volume has squares in each of its slices.
    Also returns a number for each square, by which those of all boxes sort into raster order.
    """
    box, shape = frame
    own = box.within(covered).window
    present = values[:, *own].reshape(len(values), -1) if valid[own].all() else values[:, *own][:, valid[own]]
    steps = [1] * (valid.ndim - 2) + [spacing] * 2
    corners = [
        np.arange(start + -start % step, stop, step) for (start, stop), step in zip(box.spans, steps, strict=True)
    ]
    rows, columns = corners[-2:]
    blocks = np.zeros((len(values), 2, 2, *map(len, corners)), values.dtype)
    blocks_valid = np.zeros(blocks.shape[1:], bool)
    for y, x in np.ndindex(2, 2) if blocks.size else ():
        down = slice(rows[0] - covered.start[-2] + y, rows[-1] - covered.start[-2] + y + 1, spacing)
        across = slice(columns[0] - covered.start[-1] + x, columns[-1] - covered.start[-1] + x + 1, spacing)
        part = (*own[:-2], down, across)
        filled = Box.of(valid[part].shape).window  # the last squares may reach beyond the image
        blocks[:, y, x, *filled] = values[:, *part]
        blocks_valid[y, x, *filled] = valid[part]
    sample = ValueSample(
        _extremes(present, largest=False),
        _extremes(present, largest=True),
        values.dtype.kind != "f" or bool((present == np.rint(present)).all()),
        blocks.reshape(len(values), 2, 2, -1),
        blocks_valid.reshape(2, 2, -1),
    )
    return sample, np.ravel_multi_index(np.ix_(*corners), shape).ravel()


def _extremes(present: Array, *, largest: bool) -> Array:
    """Find the N_EXTREMES largest or smallest values of each row of (c, n), the most extreme first."""
    found = np.full((len(present), N_EXTREMES), -np.inf if largest else np.inf)
    if not present.size:
        return found
    direction = -1 if largest else 1
    stretch = min(math.isqrt(present.shape[1]), _LONGEST_STRETCH)
    starts = np.arange(0, present.shape[1], stretch)
    peaks = (np.maximum if largest else np.minimum).reduceat(present, starts, axis=1)
    for channel, values in enumerate(present):
        # The k most extreme values lie in the k stretches with the most extreme peaks, so only those are sorted.
        best_starts = starts[peaks[channel].argsort()[::direction][:N_EXTREMES]].tolist()
        candidates = np.concatenate([values[start : start + stretch] for start in best_starts])
        extremes = np.sort(candidates.astype(np.float64))[::direction][:N_EXTREMES]
        found[channel, : extremes.size] = extremes
    return found


def is_grey_as_color(picture: Picture, sample: ValueSample) -> bool:
    """Tell whether three channels are segmented and they are equal, as in a grey picture that was saved as RGB."""
    if len(picture.channels) != 3:
        return False
    red, green, blue = (sample.blocks[channel][sample.valid] for channel in picture.channels)
    return bool((red == green).all() and (red == blue).all())


def segmented_names(picture: Picture) -> list[str] | None:
    names = picture.facts.channel_names
    return [names[channel] for channel in picture.channels] if names else None
