"""The state of a store in plain values: what `modeseek info` prints."""

from typing import Any

import numpy as np

from modeseek.results.collection import Collection
from modeseek.store.runs import Runs


def overview(collection: Collection) -> dict[str, Any]:
    metrics, header = collection.metrics, collection.store.header
    is_done = metrics["status"].values == "done"
    done, failed = metrics.isel(image=is_done), metrics.isel(image=~is_done)
    unfinished = [
        {"state": "running" if record.is_live() else "interrupted", "host": record.host, "total": record.total}
        for record in Runs(collection.store.folder).records().values()
        if record.is_writing
    ]
    return {
        "store": collection.store.location,
        "format": header.format,
        "version": header.version,
        "methods": header.methods,
        "config": header.config,
        "value_scales": header.model_dump(mode="json")["value_scales"],
        "done": done.sizes["image"],
        "failed": failed.sizes["image"],
        "unfinished_runs": unfinished,
        "failures": dict(zip(failed["image"].values.tolist(), failed["error"].values.tolist(), strict=True)),
        "metrics": {
            level: {name: spread(done[name].sel(level=level).values) for name in ("n_regions", "U", "E")}
            for level in collection.config.stored_levels
        },
    }


def spread(values: Any) -> dict[str, float | None]:
    values = values[np.isfinite(values)]
    quantiles = np.quantile(values, [0, 0.5, 1]).tolist() if values.size else [None] * 3
    return dict(zip(("min", "median", "max"), quantiles, strict=True))
