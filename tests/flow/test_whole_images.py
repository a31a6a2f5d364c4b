"""Small images share tasks."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import KilledWorker

from helpers import write_images
from modeseek.config import Config
from modeseek.core.locations import locate
from modeseek.engine.methods import methods_for
from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import Cause, GivenUp
from modeseek.flow.planning.survey import FileToSurvey, Image, survey_files
from modeseek.flow.progress import Progress
from modeseek.flow.whole_images import batches_by_load
from modeseek.sources.patterns import InputFile
from modeseek.store.header import Header
from modeseek.store.marker import Origin
from modeseek.store.root import Store


def images_of(sides):
    return [Image(str(n), "", "", {}, (3, side, side), Origin(path="")) for n, side in enumerate(sides)]


def test_batches_keep_the_order_and_hold_a_megapixel_at_most():
    images = images_of(np.random.default_rng(0).choice([1, 64, 400, 2000], 500, p=[0.4, 0.4, 0.15, 0.05]))
    batches = list(batches_by_load(images, n_threads=2))
    assert [image for batch in batches for image in batch] == images
    assert len(batches) < 100
    for batch in batches:
        assert len(batch) == 1 or sum(image.shape[1] * image.shape[2] for image in batch) <= 2**20


@pytest.mark.parametrize(
    ("count", "n_threads", "largest"), [(0, 2, 0), (10, 2, 1), (160, 2, 10), (160, 50, 1), (9999, 2, 51)]
)
def test_batches_are_small_enough_to_share_out(count, n_threads, largest):
    assert max(map(len, batches_by_load(images_of([64] * count), n_threads)), default=0) == largest


def test_an_image_that_fails_leaves_the_others_of_its_task_alone(run, tmp_path):
    images = write_images(tmp_path / "in", 48)
    whole = (images / "04.png").read_bytes()
    (images / "04.png").write_bytes(whole[: len(whole) // 2])  # its header passes the survey
    summary, collection = run(images, levels=["pre"])
    assert (summary.done, list(summary.failed), len(collection)) == (47, ["in/04.png"], 47)


@pytest.fixture
def surveyed(tmp_path):
    """Five images of 24 x 30, and a job with which this process can do their tasks."""
    config = Config()
    store = Store(locate(tmp_path / "out.zarr"), Header.new(config, methods_for(config)))
    store.write_header()
    job = Job(config, store)
    files = [InputFile(path.name, locate(path), {}) for path in sorted(write_images(tmp_path / "in", 5).iterdir())]
    return [entry.images[0] for entry in survey_files([FileToSurvey(file, []) for file in files], job)], job


def test_images_that_share_a_task_get_their_own_results_and_seconds(surveyed, monkeypatch):
    images, job = surveyed
    # On this clock, whatever lies between two readings takes a second.
    monkeypatch.setattr(tasks, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    assert tasks.segment_images(images, job) == [None] * 5
    for image in images:
        assert tasks.segment_image(image._replace(id="alone-" + image.id), job) is None
        together, alone = job.store.marker(image.id), job.store.marker("alone-" + image.id)
        assert (together.checksums, together.seconds) == (alone.checksums, alone.seconds)


def test_only_an_item_that_was_alone_is_given_up_as_too_long():
    too_long = GivenUp("task", None, 0)
    too_long.cause = Cause.TOO_LONG
    tried = []

    class StandIn(Pool):
        def _stream(self, function, items, args, data):
            for batch in items:
                tried.append(batch)
                yield batch, too_long if len(batch) > 1 or batch == ["slow"] else function(batch)

    results = dict(StandIn(None, Progress(), awaited="").map_batches(list, [["a", "b"], ["slow"]]))
    assert isinstance(results.pop("slow"), KilledWorker)
    assert results == {"a": "a", "b": "b"}
    assert tried == [["a", "b"], ["slow"], ["a"], ["b"]]
