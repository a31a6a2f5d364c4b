"""What must hold before a run deletes a store's results, or writes where its own inputs are."""

import os
import shutil
from collections.abc import Iterable, Sequence

from modeseek.config import Config, InputSettings
from modeseek.core.errors import InputError, StoreError, some
from modeseek.core.locations import is_remote, locate, printable
from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import as_failure
from modeseek.flow.planning.plan import ArrayOf, Plan
from modeseek.flow.planning.room import forecast
from modeseek.flow.planning.survey import Image
from modeseek.flow.tiles.sizing import disk_bytes, require_disk, tile_side
from modeseek.sources.image_file import mask_location
from modeseek.sources.patterns import InputFile, files_of
from modeseek.store import layout
from modeseek.store.runs import RunRecord


def refuse_inputs_in_store(files: Sequence[InputFile], settings: InputSettings, store: str) -> None:
    """Inputs may lie in the store's own folder, but not in the parts of it that a run writes and clears."""
    parts = tuple(f"{_resolved(f'{store}/{part}')}/" for part in layout.PARTS)
    locations = [location for file in files for location in file.locations]
    if settings.mask:
        members = [files_of([member]) for file in files for member in file.members]
        locations += [mask_location(own[0], settings) for own in members if own]  # a gap in a volume has no file
    if inside := [location for location in locations if f"{_resolved(location)}/".startswith(parts)]:
        raise InputError(
            f"{printable(some(inside, 3))}: inputs cannot lie in {some(f'{part}/' for part in layout.PARTS)} of the "
            f"store {store}, which a run writes and --overwrite clears. Move them, or use another store."
        )


def _resolved(location: str) -> str:
    return location if is_remote(location) else locate(os.path.realpath(location))


def refuse_while_others_write(live_records: Iterable[RunRecord], store: str) -> None:
    if any(record.is_writing for record in live_records):
        raise StoreError(f"Another run is writing to {store}. Let it end, or stop it, before --overwrite.")


def require_room(work: Sequence[Image], config: Config, store: str) -> None:
    """Refuse to delete results if the disk would then be too small for the new ones."""
    if is_remote(store) or not config.cluster.check_memory:
        return
    refusal = f"The disk is too small, so --overwrite has left {store} as it was."
    if tiled := [image for image in work if tile_side(image.shape, config)]:
        largest = max(tiled, key=lambda image: disk_bytes(image.shape, config))
        # This check comes again after the deleting, which frees nothing on a disk with snapshots.
        try:
            require_disk(largest.shape, config, store)
        except InputError as error:
            raise StoreError(f"{refusal}\n  {printable(largest.location)}: {error}") from None
    needed = forecast([image.shape for image in work], config).n_bytes
    free = shutil.disk_usage(store).free
    if needed > free and needed > (room := free + _bytes_in(f"{store}/{layout.IMAGES}")):
        raise StoreError(
            f"{refusal} The new results need about {needed / 1e9:.1f} GB, and without the old ones there would be "
            f"{room / 1e9:.1f} GB. Make room, or to try anyway, set cluster.check_memory = false."
        )


def _bytes_in(folder: str) -> int:
    return sum(os.lstat(os.path.join(inner, name)).st_size for inner, _, names in os.walk(folder) for name in names)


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
    cause = "this run" if job.store else "--overwrite"
    causes = [f"  {failure.error}" for failure in failures[:5]]
    raise InputError("\n".join([f"No image can be segmented, so {cause} has left {store} as it was.", *causes]))
