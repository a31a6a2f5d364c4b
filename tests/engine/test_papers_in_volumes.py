"""The papers' methods on volumes, against the same references as on planes."""

import numpy as np
import pytest

import modeseek
from helpers import mosaic
from reference import megret
from reference.megret import adjusted_rand_index

# Just above each scale, so that rounding cannot put a cut below it.
SCALES = 0.1 * 1.2 ** np.arange(8) * 1.001


def segmented(volume, spacing, mask=None, **settings):
    described = {"axes": "zyxc", "volumes": True, "spacing": list(spacing)}
    return modeseek.segment(volume, {"input": described, **settings}, mask)


# The kernel is float32, so a path that stops beside a saddle can end elsewhere: hence 0.99, not 1.
@pytest.mark.parametrize(
    ("spacing", "precision", "least"),
    [((1, 1, 1), "literal", 0.99), ((2.5, 1.5, 1), "literal", 0.99), ((2.5, 1, 1), "balanced", 0.85)],
)
def test_the_scale_tree_agrees_with_the_reference(spacing, precision, least):
    volume = mosaic(1, (6, 11, 13))
    settings = {"precision": precision, "first_scale": 0.1, "scale_step": 1.2, "fixed_scale": 0.15}
    result = segmented(volume, np.multiply(spacing, 0.4), levels=["modes", "fixed", "grouped"], scale_tree=settings)
    points = megret.points_of(volume, spacing=spacing)
    cuts = megret.scale_space(points, 0.1, 1.2, SCALES.size)
    tree = result.trees["scale"]
    assert np.mean([adjusted_rand_index(tree.cut(h), cut) for h, cut in zip(SCALES, cuts, strict=True)]) > least
    assert adjusted_rand_index(result.level("fixed"), megret.fixed_scale(points, 0.15)[0]) > least
    assert adjusted_rand_index(result.level("grouped"), megret.grouped(points, 0.15)) > least
