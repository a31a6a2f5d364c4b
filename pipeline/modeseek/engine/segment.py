"""Segment an image that fits in memory."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import TREE_LEAVES, Base
from modeseek.core.arrays import Array
from modeseek.core.description import Description, ValueScale
from modeseek.core.picture import Picture
from modeseek.engine.measure.regions import RegionTable
from modeseek.engine.measure.stages import DESCRIPTION, REGIONS
from modeseek.engine.predict.instances import SCORES
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.in_memory import InMemory
from modeseek.engine.staging.slots import CLASS_NUMBERS, CONVERGENCE, FILTERED, LABELS, TREES
from modeseek.engine.staging.stage import Workspace
from modeseek.engine.structures.hierarchy import Hierarchy


class Products(NamedTuple):
    """What a segmentation consists of. A raster is None if no level needs it, or if tiles have stored it already."""

    labels: Array | None  # (level, y, x)
    filtered: Array | None
    convergence: Array | None
    trees: dict[str, Hierarchy]
    regions: RegionTable
    region_labels: Array  # by row of `regions`
    region_scores: Array | None  # likewise; NaN in the rows of other levels than instances, and None without that
    description: Description


def segment(picture: Picture, config: Config, scales: Mapping[str, ValueScale] | None = None) -> Products:
    """Segment a picture. `scales` are those that a collection has fixed, by `Picture.family`."""
    workspace = InMemory(picture, config, scales or {})
    wanted = {LABELS, FILTERED, CONVERGENCE, REGIONS, DESCRIPTION, SCORES, CLASS_NUMBERS, *TREES.values()}
    workspace.run(stages_for(config), wanted)
    rasters = workspace.values
    return products_in(workspace)._replace(
        labels=rasters[LABELS], filtered=rasters.get(FILTERED), convergence=rasters.get(CONVERGENCE)
    )


def products_in(workspace: Workspace) -> Products:
    """Collect all but the rasters, once every stage has run."""
    bases = workspace.config.bases
    description = workspace.load(DESCRIPTION, None)
    counts = {level: sums.regions for level, sums in description.levels.items()}
    labels = {level: np.arange(1, count + 1, dtype=np.uint32) for level, count in counts.items()}
    if Base.CLASSES in bases:
        labels[Base.CLASSES] = workspace.load(CLASS_NUMBERS, None)
    region_scores = None
    if Base.INSTANCES in bases:
        scores = {level: np.full(count, np.nan) for level, count in counts.items()}
        scores[Base.INSTANCES] = workspace.load(SCORES, None)
        region_scores = np.concatenate(list(scores.values()))
    return Products(
        labels=None,
        filtered=None,
        convergence=None,
        trees={name: workspace.load(slot, None) for name, slot in TREES.items() if TREE_LEAVES[name] in bases},
        regions=workspace.load(REGIONS, None),
        region_labels=np.concatenate(list(labels.values())),
        region_scores=region_scores,
        description=description,
    )
