"""Which images are the planes of one stack, and where each lies in it."""

import logging
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import xarray as xr

from modeseek.core.description import Facts
from modeseek.core.names import plane_numbers
from modeseek.core.series_names import Words, grouped, shared_name, told_apart, words_of
from modeseek.core.text import natural_order
from modeseek.results.collections.listing import has_status, side_names
from modeseek.results.windows import Position
from modeseek.store.metrics_table import has_volumes

log = logging.getLogger("modeseek")

_Coordinate = int | float | str  # of the coordinate t or z

DIMS = ("t", "z")
# Numbers that would leave more blanks than this for each plane are names, such as dates, and no count of planes.
_MOST_BLANKS_A_PLANE = 4


class StackLayout(NamedTuple):
    """A stack as plain values. An image that is in no stack is one with no axes and the position ()."""

    id: str
    axes: dict[str, Sequence[_Coordinate]]  # the values along t, z or both, in that order
    planes: dict[Position, str]  # the ids of the finished images, in order of position

    @classmethod
    def lone(cls, image_id: str) -> "StackLayout":
        return cls(image_id, {}, {(): image_id})

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def first(self) -> str:
        return next(iter(self.planes.values()))

    def indices(self, position: Position) -> dict[str, int]:
        return dict(zip(self.axes, position, strict=True))


class _Image(NamedTuple):
    id: str
    file: str  # the id without its plane
    in_file: dict[str, int]  # the page, t and z that the id's ending gives
    place: dict[str, _Coordinate]  # its t and z, from wherever they come
    others: tuple[Any, ...]  # the coordinates in which the planes of one stack agree
    size: tuple[int, ...] | None  # None if it failed
    is_array: bool


def z_step(layout: StackLayout, description: Facts) -> float | None:
    """The distance between a stack's slices, which may be every n-th of their file's."""
    slices = layout.axes.get("z")
    if description.z_step is None or not isinstance(slices, range):
        return None
    return description.z_step * slices.step


def t_step(layout: StackLayout, description: Facts) -> float | None:
    """The seconds between a stack's frames, which may be every n-th of their file's."""
    times = layout.axes.get("t")
    if description.t_step is None or not isinstance(times, range):
        return None
    return description.t_step * times.step


def place_in_file(image_id: str, coords: dict[str, Any]) -> dict[str, int]:
    """Read an ending such as @t3z0. The coordinates tell it from a name that only looks like one."""
    place = plane_numbers(image_id)
    return place if all(str(_plain(coords.get(name))) == str(number) for name, number in place.items()) else {}


def stack_layouts(metrics: xr.Dataset) -> list[StackLayout]:
    """Find the stacks among the images of a metrics table, in natural order of their ids."""
    if not {"page", *DIMS} & set(metrics.coords):
        return []
    images = list(_images(metrics))
    starts = {dim: _least_number(image.place.get(dim) for image in images) for dim in DIMS}
    groups = [part for group in grouped(images, _family) for part in _told_apart(group) if _is_stack(part)]
    names = [_name(group) for group in groups]
    uses = Counter([*names, *metrics["image"].values.tolist()])
    # No other stack or image is exported under the id of a stack's own plane.
    layouts = [
        _layout(name if uses[name] == 1 else min(image.id for image in group), group, starts)
        for name, group in zip(names, groups, strict=True)
    ]
    return sorted(layouts, key=lambda layout: natural_order(layout.id))


def _plain(value: Any) -> Any:
    """Undo what a table does to a coordinate that some images lack: None is a blank, and 3.0 is 3."""
    if value is None or value == "" or value != value:
        return None
    is_whole = value.isdecimal() if isinstance(value, str) else isinstance(value, float) and value.is_integer()
    return int(value) if is_whole else value


def _images(metrics: xr.Dataset) -> Iterator[_Image]:
    columns = {str(name): coord.values.tolist() for name, coord in metrics.coords.items() if coord.dims == ("image",)}
    ids = columns.pop("image")
    from_array = [source.startswith(("array ", "array[")) for source in metrics["source"].values.tolist()]
    sizes = zip(*(metrics[name].values.tolist() for name in (*side_names(metrics), "channels")), strict=True)
    is_done = has_status(metrics, "done").tolist()
    dims = ("t",) if has_volumes(metrics) else DIMS  # a volume has its slices within it

    of_arrays = {name: [v for v, a in zip(values, from_array, strict=True) if a] for name, values in columns.items()}
    # An array's labels along t or z, such as the depth of each slice, do not tell stacks apart.
    labels = {name for name in columns for dim in dims if dim in columns and _follows(of_arrays[name], of_arrays[dim])}
    # t counts within one array, so it starts again if a series was run in parts.
    is_by_time = "t" in columns and "time" in columns and "time" not in labels

    for row, (image_id, size, is_array) in enumerate(zip(ids, sizes, from_array, strict=True)):
        coords = {name: values[row] for name, values in columns.items()}
        in_file = place_in_file(image_id, coords)
        place = {dim: _plain(coords[dim]) for dim in dims if _plain(coords.get(dim)) is not None}
        ignored = {*dims, "time", *(labels if is_array else ())}
        if is_array and is_by_time and "t" in place and _plain(coords["time"]) is not None:
            place["t"] = coords["time"]
        if "page" in in_file and not place and "z" in dims:  # Fiji, too, takes plain pages for slices
            place = {"z": in_file["page"]}
            ignored.add("page")
        if place:
            file = image_id.rpartition("@")[0] if in_file else image_id
            others = tuple(str(value) for name, value in coords.items() if name not in ignored)
            yield _Image(image_id, file, in_file, place, others, size if is_done[row] else None, is_array)


def _follows(values: Sequence[Any], leader: Sequence[Any]) -> bool:
    """Tell whether equal values of `leader` always come with equal `values`."""
    return len(set(zip(map(str, leader), map(str, values), strict=True))) == len(set(map(str, leader)))


def _is_of_pages(image: _Image) -> bool:
    return set(image.in_file) == {"page"} and image.place == {"z": image.in_file["page"]}


def _family(image: _Image) -> Hashable:
    """What the planes of one stack share."""
    if _is_of_pages(image):
        return "pages", image.file, image.others
    if image.place.keys() <= image.in_file.keys():
        return "file", image.file, image.in_file.get("page")
    return "coordinates", tuple(image.place), image.is_array, image.others


def _words(image: _Image) -> Words:
    """An array's id is its labels with _ between them."""
    return re.findall(r"[^_]+|_", image.file) if image.is_array else words_of(image.file)


def _told_apart(images: list[_Image]) -> list[list[_Image]]:
    return told_apart(images, _words, lambda image: tuple(image.place.values()))


def _is_stack(images: Sequence[_Image]) -> bool:
    sizes = {image.size for image in images if image.size}
    if len(sizes) > 1 and not _is_of_pages(images[0]):
        log.warning("%s and the other planes of its series differ in size, so they are no stack.", images[0].id)
    return len(images) > 1 and len(sizes) == 1


def _name(images: Sequence[_Image]) -> str:
    first = images[0]
    page = f"@p{first.in_file['page']}" if "page" in first.in_file and not _is_of_pages(first) else ""
    return shared_name(list(map(_words, images))) + page


def _least_number(values: Iterable[_Coordinate | None]) -> int | None:
    return min((value for value in values if isinstance(value, int)), default=None)


def _axis(found: set[Any], start: int | None) -> Sequence[_Coordinate]:
    """Order the values along one dim. Whole numbers get a place for each that is missing, from `start` on."""
    if any(isinstance(value, str) for value in found):
        return sorted(found, key=lambda value: natural_order(str(value)))
    if start is not None and all(isinstance(value, int) for value in found):
        least = min(found)
        step = math.gcd(*(value - least for value in found)) if len(found) > 2 else 1  # two values show no rhythm
        for first in (start + (least - start) % step, least):
            if (max(found) - first) // step < (1 + _MOST_BLANKS_A_PLANE) * len(found):
                return range(first, max(found) + 1, step)
    return sorted(found)


def _layout(name: str, images: Sequence[_Image], starts: dict[str, int | None]) -> StackLayout:
    first = images[0]
    axes = {}
    for dim in first.place:
        values = {image.place[dim] for image in images}
        # A file lists all its planes. A series of files may lack its first, which other series have.
        is_in_file = dim in first.in_file or _is_of_pages(first)
        axes[dim] = _axis(values, _least_number(values) if is_in_file else starts[dim])
    index_of = {dim: {value: index for index, value in enumerate(values)} for dim, values in axes.items()}
    planes = {tuple(index_of[dim][image.place[dim]] for dim in axes): image.id for image in images if image.size}
    return StackLayout(name, axes, dict(sorted(planes.items())))
