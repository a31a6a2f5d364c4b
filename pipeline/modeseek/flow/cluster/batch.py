"""A SLURM, PBS or SGE cluster: a scheduler in this process, and jobs that follow the work.

dask-jobqueue's clusters are not used. With several workers a job they do not replace a job that has ended, they cancel
a busy job for one idle worker, and they cannot tell a task that kills its worker from one whose job ended.
"""

import logging
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from distributed import KilledWorker, Scheduler, SchedulerPlugin, SpecCluster
from distributed.metrics import time
from distributed.scheduler import WorkerState

from modeseek.config import ClusterSettings
from modeseek.core.errors import ClusterError
from modeseek.flow.cluster.batch_system import BatchSystem
from modeseek.flow.cluster.leftovers import temporarily
from modeseek.flow.cluster.scheduler import batch_security, running_scheduler, worker_files
from modeseek.flow.failures import Cause

log = logging.getLogger("modeseek")

DEFAULT_WORKERS = 32
# A job that the work can do without is kept this long, to bridge the gaps between a run's stages.
SPARE_SECONDS = 30.0
# The batch system is asked about our jobs, or asked again after a refusal, this often.
POLL_SECONDS = 30.0
# While a job has lost all its workers, tasks wait to learn why.
_URGENT_POLL_SECONDS = 2.0
_MOST_SETBACKS = 4
# A job starts a dead worker again. One that is missing for longer than this is gone for good.
RESTART_SECONDS = 30.0


@dataclass
class Stay:
    """One worker process's time in the cluster."""

    state: WorkerState  # the scheduler's own, which it keeps up to date
    joined: float
    left: float | None = None


@dataclass
class BatchJob:
    name: str
    cores: int
    walltime: float
    submitted: float
    id: str | None = None  # None until the batch system has accepted it
    stays: list[Stay] = field(default_factory=list)  # in the order of joining; the scheduler's thread adds to it
    spare_since: float | None = None
    end: Cause | None = None

    @property
    def present(self) -> list[Stay]:
        return [stay for stay in self.stays if stay.left is None]

    @property
    def n_tasks(self) -> int:
        return sum(len(stay.state.processing) for stay in self.present)

    def capacity(self, now: float) -> int:
        """How many workers to count on: all, until some have been missing for too long."""
        if not self.stays:
            return self.cores
        last_change = max(stay.left or stay.joined for stay in self.stays)
        return self.cores if now - last_change < RESTART_SECONDS else len(self.present)

    def is_due_to_retire(self, now: float) -> bool:
        """We see a job only once its first worker joins. The margin is for the time before that."""
        margin = min(self.walltime / 10, 300)
        return bool(self.stays) and now - self.stays[0].joined > self.walltime - margin

    def why_vanished(self, now: float) -> Cause:
        """A job that is slow to start meets its walltime before we retire it."""
        worked = max((stay.left or now) - self.stays[0].joined for stay in self.stays) if self.stays else 0
        ran_out = now - self.submitted >= self.walltime and worked >= self.walltime / 2
        return Cause.WALLTIME if ran_out else Cause.JOB_LOST

    def cause_of_death(self, server_id: str, task_seconds: float | None, now: float) -> Cause | None:
        """Why a worker left a task that had run so long, or None while that cannot be told."""
        stay = next(stay for stay in self.stays if stay.state.server_id == server_id)
        namesakes = [other for other in self.stays if other.state.name == stay.state.name]
        if stay is not namesakes[-1]:
            return Cause.CRASH
        if self.end is Cause.WALLTIME and stay is namesakes[0] and task_seconds is not None:
            task_began = stay.state.last_seen - task_seconds  # both come with the worker's last heartbeat
            if task_began - stay.joined < self.walltime / 10:
                return Cause.TOO_LONG
        if self.end is None and stay.left is not None and now - stay.left > RESTART_SECONDS and self.present:
            return Cause.JOB_LOST
        return self.end


@contextmanager
def batch_workers(settings: ClusterSettings) -> Iterator["BatchWorkers"]:
    """Start a cluster. When the block ends, its jobs are cancelled and its credentials removed."""
    system = BatchSystem(settings)
    system.require_commands()
    security = batch_security(settings)
    with ExitStack() as stack:
        tls_files = stack.enter_context(worker_files(security, settings))
        # Every death comes back as a KilledWorker, and the pool decides by its cause.
        scheduler = running_scheduler(
            security, allowed_failures=0, dashboard=settings.dashboard, interface=system.interface
        )
        try:
            cluster = stack.enter_context(scheduler)
        except RuntimeError as error:
            raise ClusterError(f"{error}. Check cluster.interface and the TLS settings.") from None
        workers = BatchWorkers(settings, system, cluster, tls_files)
        stack.enter_context(temporarily(workers.begin, workers.stop))
        yield workers


class BatchWorkers(SchedulerPlugin):
    """Keeps as many jobs as the tasks can use, and at least one.

    Three threads meet here. The scheduler's notes the workers that come and go. Our own submits and cancels jobs,
    where a slow batch system holds nothing up and Ctrl-C cannot cut in. The driver's calls `check` and `cause_of`.
    """

    def __init__(
        self, settings: ClusterSettings, system: BatchSystem, cluster: SpecCluster, tls_files: Mapping[str, str]
    ) -> None:
        self.cluster = cluster
        self.settings = settings
        self._system = system
        self._tls_files = tls_files
        self._jobs: dict[str, BatchJob] = {}  # by name, ended ones included
        self._polled = time()
        self._next_submission = 0.0
        self._setbacks = 0  # refusals, and rounds of jobs that gave no worker, since a worker last joined
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._keep_jobs, name="modeseek jobs", daemon=True)
        self._stopping = threading.Event()
        self._stopped = threading.Event()

    def begin(self) -> None:
        self.cluster.scheduler.add_plugin(self)
        self._thread.start()

    def stop(self) -> None:
        """Cancel all jobs."""
        self._stopping.set()
        if self._thread.ident is not None:
            self._stopped.wait()

    def check(self) -> None:
        """Raise what keeps jobs from running, if anything does."""
        if self._error:
            raise self._error

    def cause_of(self, death: KilledWorker) -> Cause | None:
        """Why a task's worker died, or None until that can be told."""
        worker = death.last_worker
        job = self._jobs[_job_name(worker.name)]
        seconds_running: Mapping[Any, float] = worker.executing  # by key, in this copy of the worker's state
        return job.cause_of_death(worker.server_id, seconds_running.get(death.task), time())

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        state = scheduler.workers[worker]
        self._jobs[_job_name(state.name)].stays.append(Stay(state, joined=time()))
        self._setbacks = 0

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        for job in list(self._jobs.values()):
            for stay in job.present:
                if stay.state.address == worker:
                    stay.left = time()

    def _keep_jobs(self) -> None:
        try:
            while not self._stopping.wait(0.2):
                self._end_jobs()
                self._poll()
                self._release_spare_jobs()
                self._submit_job()
        except Exception as error:
            self._error = error
        finally:
            try:
                self._cancel_all()
            finally:
                self._stopped.set()

    def _live_jobs(self) -> list[BatchJob]:
        return [job for job in self._jobs.values() if job.end is None]

    def _capacity(self) -> int:
        return sum(job.capacity(time()) for job in self._live_jobs())

    def _wanted_workers(self) -> int:
        scheduler = self.cluster.scheduler
        n_tasks = len(scheduler.queued) + len(scheduler.unrunnable) + sum(job.n_tasks for job in self._live_jobs())
        return max(1, min(n_tasks, self.settings.workers or DEFAULT_WORKERS))

    def _end(self, job: BatchJob, cause: Cause) -> None:
        job.end = cause
        self._system.cancel([str(job.id)])  # also if it seems gone, since it may hang or be queued again

    def _end_jobs(self) -> None:
        for job in self._live_jobs():
            if job.present and job.is_due_to_retire(time()):
                self._end(job, Cause.WALLTIME)
            elif not job.capacity(time()):
                self._end(job, job.why_vanished(time()))

    def _poll(self) -> None:
        """Ask the batch system about the jobs that have no worker to speak for them."""
        silent = [job for job in self._live_jobs() if not job.present]
        is_urgent = any(job.stays for job in silent)
        if time() - self._polled < (_URGENT_POLL_SECONDS if is_urgent else POLL_SECONDS):
            return
        self._polled = time()
        survivors = [job.id for job in self._jobs.values() if job.id and job.end and job.present]
        if survivors:  # cancelling them did not go through
            self._system.cancel(survivors)
        listed = self._system.live_jobs() if silent else None
        if listed is None:
            return
        vanished = [job for job in silent if job.id not in listed]
        fruitless = [job for job in vanished if not job.stays]
        # The batch system forgets what was wrong with a job once that is cancelled.
        setback = self._why_no_worker(fruitless[-1]) if fruitless else None
        for job in vanished:
            self._end(job, job.why_vanished(time()))
        if setback:
            self._note_setback(setback)

    def _why_no_worker(self, job: BatchJob) -> ClusterError:
        if reason := self._system.why_stuck(str(job.id)):
            return ClusterError(
                f"The jobs named modeseek cannot start. Of job {job.id}, {self.settings.kind} says: {reason}\n"
                "Check the [cluster] settings, and that the compute nodes see your home folder and the current one."
            )
        return ClusterError(
            f"The jobs named modeseek keep ending before any worker joins. Read their logs (job "
            f"{job.id} is the last). Check cluster.prologue and cluster.interface, and that the "
            "compute nodes see this Python and cluster.credentials_folder, by default your home folder."
        )

    def _release_spare_jobs(self) -> None:
        """Cancel whole jobs that have no task and are not needed, first those that are still queued."""
        surplus = self._capacity() - self._wanted_workers()
        for job in sorted(self._live_jobs(), key=lambda job: len(job.present)):
            if job.n_tasks or job.capacity(time()) > surplus:
                job.spare_since = None
                continue
            surplus -= job.capacity(time())
            job.spare_since = job.spare_since or time()
            if time() - job.spare_since > SPARE_SECONDS:
                self._end(job, Cause.JOB_SPARE)

    def _submit_job(self) -> None:
        if self._capacity() >= self._wanted_workers() or time() < self._next_submission:
            return
        walltime = self.settings.walltime_seconds or math.inf  # to SLURM, 0 is no limit
        job = BatchJob(f"job{len(self._jobs)}", self.settings.cores, walltime, submitted=time())
        self._jobs[job.name] = job  # before a worker of it can join
        try:
            job.id = self._system.submit(self._system.script(job.name, self.cluster.scheduler_address, self._tls_files))
        except ClusterError as refusal:
            job.end = Cause.JOB_LOST
            if len(self._jobs) == 1:
                raise
            # Earlier jobs were accepted, so this is a limit on their number, or a passing fault.
            self._next_submission = time() + POLL_SECONDS
            if not self._live_jobs():
                self._note_setback(refusal)

    def _note_setback(self, error: ClusterError) -> None:
        self._setbacks += 1
        if self._setbacks >= _MOST_SETBACKS and not any(job.present for job in self._live_jobs()):
            raise error

    def _cancel_all(self) -> None:
        job_ids = [job.id for job in self._jobs.values() if job.id and (job.end is None or job.present)]
        if not job_ids or self._system.cancel(job_ids):
            return
        listed = self._system.live_jobs()
        left = [job_id for job_id in job_ids if listed is None or job_id in listed]
        if left:
            log.warning("These jobs could not be cancelled: %s. Cancel them yourself.", " ".join(left))


def _job_name(worker_name: object) -> str:
    return str(worker_name).partition("-")[0]
