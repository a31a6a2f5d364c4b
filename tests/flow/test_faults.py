"""After each fault, the same command gives the arrays of an undisturbed run and redoes no committed image."""

import random
import signal
import subprocess
import time
from collections import Counter

import psutil
import pytest

import modeseek
from clusters import after_mounting, is_gone, markers, needs_mounts, until
from helpers import COMMAND, assert_same_results, assert_same_stores, cli_here, write_images
from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job
from modeseek.flow.planning import survey
from modeseek.sources.discovery import find_images
from modeseek.store.header import Header
from modeseek.store.root import Store

PACKED = ("--set", "output.packed=true")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.zarr"


def wait_for_a_random_moment(store, seed):
    rng, before = random.Random(seed), len(markers(store))
    target = before + rng.randint(1, 4)
    until(lambda: len(markers(store)) >= target)
    time.sleep(rng.uniform(0, 0.05))


def assert_finishes(command, undisturbed, store, *options, n_asked=24):
    committed = markers(store)
    assert 0 < len(committed) < 24
    statuses = Counter(modeseek.open(store).metrics.status.values)
    assert statuses == Counter(done=len(committed), missing=n_asked - len(committed))
    assert command("run", undisturbed[0], "-o", store, *options).returncode == 0
    assert committed.items() <= markers(store).items()
    assert_same_stores(store, undisturbed[1])
    assert not list(store.rglob("*.partial"))
    assert "interrupted" not in cli_here("info", store).stdout


@pytest.mark.parametrize(
    ("sent", "code", "options"), [(signal.SIGKILL, -9, ()), (signal.SIGINT, 130, ()), (signal.SIGKILL, -9, PACKED)]
)
def test_the_driver_is_stopped(processes, cli_on_cluster, undisturbed, store, sent, code, options):
    for seed, workers in enumerate([2, 1]):
        driver = processes.run(undisturbed[0], "-o", store, "--workers", workers, *options)
        wait_for_a_random_moment(store, seed)
        children = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(sent)
        assert "Traceback" not in driver.communicate(timeout=60)[1] and driver.returncode == code
        assert children and until(lambda children=children: all(map(is_gone, children)), 30)
    assert "interrupted" in cli_here("info", store).stdout
    assert_finishes(cli_on_cluster, undisturbed, store, *options)


def test_workers_are_killed_and_nothing_listens_beyond_loopback(processes, undisturbed, store):
    driver = processes.run(undisturbed[0], "-o", store, "--workers", 2)
    for seed in range(2):
        wait_for_a_random_moment(store, seed)
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children()]
        alive = [process for process in family if not is_gone(process)]
        assert {c.laddr.ip for process in alive for c in process.net_connections() if c.status == "LISTEN"} == {
            "127.0.0.1"
        }
        alive[1].kill()
    assert "24 done" in driver.communicate(timeout=200)[0]
    assert_same_stores(store, undisturbed[1])


def test_the_scheduler_is_killed(processes, undisturbed, store):
    scheduler, worker = processes.scheduler(), processes.worker("a")
    driver = processes.run(undisturbed[0], "-o", store, "--scheduler", processes.address)
    wait_for_a_random_moment(store, 0)
    scheduler.kill()
    errors = driver.communicate(timeout=100)[1]
    assert driver.returncode == 3 and "scheduler was lost" in errors and "Traceback" not in errors
    worker.kill()
    processes.scheduler(), processes.worker("b")
    assert_finishes(cli_here, undisturbed, store, "--scheduler", processes.scheduler_file)


def test_an_image_that_kills_its_worker_fails_alone(processes, cli_on_cluster, tmp_path, store):
    (tmp_path / "crash.py").write_text("""
import os
from modeseek.sources.image_file import ImageFile
def crashing(file, *args, read=ImageFile.read):
    return os._exit(1) if "03.png" in file.location else read(file, *args)
ImageFile.read = crashing
""")
    environment = {"DASK_DISTRIBUTED__WORKER__PRELOAD": f"['{tmp_path}/crash.py']"}
    images = write_images(tmp_path / "in", 48)  # so many that three share a task
    output = processes.run(images, "-o", store, "--workers", 2, env=environment).communicate(timeout=200)[0]
    assert "47 done" in output and "03.png: its worker died" in output
    assert "1 done, 47 skipped" in cli_on_cluster("run", tmp_path / "in", "-o", store).stdout


@needs_mounts
def test_the_disk_fills(cli_on_cluster, undisturbed, tmp_path, store):
    (disk := tmp_path / "disk").mkdir()
    script = f'"$@"; code=$?; cp -a {disk}/out.zarr {store}; exit $code'
    command = [*after_mounting(f"mount -t tmpfs -o size=1m none {disk}"), "sh", "-c", script, "sh", *COMMAND]
    done = subprocess.run([*command, "run", undisturbed[0], "-o", disk / "out.zarr"], capture_output=True, text=True)
    assert done.returncode == 3 and "No space left" in done.stderr and "Traceback" not in done.stderr
    assert_finishes(cli_on_cluster, undisturbed, store)


@needs_mounts
def test_the_store_is_read_only(cli_on_cluster, undisturbed, store, client):
    modeseek.run(undisturbed[0], store, client=client, sample=2)
    command = [*after_mounting(f"mount --bind -o ro {store} {store}"), *COMMAND, "run", undisturbed[0], "-o", store]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "Read-only" in done.stderr and "Traceback" not in done.stderr
    assert_finishes(cli_on_cluster, undisturbed, store, n_asked=2)


@pytest.mark.parametrize("packed", [False, True])
def test_one_task_runs_twice_at_once(client, undisturbed, store, packed):
    config = modeseek.Config(output={"packed": packed})
    planned = Store(str(store), Header.new(config, {}))
    planned.write_header()
    job = Job(config, planned)
    requests = [survey.FileToSurvey(file, []) for file in find_images([undisturbed[0]]).files[:6]]
    for entry in survey.survey_files(requests, job):
        assert list(client.run(tasks.segment_image, entry.images[0], job).values()) == [None, None]
        assert not planned.damage(entry.file.id)
        assert_same_results(*(modeseek.open(each)[entry.file.id] for each in (store, undisturbed[1])))


def test_two_runs_write_one_store_while_a_reader_sees_whole_images(processes, undisturbed, store):
    drivers = [processes.run(undisturbed[0], "-o", store, "--workers", 1) for _ in range(2)]
    expected, seen = modeseek.open(undisturbed[1]), set()
    until(lambda: markers(store))
    assert "Another run" in str(
        pytest.raises(modeseek.StoreError, modeseek.run, undisturbed[0], store, overwrite=True).value
    )
    while any(driver.poll() is None for driver in drivers):
        collection = modeseek.open(store)
        seen.add(len(collection))
        statuses = Counter(collection.metrics.status.values)
        assert statuses.keys() <= {"done", "missing"} and statuses["done"] == len(collection)
        assert_same_results(collection[max(collection)], expected[max(collection)])
    assert [driver.returncode for driver in drivers] == [0, 0] and len(seen) > 1
    assert_same_stores(store, undisturbed[1])


def test_submit_reports_progress_and_can_be_cancelled(cli_on_cluster, undisturbed, store):
    run = modeseek.submit(undisturbed[0], store, {"cluster": {"workers": 1}})
    until(lambda: run.progress.done)
    assert not run.done() and (run.progress.stage, run.progress.total) == ("segmenting", 24)
    run.cancel()
    with pytest.raises(modeseek.RunStopped, match="cancelled"):
        run.result()
    assert_finishes(cli_on_cluster, undisturbed, store)
