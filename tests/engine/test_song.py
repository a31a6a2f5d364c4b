import numpy as np
import pytest
from PIL import Image

import modeseek
from helpers import ROOT, holes, is_connected, mosaic, nests_in, photo
from reference import song


def segmented(seed, **refine):
    """A float image comes back as F itself, so the reference can go on from the same F and M."""
    image = (mosaic(seed, noise=14) if seed % 2 else photo(reduce=2)[9 * seed :, 90:][:24, :30]) / 255
    valid = holes(seed, (24, 30)) if seed % 3 else np.ones((24, 30), bool)
    settings = {"filter": {"color_space": "rgb", "spatial_bandwidth": 2 + seed % 4}, "refine": refine}
    result = modeseek.segment(image, {"levels": ["pre", "refined"], **settings}, valid)
    return result, np.moveaxis(result.filtered.values, 0, 2), result.convergence.values, valid


@pytest.mark.parametrize("seed", range(12))
def test_presegmentation_agrees_with_the_reference(seed):
    link = [0.03, 0.15][seed % 4 // 2]
    result, filtered, convergence, valid = segmented(seed, link_distance=link)
    np.testing.assert_array_equal(result.level("pre"), song.presegment(filtered, convergence, valid, link))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("t_r", "window", "n0", "min_size"), [(0.15, 3, 8, 0), (0.3, 3, 3, 0), (0.1, 5, 14, 9)])
def test_refinement_and_boundaries_agree_with_the_reference(seed, t_r, window, n0, min_size):
    result, filtered, convergence, _ = segmented(
        seed, merge_distance=t_r, edge_window=window, edge_count=n0, min_size=min_size
    )
    pre, refined = result.labels.values
    np.testing.assert_array_equal(refined, song.refine(pre, filtered, convergence, t_r, window, n0, min_size))
    np.testing.assert_array_equal(result.boundaries().to_dataarray(), song.boundary_maps(pre, convergence, window, n0))
    assert nests_in(pre, refined) and is_connected(pre) and is_connected(refined)


def test_min_size_leaves_only_what_the_mask_isolates():
    image = photo(reduce=4)
    valid = np.ones(image.shape[:2], bool)
    valid[:3, :3] = False
    valid[:2, :2] = True
    areas = modeseek.segment(image, {"levels": ["refined"], "refine": {"min_size": 40}}, valid).regions("refined").area
    assert areas[0] == 4 and areas[1:].min() >= 40 and len(areas) > 5


@pytest.mark.parametrize(
    ("name", "uniformity", "evaluation"),
    [("tree", 0.9919, 1989.5), ("house", 0.9864, 1068.0), ("peppers", 0.9851, 1775.7)],
)
def test_table_3(data, name, uniformity, evaluation):
    image = np.asarray(Image.open(data / "paper" / f"{name}.tiff"))
    metrics = modeseek.segment(image, ROOT / "configs" / f"song-{name}.toml").metrics
    pre, refined = metrics.sel(level="pre"), metrics.sel(level="refined")
    assert abs(refined.U - uniformity) <= 0.01
    assert refined.E < pre.E and evaluation >= refined.E
