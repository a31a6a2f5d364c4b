"""How many threads `segment` gives one image."""

import threading
from numbers import Integral

from modeseek.core.errors import SettingsError

# With fewer pixels each, threads spend more time on waiting for the GIL than they save.
_PIXELS_A_THREAD = 500_000


def threads_for(n_pixels: int, asked: int | None) -> int:
    if asked is None:
        useful = n_pixels // _PIXELS_A_THREAD
        # Any other thread is likely one of a pool, such as a Dask worker's, which has the cores busy already.
        is_main = threading.current_thread() is threading.main_thread()
        return min(useful, _n_cores()) if useful > 1 and is_main else 1
    if not isinstance(asked, Integral) or asked < 1:
        raise SettingsError(
            f"threads must be a whole number of at least 1, or None to choose by itself, not {asked!r}."
        )
    return int(asked)


def _n_cores() -> int:
    """Dask knows the limits of containers and batch jobs. It takes longer to import than a small image to segment."""
    from dask.system import CPU_COUNT

    return CPU_COUNT
