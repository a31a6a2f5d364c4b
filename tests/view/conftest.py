from functools import partial

import numpy as np
import pytest
import tifffile

import modeseek
from modeseek.learning import steps
from modeseek.view.interactive import painting, pyramids
from teaching import EFFORTS, discs, in_this_process, write
from truths import BALLS

AWKWARD = "<b>it's $(x) & co"


@pytest.fixture(autouse=True)
def painted(tmp_path, monkeypatch):
    """Where strokes are kept, in place of the user's own folder."""
    monkeypatch.setenv("MODESEEK_PAINTED", str(tmp_path / "painted"))
    return tmp_path / "painted"


@pytest.fixture
def quick_learning(monkeypatch, client):
    """With a small effort, and no cluster to start."""
    learn_from = steps.learn_from

    def quickly(pairs, lesson, config, workers, progress):
        return learn_from(pairs, lesson._replace(effort=EFFORTS[lesson.task]), config, in_this_process, progress)

    monkeypatch.setattr(steps, "learn_from", quickly)
    monkeypatch.setattr(modeseek, "learn", partial(modeseek.learn, client=client))


@pytest.fixture
def small_slides(monkeypatch):
    """An image of some hundred pixels is then treated as a slide is."""
    for name, value in {"_MOST_PLAIN_SIDE": 32, "_OVERVIEW_SIDE": 16, "_MOST_OVERVIEW_PIXELS": 1000}.items():
        monkeypatch.setattr(pyramids, name, value)
    for name, value in {"_SQUARE": 20, "_MOST_WHOLE_SIDE": 50, "_CANVAS_SIDE": 30}.items():
        monkeypatch.setattr(painting, name, value)


@pytest.fixture(scope="session")
def wells(tmp_path_factory, client):
    """Three images of discs, one of them with an awkward name, and a file that fails."""
    folder = tmp_path_factory.mktemp("wells")
    for seed, name in enumerate(["a2", "a10", f"b {AWKWARD}"]):
        write(folder / f"in/{name}.tif", discs(seed)[0])
    (folder / "in/a3.tif").write_bytes(b"II*\0 cut short")
    return modeseek.open(
        modeseek.run(folder / "in", folder / "wells.zarr", {"levels": ["objects", "stable"]}, client).store
    )


@pytest.fixture(scope="session")
def movie(tmp_path_factory, client):
    """A packed store of a stack (t, z, c, y, x) with named channels and a pixel size, and its values."""
    folder = tmp_path_factory.mktemp("movie")
    values = np.array([discs(seed, (48, 50))[0] for seed in range(12)]).reshape(2, 3, 2, 48, 50)
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["<i>GFP", "DAPI"]}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}
    tifffile.imwrite(folder / "movie.ome.tif", values, metadata=metadata)
    settings = {"levels": ["objects"], "output": {"packed": True}}
    return modeseek.open(modeseek.run(folder / "movie.ome.tif", folder / "movie.zarr", settings, client).store), values


@pytest.fixture(scope="session")
def balls(tmp_path_factory, client):
    """A store of a volume whose given labels are the level balls, and its values."""
    folder = tmp_path_factory.mktemp("balls")
    values = (200 + 900 * (BALLS > 0) + np.random.default_rng(0).normal(0, 25, BALLS.shape)).astype(np.uint16)
    tifffile.imwrite(folder / "a.tif", values)
    tifffile.imwrite(folder / "a_masks.tif", BALLS)
    settings = {
        "input": {"volumes": True, "spacing": [1, 0.5, 0.5]},
        "levels": ["modes"],
        "objects": {"balls": {"labels": str(folder / "a_masks.tif")}},
    }
    return modeseek.open(modeseek.run(folder / "a.tif", folder / "balls.zarr", settings, client).store), values
