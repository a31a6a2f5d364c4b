"""Find the images that have a truth."""

import logging
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from modeseek.config import InputSettings
from modeseek.core.errors import InputError, SettingsError, some
from modeseek.core.locations import Place, printable
from modeseek.evaluation.matching import match_truths
from modeseek.learning.example import Workers
from modeseek.sources.discovery import find_images
from modeseek.sources.image_file import ImageFile
from modeseek.sources.input_file import InputFile

log = logging.getLogger("modeseek")
_FILES_A_TASK = 50


class Pair(NamedTuple):
    """A plane of an input file, and its truth."""

    id: str
    location: str
    suffix: str
    truth: str
    channel_files: dict[str, str] | None = None


def input_files(inputs: Place | Iterable[Place], truth_folder: str, settings: InputSettings) -> list[InputFile]:
    if hasattr(inputs, "ndim"):
        raise SettingsError("learn pairs images with truths by their files' names. Save the images, and give paths.")
    places = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    files = find_images(places, settings).files
    # The truths may lie in a folder among the images. If all files lie there, the truths are beside the images.
    return [file for file in files if not file.location.startswith(f"{truth_folder}/")] or files


def pair_with_truths(
    files: Sequence[InputFile], truth_folder: str, settings: InputSettings, workers: Workers
) -> list[Pair]:
    """In order of id. Images with no truth are passed over with a notice."""
    batches = [files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK)]
    found = [suffixes for batch in workers("reading headers", _suffixes_of, batches, settings) for suffixes in batch]
    planes = {
        file.id + suffix: Pair(file.id + suffix, file.location, suffix, "", file.channel_files)
        for file, suffixes in zip(files, found, strict=True)
        for suffix in suffixes
    }
    matches = match_truths(planes, truth_folder, images={place for file in files for place in file.locations})
    if matches.ambiguous:
        image_id, why = min(matches.ambiguous.items())
        raise InputError(printable(f"{image_id}: {why}. Give each image and its truth a name of their own."))
    if not matches.truth_of:
        raise InputError(
            printable(
                f"No image has a truth of its name in {truth_folder}. The images are {some(planes, 3)}, and the "
                f"truths {some(matches.unused, 3)}. Name each truth as its image, with any extension."
            )
        )
    if without := [image_id for image_id in planes if image_id not in matches.truth_of]:
        log.warning("Passed over, since no truth has their name: %s.", printable(some(without)))
    return [planes[image_id]._replace(truth=truth) for image_id, truth in sorted(matches.truth_of.items())]


def _suffixes_of(files: Sequence[InputFile], settings: InputSettings) -> list[list[str]]:
    suffixes = []
    for file in files:
        try:
            with ImageFile(file.location, settings, file.channel_files) as opened:
                suffixes.append(list(opened.planes))
        except InputError:
            suffixes.append([""])  # it matters only if it has a truth, and opening it again then tells the cause
    return suffixes
