"""The outlines of regions, as closed rings along the sides of their pixels.

A ring is walked with its region on the left, as the image is drawn. So an outer ring runs anticlockwise, and a hole's
clockwise. A vertex is kept where the walk turns, and where the neighbour on its right changes. Two neighbours thus have
the same vertices along their border, which simplifying them together needs.
"""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.structures.labelling import connected_pieces

# Heading west, south, east and north. Each is a left turn from the one before.
_DY = (0, 1, 0, -1)
_DX = (-1, 0, 1, 0)
# For each heading, the corner at which the walk leaves the pixel on its left, from that pixel's top left corner.
_CORNER_Y = (0, 1, 1, 0)
_CORNER_X = (0, 0, 1, 1)


class Rings(NamedTuple):
    """Rings in order of their label, then of their piece. The first ring of a piece is its outer one."""

    vertices: Array  # (vertex, 2) int32: x and y, from the top left corner. A ring ends with its first vertex again
    starts: Array  # (ring + 1,): where each ring's vertices begin, and where the last one's end
    pieces: Array  # (ring,): the 4-connected piece that it outlines
    labels: Array  # (ring,)


def trace_rings(framed: Array) -> Rings:
    """Outline every label, 0 too. `framed` has a frame of one pixel, which is not traced but counts as neighbours."""
    framed = plain(framed, np.uint32)
    inner = framed[1:-1, 1:-1]
    pieces = np.zeros(framed.shape, np.uint32)
    pieces[1:-1, 1:-1] = connected_pieces(inner, np.ones(inner.shape, bool))

    # A ring has a vertex for each side at most, and one to close it. It takes four sides or more, one of them on top.
    n_level_borders = np.count_nonzero(pieces[1:] != pieces[:-1])
    n_upright_borders = np.count_nonzero(pieces[:, 1:] != pieces[:, :-1])
    vertices = np.empty((2 * (n_level_borders + n_upright_borders) + n_level_borders, 2), np.int32)
    found = np.empty((n_level_borders, 4), np.int64)
    n_rings = _trace(framed, pieces, np.zeros(framed.shape, bool), vertices, found)

    starts, lengths, ring_pieces, labels = found[:n_rings].T
    order = np.lexsort((ring_pieces, labels))  # stable, so outer rings stay first
    new_starts = np.concatenate([[0], np.cumsum(lengths[order])])
    moved = np.arange(new_starts[-1]) + np.repeat(starts[order] - new_starts[:-1], lengths[order])
    return Rings(vertices.take(moved, axis=0), new_starts, ring_pieces[order], labels[order])


@pixel_kernel
def _trace(labels: Array, pieces: Array, is_top_walked: Array, vertices: Array, found: Array) -> int:
    """Fill `vertices`, and a row of `found` for each ring: its start, length, piece and label. Count the rings.

    Every ring runs along the top of some pixel. In raster order, a piece's first such side is on its outer ring.
    """
    n_rings = 0
    n_vertices = 0
    for first_y in range(1, labels.shape[0] - 1):
        for first_x in range(1, labels.shape[1] - 1):
            piece = pieces[first_y, first_x]
            if pieces[first_y - 1, first_x] == piece or is_top_walked[first_y, first_x]:
                continue
            start = n_vertices
            y, x, heading = first_y, first_x, 0  # the pixel on the left of the walk
            while heading != 0 or not is_top_walked[y, x]:
                is_top_walked[y, x] |= heading == 0
                right = (heading + 3) % 4
                ahead_y, ahead_x = y + _DY[heading], x + _DX[heading]
                across_y, across_x = ahead_y + _DY[right], ahead_x + _DX[right]
                # Where a piece meets itself at a corner, the walk crosses over, so that no ring touches itself.
                turns_right = pieces[across_y, across_x] == piece
                turns_left = not turns_right and pieces[ahead_y, ahead_x] != piece
                if turns_right or turns_left or labels[across_y, across_x] != labels[y + _DY[right], x + _DX[right]]:
                    vertices[n_vertices, 0] = x - 1 + _CORNER_X[heading]
                    vertices[n_vertices, 1] = y - 1 + _CORNER_Y[heading]
                    n_vertices += 1
                if turns_right:
                    y, x, heading = across_y, across_x, right
                elif turns_left:
                    heading = (heading + 1) % 4
                else:
                    y, x = ahead_y, ahead_x
            vertices[n_vertices, 0] = vertices[start, 0]
            vertices[n_vertices, 1] = vertices[start, 1]
            n_vertices += 1
            found[n_rings, 0] = start
            found[n_rings, 1] = n_vertices - start
            found[n_rings, 2] = piece
            found[n_rings, 3] = labels[first_y, first_x]
            n_rings += 1
    return n_rings
