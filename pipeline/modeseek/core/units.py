"""One spelling for each unit of length."""

import math
from typing import Any

_SPELLINGS = {
    "µm": ("um", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"),
    "nm": ("nanometer", "nanometre"),
    "mm": ("millimeter", "millimetre"),
    "cm": ("centimeter", "centimetre"),
    "m": ("meter", "metre"),
    "": ("pixel", "pixels"),
}


def pixel_size(height: Any, width: Any, unit: str | None) -> dict[str, Any]:
    """The facts for a pixel's size, or none where the file's figures say nothing."""
    sizes = [float(height or 0), float(width or 0)]
    unit = next((short for short, others in _SPELLINGS.items() if str(unit).lower() in others), unit)
    return {"pixel_size": sizes, "unit": unit} if unit and all(0 < size < math.inf for size in sizes) else {}
