"""From folders, globs, lists and file names to input files with ids."""

import glob
import logging
import os
import posixpath
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

from modeseek.config import InputSettings
from modeseek.core.errors import InputError, ModeseekError, some
from modeseek.core.locations import (
    IMAGE_EXTENSIONS,
    Place,
    child,
    existing_files,
    filesystem,
    is_folder,
    is_remote,
    is_web_link,
    locate,
    locate_from,
    parent,
    printable,
    split_root,
)
from modeseek.core.names import CHANNEL, NamePattern
from modeseek.sources import by_products
from modeseek.sources.folders import entries_of, is_hidden_folder, matches_of
from modeseek.sources.formats.grids import zarr_images
from modeseek.sources.formats.maps import rasters
from modeseek.sources.formats.medical import dicom_files
from modeseek.sources.grouping import as_mosaics, as_volumes
from modeseek.sources.image_file import mask_location
from modeseek.sources.lists import Evidence, ListedImage, read_list
from modeseek.sources.patterns import Found, InputFile, overlaid, stack_place, suggest_pattern, with_pattern
from modeseek.sources.planes import is_chosen

log = logging.getLogger("modeseek")
_LIST_EXTENSIONS = (".txt", ".csv", ".tsv", ".lst")
_DEFAULTS = InputSettings()


def find_images(
    inputs: Iterable[Place],
    settings: InputSettings = _DEFAULTS,
    *,
    store: str | None = None,
    labels: Iterable[str] = (),
) -> Found:
    """Find every image under the inputs, once, in order of id. The `store` and the masks are not inputs.

    Nor is what lies at the locations `labels`, each a folder or a file of the user's truths or labels.
    """
    finder = _Finder(store, settings.exclude)
    locations = [locate(place) for place in inputs]
    files = _each_once(file for location in locations for file in finder.argument(location))

    def without(reason: str, is_unwanted: Callable[[str], bool]) -> list[InputFile]:
        kept = [file for file in files if not is_unwanted(file.location)]
        finder.passed_over[reason] += len(files) - len(kept)
        return kept

    dicom = dicom_files.sort_out(file.location for file in files)
    files = without("DICOM with no image", dicom.without_image.__contains__)
    files = [file for file in files if file.location not in dicom.further_slices]
    unlisted = [file.location for file in files if file.location not in finder.listed]
    files = without("thumbnails", by_products.thumbnails_among(unlisted).__contains__)
    exports = set(filter(by_products.is_export, unlisted))
    if len(exports) < len(files):  # or else it is they that the user wants segmented
        files = without("exports of modeseek", exports.__contains__)
    if settings.mask:
        files = without("masks", {mask_location(file.location, settings) for file in files}.__contains__)
    masks = by_products.masks_among([file.location for file in files]) - finder.listed
    files = without("masks", masks.__contains__)
    # A shell turns plate/* into names, so a name alone does not say that the file is wanted.
    if named := sorted(masks.intersection(locations)):
        log.warning(printable(f"Passed over as masks: {some(named)}. To segment one, name it in a list."))
    files = _told_apart(files)
    pattern = NamePattern(settings.pattern) if settings.pattern else None
    if pattern and files:
        example = printable(files[0].location)
        files = without("unlike input.pattern", lambda location: not pattern.match(location))
        if not files:
            raise InputError(f"No path ends like input.pattern, {pattern.text}. One is {example}. Check the pattern.")
        files = without("masks", partial(_is_mask_channel, pattern, settings))
        files = _told_apart(with_pattern(files, pattern))
        chosen = [file for file in files if is_chosen(stack_place(file, pattern), settings)]
        finder.passed_over["of another z or t"] += len(files) - len(chosen)
        files = chosen

    passed_over = dict((+finder.passed_over).most_common())
    if not files:
        seen = f" Passed over: {describe_counts(passed_over)}." if passed_over else ""
        raise InputError(
            f"No image was found in {some(locations) or 'no input'}. Looked for {', '.join(IMAGE_EXTENSIONS)} "
            f"and Zarr images, in subfolders too.{seen} Check the path, or convert the files to OME-TIFF."
        )
    suggested_pattern = None if settings.pattern else suggest_pattern(files)
    # Labels may lie in a folder among the images. If all files lie there, the labels are beside the images.
    of_labels = tuple(f"{location}/" for location in labels)
    files = [file for file in files if not f"{file.location}/".startswith(of_labels)] or files
    if settings.mosaic:
        files = as_mosaics(files, settings.mosaic_by)
    if settings.volumes:
        files = as_volumes(files, pattern)
    return Found(sorted(files, key=lambda file: file.id), passed_over, suggested_pattern)


def _is_mask_channel(pattern: NamePattern, settings: InputSettings, location: str) -> bool:
    """A01_masks.tif fits {well}_{channel}.tif, but is a channel only if `input.channels` names it."""
    match = pattern.match(location)
    channel = match.fields.get(CHANNEL, "").lower() if match else ""
    is_asked_for = channel in (str(each).lower() for each in settings.channels or ())
    return re.fullmatch(by_products.MASK_TAGS, channel) is not None and not is_asked_for


def _each_once(found: Iterable[InputFile]) -> list[InputFile]:
    files: dict[str, InputFile] = {}
    for file in found:
        earlier = files.setdefault(file.location, file)
        if _disagree(earlier.coords, file.coords) or _disagree(earlier.channel_files or {}, file.channel_files or {}):
            both = [each.coords | (each.channel_files or {}) for each in (earlier, file)]
            raise InputError(f"{file.location} is listed twice, with {both[0]} and {both[1]}. Remove one row.")
        files[file.location] = earlier._replace(
            coords=overlaid(earlier.coords, file.coords), channel_files=earlier.channel_files or file.channel_files
        )
    channels = {location for file in files.values() if file.channel_files for location in file.locations}
    return [file for file in files.values() if file.channel_files or file.location not in channels]


def describe_counts(counts: dict[str, int]) -> str:
    """Put counts into words, the largest first, as in "12 .czi, 2 hidden"."""
    return some((f"{count:,} {kind}" for kind, count in sorted(counts.items(), key=lambda item: -item[1])), 12)


def _disagree(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Tell whether both give a coordinate a value, and the values differ."""
    given = {name: value for name, value in first.items() if value is not None}
    return any(second.get(name) not in (None, value) for name, value in given.items())


def _is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS)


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

    def __init__(self, store: str | None, exclude: Sequence[str]) -> None:
        self.passed_over: Counter[str] = Counter()
        self.listed: set[str] = set()  # the files that a list names, which are wanted whatever they look like
        self._store = store
        self._exclude = [pattern.lower().replace("\\", "/").removeprefix("./").strip("/") for pattern in exclude]

    def argument(self, location: str) -> Iterator[InputFile]:
        try:
            yield from self._argument(location)
        except ModeseekError:
            raise
        except Exception as error:  # S3 clients raise many kinds
            raise InputError(
                f"{location} cannot be read: {error}. Check the permissions and the connection.{_hint_for(location)}"
            ) from error

    def _argument(self, location: str) -> Iterator[InputFile]:
        name = posixpath.basename(location)
        if is_folder(location):
            yield from self._folder(location, name)
        elif not filesystem(location).exists(location):
            if not glob.has_magic(location):
                suspects = "the path, and the credentials" if is_remote(location) else "the path"
                raise InputError(f"{printable(location)} does not exist. Check {suspects}.")
            yield from self._pattern(location)
        elif name.lower().endswith(_LIST_EXTENSIONS):
            yield from self._list(location)
        else:
            # A shell pattern such as folder/* names stray files too.
            location = _envi_data_of(location) or location
            name = posixpath.basename(location)
            yield from self._file(location, name, force=not posixpath.splitext(name)[1] or _has_header(location))

    def _is_excluded(self, *paths: str) -> bool:
        return any(_ends_like(path.lower(), pattern) for pattern in self._exclude for path in paths)

    def _is_excluded_file(self, location: str, path: str) -> bool:
        """Of the folders above it, only those count that its id shows."""
        return bool(self._exclude) and self._is_excluded(location, *map(str, PurePosixPath(path).parents))

    def _file(self, location: str, path: str, *, force: bool = False) -> Iterator[InputFile]:
        """Take a file that is named like an image, or with `force` any that is not hidden."""
        name = posixpath.basename(location)
        if name.startswith("."):
            self.passed_over["hidden"] += 1
        elif self._is_excluded_file(location, path):
            self.passed_over["excluded"] += 1
        elif force or _is_image_name(name) or dicom_files.is_dicom(location):
            yield InputFile(_as_id(path), location, {})
        else:
            extension = posixpath.splitext(name)[1].lower()
            self.passed_over[extension or "no extension"] += 1

    def _pattern(self, pattern: str) -> Iterator[InputFile]:
        root, matches = matches_of(pattern)
        if not matches:
            raise InputError(f"No file matches {printable(pattern)}. Check the pattern; ** also matches subfolders.")
        above = len(parent(root))
        for match, is_a_folder in matches.items():
            if is_a_folder:
                yield from self._folder(match, match[above:])
            else:
                match = _envi_data_of(match) or match
                yield from self._file(match, match[above:], force=_has_header(match))

    def _folder(self, top: str, top_id: str) -> Iterator[InputFile]:
        seen = set()
        pending = deque([top])
        while pending:
            folder = pending.popleft()
            identity = folder if is_remote(folder) else os.path.realpath(folder)
            if identity in seen or folder == self._store:
                continue
            seen.add(identity)
            if self._is_excluded(top_id + folder[len(top) :]) or folder.lower().strip("/") in self._exclude:
                self.passed_over["excluded folders"] += 1
                continue
            entries = entries_of(folder)
            if zarr_images.MARKS & set(entries):
                yield from self._zarr(folder, top_id + folder[len(top) :])
                continue
            for name, kind in entries.items():
                location = child(folder, name)
                if kind == "file":
                    yield from self._file(location, top_id + location[len(top) :], force=_has_header(name, entries))
                elif kind == "special":
                    self.passed_over["special"] += 1
                elif is_hidden_folder(name):
                    self.passed_over["hidden"] += 1
                elif kind == "folder":
                    pending.appendleft(location)
                else:  # links come last, so that a folder is found under its own name first
                    pending.append(location)

    def _zarr(self, location: str, path: str) -> Iterator[InputFile]:
        if zarr_images.has_attribute(location, "modeseek"):  # the root of a store, or an image in one
            return
        try:
            images = list(zarr_images.images_under(location))
        except Exception:  # reading it fails in the same way, and records the cause
            images = [("", {})]
        for inner, coords in images:
            if self._is_excluded_file(location + inner, path + inner):
                self.passed_over["excluded"] += 1
            else:
                yield InputFile(_as_id(path + inner), location + inner, coords)

    def _list(self, location: str) -> Iterator[InputFile]:
        folder = parent(location)
        entries = read_list(location, cache(partial(_evidence_of_path, folder)))
        if not entries:
            self.passed_over[posixpath.splitext(location)[1].lower()] += 1
        for entry in entries:
            # Where one file holds all channels, CellProfiler names it in the column of each.
            cells = set(entry.paths.values())
            files = self._listed(folder, *cells) if len(cells) == 1 else self._row(folder, entry)
            yield from (file._replace(coords=overlaid(file.coords, entry.coords)) for file in files)

    def _listed(self, list_folder: str, cell: str) -> Iterator[InputFile]:
        place, exists = _locate_listed(list_folder, cell)
        if exists and is_folder(place):
            return self._folder(place, _listed_path(place, list_folder))
        if not exists and "*" in place:
            return self._pattern(place)
        place = _envi_data_of(place) or place
        self.listed.add(place)
        return self._file(place, _listed_path(place, list_folder), force=True)

    def _row(self, list_folder: str, entry: ListedImage) -> Iterator[InputFile]:
        """Take the image whose channels are in the columns of one row. It has the id of the first."""
        places = {channel: cell and _locate_listed(list_folder, cell)[0] for channel, cell in entry.paths.items()}
        first = next(filter(None, places.values()))
        self.listed.add(first)
        for file in self._file(first, _listed_path(first, list_folder), force=True):
            yield file._replace(channel_files=places)


def _hint_for(location: str) -> str:
    return " For a public bucket, set AWS_NO_SIGN_REQUEST=YES." if location.startswith("s3://") else ""


def _ends_like(path: str, pattern: str) -> bool:
    """Compare name by name, so that * stays within one."""
    wanted = pattern.removeprefix("**/").replace("/**/", "/*/").split("/")
    names = path.split("/")[-len(wanted) :]
    return len(names) == len(wanted) and all(n == w or fnmatchcase(n, w) for n, w in zip(names, wanted, strict=True))


def _has_header(location: str, beside: Container[str] | None = None) -> bool:
    """Tell whether a file may be ENVI data. `beside` has the names in its folder, if those are known."""
    headers = [] if _is_image_name(location) else rasters.envi_header_names(location)
    if beside is not None:
        return any(header in beside for header in headers)
    return bool(headers and existing_files(headers))


def _envi_data_of(location: str) -> str | None:
    """Find the pixels, where a user has named their header."""
    stem, extension = posixpath.splitext(location)
    if extension.lower() != ".hdr":
        return None
    names = [stem + case(ending) for ending in rasters.ENVI_EXTENSIONS for case in (str.lower, str.upper)]
    return next(iter(existing_files(names)), None)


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
    if is_filler or is_web_link(cell) or "\0" in cell:
        return Evidence.NONE
    location, exists = _locate_listed(list_folder, cell)
    is_named_so = _is_image_name(cell) or cell.lower().rstrip("/").endswith(".zarr")
    if exists:
        return Evidence.FILE if is_named_so or not is_folder(location) else Evidence.FOLDER
    return Evidence.NAMED_LIKE_AN_IMAGE if is_named_so else Evidence.NONE


def _listed_path(location: str, list_folder: str) -> str:
    """Shorten a location to its path from the list's folder; for a file elsewhere, its folder and name."""
    inside = child(list_folder, "")
    if location.startswith(inside) and list_folder != "/":  # every file lies under /, however far from the list
        return location.removeprefix(inside)
    _, path = split_root(location)
    return "/".join(path.split("/")[-2:])
