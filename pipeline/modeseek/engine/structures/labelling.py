"""The connected components of pixels, given which neighbours are linked.

A pixel's links are one byte. It has a bit for each neighbour that comes before the pixel in raster order, so each
link is stored once, at its later pixel. A pixel of no-data is 0, and nothing links to it.

    bit     4       3         2       1    0            UP_LEFT   UP    UP_RIGHT
          VALID  UP_RIGHT  UP_LEFT   UP   LEFT           LEFT    pixel
"""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.structures.disjoint import union

LEFT = 1
UP = 2
UP_LEFT = 4
UP_RIGHT = 8
VALID = 16

# The step (dy, dx) to the neighbour on each side. The bit of side s is 1 << s.
NEIGHBOURS = ((0, -1), (-1, 0), (-1, -1), (-1, 1))


def pairs_along(side: int) -> tuple[Window, Window]:
    """Slice an image into the pixels that have a neighbour on this side, and those neighbours."""
    dy, dx = NEIGHBOURS[side]
    return (_having_neighbour(dy), _having_neighbour(dx)), (_having_neighbour(-dy), _having_neighbour(-dx))


def _having_neighbour(step: int) -> slice:
    """Slice an axis to the places from which a step of -1, 0 or 1 stays inside."""
    return {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}[step]


def label_linked(links: Array, out: Array | None = None) -> tuple[Array, int]:
    """Label the components 1..n in raster order, and no-data 0. Return the labels and n."""
    labels = np.empty(links.shape, np.uint32) if out is None else out
    runs = np.empty(links.size + 1, np.uint32)
    needed = np.empty(links.shape[1], np.uint8)
    columns = np.empty(links.shape[1], np.uint32)
    n_labels = _label(plain(links, np.uint8), labels, runs, needed, columns)
    return labels, n_labels


def connected_pieces(classes: Array, valid: Array, out: Array | None = None) -> Array:
    """Label the 4-connected pieces of equal class 1..n in raster order, and 0 where not valid.

    `out` may be `classes` itself.
    """
    links = valid * np.uint8(VALID)
    for side, bit in enumerate((LEFT, UP)):
        here, there = pairs_along(side)
        links[here] |= ((classes[here] == classes[there]) & valid[here] & valid[there]) * np.uint8(bit)
    labels, _ = label_linked(links, out)
    return labels


@pixel_kernel
def _label(links: Array, labels: Array, runs: Array, needed: Array, columns: Array) -> int:
    """Fill `labels`, and return their number. The other arrays are working space.

    A run is a stretch of a row whose pixels are linked to the left. Runs are numbered from 1 in raster order, and
    `labels` holds those numbers until the last loop. `runs` is a union-find of them, with 0 for no-data.
    """
    height, width = links.shape
    runs[0] = 0
    n_runs = 0
    for y in range(height):
        row = links[y]
        run_of = labels[y]
        first_run = n_runs + 1
        for x in range(width):
            starts_run = (row[x] & (VALID | LEFT)) == VALID
            n_runs += starts_run
            run_of[x] = n_runs if row[x] else 0
        for run in range(first_run, n_runs + 1):
            runs[np.uint64(run)] = run
        if y == 0:
            continue

        _drop_implied_links(links[y - 1], row, needed)
        # List the columns that link upwards first, which spares a branch that cannot be predicted.
        n_columns = 0
        for x in range(width):
            columns[np.uint64(n_columns)] = x  # stays only if the count moves past it
            n_columns += (needed[x] & (UP | UP_LEFT | UP_RIGHT)) != 0
        for column in columns[:n_columns]:
            for side in range(1, len(NEIGHBOURS)):  # all but LEFT
                if needed[column] & (1 << side):
                    dx = NEIGHBOURS[side][1]
                    union(runs, run_of[column], labels[y - 1, np.uint64(column + dx)])

    n_labels = _replace_parents_by_labels(runs, n_runs)
    for y in range(height):
        for x in range(width):
            labels[y, x] = runs[labels[y, x]]
    return n_labels


@helper
def _drop_implied_links(above: Array, row: Array, needed: Array) -> None:
    """Copy a row's links to `needed`, less the upward ones that only close a loop. That spares most unions.

        a b c     p-b is implied by p-l-a-b
        l p r     p-a is implied by p-l-a or p-b-a, and p-c by p-r-c or p-b-c

    Each detour takes links within a row, which are all kept, and one link straight up. That one may be dropped in
    turn, but only for another further left, so the leftmost is always kept.
    """
    needed[0] = row[0]
    needed[-1] = row[-1]
    for x in range(row.size - 2):  # x is the column of l, so that no index can be negative
        p_l = (row[x + 1] & LEFT) != 0
        p_b = (row[x + 1] & UP) != 0
        p_l_a = p_l & ((row[x] & UP) != 0)
        p_r_c = (row[x + 2] & (LEFT | UP)) == (LEFT | UP)
        a_b = (above[x + 1] & LEFT) != 0
        b_c = (above[x + 2] & LEFT) != 0
        implied = UP * (p_l_a & a_b)
        implied |= UP_LEFT * (p_l_a | (p_b & a_b))
        implied |= UP_RIGHT * (p_r_c | (p_b & b_c))
        needed[x + 1] = row[x + 1] & ~implied


@helper
def _replace_parents_by_labels(runs: Array, n_runs: int) -> int:
    """Turn the union-find into a table from runs to labels, in place, and return the number of labels.

    A root takes the next label. Any other run copies its parent, which comes before it and holds a label by now.
    """
    n_labels = 0
    for run in range(1, n_runs + 1):
        parent = runs[run]
        n_labels += parent == run
        # Both stores are needed. In place of a branch, a root reads back the label that it has just been given.
        runs[run] = n_labels
        runs[run] = runs[parent]
    return n_labels
