"""GeoTIFF, JPEG 2000, VRT and ENVI, and the side-car files of any image, as GDAL reads them."""

import math
import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from modeseek.core.boxes import Box, Shape, Window
from modeseek.core.description import Calibration, Facts
from modeseek.core.errors import InputError
from modeseek.core.locations import IMAGE_EXTENSIONS, filesystem, is_remote, locate
from modeseek.core.text import decoded
from modeseek.sources.formats import photometric
from modeseek.sources.formats.maps.gdal import SideCars, files_read_for, gdal, georeference_of, open_dataset, placed_in
from modeseek.sources.formats.maps.ground import map_facts
from modeseek.sources.formats.series import (
    LARGE_SEGMENT,
    Conversion,
    OpenFile,
    Series,
    at_level,
    overridden,
    reduced,
    uncovered,
    with_gaps,
)

# The data of ENVI are bare pixels, in a file of any name beside a header. These are the usual names.
ENVI_EXTENSIONS = ("", ".bsq", ".bil", ".bip", ".img", ".dat", ".raw", ".bin", ".envi")
_JPEG_2000 = "JP2OpenJPEG"
_JPEG_2000_MAGIC = (b"\x00\x00\x00\x0cjP", b"\xff\x4f\xff\x51")


def driver_for(start: bytes) -> str | None:
    """Name GDAL's driver for a file that begins so."""
    if start.startswith(_JPEG_2000_MAGIC):
        return _JPEG_2000
    return "VRT" if b"<VRTDataset" in start else None


def envi_header_names(location: str) -> list[str]:
    """List where the header would be, if this were a file of ENVI data."""
    stem, extension = posixpath.splitext(location)
    if extension.lower() in ENVI_EXTENSIONS:
        return [start + ending for start in (stem, location) for ending in (".hdr", ".HDR")]
    return [] if extension.lower() in IMAGE_EXTENSIONS else [f"{location}.hdr", f"{location}.HDR"]


def driver_by_header(file: OpenFile) -> str | None:
    """Name GDAL's driver for bare pixels that a header beside them describes. ESRI names its files as ENVI does."""
    headers = [name for name in envi_header_names(file.location) if name in file.beside.for_gdal]
    if any(filesystem(header).cat_file(header, start=0, end=4) == b"ENVI" for header in headers):
        return "ENVI"
    return "EHdr" if headers and is_named_like_bare_pixels(file.location) else None


def is_named_like_bare_pixels(location: str) -> bool:
    return location.lower().endswith((".bsq", ".bil", ".bip"))


def series_of(file: OpenFile, driver: str, pyramid_level: int) -> list[Series]:
    """Describe the one image of a file, at one of its resolutions."""
    with gdal():
        finest = dataset = file.keep_open(open_dataset(file.beside, driver))
        file.side_cars += _files_behind(finest, file.location)
        if driver in ("ENVI", "EHdr"):
            _require_whole(finest, file.location)
        if pyramid_level:
            overview = at_level(range(-1, len(finest.overviews(1))), pyramid_level)
            dataset = file.keep_open(open_dataset(file.beside, driver, overview_level=overview))
        facts = _facts_with_world_file(finest, file)
        # numpy has no complex integers. The type is only needed to refuse them.
        dtype = np.result_type(*(name.replace("complex_int16", "complex64") for name in finest.dtypes))
        colors = _colors_of(finest, is_picture=driver == _JPEG_2000 and facts.georeference is None)
        conversion = _palette_of(finest, colors)
        bits = int(finest.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
        series = Series(
            axes="syx",
            shape=(finest.count, *dataset.shape),
            dtype=dtype,
            read=partial(_read, dataset, dtype, _covered_by_sources(finest, dataset.shape)),
            is_rgb=conversion.n_channels == 3 if conversion else colors[:3] == ["red", "green", "blue"],
            alpha=colors.index("alpha") if colors.count("alpha") == 1 and len(colors) > 1 else None,
            tags_alpha_by_default=True,
            conversion=conversion,
            full_scale=2**bits - 1 if bits % 8 and dtype.kind == "u" and not conversion else None,
            has_windows=math.prod(dataset.block_shapes[0]) <= LARGE_SEGMENT,
            facts=reduced(facts, finest.height / dataset.height, finest.width / dataset.width),
        )
        return [_with_no_data(series, finest, dataset)]


def with_side_cars(all_series: list[Series], file: OpenFile, driver: str | None) -> list[Series]:
    """Add what side-car files say to the series of another reader. It holds for those of the first page's size."""
    if driver is None or not file.beside.for_gdal:
        return all_series
    dataset = file.keep_open(open_dataset(file.beside, driver))
    with gdal():
        file.side_cars += _files_behind(dataset, file.location)
        facts = _facts_with_world_file(dataset, file)
        return [_with_facts(series, facts, dataset) for series in all_series]


def _with_facts(series: Series, finest_facts: Facts, dataset: Any) -> Series:
    down, across = series.facts.downsample or (1, 1)
    if (round(series.size("y") * down), round(series.size("x") * across)) != dataset.shape:
        return series
    facts = overridden(series.facts, reduced(finest_facts, down, across))
    # A map places the pixels as they are stored.
    series = replace(series, facts=facts, orientation=1 if facts.georeference else series.orientation)
    return _with_no_data(series, dataset, dataset)


def facts_of(dataset: Any, shape: Shape) -> Facts:
    """Read the georeference, and the names, scales and offsets of the bands."""
    names = list(dataset.descriptions) if all(dataset.descriptions) else None
    calibration = Calibration.stated(dataset.scales, dataset.offsets, dataset.units)
    facts = map_facts(georeference_of(dataset), shape)
    return facts.model_copy(update={"channel_names": names, "calibration": calibration})


def _facts_with_world_file(dataset: Any, file: OpenFile) -> Facts:
    """Add what GDAL misses: a world file in object storage, and the .prj that goes with any world file."""
    from affine import loadsw

    facts = facts_of(dataset, dataset.shape)
    transform = dataset.transform
    if transform.is_identity and file.beside.missed_world_files:
        world_file = file.beside.missed_world_files[0]
        file.side_cars = sorted([*file.side_cars, world_file])
        transform = loadsw(filesystem(world_file).read_text(world_file))
    if transform.is_identity:
        return facts
    crs = dataset.crs or _crs_beside(file)
    if (transform, crs) == (dataset.transform, dataset.crs or None):
        return facts
    return overridden(facts, map_facts(placed_in(crs, list(transform[:6])), dataset.shape))


def _crs_beside(file: OpenFile) -> Any:
    """Read a .prj, if there is one and it holds WKT."""
    for location in file.beside.prj_files:
        file.side_cars = sorted({*file.side_cars, location})
        with gdal() as rasterio, suppress(ValueError):
            return rasterio.CRS.from_wkt(decoded(filesystem(location).cat_file(location)))
    return None


def _files_behind(dataset: Any, location: str, above: Sequence[str] = ()) -> list[str]:
    """List a dataset's side-cars, and for a VRT its sources with theirs. `above` are the VRTs that led here."""
    found = []
    for name in files_read_for(dataset, location):
        if not (is_remote(name) or os.path.isfile(name)) or locate(name) in (location, *above):
            raise InputError(
                f"it takes pixels from {name.partition('?')[0]}, which is no other file that can be read here. "
                "Put that beside it, or convert the whole to GeoTIFF with gdal_translate."
            )
        source = locate(name)
        found.append(source)
        if dataset.driver == "VRT" and source.lower().endswith(".vrt"):
            with open_dataset(SideCars(source), "VRT") as inner:
                found += _files_behind(inner, source, [*above, location])
        elif dataset.driver == "VRT":
            found += SideCars(source).for_gdal
    return sorted(set(found))


def _require_whole(dataset: Any, location: str) -> None:
    """GDAL takes the end that a file of bare pixels lacks for zeros."""
    header = dataset.tags(ns="ENVI")
    bits = int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8 * np.dtype(dataset.dtypes[0]).itemsize))
    n_bytes = dataset.count * math.prod(dataset.shape) * bits // 8
    is_compressed = header.get("file_compression", "0") != "0"
    if not is_compressed and filesystem(location).size(location) < int(header.get("header_offset", 0)) + n_bytes:
        raise InputError("the file is cut short: it is smaller than its header says. Copy it again.")


def _colors_of(dataset: Any, *, is_picture: bool) -> list[str]:
    """Name what each band is. Pictures often do not say, and then are as a PNG of as many bands would be."""
    colors = [color.name for color in dataset.colorinterp]
    if is_picture and dataset.count in (3, 4):
        return ["red", "green", "blue", "alpha"][: dataset.count]
    return colors


def _palette_of(dataset: Any, colors: list[str]) -> Conversion | None:
    if colors not in (["palette"], ["palette", "alpha"]):
        return None
    table = np.array([color for _, color in sorted(dataset.colormap(1).items())], np.uint8)
    return photometric.palette(table.T[:3])


def _with_no_data(series: Series, finest: Any, dataset: Any) -> Series:
    """Add the bands' no-data value, and a mask that is no alpha band. `dataset` is of the level that is read."""
    values = set(map(str, finest.nodatavals))  # as text, NaN equals itself
    if len(values) == 1 and finest.nodata is not None:
        series = replace(series, nodata=finest.nodata)
    flags = {flag.name for flag in finest.mask_flag_enums[0]}
    if len(values) == 1 and ("per_dataset" not in flags or "alpha" in flags):
        return series
    if dataset.shape != (series.size("y"), series.size("x")):
        return series  # another reader gives this level, and with it the file's own mask
    return replace(series, read_mask=partial(_read_mask, dataset, dataset.indexes if len(values) > 1 else [1]))


def _covered_by_sources(finest: Any, shape: Shape) -> NDArray[Any] | None:
    """List the start and stop of each source of a VRT, in a level of this shape. None stands for all of it."""
    if finest.driver != "VRT":
        return None
    header = ElementTree.fromstring(finest.tags(ns="xml:VRT")["xml:VRT"])
    boxes = []
    for source in header.iterfind("VRTRasterBand/*[SourceFilename]"):
        if not source.tag.endswith("Source"):  # an overview
            continue
        place = source.find("DstRect")
        if place is None:
            return None
        start = np.array([place.attrib["yOff"], place.attrib["xOff"]], float)
        size = np.array([place.attrib["ySize"], place.attrib["xSize"]], float)
        boxes.append([start, start + size])
    return np.rint(boxes * np.divide(shape, finest.shape)).astype(int) if boxes else None


def _read(dataset: Any, dtype: np.dtype[Any], covered: NDArray[Any] | None, window: Window) -> NDArray[Any]:
    bands = dataset.indexes[window[0]]
    spans = _gdal_window(window[1:], dataset.shape)
    with gdal():
        if len(set(dataset.dtypes)) == 1:
            values = dataset.read(bands, window=spans)
        else:
            values = np.stack([dataset.read(band, window=spans, out_dtype=dtype) for band in bands])
    # GDAL makes the gaps of a mosaic black.
    return values if covered is None else with_gaps(values, uncovered(covered, Box.spanning(spans)))


def _read_mask(dataset: Any, bands: Sequence[int], window: Window) -> NDArray[Any]:
    with gdal():
        return dataset.read_masks(bands, window=_gdal_window(window, dataset.shape)).all(axis=0)


def _gdal_window(spans: Sequence[slice], shape: Sequence[int]) -> tuple[tuple[int, int], ...]:
    return tuple(span.indices(size)[:2] for span, size in zip(spans, shape, strict=True))
