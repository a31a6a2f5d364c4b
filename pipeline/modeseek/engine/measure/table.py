"""How the finished rows of the region table come together. A large image's table is never whole in memory.

A block finishes the rows of the regions that it alone has, and sends each to the part of the table that holds it.
The rows of the regions that span blocks are few, and are kept in one piece.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.description import Description, LevelSums, ValueScale
from modeseek.engine.measure.regions import RegionTable
from modeseek.engine.measure.uniformity import sums_by_level
from modeseek.engine.staging.slots import Parcels, Shared
from modeseek.engine.staging.stage import Block, Workspace
from modeseek.engine.structures.label_tables import distinct

Columns = TypeVar("Columns", bound=tuple[Any, ...])
# The rows in a part of a tiled image's table. An image of one block has one part.
PART_ROWS = 2**18


class Rows(NamedTuple):
    numbers: Array  # of the rows in the image's table, ascending
    table: RegionTable

    def taken(self, chosen: Array | slice) -> "Rows":
        return Rows(self.numbers[chosen], taken(self.table, chosen))

    def level_sums(self, level_starts: Array, scale: ValueScale) -> list[LevelSums]:
        """`level_starts` has the first row of each level, and last the number of all rows."""
        table = self.table
        bounds = self.numbers.searchsorted(level_starts).tolist()
        return sums_by_level(table.area, table.std, table.distance, scale, bounds)


DESCRIPTION = Shared("description", Description)
HAS_MISSING = Shared("regions/has_missing", bool)  # whether the column `missing` is anywhere above 0
OWN_ROWS = Parcels("regions/own", Rows)
SPANNING_ROWS = Shared("regions/spanning", list[Rows])  # one entry, or none if no region spans blocks
# What `rows_by_parts` needs.
TABLE_ROWS = (OWN_ROWS, SPANNING_ROWS)


def taken(columns: Columns, rows: Array | slice) -> Columns:
    """Take the same rows of each array of a named tuple."""
    return type(columns)(*(column[rows] for column in columns))


def send_rows(block: Block, rows: Rows) -> None:
    if block.frame.is_whole:
        block.send(OWN_ROWS, {0: rows})
        return
    addresses = distinct(rows.numbers // PART_ROWS).tolist()
    block.send(OWN_ROWS, {address: _in_part(rows, address) for address in addresses} or {0: rows})


def rows_by_parts(workspace: Workspace, n_rows: int) -> Iterator[tuple[int, RegionTable]]:
    """Yield the first row of each part, and the part. A table with no rows has one empty part."""
    if workspace.blocks.n_blocks == 1:
        (only,) = workspace.receive(OWN_ROWS, 0)
        yield 0, only.table
        return
    spanning = workspace.load(SPANNING_ROWS, None)
    for address, first_row in enumerate(range(0, max(n_rows, 1), PART_ROWS)):
        pieces = workspace.receive(OWN_ROWS, address) + [_in_part(rows, address) for rows in spanning]
        yield first_row, _in_order(pieces, first_row)


def _in_part(rows: Rows, address: int) -> Rows:
    first, end = rows.numbers.searchsorted([address * PART_ROWS, (address + 1) * PART_ROWS])
    return rows.taken(slice(first, end))


def _in_order(pieces: Sequence[Rows], first_row: int) -> RegionTable:
    """Put together pieces that hold each row from `first_row` on once."""
    places = np.concatenate([piece.numbers for piece in pieces]) - first_row
    order = np.empty_like(places)
    order[places] = np.arange(places.size)
    columns = zip(*(piece.table for piece in pieces), strict=True)
    return RegionTable(*(np.concatenate(parts).take(order, axis=0) for parts in columns))
