"""The formats of Zeiss, Nikon and Leica, whose libraries come with the `microscopy` extra."""

import re
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from modeseek.core.errors import InputError
from modeseek.sources.formats import leica_lif, nikon_nd2, zeiss_czi
from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import Series


class _Format(NamedTuple):
    name: str
    magic: bytes  # a pattern for its first bytes
    package: str  # as both pip and import name it
    series_of: Callable[[OpenFile, int], list[Series]]


_FORMATS = (
    _Format("Zeiss CZI", rb"ZISRAWFILE", "pylibCZIrw", zeiss_czi.series_of),
    # The oldest ND2 begins as JPEG 2000 does.
    _Format("Nikon ND2", rb"\xda\xce\xbe\x0a|\0\0\0\x0cjP", "nd2", nikon_nd2.series_of),
    _Format("Leica LIF", rb"\x70\0\0\0.{4}\x2a", "liffile", leica_lif.series_of),
)


def _format_of(start: bytes) -> _Format | None:
    return next((kind for kind in _FORMATS if re.match(kind.magic, start, re.DOTALL)), None)


def is_of_a_microscope(start: bytes) -> bool:
    return _format_of(start) is not None


def series_of(file: OpenFile, pyramid_level: int) -> list[Series]:
    """Describe the scenes of a file for which `is_of_a_microscope` holds."""
    kind = _format_of(file.start)
    assert kind is not None
    if find_spec(kind.package) is None:
        raise InputError(
            f"it is a {kind.name} file, which needs the microscopy extra. Run `pip install {kind.package}`, "
            'or `pip install ".[microscopy]"` in the folder of modeseek.'
        )
    return kind.series_of(file, pyramid_level)
