"""Open a store: in a new window, or when it is dropped on napari."""

import os
import sys
from collections.abc import Callable
from importlib.util import find_spec

import modeseek
from modeseek.core.errors import SettingsError

_QT_BINDINGS = ("PySide6", "PyQt6", "PyQt5")
# How a reader tells napari that it has succeeded, and has no layer for napari to add.
_NO_LAYERS = [(None,)]


def view(collection: modeseek.Collection, image_id: str | None) -> None:
    """Return when the window is closed."""
    if find_spec("napari") is None or not any(map(find_spec, _QT_BINDINGS)):
        raise SettingsError(
            "`modeseek view` needs the napari extra. Run `pip install napari pyside6-essentials`, "
            'or `pip install ".[napari]"` in the folder of modeseek.'
        )
    # Qt would abort the process.
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise SettingsError("`modeseek view` needs a screen, and DISPLAY is not set. Use `modeseek report` here.")
    import napari

    from modeseek.view.plugin.panel import attach, first_image

    image_id = first_image(collection, image_id)
    attach(napari.Viewer(title="modeseek"), collection, image_id)
    napari.run()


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
