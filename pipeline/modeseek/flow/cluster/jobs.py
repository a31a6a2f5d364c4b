"""What is known of one batch job and its workers. Times are those of `distributed.metrics.time`."""

from dataclasses import dataclass, field

from distributed.scheduler import WorkerState

from modeseek.flow.cluster.deaths import Cause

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
