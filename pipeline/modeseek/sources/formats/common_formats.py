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


def series_of(file: IO[bytes], start: bytes) -> Series:
    reader = next((reader for magic, reader in _FORMATS.items() if start.startswith(magic)), None)
    if reader is None:
        raise InputError(
            "its content is not TIFF, PNG, JPEG, JPEG 2000, WebP or BMP. "
            "Convert it to one of those, or take it out of the inputs."
        )
    image = reader(file)
    n_frames = getattr(image, "n_frames", 1)
    bits = 8
    if image.format == "PNG":
        bits = start[24]
    elif image.format == "JPEG2000":
        bits = _jpeg2000_bits(file)
    is_grey = image.mode in ("1", "L", "LA", "I", "I;16") or (bits > 8 and image.format == "PNG" and start[25] == 4)
    if image.mode == "P":
        colors = np.frombuffer(image.palette.getdata()[1], np.uint8).reshape(-1, len(image.palette.rawmode or "RGB"))
        is_grey = bool((colors[:, :3] == colors[:, :1]).all())
    has_alpha = image.has_transparency_data
    mode = ("L" if is_grey else "RGB") + "A" * has_alpha
    # Pillow cuts deep samples to 8 bits, but unlike imagecodecs it notices a JPEG that is cut short.
    is_deep = bits > 8 and n_frames == 1

    def read(selection: Selection) -> NDArray[Any]:
        if is_deep:
            file.seek(0)
            decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
            return np.atleast_3d(decode(file.read()))[selection]
        if n_frames > 1:
            image.seek(selection[0])
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))[selection[-3:]]

    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))
    is_stack = n_frames > 1
    return Series(
        axes="t" * is_stack + "yxs",
        shape=(n_frames,) * is_stack + (image.height, image.width, len(mode)),
        dtype=np.dtype(np.uint16 if is_deep else np.uint8),
        read=read,
        is_rgb=not is_grey,
        alpha=len(mode) - 1 if has_alpha else None,
        orientation=exif.get(_ORIENTATION_TAG, 1),
    )


def _jpeg2000_bits(file: IO[bytes]) -> int:
    """The depth of the first component, from the SIZ marker; Pillow does not report it."""
    file.seek(0)
    head = file.read(2**20)
    return (head[head.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1
