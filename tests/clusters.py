"""Real `dask scheduler` and `dask worker` processes on loopback, and runs that can be disturbed."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import psutil
import pytest
from distributed import Client, Security

from helpers import COMMAND
from modeseek.flow.cluster.pool import Pool

_DASHBOARD_PAGES = ("/status", "/logs", "/exceptions")
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
OWN_MOUNTS = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
needs_mounts = pytest.mark.skipif(
    subprocess.run(
        "unshare --mount --map-root-user mount -t tmpfs none /tmp", shell=True, capture_output=True
    ).returncode
    != 0,
    reason="needs a mount namespace",
)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)
    return found


@contextmanager
def interrupted_once(condition):
    """As if Ctrl-C met a run of this process once the condition holds, at a moment when no task is under way."""

    def map_or_stop(*arguments, original=Pool.map, **options):
        if condition():
            raise KeyboardInterrupt
        return original(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Pool, "map", map_or_stop)
        yield


def after_mounting(command):
    """The start of a command line that runs the rest with a mount that it alone sees."""
    return [*OWN_MOUNTS, f'{command} && exec "$@"', "sh"]


def markers(store):
    """When each committed image's marker was written."""
    paths = [*store.glob("images/*/*/zarr.json"), *store.glob("images/*/*.zip")]
    return {path: path.stat().st_mtime_ns for path in paths}


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def assert_closed_to_strangers(client):
    """Check every port of a cluster that the test started, on loopback."""
    workers = client.scheduler_info()["workers"]
    nannies = [worker["nanny"] for worker in workers.values() if worker["nanny"]]
    assert workers and all(address.startswith("tls://127.0.0.1:") for address in [*workers, *nannies])
    address = client.scheduler.address
    with pytest.raises(OSError):
        Client(address.replace("tls://", "tcp://"), timeout=1, set_as_default=False)
    # This one trusts the scheduler, so it is the scheduler that refuses.
    stranger = Security.temporary()
    stranger.tls_ca_file = client.security.tls_ca_file
    with pytest.raises(OSError):
        Client(address, security=stranger, timeout=1, set_as_default=False)

    servers = list(
        client.run(lambda dask_worker: (dask_worker.http_server.address, dask_worker.http_server.port)).values()
    )
    scheduler_server = client.cluster.scheduler.http_server
    for host, port in [*servers, (scheduler_server.address, scheduler_server.port)]:
        assert host == "127.0.0.1"
        for page in (
            *_DASHBOARD_PAGES,
            "/info/main/logs.html",
            "/json/identity.json",
            "/proxy/1/127.0.0.1/",
            "/metrics",
            "/health",
        ):
            connection = HTTPConnection(host, port, timeout=60)
            connection.request("GET", page)
            assert connection.getresponse().status == 404, page
            connection.close()
    for arguments in client.run(lambda: psutil.Process().cmdline()).values():
        assert "PRIVATE KEY" not in " ".join(arguments)


class Processes:
    """Whatever a test starts, which `stop` ends."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        self.scheduler_file = folder / "scheduler.json"

    def start(self, command, env=None, **options):
        options = options or {"stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | (env or {}), start_new_session=True, **options
        )
        self.started.append(process)
        return process

    def run(self, *arguments, env=None):
        return self.start([*COMMAND, "run", *arguments], env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def scheduler(self, *options):
        self.scheduler_file.unlink(missing_ok=True)
        process = self.start(
            [
                sys.executable,
                "-m",
                "dask",
                "scheduler",
                *LOOPBACK,
                "--port",
                0,
                "--scheduler-file",
                self.scheduler_file,
                *options,
            ]
        )
        until(lambda: self.scheduler_file.exists() and self.scheduler_file.read_text().rstrip().endswith("}"))
        self.address = json.loads(self.scheduler_file.read_text())["address"]
        return process

    def worker(self, name, *options, prefix=(), env=None):
        command = [sys.executable, "-m", "dask", "worker", self.address, *LOOPBACK, "--nthreads", 1, "--no-nanny"]
        return self.start([*prefix, *command, "--name", name, *options], env)

    def stop(self):
        for process in self.started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
