"""NetCDF 3 and 4. Variables on one grid are the channels of one image, and each other grid is another page."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from modeseek.core.boxes import Shape, Window
from modeseek.core.errors import InputError, require_extra, some
from modeseek.sources.formats.grids import data_arrays
from modeseek.sources.formats.grids.variables import describing_names, lazy_variable, names_in, with_coordinates
from modeseek.sources.formats.series import Index, OpenFile, Series, at_level, joined_calibration, read_frames

# What NetCDF puts where nothing was written, if a variable states no fill value. That of integers may be real data.
_DEFAULT_FILL = 9.969209968386869e36
_COORDINATE_NAMES = {"lat", "latitude", "lon", "longitude"}  # where no attribute calls them coordinates
_CLASSIC_TYPES = {1: "i1", 2: "S1", 3: "i2", 4: "i4", 5: "f4", 6: "f8"}  # by their numbers in a header


class _Page(NamedTuple):
    dims: tuple[Hashable, ...]
    variables: dict[str, Series]  # by their paths

    @property
    def first(self) -> Series:
        return next(iter(self.variables.values()))

    @property
    def plane_dims(self) -> frozenset[Hashable]:
        return frozenset(dim for dim, axis in zip(self.dims, self.first.axes, strict=True) if axis in "yx")


def series_of(file: OpenFile, pyramid_level: int) -> list[Series]:
    if file.start.startswith(b"CDF\x05"):
        raise InputError("it is NetCDF in the format CDF-5, which modeseek does not read. Run `nccopy -k nc4` on it.")
    groups = {"/": _ClassicFile(file.handle).dataset()} if file.start.startswith(b"CDF") else _hdf5_groups(file)
    pages = _without_tables([page for path in groups for page in _pages_in(groups, path)])
    if not pages:
        names = [str(name) for group in groups.values() for name in group.variables]
        raise InputError(
            f"it is NetCDF, but none of its variables ({some(names, 20)}) has numbers over two dimensions. "
            "Take it out of the inputs."
        )
    all_series = [_as_channels(page.variables) for page in pages]
    if len(pages) > 1:
        names = [", ".join(page.variables) for page in pages]
        all_series = list(map(_named, all_series, names))
    return at_level([all_series], pyramid_level)


def _pages_in(groups: Mapping[str, xr.Dataset], path: str) -> Iterator[_Page]:
    """Gather the images of a group that belong together, by name."""
    group = groups[path]
    above = [groups[other] for other in sorted(groups) if f"{path}/".startswith(f"{other.rstrip('/')}/")]
    in_scope = {name: variable for each in above for name, variable in each.variables.items()}
    attributes = [group.attrs, *(variable.attrs for variable in group.variables.values())]
    describing = describing_names(attributes)
    ancillary = {name for each in attributes for name in names_in(each, ["ancillary_variables"])}

    pages: dict[Hashable, _Page] = {}
    for name, variable in group.variables.items():
        is_image = len(set(variable.dims)) == variable.ndim >= 2 and variable.dtype.kind in "biuf" and variable.size
        if not is_image or name in describing or str(name).lower() in _COORDINATE_NAMES:
            continue
        array = with_coordinates(variable, in_scope)
        if array.dtype.kind == "f":
            array.attrs.setdefault("_FillValue", _DEFAULT_FILL)
        series = data_arrays.series_of(array)
        # Flags and uncertainties are about the measurements, and must not be segmented with them.
        is_about_others = name in ancillary or "flag_meanings" in variable.attrs
        stands_alone = is_about_others or "c" in series.axes or "?" in series.axes
        page = pages.setdefault(name if stands_alone else variable.dims, _Page(variable.dims, {}))
        page.variables[f"{path}/{name}".lstrip("/")] = series
    yield from pages.values()


def _without_tables(pages: Sequence[_Page]) -> Sequence[_Page]:
    """Beside variables that are plainly images, one over other dims, such as (time, station), is none."""

    def is_plainly_an_image(series: Series) -> bool:
        is_stack = len(series.axes) > 2 and "?" not in series.axes
        return bool(is_stack or series.facts.georeference or series.facts.pixel_size)

    planes = {page.plane_dims for page in pages if is_plainly_an_image(page.first)}
    return [page for page in pages if page.plane_dims in planes] or pages


def _as_channels(page: Mapping[str, Series]) -> Series:
    members = list(page.values())
    first = members[0]
    if "c" in first.axes:
        return first
    facts = first.facts.model_copy(update={"channel_names": [name.rpartition("/")[2] for name in page]})
    if len(members) == 1:
        return replace(first, facts=facts)

    calibration = joined_calibration((member.facts.calibration, 1) for member in members)
    # Each variable has a fill value of its own, so NaN stands for them all.
    has_fills = any(member.nodata is not None for member in members)
    dtype = np.result_type(*(member.dtype for member in members), np.float32 if has_fills else bool)

    def read_member(place: tuple[int], window: Window) -> NDArray[Any]:
        member = members[place[0]]
        stored = member.read(window)
        values = stored.astype(dtype)
        if member.nodata is not None:
            values[stored == member.nodata] = np.nan
        return values

    def coords_of(index: Index) -> dict[str, Any]:
        return first.coords_of({position - 1: number for position, number in index.items() if position})

    return Series(
        axes="c" + first.axes,
        shape=(len(members), *first.shape),
        dtype=dtype,
        read=partial(read_frames, read_member, [len(members)]),
        has_windows=True,
        facts=facts.model_copy(update={"calibration": calibration}),
        coords_of=coords_of,
    )


def _named(series: Series, variable: str) -> Series:
    return replace(series, coords_of=lambda index: {"variable": variable} | series.coords_of(index))


def _hdf5_groups(file: OpenFile) -> dict[str, xr.Dataset]:
    """Open each group of NetCDF 4, undecoded, by its path."""
    require_extra("geo", ["h5netcdf", "h5py"], "it is NetCDF 4 or other HDF5, which")
    import h5py

    with h5py.File(file.handle, "r") as root:
        _require_netcdf(root)
    file.handle.seek(0)
    # open_groups decodes in spite of decode_cf=False, so each step is turned off by its name.
    steps = ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "concat_characters")
    undecoded: dict[str, Any] = dict.fromkeys(steps, False)
    groups = xr.open_groups(file.handle, engine="h5netcdf", cache=False, phony_dims="sort", **undecoded)
    for path, group in groups.items():
        # xarray's own variables cannot be copied when they read from a file handle.
        variables = file.keep_open(group).variables
        copyable = {name: lazy_variable(each.dims, each, each.attrs) for name, each in variables.items()}
        groups[path] = xr.Dataset(copyable, attrs=group.attrs)
    return groups


def _require_netcdf(root: Any) -> None:
    def has_anywhere(attribute: str) -> bool:
        return bool(root.visititems(lambda _, member: attribute in member.attrs or None))

    if "_NCProperties" in root.attrs:
        return
    if "ImarisDataSet" in root.attrs or "DataSetInfo" in root:
        kind, remedy = "an Imaris file", "Convert it to OME-TIFF, as with Fiji or bfconvert"
    elif "ilastikVersion" in root or has_anywhere("axistags"):
        kind, remedy = "HDF5 from ilastik", "Export the images from ilastik as TIFF"
    elif has_anywhere("DIMENSION_LIST"):  # NetCDF before 4.4 has only this mark
        return
    else:
        kind, remedy = "HDF5 that is not NetCDF", "Load the image with h5py and give it to modeseek.segment"
    raise InputError(f"it is {kind}, which modeseek does not read. {remedy}, or take it out of the inputs.")


class _ClassicFile:
    """NetCDF 3. xarray leaves that to SciPy, which reads all of a file that is not on a disk, and not a window."""

    def __init__(self, handle: IO[bytes]) -> None:
        self._handle = handle

    def dataset(self) -> xr.Dataset:
        """Parse the header, whose parts follow each other."""
        offset_bytes = 8 if self._padded(4) == b"CDF\x02" else 4
        n_records = self._number()
        all_dims = [(self._name(), self._number()) for _ in self._list()]  # that of the records has the size 0
        global_attributes = self._attributes()
        described = {}
        for _ in self._list():
            name = self._name()
            dims = [all_dims[self._number()] for _ in range(self._number())]
            attributes = self._attributes()
            dtype = np.dtype(_CLASSIC_TYPES[self._number()])
            self._number()  # its size, which overflows
            shape = tuple(size or n_records for _, size in dims)
            described[name] = dims, _ClassicArray(self._handle, self._number(offset_bytes), shape, dtype), attributes

        # The records of all variables alternate. Those of a single one are not padded.
        recorded = [array for dims, array, _ in described.values() if dims and dims[0][1] == 0]
        padding = 4 if len(recorded) > 1 else 1
        record_bytes = sum(math.ceil(array.entry_bytes / padding) * padding for array in recorded)
        for array in recorded:
            array.record_bytes = record_bytes
        variables = {
            name: lazy_variable([dim for dim, _ in dims], array, attributes)
            for name, (dims, array, attributes) in described.items()
        }
        return xr.Dataset(variables, attrs=global_attributes)

    def _attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for _ in self._list():
            name = self._name()
            dtype = np.dtype(">" + _CLASSIC_TYPES[self._number()])
            data = self._padded(self._number() * dtype.itemsize)
            if dtype.kind == "S":
                attributes[name] = data.rstrip(b"\0").decode(errors="replace")
            else:
                attributes[name] = np.frombuffer(data, dtype).squeeze()[()]  # a single number is no array
        return attributes

    def _list(self) -> range:
        self._number()  # the tag that says what is listed
        return range(self._number())

    def _name(self) -> str:
        return self._padded(self._number()).rstrip(b"\0").decode("latin-1")

    def _number(self, n_bytes: int = 4) -> int:
        return int.from_bytes(self._padded(n_bytes))

    def _padded(self, n_bytes: int) -> bytes:
        return _exactly(self._handle, n_bytes + -n_bytes % 4)[:n_bytes]


@dataclass
class _ClassicArray:
    """The values of a variable of NetCDF 3. An entry is one place along its first axis."""

    handle: IO[bytes]
    start: int
    shape: Shape
    dtype: np.dtype[Any]
    record_bytes: int = 0  # from one entry to the next, if they are records

    @property
    def entry_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def __getitem__(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        """Read the whole rows that hold a selection, in one run for each plane or record."""
        if not self.shape or 0 in self.shape:
            return self._run(self.start, self.shape)[key]
        numbers = np.arange(self.shape[0])[key[0]]
        starts = self.start + numbers * (self.record_bytes or self.entry_bytes)
        if len(self.shape) > 2 or self.record_bytes:
            entries = [_ClassicArray(self.handle, int(at), self.shape[1:], self.dtype)[key[1:]] for at in starts.flat]
            return np.reshape(entries, numbers.shape + entries[0].shape)
        rows = self._run(int(starts.min()), (int(np.ptp(numbers)) + 1, *self.shape[1:]))
        return rows[numbers - numbers.min(), *key[1:]]

    def _run(self, start: int, shape: Shape) -> NDArray[Any]:
        self.handle.seek(start)
        data = _exactly(self.handle, math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype.newbyteorder(">")).reshape(shape).astype(self.dtype)


def _exactly(handle: IO[bytes], n_bytes: int) -> bytes:
    data = handle.read(n_bytes)
    if len(data) < n_bytes:
        raise InputError("the file is cut short: it is smaller than its header says. Copy it again.")
    return data
