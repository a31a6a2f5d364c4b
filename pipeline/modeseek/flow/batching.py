"""Small jobs on many stored images, which go to the workers some at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from distributed import KilledWorker

from modeseek.core.errors import ClusterError
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool, batches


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
