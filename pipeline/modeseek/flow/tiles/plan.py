"""The graph of a tiled image: which steps there are, and what waits for what."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from distributed import KilledWorker

from modeseek.core.errors import InputError
from modeseek.engine.levels import first_scales, link_distances
from modeseek.flow import tasks
from modeseek.flow.cluster.allocator import undo_eager_trimming
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import Failure, stops_the_run
from modeseek.flow.survey import Image
from modeseek.flow.tiles import clustering, linking, measuring, reading
from modeseek.flow.tiles.chains import Chain, Chains
from modeseek.flow.tiles.tiling import Tiling
from modeseek.store.root import damage
from modeseek.store.scratch import Withdrawn, discard

# One task decodes about this many values of a row of tiles, so that strips are not decoded for each tile.
_DECODED_AT_ONCE = 2**27


class Step(NamedTuple):
    function: Callable[..., Any]
    tiling: Tiling
    arguments: tuple[Any, ...]


def run_step(step: Step, job: Job, *array: Any) -> Any:
    """Do a step, unless an earlier run did. Return its outcome, or the image's Failure."""
    job.require_fit_worker()
    undo_eager_trimming()
    function, tiling, arguments = step
    started, is_noted = time.perf_counter(), function not in (reading.begin, measuring.commit)
    name = "-".join(map(str, [function.__name__, *arguments])) if is_noted else ""
    try:
        outcome = tiling.scratch.outcome(name) if is_noted else None
        # The run that did the step may have lost its shards to a power cut.
        if outcome and not damage(tiling.store.image_folder(tiling.image.id), outcome.get("checksums", {})):
            return outcome
        outcome = (function(tiling, *arguments, *array) or {}) | {"seconds": time.perf_counter() - started}
        if is_noted:
            tiling.scratch.finish(name, outcome)
        return outcome
    except Exception as error:
        if stops_the_run(error):
            raise
        if tasks.is_committed(tiling.image, tiling.store):
            return {"committed": True}
        if isinstance(error, Withdrawn):
            error = InputError("the data of its tiles is damaged, or another run took it over. Run it again.")
        return Failure.of(tiling.image, error)


class _Plan:
    """The chains of one image. Once `ended` is set, they ask for no more steps."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        self.ended = False
        self.failure: Failure | KilledWorker | None = None
        self._checksums: dict[str, int] = {}
        self._seconds = 0.0
        self._bases: dict[str, str] = {}  # the scratch folder of each one's label images

    def _all(self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> Chain:
        outcomes = yield [] if self.ended else [Step(function, self.tiling, each) for each in arguments]
        for outcome in outcomes:
            if isinstance(outcome, dict):
                self._checksums |= outcome.get("checksums", {})
                self._seconds += outcome.get("seconds", 0)
                self.ended |= "committed" in outcome
            else:
                self.failure, self.ended = outcome, True
        return [] if self.ended else outcomes

    def _once(self, function: Callable[..., Any], *arguments: Any) -> Chain:
        return self._all(function, [arguments])

    def _by_tile(self, function: Callable[..., Any], *arguments: Any) -> Chain:
        return self._all(function, ((*arguments, tile) for tile in self.tiling.occupied))

    def _learn(self, **known: Any) -> None:
        self.tiling = replace(self.tiling, known={**self.tiling.known, **known})

    def whole(self) -> Chain:
        yield from self._once(reading.begin)
        decoded = yield from self._all(reading.decode, self._spans())
        if self.ended:
            return
        self._learn(**decoded[0]["known"], occupied=[tile for part in decoded for tile in part["occupied"]])
        for chosen in (yield from self._once(reading.choose_scale)):
            self._learn(**chosen)
        if self.tiling.occupied:
            yield from self._segment()
        yield from self._once(measuring.commit, self._checksums, self._seconds)

    def _spans(self) -> Iterator[tuple[int, int]]:
        tiling = self.tiling
        if not tiling.image.has_windows:
            yield 0, tiling.n_tiles
            return
        length = max(1, _DECODED_AT_ONCE // (tiling.image.shape[0] * tiling.side**2))
        for row in range(0, tiling.n_tiles, tiling.n_across):
            end = row + tiling.n_across
            yield from ((first, min(first + length, end)) for first in range(row, end, length))

    def _segment(self) -> Chain:
        config = self.tiling.config
        linked, beside = link_distances(config), []
        if linked:
            yield from self._by_tile(linking.filter_tile)
            yield from self._all(linking.join_fragments, [(base,) for base in linked])
            self._bases |= {base: f"{base}/labels" for base in linked}
        if "patches" in linked:
            yield from self._by_tile(linking.gather_cues)
            # This is the longest step that one worker does alone, so the scale space runs beside it.
            beside.append(self._once(linking.build_merge_tree))
        yield beside + list(map(self._cluster, first_scales(config)))
        self._learn(bases=self._bases)
        yield from self._by_tile(measuring.write_labels)
        yield from self._all(measuring.share_means, [(level,) for level in config.stored_levels])
        yield from self._by_tile(measuring.measure_spread)

    def _cluster(self, base: str) -> Chain:
        for widening in count():
            self._bases[base] = f"{base}/labels/{widening}"
            binned = yield from self._by_tile(clustering.bin_tile, base, widening)
            if all(outcome["fits"] for outcome in binned):
                clustered = yield from self._once(clustering.cluster_bins, base, widening)
                if self.ended or clustered[0]["fits"]:
                    return


def segment_tiled(tilings: Sequence[Tiling], job: Job, pool: Pool, data: Any) -> Iterator[tuple[Image, Any]]:
    """Yield each image as it ends, with its Failure or KilledWorker, or None if it is committed."""
    ended: list[_Plan] = []

    def chain(plan: _Plan) -> Chain:
        yield from plan.whole()
        ended.append(plan)

    def array_of(step: Step) -> Any:
        return data(step.tiling.image) if step.function is reading.decode else None

    chains = Chains((chain(_Plan(tiling)) for tiling in tilings), lambda: pool.n_threads + 1)
    while chains.has_ready():
        for step, outcome in pool.map(run_step, chains, job, data=data and array_of):
            pool.progress.tile_steps += 1
            chains.report(step, outcome)
            while ended:
                plan = ended.pop()
                if not plan.failure:
                    discard(plan.tiling.store, [plan.tiling.image.id])
                yield plan.tiling.image, plan.failure
