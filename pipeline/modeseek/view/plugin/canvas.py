"""The layers that the user paints in. They are only a view of a `Painting`, which every change is written to."""

from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils import CyclicLabelColormap
from qtpy.QtCore import QObject, QTimer

from modeseek import ModeseekError
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.view.interactive.looks import class_colours
from modeseek.view.interactive.painting import SHEET_KINDS, PaintedTask, Painting, Sheet, SheetKind
from modeseek.view.plugin.scene import Scene
from modeseek.view.plugin.widgets import Note

LAYER_NAMES: dict[SheetKind, str] = {
    "instances": "painted objects",
    "background": "painted background",
    "classes": "painted classes",
}
_BACKGROUND_COLOURS = ["transparent", "#8c8c8c"]
_CHECK_MILLISECONDS = 1000  # undo, redo and the console change labels with no event of painting


class Canvas(QObject):
    def __init__(self, scene: Scene, note: Note) -> None:
        super().__init__(note)
        self.box: Box | None = None
        self.sheets: dict[SheetKind, Sheet] = {}
        self._scene = scene
        self._note = note
        self._layers: dict[SheetKind, Any] = {}  # also those that the user has deleted
        self._brush_size = 10
        self._class = 1  # like the brush's size, it stays from image to image
        self._is_part = False
        self._soon = QTimer(self, singleShot=True, interval=0)  # the event of painting may come before the change
        self._soon.timeout.connect(self.save)
        self._regularly = QTimer(self, interval=_CHECK_MILLISECONDS)
        self._regularly.timeout.connect(self.save)
        self._regularly.start()

    def open(self, painting: Painting, task: PaintedTask, box: Box) -> None:
        """Show the labels in a box. Those that were open must have been saved."""
        self.close()
        self.sheets = {kind: Sheet(painting, kind, box) for kind in SHEET_KINDS[task]}
        self.box = box
        self._is_part = box.shape != painting.result.shape
        for kind, sheet in reversed(self.sheets.items()):  # so that the objects are on top, and selected
            if kind in LAYER_NAMES and sheet.labels.any():
                self.layer(kind)

    def layer(self, kind: SheetKind) -> Any:
        """The layer of one kind of labels. One that was deleted comes back with its labels."""
        name = LAYER_NAMES[kind]
        if layer := self._scene.get(name):
            return layer
        self._take_labels()
        labels = self.sheets[kind].labels
        layer = self._scene.put(Labels, name, [labels], self.box, is_painted=True, opacity=0.6, visible=True)
        if kind == "background":
            layer.colormap = CyclicLabelColormap(colors=_BACKGROUND_COLOURS)
        if kind == "classes":
            layer.colormap = CyclicLabelColormap(colors=class_colours())
            layer.selected_label = self._class
            layer.events.selected_label.connect(lambda: setattr(self, "_class", layer.selected_label))
        layer.brush_size = self._brush_size
        layer.bounding_box.visible = self._is_part
        layer.events.paint.connect(lambda: self._soon.start())
        layer.events.brush_size.connect(lambda: setattr(self, "_brush_size", layer.brush_size))
        self._layers[kind] = layer
        return layer

    def change(self, kind: SheetKind, labels: Array) -> None:
        """Replace the labels of a kind, as one step that can be undone."""
        layer = self.layer(kind)
        changed = np.nonzero(labels != layer.data)
        with layer.block_history():
            layer.data_setitem(changed, labels[changed])
        layer.refresh()
        self.save()

    def save(self) -> bool:
        """Tell whether all that is painted is on disk."""
        self._take_labels()
        try:
            for sheet in self.sheets.values():
                sheet.save()
        except ModeseekError as error:
            self._note.say(f"Your labels are not saved, so this image stays open. {error}")
            return False
        return True

    def close(self) -> None:
        """The layers go too, or their undo would reach into the next image."""
        self._scene.remove(*LAYER_NAMES.values())
        self._layers = {}
        self.sheets = {}
        self.box = None

    def _take_labels(self) -> None:
        """A layer paints in its sheet's own array, unless someone has given it another."""
        for kind, layer in self._layers.items():
            if layer.data.shape == self.sheets[kind].labels.shape:
                self.sheets[kind].labels = np.asarray(layer.data)
