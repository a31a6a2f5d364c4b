"""One input, of any format, as its planes: a file, the files of its channels or slices, or a mosaic, with its mask."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import PurePosixPath
from typing import Self

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.boxes import Box, Window
from modeseek.core.errors import InputError, SettingsError, some
from modeseek.core.locations import is_folder, locate, open_file, printable, split_root
from modeseek.core.names import NamePattern
from modeseek.core.picture import Picture, has_data
from modeseek.sources.footprints import Footprint
from modeseek.sources.formats import readers
from modeseek.sources.formats.grids import zarr_images
from modeseek.sources.formats.series import OpenFile, Series
from modeseek.sources.formats.tiff import pages
from modeseek.sources.mosaics import Header, mosaic_planes
from modeseek.sources.patterns import Member, files_of, gaps_among
from modeseek.sources.planes import Plane, Regridded, chosen_planes, joined_planes
from modeseek.sources.volumes import Volume, file_slices, volumes_of

_pattern_of = lru_cache(NamePattern)


@contextmanager
def blaming(location: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an InputError that names the file."""
    try:
        with pages.quietly():
            yield
    except (InputError, SettingsError) as error:
        raise InputError(f"{printable(location)}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(printable(f"{location}: {_cause_of(error)}")) from error


def _cause_of(error: Exception) -> str:
    if isinstance(error, PermissionError):
        return f"{error.strerror or error}. Check its permissions."
    if isinstance(error, FileNotFoundError) or (isinstance(error, OSError) and error.strerror):
        return f"{error.strerror or 'No such file'}. Check its path and permissions."
    # rasterio's own error only points to the one before it.
    said = f"{type(error).__name__}: {error.__cause__ or error}"
    if isinstance(error, NotImplementedError | ImportError) or re.search(r"(?i)not (yet )?support|unsupported", said):
        return f"it uses a feature that its reader lacks ({said}). Export it again as a plain TIFF."
    return f"it cannot be decoded, and may be cut short or damaged ({said}). Copy or export it again."


def mask_location(location: str, settings: InputSettings) -> str:
    """Fill in the template of input.mask for the image at a location."""
    assert settings.mask is not None
    path = PurePosixPath(location)
    match = _pattern_of(settings.pattern).match(location) if settings.pattern else None
    stem = PurePosixPath(path.stem).stem if path.name.lower().endswith(".nii.gz") else path.stem
    fields = {"stem": stem, "name": path.name, "folder": location.rpartition("/")[0]}
    fields |= match.fields if match else {}
    mask = locate(re.sub(r"\{(\w+)\}", lambda field: fields.get(field[1], field[0]), settings.mask))
    if "/../" not in mask:
        return mask
    root, key = split_root(mask)  # object storage would take the dots for a folder's name
    return root + posixpath.normpath(key)


class ImageFile:
    """An open input file. Opening reads headers, and a few pixels only of a band that is tagged as alpha.

    `channel_files` has the file of each channel, by name, if the image is joined from several; "" is one that is
    missing. `mosaic` has the images that input.mosaic joins, or the slices that input.volumes does, each with its own
    mask. `as_labels` reads the numbers that are stored, with no palette and no calibration.

    `planes` are by the suffix that each adds to the file's id. With input.volumes they are volumes. `companions`
    are the other files of an OME-TIFF set. `parts` are all the files that its pixels and facts come from.
    """

    def __init__(
        self,
        location: str,
        settings: InputSettings,
        channel_files: Mapping[str, str] | None = None,
        mosaic: Sequence[Member] | None = None,
        *,
        as_labels: bool = False,
    ) -> None:
        assert settings.volumes or bool(mosaic) == settings.mosaic, "or else a member would pass for the whole mosaic"
        self.location = location
        self.companions: list[str] = []
        self.parts: list[str] = []
        self._masks: dict[str, Regridded] = {}
        self._mask_values = settings.mask_values
        with ExitStack() as self._open_files, blaming(location):
            if mosaic:
                headers = self._headers_of(mosaic, settings)
                read = partial(_read_member, mosaic, settings)
                planes = (file_slices if settings.volumes else mosaic_planes)(headers, read, settings)
            elif channel_files:
                planes = joined_planes(self._open_channels(channel_files, settings), settings)
            else:
                all_series = self._series(settings)
                planes = chosen_planes(list(map(_as_labels, all_series)) if as_labels else all_series, settings)
            self._flat_planes = {plane.suffix: plane for plane in planes}
            self.planes = self._flat_planes
            if settings.volumes:
                self.planes = {volume.suffix: volume for volume in volumes_of(self._flat_planes.values(), settings)}
            if not self.planes:
                raise InputError("it has no plane to segment. Check input.z, input.t and input.page.")
            if settings.mask and not mosaic:
                self._open_mask(mask_location(location, settings))
            self._open_files = self._open_files.pop_all()  # nothing failed, so they stay open until `close`

    def _series(self, settings: InputSettings) -> list[Series]:
        location = self.location
        self.parts.append(location)
        if is_folder(location):
            series, coordinates = zarr_images.series_of(location, settings.pyramid_level)
            self.parts += coordinates
            return [series]
        handle = self._open_files.enter_context(open_file(location))
        file = OpenFile(location, handle, handle.read(readers.N_TELLING_BYTES), self._open_files)
        handle.seek(0)
        all_series = readers.series_in(file, settings.pyramid_level)
        self.companions = file.companions
        self.parts += file.companions + file.side_cars
        return all_series

    def _open_channels(self, locations: Mapping[str, str], settings: InputSettings) -> dict[str, dict[str, Plane]]:
        if missing := [name for name, location in locations.items() if not location]:
            raise InputError(
                f"it has no file for the channel {some(missing, 20)}, which other images have. "
                "Add that file, or leave the channel or this image out, as with input.exclude."
            )
        for_one = settings.model_copy(update=dict.fromkeys(["channels", "nodata", "mask"]))
        planes = {}
        for name, location in locations.items():
            try:
                file = self._open_files.enter_context(ImageFile(location, for_one))
            except InputError as error:
                raise InputError(f"its channel {name} cannot be read: {error}") from None
            if set(file.companions) & set(locations.values()):
                raise InputError("its header joins the channels' files already. Take {channel} out of input.pattern.")
            self.parts += file.parts
            planes[name] = file._flat_planes
        return planes

    def _headers_of(self, mosaic: Sequence[Member], settings: InputSettings) -> Iterator[dict[str, Header]]:
        if missing := gaps_among(mosaic):
            raise InputError(
                f"its volume has no file for z = {some(missing, 20)}. "
                "Add what is missing, or leave the slices on one side of the gap out, as with input.exclude."
            )
        unplaced_masks = set()
        for member in mosaic:
            with _open_member(member, settings) as file:
                headers = {suffix: Header.of(file.location, plane) for suffix, plane in file.planes.items()}
            self.parts += file.parts
            footprints = (Footprint.of(mask.shape, mask.facts.georeference) for mask in file._mask_planes())
            if settings.mosaic and None in footprints:
                # Such a mask is stretched over its image, so one of the whole mosaic would be laid on each member.
                location = mask_location(file.location, settings)
                if location in unplaced_masks:
                    raise InputError(
                        f"the mask {location} serves several files of its mosaic, but has no georeference. "
                        "Give it one, or give each file its own mask, as with {stem} in input.mask."
                    )
                unplaced_masks.add(location)
            yield headers
        self.parts = list(dict.fromkeys(self.parts))  # members may share a mask

    def _mask_planes(self) -> list[Plane]:
        return [mask.source for mask in self._masks.values()]

    def _open_mask(self, location: str) -> None:
        """Open the mask, and check that it has a plane of the same ground for each of ours."""
        try:
            file = ImageFile(location, InputSettings(), as_labels=bool(self._mask_values))
        except InputError as error:
            raise InputError(f"its mask cannot be read: {error}") from None
        self._open_files.enter_context(file)
        self.parts += file.parts
        for suffix, plane in self._flat_planes.items():
            as_pages = suffix.replace("z", "p")  # a mask is often saved without the names of its axes
            mask = file.planes.get(suffix) or file.planes.get(as_pages) or file.planes.get("")
            try:
                if mask is None:
                    raise InputError("must be one plane, or a stack like the image.")
                self._masks[suffix] = Regridded.onto(plane, mask)
            except InputError as error:
                raise InputError(f"its mask {location} {error} Check input.mask.") from None

    def read(self, suffix: str = "", window: Window | None = None) -> Picture:
        """Read a plane or a volume, or a window of it, and apply the mask."""
        plane = self.planes[suffix]
        window = window or Box.of(plane.shape).window
        return plane.stacked(self._masked, window) if isinstance(plane, Volume) else self._masked(plane, window)

    def _masked(self, plane: Plane, window: Window) -> Picture:
        with blaming(self.location):
            picture = plane.read(window)
            if not self._masks:
                return picture
            mask = self._masks[plane.suffix].stored(window)
        is_left_out = np.isin(mask.values, self._mask_values).any(axis=0) if self._mask_values else ~mask.values.any(0)
        has_number = has_data(mask.values, range(len(mask.values)), None)
        return picture._replace(valid=picture.valid & mask.valid & has_number & ~is_left_out)

    def has_windows(self, suffix: str) -> bool:
        """Tell whether a window costs less than the whole plane."""
        return self.planes[suffix].has_windows and (suffix not in self._masks or self._masks[suffix].source.has_windows)

    def close(self) -> None:
        self._open_files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextmanager
def _open_member(member: Member, settings: InputSettings, channels: list[int] | None = None) -> Iterator[ImageFile]:
    """Open one image of a mosaic, or one slice of a volume. `channels` are those to segment, by its own numbers."""
    for_one = settings.model_copy(update={"mosaic": False, "volumes": False, "channels": channels})
    try:
        with ImageFile(files_of([member])[0], for_one, None if isinstance(member, str) else member) as file:
            yield file
    except InputError as error:
        whole = "volume" if settings.volumes else "mosaic"
        raise InputError(f"a file of its {whole} cannot be read: {error}") from None


def _read_member(
    mosaic: Sequence[Member], settings: InputSettings, number: int, suffix: str, channels: Sequence[int], window: Window
) -> Picture:
    with _open_member(mosaic[number], settings, list(channels)) as file:
        return file.read(suffix, window)


def _as_labels(series: Series) -> Series:
    """A sparse file of labels leaves out the tiles that hold only 0, so its gaps are read as they are filled."""
    facts = series.facts.model_copy(update={"calibration": None})
    return replace(series, read=lambda window: np.ma.getdata(series.read(window)), conversion=None, facts=facts)
