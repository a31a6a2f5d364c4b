"""The parts of the scale tree that spare work, against sums over every point and bins made by sorting."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from helpers import photo, same_partition
from modeseek.core.boxes import Blocks
from modeseek.engine.compiler.vector_math import gaussian
from modeseek.engine.scale_tree.cells import link_close
from modeseek.engine.scale_tree.cloud import BlockBins, Grid, PixelBinning, join_bins
from modeseek.engine.scale_tree.density import TOLERANCE, Density, summer_around_points
from modeseek.engine.scale_tree.point_tree import FAN, index_points, new_lists, scaled_rows
from modeseek.engine.scale_tree.scale_space import PRECISIONS, Cloud
from modeseek.engine.structures.label_tables import first_pixels
from reference import megret


@pytest.mark.parametrize("n_points", [1, 16, 17, 256, 257, 4200])  # around each number of levels
def test_the_tree_finds_every_point_that_weighs(n_points):
    rng = np.random.default_rng(n_points)
    points = rng.normal(size=(5, n_points))
    weights = rng.integers(1, 1000, n_points)
    tree = index_points(points, weights)
    np.testing.assert_array_equal(np.sort(tree.order), np.arange(n_points))

    sums = np.empty((6, n_points + FAN), np.float32)
    per_unit = np.float32(1)
    summer_around_points(5, gaussian)(*tree[:2], scaled_rows(tree, 5, per_unit), per_unit, 1e-7, new_lists(tree), sums)
    places = points.T[tree.order]
    pulls = weights * 2 ** -cdist(places, points.T, "sqeuclidean")
    densities = pulls.sum(axis=1)
    # The quick gaussian is 4.279 times too large, within 0.4%.
    np.testing.assert_allclose(sums[5, :n_points], 4.279 * densities, rtol=0.005)
    shifts = sums[:5, :n_points] / sums[5, :n_points]
    np.testing.assert_allclose(shifts.T, pulls @ points.T / densities[:, None] - places, atol=0.01)


@pytest.mark.parametrize("growth", [1, 3])  # of h since the points were binned
@pytest.mark.parametrize("name", ["fast", "balanced", "fine"])
def test_stretched_paths_end_where_the_exact_shift_is_short(name, growth):
    h = 0.08
    points = megret.points_of(photo(reduce=8))
    precision = PRECISIONS[name]
    side = precision.cell * h / growth
    density = Density(points.T, np.ones(len(points)), side, precision.most_stretch)
    widened = np.sqrt(h**2 + side**2 / 12)
    starts = points[::20]
    ends, _ = density.climb(starts, np.zeros(len(starts)), h)
    _, means = megret.density_and_mean(ends, points, widened)
    # The kernel's own shift is under the tolerance. Its gaussian, and the points that it leaves out, add a little.
    assert np.linalg.norm(means - ends, axis=1).max() < 1.5 * TOLERANCE * h
    # A path that passes a saddle may turn the other way.
    assert np.mean(np.linalg.norm(ends - megret.climb(starts, points, widened), axis=1) < h / 2) > 0.9


@pytest.mark.parametrize(("n_points", "extent"), [(400, (1, 1, 1)), (800, (1, 1, 2)), (800, (0, 0, 3, 4))])
def test_close_points_are_grouped_in_the_order_of_their_first(n_points, extent):
    points = np.random.default_rng(0).random((n_points, len(extent))) * extent
    groups, _, _ = megret.merge(points, np.ones(n_points), 0.09)
    np.testing.assert_array_equal(link_close(points, 0.09), groups)


def test_thinning_spares_the_heaviest_points_and_keeps_all_weight():
    rng = np.random.default_rng(0)
    cloud = Cloud(rng.random((5, 3000), np.float32), rng.permutation(3000) + 1.0, n_positions=2)
    thinned, new_point = cloud.thinned(0.1, PRECISIONS["balanced"]._replace(most_points=1000))
    assert thinned.weights.size <= 1000
    np.testing.assert_array_equal(np.bincount(new_point[1:], cloud.weights)[1:], thinned.weights)
    is_heavy = cloud.weights > 2501
    np.testing.assert_array_equal(thinned.weights[new_point[1:][is_heavy] - 1], cloud.weights[is_heavy])


def binned_by_sorting(grid, colors, valid):
    """The points of the valid pixels, each one's cell, and the least widening at which there are few enough."""
    points = np.vstack([np.indices(valid.shape), colors])[:, valid].T
    for widening in range(99):
        cells, cell_of_point = np.unique(np.floor(points / grid.sides(widening)), axis=0, return_inverse=True)
        if len(cells) <= grid.most:
            break
    return points, cell_of_point, widening


@pytest.mark.parametrize(
    ("shape", "side", "most", "widens"),
    [
        ((150, 260), 300, 40_000, False),
        ((150, 260), 300, 900, True),
        ((150, 260), 70, 900, True),  # some blocks widen by themselves, and the join goes further
        ((1, 40_000), 25_000, 5000, True),
    ],
)
def test_blocks_that_widen_as_they_go_give_the_bins_of_the_whole_image(shape, side, most, widens):
    rng = np.random.default_rng(0)
    contrast = np.linspace(0, 1, shape[1])
    colors = (rng.integers(-400, 400, (3, *shape)) * contrast // 1 / 256).astype(np.float32)
    valid = rng.random(shape) > 0.1
    # Sides that are powers of two make the cells the same in any precision.
    grid = Grid(np.array([128.0, 128, 1, 1, 1]), cell=0.25, most=most, n_positions=2)
    blocks = Blocks(shape, (side, side))
    frames = [blocks.frame(index) for index in range(blocks.n_blocks)]
    pieces, parts = [], []
    for frame in frames:
        weights = valid[frame.ringed.window] * np.where(frame.is_inner(), 1, -1)
        pixels = PixelBinning(grid, weights.size, in_raster_order=True)
        members = pixels.add_box(lambda box: colors[:, *box.window], weights, frame.ringed, frame.ringed.start)
        pieces.append(members)
        parts.append(BlockBins(pixels.binning.bins(), pixels.widening, frame.in_image(first_pixels(members))))
    cloud, tables = join_bins(grid, valid.size, lambda: parts)
    labels = np.empty(shape, int)
    for frame, members, table in zip(frames, pieces, tables, strict=True):
        labels[frame.ringed.window] = table[members]

    points, cell_of_point, widening = binned_by_sorting(grid, colors, valid)
    assert (widening > 0) == widens
    assert not labels[~valid].any()
    assert same_partition(labels[valid], cell_of_point + 1)
    assert (np.diff(np.unique(labels[valid], return_index=True)[1]) > 0).all()  # in raster order
    bin_of_point = labels[valid] - 1
    np.testing.assert_array_equal(cloud.weights, np.bincount(bin_of_point))
    means = [np.bincount(bin_of_point, coordinates) / cloud.weights for coordinates in points.T]
    np.testing.assert_allclose(cloud.points, means / grid.units[:, None], rtol=1e-6)  # float32
