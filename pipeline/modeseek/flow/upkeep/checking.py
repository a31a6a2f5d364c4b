"""Small jobs on many stored images: check them against their checksums, and reduce their markers to metrics/."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from distributed import KilledWorker

from modeseek.core.errors import ClusterError, StoreError
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool, batches
from modeseek.store import layout, metrics_table
from modeseek.store.root import Store, flush, parents_of
from modeseek.store.runs import Runs


def on_batches(
    function: Callable[..., Any], items: Sequence[Any], job: Job, pool: Pool, *args: Any, most: int = 200
) -> list[Any]:
    """The result of function(batch, job, *args) for each batch. No image is to blame if workers die of these."""
    results = []
    for batch, result in pool.map(function, batches(items, most), job, *args):
        if isinstance(result, KilledWorker):
            raise ClusterError("Workers kept dying while they worked on the store's records. Look at their logs.")
        pool.progress.completed += len(batch)
        results.append(result)
    return results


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
        # If a marker names no run, any may have written it.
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


def metric_rows(image_ids: Sequence[str], job: Job) -> metrics_table.Columns:
    return metrics_table.rows(job.reach_store(), image_ids)


def write_metrics(job: Job, behind: bool, *parts: metrics_table.Columns) -> None:
    store = job.reach_store()
    columns = metrics_table.assemble(store, parts, Runs(store.folder).current_ledger())
    metrics_table.write(store, columns, behind=behind)


def reduce(job: Job, pool: Pool, known_ids: Collection[str], *, behind: bool) -> None:
    """In a turn: write metrics/ for every image in the store, those of earlier runs included."""
    assert job.store is not None
    pool.progress.begin("computing metrics")
    image_ids = list(job.store.image_ids(known_ids))
    job.store.mend_groups(groups_above(image_ids))
    for _ in range(3):
        parts = [pool.submit(metric_rows, batch, job) for batch in batches(image_ids, 1000)]
        try:
            return pool.result(pool.submit(write_metrics, job, behind, after=parts))
        except KilledWorker:
            continue
    raise ClusterError("The metrics could not be written, because workers kept dying. Look at their logs.")


def flush_everywhere(job: Job, pool: Pool, image_ids: Collection[str]) -> None:
    """On a shared disk, each machine may still hold in its own memory what it wrote."""
    assert job.store is not None
    pool.progress.begin("flushing to the disk")
    if not pool.is_local:
        for outcome in pool.client.run(flush, job.store, on_error="return").values():
            if isinstance(outcome, StoreError):  # a worker that has just gone is not held against the run
                raise outcome
    flush(job.store, image_ids)
