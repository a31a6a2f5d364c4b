"""The first steps: copy the source into tiles, and choose its value scale."""

from dataclasses import replace
from typing import Any

import numpy as np

from modeseek.core.boxes import Box
from modeseek.engine import levels
from modeseek.engine.segment import scale_for
from modeseek.engine.values.axes import Axes
from modeseek.engine.values.sample import ValueSample, sample_box, sample_spacing
from modeseek.flow import tasks
from modeseek.flow.tiles.tiling import Outcome, Tiling
from modeseek.store import layout


def begin(tiling: Tiling) -> Outcome:
    """Make way for the tiles, unless another run has just committed the image."""
    if not tiling.store.make_way(tiling.image.id, tiling.image.source.content):
        return {"committed": True}
    tiling.scratch.begin()
    return {}


def decode(tiling: Tiling, first: int, end: int, array: Any = None) -> Outcome:
    """Copy some tiles, one row's or all, from the source. No later step reads the source."""
    boxes = {tile: tiling.frame(tile).box for tile in range(first, end)}
    span = Box(*boxes[first].corner, *boxes[end - 1][2:]).grown(1, tiling.shape)
    picture = tasks.picture_of(tiling.image, tiling.config, array, span.window)
    known: Outcome = {
        "dtype": picture.values.dtype.name,
        "facts": picture.facts.as_dict(),
        "channels": picture.channels,
    }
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


def whole_sample(tiling: Tiling) -> ValueSample:
    parts = [tiling.scratch.load(f"sample/{tile}") for tile in range(tiling.n_tiles)]
    order = np.argsort(np.concatenate([part.pop("places") for part in parts]))
    return ValueSample.pooled([ValueSample._make(part.values()) for part in parts]).taken(order)


def choose_scale(tiling: Tiling) -> Outcome:
    sample = whole_sample(tiling)
    described = tiling.picture(sample.blocks, sample.valid)
    scale = tasks.collection_scale(tiling.store, described) or scale_for(described, sample, tiling.config)
    *matrices, is_grey = Axes.of(sample, scale)
    axes = [None if matrix is None else np.asarray(matrix).tolist() for matrix in matrices]
    return {"scale": scale.model_dump(), "axes": axes, "is_grey": is_grey}
