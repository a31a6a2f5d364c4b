"""Gather the cues of an image square by square, and join them into the graph of its patches.

Squares keep the many planes in between small, and in the processor's cache. The result does not depend on where
they are cut: a row's sums are exact until they are complete, and are rounded to float32 only then.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.threads import side_by_side
from modeseek.engine.merge_tree.cue_sums import BORDER_WIDTH, FILTERED_STEP, REACH, REGION_WIDTH, sum_square
from modeseek.engine.presegment.boundaries import STEP
from modeseek.engine.structures.graph import QUANTUM, RegionGraph, add_by, contract, keys_of
from modeseek.engine.structures.label_tables import compact
from modeseek.engine.structures.lattice import Subgraph
from modeseek.engine.structures.packing import SparseRows, put_rows, sparse_rows

_SQUARE = 512
# Scaled values beyond this count as this, so that no sum overflows.
_LARGEST_VALUE = 1000


class SquareCues(NamedTuple):
    """The cues of one square, with patches numbered from 0.

    The rim is the patches that other squares may have too, and the borders between two such patches. Only its
    rows wait in float64 to be added up. The others are complete, and are most of a large image's memory.
    """

    patches: Array  # all of the square's patches
    regions: Array | SparseRows  # their rows in float32; `join_parts` replaces those of the rim
    ends: Array  # the borders that are not on the rim
    borders: Array  # their rows in float32
    rim_patches: Array
    rim_regions: Array
    rim_ends: Array
    rim_borders: Array


def cue_parts(
    make_lab: Callable[[Box], Array], valid: Array, convergence: Array, labels: Array, box: Box
) -> list[SquareCues]:
    """Sum the cues over the `labels` in a box, one square at a time.

    The arrays cover the box and REACH pixels around it, or the whole image. `make_lab` gives the lightness and
    the two colour planes of a box, in a new array that is this function's to change.
    """
    squares = [square for square in box.tiles(_SQUARE) if valid[square.window].any()]
    return side_by_side(partial(_part, make_lab, valid, convergence, labels), squares)


def _part(make_lab: Callable[[Box], Array], valid: Array, convergence: Array, labels: Array, square: Box) -> SquareCues:
    around = square.grown(REACH, valid.shape).aligned(2)  # from an even corner, so that halved planes line up
    ringed = square.grown(1, valid.shape)  # a border's pairs reach one pixel out of the square

    # Number the square's own patches 1..n, so that its sums need only n rows.
    local_labels = np.zeros(around.shape, np.uint32)
    ringed_labels = local_labels[ringed.within(around).window]
    patches, ringed_labels[:] = compact(labels[ringed.window])

    lab = make_lab(around)
    np.clip(lab, -_LARGEST_VALUE, _LARGEST_VALUE, out=lab)
    quanta, local_ends, borders = sum_square(
        lab, valid[around.window], convergence[around.window], local_labels, square.within(around), patches.size
    )
    del lab

    patch_on_rim = _on_rim(ringed_labels, patches.size)
    border_on_rim = patch_on_rim[local_ends].all(axis=1)
    ends = patches[local_ends].astype(np.int32)
    return SquareCues(
        patches=patches,
        regions=np.multiply(quanta, QUANTUM, dtype=np.float32),
        ends=ends[~border_on_rim],
        borders=borders[~border_on_rim].astype(np.float32),
        rim_patches=patches[patch_on_rim],
        rim_regions=quanta[patch_on_rim] * QUANTUM,
        rim_ends=ends[border_on_rim],
        rim_borders=borders[border_on_rim],
    )


def _on_rim(ringed_labels: Array, n_patches: int) -> Array:
    """Mark the patches in the outer two rows and columns: the square's ring, and its pixels in its neighbours' rings.

    Patches are connected, so no other square sees any of the rest.
    """
    strips = (ringed_labels[:2], ringed_labels[-2:], ringed_labels[:, :2], ringed_labels[:, -2:])
    return np.isin(np.arange(1, n_patches + 1), np.concatenate([strip.ravel() for strip in strips]))


def steps_between_patches(fragments: RegionGraph, table: Array) -> RegionGraph:
    """Contract the graph of a block's fragments to the patches that `table` makes of their labels.

    A border's row is its FILTERED_STEP, the one cue that needs the filtered image, which therefore need not be kept
    for the others. A patch's row is empty.
    """
    ends, steps = contract(fragments.ends, fragments.borders[:, [STEP]], table[1:] - 1)
    return RegionGraph(np.empty((table.max(), 0)), ends, steps)


def parts_by_home(part: SquareCues, numbers: Array, homes: Array) -> Iterator[tuple[int, SquareCues]]:
    """Split a part by the cells of the lattice, and give patch i its number in the image, `numbers[i]`.

    A border goes to the home of its first patch. The patches' rows become sparse, since they wait for their cell.
    """
    assert not isinstance(part.regions, SparseRows)
    numbers = numbers.astype(part.ends.dtype)
    of_rows = [homes[patches] for patches in (part.patches, part.ends[:, 0], part.rim_patches, part.rim_ends[:, 0])]
    for cell in np.unique(of_rows[0]).tolist():
        regions, borders, rim_regions, rim_borders = (np.flatnonzero(home == cell) for home in of_rows)
        yield (
            cell,
            SquareCues(
                patches=numbers[part.patches[regions]],
                regions=sparse_rows(part.regions, regions),
                ends=numbers[part.ends[borders]],
                borders=part.borders[borders],
                rim_patches=numbers[part.rim_patches[rim_regions]],
                rim_regions=part.rim_regions[rim_regions],
                rim_ends=numbers[part.rim_ends[rim_borders]],
                rim_borders=part.rim_borders[rim_borders],
            ),
        )


def join_parts(steps: Subgraph, parts: Iterable[SquareCues]) -> Subgraph:
    """Join the parts and the `steps_between_patches` of some patches into their cues, in float32."""
    border_keys = keys_of(steps.ends)
    regions = np.empty((len(steps.regions), REGION_WIDTH), np.float32)
    borders = np.zeros((border_keys.size, BORDER_WIDTH), np.float32)  # another cell may have a border's sums
    region_rims = []
    border_rims = []
    for part in parts:
        put_rows(regions, steps.numbers.searchsorted(part.patches), part.regions)
        borders[border_keys.searchsorted(keys_of(part.ends))] = part.borders
        region_rims.append((steps.numbers.searchsorted(part.rim_patches), part.rim_regions))
        border_rims.append((border_keys.searchsorted(keys_of(part.rim_ends)), part.rim_borders))
        del part  # before the next is made
    _drain_rims(region_rims, out=regions)
    _drain_rims(border_rims, out=borders)
    borders[:, FILTERED_STEP] = steps.borders[:, 0]
    return Subgraph(steps.numbers, regions, steps.ends, borders)


def _drain_rims(rims: list[tuple[Array, Array]], out: Array) -> None:
    """Empty a list of (row numbers, partial sums), and set each of those rows of `out` to its total."""
    if not rims:
        return
    rows = np.concatenate([rows for rows, _ in rims])
    sums = np.concatenate([sums for _, sums in rims])
    rims.clear()  # frees the pieces before the totals are made
    distinct_rows, groups = np.unique(rows, return_inverse=True)
    out[distinct_rows] = add_by(groups, sums, distinct_rows.size)
