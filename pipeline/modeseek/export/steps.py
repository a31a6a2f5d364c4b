"""The steps of an export: plan, refuse what is in the way, write batches here or on Dask, and join tables."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from modeseek.config import ClusterSettings
from modeseek.core.errors import ClusterError
from modeseek.core.locations import Place
from modeseek.core.outputs import is_signed, local_path, put, require_free, scratch_in, sign, writing_to
from modeseek.export import tables
from modeseek.export.options import Request
from modeseek.export.schema import LINKED, REGIONS, Gathered, metrics_table, schemas_for
from modeseek.export.tasks import Batch, Order, Outcome, export_batch, export_on_worker, files_of
from modeseek.flow.progress import Progress
from modeseek.results.collections.collection import Collection, warn_if_incomplete
from modeseek.results.collections.listing import done_rows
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


class Export:
    """An export that has been checked, and is ready to `run`."""

    def __init__(self, collection: Collection, folder: Place, request: Request) -> None:
        self._collection = collection
        self._folder = local_path(folder)
        self._request = request.checked(collection.config)
        self._table_format = tables.FORMATS.get(self._request.format)
        self._tables = [REGIONS, *([LINKED] if request.link else [])] if collection.config.output.regions else []
        is_stacked = request.link or (request.stack and not self._table_format)
        self._stacks = stack_layouts(collection.metrics) if is_stacked else []
        if is_stacked and not self._stacks:
            log.warning(
                "No images form a stack, so each is exported by itself. The planes of a stack differ only in the "
                "coordinates t or z: give those by input.pattern or a list, and run again."
            )
        done = done_rows(collection.metrics)
        self._ids: list[str] = done["image"].values.tolist()
        self._loads = (done["height"].values * done["width"].values + _LOAD_OF_AN_IMAGE).tolist()

    def paths(self) -> Iterator[Path]:
        """What the export writes. A million images have too many files to keep a list of."""
        if self._table_format:
            return (self._folder / name for name in self._table_format.file_names(self._tables))
        return (self._folder / file.name for layout in self._layouts() for file in files_of(layout, self._request))

    def run(
        self, *, overwrite: bool, client: "Client | None", cluster: ClusterSettings | None, progress: Progress
    ) -> None:
        """Write everything, or nothing if a file is in the way."""
        if self._folder.is_dir():
            require_free(self.paths(), overwrite)
        warn_if_incomplete(self._collection)
        schemas = {}
        images = None
        if self._table_format:
            for path in self.paths():
                self._table_format.require_replaceable(path)
            regions, linked, images = schemas_for(self._collection, self._request, self._stacks)
            schemas = {name: {REGIONS: regions, LINKED: linked}[name] for name in self._tables}

        cluster = cluster or ClusterSettings()
        is_asked_for = client is not None or cluster.scheduler or cluster.workers or cluster.kind != "local"
        is_large = sum(self._loads) * len(self._request.levels) > _MOST_LOAD_WITHOUT_A_CLUSTER
        has_shares = len(self._ids) - sum(len(stack.planes) - 1 for stack in self._stacks) > 1
        with writing_to(self._folder), scratch_in(self._folder) as scratch:
            order = Order(self._collection.store, self._request, self._folder, scratch, schemas)
            if is_asked_for or (is_large and has_shares):
                most = min(_LOAD_OF_A_BATCH, sum(self._loads) // _LEAST_BATCHES_ON_A_CLUSTER)
                ended = _on_dask(self._batches(most, images), order, client, cluster, progress, len(self._ids))
            else:
                ended = _here(self._batches(_LOAD_OF_A_BATCH, images), order, progress, len(self._ids))
            if self._table_format:
                self._assemble([ended[number] for number in sorted(ended)], order, progress)
                if overwrite:
                    self._drop_earlier_tables()
                self._put_tables(scratch)

    def _layouts(self) -> Iterator[StackLayout]:
        """Each stack, at the place of its first plane, and each image that is in none."""
        stack_of = {image_id: stack for stack in self._stacks for image_id in stack.planes.values()}
        for image_id in self._ids:
            layout = stack_of.get(image_id) or StackLayout.lone(image_id)
            if layout.first == image_id:
                yield layout

    def _batches(self, most_load: int, images: pa.Table | None) -> Iterator[Batch]:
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
                yield Batch(number, layouts, None if images is None else images.take(rows))
                number += 1
                layouts, rows, load = [], [], 0

    def _assemble(self, outcomes: Sequence[Outcome], order: Order, progress: Progress) -> None:
        """Put the parts together, in the scratch folder."""
        assert self._table_format is not None
        progress.begin("joining the tables")
        levels = self._request.levels
        rows = [row for outcome in outcomes for row in outcome.cut_metrics]
        of_cuts = pd.DataFrame(rows).set_index(["image", "level"]) if rows else pd.DataFrame()
        metrics = metrics_table(self._collection.metrics, levels, of_cuts)
        parts = [part for outcome in outcomes for part in outcome.parts]
        self._table_format.assemble(Gathered(levels, metrics, order.schemas, parts), order.scratch)

    def _put_tables(self, scratch: Path) -> None:
        """Move the tables into place, once all are whole."""
        assert self._table_format is not None
        for path in self.paths():
            with writing_to(path):
                for file in self._table_format.files_of(scratch / path.name):
                    sign(file)
                put(scratch / path.name, path, self._table_format.files_of)

    def _drop_earlier_tables(self) -> None:
        """Delete those of an earlier export that this one lacks, since their rows do not fit the new tables."""
        assert self._table_format is not None
        possible = {self._folder / name for name in self._table_format.file_names([REGIONS, LINKED])}
        for table in possible.difference(self.paths()):
            files = self._table_format.files_of(table)
            if table.is_symlink() or not all(map(is_signed, files)):
                log.warning("%s is kept, as it may be your own. It is no part of this export.", table)
                continue
            for file in files:
                file.unlink()
            with suppress(OSError):  # it is no folder, or holds files of the user's
                table.rmdir()


def _here(batches: Iterable[Batch], order: Order, progress: Progress, n_images: int) -> dict[int, Outcome]:
    progress.begin("exporting", n_images)
    outcomes = {}
    for batch in batches:
        progress.check_cancelled()
        outcomes[batch.number] = export_batch(batch, order)
        progress.completed += batch.n_images
    return outcomes


def _on_dask(
    batches: Iterable[Batch],
    order: Order,
    client: "Client | None",
    cluster: ClusterSettings,
    progress: Progress,
    n_images: int,
) -> dict[int, Outcome]:
    # Here, since a small export would take longer to import these than to do its work.
    from distributed import KilledWorker

    from modeseek.flow.cluster.checks import Job, check_workers
    from modeseek.flow.cluster.pool import connect

    outcomes = {}
    with connect(cluster, client, progress, n_images) as pool:
        pool.wait_for_worker()
        check_workers(pool.client, Job(order.store.config, order.store))
        progress.begin("exporting", n_images)
        for batch, outcome in pool.map(export_on_worker, batches, order):
            if isinstance(outcome, KilledWorker):
                raise ClusterError(
                    f"Workers kept dying while they exported the batch that begins with {batch.layouts[0].id}. "
                    "They may lack memory: try fewer --workers, or fewer levels."
                )
            outcomes[batch.number] = outcome
            progress.completed += batch.n_images
    return outcomes
