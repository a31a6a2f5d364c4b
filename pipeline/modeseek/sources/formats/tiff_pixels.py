"""The pixels of TIFF pages, whole or by window.

Windows are decoded from their own tiles or strips. tifffile's route through zarr fails with zarr 3.5.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modeseek.core.errors import InputError
from modeseek.sources.formats.series import Selection

# A strip or tile of more pixels than this is too large to decode again for every window.
_LARGE_SEGMENT = 2**22


def has_windows(key: Any) -> bool:
    return key.imagedepth == 1 and (key.is_final or math.prod(_segment_shape(key)) <= _LARGE_SEGMENT)


def read_pages(page_at: Callable[[int], Any], key: Any, shape: tuple[int, ...], selection: Selection) -> NDArray[Any]:
    """Read from an array of `shape` that is stored as consecutive pages like `key`."""
    split = max(i for i in range(len(shape) + 1) if math.prod(shape[i:]) == key.size)
    numbers = np.arange(math.prod(shape[:split])).reshape(shape[:split])[selection[:split]]
    pieces = [_read_page(page_at(int(number)), key, shape[split:], selection[split:]) for number in numbers.flat]
    return (pieces[0] if len(pieces) == 1 else np.stack(pieces)).reshape(numbers.shape + pieces[0].shape)


def _read_page(page: Any, key: Any, shape: tuple[int, ...], selection: Selection) -> NDArray[Any]:
    if page is None:
        raise InputError("a plane that its metadata lists is missing. Put all the files of the set in one folder.")
    handle = page.parent.filehandle
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)), default=0) > handle.size:
        raise InputError("the file is cut short. Copy it again.")
    was_closed = handle.closed  # as the other files of an OME set are
    handle.open()
    try:
        if shape == key.shape and has_windows(key):
            rows, columns = selection[key.axes.index("Y")], selection[key.axes.index("X")]
            if isinstance(rows, slice) and isinstance(columns, slice):
                ranges = range(key.imagelength)[rows], range(key.imagewidth)[columns]
                window = (_read_raw if key.is_final else _read_segments)(page, key, *ranges)
                sizes = {"Y": len(ranges[0]), "X": len(ranges[1]), "S": key.samplesperpixel}
                rest = tuple(
                    part if axis == "S" else slice(None) for axis, part in zip(key.axes, selection, strict=True)
                )
                return window.reshape([sizes[axis] for axis in key.axes])[rest]
        return page.asarray(maxworkers=1).reshape(shape)[selection]
    finally:
        if was_closed:
            handle.close()


def _segment_shape(key: Any) -> tuple[int, int]:
    return (key.tilelength, key.tilewidth) if key.is_tiled else (min(key.rowsperstrip, key.imagelength), key.imagewidth)


def _read_raw(page: Any, key: Any, rows: range, columns: range) -> NDArray[Any]:
    """(separate samples, y, x, contiguous samples) of an uncompressed page."""
    n_separate, _, height, width, n_contiguous = key.shaped
    handle, dtype = page.parent.filehandle, key.dtype.newbyteorder(page.parent.byteorder)
    out = np.empty((n_separate, len(rows), len(columns), n_contiguous), key.dtype)
    at_once = max(1, _LARGE_SEGMENT // width) if 4 * len(columns) > width else 1
    for sample, first in product(range(n_separate), range(0, len(rows), at_once)):
        n_rows = min(at_once, len(rows) - first)
        start = (sample * height + rows[first]) * width + columns.start
        handle.seek(page.dataoffsets[0] + start * n_contiguous * dtype.itemsize)
        pixels = handle.read_array(dtype, ((n_rows - 1) * width + len(columns)) * n_contiguous).reshape(
            -1, n_contiguous
        )
        for row in range(n_rows):
            out[sample, first + row] = pixels[row * width : row * width + len(columns)]
    return out


def _read_segments(page: Any, key: Any, rows: range, columns: range) -> NDArray[Any]:
    """The same from strips or tiles. Those that a sparse file leaves out hold its no-data value."""
    n_separate, _, height, width, n_contiguous = key.shaped
    tall, wide = _segment_shape(key)
    n_down, n_across = math.ceil(height / tall), math.ceil(width / wide)
    out = np.full((n_separate, len(rows), len(columns), n_contiguous), declared_nodata(key) or 0, key.dtype)
    downs, acrosses = (range(rows[0] // tall, rows[-1] // tall + 1), range(columns[0] // wide, columns[-1] // wide + 1))
    for sample, down, across in product(range(n_separate), downs, acrosses):
        index = (sample * n_down + down) * n_across + across
        if page.dataoffsets[index] and page.databytecounts[index]:
            page.parent.filehandle.seek(page.dataoffsets[index])
            data = page.parent.filehandle.read(page.databytecounts[index])
            segment = key.decode(data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0][0]
            top, left = down * tall - rows.start, across * wide - columns.start
            target = out[sample, max(top, 0) : top + tall, max(left, 0) : left + wide]
            target[:] = segment[max(-top, 0) :, max(-left, 0) :][: target.shape[0], : target.shape[1]]
    return out


def declared_nodata(key: Any) -> float | None:
    """GDAL's no-data value. `page.nodata` is 0 both when the tag is absent and when it is -3.4e38."""
    text = key.tags.valueof(42113)
    if text is None or not str(text).strip():
        return None
    value = float(str(text).replace(",", "."))
    if key.dtype.kind == "f":  # the lowest float32 is often printed a digit beyond itself
        return float(np.clip(value, float(np.finfo(key.dtype).min), float(np.finfo(key.dtype).max)))
    limits = np.iinfo(np.uint8 if key.dtype.kind == "b" else key.dtype)
    return value if limits.min <= value <= limits.max else None
