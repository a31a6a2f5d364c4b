"""The blocks of a volume give what the papers' methods give on all of it."""

import numpy as np
import pytest
import tifffile

import modeseek
from helpers import assert_same_results, holes, mosaic
from modeseek.engine.structures import lattice


def assert_blocks_give_the_whole(volume, spacing, tile_size, folder, client, **settings):
    settings["input"] = {"axes": "zyx", "volumes": True, "spacing": spacing}
    whole = modeseek.segment(volume, settings)
    tifffile.imwrite(folder / "a.tif", volume, photometric="minisblack")
    summary = modeseek.run(folder / "a.tif", folder / "out.zarr", settings | {"tile_size": tile_size}, client)
    assert not summary.failed
    assert_same_results(modeseek.open(summary.store)["a.tif"], whole)
    assert whole.level("pre").max() > whole.level("refined").max() > 1


def test_the_default_levels_on_real_workers(client, tmp_path):
    volume = mosaic(0, (30, 20, 70), n_channels=1, noise=12)[..., 0]
    assert_blocks_give_the_whole(volume, [2, 0.8, 0.8], 24, tmp_path, client)


@pytest.mark.parametrize(("spacing", "cell", "tile_size"), [([1, 1, 1], 20, 32), ([1, 2, 1], 32, 24)])
def test_with_holes_smoothing_and_several_cells(threads, monkeypatch, tmp_path, spacing, cell, tile_size):
    shape = (66, 28, 36)  # so deep that no halo holds all of it
    volume = np.where(holes(1, shape), mosaic(1, shape, n_channels=1, noise=12)[..., 0], np.nan).astype(np.float32)
    volume[48:, :, :24] = np.nan
    monkeypatch.setattr(lattice, "VOLUME_SIDE", cell)
    scale_tree = {"smoothing": 1, "first_scale": 0.2, "fixed_scale": 0.2}
    settings = {"levels": ["pre", "refined", "stable", "grouped"], "refine": {"min_size": 4}, "scale_tree": scale_tree}
    assert_blocks_give_the_whole(volume, spacing, tile_size, tmp_path, threads, **settings)
