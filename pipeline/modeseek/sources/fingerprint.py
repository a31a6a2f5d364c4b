"""Whether a source is the one that a result came from, by a quick stamp or its content, and opening it if so."""

import hashlib
import json
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from modeseek.config import InputSettings, every_plane
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.errors import ModeseekError
from modeseek.core.locations import child, filesystem, is_remote, listed_location, locate, printable
from modeseek.sources.image_file import ImageFile, blaming
from modeseek.sources.patterns import Member, with_paths

_OF_PIXELS = "pixels:"
_OF_TAGS = "etags:"
# Beyond this, objects are not fetched merely to be digested.
_MOST_FETCHED_BYTES = 2**24
# A larger image that can only be decoded whole is not worth its memory for a picture.
_MOST_DECODED_PIXELS = 2**25


class _MarkedFile(NamedTuple):
    path: str
    key: str  # its place in a Zarr image; "" for a file that stands alone
    mark: tuple[Any, ...]  # changes whenever the file does


class Fingerprint:
    """Of an input file, together with its companions, its side-cars and its mask."""

    def __init__(self, file: ImageFile) -> None:
        self._file = file
        with blaming(file.location):
            self._entries = [entry for location in file.parts for entry in _entries(location)]

    @cached_property
    def is_by_plane(self) -> bool:
        """Zarr images are changed in place, a plane at a time, so each plane has a content of its own."""
        return any(entry.key for entry in self._entries)

    @cached_property
    def stamp(self) -> str:
        """A digest of sizes and times of change, and then one of the chunks' names, if there are chunks."""
        marks = _short_digest([entry.mark for entry in self._entries])
        return marks + _short_digest([entry.key for entry in self._entries]) if self.is_by_plane else marks

    def has_stamp(self, stamp: str) -> bool:
        """If so, the content is the same too. A stored stamp may be only the first digest."""
        return bool(stamp) and self.stamp.startswith(stamp)

    @cached_property
    def bytes_content(self) -> str:
        """A digest of every byte, which stays the same when files are moved or copied."""
        digest = hashlib.sha256()
        with blaming(self._file.location):
            for entry in self._entries:
                with filesystem(entry.path).open(entry.path) as file:
                    while block := file.read(2**22):
                        digest.update(block)
        return digest.hexdigest()

    def file_content(self, like: str | None = None) -> str:
        """Of large objects, a digest of their ETags, which only a copy within the storage keeps. Else of the bytes.

        `like` is an earlier content, with which this one must be comparable.
        """
        has_tags = all(is_remote(entry.path) and entry.mark[1] for entry in self._entries)
        is_large = sum(entry.mark[0] for entry in self._entries) > _MOST_FETCHED_BYTES
        if has_tags and (like.startswith(_OF_TAGS) if like else is_large):
            return _OF_TAGS + self.stamp
        return self.bytes_content

    def has_content(self, content: str, suffix: str) -> bool:
        return content == (plane_content(self._file, suffix) if is_of_pixels(content) else self.file_content(content))


def is_of_pixels(content: str) -> bool:
    return content.startswith(_OF_PIXELS)


def plane_content(file: ImageFile, suffix: str) -> str:
    """A digest of one plane as it is read, whichever chunks it shares with other planes."""
    plane = file.planes[suffix]
    whole = Box.of(plane.shape)
    side = 2048 if plane.n_channels <= 16 else 512
    digest = hashlib.sha256(repr(plane.shape).encode())
    for box in whole.tiles(side) if file.has_windows(suffix) else [whole]:
        picture = file.read(suffix, box.window)
        digest.update(
            json.dumps([picture.values.dtype.name, picture.is_rgb, picture.facts.as_dict()], sort_keys=True).encode()
        )
        digest.update(np.ascontiguousarray(picture.values).data)
        digest.update(np.packbits(picture.valid).data)
    return _OF_PIXELS + digest.hexdigest()


def _short_digest(items: list[Any]) -> str:
    return hashlib.sha256(repr(items).encode()).hexdigest()[:32]


def _entries(location: str) -> Iterator[_MarkedFile]:
    if is_remote(location):
        fs = filesystem(location)
        own = fs.info(location)  # for an object, that needs no permission to list
        found = {own["name"]: own} if own["type"] == "file" else fs.find(location, detail=True)
        for name, entry in sorted(found.items()):
            path = listed_location(location, name)
            yield _MarkedFile(path, path[len(location) :], (entry["size"], entry.get("ETag") or entry.get("etag")))
        return
    for path in sorted(_files_under(location)) if os.path.isdir(location) else [location]:
        status = os.stat(path)
        # ctime notices a rewrite by a tool that puts the old mtime back.
        yield _MarkedFile(path, path[len(location) :], (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _files_under(folder: str) -> Iterator[str]:
    """Links are followed, as Zarr follows them."""
    for parent, _, names in os.walk(folder, followlinks=True):
        yield from (locate(os.path.join(parent, name)) for name in names)


@contextmanager
def open_original(
    path: str,
    channel_files: Mapping[str, str] | None,
    suffix: str,
    settings: InputSettings,
    *,
    stamp: str,
    content: str,
    mosaic: Sequence[Member] | None = None,
    part: Literal["values", "valid"] = "values",
) -> Iterator[Callable[[Window], Array] | None]:
    """Give a function from a window to values (c, y, x), or None if the file is gone or has changed.

    `suffix` names the plane. `stamp` and `content` are the file's fingerprints from when it was segmented.
    With `part="valid"`, the function tells which pixels (y, x) have data.
    """
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open_as_stored(path, channel_files, every_plane(settings), mosaic))
            found = Fingerprint(file)
            is_same = suffix in file.planes and (found.has_stamp(stamp) or found.has_content(content, suffix))
        except (ModeseekError, OSError):
            is_same = False
        if is_same and file.has_windows(suffix):
            yield lambda window: getattr(file.read(suffix, window), part)
        elif is_same and prod(file.planes[suffix].shape) <= _MOST_DECODED_PIXELS:
            whole = getattr(file.read(suffix), part)
            yield lambda window: whole[..., *window]
        else:
            yield None


def open_as_stored(
    path: str, channel_files: Mapping[str, str] | None, settings: InputSettings, mosaic: Sequence[Member] | None = None
) -> ImageFile:
    """Open an image by the paths that a store has for it."""
    on_disk = channel_files and {name: _on_disk(location) for name, location in channel_files.items()}
    return ImageFile(_on_disk(path), settings, on_disk, mosaic and [with_paths(member, _on_disk) for member in mosaic])


def _on_disk(path: str) -> str:
    """Undo `printable`. A name may also hold a real %E9, so only its folder can tell which file is meant."""
    if "%" not in path or is_remote(path) or os.path.lexists(path):
        return path
    folder, name = posixpath.split(path)
    folder = _on_disk(folder)
    with suppress(OSError):
        name = next((entry for entry in os.listdir(folder) if printable(entry) == name), name)
    return child(folder, name)
