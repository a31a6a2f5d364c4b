"""Before any work: what images each file holds, and what the store has of them. This runs on the workers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from modeseek.config import InputSettings, every_plane
from modeseek.core.description import Facts
from modeseek.core.errors import StoreError
from modeseek.core.locations import printable
from modeseek.core.metrics import coordinate_of
from modeseek.core.text import caseless
from modeseek.flow.cluster.checks import Job
from modeseek.flow.failures import Failure
from modeseek.flow.parts import LabelFile
from modeseek.flow.progress import keeping_notices
from modeseek.sources.fingerprint import Fingerprint, is_of_pixels
from modeseek.sources.footprints import Footprint
from modeseek.sources.image_file import ImageFile
from modeseek.sources.patterns import InputFile, Member, files_of, overlaid, with_paths
from modeseek.sources.planes import Plane
from modeseek.store.marker import WITHDRAWN, Marker, Origin
from modeseek.store.root import Store

# "new": the store has nothing under its id. "done": it has its result.
# "amend": the arrays hold, but the path, coordinates or some facts are new, or the result was withdrawn.
# "stale": the result is damaged, or is of what the file held before.
# "partial": the result holds, but lacks a named set, or has one that is of other labels.
# "taken": the result is of a different file. "unread": only the plane's pixels can tell.
State = Literal["new", "done", "amend", "partial", "stale", "taken", "unread"]


class StoredPlane(NamedTuple):
    marker: Marker
    is_withdrawn: bool


class Image(NamedTuple):
    """A plane of an input file, or one that the file had when it was stored."""

    id: str
    location: str
    suffix: str
    coords: dict[str, Any]
    shape: tuple[int, ...]  # (c, y, x) or (c, z, y, x)
    source: Origin
    state: State = "unread"
    stored_path: str | None = None
    has_windows: bool = False
    is_wanted: bool = True  # False if the run does not ask for it, and only checks what the store has of it
    channel_files: dict[str, str] | None = None  # as in `InputFile`
    is_read_otherwise: bool = False  # than when it was stored, as after a release has learned more of its format
    is_in_store: bool = True  # False if the survey found nothing under its id, which spares later requests
    new_facts: dict[str, Any] | None = None  # that its marker lacks, and on which no array depends
    channel_names: tuple[str, ...] = ()  # if its files give any
    is_gone: bool = False  # its file is, and it keeps its result
    recipes: dict[str, str] | None = None  # of its named sets: from the survey those stored, in a plan those wanted
    label_files: dict[str, LabelFile] | None = None  # by set
    mosaic: list[Member] | None = None  # as in `InputFile`
    footprint: Footprint | None = None  # if it is on a map

    @property
    def locations(self) -> list[str]:
        return files_of(self.mosaic or [self.channel_files or self.location])

    @property
    def needs_work(self) -> bool:
        return self.is_wanted and self.state not in ("done", "amend")

    @property
    def is_outdated(self) -> bool:
        return self.state in ("stale", "taken", "partial")

    def compared_with(self, stored: StoredPlane | None) -> "Image":
        """The image with its state, once its content is known.

        It keeps the stored coordinates that it does not name, in any letter case. One that it gives as None goes.
        """
        named = set(map(caseless, self.coords))
        earlier = stored.marker.coords if stored else {}
        kept = {name: value for name, value in earlier.items() if caseless(coordinate_of(name)) not in named}
        coords = {name: value for name, value in (kept | self.coords).items() if value is not None}
        if stored is None:
            return self._replace(coords=coords, state="new")
        marker = stored.marker
        state: State
        is_same = marker.source.content == self.source.content
        if not is_same and stored.is_withdrawn and not self.is_wanted:
            return self._replace(coords=coords, state="new")  # there is neither a result to protect, nor work to do
        if not is_same:
            state = "stale" if marker.source.shares_a_file_with(self.source) else "taken"
        elif marker.damaged:
            state = "stale"
        elif marker.source != self.source or marker.coords != coords or self.new_facts or stored.is_withdrawn:
            state = "amend"
        else:
            state = "done"
        recipes = {name: str(own.recipe) for name, own in (marker.objects or {}).items()}
        return self._replace(coords=coords, state=state, stored_path=marker.source.path, recipes=recipes)


class FileToSurvey(NamedTuple):
    file: InputFile
    stored_suffixes: Sequence[str]  # of the planes that have a folder or a pack in the store


class Surveyed(NamedTuple):
    file: InputFile
    images: list[Image]
    companions: list[str]
    failure: Failure | None
    notices: Sequence[str] = ()  # what its reader warned of


def stored_under(image_id: str, store: Store | None) -> StoredPlane | None:
    if store is None:
        return None
    entry = store.look_up(image_id)
    attributes = entry.attributes
    if marker := store.own_marker(attributes):
        return StoredPlane(marker, is_withdrawn=False)
    if marker := store.own_marker(attributes, WITHDRAWN):
        return StoredPlane(marker, is_withdrawn=True)
    if entry.metadata is not None and (inner := next(store.image_ids(prefix=f"{image_id}/"), None)):
        raise StoreError(
            f"{store.location} has the image {inner}, so {image_id} cannot be the id of an image too. "
            "Rename it, or use another store."
        )
    return None


def stored_planes(request: FileToSurvey, job: Job) -> dict[str, StoredPlane]:
    """By suffix."""
    found = {suffix: stored_under(request.file.id + suffix, job.store) for suffix in request.stored_suffixes}
    return {suffix: stored for suffix, stored in found.items() if stored and stored.marker.plane == suffix}


def survey_files(requests: Sequence[FileToSurvey], job: Job) -> list[Surveyed]:
    job.require_fit_worker()
    surveyed = []
    for request in requests:
        with keeping_notices() as notices:
            entry = _survey(request, job)
        surveyed.append(entry._replace(notices=tuple(notices)))
    return surveyed


def _survey(request: FileToSurvey, job: Job) -> Surveyed:
    file = request.file
    stored = stored_planes(request, job)
    try:
        return _survey_readable(file, stored, job.config.input)
    except Exception as error:
        failure = Failure.of(file, error)
    # If only the choice of planes does not suit the file, its stored planes are as good as before.
    if stored and every_plane(job.config.input) != job.config.input:
        with suppress(Exception):
            readable = _survey_readable(file, stored, every_plane(job.config.input))
            unwanted = [image._replace(is_wanted=False) for image in readable.images]
            return readable._replace(images=unwanted, failure=failure)
    return survey_unreadable(file, stored, failure)


def _survey_readable(file: InputFile, stored: Mapping[str, StoredPlane], settings: InputSettings) -> Surveyed:
    with ImageFile(file.location, settings, file.channel_files, file.mosaic) as opened:
        fingerprint = Fingerprint(opened)
        chosen = {
            suffix: Image(
                id=file.id + suffix,
                location=file.location,
                suffix=suffix,
                coords=overlaid(plane.coords, file.coords) | plane.place,
                shape=(plane.n_channels, *plane.shape),
                source=_source_of(file),
                has_windows=opened.has_windows(suffix),
                channel_files=file.channel_files,
                mosaic=file.mosaic,
                footprint=Footprint.of(plane.shape[-2:], plane.facts.georeference),
                channel_names=tuple(plane.facts.channel_names or ()),
                is_in_store=suffix in stored,
                is_read_otherwise=suffix in stored and _differs(plane, stored[suffix].marker),
                new_facts=_new_facts(plane, stored[suffix].marker) if suffix in stored else None,
            )
            for suffix, plane in opened.planes.items()
        }
        others = {suffix: _as_stored(file, entry.marker) for suffix, entry in stored.items() if suffix not in chosen}
        images = [_identified(image, stored.get(image.suffix), fingerprint) for image in (chosen | others).values()]
        companions = opened.companions
    if any(image.state == "unread" and not image.is_wanted for image in images):
        with ImageFile(file.location, every_plane(settings), file.channel_files, file.mosaic) as opened:
            images = [
                image if image.suffix in opened.planes else image.compared_with(stored[image.suffix])
                for image in images
            ]
    return Surveyed(file, images, companions, None)


def _identified(image: Image, stored: StoredPlane | None, fingerprint: Fingerprint) -> Image:
    """The image with its source's digests, as far as they can be had without decoding it."""
    path = image.source.path
    before = stored.marker.source if stored else None
    if before and before.path == path and fingerprint.has_stamp(before.stamp):
        content = before.content
    elif not fingerprint.is_by_plane:
        content = fingerprint.file_content(like=before.content if before else None)
    elif before and before.path != path and not is_of_pixels(before.content):
        content = fingerprint.bytes_content  # the store knows this Zarr image by its bytes, and it has moved
    else:
        return image._replace(source=image.source.model_copy(update={"stamp": fingerprint.stamp}))
    source = image.source.model_copy(update={"stamp": fingerprint.stamp, "content": content})
    return image._replace(source=source).compared_with(stored)


def _source_of(file: InputFile) -> Origin:
    channels = file.channel_files and {name: printable(location) for name, location in file.channel_files.items()}
    mosaic = file.mosaic and [with_paths(member, printable) for member in file.mosaic]
    return Origin(path=printable(file.location), channels=channels, mosaic=mosaic)


def _differs(plane: Plane, marker: Marker) -> bool:
    """Tell whether a stored result has other channels, units or a place other than its plane has now."""

    def summary(n_channels: int, facts: Facts) -> tuple[Any, ...]:
        # The labels of a volume depend on the step between its slices too.
        sides = facts.voxel_size if marker.depth else facts.pixel_size
        size = [f"{side:.6g}" for side in sides or ()]
        is_placed = facts.georeference is not None
        return n_channels, facts.channel_names, size, facts.unit, facts.translation, facts.calibration, is_placed

    return summary(plane.n_channels, plane.facts) != summary(marker.channels, marker)


def _new_facts(plane: Plane, marker: Marker) -> dict[str, Any]:
    """Volumes and polygons are scaled by these when they are read, so a stored result needs no new work for them."""
    stated = {"z_step": plane.facts.z_step, "t_step": plane.facts.t_step, "downsample": plane.facts.downsample}
    return {name: value for name, value in stated.items() if value and value != getattr(marker, name)}


def survey_unreadable(file: InputFile, stored: Mapping[str, StoredPlane], failure: Failure) -> Surveyed:
    """A file that is merely gone keeps its results. Those of any other may be of what it held before."""
    path = printable(file.location)
    is_gone = failure.unseen_by is not None
    images = []
    for entry in stored.values():
        image = _as_stored(file, entry.marker)
        if is_gone and not entry.is_withdrawn and entry.marker.source.path == path:
            image = image._replace(source=entry.marker.source, is_wanted=True, is_gone=True)
        images.append(image.compared_with(entry))
    return Surveyed(file, images, [], failure)


def _as_stored(file: InputFile, marker: Marker) -> Image:
    """A plane that only the store knows of. Its content is unknown, so it equals none."""
    return Image(
        id=file.id + marker.plane,
        location=file.location,
        suffix=marker.plane,
        coords=file.coords,
        shape=(marker.channels, *marker.shape),
        source=_source_of(file),
        is_wanted=False,
        channel_files=file.channel_files,
        mosaic=file.mosaic,
    )


def without_companions(surveyed: Sequence[Surveyed]) -> list[Surveyed]:
    """Of the files of an OME set, keep the first that describes the whole."""
    covered: set[str] = set()
    for entry in sorted(surveyed, key=lambda entry: (-len(entry.companions), entry.file.id)):
        if entry.file.location not in covered:
            covered.update(entry.companions)
    return sorted((entry for entry in surveyed if entry.file.location not in covered), key=lambda e: e.file.id)
