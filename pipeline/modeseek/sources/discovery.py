"""From folders, globs, lists and file names to input files with ids."""

import glob
import os
import posixpath
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from modeseek.core.errors import InputError, ModeseekError, some
from modeseek.core.locations import (
    IMAGE_EXTENSIONS,
    Place,
    child,
    filesystem,
    is_address,
    is_remote,
    locate,
    locate_from,
    parent,
    printable,
    split_root,
)
from modeseek.sources.formats import zarr_images
from modeseek.sources.image_file import mask_location
from modeseek.sources.lists import Evidence, read_list

_LIST_EXTENSIONS = (".txt", ".csv", ".tsv", ".lst")
_SYSTEM_FOLDERS = ("__macosx", "$recycle.bin", "system volume information")


class InputFile(NamedTuple):
    """A file or a Zarr image that a run was asked for. `ImageFile` opens it."""

    id: str
    location: str
    coords: dict[str, Any]  # None where a list's cell is blank


class Found(NamedTuple):
    """The outcome of a search for inputs."""

    files: list[InputFile]
    passed_over: dict[str, int]  # by extension


def find_images(inputs: Iterable[Place], *, store: str | None = None, mask: str | None = None) -> Found:
    """Find every image under the inputs, once, in order of id. The `store` and the masks are not inputs."""
    finder = _Finder(store)
    locations = [locate(place) for place in inputs]
    files: dict[str, InputFile] = {}
    for file in (file for location in locations for file in finder.argument(location)):
        earlier = files.setdefault(file.location, file)
        if _disagree(earlier.coords, file.coords):
            raise InputError(
                f"{file.location} is listed twice, with {earlier.coords} and {file.coords}. Remove one row."
            )
        files[file.location] = earlier._replace(coords=_overlaid(earlier.coords, file.coords))
    if mask:
        masks = {mask_location(location, mask) for location in files}
        for location in masks & set(files):
            finder.passed_over["masks"] += 1
            del files[location]
    if not files:
        seen = f" Passed over: {describe_counts(finder.passed_over)}." if finder.passed_over else ""
        raise InputError(
            f"No image was found in {some(locations) or 'no input'}. Looked for {', '.join(IMAGE_EXTENSIONS)} "
            f"and Zarr images, in subfolders too.{seen} Check the path, or convert the files to OME-TIFF."
        )
    return Found(sorted(_told_apart(list(files.values()))), dict(finder.passed_over.most_common()))


def describe_counts(counts: dict[str, int]) -> str:
    """Put counts into words, the largest first, as in "12 .czi, 2 hidden"."""
    return some((f"{count:,} {kind}" for kind, count in sorted(counts.items(), key=lambda item: -item[1])), 12)


def _disagree(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Tell whether both give a coordinate a value, and the values differ."""
    given = {name: value for name, value in first.items() if value is not None}
    return any(second.get(name) not in (None, value) for name, value in given.items())


def _overlaid(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Join two sets of coordinates. A value from `above` wins, but a blank hides nothing."""
    return below | {name: value for name, value in above.items() if value is not None or name not in below}


def _is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS)


def _is_hidden_folder(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def _as_id(path: str) -> str:
    return printable(path).replace("\\", "%5C").strip("/")  # zarr reads a backslash as a separator


def _told_apart(files: list[InputFile]) -> list[InputFile]:
    """Lengthen ids that clash by the folders above them, as far as it takes."""
    while True:
        by_id = defaultdict(list)
        for index, file in enumerate(files):
            by_id[file.id].append(index)
        clashing = [index for indices in by_id.values() if len(indices) > 1 for index in indices]
        if not clashing:
            return files
        longer = {index: _longer_id(files[index]) for index in clashing}
        if all(files[index].id == name for index, name in longer.items()):
            raise InputError(f"{some(files[i].location for i in clashing)} would share an id. Rename one.")
        for index, name in longer.items():
            files[index] = files[index]._replace(id=name)


def _longer_id(file: InputFile) -> str:
    """Add one more folder to an id, if there is one. The last to be added is the letter of a drive."""
    root, path = split_root(file.location)
    names = path.split("/")
    if root.endswith(":/"):
        names.insert(0, root[0])  # without its colon: an id is a path in the store
    n_names = len(file.id.split("/")) + 1
    return _as_id("/".join(names[-n_names:]))


class _Finder:
    """Walks through arguments, and counts what it passes over.

    A method that takes a `path` makes ids of it: it is the end of the location, as far as ids show it.
    """

    def __init__(self, store: str | None) -> None:
        self.passed_over: Counter[str] = Counter()
        self._store = store

    def argument(self, location: str) -> Iterator[InputFile]:
        try:
            yield from self._argument(location)
        except ModeseekError:
            raise
        except Exception as error:  # S3 clients raise many kinds
            raise InputError(
                f"{location} cannot be read: {error}. Check the permissions and the connection."
            ) from error

    def _argument(self, location: str) -> Iterator[InputFile]:
        fs = filesystem(location)
        name = posixpath.basename(location)
        if fs.isdir(location):
            yield from self._folder(location, name)
        elif fs.exists(location) and name.lower().endswith(_LIST_EXTENSIONS):
            yield from self._list(location)
        elif fs.exists(location):
            # A shell pattern such as folder/* names stray files too.
            yield from self._file(location, name, force=not posixpath.splitext(name)[1])
        elif glob.has_magic(location):
            yield from self._pattern(location)
        else:
            suspects = "the path, and the credentials" if is_remote(location) else "the path"
            raise InputError(f"{printable(location)} does not exist. Check {suspects}.")

    def _file(self, location: str, path: str, *, force: bool = False) -> Iterator[InputFile]:
        """Take a file that is named like an image, or with `force` any that is not hidden."""
        name = posixpath.basename(location)
        if name.startswith("."):
            self.passed_over["hidden"] += 1
        elif force or _is_image_name(name):
            yield InputFile(_as_id(path), location, {})
        else:
            extension = posixpath.splitext(name)[1].lower()
            self.passed_over[extension or "no extension"] += 1

    def _pattern(self, pattern: str) -> Iterator[InputFile]:
        fs = filesystem(pattern)
        root = pattern
        while glob.has_magic(root) and not fs.isdir(root):  # a real folder may have brackets in its name
            root = parent(root)
        below_root = pattern.removeprefix(root)
        if is_remote(pattern):
            matches = [f"s3://{path}" for path in fs.glob(glob.escape(root) + below_root)]
        else:
            matches = _glob(root, _with_any_case_of_extension(below_root).strip("/").split("/"))
        if not matches:
            raise InputError(f"No file matches {printable(pattern)}. Check the pattern; ** also matches subfolders.")
        above = len(parent(root))
        for match in sorted(matches):
            if fs.isdir(match):
                yield from self._folder(match, match[above:])
            else:
                yield from self._file(match, match[above:])

    def _folder(self, top: str, top_id: str) -> Iterator[InputFile]:
        seen = set()
        pending = deque([top])
        while pending:
            folder = pending.popleft()
            identity = folder if is_remote(folder) else os.path.realpath(folder)
            if identity in seen or folder == self._store:
                continue
            seen.add(identity)
            entries = _entries(folder)
            if zarr_images.MARKS & set(entries):
                yield from self._zarr(folder, top_id + folder[len(top) :])
                continue
            for name, kind in entries.items():
                location = child(folder, name)
                if kind == "file":
                    yield from self._file(location, top_id + location[len(top) :])
                elif kind == "special":
                    self.passed_over["special"] += 1
                elif _is_hidden_folder(name):
                    self.passed_over["hidden"] += 1
                elif kind == "folder":
                    pending.appendleft(location)
                else:  # links come last, so that a folder is found under its own name first
                    pending.append(location)

    def _zarr(self, location: str, path: str) -> Iterator[InputFile]:
        if zarr_images.is_modeseek_store(location):
            return
        try:
            images = list(zarr_images.images_under(location))
        except Exception:  # reading it fails in the same way, and records the cause
            images = [("", {})]
        for inner, coords in images:
            yield InputFile(_as_id(path + inner), location + inner, coords)

    def _list(self, location: str) -> Iterator[InputFile]:
        folder = parent(location)
        entries = read_list(location, cache(partial(_evidence_of_path, folder)))
        if not entries:
            self.passed_over[posixpath.splitext(location)[1].lower()] += 1
        for entry in entries:
            place, exists = _locate_listed(folder, entry.path)
            path = _listed_path(place, folder)
            if exists and filesystem(place).isdir(place):
                files = self._folder(place, path)
            elif not exists and "*" in place:
                files = self._pattern(place)
            else:
                files = self._file(place, path, force=True)
            yield from (file._replace(coords=_overlaid(file.coords, entry.coords)) for file in files)


def _locate_listed(list_folder: str, cell: str) -> tuple[str, bool]:
    """Locate a listed path, from the list's folder or else the working one, and tell whether it exists."""
    with_slashes = cell.replace("\\", "/")  # the list may have been written on Windows
    for folder in (list_folder, os.curdir):
        for path in dict.fromkeys([cell, with_slashes]):
            location = locate_from(folder, path)
            if filesystem(location).exists(location):
                return location, True
    return locate_from(list_folder, with_slashes), False


def _evidence_of_path(list_folder: str, cell: str) -> Evidence:
    """Judge whether a cell of a list is a path."""
    is_filler = cell.strip("./\\~") == ""  # such as ".", which would name a folder that exists
    is_web_link = is_address(cell) and not is_remote(cell)
    if is_filler or is_web_link or "\0" in cell:
        return Evidence.NONE
    _, exists = _locate_listed(list_folder, cell)
    if exists:
        return Evidence.EXISTS
    if _is_image_name(cell) or cell.lower().endswith(".zarr"):
        return Evidence.NAMED_LIKE_AN_IMAGE
    return Evidence.NONE


def _listed_path(location: str, list_folder: str) -> str:
    """Shorten a location to its path from the list's folder; for a file elsewhere, its folder and name."""
    inside = child(list_folder, "")
    if location.startswith(inside) and list_folder != "/":  # every file lies under /, however far from the list
        return location.removeprefix(inside)
    _, path = split_root(location)
    return "/".join(path.split("/")[-2:])


def _entries(folder: str) -> dict[str, str]:
    """List a folder's names, and whether each is a "file", a "folder", a "link" to one, or "special"."""
    if is_remote(folder):
        entries = {}
        for entry in filesystem(folder).ls(folder, detail=True):
            key = entry["name"].rstrip("/")
            if f"s3://{key}" != folder:  # some tools write an empty object for the folder itself
                entries[posixpath.basename(key)] = "file" if entry["type"] == "file" else "folder"
        return entries
    try:
        with os.scandir(folder) as found:
            return {entry.name: _kind(entry) for entry in sorted(found, key=lambda entry: entry.name)}
    except OSError as error:
        raise InputError(
            f"{printable(folder)}: {error.strerror}. Make the folder readable, or name the others."
        ) from None


def _kind(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return "link" if os.path.isdir(entry) else "file"  # a broken link to an image fails as an image
    if entry.is_dir():
        return "folder"
    return "file" if entry.is_file() else "special"


def _with_any_case_of_extension(pattern: str) -> str:
    """Make a pattern such as *.tif match .TIF too."""
    stem, extension = posixpath.splitext(pattern)
    if glob.has_magic(extension):
        return pattern
    return stem + "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in extension)


def _glob(folder: str, parts: list[str]) -> list[str]:
    """Match as glob.glob does, except that ** enters no link, which may loop, and no Zarr hierarchy."""
    if "**" not in parts:
        return [locate(child(folder, path)) for path in glob.glob("/".join(parts), root_dir=folder)]
    at = parts.index("**")
    pending = [folder] if at == 0 else [match for match in _glob(folder, parts[:at]) if os.path.isdir(match)]
    matches = []
    while pending:
        here = pending.pop()
        entries = _entries(here)
        if not zarr_images.MARKS & set(entries):
            matches += _glob(here, parts[at + 1 :] or ["*"])
            folders = [name for name, kind in entries.items() if kind == "folder" and not _is_hidden_folder(name)]
            pending += [child(here, name) for name in folders]
    return matches
