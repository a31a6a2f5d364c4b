"""A store: its header, its copy of the model, the images that are committed in it, and flushing those to the disk."""

import ctypes
import json
import os
import sys
import zlib
from collections import abc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from modeseek.config import Config, Model
from modeseek.config.model import as_bytes
from modeseek.core.errors import SettingsError, StoreError
from modeseek.core.locations import is_remote
from modeseek.store import encoding, layout, pack
from modeseek.store.folder import Folder, parse_metadata
from modeseek.store.header import Header
from modeseek.store.marker import COMMITTED, WITHDRAWN, Marker
from modeseek.store.pack import Container, Pack
from modeseek.store.reading import Snapshot
from modeseek.version import __version__

PLAIN_GROUP = encoding.to_json(encoding.group({}))


def checksums(objects: Mapping[str, bytes]) -> dict[str, int]:
    return {key: zlib.crc32(data) for key, data in objects.items()}


def damage(container: Container, sums: Mapping[str, int]) -> list[str]:
    """The objects that are missing, or are not as they were written."""
    faults = []
    for (key, checksum), data in zip(sums.items(), container.get_each(list(sums)), strict=True):
        if data is None or zlib.crc32(data) != checksum:
            faults.append(f"{key} is {'missing' if data is None else 'damaged'}")
    return faults


def parents_of(image_id: str) -> list[str]:
    """The groups above an image, from "" for images/ itself downwards."""
    return ["", *(image_id[:end] for end, letter in enumerate(image_id) if letter == "/")]


class Occupant(NamedTuple):
    """What there is under an id."""

    container: Container
    metadata: dict[str, Any] | None  # its zarr.json, if it has a whole one

    @property
    def attributes(self) -> dict[str, Any]:
        return self.metadata["attributes"] if self.metadata else {}

    @property
    def is_image(self) -> bool:
        """Committed or withdrawn."""
        return COMMITTED in self.attributes or WITHDRAWN in self.attributes


class EncodedImage(NamedTuple):
    id: str
    marker: Marker
    objects: dict[str, bytes]
    metadata: bytes  # its zarr.json, which holds the marker
    is_packed: bool
    is_addition: bool  # of sets to an image, which replaces none of the objects that its marker vouches for


class Kept(NamedTuple):
    """The parts of a withdrawn image that a run adds to."""

    marker: Marker  # of those parts alone
    snapshot: Snapshot
    members: dict[str, Any]
    attributes: dict[str, Any]  # of the image, beside the marker


def _objects_in(container: Container, keys: Iterable[str]) -> dict[str, bytes]:
    keys = list(keys)
    return {key: data or b"" for key, data in zip(keys, container.get_each(keys), strict=True)}


def entry_of(container: Container) -> Occupant:
    return Occupant(container, parse_metadata(container.get("zarr.json")))


def children(group: Folder, *, packed: bool) -> tuple[set[str], set[str]]:
    """The names in a group that have a folder, and those that have a pack."""
    entries = group.entries()
    folders = {name for name, is_folder in entries.items() if is_folder}
    files = entries.keys() - folders - {pack.SUFFIX} if packed else ()
    return folders, {name.removesuffix(pack.SUFFIX) for name in files if name.endswith(pack.SUFFIX)}


def look_up(images: Folder, path: str, *, packed: bool) -> Occupant:
    """Read what is under an id. Where two runs have stored it both as a pack and as a folder, the pack counts."""
    if packed and (entry := entry_of(Pack(images, path + pack.SUFFIX))).is_image:
        return entry
    return entry_of(images / path)


def walk_markers(
    images: Folder, presumed: abc.Container[str] = (), prefix: str = "", *, packed: bool
) -> Iterator[tuple[str, Marker | None]]:
    """The id and marker of each committed image. Those in `presumed` are listed unread, with None.

    The groups on the way are not trusted, since one whose zarr.json was lost still holds its images.
    """
    folders, packs = children(images / prefix.rstrip("/"), packed=packed)
    for name in sorted(folders | packs):
        path = prefix + name
        if path in presumed:
            yield path, None
            continue
        entry = look_up(images, path, packed=name in packs)
        is_array = entry.metadata is not None and entry.metadata.get("node_type") == "array"
        if marker := Marker.among(entry.attributes):
            yield path, marker
        elif name in folders and not is_array and not entry.is_image:
            yield from walk_markers(images, presumed, f"{path}/", packed=packed)


class Store:
    """`store.opening` finds one that exists."""

    def __init__(self, place: str | Folder, header: Header) -> None:
        self.folder = Folder(place) if isinstance(place, str) else place
        self.header = header
        self.automatic_gates: dict[str, str] | None = None  # once a reader has found their thresholds

    @property
    def location(self) -> str:
        return self.folder.location

    @cached_property
    def config(self) -> Config:
        return self.header.settings()[0]

    def write_header(self) -> None:
        self.folder.put_metadata(encoding.to_json(encoding.group({"modeseek": self.header.model_dump()})))

    def image_folder(self, image_id: str) -> Folder:
        return self.folder / layout.IMAGES / image_id

    def names_in(self, group: str) -> list[str]:
        """The names directly in a group under images/ that may be images or groups."""
        folders, packs = children(self.image_folder(group), packed=self.header.is_packed)
        return sorted(folders | packs)

    def look_up(self, image_id: str) -> Occupant:
        return look_up(self.image_folder(""), image_id, packed=self.header.is_packed)

    def marker(self, image_id: str) -> Marker | None:
        """What is known of a committed image, or None."""
        return self.own_marker(self.look_up(image_id).attributes)

    def open_image(self, image_id: str) -> tuple[Marker, Snapshot] | None:
        """The marker of a committed image and its arrays, from one reading of its zarr.json."""
        entry = self.look_up(image_id)
        marker = self.own_marker(entry.attributes)
        return (marker, Snapshot(entry.container, entry.metadata)) if marker and entry.metadata else None

    def own_marker(self, attributes: Mapping[str, Any] | None, name: str = COMMITTED) -> Marker | None:
        marker = Marker.among(attributes, name)
        return marker if marker and marker.digest == self.header.digest else None

    def image_ids(self, presumed: abc.Container[str] = (), prefix: str = "") -> Iterator[str]:
        """The committed images. Those in `presumed` are listed if their folder or pack exists, without a read."""
        for image_id, marker in walk_markers(self.image_folder(""), presumed, prefix, packed=self.header.is_packed):
            if marker is None or marker.digest == self.header.digest:
                yield image_id

    def keeps(self, path: str) -> bool:
        """False for the arrays whose output is turned off."""
        return getattr(self.config.output, layout.in_part(path).partition("/")[0], True)

    def kept_parts(self, image_id: str, content: str, recipes: Mapping[str, str]) -> Kept | None:
        """What holds of a withdrawn image of this content: its main part, and the sets that have these recipes."""
        entry = self.look_up(image_id)
        marker = self.own_marker(entry.attributes, WITHDRAWN)
        if marker is None or entry.metadata is None or marker.source.content != content or marker.damaged:
            return None
        sets = {name: own for name, own in (marker.objects or {}).items() if recipes.get(name) == own.recipe}
        snapshot = Snapshot(entry.container, entry.metadata)
        parts = ("", *sets)
        sums = {key: checksum for key, checksum in marker.checksums.items() if layout.part_of(key) in parts}
        members = {path: member for path, member in snapshot.members.items() if layout.part_of(path) in parts}
        marker = marker.model_copy(update={"objects": sets, "checksums": sums})
        return Kept(marker, snapshot, members, {"ome": entry.attributes["ome"]} if "ome" in entry.attributes else {})

    def unpack(self, image_id: str) -> None:
        """Turn a withdrawn pack into a folder, for tiles to add their shards to."""
        container, metadata = self.look_up(image_id)
        if isinstance(container, Pack) and metadata:
            objects = _objects_in(container, metadata["attributes"][WITHDRAWN]["checksums"])
            self.image_folder(image_id).put_group(objects, encoding.to_json(metadata))
            container.remove_metadata()

    def encode(
        self,
        image_id: str,
        arrays: Mapping[str, NDArray[Any]],
        marker: Marker,
        written: Mapping[str, encoding.Encoding] | None = None,
        kept: Kept | None = None,
    ) -> EncodedImage:
        """Make the bytes that `commit` writes. The chunks of `written` are there already, and so is all that is `kept`.

        An image that still lacks one of the store's sets is written as withdrawn.
        """
        arrays = {path: values for path, values in arrays.items() if self.keeps(path)}
        chunks, encodings = encoding.encode_arrays(
            arrays, {path: layout.IMAGE_VARIABLES[layout.in_part(path)] for path in arrays}
        )
        encodings |= written or {}
        attributes = layout.group_attributes(list(encodings), marker, image_id)
        objects, members = encoding.hierarchy(encodings, attributes)
        objects |= chunks
        own = attributes[""]
        is_packed = self.header.is_packed and written is None
        if kept:
            members = kept.members | members
            own = kept.attributes
            is_packed = isinstance(kept.snapshot.container, Pack)
            objects |= _objects_in(kept.snapshot.container, kept.marker.checksums) if is_packed else {}
        if marker.objects:  # its sets come at several times, so this group does not list them
            objects[f"{layout.OBJECTS}/zarr.json"] = PLAIN_GROUP
            members[layout.OBJECTS] = encoding.group({}, {})
        sealed = marker.as_dict() | {
            "digest": self.header.digest,
            "version": __version__,
            "checksums": marker.checksums | checksums(objects),
            "header": self.header.model_dump(),
        }
        is_whole = self.config.objects.keys() <= (marker.objects or {}).keys()
        metadata = encoding.to_json(encoding.group(own | {COMMITTED if is_whole else WITHDRAWN: sealed}, members))
        is_packed = is_packed and sum(map(len, objects.values())) < pack.MOST_BYTES
        return EncodedImage(image_id, marker, objects, metadata, is_packed, is_addition=kept is not None)

    def commit(self, encoded: EncodedImage) -> None:
        """Write an image's objects, and its marker last."""
        image_id, marker, objects, metadata, is_packed, is_addition = encoded
        if not is_addition and not self.make_way(image_id, marker.source.content, for_pack=is_packed):
            return
        for group in parents_of(image_id)[1:]:
            _mend_once(self.image_folder(group).location, marker.run)
        container = self._pack(image_id) if is_packed else self.image_folder(image_id)
        container.put_group(objects, metadata)
        if is_addition and self.header.is_packed and not is_packed:  # it has outgrown its pack, which would hide it
            self._pack(image_id).remove_metadata()

    def _pack(self, image_id: str) -> Pack:
        return Pack(self.image_folder(""), image_id + pack.SUFFIX)

    def make_way(self, image_id: str, content: str, *, for_pack: bool = False) -> bool:
        """Call this before writing an image's objects. False says that its result is there already."""
        # A pack goes before any folder of its id, so it can spare the request for that.
        entry = entry_of(self._pack(image_id)) if for_pack else self.look_up(image_id)
        earlier = self.own_marker(entry.attributes)
        if earlier and earlier.source.content != content:
            # A run withdraws outdated results before it segments, so another run wrote this one.
            raise StoreError(
                f"Another run has stored {earlier.source.path} as {image_id} in {self.location}. Use another store."
            )
        if earlier and not earlier.damaged:
            return False
        if entry.metadata is not None and not for_pack:
            self.retract(image_id)  # no marker may stand over a mix of old chunks and new
        return True

    def retract(self, image_id: str) -> None:
        """Delete a marker. A folder's goes first, since a pack may hide it."""
        self.image_folder(image_id).remove_metadata()
        if self.header.is_packed and entry_of(self._pack(image_id)).is_image:
            self._pack(image_id).remove_metadata()

    def amend(self, image_id: str, changes: Mapping[str, Any], *, withdrawn: bool = False) -> None:
        """Change a marker, and none of its arrays.

        A withdrawn image is no result any more, but it is one again if its marker is amended without that flag.
        """
        container, metadata = self.look_up(image_id)
        if metadata is None:
            return
        attributes = metadata["attributes"]
        if fields := attributes.pop(COMMITTED, None) or attributes.pop(WITHDRAWN, None):
            attributes[WITHDRAWN if withdrawn else COMMITTED] = fields | changes
            container.put_metadata(encoding.to_json(metadata))

    def mend_groups(self, groups: Iterable[str]) -> list[str]:
        """Write the zarr.json of those groups under images/ that have no whole one, and return them."""
        return [group for group in groups if _mend(self.image_folder(group))]

    def damage(self, image_id: str) -> list[str]:
        """The objects of a committed image that are missing, or are not as they were written."""
        entry = self.look_up(image_id)
        marker = self.own_marker(entry.attributes)
        if marker is None:
            return []
        faults = damage(entry.container, marker.checksums)
        if not faults and isinstance(entry.container, Pack) and not entry.container.is_valid_zip():
            return ["its zip is damaged"]
        return faults


def _mend(group: Folder) -> bool:
    is_lost = group.attributes() is None
    if is_lost:
        group.put_metadata(PLAIN_GROUP)
    return is_lost


@lru_cache(maxsize=4096)
def _mend_once(location: str, run: str | None) -> None:
    """No group is deleted while a run writes, so each of its workers needs to look at one only once."""
    _mend(Folder(location))


def model_folder(part: str) -> str:
    return f"{layout.OBJECTS}/{part}" if part else layout.MODEL


def read_model(store: Store, part: str = "") -> Model | None:
    """None if that part was made without a model, or if its copy is lost or damaged."""
    reference = store.config.models.get(part)
    if reference is None:
        return None
    try:
        model = Model(as_bytes((store.folder / model_folder(part)).attributes() or {}), reference.name)
    except SettingsError:
        return None
    return model if model.digest == reference.digest else None


def keep_models(store: Store, config: Config) -> None:
    """Write the copies, unless whole ones are there."""
    for part, model in config.models.items():
        if isinstance(model, Model) and read_model(store, part) != model:
            if part:
                _mend(store.folder / layout.OBJECTS)
            (store.folder / model_folder(part)).put_metadata(encoding.to_json(encoding.group(json.loads(bytes(model)))))


def settings_with_model(store: Store) -> Config:
    """The store's settings, with each model itself in the place of the header's reference, if the copy is whole."""
    config = store.config
    sets = {
        name: own.model_copy(update={"model": read_model(store, name) or own.model})
        for name, own in config.objects.items()
    }
    return config.model_copy(update={"model": read_model(store) or config.model, "objects": sets})


def flush(store: Store, image_ids: Iterable[str] = ()) -> None:
    """Flush these images and the store's own records, as far as this machine holds them in memory."""
    if is_remote(store.location):  # an object is safe once it is written
        return
    try:
        if sys.platform == "linux":
            # That is a tenth of the cost of flushing each file. images/ may be a link to another disk.
            _flush_file_system(store.location)
            _flush_file_system(store.image_folder("").location)
        else:
            flush_files(store, image_ids)
    except OSError as error:
        raise StoreError(
            f"{store.location}: the results could not be flushed to the disk: {error.strerror}. "
            "Check the disk, then run the same command again."
        ) from error


def _flush_file_system(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


def flush_files(store: Store, image_ids: Iterable[str]) -> None:
    root = Path(store.location)
    paths = {root / "zarr.json", *(root / layout.RUNS).rglob("*"), *(root / layout.METRICS).rglob("*")}
    paths.update([root / layout.MODEL / "zarr.json", *(root / layout.OBJECTS).rglob("*")])
    for image_id in image_ids:
        paths.update((root / layout.IMAGES / image_id).rglob("*"))
        paths.add(root / layout.IMAGES / f"{image_id}{pack.SUFFIX}")
        paths.update(root / layout.IMAGES / group / "zarr.json" for group in parents_of(image_id))
    for path in filter(Path.is_file, paths):
        # Windows flushes only a file that is open for writing. Another run may have renamed this one away.
        with suppress(FileNotFoundError), path.open("rb+") as file:
            os.fsync(file.fileno())
