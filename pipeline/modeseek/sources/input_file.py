"""What a search for inputs finds."""

from typing import Any, NamedTuple


class InputFile(NamedTuple):
    """A file or a Zarr image that a run was asked for. `ImageFile` opens it.

    An image that is joined from several files has the location of the first.
    """

    id: str
    location: str
    coords: dict[str, Any]  # None where a list's cell is blank
    channel_files: dict[str, str] | None = None  # by the channel's name; "" where its file is missing

    @property
    def locations(self) -> list[str]:
        return list(filter(None, self.channel_files.values())) if self.channel_files else [self.location]


class Found(NamedTuple):
    """The outcome of a search for inputs."""

    files: list[InputFile]
    passed_over: dict[str, int]  # by extension, or by another reason
    suggested_pattern: str | None = None  # where the files seem to be one a channel, and no pattern joins them


def overlaid(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Join two sets of coordinates. A value from `above` wins, but a blank hides nothing."""
    return below | {name: value for name, value in above.items() if value is not None or name not in below}
