"""The steps of the filter, the pre-segmentations and the merge tree."""

import numpy as np

from modeseek.engine import boundaries, cues, filter, levels, stitch
from modeseek.engine.disjoint import relabel
from modeseek.engine.presegment import compare_neighbours
from modeseek.flow.tiles.tiling import Outcome, Tiling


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


def join_groups(tiling: Tiling, base: str) -> None:
    tiling.save_each(f"{base}/cores", stitch.join_groups(list(tiling.load_each(f"{base}/groups"))))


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
    own_tables, graph = stitch.join_fragments(list(tiling.load_each(f"{base}/fragments")))
    tiling.hand_out(base, own_tables, levels.graph_levels(base, *graph, tiling.config))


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
    own_tables = [part["patches"] for part in tiling.load_each("patches/tables")]
    parts = (cues.Part(**part) for part in tiling.load_each("cues"))
    joined = cues.join_parts(max(table.max() for table in own_tables), parts)
    tree, tables = levels.object_levels(joined, tiling.config, grey=tiling.axes.is_grey)
    del joined
    tiling.scratch.save("trees/merge", tree._asdict())
    tiling.hand_out("patches", own_tables, tables)
