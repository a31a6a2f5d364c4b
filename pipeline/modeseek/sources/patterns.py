"""Input files and their coordinates: cells as numbers, and input.pattern, which also joins an image's channels."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from modeseek.core.errors import InputError
from modeseek.core.locations import printable
from modeseek.core.metrics import coordinate_name, plain_spelling, spelling_key
from modeseek.core.names import CHANNEL, NamePattern
from modeseek.core.text import caseless, natural_order

_MISSING = ("", "na", "n/a", "nan", "#n/a", "null")
_INTEGER = r"[+-]?(0|[1-9]\d{0,17})"  # with no leading zero, and within 64 bits
_THOUSANDS_COMMA = r"-?[1-9]\d{0,2}(,\d{3})?|0"
_THOUSANDS_POINTS = r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"
_STACK_FIELDS = ("z", "t")
STAINS = "dapi|hoechst|dna|e?gfp|fitc|[rcy]fp|tritc|mcherry|txred|texas ?red|cy[357]|bf|brightfield|red|green|blue|nir"
# How instruments name a channel: what introduces it, and its name. Cellomics writes A01f00d0.
_CHANNEL_NAMES = (
    r"(_w)(\d)",
    r"([-_ ](?:ch|c|channel|band|b)_?)(\d{1,2}|8a)(?!\d)",
    r"(?<=f\d\d)(d)(\d)",
    rf"([-_ ])({STAINS})(?![a-z])",
)
_CHANNEL_NAME = re.compile(rf"\d\d?|8a|{STAINS}", re.IGNORECASE)
_MOST_TRIED = 2000
_PLAIN_SHARE = 0.7  # of the files; the others may be masks, or of images that lack a channel


# One image of a mosaic, or one slice of a volume: its location, or the files of its channels as in `InputFile`.
Member = str | dict[str, str]


def gap(name: str) -> Member:
    """Stand in for slices that have no file. Like a missing channel it is a name with no location."""
    return {name: ""}


def gaps_among(members: Iterable[Member]) -> list[str]:
    return [name for member in members if not files_of([member]) for name in member]


def files_of(members: Iterable[Member]) -> list[str]:
    """List the files that images are read from. The first is the location of the first image."""
    by_member = ([member] if isinstance(member, str) else member.values() for member in members)
    return [location for locations in by_member for location in locations if location]


def with_paths(member: Member, changed: Callable[[str], str]) -> Member:
    return changed(member) if isinstance(member, str) else {name: changed(path) for name, path in member.items()}


class InputFile(NamedTuple):
    """A file or a Zarr image that a run was asked for. `ImageFile` opens it.

    An image that is joined from several files has the location of the first. A mosaic also has the `channel_files`
    of its first member. A volume of one file a slice is held as a mosaic along z.
    """

    id: str
    location: str
    coords: dict[str, Any]  # None where a list's cell is blank
    channel_files: dict[str, str] | None = None  # by the channel's name; "" where its file is missing
    mosaic: list[Member] | None = None  # where two overlap, the earlier wins. Slices are in order of z

    @property
    def members(self) -> list[Member]:
        """An image that is no mosaic is its own only member."""
        return self.mosaic or [self.channel_files or self.location]

    @property
    def locations(self) -> list[str]:
        return files_of(self.members)


class Found(NamedTuple):
    """The outcome of a search for inputs."""

    files: list[InputFile]
    passed_over: dict[str, int]  # by extension, or by another reason
    suggested_pattern: str | None = None  # where the files seem to be one a channel, and no pattern joins them


def overlaid(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Join two sets of coordinates. A value from `above` wins, but a blank hides nothing."""
    return below | {name: value for name, value in above.items() if value is not None or name not in below}


def numbers_or_texts(cells: Sequence[str], *, commas_are_decimal: bool = False) -> list[Any]:
    """Turn a column into numbers if every cell is one. 007 and 1,000 stay text, and so do 1.1 and 1.10 together.

    A blank is None. So is NA, but not among words, where it may be one: sodium, or North America.
    """
    numbers = [_without_thousands(cell) for cell in cells] if commas_are_decimal else cells
    present = _present(numbers)
    # Beside decimal commas, a column with both 1.200 and 0.5 has its points for decimals after all.
    if commas_are_decimal and any("." in cell for cell in present):
        return numbers_or_texts(cells)
    if _all_match(_INTEGER, present):
        return [None if cell.lower() in _MISSING else int(cell) for cell in numbers]
    are_numbers = _all_match(_decimal_pattern(r"\."), present) or (commas_are_decimal and has_decimal_commas(cells))
    if are_numbers and _stay_distinct(present):
        return [None if cell.lower() in _MISSING else float(cell.replace(",", ".")) for cell in numbers]
    return [cell or None for cell in cells]


def has_decimal_commas(cells: Sequence[str]) -> bool:
    """Tell whether all are numbers, and some have a comma that cannot be one of thousands."""
    present = _present(cells)
    are_numbers = _all_match(_decimal_pattern(","), [_without_thousands(cell) for cell in present])
    return are_numbers and any("," in cell for cell in present) and not _all_match(_THOUSANDS_COMMA, present)


def may_have_thousands_points(cells: Sequence[str]) -> bool:
    """Tell whether there are points, and each could be one of thousands."""
    with_points = [cell for cell in cells if "." in cell]
    return bool(with_points) and _all_match(_THOUSANDS_POINTS, with_points)


def _stay_distinct(numbers: Sequence[str]) -> bool:
    """Cells that differ and would be one number, as 1E1 and 10, are names. People do write one number as 1 and 1.0."""
    spellings = {re.sub(r"(?<=\d)\.0+$", "", cell.replace(",", ".")) for cell in numbers}
    return len({float(spelling) for spelling in spellings}) == len(spellings)


def _without_thousands(cell: str) -> str:
    return cell.replace(".", "") if re.fullmatch(_THOUSANDS_POINTS, cell) else cell


def _present(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in _MISSING]


def _decimal_pattern(mark: str) -> str:
    return rf"({_INTEGER}({mark}\d+)?|[+-]?{mark}\d+)([eE][+-]?\d{{1,2}})?"


def _all_match(pattern: str, cells: Sequence[str]) -> bool:
    return all(re.fullmatch(pattern, cell) for cell in cells)


def with_pattern(files: Sequence[InputFile], pattern: NamePattern) -> list[InputFile]:
    """Give the images that the matching files make. A file that a list has joined already only gets coordinates."""
    matches = [(file, match) for file in files if (match := pattern.match(file.location))]
    columns = _coordinates(pattern, [match.fields for _, match in matches])
    single = []
    members: dict[str, dict[str, InputFile]] = defaultdict(dict)  # by what their paths share, and then by channel
    names: dict[str, str] = {}  # of the channels, by their form without letter case
    for row, (file, match) in enumerate(matches):
        file = file._replace(coords=_with_fields(file.coords, {name: cells[row] for name, cells in columns.items()}))
        if CHANNEL not in match.fields or file.channel_files:
            single.append(file)
            continue
        name = names.setdefault(caseless(match.fields[CHANNEL]), printable(match.fields[CHANNEL]))
        shared = _with_lower_extension(match.without_varying(file.location))
        renamed = file._replace(id=_tidied(match.without_varying(file.id)) or file.id)
        earlier = members[shared].setdefault(name, renamed)
        if earlier is not renamed:
            raise InputError(
                f"{printable(earlier.location)} and {printable(file.location)} would both be the channel {name} of one "
                "image. Put a field in place of * in input.pattern, or leave one out with input.exclude."
            )
    channels = sorted(names.values(), key=lambda name: natural_order(name.lower()))
    return single + [_joined(by_channel, channels) for by_channel in members.values()]


def stack_place(file: InputFile, pattern: NamePattern) -> dict[str, int]:
    """Give the z and t that the pattern took from a file's name."""
    numbers = {name: file.coords.get(name) for name in _STACK_FIELDS if name in pattern.names}
    return {name: number for name, number in numbers.items() if isinstance(number, int)}


def _coordinates(pattern: NamePattern, fields: Sequence[dict[str, str]]) -> dict[str, list[tuple[Any, str]]]:
    """Give, for each coordinate, every file's value and the text that stands for it."""
    columns: dict[str, list[tuple[Any, str]]] = {}
    for name in pattern.names:
        texts = [printable(row[name]) for row in fields]
        if name in _STACK_FIELDS and all(map(str.isdecimal, texts)):
            columns[name] = [(number, str(number)) for number in map(int, texts)]
        elif name != CHANNEL:
            columns[coordinate_name(name)] = list(zip(numbers_or_texts(texts), texts, strict=True))
    return columns


def _with_fields(listed: dict[str, Any], fields: dict[str, tuple[Any, str]]) -> dict[str, Any]:
    """Add a name's fields to the coordinates of a list, which win.

    A number that is not spelled plainly keeps its text beside it: a later run may bring 1.1 to the store of 1.10.
    """
    coords = overlaid({name: value for name, (value, _) in fields.items()}, listed)
    for name, (value, text) in fields.items():
        if listed.get(name) is None and text != plain_spelling(value):
            coords[spelling_key(name)] = text
    return coords


def _with_lower_extension(path: str) -> str:
    stem, extension = posixpath.splitext(path)
    return stem + extension.lower()


def _tidied(path: str) -> str:
    """Close the gap that a channel leaves where it was a folder, or began a name."""
    names = (name.lstrip("-_ ") for name in path.split("/"))
    return "/".join(name for name in names if name.strip("."))


def _joined(by_channel: dict[str, InputFile], channels: Sequence[str]) -> InputFile:
    first = next(by_channel[name] for name in channels if name in by_channel)
    locations = {name: by_channel[name].location if name in by_channel else "" for name in channels}
    return first._replace(channel_files=locations)


def suggest_pattern(files: Sequence[InputFile]) -> str | None:
    """Find a pattern by which nearly all files are channels of images that have the same ones."""
    locations = sorted(file.location for file in files if not file.channel_files)[:_MOST_TRIED]
    some_names = [posixpath.basename(location) for location in locations[:: len(locations) // 4 + 1]]
    candidates = dict.fromkeys(text for name in some_names for text in _patterns_for(name))
    return next((text for text in candidates if _joins_plainly(NamePattern(text), locations)), None)


def _patterns_for(name: str) -> Iterator[str]:
    stem, extension = posixpath.splitext(name)
    for expression in _CHANNEL_NAMES if not re.search(r"[{}*\\]", name) else ():
        for found in list(re.finditer(expression, stem, re.IGNORECASE))[-1:]:
            start = f"{{name}}{found[1]}"
            rest = stem[found.end() :]
            yield f"{start}{{channel}}{rest}{extension}"
            if product := re.search(r"[-_][A-Za-z]+$", stem[: found.start()]):  # as Landsat's SR, beside its ST
                yield f"{{name}}{product[0]}{found[1]}{{channel}}{rest}{extension}"
            if rest.startswith(("_", "-", " ", ".")):
                yield f"{start}{{channel}}{rest[0]}{{rest}}{extension}"
            if rest:  # it differs between the channels, as a resolution or a unique id does
                yield f"{start}{{channel:{len(found[2])}}}*{extension}"


def _joins_plainly(pattern: NamePattern, locations: Sequence[str]) -> bool:
    channels_of = defaultdict(list)
    for location in locations:
        if match := pattern.match(location):
            channels_of[match.without_varying(location)].append(match.fields[CHANNEL])
    counts = Counter(tuple(sorted(channels)) for channels in channels_of.values())
    if not counts:
        return False
    channels, n_images = max(counts.items(), key=lambda entry: len(entry[0]) * entry[1])
    are_channels = len(set(channels)) == len(channels) > 1 and all(map(_CHANNEL_NAME.fullmatch, channels))
    # One file of a further channel would fail every image that lacks it.
    are_all = all(set(others) <= set(channels) for others in counts if all(map(_CHANNEL_NAME.fullmatch, others)))
    return are_channels and are_all and n_images * len(channels) >= _PLAIN_SHARE * len(locations)
