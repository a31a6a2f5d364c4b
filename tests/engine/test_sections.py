"""A model of planes on a volume, each step against a slow reading of it."""

from itertools import product

import numpy as np
import pytest
from scipy import ndimage, sparse

import modeseek
from modeseek.core.boxes import Blocks, Box, Frame
from modeseek.core.description import Facts
from modeseek.engine.predict import leaves, objects, sections, shifts, sizes
from modeseek.engine.structures.graph import RegionGraph
from modeseek.engine.structures.labelling import VALID, label_linked
from modeseek.examples.volumes import nuclei_in_volume

PREDICTOR = modeseek.Model.load("nuclei-fluorescent").predictor
FACES = [step for step in product((-1, 0, 1), repeat=3) if np.count_nonzero(step) == 1]
IN_SLICE = [(0, dy, dx) for dy, dx in product((-1, 0, 1), repeat=2) if dy or dx]


def random_field(seed, shape=(6, 9, 11)):
    rng = np.random.default_rng(seed)
    return rng.integers(-64, 65, (3, *shape)).astype(np.float32) / 64, rng.random(shape) < 0.7


def reader_of(volume):
    values = volume[np.newaxis].astype(np.float32)
    valid = np.ones(volume.shape, bool)
    return lambda boxes: lambda box, axis: sections.mean_across(axis, values[:, *box.window], valid[box.window])


def test_the_maps_are_the_means_of_those_of_all_sections():
    volume = nuclei_in_volume((7, 9, 10), (1, 1, 1), 6, 5)[0]
    look = sections.Look(PREDICTOR.pixels, (3.0, 3.0, 3.0), False)  # so that each slice is a section
    expected = np.zeros((leaves.N_MAPS + 3, *volume.shape))
    for axis in range(3):
        in_plane = [leaves.N_MAPS + other for other in range(3) if other != axis]
        for plane, sums in zip(np.moveaxis(volume, axis, 0), np.moveaxis(expected, 1 + axis, 0), strict=True):
            maps = shifts.maps_within(Box.of(plane.shape), plane[None], plane >= 0, look.networks, (3, 3), False)
            sums[: leaves.N_MAPS] += maps[: leaves.N_MAPS] / 3
            sums[in_plane] += maps[leaves.N_MAPS :] / 2
    found = sections.combined_maps(reader_of(volume), Blocks.one(volume.shape).frame(0), look)
    assert found[shifts.FOREGROUND].max() > 64
    np.testing.assert_allclose(found, (expected * sections._UNITS).clip(-127, 127), atol=0.501)


def test_the_maps_of_a_box_across_two_cells_are_the_whole_volumes():
    volume = nuclei_in_volume((9, 12, 340), (1, 1, 1), 14, 30)[0]
    look = sections.Look(PREDICTOR.pixels, (1.0, 0.7, 0.4), False)
    box = Box((2, 5, 241), (7, 12, 270))
    whole, part = (
        sections.combined_maps(reader_of(volume), Frame(wanted, volume.shape), look)
        for wanted in (Box.of(volume.shape), box)
    )
    np.testing.assert_array_equal(part, whole[:, *box.window])


@pytest.mark.parametrize("seed", range(3))
def test_m_counts_where_voxels_arrive(seed):
    shift, is_foreground = random_field(seed)
    expected = np.zeros(is_foreground.shape)
    for voxel in np.argwhere(is_foreground):
        place = voxel + 0.5
        for _ in range(10):
            place = np.clip(place + shift[:, *place.astype(int)], 0, np.subtract(expected.shape, 0.5))
        expected[*place.astype(int)] += 1
    np.testing.assert_array_equal(shifts.arrivals_of(shift, is_foreground), expected)


@pytest.mark.parametrize("seed", range(3))
def test_voxels_join_the_neighbour_that_they_are_shifted_to_and_cores_hang_together(seed):
    rng = np.random.default_rng(seed)
    is_foreground = random_field(seed)[1]
    shift = rng.normal(size=(3, *is_foreground.shape)).astype(np.float32)
    is_core = is_foreground & (rng.random(is_foreground.shape) < 0.15)
    voxels = {voxel: number for number, voxel in enumerate(map(tuple, np.argwhere(is_foreground)))}
    graph = sparse.lil_array((len(voxels), len(voxels)))
    for voxel, number in voxels.items():
        near = {step: tuple(np.add(voxel, step)) for step in {*IN_SLICE, *FACES}}
        near = {step: other for step, other in near.items() if other in voxels}
        if near:
            graph[number, voxels[near[max(near, key=lambda s: shift[:, *voxel] @ s / np.linalg.norm(s))]]] = 1
        for other in near.values():
            graph[number, voxels[other]] += is_core[voxel] and is_core[other]
    links = shifts.links_along(shift, is_foreground, is_core, Box.of(is_foreground.shape))
    labels, _ = label_linked(links | is_foreground * np.uint8(VALID))
    np.testing.assert_array_equal(labels[is_foreground] - 1, sparse.csgraph.connected_components(graph.tocsr())[1])


def leaves_of(is_object):
    """The graph of the connected parts of a mask, with maps that are all the same."""
    frame = Blocks.one(is_object.shape).frame(0)
    links = shifts.links_along(np.zeros((is_object.ndim, *is_object.shape)), is_object, is_object, frame.box)
    maps = np.ones((leaves.N_MAPS, *is_object.shape))
    graph = leaves.find_leaves(frame, leaves.Mapped(maps, frame.box, maps[0] > 0, is_object, links))[1].graph
    return leaves.graph_among(graph, leaves.are_leaves(graph))


def test_a_leafs_sums_agree_with_counting_voxels():
    is_object = np.zeros((5, 6, 7), bool)
    is_object[:3, 1:5, 2:] = is_object[3, 2, 3] = True
    (row,) = leaves_of(is_object).regions
    z, y, x = np.nonzero(is_object)
    framed = np.pad(is_object.astype(int), 1, constant_values=-1)
    beside = np.concatenate([framed[z + 1 + dz, y + 1 + dy, x + 1 + dx] for dz, dy, dx in FACES])
    assert row[[leaves.AREA, leaves.OPEN_SIDE, leaves.EDGE_SIDE]].tolist() == [
        z.size,
        sum(beside == 0),
        sum(beside < 0),
    ]
    expected = [z.sum(), y.sum(), x.sum(), z @ z, y @ y, x @ x, z @ y, z @ x, y @ x]
    assert row[leaves.SUM_Z : leaves.SUMS].tolist() == expected


@pytest.mark.parametrize("zooms", [(1.0, 1.0, 1.0), (2.0, 0.5, 0.8)])
def test_a_ball_has_the_features_of_the_disc_of_its_diameter(zooms):
    def features(graph: RegionGraph, zoom):
        tree = objects.build_tree(graph, PREDICTOR.merging, zoom)
        return next(objects.node_features(tree, objects.nodes_of(tree, graph), PREDICTOR.merging, zoom))

    is_ball = np.linalg.norm((np.indices((71, 71, 71)).T - 35.2) * zooms, axis=-1).T < 15
    is_disc = np.hypot(*np.mgrid[-20.2:20, -20.2:20]) < 15
    # The logarithm of 1.01 less the fill is the one that the pixels' corners move most.
    np.testing.assert_allclose(features(leaves_of(is_ball), zooms), features(leaves_of(is_disc), 1.0), atol=0.3)


@pytest.mark.parametrize(("step", "stated", "expected"), [(1, None, 1), (3, None, 3), (3, 3.0, 3), (3, 1.0, 1.5)])
def test_the_values_tell_how_far_apart_the_slices_are(step, stated, expected):
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=(60, 100, 100)), 4, mode="wrap")[::step]
    field = field / field.std() + rng.normal(0, 0.3, field.shape)
    changes = np.array([sizes.changes_in(field[z : z + 5]) for z in range(len(field))])
    votes = sizes.Votes(np.arange(len(field))[:, None], np.zeros((len(field), 2, sizes.INVERTED + 1)), changes)
    sight = sizes.choose_sight(PREDICTOR, [votes], Facts(pixel_size=[1, 1], z_step=stated))
    assert sight.stretch == pytest.approx(expected, rel=0.15)
    assert sight.noise_share == pytest.approx(0.09 / 1.09, abs=0.02)
