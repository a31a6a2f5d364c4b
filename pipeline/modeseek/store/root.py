"""A store: its settings, and the images that are committed in it."""

import hashlib
import json
import zlib
from collections.abc import Container, Iterator, Mapping
from typing import Any, Self

from numpy.typing import NDArray

from modeseek.config import Config
from modeseek.errors import StoreError
from modeseek.store import encoding, layout
from modeseek.store.folder import PARTIAL, Folder
from modeseek.version import __version__

Marker = dict[str, Any]
_PLAIN_GROUP = encoding.to_json(encoding.group({}))


def checksums(objects: Mapping[str, bytes]) -> dict[str, int]:
    return {key: zlib.crc32(data) for key, data in objects.items()}


class Store:
    def __init__(self, location: str, header: dict[str, Any]) -> None:
        self.folder, self.header = Folder(location), header

    @property
    def location(self) -> str:
        return self.folder.location

    @property
    def config(self) -> Config:
        return Config(**self.header["config"])

    @classmethod
    def planned(cls, location: str, config: Config) -> Self:
        """The store that `create` would make."""
        digest = hashlib.sha256(json.dumps(config.result_settings(), sort_keys=True).encode()).hexdigest()[:16]
        settings = json.loads(config.model_dump_json(exclude={"cluster"}))
        return cls(location, {"format": layout.FORMAT, "version": __version__, "config": settings, "digest": digest})

    @classmethod
    def find(cls, location: str) -> Self | None:
        """The store at a location, or None if nothing is there. Anything else there is an error."""
        folder = Folder(location)
        names = [name for name in folder.names() if not name.endswith(PARTIAL) and name != ".DS_Store"]
        header = (folder.attributes() or {}).get("modeseek")
        if not isinstance(header, dict) or "format" not in header:
            if names:
                raise StoreError(
                    f"{location} is not a modeseek store, and is not empty. Name a store, or a new folder for one."
                )
            return None
        if header["format"] != layout.FORMAT:
            raise StoreError(
                f"{location} has store format {header['format']}, written by modeseek {header.get('version')}, "
                f"which is newer than format {layout.FORMAT} of this modeseek, {__version__}. Upgrade modeseek."
            )
        return cls(location, header)

    @classmethod
    def open(cls, location: str) -> Self:
        if store := cls.find(location):
            return store
        raise StoreError(f"{location}: there is no store here. Check the path, or make one with `modeseek run`.")

    def create(self) -> None:
        """Write the header, then the groups that every store has."""
        self.folder.put({"zarr.json": encoding.to_json(encoding.group({"modeseek": self.header}))})
        self.folder.put({f"{layout.IMAGES}/zarr.json": _PLAIN_GROUP})

    def clear(self) -> None:
        """Delete all results. Markers go first, so that an interruption leaves no half image."""
        self.folder.remove(f"{layout.METRICS}/zarr.json")
        for image_id in list(self.image_ids()):
            self.retract(image_id)
        for name in (layout.SCRATCH, layout.METRICS, layout.IMAGES, layout.RUNS):
            self.folder.remove(name)

    def image_folder(self, image_id: str) -> Folder:
        return self.folder / f"{layout.IMAGES}/{image_id}"

    def marker(self, image_id: str) -> Marker | None:
        """What is known of a committed image, or None."""
        return self._own(self.image_folder(image_id).attributes())

    def _own(self, attributes: dict[str, Any] | None) -> Marker | None:
        marker = (attributes or {}).get("modeseek")
        return marker if marker and marker.get("digest") == self.header["digest"] else None

    def image_ids(self, presumed: Container[str] = (), prefix: str = "") -> Iterator[str]:
        """The committed images. Those in `presumed` are listed if their folder exists, without a read."""
        for name in self.image_folder(prefix.rstrip("/")).names():
            path = prefix + name
            if path in presumed:
                yield path
            elif name != "zarr.json" and (attributes := self.image_folder(path).attributes()) is not None:
                if "modeseek" not in attributes:
                    yield from self.image_ids(presumed, f"{path}/")
                elif self._own(attributes):
                    yield path

    def keeps(self, path: str) -> bool:
        """False for the arrays whose output is turned off."""
        return bool(self.header["config"]["output"].get(path.partition("/")[0], True))

    def retract(self, image_id: str) -> None:
        self.image_folder(image_id).remove("zarr.json")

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
        sums = marker.get("checksums", {}) | checksums(objects)
        marker = marker | {"digest": self.header["digest"], "version": __version__, "checksums": sums}

        folder = self.image_folder(image_id)
        earlier = self.marker(image_id)
        if earlier and earlier["checksums"] != sums:
            self.retract(image_id)  # no reader may see a mix of the old chunks and the new
        self._make_parents(image_id)
        folder.sweep()
        folder.put(objects)
        folder.put({"zarr.json": encoding.to_json(encoding.group(attributes[""] | {"modeseek": marker}, members))})

    def amend(self, image_id: str, changes: Marker) -> None:
        """Change the marker of a committed image, and none of its arrays."""
        folder = self.image_folder(image_id)
        if text := folder.get("zarr.json"):
            metadata = json.loads(text)
            metadata["attributes"]["modeseek"] |= changes
            folder.put({"zarr.json": encoding.to_json(metadata)})

    def _make_parents(self, image_id: str) -> None:
        for end, letter in enumerate(image_id):
            if letter == "/" and self.image_folder(image_id[:end]).attributes() is None:
                self.image_folder(image_id[:end]).put({"zarr.json": _PLAIN_GROUP})

    def damage(self, image_id: str) -> list[str]:
        """The objects of a committed image that are missing, or are not as they were written."""
        folder, faults = self.image_folder(image_id), []
        for key, checksum in (self.marker(image_id) or {}).get("checksums", {}).items():
            data = folder.get(key)
            if data is None or zlib.crc32(data) != checksum:
                faults.append(f"{key} is {'missing' if data is None else 'damaged'}")
        return faults
