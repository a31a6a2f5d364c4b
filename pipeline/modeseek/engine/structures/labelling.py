"""The connected components of pixels, given which neighbours are linked."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.structures.disjoint import union

# A pixel's links are a byte: a bit for each neighbour that comes before it, and one for being valid.
LEFT, UP, UP_LEFT, UP_RIGHT, VALID = 1, 2, 4, 8, 16
NEIGHBOURS = ((0, -1), (-1, 0), (-1, -1), (-1, 1))


def pairs_along(side: int) -> tuple[Window, Window]:
    """The pixels that have this one of the NEIGHBOURS, and those neighbours."""
    spans = {-1: (slice(1, None), slice(None, -1)), 0: (slice(None),) * 2, 1: (slice(None, -1), slice(1, None))}
    rows, columns = (spans[step] for step in NEIGHBOURS[side])
    return (rows[0], columns[0]), (rows[1], columns[1])


def label_linked(links: Array, out: Array | None = None) -> tuple[Array, int]:
    """Label the components 1..n in raster order, and no-data 0. Only valid pixels may be linked."""
    labels, width = np.empty(links.shape, np.uint32) if out is None else out, links.shape[1]
    runs = np.empty(links.size + 1, np.uint32)
    return labels, _label(plain(links, np.uint8), labels, runs, np.empty(width, np.uint8), np.empty(width, np.uint32))


def connected_pieces(classes: Array, valid: Array, out: Array | None = None) -> Array:
    """Label the 4-connected pieces of equal class 1..n in raster order, and 0 where not valid."""
    links = valid * np.uint8(VALID)
    for side in range(2):
        here, there = pairs_along(side)
        links[here] |= ((classes[here] == classes[there]) & valid[here] & valid[there]) * np.uint8(1 << side)
    return label_linked(links, out)[0]


@helper
def _drop_detours(above: Array, row: Array, needed: Array) -> None:
    """The links of a row to the one above, less those that the links beside them imply."""
    needed[0], needed[-1] = row[0], row[-1]
    for x in range(row.size - 2):
        left, up = row[x + 1] & LEFT != 0, row[x + 1] & UP != 0
        by_left, by_right = left & (row[x] & UP != 0), row[x + 2] & (LEFT | UP) == LEFT | UP
        on_to_left, on_to_right = above[x + 1] & LEFT != 0, above[x + 2] & LEFT != 0
        implied = UP * (by_left & on_to_left) | UP_LEFT * (by_left | up & on_to_left)
        needed[x + 1] = row[x + 1] & ~(implied | UP_RIGHT * (by_right | up & on_to_right))


@pixel_kernel
def _label(links: Array, labels: Array, runs: Array, needed: Array, columns: Array) -> int:
    """Number the runs of each row, and join them in a union-find."""
    height, width = links.shape
    runs[0] = n_runs = 0
    for y in range(height):
        row, here, first = links[y], labels[y], n_runs + 1
        for x in range(width):
            n_runs += row[x] & (VALID | LEFT) == VALID
            here[x] = n_runs if row[x] else 0
        for run in range(first, n_runs + 1):
            runs[np.uint64(run)] = run
        if y == 0:
            continue
        _drop_detours(links[y - 1], row, needed)
        n_columns = 0
        for x in range(width):  # listing them first spares a branch that cannot be predicted
            columns[np.uint64(n_columns)] = x
            n_columns += needed[x] & (UP | UP_LEFT | UP_RIGHT) != 0
        for column in columns[:n_columns]:
            for side in range(1, 4):
                if needed[column] & 1 << side:
                    union(runs, here[column], labels[y - 1, np.uint64(column + NEIGHBOURS[side][1])])
    n_labels = 0
    for run in range(1, n_runs + 1):  # a run's parent comes before it, and has its label by now
        parent = runs[run]
        n_labels += parent == run
        runs[run] = n_labels
        runs[run] = runs[parent]
    for y in range(height):
        for x in range(width):
            labels[y, x] = runs[labels[y, x]]
    return n_labels
