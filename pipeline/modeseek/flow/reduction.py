"""The reduction stage: from the committed images' region statistics to metrics/."""

from collections.abc import Sequence
from typing import TypeVar

from distributed import KilledWorker

from modeseek.errors import ClusterError
from modeseek.flow.checks import Job
from modeseek.flow.pool import Pool
from modeseek.store import metrics_table, runs

Item = TypeVar("Item")


def batches(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """Batches of at most `most`, and smaller while that leaves too few to share out."""
    size = max(1, min(most, len(items) // 16))
    return [items[start : start + size] for start in range(0, len(items), size)]


def metric_rows(image_ids: Sequence[str], job: Job) -> metrics_table.Columns:
    job.require_fit_worker()
    assert job.store is not None
    return metrics_table.rows(job.store, image_ids)


def write_metrics(job: Job, *parts: metrics_table.Columns) -> None:
    job.require_fit_worker()
    assert job.store is not None
    metrics_table.write(job.store, metrics_table.assemble(job.store, parts, runs.failures(job.store)))


def reduce(job: Job, pool: Pool, known_ids: set[str]) -> None:
    """Write metrics/ for every image in the store, those of earlier runs included."""
    assert job.store is not None
    pool.progress.begin("computing metrics")
    image_ids = list(job.store.image_ids(known_ids))
    for _ in range(3):  # another run may commit images, or write metrics/, at the same time
        parts = [pool.submit(metric_rows, batch, job) for batch in batches(image_ids, 1000)]
        try:
            pool.result(pool.submit(write_metrics, job, after=parts))
        except KilledWorker:
            continue
        written, image_ids = image_ids, list(job.store.image_ids(set(image_ids) | known_ids))
        if written == image_ids and metrics_table.is_whole(job.store):
            return
    if not runs.live_runs(job.store) - {job.run_id}:  # which would write them when it ends
        raise ClusterError("The metrics could not be written, because workers died or another run kept writing.")
