"""Tracks as CSV tables, and in the layout of the Cell Tracking Challenge."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import tifffile
import xarray as xr

from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.description import Facts
from modeseek.core.errors import SettingsError, suggest
from modeseek.core.locations import Place
from modeseek.core.outputs import is_signed, local_path, put, require_free, scratch_in, sign, writing_to
from modeseek.export import tiff
from modeseek.export.table_formats import as_table, write_csv
from modeseek.results.windows import WHOLE

log = logging.getLogger("modeseek")

_MOST_16_BIT = 2**16 - 1
_MASKS = "mask[0-9]*.tif"


class TrackTables(Protocol):
    """What is written of `modeseek.Tracks`, which calls this module."""

    id: str

    @property
    def labels(self) -> xr.DataArray: ...
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def lineage(self) -> pd.DataFrame: ...
    @property
    def drift(self) -> pd.DataFrame: ...


class Format(NamedTuple):
    first_files: tuple[str, ...]  # the names that are known before anything is tracked
    write: Callable[[TrackTables, Path], Iterator[Path]]


def require_room(folder: Path, format: str, overwrite: bool) -> None:
    """Refuse a wrong format and files that are in the way. This can be asked before the work of tracking."""
    if format not in _FORMATS:
        raise SettingsError(f"Tracks have no format {format!r}. {suggest(format, _FORMATS)}")
    masks = sorted(folder.glob(_MASKS)) if format == "ctc" else []
    require_free([*(folder / name for name in _FORMATS[format].first_files), *masks], overwrite)


def write_tracks(tracks: TrackTables, place: Place, format: str, *, overwrite: bool) -> list[Path]:
    """Write all files, and only then move them into the folder."""
    folder = local_path(place)
    require_room(folder, format, overwrite)
    with writing_to(folder), scratch_in(folder) as scratch:
        names = [file.name for file in _FORMATS[format].write(tracks, scratch)]
        for name in names:
            sign(scratch / name)
            put(scratch / name, folder / name)
        if format == "ctc":
            _drop_other_masks(folder, set(names))
    return [folder / name for name in names]


def _drop_other_masks(folder: Path, names: set[str]) -> None:
    """Those of an earlier, longer movie would pass for further frames of this one."""
    for path in sorted(folder.glob(_MASKS)):
        if path.name in names:
            continue
        if is_signed(path):
            path.unlink()
        else:
            log.warning("%s is kept, as it may be your own. It is no part of these tracks.", path)


def _write_tables(tracks: TrackTables, folder: Path) -> Iterator[Path]:
    for name, table in zip(_FORMATS["csv"].first_files, (tracks.table, tracks.lineage, tracks.drift), strict=True):
        write_csv(as_table(table.set_index(table.columns[0])), folder / name)
        yield folder / name


def _write_challenge(tracks: TrackTables, folder: Path) -> Iterator[Path]:
    pieces = _pieces(tracks.table[["label", "frame"]], tracks.lineage.set_index("label")["parent"])
    rows = pieces[["number", "first", "last", "parent"]].sort_values("number")
    np.savetxt(folder / "res_track.txt", rows.to_numpy(), "%d")
    yield folder / "res_track.txt"

    greatest = pieces["number"].to_numpy().max(initial=0)
    dtype = np.uint16 if greatest <= _MOST_16_BIT else np.uint32
    if dtype is np.uint32:
        log.warning("%s has too many tracks for the challenge's masks of 16 bits, so these have 32.", tracks.id)
    labels = tracks.labels
    n_digits = 3 if len(labels) < 1000 else max(4, len(str(len(labels) - 1)))
    for frame in range(len(labels)):
        present = pieces[(pieces["first"] <= frame) & (frame <= pieces["last"])]
        number_of = np.zeros(greatest + 1, dtype)
        number_of[present["label"]] = present["number"]
        path = folder / f"mask{frame:0{n_digits}}.tif"
        _write_mask(path, labels[frame].data, number_of)
        yield path


def _write_mask(path: Path, lazy_labels: Any, number_of: Array) -> None:
    def read(window: Window) -> Array:
        return number_of[lazy_labels[window].compute(scheduler="synchronous")]  # and not on a far cluster

    if lazy_labels.ndim == 3:
        tiff.write_volumes(path, {}, lazy_labels.shape, [read], Facts(), path.stem, number_of.dtype)
    else:
        tifffile.imwrite(path, read(WHOLE), compression="zlib", photometric="minisblack", metadata=None)


def _pieces(sightings: pd.DataFrame, mother_of: pd.Series) -> pd.DataFrame:
    """The challenge's tracks have no gaps. So what follows a gap gets a new number, and the piece before as parent."""
    sightings = sightings.astype(np.int64).sort_values(["label", "frame"])
    begins_piece = sightings.groupby("label")["frame"].diff() != 1
    by_piece = sightings.groupby(begins_piece.cumsum().to_numpy())
    pieces = by_piece.agg(label=("label", "first"), first=("frame", "first"), last=("frame", "last"))
    follows_gap = pieces["label"].duplicated()
    pieces["number"] = pieces["label"].mask(follows_gap, pieces["label"].max() + follows_gap.cumsum())
    last_number = pieces.groupby("label")["number"].last()
    of_mother = pieces["label"].map(mother_of).map(last_number).fillna(0)
    pieces["parent"] = of_mother.mask(follows_gap, pieces["number"].shift())
    return pieces.astype(np.int64)


_FORMATS = {
    "csv": Format(("tracks.csv", "lineage.csv", "drift.csv"), _write_tables),
    "ctc": Format(("res_track.txt",), _write_challenge),
}
