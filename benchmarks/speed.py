"""CPU time on one thread, and peak memory, beside the peers: the same images in the same run."""

import argparse
import cProfile
import multiprocessing
import os
import pstats
import resource
import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

import bsds
import contenders
from modeseek.flow.cluster.local import WORKER_ENVIRONMENT

# The functions whose cumulative time is a stage.
STAGES = {
    "reading": ["read", "survey_files"],
    "filter": ["mean_shift_filter", "in_source_units"],
    "pre-segmentations": ["compare_neighbours", "find_fragments"],
    "refinement and cuts": ["_make_patches", "_make_levels"],
    "scale tree": ["_bin", "_cluster"],
    "merge tree": ["_sum_cues", "_build_tree"],
    "region tables": ["_add_up_block", "_find_means", "_deviations_of_block", "_make_table"],
    "storing": ["commit"],
}
STAGE_OF = {function: stage for stage, functions in STAGES.items() for function in functions}


def cpu_seconds(work):
    def now():
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started = now()
    work()
    return now() - started


def memory(field):
    return next(
        1024 * int(line.split()[1])
        for line in Path("/proc/self/status").read_text().splitlines()
        if line.startswith(field)
    )


def cost_of(work):
    """CPU seconds, and the bytes by which memory peaked above its level before."""
    before = memory("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    seconds = cpu_seconds(work)
    return seconds, max(memory("VmHWM") - before, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def measure(name, path, scratch):
    return cost_of(contenders.ALL[name](path, scratch))


def race(title, names, paths, scratch):
    """Each contender has a process of its own, and they take turns, so that all meet the same noise."""
    warm_up = Path(scratch, "small.png")
    imagecodecs.imwrite(warm_up, bsds.mosaic(48))
    with ExitStack() as stack:
        pools = {name: stack.enter_context(multiprocessing.get_context("spawn").Pool(1)) for name in names}
        results = [[pools[name].apply(measure, (name, path, scratch)) for name in names] for path in [warm_up, *paths]]
    seconds, peaks = np.moveaxis(results[1:], 2, 0)
    pixels = np.prod(imagecodecs.imread(paths[0]).shape[:2])
    print(f"\n| {title} | CPU s/MP | Ratio | Peak bytes a pixel |\n|---|--:|--:|--:|")
    for index, name in enumerate(names):
        median = np.median(seconds[:, index])
        ratio = np.median(seconds[:, index] / seconds[:, 0])
        print(
            f"| {name} | {median / pixels * 1e6:.2f} | {ratio:.2f} | {peaks[:, index].max() / pixels:.0f} |", flush=True
        )


def stages(paths, scratch):
    profile = cProfile.Profile(time.process_time)
    shares = Counter()
    contenders.default_job(paths[0], scratch)()
    for path in paths:
        profile.runcall(contenders.default_job(path, scratch))
    stats = pstats.Stats(profile)
    for (file, _, function), (*_, cumulative, _) in stats.stats.items():
        # Several modules have a function named read or commit.
        is_meant = {"read": "image_file", "commit": "tasks"}.get(function, "modeseek") in file
        if function in STAGE_OF and is_meant:
            shares[STAGE_OF[function]] += cumulative / stats.total_tt
    shares["the rest"] = 1 - shares.total()
    print("\nThe default job by stage:", ", ".join(f"{name} {share:.0%}" for name, share in shares.most_common()))


def arithmetic_limit():
    """How long one step of the filter takes, beside the vector operations that it cannot do without."""
    import numba

    from modeseek.engine.compiler.simd import LANES, registers, splat, total
    from modeseek.engine.filter.mean_shift import mean_shift_filter

    @numba.njit
    def spin(count, factor):
        sums = registers(12)
        for i in range(12):
            sums[i] = splat(i)
        for _ in range(count):
            for i in range(12):
                sums[i] = sums[i] * factor + factor
        return sum([total(sums[i]) for i in range(12)])

    image = np.moveaxis(bsds.mosaic(1024), 2, 0) / np.float32(255)
    valid = np.ones((1024, 1024), bool)
    settings = {"spatial_bandwidth": 5, "range_bandwidth": 0.1, "stop": 1e9}
    one_step = partial(mean_shift_filter, lambda box: image[:, *box.window], valid, **settings)
    step, operation = (min(cpu_seconds(work) for _ in range(3)) for work in (one_step, partial(spin, 10**7, 0.5)))
    # A first step has 19 x 19 taps, and 17 operations a vector: 6 for the distance, 6 for the weight, 5 for the sums.
    taps = 19 * 19 * valid.size
    least = 17 * taps / LANES * operation / 12e7
    print(
        f"\nFilter, {LANES} lanes: {step / taps * 1e9:.2f} ns a tap, {least / step:.0%} of the peak multiply-add rate"
    )


def segment_made(make, *arguments):
    """CPU seconds a megapixel, and peak bytes a pixel."""
    import modeseek

    image = make(*arguments)
    modeseek.segment(image[:40, :40])
    seconds, peak = cost_of(partial(modeseek.segment, image))
    return seconds / np.prod(image.shape[:2]) * 1e6, peak / np.prod(image.shape[:2])


def noise(side):
    return np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)


def one_colour(side):
    return np.full((side, side, 3), 99, np.uint8)


def with_channels(path, count):
    rng = np.random.default_rng(0)
    photo = imagecodecs.imread(path)
    mix = {1: np.full((3, 1), 1 / 3), 3: np.eye(3)}.get(count, rng.dirichlet([0.5] * 3, count).T)
    return (photo @ mix + rng.normal(0, 1, (*photo.shape[:2], count))).clip(0, 255).astype(np.uint8)


def growth():
    print("\n| segment: CPU s/MP, and peak bytes a pixel | 1 MP | 10 MP |\n|---|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, make in {"photographs": bsds.mosaic, "uniform RGB noise": noise, "one colour": one_colour}.items():
            costs = (pool.apply(segment_made, (make, side)) for side in (1000, 3162))
            print(f"| {name} |", *(f"{seconds:.2f}, {peak:.0f} |" for seconds, peak in costs), flush=True)
        for count in (1, 3, 8):
            costs = pool.starmap(segment_made, [(with_channels, path, count) for path in bsds.images("val")[:8]], 8)
            print(f"{count} channels: {statistics.median(seconds for seconds, _ in costs):.2f} s/MP", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["val", "large", "stages", "growth"], help="val, large, stages or growth"
    )
    parser.add_argument("--images", type=int, default=20, help="how many of val, evenly spread")
    options = parser.parse_args()
    os.environ.update(WORKER_ENVIRONMENT, ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS="1")  # for every contender
    paths = bsds.images("val")[:: 100 // options.images]
    with tempfile.TemporaryDirectory() as scratch:
        if "val" in options.parts:
            race(f"{len(paths)} images of BSDS500 val", list(contenders.ALL), paths, scratch)
        if "large" in options.parts:
            imagecodecs.imwrite(large := Path(scratch, "large.png"), bsds.mosaic(2048))
            race("2048 x 2048 mosaic", [contenders.BASELINE, "modeseek, the default job"], [large] * 3, scratch)
            imagecodecs.imwrite(large, tifffile.imread(bsds.folder().parent / "realistic/histology_he_cmu1.svs"))
            race("H&E slide, 2967 x 2220", [contenders.BASELINE, "modeseek, the default job"], [large] * 2, scratch)
        if "stages" in options.parts:
            stages(paths, scratch)
            arithmetic_limit()
        if "growth" in options.parts:
            growth()


if __name__ == "__main__":
    main()
