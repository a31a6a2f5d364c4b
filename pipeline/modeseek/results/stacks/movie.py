"""A stack taken as a movie: its planes as frames to be tracked."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.description import Description
from modeseek.core.errors import SettingsError
from modeseek.results.images.result import Result
from modeseek.results.regions.relations import Overlaps
from modeseek.results.regions.table import centroid_columns, row_numbers, size_column
from modeseek.results.stacks.layout import StackLayout
from modeseek.results.stacks.linking import PlaneOpener
from modeseek.results.stacks.tracking.frames import Frame, first_rows


class Shot(NamedTuple):
    """The objects of one plane or volume."""

    image: str
    labels: Array
    frame: Frame


def time_axis(layout: StackLayout) -> str:
    """The dim along which a stack is tracked. A movie in a file that names no axes has only z."""
    if "t" not in layout.axes:
        return "z"
    if len({layout.indices(position).get("z") for position in layout.planes}) > 1:
        raise SettingsError(
            f"{layout.id} has several slices at each time, each of which was segmented by itself. Run it with "
            "input.volumes = true, take one slice, as with collection.select(z=0) or --images '*z0', or follow the "
            "objects by their overlap with `link`."
        )
    return "t"


class Movie:
    """One level of a stack. It holds a few numbers for each object, and reads labels a block at a time."""

    def __init__(self, planes: PlaneOpener, level: str) -> None:
        self.level = level
        self._planes = planes
        layout = planes.layout
        dim = time_axis(layout)
        self.times = layout.axes[dim]
        self.frame_of = {image: layout.indices(position)[dim] for position, image in layout.planes.items()}
        # Lengths are tracked in pixels' widths, so that a step counts the same in any direction.
        description = planes.first.description
        pixel_size = (description.pixel_size or (1, 1)) if description.depth is None else description.spacing
        self.spacing = np.divide(pixel_size, pixel_size[-1])
        self.field = self.spacing * planes.first.shape
        shots = (self._shot(image, time) for image, time in self.frame_of.items())
        self.shots = [shot for shot in shots if shot.labels.size]
        self.frames = [shot.frame for shot in self.shots]

    def _shot(self, image: str, time: int) -> Shot:
        result = self._planes(image)
        columns = result.columns(self.level)
        n_axes = len(result.shape)
        centroids = np.column_stack([columns[name] for name in centroid_columns(n_axes)]) * self.spacing
        channels = result.description.holding(self.level).value_scale.channels
        elongation = _elongation(columns, result.description)
        elongation[columns["touches_edge"]] = np.nan
        traits = np.column_stack([_brightness([columns[f"mean_{channel}"] for channel in channels]), elongation])
        sizes = columns[size_column(n_axes)] * self.spacing.prod()
        return Shot(image, columns["label"], Frame(time, centroids, sizes, traits, columns["touches_edge"]))

    @property
    def frame_of_rows(self) -> Array:
        """For each object of all frames, the place of its frame in the stack."""
        times = np.array([frame.time for frame in self.frames], np.int64)
        return times.repeat(np.diff(first_rows(self.frames)))

    def rows_of(self, follower: "Movie") -> Array:
        """For each object of a level that shares this one's numbers, the row of the object that has its number here."""
        starts = first_rows(self.frames)
        own = {shot.image: (start, shot.labels) for shot, start in zip(self.shots, starts, strict=False)}
        rows = [np.empty(0, np.intp)]
        for shot in follower.shots:
            start, labels = own[shot.image]
            rows.append(start + np.searchsorted(labels, shot.labels))
        return np.concatenate(rows)

    def overlaps(self, earlier: int, later: int, shift: Array) -> sparse.csr_array:
        """The intersection over union of the objects of two `shots`, once the earlier has drifted by `shift`."""
        before, after = self.shots[earlier], self.shots[later]
        read_before = partial(_shifted, self._planes(before.image), self.level, np.rint(shift / self.spacing))
        result = self._planes(after.image)
        first, second, pixels = Overlaps.read(read_before, partial(result.level, self.level), result.shape)
        are_objects = (first > 0) & (second > 0)
        rows = row_numbers(before.labels, first[are_objects]) - 1
        columns = row_numbers(after.labels, second[are_objects]) - 1
        shared = pixels[are_objects] * self.spacing.prod()
        iou = shared / (before.frame.sizes[rows] + after.frame.sizes[columns] - shared)
        return sparse.csr_array((iou, (rows, columns)), (before.labels.size, after.labels.size))


def _elongation(columns: dict[str, Array], description: Description) -> Array:
    """In a volume it is taken with the spacing, or else an object that turns would seem to change its shape."""
    voxel_size = description.voxel_size if description.depth else None
    ending, pixel = ("_physical", min(voxel_size)) if voxel_size else ("", 1)
    # One pixel is added to both axes, since the shorter one of a line is 0.
    return np.log((pixel + columns[f"axis_major_length{ending}"]) / (pixel + columns[f"axis_minor_length{ending}"]))


def _brightness(means: Sequence[Array]) -> Array:
    """Each object's, as a share of the frame's median, so that bleaching and a flickering lamp change nothing."""
    total = np.nan_to_num(np.sum(means, axis=0), posinf=0, neginf=0)
    usual = np.median(np.abs(total)) if total.size else 0
    return np.arcsinh(total / (usual or 1))  # like a logarithm for the very bright, and sound for values under 0


def _shifted(result: Result, level: str, shift: Array, window: Window) -> Array:
    """Read a window of the labels as they would lie after a shift by whole pixels. What comes into view is 0."""
    wanted, within = [], []
    for span, step, side in zip(window, shift.astype(int).tolist(), result.shape, strict=True):
        start, stop = max(span.start - step, 0), min(span.stop - step, side)
        wanted.append(slice(start, stop))
        within.append(slice(start + step - span.start, stop + step - span.start))
    labels = np.zeros([span.stop - span.start for span in window], np.uint32)
    if all(span.start < span.stop for span in wanted):
        labels[tuple(within)] = result.level(level, tuple(wanted))
    return labels
