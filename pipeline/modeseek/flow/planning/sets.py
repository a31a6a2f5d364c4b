"""Which named sets of objects each image needs, and whether a run may change those that a store has."""

from collections.abc import Collection, Sequence

from distributed import KilledWorker

from modeseek.config import Config
from modeseek.config.settings import set_settings
from modeseek.core.errors import InputError, StoreError, some
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool, batches
from modeseek.flow.failures import Failure, as_failure
from modeseek.flow.parts import LabelFile, recipes_for
from modeseek.flow.planning.survey import Image
from modeseek.store.marker import WITHDRAWN
from modeseek.store.root import Store
from modeseek.store.runs import Runs


def with_recipes(images: list[Image], job: Job, pool: Pool) -> tuple[list[Image], list[Failure]]:
    """Tell each image what its sets must be made from. One whose stored sets were made otherwise is "partial"."""
    config = job.config
    if not config.objects:
        return images, []
    files, failures = _label_files([image for image in images if image.is_wanted], job, pool)
    without_files = recipes_for(config, {})

    def settled(image: Image) -> Image:
        if not image.is_wanted or image.id in failures:
            return image._replace(is_wanted=False)
        own_files = files.get(image.id)
        recipes = recipes_for(config, own_files) if own_files else without_files
        lacks_a_set = image.state in ("done", "amend") and not recipes.items() <= (image.recipes or {}).items()
        return image._replace(recipes=recipes, label_files=own_files, state="partial" if lacks_a_set else image.state)

    return list(map(settled, images)), list(failures.values())


def _label_files(
    images: Sequence[Image], job: Job, pool: Pool
) -> tuple[dict[str, dict[str, LabelFile]], dict[str, Failure]]:
    """Find the files of the sets that the user gives, by image and set."""
    files: dict[str, dict[str, LabelFile]] = {}
    failures: dict[str, Failure] = {}
    inputs = {location for image in images for location in image.locations}
    for name, own in job.config.objects.items():
        if not own.labels:
            continue
        assert job.label_files is not None
        found = job.label_files.match([image.id for image in images], own.labels, inputs)
        pairs = [(image, found[image.id]) for image in images]
        pool.progress.begin(f"reading the labels of {name}", len(pairs))
        for (image, _), outcome in pool.map_batches(_identify, batches(pairs, 50), job):
            pool.progress.completed += 1
            if isinstance(outcome, Failure | KilledWorker):
                failures[image.id] = as_failure(image, outcome, job.config.cluster)
            else:
                files.setdefault(image.id, {})[name] = outcome
    return files, failures


def _identify(pairs: Sequence[tuple[Image, str | InputError]], job: Job) -> list[LabelFile | Failure]:
    assert job.label_files is not None
    outcomes: list[LabelFile | Failure] = []
    for image, location in pairs:
        try:
            if isinstance(location, InputError):
                raise location
            outcomes.append(job.label_files.identify(location, image.id, image.shape[1:]))
        except Exception as error:
            outcomes.append(Failure.of(image, error))
    return outcomes


def unfinished_sets(store: Store) -> set[str]:
    """The sets that some stored image lacks, because adding them failed or was interrupted."""
    ledger = Runs(store.folder).current_ledger()
    lacking: set[str] = set()
    for image_id in ledger.failures | ledger.missing:
        if marker := store.own_marker(store.look_up(image_id).attributes, WITHDRAWN):
            lacking |= store.config.objects.keys() - (marker.objects or {}).keys()
    return lacking


def sets_to_make(stored: Config, asked: Config) -> list[str]:
    """The sets that the store does not have with these settings."""
    settings = {name: set_settings(own) for name, own in stored.objects.items()}
    return [name for name, own in asked.objects.items() if settings.get(name) != set_settings(own)]


def changed_sets(stored: Config, asked: Config, but: Collection[str] = ()) -> list[str]:
    """Say, a line each, how the store's sets differ from those asked for. One that is only added does not differ."""
    lines = []
    for name, own in stored.objects.items():
        if name in but:
            continue
        if name not in asked.objects:
            lines.append(f"  objects.{name}: in the store, and not asked for now")
            continue
        before, now = set_settings(own), set_settings(asked.objects[name])
        lines += [
            f"  objects.{name}.{key}: {before.get(key, 'unset')} in the store, {now.get(key, 'unset')} now"
            for key in before | now
            if before.get(key) != now.get(key)
        ]
    return lines


def require_all_images(images: Sequence[Image], failures: Sequence[Failure], store: Store, added: list[str]) -> None:
    """Every image of a store has every set. So a run that adds some must be able to add them to all."""
    can_be_read = {image.id for image in images if (image.is_outdated or image.is_wanted) and not image.is_gone}
    if left_out := [image_id for image_id in store.image_ids() if image_id not in can_be_read]:
        causes = [f"\n  {failure.error}" for failure in failures if failure.id in left_out[:3]]
        raise StoreError(
            f"{some(added)} can be added only to all images of {store.location}, and this run would leave out "
            f"{some(left_out, 3)}. Give all of its inputs, with no sample, or use another store.{''.join(causes)}"
        )
