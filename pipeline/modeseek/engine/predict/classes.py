"""The stages from the patches and their merge tree to the base `classes`: describe each patch, then classify it."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.predictors import ClassPredictor, Network
from modeseek.engine.predict.network import evaluate_rows
from modeseek.engine.predict.patch_features import (
    AREA,
    REACH,
    Described,
    Patches,
    PatchSums,
    join_sums,
    regions_at,
    sum_patches,
)
from modeseek.engine.presegment.boundaries import LENGTH
from modeseek.engine.presegment.regions import GRAPH
from modeseek.engine.staging.slots import CONFIDENCE, PIECES, TABLE, TREES, PerBlock
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.graph import contract
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.values.stages import PLANES, planes_of

_SUMS = PerBlock("classes/sums", list[PatchSums])
_BORDERS = PerBlock("classes/borders", tuple[Array, Array])  # the ends and the lengths of those between patches
_PERCENT = PerBlock[Array]("classes/percent", Array)
# What a stage needs in order to call `patches_of`.
PATCH_FACTS = (_SUMS, _BORDERS, TREES["merge"])
# A patch's chances are averaged with those of its regions in the merge tree's cuts at these heights.
VOTING_HEIGHTS = (0.05, 0.15, 0.3)
_PATCHES_AT_A_TIME = 2048


def classes_stages(predictor: ClassPredictor) -> list[Stage]:
    classifying = Stage(
        name="classes",
        needs=(*PATCH_FACTS, TABLE[Base.PATCHES]),
        gives=(TABLE[Base.CLASSES], _PERCENT),
        combine=partial(_classify, predictor),
        memory=lambda image: 20 * image.pixels,
        described_as="classifying its patches",
    )
    painting = Stage("confidence", needs=(_PERCENT, PIECES[Base.CLASSES]), gives=(CONFIDENCE,), on_block=_paint)
    return [summing_stage(predictor.projection), classifying, painting]


def _paint(block: Block) -> None:
    block.output(CONFIDENCE, block.get(_PERCENT)[block.get(PIECES[Base.CLASSES])[block.frame.inner.window]])


def summing_stage(projection: Array) -> Stage:
    return Stage(
        name="class_sums",
        needs=(*PLANES, PIECES[Base.PATCHES], TABLE[Base.PATCHES], GRAPH[Base.PATCHES]),
        gives=(_SUMS, _BORDERS, PIECES[Base.CLASSES]),
        halo=(REACH, REACH),
        on_block=partial(_sum_block, projection),
    )


def _sum_block(projection: Array, block: Block) -> None:
    planes = planes_of(block)

    def read(box: Box) -> tuple[Array, Array]:
        local = box.within(block.around)
        return planes.for_model(local, projection), planes.valid[local.window]

    pieces = block.get(PIECES[Base.PATCHES])
    table = block.get(TABLE[Base.PATCHES])
    fragments = block.get(GRAPH[Base.PATCHES])
    block.put(_BORDERS, contract(fragments.ends, fragments.borders[:, [LENGTH]], table[1:] - 1))
    labels = relabel(table, pieces[block.frame.inner.window])
    block.put(_SUMS, list(sum_patches(read, block.shape, labels, block.frame.box)))
    block.put(PIECES[Base.CLASSES], pieces)


def patches_of(whole: Whole, n_planes: int) -> Patches:
    tree = whole.shared(TREES["merge"])
    n_patches = tree.n_leaves
    ends, lengths = (np.concatenate(parts) for parts in zip(*whole.each(_BORDERS), strict=True))
    ends, lengths = contract(ends, lengths, np.arange(n_patches))
    sums = join_sums(chain.from_iterable(whole.each(_SUMS)), n_patches, n_planes)
    return Patches(sums, ends.astype(np.int32), lengths[:, 0].astype(np.float32), tree, n_planes)


def _classify(predictor: ClassPredictor, whole: Whole) -> None:
    patches = patches_of(whole, len(predictor.projection))
    chances = class_chances(patches, predictor.networks)
    winners = vote(chances, patches.sums[:, AREA], patches.tree)
    to_class = np.zeros(winners.size + 1, np.uint32)
    to_class[1:] = np.array(predictor.classes)[winners]
    whole.hand_out(TABLE[Base.CLASSES], (to_class[table] for table in whole.each(TABLE[Base.PATCHES])))
    percent = np.append(0, np.ceil(100 * chances[winners, np.arange(winners.size)]).clip(1, 100)).astype(np.uint8)
    whole.hand_out(_PERCENT, (percent[table] for table in whole.each(TABLE[Base.PATCHES])))


def class_chances(patches: Patches, networks: Sequence[Network]) -> Array:
    """Give the chances (class, patch), as the mean over the networks."""
    described = Described.of(patches)
    chances = np.zeros((networks[0].n_outputs, len(patches.sums)), np.float32)
    for first in range(0, len(patches.sums), _PATCHES_AT_A_TIME):
        chosen = slice(first, first + _PATCHES_AT_A_TIME)
        features = described.features(chosen)
        for network in networks:
            chances[:, chosen] += network_chances(network, features) / len(networks)
    return chances


def network_chances(network: Network, features: Array) -> Array:
    """Turn features (patch, feature) into one network's chances (class, patch)."""
    log_odds = evaluate_rows(network, features).T
    # Each output is one class against the rest, so the chances must be made to sum to 1.
    unscaled = 1 / (1 + np.exp(-np.clip(log_odds, -60, 60)))
    return unscaled / unscaled.sum(axis=0)


def vote(chances: Array, areas: Array, tree: Hierarchy) -> Array:
    """Give each patch the row of `chances` that is highest in it and its ancestors together. The first wins a tie."""
    cuts = [regions_at(tree, height) for height in VOTING_HEIGHTS]
    cut_areas = [np.bincount(region_of, areas) for region_of in cuts]
    winners = np.zeros(areas.size, np.int64)
    most_votes = np.full(areas.size, -np.inf)
    for row, own in enumerate(chances):
        votes = own.astype(np.float64)
        for region_of, region_areas in zip(cuts, cut_areas, strict=True):
            votes += (np.bincount(region_of, own * areas) / region_areas)[region_of]
        winners[votes > most_votes] = row
        np.maximum(most_votes, votes, out=most_votes)
    return winners
