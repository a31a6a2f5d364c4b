"""SLURM, PBS and SGE clusters, through dask-jobqueue."""

import logging
import math
import re
import shutil
from collections.abc import Callable
from typing import Any

from modeseek.config import ClusterSettings
from modeseek.errors import ClusterError, SettingsError

DEFAULT_WORKERS = 32


def batch_cluster(settings: ClusterSettings) -> Any:
    """A cluster with no jobs yet. Its scheduler listens where the compute nodes can reach it."""
    try:
        import dask_jobqueue
    except ImportError:
        raise SettingsError(
            f'cluster.kind = "{settings.kind}" needs the jobqueue extra. Run `pip install dask-jobqueue`.'
        ) from None
    *days, hours, minutes, seconds = map(int, re.split("[-:]", settings.walltime))
    hours += 24 * sum(days)
    walltime = 3600 * hours + 60 * minutes + seconds
    # Workers retire before the job is killed, and not all at once.
    margin = min(walltime // 10, 300)
    options: dict[str, Any] = {"project" if settings.kind == "sge" else "account": settings.account}
    directives = list(settings.directives)
    if settings.kind == "sge":  # dask-jobqueue asks SGE for no cores and no memory by itself
        directives += (
            [] if settings.cores == 1 or any("-pe " in line for line in directives) else [f"-pe smp {settings.cores}"]
        )
    return getattr(dask_jobqueue, f"{settings.kind.upper()}Cluster")(
        job_name="modeseek",
        queue=settings.queue,
        cores=settings.cores,
        processes=settings.cores,
        memory=settings.memory + ("" if settings.memory[-1] in "Bb" else "B"),
        walltime=f"{hours:02}:{minutes:02}:{seconds:02}",
        interface=settings.interface,
        job_extra_directives=directives,
        job_script_prologue=settings.prologue,
        worker_extra_args=[
            *("--lifetime", f"{walltime - 2 * margin}s", "--lifetime-stagger", f"{margin}s"),
            *("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
        ],
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        **options,
    )


def start_jobs(cluster: Any, settings: ClusterSettings) -> Callable[[], str]:
    """Submit jobs as the work needs them. Returns what says why there is no worker, or raises why."""
    command, refusal = cluster.job_cls.submit_command, [""]
    if not shutil.which(command):
        raise ClusterError(f"{command} was not found. Run this on a login node of the {settings.kind} cluster.")

    async def start(job: Any, submit: Any = cluster.job_cls.start) -> None:
        try:
            await submit(job)
            refusal[0] = ""
        except RuntimeError as error:  # Dask would drop it, and wait for ever
            refusal[0] = str(error).rpartition("stderr:")[2].strip()
            raise

    def awaited() -> str:
        if refusal[0]:
            raise ClusterError(f"{command} refused the job: {refusal[0]}\nCheck the [cluster] settings.")
        return f"{settings.kind} to start the jobs named modeseek. If they end at once, read their logs"

    cluster.new_spec["cls"] = type("Job", (cluster.job_cls,), {"start": start})
    most = math.ceil((settings.workers or DEFAULT_WORKERS) / settings.cores)
    cluster.adapt(minimum_jobs=1, maximum_jobs=most, target_duration="2s", wait_count=30)
    return awaited
