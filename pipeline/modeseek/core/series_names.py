"""The names in a series of images, such as A1_z0.tif and A1_z1.tif: which belong together, and what they share."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
Words = Sequence[str]  # the pieces of a name, which join to it again


def words_of(path: str, number: str = r"\d+") -> Words:
    return re.findall(rf"{number}|[^\W\d_]+|.", path, re.DOTALL)


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _differing_words(names: Iterable[Words]) -> set[int]:
    return {index for index, words in enumerate(zip(*names, strict=False)) if len(set(words)) > 1}


def told_apart(
    items: list[_Item], words: Callable[[_Item], Words], place: Callable[[_Item], Hashable]
) -> list[list[_Item]]:
    """Split images by their names where two have one place, as in plate1/A1_t0.tif and plate2/A1_t0.tif."""
    rivals = [group for group in grouped(items, place) if len(group) > 1]
    if not rivals:
        return [items]
    parts = grouped(items, lambda item: len(words(item)))
    if len(parts) == 1:
        # The first word in which rivals differ is tried alone: later ones may differ in every plane.
        telling = min((index for group in rivals for index in _differing_words(map(words, group))), default=None)
        if telling is None:
            return [[item] for item in items]
        parts = grouped(items, lambda item: words(item)[telling])
    return [series for part in parts for series in told_apart(part, words, place)]


def shared_name(names: Sequence[Words]) -> str:
    """Leave out of the names what differs between them: A1_t0.tif and A1_t1.tif give A1.tif."""
    differing = _differing_words(names)
    marked = "".join("\0" if index in differing else word for index, word in enumerate(names[0]))
    without = re.sub(r"[-_ ]?(?:(?<![^\W\d_])[tzTZ])?\0", "", marked)
    *folders, name = without.split("/")
    if differing:
        name = name.lstrip("-_ ")
        name = f"stack{name}" if not name or name.startswith(".") else name
    return "/".join([*(folder for folder in folders if folder.strip(".")), name])
