"""The steps of the filter, the pre-segmentations and the merge tree."""

import numpy as np

from modeseek.engine import levels
from modeseek.engine.filter import mean_shift
from modeseek.engine.merge_tree import cues
from modeseek.engine.presegment import stitch
from modeseek.engine.presegment.basins import compare_neighbours
from modeseek.engine.structures.graph import RegionGraph
from modeseek.engine.structures.label_tables import relabel
from modeseek.flow.tiles.tiling import Outcome, Tiling


def filter_tile(tiling: Tiling, tile: int) -> Outcome:
    """Everything that needs F, which is too large to keep for later steps."""
    frame, config, limit = (
        tiling.frame(tile),
        tiling.config,
        mean_shift.path_limit(tiling.config.filter.spatial_bandwidth),
    )
    # Edges are told by M in a window. M counts the paths that start within `limit`, and those read as far again.
    starts = frame.ringed.grown(config.refine.edge_window // 2 + limit, tiling.shape)
    around = starts.grown(limit + mean_shift.window_radius(config.filter.spatial_bandwidth), tiling.shape)
    pixels, inner, ringed = tiling.pixels(around), frame.box.within(around), frame.ringed.within(around).window
    pixels.starts = starts.within(around)
    convergence = pixels.filtered.convergence[inner.window]
    checksums = tiling.write(tile, {"convergence": convergence, "filtered": pixels.filtered_in_source_units(inner)})
    if "patches" in config.stored_levels:
        tiling.keep(tile, visited=convergence > 0)

    distances, (values, convergence) = levels.link_distances(config), pixels.filtered
    values, convergence = np.ascontiguousarray(values[:, *ringed]), convergence[ringed]
    valid, on_edge = pixels.valid[ringed], pixels.on_edge()[ringed]
    del pixels
    neighbours = compare_neighbours(values, valid, distances.values())
    for base, distance in distances.items():
        fragments, graph = stitch.find_fragments(frame, neighbours, distance, convergence, on_edge)
        tiling.scratch.save(f"{base}/labels/{tile}", {"labels": fragments})
        tiling.scratch.save(f"{base}/fragments/{tile}", graph)
    return {"checksums": checksums}


def join_fragments(tiling: Tiling, base: str) -> None:
    own_tables, graph = stitch.join_fragments(list(tiling.load_each(f"{base}/fragments")))
    if base == "pre":
        tiling.hand_out(base, own_tables, levels.song_levels(graph, tiling.config))
    else:
        table, borders = levels.patch_level(graph, tiling.config)
        tiling.scratch.save("patches/borders", borders._asdict())
        tiling.hand_out(base, own_tables, {"patches": table})


def gather_cues(tiling: Tiling, tile: int) -> None:
    frame, scratch = tiling.frame(tile), tiling.scratch
    around = cues.cue_window(frame.box, tiling.shape)
    pixels, patches = tiling.pixels(around), np.zeros(around.shape, np.uint32)
    table = scratch.load(f"patches/tables/{tile}")["patches"]
    fragments = scratch.load(f"patches/labels/{tile}")["labels"]
    patches[frame.ringed.within(around).window] = relabel(table, fragments, out=fragments)
    parts = cues.cue_parts(pixels.lab, pixels.valid, tiling.read("visited", around), patches, frame.box.within(around))
    scratch.save(f"cues/{tile}", cues.Part(*map(np.concatenate, zip(*parts, strict=True)))._asdict())


def build_merge_tree(tiling: Tiling) -> None:
    own_tables = [part["patches"] for part in tiling.load_each("patches/tables")]
    parts = (cues.Part(**part) for part in tiling.load_each("cues"))
    borders = RegionGraph(**tiling.scratch.load("patches/borders"))
    joined = cues.join_parts(borders, parts)
    tree, tables = levels.object_levels(joined, tiling.config, grey=tiling.axes.is_grey)
    del joined, borders
    tiling.scratch.save("trees/merge", tree._asdict())
    tiling.hand_out("patches", own_tables, tables)
