"""What a worker does for an export: one batch of images or stacks, as files of their own or parts of tables."""

import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from modeseek.core.errors import ClusterError
from modeseek.core.locations import as_file_name
from modeseek.core.outputs import put, writing_to
from modeseek.export import geojson, ome_zarr, tables, tiff
from modeseek.export.options import Planes, Request
from modeseek.export.schema import Part
from modeseek.results.stacks.layout import StackLayout
from modeseek.store.root import Store


class _Format(NamedTuple):
    extension: str
    write: Callable[..., None]  # takes the path, the planes, the layout of those to write, and the level if it has one
    is_by_level: bool
    put: Callable[[Path, Path], None] = put  # moves what is written to its place


FORMATS = {
    "tiff": _Format("tif", tiff.write_level, is_by_level=True),
    "geojson": _Format("geojson", geojson.write_level, is_by_level=True),
    "ome-zarr": _Format("ome.zarr", ome_zarr.write, is_by_level=False, put=ome_zarr.put_keeping_additions),
}


class File(NamedTuple):
    name: str  # its path from the export's folder
    layout: StackLayout
    level: str | None  # None if it holds them all


def files_of(layout: StackLayout, request: Request) -> Iterator[File]:
    format = FORMATS[request.format]
    for part in [layout] if request.stack else map(StackLayout.lone, layout.planes.values()):
        stem = as_file_name(part.id)  # a store from another system may hold any id
        if format.is_by_level:
            yield from (File(f"{stem}.{level}.{format.extension}", part, level) for level in request.levels)
        else:
            yield File(f"{stem}.{format.extension}", part, None)


def write_files(planes: Planes, folder: Path, scratch: Path) -> None:
    """Write each file in `scratch`, which no other task uses, and move it to `folder` once it is whole."""
    format = FORMATS[planes.request.format]
    written = scratch / f"unfinished.{format.extension}"
    for file in files_of(planes.layout, planes.request):
        path = folder / file.name
        with writing_to(path):
            format.write(written, planes, file.layout, *([file.level] if file.level else []))
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
            format.put(written, path)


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
                write_files(planes, order.folder, scratch)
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
