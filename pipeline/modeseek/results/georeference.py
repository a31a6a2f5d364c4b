"""The georeference of a result, whichever release stored it."""

from modeseek.core.description import Georeference


def completed(georeference: Georeference) -> Georeference:
    """Release 0.1.0 stored GeoTIFF's tags, where later ones store what those mean."""
    if not georeference.tags:
        return georeference
    from modeseek.sources.formats.geotiff import from_tags  # here, since it loads tifffile and GDAL

    return from_tags(georeference)
