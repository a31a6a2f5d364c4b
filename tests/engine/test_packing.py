"""The compact forms in which tiles pass on label images and cues."""

import numpy as np
import pytest

from modeseek.engine.structures.packing import pack_labels, put_rows, sparse_rows, unpack_labels


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (5, 64), (9, 65), (6, 200)])
@pytest.mark.parametrize("n_labels", [1, 2, 2**32])
def test_labels_come_back(shape, n_labels):
    labels = np.random.default_rng(0).integers(n_labels, size=shape, dtype=np.uint32)
    np.testing.assert_array_equal(unpack_labels(pack_labels(labels)), labels, strict=True)


def test_only_labels_unlike_both_neighbours_are_spelled_out():
    labels = np.array([[1, 1, 2, 2], [1, 1, 1, 2], [3, 3, 1, 4]], np.uint32)
    assert pack_labels(labels).spelled.tolist() == [1, 2, 3, 4]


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
