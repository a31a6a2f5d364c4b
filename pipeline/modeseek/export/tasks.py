"""What a worker does for an export: one batch of images or stacks, as files of their own or parts of tables."""

import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from modeseek.core.errors import ClusterError
from modeseek.core.locations import as_file_name
from modeseek.core.outputs import put, writing_to
from modeseek.export import geojson, ome_zarr, tables, tiff
from modeseek.export.legend import side_car_of
from modeseek.export.options import ExportedPlanes, ExportOptions
from modeseek.export.table_formats import Destination
from modeseek.results.stacks.layout import StackLayout
from modeseek.store.root import Store

_EXTENSIONS = {"tiff": "tif", "geojson": "geojson", "ome-zarr": "ome.zarr"}
_LEVEL_WRITERS = {"tiff": tiff.write_level, "geojson": geojson.write_level}


class ExportJob(NamedTuple):
    """What every task of an export is given."""

    store: Store
    options: ExportOptions
    folder: Path
    scratch: Path  # inside `folder`
    schemas: dict[str, pa.Schema]  # of the tables to gather, by name


class ExportBatch(NamedTuple):
    number: int
    layouts: list[StackLayout]
    images: pa.Table | None  # for tables: the id and coordinates of each image

    @property
    def n_images(self) -> int:
        return sum(len(layout.planes) for layout in self.layouts)


class BatchOutcome(NamedTuple):
    parts: list[tuple[Destination, Path]]
    cut_metrics: list[dict[str, Any]]  # a row for each image and each level that the store lacks


class PlannedFile(NamedTuple):
    name: str  # its path from the export's folder
    layout: StackLayout
    level: str | None = None  # an OME-Zarr holds all levels
    is_confidence: bool = False
    has_side_car: bool = False


def planned_files(layout: StackLayout, options: ExportOptions) -> Iterator[PlannedFile]:
    extension = _EXTENSIONS[options.format]
    for part in [layout] if options.stack else map(StackLayout.lone, layout.planes.values()):
        stem = as_file_name(part.id)  # a store from another system may hold any id
        if options.format not in _LEVEL_WRITERS:
            yield PlannedFile(f"{stem}.{extension}", part)
            continue
        for level in options.levels:
            is_class_raster = options.format == "tiff" and level in options.class_levels
            yield PlannedFile(f"{stem}.{level}.{extension}", part, level, has_side_car=is_class_raster)
            if is_class_raster and options.confidence:
                yield PlannedFile(f"{stem}.{level}.confidence.{extension}", part, level, is_confidence=True)


def _write_files(planes: ExportedPlanes, job: ExportJob, scratch: Path) -> None:
    """Write each file in `scratch`, which no other task uses, and move it to the export's folder once it is whole."""
    format = job.options.format
    written = scratch / f"unfinished.{_EXTENSIONS[format]}"
    for file in planned_files(planes.layout, job.options):
        path = job.folder / file.name
        with writing_to(path):
            if file.level:
                write = tiff.write_confidence if file.is_confidence else _LEVEL_WRITERS[format]
                write(written, planes, file.layout, file.level)
            else:
                ome_zarr.write(written, planes, file.layout)
            path.parent.mkdir(parents=True, exist_ok=True)
            if file.level:
                put(written, path)
            else:
                ome_zarr.put_keeping_additions(written, path, job.store.config)
            if file.has_side_car:
                put(side_car_of(written), side_car_of(path))


def export_batch(batch: ExportBatch, job: ExportJob) -> BatchOutcome:
    options = job.options
    # A task that runs twice has a folder each time, so the two never write to one file.
    scratch = job.scratch / uuid.uuid4().hex
    all_planes = (ExportedPlanes(job.store, layout, options) for layout in batch.layouts)
    with writing_to(job.folder):
        scratch.mkdir()
        if batch.images is None:
            for planes in all_planes:
                _write_files(planes, job, scratch)
            return BatchOutcome([], [])

        gatherer = tables.Gatherer(options, job.schemas, batch.images, scratch)
        cuts = [level for level in options.levels if level not in job.store.config.stored_levels]
        cut_metrics = []
        for planes in all_planes:
            if job.schemas:
                gatherer.add(planes)
            for image_id in planes.layout.planes.values():
                for cut in cuts:
                    cut_metrics.append({"image": image_id, "level": cut} | planes.result(image_id).metrics_of(cut))
        return BatchOutcome(gatherer.finish(), cut_metrics)


def export_on_worker(batch: ExportBatch, job: ExportJob) -> BatchOutcome:
    """Check first that this worker shares the store and the folder with the driver, also if it joined late."""
    from modeseek.flow.cluster.checks import Job, worker_name  # here, since it loads Dask's scheduler

    Job(job.store.config, job.store).require_fit_worker()
    if not job.scratch.is_dir():
        raise ClusterError(
            f"Worker {worker_name()} cannot see the folder {job.folder}. Export to a disk that all workers share "
            "at the same path, or leave out --scheduler to work on this machine."
        )
    return export_batch(batch, job)
