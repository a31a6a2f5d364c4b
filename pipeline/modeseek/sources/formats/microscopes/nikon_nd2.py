"""Nikon ND2, through the nd2 package."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.core.locations import is_remote
from modeseek.core.units import pixel_size_facts, with_z_step
from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import (
    Selection,
    Series,
    at_level,
    read_frames,
    scene_coords,
    with_channel_names,
    with_gaps,
)

_AXES = {"T": "t", "Z": "z"}  # positions and other loops are pages


def series_of(file: OpenFile, pyramid_level: int) -> list[Series]:
    from nd2 import ND2File

    remote = is_remote(file.location)
    source: Any = file.handle if remote else file.location
    reader: Any = file.keep_open(ND2File(source))
    attributes = reader.attributes
    loops = {name: size for name, size in reader.sizes.items() if name not in "CYXS"}
    loop_shape = tuple(loops.values())
    n_samples = reader.components_per_channel
    frame_shape = (attributes.componentCount // n_samples, attributes.heightPx, attributes.widthPx, n_samples)
    position_axis = list(loops).index("P") if "P" in loops else None
    series = Series(
        axes="".join(_AXES.get(name, "p") for name in loops) + "cyxs",
        shape=loop_shape + frame_shape,
        dtype=reader.dtype,
        read=partial(read_frames, partial(_read_frame, reader, loop_shape, frame_shape), loop_shape),
        is_rgb=n_samples == attributes.componentCount == 3,
        # The library maps uncompressed frames on a disk into memory, and reads all others whole.
        has_windows=not (remote or reader.is_legacy or attributes.compressionType in ("lossless", "lossy")),
        facts=_facts(reader),
        coords_of=partial(scene_coords, _position_names(reader), position_axis),
    )
    return [at_level([series], pyramid_level)]


def _read_frame(
    reader: Any, loop_shape: tuple[int, ...], frame_shape: tuple[int, ...], place: tuple[int, ...], selection: Selection
) -> NDArray[Any]:
    number = int(np.ravel_multi_index(place, loop_shape)) if place else 0
    if number >= reader.attributes.sequenceCount:  # the library would make up a black frame
        raise InputError(
            "the acquisition stopped before this plane. Choose the others with input.t, input.z or input.page."
        )
    frame = reader.read_frame(number).reshape(frame_shape)
    if frame_shape[-1] == 3 and not reader.is_legacy:
        frame = frame[..., ::-1]  # the library leaves colour as it is stored, which is BGR
    return with_gaps(frame, _is_made_up(frame))[selection]


def _is_made_up(frame: NDArray[Any]) -> bool:
    """The library gives zeros, and no other sign, for a frame that the file lacks. A detector's frame has noise."""
    middle_row = frame[:, frame.shape[1] // 2]
    return not (middle_row.any() or frame.any())  # the row spares reading all of a stitched frame for each window


def _facts(reader: Any) -> Facts:
    channels = reader.metadata.channels or []
    width, height, depth = reader.voxel_size()
    is_measured = bool(channels) and all(channels[0].volume.axesCalibrated[:2])
    size = pixel_size_facts(height, width, "µm") if is_measured else Facts()
    if is_measured and reader.sizes.get("Z", 1) > 1 and channels[0].volume.axesCalibrated[2]:
        size = with_z_step(size, depth, "µm")
    names = [channel.channel.name for channel in channels]
    return with_channel_names(size, names)


def _position_names(reader: Any) -> list[str | None]:
    loops = [loop for loop in reader.experiment if loop.type == "XYPosLoop"]
    return [point.name for loop in loops for point in loop.parameters.points]
