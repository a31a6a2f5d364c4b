"""The last steps: write the levels' labels, measure their regions and commit."""

import numpy as np

from modeseek.config.levels import TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.core.description import Description, Facts
from modeseek.engine.measure import regions
from modeseek.engine.measure.shapes import Shapes, add_outlines, by_level, outlines, shapes_of
from modeseek.engine.segment import Products, describe
from modeseek.engine.structures.graph import add_by
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.structures.label_tables import compact, relabel
from modeseek.flow import tasks
from modeseek.flow.tiles.reading import whole_sample
from modeseek.flow.tiles.tiling import Outcome, Tiling
from modeseek.store import layout


def _label_stack(tiling: Tiling, tile: int) -> tuple[Array, list[Array]]:
    """The ringed box of each level, labelled by places in a list of its regions, and those lists."""
    names, present = tiling.config.stored_levels, {}
    stack = np.empty((len(names), *tiling.frame(tile).ringed.shape), np.uint32)
    for base, folder in tiling.known["bases"].items():
        labels = tiling.scratch.load(f"{folder}/{tile}")["labels"]
        for level, table in tiling.scratch.load(f"{base}/tables/{tile}").items():
            if level in names:
                present[level], local = compact(table)
                relabel(local, labels, stack[names.index(level)])
    return stack, [present[level] for level in names]


def write_labels(tiling: Tiling, tile: int) -> Outcome:
    frame, (stack, lists) = tiling.frame(tile), _label_stack(tiling, tile)
    counts = list(map(len, lists))
    sums, missing = regions.value_sums(stack, frame.inner, tiling.read("values", frame.box), counts)
    found = outlines(stack, frame.inner, frame.ringed.corner, counts)
    _save_by_level(
        tiling, tile, "sums", counts, present=np.concatenate(lists), outlines=found, sums=sums, missing=missing
    )
    for plane, present in zip(stack, lists, strict=True):
        relabel(np.append(0, present + 1), plane, out=plane)
    return {"checksums": tiling.write(tile, {layout.LABELS: stack[:, *frame.inner.window]})}


def _save_by_level(tiling: Tiling, tile: int, name: str, counts: list[int], **columns: Array) -> None:
    parts = {key: by_level(rows, counts) for key, rows in columns.items()}
    for index, level in enumerate(tiling.config.stored_levels):
        tiling.scratch.save(f"{name}/{level}/{tile}", {key: rows[index] for key, rows in parts.items()})


def _added(n_regions: int, lists: list[Array], parts: list[Array]) -> Array:
    """The sum of the rows that tiles found, each for its own list of regions."""
    return add_by(np.concatenate(lists), np.concatenate(parts), n_regions)


def share_means(tiling: Tiling, level: str) -> None:
    parts = list(tiling.load_each(f"sums/{level}"))
    lists, found, sums, missing = ([part[key] for part in parts] for key in ("present", "outlines", "sums", "missing"))
    count = max(present.max(initial=-1) for present in lists) + 1
    shapes, all_missing = shapes_of(add_outlines(count, zip(lists, found, strict=True))), _added(count, lists, missing)
    means = regions.per_finite_value(_added(count, lists, sums), shapes.area, all_missing)
    tiling.scratch.save(f"regions/{level}", shapes._asdict() | {"missing": all_missing, "means": means})
    tiling.save_each(f"means/{level}", ({"means": means[present]} for present in lists))


def measure_spread(tiling: Tiling, tile: int) -> None:
    frame, (stack, lists) = tiling.frame(tile), _label_stack(tiling, tile)
    means = [tiling.scratch.load(f"means/{level}/{tile}")["means"] for level in tiling.config.stored_levels]
    counts, values = list(map(len, lists)), tiling.read("values", frame.box)
    squares = regions.deviations(stack, frame.inner, values, counts, np.concatenate(means), tiling.scale)
    _save_by_level(tiling, tile, "squares", counts, present=np.concatenate(lists), squares=squares)


def _region_table(tiling: Tiling, level: str) -> regions.RegionTable:
    if not tiling.occupied:
        nothing = np.zeros((1, 1, 1), np.uint32)
        return regions.measure(nothing, np.zeros((tiling.image.shape[0], 1, 1)), [0], tiling.scale)
    *shapes, missing, means = tiling.scratch.load(f"regions/{level}").values()
    parts = list(tiling.load_each(f"squares/{level}"))
    squares = _added(len(means), [part["present"] for part in parts], [part["squares"] for part in parts])
    return regions.table(Shapes(*shapes), missing, means, squares)


def _tree(tiling: Tiling, name: str) -> Hierarchy:
    return Hierarchy(**tiling.scratch.load(f"trees/{name}")) if tiling.occupied else Hierarchy(*np.empty((3, 0)))


def commit(tiling: Tiling, checksums: dict[str, int], seconds: float) -> None:
    names = tiling.config.stored_levels
    tables = [_region_table(tiling, level) for level in names]
    counts = [table.area.size for table in tables]
    table = regions.RegionTable(*map(np.concatenate, zip(*tables, strict=True)))
    del tables
    trees = {name: _tree(tiling, name) for name, leaves in TREE_LEAVES.items() if leaves in names}
    description = describe(tiling.shape, Facts(**tiling.known["facts"]), whole_sample(tiling), tiling.scale)
    description["levels"] = dict(zip(names, regions.totals(table, counts, tiling.scale), strict=True))
    arrays = layout.image_arrays(Products(None, None, None, trees, table, Description(**description)))
    written = {path: tiling.encoding(path) for path in {key.rpartition("/")[0] for key in checksums}}
    marker = tasks.marker_of(tiling.image, Description(**description), seconds, tiling.run_id)
    marker = marker.model_copy(update={"checksums": checksums})
    tiling.scratch.require_alive()
    tiling.store.commit(tiling.image.id, arrays, marker, written)
