"""Run a modeseek command, and measure the driver and its workers from outside."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    driver_cpu: float  # with the scheduler, which runs in it
    worker_cpu: float
    driver_bytes: int  # the peak of resident memory
    worker_bytes: int  # of the largest worker


def _peak_bytes(pid):
    with open(f"/proc/{pid}/status") as status:
        return next((1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM")), 0)


def watched(*arguments):
    started = time.perf_counter()
    cpu = {}
    peak = {}
    with psutil.Popen([sys.executable, "-m", "modeseek", *map(str, arguments)], stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error, OSError):
                for process in [driver, *driver.children()]:
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    peak[process.pid] = max(peak.get(process.pid, 0), _peak_bytes(process.pid))
            time.sleep(0.1)
    if driver.returncode:
        sys.exit(f"modeseek exited with {driver.returncode}")
    own_cpu = cpu.pop(driver.pid)
    own_peak = peak.pop(driver.pid)
    return Usage(time.perf_counter() - started, own_cpu, sum(cpu.values()), own_peak, max(peak.values(), default=0))
