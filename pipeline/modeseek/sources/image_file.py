"""One input file, of any format, as its planes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Self

import tifffile

from modeseek.config import InputSettings
from modeseek.core.boxes import Window
from modeseek.core.errors import InputError
from modeseek.core.locations import child, filesystem, is_remote, locate, parent, printable
from modeseek.core.picture import Picture
from modeseek.sources.formats import common_formats, tiff, zarr_images
from modeseek.sources.formats.series import Series, at_level
from modeseek.sources.planes import planes_of


@contextmanager
def blaming(location: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an InputError that names the file."""
    try:
        with tiff.strictly():
            yield
    except InputError as error:
        raise InputError(f"{printable(location)}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            cause = f"{error.strerror}. Check its path and permissions."
        else:
            cause = (
                f"it is damaged, cut short or of an unknown kind ({type(error).__name__}: {error}). "
                "Copy or export it again."
            )
        raise InputError(printable(f"{location}: {cause}")) from error


def mask_location(location: str, template: str) -> str:
    """Fill in the template of input.mask for the image at a location."""
    path = PurePosixPath(location)
    fields = {"{stem}": path.stem, "{name}": path.name, "{folder}": location.rpartition("/")[0]}
    for field, value in fields.items():
        template = template.replace(field, value)
    return locate(template)


class ImageFile:
    """An open input file. Opening reads headers only.

    `planes` are by the suffix that each adds to the file's id. `companions` are the other files of an OME-TIFF set.
    """

    def __init__(self, location: str, settings: InputSettings) -> None:
        self.location = location
        self.companions: list[str] = []
        self._mask: ImageFile | None = None
        with ExitStack() as self._open_files, blaming(location):
            self.planes = {plane.suffix: plane for plane in planes_of(self._series(settings), settings)}
            if not self.planes:
                raise InputError("it has no plane to segment. Check input.z, input.t and input.page.")
            if settings.mask:
                self._open_mask(mask_location(location, settings.mask))
            self._open_files = self._open_files.pop_all()  # nothing failed, so they stay open until `close`

    def _series(self, settings: InputSettings) -> list[Series]:
        """Open the file with the reader that its content calls for."""
        location = self.location
        if filesystem(location).isdir(location):
            return [zarr_images.series_of(location, settings.pyramid_level)]
        file = self._open_files.enter_context(filesystem(location).open(location))
        start = file.read(32)
        file.seek(0)
        if not start:
            raise InputError("the file is empty. Copy it again, or take it out of the inputs.")
        if not start.startswith(tiff.MAGIC):
            return [at_level([common_formats.series_of(file, start)], settings.pyramid_level)]
        opened = self._open_files.enter_context(tifffile.TiffFile(file if is_remote(location) else location))
        folder = parent(location)  # tifffile resolves links, and the inputs are named as given
        self.companions = [child(folder, os.path.basename(path)) for path in tiff.companions(opened)]
        return tiff.series_of(opened, settings.pyramid_level)

    def _open_mask(self, location: str) -> None:
        """Open the mask, and check that it has a plane of the right size for each of ours."""
        try:
            self._mask = self._open_files.enter_context(ImageFile(location, InputSettings()))
        except InputError as error:
            raise InputError(f"its mask cannot be read: {error}") from None
        for suffix, plane in self.planes.items():
            mask = self._mask.planes.get(suffix) or self._mask.planes.get("")
            if mask is None or mask.shape != plane.shape:
                raise InputError(
                    f"its mask {location} must be one plane of {plane.shape[0]} x {plane.shape[1]} pixels, "
                    "or a stack like the image. Check input.mask."
                )

    def read(self, suffix: str = "", window: Window | None = None) -> Picture:
        """Read a plane, or a window of it, and apply the mask."""
        with blaming(self.location):
            picture = self.planes[suffix].read(window)
        if self._mask is None:
            return picture
        mask = self._mask.read(suffix if suffix in self._mask.planes else "", window)
        return picture._replace(valid=picture.valid & mask.valid & mask.values.any(axis=0))

    @property
    def parts(self) -> list[str]:
        """Every file that its pixels come from."""
        return [self.location, *self.companions, *(self._mask.parts if self._mask else ())]

    def has_windows(self, suffix: str) -> bool:
        """Tell whether a window costs less than the whole plane."""
        masks = self._mask.planes.values() if self._mask else ()
        return all(plane.series.has_windows for plane in (self.planes[suffix], *masks))

    def close(self) -> None:
        self._open_files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
