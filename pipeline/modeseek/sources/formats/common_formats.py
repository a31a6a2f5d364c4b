"""PNG, JPEG, WebP, BMP, GIF, AVIF and PNM, through Pillow."""

import re
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from modeseek.core.boxes import Window
from modeseek.core.errors import InputError
from modeseek.core.locations import filesystem, is_remote
from modeseek.sources.formats import photometric
from modeseek.sources.formats.maps import rasters
from modeseek.sources.formats.series import Conversion, OpenFile, Series, at_level, read_frames


class PictureFormat(NamedTuple):
    magic: bytes  # a pattern for the first bytes
    plugin: str  # Pillow's
    gdal_driver: str | None  # which reads its side-cars


_FORMATS = (
    PictureFormat(rb"\x89PNG", "Png", "PNG"),
    PictureFormat(rb"\xff\xd8\xff", "Jpeg", "JPEG"),
    PictureFormat(rb"RIFF....WEBP", "WebP", "WEBP"),
    PictureFormat(rb"BM", "Bmp", "BMP"),
    PictureFormat(rb"GIF8", "Gif", "GIF"),
    PictureFormat(rb"....ftyp.{0,32}avi[fs]", "Avif", None),
    PictureFormat(rb"P[1-6f]\s", "Ppm", None),
)
_ORIENTATION_TAG = 274
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "F")
# Offsets in a PNG file, and the colour type of grey with alpha.
_PNG_DEPTH = 24
_PNG_COLOR_TYPE = 25
_PNG_GREY_ALPHA = 4


class _Deep(NamedTuple):
    """Samples that Pillow would cut to 8 bits, or stretch."""

    dtype: type
    decode: Callable[[bytes], NDArray[Any]]
    full_scale: int | None = None


def format_of(start: bytes) -> PictureFormat | None:
    return next((known for known in _FORMATS if re.match(known.magic, start, re.DOTALL)), None)


def series_of(file: OpenFile, format: PictureFormat, pyramid_level: int) -> list[Series]:
    """Read the header of a file. Its pixels can only be decoded whole."""
    # Pillow reads in small pieces, which a handle that fetches little at a time would turn into many requests.
    handle = file.keep_open(filesystem(file.location).open(file.location)) if is_remote(file.location) else file.handle
    # Image.open would apply Pillow's own limit on pixels, which is far below ours.
    image = getattr(import_module(f"PIL.{format.plugin}ImagePlugin"), f"{format.plugin}ImageFile")(handle)
    n_frames = getattr(image, "n_frames", 1)
    deep = _deep_samples(image, handle, file.start) if n_frames == 1 else None
    # The frames of an animation may have palettes of their own.
    palette = _palette_of(image) if image.mode == "P" and n_frames == 1 else None
    is_grey = palette.n_channels == 1 if palette else _is_grey(image, file.start)
    has_alpha = image.has_transparency_data
    mode = "P" if palette else "L" if is_grey else "RGB"
    if has_alpha:
        mode += "A"

    @cache
    def decoded() -> NDArray[Any]:
        assert deep is not None
        handle.seek(0)
        return deep.decode(handle.read())

    def read_frame(place: tuple[int, ...], window: Window) -> NDArray[Any]:
        if deep:
            return np.atleast_3d(decoded())[..., : len(mode)][window]
        if place:
            image.seek(*place)
        return np.atleast_3d(_in_mode(image, mode))[window]

    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))
    frame_shape = (image.height, image.width, len(mode))
    series = Series(
        axes="tyxs" if n_frames > 1 else "yxs",
        shape=(n_frames, *frame_shape) if n_frames > 1 else frame_shape,
        dtype=np.dtype(deep.dtype if deep else np.uint8),
        read=partial(read_frames, read_frame, [n_frames]) if n_frames > 1 else partial(read_frame, ()),
        is_rgb=not is_grey,
        alpha=len(mode) - 1 if has_alpha else None,
        conversion=palette,
        orientation=exif.get(_ORIENTATION_TAG, 1),
        full_scale=deep.full_scale if deep else None,
    )
    return rasters.with_side_cars(at_level([[series]], pyramid_level), file, format.gdal_driver)


def _in_mode(image: Any, mode: str) -> NDArray[Any]:
    if mode == "PA":
        return np.dstack([image, image.convert("RGBA").getchannel("A")])
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _palette_of(image: Any) -> Conversion:
    """Read the palette from the header. Pillow's `getpalette` would decode the pixels."""
    raw_mode, data = image.palette.getdata()
    colors = Image.frombytes("RGB", (len(data) // len(raw_mode), 1), bytes(data), "raw", raw_mode)
    return photometric.palette(np.asarray(colors)[0].T)


def _is_grey(image: Any, start: bytes) -> bool:
    if image.format == "GIF" or image.mode == "P":
        frames = (np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(image))
        return not any(np.ptp(frame, axis=2).any() for frame in frames)
    if image.format == "PNG" and start[_PNG_COLOR_TYPE] == _PNG_GREY_ALPHA:
        return True  # at 16 bits, Pillow calls it RGBA
    return image.mode in _GREY_MODES


def _deep_samples(image: Any, handle: IO[bytes], start: bytes) -> _Deep | None:
    """Pillow does not report the depth of samples. It is used where it can be, since it notices a file cut short."""
    if image.format == "PNG" and start[_PNG_DEPTH] > 8:
        return _Deep(np.uint16, imagecodecs.png_decode)
    if image.format == "AVIF":
        handle.seek(0)
        head = handle.read(2**16)
        # In the codec's configuration, one bit says more than 8 bits a sample, and the next says 12.
        flags = head[head.index(b"av1C") + 6]
        return _Deep(np.uint16, imagecodecs.avif_decode, 4095 if flags & 0x20 else 1023) if flags & 0x40 else None
    if image.format == "PPM" and image.mode == "F":
        return _Deep(np.float32, lambda _: np.asarray(image))
    if image.format == "PPM" and image.mode != "1":
        return _deep_pnm(image)
    return None


def _deep_pnm(image: Any) -> _Deep | None:
    """Pillow stretches the samples of a PGM or PPM so that the file's white, such as 4095, becomes 255 or 65535."""
    codec, _, offset, arguments = image.tile[0]
    white = arguments[1] if codec != "raw" else 65535 if image.mode == "I" else 255
    if white == 255:
        return None
    dtype = np.uint16 if white > 255 else np.uint8
    shape = (image.height, image.width, len(image.getbands()))

    def decode(data: bytes) -> NDArray[Any]:
        if codec == "ppm_plain":
            samples = np.array(re.sub(rb"#.*", b"", data[offset:]).split(), dtype)
        else:
            samples = np.frombuffer(data[offset:], np.uint8)
            samples = samples[: samples.size // 2 * 2].view(">u2") if white > 255 else samples
        if samples.size < np.prod(shape):
            raise InputError("the file is cut short. Copy it again.")
        return samples[: np.prod(shape)].reshape(shape)

    return _Deep(dtype, decode, white if white < 65535 else None)
