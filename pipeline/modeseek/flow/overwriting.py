"""What must hold before a run deletes a store's results, or writes where its own inputs are."""

import os
from collections.abc import Iterable, Sequence

from modeseek.config import InputSettings
from modeseek.core.errors import InputError, StoreError, some
from modeseek.core.locations import is_remote, locate, printable
from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import as_failure
from modeseek.flow.planning import ArrayOf, Plan
from modeseek.sources.image_file import mask_location
from modeseek.sources.input_file import InputFile
from modeseek.store import layout
from modeseek.store.runs import Record


def refuse_inputs_in_store(files: Sequence[InputFile], settings: InputSettings, store: str) -> None:
    """Inputs may lie in the store's own folder, but not in the parts of it that a run writes and clears."""
    parts = tuple(f"{_resolved(f'{store}/{part}')}/" for part in layout.PARTS)
    locations = [location for file in files for location in file.locations]
    if settings.mask:
        locations += [mask_location(file.location, settings) for file in files]
    if inside := [location for location in locations if f"{_resolved(location)}/".startswith(parts)]:
        raise InputError(
            f"{printable(some(inside, 3))}: inputs cannot lie in {some(f'{part}/' for part in layout.PARTS)} of the "
            f"store {store}, which a run writes and --overwrite clears. Move them, or use another store."
        )


def _resolved(location: str) -> str:
    return location if is_remote(location) else locate(os.path.realpath(location))


def refuse_while_others_write(live_records: Iterable[Record], store: str) -> None:
    if any(record.is_writing for record in live_records):
        raise StoreError(f"Another run is writing to {store}. Let it end, or stop it, before --overwrite.")


def require_one_that_runs(plan: Plan, job: Job, pool: Pool, array_of: ArrayOf, store: str) -> None:
    """Try images, the smallest first, until one passes."""
    pool.progress.begin("trying the settings")
    failures = list(plan.failures)
    images = sorted(plan.work, key=lambda image: image.shape[1] * image.shape[2])
    for attempt in (images[:1], images[1:]):  # the first nearly always passes
        for image, outcome in pool.map(tasks.try_image, attempt, job, data=array_of):
            if outcome is None:
                return
            failures.append(as_failure(image, outcome, job.config.cluster))
    causes = [f"  {failure.error}" for failure in failures[:5]]
    raise InputError("\n".join([f"No image can be segmented, so --overwrite has left {store} as it was.", *causes]))
