"""How named sets of objects are shown together. Figures, the report and napari all follow this."""

from itertools import cycle
from typing import NamedTuple

from modeseek.config import Config
from modeseek.config.levels import Kind, first_level
from modeseek.config.settings import levels_of_kind

# They show on dark and on stained ground. None is the yellow of other levels, or the pure colour of a channel.
_COLOURS = ("#00e5ff", "#ff9500", "#ffffff", "#ff4dff", "#a6ff4d", "#ff5c5c", "#b399ff", "#00b38f")


class Outline(NamedTuple):
    colour: str
    is_shown: bool  # at first


def outlines_of(config: Config) -> dict[str, Outline]:
    """By level of objects, in the order in which to draw them. It is empty unless there are named sets.

    A set that is taken from `inside` another has only the outlines of other sets, so it starts hidden.
    """
    sets = config.objects
    levels = _levels_of_objects(config)
    compartments = [name for name in levels if name in sets and (sets[name].inside or sets[name].outside)]
    others = [name for name in levels if name not in compartments]
    colours = dict(zip([*others, *compartments], cycle(_COLOURS)))
    # Where lines coincide, that of a nucleus lies on top of those of its cell and its ring.
    grown_first = sorted(others, key=lambda name: config.family_of(name)[0] == name)
    return {
        name: Outline(colours[name], is_shown=not (name in sets and sets[name].inside))
        for name in (*compartments, *grown_first)
    }


def opening_level(config: Config) -> str:
    """Named sets are what a store was made for, so they come before its other levels, and objects before classes."""
    return first_level(_levels_of_objects(config) or list(config.objects) or config.stored_levels)


def _levels_of_objects(config: Config) -> list[str]:
    return levels_of_kind(config, Kind.INSTANCES) if config.objects else []
