"""What the convolutional networks should give for a variant, and the loss by which they are told so."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.special import expit, log_softmax

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel
from modeseek.engine.predict.contrast import contrast_planes
from modeseek.engine.predict.convolutions import (
    INVERTED,
    IS_OBJECT,
    IS_OUTLINE,
    N_OUTPUTS,
    NOTHING,
    SHIFT_NETWORK,
    SHIFT_X,
    SHIFT_Y,
    SIZE_NETWORK,
    SIZES,
    Architecture,
)
from modeseek.learning.descent import TrainingBatch
from modeseek.learning.variants import Variant

_OUTPUT_WEIGHTS = np.array([1, 0.5, 2, 2], np.float32)
# A small object counts as much as a large one, so the pixels of one under this area count for more.
_USUAL_AREA = 180
# Objects that are taken for one are the commonest error, so pixels that have two within this window count for more.
_CONTACT_WINDOW = 5
_CONTACT_WEIGHT = 2.5
_SIZE_SQUARE = 16
# Examples' diameters are medians of few objects, so neighbouring sizes are nearly as right. This is in octaves.
_SIZE_SPREAD = 0.2


def shift_batch(variants: Sequence[Variant]) -> TrainingBatch:
    targets = np.stack([_by_fours(true_outputs(variant.truth)) for variant in variants])
    weights = np.stack([_by_fours(_weights(variant)) for variant in variants])
    return TrainingBatch(_planes(variants, SHIFT_NETWORK), partial(_shift_loss, targets, weights))


def size_batch(variants: Sequence[Variant], are_inverted: Sequence[bool]) -> TrainingBatch:
    targets = np.stack([_true_sizes(*each) for each in zip(variants, are_inverted, strict=True)])
    return TrainingBatch(_planes(variants, SIZE_NETWORK), partial(_size_loss, targets))


def true_outputs(truth: Array) -> Array:
    """Give what the shift network should say (output, y, x) of objects that are connected and numbered from 1."""
    outputs = np.zeros((N_OUTPUTS, *truth.shape), np.float32)
    outputs[IS_OBJECT] = truth > 0
    around = np.pad(truth, 1, "edge")
    for neighbour in (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]):
        outputs[IS_OUTLINE][neighbour != truth] = 1
    labels = np.pad(truth.astype(np.uint32), 1)
    windows = {label: window for label, window in enumerate(ndimage.find_objects(labels), start=1) if window}
    boxes = [(label, y.start, x.start, y.stop, x.stop) for label, (y, x) in windows.items()]
    _point_to_centres(labels, np.array(boxes, np.int64).reshape(-1, 5), np.zeros(labels.shape), outputs)
    return outputs


@pixel_kernel
def _point_to_centres(labels: Array, boxes: Array, heat: Array, outputs: Array) -> None:
    """Let heat spread from each object's centre and leave through its outline, and take the unit gradient.

    That leads to the centre also around a bend (Stringer et al., 2021). `labels` have a border of 0 that `outputs`
    lack. `heat` is 0 but for the object in hand.
    """
    for index in range(len(boxes)):
        label, top, left, bottom, right = boxes[index]
        area = sum_y = sum_x = 0
        for y in range(top, bottom):
            for x in range(left, right):
                if labels[y, x] == label:
                    area += 1
                    sum_y += y
                    sum_x += x
        nearest = (np.inf, top, left)
        for y in range(top, bottom):
            for x in range(left, right):
                distance = (y - sum_y / area) ** 2 + (x - sum_x / area) ** 2
                if labels[y, x] == label and distance < nearest[0]:
                    nearest = (distance, y, x)
        # Sweeps that go in turn in all four directions carry the heat to every corner soon.
        for sweep in range(8 + 4 * int(np.sqrt(area) / 4)):
            for row in range(bottom - top):
                y = top + row if sweep & 1 else bottom - 1 - row
                for column in range(right - left):
                    x = left + column if sweep & 2 else right - 1 - column
                    if labels[y, x] == label:
                        sides = heat[y - 1, x] + heat[y + 1, x] + heat[y, x - 1] + heat[y, x + 1]
                        corners = heat[y - 1, x - 1] + heat[y - 1, x + 1] + heat[y + 1, x - 1] + heat[y + 1, x + 1]
                        heat[y, x] = (sides + corners) / 8 + (y == nearest[1] and x == nearest[2])
        for y in range(top, bottom):
            for x in range(left, right):
                dy = heat[y + 1, x] - heat[y - 1, x]
                dx = heat[y, x + 1] - heat[y, x - 1]
                if labels[y, x] == label and (dy or dx) and (y != nearest[1] or x != nearest[2]):
                    outputs[SHIFT_Y, y - 1, x - 1] = dy / np.hypot(dy, dx)
                    outputs[SHIFT_X, y - 1, x - 1] = dx / np.hypot(dy, dx)
        for y in range(top, bottom):
            for x in range(left, right):
                heat[y, x] = 0


def _weights(variant: Variant) -> Array:
    by_label = np.clip(np.sqrt(_USUAL_AREA / np.maximum(np.bincount(variant.truth.ravel()), 1)), 0.7, 2.5)
    by_label[0] = 1
    weights = by_label.astype(np.float32)[variant.truth] * (variant.known & variant.valid)
    highest = ndimage.maximum_filter(variant.truth, _CONTACT_WINDOW)
    lowest = ndimage.minimum_filter(np.where(variant.truth, variant.truth, highest.max()), _CONTACT_WINDOW)
    weights[lowest < highest] *= _CONTACT_WEIGHT
    return weights[np.newaxis]


def _by_fours(planes: Array) -> Array:
    """Arrange (plane, y, x) as the shift network gives them: (y / 2, x / 2, plane, 4)."""
    n_planes, height, width = planes.shape
    squares = planes.reshape(n_planes, height // 2, 2, width // 2, 2).transpose(1, 3, 0, 2, 4)
    return squares.reshape(height // 2, width // 2, n_planes, 4)


def _planes(variants: Sequence[Variant], architecture: Architecture) -> Array:
    planes = np.stack([contrast_planes(v.values, v.valid, v.appearance, architecture.cell) for v in variants])
    return np.ascontiguousarray(np.moveaxis(planes, 1, -1))


def _shift_loss(targets: Array, weights: Array, outputs: Array) -> tuple[float, Array]:
    """The gradient is that of cross-entropy for chances and of squares for shifts. The loss given is all squares."""
    errors = outputs.reshape(targets.shape).copy()
    errors[..., :SHIFT_Y, :] = expit(errors[..., :SHIFT_Y, :])
    errors -= targets
    slope = errors * (weights / weights.size) * _OUTPUT_WEIGHTS[:, np.newaxis]
    return float(np.vdot(slope, errors)), slope.reshape(outputs.shape)


def _true_sizes(variant: Variant, is_inverted: bool) -> Array:
    """Give the chances (y, x, kind) for the squares of the size network."""
    height, width = (side // _SIZE_SQUARE for side in variant.truth.shape)
    has_object = variant.truth.reshape(height, _SIZE_SQUARE, width, _SIZE_SQUARE).any(axis=(1, 3))
    of_objects = np.zeros(INVERTED + 1, np.float32)
    if is_inverted:
        of_objects[INVERTED] = 1
    else:
        of_objects[:NOTHING] = np.exp(log_softmax(-0.5 * (np.log2(SIZES / variant.diameter) / _SIZE_SPREAD) ** 2))
    return np.where(np.expand_dims(has_object, -1), of_objects, np.arange(INVERTED + 1) == NOTHING)


def _size_loss(targets: Array, outputs: Array) -> tuple[float, Array]:
    logarithms = log_softmax(outputs, axis=-1)
    n_squares = targets[..., 0].size
    return float(-(targets * logarithms).sum() / n_squares), (np.exp(logarithms) - targets) / n_squares
