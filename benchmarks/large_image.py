"""A large RGB mosaic of photographs on two workers, beside 2048 x 2048 crops of it done whole in the same run."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile

import bsds
import modeseek
from modeseek.sources.image_file import ImageFile
from watch import watched

OPTIONS = {"tile": (512, 512), "compression": "zstd"}


def write_mosaic(path, side):
    blocks = bsds.mosaic_blocks(side, side, 512)
    tifffile.imwrite(path, blocks, shape=(side, side, 3), dtype="uint8", bigtiff=True, **OPTIONS)
    return path


def cpu_of_crops(path, corners):
    """Of 2048 x 2048 images from the mosaic itself, so that both sides segment the same kind of content."""
    (folder := path.with_name(f"{len(corners)} crops")).mkdir()
    with ImageFile(str(path), modeseek.Config().input) as file:
        for top, left in corners:
            values = file.read("", np.s_[top : top + 2048, left : left + 2048]).values
            tifffile.imwrite(folder / f"{top}-{left}.tif", np.moveaxis(values, 0, 2), **OPTIONS)
    usage = watched("run", folder, "-o", folder / "out.zarr", "--workers", 2)
    return usage.worker_cpu + usage.driver_cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", nargs="?", type=int, default=16384)
    side = parser.parse_args().side
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "out.zarr")
        large = write_mosaic(Path(scratch, "large.tif"), side)
        corners = np.random.default_rng(0).integers(0, side - 2048, (18, 2)).tolist()
        whole = cpu_of_crops(large, corners) - cpu_of_crops(large, corners[:2])  # the difference leaves out start-up
        whole /= 16 * 2048**2 / 1e6
        usage = watched("run", large, "-o", store, "--workers", 2)
        tiled = (usage.worker_cpu + usage.driver_cpu) / side**2 * 1e6
        print(modeseek.open(store)["large.tif"])
        print(f"{usage.seconds:.0f} s, with the workers {usage.worker_cpu / usage.seconds / 2:.0%} busy")
        print(f"largest worker {usage.worker_bytes / 1e9:.2f} GB, driver {usage.driver_bytes / 1e9:.2f} GB")
        print(f"CPU s/MP: tiled {tiled:.2f}, whole {whole:.2f} ({tiled / whole:.2f} times)", flush=True)
        readers = {"show": ["large.tif"], "report": [], "export": ["--format", "geojson", "--level", "objects"]}
        for command, arguments in readers.items():
            usage = watched(command, store, *arguments, "-o", Path(scratch, command))
            print(f"{command}: {usage.seconds:.0f} s, {usage.driver_bytes / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
