"""What a cluster must not leave behind, such as jobs and credentials, however its run ends.

A `finally` is not enough. Ctrl-C can cut it short, and when a script ends, Python halts a run in the background
wherever it is, also in the middle of cleaning up. `TemporaryDirectory` does not help: it gives up its claim on the
exit before it begins to delete. So here a claim is made before the thing itself, and is kept until that is gone.
"""

import atexit
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from modeseek.core.errors import RunStopped

_claims: dict[object, Callable[[], None]] = {}
_making = threading.Lock()  # so that the exit finds nothing half made
_exiting = threading.Event()


@contextmanager
def temporarily(make: Callable[[], None], remove: Callable[[], None]) -> Iterator[None]:
    """Call `make`, and `remove` when the block ends. If Python exits before that is through, it calls `remove` too.

    So `remove` must bear being called twice, by two threads at once, and after a `make` that failed.
    """
    claim = object()
    try:
        with _making:
            if _exiting.is_set():
                raise RunStopped("Python is exiting. Wait for the run with `Run.result` before the script ends.")
            _claims[claim] = remove
            make()
        yield
    finally:
        remove()
        _claims.pop(claim, None)


@contextmanager
def private_folder(parent: str, prefix: str, fill: Callable[[Path], None] = lambda folder: None) -> Iterator[Path]:
    """A new folder that only this user can open. `fill` writes the files that must not outlast it."""
    folder = Path(parent, prefix + uuid.uuid4().hex[:16])

    def make() -> None:
        folder.mkdir(mode=0o700)
        fill(folder)

    # Windows cannot delete a file that is open, as in a virus scanner. That must not fail a finished run.
    with temporarily(make, partial(shutil.rmtree, folder, ignore_errors=True)):
        yield folder


@atexit.register
def _remove_all() -> None:
    with _making:
        _exiting.set()
    with ExitStack() as stack:  # the last first, and each also if Ctrl-C cuts another short
        for remove in _claims.copy().values():
            stack.callback(remove)
