"""The chances of the classes in each patch, from its look, its surroundings and its regions in the merge tree."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.core.picture import Picture
from modeseek.core.predictors import ClassPredictor, Network
from modeseek.engine.merge_tree.stages import MERGE_TREE, PATCHES
from modeseek.engine.predict.network import evaluate_columns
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
from modeseek.engine.presegment.stages import filter_stage
from modeseek.engine.staging.in_memory import InMemory
from modeseek.engine.staging.slots import CONFIDENCE, PIECES, TABLE, TREES, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.graph import contract
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.values.stages import PLANES, planes_of, reading_stage

_SUMS = PerBlock("classes/sums", list[PatchSums])
_BORDERS = PerBlock("classes/borders", tuple[Array, Array])  # the ends and the lengths of those between patches
_PERCENT = PerBlock[Array]("classes/percent", Array)
# What a stage needs in order to call `_patches_of`.
_PATCH_FACTS = (_SUMS, _BORDERS, TREES["merge"])
# A patch's chances are averaged with those of its regions in the merge tree's cuts at these heights.
_VOTING_HEIGHTS = (0.05, 0.15, 0.3)
_PATCHES_AT_A_TIME = 2048
_PATCHES = Shared("classes/patches", Patches)


def patch_class_stages(predictor: ClassPredictor) -> list[Stage]:
    """A model of format 1 or 2 gives each patch of the whole image one class."""
    classifying = Stage(
        name="classes",
        needs=(*_PATCH_FACTS, TABLE[Base.PATCHES]),
        gives=(TABLE[Base.CLASSES], _PERCENT),
        combine=partial(_classify, predictor),
        memory=lambda image: 20 * image.pixels,
        described_as="classifying its patches",
    )
    painting = Stage("confidence", needs=(_PERCENT, PIECES[Base.CLASSES]), gives=(CONFIDENCE,), on_block=_paint)
    return [_summing_stage(predictor.projection), classifying, painting]


def _paint(block: Block) -> None:
    block.output(CONFIDENCE, block.get(_PERCENT)[block.get(PIECES[Base.CLASSES])[block.frame.inner.window]])


def _summing_stage(projection: Array) -> Stage:
    return Stage(
        name="class_sums",
        needs=(*PLANES, PIECES[Base.PATCHES], TABLE[Base.PATCHES], GRAPH[Base.PATCHES]),
        gives=(_SUMS, _BORDERS, PIECES[Base.CLASSES]),
        halo=REACH,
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


def _patches_of(whole: Whole, n_planes: int) -> Patches:
    tree = whole.shared(TREES["merge"])
    n_patches = tree.n_leaves
    ends, lengths = (np.concatenate(parts) for parts in zip(*whole.each(_BORDERS), strict=True))
    ends, lengths = contract(ends, lengths, np.arange(n_patches))
    sums = join_sums(chain.from_iterable(whole.each(_SUMS)), n_patches, n_planes)
    return Patches(sums, ends.astype(np.int32), lengths[:, 0].astype(np.float32), tree, n_planes)


def _classify(predictor: ClassPredictor, whole: Whole) -> None:
    chances = patch_chances(_patches_of(whole, len(predictor.projection)), predictor.networks)
    to_class = np.append(0, np.array(predictor.classes)[chances.argmax(axis=0)]).astype(np.uint32)
    to_percent = np.append(np.uint8(0), as_percent(chances.max(axis=0)))
    whole.hand_out(TABLE[Base.CLASSES], (to_class[table] for table in whole.each(TABLE[Base.PATCHES])))
    whole.hand_out(_PERCENT, (to_percent[table] for table in whole.each(TABLE[Base.PATCHES])))


def as_percent(chances: Array) -> Array:
    """From 1 on, since 0 is for no-data."""
    return np.rint(100 * chances).clip(1, 100).astype(np.uint8)


def patches_in(picture: Picture, scale: ValueScale, projection: Array, config: Config) -> tuple[Array, Patches]:
    """Segment a picture in memory, as `config` says. Give the labels of its patches, and what is known of those."""

    def collect(whole: Whole) -> None:
        whole.put(_PATCHES, _patches_of(whole, len(projection)))

    # With this level alone, the filter makes patches and keeps nothing else.
    config = config.model_copy(update={"levels": [Base.CLASSES.value]})
    collecting = Stage("collect", needs=_PATCH_FACTS, gives=(_PATCHES,), combine=collect)
    stages = [reading_stage(()), filter_stage(config), PATCHES, MERGE_TREE, _summing_stage(projection), collecting]
    workspace = InMemory(picture, config, {picture.family: scale})
    workspace.run(stages, wanted={PIECES[Base.PATCHES], TABLE[Base.PATCHES], _PATCHES})
    found = workspace.values
    return relabel(found[TABLE[Base.PATCHES]], found[PIECES[Base.PATCHES]]), found[_PATCHES]


def patch_chances(patches: Patches, networks: Sequence[Network]) -> Array:
    """Give the chances (class, patch): the mean over the networks, `voted` on."""
    described = Described.of(patches)
    chances = np.zeros((networks[0].n_outputs, len(patches.sums)), np.float32)
    for first in range(0, len(patches.sums), _PATCHES_AT_A_TIME):
        chosen = slice(first, first + _PATCHES_AT_A_TIME)
        features = described.features(chosen)
        for network in networks:
            chances[:, chosen] += network_chances(network, features.T) / len(networks)
    return voted(chances, patches.sums[:, AREA], voting_cuts(patches.tree))


def network_chances(network: Network, features: Array) -> Array:
    """Turn features (feature, case) into one network's chances (class, case)."""
    log_odds = evaluate_columns(network, features)
    # Each output is one class against the rest, so the chances must be made to sum to 1.
    unscaled = 1 / (1 + np.exp(-np.clip(log_odds, -60, 60)))
    return unscaled / unscaled.sum(axis=0)


def voting_cuts(tree: Hierarchy) -> list[Array]:
    return [regions_at(tree, height) for height in _VOTING_HEIGHTS]


def voted(chances: Array, areas: Array, cuts: Iterable[Array]) -> Array:
    """Average each patch's chances (class, patch) with those of its regions. A cut numbers those from 0."""
    votes = chances.astype(np.float64)
    n_votes = 1
    for region_of in cuts:
        region_areas = np.bincount(region_of, areas)
        for total, own in zip(votes, chances, strict=True):
            total += (np.bincount(region_of, own * areas) / region_areas)[region_of]
        n_votes += 1
    votes /= n_votes
    return votes
