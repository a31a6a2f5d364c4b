"""The slider that cuts a tree."""

from functools import partial
from typing import Any

from napari.layers import Labels
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QGroupBox, QSlider, QVBoxLayout

from modeseek.core.text import counted
from modeseek.results.images.levels import stored_trees
from modeseek.view.interactive.cuts import HEIGHT_DECIMALS, N_STOPS, Slider, cut_name
from modeseek.view.interactive.pyramids import Resolution, as_arrays
from modeseek.view.plugin.scene import Scene
from modeseek.view.plugin.widgets import Note, row

CUT = "_cut"
_FILLED: dict[str, Any] = {"contour": 0, "opacity": 0.4}
_HINT = "Fine on the left, coarse on the right."
_NO_TREE = "This store has no tree. Run with the level {} to get one."
_FIRST_COUNT = 50
_REST_MILLISECONDS = 400  # the region table is made only once the slider rests


class Cutting(QGroupBox):
    """The number in the box is the cut, and stays from image to image. The slider is a quick way to set it."""

    def __init__(self, scene: Scene) -> None:
        super().__init__("Cut a tree")
        self._scene = scene
        self._opened: tuple[Slider, list[Resolution]] | None = None
        self._style = _FILLED
        self.tree = QComboBox()
        self.tree.addItems(sorted(stored_trees(scene.collection.config)))
        self.measure = QComboBox()
        self.measure.addItems(["by count", "by height"])
        self.value = QDoubleSpinBox()
        self.value.setKeyboardTracking(False)
        self.value.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
        self._set_value(_FIRST_COUNT)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(0, N_STOPS)
        self.slider.setValue(N_STOPS // 2)
        self.slider.setPageStep(N_STOPS // 20)
        self.note = Note()
        self._rest = QTimer(self, singleShot=True, interval=_REST_MILLISECONDS)

        self._rest.timeout.connect(self._describe)
        self.tree.currentIndexChanged.connect(self._change_tree)
        self.measure.currentIndexChanged.connect(self._follow_slider)
        self.slider.valueChanged.connect(self._follow_slider)
        self.value.valueChanged.connect(self._follow_value)
        layout = QVBoxLayout(self)
        layout.addLayout(row(self.tree, self.measure, self.value))
        layout.addWidget(self.slider)
        layout.addWidget(self.note)

    @property
    def level(self) -> str:
        return cut_name(self.tree.currentText(), self.value.value(), by_count=self._is_by_count)

    @property
    def _is_by_count(self) -> bool:
        return self.measure.currentIndex() == 0

    def open_tree(self) -> tuple[Slider, list[Resolution]]:
        """The tree of the image, and the pyramid of its leaves. They are not read until there is a cut to show."""
        result = self._scene.result
        assert result is not None
        if self._opened is None:
            slider = Slider(result, self.tree.currentText())
            self._opened = slider, self._scene.pyramid_of(result, slider.leaf_level)
        return self._opened

    def follow_image(self) -> None:
        self._opened = None
        self._rest.stop()
        self.setEnabled(self._scene.result is not None and self.tree.count() > 0)
        layer = self._scene.get(CUT)
        if self.isEnabled() and layer and layer.visible:
            self._follow_value()
        else:
            self._scene.remove(CUT)
            with_a_tree = "objects or stable" if self._scene.n_axes == 2 else "stable"
            self.note.say(_HINT if self.tree.count() else _NO_TREE.format(with_a_tree))

    def draw(self) -> None:
        slider, leaves = self.open_tree()
        layer = self._scene.get(CUT)
        if not (layer and layer.visible):
            self._scene.hide(*self._scene.collection.config.stored_levels)
        layer = self._scene.put(Labels, CUT, as_arrays(leaves, slider.table(self.level)), visible=True, **self._style)
        if not layer.visible:
            layer.visible = True
        self.note.say(f"{counted(self._n_regions(), 'region')}. To export them: --level {self.level}")
        self._rest.start()

    def set_outlined(self, is_outlined: bool) -> None:
        """Outlines are slower to draw, but let the painted labels show."""
        self._style = {"contour": 1, "opacity": 1} if is_outlined else _FILLED
        if layer := self._scene.get(CUT):
            layer.contour = self._style["contour"]
            layer.opacity = self._style["opacity"]

    def _n_regions(self) -> int:
        assert self._scene.result is not None
        return self._scene.result.n_regions(self.level)

    def _change_tree(self, *_: object) -> None:
        self._opened = None
        self._follow_slider()

    def _follow_slider(self, *_: object) -> None:
        with self.note.showing_errors():
            slider, _leaves = self.open_tree()
            stop = self.slider.value()
            self._set_value(slider.count_at(stop) if self._is_by_count else slider.height_at(stop))
            self.draw()

    def _follow_value(self, *_: object) -> None:
        with self.note.showing_errors():
            self.draw()
            self.slider.blockSignals(True)
            self.slider.setValue(self.open_tree()[0].stop_of(self._n_regions()))
            self.slider.blockSignals(False)

    def _set_value(self, value: float) -> None:
        self.value.blockSignals(True)
        self.value.setDecimals(0 if self._is_by_count else HEIGHT_DECIMALS)
        self.value.setRange(*((1, 999_999_999) if self._is_by_count else (0, 999)))
        self.value.setValue(value)
        self.value.blockSignals(False)

    def _describe(self) -> None:
        if self.slider.isSliderDown():
            self._rest.start()
        elif self._scene.result and self._scene.get(CUT):
            with self.note.showing_errors():
                numbers = partial(self.open_tree()[0].numbers, self.level)
                self._scene.describe(CUT, self._scene.result, self.level, numbers)
