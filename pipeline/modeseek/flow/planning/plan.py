"""From the inputs of a run to its plan: each image, and what there is to do about it."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import KilledWorker

from modeseek.core.errors import SettingsError, some
from modeseek.core.locations import printable
from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Item, Pool, batches
from modeseek.flow.failures import Failure, as_failure
from modeseek.flow.planning import ids, survey
from modeseek.flow.planning.array_inputs import survey_array
from modeseek.flow.planning.channels import without_other_channels
from modeseek.flow.planning.room import require_memory
from modeseek.flow.planning.sets import with_recipes
from modeseek.flow.planning.survey import FileToSurvey, Image, Surveyed
from modeseek.sources.patterns import InputFile

log = logging.getLogger("modeseek")
# Gives the array of an InputFile or an Image, where the inputs are not files.
ArrayOf = Callable[[Any], Any] | None


class Plan(NamedTuple):
    images: list[Image]
    failures: list[Failure]
    retried: set[str]  # the ids, of images and of files, whose earlier failures no longer count
    fully_retried: set[str]  # the files of which no earlier failure counts

    @property
    def wanted(self) -> list[Image]:
        return [image for image in self.images if image.is_wanted]

    @property
    def work(self) -> list[Image]:
        return [image for image in self.images if image.needs_work]


def make_plan(files: Sequence[InputFile], sample: int | None, job: Job, pool: Pool, array_of: ArrayOf) -> Plan:
    files = sampled(files, sample)
    names = ids.StoredNames(job.store, [file.id for file in files])
    requests = [FileToSurvey(file, names.suffixes_of(file.id)) for file in files]
    surveyed = _survey_arrays(requests, job, pool, array_of) if array_of else _survey_files(requests, job, pool)
    images = [image for entry in surveyed for image in entry.images]
    failures = _failures_of(surveyed, job)

    whole_files = {file.id for file in files} - {image.id for image in images}  # those that are no image themselves
    chosen = {image.id for image in sampled([image for image in images if image.is_wanted], sample)}
    images = [image._replace(is_wanted=image.id in chosen) for image in images]
    # A plane that is not asked for matters only if the store has it.
    images = [image for image in images if image.is_wanted or image.id in names.paths]
    ids.refuse_shared_folders([image.id for image in images], names, job.store)
    if job.config.output.packed:
        ids.refuse_names_of_packs([image.id for image in images], names)
    # A new image is sure to be work, so one that is too large is refused before all of its pixels are read.
    require_memory([image for image in images if image.state == "unread" and not image.is_in_store], job.config, pool)
    images, unreadable = _read_planes(images, job, pool)
    if job.store:
        ids.refuse_taken_ids(images, job.store.location)
    images, misfits = without_other_channels(images, job)
    images, unlabelled = with_recipes(images, job, pool)
    fully_retried = {printable(file.location) for file in files} if sample is None else set()
    return Plan(images, failures + unreadable + misfits + unlabelled, whole_files | chosen, fully_retried)


def sampled(items: Sequence[Item], count: int | None) -> list[Item]:
    """A random choice that is the same every time, so that settings can be compared on it."""
    if count is None:
        return list(items)
    if count < 1:
        raise SettingsError(f"sample must be at least 1, not {count}.")
    return [items[index] for index in sorted(np.random.RandomState(0).permutation(len(items))[:count])]


def _survey_files(requests: Sequence[FileToSurvey], job: Job, pool: Pool) -> list[Surveyed]:
    pool.progress.begin("reading headers", len(requests))
    surveyed: list[Surveyed] = []
    for request, entry in pool.map_batches(survey.survey_files, batches(requests, 200), job):
        pool.progress.completed += 1
        if isinstance(entry, KilledWorker):
            failure = as_failure(request.file, entry, job.config.cluster)
            entry = survey.survey_unreadable(request.file, survey.stored_planes(request, job), failure)
        surveyed.append(entry)
    for notice in dict.fromkeys(notice for entry in surveyed for notice in entry.notices):
        log.warning("%s", notice)
    return survey.without_companions(surveyed)


def _survey_arrays(
    requests: Sequence[FileToSurvey], job: Job, pool: Pool, array_of: Callable[[Any], Any]
) -> list[Surveyed]:
    pool.progress.begin("reading the array", len(requests))
    surveyed = []
    for (file, _), entry in pool.map(survey_array, requests, job, data=lambda request: array_of(request.file)):
        pool.progress.completed += 1
        if isinstance(entry, KilledWorker):
            entry = Surveyed(file, [], [], as_failure(file, entry, job.config.cluster))
        surveyed.append(entry)
    return sorted(surveyed, key=lambda entry: entry.file.id)


def _failures_of(surveyed: Sequence[Surveyed], job: Job) -> list[Failure]:
    failures = []
    gone = []
    for entry in surveyed:
        if entry.failure is None:
            continue
        failure = as_failure(entry.file, entry.failure, job.config.cluster)
        if any(image.is_wanted for image in entry.images):
            gone.append(printable(failure.location))
        else:
            failures.append(failure)
    if gone:
        log.warning("These files are gone, and keep the results that they had: %s.", some(gone))
    return failures


def _read_planes(images: Sequence[Image], job: Job, pool: Pool) -> tuple[list[Image], list[Failure]]:
    """Settle the state of the planes that only their pixels can tell."""
    by_id = {image.id: image for image in images}
    failures = []
    if unread := [image for image in images if image.state == "unread"]:
        pool.progress.begin("reading Zarr images", len(unread))
    for image, outcome in pool.map(tasks.identify_plane, unread, job):
        pool.progress.completed += 1
        if isinstance(outcome, Image):
            by_id[image.id] = outcome
            continue
        by_id[image.id] = image._replace(is_wanted=False).compared_with(survey.stored_under(image.id, job.store))
        if image.is_wanted:
            failures.append(as_failure(image, outcome, job.config.cluster))
    return list(by_id.values()), failures
