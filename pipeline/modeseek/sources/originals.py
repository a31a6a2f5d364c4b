"""The source of a stored result, for pictures."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numpy.typing import NDArray

from modeseek.config import InputSettings, every_plane
from modeseek.core.errors import ModeseekError

# A larger image that can only be decoded whole is not worth its memory for a picture.
_MOST_DECODED_PIXELS = 2**25


@contextmanager
def open_original(attrs: dict[str, Any], settings: InputSettings) -> Iterator[Callable[[Any], NDArray[Any]] | None]:
    """Give a function from a window to values (c, y, x), or None if the file is gone or has changed."""
    from modeseek.sources.fingerprint import Fingerprint
    from modeseek.sources.image_file import ImageFile

    source, suffix = attrs["source"], attrs["plane"]
    with ExitStack() as stack:
        try:
            file = stack.enter_context(ImageFile(source["path"], every_plane(settings)))
            found = Fingerprint(file)
            same = suffix in file.planes and (
                found.has_stamp(source["stamp"]) or found.has_content(source["content"], suffix)
            )
        except (ModeseekError, OSError):
            same = False
        if same and file.has_windows(suffix):
            yield lambda window: file.read(suffix, window).values
        elif same and attrs["height"] * attrs["width"] <= _MOST_DECODED_PIXELS:
            values = file.read(suffix).values
            yield lambda window: values[:, *window]
        else:
            yield None
