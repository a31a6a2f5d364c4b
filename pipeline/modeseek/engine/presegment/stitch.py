"""Pre-segmentation and bins in two halves: what a tile finds, and how the findings join.

A tile works on its box and a ring of one pixel around it, so every pair of neighbours lies within
some tile, and tiles meet on the pixels that they share. The results are those of the whole image.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.presegment.basins import (
    MIN_GROUP,
    Neighbours,
    first_basins,
    grow_basins,
    holding,
    limit_of,
    linked_groups,
    weights_between,
)
from modeseek.engine.presegment.boundaries import border_sums
from modeseek.engine.presegment.watershed import grow
from modeseek.engine.scale_tree.cells import Bins, Cells
from modeseek.engine.structures.disjoint import components
from modeseek.engine.structures.graph import RegionGraph, add_by, contract, find_contacts, region_sums
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.structures.labelling import connected_pieces

Findings = dict[str, Array]


class Frame(NamedTuple):
    """A tile's box within an image of some shape."""

    box: Box
    image_shape: tuple[int, ...]

    @property
    def ringed(self) -> Box:
        return self.box.grown(1, self.image_shape)

    @property
    def inner(self) -> Box:
        return self.box.within(self.ringed)

    def is_inner(self) -> Array:
        inside = np.zeros(self.ringed.shape, bool)
        inside[self.inner.window] = True
        return inside

    def shared(self, valid: Array) -> Array:
        """Flat indices in the ringed box of the valid pixels that another tile may have too."""
        near_end = valid.copy()
        near_end[2:-2, 2:-2] = False
        return np.flatnonzero(near_end)

    def in_image(self, flat: Array) -> Array:
        """Flat indices in the ringed box as flat indices in the image."""
        y, x = np.divmod(flat.astype(np.int64), self.ringed.shape[1])
        return (y + self.ringed.top) * self.image_shape[1] + x + self.ringed.left


def first_pixels(labels: Array) -> Array:
    """Where each of the labels 1..n, which are in raster order, first occurs."""
    first = np.empty(labels.max(), np.int64)
    _first_pixels(plain(labels, np.uint32).ravel(), first)
    return first


@pixel_kernel
def _first_pixels(labels: Array, first: Array) -> None:
    n_seen = 0
    for pixel in range(labels.size):
        if labels[pixel] > n_seen:
            first[n_seen] = pixel
            n_seen += 1


def _joined(tiles: Sequence[Findings], name: str, offsets: Array | None = None) -> Array:
    shifts = [0] * len(tiles) if offsets is None else offsets[:-1]
    return np.concatenate(
        [tile[name] + shift if shift else tile[name] for tile, shift in zip(tiles, shifts, strict=True)]
    )


def _offsets(tiles: Sequence[Findings], name: str) -> Array:
    return np.cumsum([0, *(len(tile[name]) for tile in tiles)])


def _on_same_pixel(tiles: Sequence[Findings], nodes: Array) -> Array:
    """(2, pair): the `nodes`, one for each shared pixel of each tile, that lie on the same pixel."""
    return _with_first_of_equals(nodes, _joined(tiles, "shared_pixel"))


def _with_first_of_equals(nodes: Array, keys: Array) -> Array:
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return np.stack([nodes, nodes[first[which]]])


def _in_raster_order(groups: Array, first_pixel: Array) -> Array:
    """Number groups from 0 by the earliest of their members' first pixels."""
    earliest = np.full(groups.max(initial=0) + 1, np.iinfo(np.int64).max)
    np.minimum.at(earliest, groups, first_pixel)
    return np.argsort(np.argsort(earliest))[groups]  # numbers that no group has come last


def _grow_in_tile(
    frame: Frame, neighbours: Neighbours, link_distance: float, is_core: Array, shared: Array
) -> tuple[Array, Array, Array, Findings]:
    """Each pixel's basin; by basin, whether it has a seed and its undecided group; and the groups at the rim.

    A linked group that reaches other tiles, and has no core here, is undecided: it may be a core itself.
    Its basins stay still, as do those in the ring, whose lowest edge may be in another tile.
    """
    links, inside = neighbours.links[link_distance], frame.is_inner()
    groups, sizes = linked_groups(links, is_core, inside)
    at_rim, shared_group = np.unique(groups.flat[shared], return_inverse=True)
    kinds = (sizes == MIN_GROUP).astype(np.uint32)  # 1 for a seed, or 2 + the place of an undecided group
    kinds[at_rim] = np.where(sizes[at_rim] < 0, 0, 2 + np.arange(at_rim.size))
    relabel(kinds, groups, out=groups)
    is_seed, is_undecided = is_core | (groups == 1), groups > 1
    undecided = groups[is_undecided].astype(np.int32) - 2

    basins, count = first_basins(neighbours, links, is_seed, inside & ~is_seed & ~is_undecided, out=groups)
    seeded, in_ring, waiting = (holding(basins, count, mark) for mark in (is_seed, ~inside, is_undecided))
    if undecided.size > shared.size:  # as on a smooth ramp, whose every pixel would otherwise reach the join
        # Growth along links stays within the group, so it holds whatever the group turns out to be.
        grow_basins(neighbours, basins, in_ring | ~waiting, limit_of(link_distance))
    grow_basins(neighbours, basins, seeded | in_ring | waiting)
    group_of = np.full(count + 1, -1, np.int32)
    group_of[basins[is_undecided]] = undecided
    return basins, seeded, group_of, {"group_size": sizes[at_rim], "shared_group": shared_group}


def find_fragments(
    frame: Frame, neighbours: Neighbours, link_distance: float, convergence: Array, on_edge: Array
) -> tuple[Array, Findings]:
    """Grow basins as far as the tile can tell. Return their connected pieces, and the graph of those."""
    valid, shared = neighbours.valid, frame.shared(neighbours.valid)
    basins, seeded, group_of, groups = _grow_in_tile(frame, neighbours, link_distance, convergence > 1, shared)
    fragments = connected_pieces(basins, valid)

    first, contacts = first_pixels(fragments), find_contacts(fragments, frame.inner)
    _, leader, basin = np.unique(basins.flat[first], return_index=True, return_inverse=True)
    has_seed = seeded[basins.flat[first]]
    before, after = contacts.pixels[~np.logical_and(*has_seed[contacts.ends.T])[contacts.border]].T
    # An edge is filed under its later pixel and side, as in `presegment`.
    side = (after - before == valid.shape[1]).astype(int)
    return fragments, groups | {
        "first_pixel": frame.in_image(first),
        "basin": leader[basin],
        "has_seed": has_seed,
        "group": group_of[basins.flat[first]],
        "sums": region_sums(fragments * frame.is_inner(), neighbours.filtered, first.size),
        "ends": contacts.ends.astype(np.int32),
        "borders": border_sums(contacts, on_edge, neighbours.filtered),
        "shared_pixel": frame.in_image(shared),
        "shared_fragment": fragments.flat[shared].astype(np.int64) - 1,
        "edge_ends": np.stack([fragments.flat[before], fragments.flat[after]], axis=1).astype(np.int64) - 1,
        "edge_weight": weights_between(neighbours, after, before),
        "edge_order": 2 * frame.in_image(after) + side,
    }


def _cores_across_tiles(tiles: Sequence[Findings]) -> Array:
    """(2, pair): each fragment whose undecided group proves to be a core, and the first such of that group."""
    offsets, sizes = _offsets(tiles, "group_size"), _joined(tiles, "group_size")
    whole = components(offsets[-1], *_on_same_pixel(tiles, _joined(tiles, "shared_group", offsets)))
    is_core = (np.bincount(whole, sizes) >= MIN_GROUP) & (np.bincount(whole, sizes < 0) == 0)
    fragments = np.flatnonzero(_joined(tiles, "group") >= 0)
    groups = whole[_joined(tiles, "group", offsets)[fragments]]
    return _with_first_of_equals(fragments[is_core[groups]], groups[is_core[groups]])


def join_fragments(tiles: list[Findings]) -> tuple[list[Array], RegionGraph]:
    """Each tile's table from fragments to labels, and the graph of the labels. Empties `tiles`."""
    offsets = _offsets(tiles, "basin")
    count, same = offsets[-1], _on_same_pixel(tiles, _joined(tiles, "shared_fragment", offsets))
    cores, seeded = _cores_across_tiles(tiles), np.zeros(count, bool)
    basins = components(count, *np.hstack([same, cores, [np.arange(count), _joined(tiles, "basin", offsets)]]))
    seeded[basins[_joined(tiles, "has_seed")]] = seeded[basins[cores[0]]] = True
    order = np.argsort(_joined(tiles, "edge_order"))
    edges, weights = basins[_joined(tiles, "edge_ends", offsets)[order]], _joined(tiles, "edge_weight")[order]
    is_open = (edges[:, 0] != edges[:, 1]) & ~seeded[edges].all(axis=1)
    first, second = edges[is_open].T.astype(np.uint32, order="C")
    basins = grow(seeded, first, second, weights[is_open], overwrite=True)[basins]

    ends, borders = _joined(tiles, "ends", offsets), _joined(tiles, "borders")
    touching = ends[basins[ends[:, 0]] == basins[ends[:, 1]]].T
    regions = _in_raster_order(components(count, *np.hstack([same, touching])), _joined(tiles, "first_pixel"))
    sums = add_by(regions, _joined(tiles, "sums"), regions.max() + 1)
    tiles.clear()
    tables = [np.append(0, part + 1).astype(np.uint32) for part in np.split(regions, offsets[1:-1])]
    return tables, RegionGraph(sums, *contract(ends, borders, regions))


def join_bins(tiles: Iterable[Findings], most: int) -> tuple[Bins, list[Array]] | None:
    """The bins of the whole image, and each tile's table from its own to those; None past `most`."""
    cells, kept = Cells(), []
    for tile in tiles:
        kept.append(tile | {"cell": cells.number(tile["keys"])})
        if cells.count > most:
            return None
    place = _in_raster_order(_joined(kept, "cell") - 1, _joined(kept, "first_pixel"))
    keys = np.empty(cells.count, np.int64)
    keys[place] = _joined(kept, "keys")
    tables = [np.append(0, part + 1) for part in np.split(place, _offsets(kept, "keys")[1:-1])]
    return Bins(keys, add_by(place, _joined(kept, "sums"), keys.size)), tables
