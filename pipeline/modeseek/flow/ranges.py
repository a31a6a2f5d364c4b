"""One value scale for a whole collection, from a sample of every image's pixels."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from modeseek.engine.segment import scale_for
from modeseek.engine.values import SAMPLE_PIXELS, ValueSample, sample_spacing, sample_values
from modeseek.errors import InputError
from modeseek.flow.checks import Job
from modeseek.flow.pool import Pool
from modeseek.flow.survey import Image
from modeseek.flow.tasks import family, picture_of
from modeseek.picture import Picture


def sample_image(image: Image, job: Job, n_blocks: int, array: Any = None) -> tuple[Picture, ValueSample] | None:
    """Up to `n_blocks` squares of pixels, and the picture cut down to its description."""
    job.require_fit_worker()
    try:
        picture = picture_of(image, job, array)
    except (InputError, MemoryError):
        return None  # its own task fails in the same way, and records why
    sample = sample_values(picture.values, picture.valid, sample_spacing(picture.valid.size))
    usable = np.flatnonzero(sample.valid.any(axis=(0, 1)))
    chosen = np.random.default_rng(zlib.crc32(image.id.encode())).permutation(usable)[:n_blocks]
    empty = picture._replace(values=picture.values[:, :0, :0].copy(), valid=picture.valid[:0, :0].copy(), facts={})
    return empty, sample._replace(blocks=sample.blocks[..., chosen], valid=sample.valid[..., chosen])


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
