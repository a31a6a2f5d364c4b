"""OME-Zarr 0.5 with pyramids. `store.encoding` writes the arrays, since zarr takes longer than a small image's run."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Description, Facts
from modeseek.core.errors import NotFoundError, SettingsError
from modeseek.core.outputs import put
from modeseek.export.options import ExportedPlanes, names_a_level
from modeseek.results.images.result import Result
from modeseek.results.stacks.layout import StackLayout, z_step
from modeseek.results.windows import WindowReader, dims_of
from modeseek.sources.formats.grids.zarr_images import EXPORT_MARK
from modeseek.store.encoding import Encoding, group
from modeseek.store.layout import Variable, multiscales

_CHUNK = 512
_BLOCK = 2 * _CHUNK  # the side of what is read and written at once
_CHUNK_OF_VOLUMES = (32, 128, 128)
_BLOCK_OF_VOLUMES = (32, 512, 512)
_ARRAY_FILE = re.compile(r"zarr\.json|c(\.\d+)+")
_LABEL_SOURCE = {"source": {"image": "../../"}}
_RGB = ("FF0000", "00FF00", "0000FF")
# These do not begin as _RGB does, or three stains would be read back as a photograph.
_FALSE_COLORS = ("0000FF", "00FF00", "FF00FF", "FFFF00", "00FFFF", "FF0000")


class _Pyramid:
    """Each resolution takes every second row and column of the one before: a mean would invent labels.

    A volume keeps all its slices, which are seldom as close together as its rows.
    """

    def __init__(self, folder: Path, counts: dict[str, int], shape: Shape, dtype: Any, meaning: str) -> None:
        """Make empty arrays in `folder`. `counts` has the length of those of t, c and z that they have."""
        self.folder = folder
        self._leading = [dim for dim in ("t", "c", "z") if dim in counts]  # in the order that NGFF demands
        self._dims = (*self._leading, *dims_of(shape))
        self._n_axes = len(shape)
        is_volume = len(shape) == 3
        most = _CHUNK_OF_VOLUMES if is_volume else (_CHUNK, _CHUNK)
        self._block = _BLOCK_OF_VOLUMES if is_volume else (_BLOCK, _BLOCK)
        self._encodings: list[Encoding] = []
        variable = Variable(self._dims, None, meaning)
        while not self._encodings or max(shape[-2:]) > _CHUNK // 2:
            whole = (*(counts[dim] for dim in self._leading), *shape)
            chunk = (*[1] * len(self._leading), *map(min, shape, most))
            encoding = Encoding(variable, whole, np.dtype(dtype), block=chunk, chunk=chunk, is_plain=True)
            _write_metadata(folder / str(len(self._encodings)), encoding.metadata())
            self._encodings.append(encoding)
            shape = (*shape[:-2], *((length + 1) // 2 for length in shape[-2:]))

    def fill(self, indices: dict[str, int], read: WindowReader) -> Array:
        """Write one image, with all its channels, at every resolution. Give the coarsest, or its middle slices."""
        coarsest = len(self._encodings) - 1
        extent = self._extent(coarsest)
        slabs = extent.tiles((*self._block[:-2], *extent.shape[-2:]))
        for slab in slabs:
            values = self._fill_block(indices, read, coarsest, slab)
            if slab == slabs[len(slabs) // 2]:
                overview = values
        return overview

    def _fill_block(self, indices: dict[str, int], read: WindowReader, resolution: int, box: Box) -> Array:
        """Write a block after the up to four finer ones that it is made from. So each pixel is read once."""
        if resolution == 0:
            values = read(box.window)
        else:
            doubled = [(2 * start, 2 * stop) for start, stop in box.spans[-2:]]
            finer = Box.spanning([*box.spans[:-2], *doubled]).overlap(self._extent(resolution - 1))
            rows: dict[int, list[Array]] = {}
            for part in finer.tiles(self._block):
                halved = self._fill_block(indices, read, resolution - 1, part)[..., ::2, ::2]
                rows.setdefault(part.start[-2], []).append(halved.copy())  # a view would keep the finer block alive
            values = np.block(list(rows.values()))
        if values.any():  # a chunk that is left out reads as 0
            self._write(indices, resolution, box, values)
        return values

    def _write(self, indices: dict[str, int], resolution: int, box: Box, values: Array) -> None:
        lengths = [-1 if dim == "c" else 1 for dim in self._leading]
        corner = [*(indices.get(dim, 0) for dim in self._leading), *box.start]
        for key, data in self._encodings[resolution].objects(values.reshape(*lengths, *box.shape), corner).items():
            self.folder.joinpath(str(resolution), key).write_bytes(data)

    def _extent(self, resolution: int) -> Box:
        return Box.of(self._encodings[resolution].shape[-self._n_axes :])

    def attributes(self, facts: Facts, step: float | None, name: str) -> dict[str, Any]:
        """Give the multiscales. `step` is the distance between slices."""
        paths = [str(resolution) for resolution in range(len(self._encodings))]
        attributes = multiscales(self._dims, paths, facts, name)
        (multiscale,) = attributes["multiscales"]
        axes = {axis["name"]: axis for axis in multiscale["axes"]}
        if "t" in axes:
            axes["t"]["type"] = "time"
        if "z" in axes:
            axes["z"]["type"] = "space"
            if step and "unit" in axes["x"]:
                axes["z"]["unit"] = axes["x"]["unit"]
            finest = multiscale["datasets"][0]["coordinateTransformations"][0]["scale"]
            depth = step if "unit" in axes["z"] else finest[-1]  # with no step, voxels are shown as cubes
            for dataset in multiscale["datasets"]:
                dataset["coordinateTransformations"][0]["scale"][-3] = depth
        return attributes


def _write_metadata(folder: Path, metadata: Mapping[str, Any]) -> None:
    """Not by `encoding.to_json`, whose spelling marks a store's own files as ones that a run may delete."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "zarr.json").write_text(json.dumps(metadata))


def write(path: Path, planes: ExportedPlanes, layout: StackLayout) -> None:
    levels = planes.options.levels
    first = planes.result(layout.first)
    first_pixel = (slice(0, 1),) * len(first.shape)
    with _pixels(first) as (read, name):
        corner = read(first_pixel)  # tells the type and the channels
    counts = dict(zip(layout.axes, layout.counts, strict=True))
    image = _Pyramid(path, counts | {"c": len(corner)}, first.shape, corner.dtype, name)
    of_level = {level: _Pyramid(path / "labels" / level, counts, first.shape, np.uint32, level) for level in levels}

    overview = None  # of the first plane
    for position, image_id in layout.planes.items():
        indices = layout.indices(position)
        with _pixels(planes.result(image_id)) as (read, _):
            if not np.can_cast(read(first_pixel).dtype, corner.dtype):
                raise SettingsError(
                    f"{image_id} has values that the type of {layout.first}, {corner.dtype}, cannot hold. "
                    "Export without --stack, or as tiff."
                )
            coarsest = image.fill(indices, read)
        if overview is None:
            overview = coarsest
        for level, pyramid in of_level.items():
            pyramid.fill(indices, planes.labels(image_id, level))

    facts = first.description
    step = z_step(layout, facts) if facts.depth is None else facts.z_step
    assert overview is not None  # a layout has a plane
    ome = image.attributes(facts, step, f"{layout.id}: {name}") | {"omero": _omero(facts, overview)}
    _write_metadata(path, group({EXPORT_MARK: True, "ome": ome}))
    _write_metadata(path / "labels", group({"ome": {"version": "0.5", "labels": list(levels)}}))
    source = {"image-label": _LABEL_SOURCE}
    for level, pyramid in of_level.items():
        _write_metadata(pyramid.folder, group({"ome": pyramid.attributes(facts, step, level) | source}))


def put_keeping_additions(written: Path, path: Path, config: Config) -> None:
    """Replace an earlier export, but not the labels and tables that users have added to it."""
    if path.is_dir() and any(path.iterdir()) and EXPORT_MARK not in _attributes(path):
        raise SettingsError(f"{path} is no export of modeseek, so it stays. Move it, or choose another place.")
    _list_other_labels(written, path, config)
    put(written, path, partial(_own_files, config=config))


def _own_files(path: Path, config: Config) -> Iterator[Path]:
    yield path / "labels" / "zarr.json"
    for image in [path, *(level for level in path.glob("labels/*") if _is_own_level(level, config))]:
        yield image / "zarr.json"
        for array in image.glob("[0-9]*"):
            if array.name.isdecimal():
                yield from (file for file in array.glob("*") if _ARRAY_FILE.fullmatch(file.name))


def _list_other_labels(written: Path, earlier: Path, config: Config) -> None:
    """Viewers show only the labels that are listed, so those that users added to the `earlier` export stay listed."""
    folder = earlier / "labels"
    listed = _attributes(folder).get("ome", {}).get("labels", [])
    if others := [name for name in listed if (folder / name).is_dir() and not _is_own_level(folder / name, config)]:
        attributes = _attributes(written / "labels")
        attributes["ome"]["labels"] = list(dict.fromkeys(attributes["ome"]["labels"] + others))
        _write_metadata(written / "labels", group(attributes))


def _is_own_level(folder: Path, config: Config) -> bool:
    """A copy of a level under another name is the user's."""
    ome = _attributes(folder).get("ome", {})
    names = [multiscale.get("name") for multiscale in ome.get("multiscales", [])]
    return names_a_level(folder.name, config) and names == [folder.name] and ome.get("image-label") == _LABEL_SOURCE


def _attributes(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "zarr.json").read_bytes())["attributes"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


@contextmanager
def _pixels(result: Result) -> Iterator[tuple[WindowReader, str]]:
    with result.pixels() as (read, name):
        if read is None:
            raise NotFoundError(
                f"{result.id}: its source is gone and the store has no filtered image. Export it as tiff."
            )
        yield read, name


def _omero(facts: Description, overview: Array) -> dict[str, Any]:
    """Say how a viewer shows each channel: its name, its colour, and the values that are black and full."""
    scale = facts.value_scale
    is_rgb = scale.kind == "color" and len(overview) == 3
    colors = _RGB if is_rgb else ["FFFFFF"] if len(overview) == 1 else _FALSE_COLORS
    segmented = dict(zip(scale.channels, zip(scale.low, scale.high, strict=True), strict=True))
    channels = []
    for number, (values, color) in enumerate(zip(overview, cycle(colors))):
        finite = values[np.isfinite(values)]
        least, most = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        start, end = segmented.get(number, (least, most))
        end = end if end > start else start + 1
        window = {"min": min(least, start), "max": max(most, end), "start": start, "end": end}
        name = {"label": facts.channel_names[number]} if facts.channel_names else {}
        channels.append(name | {"color": color, "window": window, "active": True})
    return {"channels": channels, "rdefs": {"model": "greyscale" if len(overview) == 1 else "color"}}
