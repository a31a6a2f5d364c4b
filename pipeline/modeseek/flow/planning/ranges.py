"""One value scale for a whole collection, from a sample of every image's pixels."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.boxes import Blocks
from modeseek.core.description import ValueScale
from modeseek.core.errors import InputError
from modeseek.core.picture import Picture
from modeseek.engine.values.sample import SAMPLE_PIXELS, ValueSample
from modeseek.engine.values.stages import SAMPLE_HALO, join_samples, sample_block, scale_for
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import Failure, as_failure
from modeseek.flow.planning.plan import ArrayOf
from modeseek.flow.planning.survey import Image
from modeseek.flow.tasks import picture_of
from modeseek.flow.tiles.sizing import blocks_of
from modeseek.store.header import Header, Span

# A later measurement may reach this many times as far as the stored range, as a bright well of a plate does.
# Beyond that, the bandwidths are so narrow for it that its noise becomes regions.
_MOST_STRETCH = 5


class Sampled(NamedTuple):
    picture: Picture  # cut down to its description
    sample: ValueSample
    own_scale: ValueScale  # what the image would get alone

    @property
    def is_flat(self) -> bool:
        """Then it is one region, or none, at any scale."""
        channels = list(self.own_scale.channels)
        return not (self.sample.minimum[channels] < self.sample.maximum[channels]).any()


def _sample_image(image: Image, job: Job, n_squares: int, array: Any = None) -> Sampled | Failure:
    """Up to `n_squares` squares of pixels."""
    job.require_fit_worker()
    blocks = blocks_of(image.shape, job.config) if image.has_windows else Blocks.one(image.shape[1:])
    parts = []
    try:
        for frame in map(blocks.frame, range(blocks.n_blocks)):
            covered = frame.box.grown(SAMPLE_HALO, blocks.shape)
            parts.append(sample_block(picture_of(image, job.config, array, covered.window), frame, covered))
        picture, sample = join_samples(parts)
        own_scale = scale_for(picture, sample, job.config)
    except Exception as error:
        return Failure.of(image, error)
    usable = np.flatnonzero(sample.valid.any(axis=(0, 1)))
    chosen = np.random.default_rng(zlib.crc32(image.id.encode())).permutation(usable)[:n_squares]
    return Sampled(picture, sample.taken(np.sort(chosen)), own_scale)


def sample_images(
    images: Sequence[Image], job: Job, pool: Pool, array_of: ArrayOf
) -> tuple[dict[str, Sampled], list[Failure]]:
    """By id, in order."""
    pool.progress.begin("measuring the value range", len(images))
    n_squares = max(4, SAMPLE_PIXELS // 4 // max(len(images), 1))
    samples = {}
    failures = []
    for image, outcome in pool.map(_sample_image, images, job, n_squares, data=array_of):
        pool.progress.completed += 1
        if isinstance(outcome, Sampled):
            samples[image.id] = outcome
        else:
            failures.append(as_failure(image, outcome, job.config.cluster))
    return dict(sorted(samples.items())), failures


def settle_ranges(
    images: Sequence[Image], all_images: Callable[[], Sequence[Image]] | None, job: Job, pool: Pool, array_of: ArrayOf
) -> tuple[Header, list[Failure]]:
    """The store's header with a range for each family of these images, and the images that cannot use it.

    A range that the store has stays, so that later images compare with earlier ones. If `images` are a
    sample, `all_images` gives those that they were drawn from, and a new range comes from all of those.
    """
    assert job.store is not None
    header = job.store.header
    samples, failures = sample_images(images, job, pool, array_of)
    founders = _without_a_range(samples, header)
    if founders and all_images:
        founders = _without_a_range(sample_images(all_images(), job, pool, array_of)[0], header)

    scales = dict(header.value_scales)
    reach = dict(header.value_reach)
    for name, members in founders.items():
        pooled = ValueSample.pooled([member.sample for member in members])
        scales[name] = scale_for(members[0].picture, pooled, job.config)
        lows, highs = zip(*((member.own_scale.low, member.own_scale.high) for member in members), strict=True)
        is_varied = [not member.is_flat for member in members]
        if any(is_varied):
            reach[name] = Span(low=np.array(lows)[is_varied].min(axis=0), high=np.array(highs)[is_varied].max(axis=0))
    header = header.model_copy(update={"value_scales": scales, "value_reach": reach})

    for image in images:
        if image.id in samples and (misfit := _misfit(samples[image.id], header)):
            failures.append(Failure.of(image, misfit))
    return header, failures


def _without_a_range(samples: dict[str, Sampled], header: Header) -> dict[str, list[Sampled]]:
    """By family. Images with no valid pixel need no range."""
    families = defaultdict(list)
    for sampled in samples.values():
        name = sampled.picture.family
        if name not in header.value_scales and sampled.sample.valid.size:
            families[name].append(sampled)
    return families


def _misfit(sampled: Sampled, header: Header) -> InputError | None:
    name = sampled.picture.family
    if sampled.is_flat or name not in header.value_scales:
        return None
    scale = header.value_scales[name]
    own = sampled.own_scale
    low, high = np.array(scale.low), np.array(scale.high)
    if scale.kind == "measurement":  # colour has nothing beyond white
        margin = (_MOST_STRETCH - 1) * (high - low)
        low, high = low - margin, high + margin
    if reach := header.value_reach.get(name):  # so the images that gave the range fit it in a resumed run too
        low, high = np.minimum(low, reach.low), np.maximum(high, reach.high)
    beyond = np.flatnonzero((np.array(own.low) < low) | (np.array(own.high) > high))
    if not beyond.size:
        return None
    at = beyond[0]
    return InputError(
        f"channel {own.channels[at]} needs the value range {own.low[at]:.6g} to {own.high[at]:.6g}, which the "
        f"store's range, {scale.low[at]:.6g} to {scale.high[at]:.6g}, does not fit. Run all the images together "
        "with --overwrite, which measures the range again, or use another store with values.range = [low, high]."
    )
