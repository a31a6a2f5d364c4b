"""Pre-segmentation, bins and cues in two halves: what a tile finds, and how the findings join.

A tile works on its box and a ring of one pixel around it, so every pair of neighbours lies within
some tile, and tiles meet on the pixels that they share. The results are those of the whole image.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from modeseek.engine import presegment
from modeseek.engine.cells import Bins
from modeseek.engine.cues import REACH, ROW, SQUARE, Cues, gather_cues
from modeseek.engine.disjoint import components
from modeseek.engine.filter import Filtered
from modeseek.engine.graph import add_by, contract, find_contacts, region_sums
from modeseek.engine.jit import Array
from modeseek.engine.refine import border_sums
from modeseek.engine.windows import Box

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
    highest = np.maximum.accumulate(labels.ravel())
    return np.searchsorted(highest, np.arange(1, highest[-1] + 1, dtype=labels.dtype))


def _distinct(values: Array) -> Array:
    """np.unique by sorting, which is several times faster here than its hash table."""
    values = np.sort(values)
    return values[np.append(True, values[1:] != values[:-1])]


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
    return np.unique(earliest[groups], return_inverse=True)[1]


def find_groups(frame: Frame, differences: Array, convergence: Array, valid: Array, link_distance: float) -> Findings:
    """The linked groups that reach other tiles, whose size and cores the tile alone cannot know."""
    is_core, shared = convergence > 1, frame.shared(valid)
    groups, _ = presegment.link(differences, is_core, link_distance)
    roots, shared_group = np.unique(groups[shared], return_inverse=True)
    return {
        "root": roots,
        "size": presegment.group_sizes(groups, is_core.ravel(), frame.is_inner().ravel())[roots],
        "shared_pixel": frame.in_image(shared),
        "shared_group": shared_group,
    }


def join_groups(tiles: Sequence[Findings]) -> list[Findings]:
    """For each tile, which of those groups count as cores."""
    offsets = _offsets(tiles, "root")
    whole = components(offsets[-1], *_on_same_pixel(tiles, _joined(tiles, "shared_group", offsets)))
    sizes, cores = (np.bincount(whole, part) for part in (_joined(tiles, "size"), _joined(tiles, "size") < 0))
    counts = np.split(((sizes >= presegment.MIN_GROUP) & (cores == 0))[whole], offsets[1:-1])
    return [{"root": tile["root"], "is_core": part} for tile, part in zip(tiles, counts, strict=True)]


def find_fragments(
    frame: Frame,
    filtered: Array,
    convergence: Array,
    valid: Array,
    on_edge: Array,
    link_distance: float,
    groups: Findings,
) -> tuple[Array, Findings]:
    """Grow basins as far as the tile can tell. Return their connected pieces, and the graph of those."""
    differences, inside = presegment.neighbour_differences(filtered, valid), frame.is_inner()
    basins, seeded = presegment.seeds(differences, convergence, link_distance, (groups["root"], groups["is_core"]))
    edges = presegment.side_edges(differences, basins, seeded)
    waiting = seeded.copy()
    waiting[basins[~inside.ravel()]] = True  # the lowest edge of such a basin may be in another tile
    presegment.grow(basins, waiting, *edges)
    del edges
    fragments = presegment.connected_pieces(basins.reshape(valid.shape), valid)

    first, shared, contacts = first_pixels(fragments), frame.shared(valid), find_contacts(fragments, frame.inner)
    _, leader, basin = np.unique(basins[first], return_index=True, return_inverse=True)
    has_seed = seeded[basins[first]]
    before, after = contacts.pixels[:, ~np.logical_and(*has_seed[contacts.ends.T])[contacts.border]]
    # An edge is filed under its later pixel and side, as in `side_edges`.
    side = (after - before == valid.shape[1]).astype(int)
    return fragments, {
        "first_pixel": frame.in_image(first),
        "basin": leader[basin],
        "has_seed": has_seed,
        "sums": region_sums(fragments * inside, filtered, first.size),
        "ends": contacts.ends.astype(np.int32),
        "borders": border_sums(contacts, on_edge).astype(np.float32),
        "shared_pixel": frame.in_image(shared),
        "shared_fragment": fragments.flat[shared].astype(np.int64) - 1,
        "edge_ends": np.stack([fragments.flat[before], fragments.flat[after]], axis=1).astype(np.int64) - 1,
        "edge_weight": differences.reshape(4, -1)[side, after],
        "edge_order": 2 * frame.in_image(after) + side,
    }


def join_fragments(tiles: list[Findings]) -> tuple[list[Array], tuple[Array, Array, Array]]:
    """Each tile's table from fragments to labels, and the graph that `refine` takes. Empties `tiles`."""
    offsets = _offsets(tiles, "basin")
    count, same = offsets[-1], _on_same_pixel(tiles, _joined(tiles, "shared_fragment", offsets))
    basins = components(count, *np.hstack([same, [np.arange(count), _joined(tiles, "basin", offsets)]])).astype(
        np.int32
    )
    seeded = np.bincount(basins, _joined(tiles, "has_seed"), count) > 0
    order = np.argsort(_joined(tiles, "edge_order"))
    first, second = _joined(tiles, "edge_ends", offsets)[order].T.astype(np.int32, order="C")
    presegment.grow(basins, seeded, first, second, _joined(tiles, "edge_weight")[order])

    ends, borders = _joined(tiles, "ends", offsets), _joined(tiles, "borders")
    touching = ends[basins[ends[:, 0]] == basins[ends[:, 1]]].T
    regions = _in_raster_order(components(count, *np.hstack([same, touching])), _joined(tiles, "first_pixel"))
    sums = add_by(regions, _joined(tiles, "sums"), regions.max() + 1)
    tiles.clear()
    tables = [np.append(0, part + 1).astype(np.uint32) for part in np.split(regions, offsets[1:-1])]
    return tables, (sums, *contract(ends, borders, regions))


def join_bins(count: int, load: Callable[[int], Findings], most: int) -> tuple[Bins, list[Array]] | None:
    """The bins of the whole image, and each tile's table from its own to those; None past `most`."""
    keys = np.empty(0, np.int64)
    for tile in range(count):
        keys = _distinct(np.append(keys, load(tile)["keys"]))
        if keys.size > most:
            return None
    tiles = list(map(load, range(count)))
    place = _in_raster_order(np.searchsorted(keys, _joined(tiles, "keys")), _joined(tiles, "first_pixel"))
    keys[place] = _joined(tiles, "keys")
    tables = [np.append(0, part + 1) for part in np.split(place, _offsets(tiles, "keys")[1:-1])]
    return Bins(keys, add_by(place, _joined(tiles, "sums"), keys.size)), tables


def spanning(patches: Sequence[Array]) -> Array:
    """Which patches are in more than one part of an image, given each part's, numbered from 0."""
    return np.bincount(np.concatenate(patches)) > 1


def join_region_cues(patches: Sequence[Array], parts: Iterable[Array]) -> Array:
    """Cues are most of the memory of a large image, so only the sums that span parts wait in float64."""
    spans = spanning(patches)
    regions, waiting, row = np.empty((spans.size, ROW), np.float32), np.zeros((spans.sum(), ROW)), spans.cumsum() - 1
    for own, sums in zip(patches, parts, strict=True):
        regions[own] = sums
        waiting[row[own[spans[own]]]] += sums[spans[own]]
    regions[spans] = waiting
    return regions


def join_border_cues(patches: Sequence[Array], parts: Iterable[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The same for each part's ends and borders. The borders come out sorted by their ends."""
    spans = spanning(patches)
    ends, borders, split_ends, split_borders = [], [], [], []
    for own, (local_ends, sums) in zip(patches, parts, strict=True):
        pairs = own[local_ends].astype(np.int32)
        is_split = spans[pairs].all(axis=1)
        ends.append(pairs[~is_split])
        borders.append(sums[~is_split].astype(np.float32))
        split_ends.append(pairs[is_split])
        split_borders.append(sums[is_split])
    pairs, sums = contract(np.concatenate(split_ends), np.concatenate(split_borders), np.arange(spans.size))
    all_ends, all_borders = (
        np.concatenate([*ends, pairs], dtype=np.int32),
        np.concatenate([*borders, sums], dtype=np.float32),
    )
    del ends, borders
    order = np.argsort(all_ends[:, 0].astype(np.int64) << 32 | all_ends[:, 1])
    return all_ends[order], all_borders[order]


def cues_by_squares(lab: Array, valid: Array, filtered: Filtered, labels: Array) -> Cues:
    """The cues of a whole image, joined from squares as they would be from tiles."""
    frames = [Frame(square, valid.shape) for square in Box(0, 0, *valid.shape).squares(SQUARE)]
    present = [_distinct(np.append(labels[frame.ringed.window], np.uint32(0))) for frame in frames]
    table, borders = np.zeros(labels.max() + 1, np.uint32), []

    def region_parts() -> Iterable[Array]:
        for frame, own in zip(frames, present, strict=True):
            around, table[own] = frame.box.grown(REACH, valid.shape), np.arange(own.size)
            window, local = around.window, np.zeros(around.shape, np.uint32)
            local[frame.ringed.within(around).window] = table[labels[frame.ringed.window]]
            near = Filtered(filtered.values[:, *window], filtered.convergence[window])
            found = gather_cues(lab[:, *window], valid[window], near, local, frame.box.within(around))
            borders.append((found.ends, found.borders))
            yield found.regions

    patches = [own[1:].astype(np.int64) - 1 for own in present]
    return Cues(join_region_cues(patches, region_parts()), *join_border_cues(patches, borders))
