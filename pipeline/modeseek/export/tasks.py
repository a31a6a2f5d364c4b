"""What a worker does for an export: one batch of images or stacks."""

import uuid
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from modeseek.core.errors import ClusterError
from modeseek.core.outputs import writing_to
from modeseek.export import files, tables
from modeseek.export.parts import Part
from modeseek.export.planes import Planes
from modeseek.export.request import Request
from modeseek.results.stack_layout import StackLayout
from modeseek.store.root import Store


class Order(NamedTuple):
    """What every task of an export is given."""

    store: Store
    request: Request
    folder: Path
    scratch: Path  # inside `folder`
    schemas: dict[str, pa.Schema]  # of the tables to gather, by name


class Batch(NamedTuple):
    number: int
    layouts: list[StackLayout]
    images: pa.Table | None  # for tables: the id and coordinates of each image

    @property
    def n_images(self) -> int:
        return sum(len(layout.planes) for layout in self.layouts)


class Outcome(NamedTuple):
    parts: list[Part]
    cut_metrics: list[dict[str, Any]]  # a row for each image and each level that the store lacks


def export_batch(batch: Batch, order: Order) -> Outcome:
    request = order.request
    # A task that runs twice has a folder each time, so the two never write to one file.
    scratch = order.scratch / uuid.uuid4().hex
    all_planes = (Planes(order.store, layout, request) for layout in batch.layouts)
    with writing_to(order.folder):
        scratch.mkdir()
        if batch.images is None:
            for planes in all_planes:
                files.write_files(planes, order.folder, scratch)
            return Outcome([], [])

        gatherer = tables.Gatherer(request, order.schemas, batch.images, scratch)
        cuts = [level for level in request.levels if level not in order.store.config.stored_levels]
        cut_metrics = []
        for planes in all_planes:
            if order.schemas:
                gatherer.add(planes)
            for image_id in planes.layout.planes.values():
                for cut in cuts:
                    cut_metrics.append({"image": image_id, "level": cut} | planes.result(image_id).metrics_of(cut))
        return Outcome(gatherer.finish(), cut_metrics)


def export_on_worker(batch: Batch, order: Order) -> Outcome:
    """Check first that this worker shares the store and the folder with the driver, also if it joined late."""
    from modeseek.flow.cluster.checks import Job, worker_name  # here, since it loads Dask's scheduler

    Job(order.store.config, order.store).require_fit_worker()
    if not order.scratch.is_dir():
        raise ClusterError(
            f"Worker {worker_name()} cannot see the folder {order.folder}. Export to a disk that all workers share "
            "at the same path, or leave out --scheduler to work on this machine."
        )
    return export_batch(batch, order)
