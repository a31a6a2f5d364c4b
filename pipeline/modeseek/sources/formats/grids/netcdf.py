"""NetCDF 3 and 4. Variables on one grid are the channels of one image, and each other grid is another page."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from modeseek.core.description import Calibration
from modeseek.core.errors import InputError, some
from modeseek.sources.formats.grids import data_arrays, hdf5, netcdf3
from modeseek.sources.formats.grids.variables import describing_names, names_in, with_coordinates
from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import Index, Selection, Series, at_level

# What NetCDF puts where nothing was written, if a variable states no fill value. That of integers may be real data.
_DEFAULT_FILL = 9.969209968386869e36
_COORDINATE_NAMES = {"lat", "latitude", "lon", "longitude"}  # where no attribute calls them coordinates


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
    groups = {"/": netcdf3.dataset_in(file.handle)} if file.start.startswith(b"CDF") else hdf5.netcdf_groups(file)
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

    calibrations = [member.facts.calibration or Calibration(scale=[1], offset=[0]) for member in members]
    calibration = Calibration.stated(
        [each.scale[0] for each in calibrations],
        [each.offset[0] for each in calibrations],
        [each.units[0] if each.units else None for each in calibrations],
    )
    # Each variable has a fill value of its own, so NaN stands for them all.
    has_fills = any(member.nodata is not None for member in members)
    dtype = np.result_type(*(member.dtype for member in members), np.float32 if has_fills else bool)

    def read(selection: Selection) -> NDArray[Any]:
        if isinstance(selection[0], slice):
            return np.stack([_with_nan(member, selection[1:], dtype) for member in members[selection[0]]])
        return _with_nan(members[selection[0]], selection[1:], dtype)

    def coords_of(index: Index) -> dict[str, Any]:
        return _coords_at(first, {position - 1: number for position, number in index.items() if position})

    return Series(
        axes="c" + first.axes,
        shape=(len(members), *first.shape),
        dtype=dtype,
        read=read,
        has_windows=True,
        facts=facts.model_copy(update={"calibration": calibration}),
        coords_of=coords_of,
    )


def _with_nan(series: Series, selection: Selection, dtype: np.dtype[Any]) -> NDArray[Any]:
    stored = series.read(selection)
    values = stored.astype(dtype)
    if series.nodata is not None:
        values[stored == series.nodata] = np.nan
    return values


def _named(series: Series, variable: str) -> Series:
    return replace(series, coords_of=lambda index: {"variable": variable} | _coords_at(series, index))


def _coords_at(series: Series, index: Index) -> dict[str, Any]:
    return series.coords_of(index) if series.coords_of else {}
