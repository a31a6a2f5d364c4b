"""Pre-segmentation (Song et al., section 4.2): cores of M > 1, grown over the other pixels."""

import numpy as np

from modeseek.engine.disjoint import find, flatten, union
from modeseek.engine.jit import Array, helper, kernel, plain

# The neighbours that come before a pixel in raster order; the first two share a side with it.
NEIGHBOURS = ((0, -1), (-1, 0), (-1, -1), (-1, 1))
# A linked group of this many pixels with no core is a core: it keeps dots and thin rings.
MIN_GROUP = 4
_NO_EDGE = 2**63 - 1


def presegment(differences: Array, convergence: Array, valid: Array, *, link_distance: float) -> Array:
    """Label 4-connected regions 1..n in raster order, from `neighbour_differences` and M."""
    basins, seeded = seeds(differences, convergence, link_distance)
    grow(basins, seeded, *side_edges(differences, basins, seeded))
    return connected_pieces(basins.reshape(valid.shape), valid)


def seeds(
    differences: Array, convergence: Array, link_distance: float, known: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """For each pixel, the first pixel of its core, or itself, and whether it is in a core.

    `known` gives the first pixels of some linked groups, and whether each counts as a core.
    """
    is_core = convergence > 1
    groups, basins = link(differences, is_core, link_distance)
    group_is_core = group_sizes(groups, is_core.ravel(), np.ones(groups.size, bool)) == MIN_GROUP
    if known:
        group_is_core[known[0]] = known[1]
    return basins, _plant(groups, basins, is_core.ravel(), group_is_core)


@kernel
def group_sizes(groups: Array, is_core: Array, counted: Array) -> Array:
    """For the first pixel of each group: -1 if it has a core, else its counted pixels up to MIN_GROUP."""
    sizes = np.zeros(groups.size, np.int8)
    for pixel in range(groups.size):
        size = sizes[groups[pixel]]
        sizes[groups[pixel]] = -1 if is_core[pixel] | (size < 0) else min(size + counted[pixel], MIN_GROUP)
    return sizes


def neighbour_differences(filtered: Array, valid: Array) -> Array:
    """Squared difference of F to each of the NEIGHBOURS, (4, y, x); infinite to and from no-data."""
    return _differences(plain(filtered, np.float32), plain(valid, bool), np.full((4, *valid.shape), np.inf, np.float32))


@kernel
def _differences(filtered: Array, valid: Array, differences: Array) -> Array:
    n_channels, height, width = filtered.shape
    for y in range(height):
        for side in range(4 if y else 1):
            dy, dx = NEIGHBOURS[side]
            start, end = max(0, -dx), width - max(0, dx)
            out = differences[side, y, start:end]
            here_valid, there_valid = valid[y, start:end], valid[y + dy, start + dx : end + dx]
            for x in range(out.size):
                out[x] = 0 if here_valid[x] & there_valid[x] else np.inf
            for c in range(n_channels):
                here, there = filtered[c, y, start:end], filtered[c, y + dy, start + dx : end + dx]
                for x in range(out.size):
                    out[x] += (here[x] - there[x]) * (here[x] - there[x])
    return differences


def link(differences: Array, is_core: Array, link_distance: float) -> tuple[Array, Array]:
    """For each pixel, the first pixel of its linked group: among all pixels, and among core pixels."""
    groups, cores = np.arange(is_core.size, dtype=np.int32), np.arange(is_core.size, dtype=np.int32)
    _link(differences, is_core, np.float32(link_distance**2), groups, cores)
    return groups, cores


@kernel
def _link(differences: Array, is_core: Array, limit: float, groups: Array, cores: Array) -> None:
    _, height, width = differences.shape
    for y in range(height):
        for x in range(width):
            pixel = y * width + x
            for side in range(4):
                if differences[side, y, x] <= limit:
                    dy, dx = NEIGHBOURS[side]
                    other = pixel + dy * width + dx
                    if groups[pixel] != groups[other]:
                        groups[pixel] = union(groups, pixel, other)
                    if is_core[y, x] & is_core[y + dy, x + dx]:
                        cores[pixel] = union(cores, pixel, other)
    flatten(groups)
    flatten(cores)


@kernel
def _plant(groups: Array, basins: Array, is_core: Array, group_is_core: Array) -> Array:
    """Make each group that counts as a core one basin, and return which pixels are seeds."""
    seeded = np.empty(groups.size, np.bool_)
    for pixel in range(groups.size):
        whole = group_is_core[groups[pixel]]
        seeded[pixel] = whole | is_core[pixel]
        basins[pixel] = groups[pixel] if whole else basins[pixel]
    return seeded


def side_edges(differences: Array, basins: Array, seeded: Array) -> tuple[Array, Array, Array]:
    """Join the plateaus of F, and list the other pairs of 4-neighbours that growth can cross."""
    first, second, weights = (np.empty(2 * basins.size + 1, dtype) for dtype in (np.int32, np.int32, np.float32))
    n_edges = _side_edges(differences, basins, seeded, first, second, weights)
    return first[:n_edges], second[:n_edges], weights[:n_edges]


@kernel
def _side_edges(differences: Array, basins: Array, seeded: Array, first: Array, second: Array, weights: Array) -> int:
    _, height, width = differences.shape
    n_edges = 0
    for y in range(height):
        for x in range(width):
            for side in range(2):
                pixel, weight = y * width + x, differences[side, y, x]
                other = max(pixel - (width if side else 1), 0)
                if weight == 0:
                    a, b = find(basins, pixel), find(basins, other)
                    basins[max(a, b)] = basins[pixel] = min(a, b)
                    seeded[a] = seeded[b] = seeded[pixel] = seeded[a] | seeded[b]
                else:
                    first[n_edges], second[n_edges], weights[n_edges] = pixel, other, weight
                    n_edges += (weight < np.inf) & ~(seeded[pixel] & seeded[other])
    flatten(basins)
    return n_edges


def grow(basins: Array, seeded: Array, first: Array, second: Array, weights: Array) -> None:
    """Seeded watershed of a graph, as Boruvka's spanning forest. The edge arrays are used up.

    Each basin with no seed joins the one across its lowest edge, the earliest among equals, until
    every basin has a seed or no edge. Before and after, `basins` holds each node's root.
    """
    bits = weights.view(np.int32)  # non-negative floats sort as their bits do
    growing = np.flatnonzero((basins == np.arange(basins.size, dtype=np.int32)) & ~seeded).astype(np.int32)
    _grow(basins, seeded, first, second, bits, np.full(basins.size, _NO_EDGE), growing)


@kernel
def _grow(
    basins: Array, seeded: Array, first: Array, second: Array, bits: Array, lowest: Array, growing: Array
) -> None:
    n_edges, n_growing = first.size, growing.size
    n_edges = _keep_open(basins, seeded, first, second, bits, n_edges)
    while n_edges:
        for edge in range(n_edges):
            rank, a, b = np.int64(bits[edge]) << 32 | edge, first[edge], second[edge]
            lowest[a], lowest[b] = min(lowest[a], rank), min(lowest[b], rank)
        n_growing = _join_lowest(basins, seeded, first, second, lowest, growing[:n_growing])
        n_edges = _keep_open(basins, seeded, first, second, bits, n_edges)
    for node in range(basins.size):
        basins[node] = find(basins, node)


@helper
def _keep_open(basins: Array, seeded: Array, first: Array, second: Array, bits: Array, n_edges: int) -> int:
    """Restate the edges between roots, drop those that no growth can cross, and return how many are left."""
    for edge in range(n_edges):
        a, b = basins[np.uint32(first[edge])], basins[np.uint32(second[edge])]
        first[edge], second[edge] = a, -1 if (a == b) | (seeded[np.uint32(a)] & seeded[np.uint32(b)]) else b
    n_kept = 0
    for edge in range(n_edges):  # a loop of its own, so that no look-up waits for the count
        a, b, weight = first[edge], second[edge], bits[edge]
        first[np.uint64(n_kept)], second[np.uint64(n_kept)], bits[np.uint64(n_kept)] = a, b, weight
        n_kept += b >= 0
    return n_kept


@helper
def _join_lowest(basins: Array, seeded: Array, first: Array, second: Array, lowest: Array, growing: Array) -> int:
    """Join each growing basin to the one across its lowest edge. Return how many still grow."""
    for node in growing:
        if lowest[node] != _NO_EDGE:
            edge = lowest[node] & 0xFFFFFFFF
            other = first[edge] + second[edge] - node
            # Where two basins chose each other, the first stays a root.
            basins[node] = node if (lowest[other] == lowest[node]) & ~seeded[other] & (node < other) else other
    unsettled = True
    while unsettled:  # each sweep shortens every path to a root, with no branch to mispredict
        unsettled = False
        for node in growing:
            root = basins[np.uint32(basins[np.uint32(basins[np.uint32(basins[node])])])]
            basins[node] = root
            unsettled |= basins[np.uint32(root)] != root
    n_left = 0
    for node in growing:
        goes_on = (basins[node] == node) & (lowest[node] != _NO_EDGE)
        growing[n_left], lowest[node] = node, _NO_EDGE
        n_left += goes_on
    return n_left


def connected_pieces(classes: Array, valid: Array) -> Array:
    """Label the 4-connected pieces of equal class 1..n in raster order, and 0 where not valid."""
    return _connected_pieces(plain(classes, np.int32), plain(valid, bool), np.zeros(valid.shape, np.uint32))


@kernel
def _connected_pieces(classes: Array, valid: Array, labels: Array) -> Array:
    height, width = classes.shape
    runs = np.empty(height * width + 1, np.int32)
    runs[0] = n_runs = 0
    for y in range(height):
        joined = 0
        for x in range(width):
            if not valid[y, x]:
                continue
            if x == 0 or classes[y, x] != classes[y, x - 1] or not valid[y, x - 1]:
                n_runs += 1
                runs[n_runs], joined = n_runs, 0
            labels[y, x] = n_runs
            if y and labels[y - 1, x] != joined and classes[y - 1, x] == classes[y, x] and valid[y - 1, x]:
                joined = labels[y - 1, x]
                union(runs, joined, n_runs)
    n_labels = 0
    for run in range(1, n_runs + 1):  # a run's parent comes before it, and has its label by now
        is_first = runs[run] == run
        n_labels += is_first
        runs[run] = n_labels if is_first else runs[runs[run]]
    for y in range(height):
        for x in range(width):
            labels[y, x] = runs[labels[y, x]]
    return labels
