"""What a worker does for one image: read, segment, write. Only a failure travels back."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from modeseek.config import Config, InputSettings, every_plane
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.description import Description, Facts
from modeseek.core.picture import Picture
from modeseek.engine.scale_tree.cloud import grid_for
from modeseek.engine.scale_tree.stages import first_scale
from modeseek.engine.segment import Products
from modeseek.flow.cluster.allocator import undo_eager_trimming
from modeseek.flow.cluster.checks import Job
from modeseek.flow.failures import Failure, stops_the_run
from modeseek.flow.parts import LabelsOf, described, segment_parts
from modeseek.flow.planning.survey import Image, stored_under
from modeseek.flow.tiles.sizing import tile_side
from modeseek.sources.arrays import from_array
from modeseek.sources.fingerprint import plane_content
from modeseek.sources.image_file import ImageFile
from modeseek.store import layout
from modeseek.store.clearing import remove_replaced_folder
from modeseek.store.encoding import Encoding
from modeseek.store.marker import Marker
from modeseek.store.root import EncodedImage, Kept, Store, damage

_TRIAL_SIDE = 32


class _OpenStack(threading.local):
    """The stack or mosaic that this thread read last. It stays open, since its header grows with its length."""

    key: object = None
    file: ImageFile | None = None


_last = _OpenStack()


@contextmanager
def opened(image: Image, settings: InputSettings) -> Iterator[ImageFile]:
    if not (image.suffix or image.mosaic):
        with ImageFile(image.location, settings, image.channel_files) as file:
            yield file
        return
    key = (image.source.path, image.source.stamp, image.mosaic, settings)
    if _last.file is None or _last.key != key:
        if _last.file is not None:
            _last.file.close()
            _last.file = None
        _last.file = ImageFile(image.location, settings, image.channel_files, image.mosaic)
        _last.key = key
    yield _last.file


def picture_of(image: Image, config: Config, array: Any = None, window: Window | None = None) -> Picture:
    """From the file, or else all of the array that stands for it."""
    if array is not None:
        return from_array(array, config.input)
    with opened(image, config.input) as file:
        return file.read(image.suffix, window)


def identify_plane(image: Image, job: Job) -> Image | Failure:
    """Decode a plane of a Zarr image, to tell whether it is the one that the store has."""
    job.require_fit_worker()
    settings = job.config.input if image.is_wanted else every_plane(job.config.input)
    try:
        with opened(image, settings) as file:
            content = plane_content(file, image.suffix)
    except Exception as error:
        return Failure.of(image, error)
    source = image.source.model_copy(update={"content": content})
    stored = stored_under(image.id, job.store) if image.is_in_store else None
    return image._replace(source=source).compared_with(stored)


def try_image(image: Image, job: Job, array: Any = None) -> Failure | None:
    """Read an image, or its first tile, and segment a corner. That meets whatever the settings ask of it in vain."""
    job.require_fit_worker()
    try:
        for base in {Base.MODES, Base.FIXED}.intersection(job.config.bases):  # the grid has a limit on the size
            grid_for(image.shape[1:], image.shape[0], first_scale(base, job.config), job.config.scale_tree)
        side = tile_side(image.shape, job.config)
        whole = Box.of(image.shape[1:])
        picture = picture_of(image, job.config, array, Box.at(whole.start, side).window if side else None)
        corner = whole.overlap(Box.at(whole.start, _TRIAL_SIDE))
        segment_parts(picture.cropped(corner), job.config, job.config.parts, labels_in(corner, image, job, None))
    except Exception as error:
        return Failure.of(image, error)
    return None


def segment_images(images: Sequence[Image], job: Job) -> list[Failure | None]:
    """Each image fails, or is committed, before the next is read."""
    return [segment_image(image, job) for image in images]


def segment_image(image: Image, job: Job, array: Any = None) -> Failure | None:
    job.require_fit_worker()
    undo_eager_trimming()
    started = time.perf_counter()
    try:
        store = job.reach_store()
        kept = checked_parts(image, store)
        picture = picture_of(image, job.config, array)
        labels_of = labels_in(Box.of(image.shape[1:]), image, job, kept)
        made = segment_parts(picture, job.config, parts_to_make(job.config, kept), labels_of, store.header.value_scales)
        del picture  # encoding needs the memory
        store.commit(encode(image, made, kept, time.perf_counter() - started, job))
        if image.stored_path is not None:
            remove_replaced_folder(store, image.id)
    except Exception as error:
        if stops_the_run(error):
            raise
        return Failure.of(image, error)
    return None


def kept_parts(image: Image, store: Store) -> Kept | None:
    return store.kept_parts(image.id, image.source.content, image.recipes) if image.recipes else None


def checked_parts(image: Image, store: Store) -> Kept | None:
    """The `kept_parts` before any work. A run that did not finish may not have flushed them."""
    kept = kept_parts(image, store) if image.state == "partial" and not image.is_read_otherwise else None
    return None if kept is None or damage(kept.snapshot.container, kept.marker.checksums) else kept


def parts_to_make(config: Config, kept: Kept | None) -> list[str]:
    return [part for part in config.parts if kept is None or (part and part not in (kept.marker.objects or {}))]


def labels_in(box: Box, image: Image, job: Job, kept: Kept | None) -> LabelsOf:
    """Read the labels that a set is made from: those that the image keeps, or else the user's."""

    def labels_of(level: str, facts: Facts) -> Array:
        if kept and level in kept.marker.holding(level).levels:
            part = level if level in job.config.objects else ""
            place = job.config.stored_levels.index(level) if not part else 0
            return kept.snapshot.read([layout.prefix_of(part) + layout.LABELS], (place, *box.window))[0]
        assert job.label_files and image.label_files
        return job.label_files.read(image.label_files[level], image.id, image.shape[1:], facts, box)

    return labels_of


def encode(
    image: Image,
    made: Mapping[str, Products],
    kept: Kept | None,
    seconds: float,
    job: Job,
    written: Mapping[str, Encoding] | None = None,
    checksums: Mapping[str, int] | None = None,
) -> EncodedImage:
    """Make what `Store.commit` takes. Tiles have `written` the rasters already, as objects with these `checksums`."""
    description = described(made, image.recipes or {}, kept.marker if kept else None)
    marker = Marker(
        **{name: getattr(description, name) for name in Description.model_fields} | (image.new_facts or {}),
        source=image.source,
        plane=image.suffix,
        coords=image.coords,
        seconds=seconds + (kept.marker.seconds if kept else 0),
        run=job.run_id,
        checksums=(kept.marker.checksums if kept else {}) | dict(checksums or {}),
    )
    return job.reach_store().encode(image.id, layout.image_arrays(made), marker, written, kept)


def is_committed(image: Image, store: Store) -> bool:
    marker = store.marker(image.id)
    if marker is None or marker.source.content != image.source.content or marker.damaged:
        return False
    return _sets_that_hold(image, marker).keys() == (image.recipes or {}).keys()


def _sets_that_hold(image: Image, marker: Marker) -> dict[str, Any]:
    recipes = image.recipes or {}
    return {name: own.as_dict() for name, own in (marker.objects or {}).items() if recipes.get(name) == own.recipe}


def amend_markers(images: Sequence[Image], job: Job) -> None:
    store = job.reach_store()
    # A pack is written anew with its arrays, so after a power cut it must be checked as this run's.
    writer = {"run": job.run_id} if store.header.is_packed else {}
    for image in images:
        changes = {"source": image.source.model_dump(), "coords": image.coords, **(image.new_facts or {})}
        store.amend(image.id, changes | writer)


def withdraw_images(images: Sequence[Image], job: Job) -> None:
    store = job.reach_store()
    for image in images:
        if not is_committed(image, store):  # another run may have redone it since the survey
            # The sets that will be written over leave the marker first.
            stored = stored_under(image.id, store) if image.state == "partial" else None
            changes = {"objects": _sets_that_hold(image, stored.marker)} if stored else {}
            store.amend(image.id, changes, withdrawn=True)
