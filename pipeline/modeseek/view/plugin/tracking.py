"""The button that tracks the objects of a movie."""

from concurrent.futures import Future
from typing import Any

from qtpy.QtWidgets import QComboBox, QGroupBox, QVBoxLayout

from modeseek.config.levels import Kind
from modeseek.config.settings import levels_of_kind
from modeseek.core.text import counted
from modeseek.flow.progress import keeping_notices
from modeseek.view.plugin.scene import Scene
from modeseek.view.plugin.widgets import BackgroundWork, Note, button, row

TRACKS = "_tracks"


class Tracking(QGroupBox):
    """It shows only for a stack with one slider, in a store that has objects."""

    def __init__(self, scene: Scene) -> None:
        super().__init__("Track")
        self._scene = scene
        self._stack: object = None  # that the layer, or the work under way, is of
        self.work = BackgroundWork(self)
        self.level = QComboBox()
        self.level.addItems(levels_of_kind(scene.collection.config, Kind.INSTANCES))
        self.start = button("Track", "Follow these objects through the movie, and show their tracks.", self._start)
        self.note = Note()
        layout = QVBoxLayout(self)
        layout.addLayout(row(self.level, self.start))
        layout.addWidget(self.note)

    def follow_image(self) -> None:
        stack = self._scene.stack
        self.setVisible(stack is not None and stack.planes.ndim == 1 and self.level.count() > 0)
        if stack is not self._stack:
            self._stack = stack
            self.close_down()
            self._scene.remove(TRACKS)
            self.note.say("")

    def close_down(self) -> None:
        self.work.abandon()
        self.start.setEnabled(True)

    def _start(self) -> None:
        assert self._scene.stack is not None
        stack = self._scene.collection.stack_of(next(filter(None, self._scene.stack.planes.values)))
        level = self.level.currentText()

        def work(_: object) -> tuple[dict[str, Any], list[str]]:
            assert stack is not None
            with keeping_notices() as notices:
                return stack.track(level).to_napari(), notices

        self.start.setEnabled(False)
        self.note.say("Tracking…")
        self.work.start(work, self._show)

    def _show(self, outcome: Future[tuple[dict[str, Any], list[str]]]) -> None:
        self.start.setEnabled(True)
        with self.note.showing_errors():
            layer, notices = outcome.result()
            n_tracks = len(set(layer["data"][:, 0]))
            n_divisions = len({mother for (mother,) in layer["graph"].values()})
            if n_tracks:
                self._scene.put_tracks(TRACKS, layer)
            self.note.say(" ".join([f"{counted(n_tracks, 'track')} and {counted(n_divisions, 'division')}.", *notices]))
