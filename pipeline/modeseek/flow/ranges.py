"""One value scale for a whole collection, from a sample of every image's pixels."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from modeseek.boxes import Box
from modeseek.engine.segment import scale_for
from modeseek.engine.value_sample import SAMPLE_PIXELS, ValueSample, sample_box, sample_spacing
from modeseek.errors import InputError
from modeseek.flow.checks import Job
from modeseek.flow.pool import Pool
from modeseek.flow.survey import Image
from modeseek.flow.tasks import family, picture_of
from modeseek.flow.tiles.tiling import tile_side
from modeseek.picture import Picture


def sample_image(image: Image, job: Job, n_blocks: int, array: Any = None) -> tuple[Picture, ValueSample] | None:
    """Up to `n_blocks` squares of pixels, and the picture cut down to its description."""
    job.require_fit_worker()
    whole, samples = Box.of(image.shape[1:]), []
    side = tile_side(image.shape, job.config) if image.has_windows else None
    places = []
    for box in whole.squares(side) if side else [whole]:
        covered = box.grown(1, whole.shape)
        try:
            picture = picture_of(image, job.config, array, covered.window)
        except (InputError, MemoryError):
            return None  # its own task fails in the same way, and records why
        sample, place = sample_box(picture.values, picture.valid, sample_spacing(image.shape), box, covered)
        samples.append(sample)
        places.append(place)
    sample = ValueSample.pooled(samples).taken(np.argsort(np.concatenate(places)))
    usable = np.flatnonzero(sample.valid.any(axis=(0, 1)))
    chosen = np.random.default_rng(zlib.crc32(image.id.encode())).permutation(usable)[:n_blocks]
    empty = picture._replace(values=picture.values[:, :0, :0].copy(), valid=picture.valid[:0, :0].copy(), facts={})
    return empty, sample.taken(chosen)


def collection_scales(images: Sequence[Image], job: Job, pool: Pool, data: Any) -> dict[str, Any]:
    """The scale of each family of images that has valid pixels."""
    pool.progress.begin("measuring the value range", len(images))
    samples, examples = defaultdict(list), {}
    for _, sampled in pool.map(sample_image, images, job, max(4, SAMPLE_PIXELS // 4 // len(images)), data=data):
        pool.progress.completed += 1
        if isinstance(sampled, tuple) and sampled[1].valid.size:
            picture, sample = sampled
            samples[family(picture)].append(sample)
            examples[family(picture)] = picture
    scales = {}
    for name, picture in examples.items():
        try:
            scales[name] = scale_for(picture, ValueSample.pooled(samples[name]), job.config)._asdict()
        except InputError:
            continue  # as above
    return scales
