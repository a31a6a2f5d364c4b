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
    from modeseek.api import evaluate, verify
    from modeseek.config import Config
    from modeseek.flow.handle import Run, run, submit
    from modeseek.flow.progress import Summary
    from modeseek.opening import open
    from modeseek.results.collection import Collection
    from modeseek.results.result import Result, segment
    from modeseek.results.tree import Tree

# Names load on first use, so that the command line and the workers import only what they need.
_MODULES = {
    "Collection": "results.collection",
    "open": "opening",
    "Result": "results.result",
    "segment": "results.result",
    "Tree": "results.tree",
    "evaluate": "api",
    "verify": "api",
    "Config": "config",
    "Run": "flow.handle",
    "run": "flow.handle",
    "submit": "flow.handle",
    "Summary": "flow.progress",
}
__all__ = [
    "ClusterError", "Collection", "Config", "InputError", "ModeseekError", "NotFoundError", "Result", "Run",
    "RunStopped", "SettingsError", "StoreError", "Summary", "Tree", "__version__", "evaluate", "open", "run",
    "segment", "submit", "verify",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'modeseek' has no attribute {name!r}")
    return getattr(import_module(f"modeseek.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
