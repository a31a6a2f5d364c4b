"""A run as other runs see it: its record in the store, its claims, and its turns.

Several runs may segment into one store at once. But only one at a time may prepare the store or write its
metrics, so they take turns at those. A run raises the flag `has_turn` in its record and then reads the others'
records; it goes on only if no other flag is up. Two runs cannot both miss the other's flag, since each writes
before it reads. That needs no lock, which S3 and some shared disks lack, and a dead run's flag does not count.
"""

import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Self

from modeseek.core.errors import StoreError, some
from modeseek.flow.progress import Progress
from modeseek.store.folder import Folder
from modeseek.store.runs import HEARTBEAT_SECONDS, Claims, Failures, RunRecord, Runs

log = logging.getLogger("modeseek")
_QUIET_WAIT_SECONDS = 5


class Presence:
    """While this is entered, a thread keeps the run's record up to date."""

    def __init__(self, root: Folder, progress: Progress) -> None:
        self.id = uuid.uuid4().hex
        self.runs = Runs(root)
        self.total = 0
        self.failures: Failures = {}
        self._root = root
        self._progress = progress
        self._record = RunRecord(host=socket.gethostname(), pid=os.getpid(), is_writing=False)
        self._one_writer = threading.Lock()
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="modeseek heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._write_record()
        self._heart.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._stop_beating()
        if error is None:
            return
        with suppress(StoreError):  # the error that ended the run says more
            if self._record.is_writing:
                self._write_record(stopped=True)
            else:
                self.leave()

    def leave(self) -> None:
        """Remove the record, which says that all that the run wrote is on the disk. This also ends a turn."""
        self._stop_beating()
        self.runs.remove_record(self.id)
        self.runs.folder.remove_if_empty()

    def begin_writing(self) -> None:
        """From now on, a run that ends early leaves its record behind."""
        self._write_record(is_writing=True)

    def others(self) -> dict[str, RunRecord]:
        return {run_id: record for run_id, record in self.runs.records().items() if run_id != self.id}

    def live_others(self) -> dict[str, RunRecord]:
        return {run_id: record for run_id, record in self.others().items() if record.is_live()}

    def is_only_writer(self) -> bool:
        """A dead run's record counts too, since what that run wrote has not been checked."""
        return not any(record.is_writing for record in self.others().values())

    @contextmanager
    def turn(self) -> Iterator[None]:
        notice = time.monotonic() + _QUIET_WAIT_SECONDS
        while not self._take_turn():
            self._progress.check_cancelled()
            time.sleep(random.uniform(0.02, 0.5))  # at random, so that two runs do not collide again and again
            if time.monotonic() > notice:
                log.warning("Waiting for another run that is preparing or finishing %s.", self._root.location)
                notice += 60
        yield  # after an error, the turn ends with the run
        if not self._ended.is_set():
            self._write_record(has_turn=False)

    def _take_turn(self) -> bool:
        if self._is_another_runs_turn():
            return False
        self._write_record(has_turn=True)
        if self._is_another_runs_turn():
            self._write_record(has_turn=False)
        return self._record.has_turn

    def _is_another_runs_turn(self) -> bool:
        return any(record.has_turn for record in self.live_others().values())

    def claim(self, digest: str, contents: Mapping[str, str]) -> None:
        """In a turn: say what this run will store, unless a live run is storing something else there."""
        for run_id in self.live_others():
            theirs = self.runs.claims(run_id)
            if theirs is None:  # it has not had its turn yet, and will then see ours
                continue
            if theirs.digest != digest:
                raise StoreError(
                    f"Another run is writing to {self._root.location} with other settings. Use another store."
                )
            if clashes := [name for name, ours in contents.items() if theirs.contents.get(name, ours) != ours]:
                raise StoreError(
                    f"Another run is writing other files to {self._root.location} under the ids {some(clashes)}. "
                    "Use another store, or name the folder above the inputs, so that their ids differ."
                )
        self.runs.write_claims(self.id, Claims(digest=digest, contents=dict(contents)))

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            with suppress(StoreError):  # the run's own writes meet the same fault, and report it
                self._write_record()

    def _stop_beating(self) -> None:
        self._ended.set()
        self._heart.join()

    def _write_record(self, **flags: bool) -> None:
        with self._one_writer:
            done = self._progress.done + self._progress.skipped
            current = {"time": time.time(), "total": self.total, "done": done, "failures": self.failures.copy()}
            self._record = self._record.model_copy(update=current | flags)
            self.runs.write_record(self.id, self._record)
