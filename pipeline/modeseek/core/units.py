"""The units of length that we know: their spellings, their names in OME-NGFF and their lengths."""

import math
from typing import NamedTuple

from modeseek.core.description import Facts


class Unit(NamedTuple):
    ome_name: str
    centimetres: float
    other_spellings: tuple[str, ...] = ()  # in lower case


# By the symbol that results use.
UNITS = {
    "pm": Unit("picometer", 1e-10, ("picometre",)),
    # Either sign for it has this lower case. ImageJ writes the escape.
    "Å": Unit("angstrom", 1e-8, ("å", "ångström", r"\u00c5", r"\u212b")),
    "nm": Unit("nanometer", 1e-7, ("nanometre",)),
    # A Greek mu, which is not the micro sign, and the escapes that ImageJ writes for the two.
    "µm": Unit(
        "micrometer", 1e-4, ("micrometre", "micron", "um", "\N{GREEK SMALL LETTER MU}m", r"\u00b5m", r"\u03bcm")
    ),
    "mm": Unit("millimeter", 0.1, ("millimetre",)),
    "cm": Unit("centimeter", 1.0, ("centimetre",)),
    "inch": Unit("inch", 2.54, ("in", "inches")),
    "dm": Unit("decimeter", 10.0, ("decimetre",)),
    "m": Unit("meter", 100.0, ("metre",)),
    "km": Unit("kilometer", 1e5, ("kilometre",)),
}
_SYMBOLS = {spelling: symbol for symbol, unit in UNITS.items() for spelling in (unit.ome_name, *unit.other_spellings)}
_NOT_LENGTHS = ("", "pixel", "pixels", "px", "reference frame")
_SECONDS = {"ms": 0.001, "msec": 0.001, "s": 1, "sec": 1, "min": 60, "h": 3600, "hr": 3600, "hour": 3600, "d": 86400}
Figure = float | str | None  # as a header has it


def symbol_of(unit: str | None) -> str | None:
    """Give our symbol for a unit, or None if it is no length. A unit that we do not know keeps its name."""
    name = (unit or "").strip()
    spelling = name.lower()
    if spelling in _NOT_LENGTHS:
        return None
    singular = spelling.removesuffix("s")
    return _SYMBOLS.get(spelling) or _SYMBOLS.get(singular, name)


def converted(length: float, unit: str | None, wanted: str | None) -> float | None:
    """Express a length in another unit. None if the two differ, and we do not know them both."""
    source = symbol_of(unit)
    target = symbol_of(wanted)
    if source == target:
        return length
    if source not in UNITS or target not in UNITS:
        return None
    exact = length * UNITS[source].centimetres / UNITS[target].centimetres
    return float(f"{exact:.14g}")  # so that 650 nm is 0.65 µm to the last digit


def pixel_metres(facts: Facts) -> float | None:
    """The side of a square as large as a pixel, if the file tells that in a unit that we know."""
    return converted(math.sqrt(math.prod(facts.pixel_size)), facts.unit, "m") if facts.pixel_size else None


def pixel_size_facts(height: Figure, width: Figure, unit: str | None, height_unit: str | None = None) -> Facts:
    """Record a pixel's size in `unit`, unless the file's figures say nothing. The height may come in another."""
    symbol = symbol_of(unit)
    height_in_unit = converted(float(height or 0), height_unit or unit, unit)
    sizes = [height_in_unit or 0, float(width or 0)]
    if symbol is None or not all(0 < size < math.inf for size in sizes):
        return Facts()
    return Facts(pixel_size=sizes, unit=symbol)


def micrometre_facts(height: Figure, width: Figure, unit: str) -> Facts:
    """Record in micrometres a pixel's size that a microscope's header has in a fixed unit, such as metres."""
    height, width = (converted(float(side or 0), unit, "µm") for side in (height, width))
    return pixel_size_facts(height, width, "µm")


def with_z_step(facts: Facts, step: Figure, unit: str | None) -> Facts:
    """Add the distance between slices, if both it and the size of a pixel are known. Its sign is only a direction."""
    length = converted(abs(float(step or 0)), unit, facts.unit) if facts.pixel_size else None
    return facts.model_copy(update={"z_step": length}) if length and math.isfinite(length) else facts


def with_t_step(facts: Facts, step: Figure, unit: str) -> Facts:
    """Add the time between frames, if it is stated in a unit that we know."""
    seconds = float(step or 0) * _SECONDS.get(unit.strip(), 0)
    return facts.model_copy(update={"t_step": seconds}) if 0 < seconds < math.inf else facts
