"""runs/: a record for each run that has not finished, and the failures of those that have.

A record is how a worker knows that it sees the same store as the driver, how `info` shows progress,
and how readers know that metrics/ may be behind the images.
"""

import os
import socket
import time
from collections.abc import Mapping
from typing import Any

import psutil

from modeseek.store import encoding, layout
from modeseek.store.root import Store

# A driver rewrites its record this often, and one that has been silent much longer is dead.
HEARTBEAT_SECONDS = 5
_SILENCE_SECONDS = 120

Failures = dict[str, dict[str, Any]]  # by image id: source, error, coords


def write_record(store: Store, run_id: str, state: Mapping[str, Any]) -> None:
    record = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time(), **state}
    (store.folder / layout.RUNS).put({f"{run_id}/zarr.json": encoding.to_json(encoding.group(record))})


def read_record(store: Store, run_id: str) -> dict[str, Any] | None:
    return (store.folder / f"{layout.RUNS}/{run_id}").attributes()


def remove_record(store: Store, run_id: str) -> None:
    store.folder.remove(f"{layout.RUNS}/{run_id}")


def records(store: Store) -> dict[str, dict[str, Any]]:
    names = [name for name in (store.folder / layout.RUNS).names() if "." not in name]
    return {name: record for name in names if (record := read_record(store, name))}


def is_live(record: Mapping[str, Any]) -> bool:
    if record.get("stopped") or time.time() - record["time"] > _SILENCE_SECONDS:
        return False
    try:
        return record["host"] != socket.gethostname() or psutil.Process(record["pid"]).status() != "zombie"
    except psutil.NoSuchProcess:
        return False


def live_runs(store: Store) -> set[str]:
    return {name for name, record in records(store).items() if is_live(record)}


def failures(store: Store) -> Failures:
    """The images that failed when they were last tried, in finished runs and in unfinished ones."""
    known = dict(((store.folder / layout.RUNS).attributes() or {}).get("failures", {}))
    for record in records(store).values():
        known |= record["failures"]
    return known


def write_failures(store: Store, known: Failures) -> None:
    (store.folder / layout.RUNS).put({"zarr.json": encoding.to_json(encoding.group({"failures": known}))})
