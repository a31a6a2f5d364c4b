"""Before any work: what images each file holds, and which of them the store has already."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from modeseek.errors import InputError, StoreError
from modeseek.flow.checks import Job
from modeseek.flow.failures import Failure
from modeseek.locations import filesystem, printable
from modeseek.sources import fingerprint
from modeseek.sources.discovery import InputFile
from modeseek.sources.image_file import ImageFile, blaming
from modeseek.store.root import Marker

# "stale": segment it. "amend": its arrays hold, but its path or coordinates are new.
# "taken": the store has a different file under its id.
State = Literal["stale", "done", "amend", "taken"]


class Image(NamedTuple):
    id: str
    location: str
    suffix: str
    coords: dict[str, Any]
    shape: tuple[int, int, int]  # c, y, x
    source: dict[str, str]  # path, stamp and content
    state: State
    stored_path: str | None
    has_windows: bool = False


class Surveyed(NamedTuple):
    file: InputFile
    images: list[Image]
    companions: list[str]
    failure: Failure | None
    rival: Image | None = None  # stands for an unreadable file whose failure would take another file's row


def survey_files(files: Sequence[InputFile], job: Job) -> list[Surveyed]:
    job.require_fit_worker()
    return [_survey(file, job) for file in files]


def _survey(file: InputFile, job: Job) -> Surveyed:
    settings, path = job.config.input, printable(file.location)
    try:
        with ImageFile(file.location, settings) as opened:
            planes, companions, parts = opened.planes, opened.companions, opened.parts
        markers = {suffix: job.store.marker(file.id + suffix) if job.store else None for suffix in planes}
        with blaming(file.location):
            source = {"path": path, "stamp": fingerprint.stamp(parts)}
            unchanged = [m["source"] for m in markers.values() if m and source.items() <= m["source"].items()]
            source = unchanged[0] if unchanged else source | {"content": fingerprint.content(parts)}
    except (InputError, MemoryError) as error:
        marker = job.store.marker(file.id) if job.store else None
        stored_path = marker["source"]["path"] if marker else path
        rival = Image(file.id, file.location, "", {}, (0, 0, 0), {"path": path}, "taken", stored_path)
        return Surveyed(file, [], [], Failure.of(file, error), rival if stored_path != path else None)
    images = []
    for suffix, plane in planes.items():
        image = image_of(
            file, suffix, plane.coords, (plane.n_channels, plane.shape[0], plane.shape[1]), source, markers[suffix]
        )
        images.append(image._replace(has_windows=opened.has_windows(suffix)))
    return Surveyed(file, images, companions, None)


def image_of(
    file: InputFile,
    suffix: str,
    coords: dict[str, Any],
    shape: tuple[int, int, int],
    source: dict[str, str],
    marker: Marker | None,
) -> Image:
    coords = (marker["coords"] if marker else {}) | file.coords | coords
    state, stored_path = _state(marker, source, coords), marker["source"]["path"] if marker else None
    return Image(file.id + suffix, file.location, suffix, coords, shape, source, state, stored_path)


def _state(marker: Marker | None, source: dict[str, str], coords: dict[str, Any]) -> State:
    if marker is None:
        return "stale"
    if marker["source"]["content"] != source["content"]:
        return "stale" if marker["source"]["path"] == source["path"] else "taken"
    if marker.get("damaged"):
        return "stale"
    return "done" if marker["source"] == source and marker["coords"] == coords else "amend"


def without_companions(surveyed: Sequence[Surveyed]) -> list[Surveyed]:
    """Of the files of an OME set, keep the first that describes the whole."""
    covered: set[str] = set()
    for entry in sorted(surveyed, key=lambda entry: (-len(entry.companions), entry.file.id)):
        if entry.file.location not in covered:
            covered.update(entry.companions)
    return sorted((entry for entry in surveyed if entry.file.location not in covered), key=lambda e: e.file.id)


def refuse_taken_ids(images: Sequence[Image], store: str) -> None:
    """A file that differs from the stored one at another path is another image, unless it moved.

    It moved if the old path is gone, and most files that took the same way are unchanged.
    """
    votes: Counter[tuple[str, str]] = Counter()
    for image in images:
        if image.stored_path not in (None, image.source["path"]):
            votes[_move(image)] += -1 if image.state == "taken" else 1
    taken = [
        image
        for image in images
        if image.state == "taken"
        and (votes[_move(image)] < 0 or filesystem(str(image.stored_path)).exists(image.stored_path))
    ]
    if taken:
        lines = [f"  {image.id}: stored from {image.stored_path}, now {image.source['path']}" for image in taken[:10]]
        raise StoreError(
            f"{store} holds other files under the ids of {len(taken):,} of these images:\n"
            + "\n".join(lines)
            + "\nUse another store, or name the folder above the inputs, so that their ids differ."
        )


def _move(image: Image) -> tuple[str, str]:
    old, new = str(image.stored_path).split("/"), image.source["path"].split("/")
    shared = len(os.path.commonprefix([old[::-1], new[::-1]]))
    return "/".join(old[: len(old) - shared]), "/".join(new[: len(new) - shared])
