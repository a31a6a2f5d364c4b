"""Why an image failed, in words for its row of the metrics."""

from typing import Any, NamedTuple, Protocol

from distributed import KilledWorker

from modeseek.config import ClusterSettings
from modeseek.core.errors import ClusterError, InputError, StoreError
from modeseek.core.locations import filesystem, printable
from modeseek.flow.cluster.checks import cannot_see, worker_name
from modeseek.flow.cluster.deaths import memory_advice, why_killed
from modeseek.store.folder import PathError
from modeseek.store.runs import FailureRow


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
        return outcome._replace(error=f"{outcome.error} To have more for it, {memory_advice(cluster)}.")
    return _genuine(outcome)


def _genuine(failure: Failure) -> Failure:
    """A file that is here but not on the worker is the cluster's fault, not the file's."""
    if failure.unseen_by and filesystem(failure.location).exists(failure.location):
        raise ClusterError(cannot_see(failure.unseen_by, f"the input {failure.location}"))
    return failure
