"""The reduction stage: from the committed images' region statistics to metrics/."""

from collections.abc import Sequence

from distributed import KilledWorker

from modeseek.errors import ClusterError
from modeseek.flow.checks import Job
from modeseek.flow.pool import Pool, batches
from modeseek.store import metrics_table, runs


def metric_rows(image_ids: Sequence[str], job: Job) -> metrics_table.Columns:
    return metrics_table.rows(job.reach_store(), image_ids)


def write_metrics(job: Job, *parts: metrics_table.Columns) -> None:
    store = job.reach_store()
    metrics_table.write(store, metrics_table.assemble(store, parts, runs.failures(store)))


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
