"""The convex hulls of objects in a volume, as scikit-image defines them.

A voxel counts as the midpoints of its faces. The convex object is the voxels whose centres lie in the hull of those.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import spatial

from modeseek.core.arrays import Array
from modeseek.core.directions import directions
from modeseek.engine.compiler.jit import pixel_kernel, plain

_MIDPOINTS = np.vstack([np.eye(3), -np.eye(3)]) / 2
# A centre this far outside a face is on it. That is more than rounding, and less than a centre can truly be off.
_ON_FACE = 1e-8
# Small objects, such as spots, come in few shapes. Those with boxes up to this many voxels are measured once.
_SMALL = 2**11


def shapes_in_volume(labels: Array, numbers: Array, boxes: Array, spacing: Sequence[float]) -> Array:
    """Give the solidity and the greatest Feret diameter (object, 2) of the objects in `boxes` (object, 2, 3)."""
    out = np.empty((numbers.size, 2))
    known: dict[tuple[tuple[int, ...], bytes], tuple[float, float]] = {}
    for row, (number, box) in enumerate(zip(numbers, boxes, strict=True)):
        is_own = labels[tuple(map(slice, *box))] == number
        if is_own.size > _SMALL:
            out[row] = _shape_of(is_own, spacing)
            continue
        key = is_own.shape, np.packbits(is_own).tobytes()
        if key not in known:
            known[key] = _shape_of(is_own, spacing)
        out[row] = known[key]
    return out


def _shape_of(is_own: Array, spacing: Sequence[float]) -> tuple[float, float]:
    is_convex = np.zeros(is_own.shape, bool)
    _fill(plain(_hull_of(is_own).equations, np.float64), is_convex)
    hull = _hull_of(is_convex)
    longest = spatial.distance.pdist(hull.points[hull.vertices] * spacing).max()
    return np.count_nonzero(is_own) / np.count_nonzero(is_convex), longest


def _hull_of(is_own: Array) -> spatial.ConvexHull:
    # A voxel between two others gives the hull no corner. Leaving those out saves most of the time.
    framed = np.pad(is_own, 1)
    flat = framed.ravel()
    offsets = np.array(directions(3)) @ framed.strides
    is_corner = flat.copy()
    margin = -offsets.min()  # all before it is of the frame
    end = flat.size - margin
    for offset in offsets:
        is_corner[margin:end] &= ~(flat[margin - offset : end - offset] & flat[margin + offset : end + offset])
    centres = np.argwhere(is_corner.reshape(framed.shape)) - 1
    return spatial.ConvexHull((centres[:, None] + _MIDPOINTS).reshape(-1, 3))


@pixel_kernel
def _fill(faces: Array, is_inside: Array) -> None:
    """Mark the voxels for which no face (face, 4) has a positive product with (z, y, x, 1)."""
    depth, height, width = is_inside.shape
    for z in range(depth):
        for y in range(height):
            first = 0.0
            last = width - 1.0
            for face in range(len(faces)):
                room = _ON_FACE - (faces[face, 0] * z + faces[face, 1] * y + faces[face, 3])
                slope = faces[face, 2]
                if slope * last > room and slope > 0:
                    last = room / slope
                elif slope * first > room:
                    first = room / slope if slope < 0 else np.inf
                if first > last:
                    break
            if first <= last:
                is_inside[z, y, math.ceil(first) : math.floor(last) + 1] = True
