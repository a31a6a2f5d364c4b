"""What a model of classes is fitted to and judged on: a sample of the labelled pixels, and one of the patches."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.predictors import UsualValues
from modeseek.engine.predict.classes import nearest_pixels, resized, zoom_for
from modeseek.engine.predict.patch_classes import patches_in, voting_cuts
from modeseek.engine.predict.patch_features import AREA, Described
from modeseek.engine.structures.grouping import number_by_first
from modeseek.engine.values.sample import ValueSample
from modeseek.engine.values.scale import apply_scale, log_values, sampled_log_values
from modeseek.evaluation.masks import areas_of
from modeseek.learning.examples import Example, Workers

N_FOLDS = 5
# A class counts in proportion to this power of its pixels. 1 would serve accuracy, and 0 each class's recall.
CLASS_POWER = 0.6
# A labelled area that has more than this share of some class cannot be held out whole. It is cut into this many
# blocks along each axis, but none that are narrower than this.
_LARGEST_SHARE = 1 / 3
_BLOCKS_AN_AXIS = 4
_NARROWEST_BLOCK = 16
# A sample gets a chance for each class, so with very many classes it is smaller.
_MOST_CHANCES = 10_000_000
_PIXELS_FOR_USUAL = 50_000
_LEAST_VARIANCE = 1e-4  # of the logarithms
_LEAST_ODD_DISTANCE = 6  # in deviations
_MOST_PLANES = 16
# Of each class in each example, so many pixels at most choose the planes.
_PIXELS_FOR_PLANES = 200


class Points(NamedTuple):
    """Labelled pixels, in the order of their examples. Of a common class, only some are here."""

    examples: Array
    places: Array  # (point, 2): y and x
    features: Array  # (point, channel): what the network for pixels takes
    classes: Array  # places among the model's classes
    pixels: Array  # how many labelled pixels each stands for
    areas: Array  # the polygon, scribble, point or block that each lies in, numbered from 0
    folds: Array  # an area is held out whole, with the others of its fold

    def taken(self, chosen: Array) -> Self:
        return type(self)(*(column[chosen] for column in self))

    def pieces(self) -> Array:
        """Number the points from 0 by their area and their class."""
        return np.unique(self.areas * (self.classes.max() + 1) + self.classes, return_inverse=True)[1]

    def weights(self, area_power: float) -> Array:
        """Give each point's say, of 1 in all. Within a class, an area counts by this power of its pixels."""
        piece_of = self.pieces()
        by_area = self.pixels * np.bincount(piece_of, self.pixels)[piece_of] ** (area_power - 1)
        weights = by_area * np.bincount(self.classes, by_area)[self.classes] ** (CLASS_POWER - 1)
        return weights / weights.sum()


class PatchSample(NamedTuple):
    """The patches that hold the points, and a random choice of the others."""

    of_points: Array  # the patch of each point
    features: Array  # (patch, feature)
    pixels: Array  # how many pixels each stands for: its own, over its chance of being chosen
    has_label: Array
    examples: Array
    cuts: Array  # (patch, cut): its regions in the `voting_cuts`, numbered from 0 through all examples


def at_pixel_size(example: Example, metres: float | None) -> Example:
    """Resample an example. Unlike the nearest pixel alone, this loses no point and no thin line of its truth."""
    zoom = zoom_for(example.picture.facts, metres)
    if zoom == 1:
        return example
    picture = resized(example.picture, zoom)
    nearest = nearest_pixels(picture.valid.shape, 1 / zoom, example.truth.shape)
    truth, known = example.truth[nearest], example.known[nearest]
    if zoom < 1:
        y, x = np.nonzero(example.known)
        new_y, new_x = (y * zoom).astype(int), (x * zoom).astype(int)
        is_lost = ~known[new_y, new_x]
        truth[new_y[is_lost], new_x[is_lost]] = example.truth[y[is_lost], x[is_lost]]
        known[new_y, new_x] = True
    return Example(picture, example.scale, truth, known & picture.valid)


def _pixels_by_class(example: Example) -> Counter[int]:
    return areas_of(example.truth[example.known])


def within_budget(examples: Sequence[Example], most_pixels: int) -> list[Example]:
    """Keep labelled examples of about `most_pixels` in all, evenly spread, and any other that brings a new class."""
    labelled = [example for example in examples if example.known.any()]
    share = most_pixels / sum(example.truth.size for example in labelled)
    kept = []
    seen: set[int] = set()
    room = 0.0
    for example in labelled:
        room += share * example.truth.size
        classes = _pixels_by_class(example).keys()
        if share >= 1 or room >= example.truth.size / 2 or not classes <= seen:
            kept.append(example)
            seen |= classes
            room -= example.truth.size
    return kept


def projection_for(examples: Sequence[Example]) -> Array:
    """Choose the planes: the mean of the channels, and then the mixes in which labelled pixels vary most beside it."""
    n_channels = len(examples[0].scale.channels)
    count = 0
    total = np.zeros(n_channels)
    products = np.zeros((n_channels, n_channels))
    for example in examples:
        values = _values_of_each_class(example)
        count += values.shape[1]
        total += values.sum(axis=1)
        products += np.einsum("ap,bp->ab", values, values)
    covariance = products / count - np.outer(total, total) / count**2

    brightness = np.full(n_channels, n_channels**-0.5)
    beside = np.linalg.svd(brightness[None]).Vh[1:]  # unit vectors at right angles to it
    by_variance = np.linalg.eigh(beside @ covariance @ beside.T).eigenvectors.T[::-1]
    others = by_variance[: _MOST_PLANES - 1] @ beside
    # The first plane then has the range 0..1.
    axes = np.vstack([brightness / np.sqrt(3), others])
    return np.column_stack([axes, np.zeros(len(axes))]).astype(np.float32)


def _values_of_each_class(example: Example) -> Array:
    """Give the scaled values (channel, pixel) of some pixels of each class, so that a rare class has a say."""
    places = np.flatnonzero(example.known)
    classes = example.truth.ravel()[places]
    by_class = [places[classes == number] for number in np.unique(classes)]
    chosen = np.concatenate([own[:: own.size // _PIXELS_FOR_PLANES + 1] for own in by_class])
    y, x = np.unravel_index(chosen, example.truth.shape)
    values = np.ascontiguousarray(example.picture.values[:, None, y, x])
    return apply_scale(example.scale, values, np.ones((1, chosen.size), bool))[:, 0].astype(np.float64)


def usual_values(examples: Sequence[Example], points: Points, of_images: Sequence[ValueSample]) -> UsualValues:
    """Describe all pixels of the examples, labelled or not, and of the whole images that they may be crops of."""
    step = math.isqrt(sum(example.truth.size for example in examples) // _PIXELS_FOR_USUAL) + 1
    parts = [points.features[:1]]  # in case the even sample meets no valid pixel
    for picture, scale, *_ in examples:
        valid = picture.valid[::step, ::step]
        parts.append(log_values(scale, picture.values[:, ::step, ::step], valid).T[valid.ravel()])
    step = sum(sample.valid.size for sample in of_images) // _PIXELS_FOR_USUAL + 1
    parts += [sampled_log_values(examples[0].scale, sample, step).T for sample in of_images]
    pixels = np.concatenate(parts, dtype=np.float64)
    mean = pixels.mean(axis=0)
    with threadpool_limits(1):  # or the order of sums would depend on the machine
        covariance = (pixels - mean).T @ (pixels - mean) / len(pixels) + _LEAST_VARIANCE * np.eye(mean.size)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        distances = np.linalg.norm((pixels - mean) @ whitening.T, axis=1)
        whitening /= max(np.quantile(distances, 0.99), _LEAST_ODD_DISTANCE)
        of_classes = [points.features[points.classes == place].mean(axis=0) for place in np.unique(points.classes)]
        return UsualValues(whitening=whitening, centres=np.vstack([mean, *of_classes]) @ whitening.T)


def sample_size(wanted: int, n_classes: int) -> int:
    return min(wanted, _MOST_CHANCES // n_classes)


def draw_points(examples: Sequence[Example], n_points: int) -> tuple[list[int], Points]:
    """List the classes, and draw about so many labelled pixels, or all where there are fewer."""
    counts = [_pixels_by_class(example) for example in examples]
    totals = sum(counts, Counter[int]())
    classes = sorted(totals)
    n_points = sample_size(n_points, len(classes))
    all_weight = sum(total**CLASS_POWER for total in totals.values())
    shares = {number: min(n_points * total ** (CLASS_POWER - 1) / all_weight, 1) for number, total in totals.items()}

    rng = np.random.default_rng(0)
    parts = []
    n_areas = 0
    # Several dates of one scene have the same truth. They share its areas, so that a place is held out of all.
    first_areas: dict[int, int] = {}
    for place, (example, own) in enumerate(zip(examples, counts, strict=True)):
        labelled = np.flatnonzero(example.known)
        in_order = labelled[np.argsort(example.truth.ravel()[labelled], kind="stable")]
        by_class = np.split(in_order, np.cumsum(list(own.values()))[:-1])
        area_of = _areas_in(example, totals)
        first_area = first_areas.setdefault(zlib.crc32(np.ascontiguousarray(example.truth).data), n_areas)
        for number, pixels in zip(own, by_class, strict=True):
            chosen = rng.choice(pixels, math.ceil(shares[number] * pixels.size), replace=False)
            y, x = np.unravel_index(chosen, example.truth.shape)
            values = np.ascontiguousarray(example.picture.values[:, None, y, x])
            same = np.ones(chosen.size, int)
            parts.append(
                Points(
                    examples=same * place,
                    places=np.column_stack([y, x]),
                    features=log_values(example.scale, values, np.ones((1, chosen.size), bool)).T,
                    classes=same * classes.index(number),
                    pixels=same * pixels.size / chosen.size,
                    areas=first_area + area_of[y, x].astype(int),
                    folds=same * 0,
                )
            )
        n_areas += int(area_of.max())
    points = Points(*map(np.concatenate, zip(*parts, strict=True)))
    points = points._replace(areas=np.unique(points.areas, return_inverse=True)[1])
    return classes, points._replace(folds=_folds_of_areas(points)[points.areas])


def _areas_in(example: Example, totals: Counter[int]) -> Array:
    """Number the areas that are held out whole, from 1: labelled pixels that hang together, or blocks of those."""
    areas, n_areas = ndimage.label(example.known, np.ones((3, 3)))
    sizes = np.bincount(areas.ravel())
    for label, window in enumerate(ndimage.find_objects(areas), start=1):
        if sizes[label] < 2 * _NARROWEST_BLOCK:
            continue
        is_own = areas[window] == label
        counts = areas_of(example.truth[window][is_own])
        if all(count <= _LARGEST_SHARE * totals[number] for number, count in counts.items()):
            continue
        n_blocks = [min(max(length // _NARROWEST_BLOCK, 1), _BLOCKS_AN_AXIS) for length in is_own.shape]
        sides = [math.ceil(length / count) for length, count in zip(is_own.shape, n_blocks, strict=True)]
        for block in Box.of(is_own.shape).evenly(sides):
            n_areas += 1
            areas[window][block.window][is_own[block.window]] = n_areas
    return areas


def _folds_of_areas(points: Points) -> Array:
    """Share out each class's areas among the folds. In one example, neighbours stay together where they can.

    A model that has learned places would get an area right by its neighbour.
    """
    n_areas = points.areas.max() + 1
    rarity = np.argsort(np.argsort(np.bincount(points.classes, points.pixels)))
    rarest_class = np.full(n_areas, rarity.size)
    np.minimum.at(rarest_class, points.areas, rarity[points.classes])
    _, first_points = np.unique(points.areas, return_index=True)
    places = points.places[first_points]
    strata = rarest_class * (points.examples.max() + 1) + points.examples[first_points]

    folds = np.zeros(n_areas, int)
    n_runs = 0
    for stratum in np.unique(strata):
        areas = np.flatnonzero(strata == stratum)
        longer_axis = np.ptp(places[areas], axis=0).argmax()
        in_a_row = areas[np.argsort(places[areas, longer_axis], kind="stable")]
        for run in np.array_split(in_a_row, min(areas.size, N_FOLDS)):
            folds[run] = n_runs % N_FOLDS
            n_runs += 1
    return folds


def sample_patches(
    examples: Sequence[Example], points: Points, projection: Array, n_patches: int, config: Config, workers: Workers
) -> PatchSample:
    """Segment the examples. Of the patches that have no point, keep about `n_patches` at most."""
    sure_area = sum(np.count_nonzero(example.picture.valid) for example in examples) / n_patches
    items = [(number, example, points.places[points.examples == number]) for number, example in enumerate(examples)]
    parts = workers("describing patches", _sample_patches_of, items, projection, sure_area, config)
    n_before = 0
    n_regions_before = 0
    for place, part in enumerate(parts):
        parts[place] = part._replace(of_points=part.of_points + n_before, cuts=part.cuts + n_regions_before)
        n_before += len(part.features)
        n_regions_before += part.cuts.max(axis=0) + 1
    return PatchSample(*map(np.concatenate, zip(*parts, strict=True)))


def _sample_patches_of(
    item: tuple[int, Example, Array], projection: Array, sure_area: float, config: Config
) -> PatchSample:
    """A patch of `sure_area` is always kept, and a smaller one in proportion to its area."""
    number, example, places = item
    labels, patches = patches_in(example.picture, example.scale, projection, config)
    areas = patches.sums[:, AREA]
    of_points = labels[*places.T].astype(int) - 1
    chances = np.minimum(areas / sure_area, 1)
    chances[of_points] = 1
    kept = np.flatnonzero(np.random.default_rng(number).random(areas.size) < chances)
    has_label = np.bincount(labels[example.known] - 1, minlength=areas.size) > 0
    return PatchSample(
        of_points=kept.searchsorted(of_points),
        features=Described.of(patches).features(kept),
        pixels=areas[kept] / chances[kept],
        has_label=has_label[kept],
        examples=np.full(kept.size, number),
        cuts=np.column_stack([number_by_first(region_of[kept]) for region_of in voting_cuts(patches.tree)]),
    )
