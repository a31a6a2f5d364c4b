"""metrics/: one row an image, derived from the markers and the failures."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from modeseek.core.errors import StoreError
from modeseek.core.metrics import SCORES, level_metrics
from modeseek.core.text import caseless, natural_order
from modeseek.store import encoding, layout
from modeseek.store.clearing import remove_own
from modeseek.store.folder import parse_metadata
from modeseek.store.root import Store, checksums, damage
from modeseek.store.runs import FailureRow, Failures, Runs

if TYPE_CHECKING:
    from xarray import Dataset

Columns = dict[str, NDArray[Any]]
_VARIABLES = layout.METRIC_VARIABLES
_BEHIND = {
    "behind": "This table is behind the images: a run is under way, or was interrupted. "
    "Finish the run, or use modeseek.open(store).metrics, which is always current."
}
# Release 0.1.0 sorted the ids by their characters, and its tables lack this attribute.
_IN_NATURAL_ORDER = {"order": "natural"}


def rows(store: Store, image_ids: Iterable[str]) -> Columns:
    """The rows of those images that are committed."""
    levels = store.config.stored_levels
    found = []
    for image_id in image_ids:
        if marker := store.marker(image_id):
            by_level = [level_metrics(marker, level) for level in levels]
            pixel_height, pixel_width = marker.pixel_size or (math.nan, math.nan)
            row = {
                "image": image_id,
                "source": marker.source.path,
                "status": "done",
                "error": "",
                "height": marker.height,
                "width": marker.width,
                "channels": marker.channels,
                "pixel_height": pixel_height,
                "pixel_width": pixel_width,
                "unit": marker.unit or "",
                "seconds": marker.seconds,
                "coords": marker.coords,
            }
            found.append(row | {name: [metrics[name] for metrics in by_level] for name in by_level[0]})
    return _columns(found, len(levels))


def _columns(found: Sequence[Mapping[str, Any]], n_levels: int) -> Columns:
    columns = {"coords": np.array([row["coords"] for row in found], object)}
    for name, variable in _VARIABLES.items():
        if name != "level":
            shape = (len(found), n_levels)[: len(variable.dims)]
            columns[name] = layout.typed([row[name] for row in found], variable).reshape(shape)
    return columns


def assemble(store: Store, parts: Sequence[Columns], failures: Failures) -> Columns:
    """Join rows, add the failures, put the ids in natural order, and give each coordinate a column."""
    levels = store.config.stored_levels
    blank: dict[str, Any] = dict.fromkeys(SCORES, [math.nan] * len(levels)) | {"n_regions": [0] * len(levels)}
    blank |= dict.fromkeys(("height", "width", "channels"), 0) | {"unit": "", "status": "failed"}
    blank |= dict.fromkeys(("pixel_height", "pixel_width", "seconds"), math.nan)
    failed = [blank | {"image": image_id} | failure.model_dump() for image_id, failure in failures.items()]
    parts = [_columns(failed, len(levels)), *parts]
    # Of two rows with one id the first is kept, so a failure stands over a result.
    order = _sorted_rows(np.concatenate([part["image"] for part in parts]).tolist())
    columns = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    coords = columns.pop("coords")
    columns["level"] = np.array(levels, object)
    for name in sorted({name for row in coords for name in row}):
        columns[_free_name(name, columns)] = _coordinate([row.get(name) for row in coords])
    return columns


def _sorted_rows(image_ids: list[str]) -> list[int]:
    """The first row of each id, in natural order of the ids."""
    first_row: dict[str, int] = {}
    for row, image_id in enumerate(image_ids):
        first_row.setdefault(image_id, row)
    return [first_row[image_id] for image_id in sorted(first_row, key=natural_order)]


def _free_name(name: str, taken: Iterable[str]) -> str:
    """Each column is a folder, so no two names may be one on a disk that ignores letter case."""
    folded = set(map(caseless, taken))
    while caseless(name) in folded:
        name = f"list_{name}"
    return name


def _coordinate(values: list[Any]) -> NDArray[Any]:
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values], object)
    return np.array(values, np.int64 if all(isinstance(value, int) for value in values) else np.float64)


def variables_of(columns: Columns) -> dict[str, layout.Variable]:
    coordinate = layout.Variable(("image",), None, "A coordinate of the image")
    return {name: _VARIABLES.get(name, coordinate) for name in columns}


def write(store: Store, columns: Columns, *, behind: bool) -> None:
    """`behind` says that a run is unfinished, so that the images may soon be, or already are, ahead of this."""
    chunks, encodings = encoding.encode_arrays(columns, variables_of(columns))
    objects, members = encoding.hierarchy(encodings, {})
    objects |= chunks
    attributes: dict[str, Any] = {"checksums": checksums(objects)} | _IN_NATURAL_ORDER
    if coordinates := [name for name in columns if name not in _VARIABLES]:
        attributes["coordinates"] = " ".join(coordinates)
    if behind:
        attributes |= _BEHIND
    folder = store.folder / layout.METRICS
    for stale in set(folder.subfolders()) - set(columns):
        remove_own(folder / stale)
    folder.sweep()
    folder.put(objects)
    folder.put({"zarr.json": encoding.consolidated(encoding.to_json(encoding.group(attributes)), members)})


def mark_behind(store: Store) -> None:
    """Call this before any image changes, so that the mark is there however the run ends."""
    folder = store.folder / layout.METRICS
    if metadata := folder.metadata():
        metadata["attributes"] |= _BEHIND
        folder.put({"zarr.json": encoding.to_json(metadata)})


def is_whole(store: Store) -> bool:
    """Whether metrics/ is there, and every object of it is from one write."""
    folder = store.folder / layout.METRICS
    sums = (folder.attributes() or {}).get("checksums", {})
    return bool(sums) and not damage(folder, sums)


def read(store: Store) -> "Dataset | None":
    """metrics/ in memory, in natural order; None if it is missing or damaged."""
    from modeseek.store.reading import Snapshot  # xarray is slow to import, and workers do not need it

    folder = store.folder / layout.METRICS
    metadata = folder.get("zarr.json")
    if metadata is None or parse_metadata(metadata) is None:
        return None
    try:
        metrics = Snapshot(folder, metadata).open_group().load()
    except StoreError:
        return None
    if _IN_NATURAL_ORDER.items() <= metrics.attrs.items():
        return metrics
    return metrics.isel(image=_sorted_rows(metrics["image"].values.tolist()))


def read_current(store: Store) -> "Dataset | None":
    """The same, but also None if it may be behind the images."""
    metrics = None if Runs(store.folder).records() else read(store)
    return None if metrics is None or "behind" in metrics.attrs else metrics


def is_still_current(store: Store, metrics: "Dataset | None") -> bool:
    """Whether `read_current` would give these metrics again."""
    if metrics is None or Runs(store.folder).records():
        return False
    now = (store.folder / layout.METRICS).attributes() or {}
    return "behind" not in now and now.get("checksums") == metrics.attrs["checksums"]


def failures_in(store: Store) -> Failures:
    """The failures as metrics/ has them, from which a lost ledger is restored."""
    metrics = read(store)
    if metrics is None:
        return {}
    failed = metrics.isel(image=metrics["status"].values == "failed")
    failures = {}
    for row in failed.drop_dims("level").to_dataframe().reset_index().to_dict("records"):
        coords = {str(name): row[name] for name in failed.coords if name not in _VARIABLES}
        given = {name: value for name, value in coords.items() if value == value and value != ""}  # NaN is a blank
        failures[row["image"]] = FailureRow(source=row["source"], error=row["error"], coords=given)
    return failures
