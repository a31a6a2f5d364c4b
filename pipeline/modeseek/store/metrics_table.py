"""metrics/: one row an image, derived from the markers and the ledger."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from modeseek.config.levels import Kind
from modeseek.core.errors import StoreError
from modeseek.core.metrics import (
    QUALITIES,
    SCORES,
    coordinate_of,
    level_metrics,
    level_quality,
    plain_spelling,
    spelling_key,
)
from modeseek.core.names import split_plane
from modeseek.core.text import caseless, natural_order
from modeseek.store import encoding, layout, upgrade
from modeseek.store.clearing import remove_own
from modeseek.store.reading import Snapshot
from modeseek.store.root import Store, checksums, damage
from modeseek.store.runs import FailureRow, Failures, Ledger, Runs

if TYPE_CHECKING:
    from xarray import Dataset

Columns = dict[str, NDArray[Any]]
_BEHIND = {
    "behind": "This table is behind the images: a run is under way, or was interrupted. "
    "Finish the run, or use modeseek.open(store).metrics, which is always current."
}


def rows(store: Store, image_ids: Iterable[str]) -> Columns:
    """The rows of those images that are committed."""
    config = store.config
    levels = config.stored_levels
    is_judged = {level: config.kind_of(level) is not Kind.PARTITION for level in levels}
    found = []
    for image_id in image_ids:
        if marker := store.marker(image_id):
            by_level = [
                level_metrics(marker, level) | level_quality(marker, level, is_judged=is_judged[level])
                for level in levels
            ]
            pixel_height, pixel_width = marker.pixel_size or (math.nan, math.nan)
            row = {
                "image": image_id,
                "source": marker.source.path,
                "status": "done",
                "error": "",
                "depth": marker.depth,
                "height": marker.height,
                "width": marker.width,
                "channels": marker.channels,
                "pixel_depth": marker.z_step or math.nan,
                "pixel_height": pixel_height,
                "pixel_width": pixel_width,
                "unit": marker.unit or "",
                "seconds": marker.seconds,
                "coords": marker.coords,
            }
            found.append(row | {name: [metrics[name] for metrics in by_level] for name in by_level[0]})
    return _columns(found, store)


def has_volumes(names: Container[Any]) -> bool:
    """Tell the metrics of volumes by a name that no coordinate can have."""
    return "pixel_depth" in names


def _variables(*, of_volumes: bool) -> dict[str, layout.Variable]:
    return layout.METRIC_VARIABLES | layout.VOLUME_METRICS if of_volumes else layout.METRIC_VARIABLES


def _columns(found: Sequence[Mapping[str, Any]], store: Store) -> Columns:
    n_levels = len(store.config.stored_levels)
    columns = {"coords": np.array([row["coords"] for row in found], object)}
    for name, variable in _variables(of_volumes=store.config.input.volumes).items():
        if name != "level":
            shape = (len(found), n_levels)[: len(variable.dims)]
            columns[name] = layout.typed([row[name] for row in found], variable).reshape(shape)
    return columns


def assemble(store: Store, parts: Sequence[Columns], ledger: Ledger) -> Columns:
    """Join rows, add the images without a result, put the ids in natural order, and give each coordinate a column."""
    levels = store.config.stored_levels
    blank: dict[str, Any] = dict.fromkeys(SCORES + QUALITIES, [math.nan] * len(levels)) | {
        "n_regions": [0] * len(levels)
    }
    blank |= dict.fromkeys(("depth", "height", "width", "channels"), 0) | {"unit": ""}
    blank |= dict.fromkeys(("pixel_depth", "pixel_height", "pixel_width", "seconds"), math.nan)
    stored_ids = {image_id for part in parts for image_id in part["image"].tolist()}
    without_result = [
        blank | {"image": image_id, "status": status} | row.model_dump()
        for status, by_id in _failed_and_missing(ledger, stored_ids).items()
        for image_id, row in by_id.items()
    ]
    parts = [_columns(without_result, store), *parts]
    # Of two rows with one id the first is kept, so a failure stands over a result.
    order = _sorted_rows(np.concatenate([part["image"] for part in parts]).tolist())
    columns = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    coords = columns.pop("coords")
    if all(store.config.kind_of(level) is Kind.PARTITION for level in levels):
        columns = {name: values for name, values in columns.items() if name not in QUALITIES}
    columns["level"] = np.array(levels, object)
    for name in sorted(set(map(coordinate_of, {key for row in coords for key in row}))):
        key = spelling_key(name)
        values = [row.get(name) for row in coords]
        columns[_free_name(name, columns)] = _coordinate(values, [row.get(key) for row in coords])
    return columns


def _failed_and_missing(ledger: Ledger, stored_ids: set[str]) -> dict[str, Failures]:
    """By status. Where a file fails as a whole, the planes that it is known to have fail in its place."""
    failed = dict(ledger.failures)
    missing = {}
    for image_id, row in ledger.missing.items():
        if image_id in stored_ids or image_id in ledger.failures:
            continue
        file_id = split_plane(image_id)[0]
        if of_file := ledger.failures.get(file_id):
            failed[image_id] = row.model_copy(update={"error": of_file.error})
            failed.pop(file_id, None)
        else:
            missing[image_id] = row
    return {"failed": failed, "missing": missing}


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


def _coordinate(values: list[Any], spellings: list[str | None]) -> NDArray[Any]:
    """Make a column of numbers, unless that would make one group of two, such as the names 1.1 and 1.10.

    Only here are the values of all runs together, so only here can that be told.
    """
    pairs = list(zip(values, spellings, strict=True))
    text_of = {(value, spelling): spelling or plain_spelling(value) for value, spelling in set(pairs)}
    texts = set(text_of.values()) - {""}
    if any(value is not None for value in values) and not any(isinstance(value, str) for value in values):
        kind = np.int64 if all(isinstance(value, int) for value in values) else np.float64
        numbers = {value if value is None else kind(value) for (value, _), text in text_of.items() if text}
        if len(numbers) == len(texts):
            return np.array(values, kind)
    return np.array([text_of[pair] for pair in pairs], object)


def variables_of(columns: Columns) -> dict[str, layout.Variable]:
    coordinate = layout.Variable(("image",), None, "A coordinate of the image")
    variables = _variables(of_volumes=has_volumes(columns)) | dict.fromkeys(coordinates_in(columns), coordinate)
    return {name: variables[name] for name in columns}


def coordinates_in(columns: Columns) -> list[str]:
    """The user's columns. Where a store has no qualities, one may have the name of a quality."""
    ours = _variables(of_volumes=has_volumes(columns))
    return [name for name, values in columns.items() if name not in ours or len(ours[name].dims) != values.ndim]


def write(store: Store, columns: Columns, *, behind: bool) -> None:
    """`behind` says that a run is unfinished, so that the images may soon be, or already are, ahead of this."""
    chunks, encodings = encoding.encode_arrays(columns, variables_of(columns))
    objects, members = encoding.hierarchy(encodings, {})
    objects |= chunks
    attributes: dict[str, Any] = {"checksums": checksums(objects), "order": "natural"}
    if coordinates := coordinates_in(columns):
        attributes["coordinates"] = " ".join(coordinates)
    if behind:
        attributes |= _BEHIND
    folder = store.folder / layout.METRICS
    for stale in set(folder.subfolders()) - set(columns):
        remove_own(folder / stale)
    folder.put_group(objects, encoding.to_json(encoding.group(attributes, members)))


def mark_behind(store: Store) -> None:
    """Call this before any image changes, so that the mark is there however the run ends."""
    folder = store.folder / layout.METRICS
    if metadata := folder.metadata():
        metadata["attributes"] |= _BEHIND
        folder.put_metadata(encoding.to_json(metadata))


def is_whole(store: Store) -> bool:
    """Whether metrics/ is there, and every object of it is from one write."""
    folder = store.folder / layout.METRICS
    sums = (folder.attributes() or {}).get("checksums", {})
    return bool(sums) and not damage(folder, sums)


def read(store: Store) -> "Dataset | None":
    """metrics/ in memory, in natural order; None if it is missing or damaged."""
    import xarray as xr  # slow to import, and workers do not need it

    folder = store.folder / layout.METRICS
    metadata = folder.metadata()
    if metadata is None:
        return None
    snapshot = Snapshot(folder, metadata)
    try:
        columns = snapshot.read(list(snapshot.members))
    except StoreError:
        return None
    variables = {
        name: (member["dimension_names"], values, member["attributes"])
        for (name, member), values in zip(snapshot.members.items(), columns, strict=True)
    }
    metrics = xr.Dataset(variables, attrs=metadata["attributes"])
    coordinates = [name for name in metrics.attrs.pop("coordinates", "").split() if name in variables]
    return upgrade.metrics(metrics.set_coords(coordinates))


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


def ledger_in(store: Store) -> Ledger:
    """The ledger as metrics/ has it, from which a lost one is restored."""
    ledger = Ledger()
    metrics = read(store)
    if metrics is None:
        return ledger
    not_done = metrics.isel(image=metrics["status"].values != "done")
    for row in not_done.drop_dims("level").to_dataframe().reset_index().to_dict("records"):
        coords = {str(name): row[name] for name in not_done.coords if name not in not_done.dims}
        given = {name: value for name, value in coords.items() if value == value and value != ""}  # NaN is a blank
        by_id = ledger.failures if row["status"] == "failed" else ledger.missing
        by_id[row["image"]] = FailureRow(source=row["source"], error=row["error"], coords=given)
    return ledger
