"""Text files as editors and spreadsheets save them."""

import codecs
import io
import json
import re
import unicodedata


def decoded(data: bytes) -> str:
    """UTF-8, UTF-16 or Windows-1252, with any line ends."""
    try:
        text = data.decode(json.detect_encoding(data))  # which tells the forms of Unicode apart, in any text
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("windows-1252", "replace")
    return io.StringIO(text, newline=None).read()


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A key by which t2 sorts before t10."""
    parts = re.split(r"([0-9]{1,100})", name)  # texts and numbers take turns, so like is compared with like
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def caseless(name: str) -> str:
    """Names that are equal in this form are one file on the usual disks of macOS and Windows."""
    return unicodedata.normalize("NFD", name.casefold())


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 region" or "1,200 regions". Give the `plural` if it is not the noun with an s."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"
