"""How time and memory grow with the number of images, and what a second worker gives.

The images are tiny and get little work, so that what is measured is the cost of handling them.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np

import bsds
import modeseek
from watch import watched

LITTLE_WORK = [
    "--set=levels=refined",
    *(f"--set=output.{name}=false" for name in ("filtered", "convergence", "regions")),
]
OPEN = (
    "import sys, time, modeseek; modeseek.open; t = time.time(); modeseek.open(sys.argv[1]).metrics; "
    "print(time.time() - t)"
)


def many_images(count, scratch):
    rng = np.random.default_rng(0)
    for number in range(count):
        path = scratch / f"in/{number // 1000}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(imagecodecs.png_encode(rng.integers(0, 255, (2, 2, 3), np.uint8).repeat(8, 0).repeat(8, 1)))
    arguments = ["run", scratch / "in", "-o", scratch / "out.zarr", "--workers", 2, *LITTLE_WORK]
    first = watched(*arguments)
    again = watched(*arguments)
    opening = float(subprocess.check_output([sys.executable, "-c", OPEN, scratch / "out.zarr"]))
    print(
        f"{count:,} images: {first.seconds:.0f} s, {1000 * first.seconds / count:.1f} ms each; driver and scheduler "
        f"{1000 * first.driver_cpu / count:.1f} ms of CPU each and "
        f"{max(first.driver_bytes, again.driver_bytes) / 1e6:.0f} MB; "
        f"resuming {again.seconds:.1f} s; opening metrics {opening:.2f} s",
        flush=True,
    )


def seconds_segmenting(workers, store):
    """From the end of each worker's second image, which leaves out start-up, to the last image."""
    run = modeseek.submit(bsds.images("train"), store, {"cluster": {"workers": workers}})
    times = {}
    while not run.done():
        times.setdefault(run.progress.done, time.perf_counter())
        time.sleep(0.02)
    first = min(done for done in times if done >= 2 * workers)
    return (times[max(times)] - times[first]) / (run.result().done - first)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, help="numbers of images; with none, compare 1 and 2 workers")
    counts = parser.parse_args().counts
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            many_images(count, Path(scratch))
    if not counts:
        with tempfile.TemporaryDirectory() as scratch:
            one, two = (seconds_segmenting(workers, f"{scratch}/{workers}.zarr") for workers in (1, 2))
        print(f"BSDS500 train: {one:.3f} s an image on one worker, {two:.3f} s on two: {one / two:.2f} times as fast")


if __name__ == "__main__":
    main()
