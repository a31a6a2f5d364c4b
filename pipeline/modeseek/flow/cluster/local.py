"""A cluster on this machine: a scheduler in this process, and single-threaded worker processes.

Workers are started as commands. Through multiprocessing they would import the user's script again,
which breaks scripts with no `__main__` guard.

`distributed.SubprocessCluster` starts commands too, but does not serve. Its scheduler and workers outlive a driver
that is killed. It passes options as JSON on the command line, where credentials held in memory cannot go. And it
refuses to run on Windows.
"""

import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from dask.system import CPU_COUNT
from distributed import Security
from distributed.system import MEMORY_LIMIT

from modeseek.core.errors import ClusterError
from modeseek.flow.cluster import allocator
from modeseek.flow.cluster.leftovers import private_folder
from modeseek.flow.cluster.scheduler import WORKER_SETTINGS, running_scheduler

_IDLE_WORKER_BYTES = 500_000_000
_MOST_FAILED_STARTS = 3
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    "DASK_LOGGING__DISTRIBUTED": "error",
    **allocator.ENVIRONMENT,
    **WORKER_SETTINGS,
}
# Ctrl-C must reach the driver alone, which then stops the workers. Windows has this flag in place of sessions.
_OWN_PROCESS_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


def default_workers(n_tasks: int, task_bytes: int = 0) -> int:
    """As many as the tasks, the usable cores and the memory allow. Both respect container limits."""
    return max(1, min(n_tasks, CPU_COUNT, int(0.9 * MEMORY_LIMIT / (_IDLE_WORKER_BYTES + task_bytes))))


class _Worker(NamedTuple):
    process: subprocess.Popen[bytes]
    ready_file: Path  # the worker makes it once it has joined the scheduler
    failed_starts: int  # of the workers that it replaces, in a row


class LocalWorkers:
    """A scheduler on loopback with credentials of its own, and the worker processes that `scale` asks for."""

    def __init__(self, *, dashboard: bool = False) -> None:
        self._workers: list[_Worker] = []
        scheduler = running_scheduler(Security.temporary(), allowed_failures=1, dashboard=dashboard, host="127.0.0.1")
        with ExitStack() as stack:
            self._scratch = stack.enter_context(private_folder(tempfile.gettempdir(), "modeseek-"))
            self.cluster = stack.enter_context(scheduler)
            self._started = stack.pop_all()
        self._log = self._scratch / "workers.log"

    def scale(self, n_workers: int) -> None:
        while len(self._workers) > n_workers:
            _stop(self._workers.pop().process)
        while len(self._workers) < n_workers:
            self._workers.append(self._start(failed_starts=0))

    def replace_dead(self) -> None:
        """Start a worker for each that has ended. Raise if they keep ending before they have joined."""
        for index, worker in enumerate(self._workers):
            if worker.process.poll() is None:
                continue
            _stop(worker.process)
            # The exit code cannot tell a kill from a failure: on Windows both are positive.
            failed_starts = 0 if worker.ready_file.exists() else worker.failed_starts + 1
            if failed_starts == _MOST_FAILED_STARTS:
                last_words = self._log.read_text(encoding="utf-8", errors="replace")[-2000:]
                raise ClusterError(
                    f"A worker process could not start (exit code {worker.process.returncode}). "
                    f"Its last words:\n{last_words}"
                )
            self._workers[index] = self._start(failed_starts)

    def close(self) -> None:
        with self._started:
            self.scale(0)

    def _start(self, failed_starts: int) -> _Worker:
        # Not named by pid: in a virtual environment on Windows, the process that we start is only a launcher.
        ready_file = self._scratch / f"ready-{uuid.uuid4().hex}"
        arguments = [self.cluster.scheduler_address, str(os.getpid()), str(ready_file)]
        with open(self._log, "ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "modeseek.flow.cluster.worker", *arguments],
                env=self._environment(),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                creationflags=_OWN_PROCESS_GROUP,
            )
        return _Worker(process, ready_file, failed_starts)

    def _environment(self) -> dict[str, str]:
        package_root = str(Path(__file__).parents[3])  # it may be on sys.path without being installed
        import_path = [*filter(None, sys.path[1:]), package_root]
        tls = self.cluster.security.get_tls_config_for_role("worker")
        return {
            **os.environ,
            **_WORKER_ENVIRONMENT,
            # Other users can read a process's arguments, but not its environment.
            "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": tls["ca_file"],
            "DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT": tls["cert"],
            "DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY": tls["key"],
            "PYTHONPATH": os.pathsep.join(import_path),
            "DASK_TEMPORARY_DIRECTORY": str(self._scratch),
        }


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Kill a worker, and wait until it has let go of its files."""
    if process.poll() is None:
        with suppress(psutil.Error):  # under a launcher, the worker is the child
            for launched in psutil.Process(process.pid).children():
                launched.kill()
                launched.wait(timeout=10)
    process.kill()
    process.communicate()
