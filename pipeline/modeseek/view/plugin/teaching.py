"""Paint, learn, look, correct and save.

What learns and saves is imported when it is first used: its libraries would add a second to opening a store.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from napari.layers import Labels
from qtpy.QtWidgets import QCheckBox, QComboBox, QFileDialog, QGroupBox, QPlainTextEdit, QProgressBar, QVBoxLayout

from modeseek import Collection, Model, ModeseekError, Progress, RunStopped
from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.view.interactive.painting import PaintedTask, Paintings, SheetKind, canvas_around, with_accepted
from modeseek.view.interactive.source import OpenSource
from modeseek.view.plugin.canvas import Canvas
from modeseek.view.plugin.cutting import CUT, Cutting
from modeseek.view.plugin.scene import Scene, style_of
from modeseek.view.plugin.widgets import BackgroundWork, Note, as_text, button, row

FOUND = "_found"
_HINTS: dict[PaintedTask, str] = {
    "instances": "Paint a few whole objects, and scribble on some background. Where two touch, press M between them.",
    "classes": "Scribble on each class with its own label number. Press M for a new one.",
}
_ONLY_PLANES = (
    "Painting needs planes. Run the stacks without input.volumes and teach on their slices: that model works on "
    "volumes too. Or give labelled volumes to modeseek learn."
)
_CLICK_PIXELS = 4  # on the screen; a longer way is a drag


class Teaching(QGroupBox):
    def __init__(self, scene: Scene, cutting: Cutting) -> None:
        super().__init__("Teach")
        self._scene = scene
        self._cutting = cutting
        self.paintings = Paintings(scene.collection)
        self.models: dict[PaintedTask, Model] = {}
        self.found: Array | None = None  # by the model, in the canvas's box
        self.note = Note()
        self.canvas = Canvas(scene, self.note)
        self.learning = BackgroundWork(self, self._show_progress)
        self.finding = BackgroundWork(self)

        self.kind = QComboBox()
        self.kind.addItem("Objects", "instances")
        self.kind.addItem("Classes", "classes")
        if self._levels_of("classes") and not self._levels_of("instances"):
            self.kind.setCurrentText("Classes")
        self.task = cast(PaintedTask, self.kind.currentData())
        self.kind.currentIndexChanged.connect(self._change_task)
        kept = as_text(f"Each stroke is kept at once, in {self.paintings.folder}")
        self.paint = button("Paint", kept, lambda: self._paint(self.task))
        self.paint_background = button("Background", "Scribble where no object is", lambda: self._paint("background"))
        self.pick = button("Pick", "Click a region of the cut to take it as an example", self._start_picking)
        self.pick.setCheckable(True)
        self.pick.toggled.connect(cutting.set_outlined)
        self.complete = QCheckBox("Every object here is painted")
        self.complete.setToolTip("Then all the rest is learned as background")
        self.complete.clicked.connect(self._mark_complete)
        self.learn = button("Learn", "Learn from all images that have labels", self._learn_or_cancel)
        self.accept = button("Accept result", "Add what was found to your labels, to correct it", self._accept)
        self.save = button("Save…", "Write the labels and the model into a new folder", self._ask_where_to_save)
        self.bar = QProgressBar(textVisible=False)
        self.command = QPlainTextEdit(readOnly=True)
        self.command.setFixedHeight(5 * self.fontMetrics().height())

        layout = QVBoxLayout(self)
        layout.addLayout(row(self.kind, self.paint, self.paint_background, self.pick))
        layout.addWidget(self.complete)
        layout.addLayout(row(self.learn, self.accept, self.save))
        for widget in (self.bar, self.note, self.command):
            layout.addWidget(widget)
        self.bar.hide()
        self.command.hide()
        self.setEnabled(scene.n_axes == 2)
        self.note.say(_HINTS[self.task] if scene.n_axes == 2 else _ONLY_PLANES)
        scene.viewer.mouse_drag_callbacks.append(self._on_mouse)

    def follow_image(self, box: Box | None = None) -> None:
        """Open the labels of the image that is shown. The canvas must have been saved."""
        result = self._scene.result
        self.canvas.close()
        if result and self._scene.n_axes == 2:
            painting = self.paintings.of(result)
            if box := box or painting.first_canvas() or (self._box_in_view() if self.task in self.models else None):
                self.canvas.open(painting, self.task, box)
        sheet = self.canvas.sheets.get("complete")
        self.complete.setChecked(bool(sheet and sheet.labels.all()))
        self._find()

    def close_down(self) -> None:
        self.learning.abandon()
        self.finding.abandon()
        if self._on_mouse in self._scene.viewer.mouse_drag_callbacks:
            self._scene.viewer.mouse_drag_callbacks.remove(self._on_mouse)

    def _levels_of(self, task: PaintedTask) -> list[str]:
        config = self._scene.collection.config
        return [level for level in config.stored_levels if config.kind_of(level) is Kind(task)]

    def _enable(self) -> None:
        result = self._scene.result
        for widget in (self.paint, self.paint_background, self.complete):
            widget.setEnabled(result is not None)
        self.pick.setEnabled(self._cutting.isEnabled())
        self.paint_background.setVisible(self.task == "instances")
        self.complete.setVisible(self.task == "instances")
        has_stored = result is not None and bool(self._levels_of(self.task)) and self.task not in self.models
        self.accept.setEnabled(self.found is not None or has_stored)
        self.kind.setEnabled(not self.learning.is_busy)
        self.learn.setText("Cancel" if self.learning.is_busy else "Learn")
        self.bar.setVisible(self.learning.is_busy)

    def _change_task(self, *_: object) -> None:
        if self.kind.currentData() == self.task:
            return
        if not self.canvas.save():
            self.kind.setCurrentIndex(self.kind.findData(self.task))
            return
        self.task = self.kind.currentData()
        self.note.say(_HINTS[self.task])
        self.command.hide()
        self.follow_image(self.canvas.box)

    # Painting

    def _box_in_view(self) -> Box:
        assert self._scene.result is not None
        return canvas_around(*self._scene.pixel_at(self._scene.viewer.scene.camera.center), self._scene.result.shape)

    def _bring_canvas(self, pixel: tuple[int, int] | None = None) -> Box:
        """On a slide, move the canvas to a pixel, by default the middle of the view, unless it is there."""
        assert self._scene.result is not None
        y, x = pixel or self._scene.pixel_at(self._scene.viewer.scene.camera.center)
        box = self.canvas.box
        wanted = canvas_around(y, x, self._scene.result.shape)
        is_there = box is not None and (box == wanted or box.holds((y, x)))
        if not is_there and self.canvas.save():
            self.follow_image(wanted)
        assert self.canvas.box is not None
        return self.canvas.box

    def _paint(self, kind: SheetKind) -> None:
        self.pick.setChecked(False)
        self._bring_canvas()
        self.note.say(_HINTS[self.task])
        self._scene.hide(CUT, *self._scene.collection.config.stored_levels)
        layer = self.canvas.layer(kind)
        layer.visible = True
        if kind == "instances":
            layer.selected_label = int(layer.data.max()) + 1
        self._scene.viewer.layers.selection.active = layer
        layer.mode = "paint"

    def _start_picking(self) -> None:
        if self.pick.isChecked():
            self._bring_canvas()
            self._cutting.draw()
            layer = self.canvas.layer(self.task)
            self._scene.viewer.layers.selection.active = layer
            layer.mode = "pan_zoom"
            self.note.say("Set the slider so that a region fits, and click it. Ctrl+Z takes it back.")

    def _on_mouse(self, viewer: Any, event: Any) -> Iterator[None]:
        """napari resumes this at each move of the mouse, and at its release."""
        start = np.array(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        is_click = event.button == 1 and np.abs(event.pos - start).max() <= _CLICK_PIXELS
        is_painting = getattr(viewer.layers.selection.active, "mode", "pan_zoom") != "pan_zoom"
        cut = self._scene.get(CUT)
        if is_click and self.pick.isChecked() and cut and cut.visible and not is_painting:
            self.take_region(*self._scene.pixel_at(event.position))

    def take_region(self, y: int, x: int) -> None:
        """Paint the node of the cut that lies under a pixel."""
        result = self._scene.result
        if result is None or not Box.of(result.shape).holds((y, x)):
            return
        with self.note.showing_errors():
            box = self._bring_canvas((y, x))
            mask = self._cutting.open_tree()[0].mask_at(self._cutting.level, y, x, box)
            layer = self.canvas.layer(self.task)
            label = layer.data.max() + 1 if self.task == "instances" else layer.selected_label
            self.canvas.change(self.task, np.where(mask, label, layer.data).astype(np.uint32))

    def _mark_complete(self, is_complete: bool) -> None:
        self._bring_canvas()
        self.canvas.sheets["complete"].labels[:] = is_complete
        self.complete.setChecked(is_complete)
        self.canvas.save()

    def _level_to_accept(self) -> str:
        """Of the store's levels of this task, the one that is selected and shown, or else the first that is shown."""
        levels = self._levels_of(self.task)
        shown = [level for level in levels if (layer := self._scene.get(level)) and layer.visible]
        selected = [level for level in shown if self._scene.get(level) is self._scene.viewer.layers.selection.active]
        return (selected or shown or levels)[0]

    def _accept(self) -> None:
        assert self._scene.result is not None
        with self.note.showing_errors():
            box = self.canvas.box or self._bring_canvas()
            found = self._scene.result.level(self._level_to_accept(), box.window) if self.found is None else self.found
            painted = self.canvas.layer(self.task).data
            self.note.say("Erase what is wrong, and paint what is missing. Then learn again.")
            self.canvas.change(self.task, with_accepted(painted, found, self.task))
            self.pick.setChecked(False)
            self._scene.hide(FOUND, CUT, *self._scene.result.levels)
            self._scene.viewer.layers.selection.active = self.canvas.layer(self.task)

    # Learning

    def _learn_or_cancel(self) -> None:
        if self.learning.is_busy:
            self.learning.cancel()
        elif self.canvas.save():
            self.pick.setChecked(False)
            self.learning.start(partial(_learn, self._scene.collection, self.paintings, self.task), self._learned)
            self._enable()

    def _show_progress(self, progress: Progress) -> None:
        self.bar.setRange(0, progress.total if progress.total > 1 else 0)
        self.bar.setValue(progress.completed)
        self.note.say("Cancelling…" if progress.cancelled.is_set() else f"Learning: {progress.stage}…")

    def _learned(self, outcome: Future[Model]) -> None:
        self._enable()
        if error := outcome.exception():
            cause = "Cancelled." if isinstance(error, RunStopped) else _in_words(error)
            self.note.say(f"{cause} Your labels are kept.")
            return
        self.models[self.task] = outcome.result()
        self.command.hide()  # it names the model before this one
        if self._scene.result and self.canvas.box is None:
            self.follow_image()
        else:
            self._find()

    def _find(self) -> None:
        """Apply the model to the canvas. While it is busy with another, that is waited for and thrown away."""
        self.found = None
        self._scene.remove(FOUND)
        self._enable()
        if (wanted := self._wanted()) and not self.finding.is_busy:
            from modeseek.view.plugin.learning import found_by

            self.note.say("Applying the model…")
            self.finding.start(lambda _: found_by(*wanted), partial(self._show_found, wanted))

    def _wanted(self) -> tuple[Model, OpenSource, Box] | None:
        model, source, box = self.models.get(self.task), self._scene.source, self.canvas.box
        return (model, source, box) if model and source and box else None

    def _show_found(self, asked: tuple[Model, OpenSource, Box], outcome: Future[Array]) -> None:
        from modeseek.view.plugin.learning import summary_of

        if not all(then is now for then, now in zip(asked, self._wanted() or [None] * 3, strict=True)):
            self._find()
            return
        if error := outcome.exception():
            self.note.say(_in_words(error))
            return
        model, source, box = asked
        self.found = outcome.result()
        if not self.pick.isChecked():
            self._scene.hide(CUT, *self._scene.collection.config.stored_levels)
        active = self._scene.viewer.layers.selection.active
        layer = self._scene.put(Labels, FOUND, [self.found], box, visible=True, **style_of(Kind(self.task)))
        self._scene.viewer.layers.selection.active = active or layer  # the user may be in the middle of a stroke
        self.note.say(f"{summary_of(self.found, model, source.result, box)} Save gives the command for all images.")
        self._enable()

    # Saving

    def _ask_where_to_save(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Make a new folder of labels and the model in"):
            self.save_in(Path(folder))

    def save_in(self, parent: Path) -> None:
        from modeseek.view.interactive import saving

        if not self.canvas.save():
            return
        with self.note.showing_errors():
            paintings = self.paintings.with_labels(self.task)
            saved = saving.save(self._scene.collection, paintings, self.task, self.models.get(self.task), parent)
            if not (saved.run or saved.learn):
                self.note.say(f"Saved in {saved.folder}. To learn from the labels, the images must be files.")
                return
            purpose = "runs the model on the collection" if saved.run else "learns from the labels"
            self.note.say(f"Saved in {saved.folder}. This {purpose}:")
            self.command.setPlainText(saving.quoted(saved.run or saved.learn))
            self.command.show()


def _learn(collection: Collection, paintings: Paintings, task: PaintedTask, progress: Progress) -> Model:
    from modeseek.view.plugin.learning import learn_painted

    return learn_painted(collection, paintings.with_labels(task), task, progress)


def _in_words(error: BaseException) -> str:
    return str(error) if isinstance(error, ModeseekError) else f"That failed: {error!r}."
