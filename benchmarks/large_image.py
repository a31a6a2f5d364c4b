"""A large RGB mosaic of photographs on two workers, beside 2048 x 2048 of it done whole in the same run."""

import argparse
import tempfile
from pathlib import Path

import tifffile

import bsds
import contenders
import modeseek
from speed import cpu_seconds
from watch import watched


def write_mosaic(path, side):
    blocks = bsds.mosaic_blocks(side, side, 512)
    tifffile.imwrite(
        path, blocks, shape=(side, side, 3), dtype="uint8", tile=(512, 512), compression="zstd", bigtiff=True
    )
    return path


def cpu_of_copies(path, count):
    (folder := path.with_name(f"{count} copies")).mkdir()
    for number in range(count):
        (folder / f"{number}.tif").symlink_to(path)
    usage = watched("run", folder, "-o", folder / "out.zarr", "--workers", 2)
    return usage.worker_cpu + usage.driver_cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", nargs="?", type=int, default=16384)
    side = parser.parse_args().side
    with tempfile.TemporaryDirectory() as scratch:
        store, small = Path(scratch, "out.zarr"), write_mosaic(Path(scratch, "small.tif"), 2048)
        alone = min(cpu_seconds(contenders.default_job(small, scratch)) for _ in range(2)) / 2048**2 * 1e6
        beside = cpu_of_copies(small, 10) - cpu_of_copies(small, 2)  # the difference leaves out start-up
        beside /= 8 * 2048**2 / 1e6
        usage = watched("run", write_mosaic(Path(scratch, "large.tif"), side), "-o", store, "--workers", 2)
        tiled = (usage.worker_cpu + usage.driver_cpu) / side**2 * 1e6
        print(modeseek.open(store)["large.tif"])
        print(f"{usage.seconds:.0f} s, with the workers {usage.worker_cpu / usage.seconds / 2:.0%} busy")
        print(f"largest worker {usage.worker_bytes / 1e9:.2f} GB, driver {usage.driver_bytes / 1e9:.2f} GB")
        print(f"CPU s/MP: tiled {tiled:.2f}; whole on the same two workers {beside:.2f} ({tiled / beside:.2f} times)")
        print(f"whole on an idle machine {alone:.2f} ({tiled / alone:.2f} times)", flush=True)
        readers = {"show": ["large.tif"], "report": [], "export": ["--format", "geojson", "--level", "objects"]}
        for command, arguments in readers.items():
            usage = watched(command, store, *arguments, "-o", Path(scratch, command))
            print(f"{command}: {usage.seconds:.0f} s, {usage.driver_bytes / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
