"""The steps of `learn`, in order: pair, survey, read, try a model on held-out examples, and fit the one to keep."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from distributed import Client

from modeseek.config import Config, Model, flatten
from modeseek.config.model import BUNDLED, ModelContents, model_of
from modeseek.core.errors import InputError, SettingsError, some, suggest
from modeseek.core.locations import Place, locate, printable
from modeseek.engine.compiler.jit import is_compiled
from modeseek.engine.methods import methods_of_task
from modeseek.engine.values.sample import SAMPLE_PIXELS
from modeseek.evaluation.truth import Meaning, Zero, check_choices, meaning_of, warn_of_doubts
from modeseek.flow.cluster.checks import check_workers
from modeseek.flow.cluster.pool import connect
from modeseek.flow.progress import Progress
from modeseek.flow.steps import for_workers
from modeseek.learning import classes, holding_out, instances, reading
from modeseek.learning.crops import SIZES, Pair, choose_crops, input_files, pair_with_truths, survey_truth
from modeseek.learning.example import Example, Workers, in_this_process
from modeseek.learning.holding_out import Split
from modeseek.learning.on_dask import OnDask
from modeseek.learning.reading import LabelledImage, read_examples
from modeseek.learning.variants import diameters_of

log = logging.getLogger("modeseek")
TASKS = ("instances", "classes")
# For instances the workers only read, and for classes most of the fitting is one task. So more workers than these
# would mainly spend their time on starting.
_FEWEST_WORKERS = {"instances": 1, "classes": 2}
_MOST_WORKERS = 8
_FILES_A_WORKER = 50
_MOST_EFFORT = 1000
# The model goes on from the trial model, so its steps are smaller.
_FINAL_RATE_SHARE = 0.35
# The patches and the merge tree that a model of classes works on. Where `objects` cuts that tree is of no account.
_FEATURE_SETTINGS = ("filter.", "merge_tree.link_distance", "merge_tree.min_size")


class Lesson(NamedTuple):
    """What to learn. Only the tests change the last."""

    task: Literal["instances", "classes"]
    zero: Zero | None = None
    effort: instances.Effort | classes.Effort | None = None  # by default, the task's usual one
    most_values: int | None = None  # by default, that of `crops.SIZES`


def effort_of(task: str, factor: float) -> instances.Effort | None:
    """Turn what a user asks for, a multiple of the usual effort, into that of a `Lesson`."""
    if not 0 < factor <= _MOST_EFFORT:
        raise SettingsError(
            f"The effort must be over 0 and at most {_MOST_EFFORT:,}, not {factor}. The usual one is 1."
        )
    if task == "classes" and factor != 1:
        raise SettingsError("Only a model of instances gains from more effort. Leave the effort out.")
    return instances.Effort().times(factor) if task == "instances" else None


def learn_on_cluster(
    inputs: Place | Iterable[Place],
    truth: Place,
    lesson: Lesson,
    config: Config,
    client: Client | None,
    progress: Progress,
) -> Model:
    if lesson.task not in TASKS:
        raise SettingsError(f"There is no task {lesson.task!r} to learn. {suggest(str(lesson.task), TASKS)}")
    check_choices(lesson.task, lesson.zero)
    # The settings of a run will do, so the model that they name is of no account.
    config = for_workers(config.updated({"model": None, "object_diameter": None}))
    folder = locate(truth)
    progress.begin("finding images")
    files = input_files(inputs, folder, config.input)

    progress.begin("starting workers")
    n_workers = min(max(len(files) // _FILES_A_WORKER, _FEWEST_WORKERS[lesson.task]), _MOST_WORKERS)
    with connect(config.cluster, client, progress, n_workers) as pool:
        pool.wait_for_worker()
        workers = OnDask(pool)
        if not pool.is_local:
            check_workers(pool.client, inputs=[files[0].location])
        pairs = pair_with_truths(files, folder, config.input, workers)
        if not pool.is_local:
            check_workers(pool.client, inputs=[pairs[0].truth])
        elif not is_compiled():
            log.info("Compiling the engine. That takes a minute or two, and happens once.")
        return learn_from(pairs, lesson, config, workers, progress)


def learn_from(
    pairs: Sequence[Pair], lesson: Lesson, config: Config, workers: Workers, progress: Progress | None = None
) -> Model:
    # A truth of instances is read with 0 as background. `read_examples` then narrows down where that is sure.
    zero = None if (lesson.task, lesson.zero) == ("instances", "unlabelled") else lesson.zero
    meaning = meaning_of([pair.truth for pair in pairs], lesson.task, zero)
    images = reading.with_same_channels(labelled_images(pairs, lesson, meaning, config, workers))
    scale = reading.shared_scale(images, lesson.task, config.values)
    by_image = [[example._replace(scale=scale or example.scale) for example in image.examples] for image in images]
    examples = [example for image in by_image for example in image]
    facts: dict[str, Any] = {
        "task": lesson.task,
        "n_channels": len(examples[0].scale.channels),
        "channel_names": reading.shared_names(images),
        "value_kind": examples[0].scale.kind,
        "value_range": list(zip(scale.low, scale.high, strict=True)) if scale else None,
        "settings": {"values.transform": "log"} if config.values.transform == "log" else {},
        "methods": methods_of_task(lesson.task),
    }
    parts = holding_out.split(by_image, lesson.task)
    if lesson.task == "instances":
        assert not isinstance(lesson.effort, classes.Effort)
        return _learn_instances(examples, parts, facts, lesson.effort or instances.Effort(), progress or Progress())
    assert not isinstance(lesson.effort, instances.Effort)
    facts["class_names"] = meaning.class_names
    return _learn_classes(examples, parts, facts, lesson.effort or classes.Effort(), config, workers)


def _learn_instances(
    examples: Sequence[Example],
    parts: Split | None,
    facts: dict[str, Any],
    effort: instances.Effort,
    progress: Progress,
) -> Model:
    progress.begin("learning", effort.n_units)
    first_examples = parts.fitted if parts else examples
    tuning = instances.Tuning(first_examples, effort, progress)
    trial = model_of(
        ModelContents(**facts, predictor=tuning.fit(first_examples, effort.trial_steps, effort.trial_scenes))
    )
    score = holding_out.score_held_out(trial, parts, in_this_process) if parts else None
    predictor = tuning.fit(examples, effort.final_steps, effort.final_scenes, _FINAL_RATE_SHARE)
    diameters = np.concatenate([diameters_of(example.truth) for example in examples])
    usual = np.percentile(diameters, [5, 50, 95]).round(1).tolist()
    # The model holds what the bundled networks have learned, so their credits are its too.
    credits = Model.load(BUNDLED[0]).credits
    return model_of(ModelContents(**facts, object_diameters=usual, score=score, credits=credits, predictor=predictor))


def _learn_classes(
    examples: Sequence[Example],
    parts: Split | None,
    facts: dict[str, Any],
    effort: classes.Effort,
    config: Config,
    workers: Workers,
) -> Model:
    settings = flatten(config.model_dump(mode="json"))
    facts["settings"] |= {name: value for name, value in settings.items() if name.startswith(_FEATURE_SETTINGS)}
    score = None
    if parts:
        trial = classes.fit_classes(parts.fitted, workers, config, effort.trial())
        score = holding_out.score_held_out(model_of(ModelContents(**facts, predictor=trial)), parts, workers)
    predictor = classes.fit_classes(examples, workers, config, effort)
    return model_of(ModelContents(**facts, score=score, predictor=predictor))


def labelled_images(
    pairs: Sequence[Pair], lesson: Lesson, meaning: Meaning, config: Config, workers: Workers
) -> list[LabelledImage]:
    """Read as many examples as `lesson.most_values` allows. Each image that is returned has some."""
    surveys = workers("surveying the truths", survey_truth, pairs, config.input, meaning)
    warn_of_doubts((survey.pair.truth, survey.doubts) for survey in surveys)
    if in_part := [survey.pair.id for survey in surveys if survey.crops and survey.is_labelled_in_part]:
        log.warning("Labelled only in part, so only what is near an outline counts: %s.", printable(some(in_part)))
    chosen = choose_crops(surveys, lesson.most_values or SIZES[lesson.task].most_values)
    n_found, n_chosen = (sum(len(survey.crops) for survey in each) for each in (surveys, chosen))
    if n_chosen < n_found:
        log.info(f"Learning from {n_chosen:,} of the {n_found:,} labelled images and crops, evenly spread.")

    n_squares = max(4, SAMPLE_PIXELS // 4 // max(sum(survey.n_channels for survey in chosen), 1))
    only_near = lesson.zero == "unlabelled"
    images = workers("reading the examples", read_examples, chosen, config, meaning, only_near, n_squares)
    images = [image for image in images if image.examples]
    if not holding_out.is_enough([example for image in images for example in image.examples], lesson.task):
        truths = printable(some((pair.truth for pair in pairs), 3))
        if lesson.task == "instances":
            raise InputError(f"{truths}: no object is labelled where the images have data. Outline some.")
        raise InputError(
            f"{truths}: fewer than two classes are labelled where the images have data. Label another, "
            "or give --zero background if 0 is the other."
        )
    return images
