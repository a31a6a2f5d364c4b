"""A Dask cluster as the driver uses it: a bounded stream of tasks, watched while it runs."""

import asyncio
import json
import logging
import os
import pickle
import queue
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import Any, TypeVar

import dask
from distributed import Client, Future, KilledWorker, Security, SpecCluster
from distributed.comm import CommClosedError

from modeseek.config import ClusterSettings
from modeseek.core.errors import ClusterError, ModeseekError
from modeseek.flow import failures
from modeseek.flow.cluster import checks
from modeseek.flow.cluster.batch import BatchWorkers, batch_workers
from modeseek.flow.cluster.local import LocalWorkers, default_workers
from modeseek.flow.cluster.scheduler import dashboard_link
from modeseek.flow.progress import Progress

log = logging.getLogger("modeseek")
Item = TypeVar("Item")

# For debugging, Dask keeps the last 1,000 messages of each connection. Each of ours may hold a model.
_SHORT_LOGS = {"distributed.admin.low-level-log-length": 2}
# Tasks are submitted this far ahead, so memory does not grow with the collection.
_MIN_WINDOW = 200
_QUIET_WAIT_SECONDS = 5
CONNECT_SECONDS = 10


def batches(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """Batches of at most `most`, and smaller while that leaves too few to share out."""
    size = max(1, min(most, len(items) // 16))
    return [items[start : start + size] for start in range(0, len(items), size)]


class Pool:
    def __init__(
        self,
        client: Client,
        progress: Progress,
        *,
        awaited: str,
        local: LocalWorkers | None = None,
        fixed: bool = False,
        batch: BatchWorkers | None = None,
    ) -> None:
        """`awaited` says what a wait for workers is for. `fixed` keeps `fit` from resizing a local cluster."""
        self.client = client
        self.progress = progress
        self.batch = batch
        self.n_threads = 0
        self._local = local
        self._fixed = fixed
        self._awaited = awaited
        self._deaths: Counter[tuple[object, failures.Cause]] = Counter()  # by task and cause
        self._ticked = 0.0
        self._next_notice = time.monotonic() + _QUIET_WAIT_SECONDS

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
        self,
        function: Callable[..., Any],
        items: Iterable[Item],
        *args: Any,
        data: Callable[[Item], Any] | None = None,
        split: Callable[[Item], list[Item]] = lambda item: [item],
    ) -> Iterator[tuple[Item, Any]]:
        """Yield (item, function(item, *args)) as tasks end. The array `data(item)` is one more argument.

        A worker's death is blamed on all its tasks, so their items are `split`, and tried again one at a time. One
        that kills its worker then too gives the KilledWorker as its result. So does one that is too long
        for a batch job, and would fare no better alone; `failures.why_killed` tells them apart.
        """
        suspects = []
        for item, result in self._stream(function, iter(items), args, data):
            if isinstance(result, KilledWorker) and (len(split(item)) > 1 or not failures.was_too_long(result)):
                suspects += split(item)
            else:
                yield item, result
        for item in suspects:
            yield from self._stream(function, iter([item]), args, data)

    def map_batches(
        self, function: Callable[..., Sequence[Any]], batched: Iterable[Sequence[Item]], *args: Any
    ) -> Iterator[tuple[Item, Any]]:
        """The same for a function that takes a batch of items, and gives a result for each."""
        for batch, results in self.map(function, batched, *args, split=lambda batch: [[item] for item in batch]):
            yield from zip(batch, [results] if isinstance(results, KilledWorker) else results, strict=True)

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
                    if array is None:
                        future = self.submit(function, item, *args)
                    elif array.chunks:  # the cluster computes it
                        future = self.submit(function, item, *args, after=[self.client.compute(array)])
                    else:
                        future = self.submit(function, item, *args, array)
                    running[future] = item
                    future.add_done_callback(ended.put)
                if not running:
                    return
                self._tick()
                try:
                    future = ended.get(timeout=0.2)
                except queue.Empty:
                    continue
                try:
                    result = self.result(future)
                except KilledWorker as death:
                    result = self._unless_forgiven(death)
                    if result is None:
                        with self._connected():
                            future.retry()
                        future.add_done_callback(ended.put)
                        continue
                yield running.pop(future), result
        finally:
            for future in running:
                future.release()

    def _unless_forgiven(self, death: KilledWorker) -> KilledWorker | None:
        """None if the task lost its batch worker and deserves another. On other clusters, Dask has decided that."""
        if self.batch is None:
            return death
        while (cause := self.batch.cause_of(death)) is None:
            time.sleep(0.1)
            self._tick()
        self._deaths[death.task, cause] += 1
        return failures.given_up(death, cause, self._deaths[death.task, cause])

    def result(self, future: Future) -> Any:
        """Wait for a task, without ceasing to watch the cluster."""
        # Not `future.result(timeout)`: a timeout cancels a fetch that Dask shares between results, and the next
        # call then ends in an UnboundLocalError. So the fetch runs on, while this thread watches the cluster.
        with self._connected():
            fetching = self.client.gather(future, asynchronous=True)
            loop: Any = self.client.loop
            fetch = asyncio.run_coroutine_threadsafe(fetching, loop.asyncio_loop)
        while not wait([fetch], timeout=1).done and not fetch.cancelled():
            self._tick()
        try:
            with self._connected():
                return fetch.result()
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
            if isinstance(error, CancelledError | ConnectionError | CommClosedError) or self.client.status != "running":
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
        if self.batch:
            self.batch.check()
        with self._connected():
            if self.client.status != "running":
                raise ConnectionError
            self.n_threads = sum(self.client.nthreads().values())
        if self.n_threads:
            self._next_notice = now + _QUIET_WAIT_SECONDS
        elif now > self._next_notice:
            log.warning("No workers yet: waiting for %s.", self._awaited)
            self._next_notice = now + 60


@contextmanager
def connect(settings: ClusterSettings, client: Client | None, progress: Progress, n_tasks: int) -> Iterator[Pool]:
    """Use the client, or the scheduler in the settings, or else start a cluster and stop it after."""
    with ExitStack() as stack:
        if client is None:
            stack.enter_context(dask.config.set(_SHORT_LOGS))
        if client is None and settings.scheduler:
            client = stack.enter_context(_client_of(settings))
        if client is not None:
            yield _borrowed_pool(client, settings, progress)
        elif settings.kind == "local":
            local = LocalWorkers(dashboard=settings.dashboard)
            stack.callback(local.close)
            local.scale(settings.workers or default_workers(n_tasks))
            client = stack.enter_context(_own_client(local.cluster, settings))
            awaited = "the local worker processes to start"
            yield Pool(client, progress, awaited=awaited, local=local, fixed=settings.workers is not None)
        else:
            batch = stack.enter_context(batch_workers(settings))
            client = stack.enter_context(_own_client(batch.cluster, settings))
            awaited = f"{settings.kind} to start the jobs named modeseek. If they end at once, read their logs"
            yield Pool(client, progress, awaited=awaited, batch=batch)


def _borrowed_pool(client: Client, settings: ClusterSettings, progress: Progress) -> Pool:
    if not client.scheduler:
        raise ClusterError("The client is closed. Pass one that is connected, or none for a local cluster.")
    if find_spec("bokeh") or (settings.scheduler and "dashboard" in client.scheduler_info().get("services", ())):
        log.info("Dashboard: %s", client.dashboard_link)
    address = client.scheduler.address
    return Pool(client, progress, awaited=f"one to join {address}. Start one with `dask worker {address}`")


def _own_client(cluster: SpecCluster, settings: ClusterSettings) -> Client:
    if settings.dashboard:
        log.info("Dashboard: %s", dashboard_link(cluster))
    return Client(cluster, set_as_default=False)


def _client_of(settings: ClusterSettings) -> Client:
    address = str(settings.scheduler)
    is_file = "://" not in address and (os.path.exists(address) or not address.rpartition(":")[2].isdigit())
    files = {
        "tls_ca_file": settings.tls_ca_file,
        "tls_client_cert": settings.tls_cert,
        "tls_client_key": settings.tls_key,
    }
    files = {name: path for name, path in files.items() if path}
    paths = [address] if is_file else []
    paths += map(str, files.values())
    for path in paths:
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
            return Client(address, security=security, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise ClusterError(
            f"Cannot connect to the scheduler {address}: {error.__cause__ or error}. "
            "Check that it runs, its address, and for tls:// the cluster.tls_ settings."
        ) from None
