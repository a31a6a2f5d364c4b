"""Segment an image that fits in memory."""

from collections.abc import Mapping
from typing import NamedTuple

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.description import Description, ValueScale
from modeseek.core.picture import Picture
from modeseek.engine.measure.regions import RegionTable
from modeseek.engine.measure.stages import DESCRIPTION, REGIONS
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.in_memory import InMemory
from modeseek.engine.staging.slots import CONVERGENCE, FILTERED, LABELS, TREES
from modeseek.engine.staging.stage import Workspace
from modeseek.engine.structures.hierarchy import Hierarchy


class Products(NamedTuple):
    """What a segmentation consists of. A raster is None if no level needs it, or if tiles have stored it already."""

    labels: Array | None  # (level, y, x)
    filtered: Array | None
    convergence: Array | None
    trees: dict[str, Hierarchy]
    regions: RegionTable
    description: Description


def segment(picture: Picture, config: Config, scales: Mapping[str, ValueScale] | None = None) -> Products:
    """Segment a picture. `scales` are those that a collection has fixed, by `Picture.family`."""
    workspace = InMemory(picture, config, scales or {})
    workspace.run(stages_for(config), wanted={LABELS, FILTERED, CONVERGENCE, REGIONS, DESCRIPTION, *TREES.values()})
    rasters = workspace.values
    return products_in(workspace)._replace(
        labels=rasters[LABELS], filtered=rasters.get(FILTERED), convergence=rasters.get(CONVERGENCE)
    )


def products_in(workspace: Workspace) -> Products:
    """Collect all but the rasters, once every stage has run."""
    given = {slot for stage in stages_for(workspace.config) for slot in stage.gives}
    return Products(
        labels=None,
        filtered=None,
        convergence=None,
        trees={name: workspace.load(slot, None) for name, slot in TREES.items() if slot in given},
        regions=workspace.load(REGIONS, None),
        description=workspace.load(DESCRIPTION, None),
    )
