"""A model of classes on other images than its examples: large ones, other channels, units and sizes of pixel."""

import numpy as np
import pytest
import tifffile
from distributed import Client
from scipy import ndimage, special

import modeseek
from modeseek import InputError
from modeseek.config.levels import Kind
from modeseek.core.description import Facts
from modeseek.engine.predict import classes
from modeseek.engine.predict.resampling import zoomed
from modeseek.engine.segment import segment
from modeseek.learning import examples
from modeseek.learning.classes import CONTEXTS
from modeseek.sources.arrays import from_array
from teaching import changed, fields, learned, write, write_examples


def with_pixel_size(model, metres):
    pixels = model.predictor.pixels.model_copy(update={"metres": metres})
    return changed(model, predictor=model.predictor.model_copy(update={"pixels": pixels}))


def classified(image, model, facts=None, **settings):
    """Give the classes of an image (c, y, x) whose file has these facts."""
    config = modeseek.Config(model=model, **settings)
    picture = from_array(image.transpose(1, 2, 0), config.input, None)
    return segment(picture._replace(facts=Facts(**facts or {})), config).labels[0]


def test_classes_and_confidence_agree_with_the_definition(field_model):
    image = fields(9)[0]
    valid = np.random.default_rng(0).random(image.shape[1:]) > 0.1
    result = modeseek.segment(image.transpose(1, 2, 0), {"model": field_model}, mask=valid)

    low, high = np.transpose(field_model.settings["values.range"])[..., None]
    in_range = np.rint((image.reshape(2, -1) - low) / (high - low) * 4096) / 4096
    values = np.log(np.maximum(in_range + 0.1, 0.05))
    hidden, last = field_model.predictor.pixels.network.layers
    values = np.maximum(hidden[:, :-1] @ values + hidden[:, -1:], 0)
    own = special.softmax(last[:, :-1] @ values + last[:, -1:], axis=0).reshape(-1, *valid.shape)
    context = field_model.predictor.pixels.context
    assert context.patch == 0

    def blurred(planes):
        radius = int(np.ceil(2.5 * context.sigma))
        return ndimage.gaussian_filter(planes * valid, context.sigma, mode="constant", radius=radius, axes=(-2, -1))

    product = (own + 1e-6) ** context.own * (blurred(own) / blurred(1.0) + 0.05) ** context.near
    chances = product ** (1 / (context.own + context.near))
    expected = np.array(field_model.predictor.classes)[chances.argmax(axis=0)]
    np.testing.assert_array_equal(result.level("classes"), expected * valid)
    percent = 100 * chances.max(axis=0) / chances.sum(axis=0)
    np.testing.assert_allclose(result.confidence("classes"), percent * valid, atol=0.51)  # it is in whole percent


@pytest.mark.parametrize("tile_size", [40, 100])  # under and over a cell
def test_cells_give_the_same_map_whatever_the_tiles(tmp_path, patch_model, monkeypatch, tile_size):
    monkeypatch.setattr(classes, "CELL_SIDES", {2: 64})
    image, truth = fields(9, (108, 156))
    image = image.astype(np.float32)
    image[:, 40:, :80] = np.nan  # some tiles, and all of a cell
    whole = modeseek.segment(image.transpose(1, 2, 0), {"model": patch_model})
    assert (whole.level("classes") == truth)[np.isfinite(image[0])].mean() > 0.97

    # Threads of this process, so that they have the small cells.
    with Client(
        processes=False, n_workers=1, host="127.0.0.1", protocol="tcp://", dashboard_address="127.0.0.1:0"
    ) as client:
        settings = {"model": patch_model, "tile_size": tile_size}
        summary = modeseek.run(write(tmp_path / "a.tif", image), tmp_path / "out.zarr", settings, client)
    tiled = modeseek.open(summary.store)["a.tif"]
    np.testing.assert_array_equal(tiled.labels, whole.labels)
    np.testing.assert_array_equal(tiled.confidence("classes"), whole.confidence("classes"))


def test_channels_are_taken_by_name(field_model):
    model = changed(field_model, channel_names=["Red", "NIR"])
    image = fields(9)[0]
    expected = classified(image, model)
    others = np.stack([image[1], image[0] // 2, image[0]])
    np.testing.assert_array_equal(classified(others, model, {"channel_names": ["nir", "Blue", "RED"]}), expected)
    renamed = {"channel_names": ["Red", "B8"]}
    with pytest.raises(InputError, match=r'"NIR"\], but this image has \["Red", "B8"\].*input.channels'):
        classified(image, model, renamed)
    np.testing.assert_array_equal(classified(image, model, renamed, input={"channels": [0, 1]}), expected)


@pytest.mark.parametrize(
    ("factor", "dtype"), [(16, "uint16"), (1 / 65535, "float32"), (1 / 16, "uint8"), (-9, "int16")]
)
def test_other_units_are_refused_and_the_remedy_works(field_model, factor, dtype):
    image, truth = fields(9)
    converted = (image * float(factor)).astype(dtype)
    with pytest.raises(InputError, match="far outside.*values.range"):
        classified(converted, field_model)
    if factor > 0:
        ranges = [(low * factor, high * factor) for low, high in field_model.settings["values.range"]]
        assert (classified(converted, field_model, values={"range": ranges}) == truth).mean() > 0.97


def test_a_dark_scene_a_float_copy_and_a_cloud_are_not_other_units(field_model):
    image, truth = fields(9)
    assert not classified(np.random.default_rng(0).normal(200, 15, image.shape).astype(np.uint16), field_model).any()
    cloudy = image.astype(np.float32)
    cloudy[:, :10] = 9000
    assert (classified(cloudy, field_model) == truth)[12:].mean() > 0.97


@pytest.mark.parametrize("size", [{"pixel_size": [10, 10], "unit": "m"}, {"pixel_size": [0.01, 0.01], "unit": "km"}])
def test_finer_pixels_are_averaged_to_those_of_the_examples(patch_model, size):
    image, truth = fields(9)
    # Each pixel by itself is of another class, and only their means are the scene.
    fine = np.kron(image, np.ones((3, 3))) + np.random.default_rng(0).normal(0, 500, (2, 144, 216))
    fine_truth = np.kron(truth, np.ones((3, 3), int))
    is_inside = ndimage.maximum_filter(fine_truth, 5) == ndimage.minimum_filter(fine_truth, 5)
    as_they_are, resampled = (classified(fine, with_pixel_size(patch_model, metres), size) for metres in (None, 30))
    assert (resampled == fine_truth)[is_inside].mean() > 0.97 > (as_they_are == fine_truth)[is_inside].mean()


def test_coarser_pixels_get_the_patches_of_the_magnified_image_up_to_a_limit(patch_model):
    only_patches = patch_model.predictor.pixels.model_copy(update={"context": CONTEXTS[-1], "metres": 10})
    model = changed(patch_model, predictor=patch_model.predictor.model_copy(update={"pixels": only_patches}))
    image = fields(9)[0][:, ::2, ::2]
    expected = classified(zoomed(image, 2), model)[1::2, 1::2]
    np.testing.assert_array_equal(classified(image, model, {"pixel_size": [20, 20], "unit": "m"}), expected)
    assert (classified(image, model) != expected).any()
    with pytest.raises(InputError, match="250 m wide.* 10 m.*pyramid_level"):
        classified(image, model, {"pixel_size": [250, 250], "unit": "m"})


def test_examples_are_brought_to_one_pixel_size_and_lose_no_point(tmp_path):
    for name, micrometres in (("a", 2), ("b", 2), ("c", 1)):
        image, truth = (np.kron(plane, np.ones((2 // micrometres,) * 2, np.uint16)) for plane in fields(ord(name)))
        if name == "c":
            truth[:] = 0
            truth[10, 10] = 9
        size = {"axes": "CYX", "PhysicalSizeX": micrometres, "PhysicalSizeY": micrometres}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", image, ome=True, metadata=size)
        write(tmp_path / f"truth/{name}.tif", truth)
    predictor = learned(tmp_path, "classes", "unlabelled").predictor
    assert predictor.pixels.metres == pytest.approx(2e-6)
    assert 9 in predictor.classes


def test_an_offset_within_the_range_is_refused_until_the_range_is_set(tmp_path):
    truth = 1 + np.indices((40, 60))[1] // 20
    light = np.array([0, 300, 900, 3000])[truth] * np.random.default_rng(0).normal(1, 0.02, (2, 40, 60))
    model = learned(write_examples(tmp_path, [(light.astype(np.uint16), truth.astype(np.uint8))]), "classes")
    shifted = (light + np.reshape([1000, 0], (2, 1, 1))).astype(np.uint16)
    with pytest.raises(InputError, match="far outside.*values.range"):
        classified(shifted, model)
    ranges = np.add(model.settings["values.range"], [[1000], [0]]).tolist()
    np.testing.assert_array_equal(classified(shifted, model, values={"range": ranges}), truth)


@pytest.mark.parametrize("names", [["nir", "red"], ["Red", "Blue"]])
def test_examples_with_other_channels_are_refused(tmp_path, names):
    for file, own in (("a", ["Red", "NIR"]), ("b", names)):
        image, truth = fields(0)
        tifffile.imwrite(tmp_path / f"{file}.ome.tif", image, metadata={"axes": "CYX", "Channel": {"Name": own}})
        write(tmp_path / f"truth/{file}.tif", truth)
    with pytest.raises(InputError, match="a.ome.tif has the channels Red, NIR.*b.ome.tif.*input.channels"):
        learned(tmp_path, "classes", "background")


def test_a_slide_is_not_odd_for_the_model_that_was_learned_from_a_corner_of_it(tmp_path, monkeypatch):
    limits = examples._LIMITS[Kind.CLASSES]._replace(most_whole_pixels=100**2, side=64, context=4)
    monkeypatch.setitem(examples._LIMITS, Kind.CLASSES, limits)
    truth = np.zeros((200, 200), np.uint8)
    truth[4:20, 4:20] = 1
    truth[20:36, 4:20] = 2
    light = np.full((2, 200, 200), 100.0)
    light[:, :60, :60] = 1000
    light[0, :20, :60] = 2000
    image = np.random.default_rng(0).normal(light, 5).astype(np.uint16)
    model = learned(write_examples(tmp_path, [(image, truth)]), "classes", "unlabelled")
    assert (classified(image, model) == truth)[truth > 0].all()
