"""Fit a perceptron with scikit-learn, and give it as the plain data that the engine evaluates."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag
from threadpoolctl import threadpool_limits

from modeseek.core.arrays import Array
from modeseek.core.predictors import Network

# The learning rate falls in steps: each with its share of all the rows that are seen, and its size of batch.
_SCHEDULE = ((4e-3, 0.5, 256), (1.2e-3, 0.3, 512), (3e-4, 0.2, 1024))
_MOST_PASSES = 60
_NEVER = -1e4  # the output for a class that has no row


def fit_network(
    features: Array, targets: Array, hidden: Sequence[int], n_seen: int, penalty: float = 1e-4, seed: int = 0
) -> Network:
    """Fit the log-odds of `targets` (row, output), each 0 or 1, looking at about `n_seen` rows in all.

    `features` (row, feature) are standardised in place. The same rows give the same network.
    """
    if not len(features):  # as for merging, where no two leaves of the examples touch
        features = np.zeros((2, features.shape[1]), np.float32)
        targets = np.repeat([[False], [True]], targets.shape[1], axis=1)
    # With one column, scikit-learn would refuse targets that are all the same. With two it takes each by itself.
    n_outputs = targets.shape[1]
    columns = np.hstack([targets, targets]) if n_outputs == 1 else targets
    *layers, last = _fit_layers(features, columns, hidden, n_seen, penalty, seed)
    return Network(layers=[*layers, last[:n_outputs]])


def fit_softmax(
    features: Array, classes: Array, n_classes: int, hidden: Sequence[int], n_seen: int, penalty: float
) -> Network:
    """Do as `fit_network`, for rows that each have one class. The softmax of the outputs gives the chances."""
    *layers, last = _fit_layers(features, classes, hidden, n_seen, penalty, seed=0)
    present = np.unique(classes)
    of_all = np.zeros((n_classes, last.shape[1]), np.float32)
    of_all[np.setdiff1d(np.arange(n_classes), present), -1] = _NEVER
    # Of two classes, scikit-learn gives only the second an output, which is against 0 for the first.
    of_all[present[-len(last) :]] = last
    return Network(layers=[*layers, of_all])


def _fit_layers(
    features: Array, targets: Array, hidden: Sequence[int], n_seen: int, penalty: float, seed: int
) -> list[Array]:
    # Slow to import, and only the worker that fits needs it.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    features -= mean
    spread = np.sqrt(np.einsum("rf,rf->f", features, features, dtype=np.float64) / len(features)).astype(np.float32)
    spread[spread < 1e-4] = np.inf  # a feature that never varied gets no say
    features /= spread

    classifier = MLPClassifier(
        hidden, alpha=penalty, random_state=seed, warm_start=True, n_iter_no_change=_MOST_PASSES * 3
    )
    # One thread, since the order of sums would otherwise depend on the machine.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for rate, share, batch in _SCHEDULE:
            n_passes = int(np.clip(round(share * n_seen / len(features)), 1, _MOST_PASSES))
            size = min(batch, max(len(features) // 16, 1))
            classifier.set_params(learning_rate_init=rate, max_iter=n_passes, batch_size=size)
            classifier.fit(features, targets)

    layers = [np.column_stack([w.T, b]) for w, b in zip(classifier.coefs_, classifier.intercepts_, strict=True)]
    layers[0][:, :-1] /= spread
    layers[0][:, -1] -= layers[0][:, :-1] @ mean
    return layers


def averaged(networks: Sequence[Network]) -> Network:
    """Make one network whose log-odds are the mean of several networks' of one shape, by putting them side by side."""
    layers = []
    for depth, parts in enumerate(zip(*(network.layers for network in networks), strict=True)):
        weights = [part[:, :-1] for part in parts]
        constants = [part[:, -1] for part in parts]
        if depth == 0:
            layers.append(np.vstack(parts))
        elif depth < len(networks[0].layers) - 1:
            layers.append(np.column_stack([block_diag(*weights), np.concatenate(constants)]))
        else:
            layers.append(np.column_stack([*weights, sum(constants)]) / len(networks))
    return Network(layers=layers)
