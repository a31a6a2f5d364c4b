"""The kernels that work by words and streaks, against sums taken region by region, on shapes around their limits."""

from collections import Counter

import numpy as np
import pytest

from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.engine.measure import regions
from modeseek.engine.measure.shapes import OutlineSums, outlines, shapes_of
from modeseek.engine.structures.graph import find_contacts, region_sums

# Around a word of 64 pixels, and past a piece's height, a piece's width and a strip's width.
SHAPES = [(1, 1), (1, 200), (200, 1), (3, 63), (4, 64), (5, 65), (3, 66), (140, 5), (135, 200), (4, 1100)]
N_LABELS = 4

pytestmark = pytest.mark.parametrize("shape", SHAPES, ids=str)


def made_up_labels(shape, seed=0):
    """Make long runs and streaks with specks in them. Label 0 is no-data."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(shape)
    labels = np.where(rng.random(shape) < 0.05, rng.integers(0, N_LABELS, shape), (y + 2 * x) // 150 % N_LABELS + 1)
    return labels.astype(np.uint32)


def boxes(shape):
    """Give the whole image, and what is inside a ring along each axis that has room for one."""
    top, left = (int(side > 2) for side in shape)
    return Box.of(shape), Box((top, left), (shape[0] - top, shape[1] - left))


def test_contacts_are_the_neighbours_in_different_regions(shape):
    labels = made_up_labels(shape)
    for box in boxes(shape):
        expected = [
            [y * shape[1] + x, v * shape[1] + u]
            for y in range(*box.spans[0])
            for x in range(*box.spans[1])
            for v, u in ((y, x + 1), (y + 1, x))
            if v < shape[0] and u < shape[1] and 0 != labels[y, x] != labels[v, u] != 0
        ]
        contacts = find_contacts(labels, box)
        assert contacts.pixels.tolist() == expected
        np.testing.assert_array_equal(contacts.ends[contacts.border] + 1, np.sort(labels.flat[contacts.pixels]))
        np.testing.assert_array_equal(contacts.ends, np.unique(contacts.ends, axis=0))


def test_region_sums_are_exact(shape):
    labels = made_up_labels(shape)
    planes = np.random.default_rng(0).normal(0, 100, (2, *shape)).astype(np.float32)
    terms = np.stack([np.ones(shape), *np.rint(planes * 2.0**16).astype(float) / 2**16])
    expected = [terms[:, labels == label].sum(axis=1) for label in range(1, N_LABELS + 1)]
    np.testing.assert_array_equal(region_sums(labels, planes, N_LABELS), expected)


@pytest.mark.parametrize("side", [66, 2000])
def test_outlines_of_blocks_agree_with_counting_pixels(shape, side):
    labels = np.stack([made_up_labels(shape, seed) for seed in range(2)])
    found = OutlineSums.blank(2 * N_LABELS, 2)
    for box in Box.of(shape).tiles(side):
        ringed = box.grown(1, shape)
        part = outlines(labels[:, *ringed.window], box.within(ringed), ringed.start, [N_LABELS] * 2)
        found.add(np.arange(2 * N_LABELS), part)
    with np.errstate(invalid="ignore"):  # a label may be absent
        shapes = shapes_of(found)
    for row in np.flatnonzero(shapes.area):
        y, x = np.nonzero(labels[row // N_LABELS] == row % N_LABELS + 1)
        inside = set(zip(y.tolist(), x.tolist(), strict=True))
        steps = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
        outwards = Counter(abs(dy) + abs(dx) for v, u in inside for dy, dx in steps if (v + dy, u + dx) not in inside)
        down, across = y - y.min(), x - x.min()
        assert (shapes.area[row], shapes.perimeter[row]) == (y.size, outwards[1])
        assert shapes.centroid[row].tolist() == [y.mean(), x.mean()]
        assert shapes.bbox[row].tolist() == [y.min(), x.min(), y.max() + 1, x.max() + 1]
        assert shapes.moments[row].tolist() == [down @ down, across @ across, down @ across, outwards[2]]
    assert shapes.area.sum() == np.count_nonzero(labels)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
def test_values_and_deviations_agree_with_numpy(shape, dtype):
    rng = np.random.default_rng(0)
    labels = np.stack([made_up_labels(shape, seed) for seed in range(2)])
    counts = [N_LABELS] * 2
    scale = ValueScale(kind="measurement", channels=(0, 2), low=(0, 0), high=(100, 200))
    means = rng.uniform(0, 255, (sum(counts), 5))
    for box in boxes(shape):
        values = rng.uniform(0, 255 if dtype == np.uint8 else 65535, (5, *box.shape)).astype(dtype)
        if values.dtype.kind == "f":
            values[rng.random(values.shape) < 0.1] = np.nan
        found = regions.value_sums(labels, box, values, counts)
        squares = regions.deviations(labels, box, values, counts, means, scale)
        for row, mean in enumerate(means):
            own = values[:, labels[row // N_LABELS][box.window] == row % N_LABELS + 1].T.astype(float)
            np.testing.assert_array_equal(found.missing[row], np.isnan(own).sum(axis=0))
            np.testing.assert_array_equal(found.extremes[row, 0], np.nanmin(own, axis=0, initial=np.inf))
            np.testing.assert_array_equal(found.extremes[row, 1], np.nanmax(own, axis=0, initial=-np.inf))
            squared = np.nan_to_num(own - mean) ** 2
            distance = np.sqrt(squared[:, [0, 2]] @ (scale.weight / scale.spans) ** 2).sum()
            expected = [*np.nansum(own, axis=0), *squared.sum(axis=0), distance]
            # The order of addition differs.
            np.testing.assert_allclose([*found.sums[row], *squares[row, :5], squares[row, -1]], expected, rtol=1e-12)
