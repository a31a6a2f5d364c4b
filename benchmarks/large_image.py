"""Large RGB mosaics on two workers: how the peak memory grows, what tiling costs, and whether the lattice shows.

The mosaics are of photographs, or with --model of an H&E slide. Their crops, done whole, give the untiled cost.
"""

import argparse
import shutil
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import tifffile

import bsds
import modeseek
from modeseek.engine.structures.lattice import SIDE
from modeseek.sources.image_file import ImageFile
from watch import watched

OPTIONS = {"tile": (512, 512), "compression": "zstd"}
LIMIT_BYTES = 4e9
LATTICE_LEVELS = ["refined", "patches", "objects"]
# A seam is counted with the lines this near it, since the regions that were held lie around it.
NEAR = 4
# The crops around the crossings of seams reach this far.
REACH = 1024
MOST_CROSSINGS = 16


def slide_blocks(side, block):
    """The H&E slide repeated in both directions, as squares in raster order."""
    slide = tifffile.imread(bsds.folder().parent / "realistic/histology_he_cmu1.svs")
    for top in range(0, side, block):
        band = slide.take(np.arange(top, min(top + block, side)), axis=0, mode="wrap")
        for left in range(0, side, block):
            yield band.take(np.arange(left, min(left + block, side)), axis=1, mode="wrap")


def write_mosaic(path, side, *, of_slide):
    blocks = slide_blocks(side, 512) if of_slide else bsds.mosaic_blocks(side, side, 512)
    tifffile.imwrite(path, blocks, shape=(side, side, 3), dtype="uint8", bigtiff=True, **OPTIONS)
    return path


def cpu_of_crops(path, corners, options):
    """Of 2048 x 2048 images from the mosaic itself, so that both sides segment the same kind of content."""
    (folder := path.with_name("crops")).mkdir()
    with ImageFile(str(path), modeseek.Config().input) as file:
        for top, left in corners:
            values = file.read("", np.s_[top : top + 2048, left : left + 2048]).values
            tifffile.imwrite(folder / f"{top}-{left}.tif", np.moveaxis(values, 0, 2), **OPTIONS)
    usage = watched("run", folder, "-o", folder / "out.zarr", *options)
    shutil.rmtree(folder)
    return usage.worker_cpu + usage.driver_cpu


def untiled_cpu(path, side, options):
    """Give the CPU seconds of starting up, and those of a megapixel."""
    corners = np.random.default_rng(0).integers(0, side - 2048, (18, 2)).tolist()
    cpu_of_crops(path, corners[:1], options)  # so that no later run compiles
    cpu_of_crops(path, corners[:1], [*options, "--set", "tile_size=1024"])  # tiles have some kernels of their own
    few, many = cpu_of_crops(path, corners[:2], options), cpu_of_crops(path, corners, options)
    per_crop = (many - few) / 16
    return few - 2 * per_crop, per_crop / 2048**2 * 1e6


def boundary_shares(labels, crossing):
    """For a crop around a crossing of seams, sum the shares of neighbouring pixels that a boundary parts.

    Give (2, 2): for the lines at the seams and for all others, that sum and their number. Lines at the edges of
    photographs count for neither.
    """
    offsets = np.arange(1 - REACH, REACH)
    sums = np.zeros((2, 2))
    for plane, seam, period in zip((labels, labels.T), crossing, bsds.LANDSCAPE, strict=True):
        shares = (plane[1:] != plane[:-1]).mean(axis=1)
        is_inside = (seam + offsets + NEAR) % period > 2 * NEAR
        for row, lines in zip(sums, (abs(offsets) <= NEAR, abs(offsets) > NEAR), strict=True):
            row += shares[lines & is_inside].sum(), np.count_nonzero(lines & is_inside)
    return sums


def covering(labels, others):
    """Give the mean, over pixels, of the best intersection over union that a pixel's region has among the others."""
    pairs, shared = np.unique(labels.astype(np.int64) << 32 | others, return_counts=True)
    own, other = pairs >> 32, pairs & 0xFFFFFFFF
    areas, other_areas = np.bincount(own, shared), np.bincount(other, shared)
    best = np.zeros(areas.size)
    np.maximum.at(best, own, shared / (areas[own] + other_areas[other] - shared))
    return best @ areas / labels.size


def print_lattice(path, result, side):
    """Compare the lines on and off the lattice.

    A seam meets few photographs, so chance moves that ratio. The control is the same crops, each as one graph.
    """
    seams = range(SIDE, side - REACH + 1, SIDE)
    crossings = np.random.default_rng(0).permutation(list(product(seams, seams)))[:MOST_CROSSINGS].tolist()
    sums = np.zeros((len(LATTICE_LEVELS), 2, 2, 2))
    coverings = np.zeros(len(LATTICE_LEVELS))
    middle = np.s_[REACH // 2 : -REACH // 2, REACH // 2 : -REACH // 2]  # which the crop's own edges hardly affect
    with ImageFile(str(path), modeseek.Config().input) as file:
        for y, x in crossings:
            window = np.s_[y - REACH : y + REACH, x - REACH : x + REACH]
            control = modeseek.segment(np.moveaxis(file.read("", window).values, 0, 2), {"levels": LATTICE_LEVELS})
            for index, level in enumerate(LATTICE_LEVELS):
                both = np.asarray(result.level(level, window)), np.asarray(control.level(level))
                sums[index] += [boundary_shares(labels, (y, x)) for labels in both]
                coverings[index] += covering(both[1][middle], both[0][middle]) / len(crossings)
    for level, shares, agreement in zip(LATTICE_LEVELS, sums[..., 0] / sums[..., 1], coverings, strict=True):
        (on, off), (control_on, control_off) = shares
        print(
            f"boundaries of {level}: {on:.2%} on the lattice and {off:.2%} off it; "
            f"as one graph {control_on:.2%} and {control_off:.2%}; covering {agreement:.3f}",
            flush=True,
        )


def measure(side, arguments, scratch, untiled):
    """Print the figures of one size, and return its peak memory and the untiled cost."""
    options = ["--workers", 2, *(["--model", arguments.model] if arguments.model else [])]
    store = scratch / "out.zarr"
    large = write_mosaic(scratch / "large.tif", side, of_slide=bool(arguments.model))
    start_up, whole = untiled = untiled or untiled_cpu(large, side, options)
    usage = watched("run", large, "-o", store, *options)
    tiled = (usage.worker_cpu + usage.driver_cpu - start_up) / side**2 * 1e6
    result = modeseek.open(store)["large.tif"]
    print(result)
    print(f"{usage.seconds:.0f} s, with the workers {usage.worker_cpu / usage.seconds / 2:.0%} busy")
    print(f"largest worker {usage.worker_bytes / 1e9:.2f} GB, driver {usage.driver_bytes / 1e9:.2f} GB")
    print(f"CPU s/MP, start-up aside: tiled {tiled:.2f}, whole {whole:.2f} ({tiled / whole:.2f} times)", flush=True)
    if side >= SIDE + REACH and not arguments.model:
        print_lattice(large, result, side)
    if not arguments.no_readers:
        level = result.levels[0] if arguments.model else "objects"
        readers = {"show": ["large.tif"], "report": [], "export": ["--format", "geojson", "--level", level]}
        for command, more in readers.items():
            read = watched(command, store, *more, "-o", scratch / command)
            print(f"{command}: {read.seconds:.0f} s, {read.driver_bytes / 1e9:.2f} GB", flush=True)
    return max(usage.worker_bytes, usage.driver_bytes), untiled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", type=int, default=[16384, 32768], help="in pixels, each above 4096")
    parser.add_argument("--model", help="such as nuclei-stained")
    parser.add_argument("--no-readers", action="store_true", help="leave out show, report and export")
    arguments = parser.parse_args()
    peaks = {}
    untiled = None
    for side in sorted(arguments.sides):
        with tempfile.TemporaryDirectory() as scratch:
            peaks[side**2], untiled = measure(side, arguments, Path(scratch), untiled)
    if len(peaks) > 1:
        (fewer, lower), (more, higher) = list(peaks.items())[-2:]
        growth = (higher - lower) / (more - fewer)
        print(f"Between the last two sizes, the peak grows by {growth:.2f} bytes a pixel.")
        if growth > 0:
            limit = more + (LIMIT_BYTES - higher) / growth
            print(f"At that rate it is {LIMIT_BYTES / 1e9:.0f} GB at {limit / 1e9:.1f} gigapixels.")


if __name__ == "__main__":
    main()
