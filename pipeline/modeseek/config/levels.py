"""The one list of levels. Each is a base, and a rule that says which of the base's regions it joins.

This is plain data, so that settings can be checked without the engine. `engine.levels` applies the rules.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from modeseek.core.errors import suggest


class Kind(StrEnum):
    """What the labels of a level mean. Code that treats levels differently asks for this, and not for a name."""

    PARTITION = "partition"  # regions that cover the image, and 0 is no-data
    INSTANCES = "instances"  # separate objects, and 0 is also the background
    CLASSES = "classes"  # the numbers of classes, which mean the same in every image


class Base(StrEnum):
    """A label image that the engine makes from the pixels. The comments say what comes with it."""

    PRE = "pre"  # the graph of its regions
    PATCHES = "patches"  # the merge tree, whose leaves they are
    EVEN = "even"  # the patches, divided by a grid, and the graph of those pieces
    MODES = "modes"  # the scale tree, whose leaves they are
    FIXED = "fixed"  # the positions of its modes
    INSTANCES = "instances"  # the score of each object. A model makes it, and 0 is its background
    CLASSES = "classes"  # the same, but its labels are the numbers of classes, and may have gaps


_KINDS = {Base.INSTANCES: Kind.INSTANCES, Base.CLASSES: Kind.CLASSES}
# The level that holds the leaves of each tree.
TREE_LEAVES = {"scale": Base.MODES.value, "merge": Base.PATCHES.value}
# The levels that only a model makes. Each has the name of that model's task.
MODEL_LEVELS = (Base.INSTANCES.value, Base.CLASSES.value)


@dataclass(frozen=True)
class Itself:
    """Join nothing: the level is its base."""


@dataclass(frozen=True)
class Refined:
    """Join the neighbours in a region graph that no edge separates."""


@dataclass(frozen=True)
class Cut:
    """Take the nodes of a tree that exist at a height."""

    height: float | str  # or the dotted name of the setting that holds it


@dataclass(frozen=True)
class CutToCount:
    """Merge the leaves of a tree in order of height, until at most this many regions are left."""

    n_regions: int


@dataclass(frozen=True)
class EvenCut:
    """Merge the pieces of the patches into this many superpixels of about one size."""

    n_regions: int


@dataclass(frozen=True)
class Simplified:
    """Take the nodes of a tree that one of Megret's simplifications leaves."""

    rule: str


@dataclass(frozen=True)
class Grouped:
    """Join chains of modes that lie close together."""


Rule = Itself | Refined | Cut | CutToCount | EvenCut | Simplified | Grouped
# The bases that come with what a rule works on. A rule that is not here suits any.
_BASES_OF: dict[type, tuple[Base, ...]] = {
    Refined: (Base.PRE,),
    Cut: (Base.PATCHES, Base.MODES),
    CutToCount: (Base.PATCHES, Base.MODES),
    EvenCut: (Base.EVEN,),
    Simplified: (Base.PATCHES, Base.MODES),
    Grouped: (Base.FIXED,),
}


@dataclass(frozen=True)
class Level:
    base: Base
    rule: Rule

    def __post_init__(self) -> None:
        if self.base not in _BASES_OF.get(type(self.rule), Base):
            raise TypeError(f"The rule {type(self.rule).__name__} does not work on the base {self.base}.")

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self.base, Kind.PARTITION)


LEVELS = {
    "pre": Level(Base.PRE, Itself()),
    "refined": Level(Base.PRE, Refined()),
    "modes": Level(Base.MODES, Itself()),
    "stable": Level(Base.MODES, Simplified("multilevel")),
    "top_level": Level(Base.MODES, Simplified("top_level")),
    "longest_lifetime": Level(Base.MODES, Simplified("longest_lifetime")),
    "fixed": Level(Base.FIXED, Itself()),
    "grouped": Level(Base.FIXED, Grouped()),
    "patches": Level(Base.PATCHES, Itself()),
    "objects": Level(Base.PATCHES, Cut("merge_tree.height")),
    "instances": Level(Base.INSTANCES, Itself()),
    "classes": Level(Base.CLASSES, Itself()),
}
# What a reader most likely wants to see, in that order.
_SHOWN_FIRST = (*MODEL_LEVELS, "objects", "refined", "stable")
_COUNT = r"n(?P<count>0*[1-9]\d{0,17})"
_CUT_NAME = re.compile(rf"(?P<tree>scale|merge)_((?P<height>\d+\.?\d*|\.\d+)|{_COUNT})")
_EVEN_CUT_NAME = re.compile(rf"(?P<tree>merge)_{_COUNT}_even")


def level_named(name: str) -> Level:
    """One of LEVELS, or a cut such as merge_0.03, scale_n12 or merge_n200_even. Any other name is a ValueError."""
    if match := _EVEN_CUT_NAME.fullmatch(name):
        return Level(Base.EVEN, EvenCut(int(match["count"])))
    if match := _CUT_NAME.fullmatch(name):
        rule = Cut(float(match["height"])) if match["height"] else CutToCount(int(match["count"]))
        return Level(Base(TREE_LEAVES[match["tree"]]), rule)
    if name not in LEVELS:
        cuts = ["scale_0.1", "scale_n50", "merge_0.1", "merge_n50", "merge_n200_even"]
        raise ValueError(f"there is no level {name!r}. {suggest(name, [*LEVELS, *cuts])}")
    return LEVELS[name]


def first_level(levels: Sequence[str]) -> str:
    """The one of these levels that a report, a viewer or a comparison shows unless it is told otherwise."""
    return next((level for level in _SHOWN_FIRST if level in levels), levels[0])


def tree_cut_by(name: str) -> str | None:
    """The tree that a name such as merge_0.03 or scale_n12 cuts. None for any other name."""
    match = _CUT_NAME.fullmatch(name) or _EVEN_CUT_NAME.fullmatch(name)
    return match["tree"] if match else None
