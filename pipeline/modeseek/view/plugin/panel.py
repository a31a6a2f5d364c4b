"""The panel beside napari's canvas, which holds the list, the slider and the teaching together."""

from typing import Any

import xarray as xr
from qtpy.QtCore import QEvent, QEventLoop, QObject
from qtpy.QtWidgets import QApplication, QMessageBox, QOpenGLWidget, QVBoxLayout, QWidget

from modeseek import Collection, StoreError
from modeseek.results.windows import Position
from modeseek.view.interactive.pyramids import has_overview
from modeseek.view.interactive.source import planes_around
from modeseek.view.plugin.cutting import Cutting
from modeseek.view.plugin.image_list import ImageList
from modeseek.view.plugin.scene import Scene
from modeseek.view.plugin.teaching import Teaching
from modeseek.view.plugin.tracking import Tracking
from modeseek.view.plugin.widgets import Note

_NAME = "modeseek"
_WIDTH = 370


def first_image(collection: Collection, image_id: str | None) -> str:
    """Check the id that was asked for, or choose one."""
    if image_id is not None:
        return str(collection[image_id].id)
    if not collection:
        raise StoreError(f"{collection.store.location} has no finished image. `modeseek info` says why.")
    return next(iter(collection))


def attach(viewer: Any, collection: Collection, image_id: str | None = None) -> "Panel":
    """Show a store in a viewer, in place of any other store."""
    image_id = first_image(collection, image_id)
    if earlier := viewer.window.dock_widgets.get(_NAME):
        if not earlier.teaching.canvas.save():
            raise StoreError("The labels of the store that is open cannot be saved, so it stays open.")
        viewer.window.remove_dock_widget(earlier)
    panel = Panel(viewer, collection)
    viewer.window.add_dock_widget(panel, name=_NAME, area="right", add_vertical_stretch=False)
    panel.window().installEventFilter(panel)
    _free_layers_in_own_context(viewer, panel.window())
    # The canvas must have its new width before the image is fitted to it.
    QApplication.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
    panel.show_image(image_id)
    return panel


def _free_layers_in_own_context(viewer: Any, window: QWidget) -> None:
    """napari frees a removed layer in whichever OpenGL context is current, and between frames that is Qt's own.

    The driver can then crash at a later frame. This outlasts the panel, whose layers go after it has left the window.
    """
    canvas = window.findChild(QOpenGLWidget)
    if canvas is not None and not canvas.property(_NAME):  # once for each window
        canvas.setProperty(_NAME, True)
        viewer.layers.events.removing.connect(lambda: canvas.makeCurrent())


class Panel(QWidget):
    def __init__(self, viewer: Any, collection: Collection) -> None:
        super().__init__()
        self.scene = Scene(viewer, collection)
        self.images = ImageList(collection)
        self.note = Note()
        self.cutting = Cutting(self.scene)
        self.tracking = Tracking(self.scene)
        self.teaching = Teaching(self.scene, self.cutting)
        self._position: Position | None = None  # None while layers are changed, which moves napari's sliders
        self._is_open = True

        self.setMinimumWidth(_WIDTH)
        layout = QVBoxLayout(self)
        layout.addWidget(self.images, stretch=1)
        for widget in (self.note, self.cutting, self.tracking, self.teaching):
            layout.addWidget(widget)
        self.images.chosen.connect(self.show_image)
        viewer.dims.events.current_step.connect(self._follow_sliders)
        viewer.layers.events.removing.connect(self._save)
        QApplication.instance().aboutToQuit.connect(self._save)
        QApplication.instance().aboutToQuit.connect(self.teaching.close_down)

    def show_image(self, image_id: str) -> None:
        with self.note.showing_errors():
            self.scene.collection[image_id]  # a failed image says why, and the one that is shown stays
            self._show(*planes_around(image_id, self.scene.collection.stack_of(image_id)))

    def _show(self, planes: xr.DataArray, position: Position) -> None:
        if not self.teaching.canvas.save():
            self._stay()
            return
        self._position = None
        self.teaching.canvas.close()
        try:
            self.scene.show(planes, position)
        except BaseException:  # half of an image must not be painted on, or pass for the next
            self.scene.close()
            raise
        finally:
            self.cutting.follow_image()
            self.tracking.follow_image()
            self.teaching.follow_image()
        self.scene.fit_view()
        self._position = position
        self.note.say(self._caption())
        if self.scene.result:
            self.images.mark(str(self.scene.result.id))

    def _stay(self) -> None:
        """Put the list and the sliders back on the image that is shown."""
        position, self._position = self._position, None
        self.scene.set_sliders(position or ())
        self._position = position
        if self.scene.result:
            self.images.mark(str(self.scene.result.id))

    def _caption(self) -> str:
        source = self.scene.source
        if source is None:
            return "This plane of the stack is missing, or failed."
        size = " × ".join(f"{length:,}" for length in source.result.shape)
        remarks = [f"{source.result.id}, {size} {'voxels' if self.scene.n_axes == 3 else 'pixels'}."]
        if not source.is_original:
            remarks.append("The source is gone or has changed" + (", so F(s) is shown." if source.has_pixels else "."))
        if not has_overview(source.result.shape):
            remarks.append("Zoom in to see its regions.")
        if self.scene.table_error:
            remarks.append(f"Some layers have no features. {self.scene.table_error}")
        return " ".join(remarks)

    def _follow_sliders(self, *_: object) -> None:
        stack = self.scene.stack
        if self._position is None or stack is None:
            return
        position = self.scene.position
        if len(position) == len(self._position) and position != self._position:
            with self.note.showing_errors():
                self._show(stack.planes, position)

    def _save(self, *_: object) -> None:
        self.teaching.canvas.save()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Save when the window closes."""
        if event.type() != QEvent.Type.Close or self.teaching.canvas.save():
            return False
        answer = QMessageBox.question(self, _NAME, "Your latest strokes cannot be saved. Close, and lose them?")
        if answer == QMessageBox.StandardButton.Yes:
            return False
        event.ignore()
        return True

    def event(self, event: QEvent) -> bool:
        """napari closes a panel by taking it from its dock. No layer may stay whose strokes nobody would keep."""
        if event.type() == QEvent.Type.ParentChange and self.parent() is None and self._is_open:
            self._is_open = False
            self._position = None
            self.scene.viewer.dims.events.current_step.disconnect(self._follow_sliders)
            self.scene.viewer.layers.events.removing.disconnect(self._save)
            self.tracking.close_down()
            self.teaching.close_down()
            if self.teaching.canvas.save():
                self.teaching.canvas.close()
                self.scene.close()
        return bool(super().event(event))
