"""The bundled models, on wells that the tests make and on real images."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import modeseek
from helpers import ROOT
from modeseek.config.model import BUNDLED
from modeseek.evaluation.objects import count_objects, object_scores
from teaching import discs, fields

FLUORESCENT = {"model": "nuclei-fluorescent"}


def count(image, **settings):
    return int(modeseek.segment(image, FLUORESCENT | settings).level("instances").max())


def well(radius=9, shape=(130, 160)):
    """Soft discs with the noise of a camera, and their number."""
    truth = discs(0, shape, radius)[1]
    light = 100 + 900 * ndimage.gaussian_filter((truth > 0).astype(float), radius / 9)
    return np.random.default_rng(0).poisson(light).astype(np.uint16), int(truth.max())


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_model_is_small_and_credited(name):
    model = modeseek.Model.load(name)
    assert len(bytes(model)) <= 2_000_000
    assert "Data Science Bowl" in model.credits


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image,
        lambda image: image // 10,
        lambda image: (image // 50).astype(np.uint8),
        lambda image: image * np.float32(1e-6),
        lambda image: image * np.uint16(40) + np.uint16(9000),
    ],
    ids=["plain", "dimmed", "8 bits", "float", "offset"],
)
def test_the_count_holds_at_any_brightness_and_depth(change):
    image, expected = well()
    assert count(change(image)) == expected


@pytest.mark.parametrize(("radius", "settings"), [(4, {}), (20, {}), (70, {"object_diameter": 140})])
def test_the_count_holds_at_any_magnification(radius, settings):
    image, expected = well(radius, (7 * radius, 11 * radius))
    assert count(image, **settings) == expected


@pytest.mark.parametrize("kind", ["flat", "white", "few counts", "blurred", "shaded", "hot pixels"])
def test_an_empty_well_has_no_nuclei(kind):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 8, (300, 400))
    image = {
        "flat": np.full(noise.shape, 100),
        "white": 100 + noise,
        "few counts": rng.poisson(0.3, noise.shape),
        "blurred": 100 + ndimage.gaussian_filter(noise, 0.8),
        "shaded": 300 + noise - np.hypot(*np.indices(noise.shape)) / 3,
        "hot pixels": 100 + noise + 4000 * (rng.random(noise.shape) < 1e-4),
    }[kind]
    assert count(image.astype(np.uint16)) == 0


def test_blank_glass_has_no_nuclei():
    glass = np.random.default_rng(0).normal(240, 2, (200, 200, 3)).astype(np.uint8)
    assert not modeseek.segment(glass, {"model": "nuclei-stained"}).level("instances").any()


def test_four_large_nuclei_are_four(data):
    cells = tifffile.imread(data / "realistic/fluor_hela_3ch_u16.tif")
    assert count(cells, input={"channels": [2]}, object_diameter=130) == 4


@pytest.mark.parametrize(("name", "least"), [("nuclei-fluorescent", 0.925), ("nuclei-stained", 0.82)])
def test_the_f1_on_val_does_not_fall(data, name, least):
    folder = data / "labelled" / name.replace("-", "_") / "val"
    counts = []
    for path in sorted((folder / "images").iterdir()):
        found = modeseek.segment(np.asarray(Image.open(path)), {"model": name}).level("instances")
        counts.append(count_objects(found, np.asarray(Image.open(folder / "truth" / path.name))))
    assert object_scores(counts).f1 >= least


def test_a_model_file_of_format_1_keeps_working():
    """The two files are frozen. They were learned from `teaching.discs` and `teaching.fields`."""
    image, truth = discs(9)
    found = modeseek.segment(image, {"model": ROOT / "tests/learning/format-1-instances.model"}).level("instances")
    assert object_scores([count_objects(found, truth)]).f1 == 1
    image, truth = fields(9)
    found = modeseek.segment(image.transpose(1, 2, 0), {"model": ROOT / "tests/learning/format-1-classes.model"})
    assert (found.level("classes") == truth).mean() > 0.95
