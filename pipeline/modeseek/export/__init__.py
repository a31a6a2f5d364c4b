"""A store's results in the formats that other programs read."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from modeseek.core.errors import NotFoundError, SettingsError, suggest
from modeseek.core.locations import Place, as_file_name
from modeseek.core.outputs import local_path, replacing, require_free
from modeseek.export import geojson, ome_zarr, tables, tiff
from modeseek.results.collection import Collection

FORMATS = ("tiff", "geojson", "csv", "ome-zarr")


def export(
    collection: Collection,
    folder: Place,
    format: str,
    levels: Sequence[str] | str | None = None,
    *,
    pixels: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write the `levels`, by default all, and return the paths. Nothing is written if one of them exists.

    `pixels` gives GeoJSON in pixel coordinates also where the source has a georeference.
    """
    root = local_path(folder)
    known = collection.config.stored_levels
    if isinstance(levels, str):
        levels = [levels]
    chosen = list(dict.fromkeys(levels or known))
    for level in chosen:
        if level not in known:
            raise NotFoundError("level", level, known)

    def of_image(write: Callable[..., None], image_id: str, *args: object) -> Callable[[Path], None]:
        return lambda path: write(path, collection[image_id], *args)

    writers: dict[str, Callable[[Path], None]]
    match format.lower():
        case "tiff":
            writers = {f"{i}.{level}.tif": of_image(tiff.write_level, i, level) for i in collection for level in chosen}
        case "geojson":
            writers = {
                f"{i}.{level}.geojson": of_image(geojson.write, i, level, pixels)
                for i in collection
                for level in chosen
            }
        case "ome-zarr":
            writers = {f"{i}.ome.zarr": of_image(ome_zarr.write, i, chosen) for i in collection}
        case "csv":
            writers = {"metrics.csv": partial(tables.write_metrics, collection, chosen)}
            if collection.config.output.regions:
                writers["regions.csv"] = partial(tables.write_regions, collection, chosen)
        case _:
            raise SettingsError(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    paths = [root / as_file_name(name) for name in writers]  # a store from another system may hold any id
    require_free(paths, overwrite)
    for path, write in zip(paths, writers.values(), strict=True):
        with replacing(path) as written:
            write(written)
    return paths
