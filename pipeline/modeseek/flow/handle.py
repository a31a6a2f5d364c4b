"""The handle of a run that goes on in the background."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from modeseek.flow.progress import Progress, Summary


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
