"""The tasks of a tiled image. Each reads scratch data, calls the engine and writes scratch data.

A step that takes a tile does pixel work. One that does not sees graphs, bins or sums, and hands
each tile only its own part of a table. A `base` is a label image that levels are mapped from:
pre, patches, scale or fixed.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modeseek.engine import boundaries, cloud, cues, filter, levels, regions, stitch
from modeseek.engine.appearance import Axes
from modeseek.engine.blur import reach
from modeseek.engine.disjoint import compact, relabel
from modeseek.engine.hierarchy import Hierarchy
from modeseek.engine.jit import Array
from modeseek.engine.presegment import compare_neighbours
from modeseek.engine.segment import Products, describe, scale_for
from modeseek.engine.values import ValueSample, sample_box, sample_spacing
from modeseek.engine.windows import Box
from modeseek.flow import tasks
from modeseek.flow.tiling import Tiling
from modeseek.picture import Picture
from modeseek.store import layout

Outcome = dict[str, Any]


def begin(tiling: Tiling) -> Outcome:
    """Withdraw an outdated result, unless another run has just replaced it."""
    if tasks.is_committed(tiling.image, tiling.store):
        return {"committed": True}
    tiling.store.retract(tiling.image.id)
    tiling.scratch.begin()
    return {}


def decode(tiling: Tiling, first: int, end: int, array: Any = None) -> Outcome:
    """Copy some tiles, one row's or all, from the source. No later step reads the source."""
    boxes = {tile: tiling.frame(tile).box for tile in range(first, end)}
    span = Box(*boxes[first].corner, *boxes[end - 1][2:]).grown(1, tiling.shape)
    picture = tasks.picture_of(tiling.image, tiling.config, array, span.window)
    known: Outcome = {"dtype": picture.values.dtype.name, "facts": picture.facts, "channels": picture.channels}
    known |= {"is_rgb": picture.is_rgb, "full_scale": picture.full_scale}
    tiling, occupied = replace(tiling, known=known), []
    checksums: dict[str, int] = {}
    for tile, box in boxes.items():
        sample, places = sample_box(picture.values, picture.valid, sample_spacing(tiling.image.shape), box, span)
        tiling.scratch.save(f"sample/{tile}", sample._asdict() | {"places": places})
        window = box.within(span).window
        values, valid = picture.values[:, *window], picture.valid[window]
        if valid.any():
            occupied.append(tile)
            tiling.keep(tile, values=values, valid=valid)
            continue
        rasters = {layout.LABELS: np.empty((0, 0, 0), np.uint32)}  # this is all that an empty tile costs
        if levels.link_distances(tiling.config):
            rasters |= {"filtered": values, "convergence": np.empty((0, 0), np.uint32)}
        checksums |= tiling.write(tile, rasters)
    return {"known": known, "occupied": occupied, "checksums": checksums}


def _sample(tiling: Tiling) -> ValueSample:
    parts = [tiling.scratch.load(f"sample/{tile}") for tile in range(tiling.n_tiles)]
    order = np.argsort(np.concatenate([part.pop("places") for part in parts]))
    return ValueSample.pooled([ValueSample._make(part.values()) for part in parts]).taken(order)


def choose_scale(tiling: Tiling) -> Outcome:
    sample, known = _sample(tiling), tiling.known
    described = Picture(sample.blocks, sample.valid, tuple(known["channels"]), known["is_rgb"], known["full_scale"], {})
    scale = tasks.collection_scale(tiling.store, described) or scale_for(described, sample, tiling.config)
    *matrices, is_grey = Axes.of(sample, scale)
    axes = [None if matrix is None else np.asarray(matrix).tolist() for matrix in matrices]
    return {"scale": scale._asdict(), "axes": axes, "is_grey": is_grey}


def filter_tile(tiling: Tiling, tile: int) -> Outcome:
    frame, bandwidth = tiling.frame(tile), tiling.config.filter.spatial_bandwidth
    # M counts the paths that start within a path's length, and those read as far again.
    starts = frame.ringed.grown(filter.path_limit(bandwidth), tiling.shape)
    around = starts.grown(filter.path_limit(bandwidth) + filter.window_radius(bandwidth), tiling.shape)
    pixels = tiling.pixels(around)
    pixels.starts = starts.within(around)
    (values, convergence), ringed = pixels.filtered, frame.ringed.within(around).window
    valid, inner = pixels.valid[ringed], frame.box.within(around)
    neighbours = compare_neighbours(values[:, *ringed], valid, levels.link_distances(tiling.config))
    for base, links in neighbours.links.items():
        tiling.scratch.save(f"{base}/groups/{tile}", stitch.find_groups(frame, links, convergence[ringed], valid))
    del neighbours
    # Later steps only ask whether M is 0, 1 or more.
    tiling.keep(tile, F=values[:, *inner.window], M=np.minimum(convergence[inner.window], 2).astype(np.uint8))
    rasters = {"convergence": convergence[inner.window], "filtered": pixels.filtered_in_source_units(inner)}
    return {"checksums": tiling.write(tile, rasters)}


def _each(tiling: Tiling, name: str) -> Iterable[stitch.Findings]:
    return (tiling.scratch.load(f"{name}/{tile}") for tile in tiling.known["occupied"])


def _load_all(tiling: Tiling, name: str) -> list[stitch.Findings]:
    return list(_each(tiling, name))


def _save_all(tiling: Tiling, name: str, parts: Iterable[Mapping[str, Array]]) -> None:
    for tile, part in zip(tiling.known["occupied"], parts, strict=True):
        tiling.scratch.save(f"{name}/{tile}", part)


def _hand_out(tiling: Tiling, base: str, own_tables: Iterable[Array], tables: Mapping[str, Array]) -> None:
    """Give each tile the tables from its own labels to those of each level."""
    _save_all(tiling, f"{base}/tables", ({level: table[own] for level, table in tables.items()} for own in own_tables))


def join_groups(tiling: Tiling, base: str) -> None:
    _save_all(tiling, f"{base}/cores", stitch.join_groups(_load_all(tiling, f"{base}/groups")))


def find_fragments(tiling: Tiling, base: str, tile: int) -> None:
    frame, settings = tiling.frame(tile), tiling.config.refine
    around = frame.ringed.grown(settings.edge_window // 2, tiling.shape)
    valid, convergence = tiling.read("valid", around), tiling.read("M", around)
    on_edge = boundaries.edge_pixels(convergence, valid, window=settings.edge_window, count=settings.edge_count)
    ringed = frame.ringed.within(around).window
    filtered = filter.Filtered(tiling.read("F", frame.ringed), convergence[ringed])
    distance, cores = levels.link_distances(tiling.config)[base], tiling.scratch.load(f"{base}/cores/{tile}")
    fragments, graph = stitch.find_fragments(frame, filtered, valid[ringed], on_edge[ringed], distance, cores)
    tiling.scratch.save(f"{base}/labels/{tile}", {"labels": fragments})
    tiling.scratch.save(f"{base}/fragments/{tile}", graph)


def join_fragments(tiling: Tiling, base: str) -> None:
    own_tables, graph = stitch.join_fragments(_load_all(tiling, f"{base}/fragments"))
    _hand_out(tiling, base, own_tables, levels.graph_levels(base, *graph, tiling.config))


def gather_cues(tiling: Tiling, tile: int) -> None:
    frame, scratch = tiling.frame(tile), tiling.scratch
    around = cues.cue_window(frame.box, tiling.shape)
    pixels, patches = tiling.pixels(around), np.zeros(around.shape, np.uint32)
    table, fragments = (
        scratch.load(f"patches/tables/{tile}")["patches"],
        scratch.load(f"patches/labels/{tile}")["labels"],
    )
    patches[frame.ringed.within(around).window] = relabel(table, fragments, out=fragments)
    filtered = filter.Filtered(tiling.read("F", around), tiling.read("M", around))
    parts = cues.cue_parts(pixels.lab, pixels.valid, filtered, patches, frame.box.within(around))
    scratch.save(f"cues/{tile}", cues.Part(*map(np.concatenate, zip(*parts, strict=True)))._asdict())


def build_merge_tree(tiling: Tiling) -> None:
    own_tables = [part["patches"] for part in _each(tiling, "patches/tables")]
    parts = (cues.Part(**part) for part in _each(tiling, "cues"))
    joined = cues.join_parts(max(table.max() for table in own_tables), parts)
    tree, tables = levels.object_levels(joined, tiling.config, grey=tiling.known["is_grey"])
    del joined
    tiling.scratch.save("trees/merge", tree._asdict())
    _hand_out(tiling, "patches", own_tables, tables)


def _grid(tiling: Tiling, base: str) -> cloud.Grid:
    n_colors = len(tiling.known["axes"][0] or tiling.known["channels"])
    return cloud.grid_for(tiling.shape, n_colors, levels.first_scales(tiling.config)[base], tiling.config.scale_tree)


def bin_tile(tiling: Tiling, base: str, widening: int, tile: int) -> Outcome:
    frame = tiling.frame(tile)
    around = frame.ringed.grown(reach(tiling.config.scale_tree.smoothing, cloud.SMOOTHING_SIGMAS), tiling.shape)
    pixels, ringed = tiling.pixels(around), frame.ringed.within(around)
    weights = pixels.valid[ringed.window] * np.where(frame.is_inner(), np.int8(1), np.int8(-1))
    binned = _grid(tiling, base).bin(pixels.cloud_colors, weights, ringed, frame.ringed.corner, widening)
    if binned:
        bins, members = binned
        first_pixel = frame.in_image(stitch.first_pixels(members))
        tiling.scratch.save(f"{base}/bins/{widening}/{tile}", bins._asdict() | {"first_pixel": first_pixel})
        tiling.scratch.save(f"{base}/labels/{widening}/{tile}", {"labels": members})
    return {"fits": bool(binned)}


def cluster_bins(tiling: Tiling, base: str, widening: int) -> Outcome:
    grid = _grid(tiling, base)
    joined = stitch.join_bins(_each(tiling, f"{base}/bins/{widening}"), grid.most)
    if joined:
        trees, tables = levels.cloud_levels(base, grid.cloud(joined[0]), tiling.config)
        for name, tree in trees.items():
            tiling.scratch.save(f"trees/{name}", tree._asdict())
        _hand_out(tiling, base, joined[1], tables)
    return {"fits": bool(joined)}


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
    parts = _load_all(tiling, f"sums/{level}")
    lists, outlines, sums = ([part[name] for part in parts] for name in ("present", "outlines", "sums"))
    return lists, regions.add_outlines(lists, outlines), regions.add_sums(lists, sums)


def share_means(tiling: Tiling, level: str) -> None:
    lists, outlines, sums = _level_sums(tiling, level)
    means = regions.means(outlines, sums)
    _save_all(tiling, f"means/{level}", ({"means": means[present]} for present in lists))


def measure_spread(tiling: Tiling, tile: int) -> None:
    frame, names = tiling.frame(tile), tiling.config.stored_levels
    means = [tiling.scratch.load(f"means/{level}/{tile}")["means"] for level in names]
    stack, values = _label_stack(tiling, tile)[0], tiling.read("values", frame.box)
    for level, squares in zip(names, regions.deviations(stack, frame.inner, values, means, tiling.scale), strict=True):
        tiling.scratch.save(f"squares/{level}/{tile}", {"squares": squares})


def _region_table(tiling: Tiling, level: str) -> regions.RegionTable:
    if not tiling.known["occupied"]:
        nothing = np.zeros((1, 1, 1), np.uint32)
        return regions.measure(nothing, np.zeros((tiling.image.shape[0], 1, 1)), tiling.scale)[0]
    lists, outlines, sums = _level_sums(tiling, level)
    squares = [part["squares"] for part in _each(tiling, f"squares/{level}")]
    return regions.table(outlines, sums, regions.add_sums(lists, squares))


def commit(tiling: Tiling, checksums: dict[str, int], seconds: float) -> None:
    config, trees = tiling.config, {}
    tables = {level: _region_table(tiling, level) for level in config.stored_levels}
    for name in (name for name, leaves in layout.TREE_LEAVES.items() if leaves in tables):
        saved = (
            tiling.scratch.load(f"trees/{name}")
            if tiling.known["occupied"]
            else dict.fromkeys(Hierarchy._fields, np.empty(0))
        )
        trees[name] = Hierarchy(**saved)
    description = describe(tiling.shape, tiling.known["facts"], _sample(tiling), tiling.scale, tables)
    arrays = layout.image_arrays(Products(None, None, None, trees, tables, description))
    del tables
    written = {path: tiling.encoding(path) for path in {key.rpartition("/")[0] for key in checksums}}
    marker = description | tasks.identity(tiling.image) | {"seconds": seconds, "checksums": checksums}
    tiling.scratch.require_alive()
    tiling.store.commit(tiling.image.id, arrays, marker, written)
