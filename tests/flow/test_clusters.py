import gc
import io
import logging
import operator
import os
import platform
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import dask
import pytest
from distributed import Client, Security

import modeseek
from clusters import after_mounting, assert_closed_to_strangers, markers, needs_mounts, until
from helpers import ROOT, assert_same_stores, cli, cli_here, files_in
from modeseek.config import ClusterSettings
from modeseek.flow.cluster.local import LocalWorkers, default_workers
from modeseek.flow.cluster.pool import connect
from modeseek.flow.cluster.scheduler import dashboard_link
from modeseek.flow.progress import Progress


def test_a_tls_scheduler_with_no_workers_yet(processes, images, tmp_path):
    security = Security.temporary()
    (tmp_path / "cert.pem").write_text(security.tls_client_cert)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    files = {"ca_file": tmp_path / "cert.pem", "cert": tmp_path / "cert.pem", "key": tmp_path / "key.pem"}
    options = [f"--tls-{name.replace('_', '-')}={path}" for name, path in files.items()]
    processes.scheduler("--protocol", "tls", *options)
    settings = [f"--set=cluster.tls_{name}={path}" for name, path in files.items()]
    driver = processes.run(images, "-o", tmp_path / "out.zarr", "--scheduler", processes.address, *settings)
    assert any(f"waiting for one to join {processes.address}" in line for line in driver.stderr)
    processes.worker("late", *options)
    assert "3 done" in driver.communicate(timeout=90)[0]
    assert "key.pem" not in (tmp_path / "out.zarr/zarr.json").read_text()
    done = cli_here("run", images, "-o", tmp_path / "out.zarr", "--scheduler", processes.address)
    assert done.returncode == 2 and "tls" in done.stderr


@pytest.mark.parametrize(
    ("version", "message"), [('__version__ = "0.0.1"', "has modeseek 0.0.1"), ("1 / 0", "cannot import modeseek")]
)
@pytest.mark.parametrize("late", [False, True])
def test_a_worker_with_another_version_is_named(processes, undisturbed, tmp_path, version, message, late):
    shutil.copytree(ROOT / "pipeline/modeseek", tmp_path / "old/modeseek")
    (tmp_path / "old/modeseek/version.py").write_text(version)
    done = run_with_odd_worker(
        processes, undisturbed[0], tmp_path / "out.zarr", late, env={"PYTHONPATH": str(tmp_path / "old")}
    )
    assert "Worker odd" in done and message in done


@needs_mounts
@pytest.mark.parametrize("hidden", ["input", "store"])
@pytest.mark.parametrize("late", [False, True])
def test_a_worker_with_no_shared_disk_is_named(processes, undisturbed, tmp_path, hidden, late):
    (tmp_path / "disk").mkdir()
    prefix = after_mounting(f"mount -t tmpfs none {undisturbed[0] if hidden == 'input' else tmp_path / 'disk'}")
    done = run_with_odd_worker(processes, undisturbed[0], tmp_path / "disk/out.zarr", late, prefix=prefix)
    assert "Worker odd" in done and f"cannot see the {hidden}" in done


def run_with_odd_worker(processes, images, store, late, **options):
    def replace_worker():
        until(lambda: markers(store))
        good.kill()
        processes.worker("odd", **options)

    processes.scheduler()
    good = processes.worker("good")
    if late:
        threading.Thread(target=replace_worker, daemon=True).start()
    else:
        processes.worker("odd", **options)
        with Client(processes.address, set_as_default=False) as client:
            client.wait_for_workers(2)
    done = cli_here("run", images, "-o", store, "--scheduler", processes.address)
    assert done.returncode == (3 if late else 2) and bool(markers(store)) == late
    return done.stderr


def test_a_scheduler_that_is_gone_is_named(processes, images, tmp_path, monkeypatch):
    monkeypatch.setattr("modeseek.flow.cluster.pool.CONNECT_SECONDS", 1)
    processes.scheduler().kill()
    done = cli_here("run", images, "-o", tmp_path / "out.zarr", "--scheduler", processes.scheduler_file)
    assert done.returncode == 2 and f"Cannot connect to the scheduler {processes.address}" in done.stderr


def test_a_script_with_no_main_guard_and_no_writable_cache(images, tmp_path):
    (tmp_path / "script.py").write_text(
        "import modeseek\nprint(modeseek.run('in', 'out.zarr', {'levels': ['pre'], 'cluster': {'workers': 1}}).done)"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "script.py/cache")}
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("3\n", "")


def test_workers_that_race_to_fill_one_cache_leave_it_right(images, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    arguments = ["run", images, "--set", "levels=refined", "-o"]
    assert "Compiling" in cli(*arguments, tmp_path / "cold.zarr", "--workers", 2, env=environment).stderr
    written = {path: path.stat().st_mtime_ns for path in files_in(tmp_path / "cache")}
    assert "Compiling" not in cli(*arguments, tmp_path / "warm.zarr", "--workers", 1, env=environment).stderr
    assert written == {path: path.stat().st_mtime_ns for path in files_in(tmp_path / "cache")}
    assert_same_stores(tmp_path / "cold.zarr", tmp_path / "warm.zarr")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator's settings are glibc's")
def test_a_worker_that_dask_started_reuses_its_memory(processes, images, tmp_path):
    def page_faults():
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(100):
            bytearray(2**23)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    processes.scheduler()
    trimming = dask.config.get("distributed.nanny.pre-spawn-environ")["MALLOC_TRIM_THRESHOLD_"]
    processes.worker("nannied", env={"MALLOC_TRIM_THRESHOLD_": str(trimming)})
    with Client(processes.address, set_as_default=False) as client:
        before = client.submit(page_faults, pure=False).result()
        modeseek.run(images, tmp_path / "out.zarr", {"levels": ["pre"]}, client)
        assert client.submit(page_faults, pure=False).result() < before / 10


def test_the_default_count_of_workers_respects_affinity_and_memory():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        "from modeseek.flow.cluster.local import *; print(default_workers(99))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
    assert default_workers(99, task_bytes=10**15) == 1


def test_a_local_cluster_admits_no_stranger(client):
    assert_closed_to_strangers(client)


def test_the_dashboard_is_served_if_it_is_asked_for():
    pytest.importorskip("bokeh")
    with closing(LocalWorkers(dashboard=True)) as workers:
        address = urlsplit(dashboard_link(workers.cluster))
        with closing(HTTPConnection(address.netloc, timeout=60)) as connection:
            connection.request("GET", address.path)
            assert connection.getresponse().status == 200


def test_a_cluster_silences_dask_but_not_a_handler_that_the_program_shares_with_it(monkeypatch):
    this_thread = threading.get_ident()
    handler = logging.StreamHandler(shown := io.StringIO())
    handler.addFilter(lambda record: record.thread == this_thread)  # the shared cluster logs too
    for name in ("distributed", "modeseek"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [handler])
    with closing(LocalWorkers()):
        logging.getLogger("distributed.scheduler").error("Dask's")
        logging.getLogger("modeseek").warning("ours")
    logging.getLogger("distributed.scheduler").error("Dask's, afterwards")
    assert shown.getvalue().splitlines() == ["ours", "Dask's, afterwards"]


def test_a_dashboard_without_its_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    refusal = pytest.raises(modeseek.SettingsError, match="pip install bokeh")
    with refusal, connect(ClusterSettings(dashboard=True), None, Progress(), 1):
        pass


def test_a_local_worker_that_cannot_start_is_named(images, tmp_path, monkeypatch):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/psutil.py").write_text("import os; print('cannot load', flush=True); os.kill(os.getpid(), 9)")
    monkeypatch.setattr(sys, "path", ["", str(tmp_path / "broken"), *sys.path])
    with pytest.raises(modeseek.ClusterError, match="(?s)could not start.*cannot load"):
        modeseek.run(images, tmp_path / "out.zarr")


def test_the_command_line_gives_the_signal_handlers_back():
    script = """
import signal
from modeseek.cli.running import showing_progress
signal.signal(signal.SIGTERM, print)
signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as nohup does
with showing_progress():
    assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
assert signal.getsignal(signal.SIGTERM) is print
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_driver_does_not_keep_the_arguments_of_finished_tasks():
    like_a_model = bytes(400_000)
    with connect(modeseek.Config(cluster={"workers": 1}).cluster, None, Progress(), 1) as pool:
        tracemalloc.start()
        for number in range(40):
            list(pool.map(operator.is_, [number], like_a_model))
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert kept < 15 * len(like_a_model)


def test_a_result_that_takes_seconds_to_arrive_is_waited_for(client):
    def slow_to_send(number):
        class Heavy:
            def __reduce__(self):
                time.sleep(2.5)
                return int, (number,)

        return Heavy()

    with connect(ClusterSettings(), client, Progress(), 1) as pool:
        assert pool.result(pool.client.submit(slow_to_send, 7)) == 7
