"""The surface and the axes of regions of a volume."""

import itertools

import numpy as np
import pytest
from scipy import special
from scipy.spatial.transform import Rotation
from skimage.measure import regionprops

from modeseek.core.directions import directions
from modeseek.engine.measure.regions import shapes_in
from modeseek.results import windows
from modeseek.results.contents import RegionRows
from modeseek.results.regions.solids import AXES, solid_columns
from modeseek.results.regions.unions import measure_outlines

SPACINGS = [(1, 1, 1), (2, 0.8, 0.8), (1.5, 0.3, 0.3), (0.5, 1, 0.7)]


def rows_of(labels):
    labels = np.asarray(labels, np.uint32)
    return RegionRows(label=None, mean=None, std=None, extremes=None, **shapes_in(labels, labels.max())._asdict())


def ellipsoid(radii, spacing, seed=0):
    rng = np.random.default_rng(seed)
    reach = np.ceil(max(radii) / np.array(spacing)).astype(int) + 1
    places = np.moveaxis(np.mgrid[tuple(slice(-n, n + 1) for n in reach)], 0, -1) + rng.random(3)
    turned = (places * spacing) @ Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return np.linalg.norm(turned / radii, axis=-1) < 1


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize(("radii", "error"), [((8, 8, 8), 0.02), ((12, 8, 6), 0.04)])
def test_the_surface_and_axes_are_those_of_the_ellipsoid(radii, error, spacing):
    columns = solid_columns(rows_of(ellipsoid(radii, spacing)), spacing)
    surface = 4 * np.pi * np.prod(radii) * special.elliprg(*1 / np.square(radii))
    assert columns["surface"].item() == pytest.approx(surface, rel=error)
    assert [columns[name].item() / 2 for name in AXES] == pytest.approx(radii, rel=0.02)


@pytest.mark.parametrize("spacing", [*SPACINGS, (1e4, 1, 1), (1e-9, 1e-7, 1e-7)])
def test_the_surface_weighs_each_direction_by_those_nearest_to_it(spacing):
    """The weights are counted here on random directions, so they agree only to a percent."""
    mask = np.pad(ellipsoid((7, 4, 2), (1, 1, 1)), 1)
    steps = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
    lengths = np.linalg.norm(steps * spacing, axis=1)
    drawn = np.random.default_rng(0).normal(size=(50_000, 3))
    shares = np.bincount(np.argmax(drawn @ (steps * spacing).T / lengths, axis=1), minlength=26) / len(drawn)
    crossings = [np.count_nonzero(mask != np.roll(mask, step, (0, 1, 2))) for step in steps]
    expected = 2 * np.sum(shares * crossings * np.prod(spacing) / lengths)
    assert solid_columns(rows_of(mask), spacing)["surface"].item() / expected == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 5), (1, 4, 6), (3, 3, 3), (7, 1, 2)])
def test_points_lines_and_sheets_have_the_axes_of_scikit_image(shape):
    labels = np.pad(np.ones(shape, np.uint32), 2)
    columns = solid_columns(rows_of(labels))
    assert columns["axis_major_length"].item() == pytest.approx(regionprops(labels)[0].axis_major_length)
    expected = sorted((np.sqrt(20 * (side**2 - 1) / 12) for side in shape), reverse=True)
    assert [columns[name].item() for name in AXES] == pytest.approx(expected)


def test_outlines_by_blocks_are_those_of_the_engine(monkeypatch):
    monkeypatch.setattr(windows, "_BLOCK_OF_VOLUMES", 4)
    labels = np.random.default_rng(0).integers(0, 4, (5, 4, 6), np.uint32).repeat(2, axis=2).repeat(3, axis=1)
    rows = rows_of(labels)
    perimeter, moments = measure_outlines(labels.__getitem__, labels.shape, rows.bbox)
    assert moments.shape == (3, 6 + len(directions(3)))
    np.testing.assert_array_equal(perimeter, rows.perimeter)
    np.testing.assert_array_equal(moments, rows.moments)
