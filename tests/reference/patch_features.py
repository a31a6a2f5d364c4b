"""What a model of classes computes of patches, slowly and by the definitions."""

import math

import numpy as np
from scipy import ndimage

_MARGIN = 8  # the longest step of a difference


def smoothed(plane, valid, sigma):
    """The Gaussian mean of the valid pixels, over the image and a margin. At sigma 0, only no-data is filled in."""
    if sigma == 0:
        return np.where(np.pad(valid, _MARGIN), np.pad(plane, _MARGIN), smoothed(plane, valid, 1))

    def blurred(values):
        padded = np.pad(values.astype(float), _MARGIN)
        return ndimage.gaussian_filter(padded, sigma, mode="constant", radius=math.ceil(2.5 * sigma))

    return blurred(plane * valid) / np.maximum(blurred(valid), 1e-30)


def _nine_around(padded, y, x, sigma):
    offsets = _MARGIN + max(sigma, 1) * np.array([-1, 0, 1])
    return padded[np.ix_(y + offsets, x + offsets)]


def _gradient(nine):
    return complex(nine[1, 2] - nine[1, 0], nine[2, 1] - nine[0, 1])


def _texture(nine):
    slope, angle = abs(_gradient(nine)), np.angle(_gradient(nine))
    dyy, dxx = nine[:, 1] @ [1, -2, 1], nine[1] @ [1, -2, 1]
    dxy = (nine[0, 0] + nine[2, 2] - nine[0, 2] - nine[2, 0]) / 4
    low, high = np.linalg.eigvalsh([[dyy, dxy], [dxy, dxx]])
    axes = [slope * wave(turns * angle) for turns in (2, 4) for wave in (math.cos, math.sin)]
    return [slope, low + high, high - low, *axes, dxx - dyy, 2 * dxy]


def patch_sums(planes, labels):
    valid = labels > 0
    greys = [(sigma, smoothed(planes[0], valid, sigma)) for sigma in (0, 1, 2, 4, 8)]
    colors = [(sigma, smoothed(plane, valid, sigma)) for plane in planes[1:3] for sigma in (1, 4)]
    rows = {}
    for y, x in np.argwhere(valid):
        row = [1, y, x]
        row += [term for sigma, grey in greys for term in _texture(_nine_around(grey, y, x, sigma))]
        row += [value**power for value in planes[:, y, x] for power in (1, 2)]
        row += [abs(_gradient(_nine_around(color, y, x, sigma))) for sigma, color in colors]
        rows.setdefault(labels[y, x], []).append(row)
    return np.array([np.sum(rows[label], axis=0) for label in sorted(rows)])


def border_lengths(labels):
    """The symmetric matrix of the number of pairs of 4-neighbours between two patches."""
    lengths = np.zeros((labels.max() + 1,) * 2)
    for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        np.add.at(lengths, (one, other), one != other)
    return (lengths + lengths.T)[1:, 1:]


def surroundings(means, labels, n_steps):
    weights = border_lengths(labels) + np.diag(np.bincount(labels.ravel())[1:] / 4)
    return np.linalg.matrix_power(weights / weights.sum(axis=1, keepdims=True), n_steps) @ means


def shape(region, regions, labels, plane):
    """Of one region of a label image that joins patches: its four sizes, and how it differs from its neighbours."""
    inside = regions == region
    lengths = border_lengths(regions)[region - 1]
    means = ndimage.mean(plane, regions, np.arange(1, regions.max() + 1))
    patches = np.unique(labels[inside])
    areas = np.bincount(labels.ravel())[patches]
    centres = np.array([np.argwhere(labels == patch).mean(axis=0) for patch in patches])
    offsets = centres - np.average(centres, axis=0, weights=areas)
    covariance = (offsets.T * areas) @ offsets / areas.sum() + np.eye(2) * (areas @ areas) / areas.sum() / (4 * np.pi)
    across, along = np.linalg.eigvalsh(covariance)
    outline = lengths.sum() + 1
    sizes = np.log([inside.sum(), inside.sum() / outline, along, across])
    return [*sizes, lengths @ (means[region - 1] - means) / outline]
