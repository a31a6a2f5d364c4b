"""The steps of an export: plan, refuse what is in the way, write batches here or on Dask, and join tables."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from modeseek.config import ClusterSettings
from modeseek.core.errors import ClusterError
from modeseek.core.locations import Place
from modeseek.core.outputs import local_path, require_free, scratch_in, writing_to
from modeseek.export.class_maps import MinimumArea
from modeseek.export.legend import side_car_of
from modeseek.export.options import ExportOptions
from modeseek.export.table_formats import (
    LINKED,
    PIECES,
    REGIONS,
    TABLE_FORMATS,
    Destination,
    Gathered,
    require_only_own_layers,
)
from modeseek.export.tables import metrics_table, schemas_for
from modeseek.export.tasks import (
    BatchOutcome,
    ExportBatch,
    ExportJob,
    PlannedFile,
    export_batch,
    export_on_worker,
    planned_files,
)
from modeseek.flow.progress import Progress
from modeseek.results.collections.collection import Collection, warn_if_incomplete
from modeseek.results.collections.listing import done_rows, n_pixels
from modeseek.results.stacks.layout import StackLayout, stack_layouts

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("modeseek")

# Work is counted in pixels. Opening an image and writing its file cost about as much as this many.
_LOAD_OF_AN_IMAGE = 10_000
_LOAD_OF_A_BATCH = 3_000_000
_LEAST_BATCHES_ON_A_CLUSTER = 16
# Up to this load, over all levels, an export is about done before a cluster has started and loaded its libraries.
_MOST_LOAD_WITHOUT_A_CLUSTER = 100_000_000
_CORNER = (slice(0, 1), slice(0, 1))


class Export:
    """An export that has been checked, and is ready to `run`."""

    def __init__(self, collection: Collection, folder: Place, options: ExportOptions) -> None:
        self._collection = collection
        self._folder = local_path(folder)
        self._options = options.checked(collection.config)
        self._table_format = TABLE_FORMATS.get(self._options.format)
        self._tables = [REGIONS, *([LINKED] if options.link else [])] if collection.config.output.regions else []
        if self._options.levels_in_pieces:
            self._tables.append(PIECES)
        is_stacked = options.link or (options.stack and not self._table_format)
        self._stacks = stack_layouts(collection.metrics) if is_stacked else []
        if is_stacked and not self._stacks:
            log.warning(
                "No images form a stack, so each is exported by itself. The planes of a stack differ only in the "
                "coordinates t or z, and volumes only in t: give those by input.pattern or a list, and run again."
            )
        done = done_rows(collection.metrics)
        self._ids: list[str] = done["image"].values.tolist()
        self._loads = (n_pixels(done) + _LOAD_OF_AN_IMAGE).tolist()
        if options.min_area is not None and (least := MinimumArea.parse(options.min_area)).unit:
            for unit, image_id in dict(zip(done["unit"].values.tolist(), self._ids, strict=True)).items():
                least.in_square_of(unit, image_id)  # refuses an image before any file is written
        if options.confidence and self._ids:
            for level in self._options.class_levels:
                collection[self._ids[0]].confidence(level, _CORNER)  # likewise, a store of an earlier release

    def paths(self) -> Iterator[Path]:
        """What the export writes, without side-cars. A million images have too many files to keep a list of."""
        if self._table_format:
            return iter(self._table_format.paths(self._folder, self._tables))
        return (self._folder / file.name for file in self._files())

    def _files(self) -> Iterator[PlannedFile]:
        return (file for layout in self._layouts() for file in planned_files(layout, self._options))

    def _side_cars(self) -> Iterator[Path]:
        files = () if self._table_format else self._files()
        return (side_car_of(self._folder / file.name) for file in files if file.has_side_car)

    def run(
        self, *, overwrite: bool, client: "Client | None", cluster: ClusterSettings | None, progress: Progress
    ) -> None:
        """Write everything, or nothing if a file is in the way."""
        if self._folder.is_dir():
            require_free(chain(self.paths(), self._side_cars()), overwrite)
        warn_if_incomplete(self._collection)
        if self._options.has_columns:
            # The store keeps the thresholds that this finds, so the workers do not each look for them.
            for name, formula in self._collection.gates.items():
                log.info("Gate %s: %s", name, formula)
        schemas = {}
        images = None
        if self._options.format == "gpkg":
            require_only_own_layers(next(self.paths()), self._collection.config)
        if self._table_format:
            possible, images = schemas_for(self._collection, self._options, self._stacks)
            schemas = {name: possible[name] for name in self._tables}

        cluster = cluster or ClusterSettings()
        is_asked_for = client is not None or cluster.scheduler or cluster.workers or cluster.kind != "local"
        is_large = sum(self._loads) * len(self._options.levels) > _MOST_LOAD_WITHOUT_A_CLUSTER
        has_shares = len(self._ids) - sum(len(stack.planes) - 1 for stack in self._stacks) > 1
        with writing_to(self._folder), scratch_in(self._folder) as scratch:
            job = ExportJob(self._collection.store, self._options, self._folder, scratch, schemas)
            if is_asked_for or (is_large and has_shares):
                most = min(_LOAD_OF_A_BATCH, sum(self._loads) // _LEAST_BATCHES_ON_A_CLUSTER)
                ended = self._on_dask(self._batches(most, images), job, client, cluster, progress)
            else:
                ended = self._here(self._batches(_LOAD_OF_A_BATCH, images), job, progress)
            if self._table_format:
                progress.begin("joining the tables")
                self._table_format.assemble(self._gathered(ended, schemas), scratch)
                self._table_format.put(scratch, self._folder, self._tables, overwrite=overwrite)

    def _layouts(self) -> Iterator[StackLayout]:
        """Each stack, at the place of its first plane, and each image that is in none."""
        stack_of = {image_id: stack for stack in self._stacks for image_id in stack.planes.values()}
        for image_id in self._ids:
            layout = stack_of.get(image_id) or StackLayout.lone(image_id)
            if layout.first == image_id:
                yield layout

    def _batches(self, most_load: int, images: pa.Table | None) -> Iterator[ExportBatch]:
        row_of = {image_id: row for row, image_id in enumerate(self._ids)}
        remaining = len(row_of)
        layouts: list[StackLayout] = []
        rows: list[int] = []
        number = load = 0
        for layout in self._layouts():
            own_rows = [row_of[image_id] for image_id in layout.planes.values()]
            layouts.append(layout)
            rows += own_rows
            load += sum(self._loads[row] for row in own_rows)
            remaining -= len(own_rows)
            if load >= most_load or not remaining:
                yield ExportBatch(number, layouts, None if images is None else images.take(rows))
                number += 1
                layouts, rows, load = [], [], 0

    def _here(self, batches: Iterable[ExportBatch], job: ExportJob, progress: Progress) -> dict[int, BatchOutcome]:
        progress.begin("exporting", len(self._ids))
        outcomes = {}
        for batch in batches:
            progress.check_cancelled()
            outcomes[batch.number] = export_batch(batch, job)
            progress.completed += batch.n_images
        return outcomes

    def _on_dask(
        self,
        batches: Iterable[ExportBatch],
        job: ExportJob,
        client: "Client | None",
        cluster: ClusterSettings,
        progress: Progress,
    ) -> dict[int, BatchOutcome]:
        # Here, since a small export would take longer to import these than to do its work.
        from distributed import KilledWorker

        from modeseek.flow.cluster.checks import Job, check_workers
        from modeseek.flow.cluster.pool import connect

        outcomes = {}
        with connect(cluster, client, progress, len(self._ids)) as pool:
            pool.wait_for_worker()
            check_workers(pool.client, Job(job.store.config, job.store))
            progress.begin("exporting", len(self._ids))
            for batch, outcome in pool.map(export_on_worker, batches, job):
                if isinstance(outcome, KilledWorker):
                    raise ClusterError(
                        f"Workers kept dying while they exported the batch that begins with {batch.layouts[0].id}. "
                        "They may lack memory: try fewer --workers, or fewer levels."
                    )
                outcomes[batch.number] = outcome
                progress.completed += batch.n_images
        return outcomes

    def _gathered(self, ended: dict[int, BatchOutcome], schemas: dict[str, pa.Schema]) -> Gathered:
        parts: dict[Destination, list[Path]] = defaultdict(list)
        cut_metrics = []
        for number in sorted(ended):
            cut_metrics += ended[number].cut_metrics
            for destination, path in ended[number].parts:
                parts[destination].append(path)
        levels = self._options.levels
        metrics = metrics_table(self._collection.metrics, levels, cut_metrics)
        return Gathered(levels, self._options.levels_in_pieces, metrics, schemas, parts)
