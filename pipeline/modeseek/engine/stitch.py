"""Pre-segmentation and bins in two halves: what a tile finds, and how the findings join.

A tile works on its box and a ring of one pixel around it, so every pair of neighbours lies within
some tile, and tiles meet on the pixels that they share. The results are those of the whole image.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from modeseek.boxes import Box
from modeseek.engine import presegment
from modeseek.engine.boundaries import border_sums
from modeseek.engine.cells import Bins, Cells
from modeseek.engine.disjoint import components
from modeseek.engine.filter import Filtered
from modeseek.engine.graph import add_by, contract, find_contacts, region_sums
from modeseek.engine.jit import Array, pixel_kernel, plain
from modeseek.engine.labelling import connected_pieces
from modeseek.engine.watershed import grow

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
    _, first, which = np.unique(_joined(tiles, "shared_pixel"), return_index=True, return_inverse=True)
    return np.stack([nodes, nodes[first[which]]])


def _in_raster_order(groups: Array, first_pixel: Array) -> Array:
    """Number groups from 0 by the earliest of their members' first pixels."""
    earliest = np.full(groups.max(initial=0) + 1, np.iinfo(np.int64).max)
    np.minimum.at(earliest, groups, first_pixel)
    return np.argsort(np.argsort(earliest))[groups]  # numbers that no group has come last


def find_groups(frame: Frame, links: Array, convergence: Array, valid: Array) -> Findings:
    """The linked groups that reach other tiles, whose size and cores the tile alone cannot know."""
    shared = frame.shared(valid)
    groups, sizes = presegment.linked_groups(links, convergence > 1, frame.is_inner())
    labels, shared_group = np.unique(groups.flat[shared], return_inverse=True)
    return {
        "label": labels,
        "size": sizes[labels],
        "shared_pixel": frame.in_image(shared),
        "shared_group": shared_group,
    }


def join_groups(tiles: Sequence[Findings]) -> list[Findings]:
    """For each tile, which of those groups count as cores."""
    offsets = _offsets(tiles, "label")
    whole = components(offsets[-1], *_on_same_pixel(tiles, _joined(tiles, "shared_group", offsets)))
    sizes, cores = (np.bincount(whole, part) for part in (_joined(tiles, "size"), _joined(tiles, "size") < 0))
    counts = np.split(((sizes >= presegment.MIN_GROUP) & (cores == 0))[whole], offsets[1:-1])
    return [{"label": tile["label"], "is_core": part} for tile, part in zip(tiles, counts, strict=True)]


def find_fragments(
    frame: Frame, filtered: Filtered, valid: Array, on_edge: Array, link_distance: float, groups: Findings
) -> tuple[Array, Findings]:
    """Grow basins as far as the tile can tell. Return their connected pieces, and the graph of those."""
    neighbours, inside = presegment.compare_neighbours(filtered.values, valid, {"": link_distance}), frame.is_inner()
    known = groups["label"], groups["is_core"]
    basins, seeded = presegment.grow_basins(neighbours, "", filtered.convergence > 1, known, inside)
    fragments = connected_pieces(basins, valid)

    first, shared, contacts = first_pixels(fragments), frame.shared(valid), find_contacts(fragments, frame.inner)
    _, leader, basin = np.unique(basins.flat[first], return_index=True, return_inverse=True)
    has_seed = seeded[basins.flat[first]]
    before, after = contacts.pixels[~np.logical_and(*has_seed[contacts.ends.T])[contacts.border]].T
    # An edge is filed under its later pixel and side, as in `presegment`.
    side = (after - before == valid.shape[1]).astype(int)
    return fragments, {
        "first_pixel": frame.in_image(first),
        "basin": leader[basin],
        "has_seed": has_seed,
        "sums": region_sums(fragments * inside, filtered.values, first.size),
        "ends": contacts.ends.astype(np.int32),
        "borders": border_sums(contacts, on_edge),
        "shared_pixel": frame.in_image(shared),
        "shared_fragment": fragments.flat[shared].astype(np.int64) - 1,
        "edge_ends": np.stack([fragments.flat[before], fragments.flat[after]], axis=1).astype(np.int64) - 1,
        "edge_weight": neighbours.weights.reshape(2, -1)[side, after],
        "edge_order": 2 * frame.in_image(after) + side,
    }


def join_fragments(tiles: list[Findings]) -> tuple[list[Array], tuple[Array, Array, Array]]:
    """Each tile's table from fragments to labels, and the graph that `refine` takes. Empties `tiles`."""
    offsets = _offsets(tiles, "basin")
    count, same = offsets[-1], _on_same_pixel(tiles, _joined(tiles, "shared_fragment", offsets))
    basins = components(count, *np.hstack([same, [np.arange(count), _joined(tiles, "basin", offsets)]]))
    seeded = np.bincount(basins, _joined(tiles, "has_seed"), count) > 0
    order = np.argsort(_joined(tiles, "edge_order"))
    edges, weights = basins[_joined(tiles, "edge_ends", offsets)[order]], _joined(tiles, "edge_weight")[order]
    is_open = (edges[:, 0] != edges[:, 1]) & ~seeded[edges].all(axis=1)
    first, second = edges[is_open].T.astype(np.uint32, order="C")
    basins = grow(seeded, first, second, weights[is_open])[basins]

    ends, borders = _joined(tiles, "ends", offsets), _joined(tiles, "borders")
    touching = ends[basins[ends[:, 0]] == basins[ends[:, 1]]].T
    regions = _in_raster_order(components(count, *np.hstack([same, touching])), _joined(tiles, "first_pixel"))
    sums = add_by(regions, _joined(tiles, "sums"), regions.max() + 1)
    tiles.clear()
    tables = [np.append(0, part + 1).astype(np.uint32) for part in np.split(regions, offsets[1:-1])]
    return tables, (sums, *contract(ends, borders, regions))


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
