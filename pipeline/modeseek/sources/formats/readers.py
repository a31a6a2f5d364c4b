"""Choose the reader that a file's first bytes call for, or name its format, lest a sound file be called damaged."""

import re

from modeseek.core.errors import InputError
from modeseek.sources.formats import common_formats, microscopes
from modeseek.sources.formats.maps import rasters
from modeseek.sources.formats.medical import dicom, dicom_files, nifti
from modeseek.sources.formats.series import OpenFile, Series
from modeseek.sources.formats.tiff import pages

N_TELLING_BYTES = 512
_NETCDF_MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF\r\n\x1a\n")  # NetCDF 4 is HDF5
_BY_BIO_FORMATS = "Convert it to OME-TIFF, as with Fiji or bfconvert"
_BY_GDAL = "Convert it to GeoTIFF with gdal_translate"
_BY_AN_EDITOR = "Export it as TIFF or PNG"
# A pattern for the start, what such a file is, and what to do with it.
_KINDS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the image itself", "Run `git lfs pull`"),
    (rb"(\.\./)*\.git/annex/|/annex/objects/", "a git-annex pointer, not the image itself", "Run `git annex get`"),
    (rb"(?i)\W*<(!doctype html|html)", "a web page, as a failed download leaves", "Download the image again"),
    (rb"(?i).*<svg", "an SVG drawing", _BY_AN_EDITOR),
    (rb"%PDF|%!PS", "a PDF or PostScript document", _BY_AN_EDITOR),
    (rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!|BZh|\xfd7zXZ|.{257}ustar", "an archive", "Unpack it"),
    (rb"\x08\0[\0-\x18]\0", "DICOM without its file header", "Add one, as with dcmconv of DCMTK"),
    (rb".{208}MAP ", "MRC", _BY_BIO_FORMATS),
    (rb"NRRD", "NRRD", _BY_BIO_FORMATS),
    (rb"SIMPLE  =", "FITS", _BY_BIO_FORMATS),
    (rb"OLYMPUSRAWFORMAT", "Olympus OIR", _BY_BIO_FORMATS),
    (rb"\xd0\xcf\x11\xe0", "a compound document, as Olympus OIB and Zeiss ZVI are", _BY_BIO_FORMATS),
    (rb"\x0e\x03\x13\x01", "HDF4", _BY_GDAL),
    (rb"NITF|NSIF", "NITF", _BY_GDAL),
    (rb"EHFA_HEADER_TAG", "ERDAS Imagine", _BY_GDAL),
    (rb"GRIB", "GRIB", _BY_GDAL),
    (rb"SQLite format 3", "a database, such as a GeoPackage", _BY_GDAL),
    (rb"8BPS", "a Photoshop document", _BY_AN_EDITOR),
    (rb".{4}ftyp(hei|hev|mif|msf)", "HEIC", _BY_AN_EDITOR),
    (rb".{4}ftyp|RIFF.{4}AVI|\x1aE\xdf\xa3", "a video", "Export its frames as TIFF or PNG"),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "JPEG XL", _BY_AN_EDITOR),
    (rb"v/1\x01|#\?(RADIANCE|RGBE)", "OpenEXR or Radiance", "Export it as a TIFF of floats"),
    (rb"\x93NUMPY", "a NumPy array", "Load it, and give it to modeseek.segment"),
)


def _refusal(start: bytes) -> InputError:
    for pattern, kind, remedy in _KINDS:
        if re.match(pattern, start, re.DOTALL):
            return InputError(f"it is {kind}, which modeseek does not read. {remedy}, or take it out of the inputs.")
    return InputError(
        "its content is not of a format that modeseek reads, such as TIFF, PNG or JPEG. "
        "Convert it to one of those, or take it out of the inputs."
    )


def _is_better_read_as_tiff(file: OpenFile) -> bool:
    """The first bytes of DICOM are free. Some files are a sound TIFF as well, and others only begin like one."""
    if not (file.start.startswith(pages.MAGIC) and pages.has_a_page(file)):
        return False
    header = dicom_files.header_if_dicom(file.location)
    return header is None or not header.frames


def series_in(file: OpenFile, pyramid_level: int) -> list[Series]:
    """Read the header of a file, and describe its arrays."""
    if not file.start:
        raise InputError("the file is empty. Copy it again, or take it out of the inputs.")
    if driver := rasters.driver_by_header(file):  # first, since bare pixels may begin like any format
        return rasters.series_of(file, driver, pyramid_level)
    if dicom_files.begins_like_dicom(file.start) and not _is_better_read_as_tiff(file):
        return dicom.series_of(file, pyramid_level)
    if file.start.startswith(pages.MAGIC):
        return pages.series_of(file, pyramid_level)
    if nifti.is_nifti(file):
        return nifti.series_of(file, pyramid_level)
    driver = rasters.driver_for(file.start)
    if driver and not file.location.lower().endswith(".nd2"):  # the oldest ND2 begins as JPEG 2000 does
        return rasters.series_of(file, driver, pyramid_level)
    if file.start.startswith(_NETCDF_MAGIC):
        from modeseek.sources.formats.grids import netcdf  # here, since xarray is slow to import

        return netcdf.series_of(file, pyramid_level)
    if vendor := microscopes.vendor_of(file.start):
        return vendor.series_of(file, pyramid_level)
    if picture_format := common_formats.format_of(file.start):
        return common_formats.series_of(file, picture_format, pyramid_level)
    if rasters.is_named_like_bare_pixels(file.location):
        raise InputError("it holds bare pixels, but the .hdr file that describes them is missing. Put that beside it.")
    raise _refusal(file.start)
