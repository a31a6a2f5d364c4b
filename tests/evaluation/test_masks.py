"""Label images and masks, as people's programs save them."""

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.warp import calculate_default_transform, reproject
from scipy import ndimage

from helpers import same_partition, write_map
from modeseek import InputError
from modeseek.config import InputSettings
from modeseek.core.boxes import Box
from modeseek.core.description import Facts
from modeseek.evaluation.masks import separate
from modeseek.evaluation.truth import meaning_of, open_truth
from modeseek.sources.image_file import ImageFile
from teaching import discs

PICTURE, LABELS = discs(0)
LABELS = LABELS.astype(np.int32)
MASK = np.uint8(255) * (LABELS > 0)
ON_MAP = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}


def read(path, task="instances", zero=None, facts=None):
    """Give the labels, what is known, and the doubts as one text."""
    with open_truth(str(path), meaning_of([str(path)], task, zero), "a.tif", LABELS.shape, facts or Facts()) as truth:
        return *truth.read(), " ".join(truth.doubts)


def saved(path, values):
    tifffile.imwrite(path, values) if path.suffix == ".tif" else Image.fromarray(values).save(path)
    return path


def assert_are_the_discs(labels):
    assert same_partition(labels, LABELS)
    np.testing.assert_array_equal(labels > 0, LABELS > 0)


@pytest.mark.parametrize("form", ["anti-aliased", "JPEG", "once a JPEG", "inverted JPEG", "soft alpha"])
def test_a_soft_mask_is_read_as_binary(tmp_path, form):
    soft = ndimage.gaussian_filter(MASK, 0.5)
    path = saved(tmp_path / "a.jpg", 255 - MASK if form == "inverted JPEG" else MASK)
    as_png = {"anti-aliased": soft, "once a JPEG": np.array(Image.open(path))}
    as_png["soft alpha"] = np.dstack([np.full_like(soft, 255), soft])
    if form in as_png:
        path = saved(tmp_path / "a.png", as_png[form])
    assert_are_the_discs(read(path)[0])
    if form != "inverted JPEG":
        np.testing.assert_array_equal(read(path, "classes", "background")[0], MASK)


@pytest.mark.parametrize("task", ["instances", "classes"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("picture.tif", PICTURE),
        ("smoothed.tif", ndimage.uniform_filter(20 * LABELS, 3)),
        ("labels.jpg", LABELS.astype(np.uint8)),
        ("greys.jpg", np.uint8([0, 100, 250])[LABELS % 3]),
        ("colours.jpg", np.uint8([[0, 0, 0], [255, 0, 0], [0, 255, 0]])[LABELS % 3]),
    ],
)
def test_values_that_shade_into_each_other_are_refused(tmp_path, task, name, values):
    with pytest.raises(InputError, match=f"{name}.*JPEG.*no smoothing"):
        read(saved(tmp_path / name, values), task, "background")


def test_a_thin_class_between_two_others_is_no_soft_edge(tmp_path):
    classes = np.uint8(100) * (LABELS > 0) + np.uint8(100) * ndimage.binary_erosion(LABELS)
    np.testing.assert_array_equal(read(saved(tmp_path / "a.png", classes), "classes", "background")[0], classes)


@pytest.mark.parametrize(
    ("values", "background"),
    [
        (255 - MASK, "255"),
        (np.uint8(2) - (LABELS > 0), "2"),
        (LABELS + 1, "1"),
        (LABELS - 1, "-1"),
        (np.where(LABELS, LABELS, -1), "-1"),
        (np.where(LABELS, LABELS, 65535), "65535"),
        (np.where(LABELS[..., None], LABELS[..., None] * [20, 0, 9], 255).astype(np.uint8), "#ffffff"),
    ],
)
def test_the_background_is_what_lies_around_the_objects(tmp_path, values, background):
    labels, known, doubts = read(saved(tmp_path / "a.tif", values))
    assert_are_the_discs(labels)
    assert known.all() and doubts.startswith(f"{background} is read as the background")


def test_0_stays_the_background_of_objects_that_fill_the_image_or_if_the_user_says_so(tmp_path):
    y, x = np.indices(LABELS.shape)
    labels, _, doubts = read(saved(tmp_path / "cells.png", (y % 24 != 12) & (x % 24 != 12)))
    assert labels.max() == 4 * 5 and not doubts
    assert "invert it" in read(saved(tmp_path / "borders.png", (y % 24 == 12) | (x % 24 == 12)))[2]
    labels, _, doubts = read(saved(tmp_path / "tissue.png", 255 - MASK), zero="background")
    np.testing.assert_array_equal(labels, LABELS == 0)
    assert not doubts


@pytest.mark.parametrize("task", ["instances", "classes"])
@pytest.mark.parametrize(("value", "nodata"), [(-1, None), (-1, -1), (255, 255)])
def test_a_negative_value_or_no_data_beside_0_is_unlabelled(tmp_path, task, value, nodata):
    is_labelled = np.indices(LABELS.shape)[1] < 24
    write_map(tmp_path / "a.tif", np.where(is_labelled, LABELS, value).astype(np.int16), nodata=nodata, **ON_MAP)
    labels, known, doubts = read(tmp_path / "a.tif", task, "background" if task == "classes" else None)
    np.testing.assert_array_equal(known, is_labelled)
    assert same_partition(labels, LABELS * is_labelled) and not doubts


def test_no_data_is_the_background_of_a_file_with_no_0(tmp_path):
    write_map(tmp_path / "a.tif", np.where(LABELS, LABELS, -9999).astype(np.int16), nodata=-9999, **ON_MAP)
    labels, known, doubts = read(tmp_path / "a.tif")
    assert_are_the_discs(labels)
    assert known.all() and not doubts


@pytest.mark.parametrize("n_numbers", [2, 5, 11])
def test_objects_that_share_a_number_are_told_apart(tmp_path, n_numbers):
    labels, _, doubts = read(saved(tmp_path / "a.tif", np.where(LABELS, (LABELS - 1) % n_numbers + 1, 0)))
    assert_are_the_discs(labels)
    assert "separate objects" in doubts


def test_an_object_that_is_cut_or_has_a_stray_pixel_stays_one():
    labels = LABELS.copy()
    labels[12, :24] = 0
    labels[0, -1] = 5
    np.testing.assert_array_equal(separate(labels), labels)


@pytest.mark.parametrize("seed", range(3))
def test_reused_numbers_give_the_connected_pieces_of_each(seed):
    labels = np.kron(np.random.default_rng(seed).integers(0, 6, (12, 15)), np.ones((2, 2), int))
    expected = sum(1000 * k * (labels == k) + ndimage.label(labels == k, np.ones((3, 3)))[0] for k in range(1, 6))
    assert same_partition(separate(labels), expected)


@pytest.fixture
def facts(tmp_path):
    write_map(tmp_path / "image.tif", PICTURE, **ON_MAP)
    with ImageFile(str(tmp_path / "image.tif"), InputSettings()) as file:
        return file.planes[""].facts


@pytest.mark.parametrize("form", ["shifted", "finer", "another system"])
def test_a_truth_on_a_map_is_placed_by_it(tmp_path, facts, form):
    crs = ON_MAP["crs"]
    covered = np.ones(LABELS.shape, bool)
    if form == "shifted":
        values = np.roll(LABELS, (-20, -30), (0, 1))
        transform = rasterio.Affine(10, 0, 500_300, 0, -10, 3_999_800)
        covered[:20] = covered[:, :30] = False
    else:
        values = np.kron(LABELS, np.ones((4, 4), np.int32))
        transform = rasterio.Affine(2.5, 0, 500_000, 0, -2.5, 4_000_000)
    if form == "another system":
        bounds = rasterio.transform.array_bounds(*values.shape, transform)
        to, width, height = calculate_default_transform(crs, "EPSG:4326", *values.shape[::-1], *bounds)
        warped = np.zeros((height, width), np.int32)
        reproject(values, warped, src_transform=transform, src_crs=crs, dst_transform=to, dst_crs="EPSG:4326")
        values, crs, transform = warped, "EPSG:4326", to
    path = tmp_path / "a.tif"
    write_map(path, values, crs=crs, transform=transform)
    with open_truth(str(path), meaning_of([], "classes", "background"), "a.tif", LABELS.shape, facts) as truth:
        labels, known = truth.read()
        np.testing.assert_array_equal(truth.read(Box((9, 9), (40, 50))).labels, labels[9:40, 9:50])
        assert same_partition(truth.segments()[0][known], LABELS[known])
    np.testing.assert_array_equal(known, covered)
    np.testing.assert_array_equal(labels, LABELS * covered)


@pytest.mark.parametrize("change", [{"crs": "EPSG:32634"}, {"transform": rasterio.Affine(10, 0, 6e5, 0, -10, 4e6)}])
def test_a_truth_that_lies_elsewhere_is_refused(tmp_path, facts, change):
    write_map(tmp_path / "a.tif", LABELS, **ON_MAP | change)
    with pytest.raises(InputError, match="a.tif lies elsewhere on the map"):
        read(tmp_path / "a.tif", facts=facts)


class MakesAFile:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_an_array_is_read_but_a_pickle_never(tmp_path):
    np.save(tmp_path / "plain.npy", LABELS)
    assert_are_the_discs(read(tmp_path / "plain.npy")[0])
    for name, cause in [("a_seg.npy", "Cellpose.*--save_tif"), ("a.npy", "pickle")]:
        np.save(tmp_path / name, {"masks": MakesAFile(tmp_path / "ran")}, allow_pickle=True)
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read(tmp_path / name)
    assert not (tmp_path / "ran").exists()
