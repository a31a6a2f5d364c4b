"""Time the napari plug-in: a cut of 4 MP, the opening of a slide, and the list of 100,000 images.

    xvfb-run -a -s "-screen 0 1400x860x24" python benchmarks/viewer.py FOLDER

The images and their stores are made in FOLDER, once. The slide is a tiled pyramid TIFF of 16,384 pixels a side with
the level `objects`. To spare the time of segmenting it, it has data only in a square of 2,048 pixels in its middle.
Each time is by the clock, with the CPU time of the process in brackets.
"""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import tifffile
from PIL import Image

import modeseek

SIDE = 2048
SLIDE_SIDE = 16_384
TILE = 512


def photograph():
    """A mosaic of a bundled sample, (SIDE, SIDE, 3). No value is 0, which is the slide's no-data."""
    coffee = np.asarray(Image.open(Path(modeseek.__file__).parent / "samples/coffee.png"))
    return np.tile(coffee, (6, 4, 1))[:SIDE, :SIDE].clip(1)


def write_slide(path):
    middle = photograph()
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in range(5):
            side = SLIDE_SIDE >> level
            part = middle[:: 2**level, :: 2**level]
            values = np.zeros((side, side, 3), np.uint8)
            values[side // 2 :, side // 2 :][: len(part), : len(part)] = part
            place = {"subfiletype": 1} if level else {"subifds": 4}
            file.write(values, tile=(TILE, TILE), photometric="rgb", compression="zstd", **place)


def make(folder):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "slide.tif").exists():
        tifffile.imwrite(folder / "photo.tif", photograph())
        write_slide(folder / "slide.tif")
    settings = {"levels": ["objects"], "input": {"nodata": 0}, "cluster": {"workers": 1}}
    for name in ("photo", "slide"):
        modeseek.run(folder / f"{name}.tif", folder / f"{name}.zarr", settings)


@contextmanager
def timed(times):
    start = np.array([time.perf_counter(), time.process_time()])
    yield
    times.append(np.array([time.perf_counter(), time.process_time()]) - start)


def tell(what, times):
    clock, cpu = np.median(times, axis=0)
    longest = f"; the longest of {len(times)} was {np.max(times, axis=0)[0]:.3f} s" if len(times) > 1 else ""
    print(f"{what}: {clock:.3f} s ({cpu:.3f}){longest}", flush=True)


def measure(folder):
    import napari
    from qtpy.QtWidgets import QApplication

    def draw():
        """Have the canvas painted, and wait until that is done."""
        QApplication.processEvents()
        viewer.window._qt_viewer.canvas.native.context().functions().glFinish()

    def once(what, action):
        with timed(times := []):
            action()
            draw()
        tell(what, times)

    with timed(times := []):
        viewer = napari.Viewer()
        viewer.window.set_geometry(0, 0, 1400, 860)
        draw()
    tell("an empty napari window", times)
    print(f"its memory: {psutil.Process().memory_info().rss / 1e6:.0f} MB")

    once("opening the slide", lambda: viewer.open(folder / "slide.zarr", plugin="modeseek"))
    print(f"peak memory: {peak_bytes() / 1e6:.0f} MB")
    camera = viewer.scene.camera
    close_view = {"center": (0, 9000, 9000), "zoom": 1}
    once("going to full resolution", lambda: (camera.update(close_view), draw()))
    print(f"peak memory: {peak_bytes() / 1e6:.0f} MB")

    viewer.open(folder / "photo.zarr", plugin="modeseek")
    cutting = viewer.window.dock_widgets["modeseek"].cutting
    once("the first cut of 4 MP", lambda: cutting.slider.setValue(1))
    print(cutting.note.text())
    cutting.slider.setSliderDown(True)
    for measure in range(2):
        cutting.measure.setCurrentIndex(measure)
        times = []
        for stop in range(25, 1000, 50):
            with timed(times):
                cutting.slider.setValue(stop)
                draw()
        tell(f"a cut {cutting.measure.currentText()}", times)
    viewer.close()


def measure_list(folder):
    from modeseek.view.interactive.listing import Listing

    one = modeseek.open(folder / "photo.zarr").metrics
    many = one.isel(image=np.zeros(100_000, int)).assign_coords(image=[f"{number}.tif" for number in range(100_000)])
    many["U"].values = np.random.default_rng(0).random(many["U"].shape)
    with timed(times := []):
        listing = Listing(SimpleNamespace(metrics=many), "objects")
        listing.sort("U", descending=True)
        listing.row_of("99999.tif")
    tell("listing and sorting 100,000 rows", times)


def peak_bytes():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    os.environ["MODESEEK_PAINTED"] = str(folder / "painted")
    if sys.argv[2:] == ["make"]:
        make(folder)
    else:
        subprocess.run([sys.executable, __file__, folder, "make"], check=True)  # its memory must not count
        measure(folder)
        measure_list(folder)
