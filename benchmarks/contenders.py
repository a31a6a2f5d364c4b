"""What the speed benchmark runs. Each takes an image's path, and gives the work to time."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import imagecodecs


def opencv(path, scratch):
    import cv2

    cv2.setNumThreads(1)
    return partial(cv2.pyrMeanShiftFiltering, imagecodecs.imread(path), 7, 22, maxLevel=0)


def segment(path, scratch, **settings):
    import modeseek

    return partial(modeseek.segment, imagecodecs.imread(path), settings, threads=1)


def felzenszwalb(path, scratch):
    from skimage import segmentation

    return partial(segmentation.felzenszwalb, imagecodecs.imread(path), 300, 0.8, 20)


def quickshift(path, scratch):
    from skimage import segmentation

    return partial(segmentation.quickshift, imagecodecs.imread(path), kernel_size=3.5)


def mumford_shah(path, scratch):
    import higra

    higra.set_num_threads(1)

    def work(image):
        grid = higra.get_4_adjacency_graph(image.shape[:2])
        basins = higra.labelisation_watershed(grid, higra.weight_graph(grid, image, higra.WeightFunction.L2))
        graph = higra.make_region_adjacency_graph_from_labelisation(grid, basins)
        sums, squares = (higra.rag_accumulate_on_vertices(graph, higra.Accumulators.sum, v) for v in (image, image**2))
        higra.binary_partition_tree_MumfordShah_energy(graph, sums, squared_vertex_values=squares)

    return partial(work, imagecodecs.imread(path) / 255)


def orfeo(path, scratch):
    options = [
        "-spatialr",
        "7",
        "-ranger",
        "22",
        "-minsize",
        "20",
        "-mode",
        "raster",
        "-mode.raster.out",
        "labels.tif",
        "uint32",
    ]
    command = ["otbcli_LargeScaleMeanShift", "-in", Path(path).resolve(), *options]
    return partial(subprocess.run, command, cwd=scratch, check=True, capture_output=True)


BASELINE = "OpenCV pyrMeanShiftFiltering(7, 22), filter only"
OURS = {
    "modeseek, pre and refined": partial(segment, levels=["pre", "refined"]),
    "modeseek, patches and objects": partial(segment, levels=["patches", "objects"]),
    "modeseek, the nine default levels": segment,
}
PEERS = {
    "scikit-image felzenszwalb": felzenszwalb,
    "scikit-image quickshift": quickshift,
    "Higra Mumford-Shah tree": mumford_shah,
}
if shutil.which("otbcli_LargeScaleMeanShift"):
    PEERS["Orfeo ToolBox LargeScaleMeanShift"] = orfeo
ALL = {BASELINE: opencv} | OURS | PEERS
