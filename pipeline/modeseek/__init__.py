"""Mean-shift segmentation of large image collections, on Dask, into Zarr."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from modeseek.core.errors import (
    ClusterError,
    InputError,
    ModeseekError,
    NotFoundError,
    RunStopped,
    SettingsError,
    StoreError,
)
from modeseek.version import __version__

if TYPE_CHECKING:
    from modeseek.api import evaluate, learn, open, run, segment, submit, verify
    from modeseek.config import Config, Model
    from modeseek.evaluation.scoring import Evaluation
    from modeseek.flow.progress import Progress, Run, Summary
    from modeseek.results.collections.collection import Collection
    from modeseek.results.images.result import Result
    from modeseek.results.images.tree import Tree
    from modeseek.results.stacks.stack import Linked, Stack
    from modeseek.results.stacks.tracks import Tracks

# Names load on first use, so that the command line and the workers import only what they need.
_MODULES = {
    "evaluate": "modeseek.api",
    "learn": "modeseek.api",
    "open": "modeseek.api",
    "run": "modeseek.api",
    "segment": "modeseek.api",
    "submit": "modeseek.api",
    "verify": "modeseek.api",
    "Collection": "modeseek.results.collections.collection",
    "Config": "modeseek.config",
    "Evaluation": "modeseek.evaluation.scoring",
    "Linked": "modeseek.results.stacks.stack",
    "Model": "modeseek.config",
    "Progress": "modeseek.flow.progress",
    "Result": "modeseek.results.images.result",
    "Run": "modeseek.flow.progress",
    "Stack": "modeseek.results.stacks.stack",
    "Summary": "modeseek.flow.progress",
    "Tracks": "modeseek.results.stacks.tracks",
    "Tree": "modeseek.results.images.tree",
}
__all__ = [
    "ClusterError",
    "Collection",
    "Config",
    "Evaluation",
    "InputError",
    "Linked",
    "Model",
    "ModeseekError",
    "NotFoundError",
    "Progress",
    "Result",
    "Run",
    "RunStopped",
    "SettingsError",
    "Stack",
    "StoreError",
    "Summary",
    "Tracks",
    "Tree",
    "__version__",
    "evaluate",
    "learn",
    "open",
    "run",
    "segment",
    "submit",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'modeseek' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
