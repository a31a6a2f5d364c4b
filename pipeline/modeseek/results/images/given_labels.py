"""The rows of a label image that a user hands in, such as `Tree.cut` gives."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from modeseek.config.levels import TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.core.errors import SettingsError
from modeseek.results.contents import RegionRows
from modeseek.results.images.levels import Levels
from modeseek.results.regions.table import row_numbers
from modeseek.results.regions.unions import Unions
from modeseek.results.windows import beside, blocks_of, labels_in, read_with_ring

_LARGEST_LABEL = np.iinfo(np.uint32).max


def checked_labels(given: ArrayLike, shape: Shape, what: str) -> Array:
    """Give the labels as uint32, or raise a SettingsError that calls them `what`."""
    labels = np.asarray(given)
    if labels.shape != shape:
        raise SettingsError(
            f"{what} must be the name of a level, or labels of the image's shape {shape}, not of {labels.shape}. "
            "Give those of the whole image, with no window."
        )
    if labels.dtype.kind not in "biu" or labels.min() < 0 or int(labels.max()) > _LARGEST_LABEL:
        raise SettingsError(f"{what} must hold integers from 0 to {_LARGEST_LABEL:,}. These are {labels.dtype}.")
    return labels.astype(np.uint32, copy=False)


def rows_of_labels(labels: Array, levels: Levels) -> RegionRows:
    """Measure regions that are unions of a tree's leaves, or of their connected pieces."""
    levels.require("trees")
    present = labels_in(labels.__getitem__, levels.shape)
    in_pieces = None
    for leaves in (TREE_LEAVES[tree] for tree in levels.contents.tree_names):
        owners = _owners(labels, leaves, levels)
        if owners is None:
            continue
        least, greatest = owners
        if np.array_equal(least, greatest):
            unions = Unions.of(levels.stored_rows(leaves), row_numbers(present, least))
            rows = unions.rows(lambda window: row_numbers(present, labels[window]), levels.shape)
            return rows._replace(label=present)
        in_pieces = (leaves, np.where(least == greatest, least, 0))
    if in_pieces is None:
        raise SettingsError(
            "These labels are no union of a tree's leaves: they divide a region of `patches` or `modes`, or cover "
            "no-data. Give the labels of this result's tree.cut or tree.simplify, or the name of a level. "
            'An even cut divides patches, so give its name, such as "merge_n200_even".'
        )
    return _rows_of_pieces(labels, present, *in_pieces, levels)


def _owners(labels: Array, leaves: str, levels: Levels) -> tuple[Array, Array] | None:
    """By the label of each leaf, the least and the greatest label on it. None if a border runs through a leaf."""
    least = np.full(levels.count(leaves) + 1, _LARGEST_LABEL, np.uint32)
    greatest = np.zeros_like(least)
    least[0] = 0
    for box in blocks_of(levels.shape):
        leaf = read_with_ring(partial(levels.labels, leaves), box, levels.shape)
        label = read_with_ring(labels.__getitem__, box, levels.shape)
        for step in np.eye(labels.ndim, dtype=int):
            if ((beside(leaf) == beside(leaf, step)) & (beside(label) != beside(label, step))).any():
                return None
        np.minimum.at(least, leaf.ravel(), label.ravel())
        np.maximum.at(greatest, leaf.ravel(), label.ravel())
    covers_no_data = greatest[0] > 0
    return None if covers_no_data else (least, greatest)


def _rows_of_pieces(labels: Array, present: Array, leaves: str, owner: Array, levels: Levels) -> RegionRows:
    """Measure regions that share leaves. `owner` is the label of each leaf that is not shared, and else 0."""
    from modeseek.engine.measure.regions import shapes_in, table_of  # here, since it loads numba

    numbers = row_numbers(present, labels)
    shapes = shapes_in(numbers, present.size)
    with levels.contents.source() as read:
        if read:
            table = table_of(numbers, shapes, read, levels.description)
            stored = {name: column for name, column in table._asdict().items() if name in RegionRows._fields}
            return RegionRows(present, **stored)

    # A leaf's values cannot be divided among its pieces, so only the regions of whole leaves get any.
    leaf_rows = levels.stored_rows(leaves)
    number_of_leaf = row_numbers(present, owner)
    area_of_whole_leaves = np.bincount(number_of_leaf[1:], leaf_rows.area, present.size + 1)
    is_known = area_of_whole_leaves[1:] == shapes.area
    among_known = np.append(0, np.cumsum(is_known) * is_known)
    unions = Unions.of(leaf_rows, among_known[number_of_leaf])
    known = unions.rows(lambda window: among_known[numbers[window]], levels.shape)
    values = {}
    for name in ("mean", "std", "extremes", "missing"):
        if (column := getattr(known, name)) is not None:
            values[name] = np.full((present.size, *column.shape[1:]), np.nan)
            values[name][is_known] = column
    return RegionRows(present, **shapes._asdict(), **values)
