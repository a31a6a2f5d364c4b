"""Open a store that is dropped on napari."""

from collections.abc import Callable

import modeseek

# How a reader tells napari that it has succeeded, and has no layer for napari to add.
_NO_LAYERS = [(None,)]


def reader_for(path: str | list[str]) -> Callable[[str], list[tuple[None]]] | None:
    """Decline all but one store."""
    if not isinstance(path, str):
        return None
    try:
        modeseek.open(path)
    except (modeseek.ModeseekError, OSError):
        return None
    return _read


def _read(path: str) -> list[tuple[None]]:
    import napari

    from modeseek.view.plugin.panel import attach

    attach(napari.current_viewer() or napari.Viewer(), modeseek.open(path))
    return _NO_LAYERS
