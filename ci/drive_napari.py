"""Drive a real napari window through the whole loop of teaching, with the X server's own mouse and keyboard.

    xvfb-run -a -s "-screen 0 1400x860x24" python ci/drive_napari.py FOLDER

It needs Debian's xvfb and xdotool, and takes a few minutes. The images are made here. FOLDER must be new; it gets
a screenshot of each step, and docs/pictures/napari.jpg is the last.
"""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import napari
import numpy as np
import tifffile
from qtpy.QtCore import QPoint, Qt, QTimer
from qtpy.QtWidgets import QApplication
from scipy import ndimage

import modeseek

SHAPE = (240, 300)


def field(seed):
    """Oval nuclei in DAPI (c, y, x), some with GFP around them, and their centres."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(SHAPE)
    centres = [(np.add(cell, 0.5) * 48 + rng.uniform(-12, 12, 2)).round() for cell in np.ndindex(5, 6)]
    centres = [centre for centre in centres if rng.random() < 0.85]
    image = np.zeros((2, *SHAPE))
    for row, column in centres:
        distance = np.hypot((y - row) / rng.uniform(8, 11), (x - column) / rng.uniform(8, 11))
        image[0] += rng.uniform(700, 1200) * (distance < 1)
        image[1] += rng.choice([80, 500]) * np.exp(-((distance / 1.7) ** 2))
    image = rng.poisson(100 + ndimage.gaussian_filter(image, (0, 0.8, 0.8)))
    return image.astype(np.uint16), centres


def make_store(folder):
    (folder / "plate").mkdir(parents=True)
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}, "PhysicalSizeX": 0.65, "PhysicalSizeY": 0.65}
    for seed in range(4):
        tifffile.imwrite(folder / f"plate/A{seed + 1}.ome.tif", field(seed)[0], metadata=metadata)
    return modeseek.run(folder / "plate", folder / "plate.zarr", {"cluster": {"workers": 1}}).store


class User:
    def __init__(self, viewer, folder):
        self.viewer = viewer
        self.folder = folder
        self.longest_stall = 0.0

    def wait(self, until=lambda: True, least=0.3, most=600):
        start = time.monotonic()
        while time.monotonic() - start < least or not until():
            assert time.monotonic() - start < most, "the window did not get there"
            before = time.monotonic()
            QApplication.processEvents()
            self.longest_stall = max(self.longest_stall, time.monotonic() - before)
            time.sleep(0.02)

    def do(self, *words):
        subprocess.run(["xdotool", *map(str, words)], check=True)
        self.wait(least=0.15)

    def drag(self, points):
        self.do("mousemove", points[0].x(), points[0].y(), "mousedown", 1)
        for point in points[1:]:
            self.do("mousemove", point.x(), point.y())
        self.do("mouseup", 1)
        self.wait(least=0.5)  # or the next press is a double click

    def click(self, widget, point=None):
        self.drag([widget.mapToGlobal(point or widget.rect().center())])

    def on_screen(self, y, x):
        canvas = self.viewer.window._qt_viewer.canvas.native
        camera = self.viewer.scene.camera
        down, across = (np.multiply((y, x), self.viewer.layers[0].scale) - camera.center[-2:]) * camera.zoom
        return canvas.mapToGlobal(QPoint(round(canvas.width() / 2 + across), round(canvas.height() / 2 + down)))

    def look(self, name):
        self.wait(least=0.6)
        QApplication.primaryScreen().grabWindow(0).save(str(self.folder / f"{name}.png"))
        print(name, flush=True)


def main(folder):
    os.environ["MODESEEK_PAINTED"] = str(folder / "painted")
    store = make_store(folder)
    viewer = napari.Viewer(title="modeseek")
    viewer.window.set_geometry(0, 0, *QApplication.primaryScreen().size().toTuple())
    user = User(viewer, folder)
    user.wait()
    viewer.window.activate()  # Xvfb has no window manager to do that
    viewer.open(store, plugin="modeseek")  # as a drop does
    panel = viewer.window.dock_widgets["modeseek"]
    teaching = panel.teaching
    user.look("1-opened")

    slider = panel.cutting.slider
    user.drag(
        [slider.mapToGlobal(QPoint(round(slider.width() * part), slider.height() // 2)) for part in (0.5, 0.45, 0.4)]
    )
    user.look("2-cut")
    assert panel.cutting.level in panel.cutting.note.text()

    centres = field(0)[1]
    user.click(teaching.pick)
    for centre in centres[:12:3]:
        user.drag([user.on_screen(*centre)])
    user.look("3-picked")
    assert viewer.layers["painted objects"].data.max() == 4

    user.click(teaching.paint)
    y, x = centres[13]
    user.drag([user.on_screen(y + 5 * np.sin(turn), x + 5 * np.cos(turn)) for turn in np.linspace(0, 6.3, 9)])
    user.click(teaching.paint_background)
    user.drag([user.on_screen(y, 293) for y in (20, 120, 220)])
    user.look("4-painted")
    assert viewer.layers["painted objects"].data.max() == 5

    user.click(teaching.learn)
    user.wait(lambda: teaching.learning.progress.total, least=3)
    user.click(teaching.learn)
    user.wait(lambda: not teaching.learning.is_busy)
    assert teaching.note.text().startswith("Cancelled"), teaching.note.text()

    start = time.monotonic()
    user.click(teaching.learn)
    user.look("5-learning")
    user.longest_stall = 0
    user.wait(lambda: not teaching.learning.is_busy and not teaching.finding.is_busy)
    print(f"learned in {time.monotonic() - start:.0f} s; the longest stall was {user.longest_stall:.2f} s")
    user.look("6-found")
    print(f"found {teaching.found.max()} of {len(centres)}")

    user.click(panel.images.next)
    user.wait(lambda: teaching.found is not None)
    user.look("7-next")
    print(f"found {teaching.found.max()} of {len(field(1)[1])} on the next image")
    user.click(teaching.accept)
    user.click(teaching.complete, QPoint(8, teaching.complete.height() // 2))
    user.look("8-accepted")
    layer = viewer.layers["painted objects"]
    layer.mode = "erase"
    y, x = map(int, field(1)[1][0])
    user.drag([user.on_screen(y, x)])
    assert layer.data[y, x] == 0
    user.do("key", "ctrl+z")
    user.wait(lambda: layer.data[y, x], most=10)

    def choose_folder():
        QApplication.activeModalWidget().activateWindow()
        subprocess.Popen(["xdotool", "sleep", "1", "type", "--args", "1", str(folder), "sleep", "1", "key", "Return"])

    QApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    QTimer.singleShot(3000, choose_folder)
    user.click(teaching.save)
    user.wait(teaching.command.isVisible, most=30)
    user.click(panel.images.previous)
    user.wait(lambda: teaching.found is not None)
    user.look("9-saved")
    command = teaching.command.toPlainText()
    viewer.close()
    print(command, flush=True)
    subprocess.run([sys.executable, "-m", *shlex.split(command), "--workers", "1"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
