"""The connected components of pixels, given which neighbours are linked.

A pixel's links are one byte. It has a bit for each neighbour that comes before the pixel in raster order, so each
link is stored once, at its later pixel. A pixel of no-data is 0, and nothing links to it.

    bit     5      4       3         2       1    0            UP_LEFT   UP    UP_RIGHT
          VALID  FRONT  UP_RIGHT  UP_LEFT   UP   LEFT           LEFT    pixel

In a volume, FRONT is the same pixel of the slice before. So a voxel has eight neighbours in its slice, and one in
each of the slices beside it.
"""

import math

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.loops import WORD, having, ones
from modeseek.engine.structures.disjoint import union

LEFT = 1
UP = 2
UP_LEFT = 4
UP_RIGHT = 8
FRONT = 16
VALID = 32

# The step (dy, dx) to the neighbour on each side within a plane. The bit of side s is 1 << s.
NEIGHBOURS = ((0, -1), (-1, 0), (-1, -1), (-1, 1))
# The bits of the neighbours across a face, by axis from the last.
FACES = (LEFT, UP, FRONT)
_UPWARDS = np.uint8(UP | UP_LEFT | UP_RIGHT | FRONT)


def steps_back(shape: Shape) -> Array:
    """Give how far before a pixel its neighbour on each side lies, in a flat image. Only a volume has FRONT."""
    height, width = shape[-2:]
    return np.array([-dy * width - dx for dy, dx in NEIGHBOURS] + [height * width] * (len(shape) - 2))


def face_steps(shape: Shape) -> Shape:
    """Give how far before a pixel its neighbour across each of the FACES lies, in a flat image."""
    return tuple(math.prod(shape[axis:]) for axis in range(len(shape), 0, -1))


def possible_links(valid: Array) -> Array:
    """Link each valid pixel to all its valid neighbours."""
    links = np.full(valid.shape, VALID | LEFT | UP | UP_LEFT | UP_RIGHT, np.uint8)
    links[..., 0, :] = VALID | LEFT
    links[..., 0] &= VALID | UP | UP_RIGHT
    links[..., -1] &= VALID | LEFT | UP | UP_LEFT
    if valid.ndim == 3:
        links[1:] |= FRONT
    if not valid.all():
        links *= valid
        flat = links.ravel()
        is_missing = ~valid.ravel()
        for side, back in enumerate(steps_back(valid.shape)):
            later = flat[back:]
            later &= ~(is_missing[: later.size] * np.uint8(1 << side))
    return links


def label_linked(links: Array, out: Array | None = None) -> tuple[Array, int]:
    """Label the components 1..n in raster order, and no-data 0. Return the labels and n."""
    labels = np.empty(links.shape, np.uint32) if out is None else out
    width = links.shape[-1]
    flat = plain(links, np.uint8).ravel()
    needed = flat.copy()
    # The pixels from the second of the second row to the last but one have all the neighbours that this reads.
    _drop_implied_links(flat[width:], flat[1:], needed[width + 1 : -1])
    runs = np.empty(links.size + 1, np.uint32)
    n_labels = _label(flat, needed, steps_back(links.shape), runs, labels.reshape(-1, copy=False))
    return labels, n_labels


def connected_pieces(classes: Array, valid: Array, out: Array | None = None) -> Array:
    """Label the pieces of equal class that faces connect 1..n in raster order, and 0 where not valid.

    `out` may be `classes` itself.
    """
    flat = classes.ravel()
    links = np.full(valid.size, VALID, np.uint8)
    for back, bit in zip(face_steps(valid.shape), FACES, strict=False):
        links[back:] |= (flat[back:] == flat[:-back]) * np.uint8(bit)
    labels, _ = label_linked(links.reshape(valid.shape) & possible_links(valid), out)
    return labels


@pixel_kernel
def _drop_implied_links(row: Array, above: Array, needed: Array) -> None:
    """Take from `needed` the upward links that only close a loop. That spares most unions.

        a b c     p-b is implied by p-l-a-b
        l p r     p-a is implied by p-l-a or p-b-a, and p-c by p-r-c or p-b-c

    The flat arrays begin at an l, its b and its p. Each detour takes links within a row, which are all kept, and
    one link straight up. That one may be dropped in turn, but only for another further left, so the leftmost is
    always kept. No detour wraps around the end of a row, since no link does.
    """
    for x in range(needed.size):
        p_l = (row[x + 1] & LEFT) != 0
        p_b = (row[x + 1] & UP) != 0
        p_l_a = p_l & ((row[x] & UP) != 0)
        p_r_c = (row[x + 2] & (LEFT | UP)) == (LEFT | UP)
        a_b = (above[x] & LEFT) != 0
        b_c = (above[x + 1] & LEFT) != 0
        implied = UP * (p_l_a & a_b)
        implied |= UP_LEFT * (p_l_a | (p_b & a_b))
        implied |= UP_RIGHT * (p_r_c | (p_b & b_c))
        needed[x] = row[x + 1] & ~implied


@pixel_kernel
def _label(links: Array, needed: Array, backs: Array, runs: Array, labels: Array) -> int:
    """Fill the flat `labels`, and return their number.

    A run is a stretch of a row whose pixels are linked to the left. Runs are numbered from 1 in raster order, and
    `labels` holds those numbers until the last loop. `runs` is a union-find of them, with 0 for no-data.
    """
    n_runs = 0
    for pixel in range(links.size):
        n_runs += (links[pixel] & (VALID | LEFT)) == VALID
        labels[pixel] = n_runs if links[pixel] else 0
    for run in range(n_runs + 1):
        runs[run] = run

    for start in range(0, links.size, WORD):
        for bit in ones(having(needed, start, _UPWARDS)):
            pixel = start + bit
            run = labels[np.uint64(pixel)]
            for side in ones(np.uint64(needed[np.uint64(pixel)] & _UPWARDS)):
                parent = runs[run]
                ancestor_above = runs[runs[labels[np.uint64(pixel - backs[side])]]]
                # Most runs link upwards once. They are still roots then, and come after any run above.
                if (parent != run) & (parent != ancestor_above):
                    ancestor_above = union(runs, parent, ancestor_above)
                runs[run] = ancestor_above

    n_labels = _replace_parents_by_labels(runs, n_runs)
    for pixel in range(labels.size):
        labels[pixel] = runs[labels[pixel]]
    return n_labels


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
