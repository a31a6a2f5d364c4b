"""Batch clusters with several cores a job, on a stand-in SLURM. `ci/slurm.sh` tries a real one."""

import os
import re
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import dask
import PIL.Image
import psutil
import pytest
from distributed import Client, KilledWorker, Security

import modeseek
from clusters import assert_closed_to_strangers, markers, until
from helpers import ROOT, assert_same_stores
from modeseek.config import ClusterSettings, Config
from modeseek.flow import failures
from modeseek.flow.cluster import batch, scheduler
from modeseek.flow.cluster.batch import BatchJob, Stay
from modeseek.flow.cluster.batch_system import BatchSystem
from modeseek.flow.cluster.pool import connect
from modeseek.flow.failures import Cause
from modeseek.flow.planning.room import require_memory
from modeseek.flow.planning.survey import Image
from modeseek.flow.progress import Progress
from stand_in_slurm import StandInSlurm, act, attempts

SLURM = {"kind": "slurm", "interface": "lo", "cores": 2, "workers": 2}


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "my home"
    folder.mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")))
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def slurm(tmp_path, home, monkeypatch):
    """Every test that uses it must also leave no job and no credentials behind."""
    slurm = StandInSlurm(tmp_path / "slurm")
    monkeypatch.setenv("PATH", str(slurm.folder), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.setattr(batch, "POLL_SECONDS", 0.5)
    yield slurm
    left = slurm.queue()
    for job in slurm.submitted():
        slurm.kill(job)
    assert left == []
    assert list(home.glob(".modeseek*")) == []


def pool_of(**settings):
    return connect(ClusterSettings(**SLURM | settings), None, Progress(), 1)


@contextmanager
def acting(pool, roles, folder):
    """Run the tasks in the background. Gives a function that waits for their results."""
    with ThreadPoolExecutor() as executor:
        results = executor.submit(lambda: dict(pool.map(act, roles, folder)))
        try:
            yield lambda: results.result(timeout=240)
        finally:
            pool.progress.cancelled.set()


def test_new_jobs_take_over_and_only_a_task_longer_than_a_job_fails(slurm, tmp_path):
    with pool_of(walltime="00:00:08") as pool, acting(pool, ["wait", "a", "b", "c"], tmp_path) as results:
        outcomes = results()
    advice = failures.why_killed(outcomes.pop("wait"), pool.batch.settings)
    assert "longer than a job lasts (cluster.walltime = 00:00:08)" in advice
    assert outcomes == {"a": "a", "b": "b", "c": "c"}
    assert len(set(attempts("wait", tmp_path))) >= 2


def test_a_task_is_not_blamed_for_jobs_that_are_ended_from_outside(slurm, tmp_path):
    with pool_of() as pool, acting(pool, ["wait"], tmp_path) as results:
        # As many deaths as fail a task that crashes: two among others, and two alone.
        for count in range(1, 5):
            until(lambda count=count: len(attempts("wait", tmp_path)) == count)
            job = attempts("wait", tmp_path)[-1]
            if count % 2:
                slurm.kill(job)
            else:
                subprocess.run(["scancel", str(job)], check=True)
        (tmp_path / "go").touch()
        assert results() == {"wait": "wait"}


def test_a_task_that_kills_its_worker_fails_alone(slurm, tmp_path):
    with pool_of() as pool, acting(pool, ["a", "crash", "b", "c"], tmp_path) as results:
        outcomes = results()
    assert "raise cluster.memory" in failures.why_killed(outcomes.pop("crash"), pool.batch.settings)
    assert outcomes == {"a": "a", "b": "b", "c": "c"}


def test_a_job_that_loses_a_worker_for_good_gets_help(slurm, tmp_path, monkeypatch):
    with pool_of() as pool, acting(pool, ["wait-1", "wait-2"], tmp_path) as results:
        until(lambda: attempts("wait-1", tmp_path) and attempts("wait-2", tmp_path))
        [first_job] = slurm.submitted()
        monkeypatch.setattr(batch, "RESTART_SECONDS", 1)
        pool.client.retire_workers(list(pool.client.nthreads())[:1], close_workers=True)
        until(lambda: len(slurm.submitted()) > 1)
        assert first_job in slurm.queue()
        (tmp_path / "go").touch()
        assert results() == {"wait-1": "wait-1", "wait-2": "wait-2"}


def test_idle_jobs_are_cancelled_but_not_the_one_with_a_long_task(slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "SPARE_SECONDS", 0.5)
    (short := tmp_path / "short").mkdir()
    with pool_of(workers=4) as pool:
        long_task = pool.submit(act, "wait", tmp_path)
        until(lambda: attempts("wait", tmp_path))
        others = [pool.submit(act, f"wait-{number}", short) for number in range(3)]
        until(lambda: len(pool.client.nthreads()) == 4)
        (short / "go").touch()
        for future in others:
            pool.result(future)
        until(lambda: len(slurm.queue()) == 1)
        (tmp_path / "go").touch()
        assert pool.result(long_task) == "wait"
        assert attempts("wait", tmp_path) == slurm.queue()


def test_the_credentials_are_the_users_alone(slurm, home):
    with pool_of() as pool:
        until(lambda: len(pool.client.nthreads()) == 2)
        assert_closed_to_strangers(pool.client)
        [folder] = home.glob(".modeseek*")
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
        [script] = slurm.scripts()
        assert str(folder / "key.pem") in script and "PRIVATE KEY" not in script


@pytest.fixture
def own_files(tmp_path):
    security = Security.temporary()
    (tmp_path / "cert.pem").write_text(security.tls_client_cert)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    return str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")


@pytest.mark.parametrize("source", ["modeseek", "dask"])
def test_the_users_own_certificates_are_used(slurm, home, own_files, source):
    cert, key = own_files
    settings = {}
    dask_tls = {}
    if source == "modeseek":
        settings = {"tls_ca_file": cert, "tls_cert": cert, "tls_key": key}
    else:
        dask_tls = {"distributed.comm.tls.ca-file": cert}
        for role in ("client", "scheduler", "worker"):
            dask_tls |= {f"distributed.comm.tls.{role}.cert": cert, f"distributed.comm.tls.{role}.key": key}
    mine = Security(tls_ca_file=cert, tls_client_cert=cert, tls_client_key=key)
    with dask.config.set(dask_tls), pool_of(**settings) as pool:
        with Client(pool.client.scheduler.address, security=mine, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=120)
        assert list(home.glob(".modeseek*")) == []


def test_wrong_tls_settings_are_named(own_files):
    cert, key = own_files
    for settings, message in [
        ({"tls_ca_file": cert}, "no certificate or no authority"),
        ({"tls_ca_file": cert, "tls_cert": cert}, "cannot be used"),
        ({"tls_ca_file": "nowhere.pem", "tls_cert": cert, "tls_key": key}, "nowhere.pem does not exist"),
    ]:
        with pytest.raises(modeseek.SettingsError, match=message):
            scheduler.batch_security(ClusterSettings(**SLURM, **settings))


def test_a_run_is_stopped_in_each_way_and_then_finished(slurm, processes, undisturbed, tmp_path):
    images, expected = undisturbed
    store = tmp_path / "out.zarr"
    options = [f"--set=cluster.{name}={value}" for name, value in SLURM.items()]
    driver = processes.run(images, "-o", store, *options)
    until(lambda: markers(store))
    job = psutil.Process(slurm.queue()[0]).children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)  # as the terminal does
    errors = driver.communicate(timeout=120)[1]
    assert driver.returncode == 130 and "Traceback" not in errors
    assert slurm.queue() == [] and len(job) > 2

    waiting = "--set=cluster.prologue=['sleep 600']"
    driver = processes.run(images, "-o", store, *options, waiting)
    until(slurm.queue)
    driver.terminate()
    assert driver.wait(timeout=120) == 130 and slurm.queue() == []

    run = modeseek.submit(images, store, {"cluster": SLURM | {"prologue": ["sleep 600"]}})
    until(slurm.queue)
    run.cancel()
    assert slurm.queue() == []

    assert modeseek.run(images, store, {"cluster": SLURM}).failed == {}
    assert_same_stores(store, expected)


def test_python_keeps_its_keyboard_interrupt_and_leaves_no_job(slurm, processes, images, tmp_path):
    script = f"""
import signal, sys, time, modeseek
arguments = {str(images)!r}, {str(tmp_path / "out.zarr")!r}, {{"cluster": {SLURM | {"prologue": ["sleep 600"]}}}}
signal.signal(signal.SIGINT, signal.default_int_handler)
run = modeseek.submit(*arguments)  # the first use of dask-jobqueue is outside the main thread
input()
run.cancel()
try:
    modeseek.run(*arguments)
except KeyboardInterrupt:
    print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
modeseek.submit(*arguments)
input()  # and the script ends in the middle of this run
"""
    driver = processes.start([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    until(lambda: len(slurm.submitted()) == 1)
    print(file=driver.stdin, flush=True)
    until(lambda: len(slurm.submitted()) == 2)
    driver.send_signal(signal.SIGINT)
    until(lambda: len(slurm.submitted()) == 3)
    assert slurm.queue() == slurm.submitted()[2:]
    print(file=driver.stdin, flush=True)
    assert driver.stdout.read() == "True\n"
    assert driver.wait(timeout=120) == 0


HALTED_CLEANING = """
import atexit, sys, threading
from unittest import mock

@atexit.register  # before modeseek's own, so it is called after that
def begin_too_late():
    may_begin.set()
    has_begun.wait()

from distributed import Security
from modeseek.config import ClusterSettings
from modeseek.flow.cluster.scheduler import worker_files

def credentials():
    return worker_files(Security.temporary(), ClusterSettings(kind="slurm", credentials_folder=sys.argv[1]))

def halt(event):
    event.set()
    threading.Event().wait()

def halted_while_cleaning():
    with credentials():
        pass

def halted_after_a_late_start():
    may_begin.wait()
    try:
        with credentials():
            halt(has_begun)
    finally:
        has_begun.set()

may_begin, has_begun, is_cleaning = threading.Event(), threading.Event(), threading.Event()
threading.Thread(target=halted_after_a_late_start, daemon=True).start()
with mock.patch("os.unlink", lambda *_, **__: halt(is_cleaning)):
    threading.Thread(target=halted_while_cleaning, daemon=True).start()
    is_cleaning.wait()
with mock.patch("os.unlink", side_effect=KeyboardInterrupt), credentials():
    pass
"""


def test_credentials_are_removed_wherever_the_exit_or_ctrl_c_meets_a_run(tmp_path):
    done = subprocess.run([sys.executable, "-c", HALTED_CLEANING, tmp_path], capture_output=True, text=True)
    assert list(tmp_path.iterdir()) == []
    assert "KeyboardInterrupt" in done.stderr


def test_running_jobs_end_with_a_driver_that_is_killed(slurm, processes, undisturbed, tmp_path):
    store = tmp_path / "out.zarr"
    settings = SLURM | {"credentials_folder": tmp_path}
    options = [f"--set=cluster.{name}={value}" for name, value in settings.items()]
    driver = processes.run(undisturbed[0], "-o", store, *options)
    until(lambda: markers(store))
    assert slurm.queue()
    driver.kill()
    until(lambda: not slurm.queue())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prologue": ["exit 1"]}, "keep ending before any worker joins"),
        ({"queue": "none"}, "sbatch refused the job: invalid partition"),
        ({"interface": "nonesuch"}, "nonesuch.*Check cluster.interface"),
        ({"credentials_folder": "/dev/null/none"}, "Set cluster.credentials_folder"),
    ],
)
def test_a_cluster_that_cannot_start_is_named(slurm, settings, message):
    if "queue" in settings:
        (slurm.folder / "refusal").write_text("invalid partition")
    with pytest.raises(modeseek.ClusterError, match=message), pool_of(**settings) as pool:
        pool.wait_for_worker()


def test_a_missing_batch_system_is_named(images, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(modeseek.ClusterError, match="sbatch was not found"):
        modeseek.run(images, tmp_path / "out.zarr", {"cluster": SLURM})


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("slurm", ["#SBATCH -p long", "#SBATCH -A lab", "--cpus-per-task=8", "--mem=15G", "-t 26:00:00"]),
        ("pbs", ["#PBS -q long", "#PBS -A lab", "ncpus=8", "walltime=26:00:00"]),
        ("sge", ["#$ -q long", "#$ -P lab", "-pe smp 8", "h_rt=26:00:00"]),
    ],
)
def test_job_scripts(kind, lines):
    settings = {"queue": "long", "account": "lab", "cores": 8, "walltime": "1-02:00:00", "prologue": ["module load x"]}
    system = BatchSystem(ClusterSettings(kind=kind, memory="16G", **settings))
    script = system.script("job0", "tls://127.0.0.1:1", {"key": "/my home/key.pem"})
    expected = [*lines, "module load x", "--nthreads 1", "--nworkers 8", "--tls-key '/my home/key.pem'"]
    assert [line for line in expected if line not in script] == []


@pytest.mark.parametrize(
    ("left", "task_seconds", "cause"),
    [
        (990, 880, Cause.TOO_LONG),  # the batch system was quicker than we were to retire it
        (990, 500, Cause.WALLTIME),
        (990, None, Cause.WALLTIME),  # it only waited behind another task
        (300, 199, Cause.JOB_LOST),
    ],
)
def test_why_a_task_was_lost_with_a_job_that_vanished(left, task_seconds, cause):
    worker = SimpleNamespace(name="job0", server_id="worker", last_seen=left)
    job = BatchJob("job0", cores=1, walltime=1000, submitted=-50, stays=[Stay(worker, joined=100, left=left)])
    assert job.cause_of_death("worker", task_seconds, now=left + 1) is None
    job.end = job.why_vanished(now=left + 2)
    assert job.cause_of_death("worker", task_seconds, now=left + 2) is cause


@pytest.mark.parametrize("cause", [cause for cause in Cause if cause is not Cause.JOB_SPARE], ids=str)
def test_no_task_is_tried_for_ever(cause):
    death = KilledWorker("task", None, 0)
    assert failures.given_up(death, cause, n_deaths=1) is None
    assert failures.given_up(death, cause, n_deaths=100).cause is cause


def check_memory(shape, has_windows=True, levels=None, **cluster):
    config = Config(levels=levels or Config().levels, cluster={"kind": "slurm", **cluster})
    image = Image("big.tif", "big.tif", "", {}, shape, {}, "stale", None, has_windows)
    require_memory([image], config, SimpleNamespace(is_local=False, batch=SimpleNamespace(settings=config.cluster)))


@pytest.mark.parametrize("shape", [(3, 4096, 4096), (4, 4096, 4096), (40, 4096, 4096), (3, 49_000, 49_000)])
def test_the_default_memory_is_enough_for_any_one_task(shape):
    check_memory(shape)


@pytest.mark.parametrize(
    ("step", "case"),
    [
        ("segmenting it whole", {"shape": (3, 4096, 4096), "memory": "4GB"}),
        ("segmenting one of its tiles", {"shape": (20, 5000, 5000), "memory": "8GB"}),
        ("decoding it whole", {"shape": (3, 30_000, 30_000), "has_windows": False, "levels": ["modes"]}),
        ("its merge tree", {"shape": (3, 60_000, 60_000)}),
        ("joining the regions", {"shape": (3, 80_000, 80_000), "levels": ["pre"]}),
    ],
)
def test_a_step_that_is_too_large_is_refused_with_the_memory_that_is_enough(step, case):
    with pytest.raises(modeseek.SettingsError, match=f"big.tif: {step}") as refusal:
        check_memory(**case)
    advised = re.search(r'Set cluster.memory = "(\w+)"', str(refusal.value))[1]
    check_memory(**case | {"memory": advised})
    check_memory(**case, check_memory=False)


def test_a_run_that_needs_more_memory_is_refused_before_it_writes(slurm, tmp_path):
    PIL.Image.new("RGB", (4096, 4096)).save(tmp_path / "big.png")
    with pytest.raises(modeseek.SettingsError, match='Set cluster.memory = "7GB", or cluster.cores = 1'):
        modeseek.run(tmp_path / "big.png", tmp_path / "out.zarr", {"cluster": SLURM | {"memory": "4GB"}})
    assert not (tmp_path / "out.zarr").exists()


def test_only_the_levels_asked_for_count_towards_memory():
    check_memory((3, 60_000, 60_000), levels=["pre", "refined"])
    check_memory((3, 100_000, 100_000), levels=["modes"])


def test_the_memory_of_other_clusters(processes):
    huge = [Image("huge.tif", "huge.tif", "", {}, (3, 10**6, 10**6), {}, "stale", None, True)]
    processes.scheduler()
    processes.worker("limited", "--nanny", "--memory-limit", "2GB")
    with connect(ClusterSettings(scheduler=processes.address), None, Progress(), 1) as pool:
        pool.wait_for_worker()
        with pytest.raises(modeseek.ClusterError, match="a worker has 2.0 GB. Start workers with --memory-limit"):
            require_memory(huge, Config(), pool)


def stand_in(folder, monkeypatch, **commands):
    for name, body in commands.items():
        (folder / name).write_text(f"#!/bin/sh\ncd '{folder}'\n{body}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("kind", "line", "live", "dead"),
    [
        (
            "sge",
            "  {} 0.55500 modeseek   Ed    {}   01/02/2027 10:00:00    8",
            ["qw", "hqw", "r"],
            ["Eqw", "Ehqw", "dr"],
        ),
        ("pbs", "{}.head  me  E  modeseek  --  1  8  16gb 02:00 {}  -- ", ["Q", "H", "R"], ["C", "E", "F"]),
        (
            "slurm",
            "{} {}",
            ["PD Priority", "PD JobHeldUser", "R None"],
            ["CG None", "PD launch failed requeued held", "PD PartitionTimeLimit", "PD QOSMaxWallDurationPerJobLimit"],
        ),
    ],
)
def test_a_job_that_will_never_run_is_not_waited_for(tmp_path, monkeypatch, kind, line, live, dead):
    lines = [line.format(number, state) for number, state in enumerate(live + dead, 101)]
    (tmp_path / "listing").write_text("\n".join(["job-ID name", "-----------", *lines, ""]))
    stand_in(tmp_path, monkeypatch, qstat="cat listing", squeue="cat listing")
    assert BatchSystem(ClusterSettings(kind=kind)).live_jobs() == {"101", "102", "103"}


def test_sge_jobs_in_an_error_state_are_deleted_and_stop_the_run_with_their_reason(tmp_path, home, monkeypatch):
    reason = "error reason    1:          01/02/2027 10:00:00 [1:2]: error: cannot chdir to /gone"
    listing = 'for job in *.job; do echo "${job%.job} 0.5 modeseek me Eqw 01/02/2027 10:00:00 2"; done'
    stand_in(
        tmp_path,
        monkeypatch,
        qsub='touch $$.job; echo "Your job $$ has been submitted"',
        qstat=f'if [ "$1" = -j ]; then [ -e "$2.job" ] && echo "{reason}"; else {listing}; fi',
        qdel='for job; do rm "$job.job"; done',
    )
    monkeypatch.setattr(batch, "POLL_SECONDS", 0.1)
    with pytest.raises(modeseek.ClusterError, match="cannot start.*chdir to /gone"), pool_of(kind="sge") as pool:
        pool.wait_for_worker()
    assert list(tmp_path.glob("*.job")) == []
