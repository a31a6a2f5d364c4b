"""Why an image failed or its worker died, how often a task is forgiven for that, and what to tell the user."""

import math
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from distributed import KilledWorker

from modeseek.config import ClusterSettings
from modeseek.core.errors import ClusterError, InputError, StoreError
from modeseek.core.locations import filesystem, printable
from modeseek.flow.cluster.checks import cannot_see, worker_name
from modeseek.store.folder import PathError
from modeseek.store.runs import FailureRow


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


def given_up(death: KilledWorker, cause: Cause, n_deaths: int) -> GivenUp | None:
    """The end of a task that has lost so many workers to this cause, or None if it deserves another."""
    if n_deaths < _DEATHS_TO_GIVE_UP.get(cause, math.inf):
        return None
    end = GivenUp(*death.args)
    end.cause = cause
    return end


def was_too_long(death: KilledWorker) -> bool:
    return isinstance(death, GivenUp) and death.cause is Cause.TOO_LONG


def why_killed(death: KilledWorker, settings: ClusterSettings) -> str:
    """The cause and the remedy, to follow the name of the image whose task was given up."""
    cause = death.cause if isinstance(death, GivenUp) else Cause.CRASH
    if cause in (Cause.TOO_LONG, Cause.WALLTIME):
        return (
            f"one of its steps takes longer than a job lasts (cluster.walltime = {settings.walltime}). "
            "Raise that, or use a smaller tile_size."
        )
    if cause is Cause.JOB_LOST:
        return (
            "the batch system ended its job each time, also when it ran alone. Read the jobs' logs. "
            f"If they ran out of memory, {_memory_advice(settings)}."
        )
    return (
        "its worker died each time, also when it ran alone. It may need more memory "
        f"({_memory_advice(settings)}), or it may crash a decoder (export it again)."
    )


def _memory_advice(settings: ClusterSettings) -> str:
    """How to give one task more memory on this kind of cluster, as a clause."""
    if settings.kind != "local":
        return "raise cluster.memory, lower cluster.cores, or use a smaller tile_size"
    if settings.scheduler:
        return "start workers with a larger --memory-limit, or use a smaller tile_size"
    return "use fewer workers, or a smaller tile_size"


class Subject(Protocol):
    """An input file, or one image of it."""

    @property
    def id(self) -> str: ...
    @property
    def location(self) -> str: ...
    @property
    def coords(self) -> dict[str, Any]: ...


class Failure(NamedTuple):
    id: str
    location: str
    coords: dict[str, Any]
    error: str
    unseen_by: str | None = None  # the worker, if the file was not there for it
    lacked_memory: bool = False

    @classmethod
    def of(cls, image: Subject, error: Exception) -> "Failure":
        text = str(error)
        if isinstance(error, MemoryError):
            text = f"{image.location}: there was not enough memory."
        elif not isinstance(error, InputError | PathError):
            text = f"{image.location}: modeseek failed ({type(error).__name__}: {error}). Please report this."
        elif not text.startswith(printable(image.location)):
            text = f"{image.location}: {error}"
        missing = not filesystem(image.location).exists(image.location)
        unseen_by = worker_name() if missing else None
        return cls(image.id, image.location, image.coords, printable(text), unseen_by, isinstance(error, MemoryError))

    def row(self) -> FailureRow:
        coords = {name: value for name, value in self.coords.items() if value is not None}
        return FailureRow(source=printable(self.location), error=self.error, coords=coords)


def stops_the_run(error: Exception) -> bool:
    """Only a fault of the store as a whole does, such as a full disk. Any other fails its image alone."""
    return isinstance(error, StoreError) and not isinstance(error, PathError)


def as_failure(image: Subject, outcome: Failure | KilledWorker, cluster: ClusterSettings) -> Failure:
    """On the driver: the failure of an image whose task gave one, or was given up because its workers died."""
    if isinstance(outcome, KilledWorker):
        error = f"{printable(image.location)}: {why_killed(outcome, cluster)}"
        return Failure(image.id, image.location, image.coords, error)
    if outcome.lacked_memory:
        return outcome._replace(error=f"{outcome.error} To have more for it, {_memory_advice(cluster)}.")
    # A file that is here but not on the worker is the cluster's fault, not the file's.
    if outcome.unseen_by and filesystem(outcome.location).exists(outcome.location):
        raise ClusterError(cannot_see(outcome.unseen_by, f"the input {outcome.location}"))
    return outcome
