"""What an export was asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from modeseek.config import Config
from modeseek.core.errors import SettingsError, suggest
from modeseek.results.level_names import checked_level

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
