"""Why a worker died with a task, how often a task is forgiven for that, and what to tell the user."""

import math
from collections import Counter
from enum import Enum, auto

from distributed import KilledWorker

from modeseek.config import ClusterSettings


class Cause(Enum):
    CRASH = auto()  # the worker died, and its job started it again
    JOB_LOST = auto()  # the job, or this part of it, was ended from outside
    WALLTIME = auto()  # the job's time was up, and the task had only some of it
    TOO_LONG = auto()  # the job's time was up, and the task had all of it
    JOB_SPARE = auto()  # we cancelled the job as idle, just as the task reached it


# A task is given up at this many deaths of one cause. Unless it is too long, the pool then tries it alone, and counts
# afresh. A lost job is seldom the task's doing, but PBS and SGE end a whole job that takes too much memory.
_DEATHS_TO_GIVE_UP = {Cause.CRASH: 2, Cause.JOB_LOST: 5, Cause.WALLTIME: 10, Cause.TOO_LONG: 2}


class GivenUp(KilledWorker):
    """The KilledWorker of a batch cluster, where the cause is known."""

    cause: Cause


class Tally:
    """Counts the deaths of each task's workers."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[object, Cause]] = Counter()

    def count(self, death: KilledWorker, cause: Cause) -> None:
        """Raise GivenUp if this death is one too many."""
        self._counts[death.task, cause] += 1
        if self._counts[death.task, cause] >= _DEATHS_TO_GIVE_UP.get(cause, math.inf):
            given_up = GivenUp(*death.args)
            given_up.cause = cause
            raise given_up


def cause_of(death: KilledWorker) -> Cause:
    return death.cause if isinstance(death, GivenUp) else Cause.CRASH


def was_too_long(death: KilledWorker) -> bool:
    """If so, the task would fare no better alone."""
    return cause_of(death) is Cause.TOO_LONG


def why_killed(death: KilledWorker, settings: ClusterSettings) -> str:
    """The cause and the remedy, to follow the name of the image whose task was given up."""
    cause = cause_of(death)
    if cause in (Cause.TOO_LONG, Cause.WALLTIME):
        return (
            f"one of its steps takes longer than a job lasts (cluster.walltime = {settings.walltime}). "
            "Raise that, or use a smaller tile_size."
        )
    if cause is Cause.JOB_LOST:
        return (
            "the batch system ended its job each time, also when it ran alone. Read the jobs' logs. "
            f"If they ran out of memory, {memory_advice(settings)}."
        )
    return (
        "its worker died each time, also when it ran alone. It may need more memory "
        f"({memory_advice(settings)}), or it may crash a decoder (export it again)."
    )


def memory_advice(settings: ClusterSettings) -> str:
    """How to give one task more memory on this kind of cluster, as a clause."""
    if settings.kind != "local":
        return "raise cluster.memory, lower cluster.cores, or use a smaller tile_size"
    if settings.scheduler:
        return "start workers with a larger --memory-limit, or use a smaller tile_size"
    return "use fewer workers, or a smaller tile_size"
