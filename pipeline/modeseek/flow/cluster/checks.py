"""Whether workers can do this run's work: the same modeseek, the same inputs and the same store."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from distributed import Client, get_worker

from modeseek.config import Config
from modeseek.core.errors import ClusterError, StoreError
from modeseek.core.locations import filesystem
from modeseek.flow.parts import LabelFiles
from modeseek.store.opening import find_store
from modeseek.store.root import Store
from modeseek.store.runs import Runs
from modeseek.version import __version__

_checked_runs: set[str] = set()


class Job(NamedTuple):
    """What every task of a run is given."""

    config: Config
    store: Store | None = None  # None until there is one
    run_id: str | None = None  # None until the run has written its record
    version: str = __version__
    plan_id: str | None = None  # stands for the run until then, so that a worker checks once and not for each image
    label_files: LabelFiles | None = None  # if a set is of the user's own labels

    def require_fit_worker(self) -> None:
        """Tasks call this first, which also checks the workers that join late."""
        stage = self.run_id or self.plan_id
        if stage in _checked_runs:
            return
        if self.version != __version__:
            raise ClusterError(_wrong_version(worker_name(), __version__, self.version))
        if self.store is None:
            return
        try:
            found = find_store(self.store.location)
            visible = found is not None and (self.run_id is None or Runs(found.folder).record(self.run_id))
        except StoreError as error:
            raise ClusterError(f"Worker {worker_name()}: {error}") from None
        if found is None or not visible:
            raise ClusterError(cannot_see(worker_name(), f"the store {self.store.location}"))
        if found.header.digest != self.store.header.digest:
            raise StoreError(f"{found.location} was taken by a run with other settings. Use another store.")
        if stage:
            _checked_runs.add(stage)

    def reach_store(self) -> Store:
        """The same for a task that needs the store."""
        self.require_fit_worker()
        assert self.store is not None
        return self.store


def worker_name() -> str:
    with suppress(ValueError):
        worker = get_worker()
        return _named(worker.name, worker.address)
    return "in this process"


def _named(name: object, address: str) -> str:
    return address if name == address else f"{name} ({address})"


def cannot_see(worker: str, what: str) -> str:
    return (
        f"Worker {worker} cannot see {what}. Inputs and the store must be at the same path on every "
        "worker: put them on a shared disk, or on s3://."
    )


def _wrong_version(worker: str, theirs: str | None, ours: str) -> str:
    has = f"has modeseek {theirs}" if theirs else "cannot import modeseek"
    return f"Worker {worker} {has}, but this is modeseek {ours}. Install the same version on every worker."


def _reach_probe(job: Job | None, inputs: Sequence[str], dask_worker: Any) -> str | None:
    name = _named(dask_worker.name, dask_worker.address)
    for location in inputs:
        with suppress(Exception):
            if filesystem(location).exists(location):
                continue
        return cannot_see(name, f"the input {location}")
    try:
        if job:
            job.require_fit_worker()
    except ClusterError as error:
        return str(error).replace("in this process", name, 1)
    return None


def check_workers(client: Client, job: Job | None = None, inputs: Sequence[str] = ()) -> None:
    """Ask every worker that is there now. One that dies meanwhile is not held against the run."""

    # A nested function travels by value, so it runs even where modeseek is missing.
    def name_and_version(dask_worker: Any) -> Any:
        try:
            from modeseek.version import __version__ as theirs
        except Exception:
            return dask_worker.name, None
        return dask_worker.name, theirs

    for address, (name, version) in client.run(name_and_version, on_error="ignore").items():
        if version != __version__:
            raise ClusterError(_wrong_version(_named(name, address), version, __version__))
    if problems := list(filter(None, client.run(_reach_probe, job, inputs, on_error="ignore").values())):
        raise ClusterError("\n".join(problems[:5]))
