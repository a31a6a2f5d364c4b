"""Learn a model of instances by tuning a bundled one: its shift network, and then the networks of its regions."""

import math
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from modeseek.config import Model
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import Facts
from modeseek.core.predictors import Appearance, ConvolutionalNetwork, InstancePredictor, PixelNetworks
from modeseek.engine.predict import sizes
from modeseek.engine.predict.convolutions import SHIFT_NETWORK, run_network
from modeseek.engine.predict.shifts import mixed
from modeseek.engine.values.scale import unscaled
from modeseek.flow.progress import Progress
from modeseek.learning import regions
from modeseek.learning.descent import Descent, Schedule, with_numpy, with_torch
from modeseek.learning.examples import Example
from modeseek.learning.lighting import relit, troubled
from modeseek.learning.targets import shift_batch
from modeseek.learning.variants import Variant, diameters_of, drawing_weights, median_diameter, part_of, shrunk_to

_RATE = 0.006
_STEP_SIDE = 64
_VARIANTS_A_STEP = 4
_SCENE_SIDE = 160
_ROWS_A_SCENE = 1500
_ZOOM_SPREAD = 1.25
# Nuclei keep meeting empty wells, flecks and borders, or the network would forget those.
_TROUBLED_SHARE = 0.3
# A network takes the examples' objects for nuclei if its loss is under this share of that of finding nothing.
_FAMILIAR = 0.45
# The size network is kept if, for this share of the examples, it errs by less than so many octaves.
_SIZES_KNOWN = 0.75
_MOST_SIZE_ERROR = 0.5
_MOST_PROBED = 12
# Up to this share of objects with a hole, the holes count as slips of the brush.
_MOST_WITH_HOLES = 0.1


class TuningEffort(NamedTuple):
    """How much is fitted. The model goes on from the trial model, so the trial takes most of the steps."""

    trial_steps: int = 200
    final_steps: int = 90
    trial_scenes: int = 20
    final_scenes: int = 70
    may_use_torch: bool = False

    def times(self, factor: float) -> Self:
        """Past the usual effort, PyTorch is worth its start. Scenes are held in memory, so they grow more slowly."""
        return self._replace(
            trial_steps=math.ceil(self.trial_steps * factor),
            final_steps=math.ceil(self.final_steps * factor),
            trial_scenes=math.ceil(self.trial_scenes * math.sqrt(factor)),
            final_scenes=math.ceil(self.final_scenes * math.sqrt(factor)),
            may_use_torch=factor > 1,
        )

    @property
    def n_units(self) -> int:
        """For the progress bar. A scene with its share of the fitting takes about as long as a step."""
        return self.trial_steps + self.final_steps + self.trial_scenes + self.final_scenes


class Tuning:
    """Tunes one model further with each call of `fit`. It works in this process, since each step needs the last."""

    def __init__(self, examples: Sequence[Example], effort: TuningEffort, progress: Progress) -> None:
        self._progress = progress
        self._rng = np.random.default_rng(0)
        self._differentiate = with_torch if effort.may_use_torch and find_spec("torch") else with_numpy
        self._start, self._is_familiar = _best_start(examples, self._rng)
        self._descent = Descent.starting_at(_networks_of(self._start).shifts.layers)

    def fit(self, examples: Sequence[Example], n_steps: int, n_scenes: int, rate_share: float = 1) -> InstancePredictor:
        start = self._start
        # One thread, since the order of sums would otherwise depend on the machine.
        with threadpool_limits(1 if self._differentiate is with_numpy else None):
            variants = _Variants(examples, start, self._rng, _TROUBLED_SHARE * self._is_familiar)
            # Where the network knows the objects already, large steps would lose more than they gain.
            schedule = Schedule(n_steps, _RATE * rate_share * (0.25 if self._is_familiar else 1))
            self._descent.step = 0
            for _ in self._counted(n_steps):
                batch = shift_batch([variants.draw(_STEP_SIDE) for _ in range(_VARIANTS_A_STEP)])
                self._descent.advance(SHIFT_NETWORK, self._differentiate, batch, schedule)
            pixels = _networks_of(start).model_copy(update={"shifts": halved(self._descent.weights)})

            scenes = [regions.scene_of(variants.draw(_SCENE_SIDE), pixels, 1) for _ in self._counted(n_scenes)]
            n_seen = n_scenes * _ROWS_A_SCENE
            # The bundled networks have seen far more mistakes than a few examples show. For nuclei, they keep a say.
            kept_merging, kept_choice = (start.merging, start.choice) if self._is_familiar else (None, None)
            merging = regions.fit_merging(scenes, start.merging, n_seen, beside=kept_merging)
            choice, least_chance = regions.fit_choice(scenes, merging, n_seen, n_fits=1, beside=kept_choice)
        fitted = {"pixels": pixels, "merging": merging, "choice": choice, "least_chance": least_chance}
        return start.model_copy(update=fitted)

    def _counted(self, count: int) -> Iterator[None]:
        for _ in range(count):
            self._progress.check_cancelled()
            yield
            self._progress.completed += 1


def _networks_of(model: InstancePredictor) -> PixelNetworks:
    assert isinstance(model.pixels, PixelNetworks)  # the perceptrons of format 1 are never tuned
    return model.pixels


def halved(weights: dict[str, Array]) -> ConvolutionalNetwork:
    """Round to 16 bits, which halves the file and changes no score."""
    return ConvolutionalNetwork(layers={name: matrix.astype(np.float16) for name, matrix in weights.items()})


class _Variants:
    """Draws variants of the examples at about the size at which a model will see them."""

    def __init__(
        self, examples: Sequence[Example], model: InstancePredictor, rng: np.random.Generator, troubled_share: float = 0
    ) -> None:
        self._rng = rng
        self._troubled_share = troubled_share
        self._seen_diameter = model.seen_diameter
        self._sources = [shrunk_to(_as_variant(each, model), _ZOOM_SPREAD * model.seen_diameter) for each in examples]
        weights = drawing_weights(self._sources)
        self._shares = weights / weights.sum()

    def draw(self, side: int) -> Variant:
        rng = self._rng
        source = self._sources[rng.choice(len(self._sources), p=self._shares)]
        diameter = source.diameter * sizes.zoom_towards(self._seen_diameter, source.diameter)
        variant = part_of(source, diameter * _ZOOM_SPREAD ** rng.uniform(-1, 1), side, rng)
        return troubled(variant, rng) if rng.random() < self._troubled_share else relit(variant, rng)


def _as_variant(example: Example, model: InstancePredictor) -> Variant:
    networks = _networks_of(model)
    picture = example.picture
    values = mixed(unscaled(example.scale, picture.values, picture.valid), model.projection)
    values = values / max(float(np.abs(values).max()), 1e-30)
    if networks.sizes and example.truth.any():
        diameter = example.diameter
    else:
        diameter = sizes.choose_sight(model, [], picture.facts).diameter
    return Variant(values, picture.valid, example.truth, example.known, networks.appearance, diameter)


def _best_start(examples: Sequence[Example], rng: np.random.Generator) -> tuple[InstancePredictor, bool]:
    """Choose the way of showing the examples to the bundled network in which it errs least.

    Also tell whether it then knows their objects already.
    """
    labelled = [example for example in examples if example.truth.any()]
    tried = labelled[:: math.ceil(len(labelled) / _MOST_PROBED)]
    diameter = median_diameter(each.truth for each in labelled)
    of_objects = {"diameter": diameter, "is_solid": are_solid([each.truth for each in tried])}
    seed = rng.integers(2**32)
    micrometres = _micrometres(labelled)
    starts = []
    for projection, appearance in _ways_to_show(examples):
        bundled = Model.load("nuclei-stained" if appearance == "stained" else "nuclei-fluorescent").predictor
        assert isinstance(bundled, InstancePredictor)
        pixels = _networks_of(bundled).model_copy(update={"appearance": appearance, "micrometres": micrometres})
        starts.append(bundled.model_copy(update={**of_objects, "projection": projection, "pixels": pixels}))
    errors = [_error_of(start, tried, np.random.default_rng(seed)) for start in starts]
    start = starts[int(np.argmin(errors))]
    pixels = _networks_of(start)
    is_familiar = min(errors) < _FAMILIAR and pixels.appearance != "other"
    if not (is_familiar and _knows_their_sizes(start, tried)):
        start = start.model_copy(update={"pixels": pixels.model_copy(update={"sizes": None})})
    return start, is_familiar


def _ways_to_show(examples: Sequence[Example]) -> list[tuple[Array, Appearance]]:
    n_channels = len(examples[0].scale.channels)
    as_they_are = np.eye(n_channels, n_channels + 1, dtype=np.float32)
    is_color = examples[0].scale.kind == "color"
    mix = as_they_are if is_color or n_channels == 1 else _telling_mix(examples)
    ways: list[tuple[Array, Appearance]] = [(mix, "bright"), (-mix, "bright"), (mix, "other"), (-mix, "other")]
    return [*ways, (as_they_are, "stained")] if is_color else ways


def _telling_mix(examples: Sequence[Example]) -> Array:
    """Mix any channels into three, whose mean best tells objects from background. They differ by what varies most."""
    step = max(1, sum(example.truth.size for example in examples) // 400_000)
    planes = (
        unscaled(each.scale, each.picture.values, each.picture.valid)[:, each.known][:, ::step] for each in examples
    )
    values = np.hstack(list(planes)).astype(np.float64)
    is_object = np.concatenate([example.truth[example.known][::step] > 0 for example in examples])
    n_channels = len(values)
    # A channel that never varies gets no say.
    spreads = np.where(np.ptp(values, axis=1) > 0, values.std(axis=1), np.inf)
    values = (values - values.mean(axis=1, keepdims=True)) / spreads[:, np.newaxis]
    covariance = values @ values.T / values.shape[1]
    # The ridge keeps the first axis from a faint difference of colour that another specimen would not have.
    towards_objects = values[:, is_object].sum(axis=1)
    first = np.linalg.solve(covariance + 0.1 * n_channels * np.eye(n_channels), towards_objects)
    first = first / np.linalg.norm(first) if first.any() else np.full(n_channels, n_channels**-0.5)
    beside = np.eye(n_channels) - np.outer(first, first)
    second, third = np.linalg.eigh(beside @ covariance @ beside).eigenvectors.T[::-1][:2] @ beside
    axes = first + 0.5 * np.array([second + third, -2 * third, third - second])
    return np.column_stack([axes * (min(spreads.min(), 1) / spreads), np.zeros(3)]).astype(np.float32)


def _error_of(model: InstancePredictor, examples: Sequence[Example], rng: np.random.Generator) -> float:
    """Give the shift network's loss, as a share of that of finding nothing."""
    variants = _Variants(examples, model, rng)
    batch = shift_batch([variants.draw(2 * _STEP_SIDE) for _ in range(8)])
    inputs = np.ascontiguousarray(np.moveaxis(batch.planes, -1, 1))
    outputs = np.stack([run_network(SHIFT_NETWORK, _networks_of(model).shifts, planes) for planes in inputs])
    outputs = np.moveaxis(outputs, 1, -1)
    nothing = np.broadcast_to(np.repeat([-20.0, -20.0, 0, 0], 4), outputs.shape)
    return batch.loss(outputs)[0] / max(batch.loss(nothing)[0], 1e-9)


def _knows_their_sizes(model: InstancePredictor, examples: Sequence[Example]) -> bool:
    errors = [abs(math.log2(_found_diameter(model, each) / each.diameter)) for each in examples]
    return bool(np.mean(np.less(errors, _MOST_SIZE_ERROR)) >= _SIZES_KNOWN)


def _found_diameter(model: InstancePredictor, example: Example) -> float:
    variant = _as_variant(example, model)
    whole = Box.of(variant.valid.shape)
    votes = sizes.probe(variant.read, sizes.windows_over(whole, whole.shape), _networks_of(model))
    return sizes.choose_sight(model, [votes], Facts()).diameter


def _micrometres(examples: Sequence[Example]) -> float | None:
    """Give the objects' usual diameter, if every example has a pixel size."""
    pixels = [sizes.micrometres_a_pixel(example.picture.facts) for example in examples]
    diameters = [diameters_of(example.truth) * pixel for example, pixel in zip(examples, pixels, strict=True) if pixel]
    return float(np.median(np.concatenate(diameters))) if all(pixels) else None


def are_solid(truths: Sequence[Array]) -> bool:
    """Tell whether nearly all objects are without a hole of background."""
    has_hole = []
    for truth in truths:
        labels = np.unique(np.append(0, truth), return_inverse=True)[1][1:].reshape(truth.shape)
        for label, window in enumerate(ndimage.find_objects(labels), start=1):
            is_covered = ndimage.binary_fill_holes(labels[window] == label)
            has_hole.append((labels[window][is_covered] == 0).any())
    return bool(np.mean(has_hole) < _MOST_WITH_HOLES)
