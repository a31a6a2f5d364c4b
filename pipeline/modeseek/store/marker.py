"""The marker: what an image's zarr.json says of it. Writing the marker commits the image."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ValidationError

from modeseek.core.description import Description, Georeference, Record
from modeseek.sources.patterns import Member, files_of
from modeseek.store import upgrade

# The attribute that holds the marker.
COMMITTED = "modeseek"
# A withdrawn image keeps its marker under this name, so that no reader takes the image for a result.
WITHDRAWN = "modeseek_withdrawn"


class Origin(Record):
    """Where an image came from. `sources.fingerprint` explains the two digests."""

    path: str
    stamp: str = ""
    content: str = ""
    channels: dict[str, str] | None = None  # of an image that is joined from files: the file of each channel
    # A mosaic's members, or a volume's slices. `path` and `channels` are then those of the first.
    mosaic: list[Member] | None = None

    @property
    def members(self) -> list[Member]:
        """An image that is no mosaic is its own only member."""
        return self.mosaic or [self.channels or self.path]

    @property
    def files(self) -> set[str]:
        return set(files_of(self.members))

    def shares_a_file_with(self, other: Self) -> bool:
        return bool(self.files & other.files)


class Marker(Description):
    """The description of an image, and how it came into the store. docs/store.md has the schema."""

    georeference: Annotated[Georeference | None, BeforeValidator(upgrade.georeference)] = None
    source: Origin
    plane: str  # what the image's id adds to its file's, such as "@t3z0"
    coords: dict[str, Any]
    seconds: float
    run: str | None = None  # the run that wrote the arrays
    damaged: bool = False  # a check found that, so the next run segments the image again
    # The store adds these when it commits the image.
    digest: str = ""
    version: str = ""
    checksums: dict[str, int] = {}  # a CRC-32 of every other object
    header: dict[str, Any] | None = None  # a copy of the store's, from which a lost one is restored

    @classmethod
    def among(cls, attributes: Mapping[str, Any] | None, name: str = COMMITTED) -> Self | None:
        """The marker in a group's attributes, if they hold a whole one."""
        if not attributes or name not in attributes:
            return None
        try:
            return cls.model_validate(attributes[name])
        except ValidationError:
            return None
