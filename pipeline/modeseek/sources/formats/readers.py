"""Choose the reader that a file's content calls for."""

from modeseek.core.errors import InputError
from modeseek.sources.formats import common_formats, grids, maps, microscopes, other_formats, tiff
from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import Series, at_level

N_TELLING_BYTES = 512


def series_in(file: OpenFile, pyramid_level: int) -> list[Series]:
    """Read the header of a file, and describe its arrays."""
    if not file.start:
        raise InputError("the file is empty. Copy it again, or take it out of the inputs.")
    if maps.is_envi(file):  # first, since its bare pixels may begin like any format
        return maps.series_of(file, "ENVI", pyramid_level)
    if file.start.startswith(tiff.MAGIC):
        return tiff.series_of(file, pyramid_level)
    if driver := maps.driver_for(file.start):
        return maps.series_of(file, driver, pyramid_level)
    if file.start.startswith(grids.NETCDF_MAGIC):
        return grids.netcdf_series(file, pyramid_level)
    if microscopes.is_of_a_microscope(file.start):
        return microscopes.series_of(file, pyramid_level)
    if plain := common_formats.format_of(file.start):
        series = at_level([common_formats.series_of(file, plain)], pyramid_level)
        return maps.with_side_cars([series], file, plain.gdal_driver)
    raise other_formats.refusal(file.start)
