"""What people use in place of a learned model: Otsu's threshold with a watershed, and a pixel classifier.

Each function takes the labelled (image, truth) pairs, and returns a function from an image to its labels.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np
from scipy import ndimage
from skimage.feature import multiscale_basic_features, peak_local_max
from skimage.filters import threshold_otsu
from skimage.segmentation import expand_labels, find_boundaries, watershed
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from modeseek.core.arrays import Array
from modeseek.evaluation.scores import count_objects, object_scores

Pairs = Sequence[tuple[Array, Array]]
Method = Callable[[Array], Array]
_TRAINING_PIXELS = 100_000
_FOREST_PIXELS = 20_000
_BACKGROUND, _INSIDE, _OUTLINE = 1, 2, 3


def otsu_watershed(pairs: Pairs) -> Method:
    """Choose the smoothing and the least distance between two objects that give the best F1."""
    brighter = [_grey(image)[truth > 0].mean() - _grey(image)[truth == 0].mean() for image, truth in pairs]
    sign = np.sign(np.median(brighter))
    least_area = _least_area(pairs)
    methods = [
        partial(_split_foreground, sign=sign, sigma=sigma, distance=distance, least_area=least_area)
        for sigma, distance in product([0.5, 1, 2], [4, 7, 10, 15])
    ]
    return max(methods, key=lambda method: object_scores(count_objects(method(i), truth) for i, truth in pairs).f1)


def pixel_classes(pairs: Pairs) -> Method:
    """Fit boosted trees to smoothed values, gradients and curvatures. 0 in a truth is unlabelled."""
    rows, classes = _labelled_rows(pairs, _TRAINING_PIXELS, _features)
    trees = HistGradientBoostingClassifier(max_iter=50, random_state=0).fit(rows, classes)
    return lambda image: trees.predict(_features(image)).reshape(image.shape[:2])


def forest_with_majority(pairs: Pairs) -> Method:
    """Fit a random forest to the values of pixels. Each pixel then takes the commonest class of the 5 x 5 around it."""
    rows, classes = _labelled_rows(pairs, _FOREST_PIXELS, _values)
    forest = RandomForestClassifier(random_state=0).fit(rows, classes)

    def method(image: Array) -> Array:
        # Many pixels of a photograph are equal, and each colour needs asking only once.
        pixels = _values(image)
        as_bytes = pixels.view(f"V{pixels[0].nbytes}").ravel()
        _, firsts, place_of = np.unique(as_bytes, return_index=True, return_inverse=True)
        found = forest.predict(pixels[firsts])[place_of].reshape(image.shape[:2])
        votes = [ndimage.uniform_filter((found == number) * 25.0, 5).round() for number in forest.classes_]
        return forest.classes_[np.argmax(votes, axis=0)]

    return method


def pixel_instances(pairs: Pairs) -> Method:
    """Classify pixels as background, inside or outline. Each connected inside is an object."""
    classify = pixel_classes([(_stretched(image), _three_classes(truth)) for image, truth in pairs])
    least_area = _least_area(pairs)

    def method(image: Array) -> Array:
        classes = classify(_stretched(image))
        insides, _ = ndimage.label(classes == _INSIDE)
        return _without_specks(expand_labels(insides, 2) * (classes != _BACKGROUND), least_area)

    return method


def _split_foreground(image: Array, sign: float, sigma: float, distance: int, least_area: float) -> Array:
    smoothed = ndimage.gaussian_filter(sign * _grey(image), sigma)
    foreground = smoothed > threshold_otsu(smoothed)
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(foreground), 1)
    peaks = peak_local_max(depth, min_distance=distance, threshold_abs=1, exclude_border=False)
    markers = np.zeros(depth.shape, np.int32)
    markers[*peaks.T] = np.arange(1, len(peaks) + 1)
    return _without_specks(watershed(-depth, markers, mask=foreground), least_area)


def _three_classes(truth: Array) -> Array:
    return np.select([truth == 0, find_boundaries(truth, mode="inner")], [_BACKGROUND, _OUTLINE], _INSIDE)


def _labelled_rows(pairs: Pairs, n_rows: int, rows_of: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Draw equally many labelled pixels from each pair, or all that it has. Give their rows and their classes."""
    rng = np.random.default_rng(0)
    rows, classes = [], []
    for image, truth in pairs:
        labelled = rng.permutation(np.flatnonzero(truth))[: n_rows // len(pairs)]
        rows.append(rows_of(image)[labelled])
        classes.append(truth.ravel()[labelled])
    return np.vstack(rows), np.concatenate(classes)


def _values(image: Array) -> Array:
    return np.ascontiguousarray(image).reshape(-1, image.shape[2])


def _features(image: Array) -> Array:
    channels_last = np.atleast_3d(image).astype(np.float32)
    features = multiscale_basic_features(channels_last, sigma_min=1, sigma_max=8, channel_axis=-1, workers=1)
    return features.reshape(-1, features.shape[-1])


def _least_area(pairs: Pairs) -> float:
    """The area under which a twentieth of the true objects lie."""
    areas = [np.unique(truth[truth > 0], return_counts=True)[1] for _, truth in pairs]
    return float(np.percentile(np.concatenate(areas), 5))


def _without_specks(labels: Array, least_area: float) -> Array:
    return labels * (np.bincount(labels.ravel()) >= least_area)[labels]


def _grey(image: Array) -> Array:
    return np.atleast_3d(image).mean(axis=2)


def _stretched(image: Array) -> Array:
    low, high = np.percentile(image, [1, 99.8])
    return (image - low) / max(high - low, 1)
