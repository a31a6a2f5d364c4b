"""Uniformity U and evaluation E (Song et al., section 5), from the sums over each level's regions."""

import math
import re
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.description import Description, LevelSums, Quality, ValueScale

SCORES = ("U", "E", "U_literal", "E_literal")
QUALITIES = tuple(Quality.model_fields)
# U and E count no length, in scaled units, as more than this. Sums of its square stay finite.
LONGEST = 1e140
_TAKEN = re.compile(
    "|".join(SCORES) + r"|n_regions|image|level|source|status|error|height|width|channels|seconds|unit|pixel_\w+"
    r"|z|t|page|label|area\w*|perimeter\w*|centroid_\w+|top|left|bottom|right|(mean|std|min|max|sum)_\d+"
    r"|eccentricity|axis_(major|minor)_length(_physical)?|orientation|touches_edge|parent|parent_class"
)
# A user's column or measure may have these names in a store of planes. Tables of volumes rename such a column.
_TAKEN_IN_VOLUMES = re.compile(r"(volume|surface|axis_middle_length)(_physical)?|first_z|last_z")
_SPELLING = " as written"  # no coordinate's name has a space


def is_column(name: str, *, volumes: bool = False) -> bool:
    """Tell whether a table of ours has a column of this name."""
    return bool(_TAKEN.fullmatch(name) or (volumes and _TAKEN_IN_VOLUMES.fullmatch(name)))


def as_word(text: str) -> str:
    """Keep the letters and digits, with an underscore in place of whatever lies between them."""
    return re.sub(r"\W+", "_", text).strip("_")


def coordinate_name(heading: str) -> str:
    """The name in metrics of a user's column. It is a word, and none that a table of ours has."""
    name = as_word(heading) or "column"
    return f"list_{name}" if is_column(name) else name


def spelling_key(name: str) -> str:
    """Among an image's coordinates, the key of the text that one was read from, if that is not its `plain_spelling`."""
    return name + _SPELLING


def coordinate_of(key: str) -> str:
    """The coordinate whose value or spelling is under this key."""
    return key.removesuffix(_SPELLING)


def plain_spelling(value: Any) -> str:
    """The value of a coordinate as text. A blank is empty, and 3.0 is 3."""
    if value is None:
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def level_metrics(description: Description, level: str) -> dict[str, float]:
    """The SCORES and `n_regions` of one stored level of an image."""
    own = description.holding(level)
    return metrics_from(own.levels[level], own.greatest_variance)


def level_quality(description: Description, level: str, *, is_judged: bool) -> dict[str, float]:
    """The QUALITIES of the field for one level. Only a level of instances or classes `is_judged`."""
    quality = (is_judged and description.holding(level).quality) or Quality()
    return {name: math.nan if value is None else value for name, value in quality}


def metrics_from(sums: LevelSums, greatest_variance: float) -> dict[str, float]:
    """The SCORES and `n_regions`. With no valid pixel, the scores are NaN."""
    if not sums.regions:
        return dict.fromkeys(SCORES, math.nan) | {"n_regions": 0}
    mean_variance = sums.squares / sums.pixels
    return {
        "U": 1 - mean_variance / greatest_variance if greatest_variance else 1.0,
        "E": math.sqrt(sums.regions) * sums.squares_by_root_area,
        # The variance of a flat region is rounding error, which must not become the yardstick.
        "U_literal": 1 - mean_variance / sums.largest_variance if sums.largest_variance > 1e-24 else 1.0,
        "E_literal": math.sqrt(sums.regions) * sums.distances_by_root_area,
        "n_regions": sums.regions,
    }


def scaled_lengths(lengths: Array, scale: ValueScale) -> Array:
    """Turn lengths (..., segmented channel) in the source's units into scaled ones that can be squared."""
    with np.errstate(over="ignore"):
        return np.minimum(lengths / scale.spans * scale.weight, LONGEST)
