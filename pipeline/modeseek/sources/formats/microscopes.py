"""Placeholder."""

from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import Series


def is_of_a_microscope(start: bytes) -> bool:
    return False


def series_of(file: OpenFile, pyramid_level: int) -> list[Series]:
    raise NotImplementedError
