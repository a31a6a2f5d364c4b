"""What a run tells its caller, while it runs and at its end."""

import threading
from dataclasses import dataclass, field

from modeseek.core.errors import RunStopped


@dataclass
class Progress:
    """How far a run is. The run updates this, and any thread may read it.

    Attributes
    ----------
    stage : str
        What the run is doing, such as "segmenting".
    completed, total : int
        How many items of this stage have ended, and how many it has. `total` is 0 where that is not known.
    done, failed, skipped : int
        The images so far that were segmented, that failed, and that were in the store already.
    tile_steps : int
        How many tasks of tiled images have ended.
    cancelled : threading.Event
        Set it to stop the run.

    Examples
    --------
    >>> import modeseek
    >>> progress = modeseek.Progress()
    >>> progress.begin("scoring", 12)
    >>> progress.stage, progress.completed, progress.total
    ('scoring', 0, 12)
    """

    stage: str = "starting"
    completed: int = 0
    total: int = 0
    done: int = 0
    failed: int = 0
    skipped: int = 0
    tile_steps: int = 0
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False)

    def begin(self, stage: str, total: int = 0) -> None:
        """Start counting a new stage. The run calls this.

        Parameters
        ----------
        stage
            Its name.
        total
            How many items it has, or 0 if that is not known.
        """
        self.stage = stage
        self.completed = 0
        self.total = total

    def check_cancelled(self) -> None:
        """End the run if that was asked for. The run calls this between tasks.

        Raises
        ------
        RunStopped
            If `cancelled` is set.
        """
        if self.cancelled.is_set():
            raise RunStopped("The run was cancelled. Finished images are kept; run it again to go on.")


@dataclass(frozen=True)
class Summary:
    """What a run did. `run` returns one.

    Attributes
    ----------
    store : str
        The store's absolute path or address.
    done : int
        How many images this run segmented.
    skipped : int
        How many were in the store already.
    failed : dict
        The cause of each failure, by image id.
    passed_over : dict
        How many files were not taken: by extension, or as thumbnails, masks, exports or excluded.
    seconds : float
        How long the run took.
    suggested_pattern : str or None
        A value for `input.pattern`, if none was set and the files seem to be one for each channel.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> summary = modeseek.run(images, "squares.zarr")
    >>> summary.done + summary.skipped
    2
    """

    store: str
    done: int
    skipped: int
    failed: dict[str, str]
    passed_over: dict[str, int]
    seconds: float
    suggested_pattern: str | None = None
