"""True segmentations: label images and BSDS .mat files, matched to a store's images by name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from modeseek.config import InputSettings
from modeseek.core.arrays import Array
from modeseek.core.errors import InputError, some
from modeseek.core.locations import IMAGE_EXTENSIONS, filesystem, is_remote
from modeseek.sources.image_file import ImageFile

EXTENSIONS = (".png", ".tif", ".tiff", ".mat")
_MOST_CHANNELS = 4  # colour and alpha


class Matches(NamedTuple):
    truth_of: dict[str, str]  # location, by image id
    ambiguous: dict[str, str]  # why, by image id
    unused: list[str]


def _name_parts(path: str) -> list[str]:
    """A path in lower case and without its extension, from the name upwards. A plane's suffix stays."""
    folder, name = posixpath.split(path.lower())
    while True:
        stem, at, suffix = name.rpartition("@")
        if not at or "." in suffix:  # the name has no plane's suffix
            stem = name
            at = suffix = ""
        base, extension = posixpath.splitext(stem)
        if extension not in (*EXTENSIONS, *IMAGE_EXTENSIONS, ".ome", ".zarr"):
            return [name, *reversed(folder.split("/"))]
        name = base + at + suffix


def match_truths(image_ids: Iterable[str], folder: str) -> Matches:
    """Pair equal names. Where a name occurs more than once, the folders above it decide."""
    fs = filesystem(folder)
    found = [f"s3://{path}" if is_remote(folder) else path for path in fs.find(folder)] if fs.isdir(folder) else []
    found = [
        path for path in found if path.lower().endswith(EXTENSIONS) and not posixpath.basename(path).startswith(".")
    ]
    if not found:
        raise InputError(f"{folder} is not a folder with {', '.join(EXTENSIONS)} files in it. Check --truth.")
    # Each path is filed under all its endings; the longest ending that a truth shares is the match.
    truths: dict[tuple[str, ...], list[str]] = defaultdict(list)
    images: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for index, paths in ((truths, found), (images, image_ids)):
        for path in paths:
            parts = _name_parts(path)
            for depth in range(1, len(parts) + 1):
                index[tuple(parts[:depth])].append(path)
    truth_of: dict[str, str] = {}
    ambiguous: dict[str, str] = {}
    taken: set[str] = set()
    for ending in sorted(truths.keys() & images.keys(), key=len, reverse=True):
        candidates = [path for path in truths[ending] if path not in taken]
        waiting = [name for name in images[ending] if name not in truth_of and name not in ambiguous]
        if len(candidates) == len(waiting) == 1:
            truth_of[waiting[0]] = candidates[0]
        elif candidates:
            ambiguous |= dict.fromkeys(
                waiting, f"its name does not decide between {some(waiting)} and {some(candidates)}"
            )
        taken.update(candidates if waiting else ())
    return Matches(truth_of, ambiguous, sorted(set(found) - taken))


def read_truths(location: str) -> list[Array]:
    """Read each annotation in a file as whole numbers (y, x), turned upright as its image is."""
    try:
        if location.lower().endswith(".mat"):
            return _bsds_annotations(location)
        samples = _palette_indices(location)
        if samples is None:
            samples = _stored_samples(location)
    except Exception as error:
        cause = str(error).removeprefix(f"{location}: ")
        raise InputError(
            f"{location} is not a label image or a BSDS .mat file ({type(error).__name__}: {cause})"
        ) from error
    if samples.dtype.kind == "f" and (samples != np.rint(samples)).any():
        raise InputError(f"{location} holds fractions or NaN, not labels. Save it with whole numbers.")
    if len(samples) == 1:
        return [samples[0]]
    # In a colour image, each colour is a segment.
    _, labels = np.unique(samples.reshape(len(samples), -1).T, axis=0, return_inverse=True)
    return [labels.reshape(samples.shape[1:])]


def _bsds_annotations(location: str) -> list[Array]:
    from scipy.io import loadmat

    with filesystem(location).open(location) as file:
        return [cell["Segmentation"][0, 0] for cell in loadmat(file)["groundTruth"].ravel()]


def _stored_samples(location: str) -> Array:
    """Read the one plane of a file, (c, y, x), with alpha as a channel and no conversion to colours."""
    with ImageFile(location, InputSettings(alpha=False)) as file:
        plane, *others = file.planes.values()
        if others or plane.n_channels > _MOST_CHANNELS:
            raise InputError("it holds a stack. Save each plane as a file, named like movie@t3z0.png.")
        plane.series = replace(plane.series, conversion=None)  # a palette may give two labels one colour
        return file.read(plane.suffix).values


def _palette_indices(location: str) -> Array | None:
    """Read the indices (1, y, x) of a palette PNG, of which `sources` gives only the colours. None for other files."""
    if not location.lower().endswith(".png"):
        return None
    with filesystem(location).open(location) as file, Image.open(file) as image:
        if image.mode != "P":
            return None
        return np.asarray(ImageOps.exif_transpose(image))[np.newaxis]
