"""`Workers` on a Dask cluster."""

from collections.abc import Callable, Sequence
from typing import Any

from distributed import KilledWorker

from modeseek.core.errors import ClusterError
from modeseek.flow.cluster.pool import Pool


class OnDask:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def __call__(self, stage: str, function: Callable[..., Any], items: Sequence[Any], *args: Any) -> list[Any]:
        progress = self._pool.progress
        progress.begin(stage, len(items))
        results = {}
        for (place, _), result in self._pool.map(learn_step, enumerate(items), function, *args):
            if isinstance(result, KilledWorker):
                raise ClusterError(
                    f"A worker died while {stage}, most likely for lack of memory or time. Give workers more, "
                    "or convert large images and truths to tiled TIFF."
                )
            results[place] = result
            progress.completed += 1
        return [results[place] for place in range(len(items))]


def learn_step(numbered: tuple[int, Any], function: Callable[..., Any], *args: Any) -> Any:
    return function(numbered[1], *args)
