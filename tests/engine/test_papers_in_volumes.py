"""The papers' methods on volumes, against the same references as on planes."""

import numpy as np
import pytest

import modeseek
from helpers import holes, is_connected, mosaic, nests_in
from reference import megret, song
from reference.megret import adjusted_rand_index

# Just above each scale, so that rounding cannot put a cut below it.
SCALES = 0.1 * 1.2 ** np.arange(8) * 1.001


def segmented(volume, spacing, mask=None, **settings):
    described = {"axes": "zyxc", "volumes": True, "spacing": list(spacing)}
    return modeseek.segment(volume, {"input": described, **settings}, mask)


# The kernel is float32, so a path that stops beside a saddle can end elsewhere: hence 0.99, not 1.
@pytest.mark.parametrize(
    ("spacing", "precision", "least"),
    [((1, 1, 1), "literal", 0.99), ((2.5, 1.5, 1), "literal", 0.99), ((2.5, 1, 1), "balanced", 0.85)],
)
def test_the_scale_tree_agrees_with_the_reference(spacing, precision, least):
    volume = mosaic(1, (6, 11, 13))
    settings = {"precision": precision, "first_scale": 0.1, "scale_step": 1.2, "fixed_scale": 0.15}
    result = segmented(volume, np.multiply(spacing, 0.4), levels=["modes", "fixed", "grouped"], scale_tree=settings)
    points = megret.points_of(volume, spacing=spacing)
    cuts = megret.scale_space(points, 0.1, 1.2, SCALES.size)
    tree = result.trees["scale"]
    assert np.mean([adjusted_rand_index(tree.cut(h), cut) for h, cut in zip(SCALES, cuts, strict=True)]) > least
    assert adjusted_rand_index(result.level("fixed"), megret.fixed_scale(points, 0.15)[0]) > least
    assert adjusted_rand_index(result.level("grouped"), megret.grouped(points, 0.15)) > least


def filtered_and_segmented(seed, shape, spacing, bandwidth=2, noise=10, **refine):
    """A float volume comes back as F itself, so the reference can go on from the same F and M."""
    volume = mosaic(seed, shape, noise=noise) / 255
    valid = holes(seed, shape) if seed % 2 else np.ones(shape, bool)
    settings = {"filter": {"color_space": "rgb", "spatial_bandwidth": bandwidth}, "refine": refine}
    result = segmented(volume, spacing, valid, levels=["pre", "refined"], **settings)
    return result, volume, np.moveaxis(result.filtered.values, 0, -1), result.convergence.values, valid


@pytest.mark.parametrize(
    ("seed", "shape", "spacing", "bandwidth"),
    [
        (0, (12, 14, 19), (1, 1, 1), 2),
        (1, (9, 14, 19), (2.5, 1, 1), 2),
        (2, (14, 9, 12), (1, 3, 2), 3),
        (3, (5, 14, 19), (6, 1, 1.5), 1.5),
        (4, (40, 1, 5), (1, 1, 1), 2),
    ],
)
def test_the_filter_agrees_with_the_reference(seed, shape, spacing, bandwidth):
    _, volume, filtered, convergence, valid = filtered_and_segmented(seed, shape, spacing, bandwidth)
    expected, arrivals = song.mean_shift_filter(volume, valid, bandwidth, spacing=spacing)
    # The bounds are those of planes.
    assert np.mean(np.linalg.norm(filtered - expected, axis=-1)[valid] <= 0.01) >= 0.99
    assert np.mean(((convergence == 0) == (arrivals == 0))[valid]) >= 0.97
    assert convergence.sum() == valid.sum() and not convergence[~valid].any()


def test_an_area_is_even_only_if_the_slices_beside_it_are():
    volume = np.full((9, 12, 60, 3), 0.3)
    volume[4, 6, 30] = 0.33
    settings = {"color_space": "rgb", "stop_threshold": 1e-20}
    filtered = segmented(volume, (1, 1, 1), levels=["pre"], filter=settings).filtered.values[0]
    assert min(filtered[2, 6, 30], filtered[6, 6, 30]) > filtered[2, 6, 5] == 0.3


@pytest.mark.parametrize(
    ("seed", "spacing", "t_r", "window", "n0", "min_size"),
    [
        (0, (1, 1, 1), 0.15, 3, 8, 0),
        (1, (4, 1, 1), 0.3, 3, 3, 0),
        (2, (2, 1, 4), 0.1, 5, 14, 9),
        (3, (1, 1, 1), 0.5, 7, 20, 0),
    ],
)
def test_pre_and_refined_agree_with_the_reference(seed, spacing, t_r, window, n0, min_size):
    settings = {"merge_distance": t_r, "edge_window": window, "edge_count": n0, "min_size": min_size}
    result, volume, filtered, convergence, valid = filtered_and_segmented(
        seed, (7, 10, 12), spacing, noise=26, link_distance=0.04, **settings
    )
    pre, refined = result.labels.values
    np.testing.assert_array_equal(pre, song.presegment(filtered, convergence, valid, 0.04))
    np.testing.assert_array_equal(refined, song.refine(pre, filtered, convergence, t_r, window, n0, min_size, spacing))
    maps = song.boundary_maps(pre, convergence, window, n0, spacing)
    np.testing.assert_array_equal(result.boundaries().to_dataarray(), maps)
    assert 1 < refined.max() < pre.max()
    assert nests_in(pre, refined) and is_connected(pre) and is_connected(refined)
    for name, expected in song.metrics(volume, refined).items():
        assert float(result.metrics.sel(level="refined")[name]) == pytest.approx(expected, rel=1e-5), name


def test_the_default_bandwidth_is_narrower_in_volumes():
    def bandwidth(config):
        return config.filter.spatial_bandwidth

    of_volumes = modeseek.Config(input={"volumes": True}, filter={"range_bandwidth": 0.2})
    assert bandwidth(of_volumes) == bandwidth(of_volumes.updated({"refine.min_size": 3})) == 2
    assert bandwidth(of_volumes.updated({"input.volumes": False})) == 5
    assert bandwidth(modeseek.Config(model="nuclei-fluorescent").updated({"input.volumes": True})) == 2
    assert bandwidth(modeseek.Config(filter={"spatial_bandwidth": 5}).updated({"input.volumes": True})) == 5
