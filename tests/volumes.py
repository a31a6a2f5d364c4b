"""Scoring the objects of a volume."""

import numpy as np


def f1_of(found, truth):
    """Objects match if they overlap by more than half of their union."""
    shared = np.zeros((found.max() + 1, truth.max() + 1))
    np.add.at(shared, (found.ravel(), truth.ravel()), 1)
    unions = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    n_matched = np.count_nonzero(2 * shared[1:, 1:] > unions[1:, 1:])
    return 2 * n_matched / (np.count_nonzero(shared[1:].any(axis=1)) + np.count_nonzero(shared[:, 1:].any(axis=0)))
