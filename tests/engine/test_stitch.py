"""Pre-segmentation on made-up F and M, where ties, plateaus and groups without a core are common."""

import numpy as np
import pytest
from scipy import ndimage

from modeseek.core.boxes import Box, Frame
from modeseek.engine.filter.mean_shift import Filtered
from modeseek.engine.presegment import stitch
from modeseek.engine.presegment.boundaries import compare_neighbours
from modeseek.engine.structures.labelling import NEIGHBOURS, VALID, label_linked, possible_links
from reference import song

LINK = 0.1


def made_up(rng, most, n_axes):
    shape = rng.integers(1, most, n_axes)
    field = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, *rng.choice([0, 1, 3], n_axes)))
    step = rng.choice([2.0**-12, 2.0**-4])
    values = (np.rint(field * rng.choice([0.05, 0.3, 1]) / step) * step).astype(np.float32)
    convergence = 2 * (rng.random(shape) < rng.choice([0, 0.002, 0.02, 0.3])).astype(np.uint32)
    valid = rng.random(shape) >= rng.choice([0, 0.1, 0.4])
    valid.flat[0] = True
    return Filtered(values, convergence * valid, has_moved=valid), valid


def whole(filtered, valid):
    return by_tiles(filtered, valid, max(valid.shape))[0]


def by_tiles(filtered, valid, side):
    frames = [Frame(box, valid.shape) for box in Box.of(valid.shape).tiles(side) if valid[box.window].any()]
    found = []
    for frame in frames:
        *near, present = (np.ascontiguousarray(raster[..., *frame.ringed.window]) for raster in (*filtered, valid))
        neighbours = compare_neighbours(near[0], present, [LINK])
        found.append(stitch.find_fragments(frame, neighbours, LINK, near[1], present, [1] * valid.ndim))
    if len(found) == 1 and frames[0].is_whole:
        return found[0][0], found[0][0].max()
    joined = stitch.join_seams(*zip(*(findings.rim for _, findings in found), strict=True))
    for (_, findings), of_open in zip(found, joined, strict=True):
        findings.first_pixel[findings.rim.seam.fragments] = of_open
    in_order = np.unique(np.concatenate([findings.first_pixel for _, findings in found]))
    tables = [np.append(0, in_order.searchsorted(findings.first_pixel) + 1) for _, findings in found]
    labels = np.zeros(valid.shape, np.uint32)
    for frame, (fragments, _), table in zip(frames, found, tables, strict=True):
        labels[frame.box.window] = table[fragments[frame.inner.window]]
    return labels, sum(fragments.max() for fragments, _ in found)


@pytest.mark.parametrize(("n_axes", "most"), [(2, 18), (3, 8)])
@pytest.mark.parametrize("seed", range(4))
def test_the_whole_image_agrees_with_the_reference(seed, n_axes, most):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        filtered, valid = made_up(rng, most, n_axes)
        expected = song.presegment(np.moveaxis(filtered.values, 0, -1), filtered.convergence, valid, LINK)
        np.testing.assert_array_equal(whole(filtered, valid), expected)


@pytest.mark.parametrize(("n_axes", "most", "longest_side", "n_trials"), [(2, 70, 40, 100), (3, 18, 12, 30)])
@pytest.mark.parametrize("seed", range(4))
def test_tiles_agree_with_the_whole_image(seed, n_axes, most, longest_side, n_trials):
    rng = np.random.default_rng(seed)
    for _ in range(n_trials):
        filtered, valid = made_up(rng, most, n_axes)
        side = rng.integers(4, longest_side)
        np.testing.assert_array_equal(by_tiles(filtered, valid, side)[0], whole(filtered, valid))


def test_a_ramp_with_no_core_sends_few_fragments_to_the_join():
    ramp = np.add.outer(np.arange(400), 1.3 * np.arange(400)).astype(np.float32)[None] / 1000
    valid = np.ones((400, 400), bool)
    labels, n_fragments = by_tiles(Filtered(ramp, valid.astype(np.uint32), has_moved=valid), valid, 200)
    assert (labels == 1).all() and n_fragments < labels.size / 20


@pytest.mark.parametrize("density", [0.1, 0.3, 0.6, 0.9])
def test_linked_pixels_agree_with_flooding(density):
    rng = np.random.default_rng(0)
    valid = rng.random((20, 25)) < 0.9
    sides = np.packbits(rng.random((20, 25, 4)) < density, axis=2, bitorder="little")[..., 0]
    links = possible_links(valid) & (sides | VALID)

    def linked(a, b):
        earlier, later = sorted([a, b])
        return links[later] >> NEIGHBOURS.index(tuple(np.subtract(earlier, later))) & 1

    groups = song.flood(set(zip(*np.nonzero(valid), strict=True)), song.SIDES + song.CORNERS, linked)
    np.testing.assert_array_equal(label_linked(links)[0], song.paint(groups, valid.shape))
