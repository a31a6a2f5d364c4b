"""Rectangles of an image."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

Window = tuple[slice, slice]
_BAND_VALUES = 2**17


class Box(NamedTuple):
    """Rows top..bottom and columns left..right. As in a slice, `bottom` and `right` are not included."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: Sequence[int]) -> Self:
        """All of an image."""
        return cls(0, 0, shape[0], shape[1])

    @property
    def window(self) -> Window:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def corner(self) -> tuple[int, int]:
        return self.top, self.left

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    def grown(self, margin: int, shape: Sequence[int]) -> Self:
        """With a margin on every side, as far as an image of that shape goes."""
        top, left, bottom, right = self
        return type(self)(
            max(top - margin, 0), max(left - margin, 0), min(bottom + margin, shape[0]), min(right + margin, shape[1])
        )

    def within(self, outer: "Box") -> Self:
        """This box in the coordinates of an array that covers `outer`."""
        return type(self)(
            self.top - outer.top, self.left - outer.left, self.bottom - outer.top, self.right - outer.left
        )

    def overlap(self, other: "Box") -> Self:
        """The part that both boxes cover. If they do not meet, a side of its shape is 0 or negative."""
        return type(self)(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def from_even_corner(self) -> Self:
        """Extended by at most a pixel up and to the left, so that `top` and `left` are even."""
        return type(self)(self.top - self.top % 2, self.left - self.left % 2, self.bottom, self.right)

    def bands(self, n_channels: int = 1) -> list["Box"]:
        """The box cut into rows, so few that what is computed from them stays in the processor's cache."""
        rows = max(1, _BAND_VALUES // max(n_channels * (self.right - self.left), 1))
        return [
            self._replace(top=top, bottom=min(top + rows, self.bottom)) for top in range(self.top, self.bottom, rows)
        ]

    def squares(self, side: int) -> list["Box"]:
        """The box cut up in raster order."""
        corners = product(range(self.top, self.bottom, side), range(self.left, self.right, side))
        return [Box(top, left, min(top + side, self.bottom), min(left + side, self.right)) for top, left in corners]
