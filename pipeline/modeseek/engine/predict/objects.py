"""From leaves to objects: merge them into a tree by a learned cost, then choose the nodes that are objects.

The networks know the regions of planes. So a region of a volume is described such that a ball has the features of the
disc of its diameter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.predictors import Network
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.merge_tree.merging import merge_by_cost
from modeseek.engine.predict.leaves import (
    AREA,
    CUT_SIDE,
    FIRST_OF_IMAGE,
    INSIDE_OPEN_SIDE,
    LENGTH,
    N_MAPS,
    OPEN_SIDE,
    OUTSIDE_OPEN_SIDE,
    SQUARES,
    SUM_X,
    SUM_XX,
    SUM_XY,
    SUM_Y,
    SUM_YY,
    SUM_Z,
    SUM_ZX,
    SUM_ZY,
    SUM_ZZ,
    SUMS,
)
from modeseek.engine.predict.network import CHUNK, Packed, evaluate_one, evaluate_rows
from modeseek.engine.predict.resampling import Zoom
from modeseek.engine.structures.graph import RegionGraph, add_by
from modeseek.engine.structures.hierarchy import Hierarchy

_N_SHAPE_FEATURES = 5
N_REGION_FEATURES = _N_SHAPE_FEATURES + 4 * N_MAPS
_N_BORDER_FEATURES = 1 + N_MAPS
N_PAIR_FEATURES = 3 * N_REGION_FEATURES + _N_BORDER_FEATURES + 1
N_NODE_FEATURES = N_REGION_FEATURES + _N_BORDER_FEATURES + 2 * (2 + _N_SHAPE_FEATURES)
_NO_REGION = -1
# The choice tells whether a node overlaps a true object by each of these.
MATCH_IOUS = (0.4, 0.5, 0.6, 0.7)
# Nodes are described this many at a time, so that their features stay in the processor's cache.
_BATCH = 2**10


_Zooms = tuple[float, ...]  # along z, y and x. That along z is 0 for a plane


class Nodes(NamedTuple):
    """What is known of every node of a tree."""

    regions: Array  # its row
    outlines: Array  # the sum of the rows of its borders with other leaves
    children: Array  # (node, 2); a leaf has _NO_REGION
    between: Array  # the row of the border between its children


def _by_axis(zoom: Zoom) -> _Zooms:
    return tuple(map(float, zoom)) if isinstance(zoom, tuple) else (0.0, float(zoom), float(zoom))


def build_tree(leaves: RegionGraph, merging: Network, zoom: Zoom) -> Hierarchy:
    packed = Packed.of(merging, group=CHUNK)
    if merging.n_inputs != N_PAIR_FEATURES:
        raise ValueError(f"The network takes {merging.n_inputs} inputs, not the {N_PAIR_FEATURES} of a pair.")
    return merge_by_cost(
        leaves,
        _learned_cost,
        (packed, _by_axis(zoom)),
        area_column=AREA,
        scratch_size=2 * packed.widest,
        dtype=np.float64,
    )


@helper
def _learned_cost(
    regions: Array, a: int, b: int, borders: Array, border: int, model: tuple[Packed, _Zooms], scratch: Array
) -> np.float32:
    network, zoom = model
    _describe_pair(regions, a, b, borders[border], zoom, scratch)
    return evaluate_one(network, scratch)


def nodes_of(tree: Hierarchy, leaves: RegionGraph) -> Nodes:
    n_nodes = tree.parent.size
    first, second = leaves.ends.T
    # A border vanishes at the lowest node that holds both its leaves.
    between = add_by(tree.common_ancestors(first, second), leaves.borders, n_nodes)
    touching = add_by(first, leaves.borders, n_nodes) + add_by(second, leaves.borders, n_nodes)
    outlines = tree.accumulate(touching - 2 * between)

    children = np.full((n_nodes, 2), _NO_REGION)
    below_root = np.flatnonzero(~tree.is_root)
    children[len(leaves.regions) :] = below_root[np.argsort(tree.parent[below_root], kind="stable")].reshape(-1, 2)
    return Nodes(tree.accumulate(leaves.regions), outlines, children, between)


def pair_features(regions: Array, ends: Array, borders: Array, zoom: Zoom) -> Array:
    """Describe pairs of regions with their borders, as the cost of a merge sees them."""
    features = np.empty((len(ends), N_PAIR_FEATURES), np.float32)
    _describe_pairs(plain(regions, float), plain(ends, np.int64), plain(borders, float), _by_axis(zoom), features)
    return features


def node_features(tree: Hierarchy, nodes: Nodes, merging: Network, zoom: Zoom) -> Iterator[Array]:
    """Describe each node, in batches: itself, its outline towards others, its larger child and its parent."""
    n_nodes = tree.parent.size
    own = np.empty((n_nodes, N_REGION_FEATURES + _N_BORDER_FEATURES), np.float32)
    _describe_nodes(nodes.regions, nodes.outlines, _by_axis(zoom), own)

    has_children = nodes.children[:, 0] != _NO_REGION
    apart = np.zeros(n_nodes, np.float32)
    for batch in _batches(np.flatnonzero(has_children)):
        pairs = pair_features(nodes.regions, nodes.children[batch], nodes.between[batch], zoom)
        apart[batch] = evaluate_rows(merging, pairs)[:, 0].clip(-8, 8)

    area = nodes.regions[:, AREA]
    first, second = nodes.children.T
    larger_child = np.where(area[first] >= area[second], first, second)
    has_parent = ~tree.is_root
    shapes = own[:, :_N_SHAPE_FEATURES]
    for batch in _batches(np.arange(n_nodes)):
        parent = tree.parent[batch]
        below = np.column_stack([has_children[batch], apart[batch], shapes[larger_child[batch]] - shapes[batch]])
        above = np.column_stack([has_parent[batch], apart[parent], shapes[parent] - shapes[batch]])
        yield np.hstack([own[batch], below * has_children[batch, None], above * has_parent[batch, None]])


def _batches(nodes: Array) -> list[Array]:
    """Cut a list of nodes into batches. An empty one gives one empty batch."""
    return np.split(nodes, range(_BATCH, nodes.size, _BATCH))


def object_chances(tree: Hierarchy, nodes: Nodes, merging: Network, choice: Network, zoom: Zoom) -> Array:
    """Give each node's chance to match a true object, as the mean over the MATCH_IOUS."""
    log_odds = np.concatenate([evaluate_rows(choice, batch) for batch in node_features(tree, nodes, merging, zoom)])
    from scipy.special import expit  # slow to import, and a run without a model does not need it

    return expit(log_odds.astype(np.float64)).mean(axis=1)


def choose_nodes(tree: Hierarchy, chances: Array, least_chance: float) -> Array:
    """Mark the disjoint nodes whose chances exceed the least by the most in all."""
    is_chosen = np.zeros(chances.size, bool)
    _choose(plain(tree.parent, np.int64), chances - least_chance, np.zeros(chances.size), is_chosen)
    return is_chosen


@pixel_kernel
def _choose(parent: Array, gains: Array, best_below: Array, is_chosen: Array) -> None:
    for node in range(parent.size):  # children come before their parent
        is_chosen[node] = gains[node] > best_below[node]
        if parent[node] != node:
            best_below[parent[node]] += max(gains[node], best_below[node])
    # From the roots down, `best_below` now serves to flag the nodes that lie in a chosen one.
    for node in range(parent.size - 1, -1, -1):
        is_covered = parent[node] != node and best_below[parent[node]] > 0
        best_below[node] = is_covered or is_chosen[node]
        is_chosen[node] &= not is_covered


@pixel_kernel
def _describe_pairs(regions: Array, ends: Array, borders: Array, zoom: _Zooms, out: Array) -> None:
    for pair in range(len(ends)):
        _describe_pair(regions, ends[pair, 0], ends[pair, 1], borders[pair], zoom, out[pair])


@pixel_kernel
def _describe_nodes(regions: Array, outlines: Array, zoom: _Zooms, out: Array) -> None:
    for node in range(len(regions)):
        _describe_region(regions, node, _NO_REGION, zoom, out[node])
        _describe_border(outlines[node], regions[node], zoom, out[node, N_REGION_FEATURES:])


@helper
def _describe_pair(regions: Array, a: int, b: int, border: Array, zoom: _Zooms, out: Array) -> None:
    """The smaller region, the larger, their union, their border, and how far their centres are apart."""
    # Rows are numbered in raster order, in tiles too, so they can break a tie.
    is_a_smaller = (regions[a, AREA], a) < (regions[b, AREA], b)
    small = np.int64(a if is_a_smaller else b)
    large = np.int64(b if is_a_smaller else a)
    for part, (first, second) in enumerate(((small, _NO_REGION), (large, _NO_REGION), (small, large))):
        _describe_region(regions, first, second, zoom, out[part * N_REGION_FEATURES :])
    _describe_border(border, regions[small], zoom, out[3 * N_REGION_FEATURES :])
    squared_distance = 0.0
    for axis, column in enumerate((SUM_Z, SUM_Y, SUM_X)):
        gap = regions[a, column] / regions[a, AREA] - regions[b, column] / regions[b, AREA]
        squared_distance += (gap * zoom[axis]) ** 2
    areas = _seen_area(regions[a, AREA], zoom) + _seen_area(regions[b, AREA], zoom)
    out[N_PAIR_FEATURES - 1] = np.sqrt(squared_distance / areas)


@helper
def _seen_area(n_pixels: float, zoom: _Zooms) -> float:
    """The area in the networks' pixels. That of a ball is the one of its widest section."""
    z, y, x = zoom
    return np.pi * (n_pixels * z * y * x * 0.75 / np.pi) ** (2 / 3) if z else n_pixels * y * x


@helper
def _yardstick(n_pixels: float, zoom: _Zooms) -> float:
    """What the sides of a region are divided by, which leaves the same for any disc and any ball."""
    z, y, x = zoom
    if not z:
        return np.sqrt(n_pixels)
    faces_of_ball = 2 * _seen_area(n_pixels, zoom) * (z + y + x) / (z * y * x)
    return faces_of_ball * np.sqrt(np.pi) / 8


@helper
def _elongation(first: float, second: float, both: float) -> float:
    """From the variances along two axes and their covariance: 0 for a disc, and 1 for a line."""
    return np.sqrt((first - second) ** 2 + 4 * both * both) / (first + second)


@helper
def _fill_and_elongation(regions: Array, a: int, b: int, area: float, zoom: _Zooms) -> tuple[float, float]:
    """The fill is of the ellipse or ellipsoid of a region's moments, which only such a shape fills wholly."""
    y = _mean(regions, a, b, SUM_Y, area)
    x = _mean(regions, a, b, SUM_X, area)
    # A pixel is a square, whose own variance is 1/12.
    yy = max(_mean(regions, a, b, SUM_YY, area) - y * y, 0.0) + 1 / 12
    xx = max(_mean(regions, a, b, SUM_XX, area) - x * x, 0.0) + 1 / 12
    xy = _mean(regions, a, b, SUM_XY, area) - y * x
    if not zoom[0]:
        return area / (4 * np.pi * np.sqrt(max(yy * xx - xy * xy, 1e-3))), _elongation(yy, xx, xy)

    z = _mean(regions, a, b, SUM_Z, area)
    zz = max(_mean(regions, a, b, SUM_ZZ, area) - z * z, 0.0) + 1 / 12
    zy = _mean(regions, a, b, SUM_ZY, area) - z * y
    zx = _mean(regions, a, b, SUM_ZX, area) - z * x
    determinant = zz * (yy * xx - xy * xy) - zy * (zy * xx - xy * zx) + zx * (zy * xy - yy * zx)
    fill = area / (4 / 3 * np.pi * np.sqrt(125 * max(determinant, 1e-4)))
    deep, down, across = zoom
    elongation = _elongation(yy * down**2, xx * across**2, xy * down * across)
    elongation += _elongation(zz * deep**2, yy * down**2, zy * deep * down)
    elongation += _elongation(zz * deep**2, xx * across**2, zx * deep * across)
    return np.sqrt(fill), elongation / 3  # a dent takes about twice the share from a ball that it takes from a disc


@helper
def _mean(regions: Array, a: int, b: int, column: int, count: float) -> float:
    """Divide a column of region a, or of its union with b."""
    return (regions[a, column] + (regions[b, column] if b != _NO_REGION else 0.0)) / count


@helper
def _describe_region(regions: Array, a: int, b: int, zoom: _Zooms, out: Array) -> None:
    area = _mean(regions, a, b, AREA, 1.0)
    open_side = _mean(regions, a, b, OPEN_SIDE, 1.0)
    fill, elongation = _fill_and_elongation(regions, a, b, area, zoom)
    yardstick = _yardstick(area, zoom)
    out[0] = np.log(_seen_area(area, zoom))
    out[1] = np.log(max(1.01 - fill, 0.005))
    out[2] = elongation
    out[3] = open_side / yardstick
    out[4] = _mean(regions, a, b, CUT_SIDE, yardstick)
    for index in range(N_MAPS):
        mean = _mean(regions, a, b, SUMS + index, area)
        deviation = np.sqrt(max(_mean(regions, a, b, SQUARES + index, area) - mean * mean, 0.0))
        inside = _mean(regions, a, b, INSIDE_OPEN_SIDE + index, open_side) if open_side else mean
        outside = _mean(regions, a, b, OUTSIDE_OPEN_SIDE + index, open_side) if open_side else mean
        place = _N_SHAPE_FEATURES + 4 * index
        out[place] = _squashed(mean, index)
        out[place + 1] = _squashed(deviation, index)
        out[place + 2] = _squashed(inside - mean, index)
        out[place + 3] = _squashed(outside - mean, index)


@helper
def _describe_border(border: Array, region: Array, zoom: _Zooms, out: Array) -> None:
    """Its length for the region's size, and how the maps along it differ from those within the region."""
    out[0] = border[LENGTH] / _yardstick(region[AREA], zoom)
    for index in range(N_MAPS):
        step = border[1 + index] / border[LENGTH] - region[SUMS + index] / region[AREA] if border[LENGTH] else 0.0
        out[1 + index] = _squashed(step, index)


@helper
def _squashed(value: float, index: int) -> float:
    """The image's own maps vary over decades from dim objects to bright ones, so take them like a root."""
    return value / np.sqrt(abs(value) + 0.01) if index >= FIRST_OF_IMAGE else value
