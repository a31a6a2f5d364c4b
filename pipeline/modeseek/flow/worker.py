"""A local worker process: `python -m modeseek.flow.worker ADDRESS FOLDER`.

It lives as long as its stdin. Once it has started, it says so with a file in the folder.
"""

import asyncio
import gc
import os
import sys
import threading
from pathlib import Path


def _exit_with_driver() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the driver closes the pipe, or dies
    os._exit(0)


async def _work(address: str, folder: str) -> None:
    from distributed import Worker

    import modeseek.flow.tasks  # noqa: F401

    gc.freeze()  # so that collections do not walk the libraries' objects again and again
    # With a memory limit, Dask would pause a worker in the middle of a large image for good.
    async with Worker(
        address, nthreads=1, host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0", memory_limit=0
    ) as worker:
        Path(folder, str(os.getpid())).touch()
        await worker.finished()


if __name__ == "__main__":
    threading.Thread(target=_exit_with_driver, daemon=True).start()
    asyncio.run(_work(*sys.argv[1:]))
