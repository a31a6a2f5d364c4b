import gc
import logging
import os
from pathlib import Path

import dask
import pytest
from distributed import Client

import modeseek
from clusters import Processes
from helpers import cli_here, write_images
from modeseek.flow.cluster.local import LocalWorkers

# With this set, each of the many processes that the tests start would compile all of modeseek's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A full collection walks the objects of every library that any test has loaded, so those are made rare.
gc.set_threshold(*gc.get_threshold()[:2], 1000)


def pytest_collection_modifyitems(items):
    """See `coverage` in the Makefile."""
    for item in items:
        if item.path.parent.name == "engine":
            item.add_marker(pytest.mark.no_cover)


@pytest.fixture
def caplog(caplog):
    """Only modeseek's own records. Libraries log at any time, from threads and finalizers that other tests left."""
    ours = logging.Filter("modeseek")
    caplog.handler.addFilter(ours)
    yield caplog
    caplog.handler.removeFilter(ours)


@pytest.fixture(scope="session")
def data():
    """Third-party images, which cannot be in the repository. Only CI must have them."""
    folder = os.environ.get("MODESEEK_TEST_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder).resolve()
    if os.environ.get("CI") == "true":
        pytest.fail(f"MODESEEK_TEST_DATA names no folder ({folder!r}), and CI must not skip. Point it at the data.")
    pytest.skip("MODESEEK_TEST_DATA names no folder")


@pytest.fixture(scope="session")
def client():
    """Two real worker processes, shared to spare each test their start."""
    workers = LocalWorkers()
    workers.scale(2)
    with Client(workers.cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client
    workers.close()


@pytest.fixture
def run(client, tmp_path, request):
    """Run into the test's own store, and return the summary and the collection. See `on_both_layouts`."""

    def run(inputs, overwrite=False, **settings):
        if getattr(request, "param", None) == "packed":
            settings["output"] = {"packed": True} | settings.get("output", {})
        summary = modeseek.run(inputs, tmp_path / "out.zarr", settings, client, overwrite=overwrite)
        return summary, modeseek.open(summary.store)

    return run


@pytest.fixture(scope="session")
def cli_on_cluster(client):
    """Like `cli_here`, for a command that works on Dask. It takes the shared workers."""
    tls = client.security.get_tls_config_for_role("client")
    credentials = {"ca-file": tls["ca_file"], "client.cert": tls["cert"], "client.key": tls["key"]}

    def cli_on_cluster(*arguments):
        with dask.config.set({f"distributed.comm.tls.{name}": value for name, value in credentials.items()}):
            return cli_here(*arguments, "--scheduler", client.scheduler.address)

    return cli_on_cluster


@pytest.fixture
def images(tmp_path):
    return write_images(tmp_path / "in", 3)


@pytest.fixture
def s3():
    """The `buckets.Storage` of an empty bucket, s3://lab."""
    from buckets import storage  # moto is slow to import

    with storage("lab") as started:
        yield started


@pytest.fixture
def processes(tmp_path):
    started = Processes(tmp_path)
    yield started
    started.stop()


@pytest.fixture(scope="session")
def undisturbed(client, tmp_path_factory):
    """Enough images that a run can be caught in the middle, and their store."""
    folder = tmp_path_factory.mktemp("undisturbed")
    images = write_images(folder / "in", 24, (150, 200))
    return images, modeseek.run(images, folder / "out.zarr", client=client).store
