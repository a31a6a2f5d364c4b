"""What decides the value scale, and what must not. Nothing here is segmented; tests/flow/test_values.py does that."""

import numpy as np
import pytest
from scipy import ndimage

from helpers import holes, photo
from modeseek.config import Config
from modeseek.core.boxes import Blocks, Box, Frame
from modeseek.engine.values.sample import N_EXTREMES, ValueSample, sample_box
from modeseek.engine.values.stages import sample_block, scale_for
from modeseek.sources.arrays import from_array

# What finalizers complain of is the garbage of earlier tests, which may be collected at any time.
pytestmark = pytest.mark.filterwarnings("error", "default::pytest.PytestUnraisableExceptionWarning")


def scale_of(image):
    config = Config()
    picture = from_array(image, config.input)
    frame = Blocks.one(picture.valid.shape).frame(0)
    return scale_for(picture, sample_block(picture, frame, frame.box).sample, config)


def range_of(image):
    scale = scale_of(image)
    return scale.low[0], scale.high[0]


def with_wild_pixels(image, values):
    spoiled = image.copy()
    places = np.random.default_rng(1).choice(image.shape[0] * image.shape[1], len(values), replace=False)
    for place, value in zip(places, values, strict=True):
        spoiled[np.unravel_index(place, image.shape[:2])] = value
    return spoiled


def two_tones(side):
    image = np.full((side, side), 200.0)
    image[:, side // 2 :] = 400
    return image


@pytest.mark.parametrize(
    ("side", "wild"),
    [
        (4, [65535]),
        (16, [65535]),
        (16, [700]),
        (16, [-30000]),
        (16, [-30000, 65535]),
        (16, [1000, 2000, 4000, 65535]),
        (64, [65535]),
        (64, [1e49]),
        (64, [65535] * 8),
        (64, [65535] * 30 + [-9999] * 30),
    ],
)
def test_wild_pixels_leave_the_range_of_two_tones(side, wild):
    assert range_of(with_wild_pixels(two_tones(side), wild)) == (200, 400)


@pytest.mark.parametrize("side", [100, 1600])  # the sample holds all pixels, and under half of them
@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("hot_at", [(0, 0), (2, 2)])  # in the sample of the large image, and not
def test_a_hot_pixel_beside_a_sparse_object(side, width, hot_at):
    image = np.full((side, side), 100, np.uint16)
    image[50 : 50 + width, 50 : 50 + width] = 300
    image[hot_at] = 65535
    assert range_of(image) == (100, 300)


def test_a_bright_object_is_no_outlier():
    image = two_tones(64)
    image[11:14, 11:14] = 5000
    assert range_of(image) == (200, 5000)


@pytest.mark.parametrize(
    ("white", "dtype", "wild"),
    [
        (4095, np.uint16, [65535]),
        (4095, np.uint16, [4096]),
        (4095, np.uint16, [65535] * 25),
        (255, np.int16, [-1]),
        (1, np.float32, [1.5]),
        (1, np.float32, [200]),
        (1, np.float64, [-5, 1e9]),
    ],
)
def test_wild_pixels_leave_the_full_scale_of_colour(white, dtype, wild):
    image = (photo() / 255 * white).astype(dtype)
    scale = scale_of(with_wild_pixels(image, wild))
    assert (scale.kind, scale.channels, scale.low, scale.high) == ("color", (0, 1, 2), (0, 0, 0), (white,) * 3)


def test_a_dot_on_black_sets_the_full_scale_of_colour():
    image = np.zeros((40, 40, 3), np.uint16)
    image[5:7, 5:7] = 4000
    assert range_of(image) == (0, 4095)


def test_eight_bit_colour_has_one_scale():
    assert range_of(with_wild_pixels(photo() // 200, [255])) == (0, 255)


FIELDS = {
    "gaussian": lambda rng: rng.normal(0, 1, (96, 96)),
    "blurred": lambda rng: ndimage.gaussian_filter(rng.normal(0, 1, (96, 96)), 1),
    "camera": lambda rng: rng.normal(100, 20, (96, 96)).round(),
    "under one count": lambda rng: rng.normal(3, 0.4, (96, 96)).round(),
    "few photons": lambda rng: rng.poisson(0.2, (96, 96)),
    "photons": lambda rng: rng.poisson(2, (96, 96)),
}
SURROUNDS = {
    "border": lambda field: np.pad(field, 6),
    "odd border": lambda field: np.pad(field, 21),
    "mostly border": lambda field: np.pad(field, 150),
    "one side": lambda field: np.pad(field, ((0, 0), (0, 200))),
    "rotated": lambda field: ndimage.rotate(field, 30, order=0),
    "border and saturation": lambda field: np.pad(np.pad(field, 40), ((0, 120), (0, 0)), constant_values=field.max()),
}


@pytest.mark.parametrize("surround", SURROUNDS)
@pytest.mark.parametrize("kind", FIELDS)
def test_constant_areas_leave_the_noise(kind, surround):
    field = FIELDS[kind](np.random.default_rng(0))
    # The estimate may fall by a fifth before the field is measured alone, and a median of counts moves in steps.
    assert np.ptp(range_of(SURROUNDS[surround](field))) == pytest.approx(np.ptp(range_of(field)), rel=0.21)


def drawings():
    rng = np.random.default_rng(0)
    y, x = np.indices((128, 128))
    radius = np.hypot(y - 60, x - 70)
    with_texture = np.select([x < 40, x < 80], [0.4, 0.5], 0.6)
    with_texture[20:50, 20:50] = rng.random((30, 30))
    return {
        "disc": radius < 30,
        "diamond": abs(y - 60) + abs(x - 60) < 30,
        "smoothed rim": np.clip(30 - radius, 0, 1),
        "blurred disc": ndimage.gaussian_filter((radius < 30).astype(float), 2),
        "cone": np.clip(25 - radius, 0, None),
        "spot": np.rint(1000 * np.exp(-(radius**2) / 50)),
        "lines": y % 23 == 0,
        "chessboard": np.pad((y // 3 + x // 3) % 2, 40),
        "mosaic": np.pad(rng.random((30, 30)).repeat(3, axis=0).repeat(3, axis=1), 40),
        "tones and a patch of texture": with_texture,
    }


@pytest.mark.parametrize("name", drawings())
def test_a_drawing_has_no_noise(name):
    image = drawings()[name].astype(float)
    assert range_of(image) == tuple(np.percentile(image, [0.1, 99.9], method="nearest"))


@pytest.mark.parametrize("side", [7, 64, 500])
def test_the_extremes_are_exact_from_any_tiles(side):
    values = np.random.default_rng(0).normal(size=(2, 150, 170))
    valid = holes(0, (150, 170))
    whole = Box.of(valid.shape)
    sample = ValueSample.pooled(
        [sample_box(values, valid, 5, Frame(box, whole.shape), whole)[0] for box in whole.tiles(side)]
    )
    ordered = np.sort(values[:, valid])
    np.testing.assert_array_equal(sample.smallest, ordered[:, :N_EXTREMES])
    np.testing.assert_array_equal(sample.largest, ordered[:, ::-1][:, :N_EXTREMES])
