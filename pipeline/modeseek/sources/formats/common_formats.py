"""PNG, JPEG, JPEG 2000, WebP and BMP, told apart by their content."""

from typing import IO, Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import BmpImagePlugin, Image, Jpeg2KImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from modeseek.core.errors import InputError
from modeseek.sources.formats.series import Selection, Series

# Image.open would apply Pillow's own limit on pixels, which is far below ours.
_FORMATS: dict[bytes, Any] = {
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    b"\x00\x00\x00\x0cjP": Jpeg2KImagePlugin.Jpeg2KImageFile,
    b"\xff\x4f\xff\x51": Jpeg2KImagePlugin.Jpeg2KImageFile,
    b"RIFF": WebPImagePlugin.WebPImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}
_ORIENTATION_TAG = 274
# Offsets in a PNG file, and the colour type of grey with alpha.
_PNG_DEPTH = 24
_PNG_COLOR_TYPE = 25
_PNG_GREY_ALPHA = 4


def series_of(file: IO[bytes], start: bytes) -> Series:
    """Read the header of an open file, whose first bytes are `start`."""
    reader = next((reader for magic, reader in _FORMATS.items() if start.startswith(magic)), None)
    if reader is None:
        raise InputError(
            "its content is not TIFF, PNG, JPEG, JPEG 2000, WebP or BMP. "
            "Convert it to one of those, or take it out of the inputs."
        )
    image = reader(file)
    n_frames = getattr(image, "n_frames", 1)
    bits = _bits(image, file, start)
    is_grey = _is_grey(image, start)
    has_alpha = image.has_transparency_data
    mode = "L" if is_grey else "RGB"
    if has_alpha:
        mode += "A"
    # Pillow cuts deep samples to 8 bits, but unlike imagecodecs it notices a JPEG that is cut short.
    is_deep = bits > 8 and n_frames == 1

    def read(selection: Selection) -> NDArray[Any]:
        if is_deep:
            file.seek(0)
            decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
            return np.atleast_3d(decode(file.read()))[selection]
        if n_frames > 1:
            image.seek(selection[0])
        frame = image if image.mode == mode else image.convert(mode)
        return np.atleast_3d(np.asarray(frame))[selection[-3:]]

    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))
    frame_shape = (image.height, image.width, len(mode))
    return Series(
        axes="tyxs" if n_frames > 1 else "yxs",
        shape=(n_frames, *frame_shape) if n_frames > 1 else frame_shape,
        dtype=np.dtype(np.uint16 if is_deep else np.uint8),
        read=read,
        is_rgb=not is_grey,
        alpha=len(mode) - 1 if has_alpha else None,
        orientation=exif.get(_ORIENTATION_TAG, 1),
    )


def _is_grey(image: Any, start: bytes) -> bool:
    if image.mode == "P":
        _, palette = image.palette.getdata()
        colors = np.frombuffer(palette, np.uint8).reshape(-1, len(image.palette.rawmode or "RGB"))
        return bool((colors[:, :3] == colors[:, :1]).all())
    if image.format == "PNG" and start[_PNG_COLOR_TYPE] == _PNG_GREY_ALPHA:
        return True  # at 16 bits, Pillow calls it RGBA
    return image.mode in ("1", "L", "LA", "I", "I;16")


def _bits(image: Any, file: IO[bytes], start: bytes) -> int:
    """Read the depth of a sample, which Pillow does not report."""
    if image.format == "PNG":
        return start[_PNG_DEPTH]
    if image.format != "JPEG2000":
        return 8
    file.seek(0)
    head = file.read(2**20)
    # 42 bytes into the codestream, the SIZ marker has a sign bit and then the first component's depth, less 1.
    codestream = head.index(b"\xff\x4f\xff\x51")
    return (head[codestream + 42] & 0x7F) + 1
