"""Files that lie among images and look like them, but are made from them: thumbnails, masks and our exports."""

import posixpath
import re
from collections.abc import Sequence
from itertools import product

from modeseek.config.levels import level_named
from modeseek.core.locations import IMAGE_EXTENSIONS, child
from modeseek.sources.formats.grids import zarr_images
from modeseek.sources.formats.maps.rasters import ENVI_EXTENSIONS
from modeseek.sources.grouping import MOSAIC_ID

_THUMBNAIL_TAG = re.compile(r"[-_ .]thumb(nail)?(?=$|[-_ .])|^thumb(nail)?[-_ ]")
_THUMBNAIL_FOLDER = re.compile(r"[_.]?thumb(nail)?s?")
# ImageXpress ends each name with an id of its own, which a thumbnail does not share with its image.
_UNIQUE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_EXTENSIONS = (*IMAGE_EXTENSIONS, *filter(None, ENVI_EXTENSIONS))
# What people and their programs add to an image's name to name its truth, and to the image's own to match.
MASK_TAGS = (
    "(?:cp_)?masks?|labels?|lbl|(?:ground[-_ ]?)?truths?|gt|seg|segmentations?|simple segmentation|instances|classes"
    "|anno|annotations?|rois?|roiset"
)
_IMAGE_TAGS = "imgs?|images?|raw"
# Cellpose writes these beside its masks. They are neither images nor truths.
_CELLPOSE_TAG = re.compile(r"_(?:flows|flows_cp|dp|dp_cp|cellprob|cp_output|outlines|outlines_cp|cp_outlines)$")
_PLANE = re.compile(r"@(?:[ptz]\d+)+$")  # the truth of one plane of a stack is named like movie@t3z0.png
# An image's id, which has its extension or is a mosaic's, and perhaps a plane, and then a level.
_LABEL_EXPORT = re.compile(
    rf"(?:{'|'.join(map(re.escape, _EXTENSIONS))}|\.zarr(?:/.+?)?|/{MOSAIC_ID})"
    r"(?:@[ptz\d]+)?\.(?P<level>\w+(?:\.\d+)?)(?:\.confidence)?\.tif$",
    re.IGNORECASE,
)


def thumbnails_among(locations: Sequence[str]) -> set[str]:
    """A thumbnail is named so, and has its image beside it or in the folder above. left_thumb.png alone is a thumb."""
    stems = {location: _UNIQUE_ID.sub("", posixpath.splitext(location.lower())[0]) for location in locations}
    present = set(stems.values())
    return {location for location, stem in stems.items() if _full_image_of(stem) in present}


def _full_image_of(stem: str) -> str | None:
    folder, name = posixpath.split(stem)
    if _THUMBNAIL_FOLDER.fullmatch(posixpath.basename(folder)):
        folder = posixpath.dirname(folder)
    full = child(folder, _THUMBNAIL_TAG.sub("", name))
    return None if full == stem else full


def stem_of(name: str, extensions: Sequence[str] = ()) -> str:
    """A name in lower case, without the extensions of images and any further `extensions`: a for A.ome.tif.png."""
    stem = name.lower().replace(".nii.gz", ".nii")
    while True:
        shorter, extension = posixpath.splitext(stem)
        if extension not in _EXTENSIONS and extension not in (".ome", ".zarr", *extensions):
            return stem
        stem = shorter


def without_mask_tag(stem: str) -> str:
    """Make a of a_masks, of mask_a and of a.tif_labels."""
    return _without_tag(stem, MASK_TAGS)


def without_image_tag(stem: str) -> str:
    """Make a of a_img and of image_a."""
    return _without_tag(stem, _IMAGE_TAGS)


def _without_tag(stem: str, tags: str) -> str:
    bare = re.sub(rf"[-_ .](?:{tags})$", "", stem)
    if bare == stem:
        bare = re.sub(rf"^(?:{tags})[-_ ]", "", stem)
    return stem_of(bare)


def masks_among(locations: Sequence[str]) -> set[str]:
    """A mask is named so and has its image beside it, or lies in a folder that is. face_mask.png alone is an image.

    The image of masks/a.png is a.tif or images/a.tif.
    """
    places = {location: (posixpath.dirname(location), stem_of(posixpath.basename(location))) for location in locations}
    images: set[tuple[str, str]] = set()
    for folder, stem in places.values():
        above, folder_name = posixpath.split(folder)
        homes = [folder, above] if re.fullmatch(_IMAGE_TAGS, folder_name.lower()) else [folder]
        images.update(product(homes, [stem, without_image_tag(stem)]))
    return {location for location, place in places.items() if not images.isdisjoint(_images_of_mask(*place))}


def _images_of_mask(folder: str, stem: str) -> list[tuple[str, str]]:
    """List the folders and stems that a file's image may have, if it is a mask."""
    bare = without_mask_tag(_CELLPOSE_TAG.sub("", stem))
    bare = stem_of(_PLANE.sub("", bare))
    # One word may say what the mask is of, as in a_nuclei_mask.
    beside = [(folder, bare), (folder, re.sub(r"[-_ ][a-z]+$", "", bare))] if bare != stem else []
    above, folder_name = posixpath.split(folder)
    return [*beside, (above, bare)] if re.fullmatch(MASK_TAGS, folder_name.lower()) else beside


def is_export(location: str) -> bool:
    """Tell whether `modeseek export` wrote this, as TIFF or as OME-Zarr."""
    if location.endswith(".ome.zarr"):
        return zarr_images.has_attribute(location, zarr_images.EXPORT_MARK)
    named = _LABEL_EXPORT.search(location)
    try:
        return bool(named and level_named(named["level"]))
    except ValueError:
        return False
