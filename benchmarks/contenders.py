"""What the speed benchmark runs. Each takes an image's path, and gives the work to time."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import imagecodecs


def opencv(path, scratch):
    import cv2

    cv2.setNumThreads(1)
    return partial(cv2.pyrMeanShiftFiltering, imagecodecs.imread(path), 7, 22, maxLevel=0)


def filter_alone(path, scratch):
    import numpy as np

    from modeseek.engine.filter.mean_shift import mean_shift_filter
    from modeseek.engine.values.color import from_rgb

    lab = from_rgb(np.ascontiguousarray(np.moveaxis(imagecodecs.imread(path), 2, 0)) / np.float32(255), "lab")
    return partial(
        mean_shift_filter,
        lambda box: lab[:, *box.window],
        np.ones(lab.shape[1:], bool),
        spatial_bandwidth=5,
        range_bandwidth=0.1,
        stop=0.01,
    )


def segment(path, scratch, levels):
    import modeseek

    return partial(modeseek.segment, imagecodecs.imread(path), modeseek.Config(levels=levels))


def default_job(path, scratch):
    """All that the workers do for one image: header and digest, reading, segmenting, storing and metrics."""
    from modeseek import Config
    from modeseek.flow import reduction, survey, tasks
    from modeseek.flow.cluster.checks import Job
    from modeseek.sources.discovery import InputFile
    from modeseek.store.header import Header
    from modeseek.store.root import Store

    store = Store(tempfile.mkdtemp(dir=scratch), Header.new(Config(), {}))
    store.write_header()

    def work(job):
        (found,) = survey.survey_files([survey.Request(InputFile("image", str(path), {}), [])], job)
        assert tasks.segment_image(found.images[0], job) is None
        reduction.metric_rows(["image"], job)

    return partial(work, Job(Config(), store))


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
    "modeseek, filter only": filter_alone,
    "modeseek, pre and refined": partial(segment, levels=["pre", "refined"]),
    "modeseek, pre, refined and the merge tree": partial(segment, levels=["pre", "refined", "objects"]),
    "modeseek, the default job": default_job,
}
PEERS = {
    "scikit-image felzenszwalb": felzenszwalb,
    "scikit-image quickshift": quickshift,
    "Higra Mumford-Shah tree": mumford_shah,
}
if shutil.which("otbcli_LargeScaleMeanShift"):
    PEERS["Orfeo ToolBox LargeScaleMeanShift"] = orfeo
ALL = {BASELINE: opencv} | OURS | PEERS
