"""Let one image use several threads. Kernels release the GIL, so they run side by side.

Work is shared out only in parts that write to different places, and whose results are taken in a fixed order. So the
number of threads changes no result. Outside `team`, as on Dask's workers, all work stays on the caller's thread.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class _Team(NamedTuple):
    pool: ThreadPoolExecutor  # of all threads but the caller's
    n_threads: int


_TEAM: ContextVar[_Team | None] = ContextVar("team", default=None)


@contextmanager
def team(n_threads: int) -> Iterator[None]:
    """Start threads for the work within. On an error or an interrupt, work that has not begun is dropped."""
    members = _Team(ThreadPoolExecutor(n_threads - 1, "modeseek"), n_threads) if n_threads > 1 else None
    token = _TEAM.set(members)
    try:
        yield
    finally:
        _TEAM.reset(token)
        if members:
            members.pool.shutdown(cancel_futures=True)


def side_by_side(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Call a function on each item, on as many of the team's threads as are free."""
    members = _TEAM.get()
    if members is None:
        return [function(item) for item in items]
    items = list(items)
    # The context takes the team along to the other thread, and numpy's error state too.
    futures = [members.pool.submit(copy_context().run, function, item) for item in items]
    # The caller takes back each item that no thread has begun. So it only ever waits for work that is under way, and
    # calls within calls cannot block each other.
    taken_back = {}
    for place, future in enumerate(futures):
        if not future.cancelled() and future.cancel():
            taken_back[place] = function(items[place])
    return [taken_back[place] if place in taken_back else future.result() for place, future in enumerate(futures)]


def shares(n_items: int) -> list[slice]:
    """Deal out some items in turn, as one slice for each thread. That suits work with a fixed cost for each call."""
    members = _TEAM.get()
    n_shares = min(members.n_threads, n_items) if members else 1
    return [slice(first, None, n_shares) for first in range(n_shares)]
