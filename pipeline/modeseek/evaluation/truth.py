"""True segmentations: label images and BSDS .mat files, matched to a store's images by name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from modeseek.core.errors import InputError, some
from modeseek.core.locations import IMAGE_EXTENSIONS, filesystem, is_remote

EXTENSIONS = (".png", ".tif", ".tiff", ".mat")


class Matches(NamedTuple):
    truth_of: dict[str, str]  # location, by image id
    ambiguous: dict[str, str]  # why, by image id
    unused: list[str]


def _name_parts(path: str) -> list[str]:
    """A path in lower case and without its extension, from the name upwards. A plane's suffix stays."""
    folder, name = posixpath.split(path.lower())
    while True:
        stem, at, suffix = (
            name.rpartition("@") if "." not in name.rpartition("@")[2] and "@" in name else (name, "", "")
        )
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


def read_truths(location: str) -> list[NDArray[Any]]:
    """Each annotation in a file, as integers (y, x). In a colour image, each colour is a segment."""
    try:
        with filesystem(location).open(location) as file:
            if location.lower().endswith(".mat"):
                from scipy.io import loadmat

                return [cell["Segmentation"][0, 0] for cell in loadmat(file)["groundTruth"].ravel()]
            if not location.lower().endswith(".png"):
                labels = tifffile.imread(file)
            elif (image := Image.open(file)).mode == "P":  # two labels may have one colour
                labels = np.asarray(image)
            else:
                file.seek(0)
                labels = imagecodecs.png_decode(file.read())
    except Exception as error:
        raise InputError(
            f"{location} is not a label image or a BSDS .mat file ({type(error).__name__}: {error})."
        ) from error
    if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
        raise InputError(f"{location} holds fractions or NaN, not labels.")
    if labels.ndim == 3 and labels.shape[2] <= 4:
        colors = labels.reshape(-1, labels.shape[2])
        labels = np.unique(colors, axis=0, return_inverse=True)[1].reshape(labels.shape[:2])
    return [labels]
