"""Segment an image that fits in memory."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from modeseek.config import Config, SetConfig
from modeseek.config.levels import TREE_LEAVES, Base, Kind, level_named
from modeseek.core.arrays import Array
from modeseek.core.description import Description, ValueScale, detail_names, spot_columns
from modeseek.core.picture import Picture
from modeseek.engine.compiler.threads import team
from modeseek.engine.measure.regions import RegionTable
from modeseek.engine.measure.table import DESCRIPTION, TABLE_ROWS, rows_by_parts
from modeseek.engine.objects.measuring import DETAILS, QUALITY, details_of_part
from modeseek.engine.objects.stages import GROWTH, SPOTS
from modeseek.engine.predict.instances import SCORES, SIGHT
from modeseek.engine.stages import has_details, is_judged, stages_for
from modeseek.engine.staging.in_memory import InMemory
from modeseek.engine.staging.slots import CONFIDENCE, CONVERGENCE, FILTERED, LABELS, NUMBERS, TREES, numbered_base
from modeseek.engine.staging.stage import Workspace
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.values.stages import SOURCE

_WANTED = (
    LABELS,
    FILTERED,
    CONVERGENCE,
    CONFIDENCE,
    *TABLE_ROWS,
    *TREES.values(),
    SOURCE,
    DESCRIPTION,
    SCORES,
    SIGHT,
    NUMBERS,
    DETAILS,
    QUALITY,
    SPOTS,
    GROWTH,
)


class TablePart(NamedTuple):
    """Consecutive rows of the region table, which has one level's rows after another's."""

    first_row: int
    regions: RegionTable
    labels: Array
    scores: Array | None  # NaN in the rows of other levels than instances, and None without that level
    clipped: Array | None  # (region, 2, segmented channel): mean and std without outliers, if the image has any
    details: Array | None  # (region, detail), of a named set of instances
    parents: Array | None  # of such a set that has a parent


class Products(NamedTuple):
    """What a segmentation consists of. A part is None if no level needs it, or if tiles have stored it already."""

    labels: Array | None  # (level, y, x)
    filtered: Array | None
    convergence: Array | None
    trees: dict[str, Hierarchy]
    table: TablePart | None  # all of it
    description: Description
    confidence: Array | None = None  # of a level of classes


def segment(
    picture: Picture, config: Config, scales: Mapping[str, ValueScale] | None = None, *, n_threads: int = 1
) -> Products:
    """Segment a picture. `scales` are those that a collection has fixed, by `Picture.family`."""
    workspace = InMemory(picture, config, scales or {})
    with team(n_threads):
        workspace.run(stages_for(config), _WANTED)
    rasters = workspace.values
    (table,) = table_parts(workspace) if config.levels else (None,)
    return products_in(workspace)._replace(
        labels=rasters.get(LABELS),
        filtered=rasters.get(FILTERED),
        convergence=rasters.get(CONVERGENCE),
        table=table,
        confidence=rasters.get(CONFIDENCE),
    )


def products_in(workspace: Workspace) -> Products:
    """Collect all but the rasters and the table, once every stage has run."""
    config = workspace.config
    bases = config.bases
    trees = {name: workspace.load(slot, None) for name, slot in TREES.items() if TREE_LEAVES[name] in bases}
    description = workspace.load(DESCRIPTION if bases else SOURCE, None)
    found: dict[str, Any] = {}
    if Base.INSTANCES in bases and config.model:
        found["object_diameter"], found["is_inverted"], *_ = workspace.load(SIGHT, None)
    if is_judged(config):
        found["quality"] = workspace.load(QUALITY, None)
    if isinstance(config, SetConfig):
        found["levels"] = dict(zip([config.name], description.levels.values(), strict=True))
        if config.own.seeds and (staining := workspace.load(GROWTH, None).staining):
            found["stain"] = staining.stain
        if has_details(config):
            of_spots = spot_columns(len(description.shape)) if config.own.method else []
            found["details"] = detail_names(description) + of_spots
    return Products(None, None, None, trees, None, description.model_copy(update=found))


def table_parts(workspace: Workspace) -> Iterator[TablePart]:
    """Collect the region table, once every stage has run. All parts but the last are equally long."""
    config = workspace.config
    description = workspace.load(DESCRIPTION, None)
    counts = {level: sums.regions for level, sums in description.levels.items()}
    numbered = numbered_base(config)
    has_scores = Base.INSTANCES in config.bases and numbered is None
    object_scores = workspace.load(SCORES, None) if has_scores else None
    for first_row, regions in rows_by_parts(workspace, sum(counts.values())):
        labels, scores = [], []
        level_start = -first_row  # as a row of this part
        for level, count in counts.items():
            first, end = np.clip([-level_start, regions.area.size - level_start], 0, count)
            in_part = np.arange(first, end, dtype=np.uint32)
            level_start += count
            kind = config.kind_of(level)
            labels.append(
                workspace.load(NUMBERS, None)[in_part] if level_named(level).base is numbered else in_part + 1
            )
            if object_scores is not None:
                scores.append(object_scores[in_part] if kind is Kind.INSTANCES else np.full(in_part.size, np.nan))
        of_clipped = regions.of_channels(slice(description.channels, None))
        yield TablePart(
            first_row,
            regions.of_channels(slice(description.channels)),
            np.concatenate(labels),
            np.concatenate(scores) if scores else None,
            np.stack([of_clipped.mean, of_clipped.std], axis=1) if description.usual_extremes else None,
            *_details_and_parents(workspace, first_row, regions.area.size),
        )


def _details_and_parents(workspace: Workspace, first_row: int, n_rows: int) -> tuple[Array | None, Array | None]:
    config = workspace.config
    if not (isinstance(config, SetConfig) and has_details(config)):
        return None, None
    details = details_of_part(workspace, first_row, n_rows, has_parent=bool(config.own.parent))
    parents = None
    if config.own.parent:
        details, parents = details[:, :-1], np.nan_to_num(details[:, -1])
    if config.own.method:
        details = np.hstack([details, workspace.load(SPOTS, None)[first_row : first_row + n_rows]])
    return details, parents
