"""`modeseek.segment` in a plain script, beside the peers: the same images in the same run.

`command_line.py` measures the whole job, with reading and storing.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import imagecodecs
import numpy as np

import bsds
import contenders

PARTS = ["val", "large", "stages", "odd", "cores", "start"]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"}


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


def stages(paths):
    import modeseek
    from modeseek.engine.staging.in_memory import InMemory

    seconds = Counter()
    run_stage = InMemory.run_stage

    def timed(workspace, stage):
        seconds[stage.name] += cpu_seconds(partial(run_stage, workspace, stage))

    images = [imagecodecs.imread(path) for path in paths]
    modeseek.segment(images[0], threads=1)
    with patch.object(InMemory, "run_stage", timed):
        for image in images:
            modeseek.segment(image, threads=1)
    print("\nBy stage:", ", ".join(f"{name} {spent / seconds.total():.0%}" for name, spent in seconds.most_common()))


def photographs(height, width):
    return bsds.mosaic(max(height, width))[:height, :width]


def line(height, width):
    """The pixels of photographs, in one row or column."""
    return photographs(1000, 1000).reshape(height, width, 3)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def one_colour(height, width):
    return np.full((height, width, 3), 99, np.uint8)


def channels(count, height, width):
    """Random mixes of a photograph's colours, each with its own noise."""
    rng = np.random.default_rng(0)
    mixed = photographs(height, width) @ rng.dirichlet([0.5] * 3, count).T
    return (mixed + rng.normal(0, 1, mixed.shape)).clip(0, 255).astype(np.uint8)


ODD_IMAGES = [
    ("Photographs", photographs, [(316, 316), (1000, 1000), (3162, 3162)]),
    ("Uniform RGB noise", noise, [(316, 316), (1000, 1000), (3162, 3162)]),
    ("One colour", one_colour, [(316, 316), (1000, 1000), (3162, 3162)]),
    ("One line of pixels", line, [(1, 10**6), (10**6, 1)]),
    *((f"{count} channel(s)", partial(channels, count), [(316, 316)]) for count in (1, 8, 30, 200)),
]


def segment_made(make, shape):
    """CPU seconds a megapixel, and peak bytes a pixel."""
    import modeseek

    image = make(*shape)
    segment = partial(modeseek.segment, config={"input": {"axes": "yxc"}}, threads=1)
    segment(image[:100, :100])
    seconds, peak = cost_of(partial(segment, image))
    return seconds / np.prod(shape) * 1e6, peak / np.prod(shape)


def odd_images():
    print("\n| `segment` on | Size | CPU s/MP | Peak bytes a pixel |\n|---|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, make, shapes in ODD_IMAGES:
            for height, width in shapes:
                seconds, peak = pool.apply(segment_made, (make, (height, width)))
                print(f"| {name} | {height:,} x {width:,} | {seconds:.2f} | {peak:.0f} |", flush=True)


def two_cores():
    import modeseek

    def wall_seconds(threads):
        started = time.perf_counter()
        modeseek.segment(image, threads=threads)
        return time.perf_counter() - started

    image = bsds.mosaic(2000)
    wall_seconds(2)
    one, two = np.median([(wall_seconds(1), wall_seconds(2)) for _ in range(7)], axis=0)
    print(f"\n2000 x 2000: {one:.2f} s on one thread and {two:.2f} s on two, {one / two:.2f} times as fast")


def start_up(scratch):
    def wall_seconds(*arguments):
        started = time.perf_counter()
        command = [sys.executable, "-m", "modeseek", *arguments]
        subprocess.run(command, env=os.environ | empty_cache, cwd=scratch, check=True, capture_output=True)
        return time.perf_counter() - started

    empty_cache = {"NUMBA_CACHE_DIR": f"{scratch}/cache"}
    first, later = (wall_seconds("demo", "-o", store) for store in ("first.zarr", "later.zarr"))
    print(f"\ndemo: {first:.1f} s at first, {later:.1f} s later; --help: {wall_seconds('--help'):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--images", type=int, default=20, help="how many of val, evenly spread")
    parser.add_argument("--no-peers", action="store_true", help="leave out all peers but OpenCV")
    options = parser.parse_args()
    os.environ.update(ONE_THREAD)
    paths = bsds.images("val")[:: 100 // options.images]
    ours = [contenders.BASELINE, *contenders.OURS]
    with tempfile.TemporaryDirectory() as scratch:
        if "val" in options.parts:
            race(f"{len(paths)} images of BSDS500 val", ours if options.no_peers else [*contenders.ALL], paths, scratch)
        if "large" in options.parts:
            imagecodecs.imwrite(large := Path(scratch, "large.png"), bsds.mosaic(2048))
            race("2048 x 2048 mosaic", ours, [large] * 3, scratch)
        if "stages" in options.parts:
            stages(paths)
        if "odd" in options.parts:
            odd_images()
        if "cores" in options.parts:
            two_cores()
        if "start" in options.parts:
            start_up(scratch)


if __name__ == "__main__":
    main()
