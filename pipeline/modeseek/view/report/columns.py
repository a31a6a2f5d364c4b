"""Arrays as the lists of a report's JSON. That has no NaN, so a blank is None."""

from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.view.report.private import last_part


def with_blanks(values: Array, is_blank: Array) -> list[Any]:
    objects = values.astype(object)
    objects[is_blank] = None
    return list(objects)


def plain(values: Array) -> list[Any]:
    is_blank = ~np.isfinite(values) if values.dtype.kind == "f" else values.astype(object) == ""
    return with_blanks(values, is_blank)


def given(values: Array) -> list[Any]:
    """A coordinate is the user's own, and a list's column may hold paths."""
    return [last_part(value) if isinstance(value, str) else value for value in plain(values)]
