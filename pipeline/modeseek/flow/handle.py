"""Start a run from Python, and wait for it or not."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from distributed import Client

from modeseek.config import ConfigLike, as_config
from modeseek.core.locations import Place
from modeseek.flow.driver import Inputs, drive
from modeseek.flow.progress import Progress, Summary


def run(
    inputs: Inputs,
    store: Place,
    config: ConfigLike = None,
    client: Client | None = None,
    *,
    overwrite: bool = False,
    sample: int | None = None,
) -> Summary:
    """Segment every image of `inputs` that is not in `store` yet, and write the metrics.

    `inputs` are files, folders, globs, lists or s3:// addresses, or one DataArray with the dims
    image, y, x and perhaps channels, in memory or backed by Dask. Work runs on `client`, or else on
    the cluster that `config.cluster` describes, by default this machine's cores. An image that
    fails is listed in the summary, and raises nothing. `overwrite` deletes the store's results
    first. `sample` takes that many images at random, the same ones every time.
    """
    return drive(inputs, store, as_config(config), Progress(), client=client, overwrite=overwrite, sample=sample)


class Run:
    """A run that goes on in the background."""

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
        return self._outcome.done()

    def result(self, timeout: float | None = None) -> Summary:
        """Wait for the end. Raises what `run` would, RunStopped after `cancel`, or TimeoutError."""
        return self._outcome.result(timeout)

    def cancel(self) -> None:
        """Stop, and wait until that has happened. Finished images are kept."""
        self.progress.cancelled.set()
        self._outcome.exception()

    def __repr__(self) -> str:
        progress = self.progress
        return (
            f"<modeseek.Run {progress.stage}: {progress.done} done, {progress.skipped} skipped, {progress.failed} "
            "failed>"
        )


def submit(
    inputs: Inputs,
    store: Place,
    config: ConfigLike = None,
    client: Client | None = None,
    *,
    overwrite: bool = False,
    sample: int | None = None,
) -> Run:
    """Like `run`, but return at once."""
    return Run(partial(drive, inputs, store, as_config(config), client=client, overwrite=overwrite, sample=sample))
