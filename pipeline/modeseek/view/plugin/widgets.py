"""Small parts of the panel, none of which lets Qt take text for HTML, and work that must not hold up the window."""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from qtpy.QtCore import QObject, Qt, QTimer
from qtpy.QtWidgets import QHBoxLayout, QLabel, QPushButton, QSizePolicy, QWidget

from modeseek import ModeseekError, Progress

_POLL_MILLISECONDS = 50


def as_text(name: str) -> str:
    """For a name that napari will put in its own labels and tooltips: an invisible joiner breaks every tag."""
    return re.sub("[<&]", "\\g<0>\N{WORD JOINER}", name)


class Note(QLabel):
    """Plain text that wraps, can be copied, and never widens the panel."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.say(text)

    def say(self, text: str) -> None:
        self.setText(text)
        if self.parent():  # or else showing it would open a window
            self.setVisible(bool(text))

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        try:
            yield
        except ModeseekError as error:
            self.say(str(error))


def button(text: str, tip: str, action: Callable[[], object]) -> QPushButton:
    made = QPushButton(text)
    made.setToolTip(tip)
    made.clicked.connect(lambda *_: action())
    return made


def row(*widgets: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    for widget in widgets:
        layout.addWidget(widget)
    return layout


class BackgroundWork(QObject):
    """One piece of work at a time, on a thread. Only the window's own thread touches Qt: it looks in on the work."""

    def __init__(self, parent: QObject, on_progress: Callable[[Progress], None] | None = None) -> None:
        super().__init__(parent)
        self.progress = Progress()
        self._on_progress = on_progress
        self._outcome: Future[Any] = Future()
        self._on_end: Callable[[Future[Any]], None] | None = None
        self._timer = QTimer(self, interval=_POLL_MILLISECONDS)
        self._timer.timeout.connect(self._look)

    @property
    def is_busy(self) -> bool:
        return self._on_end is not None

    def start(self, work: Callable[[Progress], Any], on_end: Callable[[Future[Any]], None]) -> None:
        self.progress = Progress()
        self._outcome = Future()
        self._on_end = on_end
        threading.Thread(target=_work, args=[work, self.progress, self._outcome], daemon=True).start()
        self._timer.start()

    def cancel(self) -> None:
        self.progress.cancelled.set()

    def abandon(self) -> None:
        """Cancel, and call back no more."""
        self.cancel()
        self._on_end = None

    def _look(self) -> None:
        on_end = self._on_end
        if on_end is None or self._outcome.done():
            self._timer.stop()
            self._on_end = None
            if on_end:
                on_end(self._outcome)
        elif self._on_progress:
            self._on_progress(self.progress)


def _work(work: Callable[[Progress], Any], progress: Progress, outcome: Future[Any]) -> None:
    try:
        outcome.set_result(work(progress))
    except BaseException as error:
        outcome.set_exception(error)
