"""The stages that make a named set of objects in another way than by a model alone.

Each block labels its ringed box with keys that all blocks agree on: the numbers of seeds or of given labels, or the
pixels of spots' modes. So there is nothing to join. Combining only drops the objects that are not to be kept.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from modeseek.config import SetConfig
from modeseek.config.levels import Base
from modeseek.config.objects import ObjectSettings, most_distance
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, in_3d
from modeseek.core.predictors import InstancePredictor
from modeseek.engine.objects import cells, spots
from modeseek.engine.objects.growing import grow_by, grow_over, steps_within
from modeseek.engine.predict.instances import map_block, map_halo, map_stages
from modeseek.engine.staging.slots import PIECES, TABLE, PerBlock, Raster, Shared, Slot
from modeseek.engine.staging.stage import Block, Extent, Stage, Whole
from modeseek.engine.structures.label_tables import distinct, renumbered
from modeseek.engine.values.stages import OTHER_LABELS, PLANES, SOURCE, VALID, VALUES, lattice_of, mean_plane


class Keys(NamedTuple):
    """By piece of a block, from 0 for the background."""

    key: Array
    area: Array  # in the block's own box
    is_at_edge: Array


class Seeds(NamedTuple):
    numbers: Array
    n_pixels: int
    sample: cells.Sample | None


class Growth(NamedTuple):
    diameter: float  # of the usual seed
    reach: list[float]
    staining: cells.Staining | None


SPOTS = Shared[Array]("spots/table", Array)  # (spot, `spot_columns`)
_KEYS = PerBlock("keys", Keys)
_MODES = PerBlock("spots/modes", spots.SpotModes)
_N_VALID = PerBlock("spots/n_valid", int)
_SEEDS = PerBlock("growth/seeds", Seeds)
GROWTH = Shared("growth", Growth)
_RESISTANCE = Raster("growth/resistance")
_BASE = Base.INSTANCES
# What rounding to whole numbers adds to any noise.
_ROUNDING_NOISE = 12**-0.5
# In scaled units: more than what float32 sums lose.
_LEAST_NOISE = 1e-4


def set_stages(config: SetConfig, predictor: InstancePredictor | None) -> list[Stage]:
    """The stages that give the pieces and the table of the base `instances`."""
    own = config.own
    others = [OTHER_LABELS[role] for role in own.others]
    if own.method:
        finest = spots.FINEST_SPACING if config.input.volumes else (1, 1)
        reach = max(spots.Search.of(own.object_diameter, finest).halo)
        gives = (PIECES[_BASE], _KEYS, _MODES, _N_VALID, TABLE[_BASE], SPOTS)
        steps = partial(_find_spots, own), partial(_choose_spots, own)
        return [Stage("spots", PLANES, gives, reach, *steps, memory=_memory_for_keys, disk=1)]
    if not own.seeds:
        copied = OTHER_LABELS["inside" if own.inside else "given"]
        return [_keyed_stage(own, lambda block: block.read(copied, block.frame.ringed), [copied, *others], halo=1)]

    halo = cells.HALO
    needs = (*PLANES, OTHER_LABELS["seeds"])
    is_sampled = bool(own.channels and not predictor)
    stages = [Stage("seeds", needs, (_SEEDS, GROWTH), halo, partial(_survey, is_sampled), partial(_plan_growth, own))]
    if predictor:
        reach = map_halo(predictor, config)
        guide = partial(_follow_model, predictor)
        earlier, for_maps = map_stages(predictor, config)
        stages += [*earlier, Stage("resistance", (*for_maps, GROWTH), (_RESISTANCE,), reach, guide)]
    elif own.channels:
        stages += [Stage("resistance", (*PLANES, GROWTH), (_RESISTANCE,), halo, _follow_channel)]
    is_guided = len(stages) > 1
    most = own.distance if isinstance(own.distance, float) else most_distance(is_volume=config.input.volumes)
    needed: list[Slot] = [*others, SOURCE, GROWTH, *[_RESISTANCE] * is_guided]
    return [*stages, _keyed_stage(own, partial(_grow, is_guided), needed, halo=int(most) + 2)]


def _keyed_stage(own: ObjectSettings, find: Callable[[Block], Array], needs: Sequence[Slot], halo: int) -> Stage:
    """`find` gives the numbers of the objects in a block's ringed box."""

    def on_block(block: Block) -> None:
        ringed = block.frame.ringed
        is_free = block.read(VALID, ringed)
        if own.outside:
            is_free = is_free & (block.read(OTHER_LABELS["outside"], ringed) == 0)
        numbers, pieces = renumbered(find(block) * is_free)
        _put_pieces(block, pieces, numbers)

    def combine(whole: Whole) -> None:
        by_block = list(whole.each(_KEYS))
        kept = _within_limits(by_block, own)
        whole.hand_out(TABLE[_BASE], (np.where(np.isin(keys.key, kept), keys.key, 0) for keys in by_block))

    gives = (PIECES[_BASE], _KEYS, TABLE[_BASE])
    return Stage("objects", (VALID, *needs), gives, halo, on_block, combine, memory=_memory_for_keys, disk=1)


def _memory_for_keys(image: Extent) -> float:
    """Up to 200 bytes for each object, and an object for each 500 pixels."""
    return 0.4 * image.pixels


def _put_pieces(block: Block, pieces: Array, keys: Array) -> None:
    """`keys` has that of each piece from 1 on, and none of them is 0."""
    frame = block.frame
    area = np.bincount(pieces[frame.inner.window].ravel(), minlength=keys.size + 1)
    is_at_edge = np.zeros(keys.size + 1, bool)
    for edge in Box.of(block.shape).rims(1):
        if min((part := edge.overlap(frame.ringed)).shape) > 0:
            is_at_edge[pieces[part.within(frame.ringed).window]] = True
    block.put(PIECES[_BASE], pieces)
    block.put(_KEYS, Keys(np.append(0, keys), area, is_at_edge))


def _within_limits(by_block: Sequence[Keys], own: ObjectSettings) -> Array:
    """List the keys of the objects that the set's limits keep, ascending."""
    key, area, is_at_edge = map(np.concatenate, zip(*by_block, strict=True))
    keys, places = np.unique(key, return_inverse=True)
    areas = np.bincount(places, area)
    is_kept = (keys > 0) & (max(own.min_area, 1) <= areas) & (areas <= (own.max_area or np.inf))
    return keys[is_kept & (own.keep_at_edge | (np.bincount(places, is_at_edge) == 0))]


def _survey(is_sampled: bool, block: Block) -> None:
    seeds = block.read(OTHER_LABELS["seeds"], block.around if is_sampled else block.frame.box)
    sample = None
    if is_sampled:
        spacing = block.shared(SOURCE).spacing
        valid = block.read(VALID)
        relief = cells.Relief.of(mean_plane(block), valid, spacing)
        sample = cells.sample_of(relief, valid, seeds, lattice_of(block), spacing)
        seeds = seeds[block.frame.box.within(block.around).window]
    block.put(_SEEDS, Seeds(renumbered(seeds)[0], int(np.count_nonzero(seeds)), sample))


def _plan_growth(own: ObjectSettings, whole: Whole) -> None:
    source = whole.shared(SOURCE)
    by_block = list(whole.each(_SEEDS))
    n_seeds = distinct(np.concatenate([seeds.numbers for seeds in by_block])).size
    diameter = cells.usual_diameter(sum(seeds.n_pixels for seeds in by_block), n_seeds, source.spacing)
    samples = [seeds.sample for seeds in by_block if seeds.sample]
    staining = cells.staining_of(samples, own.stain) if samples else None
    whole.put(GROWTH, Growth(diameter, cells.reach_by_axis(own.distance, source, diameter), staining))


def _follow_channel(block: Block) -> None:
    diameter, _, staining = block.shared(GROWTH)
    assert staining is not None
    spacing = block.shared(SOURCE).spacing
    valid = block.read(VALID)
    relief = cells.Relief.of(mean_plane(block), valid, spacing)
    resistance = cells.resistance_of(relief, valid, staining, diameter, spacing)
    block.keep(_RESISTANCE, resistance[block.frame.box.within(block.around).window])


def _follow_model(predictor: InstancePredictor, block: Block) -> None:
    box = block.frame.box
    mapped = map_block(predictor, block)
    maps = mapped.maps[:, *box.within(mapped.covered).window]
    valid = mapped.valid[block.frame.inner.window]
    block.keep(_RESISTANCE, cells.learned_resistance(maps, valid, block.shared(GROWTH).diameter))


def _grow(is_guided: bool, block: Block) -> Array:
    reach = block.shared(GROWTH).reach
    spacing = block.shared(SOURCE).spacing
    distance = min(pixels for pixels, side in zip(reach, spacing, strict=True) if side == 1)
    ringed = block.frame.ringed
    covered = ringed.grown(steps_within(distance, spacing) if is_guided else list(map(int, reach)), block.shape)
    seeds = block.read(OTHER_LABELS["seeds"], covered)
    grown = (
        grow_over(seeds, block.read(_RESISTANCE, covered), distance, spacing) if is_guided else grow_by(seeds, reach)
    )
    return grown[ringed.within(covered).window]


def _find_spots(own: ObjectSettings, block: Block) -> None:
    frame = block.frame
    source = block.shared(SOURCE)
    search = spots.Search.of(own.object_diameter, source.spacing)
    covered = frame.box.grown(search.halo, block.shape)
    is_whole_numbers = block.read(VALUES, Box.at(frame.box.start, 1)).dtype.kind in "iu"
    valid = block.read(VALID, covered)
    modes = spots.find_modes(
        mean_plane(block, covered),
        valid,
        search,
        least=min(own.threshold or spots.LEAST_SIGNIFICANCE, spots.LEAST_SIGNIFICANCE),
        least_noise=_LEAST_NOISE + is_whole_numbers * _ROUNDING_NOISE / source.value_scale.spans.max(),
        within=frame.ringed.grown(search.disc_reach, block.shape).within(covered),
        lattice=lattice_of(block, covered),
    )
    modes.rows[:, spots.PLACE] += covered.in_3d[0]
    pieces = spots.paint_discs(modes.rows, search, frame.ringed) * valid[frame.ringed.within(covered).window]
    _put_pieces(block, pieces, _spot_keys(modes.rows, block.shape))
    block.put(_MODES, modes)
    block.put(_N_VALID, int(valid[frame.box.within(covered).window].sum()))


def _spot_keys(rows: Array, shape: Sequence[int]) -> Array:
    return np.ravel_multi_index(spots.places_of(rows), in_3d(shape, 1)) + 1


def _choose_spots(own: ObjectSettings, whole: Whole) -> None:
    by_block = list(whole.each(_KEYS))
    found = list(whole.each(_MODES))
    all_rows = np.concatenate([modes.rows for modes in found])
    keys, firsts = np.unique(_spot_keys(all_rows, whole.shape), return_index=True)  # blocks share some
    rows = all_rows[firsts]
    significance = spots.true_significance(rows, np.sum([modes.counts for modes in found], axis=0))
    search = spots.Search.of(own.object_diameter, whole.shared(SOURCE).spacing)
    least = own.threshold or spots.threshold_for(significance, sum(whole.each(_N_VALID)), search.sigmas[0])
    is_kept = (significance >= least) & np.isin(keys, _within_limits(by_block, own))
    numbers = np.append(0, np.cumsum(is_kept) * is_kept)

    def tables() -> Iterator[Array]:
        for of_block in by_block:
            yield numbers[np.searchsorted(keys, of_block.key, "right")]

    whole.hand_out(TABLE[_BASE], tables())
    whole.put(SPOTS, spots.as_columns(rows, significance, len(whole.shape))[is_kept])
