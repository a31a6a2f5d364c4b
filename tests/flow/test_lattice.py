"""Images beyond one cell of the lattice, which is made small here."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import modeseek
from helpers import assert_same_results, holes, is_connected, nests_in, photo
from modeseek.core.boxes import Box
from modeseek.engine.measure import table
from modeseek.engine.structures import hierarchy, lattice

LEVELS = ["pre", "refined", "patches", "objects", "merge_n30"]


@pytest.mark.parametrize(("seed", "cell", "tile_size"), [(0, 40, 40), (1, 40, 29), (2, 23, 64), (3, 64, 16)])
def test_tiles_of_any_size_give_what_the_whole_image_gives(threads, monkeypatch, tmp_path, seed, cell, tile_size):
    image = photo(reduce=2)[30 * seed :][:100, :130].astype(np.float32)
    if seed % 2:
        image[~holes(seed, image.shape[:2])] = np.nan
        image[:45, 35:85] = np.nan  # a cell that is no region's home, and empty tiles
    monkeypatch.setattr(lattice, "SIDE", cell)
    settings = {"levels": LEVELS, "refine": {"min_size": 12 * seed}, "output": {"packed": seed == 2}}
    whole = modeseek.segment(image, settings)

    monkeypatch.setattr(table, "PART_ROWS", 100)
    monkeypatch.setattr(hierarchy, "_NODES_AT_A_TIME", 37)
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="rgb", tile=(16, 16))
    summary = modeseek.run(tmp_path / "a.tif", tmp_path / "out.zarr", settings | {"tile_size": tile_size}, threads)
    assert not summary.failed
    collection = modeseek.open(summary.store)
    assert not collection.store.damage("a.tif")
    assert len(list((tmp_path / "out.zarr/images/a.tif/regions/area").glob("c.*"))) > 2
    assert_same_results(collection["a.tif"], whole)


@pytest.mark.parametrize("cell", [16, 50])
def test_the_levels_and_the_tree_keep_their_promises(monkeypatch, cell):
    monkeypatch.setattr(lattice, "SIDE", cell)
    result = modeseek.segment(photo(reduce=3), {"levels": LEVELS, "refine": {"min_size": 30}})
    assert all(is_connected(result.level(level)) for level in LEVELS)
    assert nests_in(result.level("pre"), result.level("refined"))
    assert result.regions("refined").area.min() >= 30
    assert result.regions("patches").area.min() >= result.config.merge_tree.min_size
    assert result.level("merge_n30").max() == 30

    parent, birth, death = result.trees["merge"].hierarchy
    n_patches = result.level("patches").max()
    assert parent.size == 2 * n_patches - 1
    assert (np.bincount(parent[:-1])[n_patches:] == 2).all()
    assert (parent[:-1] > np.arange(parent.size - 1)).all()
    assert (np.diff(birth) >= 0).all()
    np.testing.assert_array_equal(death, np.append(birth[parent[:-1]], 1))


def test_a_background_holds_back_few_regions_of_a_volume(monkeypatch):
    rng = np.random.default_rng(0)
    volume = np.zeros((48, 48, 48, 3), np.uint8)
    for corner in np.argwhere(np.ones((8, 8, 8))) * 6 + 1:
        volume[Box.at(corner, 3).window] = rng.integers(60, 255, 3)
    settings = {"levels": ["refined"], "input": {"axes": "zyxc", "volumes": True}, "refine": {"min_size": 5}}
    expected = modeseek.segment(volume, settings).level("refined")

    n_regions_by_step = []

    def counting(graph, step, take_step=lattice._take_step):
        n_regions_by_step.append(graph.numbers.size)
        return take_step(graph, step)

    monkeypatch.setattr(lattice, "VOLUME_SIDE", 24)
    monkeypatch.setattr(lattice, "_COMMON_SHARE", 0.1)
    monkeypatch.setattr(lattice, "_take_step", counting)
    np.testing.assert_array_equal(modeseek.segment(volume, settings).level("refined"), expected)
    assert expected.max() > 500 > 4 * max(n_regions_by_step)


def test_a_volume_of_several_cells_is_refined_much_as_one_graph(monkeypatch):
    volume = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 48, 48)), 2)
    settings = {"levels": ["pre", "refined"], "input": {"axes": "zyx", "volumes": True}, "refine": {"min_size": 10}}
    expected = modeseek.segment(volume, settings).level("refined")
    monkeypatch.setattr(lattice, "VOLUME_SIDE", 24)
    monkeypatch.setattr(lattice, "_COMMON_SHARE", 0.02)
    pre, refined = modeseek.segment(volume, settings).labels.values
    assert np.bincount(pre.ravel()).max() > lattice.least_common_area(volume.shape)
    assert nests_in(pre, refined) and is_connected(refined)
    assert np.bincount(refined.ravel())[1:].min() >= 10
    assert refined.max() / expected.max() == pytest.approx(1, abs=0.1)


def boundaries_near_seams(labels, cell):
    """Count the pairs of neighbours with different labels within 3 pixels of a seam."""
    count = 0
    for plane in (labels, labels.T):
        from_seam = (np.arange(1, len(plane)) + cell // 2) % cell - cell // 2
        count += (plane[1:] != plane[:-1])[abs(from_seam) <= 3].sum()
    return count


def test_boundaries_are_not_drawn_to_the_seams(monkeypatch):
    """The image's own edges fall where they will, so the measure is the same image as one graph."""
    levels = ["refined", "patches", "objects", "merge_0.1"]
    images = [photo(name, 1) for name in ("coffee.png", "chelsea.png", "rocket.jpg")]
    counts = []
    for cell in (lattice.SIDE, 128):
        monkeypatch.setattr(lattice, "SIDE", cell)
        results = [modeseek.segment(image, {"levels": levels}) for image in images]
        counts.append([sum(boundaries_near_seams(each.level(level), 128) for each in results) for level in levels])
    assert counts[0] != counts[1]
    np.testing.assert_allclose(counts[1], counts[0], rtol=0.1)


@pytest.mark.parametrize(("level", "least"), [("refined", 0.8), ("patches", 0.95), ("merge_0.1", 0.6)])
def test_most_regions_are_exactly_those_of_one_graph(monkeypatch, level, least):
    """Counted among the regions that cross a seam, which are those that holding is for."""
    image = photo(reduce=1)
    expected = modeseek.segment(image, {"levels": [level]}).level(level).astype(np.int64)
    monkeypatch.setattr(lattice, "SIDE", 128)
    labels = modeseek.segment(image, {"levels": [level]}).level(level)
    pairs = np.unique(expected << 32 | labels)
    ones, others = pairs >> 32, pairs & 0xFFFFFFFF
    unchanged = ones[(np.bincount(ones)[ones] == 1) & (np.bincount(others)[others] == 1)]
    at_seams = np.union1d(expected[128::128], expected[:, 128::128])
    assert np.isin(at_seams, unchanged).mean() > least
