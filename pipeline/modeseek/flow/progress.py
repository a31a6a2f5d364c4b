"""What a run tells its caller: its workers' warnings, its progress and its end, also from the background."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from modeseek.core.errors import RunStopped

_kept: ContextVar[list[str] | None] = ContextVar("notices", default=None)


@contextmanager
def keeping_notices() -> Iterator[list[str]]:
    """Keep what this thread logs, for the driver to log in its place."""
    notices: list[str] = []
    token = _kept.set(notices)
    try:
        yield notices
    finally:
        _kept.reset(token)


def _keep(record: logging.LogRecord) -> bool:
    if (notices := _kept.get()) is not None:
        notices.append(record.getMessage())
    return notices is None


logging.getLogger("modeseek").addFilter(_keep)


@dataclass
class Progress:
    """How far a run is. The run updates this, and any thread may read it.

    Attributes
    ----------
    stage : str
        What the run is doing, such as "segmenting".
    completed, total : int
        How many items of this stage have ended, and how many it has. `total` is 0 where that is not known.
    done, failed, skipped : int
        The images so far that were segmented, that failed, and that were in the store already.
    tile_steps : int
        How many tasks of tiled images have ended.
    cancelled : threading.Event
        Set it to stop the run.

    Examples
    --------
    >>> import modeseek
    >>> progress = modeseek.Progress()
    >>> progress.begin("scoring", 12)
    >>> progress.stage, progress.completed, progress.total
    ('scoring', 0, 12)
    """

    stage: str = "starting"
    completed: int = 0
    total: int = 0
    done: int = 0
    failed: int = 0
    skipped: int = 0
    tile_steps: int = 0
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False)

    def begin(self, stage: str, total: int = 0) -> None:
        """Start counting a new stage. The run calls this.

        Parameters
        ----------
        stage
            Its name.
        total
            How many items it has, or 0 if that is not known.
        """
        self.stage = stage
        self.completed = 0
        self.total = total

    def check_cancelled(self) -> None:
        """End the run if that was asked for. The run calls this between tasks.

        Raises
        ------
        RunStopped
            If `cancelled` is set.
        """
        if self.cancelled.is_set():
            raise RunStopped("The run was cancelled. Finished images are kept; run it again to go on.")


@dataclass(frozen=True)
class Summary:
    """What a run did. `run` returns one.

    Attributes
    ----------
    store : str
        The store's absolute path or address.
    done : int
        How many images this run segmented.
    skipped : int
        How many were in the store already.
    failed : dict
        The cause of each failure, by image id.
    passed_over : dict
        How many files were not taken: by extension, or as thumbnails, masks, exports or excluded.
    seconds : float
        How long the run took.
    suggested_pattern : str or None
        A value for `input.pattern`, if none was set and the files seem to be one for each channel.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> summary = modeseek.run(images, "squares.zarr")
    >>> summary.done + summary.skipped
    2
    """

    store: str
    done: int
    skipped: int
    failed: dict[str, str]
    passed_over: dict[str, int]
    seconds: float
    suggested_pattern: str | None = None


class Run:
    """A run that goes on in the background. `submit` returns one.

    Attributes
    ----------
    progress : Progress
        How far it is.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> run = modeseek.submit(images, "squares.zarr")
    >>> summary = run.result()
    >>> run.done()
    True
    """

    def __init__(self, work: Callable[[Progress], Summary]) -> None:
        self.progress = Progress()
        self._outcome: Future[Summary] = Future()
        threading.Thread(target=self._work, args=[work], name="modeseek run", daemon=True).start()

    def _work(self, work: Callable[[Progress], Summary]) -> None:
        try:
            self._outcome.set_result(work(self.progress))
        except BaseException as error:
            self._outcome.set_exception(error)
        self.progress.stage = "stopped" if self._outcome.exception() else "finished"

    def done(self) -> bool:
        """Tell whether the run has ended, without waiting.

        Returns
        -------
        bool
            True once it has finished, failed or been cancelled.
        """
        return self._outcome.done()

    def result(self, timeout: float | None = None) -> Summary:
        """Wait for the end of the run.

        Parameters
        ----------
        timeout
            The most seconds to wait. By default there is no limit.

        Returns
        -------
        Summary
            What `run` would return.

        Raises
        ------
        ModeseekError
            What `run` would raise, or `RunStopped` after `cancel`.
        TimeoutError
            If the time is up. The run goes on.
        """
        return self._outcome.result(timeout)

    def cancel(self) -> None:
        """Stop the run, and wait until it has stopped. Finished images are kept."""
        self.progress.cancelled.set()
        self._outcome.exception()

    def __repr__(self) -> str:
        progress = self.progress
        return (
            f"<modeseek.Run {progress.stage}: {progress.done} done, {progress.skipped} skipped, {progress.failed} "
            "failed>"
        )
