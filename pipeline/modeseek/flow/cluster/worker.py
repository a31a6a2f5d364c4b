"""A local worker process: `python -m modeseek.flow.cluster.worker ADDRESS DRIVER_PID READY_FILE`.

Its TLS credentials are in its environment. It ends when the driver does, however that ends.
Once it has joined the scheduler, it makes READY_FILE.
"""

import asyncio
import gc
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil


def _exit_with_driver(driver_pid: int) -> None:
    if sys.platform == "win32":
        # A read of stdin that is pending there blocks the loading of numpy's libraries (numpy#24290).
        with suppress(psutil.NoSuchProcess):
            psutil.Process(driver_pid).wait()
    else:
        # A killed driver keeps its pid until its parent reaps it, but its end of this pipe closes at once.
        os.read(sys.stdin.fileno(), 1)
    os._exit(0)


async def _work(address: str, ready_file: Path) -> None:
    gc.disable()  # imports make many objects, and little garbage
    from distributed import Worker

    import modeseek.flow.tasks  # noqa: F401
    from modeseek.flow.cluster.scheduler import HTTP_ADDRESS

    gc.freeze()  # so that collections do not walk the libraries' objects again and again
    gc.enable()
    async with Worker(
        address,
        nthreads=1,
        protocol="tls",
        host="127.0.0.1",
        dashboard=False,
        dashboard_address=HTTP_ADDRESS,
        memory_limit=0,  # with one, Dask would pause a worker in the middle of a large image for good
    ) as worker:
        ready_file.touch()
        await worker.finished()


def main() -> None:
    address, driver_pid, ready_file = sys.argv[1:]
    threading.Thread(target=_exit_with_driver, args=[int(driver_pid)], daemon=True).start()
    asyncio.run(_work(address, Path(ready_file)))


if __name__ == "__main__":
    main()
