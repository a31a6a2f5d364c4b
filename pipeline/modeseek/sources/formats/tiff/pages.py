"""Which pages of a TIFF are images, and what their samples mean.

A `key` is what tifffile calls a keyframe: the page whose tags hold for all the pages of a series.
"""

import copy
import logging
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffFileError

from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.sources.formats import photometric
from modeseek.sources.formats.maps import geotiff, rasters
from modeseek.sources.formats.series import (
    Conversion,
    OpenFile,
    Series,
    at_level,
    looks_channels_last,
    reduced,
    scene_coords,
)
from modeseek.sources.formats.tiff import decoding, headers, ome

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_AXES = {"Y": "y", "X": "x", "Z": "z", "T": "t", "C": "c", "E": "c", "S": "s"}
# The series that tifffile makes of pages that merely look alike. Each such page has tags of its own.
_UNDECLARED_KINDS = ("generic", "uniform", "geotiff")
# Micro-Manager lists its planes in an index, which holds even if the acquisition was cut off.
_INDEXED_KINDS = ("mmstack", "ndtiff")
_SLIDE_EXTRAS = ("thumbnail", "label", "macro", "overview", "map")
_JPEG = (6, 7, 33003, 33004, 33005, 33007, 34712, 34892)  # their decoders return RGB for YCbCr
_DESCRIPTION = 270  # the tag
_is_quiet = ContextVar("is_quiet", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _is_quiet.get())


class _Pages(NamedTuple):
    """The pages that hold one array."""

    key: Any
    axes: str
    shape: tuple[int, ...]
    page_at: Callable[[int], Any]


@contextmanager
def quietly() -> Iterator[None]:
    """Keep tifffile's messages out of the log. What they say of a damaged file, our own checks make an error."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def has_a_page(file: OpenFile) -> bool:
    """Tell whether a file that begins like a TIFF also goes on like one."""
    try:
        with TiffFile(file.handle, name="", offset=0) as tiff:
            return bool(tiff.pages)
    except (TiffFileError, struct.error):
        return False


def series_of(file: OpenFile, pyramid_level: int) -> list[Series]:
    """Describe the images of a TIFF, without its masks, overviews and a slide's extras."""
    tiff = ome.open_tiff(file)
    if geotiff.is_one_map(tiff):
        _require_whole(tiff)
        return rasters.series_of(file, "GTiff", pyramid_level)
    kinds = {series.kind for series in _parsed_series(tiff)}
    if kinds.isdisjoint(_INDEXED_KINDS):
        _require_whole(tiff)
    headers.require_stitched(tiff)
    if kinds.issubset(_UNDECLARED_KINDS):
        if tiff.is_imagej:  # tifffile passes over a header that asks for more bytes than the file has
            raise ome.cut_short("it lacks planes that its ImageJ header lists")
        found = _plain_pages(tiff, file, pyramid_level)
    else:
        ome.note_other_files(tiff, file)
        found = _declared_series(tiff, file, pyramid_level)
    return rasters.with_side_cars(found, file, "GTiff")


def _require_whole(tiff: Any) -> None:
    """tifffile goes on without the pages and the header that it cannot reach, and only logs that."""
    layout = tiff.tiff
    handle = tiff.filehandle
    has_computed_pages = tiff.is_scanimage and not tiff.is_bigtiff  # its pointers overflow, so are not followed
    if not has_computed_pages:
        handle.seek(tiff.pages.next_page_offset)
        if handle.read(layout.offsetsize) != bytes(layout.offsetsize):
            raise ome.cut_short(f"its list of pages breaks off after page {len(tiff.pages)}")

    first = tiff.pages.first
    handle.seek(first.offset)
    (n_tags,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    codes = [struct.unpack_from(f"{layout.byteorder}H", handle.read(layout.tagsize))[0] for _ in range(n_tags)]
    if _DESCRIPTION in codes and _DESCRIPTION not in first.tags:  # an OME header is the last thing to be written
        raise ome.cut_short("its description lies beyond its end")


def _parsed_series(tiff: Any) -> list[Any]:
    try:
        return tiff.series
    except ValueError as error:
        if "cannot handle" not in str(error):
            raise
        raise InputError(
            f"its planes are laid out in a way that tifffile does not read ({error}). "
            "Export each channel as a TIFF of its own, as with Fiji or bfconvert."
        ) from None


def _declared_series(tiff: Any, file: OpenFile, pyramid_level: int) -> list[Series]:
    """Describe the arrays that a header, such as OME's or ImageJ's, makes of the pages."""
    found = []
    header = ome.header_of(tiff)
    masks = [series.keyframe for series in tiff.series if series.keyframe.is_mask]
    images = _without_extras(tiff)
    for base, ome_image in zip(images, ome.images_of(tiff, header, images), strict=True):
        level = at_level(base.levels, pyramid_level)
        facts = headers.series_facts(tiff, base, ome_image, file.location)
        series = _series(tiff, _pages_of(level), base.keyframe, facts, masks)
        if base.kind == "mmstack" and "R" in level.axes:
            names = headers.position_names(tiff) or ome.stage_labels(header)
            series = replace(series, coords_of=partial(scene_coords, names, level.axes.index("R")))
        elif ome_image is not None and len(images) > 1:
            series = replace(series, coords_of=partial(scene_coords, [ome_image.get("Name")], None))
        found.append(series)
    return found


def _without_extras(tiff: Any) -> list[Any]:
    """Leave out of tifffile's series the masks, the previews, and a slide's label and overview."""
    if tiff.series[0].kind == "scn":
        overviews = headers.scn_overviews(tiff)
        return [series for series in tiff.series if series.keyframe.index not in overviews] or tiff.series
    first, *others = tiff.series
    others = [series for series in others if not (series.keyframe.is_mask or series.keyframe.is_reduced)]
    others = [series for series in others if series.name.lower().removesuffix(" image") not in _SLIDE_EXTRAS]
    return [first, *others]


def _pages_of(series: Any) -> _Pages:
    axes = "".join(_AXES.get(axis, "p") for axis in series.axes)
    if series.kind == "shaped" and series.axes == "QYX" and looks_channels_last(series.shape):
        axes = "yxc"  # tifffile writes such an array as one page a row
    if not series.is_truncated:
        return _Pages(series.keyframe, axes, series.shape, series.pages.__getitem__)
    if not series.keyframe.is_contiguous:
        raise InputError(
            "it is a compressed stack with one directory for all its planes, which tifffile does not read. "
            "Save it without compression, or as OME-TIFF."
        )
    return _Pages(series.keyframe, axes, series.shape, partial(_contiguous_page, series))


def _plain_pages(tiff: Any, file: OpenFile, pyramid_level: int) -> list[Series]:
    """Make a series of each image page, by its own flags: tifffile would take any smaller page for an overview."""
    pyramids: list[list[Any]] = []
    masks: list[list[Any]] = []
    for page in (page.aspage() for page in tiff.pages):
        if page.is_mask and pyramids:
            masks[-1].append(page)
        elif page.is_reduced and pyramids:
            pyramids[-1].append(page)
        elif page.shape:
            if pyramids and pyramids[-1][0].is_reduced:  # a preview that comes before its image
                pyramids.pop()
                masks.pop()
            below = [sub.aspage() for sub in page.pages or ()]
            pyramids.append(sorted([page, *below], key=lambda level: -level.size))
            masks.append([])
    found = []
    for levels, own_masks in zip(pyramids, masks, strict=True):
        key = at_level(levels, pyramid_level)
        axes = "".join(_AXES[axis] for axis in key.axes)
        pages = _Pages(key, axes, key.shape, [key].__getitem__)
        facts = headers.page_facts(tiff, levels[0], file.location)
        found.append(_series(tiff, pages, levels[0], facts, own_masks))
    return found


def _contiguous_page(series: Any, number: int) -> Any:
    """Make up a page of an STK, or of an ImageJ stack over 4 GB: those have one directory, and planes back to back."""
    page = copy.copy(series.keyframe)
    page.dataoffsets = tuple(offset + number * page.nbytes for offset in page.dataoffsets)
    return page


def _series(tiff: Any, pages: _Pages, base: Any, facts: Facts, masks: list[Any]) -> Series:
    """Describe one level of a pyramid. `base` is the key of its finest level, which the `facts` are of."""
    key, axes, shape, page_at = pages
    decoding.require_decoder(key)
    alpha = _alpha_sample(key, axes)
    n_channels = math.prod(size for axis, size in zip(axes, shape, strict=True) if axis in "cs")
    conversion = _conversion(tiff, key, n_channels if alpha is None else n_channels - 1)
    is_color = key.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
    is_color = is_color and not tiff.is_lsm  # which tags any two or three stains as RGB
    is_palette = key.photometric == PHOTOMETRIC.PALETTE and conversion is not None and conversion.n_channels == 3
    mask = next((mask for mask in masks if mask.shape == (key.imagelength, key.imagewidth)), None)
    bits = key.bitspersample
    return Series(
        axes=axes,
        shape=shape,
        dtype=key.dtype,
        read=partial(decoding.read_pages, page_at, key, shape),
        is_rgb=is_palette or (is_color and n_channels == key.samplesperpixel and n_channels >= 3),
        alpha=alpha,
        tags_alpha_by_default=True,
        conversion=conversion,
        nodata=decoding.declared_nodata(base),
        read_mask=headers.data_bar_mask(tiff, key) if mask is None else partial(decoding.read_mask, mask),
        orientation=1 if facts.georeference else int(base.tags.valueof("Orientation", 1)),
        full_scale=2**bits - 1 if isinstance(bits, int) and bits % 8 and not conversion else None,
        has_windows=decoding.has_windows(key),
        has_bare_pages=not (tiff.is_ome or tiff.is_micromanager),  # their pages are fields, at other places
        facts=reduced(facts, base.imagelength / key.imagelength, base.imagewidth / key.imagewidth),
    )


def _alpha_sample(key: Any, axes: str) -> int | None:
    """Find the sample that is alpha, if exactly one is."""
    # 1 and 2 are alpha. Codes that TIFF does not define come from writers that mean alpha too.
    alphas = [i for i, code in enumerate(key.extrasamples) if code != 0]
    if len(alphas) != 1 or "s" not in axes or "c" in axes:
        return None
    first_extra = key.samplesperpixel - len(key.extrasamples)
    return first_extra + alphas[0]


def _has_display_table(tiff: Any) -> bool:
    """Tell whether a palette only says how to show measured values, as it does in microscopy formats."""
    return any(getattr(tiff, f"is_{kind}") for kind in ("imagej", "ome", "lsm", "stk", "metaseries", "fluoview"))


def _conversion(tiff: Any, key: Any, n_channels: int) -> Conversion | None:
    """Choose how the samples become grey or RGB. None means that they already are."""
    match key.photometric:
        case PHOTOMETRIC.PALETTE if n_channels == 1 and not _has_display_table(tiff):
            colors = key.colormap  # some writers store it in 8 bits
            return photometric.palette((colors >> 8 if colors.max() > 255 else colors).astype(np.uint8))
        case PHOTOMETRIC.MINISWHITE if not tiff.is_imagej:  # ImageJ means an inverting display table
            return photometric.grey_levels(key.bitspersample, n_channels, inverted=True)
        case PHOTOMETRIC.MINISBLACK | PHOTOMETRIC.MASK if key.bitspersample == 1:
            return photometric.grey_levels(1, n_channels, inverted=False)
        case PHOTOMETRIC.SEPARATED if n_channels == 4:
            return photometric.CMYK
        case PHOTOMETRIC.CIELAB | PHOTOMETRIC.ICCLAB if n_channels == 3 and key.dtype.kind != "f":
            return photometric.by_pillow("LAB", flip_sign=key.photometric == PHOTOMETRIC.ICCLAB)
        case PHOTOMETRIC.YCBCR if key.compression not in _JPEG or key.planarconfig == 2:
            return photometric.by_pillow("YCbCr")
        case (
            PHOTOMETRIC.MINISBLACK | PHOTOMETRIC.MINISWHITE | PHOTOMETRIC.RGB | PHOTOMETRIC.YCBCR | PHOTOMETRIC.PALETTE
        ):
            return None
    kind = getattr(key.photometric, "name", key.photometric)
    raise InputError(f"its colours are stored as {kind} with {n_channels} samples. Convert it to grey or RGB.")
