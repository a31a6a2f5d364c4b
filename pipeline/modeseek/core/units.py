"""The units of length that we know: their spellings, their names in OME-NGFF and their lengths."""

import math
from typing import NamedTuple

from modeseek.core.description import Facts


class Unit(NamedTuple):
    ome_name: str
    centimetres: float
    other_spellings: tuple[str, ...]  # in lower case


# By the symbol that results use.
UNITS = {
    "nm": Unit("nanometer", 1e-7, ("nanometre",)),
    # A Greek mu, which is not the micro sign, and the escape that ImageJ writes.
    "µm": Unit("micrometer", 1e-4, ("micrometre", "micron", "microns", "um", "\N{GREEK SMALL LETTER MU}m", r"\u00b5m")),
    "mm": Unit("millimeter", 0.1, ("millimetre",)),
    "cm": Unit("centimeter", 1.0, ("centimetre",)),
    "m": Unit("meter", 100.0, ("metre",)),
}
_SYMBOLS = {spelling: symbol for symbol, unit in UNITS.items() for spelling in (unit.ome_name, *unit.other_spellings)}
_NOT_LENGTHS = ("pixel", "pixels")


def pixel_size_facts(height: float | str | None, width: float | str | None, unit: str | None) -> Facts:
    """Record a pixel's size, unless the file's figures say nothing. A unit that we do not know keeps its name."""
    sizes = [float(height or 0), float(width or 0)]
    spelling = str(unit).lower()
    if not unit or spelling in _NOT_LENGTHS or not all(0 < size < math.inf for size in sizes):
        return Facts()
    return Facts(pixel_size=sizes, unit=_SYMBOLS.get(spelling, unit))
