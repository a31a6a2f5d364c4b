"""The steps of `learn`, in order: pair, survey, read, try a model on held-out examples, and fit the one to keep."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from distributed import Client, KilledWorker

from modeseek.config import Config, Model, flatten
from modeseek.config.levels import Kind
from modeseek.config.model import BUNDLED, HeldOutScore, ModelContents, model_of
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.core.errors import ClusterError, SettingsError, some, suggest
from modeseek.core.locations import Place, locate, printable
from modeseek.core.predictors import ClassPredictor, InstancePredictor
from modeseek.engine.compiler.jit import is_compiled
from modeseek.engine.methods import methods_of_task
from modeseek.engine.predict.classes import zoom_for
from modeseek.engine.segment import segment
from modeseek.evaluation.scores import ObjectCounts, count_objects, mostly_known, object_scores
from modeseek.evaluation.truth import Meaning, Zero, check_choices, meaning_of, numbers_drawn
from modeseek.flow.cluster.checks import check_workers
from modeseek.flow.cluster.pool import Pool, connect
from modeseek.flow.progress import Progress
from modeseek.flow.steps import for_workers
from modeseek.learning.classes import ClassEffort, fit_classes, usual_pixel_size
from modeseek.learning.examples import (
    Example,
    LabelledImage,
    Pair,
    Workers,
    caseless_names,
    input_files,
    is_enough,
    labelled_images,
    pair_with_truths,
    shared_scale,
)
from modeseek.learning.instances import Tuning, TuningEffort
from modeseek.learning.variants import usual_diameters
from modeseek.sources.image_file import blaming

log = logging.getLogger("modeseek")
# For instances the workers only read, and for classes most of the fitting is one task. So more workers than these
# would mainly spend their time on starting.
_FEWEST_WORKERS = {Kind.INSTANCES: 1, Kind.CLASSES: 2}
_MOST_WORKERS = 8
_FILES_A_WORKER = 50
_MOST_EFFORT = 1000
# The model goes on from the trial model, so its steps are smaller.
_FINAL_RATE_SHARE = 0.35
# The patches and the merge tree that a model of classes works on. Where `objects` cuts that tree is of no account.
_FEATURE_SETTINGS = ("filter.", "merge_tree.link_distance", "merge_tree.min_size")
_HELD_OUT_SHARE = 0.2
_UNUSABLE = (
    "No usable pixel is labelled for these classes, so the model will never give them: %s. Their shapes lie off the "
    "images, on no-data, or between the centres of pixels. Draw them again."
)
_UNSCORED = "The held-out score leaves out these classes, since each is labelled in only one place: %s. Label more."
_Item = TypeVar("_Item")


class Lesson(NamedTuple):
    """What to learn."""

    task: Kind
    zero: Zero | None
    effort: TuningEffort | ClassEffort  # the one for the task


class _Split(NamedTuple):
    fitted: list[Example]
    held_out: list[Example]
    description: str


def lesson_of(task: str, zero: Zero | None, effort: float) -> Lesson:
    """Check what a user asks for. `effort` is a multiple of the usual one."""
    tasks = [Kind.INSTANCES.value, Kind.CLASSES.value]
    if task not in tasks:
        raise SettingsError(f"There is no task {task!r} to learn. {suggest(str(task), tasks)}")
    check_choices(task, zero)
    if not 0 < effort <= _MOST_EFFORT:
        raise SettingsError(
            f"The effort must be over 0 and at most {_MOST_EFFORT:,}, not {effort}. The usual one is 1."
        )
    if task == Kind.INSTANCES:
        return Lesson(Kind.INSTANCES, zero, TuningEffort().times(effort))
    if effort != 1:
        raise SettingsError("Only a model of instances gains from more effort. Leave the effort out.")
    return Lesson(Kind.CLASSES, zero, ClassEffort())


def learn_on_cluster(
    inputs: Place | Iterable[Place],
    truth: Place,
    lesson: Lesson,
    config: Config,
    client: Client | None,
    progress: Progress,
) -> Model:
    if config.input.volumes and lesson.task is Kind.CLASSES:
        raise SettingsError(
            "Classes are learned and found only in planes. Leave input.volumes out to take each slice as an image."
        )
    # The settings of a run will do, so the model that they name is of no account.
    config = for_workers(config.updated({"model": None, "object_diameter": None}))
    folder = locate(truth)
    progress.begin("finding images")
    files = input_files(inputs, folder, config.input)

    progress.begin("starting workers")
    n_workers = min(max(len(files) // _FILES_A_WORKER, _FEWEST_WORKERS[lesson.task]), _MOST_WORKERS)
    with connect(config.cluster, client, progress, n_workers) as pool:
        pool.wait_for_worker()
        workers = partial(_on_dask, pool)
        if not pool.is_local:
            check_workers(pool.client, inputs=[files[0].location])
        pairs = pair_with_truths(files, folder, config.input, workers)
        if not pool.is_local:
            check_workers(pool.client, inputs=[pairs[0].truth])
        elif not is_compiled():
            log.info("Compiling the engine. That takes a minute or two, and happens once.")
        return learn_from(pairs, lesson, config, workers, progress)


def _on_dask(pool: Pool, stage: str, function: Callable[..., Any], items: Sequence[Any], *args: Any) -> list[Any]:
    """`Workers` on a cluster."""
    pool.progress.begin(stage, len(items))
    results = {}
    for (place, _), result in pool.map(learn_step, enumerate(items), function, *args):
        if isinstance(result, KilledWorker):
            raise ClusterError(
                f"A worker died while {stage}, most likely for lack of memory or time. Give workers more, "
                "or convert large images and truths to tiled TIFF."
            )
        results[place] = result
        pool.progress.completed += 1
    return [results[place] for place in range(len(items))]


def learn_step(numbered: tuple[int, Any], function: Callable[..., Any], *args: Any) -> Any:
    return function(numbered[1], *args)


def learn_from(pairs: Sequence[Pair], lesson: Lesson, config: Config, workers: Workers, progress: Progress) -> Model:
    task, zero, effort = lesson
    # A truth of instances is read with 0 as background. Reading the examples then narrows down where that is sure.
    only_near = task is Kind.INSTANCES and zero == "unlabelled"
    meaning = meaning_of([pair.truth for pair in pairs], task, None if only_near else zero)
    images = labelled_images(pairs, meaning, config, workers, only_near=only_near)
    scale = shared_scale(images, task, config.values)
    by_image = [[example._replace(scale=scale or example.scale) for example in image.examples] for image in images]
    examples = list(chain(*by_image))
    model_with = partial(_model_with, examples, scale, meaning, config)

    if isinstance(effort, ClassEffort):
        _require_similar_pixels(images, usual_pixel_size(examples))
        samples = [image.sample for image in images]
        predictor, score, unscored = fit_classes(examples, workers, config, effort, samples)
        labelled = numbers_drawn(pair.truth for pair in pairs).union(*(image.classes for image in images))
        _warn_of_classes(sorted(labelled.union(meaning.class_names).difference(predictor.classes)), _UNUSABLE, meaning)
        _warn_of_classes(unscored if score else [], _UNSCORED, meaning)
        return model_with(predictor, score)

    score = None
    parts = _split(by_image, are_volumes=config.input.volumes)
    progress.begin("learning", effort.n_units)
    first_examples = parts.fitted if parts else examples
    tuning = Tuning(first_examples, effort, progress)
    trial = model_with(tuning.fit(first_examples, effort.trial_steps, effort.trial_scenes))
    if parts:
        f1 = object_scores(_count_objects(example, trial) for example in parts.held_out).f1
        score = HeldOutScore(name="F1", value=round(f1, 4), held_out=parts.description)
    return model_with(tuning.fit(examples, effort.final_steps, effort.final_scenes, _FINAL_RATE_SHARE), score)


def _require_similar_pixels(images: Sequence[LabelledImage], metres: float | None) -> None:
    for image in images:
        with blaming(image.location):
            zoom_for(image.examples[0].picture.facts, metres)


def _warn_of_classes(numbers: Sequence[int], message: str, meaning: Meaning) -> None:
    if numbers:
        log.warning(message, printable(some((meaning.class_names.get(number, str(number)) for number in numbers), 20)))


def _model_with(
    examples: Sequence[Example],
    scale: ValueScale | None,
    meaning: Meaning,
    config: Config,
    predictor: InstancePredictor | ClassPredictor,
    score: HeldOutScore | None = None,
) -> Model:
    """Put a predictor together with what a run must know of its examples. `scale` is the one that all share."""
    is_of_instances = meaning.task is Kind.INSTANCES
    settings = {"values.transform": "log"} if config.values.transform == "log" else {}
    if not is_of_instances:
        given = flatten(config.model_dump(mode="json"))
        settings |= {name: value for name, value in given.items() if name.startswith(_FEATURE_SETTINGS)}
    have_same_names = all(caseless_names(example) == caseless_names(examples[0]) for example in examples)
    value_type, *other_types = {example.picture.values.dtype.name for example in examples}
    contents = ModelContents(
        task=predictor.task,
        n_channels=len(examples[0].scale.channels),
        channel_names=examples[0].picture.facts.channel_names if have_same_names else None,
        value_kind=examples[0].scale.kind,
        value_range=list(zip(scale.low, scale.high, strict=True)) if scale else None,
        value_type=None if other_types else value_type,
        settings=settings,
        object_diameters=usual_diameters(example.truth for example in examples) if is_of_instances else None,
        class_names=meaning.class_names,
        score=score,
        # The model holds what the bundled networks have learned, so their credits are its too.
        credits=Model.load(BUNDLED[0]).credits if is_of_instances else "",
        methods=methods_of_task(predictor.task),
        predictor=predictor,
    )
    return model_of(contents)


def _split(images: Sequence[Sequence[Example]], *, are_volumes: bool) -> _Split | None:
    """Set about a fifth of the examples aside, which are given by image. None if either part would lack labels."""
    labelled = [image for image in images if _has_labels(image)]
    empty = [example for image in images if not _has_labels(image) for example in image]
    if len(labelled) > 1:
        fitted_images, held_images = _with_a_fifth_aside(labelled)
        fitted, held_out = list(chain(*fitted_images)), list(chain(*held_images))
        share = f"{len(held_images):,} of {len(images):,}"
        description = f"sections of {share} volumes" if are_volumes else f"{share} images"
    else:
        (crops,) = labelled
        fitted, held_out = _with_a_fifth_aside(crops) if len(crops) > 1 else _cut_in_two(crops[0])
        description = "sections of the one labelled volume" if are_volumes else "a part of the one labelled image"
    if not is_enough(fitted, Kind.INSTANCES) or not _has_labels(held_out):
        return None
    return _Split(fitted + empty, held_out, description)


def _has_labels(examples: Sequence[Example]) -> bool:
    return any(example.truth[example.known].any() for example in examples)


def _with_a_fifth_aside(items: Sequence[_Item]) -> tuple[list[_Item], list[_Item]]:
    count = max(1, round(_HELD_OUT_SHARE * len(items)))
    aside = {int((turn + 0.5) * len(items) / count) for turn in range(count)}
    return [item for at, item in enumerate(items) if at not in aside], [items[at] for at in sorted(aside)]


def _cut_in_two(example: Example) -> tuple[list[Example], list[Example]]:
    """Cut across the longer side, where a fifth of the labelled pixels lie beyond."""
    whole = Box.of(example.truth.shape)
    rows, columns = np.nonzero(example.known & (example.truth > 0))
    axis, places = (0, rows) if np.ptp(rows) > np.ptp(columns) else (1, columns)
    cut = int(np.quantile(places, 1 - _HELD_OUT_SHARE))
    before = whole.along(axis, 0, cut)
    beyond = whole.along(axis, cut, whole.stop[axis])
    return [_cropped(example, before)], [_cropped(example, beyond)]


def _cropped(example: Example, box: Box) -> Example:
    truth, known = example.truth[box.window], example.known[box.window]
    return example._replace(picture=example.picture.cropped(box), truth=truth, known=known)


def _found_in(example: Example, model: Model) -> Array:
    labels = segment(example.picture, Config(model=model), {example.picture.family: example.scale}).labels
    assert labels is not None
    return labels[0]


def _count_objects(example: Example, model: Model) -> ObjectCounts:
    found = mostly_known(_found_in(example, model), example.known)
    return count_objects(found, mostly_known(example.truth, example.known))
