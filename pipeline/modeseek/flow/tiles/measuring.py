"""The last steps: write the levels' labels, measure their regions and commit."""

import numpy as np

from modeseek.engine import regions
from modeseek.engine.disjoint import compact, relabel
from modeseek.engine.hierarchy import Hierarchy
from modeseek.engine.jit import Array
from modeseek.engine.segment import Products, describe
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
    sums = regions.value_sums(stack, frame.inner, tiling.read("values", frame.box), list(map(len, lists)))
    for level, plane, present, own_sums in zip(tiling.config.stored_levels, stack, lists, sums, strict=True):
        outlines = regions.outlines(plane, frame.inner, frame.ringed.corner, present.size)
        tiling.scratch.save(f"sums/{level}/{tile}", {"present": present, "outlines": outlines, "sums": own_sums})
        relabel(np.append(0, present + 1), plane, out=plane)
    return {"checksums": tiling.write(tile, {layout.LABELS: stack[:, *frame.inner.window]})}


def _level_sums(tiling: Tiling, level: str) -> tuple[list[Array], Array, Array]:
    """Each tile's list of regions, and the outlines and value sums of the whole image."""
    parts = list(tiling.load_each(f"sums/{level}"))
    lists, outlines, sums = ([part[name] for part in parts] for name in ("present", "outlines", "sums"))
    return lists, regions.add_outlines(lists, outlines), regions.add_sums(lists, sums)


def share_means(tiling: Tiling, level: str) -> None:
    lists, outlines, sums = _level_sums(tiling, level)
    means = regions.means(outlines, sums)
    tiling.save_each(f"means/{level}", ({"means": means[present]} for present in lists))


def measure_spread(tiling: Tiling, tile: int) -> None:
    frame, names = tiling.frame(tile), tiling.config.stored_levels
    means = [tiling.scratch.load(f"means/{level}/{tile}")["means"] for level in names]
    stack, values = _label_stack(tiling, tile)[0], tiling.read("values", frame.box)
    for level, squares in zip(names, regions.deviations(stack, frame.inner, values, means, tiling.scale), strict=True):
        tiling.scratch.save(f"squares/{level}/{tile}", {"squares": squares})


def _region_table(tiling: Tiling, level: str) -> regions.RegionTable:
    if not tiling.occupied:
        nothing = np.zeros((1, 1, 1), np.uint32)
        return regions.measure(nothing, np.zeros((tiling.image.shape[0], 1, 1)), tiling.scale)[0]
    lists, outlines, sums = _level_sums(tiling, level)
    squares = [part["squares"] for part in tiling.load_each(f"squares/{level}")]
    return regions.table(outlines, sums, regions.add_sums(lists, squares))


def commit(tiling: Tiling, checksums: dict[str, int], seconds: float) -> None:
    config, trees = tiling.config, {}
    tables = {level: _region_table(tiling, level) for level in config.stored_levels}
    for name in (name for name, leaves in layout.TREE_LEAVES.items() if leaves in tables):
        saved = (
            tiling.scratch.load(f"trees/{name}") if tiling.occupied else dict.fromkeys(Hierarchy._fields, np.empty(0))
        )
        trees[name] = Hierarchy(**saved)
    description = describe(tiling.shape, tiling.known["facts"], whole_sample(tiling), tiling.scale, tables)
    arrays = layout.image_arrays(Products(None, None, None, trees, tables, description))
    del tables
    written = {path: tiling.encoding(path) for path in {key.rpartition("/")[0] for key in checksums}}
    marker = description | tasks.identity(tiling.image) | {"seconds": seconds, "checksums": checksums}
    tiling.scratch.require_alive()
    tiling.store.commit(tiling.image.id, arrays, marker, written)
