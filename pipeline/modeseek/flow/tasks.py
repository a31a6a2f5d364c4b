"""What a worker does for one image: read, segment, write. Only a failure travels back."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from modeseek.boxes import Window
from modeseek.config import Config, InputSettings
from modeseek.engine.segment import segment
from modeseek.engine.values import ValueScale
from modeseek.errors import StoreError
from modeseek.flow.allocator import undo_eager_trimming
from modeseek.flow.checks import Job
from modeseek.flow.failures import Failure
from modeseek.flow.survey import Image
from modeseek.picture import Picture, from_array
from modeseek.sources.image_file import ImageFile
from modeseek.store import layout
from modeseek.store.root import Marker, Store

_last = threading.local()


@contextmanager
def opened(image: Image, settings: InputSettings) -> Iterator[ImageFile]:
    """The image's file. A stack stays open for its next plane, since its header grows with its length."""
    if not image.suffix:
        with ImageFile(image.location, settings) as file:
            yield file
        return
    if getattr(_last, "key", None) != (image.source, settings):
        if getattr(_last, "key", None):
            _last.key = _last.file.close()
        _last.file = ImageFile(image.location, settings)
        _last.key = (image.source, settings)
    yield _last.file


def picture_of(image: Image, config: Config, array: Any = None, window: Window | None = None) -> Picture:
    """From the file, or else all of the array that stands for it."""
    if array is not None:
        return from_array(array, config.input)
    with opened(image, config.input) as file:
        return file.read(image.suffix, window)


def segment_image(image: Image, job: Job, array: Any = None) -> Failure | None:
    store = job.reach_store()
    undo_eager_trimming()
    started = time.perf_counter()
    try:
        picture = picture_of(image, job.config, array)
        products = segment(picture, job.config, collection_scale(store, picture))
    except StoreError:
        raise
    except Exception as error:
        return Failure.of(image, error)
    marker = products.description | identity(image) | {"seconds": time.perf_counter() - started}
    arrays = layout.image_arrays(products)
    del picture, products
    store.commit(image.id, arrays, marker)
    return None


def is_committed(image: Image, store: Store) -> bool:
    marker = store.marker(image.id)
    return bool(marker and marker["source"]["content"] == image.source["content"] and not marker.get("damaged"))


def identity(image: Image) -> Marker:
    return {"source": image.source, "plane": image.suffix, "coords": image.coords}


def amend_markers(images: Sequence[Image], job: Job) -> None:
    store = job.reach_store()
    for image in images:
        store.amend(image.id, identity(image))


def family(picture: Picture) -> str:
    """Images can share a value scale if they have the same channels and type."""
    return f"{len(picture.values)} x {picture.values.dtype.name}{' RGB' * picture.is_rgb}, {list(picture.channels)}"


def collection_scale(store: Store, picture: Picture) -> ValueScale | None:
    fields = store.header.get("value_scales", {}).get(family(picture))
    return ValueScale.from_json(fields) if fields else None
