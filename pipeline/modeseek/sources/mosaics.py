"""Images on one grid as one plane. Each pixel is that of the first member that has data there.

No member stays open. A window opens those that it meets, so their number is not bound by the limit on open files.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.boxes import Box, Shape, Window
from modeseek.core.description import Facts, numbers_by_name
from modeseek.core.errors import InputError, some
from modeseek.core.picture import MAX_WINDOWED_PIXELS, Picture, check_size
from modeseek.core.text import caseless
from modeseek.sources.footprints import SAME_GROUND, Boxes, Footprint
from modeseek.sources.formats.maps.ground import map_facts
from modeseek.sources.grouping import shared_coords
from modeseek.sources.planes import Plane

# A mosaic may have this many times the pixels of its members, or any number up to the second figure.
_MOST_SPREAD = 50
_FEW_PIXELS = 2**20
# Members on the same ground are compared in so many windows along each side, each of at most this side.
_N_WINDOWS = 3
_WINDOW_SIDE = 256
_LEAVE_OUT = "or leave one out with input.exclude."
_KEEP_APART = (
    "For one mosaic of each, give that coordinate in input.pattern, as in {%s}/*.tif, or in a list, and name it in "
    "input.mosaic_by. Or leave files out with input.exclude."
)


class Header(NamedTuple):
    """What is kept of a member's plane once its file is closed."""

    location: str
    shape: Shape
    n_channels: int
    sample_type: str
    facts: Facts
    place: dict[str, int]
    coords: dict[str, Any]

    @classmethod
    def of(cls, location: str, plane: Plane) -> Self:
        return cls(location, plane.shape, plane.n_channels, plane.sample_type, plane.facts, plane.place, plane.coords)


# Reads a window of a member, with its mask, from the member's number, the plane's suffix and the channels to segment.
MemberReader = Callable[[int, str, Sequence[int], Window], Picture]


def mosaic_planes(
    members: Iterable[Mapping[str, Header]], read: MemberReader, settings: InputSettings
) -> Iterator[Plane]:
    """`members` has the planes of each, by suffix. Errors go on from the name of the first."""
    first, *others = members
    for planes in others:
        if list(planes) != list(first):
            raise _misfit(
                next(iter(planes.values())),
                f"has {len(planes)} planes beside this one's {len(first)}, or other kinds of planes. Export them alike",
            )
    for number, suffix in enumerate(first):
        plane = _MosaicPlane([planes[suffix] for planes in (first, *others)], read, settings)
        if number == 0:  # this reads pixels, and a stack's other planes would tell the same
            plane.refuse_hidden_members()
        yield plane


def _misfit(member: Header, cause: str) -> InputError:
    return InputError(f"it cannot be in one mosaic with {member.location}, which {cause}, {_LEAVE_OUT}")


def _footprint_of(member: Header) -> Footprint:
    footprint = Footprint.of(member.shape, member.facts.georeference)
    if footprint is None:
        raise InputError(
            f"input.mosaic places files by their georeference, but {member.location} has no regular grid on a map. "
            "Give it one, as with gdalwarp, or leave it out with input.exclude."
        )
    return footprint


def _boxes_of(members: Sequence[Header]) -> list[Box]:
    """Place the members in the smallest image that holds them all."""
    footprints = list(map(_footprint_of, members))
    boxes = []
    for member, footprint in zip(members, footprints, strict=True):
        try:
            boxes.append(footprint.box_on(footprints[0]))
        except InputError as error:
            raise _misfit(member, str(error)) from None
    whole = Box.around(boxes)
    return [box.within(whole) for box in boxes]


def _bands_of(member: Header, first: Header) -> list[int]:
    """Give the member's number for each channel of the first, and refuse one whose values mean something else."""
    if member.n_channels != first.n_channels:
        raise _misfit(
            member,
            f"has {member.n_channels} bands, not {first.n_channels}. Give all the same bands, "
            "or set input.alpha = false if a fourth is no alpha",
        )
    if member.sample_type != first.sample_type:
        raise _misfit(member, f"holds {member.sample_type}, not {first.sample_type}. Convert them alike")

    own_names, names = (list(map(caseless, each.facts.channel_names or ())) for each in (member, first))
    bands = list(range(first.n_channels))
    if own_names != names:
        numbers = numbers_by_name(own_names)
        if not names or sorted(numbers) != sorted(names):
            own, usual = (some(each.facts.channel_names or ["without names"], 20) for each in (member, first))
            raise _misfit(member, f"has the bands {own}, not {usual}. Name them alike")
        bands = [numbers[name] for name in names]

    for channel, band in enumerate(bands):
        own, usual = _scale_of(member, band), _scale_of(first, channel)
        if own != usual:
            raise _misfit(member, f"has {own} in band {band + 1}, not {usual}. Convert them alike")
    if member.place and member.coords != first.coords:
        raise _misfit(member, f"has its plane at {member.coords}, not at {first.coords}. Export the same planes")
    return bands


def _scale_of(member: Header, band: int) -> str:
    calibration = member.facts.calibration
    if calibration is None:
        return "no scale or offset"
    unit = calibration.units[band] if calibration.units else ""
    return f"the scale {calibration.scale[band]:.6g} and offset {calibration.offset[band]:.6g} {unit}".strip()


def _facts_of(members: Sequence[Header], boxes: Sequence[Box], shape: Shape) -> Facts:
    """The transform comes from the member nearest the corner, so that of a scene that was cut up comes back exactly."""
    nearest = min(range(len(boxes)), key=lambda number: sum(boxes[number].start))
    top, left = boxes[nearest].start
    to_map = _footprint_of(members[nearest]).to_map @ [[1, 0, -left], [0, 1, -top], [0, 0, 1]]
    facts = members[0].facts
    assert facts.georeference is not None
    placement = {"transform": to_map[:2].ravel().tolist(), "control_points": None, "rpcs": None, "centres": None}
    on_map = map_facts(facts.georeference.model_copy(update=placement), shape)
    changes = {name: getattr(on_map, name) for name in ("georeference", "pixel_size", "unit", "translation")}
    return facts.model_copy(update=changes)


class _MosaicPlane(Plane):
    def __init__(self, members: Sequence[Header], read: MemberReader, settings: InputSettings) -> None:
        first = members[0]
        self._members = members
        self._read_member = read
        self._boxes = _boxes_of(members)
        self._all_boxes = Boxes(self._boxes)
        self._bands = [_bands_of(member, first) for member in members]
        shape = Box.around(self._boxes).shape
        self._refuse_spread(shape)
        check_size(shape[0], shape[1], first.n_channels, np.dtype(float), MAX_WINDOWED_PIXELS)
        self.facts = _facts_of(members, self._boxes, shape)
        self.sample_type = first.sample_type
        self.has_windows = True  # at worst, a window costs as much as the members that it meets
        super().__init__(shape, first.n_channels, first.place, settings)

    @property
    def coords(self) -> dict[str, Any]:
        return shared_coords([member.coords for member in self._members])

    def read(self, window: Window | None = None) -> Picture:
        return self.stored(window or (slice(None), slice(None)))

    def stored(self, window: Window) -> Picture:
        """Unlike other planes, this has applied the user's no-data value and the calibration: its members do that."""
        box = Box.spanning(span.indices(size)[:2] for span, size in zip(window, self.shape, strict=True))
        return self._laid_together(np.flatnonzero(self._all_boxes.areas_in(box)).tolist(), box)

    def _laid_together(self, numbers: Sequence[int], box: Box) -> Picture:
        """Read a box from some members. What none of them covers is no-data."""
        values = np.zeros((self.n_channels, *box.shape), self._first_pixel.values.dtype)
        valid = np.zeros(box.shape, bool)
        for number in numbers:
            shared = self._boxes[number].overlap(box)
            window = shared.within(box).window
            if min(shared.shape) <= 0 or valid[window].all():
                continue
            part = self._part_of(number, shared)
            if part.values.shape != (self.n_channels, *shared.shape) or part.values.dtype != values.dtype:
                raise _misfit(self._members[number], "has changed, or has another kind of palette. Run it again")
            for channel, band in enumerate(self._bands[number]):
                np.copyto(values[channel][window], part.values[band], where=~valid[window])
            valid[window] |= part.valid
        return self._first_pixel._replace(values=values, valid=valid, channels=self.channels, facts=self.facts)

    def _part_of(self, number: int, box: Box) -> Picture:
        """Read a box of the mosaic from one member, whose channels stay in their own order."""
        segmented = [self._bands[number][channel] for channel in self.channels]
        return self._read_member(number, self.suffix, segmented, box.within(self._boxes[number]).window)

    @cached_property
    def _first_pixel(self) -> Picture:
        """It tells the type of the values, also of a window that meets no member."""
        return self._part_of(0, Box.at(self._boxes[0].start, 1))

    def _refuse_spread(self, shape: Shape) -> None:
        """Memory and time go with the whole rectangle, and one wrong georeference can make that of any size."""
        covered = self._all_boxes.areas.sum()
        if math.prod(shape) <= max(_MOST_SPREAD * covered, _FEW_PIXELS):
            return
        centres = self._all_boxes.centres
        distances = np.linalg.norm(centres - np.median(centres, axis=0), axis=1)
        furthest = max(reversed(range(len(centres))), key=distances.__getitem__)  # of two, the one not yet named
        raise InputError(
            f"its mosaic would have {shape[0]:,} x {shape[1]:,} pixels, and its files cover under "
            f"{1 / _MOST_SPREAD:.0%} of them. {self._members[furthest].location} lies furthest out. "
            f"Are these several places? {_KEEP_APART % 'place'}"
        )

    def refuse_hidden_members(self) -> None:
        """Refuse other values for the same ground, such as those of another date: only the first would be seen."""
        for number, box in enumerate(self._boxes):
            shares = self._all_boxes.areas_in(box) / math.prod(box.shape)
            # Those that come first hide it together. A later one counts if it alone has the same ground.
            is_rival = np.where(np.arange(shares.size) < number, shares > 0, shares >= SAME_GROUND)
            is_rival[number] = False
            rivals = np.flatnonzero(is_rival).tolist()
            if shares[is_rival].sum() < SAME_GROUND or self._share_under(box, rivals) < SAME_GROUND:
                continue
            if self._contradicts(number, rivals):
                names = some((self._members[rival].location for rival in rivals), 3)
                raise InputError(
                    f"in its mosaic, {self._members[number].location} has other values for the same ground as {names}, "
                    f"so one would hide the other. Are they of several dates? {_KEEP_APART % 'date'}"
                )

    def _share_under(self, box: Box, numbers: Sequence[int]) -> float:
        import shapely  # slow to import, and most mosaics never get here

        parts = [self._boxes[number].overlap(box) for number in numbers]
        return shapely.union_all([shapely.box(*part.start, *part.stop) for part in parts]).area / math.prod(box.shape)

    def _contradicts(self, number: int, rivals: Sequence[int]) -> bool:
        """Tell by a sample whether they have data in mostly the same pixels, and not the same data."""
        n_own = n_theirs = n_both = 0
        differs = False
        for box in _spread_over(self._boxes[number]):
            own = self._laid_together([number], box)
            theirs = self._laid_together(rivals, box)
            both = own.valid & theirs.valid
            n_own += int(own.valid.sum())
            n_theirs += int(theirs.valid.sum())
            n_both += int(both.sum())
            differs |= not np.array_equal(own.values[:, both], theirs.values[:, both], equal_nan=True)
        return differs and n_both >= min(n_own, n_theirs) / 2


def _spread_over(box: Box) -> list[Box]:
    """Choose windows that lie evenly over a box. A small one is taken whole."""
    if max(box.shape) <= _N_WINDOWS * _WINDOW_SIDE:
        return [box]
    middles = (np.linspace(start, stop, 2 * _N_WINDOWS + 1)[1::2].astype(int).tolist() for start, stop in box.spans)
    return [Box.at(middle, 0).grown(_WINDOW_SIDE // 2).overlap(box) for middle in product(*middles)]
