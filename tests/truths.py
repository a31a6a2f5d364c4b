"""Shapes, and the means to write them as truths and to read those."""

import json

import numpy as np
import shapely

from modeseek.core.description import Facts
from modeseek.evaluation.truth import meaning_of, open_truth

SHAPE = (40, 50)
RING = shapely.Point(15.2, 14.3).buffer(11).difference(shapely.Point(15, 14).buffer(4))
TWO_PARTS = shapely.MultiPolygon([shapely.box(30, 2, 36, 9), shapely.Polygon([(30, 20), (48.3, 24), (33.1, 38.67)])])


def _balls():
    """Three balls in a volume whose slices are twice as far apart as its pixels, numbered in raster order."""
    z, y, x = np.indices((14, 48, 56))
    labels = np.zeros(z.shape, np.uint8)
    for number, (depth, row, column) in enumerate([(5, 11, 11), (6, 14, 36), (8, 36, 44)], start=1):
        labels[(2 * (z - depth)) ** 2 + (y - row) ** 2 + (x - column) ** 2 < 50] = number
    return labels


BALLS = _balls()


def read(path, task="instances", zero=None, box=None, *, image_id="a.tif", shape=SHAPE, facts=None):
    with open_truth(str(path), meaning_of([str(path)], task, zero), image_id, shape, facts or Facts()) as truth:
        return truth.read(box)


def covered(geometry):
    """The pixels whose centres lie in a shape."""
    y, x = np.indices(SHAPE) + 0.5
    return shapely.contains_xy(geometry, x, y)


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": shapely.geometry.mapping(geometry), "properties": properties}


def annotation(geometry, name=None):
    classification = {"classification": {"name": name, "color": [200, 0, 0]}} if name else {}
    return feature(geometry, objectType="annotation", **classification)


def write(path, features, encoding="utf-8", **members):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}), encoding=encoding)
    return path
