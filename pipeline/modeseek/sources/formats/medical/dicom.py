"""A DICOM series, or one file of many frames, as stacks whose slices are in order of position."""

import posixpath
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.description import Facts
from modeseek.core.errors import InputError, require_extra
from modeseek.core.units import with_t_step
from modeseek.sources.formats.medical.dicom_files import Frame, Header, header_of, other_slices
from modeseek.sources.formats.medical.dicom_pixels import Pixels
from modeseek.sources.formats.medical.patient import placed_facts, spacing_facts
from modeseek.sources.formats.series import OpenFile, Series, at_level, read_frames

_TO_NIFTI_AXES = np.diag([-1, -1, 1, 1])
_SAME_PLACE = 0.01  # of a pixel's side
_MOST_OFF_STEP = 0.05  # of a step, by which a slice may miss its place in an even stack. Headers round positions
_BY_RESAMPLING = "or resample the series to NIfTI, as with 3D Slicer"


def series_of(file: OpenFile, pyramid_level: int) -> list[Series]:
    """Any slice stands for its series. Frames that cannot be in one stack, as a scout and its scan, become pages."""
    require_extra("medical", ["pydicom"], "it is a DICOM file, which")
    header = header_of(file.location)
    if not header.frames:
        raise InputError(header.refusal or "it is DICOM with no image, such as a report. Take it out of the inputs.")
    file.companions += other_slices(file.location, header.series) if header.series else []
    without_copies = {each.instance: each for each in [*map(header_of, file.companions), header]}
    frames = [frame for each in without_copies.values() for frame in each.frames]
    frames.sort(key=lambda frame: (frame.order, frame.location))
    return at_level([[_series(stack, header) for stack in _stacks(frames)]], pyramid_level)


def _stacks(frames: Sequence[Frame]) -> list[list[Frame]]:
    stacks: list[list[Frame]] = []
    for frame in frames:
        if stack := next((stack for stack in stacks if _are_alike(stack[0], frame)), None):
            stack.append(frame)
        else:
            stacks.append([frame])
    return stacks


def _are_alike(first: Frame, second: Frame) -> bool:
    def agree(one: Array | None, other: Array | None, tolerance: float) -> bool:
        return one is other if one is None or other is None else bool(np.abs(one - other).max() <= tolerance)

    if (first.layout, first.kind) != (second.layout, second.kind):
        return False
    return agree(first.directions, second.directions, 1e-3) and agree(first.pixel_size, second.pixel_size, 1e-4)


def _series(frames: Sequence[Frame], header: Header) -> Series:
    first = frames[0]
    if all(frame.is_placed for frame in frames):
        slices = _by_position(frames)
        facts = placed_facts(_voxel_to_patient([times[0] for times in slices]), "mm", is_stack=len(slices) > 1)
    else:
        slices = [list(frames)] if header.is_movie else [[frame] for frame in frames]
        step = first.stated_step if len(slices) > 1 else None
        size = first.pixel_size
        facts = Facts() if size is None else spacing_facts(size[0], size[1], step, "mm")
    outer = {axis: size for axis, size in {"t": len(slices[0]), "z": len(slices)}.items() if size > 1}
    pixels = Pixels(frames)

    def read_frame(place: tuple[int, ...], window: Window) -> NDArray[Any]:
        along = dict(zip(outer, place, strict=True))
        return pixels.read(slices[along.get("z", 0)][along.get("t", 0)])[window]

    coords = {} if header.series_number is None else {"series": header.series_number}
    return Series(
        axes="".join(outer) + ("yxs" if pixels.is_rgb else "yx"),
        shape=(*outer.values(), *first.layout.shape, *([3] if pixels.is_rgb else [])),
        dtype=pixels.dtype,
        read=partial(read_frames, read_frame, list(outer.values())),
        is_rgb=pixels.is_rgb,
        full_scale=pixels.full_scale,
        facts=with_t_step(facts, header.frame_milliseconds, "ms") if "t" in outer else facts,
        coords_of=lambda _: coords,
    )


def _by_position(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Give the frames at each position along the slices' normal, in their order in time."""
    first = frames[0]
    assert first.directions is not None and first.pixel_size is not None
    depths = _positions(frames) @ np.cross(*first.directions)
    order = np.argsort(depths)
    starts = np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE * first.pixel_size.min()) + 1
    slices = [[frames[index] for index in sorted(indices)] for indices in np.split(order, starts)]
    fewest, most = min(slices, key=len), max(slices, key=len)
    if len(fewest) != len(most):
        raise InputError(
            f"its series has {len(most)} images at the position of {_name(most[0])}, but {len(fewest)} at that of "
            f"{_name(fewest[0])}. Add those that are missing, or move the others to another folder."
        )
    for times in slices:
        shifts = np.linalg.norm(_positions(times) - _positions(times[:1]), axis=1)
        if shifts.max() > first.pixel_size.min():
            raise InputError(
                f"{_name(times[0])} and {_name(times[shifts.argmax()])} of its series lie in one plane, but "
                f"{shifts.max():.4g} mm apart. Move each stack to a folder of its own, {_BY_RESAMPLING}."
            )
    return slices


def _voxel_to_patient(slices: Sequence[Frame]) -> Array:
    first = slices[0]
    assert first.directions is not None and first.pixel_size is not None
    height, width = first.pixel_size
    across, down = first.directions
    onward = _even_step(slices) if len(slices) > 1 else np.cross(across, down) * abs(first.stated_step or 1)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([across * width, down * height, onward, *_positions([first])])
    return _TO_NIFTI_AXES @ matrix


def _even_step(slices: Sequence[Frame]) -> Array:
    """Give the way from each slice to the next, or refuse a stack in which that differs."""
    positions = _positions(slices)
    step = (positions[-1] - positions[0]) / (len(slices) - 1)
    misses = positions - np.linspace(positions[0], positions[-1], len(slices))
    if np.linalg.norm(misses, axis=1).max() <= _MOST_OFF_STEP * np.linalg.norm(step):
        return step
    lengths = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    usual = np.quantile(lengths, 0.5, method="lower")
    worst = np.abs(lengths - usual).argmax()
    n_steps = lengths[worst] / usual
    is_gap = round(n_steps) > 1 and abs(n_steps - round(n_steps)) < 2 * _MOST_OFF_STEP
    cause = "a slice of its series seems to be missing" if is_gap else "the slices of its series are unevenly spaced"
    remedy = "Add what is missing" if is_gap else "Move each even part to a folder of its own"
    raise InputError(
        f"{cause}: {_name(slices[worst])} and {_name(slices[worst + 1])} are {lengths[worst]:.4g} mm apart, "
        f"and others {usual:.4g} mm. {remedy}, {_BY_RESAMPLING}."
    )


def _positions(frames: Sequence[Frame]) -> Array:
    return np.array([frame.position for frame in frames])


def _name(frame: Frame) -> str:
    name = posixpath.basename(frame.location)
    return f"frame {frame.number + 1} of {name}" if frame.number else name
