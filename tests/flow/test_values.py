"""Channels, axes and odd values mean the same to `segment` and to `run`, whole and in tiles."""

import json
from statistics import mean, pstdev

import numpy as np
import pytest
import tifffile
import xarray as xr

import modeseek
from helpers import mosaic, photo
from modeseek.results.windows import WHOLE
from modeseek.view.drawing import background

TILES = {"whole": {}, "tiled": {"tile_size": 40}}


@pytest.fixture(params=["segment", *TILES])
def of_file(request, run, tmp_path):
    """Segment (y, x) or (y, x, c) values in memory, or from a TIFF file."""

    def of_file(image, **settings):
        if request.param == "segment":
            return modeseek.segment(image, settings)
        photometric = "rgb" if image.shape[2:] == (3,) else "minisblack"
        planes = "contig" if image.ndim == 3 else None
        tifffile.imwrite(tmp_path / "a.tif", image, tile=(16, 16), photometric=photometric, planarconfig=planes)
        summary, collection = run(tmp_path / "a.tif", **settings, **TILES[request.param])
        assert not summary.failed
        return collection["a.tif"]

    return of_file


@pytest.fixture(params=["segment", *TILES])
def of_array(request, run):
    """Segment a DataArray alone, or as the one image of a run."""

    def of_array(array, **settings):
        if request.param == "segment":
            return modeseek.segment(array, settings)
        summary, collection = run(array.expand_dims(image=["a"]), **settings, **TILES[request.param])
        assert not summary.failed
        return collection["a"]

    return of_array


def assert_same_labels(result, expected):
    np.testing.assert_array_equal(result.labels, expected.labels)


def test_the_order_of_channels_turns_bgr_into_rgb(of_file):
    rgb = photo()
    result = of_file(rgb[..., ::-1], input={"channels": [2, 1, 0]})
    expected = modeseek.segment(rgb)
    assert result.attrs["value_scale"]["kind"] == "color"
    assert_same_labels(result, expected)
    np.testing.assert_array_equal(background(result, WHOLE)[0], rgb)
    # What is in the source's units stays in the source's order.
    np.testing.assert_array_equal(result.filtered, expected.filtered[::-1])
    np.testing.assert_array_equal(result.region_means("refined"), expected.region_means("refined")[:, ::-1])


def test_ranges_follow_the_order_of_channels(of_file):
    image = mosaic(0, (50, 60), 4) * np.array([1, 1, 100, 1], np.uint16)
    values = {"range": [[0, 25500], [0, 255]]}
    result = of_file(image, input={"channels": [2, 0]}, values=values)
    expected = modeseek.segment(image[..., [2, 0]], {"values": values})
    assert_same_labels(result, expected)
    np.testing.assert_allclose(result.metrics.E, expected.metrics.E, rtol=1e-9)


def test_names_keep_their_order_and_a_repeated_channel_counts_once(of_array):
    bgr = xr.DataArray(photo()[..., ::-1], dims=("y", "x", "band"), coords={"band": ["B", "G", "R"]})
    assert_same_labels(of_array(bgr, input={"channels": ["r", "g", 2, "b"]}), modeseek.segment(photo()))


@pytest.mark.parametrize(
    ("dims", "order", "axes"),
    [
        (("c", "x", "y"), (2, 1, 0), None),
        (("band", "lat", "lon"), (2, 0, 1), None),
        (("channel", "row", "column"), (2, 0, 1), None),
        (("wavelength", "Y", "X"), (2, 0, 1), None),
        (("a", "b", "d"), (0, 1, 2), None),
        (("a", "b", "d"), (2, 1, 0), "cxy"),
        (("z", "y", "x"), (2, 0, 1), "cyx"),
    ],
)
def test_dims_and_axes_are_obeyed(of_array, dims, order, axes):
    array = xr.DataArray(photo().transpose(order), dims=dims)
    assert_same_labels(of_array(array, input={"axes": axes}), modeseek.segment(photo()))


def test_one_plane_of_a_stack_can_be_chosen(of_array):
    stack = xr.DataArray(photo()[None], dims=("time", "y", "x", "z"))
    assert_same_labels(of_array(stack, input={"z": [1]}), modeseek.segment(photo()[..., 1]))


@pytest.mark.parametrize(
    ("dims", "settings", "message"),
    [
        (("z", "y", "x"), {}, "3 planes along z.*input.z"),
        (("time", "row", "column"), {}, "3 planes along t.*input.t"),
        (("a", "b", "d"), {"axes": "zyx"}, "3 planes along z"),
        (("z", "y", "x"), {"z": [0, 1]}, "Choose one"),
        (("z", "y", "x"), {"z": [3]}, "Choose one"),
        (("c", "y", "x"), {"axes": "yx"}, "one letter for each"),
        (("a", "b", "d"), {}, 'input.axes to "cyx"'),
    ],
)
def test_three_slices_are_not_a_colour_image(dims, settings, message):
    with pytest.raises(modeseek.InputError, match=message):
        modeseek.segment(xr.DataArray(photo().transpose(2, 0, 1), dims=dims), {"input": settings})


@pytest.mark.parametrize(
    ("dims", "settings", "n_images"),
    [
        (("z", "y", "x"), {}, 3),
        (("time", "row", "column"), {}, 3),
        (("a", "b", "d"), {"axes": "zyx"}, 3),
        (("z", "y", "x"), {"z": [0, 1]}, 2),
    ],
)
def test_a_run_takes_three_slices_for_three_grey_images(run, dims, settings, n_images):
    array = xr.DataArray(photo().transpose(2, 0, 1), dims=dims).expand_dims(image=["a"])
    collection = run(array, input=settings, levels=["pre"])[1]
    assert collection.metrics.channels.values.tolist() == [1] * n_images


@pytest.mark.parametrize(
    ("dims", "settings"), [(("z", "y", "x"), {"z": [3]}), (("c", "y", "x"), {"axes": "yx"}), (("a", "b", "d"), {})]
)
def test_a_run_refuses_axes_that_do_not_fit(run, dims, settings):
    with pytest.raises(modeseek.InputError, match="input"):
        run(xr.DataArray(photo().transpose(2, 0, 1), dims=dims).expand_dims(image=["a"]), input=settings)


def test_masks_turn_with_their_array():
    image = photo()[:50, :50]
    valid = np.indices((50, 50))[1] > 9
    expected = modeseek.segment(image, mask=valid)
    masked = np.ma.array(image.T, mask=np.broadcast_to(~valid.T, image.T.shape))
    assert_same_labels(modeseek.segment(masked, {"input": {"axes": "cxy"}}), expected)
    named = xr.DataArray(image.T, dims=("c", "x", "y"))
    assert_same_labels(modeseek.segment(named, mask=xr.DataArray(valid.T, dims=("x", "y"))), expected)


@pytest.mark.parametrize("side", [16, 64])
def test_a_hot_pixel_does_not_join_two_tones(of_file, side):
    image = np.full((side, side), 200, np.uint16)
    image[:, side // 2 :] = 400
    image[5, 3] = 65535
    labels = of_file(image).level("refined")
    assert len(np.unique(labels[image == 200])) == len(np.unique(labels[image == 400])) == 1
    assert labels[0, 0] != labels[0, -1]


@pytest.mark.parametrize(("white", "dtype", "wild"), [(4095, np.uint16, 65535), (1, np.float32, 200)])
def test_a_wild_pixel_does_not_darken_a_colour_image(of_file, white, dtype, wild):
    image = (photo() / 255 * white).astype(dtype)
    image[5, 3] = wild
    assert_same_labels(of_file(image), modeseek.segment(image, {"values": {"range": [0, white]}}))


@pytest.mark.parametrize("noise", ["gaussian", "photons"])
def test_an_empty_field_with_padding_stays_about_one_region(of_file, noise):
    rng = np.random.default_rng(0)
    field = rng.normal(100, 20, (64, 64)) if noise == "gaussian" else rng.poisson(2, (64, 64))
    assert of_file(np.pad(field.astype(np.uint16), 25)).level("refined").max() <= 3


@pytest.mark.parametrize(
    "fill",
    [np.finfo(float).min, np.finfo(float).max, np.finfo(np.float32).min, np.float32(3.4e38), np.float64(-3.402823e38)],
)
def test_an_undeclared_fill_is_no_data(of_file, fill):
    image = mosaic(0, (50, 60), 2).astype(fill.dtype)
    image[:20, :45, 0] = fill
    image[30, 30, 1] = fill  # not segmented, but measured
    settings = {"input": {"channels": [0]}}
    result = of_file(image, **settings)
    expected = modeseek.segment(np.where(image == fill, np.nan, image), settings)
    assert not result.level("refined")[:20, :45].any()
    assert_same_labels(result, expected)
    np.testing.assert_allclose(
        result.regions("refined").astype(float), expected.regions("refined").astype(float), rtol=1e-9
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("factor", [1e47, 1e-49])
@pytest.mark.parametrize("content", ["grey", "three channels", "few photons"])
def test_the_magnitude_of_the_values_does_not_matter(of_file, content, factor):
    image = {
        "grey": mosaic(0, (50, 60), 1, noise=2)[..., 0],
        "three channels": mosaic(0, (50, 60), 3, noise=2),
        "few photons": np.random.default_rng(0).poisson(0.2, (50, 60)),
    }[content]
    result = of_file(image * factor)
    expected = modeseek.segment(image.astype(float), {"values": {"kind": "measurement"}})
    json.dumps(result.attrs, allow_nan=False)
    assert_same_labels(result, expected)
    for name in ("U", "E", "U_literal", "E_literal"):
        np.testing.assert_allclose(result.metrics[name], expected.metrics[name], rtol=1e-8, atol=1e-9)
    measured = result.regions("refined").filter(regex="mean|std").to_numpy()
    np.testing.assert_allclose(measured / factor, expected.regions("refined").filter(regex="mean|std"), atol=1e-8)
    np.testing.assert_allclose(result.filtered.values / factor, expected.filtered, atol=1e-6)


@pytest.mark.parametrize("factor", [1e160, 1e-312])
@pytest.mark.parametrize("channel", [0, 1])  # segmented, and only measured
def test_absurd_magnitudes_are_refused(factor, channel):
    image = mosaic(0, (50, 60), 2).astype(float)
    image[..., channel] *= factor
    with pytest.raises(modeseek.InputError, match=f"largest value of channel {channel} .* Multiply the values"):
        modeseek.segment(image, {"input": {"channels": [0]}})


def test_an_absurd_value_in_one_tile_fails_its_image_unless_it_is_no_data(run, tmp_path):
    image = mosaic(0, (50, 60), 1)[..., 0].astype(float)
    image[45, 55] = -1e200
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(16, 16))
    summary, _ = run(tmp_path / "a.tif", levels=["pre"], tile_size=40)
    assert "has the size 1e+200" in summary.failed["a.tif"]
    assert modeseek.segment(image, {"levels": ["pre"], "input": {"nodata": -1e200}}).level("pre")[45, 55] == 0


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_far_tail_of_a_spot_is_not_absurd(of_file):
    y, x = np.indices((50, 60))
    spot = np.exp(-((y - 5.0) ** 2 + (x - 5.0) ** 2))  # it passes through the denormals, and the last tile has only 0
    result = of_file(spot, levels=["refined"])
    assert np.isfinite(result.metrics.to_dataarray()).all()
    table = result.regions("refined")
    assert table.mean_0 @ table.area == pytest.approx(spot.sum())


def uniformity(values, labels):
    squares = sum(values[labels == label].var() * (labels == label).sum() for label in np.unique(labels))
    return 1 - squares / values.size / (np.ptp(values) ** 2 / 2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("factor", [1, 1e-49])
def test_one_huge_value_leaves_every_region_measured_right(of_file, factor):
    image = mosaic(0, (50, 60), 1, noise=2)[..., 0] * float(factor)
    image[25, 25] = 1e49
    result = of_file(image)
    json.dumps(result.attrs, allow_nan=False)
    assert np.isfinite(result.metrics.to_dataarray()).all()
    clipped = np.minimum(image, np.sort(image, axis=None)[-2]) / factor
    for level in result.levels:
        assert result.metrics_of(level)["U"] == pytest.approx(uniformity(clipped, result.level(level)))
    labels = result.level("refined")
    assert labels.max() > 3
    for region in result.regions("refined").itertuples():
        values = image[labels == region.label].tolist()  # `statistics` works in exact fractions
        assert (region.mean_0, region.std_0) == pytest.approx((mean(values), pstdev(values)), rel=1e-9, abs=0)


@pytest.mark.parametrize(("dtype", "outliers"), [("uint16", [65535]), ("float32", [1e30, -1e9, 5e4])])
def test_hot_and_dead_pixels_count_in_U_as_the_usual_extremes(of_file, dtype, outliers):
    image = mosaic(0, (50, 60), 3, noise=12).astype(dtype)
    usual = image[..., 1].min(), image[..., 1].max()
    image[25, 10 : 10 + 15 * len(outliers) : 15, 1] = outliers
    result = of_file(image, levels=["refined", "objects"], input={"channels": [1]})
    clipped = image[..., 1].clip(*usual).astype(float)
    for level in ("refined", "objects", "merge_n4"):  # the last is cut on request
        assert result.metrics_of(level)["U"] == pytest.approx(uniformity(clipped, result.level(level)))
    table = result.regions("objects")
    assert table.max_1.max() == np.array(outliers[0], dtype) and "mean_3" not in table
