"""What holds the objects of one image: a `Folder`, or a `Pack`. The commit protocol and the readers know only this."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, Self

# Where some bytes start, and where they stop.
Span = tuple[int, int]


class Container(Protocol):
    """Its zarr.json describes all its other objects. What is not there reads as None."""

    location: str

    def afresh(self) -> Self:
        """The same place, with nothing remembered of what it held."""

    def get(self, key: str) -> bytes | None:
        """One object."""

    def get_each(self, keys: Sequence[str]) -> Iterator[bytes | None]:
        """Many objects, in few requests."""

    def get_end(self, key: str, size: int) -> bytes | None:
        """The last bytes of an object."""

    def get_spans(self, key: str, spans: Sequence[Span]) -> list[bytes] | None:
        """Parts of an object."""

    def put_group(self, objects: Mapping[str, bytes], metadata: bytes) -> None:
        """Write objects and their zarr.json, which never appears before they do."""

    def put_metadata(self, metadata: bytes) -> None:
        """Replace the zarr.json alone."""

    def remove_metadata(self) -> None:
        """Delete the zarr.json, if it is there. The other objects may go with it."""
