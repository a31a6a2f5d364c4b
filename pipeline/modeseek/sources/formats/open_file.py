"""What every reader is given: a file, and a place to note the others that it draws on."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, TypeVar

from modeseek.sources.formats.side_cars import SideCars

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
