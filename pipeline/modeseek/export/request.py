"""What an export was asked for, and the labels and rows that it writes: the store's, or with linked numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from modeseek.config import Config
from modeseek.core.errors import SettingsError, require_extra, suggest
from modeseek.results.collections.batches import row_batches
from modeseek.results.collections.region_parts import reads_by_rows
from modeseek.results.contents import ALL_ROWS
from modeseek.results.images.levels import checked_level
from modeseek.results.images.result import Result
from modeseek.results.regions.table import with_counts
from modeseek.results.series import linking
from modeseek.results.series.linking import Columns, PlaneOpener, linked_values, renumbered
from modeseek.results.series.stack_layout import StackLayout, z_step
from modeseek.results.windows import WindowReader
from modeseek.store.root import Store

FORMATS = ("tiff", "ome-zarr", "geojson", "gpkg", "csv", "parquet")
_WITH_POLYGONS = ("geojson", "gpkg")
_WITH_COLUMNS = (*_WITH_POLYGONS, "csv", "parquet")


@dataclass(frozen=True)
class Request:
    """The fields are the parameters of `Collection.export`."""

    format: str
    levels: Sequence[str]  # none stands for all that are stored
    pixels: bool = False
    simplify: float = 0.0
    stack: bool = False
    link: bool = False
    channel_names: bool = False
    parent: str | None = None

    def checked(self, config: Config) -> "Request":
        """Refuse what cannot be done with a store of these settings, and spell out the levels."""
        format = self.format.lower()
        if format not in FORMATS:
            raise SettingsError(f"There is no format {self.format!r}. {suggest(self.format, FORMATS)}")
        if format == "gpkg":
            require_extra("geo", ["pyogrio"], "Writing regions.gpkg")
        if not 0 <= self.simplify < math.inf:
            raise SettingsError(f"--simplify is a number of pixels, 0 or more, not {self.simplify}.")
        if self.simplify and format not in _WITH_POLYGONS:
            raise SettingsError(f"--simplify is for polygons, which {format} has not. Export as geojson or gpkg.")
        if (self.parent or self.channel_names) and format not in _WITH_COLUMNS:
            raise SettingsError(
                f"--parent and --channel-names are for region tables, which {format} has not. "
                f"Export as {', '.join(_WITH_COLUMNS)}."
            )
        if format in _WITH_POLYGONS and not config.output.regions:
            raise SettingsError("Polygons need the region tables, and output.regions was off. Export as tiff.")
        if self.parent:
            checked_level(self.parent, config)
        levels = [checked_level(level, config) for level in dict.fromkeys(self.levels or config.stored_levels)]
        return replace(self, format=format, levels=levels)


class Planes:
    """The images of one stack, or one image by itself."""

    def __init__(self, store: Store, layout: StackLayout, request: Request) -> None:
        self.layout = layout
        self.request = request
        self._open = PlaneOpener(store, layout)
        self._latest: Result | None = None
        self._links: dict[str, linking.Links] = {}

    def result(self, image_id: str) -> Result:
        """Open an image. The latest stays open, with what it has decoded, for its other levels."""
        if self._latest is None or self._latest.id != image_id:
            self._latest = self._open(image_id)
        return self._latest

    def labels(self, image_id: str, level: str) -> WindowReader:
        result = self.result(image_id)
        if not self.request.link:
            return partial(result.level, level)
        return partial(linking.numbered, result, level, self._linked(level).numbers[image_id])

    def columns(self, image_id: str, level: str, rows: slice = ALL_ROWS) -> Columns:
        request = self.request
        result = self.result(image_id)
        columns = result.columns(level, parent=request.parent, channel_names=request.channel_names, rows=rows)
        if not request.link:
            return columns
        if request.parent:
            columns["parent"] = self._linked(request.parent).numbers[image_id][columns["parent"]]
        return renumbered(columns, self._linked(level).numbers[image_id])

    def column_parts(self, image_id: str, level: str) -> Iterator[Columns]:
        """Give the same rows some at a time, since all of a slide's may not fit in memory."""
        result = self.result(image_id)
        is_divided = reads_by_rows(result.config, level, self.request.parent)
        for rows in row_batches(result.n_regions(level)) if is_divided else [ALL_ROWS]:
            yield self.columns(image_id, level, rows)

    def linked_columns(self, level: str) -> Columns:
        """One row for each object of the whole stack."""
        tables = (
            with_counts(self.columns(image_id, level), self.result(image_id).n_missing(level))
            for image_id in self.layout.planes.values()
        )
        step = z_step(self.layout, self._open.first.description)
        return linked_values(self.layout, self._linked(level), tables, step)

    def _linked(self, level: str) -> linking.Links:
        if level not in self._links:
            self._links[level] = linking.link(self.layout, self._open, level, linking.MIN_OVERLAP)
        return self._links[level]
