"""What the name of a file or an id tells: fields, as in {plate}/{well}_w{channel}.tif, and a plane, as in @t3z0."""

import re
from itertools import pairwise
from typing import NamedTuple

CHANNEL = "channel"
_FIELD = re.compile(r"\{([^\W\d]\w*)(?::([1-9]\d?))?\}")
_FIELD_OR_STAR = re.compile(rf"{_FIELD.pattern}|\*+")
# What introduces a channel in a name, such as "_w" or "-ch", and what sets any other part off.
_BEFORE_CHANNEL = re.compile(r"[-_ ./]*[^\W\d_]*$")
_BEFORE_STAR = re.compile(r"[-_ .]*$")
_MOST_PARTS = 12  # a match that fails may try every way to divide a name among them


class Match(NamedTuple):
    fields: dict[str, str]
    # Where the channel and the stars are, in order, with what introduces them, counted back from the path's end.
    varying: list[range]

    def without_varying(self, path: str) -> str:
        """Take those parts out of the path, or out of any end of it. All channels of an image then agree."""
        kept = ""
        start = 0
        for span in self.varying:
            kept += path[start : max(len(path) + span.start, 0)]
            start = max(len(path) + span.stop, 0)
        return kept + path[start:]


class NamePattern:
    """`{name}` is a field, `{name:2}` a field of two characters, and `*` anything. None of them holds a slash."""

    def __init__(self, text: str) -> None:
        self.text = text.strip().replace("\\", "/").removeprefix("./")
        self.names: list[str] = []
        parts = list(_FIELD_OR_STAR.finditer(self.text))
        if not parts or len(parts) > _MOST_PARTS or re.search(r"[{}]", _FIELD.sub("", self.text)):
            raise ValueError(f"{text!r} must have 1 to {_MOST_PARTS} fields, each a word in braces such as {{channel}}")
        for first, second in pairwise(parts):
            if first.end() == second.start() and not (first[2] or second[2]):
                raise ValueError(
                    f"nothing tells where {first[0]} ends. Give a field a width, as in {{row:1}}{{column}}"
                )

        expression = ""
        position = 0
        self._varying_groups = []
        for number, part in enumerate(parts):
            literal = self.text[position : part.start()]
            position = part.end()
            name = CHANNEL if (part[1] or "").lower() == CHANNEL else part[1]
            own = self._expression_for(name, part[2])
            if name not in (None, CHANNEL):
                expression += re.escape(literal) + own
                continue
            lead = (_BEFORE_CHANNEL if name else _BEFORE_STAR).search(literal)
            assert lead is not None  # it may be empty
            self._varying_groups.append(f"_varying{number}")
            expression += f"{re.escape(literal[: lead.start()])}(?P<_varying{number}>{re.escape(lead[0])}{own})"
        start = "^" if self.text.startswith("/") else "(?<![^/])"
        self._expression = re.compile(rf"{start}{expression}{re.escape(self.text[position:])}\Z", re.IGNORECASE)

    def _expression_for(self, name: str | None, width: str | None) -> str:
        if name is None:
            return "[^/]*"
        if name in self.names:
            return f"(?P={name})"
        self.names.append(name)
        return f"(?P<{name}>[^/]{{{width or '1,'}}})"

    def match(self, path: str) -> Match | None:
        """Where a name could be divided in several ways, the earlier fields take as much as they can."""
        found = self._expression.search(path)
        if found is None:
            return None
        varying = [
            range(found.start(group) - len(path), found.end(group) - len(path)) for group in self._varying_groups
        ]
        return Match({name: found[name] for name in self.names}, varying)


_SUFFIX = re.compile(r"@(?=.)(?:p(?P<page>\d+))?(?:t(?P<t>\d+))?(?:z(?P<z>\d+))?$")


def split_plane(image_id: str) -> tuple[str, str]:
    """Split an id into the file's id and the plane's suffix, which may be empty."""
    suffix = _SUFFIX.search(image_id)
    return (image_id[: suffix.start()], suffix[0]) if suffix else (image_id, "")


def plane_numbers(image_id: str) -> dict[str, int]:
    """Give those of page, t and z that the suffix has."""
    suffix = _SUFFIX.search(image_id)
    return {name: int(number) for name, number in suffix.groupdict().items() if number} if suffix else {}


def place_of(image_id: str) -> tuple[str, int, int, int]:
    """Give the file's id, page, t and z. A lone image is at 0, where it stays when its file grows into a stack."""
    numbers = plane_numbers(image_id)
    return split_plane(image_id)[0], numbers.get("page", 0), numbers.get("t", 0), numbers.get("z", 0)
