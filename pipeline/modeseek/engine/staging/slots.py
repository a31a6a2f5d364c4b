"""Slots: the named, typed places in which one stage leaves something for later ones.

A value is an array, a number, a record, or a list or dict of those. Between the tasks of a tiled image it goes
through the store, and the slot's type brings it back.
"""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from modeseek.config import Config, SetConfig
from modeseek.config.levels import TREE_LEAVES, Base
from modeseek.core.arrays import Array
from modeseek.engine.structures.hierarchy import Hierarchy

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Slot:
    """Each is made once, in a module, and is equal only to itself. That makes it quick to look up."""

    name: str


@dataclass(frozen=True, eq=False)
class Shared(Slot, Generic[Value]):
    """One value for the whole image."""

    type: type[Value]


@dataclass(frozen=True, eq=False)
class PerBlock(Slot, Generic[Value]):
    """One value for each block."""

    type: type[Value]


@dataclass(frozen=True, eq=False)
class PerCell(PerBlock[Value]):
    """One value for each cell, from a stage that has a `cell_side`."""


@dataclass(frozen=True, eq=False)
class Parcels(Slot, Generic[Value]):
    """What blocks send to numbered addresses, so that a later step can take the image in parts of another kind.

    An address gets its parcels in the order of their blocks.
    """

    type: type[Value]


@dataclass(frozen=True, eq=False)
class Raster(Slot):
    """An array that ends in the image's axes. Each block gives its own box, and later stages read it with a halo."""


@dataclass(frozen=True, eq=False)
class Output(Slot):
    """A raster of the result."""


class LevelTables(NamedTuple):
    """The way from a block's pieces to the levels of a base."""

    to_base: Array  # from the pieces to the block's own labels for the base's regions, 1..n
    to_level: dict[str, Array]  # by level: from those to the labels that it has in the whole image


FILTERED = Output("filtered")
CONVERGENCE = Output("convergence")
LABELS = Output("labels")
CONFIDENCE = Output("confidence")

# A base is held in two steps. Each block labels its ringed box by itself, 1..n, which gives its pieces. Once
# the blocks are combined, each gets the table from its pieces to the labels that the base has in the whole image.
PIECES = {base: PerBlock[Array](f"{base}/pieces", Array) for base in Base}
TABLE = {base: PerBlock[Array](f"{base}/table", Array) for base in Base}
LEVEL_TABLES = {base: PerBlock(f"{base}/level_tables", LevelTables) for base in Base}
LEVEL_COUNTS = {base: Shared(f"{base}/level_counts", dict[str, int]) for base in Base}
# Regions are measured as 1..n, also those of the `numbered_base`. These are its own numbers, ascending.
NUMBERS = Shared[Array]("numbers", Array)
TREES = {name: Shared(f"trees/{name}", Hierarchy) for name in TREE_LEAVES}

Typed = Shared[Any] | PerBlock[Any] | Parcels[Any]


def numbered_base(config: Config) -> Base | None:
    """The base whose labels keep numbers that may have gaps: those of classes, of seeds or of the user's labels."""
    if Base.CLASSES in config.bases:
        return Base.CLASSES
    is_by_model_alone = not isinstance(config, SetConfig) or (config.own.model and not config.own.seeds)
    return None if is_by_model_alone else Base.INSTANCES
