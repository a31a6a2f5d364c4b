"""The groups of images that a report offers, and the value of a count, an area or a gate in each.

`Collection.summary` reads every region table each time that it is called. So the report asks it once, by image, and
pools those sums here for every grouping, with the summary's own groups. The page only shows the values.
"""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

import numpy as np
import xarray as xr

from modeseek.core.arrays import Array
from modeseek.results.collections.listing import Status, has_status
from modeseek.results.collections.summary import groups_of
from modeseek.view.report.columns import given, plain
from modeseek.view.report.wells import Wells

Format = Literal["total", "mean", "share"]
_RATIO_DECIMALS = 6


class Column(TypedDict):
    title: str
    values: list[Any]  # by group


class Grouping(TypedDict):
    """Each list is by group."""

    title: str
    keys: list[Column]  # what tells the groups apart
    notes: list[Column]  # of wells: the other coordinates that have one value in each, such as the drug
    nDone: list[int]
    nFailed: list[int]
    nMissing: list[int]


class Quantity(TypedDict):
    title: str
    format: Format
    values: list[list[float | None]]  # by grouping, and then by group
    overall: float | None


class Groups:
    """The groupings are by well, if there are wells, then by each coordinate, and last by image."""

    def __init__(self, metrics: xr.Dataset, coords: Mapping[str, Array], wells: Wells | None) -> None:
        self._metrics = metrics
        self.is_done = has_status(metrics, "done")
        self.groupings: list[Grouping] = []
        self._numbers: list[Array] = []  # by grouping, the group of each image
        if wells:
            plates = {"plate": np.array(wells["plates"], object)} if any(wells["plates"]) else {}
            others = {name: values for name, values in coords.items() if name not in wells["coords"].values()}
            self._add("well", plates | {"well": np.array(wells["names"], object)}, others)
        for name, values in coords.items():
            if not wells or name != wells["coords"].get("well"):
                self._add(name, {name: values}, {})
        self._add("image", {"image": metrics["image"].values.astype(object)}, {})

    def _add(self, title: str, keys: dict[str, Array], others: Mapping[str, Array]) -> None:
        numbers, _ = groups_of(keys, self.is_done.size)
        firsts = np.unique(numbers, return_index=True)[1]

        def columns(by_image: Mapping[str, Array]) -> list[Column]:
            return [Column(title=name, values=given(values[firsts])) for name, values in by_image.items()]

        def count(status: Status) -> list[int]:
            return list(np.bincount(numbers[has_status(self._metrics, status)], minlength=firsts.size).tolist())

        notes = {name: values for name, values in others.items() if plain(values) == plain(values[firsts][numbers])}
        self._numbers.append(numbers)
        self.groupings.append(
            Grouping(
                title=title,
                keys=columns(keys),
                notes=columns(notes),
                nDone=count("done"),
                nFailed=count("failed"),
                nMissing=count("missing"),
            )
        )

    def quantity(self, title: str, format: Format, amounts: Array, per: Array | None = None) -> Quantity:
        """Add up the `amounts` of each group's images, and divide by its sum of `per`, if that is given.

        Sums come before the division, so a field of few objects weighs less in a share than a full one.
        """

        def pooled(numbers: Array, n_groups: int = 0) -> list[float | None]:
            def sums(by_image: Array) -> Array:
                return np.bincount(numbers, np.where(self.is_done, by_image, 0), n_groups)

            if per is None:
                # Where no image has a result nothing was measured, and a 0 would pass for an empty well.
                return plain(np.where(sums(self.is_done) > 0, sums(amounts), np.nan))
            divisors = sums(per)
            return plain((sums(amounts) / np.where(divisors > 0, divisors, np.nan)).round(_RATIO_DECIMALS))

        (overall,) = pooled(np.zeros(self.is_done.size, int), n_groups=1)
        return Quantity(title=title, format=format, values=list(map(pooled, self._numbers)), overall=overall)
