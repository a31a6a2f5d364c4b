"""Fit a model of classes. Trial networks, judged on areas that they have not seen, tell how much context it takes."""

from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np

from modeseek.config import Config
from modeseek.config.model import HeldOutScore
from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box
from modeseek.core.predictors import ClassPredictor, Context, Network, PixelClasses
from modeseek.core.units import pixel_metres
from modeseek.engine.predict.classes import in_context, pixel_chances, square_side
from modeseek.engine.values.sample import ValueSample
from modeseek.learning.class_networks import AREA_POWER, Evidence, fit_to_patches, fit_to_pixels, sample_chances
from modeseek.learning.class_samples import (
    N_FOLDS,
    Points,
    at_pixel_size,
    draw_points,
    projection_for,
    sample_patches,
    sample_size,
    usual_values,
    within_budget,
)
from modeseek.learning.examples import Example, Workers

# The first is taken unless the held-out areas clearly favour another.
CONTEXTS = (
    Context(name="neighbours", own=1, near=2, sigma=1.5, patch=0),
    Context(name="pixel", own=1, near=0, sigma=1.5, patch=0),
    Context(name="neighbourhood", own=1, near=3, sigma=3, patch=0),
    Context(name="patch", own=0.3, near=0.3, sigma=1.5, patch=1),
    Context(name="surroundings", own=0, near=0, sigma=1.5, patch=1),
)
# A gain is clear from this many standard errors, which takes at least three areas.
_CLEAR_GAIN = 1.5
# Of the rows for patches, the share that a trial network gets, and that for pixels.
_TRIAL_ROWS = 0.15
_PIXEL_ROWS = 0.2


class ClassEffort(NamedTuple):
    """How much is fitted."""

    pixels: int = 32_000_000  # of the examples that are segmented
    rows: int = 150_000  # that each network for patches is fitted to
    networks: int = 3


class FittedClasses(NamedTuple):
    predictor: ClassPredictor
    score: HeldOutScore | None
    unscored: list[int]  # the classes that the score leaves out, since all their pixels had to be held out together


class _Trial(NamedTuple):
    """What was fitted without the points of one fold."""

    network: Network  # for pixels
    of_patches: Array  # (point of the fold, class): the chances of its patch


def fit_classes(
    examples: Sequence[Example],
    workers: Workers,
    config: Config,
    effort: ClassEffort,
    of_images: Sequence[ValueSample] = (),
) -> FittedClasses:
    """Fit to the pixels that are `known`, of which there must be one. `config` says how patches are made.

    `of_images` are samples of the whole images, so that the model knows the values far from all labels too.
    """
    metres = usual_pixel_size(examples)
    examples = within_budget([at_pixel_size(example, metres) for example in examples], effort.pixels)
    projection = projection_for(examples)
    classes, points = draw_points(examples, effort.rows)
    patches = sample_patches(examples, points, projection, sample_size(effort.rows, len(classes)), config, workers)
    evidence = Evidence(points, patches, len(classes), len(projection))

    context = CONTEXTS[0]
    score = None
    is_scored = _can_be_held_out(points)
    if is_scored.any():
        found = _held_out_classes(examples, evidence, is_scored, effort, workers)
        scored = points.taken(is_scored)
        choice = best_context(scored, found)
        context = CONTEXTS[choice]
        score = _score(scored, found[choice], len(classes))

    (network,) = workers("fitting classes", fit_to_pixels, [evidence], round(_PIXEL_ROWS * effort.rows))
    seeds = range(effort.networks if context.patch else 0)
    networks = workers("fitting classes", fit_to_patches, seeds, evidence, effort.rows) if seeds else []
    pixels = PixelClasses(
        network=network, context=context, usual=usual_values(examples, points, of_images), metres=metres
    )
    predictor = ClassPredictor(classes=classes, projection=projection, networks=networks, pixels=pixels)
    return FittedClasses(predictor, score, [classes[place] for place in np.unique(points.classes[~is_scored])])


def usual_pixel_size(examples: Sequence[Example]) -> float | None:
    """In metres, if all examples tell theirs."""
    sizes = [pixel_metres(example.picture.facts) for example in examples]
    return median_high(filter(None, sizes)) if all(sizes) else None


def _can_be_held_out(points: Points) -> Array:
    """Mark the points of the classes that lie in several folds. No network can get another's right unseen."""
    is_in_fold = np.zeros((points.classes.max() + 1, N_FOLDS), bool)
    is_in_fold[points.classes, points.folds] = True
    is_spread = is_in_fold.sum(axis=1) > 1
    return is_spread[points.classes] & (is_spread.sum() > 1)


def _held_out_classes(
    examples: Sequence[Example], evidence: Evidence, is_scored: Array, effort: ClassEffort, workers: Workers
) -> Array:
    """Give the class (context, scored point) that each gets from networks that were fitted without its fold."""
    points = evidence.points
    folds = np.unique(points.folds).tolist()
    trials = dict(zip(folds, workers("trying contexts", _try_without, folds, evidence, effort), strict=True))
    of_patches = np.zeros((points.folds.size, evidence.n_classes), np.float32)
    for fold, trial in trials.items():
        of_patches[points.folds == fold] = trial.of_patches

    chosen = [is_scored & (points.examples == number) for number in range(len(examples))]
    items = [(example, points.taken(own), of_patches[own]) for example, own in zip(examples, chosen, strict=True)]
    networks = {fold: trial.network for fold, trial in trials.items()}
    return np.hstack(workers("scoring", _classes_by_context, items, networks))


def _try_without(fold: int, evidence: Evidence, effort: ClassEffort) -> _Trial:
    is_held_out = evidence.points.folds == fold
    others = evidence.taken(~is_held_out)
    n_rows = round(_TRIAL_ROWS * effort.rows)
    chances = sample_chances(fit_to_patches(fold, others, n_rows), evidence.patches)
    of_patches = chances[:, evidence.patches.of_points[is_held_out]]
    return _Trial(fit_to_pixels(others, n_rows), of_patches.T.astype(np.float32))


def _classes_by_context(item: tuple[Example, Points, Array], networks: dict[int, Network]) -> Array:
    """Classify the points of one example as a run would, in the squares that have any."""
    example, points, of_patches = item
    sigmas = sorted({context.sigma for context in CONTEXTS})
    found = np.zeros((len(CONTEXTS), points.folds.size), int)
    for fold, network in networks.items():
        squares = Blocks(example.truth.shape, (square_side(network),) * 2)
        square_of = np.where(points.folds == fold, squares.holding(list(points.places.T)), -1)
        for square in np.unique(square_of[square_of >= 0]):
            chosen = np.flatnonzero(square_of == square)
            places = points.places[chosen]
            box = Box(tuple(places.min(axis=0).tolist()), tuple((places.max(axis=0) + 1).tolist()))
            views = pixel_chances(example.picture, example.scale, box, network, sigmas)
            own, *near = (chances[:, *(places - box.start).T] for chances in views)
            for row, context in zip(found, CONTEXTS, strict=True):
                chances = in_context(context, own, near[sigmas.index(context.sigma)], of_patches[chosen].T)
                row[chosen] = chances.argmax(axis=0)
    return found


def best_context(points: Points, found: Array) -> int:
    """Choose the row of `found` (context, point) that gains most on the first, among those that clearly gain.

    The pixels of one class in one area are right or wrong together, so each such piece is one piece of evidence.
    """
    is_right = (found == points.classes).astype(int)
    gains = (is_right - is_right[0]) * points.weights(AREA_POWER)
    piece_of = points.pieces()
    by_piece = np.array([np.bincount(piece_of, row) for row in gains])
    totals = by_piece.sum(axis=1)
    is_clear = totals > _CLEAR_GAIN * np.linalg.norm(by_piece, axis=1)
    return int(np.where(is_clear, totals, 0).argmax())


def _score(points: Points, found: Array, n_classes: int) -> HeldOutScore:
    n_true, n_found = (np.bincount(classes, points.pixels, n_classes) for classes in (points.classes, found))
    n_right = np.bincount(found, points.pixels * (found == points.classes), n_classes)
    ious = n_right[n_true > 0] / (n_true + n_found - n_right)[n_true > 0]
    of_some = f" (of only {ious.size} of the {n_classes} classes)" if ious.size < n_classes else ""
    return HeldOutScore(
        name="mean IoU",
        value=round(ious.mean(), 4),
        held_out=f"{np.unique(points.areas).size:,} labelled areas{of_some}",
        accuracy=round(n_right.sum() / n_true.sum(), 4),
    )
