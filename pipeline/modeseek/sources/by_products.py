"""Files that lie among images and look like them, but are made from them: thumbnails, and our own exports."""

import posixpath
import re
from collections.abc import Sequence

from modeseek.config.levels import level_named
from modeseek.core.locations import IMAGE_EXTENSIONS, child
from modeseek.sources.formats import zarr_images
from modeseek.sources.formats.maps import ENVI_EXTENSIONS

_THUMBNAIL_TAG = re.compile(r"[-_ .]thumb(nail)?(?=$|[-_ .])|^thumb(nail)?[-_ ]")
_THUMBNAIL_FOLDER = re.compile(r"[_.]?thumb(nail)?s?")
# ImageXpress ends each name with an id of its own, which a thumbnail does not share with its image.
_UNIQUE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_EXTENSIONS = (*IMAGE_EXTENSIONS, *filter(None, ENVI_EXTENSIONS))
# An image's id, which has its extension and perhaps a plane, and then a level.
_LABEL_EXPORT = re.compile(
    rf"(?:{'|'.join(map(re.escape, _EXTENSIONS))}|\.zarr(?:/.+?)?)(?:@[ptz\d]+)?\.(?P<level>\w+(?:\.\d+)?)\.tif$",
    re.IGNORECASE,
)


def thumbnails_among(locations: Sequence[str]) -> set[str]:
    """A thumbnail is named so, and has its image beside it or in the folder above. left_thumb.png alone is a thumb."""
    if not any("thumb" in location.lower() for location in locations):
        return set()
    stems = {location: _UNIQUE_ID.sub("", posixpath.splitext(location.lower())[0]) for location in locations}
    present = set(stems.values())
    return {location for location, stem in stems.items() if _full_image_of(stem) in present}


def _full_image_of(stem: str) -> str | None:
    folder, name = posixpath.split(stem)
    if _THUMBNAIL_FOLDER.fullmatch(posixpath.basename(folder)):
        folder = posixpath.dirname(folder)
    full = child(folder, _THUMBNAIL_TAG.sub("", name))
    return None if full == stem else full


def is_export(location: str) -> bool:
    """Tell whether `modeseek export` wrote this, as TIFF or as OME-Zarr."""
    if location.endswith(".ome.zarr"):
        return zarr_images.is_export(location)
    named = _LABEL_EXPORT.search(location)
    try:
        return bool(named and level_named(named["level"]))
    except ValueError:
        return False
