"""Small pictures whose right result is plain, most of them from other tools' bug reports."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from dask.system import CPU_COUNT
from skimage import color, measure

import modeseek
from helpers import LEVELS_WITHOUT_A_MODEL, holes, is_connected, mosaic, photo
from modeseek.engine.values.color import from_rgb, to_rgb
from modeseek.flow.cores import threads_for
from reference import song

ALL_LEVELS = {"levels": [*LEVELS_WITHOUT_A_MODEL, "scale_0.2"]}


def counts(image, config=None, mask=None):
    return modeseek.segment(image, config, mask).metrics.n_regions.to_series().to_dict()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (1, 60), (8, 8), (8, 8, 1), (8, 8, 6), (50, 130, 3)])
@pytest.mark.parametrize("value", [0, 77])
def test_a_constant_image_is_one_region(shape, value):
    result = modeseek.segment(np.full(shape, value, np.uint8), ALL_LEVELS)
    assert (result.labels == 1).all() and (result.filtered == value).all()
    assert (result.metrics.U == 1).all() and (result.metrics.E == 0).all()


@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (2, 2), (8, 8), (8, 8, 1), (8, 8, 6), (20, 20, 40)])
def test_any_shape_is_segmented(shape):
    result = modeseek.segment(np.random.default_rng(0).random(shape), ALL_LEVELS)
    assert result.labels.shape[1:] == shape[:2] and result.labels.min() == 1 and result.labels.dtype == np.uint32
    assert result.convergence.sum() == shape[0] * shape[1] and np.isfinite(result.metrics.to_dataarray()).all()


@pytest.mark.parametrize("shape", [(8, 8), (1, 10), (40, 60), (64, 64, 3), (200, 300)])
@pytest.mark.parametrize(("tones", "dtype"), [((100, 900), np.int64), ((40, 200), np.uint8), ((-3e-7, 5e-7), float)])
def test_two_tones_are_two_regions(shape, tones, dtype):
    image = np.full(shape, tones[0], dtype)
    image[:, shape[1] // 2 :] = tones[1]
    settings = {"values": {"kind": "measurement"}} if dtype is float else {}
    settings |= {"merge_tree": {"min_size": 5}} if shape == (1, 10) else {}  # its halves are under the default
    result = modeseek.segment(image, settings)
    for level in ("pre", "refined", "patches", "objects"):
        np.testing.assert_array_equal(result.level(level), 1 + (np.atleast_3d(image)[..., 0] == tones[1]))
    np.testing.assert_array_equal(result.filtered[0], np.atleast_3d(image)[..., 0])


@pytest.mark.parametrize("noise", [0, 3])
def test_a_dot_survives_refinement(noise):
    image = np.random.default_rng(0).normal(60, noise, (40, 40, 3))
    image[20:23, 20:23] += 150
    assert modeseek.segment(image.astype(np.uint8)).regions("refined").area.tolist() == [1591, 9]


@pytest.mark.parametrize("name", ["coffee.png", "cell.png"])
def test_the_type_of_the_values_does_not_matter(name):
    image = photo(name, 4)
    expected = modeseek.segment(image)
    for copy in (
        image * np.uint16(257),
        image / 255,
        image / np.float32(255),
        image.astype(np.float32),
        image.astype(">i4"),
    ):
        result = modeseek.segment(copy)
        np.testing.assert_array_equal(result.labels, expected.labels)
        assert result.filtered.dtype == copy.dtype.newbyteorder("=")


@pytest.mark.parametrize("name", ["coffee.png", "cell.png"])
def test_twelve_bits_of_sixteen_are_as_full_range(name):
    fifteenths = photo(name, 4).astype(np.uint16) // 17  # 4095 and 65535 both divide by 15
    np.testing.assert_array_equal(modeseek.segment(fifteenths * 273).labels, modeseek.segment(fifteenths * 4369).labels)


def test_overshoot_and_radiance_do_not_turn_a_float_picture_black():
    image = photo() / 255
    assert modeseek.segment(image * 1.04 - 0.01).attrs["value_scale"]["high"] == (1, 1, 1)
    assert modeseek.segment(image * 4).attrs["value_scale"]["kind"] == "measurement"


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(1000, 20, (256, 256)).astype(np.uint16),
        lambda rng: rng.random((256, 256)),
        lambda rng: rng.poisson(0.2, (256, 256)),
        lambda rng: rng.poisson(2, (256, 256)),
        lambda rng: rng.normal(0, 1, (128, 128, 6)),
        lambda rng: rng.normal(500, 10, (128, 128, 3)).astype(np.uint16),
    ],
)
def test_pure_noise_is_a_few_regions(draw):
    assert counts(draw(np.random.default_rng(0)), {"levels": ["refined"]})["refined"] <= 5


@pytest.mark.parametrize("noise", [0, 5])
def test_sparse_spots_on_a_flat_ground(noise):
    image = np.random.default_rng(0).normal(100, noise, (512, 512)).astype(np.uint16)
    for y, x in [(50, 60), (300, 200), (400, 480)]:
        image[y : y + 4, x : x + 4] = 3000
    assert modeseek.segment(image, {"levels": ["refined"]}).regions("refined").area[1:].tolist() == [16] * 3


@pytest.mark.parametrize(("value", "settings"), [(np.nan, {}), (np.inf, {}), (-9999, {"nodata": -9999})])
def test_one_missing_pixel(value, settings):
    image = np.random.default_rng(0).random((8, 8))
    image[3, 4] = value
    result = modeseek.segment(image, {"input": settings} | ALL_LEVELS)
    assert np.argwhere(result.labels.values == 0)[:, 1:].tolist() == [[3, 4]] * len(result.levels)
    assert np.isfinite(result.metrics.to_dataarray()).all() and result.attrs["value_scale"]["low"][0] >= 0


@pytest.mark.parametrize("n_channels", [1, 3, 12])
def test_what_lies_under_the_mask_counts_for_nothing(n_channels):
    image, valid = mosaic(3, (40, 50), n_channels).astype(np.float32), holes(3, (40, 50))
    valid[:, 25] = False
    settings = ALL_LEVELS | {"scale_tree": {"smoothing": 1}}
    a = modeseek.segment(image, settings, valid)
    b = modeseek.segment(
        np.ma.array(np.where(valid[..., None], image, -1e30), mask=np.dstack([~valid] * n_channels)), settings
    )
    xr.testing.assert_identical(a.labels, b.labels)
    xr.testing.assert_identical(a.metrics, b.metrics)
    assert ((a.labels > 0) == valid).all() and is_connected(a.level("pre")) and is_connected(a.level("refined"))


@pytest.mark.parametrize("shape", [(6, 7), (6, 7, 3), (6, 7, 10)])
def test_no_valid_pixel(shape):
    result = modeseek.segment(np.full(shape, np.nan), ALL_LEVELS)
    assert not result.labels.any() and not result.metrics.n_regions.any() and result.metrics.U.isnull().all()
    assert result.regions("refined").empty and not any(tree.cut(n_regions=3).any() for tree in result.trees.values())


def test_more_regions_than_sixteen_bits_hold():
    tones = np.array([[[0, 0, 0], [255, 0, 0]], [[0, 255, 0], [255, 255, 255]]], np.uint8)
    image = np.tile(tones, (130, 130, 1)).repeat(3, axis=0).repeat(3, axis=1)
    expected = np.arange(1, 260**2 + 1).reshape(260, 260).repeat(3, axis=0).repeat(3, axis=1)
    np.testing.assert_array_equal(modeseek.segment(image, {"levels": ["refined"]}).level("refined"), expected)


def test_pure_red_keeps_its_units():
    regions = modeseek.segment(np.full((9, 9, 3), (255, 0, 0), np.uint8)).regions("refined")
    assert regions[["mean_0", "mean_1", "mean_2"]].values.tolist() == [[255, 0, 0]]


def test_labels_are_in_raster_order_and_regions_agree_with_scikit_image():
    image, valid = photo(), holes(0, (50, 75))
    result = modeseek.segment(image, ALL_LEVELS, valid)
    for level in result.levels:
        labels, table = result.level(level), result.regions(level)
        assert (np.diff(np.unique(labels[valid], return_index=True)[1]) > 0).all()
        expected = [
            [r.label, r.area, *r.centroid, *r.bbox, sum(np.diff(np.pad(r.image, 1), axis=a).sum() for a in (0, 1)),
             *r.intensity_mean, *r.intensity_std]
            for r in measure.regionprops(labels, image.astype(float))
        ]  # fmt: skip
        np.testing.assert_allclose(table.loc[:, :"std_2"], expected, atol=1e-9)


def test_some_channels_are_segmented_and_all_are_measured():
    image = mosaic(0, n_channels=4).astype(float)
    image[0, 0, 3] = np.nan
    result = modeseek.segment(image, {"input": {"channels": [1]}})
    np.testing.assert_array_equal(result.labels, modeseek.segment(image[..., 1]).labels)
    labels, scale = result.level("refined"), result.attrs["value_scale"]
    assert result.regions("refined").mean_3[0] == pytest.approx(np.nanmean(image[labels == 1, 3]))
    scaled = image[..., 1:2] * np.sqrt(3) / (scale["high"][0] - scale["low"][0])
    assert result.metrics.sel(level="refined").to_pandas().drop("level", errors="ignore").to_dict() == pytest.approx(
        song.metrics(scaled, labels)
    )


def test_colour_spaces_agree_with_scikit_image():
    rgb = np.random.default_rng(0).random((3, 20, 20), np.float32)
    rgb[:, 0, :2] = [0, 1]
    lab = color.rgb2lab(rgb, channel_axis=0) * np.array([1, 2, 2])[:, None, None]
    for space, expected in [("lab", lab), ("luv", color.rgb2luv(rgb, channel_axis=0))]:
        # scikit-image's white point is rounded, which leaves 0.01 of chroma in white.
        np.testing.assert_allclose(from_rgb(rgb, space) * 100, expected, atol=0.03)
        np.testing.assert_allclose(to_rgb(from_rgb(rgb, space), space), rgb, atol=1e-4)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros(5), {}, "shape"),
        (np.zeros((0, 4)), {}, "empty"),
        (np.zeros((4, 4), complex), {}, "complex"),
        (np.zeros((3, 4, 600)), {}, "channels"),
        (np.broadcast_to(0, (10**6, 10**6)), {}, "limit"),
        (np.zeros((4, 4)), {"mask": np.ones((4, 5))}, "mask"),
        (np.zeros((4, 4)), {"config": {"input": {"channels": [2]}}}, "channel 2"),
        (np.zeros((4, 4)), {"config": {"values": {"kind": "color"}}}, "3 channels"),
    ],
)
def test_a_wrong_array_is_refused(array, options, message):
    with pytest.raises(modeseek.InputError, match=message):
        modeseek.segment(array, **options)


def test_only_the_work_that_the_levels_need_is_done():
    assert not modeseek.segment(mosaic(0), {"levels": ["pre"]}).trees
    result = modeseek.segment(mosaic(0), {"levels": ["stable"]})
    assert result.levels == ["stable", "modes"]
    with pytest.raises(modeseek.NotFoundError, match="no convergence"):
        _ = result.convergence


@pytest.mark.parametrize("values", [{}, {"range": [0, 255]}])
def test_an_undeclared_huge_value_is_a_region_of_its_own(values):
    image = mosaic(0, (60, 70)).astype(np.float32)
    image[20:22, 20:22] = -3e38
    labels = modeseek.segment(image, {"values": values}).level("refined")
    assert np.count_nonzero(labels == labels[20, 20]) == 4 and labels.max() > 5


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_change_no_bit(threads):
    image = np.tile(photo(reduce=1), (2, 1, 1))[:600] / 255  # several boxes of the filter, and squares of the cues
    settings = {"levels": [*modeseek.Config().levels, "fixed"]}
    alone, shared = (modeseek.segment(image, settings, holes(0, image.shape[:2]), threads=n) for n in (1, threads))
    for name in ("labels", "filtered", "convergence", "metrics"):
        assert getattr(alone, name).identical(getattr(shared, name))
    for level in alone.levels:
        assert alone.regions(level).equals(shared.regions(level))
    for name, tree in alone.trees.items():
        np.testing.assert_array_equal(tree.birth, shared.trees[name].birth)
        np.testing.assert_array_equal(tree.parent, shared.trees[name].parent)


def test_an_error_on_a_thread_reaches_the_caller_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(modeseek.InputError, match="literal"):
        modeseek.segment(np.zeros((500, 500)), {"scale_tree": {"precision": "literal"}}, threads=2)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_a_wrong_number_of_threads_is_refused(threads):
    with pytest.raises(modeseek.SettingsError, match="threads must be"):
        modeseek.segment(np.zeros((4, 4)), threads=threads)


@pytest.mark.parametrize("speck", [76, 80, 84, 88])
@pytest.mark.parametrize("other_half", [125, 130])
def test_a_speck_does_not_jump_over_the_mode_around_it(speck, other_half):
    image = np.full((400, 400), 100, np.uint8)
    image[:, 200:] = other_half
    image[200, 196] = speck
    modes = modeseek.segment(image, {"levels": ["modes"], "values": {"range": [0, 255]}}).level("modes")
    assert other_half not in image[modes == modes[200, 196]]


@pytest.mark.parametrize("distance", [1e20, 1e200])
def test_any_link_distance_beyond_all_values_is_the_same(distance):
    valid = holes(0, (40, 50))
    pre, expected = (
        modeseek.segment(mosaic(0, (40, 50)), {"levels": ["pre"], "refine": {"link_distance": each}}, valid).labels
        for each in (distance, 100)
    )
    assert pre.equals(expected)


def test_only_the_main_thread_takes_more_cores_unasked():
    with ThreadPoolExecutor(1) as pool:
        assert [pool.submit(threads_for, 10**8, asked).result() for asked in (None, 3)] == [1, 3]
    assert [threads_for(n_pixels, None) for n_pixels in (900_000, 10**10)] == [1, CPU_COUNT]
