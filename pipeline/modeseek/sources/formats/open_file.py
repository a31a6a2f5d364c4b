"""What every reader is given: a file, and the side-cars that say more about it, such as a world file or a header."""

import posixpath
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, TypeVar

from modeseek.core.locations import existing_files


class SideCars:
    """Those of the image at `location`. All are looked for at once, since in object storage each look is a request."""

    def __init__(self, location: str) -> None:
        self.location = location

    def for_gdal(self) -> list[str]:
        """List those that GDAL looks for."""
        return self.among(_gdal_names(self.location))

    def world_files(self) -> list[str]:
        return self.among(_world_file_names(self.location))

    def prj_files(self) -> list[str]:
        return self.among(_prj_names(self.location))

    def among(self, locations: Iterable[str]) -> list[str]:
        """Pick out the locations at which there is a side-car."""
        return [location for location in locations if location in self._existing]

    @cached_property
    def _existing(self) -> list[str]:
        return existing_files(_gdal_names(self.location) + _prj_names(self.location))


def is_side_car_name(location: str) -> bool:
    """Tell whether this is the name of a note about an image, which no VRT has for a source."""
    endings = (".xml", ".msk", ".ovr", ".aux", ".hdr", ".sta", ".tab", ".wld", "w", ".rpb", ".rpc", ".txt", ".imd")
    return location.lower().endswith(endings) and not location.lower().endswith(".raw")


def _gdal_names(location: str) -> list[str]:
    stem, _ = posixpath.splitext(location)
    after_name = _in_both_cases(location, [".aux.xml", ".msk", ".ovr", ".hdr"])
    after_stem = _in_both_cases(stem, [".tab", ".rpb", "_rpc.txt", ".hdr", ".aux"])
    return _world_file_names(location) + after_name + after_stem


def _world_file_names(location: str) -> list[str]:
    stem, extension = posixpath.splitext(location)
    return _in_both_cases(stem, [f"{extension[:2]}{extension[-1:]}w", f"{extension}w", ".wld"])


def _prj_names(location: str) -> list[str]:
    stem, _ = posixpath.splitext(location)
    return _in_both_cases(stem, [".prj"])


def _in_both_cases(start: str, endings: Iterable[str]) -> list[str]:
    return [start + case(ending) for ending in endings for case in (str.lower, str.upper)]


_Resource = TypeVar("_Resource")


@dataclass
class OpenFile:
    location: str
    handle: IO[bytes]
    start: bytes  # its first bytes, which tell its format
    closing: ExitStack
    # Both kinds are part of the file's fingerprint. Companions, such as the files of an OME set, are no images of
    # their own. Side-cars may be, as the sources of a VRT are.
    companions: list[str] = field(default_factory=list)
    side_cars: list[str] = field(default_factory=list)

    @cached_property
    def beside(self) -> SideCars:
        """The side-cars that there are. `side_cars` has those that were read."""
        return SideCars(self.location)

    def keep_open(self, resource: AbstractContextManager[_Resource]) -> _Resource:
        """Close something when the file is closed."""
        return self.closing.enter_context(resource)
