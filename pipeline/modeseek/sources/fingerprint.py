"""Two ways to tell whether a source is the one that a result came from: a quick one and a sure one."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from modeseek.locations import filesystem, is_remote


def stamp(locations: Sequence[str]) -> str:
    """A digest of sizes and times of change. If it is the same, so is the content."""
    return hashlib.sha256(repr([mark for _, mark in _files(locations)]).encode()).hexdigest()[:32]


def content(locations: Sequence[str]) -> str:
    """A digest of every byte, which stays the same when files are moved or copied."""
    digest = hashlib.sha256()
    for path, _ in _files(locations):
        with filesystem(path).open(path) as file:
            while block := file.read(2**22):
                digest.update(block)
    return digest.hexdigest()


def _files(locations: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for location in locations:
        if is_remote(location):
            for path, entry in sorted(filesystem(location).find(location, detail=True).items()):
                yield f"s3://{path}", (entry["size"], entry.get("ETag"))
        else:
            for path in sorted(filesystem(location).find(location)) if os.path.isdir(location) else [location]:
                status = os.stat(path)
                # ctime notices a rewrite by a tool that puts the old mtime back.
                yield path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
