"""The tracks of one level of a movie: their labels, their tables, and their forms for other programs."""

import logging
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.errors import SettingsError, some
from modeseek.core.locations import Place
from modeseek.core.text import counted
from modeseek.results.regions.table import centroid_columns, ground_for
from modeseek.results.stacks.layout import t_step
from modeseek.results.stacks.linking import Numbers, PlaneOpener, numbered_regions, parent_of
from modeseek.results.stacks.movie import Movie
from modeseek.results.stacks.tracking import steps
from modeseek.results.stacks.tracking.frames import NONE, Ancestry, first_rows
from modeseek.results.stacks.tracking.lineage import Lineage
from modeseek.results.windows import dims_of
from modeseek.sources.formats.maps.ground import Ground

log = logging.getLogger("modeseek")

_MOST_DOUBT = 0.1  # a mean confidence that is further from 1, in the movie or in one frame, gives a warning

LabelReader = Callable[[str, dict[str, Numbers]], xr.DataArray]


class Tracks:
    """The objects of one level of a movie, each with one number until it divides. `Stack.track` returns one.

    Tracks are numbered from 1 in order of their first appearance. A mother's track ends when she divides, and both
    daughters get new numbers.

    Attributes
    ----------
    id : str
        The stack's id.
    level : str
        The level that was tracked.
    """

    def __init__(
        self, planes: PlaneOpener, read_labels: LabelReader, level: str, max_gap: int, divisions: bool | None
    ) -> None:
        self.id = planes.layout.id
        self.level = level
        self._planes = planes
        self._read_labels = read_labels
        self._max_gap = max_gap
        self._centroid = list(centroid_columns(len(planes.first.shape)))
        self._drifts = [f"drift_{dim}" for dim in dims_of(planes.first.shape)]
        self._forbids_divisions = divisions is not None and not divisions
        config = planes.store.config
        leader = config.family_of(level)[0]  # so that a cell still has its nucleus's number
        if config.kind_of(leader) is Kind.CLASSES:
            raise SettingsError(f"{self.id}: {level} has classes, which do not move. Track a level of objects.")
        if divisions is None:
            divisions = leader not in config.objects or config.objects[leader].method != "spots"

        _warn_if_slices(planes)
        self._movie = movie = Movie(planes, leader)
        self._ancestry = steps.track(movie.frames, movie.field, movie.overlaps, max_gap=max_gap, divisions=divisions)
        self._lineage = Lineage.of(self._ancestry.previous)
        of_nothing = Numbers(np.empty(0, np.uint32), np.zeros(1, np.uint32))
        self._numbers = dict.fromkeys(movie.frame_of, of_nothing)
        numbers = (self._lineage.track_of + 1).astype(np.uint32)
        for shot, start in zip(movie.shots, first_rows(movie.frames), strict=False):
            own = numbers[start : start + shot.labels.size]
            self._numbers[shot.image] = Numbers(shot.labels, np.insert(own, 0, 0))
        _warn_if_doubtful(self._ancestry, movie, self.id)

    @property
    def labels(self) -> xr.DataArray:
        """The tracks' numbers as one Dask-backed array, (t, y, x), or for volumes (t, z, y, x)."""
        labels = self._read_labels(self.level, self._numbers)
        if labels.ndim == 1 + len(self._centroid):
            return labels
        _, only_slice = next(iter(self._planes.layout.planes))
        return labels.isel(z=only_slice)

    @property
    def table(self) -> pd.DataFrame:
        """One row for each object in each frame: its track's number as `label`, its region's columns, and its motion.

        Rows are in order of frame. `speed` is in pixels a frame, and `displacement` is from the track's first place.
        """
        regions = numbered_regions(self._planes, self.level, self._numbers, self._numbers_of_parents)
        regions = regions.drop(columns=list(self._planes.layout.axes))
        motion = self._motion.drop(columns=["label", *self._centroid])
        # A measure of the user's may have the name of one of these columns. It keeps any but that which rows go by.
        regions = regions.rename(columns={"frame": "region_frame"})
        motion = motion.rename(columns={name: f"track_{name}" for name in motion if name in regions})
        table = pd.concat([regions, motion], axis=1)
        first = ["label", "frame", "t", "image", "plane_label"]
        return table[[*first, *table.columns.drop(first)]]

    @property
    def lineage(self) -> pd.DataFrame:
        """One row a track: its mother as `parent` (or 0), its span, how far it went, and its mean speed."""
        by_track = self._motion.groupby("label")
        lineage = by_track.agg(
            first_frame=("frame", "first"),
            last_frame=("frame", "last"),
            first_t=("t", "first"),
            last_t=("t", "last"),
            n_frames=("frame", "size"),
            least_confidence=("confidence", "min"),
        )
        lineage = pd.concat([_family_columns(self._lineage.mothers, lineage.index), lineage], axis=1)
        elapsed = (lineage["last_frame"] - lineage["first_frame"]).replace(0, np.nan)
        for ending in self._endings:
            path = by_track[f"step{ending}"].sum()
            lineage[f"path_length{ending}"] = path
            lineage[f"displacement{ending}"] = by_track[f"displacement{ending}"].last()
            lineage = lineage.assign(**self._speeds(ending, path, elapsed))
        if self._ground:
            lineage["unit"] = pd.array([self._ground.unit] * len(lineage), "string")
        return lineage.reset_index()

    @property
    def drift(self) -> pd.DataFrame:
        """One row for each frame that has objects: how far they have all moved since the first, in pixels."""
        frames = np.array([frame.time for frame in self._movie.frames], np.int64)
        by_axis = dict(zip(self._drifts, (self._ancestry.drift / self._movie.spacing).T, strict=True))
        return pd.DataFrame({"frame": frames, "t": self._times(frames), **by_axis})

    def to_napari(self) -> dict[str, Any]:
        """Give the arguments of napari's tracks layer, for `viewer.add_tracks(**tracks.to_napari())`.

        Returns
        -------
        dict
            `data` has rows of track, frame, a volume's z, y and x, in pixels. `graph` has each daughter's mother.
            `features` has the speed, the displacement, the generation and the founder, to colour by. `name` is the
            layer's.
        """
        rows = self._motion.sort_values(["label", "frame"])
        lineage = self.lineage.set_index("label")
        daughters = lineage[lineage["parent"] > 0]
        features = rows[["label", "speed", "displacement"]].join(lineage[["generation", "founder"]], on="label")
        return {
            "data": rows[["label", "frame", *self._centroid]].to_numpy(float),
            "graph": {int(label): [int(mother)] for label, mother in daughters["parent"].items()},
            "features": features.drop(columns="label").fillna(0).reset_index(drop=True),
            "name": f"{self.level} tracks",
        }

    def export(self, folder: Place, format: str = "csv", *, overwrite: bool = False) -> list[Path]:
        """Write the tracks into a folder.

        Parameters
        ----------
        folder
            A local folder, which is made if it is missing.
        format
            "csv" writes `table`, `lineage` and `drift` as tracks.csv, lineage.csv and drift.csv. "ctc" writes the Cell
            Tracking Challenge's res_track.txt, and a mask for each frame.
        overwrite
            Replace files that are there.

        Returns
        -------
        list of Path
            The files.

        Raises
        ------
        SettingsError
            If there is no such format, or a file is in the way.
        """
        from modeseek.export.tracks import write_tracks

        return write_tracks(self, folder, format, overwrite=overwrite)

    @cached_property
    def _numbers_of_parents(self) -> dict[str, Numbers] | None:
        """They are those that the same options give the parent's own level."""
        config = self._planes.store.config
        parent = parent_of(config, self.level)
        if not parent or config.kind_of(parent) is Kind.CLASSES:
            return None
        divisions = False if self._forbids_divisions else None
        return Tracks(self._planes, self._read_labels, parent, self._max_gap, divisions)._numbers

    @cached_property
    def _ground(self) -> Ground | None:
        return ground_for(self._planes.first.description)

    @cached_property
    def _scales(self) -> dict[str, Array]:
        """What a pixel is along each axis, by the ending of the columns in that unit."""
        in_pixels = {"": np.ones(len(self._centroid))}
        return in_pixels | ({"_physical": np.array(self._ground.pixel_size)} if self._ground else {})

    @property
    def _endings(self) -> list[str]:
        return [f"{drift}{unit}" for unit in self._scales for drift in ("", "_corrected")]

    def _times(self, frames: Array) -> Array:
        return pd.Index(self._movie.times)[frames].to_numpy()

    def _speeds(self, ending: str, distance: pd.Series, elapsed: pd.Series) -> dict[str, pd.Series]:
        speeds = {f"speed{ending}": distance / elapsed}
        if seconds := t_step(self._planes.layout, self._planes.first.description):
            speeds[f"speed{ending}_per_second"] = distance / (elapsed * seconds)
        return speeds

    @cached_property
    def _motion(self) -> pd.DataFrame:
        """The rows of `table`, with only what tracking adds. A set that follows another has its own centroids."""
        leader = self._movie
        own = leader if self.level == leader.level else Movie(self._planes, self.level)
        places = np.vstack([np.empty((0, own.spacing.size)), *(frame.centroids for frame in own.frames)]) / own.spacing
        rows = leader.rows_of(own)
        frames = own.frame_of_rows
        motion = pd.DataFrame({"label": (self._lineage.track_of[rows] + 1).astype(np.uint32), "frame": frames})
        motion["t"] = self._times(frames)
        if seconds := t_step(self._planes.layout, self._planes.first.description):
            motion["seconds"] = frames * seconds
        motion[self._centroid] = places
        motion["confidence"] = self._ancestry.confidence[rows]

        drift = self.drift.set_index("frame").loc[frames, self._drifts].to_numpy()
        elapsed = motion.groupby("label")["frame"].diff()
        for unit, scale in self._scales.items():
            for ending, where in {unit: places, f"_corrected{unit}": places - drift}.items():
                by_track = pd.DataFrame(where * scale).groupby(motion["label"])
                step = pd.Series(np.linalg.norm(by_track.diff().to_numpy(float), axis=1))
                from_start = where * scale - by_track.transform("first").to_numpy(float)
                motion[f"step{ending}"] = step
                motion[f"displacement{ending}"] = np.linalg.norm(from_start, axis=1)
                motion = motion.assign(**self._speeds(ending, step, elapsed))
        return motion

    def __repr__(self) -> str:
        n_tracks = counted(self._lineage.mothers.size, "track")
        n_divisions = counted(int(np.count_nonzero(self._lineage.mothers != NONE)) // 2, "division")
        return f"<modeseek.Tracks {self.id!r}: {self.level}, {n_tracks}, {n_divisions}>"


def _family_columns(mothers: Array, labels: pd.Index) -> pd.DataFrame:
    """Of the tracks that a level has. A set that follows another may lack some, and those are nobody's parent."""
    founders = np.arange(mothers.size)
    generations = np.zeros(mothers.size, np.int64)
    for daughter in np.flatnonzero(mothers != NONE).tolist():  # a mother comes before her daughters
        founders[daughter] = founders[mothers[daughter]]
        generations[daughter] = generations[mothers[daughter]] + 1
    tracks = labels.to_numpy(np.int64) - 1
    parents = mothers[tracks] + 1
    columns = {
        "parent": np.where(np.isin(parents, labels), parents, 0).astype(np.uint32),
        "founder": (founders[tracks] + 1).astype(np.uint32),
        "generation": generations[tracks],
        "divides": np.isin(tracks, mothers),
    }
    return pd.DataFrame(columns, labels)


def _warn_if_doubtful(ancestry: Ancestry, movie: Movie, stack_id: str) -> None:
    if not ancestry.previous.size:
        log.warning("%s has no object of %s in any frame, so there are no tracks.", stack_id, movie.level)
        return
    doubts = pd.Series(1 - ancestry.confidence)
    if doubts.mean() > _MOST_DOUBT:
        log.warning(
            "%s: %.0f%% or more of the links of %s may be wrong, since the objects look alike and move about as far "
            "as they are apart. See the column confidence, or take frames more often.",
            *(stack_id, 100 * doubts.mean(), movie.level),
        )
        return
    # Where the view changes, strangers are linked. That is one frame's links, which the whole movie's mean hides.
    by_frame = doubts.groupby(movie.frame_of_rows).agg(["mean", "sum"])
    frames = by_frame.index[(by_frame["mean"] > _MOST_DOUBT) & (by_frame["sum"] >= 1)]
    if frames.size:
        log.warning(
            "%s: many links of %s into frame %s may be wrong, as after a long gap or a jump to other objects. See the "
            "column confidence. If the view changes there, track the frames before and after apart.",
            *(stack_id, movie.level, some(map(str, frames))),
        )


def _warn_if_slices(planes: PlaneOpener) -> None:
    """Fiji often saves a movie as slices, so this is not refused."""
    description = planes.first.description
    if "t" not in planes.layout.axes and description.z_step:
        log.warning(
            "%s has no axis of time, so its slices, which are %g %s apart, are tracked as frames. "
            "If it is a z-stack, join its slices with `link` instead.",
            *(planes.layout.id, description.z_step, description.unit),
        )
