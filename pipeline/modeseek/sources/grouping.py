"""Which input files make one mosaic or one volume, and its id. Names and coordinates decide, so no file is opened."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from modeseek.core.errors import InputError, SettingsError, some, suggest
from modeseek.core.locations import printable
from modeseek.core.metrics import coordinate_name, coordinate_of, plain_spelling, spelling_key
from modeseek.core.names import NamePattern, split_plane
from modeseek.core.series_names import Words, grouped, shared_name, told_apart, words_of
from modeseek.core.text import caseless, counted, natural_order
from modeseek.sources.patterns import InputFile, gap

log = logging.getLogger("modeseek")
# An id does not name the files or their folder, so that it stays when files are added, removed or moved.
_ID = "mosaic"
MOSAIC_ID = rf"{_ID}(?:_[^/]*?)?"
# These say which part of a mosaic a file is. A suggested pattern has the last two.
_NAMES_OF_MEMBERS = ("scene", "tile", "name", "rest")
# These would make a folder or a plane of an id, or cannot be in a file's name.
_NOT_IN_AN_ID = re.compile(r'[%/\\@<>:"|?*\x00-\x1f]')
# The second is that of a list's column, and of a field that holds more than digits.
_NAMES_OF_Z = ("z", coordinate_name("z"))
# Depths that were rounded may stray from even steps by this share of one.
_MOST_UNEVEN = 0.4


def is_mosaic_id(image_id: str) -> bool:
    return re.fullmatch(MOSAIC_ID, split_plane(image_id)[0]) is not None


def as_mosaics(files: Sequence[InputFile], by: Sequence[str] | None) -> list[InputFile]:
    """Join the files that agree in the coordinates `by`. None stands for those that do not merely name a file."""
    names = sorted({coordinate_of(key) for file in files for key, value in file.coords.items() if value is not None})
    dividing = _dividing(files, names) if by is None else _chosen(by, names)
    groups = defaultdict(list)
    for file in sorted(files, key=lambda file: (natural_order(printable(file.location)), file.location)):
        groups[tuple(file.coords.get(name) for name in dividing)].append(file)
    if by is None and 1 < len(groups) == len(files):
        raise SettingsError(
            f"input.mosaic would join nothing, since no two files agree in all of {some(dividing, 20)}. Name the "
            f'coordinates that tell mosaics apart, as in input.mosaic_by = ["{dividing[-1]}"], or [] for one mosaic.'
        )

    mosaics: dict[str, InputFile] = {}
    for mosaic in (_mosaic_of(members, dividing) for members in groups.values()):
        other = mosaics.setdefault(mosaic.id, mosaic)
        if other is not mosaic:
            both = printable(f"{other.location} and {mosaic.location}")
            raise InputError(f"The mosaics of {both} would share the id {mosaic.id}. Change a coordinate of one.")
    for_each = f", one for each {' and '.join(dividing)}" if dividing else ""
    log.info(printable(f"Joining {counted(len(files), 'scene')} into {counted(len(mosaics), 'mosaic')}{for_each}."))
    return list(mosaics.values())


def _dividing(files: Sequence[InputFile], names: Sequence[str]) -> list[str]:
    def names_a_file(name: str) -> bool:
        n_values = len({file.coords.get(name) for file in files})
        return caseless(name) in _NAMES_OF_MEMBERS or 1 < n_values == len(files)

    return [name for name in names if not names_a_file(name)]


def _chosen(by: Sequence[str], names: Sequence[str]) -> list[str]:
    known = {caseless(name): name for name in names}
    chosen = set()
    for text in by:
        name = known.get(caseless(coordinate_name(text)))
        if name is None:
            raise SettingsError(
                f"input.mosaic_by: {text!r} is no field of input.pattern or column of a list. {suggest(text, names)}"
            )
        chosen.add(name)
    return sorted(chosen)


def _mosaic_of(members: Sequence[InputFile], dividing: Sequence[str]) -> InputFile:
    first = members[0]
    texts = [first.coords.get(spelling_key(name)) or plain_spelling(first.coords.get(name)) for name in dividing]
    name = _NOT_IN_AN_ID.sub(lambda found: f"%{ord(found[0]):02X}", "_".join([_ID, *texts]))
    return first._replace(
        id=printable(name),
        coords=shared_coords([member.coords for member in members]),
        mosaic=[member.channel_files or member.location for member in members],
    )


def as_volumes(files: Sequence[InputFile], pattern: NamePattern | None) -> list[InputFile]:
    """Join the files that differ only in the coordinate z. Each volume gets the id that their stack would have."""

    def family(file: InputFile) -> Hashable:
        if _stated_z(file) is None:
            return file.id
        given = {key: value for key, value in file.coords.items() if value is not None}
        others = [(key, value) for key, value in given.items() if coordinate_of(key) not in _NAMES_OF_Z]
        # The folders above those that the pattern describes are no coordinates, but tell stacks apart all the same.
        above = file.location.rsplit("/", pattern.text.count("/") + 1)[0] if pattern and "z" in pattern.names else ""
        return above, frozenset(others)

    groups = []
    for group in grouped(sorted(files, key=lambda file: file.id), family):
        groups += told_apart(group, _words, _z_of) if len(group) > 1 else [group]
    images = [group[0] for group in groups if len(group) == 1]
    stacks = [group for group in groups if len(group) > 1]
    names = [shared_name(list(map(_words, stack))) for stack in stacks]
    uses = Counter([*names, *(file.id for file in files)])
    spaced = []
    for name, stack in zip(names, stacks, strict=True):
        slices = sorted(stack, key=_z_of)
        places = list(map(_z_of, slices))
        step = _step_of(places)
        images.append(_volume_of(slices, step)._replace(id=name if uses[name] == 1 else stack[0].id))
        if step > 1:
            spaced.append(images[-1].id)
    if stacks:
        log.info(f"Joining {counted(sum(map(len, stacks)), 'slice')} into {counted(len(stacks), 'volume')}.")
    if spaced:
        log.warning(
            f"z goes up by more than 1 a slice in {some(spaced)}. The slices are taken as neighbours, "
            "so check that none is missing, and that the depth of a voxel is the distance between them."
        )
    return images


def _stated_z(file: InputFile) -> Any:
    return next((file.coords[name] for name in _NAMES_OF_Z if file.coords.get(name) is not None), None)


def _words(file: InputFile) -> Words:
    """Unless z is a plain count, a sign and decimals belong to their number."""
    return words_of(file.id) if "z" in file.coords else words_of(file.id, number=r"-?\d+(?:\.\d+)?")


def _z_of(file: InputFile) -> float:
    """A list keeps 007 as text."""
    with suppress(ValueError):
        if math.isfinite(z := float(_stated_z(file))):
            return z
    raise InputError(
        f"{printable(file.location)}: its z is {_stated_z(file)!r}, but the slices of a volume need numbers. "
        "Check input.pattern or the list, or leave it out with input.exclude."
    )


def _step_of(places: Sequence[float]) -> float:
    """The difference in z between neighbouring slices. Whole numbers count slices, and others measure a depth."""
    differences = [upper - lower for lower, upper in pairwise(places)]
    if not all(place.is_integer() for place in places):
        return min(differences)
    return math.gcd(*map(int, differences)) if len(places) > 2 else 1  # two values show no rhythm


def _volume_of(slices: Sequence[InputFile], step: float) -> InputFile:
    """A gap fails only its own volume, when that is opened."""
    members = [*slices[0].members]
    for lower, upper in pairwise(slices):
        first, last = _z_of(lower) + step, _z_of(upper) - step
        n_missing = (last - first) / step + 1
        if n_missing > _MOST_UNEVEN:
            members.append(gap(f"{first:.12g}" if n_missing < 1.5 else f"{first:.12g} to {last:.12g}"))
        members += upper.members
    return slices[0]._replace(coords=shared_coords([file.coords for file in slices]), mosaic=members)


def shared_coords(all_coords: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A coordinate in which some differ is None, which also takes away a value that an earlier run stored."""
    first, *others = all_coords
    shared = {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}
    return dict.fromkeys(name for each in all_coords for name in each) | shared
