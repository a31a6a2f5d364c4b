"""The kernel that follows paths uphill.

A path's *shift* leads to the weighted mean of the points around it. Its *step* is one shift, or is stretched to
several. It rests at a mode once a shift is short enough.
"""

from functools import cache
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.scale_tree.sums import Compiled, summer_around_place
from modeseek.engine.structures.hashing import fold, slot_of

# A path has converged after a shift under this share of h.
TOLERANCE = 0.005
MAX_STEPS = 500
# Rounding to float32 leaves shifts of up to this share of a position. That passes the tolerance 20,000 h out.
_RESOLUTION = 2.0**-22
# A step is stretched to at most this share of h. A longer one could jump over a valley.
_LONGEST_STRETCHED = 0.3
# The quick `gaussian` and the points that are left out move a density by less than this share.
_DENSITY_NOISE = 1e-2


@helper
def _stretch_after(step: Array, last_shift: Array, shift: Array, n_axes: int, last_stretch: Any) -> Any:
    """Estimate how many shifts away the mode is, from how the last step changed the shift.

    Near a mode, shifts shrink by a constant factor, which on a plateau is close to 1. This is Barzilai and
    Borwein's step: the multiple of the change that best fits the step which caused it.
    """
    along_step = squared_change = np.float32(0)
    for axis in range(n_axes):
        change = last_shift[axis] - shift[axis]
        along_step += step[axis] * change
        squared_change += change * change
    # A shift that grew along the step means that the slope is getting steeper, and no mode is near.
    return along_step / squared_change if along_step > 0 else last_stretch + last_stretch


@helper
def _first_to_cross(crossed: tuple[Array, Array, Array], key: int, path: int) -> int:
    """Find the first path that crossed the cell with this key. If none has, it is this `path`.

    `crossed` is a hash table of cells, their keys, and their paths. Entry 0 of the last counts the cells.
    Once the arrays are full, new cells are not recorded.
    """
    table, keys, path_in_cell = crossed
    slot = slot_of(table, keys, key)
    if table[slot]:
        return path_in_cell[table[slot]]
    cell = path_in_cell[0] + 1
    if cell < keys.size:
        table[slot] = path_in_cell[0] = cell
        keys[cell] = key
        path_in_cell[cell] = path
    return path


@cache
def follower(n_axes: int, weigh: Compiled) -> Compiled:
    """Make the kernel for one number of axes and one of the gaussians."""
    sum_around = summer_around_place(n_axes, weigh)

    @pixel_kernel
    def follow(
        nodes: Array,
        level_starts: Array,
        lists: Array,
        work: Array,
        h: np.float32,
        per_unit: np.float32,
        neglected: np.float32,
        most_stretch: np.float32,
        starts: Array,
        turns: Array,
        cells_before: Array,
        per_cell: np.float32,
        crossed: tuple[Array, Array, Array],
        ends: Array,
        end_of_path: Array,
    ) -> int:
        """Follow paths in their `turns`. Write the `ends` of those that join no earlier one, and count them.

        A column of `starts` is a place, and a density that the path will not fall below. A row of `ends` is the same.
        A column of `cells_before` has the keys of the cells that the path crossed on its way to that place.
        No path joins another if there are none, and `per_cell` is 0.
        """
        shift = work[0]  # the sums, until they are divided
        last_shift = work[1]
        step = work[2]
        n_ends = 0
        for path in turns:
            leader = np.int64(path)
            for before in range(len(cells_before)):
                leader = _first_to_cross(crossed, cells_before[before, path], path)
                if leader != path:
                    break
            if leader != path:
                end_of_path[path] = end_of_path[leader]  # an earlier path has finished
                continue

            place = ends[np.uint64(n_ends)]
            for row in range(n_axes + 1):
                place[row] = starts[row, path]
            tolerance = max(np.float32(TOLERANCE) * h, np.float32(_RESOLUTION) * max(place[0], place[1]))
            density_before = stretch = np.float32(0)
            for n_steps in range(MAX_STEPS):
                if per_cell:
                    key = np.int64(1)
                    for axis in range(n_axes):
                        key = fold(key, place[axis] * per_cell)
                    leader = _first_to_cross(crossed, key, path)
                    if leader != path:
                        break

                sum_around(nodes, level_starts, lists, place, per_unit, neglected * place[n_axes], shift)
                density = shift[n_axes]
                if density == 0:
                    break
                squared_length = np.float32(0)
                if density < density_before * np.float32(1 - _DENSITY_NOISE):
                    # A step that lowered the density is halved, by going half of it back.
                    for axis in range(n_axes):
                        step[axis] *= np.float32(0.5)
                        place[axis] -= step[axis]
                        squared_length += step[axis] * step[axis]
                    if squared_length < tolerance * tolerance:
                        break
                    continue
                density_before = place[n_axes] = density

                for axis in range(n_axes):
                    shift[axis] /= density * per_unit
                    squared_length += shift[axis] * shift[axis]
                has_converged = squared_length < tolerance * tolerance
                one = n_shifts = np.float32(1)
                if n_steps == 0:
                    stretch = one
                elif not has_converged:
                    stretch = max(min(_stretch_after(step, last_shift, shift, n_axes, stretch), most_stretch), one)
                    n_shifts = max(min(stretch, np.float32(_LONGEST_STRETCHED) * h / np.sqrt(squared_length)), one)
                for axis in range(n_axes):
                    last_shift[axis] = shift[axis]
                    step[axis] = shift[axis] * n_shifts
                    place[axis] += step[axis]
                if has_converged:
                    break
            end_of_path[path] = n_ends if leader == path else end_of_path[leader]
            n_ends += leader == path
        return n_ends

    return follow
