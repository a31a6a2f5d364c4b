"""What an export was asked for, and the labels and rows that it writes: the store's, or with linked numbers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import LEVELS, Kind, tree_cut_by
from modeseek.config.settings import levels_of_kind
from modeseek.core.arrays import Array
from modeseek.core.errors import SettingsError, require_extra, some, suggest
from modeseek.export.class_maps import ClassMap, MinimumArea
from modeseek.export.polygons import MapOrPixels, Polygons, trace
from modeseek.results.collections.batches import row_batches
from modeseek.results.collections.region_parts import reads_by_rows
from modeseek.results.contents import ALL_ROWS
from modeseek.results.images.levels import checked_level
from modeseek.results.images.no_data import possible_classes
from modeseek.results.images.result import Result, parent_columns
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
    """The fields but the last are the parameters of `Collection.export`."""

    format: str
    levels: Sequence[str]  # none stands for all that are stored
    pixels: bool = False
    simplify: float = 0.0
    stack: bool = False
    link: bool = False
    channel_names: bool = False
    parent: str | None = None
    min_area: float | str | None = None
    dissolve: bool = False
    confidence: bool = False
    # The `possible_classes` of each of `levels` that has classes. `checked` finds them, as workers read no model.
    class_levels: Mapping[str, list[int] | None] = field(default_factory=dict)

    @property
    def levels_in_pieces(self) -> Sequence[str]:
        """Those that get a polygon for each connected piece."""
        return list(self.class_levels) if self.format in _WITH_POLYGONS and not self.dissolve else ()

    @property
    def has_columns(self) -> bool:
        return self.format.lower() in _WITH_COLUMNS

    def checked(self, config: Config) -> "ExportOptions":
        """Refuse what cannot be done with a store of these settings, and spell out the levels."""
        format = self.format.lower()
        if format not in _FORMATS:
            raise SettingsError(f"There is no format {self.format!r}. {suggest(self.format, _FORMATS)}")
        if config.input.volumes and format in _WITH_POLYGONS:
            raise SettingsError(
                f"This store has volumes, and the polygons of {format} are flat. "
                "Export the labels as tiff or ome-zarr, and the tables as csv or parquet."
            )
        if config.input.volumes and self.link:
            raise SettingsError(
                "--link joins planes, and this store has volumes, whose objects have one number in all slices already. "
                "Leave it out. To follow objects through time, use `modeseek track`."
            )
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
        with_classes = levels_of_kind(config, Kind.CLASSES)
        of_classes = {level: possible_classes(level, config) for level in levels if level in with_classes}
        checked = replace(self, format=format, levels=levels, class_levels=of_classes)
        checked._check_options_of_classes()
        return checked

    def _check_options_of_classes(self) -> None:
        if self.min_area is not None:
            MinimumArea.parse(self.min_area)
        for option, is_given, formats in [
            ("--min-area", self.min_area is not None, ("tiff", "ome-zarr", *_WITH_POLYGONS)),
            ("--dissolve", self.dissolve, _WITH_POLYGONS),
            ("--confidence", self.confidence, ("tiff",)),
        ]:
            if is_given and self.format not in formats:
                raise SettingsError(f"{option} is not for {self.format}. Leave it out, or export as {some(formats)}.")
            if is_given and not self.class_levels:
                raise SettingsError(
                    f"{option} is for levels of classes, and there is none among {some(self.levels)}. "
                    "Leave it out, or export a level that a model of classes made."
                )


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
        self._latest_map: ClassMap | None = None
        self._links: dict[str, linking.Links] = {}

    def result(self, image_id: str) -> Result:
        """Open an image. The latest stays open, with what it has decoded, for its other levels."""
        if self._latest is None or self._latest.id != image_id:
            self._latest = self._open(image_id)
        return self._latest

    def class_map(self, image_id: str, level: str) -> ClassMap:
        """The latest is kept, with its pieces, for the raster of its confidence."""
        result = self.result(image_id)
        if self._latest_map is None or (self._latest_map.result.id, self._latest_map.level) != (image_id, level):
            possible = self.options.class_levels[level]
            has_background = possible is None or 0 in possible
            self._latest_map = ClassMap(result, level, self.options.min_area, has_background=has_background)
        return self._latest_map

    def labels(self, image_id: str, level: str) -> WindowReader:
        if level in self.options.class_levels:  # linking leaves their numbers as they are
            return self.class_map(image_id, level).classes
        result = self.result(image_id)
        if not self.options.link:
            return partial(result.level, level)
        return partial(linking.numbered, result, level, self._linked(level).numbers[image_id])

    def columns(self, image_id: str, level: str, rows: slice = ALL_ROWS) -> RegionColumns:
        options = self.options
        result = self.result(image_id)
        columns = result.columns(level, parent=options.parent, channel_names=options.channel_names, rows=rows)
        return self._with_links(columns, image_id, level)

    def outlined(self, image_id: str, level: str) -> tuple[RegionColumns, Iterator[tuple[Polygons, Array]]]:
        """Give the rows that get a polygon. Also trace and place those, some at a time, each with its row."""
        options = self.options
        result = self.result(image_id)
        if level in options.levels_in_pieces or (level in options.class_levels and options.min_area is not None):
            read, table = self.class_map(image_id, level).regions(dissolve=options.dissolve)
            if options.parent:
                table |= parent_columns(result, read, options.parent)
            table = self._with_links(table, image_id, level)
            as_read = table | {"label": np.arange(1, table["label"].size + 1)}
        else:
            read = self.labels(image_id, level)
            table = as_read = self.columns(image_id, level)
        placement = MapOrPixels.of(result.description, pixels=options.pixels)
        traced = trace(read, result.shape, as_read, options.simplify)
        by_label = np.argsort(as_read["label"])  # labels are in no order once they are linked
        ascending = as_read["label"][by_label]
        return table, ((placement.apply(each), by_label[ascending.searchsorted(each.labels)]) for each in traced)

    def _with_links(self, columns: RegionColumns, image_id: str, level: str) -> RegionColumns:
        if not self.options.link:
            return columns
        if parent := self.options.parent or linking.parent_of(self._open.store.config, level):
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
