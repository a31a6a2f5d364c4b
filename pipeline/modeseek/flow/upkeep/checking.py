"""Small jobs on many stored images: check them against their checksums, mend what needs no segmenting, and reduce
their markers to metrics/.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from distributed import KilledWorker

from modeseek.core.errors import ClusterError, StoreError
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool, batches
from modeseek.flow.upkeep.presence import Presence
from modeseek.store import layout, metrics_table
from modeseek.store.opening import mend_header
from modeseek.store.root import Store, flush, model_folder, parents_of, read_model
from modeseek.store.runs import Runs

Faults = dict[str, list[str]]  # by image id, or by path in the store
MENDED = "was missing or damaged, and is repaired"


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


def _groups_above(image_ids: Collection[str]) -> list[str]:
    return sorted({"", *(group for image_id in image_ids for group in parents_of(image_id))})


def _metric_rows(image_ids: Sequence[str], job: Job) -> metrics_table.Columns:
    return metrics_table.rows(job.reach_store(), image_ids)


def write_metrics(job: Job, pool: Pool, known_ids: Collection[str], *, behind: bool) -> None:
    """In a turn: write metrics/ for every image in the store, those of earlier runs included."""
    store = job.store
    assert store is not None
    pool.progress.begin("computing metrics")
    image_ids = list(store.image_ids(known_ids))
    store.mend_groups(_groups_above(image_ids))
    parts = on_batches(_metric_rows, image_ids, job, pool, most=1000)
    columns = metrics_table.assemble(store, parts, Runs(store.folder).current_ledger())
    metrics_table.write(store, columns, behind=behind)


def flush_everywhere(job: Job, pool: Pool, image_ids: Collection[str]) -> None:
    """On a shared disk, each machine may still hold in its own memory what it wrote."""
    assert job.store is not None
    pool.progress.begin("flushing to the disk")
    if not pool.is_local:
        for outcome in pool.client.run(flush, job.store, on_error="return").values():
            if isinstance(outcome, StoreError):  # a worker that has just gone is not held against the run
                raise outcome
    flush(job.store, image_ids)


def verify_store(store: Store, image_ids: list[str], pool: Pool) -> Faults:
    """Find all that is damaged in a store, and mend its own records."""
    job = Job(store.config, store)
    lost = _lost_records(store, image_ids)
    faults = _lost_markers(store, image_ids)
    for part, model in store.config.models.items():
        if read_model(store, part) is None:  # only a run has the model to copy again
            faults[f"{model_folder(part)}/zarr.json"] = [f"the copy of the model {model.name} is missing or damaged"]
    if lost:
        try:
            _mend(store, pool, image_ids, lost)
            faults |= {path: [MENDED] for path in lost}
        except StoreError as error:
            faults |= {path: [f"is missing or damaged. {error}"] for path in lost}
    pool.progress.begin("verifying", len(image_ids))
    faults |= {image_id: found for image_id, found in check_images(image_ids, job, pool).items() if found}
    return dict(sorted(faults.items()))


def _lost_records(store: Store, image_ids: list[str]) -> list[str]:
    """The paths of what is missing or damaged: the groups from the root down to the images, the ledger and metrics/."""
    groups = ["", *(f"{layout.IMAGES}/{group}".rstrip("/") for group in _groups_above(image_ids))]
    lost = [f"{group}/zarr.json".lstrip("/") for group in groups if (store.folder / group).attributes() is None]
    runs = Runs(store.folder)
    if runs.records():  # the run that finishes writes the other two
        return lost
    if not runs.ledger():
        lost.append(f"{layout.RUNS}/zarr.json")
    return lost if metrics_table.is_whole(store) else [*lost, f"{layout.METRICS}/"]


def _lost_markers(store: Store, image_ids: list[str]) -> Faults:
    """These need no mark, since a run redoes any image that has no marker."""
    metrics = metrics_table.read_current(store)
    if metrics is None:
        return {}
    done = metrics["image"].values[metrics["status"].values == "done"]
    return {image_id: ["zarr.json is missing or damaged"] for image_id in set(done.tolist()) - set(image_ids)}


def _mend(store: Store, pool: Pool, image_ids: list[str], lost: list[str]) -> None:
    job = Job(store.config, store)
    mend_header(store)
    store.mend_groups(_groups_above(image_ids))
    with Presence(store.folder, pool.progress) as presence, presence.turn():
        if presence.runs.ledger() is None:
            presence.runs.write_ledger(presence.id, metrics_table.ledger_in(store))
        if f"{layout.METRICS}/" in lost:
            write_metrics(job, pool, set(image_ids), behind=not presence.is_only_writer())
        flush_everywhere(job, pool, [])
        presence.leave()
