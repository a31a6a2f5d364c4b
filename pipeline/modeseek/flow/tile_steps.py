"""The tasks of a tiled image. Each reads scratch data, calls the engine and writes scratch data.

A step that takes a tile does pixel work. One that does not sees graphs, bins or sums, and hands
each tile only its own part of a table. A `base` is a label image that levels are mapped from:
pre, patches, scale or fixed.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from modeseek.engine import cloud, cues, filter, levels, refine, regions, stitch
from modeseek.engine.appearance import Axes
from modeseek.engine.blur import reach
from modeseek.engine.disjoint import relabel
from modeseek.engine.hierarchy import Hierarchy
from modeseek.engine.jit import Array
from modeseek.engine.presegment import neighbour_differences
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
    valid, counts = np.ascontiguousarray(pixels.valid[ringed]), convergence[ringed]
    differences = neighbour_differences(np.ascontiguousarray(values[:, *ringed]), valid)
    for base, distance in levels.link_distances(tiling.config).items():
        tiling.scratch.save(f"{base}/groups/{tile}", stitch.find_groups(frame, differences, counts, valid, distance))
    inner = frame.box.within(around).window
    tiling.keep(
        tile, F=values[:, *inner], M=np.minimum(convergence[inner], 2).astype(np.uint8)
    )  # only 0, 1 or more matters
    rasters = {"convergence": convergence[inner], "filtered": pixels.filtered_in_source_units()[:, *inner]}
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
    on_edge = refine.edge_pixels(convergence, valid, window=settings.edge_window, count=settings.edge_count)
    ringed = [
        np.ascontiguousarray(plane[frame.ringed.within(around).window]) for plane in (convergence, valid, on_edge)
    ]
    distance, cores = levels.link_distances(tiling.config)[base], tiling.scratch.load(f"{base}/cores/{tile}")
    fragments, graph = stitch.find_fragments(
        frame, tiling.read("F", frame.ringed), ringed[0], ringed[1], ringed[2], distance, cores
    )
    tiling.scratch.save(f"{base}/labels/{tile}", {"labels": fragments})
    tiling.scratch.save(f"{base}/fragments/{tile}", graph)


def join_fragments(tiling: Tiling, base: str) -> None:
    own_tables, graph = stitch.join_fragments(_load_all(tiling, f"{base}/fragments"))
    _hand_out(tiling, base, own_tables, levels.graph_levels(base, *graph, tiling.config))


def _compact(table: Array) -> tuple[Array, Array]:
    """The regions, from 0, that a tile's table leads to, and the table to their places in that list, from 1."""
    present, local = np.unique(table, return_inverse=True)
    return present[1:].astype(np.int64) - 1, local.astype(np.uint32)


def gather_cues(tiling: Tiling, tile: int) -> None:
    frame, scratch = tiling.frame(tile), tiling.scratch
    around = frame.box.grown(cues.REACH, tiling.shape)
    pixels, patches = tiling.pixels(around), np.zeros(around.shape, np.uint32)
    _, local = _compact(scratch.load(f"patches/tables/{tile}")["patches"])
    patches[frame.ringed.within(around).window] = relabel(local, scratch.load(f"patches/labels/{tile}")["labels"])
    filtered = filter.Filtered(tiling.read("F", around), tiling.read("M", around))
    found = cues.gather_cues(pixels.lab(), pixels.valid, filtered, patches, frame.box.within(around))
    scratch.save(f"cues/regions/{tile}", {"regions": found.regions})
    scratch.save(f"cues/borders/{tile}", {"ends": found.ends, "borders": found.borders})


def build_merge_tree(tiling: Tiling) -> None:
    own_tables = [part["patches"] for part in _load_all(tiling, "patches/tables")]
    patches = [_compact(table)[0] for table in own_tables]
    graph = stitch.join_border_cues(
        patches, ((part["ends"], part["borders"]) for part in _each(tiling, "cues/borders"))
    )
    joined = cues.Cues(
        stitch.join_region_cues(patches, (part["regions"] for part in _each(tiling, "cues/regions"))), *graph
    )
    tree, tables = levels.object_levels(joined, tiling.config, grey=tiling.known["is_grey"])
    del joined, graph
    tiling.scratch.save("trees/merge", tree._asdict())
    _hand_out(tiling, "patches", own_tables, tables)


def _grid(tiling: Tiling, base: str) -> cloud.Grid:
    n_colors = len(tiling.known["axes"][0] or tiling.known["channels"])
    return cloud.grid_for(tiling.shape, n_colors, levels.first_scales(tiling.config)[base], tiling.config.scale_tree)


def bin_tile(tiling: Tiling, base: str, widening: int, tile: int) -> Outcome:
    frame = tiling.frame(tile)
    around = frame.ringed.grown(reach(tiling.config.scale_tree.smoothing, cloud.SMOOTHING_SIGMAS), tiling.shape)
    pixels, ringed = tiling.pixels(around), frame.ringed.within(around).window
    weights = pixels.valid[ringed] * np.where(frame.is_inner(), np.float32(1), np.float32(-1))
    binned = _grid(tiling, base).bin(pixels.cloud_colors()[:, *ringed], weights, frame.ringed.corner, widening)
    if binned:
        bins, members = binned
        first_pixel = frame.in_image(stitch.first_pixels(members))
        tiling.scratch.save(f"{base}/bins/{widening}/{tile}", bins._asdict() | {"first_pixel": first_pixel})
        tiling.scratch.save(f"{base}/labels/{widening}/{tile}", {"labels": members.reshape(weights.shape)})
    return {"fits": bool(binned)}


def cluster_bins(tiling: Tiling, base: str, widening: int) -> Outcome:
    grid, occupied = _grid(tiling, base), tiling.known["occupied"]
    joined = stitch.join_bins(
        len(occupied), lambda i: tiling.scratch.load(f"{base}/bins/{widening}/{occupied[i]}"), grid.most
    )
    if joined:
        trees, tables = levels.cloud_levels(base, grid.cloud(joined[0]), tiling.config)
        for name, tree in trees.items():
            tiling.scratch.save(f"trees/{name}", tree._asdict())
        _hand_out(tiling, base, joined[1], tables)
    return {"fits": bool(joined)}


def _levels_of(tiling: Tiling, tile: int) -> Iterable[tuple[str, Array, Array, Array]]:
    """Each level, the tile's table to its labels, and what that maps: the box, and the box framed by one pixel."""
    frame = tiling.frame(tile)
    inner, (height, width) = frame.inner, frame.ringed.shape
    framing = (1 - inner.top, 1 + inner.bottom - height), (1 - inner.left, 1 + inner.right - width)
    for base, folder in tiling.known["bases"].items():
        framed = np.pad(tiling.scratch.load(f"{folder}/{tile}")["labels"], framing)
        unframed = framed[1:-1, 1:-1].copy()
        for level, table in tiling.scratch.load(f"{base}/tables/{tile}").items():
            if level in tiling.config.stored_levels:
                yield level, table, unframed, framed


def write_labels(tiling: Tiling, tile: int) -> Outcome:
    box, names = tiling.frame(tile).box, tiling.config.stored_levels
    values, stack = regions.as_floats(tiling.read("values", box)), np.empty((len(names), *box.shape), np.uint32)
    for level, table, inner, framed in _levels_of(tiling, tile):
        relabel(table, inner, stack[names.index(level)])
        present, local = _compact(table)
        outlines, sums = regions.tally(relabel(local, framed), values, present.size, box.corner)
        tiling.scratch.save(f"sums/{level}/{tile}", {"present": present, "sums": sums})
        tiling.scratch.save(f"outlines/{level}/{tile}", {"outlines": outlines})
    return {"checksums": tiling.write(tile, {layout.LABELS: stack})}


def _added(parts: list[stitch.Findings], rows: Iterable[Array], add: Any = regions.add_sums) -> Array:
    return add(
        max(part["present"].max(initial=-1) for part in parts) + 1,
        zip((p["present"] for p in parts), rows, strict=True),
    )


def share_means(tiling: Tiling, level: str) -> None:
    parts = _load_all(tiling, f"sums/{level}")
    means = regions.means(_added(parts, (part["sums"] for part in parts)))
    _save_all(tiling, f"means/{level}", ({"means": means[part["present"]]} for part in parts))


def measure_spread(tiling: Tiling, tile: int) -> None:
    values = regions.as_floats(tiling.read("values", tiling.frame(tile).box))
    for level, table, inner, _ in _levels_of(tiling, tile):
        labels, means = (
            relabel(_compact(table)[1], inner),
            tiling.scratch.load(f"means/{level}/{tile}")["means"],
        )
        tiling.scratch.save(
            f"squares/{level}/{tile}", {"squares": regions.deviations(labels, values, means, tiling.scale)}
        )


def _region_table(tiling: Tiling, level: str) -> regions.RegionTable:
    if not tiling.known["occupied"]:
        return regions.measure(
            np.zeros((1, 1), np.uint32), np.zeros((tiling.image.shape[0], 1, 1), np.float32), tiling.scale
        )

    def each(name: str) -> Iterable[Array]:
        return (part[name] for part in _each(tiling, f"{name}/{level}"))

    added = partial(_added, [{"present": part["present"]} for part in _each(tiling, f"sums/{level}")])
    return regions.table(added(each("outlines"), regions.add_outlines), added(each("sums")), added(each("squares")))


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
