"""Small parts of the panel. Qt takes any text that looks like HTML for HTML, and none of these lets it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHBoxLayout, QLabel, QPushButton, QSizePolicy, QWidget

from modeseek import ModeseekError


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
