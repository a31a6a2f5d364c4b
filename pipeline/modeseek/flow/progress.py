"""What a run tells its caller, while it runs and at its end."""

import threading
from dataclasses import dataclass, field

from modeseek.core.errors import RunStopped


@dataclass
class Progress:
    """The run updates this, and any thread may read it."""

    stage: str = "starting"
    completed: int = 0  # of this stage's
    total: int = 0
    done: int = 0  # images segmented so far
    failed: int = 0
    skipped: int = 0
    tile_steps: int = 0  # tasks of tiled images that have ended
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False)

    def begin(self, stage: str, total: int = 0) -> None:
        self.stage, self.completed, self.total = stage, 0, total

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise RunStopped("The run was cancelled. Finished images are kept; run it again to go on.")


@dataclass(frozen=True)
class Summary:
    store: str
    done: int  # segmented by this run
    skipped: int  # in the store already
    failed: dict[str, str]  # the cause, by image id
    passed_over: dict[str, int]  # files that are not images, by extension
    seconds: float
