"""Tracing against GDAL's, and simplifying without gaps."""

from collections import defaultdict

import numpy as np
import pytest
import shapely
from rasterio.features import shapes
from scipy import ndimage

from modeseek.export import polygons


def random_labels(seed, blur):
    """Unblurred, labels meet themselves at many corners, and have many pieces and holes."""
    fields = np.random.default_rng(seed).normal(size=(2 + seed, 30, 41))
    return ndimage.gaussian_filter(fields, (0, blur, blur)).argmax(axis=0).astype(np.uint32)


def traced(labels, simplify=0):
    boxes = {label: box for label, box in enumerate(ndimage.find_objects(labels), start=1) if box}
    sides = np.array([[rows.start, columns.start, rows.stop, columns.stop] for rows, columns in boxes.values()])
    table = dict(zip(["top", "left", "bottom", "right"], sides.T, strict=True)) | {"label": np.array(list(boxes))}
    found = list(polygons.trace(labels.__getitem__, labels.shape, table, simplify))
    pairs = [pair for each in found for pair in zip(each.labels.tolist(), each.shapes(), strict=True)]
    assert sorted(label for label, _ in pairs) == list(boxes)
    return dict(pairs)


@pytest.mark.parametrize("block", [16, 2048])
@pytest.mark.parametrize("blur", [0, 2])
@pytest.mark.parametrize("seed", range(4))
def test_outlines_are_those_of_gdal(seed, blur, block, monkeypatch):
    monkeypatch.setattr(polygons, "BLOCK", block)
    labels = random_labels(seed, blur)
    expected = defaultdict(list)
    for geometry, label in shapes(labels.astype(np.int32), connectivity=4):
        expected[label].append(shapely.geometry.shape(geometry))
    for label, shape in traced(labels).items():
        assert shape.is_valid and len(shape.geoms) == len(expected[label])
        assert shape.equals(shapely.MultiPolygon(expected[label]))


@pytest.mark.parametrize("block", [16, 2048])
@pytest.mark.parametrize(("blur", "tolerance"), [(0, 1), (1, 20), (3, 2)])
@pytest.mark.parametrize("seed", range(4))
def test_simplified_neighbours_still_fit(seed, blur, tolerance, block, monkeypatch):
    monkeypatch.setattr(polygons, "BLOCK", block)
    labels = random_labels(seed, blur) + 1
    exact = list(traced(labels).values())
    simple = list(traced(labels, tolerance).values())
    assert shapely.is_valid(simple).all() and shapely.coverage_is_valid(simple)
    assert shapely.area(simple).sum() == labels.size and shapely.union_all(simple).equals(shapely.box(0, 0, 41, 30))
    assert shapely.get_num_coordinates(simple).sum() < shapely.get_num_coordinates(exact).sum()


def test_an_object_on_a_background_is_simplified_too():
    y, x = np.indices((50, 50))
    disc = ((y - 25) ** 2 + (x - 25) ** 2 < 400).astype(np.uint32)
    shape = traced(disc, 2)[1]
    assert shapely.get_num_coordinates(shape) < 30 and shape.area == pytest.approx(disc.sum(), rel=0.05)
