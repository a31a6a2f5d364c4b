"""Check stored images against their checksums, and mend what needs no segmenting."""

from collections.abc import Collection, Sequence

from modeseek.core.errors import StoreError
from modeseek.flow.batching import on_batches
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.store import layout
from modeseek.store.root import Store, parents_of

Faults = dict[str, list[str]]  # by image id, or by path in the store


def check_images(image_ids: Sequence[str], job: Job, pool: Pool, runs: Collection[str] | None = None) -> Faults:
    """Check the images, or only those that `runs` wrote. Damaged ones are marked for the next run.

    The result has an entry for each image that was checked.
    """
    faults: Faults = {}
    for found in on_batches(_check_batch, image_ids, job, pool, runs, most=50):
        faults |= found
    return faults


def _check_batch(image_ids: Sequence[str], job: Job, runs: Collection[str] | None) -> Faults:
    store = job.reach_store()
    faults = {}
    for image_id in image_ids:
        marker = store.marker(image_id)
        # A marker of release 0.1.0 names no run, so any may have written it.
        if marker is None or (runs is not None and marker.run is not None and marker.run not in runs):
            continue
        faults[image_id] = store.damage(image_id)
        if faults[image_id]:
            try:
                store.amend(image_id, {"damaged": True})
            except StoreError:
                faults[image_id].append("the store is read-only, so the next run cannot know of this")
    return faults


def groups_above(image_ids: Collection[str]) -> list[str]:
    return sorted({"", *(group for image_id in image_ids for group in parents_of(image_id))})


def lost_groups(store: Store, image_ids: Collection[str]) -> list[str]:
    """The paths of the zarr.json files that are missing or damaged, from the root down to the images."""
    paths = ["", *(f"{layout.IMAGES}/{group}".rstrip("/") for group in groups_above(image_ids))]
    return [f"{path}/zarr.json".lstrip("/") for path in paths if (store.folder / path).attributes() is None]
