"""Stored samples that are not yet intensities or RGB: palettes, inks, Lab and inverted grey."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from modeseek.sources.formats.series import Conversion


def palette(colors: NDArray[Any]) -> Conversion:
    """Look indices up in `colors` (3, n). A palette of greys gives one channel."""
    table = colors[:1] if (colors == colors[0]).all() else colors
    return Conversion(lambda indices: table.take(indices[0], axis=1, mode="clip"), len(table))


def grey_levels(bits: int, n_channels: int, *, inverted: bool) -> Conversion:
    """Make white the high end. One bit becomes 0 and 255."""

    def apply(values: NDArray[Any]) -> NDArray[Any]:
        if bits == 1:
            return (values != inverted).astype(np.uint8) * np.uint8(255)
        if values.dtype.kind == "u":
            return 2**bits - 1 - values
        return -values if values.dtype.kind == "f" else ~values

    return Conversion(apply, n_channels)


def _inks_to_rgb(inks: NDArray[Any]) -> NDArray[Any]:
    full = 1 if inks.dtype.kind == "f" else np.iinfo(inks.dtype).max
    rgb = (full - inks[:3]) * (1 - inks[3] / full)
    return (rgb if inks.dtype.kind == "f" else np.rint(rgb)).astype(inks.dtype)


CMYK = Conversion(_inks_to_rgb, 3)


def by_pillow(mode: str, flip_sign: bool = False) -> Conversion:
    """Convert "LAB" or "YCbCr" at 8 bits. `flip_sign` is for Lab whose a and b are offset, not signed."""

    def apply(values: NDArray[Any]) -> NDArray[Any]:
        surplus_bits = 8 * (values.itemsize - 1)
        samples = (values[:3] >> surplus_bits).astype(np.uint8)
        if flip_sign:
            samples[1:] ^= 128
        _, height, width = samples.shape
        image = Image.frombytes(mode, (width, height), np.moveaxis(samples, 0, 2).tobytes())
        return np.moveaxis(np.asarray(image.convert("RGB")), 2, 0)

    return Conversion(apply, 3)
