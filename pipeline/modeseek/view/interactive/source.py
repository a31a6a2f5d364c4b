"""The source of a stored result, kept open with its own pyramid."""

import math
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import count
from typing import cast

import numpy as np
import xarray as xr

from modeseek.config import every_plane
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape, Window
from modeseek.core.errors import InputError
from modeseek.core.picture import Picture
from modeseek.results.collections.collection import Collection
from modeseek.results.images.result import Result
from modeseek.results.stacks.stack import Stack
from modeseek.results.windows import LazyArray, Position
from modeseek.sources.fingerprint import open_as_stored
from modeseek.sources.image_file import ImageFile
from modeseek.store.marker import Marker
from modeseek.view.interactive.looks import Look
from modeseek.view.interactive.pyramids import Resolution, down_to_overview, held_whole, nearest, steps_for


def marker_of(result: Result) -> Marker:
    """The description of a result that is in a store."""
    return cast(Marker, result.description)


def _open_file_of(result: Result, coarser_by: int = 0) -> ImageFile:
    source = marker_of(result).source
    settings = every_plane(result.config.input)
    if coarser_by:
        settings = settings.model_copy(update={"pyramid_level": settings.pyramid_level + coarser_by, "mask": None})
    return open_as_stored(source.path, source.channels, settings, source.mosaic)


class OpenSource:
    """`name` says what is shown: the source, or F(s) if that is gone or has changed."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self._open_files = ExitStack()
        self._read, self.name = self._open_files.enter_context(result.pixels())
        self.is_original = self.name == "source"
        self.has_pixels = self._read is not None

    @cached_property
    def levels(self) -> list[Resolution]:
        """The pyramid of values (c, ...), finest first."""
        if self._read is None:
            return []
        own = [Resolution(self.result.shape, self._read)]
        for coarser_by in count(1):
            if not self.is_original or len(steps_for(own[-1].shape)) == 1:
                break
            level = self._own_level(coarser_by)
            if level is None or math.prod(level.shape) >= math.prod(own[-1].shape):
                break
            if level.shape[:-2] != own[-1].shape[:-2]:  # it has fewer slices
                break
            own.append(level)
        return down_to_overview(own)

    @cached_property
    def overview(self) -> Array:
        """The coarsest level (c, y, x). Of a volume, that is its middle slice."""
        level = self.levels[-1]
        box = Box.of(level.shape)
        if len(level.shape) == 2:
            return level.read(box.window)
        middle = level.shape[0] // 2
        return level.read(box.along(0, middle, middle + 1).window)[:, 0]

    @cached_property
    def is_rgb(self) -> bool:
        """Whether the file calls its channels red, green and blue, however they were segmented."""
        if not self.is_original or self.result.description.channels != 3 or self.overview.dtype != np.uint8:
            return False
        return self.picture(Box.of((1,) * len(self.result.shape))).is_rgb

    def picture(self, box: Box) -> Picture:
        """Read a box as a run does. This opens the file anew, so any thread may call it."""
        self.require_original()
        with _open_file_of(self.result) as file:
            return file.read(marker_of(self.result).plane, box.window)

    def require_original(self) -> None:
        if not self.is_original:
            raise InputError(
                f"{marker_of(self.result).source.path} is gone, has changed or is no file that can be read "
                f"in parts, and a model needs the pixels of {self.result.id}. Run the images again from their files."
            )

    def close(self) -> None:
        self._open_files.close()

    def _own_level(self, coarser_by: int) -> Resolution | None:
        suffix = marker_of(self.result).plane
        try:
            file = self._open_files.enter_context(_open_file_of(self.result, coarser_by))
        except InputError:  # there are no more levels
            return None
        if suffix not in file.planes:
            return None
        level = Resolution(file.planes[suffix].shape, lambda window: file.read(suffix, window).values)
        return level if file.has_windows(suffix) else held_whole(level)


def planes_around(image_id: str, stack: Stack | None) -> tuple[xr.DataArray, Position]:
    """The ids of an image's stack, and its place among them. An image that is in none is a stack with no axes."""
    if stack is None:
        return xr.DataArray(np.array(image_id, object)), ()
    return stack.images, tuple(np.argwhere(stack.images.values == image_id)[0].tolist())


class StackSources:
    """The sources of the planes of one stack. Only the latest stays open."""

    def __init__(self, collection: Collection, planes: xr.DataArray) -> None:
        self.planes = planes
        self._collection = collection
        self._latest: OpenSource | None = None

    def at(self, position: Position) -> OpenSource | None:
        """None where a plane is missing or failed."""
        image_id = self.planes.values[position] if self._holds(position) else ""
        if not image_id:
            return None
        if self._latest is None or self._latest.result.id != image_id:
            self.close()
            self._latest = OpenSource(self._collection[image_id])
        return self._latest

    def _holds(self, position: Position) -> bool:
        """A layer of the user's own can give napari's sliders a wider range than the stack has."""
        return all(0 <= index < size for index, size in zip(position, self.planes.shape, strict=True))

    def arrays(self, look: Look, like: OpenSource) -> list[LazyArray]:
        """The pyramid of all planes in one look. Every plane is given the levels of `like`."""
        dtype = look.of(like.overview[:, :1, :1]).dtype
        colours = (3,) if look.is_rgb else ()
        shapes = [level.shape for level in like.levels]

        def read(shape: Shape, position: Position, window: Window) -> Array | None:
            source = self.at(position)
            if source is None or not source.has_pixels:
                return None
            in_plane, of_colours = window[: len(shape)], window[len(shape) :]
            return look.of(nearest(source.levels, shape).read(in_plane))[..., *of_colours]

        counts = self.planes.shape
        return [LazyArray(partial(read, shape), (*counts, *shape, *colours), dtype, len(counts)) for shape in shapes]

    def close(self) -> None:
        if self._latest:
            self._latest.close()
        self._latest = None
