import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from helpers import mosaic
from modeseek import Config
from modeseek.engine.merge_tree.merge_cost import FEATURES
from modeseek.learning import merge_weights


def write_split(folder, split, seeds, shape=(60, 80)):
    for part in ("images", "groundTruth"):
        (folder / part / split).mkdir(parents=True)
    for seed in seeds:
        Image.fromarray(mosaic(seed, shape, noise=15)).save(folder / f"images/{split}/{seed}.jpg")
        _, segments = np.unique(mosaic(seed, shape, noise=0).reshape(-1, 3), axis=0, return_inverse=True)
        cells = np.empty((1, 1), object)
        cells[0, 0] = {"Segmentation": segments.reshape(shape) + 1}
        savemat(folder / f"groundTruth/{split}/{seed}.mat", {"groundTruth": cells})


def test_the_fitted_weights_segment_an_image_that_they_have_not_seen(tmp_path):
    write_split(tmp_path, "train", [0, 1])
    write_split(tmp_path, "val", [2])
    merge_weights.main([str(tmp_path), "-o", str(tmp_path / "weights.json"), "--without", "unvisited"])
    fitted = json.loads((tmp_path / "weights.json").read_text())
    assert set(FEATURES) - set(fitted["color"]) == {"unvisited"}
    assert set(fitted["color"]) - set(fitted["grey"]) == merge_weights.COLOR_FEATURES

    val = merge_weights.read_split(tmp_path, "val", Config(levels=["patches"]), grey=False)
    by_size_alone = merge_weights.score(val, {"size": 1, "constant": -8})
    assert merge_weights.score(val, fitted["color"]).covering_ois > 0.9 > by_size_alone.covering_ois


def test_a_folder_without_photographs_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        merge_weights.main([str(tmp_path)])
    assert "has no images/train/*.jpg" in capsys.readouterr().err
