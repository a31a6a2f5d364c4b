"""The compact form in which tiles pass on cues."""

import numpy as np
import pytest

from modeseek.engine.structures.packing import put_rows, sparse_rows


@pytest.mark.parametrize("width", [1, 64, 167])
@pytest.mark.parametrize(("chosen", "places"), [([], []), ([4, 0, 3], [1, 5, 2])])
def test_sparse_rows_come_back_to_the_bit(width, chosen, places):
    rows = np.random.default_rng(0).choice(np.array([0, 0, 0, -0.0, 1.5, np.nan], np.float32), (5, width))
    expected = np.ones((6, width), np.float32)
    expected[places] = rows[chosen]
    sparse = sparse_rows(rows, np.array(chosen, int))
    out = np.ones_like(expected)
    put_rows(out, np.array(places, int), sparse)
    assert out.tobytes() == expected.tobytes()
    assert sparse.values.size == np.count_nonzero(rows[chosen].view(np.uint32))
