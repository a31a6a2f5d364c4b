"""The marker: what an image's zarr.json says of it. Writing the marker commits the image."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

# The attribute that holds the marker. Under the second name, no reader takes the image for a result.
COMMITTED, WITHDRAWN = "modeseek", "modeseek_withdrawn"


class Source(BaseModel):
    """Where an image came from. `sources.fingerprint` explains the two digests."""

    model_config = ConfigDict(frozen=True)

    path: str
    stamp: str = ""
    content: str = ""


class Marker(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    source: Source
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

    @property
    def description(self) -> dict[str, Any]:
        return self.model_extra or {}
