"""metrics/: one row an image, derived from the markers and the failures."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modeseek.metrics import SCORES, level_metrics
from modeseek.store import encoding, layout, runs
from modeseek.store.root import Store, checksums

Columns = dict[str, NDArray[Any]]
_VARIABLES = layout.METRIC_VARIABLES


def rows(store: Store, image_ids: Iterable[str]) -> Columns:
    """The rows of those images that are committed."""
    levels, found = store.config.stored_levels, []
    for image_id in image_ids:
        if marker := store.marker(image_id):
            by_level = [level_metrics(marker, level) for level in levels]
            row = {name: [metrics[name] for metrics in by_level] for name in by_level[0]}
            row |= {name: marker[name] for name in ("height", "width", "channels", "seconds", "coords")}
            row |= zip(("pixel_height", "pixel_width"), marker.get("pixel_size", [math.nan] * 2), strict=True)
            row["unit"] = marker.get("unit", "")
            found.append(row | {"image": image_id, "source": marker["source"]["path"], "status": "done", "error": ""})
    return _columns(found, len(levels))


def _columns(found: Sequence[Mapping[str, Any]], n_levels: int) -> Columns:
    columns = {"coords": np.array([row["coords"] for row in found], object)}
    for name, variable in _VARIABLES.items():
        if name != "level":
            shape = (len(found), n_levels)[: len(variable.dims)]
            columns[name] = layout.typed([row[name] for row in found], variable).reshape(shape)
    return columns


def assemble(store: Store, parts: Sequence[Columns], failures: runs.Failures) -> Columns:
    """Join rows, add the failures, sort by id, and give each coordinate a column."""
    levels = store.config.stored_levels
    blank: dict[str, Any] = dict.fromkeys(SCORES, [math.nan] * len(levels)) | {"n_regions": [0] * len(levels)}
    blank |= dict.fromkeys(("height", "width", "channels"), 0) | {"unit": "", "status": "failed"}
    blank |= dict.fromkeys(("pixel_height", "pixel_width", "seconds"), math.nan)
    failed = [blank | {"image": image_id} | failure for image_id, failure in failures.items()]
    parts = [_columns(failed, len(levels)), *parts]
    _, order = np.unique(np.concatenate([part["image"] for part in parts]), return_index=True)
    columns = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    coords = columns.pop("coords")
    for name in sorted({name for row in coords for name in row}):
        columns[name] = _coordinate([row.get(name) for row in coords])
    return columns | {"level": np.array(levels, object)}


def _coordinate(values: list[Any]) -> NDArray[Any]:
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values], object)
    return np.array(values, np.int64 if all(isinstance(value, int) for value in values) else np.float64)


def variables_of(columns: Columns) -> dict[str, layout.Variable]:
    coordinate = layout.Variable(("image",), None, "A coordinate of the image")
    return {name: _VARIABLES.get(name, coordinate) for name in columns}


def write(store: Store, columns: Columns) -> None:
    chunks, encodings = encoding.encode_arrays(columns, variables_of(columns))
    objects, members = encoding.hierarchy(encodings, {})
    objects |= chunks
    attributes: dict[str, Any] = {"checksums": checksums(objects)}
    if coordinates := [name for name in columns if name not in _VARIABLES]:
        attributes["coordinates"] = " ".join(coordinates)
    folder = store.folder / layout.METRICS
    for stale in set(folder.names()) - set(columns) - {"zarr.json"}:
        folder.remove(stale)
    folder.put(objects)
    folder.put({"zarr.json": encoding.to_json(encoding.group(attributes, members))})


def is_whole(store: Store) -> bool:
    """Whether metrics/ is there, and every object of it is from one write."""
    folder = store.folder / layout.METRICS
    sums = (folder.attributes() or {}).get("checksums", {})
    return bool(sums) and all(zlib.crc32(folder.get(key) or b"") == value for key, value in sums.items())
