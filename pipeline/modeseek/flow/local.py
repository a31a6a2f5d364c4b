"""A cluster on this machine: a scheduler in this process, and single-threaded worker processes.

Workers are started as commands. Through multiprocessing they would import the user's script again,
which breaks scripts with no `__main__` guard.
"""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.system import MEMORY_LIMIT

from modeseek.errors import ClusterError
from modeseek.flow import allocator

_IDLE_WORKER_BYTES = 500_000_000
WORKER_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_LOGGING__DISTRIBUTED": "error",
    **allocator.ENVIRONMENT,
}


def default_workers(n_tasks: int, task_bytes: int = 0) -> int:
    """As many as the tasks, the usable cores and the memory allow. Both respect container limits."""
    return max(1, min(n_tasks, CPU_COUNT, int(0.9 * MEMORY_LIMIT / (_IDLE_WORKER_BYTES + task_bytes))))


class LocalWorkers:
    def __init__(self) -> None:
        # Every one of these is needed to keep the dashboard off other interfaces.
        loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
        with dask.config.set({"distributed.scheduler.allowed-failures": 1}):
            self.cluster = LocalCluster(n_workers=0, scheduler_port=0, silence_logs=logging.CRITICAL, **loopback)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._scratch = tempfile.TemporaryDirectory(prefix="modeseek-", ignore_cleanup_errors=True)
        self._log = os.path.join(self._scratch.name, "workers.log")

    def scale(self, n_workers: int) -> None:
        while len(self._processes) > n_workers:
            _stop(self._processes.pop())
        self._processes += [self._start() for _ in range(n_workers - len(self._processes))]

    def replace_dead(self) -> None:
        for index, process in enumerate(self._processes):
            if (process.poll() or 0) > 0 and not Path(self._scratch.name, str(process.pid)).exists():
                with open(self._log, encoding="utf-8", errors="replace") as log:
                    raise ClusterError(f"A worker process could not start. Its last words:\n{log.read()[-2000:]}")
            if process.returncode is not None:
                _stop(process)
                self._processes[index] = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        package_root = str(Path(__file__).parents[2])  # it may be on sys.path without being installed
        ours = {"PYTHONPATH": os.pathsep.join([*filter(None, sys.path[1:]), package_root])}
        ours["DASK_TEMPORARY_DIRECTORY"] = self._scratch.name
        with open(self._log, "ab") as log:
            return subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "modeseek.flow.worker",
                    self.cluster.scheduler_address,
                    self._scratch.name,
                ],
                env=os.environ | WORKER_ENVIRONMENT | ours,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C goes to the driver alone, which then stops them
            )

    def close(self) -> None:
        self.scale(0)
        self.cluster.close()
        self._scratch.cleanup()


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()
