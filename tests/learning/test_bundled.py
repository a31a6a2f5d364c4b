"""The bundled models, on wells that the tests make and on real images."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import modeseek
from helpers import ROOT
from modeseek.config.model import BUNDLED
from modeseek.evaluation.scores import count_objects, object_scores
from teaching import discs, fields, write

FIELD = np.asarray(Image.open(ROOT / "pipeline/modeseek/nuclei/field.png"))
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


@pytest.mark.parametrize("radius", [2.5, 4, 20, 40, 75])
def test_the_size_is_found_and_recorded(radius):
    image, expected = well(radius, (round(11 * radius), round(14 * radius)))
    result = modeseek.segment(image, FLUORESCENT)
    assert result.n_regions("instances") == expected
    assert result.attrs["object_diameter"] == pytest.approx(2 * radius, rel=0.3)


def test_a_given_size_overrides_that():
    assert modeseek.segment(well()[0], FLUORESCENT | {"object_diameter": 25}).attrs["object_diameter"] == 25


def test_a_fleck_or_a_bright_neighbour_hides_no_nucleus():
    image, expected = well()
    truth = discs(0, image.shape, 9)[1]
    fleck = np.hypot(*(np.indices(image.shape) - 61.0)) < 5
    for bright in (fleck, np.isin(truth, [2, 13])):
        glaring = image + 30_000 * ndimage.gaussian_filter(bright.astype(float), 1)
        labels = modeseek.segment(glaring, FLUORESCENT).level("instances")
        assert object_scores([count_objects(labels, truth)]).object_recall == 1
        assert labels.max() <= expected + 1


@pytest.mark.parametrize("fill", [0, 400, 65535, 9.97e36])
def test_padding_and_an_unscanned_tile_count_as_no_data(fill):
    image = np.pad(FIELD[:200, :200] + np.float32(100), 20, constant_values=fill)
    image[100:164, 80:144] = fill
    padded, masked = (modeseek.segment(image, FLUORESCENT, mask=mask) for mask in (None, image != np.float32(fill)))
    assert masked.n_regions("instances") > 10
    np.testing.assert_array_equal(padded.level("instances"), masked.level("instances"))


def test_a_clipped_ground_and_saturated_nuclei_are_no_padding():
    truth = discs(0, (200, 260), 18)[1]
    assert count((truth > 0).astype(np.uint8) * 255) == truth.max()


def test_shading_and_the_value_range_change_no_count():
    image, expected = well()
    assert count(image * np.geomspace(1, 20, image.shape[1])) == expected
    assert count(image, values={"range": [0, 65535]}) == expected
    assert count(image * 200.0, values={"range": [0, 0.001]}) == expected


def test_inverted_contrast_is_counted_and_recorded():
    image, expected = well()
    assert not modeseek.segment(image, FLUORESCENT).attrs["is_inverted"]
    result = modeseek.segment(4095 - image, FLUORESCENT)
    assert (result.n_regions("instances"), result.attrs["is_inverted"]) == (expected, True)


def test_a_grey_picture_of_a_stain_is_counted_as_it_is_in_rgb():
    grey = Image.fromarray(240 - FIELD[:256, :256] // 2)
    alone, as_rgb = (count(np.asarray(each), model="nuclei-stained") for each in (grey, grey.convert("RGB")))
    assert alone > 10
    assert alone == pytest.approx(as_rgb, abs=1)
    assert count(np.asarray(grey) - 300.0, model="nuclei-stained") == pytest.approx(alone, rel=0.25)


@pytest.mark.parametrize(
    "kind", ["flat", "white", "few counts", "blurred", "denoised", "glow", "JPEG", "shaded", "hot pixels"]
)
def test_an_empty_well_has_no_nuclei(kind):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 8, (300, 400))
    file = io.BytesIO()
    Image.fromarray((12 + noise / 5).round().astype(np.uint8)).save(file, "JPEG", quality=75)
    glow = ndimage.gaussian_filter(noise, 8)
    image = {
        "denoised": 300 + ndimage.gaussian_filter(4 * noise, 2),
        "glow": rng.poisson(500 + 25 * glow / glow.std()),
        "JPEG": np.asarray(Image.open(file)),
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
    assert count(cells, input={"channels": [2]}) == 4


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


def test_a_store_of_an_earlier_bundled_model_goes_on_with_its_own_copy(run, tmp_path, caplog):
    earlier = modeseek.Model((ROOT / "tests/learning/format-1-instances.model").read_bytes(), "nuclei-fluorescent")
    run(write(tmp_path / "in/a.tif", discs(0)[0]).parent, model=earlier)
    summary, collection = run(write(tmp_path / "in/b.tif", discs(1)[0]).parent, **FLUORESCENT)
    assert (summary.done, summary.skipped, collection.config.model) == (1, 1, earlier)
    assert "goes on with the store's copy" in caplog.text
