"""From the stored samples of a DICOM frame to the values that they stand for.

This module is also a decoding plug-in of pydicom, which by itself reads neither lossless JPEG, the usual compression
of archives, nor JPEG-LS or JPEG of 12 bits. imagecodecs, which modeseek has anyway, reads them.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from modeseek.core.errors import InputError
from modeseek.core.locations import open_file, printable
from modeseek.sources.formats import photometric
from modeseek.sources.formats.medical.dicom_files import Frame
from modeseek.sources.formats.series import with_gaps

_PALETTE = "PALETTE COLOR"
_JPEG_LS = ("1.2.840.10008.1.2.4.80", "1.2.840.10008.1.2.4.81")
_JPEG = ("1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70")
# pydicom asks a plug-in for this and for `is_available`.
DECODER_DEPENDENCIES = dict.fromkeys(_JPEG + _JPEG_LS, ("imagecodecs",))


def is_available(transfer_syntax: str) -> bool:
    return transfer_syntax in DECODER_DEPENDENCIES


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    """Give the samples as they were stored. pydicom converts colours."""
    if runner.transfer_syntax in _JPEG_LS:
        samples = imagecodecs.jpegls_decode(encoded)
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else None  # the same on both sides converts nothing
        samples = imagecodecs.jpeg8_decode(encoded, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    samples = samples.astype(runner.pixel_dtype)
    unused_bits = 8 * samples.itemsize - runner.bits_stored
    return (samples << unused_bits >> unused_bits).tobytes()  # JPEG knows no sign, so this extends it


@cache
def _add_plugin() -> None:
    from pydicom.pixels import get_decoder

    for transfer_syntax in DECODER_DEPENDENCIES:
        with suppress(ValueError):  # another thread was first
            get_decoder(transfer_syntax).add_plugin("modeseek", (__name__, "decode_frame"))


def _dataset(location: str) -> Any:
    from pydicom import dcmread

    with open_file(location) as handle:
        return dcmread(handle)


class Pixels:
    """Reads the frames of one stack, all as one type."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        _add_plugin()
        self._dataset = lru_cache(maxsize=1)(_dataset)  # a file of many frames is parsed once
        layout = frames[0].layout
        self.is_rgb = layout.n_samples == 3 or layout.photometric == _PALETTE
        self._is_rescaled = not self.is_rgb and any(frame.is_rescaled for frame in frames)
        self.dtype = np.result_type(layout.dtype, np.float32) if self._is_rescaled else layout.dtype
        has_unused_bits = layout.bits < 8 * layout.dtype.itemsize
        self.full_scale = 2**layout.bits - 1 if layout.n_samples == 3 and has_unused_bits else None
        if layout.photometric == _PALETTE:
            self.dtype = self._decoded(frames[0]).dtype

    def read(self, frame: Frame) -> NDArray[Any]:
        """Give (y, x), or (y, x, 3) for colour. The padding around a scanner's field of view is masked."""
        try:
            return self._decoded(frame).astype(self.dtype, copy=False)
        except (AttributeError, ValueError, RuntimeError, NotImplementedError) as error:
            said = f"{type(error).__name__}: {' '.join(str(error).split())}"
            raise InputError(
                f"the pixels of {printable(frame.location)} cannot be decoded ({said}). "
                "Copy the file again if it is cut short, or else export it without compression."
            ) from error

    def _decoded(self, frame: Frame) -> NDArray[Any]:
        from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

        dataset = self._dataset(frame.location)
        stored = pixel_array(dataset, index=frame.number)
        if frame.layout.photometric == _PALETTE:
            return apply_color_lut(stored, dataset)[..., :3]
        if self.is_rgb:
            return stored
        values = stored
        if frame.layout.photometric == "MONOCHROME1":
            values = photometric.grey_levels(frame.layout.bits, 1, inverted=True).apply(values)
        if frame.has_table:
            values = apply_modality_lut(values, dataset)
        elif self._is_rescaled:
            values = values.astype(np.float64) * frame.slope + frame.intercept
        return with_gaps(values, _is_padding(stored, dataset))


def _is_padding(stored: NDArray[Any], dataset: Any) -> NDArray[np.bool_] | bool:
    limits = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not isinstance(limits[0], int):
        return False
    # Writers often give a negative value as an unsigned one, which the cast undoes.
    ends = np.array([limit for limit in limits if isinstance(limit, int)]).astype(stored.dtype)
    return (stored >= ends.min()) & (stored <= ends.max())
