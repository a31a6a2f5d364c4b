"""What a worker does for one image: read, segment, write. Only a failure travels back."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from modeseek.config import Config, InputSettings, every_plane
from modeseek.config.levels import Base
from modeseek.core.boxes import Box, Window
from modeseek.core.picture import Picture
from modeseek.engine.scale_tree.cloud import grid_for
from modeseek.engine.scale_tree.stages import first_scale
from modeseek.engine.segment import Products, segment, segment_with_pauses
from modeseek.flow.cluster.allocator import undo_eager_trimming
from modeseek.flow.cluster.checks import Job
from modeseek.flow.failures import Failure, stops_the_run
from modeseek.flow.planning.survey import Image, stored_under
from modeseek.flow.tiles.sizing import tile_side
from modeseek.sources.arrays import from_array
from modeseek.sources.fingerprint import plane_content
from modeseek.sources.image_file import ImageFile
from modeseek.store import layout
from modeseek.store.clearing import remove_replaced_folder
from modeseek.store.encoding import Encoding
from modeseek.store.marker import Marker
from modeseek.store.root import EncodedImage, Store

_TRIAL_SIDE = 32


class _OpenStack(threading.local):
    """The stack that this thread read last. It stays open, since its header grows with its length."""

    key: object = None
    file: ImageFile | None = None


_last = _OpenStack()


@contextmanager
def opened(image: Image, settings: InputSettings) -> Iterator[ImageFile]:
    if not image.suffix:
        with ImageFile(image.location, settings, image.channel_files) as file:
            yield file
        return
    key = (image.source.path, image.source.stamp, settings)
    if _last.file is None or _last.key != key:
        if _last.file is not None:
            _last.file.close()
            _last.file = None
        _last.file = ImageFile(image.location, settings, image.channel_files)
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
        picture = picture_of(image, job.config, array, Box.of((side, side)).window if side else None)
        segment(picture.cropped(Box.of((_TRIAL_SIDE, _TRIAL_SIDE))), job.config)
    except Exception as error:
        return Failure.of(image, error)
    return None


def segment_image(image: Image, job: Job, array: Any = None) -> Failure | None:
    return segment_in_turns([image], job, array)[0]


def segment_in_turns(images: Sequence[Image], job: Job, array: Any = None) -> list[Failure | None]:
    """Take all the images through one step before the next, so all are in memory at once.

    The code for one image does not fit the processor's cache, and that of one step does. For a small image, fetching
    the code is a large part of the time. Each image still fails, or is committed, by itself.
    """
    job.require_fit_worker()
    undo_eager_trimming()
    under_way = works = [_Work(image, job, array) for image in images]
    while under_way:
        under_way = [work for work in under_way if work.take_step()]
    return [work.failure for work in works]


class _Work:
    """The way of one image from its source into the store."""

    def __init__(self, image: Image, job: Job, array: Any) -> None:
        self.failure: Failure | None = None
        self._image = image
        self._seconds = 0.0  # of its own steps so far
        self._steps = self._all_steps(job, array)

    def take_step(self) -> bool:
        """Return False once the image is committed, or has failed."""
        started = time.perf_counter()
        try:
            next(self._steps)
        except StopIteration:
            return False
        except Exception as error:
            if stops_the_run(error):
                raise
            self.failure = Failure.of(self._image, error)
            return False
        self._seconds += time.perf_counter() - started
        return True

    def _all_steps(self, job: Job, array: Any) -> Iterator[None]:
        image = self._image
        store = job.reach_store()
        picture = picture_of(image, job.config, array)
        yield
        products = yield from segment_with_pauses(picture, job.config, store.header.value_scales)
        del picture  # encoding needs the memory
        yield
        encoded = encode(image, products, self._seconds, job)
        yield
        store.commit(encoded)
        if image.stored_path is not None:
            remove_replaced_folder(store, image.id)


def encode(
    image: Image,
    products: Products,
    seconds: float,
    job: Job,
    written: Mapping[str, Encoding] | None = None,
    checksums: Mapping[str, int] | None = None,
) -> EncodedImage:
    """Make what `Store.commit` takes. Tiles have `written` the rasters already, as objects with these `checksums`."""
    marker = Marker(
        **dict(products.description),
        source=image.source,
        plane=image.suffix,
        coords=image.coords,
        seconds=seconds,
        run=job.run_id,
        checksums=dict(checksums or {}),
    )
    return job.reach_store().encode(image.id, layout.image_arrays(products), marker, written)


def is_committed(image: Image, store: Store) -> bool:
    marker = store.marker(image.id)
    return bool(marker and marker.source.content == image.source.content and not marker.damaged)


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
            store.amend(image.id, {}, withdrawn=True)
