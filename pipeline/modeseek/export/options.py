"""What an export was asked for, and the labels and rows that it writes: the store's, or with linked numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from modeseek.config import Config
from modeseek.config.levels import LEVELS, tree_cut_by
from modeseek.core.errors import SettingsError, require_extra, suggest
from modeseek.results.collections.batches import row_batches
from modeseek.results.collections.region_parts import reads_by_rows
from modeseek.results.contents import ALL_ROWS
from modeseek.results.images.levels import checked_level
from modeseek.results.images.result import Result
from modeseek.results.stacks import linking
from modeseek.results.stacks.layout import StackLayout
from modeseek.results.stacks.linking import PlaneOpener, RegionColumns, linked_values, renumbered
from modeseek.results.windows import WindowReader
from modeseek.store.root import Store

_FORMATS = ("tiff", "ome-zarr", "geojson", "gpkg", "csv", "parquet")
_WITH_POLYGONS = ("geojson", "gpkg")
_WITH_COLUMNS = (*_WITH_POLYGONS, "csv", "parquet")


@dataclass(frozen=True)
class ExportOptions:
    """The fields are the parameters of `Collection.export`."""

    format: str
    levels: Sequence[str]  # none stands for all that are stored
    pixels: bool = False
    simplify: float = 0.0
    stack: bool = False
    link: bool = False
    channel_names: bool = False
    parent: str | None = None

    @property
    def has_columns(self) -> bool:
        return self.format.lower() in _WITH_COLUMNS

    def checked(self, config: Config) -> "ExportOptions":
        """Refuse what cannot be done with a store of these settings, and spell out the levels."""
        format = self.format.lower()
        if format not in _FORMATS:
            raise SettingsError(f"There is no format {self.format!r}. {suggest(self.format, _FORMATS)}")
        if format == "gpkg":
            require_extra("geo", ["pyogrio"], "Writing regions.gpkg")
        if not 0 <= self.simplify < math.inf:
            raise SettingsError(f"--simplify is a number of pixels, 0 or more, not {self.simplify}.")
        if self.simplify and format not in _WITH_POLYGONS:
            raise SettingsError(f"--simplify is for polygons, which {format} has not. Export as geojson or gpkg.")
        if (self.parent or self.channel_names) and not self.has_columns:
            raise SettingsError(
                f"--parent and --channel-names are for region tables, which {format} has not. "
                f"Export as {', '.join(_WITH_COLUMNS)}."
            )
        if format in _WITH_POLYGONS and not config.output.regions:
            raise SettingsError("Polygons need the region tables, and output.regions was off. Export as tiff.")
        if self.parent:
            checked_level(self.parent, config)
        levels = [checked_level(level, config) for level in dict.fromkeys(self.levels or config.stored_levels)]
        if format == "gpkg" and {"metrics", "linked"} & set(levels):
            raise SettingsError("A GeoPackage has the names metrics and linked for its tables. Export as geojson.")
        return replace(self, format=format, levels=levels)


def names_a_level(name: str, config: Config) -> bool:
    """Tell whether an earlier export may have written a level of this name."""
    return name in config.stored_levels or name in LEVELS or tree_cut_by(name) is not None


class ExportedPlanes:
    """The images of one stack, or one image by itself."""

    def __init__(self, store: Store, layout: StackLayout, options: ExportOptions) -> None:
        self.layout = layout
        self.options = options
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
        if not self.options.link:
            return partial(result.level, level)
        return partial(linking.numbered, result, level, self._linked(level).numbers[image_id])

    def columns(self, image_id: str, level: str, rows: slice = ALL_ROWS) -> RegionColumns:
        options = self.options
        result = self.result(image_id)
        columns = result.columns(level, parent=options.parent, channel_names=options.channel_names, rows=rows)
        if not options.link:
            return columns
        if parent := options.parent or linking.parent_of(result.config, level):
            columns["parent"] = self._linked(parent).numbers[image_id][columns["parent"]]
        return renumbered(columns, self._linked(level).numbers[image_id])

    def column_parts(self, image_id: str, level: str) -> Iterator[RegionColumns]:
        """Give the same rows some at a time, since all of a slide's may not fit in memory."""
        result = self.result(image_id)
        is_divided = reads_by_rows(result.config, level, self.options.parent)
        for rows in row_batches(result.n_regions(level)) if is_divided else [ALL_ROWS]:
            yield self.columns(image_id, level, rows)

    def linked_columns(self, level: str) -> RegionColumns:
        """One row for each object of the whole stack."""
        return linked_values(self._open, level, self._linked(level), channel_names=self.options.channel_names)

    def _linked(self, level: str) -> linking.Links:
        level = self._open.store.config.family_of(level)[0]  # all of a family have the same links
        if level not in self._links:
            self._links[level] = linking.link(self.layout, self._open, level, linking.MIN_OVERLAP)
        return self._links[level]
