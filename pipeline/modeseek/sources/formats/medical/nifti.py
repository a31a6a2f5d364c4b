"""NIfTI-1 and NIfTI-2, plain or in gzip. Voxels stay as they are stored: nibabel's [i, j, k] is our x, y and z."""

import gzip
import zlib
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from modeseek.core.boxes import Window
from modeseek.core.description import Facts
from modeseek.core.errors import InputError, require_extra
from modeseek.core.units import with_t_step
from modeseek.sources.formats.medical.patient import placed_facts, spacing_facts
from modeseek.sources.formats.series import OpenFile, Series, at_level

_GZIP_MAGIC = b"\x1f\x8b"
_HEADER_BYTES = 348
_AXES = "xyztcpp"  # what the standard makes of each dimension, the fastest first


def _version(file: OpenFile) -> int | None:
    start = file.start
    if start.startswith(_GZIP_MAGIC):
        try:
            start = gzip.GzipFile(fileobj=file.handle, mode="rb").read(_HEADER_BYTES)
        except (OSError, EOFError, zlib.error):
            return None
        finally:
            file.handle.seek(0)
    if start[344:348] == b"n+1\0":
        return 1
    return 2 if start[4:8] == b"n+2\0" else None


def is_nifti(file: OpenFile) -> bool:
    return _version(file) is not None


def series_of(file: OpenFile, pyramid_level: int) -> list[Series]:
    require_extra("medical", ["nibabel"], "it is a NIfTI file, which")
    from nibabel import Nifti1Image, Nifti2Image

    stream: Any = file.handle
    if file.start.startswith(_GZIP_MAGIC):
        stream = file.keep_open(gzip.GzipFile(fileobj=file.handle, mode="rb"))
    image: Any = (Nifti1Image if _version(file) == 1 else Nifti2Image).from_stream(stream)
    voxels = image.dataobj
    if voxels.ndim < 2:
        raise InputError(f"it is NIfTI of the shape {voxels.shape}, which is no image. Take it out of the inputs.")
    colours = voxels.dtype.names or ()
    dtype = np.dtype(np.uint8) if colours else voxels.dtype
    if not colours and (voxels.slope, voxels.inter) != (1, 0):
        dtype = np.result_type(dtype, np.float32)
    series = Series(
        axes=_AXES[: voxels.ndim][::-1] + ("s" if colours else ""),
        shape=voxels.shape[::-1] + ((len(colours),) if colours else ()),
        dtype=dtype,
        read=partial(_read, voxels, dtype),
        is_rgb=bool(colours),
        alpha=colours.index("A") if "A" in colours else None,
        has_windows=stream is file.handle,
        facts=_facts(image),
    )
    return [at_level([series], pyramid_level)]


def _read(voxels: Any, dtype: np.dtype[Any], window: Window) -> NDArray[Any]:
    """nibabel applies the slope and the intercept."""
    values = voxels[tuple(window[: voxels.ndim])[::-1]].T
    if values.dtype.names:
        values = structured_to_unstructured(values)[..., window[-1]]
    return values.astype(dtype)  # a copy, since nibabel's arrays may be read-only


def _facts(image: Any) -> Facts:
    header = image.header
    length_unit, time_unit = header.get_xyzt_units()
    unit = "mm" if length_unit == "unknown" else length_unit  # as all viewers take it
    _, width, height, depth, duration = header["pixdim"][:5].tolist()
    n_slices, n_times = (*image.shape, 1, 1)[2:4]
    # Without either code, nibabel makes up a matrix.
    is_placed = header["sform_code"] or header["qform_code"]
    if is_placed and np.isfinite(image.affine).all() and np.linalg.det(image.affine):
        facts = placed_facts(image.affine, unit, is_stack=n_slices > 1)
    else:
        facts = spacing_facts(height, width, depth if n_slices > 1 else None, unit)
    return with_t_step(facts, f"{duration:.6g}", time_unit) if n_times > 1 else facts
