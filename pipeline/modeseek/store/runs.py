"""runs/: a record for each run that has not finished, and a ledger of the images that have no result.

A record is how a worker knows that it sees the same store as the driver, how `info` shows progress, how runs
keep out of each other's way, and how the next run knows that some results may not have reached the disk.
"""

import re
import socket
import time
from typing import Any

import psutil
from pydantic import BaseModel

from modeseek.store import encoding, layout
from modeseek.store.folder import Folder, parse_metadata

RUN_ID = re.compile("[0-9a-f]{32}")
# A driver rewrites its record this often, and one that has been silent much longer is dead.
HEARTBEAT_SECONDS = 5
_SILENCE_SECONDS = 120


class FailureRow(BaseModel):
    """An image that has no result, and why."""

    source: str
    error: str
    coords: dict[str, Any] = {}


Failures = dict[str, FailureRow]  # by image id


class RunRecord(BaseModel):
    """The defaults describe a run whose record a power cut has emptied."""

    host: str = "an unknown machine"
    pid: int = 0
    time: float = 0
    total: int = 0
    done: int = 0
    stopped: bool = False
    is_writing: bool = True  # it has begun to change the store
    has_turn: bool = False  # see `flow.upkeep.presence`
    failures: Failures = {}

    def is_live(self) -> bool:
        if self.stopped or time.time() - self.time > _SILENCE_SECONDS:
            return False
        try:
            return self.host != socket.gethostname() or psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


class Claims(BaseModel):
    """What a run means to store: under which settings, and which content under each id."""

    digest: str
    contents: dict[str, str]


class Ledger(BaseModel):
    """`missing` has each image from before a run withdraws or begins it until a run that stored it has finished.

    So however a run ends, no image drops out of the tables. A result or a failure stands over an entry there.
    """

    failures: Failures = {}
    missing: Failures = {}
    last_run: str = ""  # the last that wrote this


class Runs:
    """The runs/ of the store in a folder. The store need not exist yet."""

    def __init__(self, root: Folder) -> None:
        self.folder = root / layout.RUNS

    def _write(self, group: str, fields: BaseModel) -> None:
        (self.folder / group).put_metadata(encoding.to_json(encoding.group(fields.model_dump())))

    def write_record(self, run_id: str, record: RunRecord) -> None:
        self._write(run_id, record)

    def record(self, run_id: str) -> RunRecord | None:
        data = (self.folder / run_id).get("zarr.json")
        if data is None:
            return None
        metadata = parse_metadata(data)
        return RunRecord.model_validate(metadata["attributes"]) if metadata else RunRecord()

    def records(self) -> dict[str, RunRecord]:
        run_ids = filter(RUN_ID.fullmatch, self.folder.subfolders())
        return {run_id: record for run_id in run_ids if (record := self.record(run_id))}

    def live(self) -> dict[str, RunRecord]:
        return {run_id: record for run_id, record in self.records().items() if record.is_live()}

    def remove_record(self, run_id: str) -> None:
        (self.folder / run_id).remove("zarr.json")
        (self.folder / run_id).remove_tree()

    def write_claims(self, run_id: str, claims: Claims) -> None:
        self._write(f"{run_id}/claims", claims)

    def claims(self, run_id: str) -> Claims | None:
        attributes = (self.folder / run_id / "claims").attributes()
        return Claims.model_validate(attributes) if attributes else None

    def ledger(self) -> Ledger | None:
        attributes = self.folder.attributes()
        return None if attributes is None else Ledger.model_validate(attributes)

    def write_ledger(self, run_id: str, ledger: Ledger) -> None:
        self._write("", ledger.model_copy(update={"last_run": run_id}))

    def current_ledger(self) -> Ledger:
        """The ledger, with the failures of unfinished runs too."""
        ledger = self.ledger() or Ledger()
        for record in self.records().values():
            ledger.failures |= record.failures
        return ledger
