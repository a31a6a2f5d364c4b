"""What a folder holds, and what a glob matches, on a disk or in object storage."""

import glob
import os
import posixpath

from modeseek.core.errors import InputError
from modeseek.core.locations import child, filesystem, is_remote, listed_location, locate, parent, printable
from modeseek.sources.formats.grids import zarr_images

_SYSTEM_FOLDERS = ("__macosx", "$recycle.bin", "system volume information")


def is_hidden_folder(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def entries_of(folder: str) -> dict[str, str]:
    """List a folder's names, and whether each is a "file", a "folder", a "link" to one, or "special"."""
    if is_remote(folder):
        entries = {}
        for entry in filesystem(folder).ls(folder, detail=True):
            location = listed_location(folder, entry["name"])
            if location != folder:  # some tools write an empty object for the folder itself
                entries[posixpath.basename(location)] = "file" if entry["type"] == "file" else "folder"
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


def matches_of(pattern: str) -> tuple[str, dict[str, bool]]:
    """Give the last folder of a glob that has no wildcard, and whether each match is a folder, in order."""
    fs = filesystem(pattern)
    root = pattern
    while glob.has_magic(root) and not fs.isdir(root):  # a real folder may have brackets in its name
        root = parent(root)
    below_root = _with_any_case_of_extension(pattern.removeprefix(root))
    if is_remote(pattern):
        found = fs.glob(glob.escape(root) + below_root, detail=True)
        return root, {listed_location(root, name): found[name]["type"] != "file" for name in sorted(found)}
    return root, {match: os.path.isdir(match) for match in sorted(_glob(root, below_root.strip("/").split("/")))}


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
        entries = entries_of(here)
        if not zarr_images.MARKS & set(entries):
            matches += _glob(here, parts[at + 1 :] or ["*"])
            folders = [name for name, kind in entries.items() if kind == "folder" and not is_hidden_folder(name)]
            pending += [child(here, name) for name in folders]
    return matches
