"""Small labelled pictures, and models that are learned from them in a moment."""

import json

import numpy as np
import tifffile

from modeseek import Config, Progress
from modeseek.config.levels import Kind
from modeseek.config.model import decode, model_of
from modeseek.learning.classes import ClassEffort
from modeseek.learning.examples import input_files, pair_with_truths
from modeseek.learning.instances import TuningEffort
from modeseek.learning.steps import Lesson, learn_from

EFFORTS = {
    "instances": TuningEffort(trial_steps=3, final_steps=3, trial_scenes=2, final_scenes=4),
    "classes": ClassEffort(rows=20_000, networks=1),
}
CLASS_NUMBERS = (3, 700, 65535)


def discs(seed, shape=(72, 96), radius=7):
    """Bright discs on a noisy ground, and their labels. None touches another, or the edge."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(shape)
    truth = np.zeros(shape, np.uint16)
    step = round(3.4 * radius)
    for label, (row, column) in enumerate(np.ndindex(shape[0] // step, shape[1] // step), start=1):
        centre = (np.array([row, column]) + 0.5) * step + rng.uniform(-0.25, 0.25, 2) * radius
        truth[np.hypot(y - centre[0], x - centre[1]) < radius * rng.uniform(0.8, 1.15)] = label
    return (200 + 900 * (truth > 0) + rng.normal(0, 25, shape)).astype(np.uint16), truth


def fields(seed, shape=(48, 72)):
    """Squares in two bands (c, y, x), and their classes. The darkest squares are background."""
    rng = np.random.default_rng(seed)
    grid = (shape[0] // 12, shape[1] // 12)
    kind = np.kron(rng.permutation(grid[0] * grid[1]).reshape(grid) % 4, np.ones((12, 12), int))
    bands = np.array([[200, 1500, 300, 1500], [200, 300, 1500, 1500]])[:, kind] + rng.normal(0, 15, (2, *shape))
    return bands.astype(np.uint16), np.array([0, *CLASS_NUMBERS], np.uint16)[kind]


def write(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    axes = "CYX" if values.ndim == 3 else "YX"
    tifffile.imwrite(path, values, photometric="minisblack", metadata={"axes": axes}, tile=(256, 256))
    return path


def write_examples(folder, examples):
    for number, (image, truth) in enumerate(examples):
        write(folder / f"images/{number}.tif", image)
        write(folder / f"truth/{number}.tif", truth)
    return folder


def write_drawing(path, truth, names):
    """Write the squares of `fields` as QuPath would export them."""
    features = []
    for row, column in np.argwhere(truth[::12, ::12]).tolist():
        ring = [[12 * (column + x), 12 * (row + y)] for x, y in [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]]
        properties = {"classification": {"name": names[truth[12 * row, 12 * column]]}}
        geometry = {"type": "Polygon", "coordinates": [ring]}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def changed(model, **changes):
    return model_of(decode(bytes(model)).contents.model_copy(update=changes))


def in_this_process(stage, function, items, *args):
    """Stands for the workers of a cluster."""
    return [function(item, *args) for item in items]


def pairs_in(folder, config=None):
    truth, settings = (folder / "truth").as_posix(), (config or Config()).input
    return pair_with_truths(input_files(folder, truth, settings), truth, settings, in_this_process)


def learned(folder, task, zero=None, **settings):
    lesson = Lesson(Kind(task), zero, EFFORTS[task])
    config = Config(**settings)
    return learn_from(
        pairs_in(folder, config if config.input.volumes else None), lesson, config, in_this_process, Progress()
    )
