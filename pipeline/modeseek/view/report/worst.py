"""Which images of a report are the worst, and which of them it draws. An image is named by its row in the metrics."""

from collections.abc import Mapping
from typing import Literal, TypedDict

import numpy as np
import xarray as xr

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.results.collections.listing import has_status

Side = Literal["low", "high"]

_LONGEST_RANKING = 10
# The level that the page opens at gets this many ranks drawn for each one of another level.
_RANKS_A_TURN = 5
# In robust standard deviations from the median (Iglewicz and Hoaglin's rule).
_OUTLIER_SCORE = 3.5
_FEWEST_FOR_OUTLIERS = 5
# Where most images have this many, one with none is an outlier however widely the counts vary.
_PLENTY_OF_OBJECTS = 5


class Ranking(TypedDict):
    """The images at the doubtful end of one measure, the most extreme first."""

    measure: str
    side: Side
    rows: list[int]
    outliers: list[int]  # those of the rows that lie far from the other images


def rankings(metrics: xr.Dataset, level: str, kind: Kind) -> list[Ranking]:
    """A low U and a high E are bad. A count of objects has no good end, so both are worth a look."""
    ends: list[tuple[str, Side]] = [("U", "low"), ("E", "high")]
    if kind is Kind.INSTANCES:
        ends = [("n_regions", "low"), ("n_regions", "high"), *ends]
    is_done = has_status(metrics, "done")
    return [
        _ranking(measure, side, np.where(is_done, metrics[measure].sel(level=level).values, np.nan))
        for measure, side in ends
    ]


def _ranking(measure: str, side: Side, values: Array) -> Ranking:
    known = np.flatnonzero(np.isfinite(values))
    badness = values[known] if side == "high" else -values[known]
    # In a small collection the ten worst would include the best, so only the worse half is ranked.
    length = min(_LONGEST_RANKING, known.size // 2)
    worst = np.argsort(-badness, kind="stable")[:length]
    is_outlier = _is_outlier(measure, side, values[known])
    return Ranking(
        measure=measure, side=side, rows=known[worst].tolist(), outliers=known[worst[is_outlier[worst]]].tolist()
    )


def _is_outlier(measure: str, side: Side, values: Array) -> Array:
    """Mark the values far to one side of the rest, on a logarithmic scale of the count, of 1 - U or of E."""
    if values.size < _FEWEST_FOR_OUTLIERS:
        return np.zeros(values.size, bool)
    if measure == "U":
        logs = -np.log(np.maximum(1 - values, 1e-6))  # negated, so that it rises with U
    else:
        logs = np.log(np.maximum(values, 0.5 if measure == "n_regions" else 1e-6))
    deviations = logs - np.median(logs)
    # The median deviation, times 1.4826, estimates the standard one. The floor spares near-equal images.
    scores = deviations / max(1.4826 * float(np.median(np.abs(deviations))), 0.2)
    is_far = scores > _OUTLIER_SCORE if side == "high" else scores < -_OUTLIER_SCORE
    if (measure, side) == ("n_regions", "low") and np.median(values) >= _PLENTY_OF_OBJECTS:
        is_far |= values == 0
    return np.asarray(is_far)


def images_to_draw(metrics: xr.Dataset, worst: Mapping[str, list[Ranking]], first_level: str, count: int) -> list[int]:
    """The worst of every ranking, then the second worst, and so on. An even sample takes the places that are left."""
    turns = []
    for level, of_level in worst.items():
        stride = 1 if level == first_level else _RANKS_A_TURN
        for ranking in of_level:
            turns += [(rank * stride, stride, row) for rank, row in enumerate(ranking["rows"])]
    turns.sort(key=lambda turn: turn[:2])
    chosen = list(dict.fromkeys(row for _, _, row in turns))[:count]

    others = np.setdiff1d(np.flatnonzero(has_status(metrics, "done")), chosen)
    places = np.linspace(0, others.size - 1, min(count - len(chosen), others.size))
    return chosen + others[places.round().astype(int)].tolist()
