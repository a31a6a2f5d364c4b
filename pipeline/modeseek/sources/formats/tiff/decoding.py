"""The pixels of TIFF pages, whole or by window.

Windows are decoded from their own tiles or strips. tifffile's route through zarr fails with zarr 3.5;
tests/sources/test_tiff_windows.py says when it works again. `key` is the page whose tags hold for all.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from modeseek.core.boxes import Box, Window
from modeseek.core.errors import InputError
from modeseek.sources.formats.series import LARGE_SEGMENT, stacked, with_gaps


def require_decoder(key: Any) -> None:
    """Refuse, by its name, a type of sample or a compression that cannot be decoded."""
    remedy = "Save it again as a plain TIFF, in the program that wrote it or in Fiji."
    if key.dtype is None:
        raise InputError(f"its {key.bitspersample}-bit samples are of a type that cannot be decoded. {remedy}")
    if key.compression != tifffile.COMPRESSION.NONE and key.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(key.compression, "name", f"number {key.compression}")
        raise InputError(f"it is a TIFF with the compression {name}, for which there is no decoder here. {remedy}")


def has_windows(key: Any) -> bool:
    """Tell whether a window can be read alone: the page is uncompressed, or in small strips or tiles."""
    return key.imagedepth == 1 and (key.is_final or math.prod(_segment_shape(key)) <= LARGE_SEGMENT)


def read_pages(page_at: Callable[[int], Any], key: Any, shape: tuple[int, ...], window: Window) -> NDArray[Any]:
    """Read from an array of `shape` that is stored as consecutive pages like `key`."""
    # The axes from `split` on lie within a page, and those before it number the pages.
    split = max(i for i in range(len(shape) + 1) if math.prod(shape[i:]) == key.size)
    numbers = np.arange(math.prod(shape[:split])).reshape(shape[:split])[window[:split]]
    pieces = [_read_page(page_at(int(number)), key, shape[split:], window[split:]) for number in numbers.flat]
    values = pieces[0] if len(pieces) == 1 else stacked(pieces)  # stacking would copy a single page
    return values.reshape(numbers.shape + pieces[0].shape)


def read_mask(page: Any, window: Window) -> NDArray[Any]:
    """Read from a page that marks another's valid pixels. A tile that it lacks marks none."""
    return np.ma.getdata(_read_page(page, page, page.shape, window))


def _read_page(page: Any, key: Any, shape: tuple[int, ...], window: Window) -> NDArray[Any]:
    if page is None or (key.is_final and not page.dataoffsets[0]):
        raise InputError(
            "a plane that its metadata lists is missing. Put all the files of the set in one folder on a disk, under "
            "their first names. If the acquisition stopped early, choose planes with input.t, input.z or input.page."
        )
    handle = page.parent.filehandle
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(ends, default=0) > handle.size:
        raise InputError("the file is cut short. Copy it again.")
    was_closed = handle.closed  # as the other files of an OME set are
    handle.open()
    try:
        if shape == key.shape and has_windows(key):
            parts = dict(zip(key.axes, window, strict=True))
            values = _read_window(page, key, parts["Y"], parts["X"])
            return values[tuple(parts["S"] if axis == "S" else slice(None) for axis in key.axes)]
        values = page.asarray(maxworkers=1).reshape(key.shaped)
        is_absent = _gaps(page, key, range(key.imagelength), range(key.imagewidth))
        return with_gaps(values, is_absent).reshape(shape)[window]
    finally:
        if was_closed:
            handle.close()


def _read_window(page: Any, key: Any, row_span: slice, column_span: slice) -> NDArray[Any]:
    """Read every sample of a window, with the page's own axes."""
    rows = range(key.imagelength)[row_span]
    columns = range(key.imagewidth)[column_span]
    read = _read_raw if key.is_final else _read_segments
    sizes = {"Y": len(rows), "X": len(columns), "S": key.samplesperpixel}
    values = read(page, key, rows, columns)[:, np.newaxis]  # of a depth of 1
    return with_gaps(values, _gaps(page, key, rows, columns)).reshape([sizes[axis] for axis in key.axes])


def _gaps(page: Any, key: Any, rows: range, columns: range) -> NDArray[np.bool_] | bool:
    """Mark the pixels whose tile or strip the file leaves out, as (separate samples, depth, y, x, 1)."""
    if key.is_final or (all(page.dataoffsets) and all(page.databytecounts)):
        return False
    n_separate, depth, height, width, _ = key.shaped
    deep = key.tiledepth
    tall, wide = _segment_shape(key)
    grid = (n_separate, math.ceil(depth / deep), math.ceil(height / tall), math.ceil(width / wide))
    is_stored = np.logical_and(page.dataoffsets, page.databytecounts)
    is_absent = ~is_stored[: math.prod(grid)].reshape(grid)
    segment_of = np.ix_(range(n_separate), np.arange(depth) // deep, np.array(rows) // tall, np.array(columns) // wide)
    return is_absent[segment_of][..., np.newaxis]


def _segment_shape(key: Any) -> tuple[int, int]:
    """Give the height and width of a tile or strip."""
    return (key.tilelength, key.tilewidth) if key.is_tiled else (min(key.rowsperstrip, key.imagelength), key.imagewidth)


def _read_raw(page: Any, key: Any, rows: range, columns: range) -> NDArray[Any]:
    """Read a window of an uncompressed page, as (separate samples, y, x, contiguous samples)."""
    n_separate, _, height, width, n_contiguous = key.shaped
    handle = page.parent.filehandle
    dtype = key.dtype.newbyteorder(page.parent.byteorder)
    out = np.empty((n_separate, len(rows), len(columns), n_contiguous), key.dtype)
    # For a wide window, one read of many rows costs less than skipping the pixels between them.
    at_once = max(1, LARGE_SEGMENT // width) if 4 * len(columns) > width else 1
    for sample, first in product(range(n_separate), range(0, len(rows), at_once)):
        n_rows = min(at_once, len(rows) - first)
        start = (sample * height + rows[first]) * width + columns.start
        handle.seek(page.dataoffsets[0] + start * n_contiguous * dtype.itemsize)
        n_pixels = (n_rows - 1) * width + len(columns)
        pixels = handle.read_array(dtype, n_pixels * n_contiguous).reshape(n_pixels, n_contiguous)
        for row in range(n_rows):
            out[sample, first + row] = pixels[row * width : row * width + len(columns)]
    return out


def _read_segments(page: Any, key: Any, rows: range, columns: range) -> NDArray[Any]:
    """Decode a window from strips or tiles, in the same shape. Those that the file lacks are filled in."""
    n_separate, _, height, width, n_contiguous = key.shaped
    tall, wide = _segment_shape(key)
    n_down = math.ceil(height / tall)
    n_across = math.ceil(width / wide)
    out = np.full((n_separate, len(rows), len(columns), n_contiguous), declared_nodata(key) or 0, key.dtype)
    box = Box.spanning((span.start, span.stop) for span in (rows, columns))
    downs = range(rows[0] // tall, rows[-1] // tall + 1)
    acrosses = range(columns[0] // wide, columns[-1] // wide + 1)
    for sample, down, across in product(range(n_separate), downs, acrosses):
        index = (sample * n_down + down) * n_across + across
        if page.dataoffsets[index] and page.databytecounts[index]:
            page.parent.filehandle.seek(page.dataoffsets[index])
            data = page.parent.filehandle.read(page.databytecounts[index])
            decoded, _, _ = key.decode(data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)
            segment = Box.at((down * tall, across * wide), (tall, wide))
            shared = segment.overlap(box)
            out[sample, *shared.within(box).window] = decoded[0, *shared.within(segment).window]  # of a depth of 1
    return out


def declared_nodata(key: Any) -> float | None:
    """Read GDAL's no-data value. `page.nodata` is 0 both when the tag is absent and when it is -3.4e38."""
    text = key.tags.valueof("GDAL_NODATA")
    if text is None or not str(text).strip():
        return None
    value = float(str(text).replace(",", "."))
    if key.dtype.kind == "f":  # the lowest float32 is often printed a digit beyond itself
        return float(np.clip(value, float(np.finfo(key.dtype).min), float(np.finfo(key.dtype).max)))
    limits = np.iinfo(np.uint8 if key.dtype.kind == "b" else key.dtype)
    return value if limits.min <= value <= limits.max else None
