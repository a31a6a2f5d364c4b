"""Models give the labels on record. To record them again, delete nuclei-*.png here and run these tests."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest

import modeseek
from helpers import ROOT
from modeseek.evaluation.scores import count_objects, object_scores

# A quarter of scikit-image's `immunohistochemistry`, from the Center for Microscopy And Molecular Imaging. It has no
# known copyright restrictions.
COLON = imagecodecs.imread(ROOT / "tests/recorded/colon.png")
FIELD = imagecodecs.imread(ROOT / "pipeline/modeseek/nuclei/field.png")
GLOWING = 255 - COLON[..., 0]
FORMAT_1 = ROOT / "tests/learning/format-1-instances.model"


@pytest.mark.parametrize(
    ("name", "image", "settings"),
    [
        ("nuclei-stained", COLON, {"model": "nuclei-stained"}),
        ("nuclei-fluorescent", FIELD, {"model": "nuclei-fluorescent"}),
        # These two are frozen: release 0.2.0 made them.
        ("format-1", GLOWING, {"model": FORMAT_1}),
        ("format-1-resampled", GLOWING, {"model": FORMAT_1, "object_diameter": 22}),
    ],
)
def test_the_labels_are_those_on_record(name, image, settings):
    labels = modeseek.segment(image, settings).level("instances").astype(np.uint16)
    path = Path(__file__).with_name(f"{name}.png")
    if not path.exists():
        imagecodecs.imwrite(path, labels)
        pytest.fail(f"{path.name} was recorded anew")
    recorded = imagecodecs.imread(path)
    assert recorded.max() > 10
    # Sums round differently on other processors, which can tip a pixel, and rarely an object.
    assert object_scores([count_objects(labels, recorded)]).ap > 0.96
    assert np.mean((labels > 0) == (recorded > 0)) > 0.995
