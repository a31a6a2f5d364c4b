"""The plug-in in a napari window. `make test-napari` gives it a screen, and a process of its own."""

import gc
import os
import shlex
import shutil
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import modeseek
import simulated
from assays import ASSAY, write_field
from helpers import cli, files_in
from modeseek.cli.commands import app
from modeseek.core.boxes import Box
from modeseek.core.class_colours import class_colour
from modeseek.view.interactive.painting import Paintings
from moving import write_movie
from teaching import discs, write
from truths import BALLS

pytestmark = pytest.mark.window


@pytest.fixture(scope="module")
def napari(tmp_path_factory):
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY")
    if not (find_spec("napari") and has_screen):
        end = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        end("This needs the napari extra and a screen, and CI must not skip. Run `make test-napari`.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_CONFIG", str(tmp_path_factory.mktemp("napari") / "settings.yaml"))
        import napari

        napari.Viewer(show=False).close()
        gc.freeze()  # napari collects garbage whenever a layer goes, and need not walk through all that is imported
        yield napari
        gc.unfreeze()
        napari.Viewer.close_all()


@pytest.fixture
def viewer(napari, monkeypatch):
    """Tests share it for as long as none closes it."""
    viewer = napari.current_viewer() or napari.Viewer(show=False)
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))  # of Qt's slots
    yield viewer
    if napari.current_viewer() and (panel := viewer.window.dock_widgets.get("modeseek")):
        viewer.window.remove_dock_widget(panel)
    assert errors == []


def opened(viewer, collection):
    viewer.open(collection.store.location, plugin="modeseek")
    return viewer.window.dock_widgets["modeseek"]


def wait(until):
    from qtpy.QtWidgets import QApplication

    end = time.monotonic() + 600  # the engine may have to be compiled
    while not until():
        assert time.monotonic() < end
        QApplication.processEvents()
        time.sleep(0.01)


def on_disk(collection, image_id, kind="instances"):
    result = collection[image_id]
    return Paintings(collection).of(result).read(kind, Box.of(result.shape))


def test_named_sets_are_shown_together_also_with_a_wrong_gate(viewer, run, tmp_path):
    from modeseek.view.plugin.panel import attach

    write_field(tmp_path / "A01.ome.tif", simulated.cell_field(0, (120, 120)).image)
    sets = ASSAY["objects"] | {"found": {"seeds": "foci", "distance": 2}}  # the name of a layer of ours
    _, collection = run(tmp_path / "A01.ome.tif", **ASSAY | {"objects": sets})
    (result,) = collection.values()
    panel = opened(viewer, collection)
    assert [layer.name for layer in viewer.layers][:5] == simulated.CHANNELS
    assert [name for name in sets if not viewer.layers[name].visible] == ["cytoplasm"]
    for name in sets:
        np.testing.assert_array_equal(viewer.layers[name].data, result.level(name))
    colours = [{tuple(viewer.layers[name].get_color(label)) for label in (1, 2, 4_000_000_000)} for name in sets]
    assert list(map(len, colours)) == [1] * len(sets) and len(set.union(*colours)) == len(sets)
    assert viewer.layers["cells"].features.positive.tolist() == result.regions("cells").positive.tolist()
    assert list(panel.images.listing.columns)[2:6] == ["focus", "saturation", "debris", "U"]
    viewer.layers.selection.active = viewer.layers["cells"]
    panel.teaching.accept.click()
    np.testing.assert_array_equal(on_disk(collection, result.id) > 0, result.level("cells") > 0)

    panel = attach(viewer, modeseek.open(collection.store.location, gates={"positive": "nuclei.mean_GPF > 1"}))
    assert "GPF" in panel.note.text() and viewer.layers["cells"].features.empty
    np.testing.assert_array_equal(viewer.layers["cells"].data, result.level("cells"))


def test_a_volume_has_a_slider_for_z_and_can_be_cut_but_not_painted(viewer, balls):
    collection, values = balls
    (result,) = collection.values()
    panel = opened(viewer, collection)
    assert "14 × 48 × 56 voxels" in panel.note.text() and viewer.dims.axis_labels == ("z", "y", "x")
    for name, expected in {"source": values, "balls": BALLS, "modes": result.level("modes")}.items():
        layer = viewer.layers[name]
        assert not isinstance(layer.data, np.ndarray) and tuple(layer.scale) == (1, 0.5, 0.5)
        np.testing.assert_array_equal(layer.data, expected)
    assert BALLS[viewer.dims.current_step[0]].any()
    assert viewer.layers["balls"].get_value((8, 18, 22), world=True) == BALLS[viewer.dims.current_step[0], 36, 44]

    viewer.dims.set_current_step(0, 8)
    panel.cutting.value.setValue(2)
    assert viewer.dims.current_step[0] == 8
    cut, expected = np.asarray(viewer.layers["cut"].data), result.level("scale_n2")
    assert len(set(zip(cut.ravel(), expected.ravel(), strict=True))) == len(np.unique(cut)) == expected.max()
    assert not panel.teaching.paint.isEnabled() and "without input.volumes" in panel.teaching.note.text()
    viewer.dims.ndisplay = 3
    viewer.dims.ndisplay = 2


def test_the_layers_and_the_cut_follow_the_list(viewer, wells):
    from qtpy.QtCore import Qt

    panel = opened(viewer, wells)
    panel.cutting.value.setValue(5)
    panel.images.next.click()
    result = wells["in/a10.tif"]
    np.testing.assert_array_equal(viewer.layers["source"].data, discs(1)[0])
    np.testing.assert_array_equal(viewer.layers["M(s)"].data, result.read("convergence"))
    stable = viewer.layers["stable"]
    stable.visible = True
    np.testing.assert_array_equal(stable.data, result.level("stable"))
    assert stable.features.area.tolist() == result.regions("stable").area.tolist()
    assert not stable.editable
    assert panel.cutting.note.text().endswith("--level merge_n5")

    panel.cutting.measure.setCurrentText("by height")
    panel.cutting.tree.setCurrentText("scale")
    panel.cutting.slider.setValue(300)
    cut = viewer.layers["cut"]
    wait(lambda: len(cut.features))
    label_of = dict(zip(cut.features["index"], cut.features["label"], strict=True))
    named = result.level(panel.cutting.note.text().split()[-1])
    np.testing.assert_array_equal(np.vectorize(label_of.get)(np.asarray(cut.data)), named)

    panel.images.table.selectRow(1)
    assert "a3.tif' failed" in panel.note.text()
    panel.images.table.horizontalHeader().setSortIndicator(0, Qt.SortOrder.DescendingOrder)
    panel.images.table.selectRow(0)
    assert "<b>" in panel.note.text()
    assert panel.note.textFormat() == Qt.TextFormat.PlainText
    assert "<b>" not in panel.images.table.model().index(0, 0).data(Qt.ItemDataRole.ToolTipRole)


def test_the_first_image_loads_one_table_once(viewer, wells, monkeypatch):
    loaded = []
    regions = modeseek.Result.regions
    monkeypatch.setattr(modeseek.Result, "regions", lambda self, level: loaded.append(level) or regions(self, level))
    opened(viewer, wells)
    assert loaded == ["objects"] and viewer.layers.selection.active.name == "objects"


def test_the_view_fits_an_image_of_another_size(viewer, run, tmp_path):
    for seed, shape in enumerate([(96, 120), (24, 48)]):
        write(tmp_path / f"in/{seed}.tif", discs(seed, shape)[0])
    _, collection = run(tmp_path / "in", levels=["objects"])
    panel = opened(viewer, collection)
    viewer.layers["patches"].visible = True
    viewer.layers["patches"].visible = False
    panel.images.next.click()
    assert viewer.scene.camera.center[-2:] == (11.5, 23.5)
    viewer.layers["patches"].visible = True
    assert viewer.layers["patches"].get_value((23, 47)) == collection["in/1.tif"].level("patches")[23, 47]


def test_a_stacks_sliders_choose_the_plane(viewer, wells, movie, tmp_path):
    collection, values = movie
    opened(viewer, wells)
    panel = opened(viewer, modeseek.open(shutil.make_archive(tmp_path / "movie", "zip", collection.store.location)))
    assert [layer.name.replace("\N{WORD JOINER}", "|") for layer in viewer.layers] == [
        "<|i>GFP",
        "DAPI",
        "M(s)",
        "objects",
        "patches",
    ]
    assert viewer.dims.axis_labels == ("t", "z", "y", "x")
    assert viewer.layers["objects"].scale.tolist() == [0.25, 0.5]
    panel.teaching.paint.click()
    viewer.layers["painted objects"].paint((20, 20), 1)

    viewer.dims.set_current_step(1, 2)
    assert panel.images.table.currentIndex().row() == 2
    np.testing.assert_array_equal(viewer.layers["objects"].data, collection["movie.ome.tif@t0z2"].level("objects"))
    assert "painted objects" not in viewer.layers
    panel.images.next.click()
    assert viewer.dims.current_step[:2] == (1, 0)
    assert viewer.layers["DAPI"].get_value((1, 0, 2.5, 5), world=True) == values[1, 0, 1, 10, 10]
    panel.images.table.selectRow(0)
    assert viewer.layers["painted objects"].data[20, 20] == 1


@pytest.mark.parametrize("event", ["nothing", "step", "other task", "layer deleted", "panel closed", "window closed"])
def test_a_stroke_is_kept(viewer, wells, event):
    panel = opened(viewer, wells)
    panel.teaching.paint.click()
    layer = viewer.layers["painted objects"]
    layer.paint((20, 30), 4)
    layer.paint((50, 50), 5)
    layer.undo()
    expected = layer.data.copy()
    actions = {
        "nothing": lambda: wait(lambda: on_disk(wells, "in/a2.tif").any()),  # so a crash loses nothing
        "step": panel.images.next.click,
        "other task": lambda: panel.teaching.kind.setCurrentText("Classes"),
        "layer deleted": viewer.layers.clear,
        "panel closed": lambda: viewer.window.remove_dock_widget(panel),
        "window closed": viewer.close,
    }
    actions[event]()
    assert expected.max() == 4
    np.testing.assert_array_equal(on_disk(wells, "in/a2.tif"), expected)
    if event == "panel closed":
        assert not viewer.layers
    if event == "layer deleted":
        panel.teaching.paint.click()
        np.testing.assert_array_equal(viewer.layers["painted objects"].data, expected)
        panel.images.next.click()
        assert "source" in viewer.layers


def test_a_class_has_the_reports_colour_and_stays_chosen_on_the_next_image(viewer, wells):
    panel = opened(viewer, wells)
    panel.teaching.kind.setCurrentText("Classes")
    panel.teaching.paint.click()
    viewer.layers["painted classes"].selected_label = 3
    panel.images.next.click()
    panel.teaching.paint.click()
    layer = viewer.layers["painted classes"]
    assert layer.selected_label == 3
    for number in (1, 2, 11, 20, 21, 45):
        np.testing.assert_allclose(layer.get_color(number), (*class_colour(number), 1), rtol=1e-6)  # float32


def test_a_layer_is_freed_in_the_context_that_drew_it(viewer, wells):
    from qtpy.QtGui import QOpenGLContext
    from qtpy.QtWidgets import QOpenGLWidget

    panel = opened(viewer, wells)
    canvas = panel.window().findChild(QOpenGLWidget)
    canvas.grabFramebuffer()  # a hidden window has no context until then
    canvas.doneCurrent()
    viewer.layers.remove("stable")
    assert canvas.context() is not None
    assert QOpenGLContext.currentContext() is canvas.context()


def test_on_a_slide_the_canvas_goes_where_the_user_looks(viewer, wells, small_slides):
    teaching = opened(viewer, wells).teaching
    assert viewer.layers["source"].multiscale
    for y, x in [(20, 20), (55, 80)]:
        viewer.scene.camera.center = (0, y, x)
        teaching.paint.click()
        layer = viewer.layers["painted objects"]
        layer.brush_size = 1
        layer.paint(layer.world_to_data((y, x)), 1)
    teaching.canvas.save()
    assert np.argwhere(on_disk(wells, "in/a2.tif")).tolist() == [[20, 20], [55, 80]]


def test_a_models_stack_with_a_gap_and_a_lost_source(viewer, run, tmp_path):
    files = [write(tmp_path / f"in/well_{time}.tif", discs(time)[0]) for time in (0, 1, 3)]
    _, collection = run(files, model="nuclei-fluorescent", input={"pattern": "well_{t}.tif"})
    files[2].unlink()
    panel = opened(viewer, collection)
    assert not panel.cutting.isEnabled()
    panel.teaching.accept.click()
    first = collection["well_0.tif"].level("instances")
    assert first.any()
    np.testing.assert_array_equal(on_disk(collection, "well_0.tif"), first)
    viewer.dims.set_current_step(0, 2)
    assert "missing" in panel.note.text()
    assert [layer.name for layer in viewer.layers] == ["source"]
    viewer.dims.set_current_step(0, 3)
    assert "source is gone" in panel.note.text()
    np.testing.assert_array_equal(viewer.layers["instances"].data, collection["well_3.tif"].level("instances"))


def test_a_movie_gets_a_tracks_layer_that_goes_with_it(viewer, run, tmp_path):
    files = [write_movie(tmp_path / "movie.tif"), write(tmp_path / "still.tif", discs(0)[0])]
    _, collection = run(files, model="nuclei-fluorescent")
    panel = opened(viewer, collection)
    panel.tracking.start.click()
    wait(lambda: not panel.tracking.work.is_busy)
    assert panel.tracking.note.text() == "9 tracks and 1 division."
    viewer.dims.set_current_step(0, 6)
    assert panel.scene.result.id == "movie.tif@t6"
    layer = viewer.layers["instances tracks"]
    assert layer.scale.tolist() == [1, 0.5, 0.5] and len(layer.graph) == 2
    panel.show_image("still.tif")
    assert "instances tracks" not in viewer.layers and panel.tracking.isHidden() and viewer.dims.ndim == 2


def test_an_image_stays_open_until_its_strokes_can_be_kept(viewer, wells, painted):
    panel = opened(viewer, wells)
    panel.teaching.paint.click()
    painted.write_text("a file where the folder should be")
    viewer.layers["painted objects"].paint((20, 30), 4)
    panel.images.table.selectRow(2)
    assert "not saved" in panel.teaching.note.text()
    assert (panel.scene.result.id, panel.images.table.currentIndex().row()) == ("in/a2.tif", 0)
    painted.unlink()
    panel.images.table.selectRow(2)
    assert on_disk(wells, "in/a2.tif")[20, 30] == 4


def test_learning_can_be_cancelled_while_the_window_goes_on(viewer, wells, monkeypatch):
    def endless(collection, paintings, task, progress):
        assert threading.current_thread() is not threading.main_thread()
        progress.begin("fitting", 3)
        progress.cancelled.wait(60)
        progress.check_cancelled()

    monkeypatch.setattr("modeseek.view.plugin.learning.learn_painted", endless)
    teaching = opened(viewer, wells).teaching
    teaching.learn.click()
    wait(lambda: "fitting" in teaching.note.text())
    teaching.learn.click()
    wait(lambda: not teaching.learning.is_busy)
    assert teaching.note.text().startswith("Cancelled")


def test_the_loop_from_a_click_to_the_command(viewer, wells, quick_learning, tmp_path):
    before = files_in(Path(wells.store.location))
    panel = opened(viewer, wells)
    teaching = panel.teaching
    teaching.kind.setCurrentText("Classes")
    teaching.pick.click()
    panel.cutting.value.setValue(13)  # the discs and the ground
    objects = discs(0)[1]
    for label in (1, 6, 11):
        teaching.take_region(*np.argwhere(objects == label).mean(axis=0).astype(int).tolist())
    teaching.learn.click()
    wait(lambda: not teaching.learning.is_busy)
    assert "in/a2.tif: fewer than two classes" in teaching.note.text()
    assert (on_disk(wells, "in/a2.tif", "classes")[objects == 6] == 1).mean() > 0.9

    viewer.layers["painted classes"].selected_label = 2
    teaching.take_region(0, 0)
    teaching.learn.click()
    wait(lambda: not teaching.learning.is_busy)
    panel.images.next.click()  # the model is still at work on the first image
    wait(lambda: not teaching.finding.is_busy)
    found = viewer.layers["found"].data
    assert ((found == 1) == (discs(1)[1] > 0)).mean() > 0.95
    assert viewer.layers["found"].get_color(2).tolist() == pytest.approx([*class_colour(2), 1])
    teaching.accept.click()
    np.testing.assert_array_equal(on_disk(wells, "in/a10.tif", "classes"), found)
    viewer.layers["painted classes"].undo()

    teaching.save_in(tmp_path / "it's mine")
    assert not on_disk(wells, "in/a10.tif", "classes").any()
    _, *words = shlex.split(teaching.command.toPlainText())
    assert cli(*words, "--workers", 1).returncode == 0
    again = modeseek.open(tmp_path / "it's mine/classes-1/classes.zarr")
    assert len(again) == 3
    (same,) = (result for image_id, result in again.items() if image_id.endswith("a10.tif"))
    np.testing.assert_array_equal(same.level("classes"), found)
    assert files_in(Path(wells.store.location)) == before


def test_the_command_opens_the_image_that_it_names(viewer, wells, monkeypatch):
    monkeypatch.setattr("napari.run", lambda: None)
    with monkeypatch.context() as patch:
        patch.setattr("napari.Viewer", lambda title: viewer)
        app(["view", wells.store.location, "a10.tif"], standalone_mode=False)
    assert viewer.window.dock_widgets["modeseek"].scene.result.id == "in/a10.tif"
