"""A store: its header, and the images that are committed in it."""

import zlib
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from modeseek.config import Config
from modeseek.core.errors import StoreError
from modeseek.store import encoding, layout
from modeseek.store.folder import Folder
from modeseek.store.header import Header
from modeseek.store.marker import COMMITTED, WITHDRAWN, Marker
from modeseek.version import __version__

PLAIN_GROUP = encoding.to_json(encoding.group({}))


def checksums(objects: Mapping[str, bytes]) -> dict[str, int]:
    return {key: zlib.crc32(data) for key, data in objects.items()}


def damage(folder: Folder, sums: Mapping[str, int]) -> list[str]:
    """The objects of a folder that are missing, or are not as they were written."""
    faults = []
    for key, checksum in sums.items():
        data = folder.get(key)
        if data is None or zlib.crc32(data) != checksum:
            faults.append(f"{key} is {'missing' if data is None else 'damaged'}")
    return faults


def parents_of(image_id: str) -> list[str]:
    """The groups above an image, from "" for images/ itself downwards."""
    return ["", *(image_id[:end] for end, letter in enumerate(image_id) if letter == "/")]


def walk_markers(
    images: Folder, presumed: Container[str] = (), prefix: str = ""
) -> Iterator[tuple[str, Marker | None]]:
    """The id and marker of each committed image. Folders in `presumed` are listed unread, with None.

    The groups on the way are not trusted, since one whose zarr.json was lost still holds its images.
    """
    for name in (images / prefix.rstrip("/")).subfolders():
        path = prefix + name
        if path in presumed:
            yield path, None
            continue
        metadata = (images / path).metadata() or {"attributes": {}}
        if marker := Marker.among(metadata["attributes"]):
            yield path, marker
        elif metadata.get("node_type") != "array" and not {COMMITTED, WITHDRAWN} & set(metadata["attributes"]):
            yield from walk_markers(images, presumed, f"{path}/")


class Store:
    """`store.opening` finds one that exists."""

    def __init__(self, location: str, header: Header) -> None:
        self.folder = Folder(location)
        self.header = header

    @property
    def location(self) -> str:
        return self.folder.location

    @cached_property
    def config(self) -> Config:
        return self.header.settings()[0]

    def write_header(self) -> None:
        self.folder.put({"zarr.json": encoding.to_json(encoding.group({"modeseek": self.header.model_dump()}))})

    def image_folder(self, image_id: str) -> Folder:
        return self.folder / layout.IMAGES / image_id

    def marker(self, image_id: str) -> Marker | None:
        """What is known of a committed image, or None."""
        return self.own_marker(self.image_folder(image_id).attributes())

    def own_marker(self, attributes: Mapping[str, Any] | None, name: str = COMMITTED) -> Marker | None:
        marker = Marker.among(attributes, name)
        return marker if marker and marker.digest == self.header.digest else None

    def image_ids(self, presumed: Container[str] = (), prefix: str = "") -> Iterator[str]:
        """The committed images. Those in `presumed` are listed if their folder exists, without a read."""
        for image_id, marker in walk_markers(self.image_folder(""), presumed, prefix):
            if marker is None or marker.digest == self.header.digest:
                yield image_id

    def keeps(self, path: str) -> bool:
        """False for the arrays whose output is turned off."""
        return getattr(self.config.output, path.partition("/")[0], True)

    def commit(
        self,
        image_id: str,
        arrays: Mapping[str, NDArray[Any]],
        marker: Marker,
        written: Mapping[str, encoding.Encoding] | None = None,
    ) -> None:
        """Write an image's arrays, and its marker last. The chunks of `written` are there already."""
        arrays = {path: values for path, values in arrays.items() if self.keeps(path)}
        chunks, encodings = encoding.encode_arrays(arrays, layout.IMAGE_VARIABLES)
        encodings |= written or {}
        attributes = layout.group_attributes(list(encodings), marker, image_id)
        objects, members = encoding.hierarchy(encodings, attributes)
        objects |= chunks
        sealed = marker.as_dict() | {
            "digest": self.header.digest,
            "version": __version__,
            "checksums": marker.checksums | checksums(objects),
            "header": self.header.model_dump(),
        }
        commit_marker = encoding.to_json(encoding.group(attributes[""] | {COMMITTED: sealed}, members))

        if not self.make_way(image_id, marker.source.content):
            return
        folder = self.image_folder(image_id)
        self.mend_groups(parents_of(image_id)[1:])
        folder.sweep()
        folder.put(objects)
        folder.put({"zarr.json": commit_marker})

    def make_way(self, image_id: str, content: str) -> bool:
        """Call this before writing an image's objects. False says that its result is there already."""
        folder = self.image_folder(image_id)
        attributes = folder.attributes()
        earlier = self.own_marker(attributes)
        if earlier and earlier.source.content != content:
            # A run withdraws outdated results before it segments, so another run wrote this one.
            raise StoreError(
                f"Another run has stored {earlier.source.path} as {image_id} in {self.location}. Use another store."
            )
        if earlier and not earlier.damaged:
            return False
        if attributes is not None:
            self.retract(image_id)  # no marker may stand over a mix of old chunks and new
        return True

    def retract(self, image_id: str) -> None:
        """Delete a marker."""
        self.image_folder(image_id).remove("zarr.json")

    def amend(self, image_id: str, changes: Mapping[str, Any], *, withdrawn: bool = False) -> None:
        """Change a marker, and none of its arrays.

        A withdrawn image is no result any more, but it is one again if its marker is amended without that flag.
        """
        folder = self.image_folder(image_id)
        metadata = folder.metadata() or {"attributes": {}}
        attributes = metadata["attributes"]
        if fields := attributes.pop(COMMITTED, None) or attributes.pop(WITHDRAWN, None):
            attributes[WITHDRAWN if withdrawn else COMMITTED] = fields | changes
            folder.put({"zarr.json": encoding.to_json(metadata)})

    def mend_groups(self, groups: Iterable[str]) -> list[str]:
        """Write the zarr.json of those groups under images/ that have no whole one, and return them."""
        lost = [group for group in groups if self.image_folder(group).attributes() is None]
        for group in lost:
            self.image_folder(group).put({"zarr.json": PLAIN_GROUP})
        return lost

    def damage(self, image_id: str) -> list[str]:
        """The objects of a committed image that are missing, or are not as they were written."""
        marker = self.marker(image_id)
        return damage(self.image_folder(image_id), marker.checksums) if marker else []
