"""Which input files make one mosaic, and what it is called. Only names and coordinates decide, so no file is opened."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from modeseek.core.errors import InputError, SettingsError, some, suggest
from modeseek.core.locations import printable
from modeseek.core.metrics import coordinate_name, coordinate_of, plain_spelling, spelling_key
from modeseek.core.names import split_plane
from modeseek.core.text import caseless, counted, natural_order
from modeseek.sources.patterns import InputFile

log = logging.getLogger("modeseek")
# An id does not name the files or their folder, so that it stays when files are added, removed or moved.
_ID = "mosaic"
MOSAIC_ID = rf"{_ID}(?:_[^/]*?)?"
# These say which part of a mosaic a file is. A suggested pattern has the last two.
_NAMES_OF_MEMBERS = ("scene", "tile", "name", "rest")
# These would make a folder or a plane of an id, or cannot be in a file's name.
_NOT_IN_AN_ID = re.compile(r'[%/\\@<>:"|?*\x00-\x1f]')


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


def shared_coords(all_coords: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A coordinate in which some differ is None, which also takes away a value that an earlier run stored."""
    first, *others = all_coords
    shared = {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}
    return dict.fromkeys(name for each in all_coords for name in each) | shared
