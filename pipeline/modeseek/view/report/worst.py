"""Which images of a report are the worst, and which of them it draws. An image is named by its row in the metrics."""

from collections.abc import Mapping
from typing import Literal, TypedDict

import numpy as np
import xarray as xr

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.metrics import QUALITIES
from modeseek.results.collections.listing import has_status

Side = Literal["low", "high"]

_LONGEST_RANKING = 10
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# The level that the page opens at gets this many ranks drawn for each one of another level.
_RANKS_A_TURN = 5
# In robust standard deviations from the median (Iglewicz and Hoaglin's rule).
_OUTLIER_SCORE = 3.5
_FEWEST_FOR_OUTLIERS = 5
# Where most images have this many, one with none is an outlier however widely the counts vary.
_PLENTY_OF_OBJECTS = 5
# A smaller share of a field is no saturation or debris to speak of. Some pixel always has the highest value.
_LEAST_SHARE = 1e-4
_SHARES = ("saturation", "debris")
# The ends that are worth a look. A count of objects has no good end.
_DOUBTFUL: dict[str, tuple[Side, ...]] = {
    "n_regions": ("low", "high"),
    "focus": ("low",),
    "saturation": ("high",),
    "debris": ("high",),
    "U": ("low",),
    "E": ("high",),
}
# On a logarithmic scale, smaller values count as these.
_FLOORS = {"n_regions": 0.5, "focus": 0.01, "saturation": 1e-3, "debris": 1e-3}


class Ranking(TypedDict):
    """The images at the doubtful end of one measure, the most extreme first."""

    measure: str
    side: Side
    rows: list[int]
    outliers: list[int]  # those of the rows that lie far from the other images


def measures_of(metrics: xr.Dataset, level: str) -> list[str]:
    """Those that the report shows of a level, in order. The quality of a field says more than U and E do."""
    qualities = [name for name in QUALITIES if name in metrics and metrics[name].sel(level=level).notnull().any()]
    return ["n_regions", *qualities, "U", "E"]


def rankings(metrics: xr.Dataset, level: str, kind: Kind) -> list[Ranking]:
    measures = [name for name in measures_of(metrics, level) if name != "n_regions" or kind is Kind.INSTANCES]
    is_done = has_status(metrics, "done")
    return [
        _ranking(measure, side, np.where(is_done, metrics[measure].sel(level=level).values, np.nan))
        for measure in measures
        for side in _DOUBTFUL[measure]
    ]


def _ranking(measure: str, side: Side, values: Array) -> Ranking:
    known = np.flatnonzero(np.isfinite(values))
    badness = values[known] if side == "high" else -values[known]
    # In a small collection the ten worst would include the best, so only the worse half is ranked.
    length = min(_LONGEST_RANKING, known.size // 2)
    worst = np.argsort(-badness, kind="stable")[:length]
    if measure in _SHARES:
        worst = worst[badness[worst] >= _LEAST_SHARE]
    is_outlier = _is_outlier(measure, side, values[known])
    return Ranking(
        measure=measure, side=side, rows=known[worst].tolist(), outliers=known[worst[is_outlier[worst]]].tolist()
    )


def _is_outlier(measure: str, side: Side, values: Array) -> Array:
    """Mark the values far to one side of the rest, on a logarithmic scale of the measure, or of 1 - U."""
    if values.size < _FEWEST_FOR_OUTLIERS:
        return np.zeros(values.size, bool)
    floor = _FLOORS.get(measure, 1e-6)
    # That of 1 - U is negated, so that it rises with U.
    logs = -np.log(np.maximum(1 - values, floor)) if measure == "U" else np.log(np.maximum(values, floor))
    deviations = logs - np.median(logs)
    # The median deviation, times 1.4826, estimates the standard one. The floor spares near-equal images.
    least_spread = 0.1 if measure == "focus" else 0.2  # a field with half the focus is badly blurred
    scores = deviations / max(1.4826 * float(np.median(np.abs(deviations))), least_spread)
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
    # The room may run out anywhere in this list. In this order, any first part of the sample is evenly spread too.
    spread = np.argsort(np.arange(places.size) * _GOLDEN_RATIO % 1)
    return chosen + others[places[spread].round().astype(int)].tolist()
