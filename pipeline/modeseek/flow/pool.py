"""A Dask cluster as the driver uses it: a bounded stream of tasks, watched while it runs."""

import json
import logging
import os
import pickle
import queue
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker, Security

from modeseek.config import ClusterSettings
from modeseek.errors import ClusterError, ModeseekError
from modeseek.flow import batch, checks
from modeseek.flow.local import LocalWorkers, default_workers
from modeseek.flow.progress import Progress

log = logging.getLogger("modeseek")
Item = TypeVar("Item")

# Tasks are submitted this far ahead, so memory does not grow with the collection.
_MIN_WINDOW = 200
_QUIET_WAIT_SECONDS = 5


def batches(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """Batches of at most `most`, and smaller while that leaves too few to share out."""
    size = max(1, min(most, len(items) // 16))
    return [items[start : start + size] for start in range(0, len(items), size)]


class Pool:
    def __init__(
        self, client: Client, progress: Progress, local: LocalWorkers | None, fixed: bool, awaited: Callable[[], str]
    ) -> None:
        self.client, self.progress = client, progress
        self.on_tick: Callable[[], None] = lambda: None
        self._local, self._fixed, self._awaited = local, fixed, awaited
        self.n_threads, self._ticked, self._next_notice = 0, 0.0, time.monotonic() + _QUIET_WAIT_SECONDS

    @property
    def is_local(self) -> bool:
        return self._local is not None

    def fit(self, n_tasks: int, task_bytes: int = 0) -> None:
        """Size a local cluster for the work, unless the user chose its size."""
        if self._local and not self._fixed:
            self._local.scale(default_workers(n_tasks, task_bytes))

    def wait_for_worker(self) -> None:
        self._tick()
        while not self.n_threads:
            time.sleep(0.05)
            self._ticked = 0
            self._tick()

    def submit(self, function: Callable[..., Any], *args: Any, after: Sequence[Future] = ()) -> Future:
        """Run function(*args, *results of `after`).

        The call travels as bytes inside a function that travels by value. So the scheduler needs no
        modeseek, and a worker without it fails the task where it would otherwise drop its connection.
        """

        def call(packed: bytes, *results: Any) -> Any:
            return pickle.loads(packed)(*results)

        packed = pickle.dumps(partial(function, *args))
        with self._connected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # an image in memory has to travel
            return self.client.submit(call, packed, *after, key=f"{function.__name__}-{uuid.uuid4().hex}")

    def map(
        self, function: Callable[..., Any], items: Iterable[Item], *args: Any, data: Callable[[Item], Any] | None = None
    ) -> Iterator[tuple[Item, Any]]:
        """Yield (item, function(item, *args)) as tasks end. The array `data(item)` is one more argument.

        A worker's death is blamed on all its tasks, so those are tried again one at a time. One
        that kills its worker then too gives the KilledWorker as its result.
        """
        suspects = []
        for item, result in self._stream(function, iter(items), args, data):
            if isinstance(result, KilledWorker):
                suspects.append(item)
            else:
                yield item, result
        for item in suspects:
            yield from self._stream(function, iter([item]), args, data)

    def _stream(
        self,
        function: Callable[..., Any],
        items: Iterator[Item],
        args: Sequence[Any],
        data: Callable[[Item], Any] | None,
    ) -> Iterator[tuple[Item, Any]]:
        ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
        running: dict[Future, Item] = {}
        try:
            while True:
                window = 2 * self.n_threads + 1 if data else max(_MIN_WINDOW, 4 * self.n_threads)
                for item in islice(items, max(0, window - len(running))):
                    array = data(item) if data else None
                    if array is not None and array.chunks:  # the cluster computes it
                        future = self.submit(function, item, *args, after=[self.client.compute(array)])
                    else:
                        future = self.submit(function, item, *args, *[array] * (array is not None))
                    running[future] = item
                    future.add_done_callback(ended.put)
                if not running:
                    return
                self._tick()
                with suppress(queue.Empty):
                    future = ended.get(timeout=0.2)
                    try:
                        result = self.result(future)
                    except KilledWorker as death:
                        result = death
                    yield running.pop(future), result
        finally:
            for future in running:
                future.release()

    def result(self, future: Future) -> Any:
        """Wait for a task, without ceasing to watch the cluster."""
        while True:
            try:
                with self._connected():
                    return future.result(timeout=None if future.status == "error" else 1)
            except TimeoutError:
                if future.status == "error":
                    raise
                self._tick()
            except (ModeseekError, KilledWorker):
                raise
            except Exception:
                checks.check_workers(self.client)  # a worker with another version, or none, fails like this
                raise

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise
        except Exception as error:
            if (
                isinstance(error, CancelledError | ConnectionError)
                or type(error).__name__ == "CommClosedError"
                or self.client.status != "running"
            ):
                raise ClusterError("The connection to the Dask scheduler was lost. Check that it runs.") from None
            raise

    def _tick(self) -> None:
        self.progress.check_cancelled()
        now = time.monotonic()
        if now - self._ticked < 1:
            return
        self._ticked = now
        if self._local:
            self._local.replace_dead()
        with self._connected():
            if self.client.status != "running":
                raise ConnectionError
            self.n_threads = sum(self.client.nthreads().values())
        if self.n_threads:
            self._next_notice = now + _QUIET_WAIT_SECONDS
        elif now > self._next_notice:
            log.warning("No workers yet: waiting for %s.", self._awaited())
            self._next_notice = now + 60
        self.on_tick()


@contextmanager
def connect(settings: ClusterSettings, client: Client | None, progress: Progress, n_tasks: int) -> Iterator[Pool]:
    """Use the client, or the scheduler in the settings, or else start a cluster and stop it after."""
    local = None
    with ExitStack() as stack:
        if client is None and settings.scheduler:
            client = stack.enter_context(_client_of(settings))
        if client is not None:
            address = client.scheduler.address if client.scheduler else None
            if address is None:
                raise ClusterError("The client is closed. Pass one that is connected, or none for a local cluster.")
            awaited: Callable[[], str] = partial(str, f"one to join {address}. Start one with `dask worker {address}`")
        elif settings.kind == "local":
            local = LocalWorkers()
            stack.callback(local.close)
            local.scale(settings.workers or default_workers(n_tasks))
            client = stack.enter_context(Client(local.cluster, set_as_default=False))
            awaited = partial(str, "the local worker processes to start")
        else:
            cluster = stack.enter_context(batch.batch_cluster(settings))
            awaited = batch.start_jobs(cluster, settings)
            client = stack.enter_context(Client(cluster, set_as_default=False))
        if find_spec("bokeh") or (settings.scheduler and "dashboard" in client.scheduler_info().get("services", ())):
            log.info("Dashboard: %s", client.dashboard_link)
        yield Pool(client, progress, local, settings.workers is not None, awaited)


def _client_of(settings: ClusterSettings) -> Client:
    address = str(settings.scheduler)
    is_file = "://" not in address and (os.path.exists(address) or not address.rpartition(":")[2].isdigit())
    files = {
        "tls_ca_file": settings.tls_ca_file,
        "tls_client_cert": settings.tls_cert,
        "tls_client_key": settings.tls_key,
    }
    files = {name: path for name, path in files.items() if path}
    for path in [address] * is_file + list(map(str, files.values())):
        if not os.path.isfile(path):
            raise ClusterError(f"{path} does not exist. Check the path; a scheduler's address is tcp://host:port.")
    try:
        if is_file:
            with open(address, "rb") as file:
                address = json.load(file)["address"]
        security = Security(require_encryption=True, **files) if files else Security()
        if address.startswith("tls://") and not security.get_connection_args("client")["ssl_context"]:
            raise ValueError("no certificate is set")
        with warnings.catch_warnings(action="ignore"):  # of differing library versions; ours is checked later
            return Client(address, security=security, timeout=10, set_as_default=False)
    except Exception as error:
        raise ClusterError(
            f"Cannot connect to the scheduler {address}: {error.__cause__ or error}. "
            "Check that it runs, its address, and for tls:// the cluster.tls_ settings."
        ) from None
