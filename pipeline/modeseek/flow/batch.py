"""SLURM, PBS and SGE clusters, through dask-jobqueue."""

import logging
import math
import re
import shutil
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


def start_jobs(cluster: Any, settings: ClusterSettings) -> None:
    """Submit one job now, so that a refusal is seen at once; then follow the work."""
    command = cluster.job_cls.submit_command
    if not shutil.which(command):
        raise ClusterError(f"{command} was not found. Run this on a login node of the {settings.kind} cluster.")
    try:
        cluster.scale(jobs=1)
        cluster.sync(cluster._correct_state)
    except RuntimeError as error:
        cause = str(error).rpartition("stderr:")[2].strip()
        raise ClusterError(f"{command} refused the job: {cause}\nCheck the [cluster] settings.") from None
    most = math.ceil((settings.workers or DEFAULT_WORKERS) / settings.cores)
    cluster.adapt(minimum_jobs=1, maximum_jobs=most, target_duration="2s", wait_count=30)
