"""A store, opened for reading."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import xarray as xr

from modeseek.analysis.result import Result
from modeseek.config import Config
from modeseek.errors import NotFoundError
from modeseek.locations import Place, locate
from modeseek.store import layout, metrics_table, runs
from modeseek.store.reading import open_group
from modeseek.store.root import Store


def open(store: Place) -> "Collection":
    """Open a store. Nothing but its header is read until it is asked for."""
    return Collection(Store.open(locate(store)))


class Collection(Mapping[str, Result]):
    """The committed images of a store, by id. The list of ids and the metrics are read once."""

    def __init__(self, store: Store) -> None:
        self.store = store

    @cached_property
    def config(self) -> Config:
        return self.store.config

    @cached_property
    def _ids(self) -> list[str]:
        return sorted(self.store.image_ids())

    @cached_property
    def metrics(self) -> xr.Dataset:
        """A Dataset over (image, level), failed images included."""
        store = self.store
        if not runs.records(store) and metrics_table.is_whole(store):
            return open_group(store.folder / layout.METRICS, "", ()).load()
        # A run is under way or was interrupted, so the images themselves are the only truth.
        columns = metrics_table.assemble(store, [metrics_table.rows(store, self._ids)], runs.failures(store))
        variables = metrics_table.variables_of(columns)
        dataset = xr.Dataset({name: (variables[name].dims, values) for name, values in columns.items()})
        return dataset.set_coords([name for name in columns if name not in layout.METRIC_VARIABLES])

    def __getitem__(self, image_id: str) -> Result:
        marker = self.store.marker(image_id) if isinstance(image_id, str) else None
        if marker is None:
            if failure := runs.failures(self.store).get(image_id):
                raise NotFoundError(f"The image {image_id!r} failed: {failure['error']}")
            raise NotFoundError("image", image_id, self._ids)
        written = marker.pop("checksums")
        paths = {path for path in layout.IMAGE_VARIABLES if f"{path}/zarr.json" in written}
        reader = partial(open_group, self.store.image_folder(image_id), written=written)
        return Result(image_id, self.config, marker, paths, reader)

    def __contains__(self, image_id: object) -> bool:
        return isinstance(image_id, str) and self.store.marker(image_id) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return (
            f"<modeseek.Collection {self.store.location}: {len(self):,} images; "
            f"levels {', '.join(self.config.stored_levels)}>"
        )
