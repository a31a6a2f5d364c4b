"""`instances` and `classes` as levels: in memory, in a store, by tiles, drawn and exported."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from distributed import Client

import modeseek
from modeseek import SettingsError, StoreError
from modeseek.config.model import decode, model_of
from modeseek.core.class_colours import class_colour
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.slots import Output
from modeseek.view.drawing import background
from teaching import CLASS_NUMBERS, discs, fields, write


@pytest.mark.parametrize("levels", [{}, {"levels": ["pre", "objects"]}])
def test_a_models_stages_come_after_those_that_give_what_they_need(disc_model, field_model, levels):
    for model in (disc_model, field_model):
        given = []
        for stage in stages_for(modeseek.Config(model=model, **levels)):
            assert set(stage.needs) <= set(given), stage.name
            given += [slot for slot in stage.gives if not isinstance(slot, Output)]
        assert len({slot.name for slot in given}) == len(given)


def test_instances_have_a_table_with_scores(disc_model):
    image, truth = discs(9)
    result = modeseek.segment(image, {"model": disc_model, "levels": ["pre"]})
    table = result.regions("instances")
    assert len(table) == truth.max() == result.metrics.n_regions.sel(level="instances")
    assert table.score.between(0.4, 1).all()
    assert "score" not in result.regions("pre")
    assert np.isfinite(result.metrics[["U", "E"]].to_array()).all()


def test_settings_drop_instances_by_size_and_at_the_edge(disc_model):
    def found(**settings):
        return modeseek.segment(discs(9)[0][12:], {"model": disc_model, "instances": settings}).regions("instances")

    every = found()
    middle = int(every.area.median())
    assert 0 < len(found(min_area=middle + 1)) < len(every)
    assert found(max_area=middle).area.max() <= middle
    assert every.top.min() == 0 < found(keep_at_edge=False).top.min()


def test_no_data_is_not_the_edge(disc_model):
    image, truth = discs(9)
    image = image.astype(np.float32)
    image[tuple(np.argwhere(truth == 6)[40])] = np.nan
    result = modeseek.segment(image, {"model": disc_model, "instances": {"keep_at_edge": False}})
    assert result.n_regions("instances") == truth.max()


def test_classes_keep_their_numbers_and_have_rows_only_if_present(field_model):
    image, truth = fields(9)
    result = modeseek.segment(image.transpose(1, 2, 0), {"model": field_model}, mask=truth != 3)
    labels, table = result.level("classes"), result.regions("classes")
    assert (labels == np.where(truth == 3, 0, truth)).mean() > 0.95
    assert table.label.tolist() == table["class"].tolist() == [700, 65535]
    assert table.area.tolist() == [(labels == 700).sum(), (labels == 65535).sum()]
    assert result.metrics.n_regions.item() == 2
    np.testing.assert_allclose(result.mean_color("classes")[labels == 700][0], image[:, labels == 700].mean(axis=1))
    assert np.isnan(result.mean_color("classes")[labels == 0]).all()
    assert result.adjacency("classes")[["a", "b"]].values.tolist() == [[700, 65535]]
    assert not any(map(result.has, ["filtered", "convergence", "trees"]))


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("instances", {}),
        ("instances", {"object_diameter": 22, "levels": ["objects"]}),
        ("classes", {}),
        ("classes", {"levels": ["pre"]}),
    ],
)
def test_tiles_give_the_whole_images_result(run, tmp_path, disc_model, field_model, task, settings):
    image = (discs(9, radius=10)[0][None] if task == "instances" else fields(9)[0]).astype(np.float32)
    image[:, 35:, :45] = np.nan  # all of one tile
    image[:, 10:13, 30:50] = np.nan
    settings = settings | {"model": disc_model if task == "instances" else field_model}
    whole = modeseek.segment(image.transpose(1, 2, 0), settings)
    summary, collection = run(write(tmp_path / "a.tif", image), tile_size=40, **settings)
    assert not summary.failed
    tiled = collection["a.tif"]
    assert whole.level(task).any()
    np.testing.assert_array_equal(tiled.labels, whole.labels)
    pd.testing.assert_frame_equal(tiled.regions(task), whole.regions(task))
    parts = ["filtered", "convergence", "trees"]
    assert list(map(tiled.has, parts)) == list(map(whole.has, parts))
    assert tiled.has("filtered") == ("levels" in settings)


def test_seams_that_cannot_fit_in_the_workers_memory_fail_the_image_with_advice(tmp_path, disc_model, monkeypatch):
    monkeypatch.setattr("modeseek.flow.planning.room.MEMORY_LIMIT", 1000)  # which Dask takes from a container or a job
    path, store = write(tmp_path / "a.tif", discs(9)[0]), tmp_path / "out.zarr"
    settings = {"model": disc_model, "tile_size": 40}
    # The worker is a thread of this process, so that it sees the patch.
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **options) as client:
        modeseek.run(path, store, settings, client)
        assert "objects touch each other across its tiles" in modeseek.open(store).metrics.error.item()
        assert not modeseek.run(path, store, settings | {"cluster": {"check_memory": False}}, client).failed


@pytest.fixture
def wells(tmp_path):
    write(tmp_path / "in/empty.tif", np.full((40, 40), 200, np.uint16))
    return write(tmp_path / "in/full.tif", discs(9)[0]).parent


def test_instances_are_counted_drawn_and_exported(run, wells, disc_model, tmp_path):
    _, collection = run(wells, model=disc_model)
    metrics = collection.metrics.sel(level="instances")
    assert metrics.n_regions.values.tolist() == [0, 12]
    assert np.isnan(metrics.U).values.tolist() == [True, False]
    assert collection.regions("instances").compute().score.notna().sum() == 12
    result = collection["in/full.tif"]
    picture, _ = background(result, np.s_[:, :])
    assert picture[result.level("instances") == 0].mean() < 60  # the dark ground, and not the grey of no-data
    collection.report(tmp_path / "report")
    for kind in ("tiff", "geojson", "csv", "ome-zarr"):
        collection.export(tmp_path / kind, kind)
    features = json.loads((tmp_path / "geojson/in/full.tif.instances.geojson").read_text())["features"]
    assert [feature["properties"]["score"] for feature in features] == result.regions("instances").score.tolist()


def test_names_of_classes_stay_text(run, field_model, tmp_path):
    names = dict(zip(CLASS_NUMBERS, ["=1+1", "$\\nonsense$", "<b>"], strict=True))
    model = model_of(decode(bytes(field_model)).contents.model_copy(update={"class_names": names}))
    write(tmp_path / "a.tif", fields(9)[0])
    (tmp_path / "list.csv").write_text("path,class\na.tif,treated\n")
    _, collection = run(tmp_path / "list.csv", model=model, levels=["pre"])
    (result,) = collection.values()
    table = collection.regions("classes").compute()
    assert table["class"].tolist() == list(names.values())
    assert set(table["list_class"]) == {"treated"}

    collection.export(tmp_path / "csv", "csv")
    rows = pd.read_csv(tmp_path / "csv/regions.csv")
    assert rows["class"].dropna().tolist() == ["'=1+1", "$\\nonsense$", "<b>"]
    (path,) = collection.export(tmp_path / "geojson", "geojson", "classes")
    properties = [feature["properties"] for feature in json.loads(path.read_text())["features"]]
    assert {each["label"]: each["classification"]["name"] for each in properties} == names
    assert {each["objectType"] for each in properties} == {"annotation"}
    for each in properties:
        assert each["classification"]["color"] == [round(255 * part) for part in class_colour(each["label"])]
    (path,) = collection.export(tmp_path / "tiff", "tiff", "classes")
    assert np.unique(tifffile.imread(path)).tolist() == [0, *CLASS_NUMBERS]
    result.plot().savefig(tmp_path / "a.png")


def test_a_store_takes_its_own_model_under_any_name_and_no_other(run, wells, disc_model, tmp_path):
    disc_model.save(tmp_path / "first.model")
    disc_model.save(tmp_path / "second.model")
    run(wells, model=tmp_path / "first.model")
    (tmp_path / "first.model").unlink()
    summary, collection = run(wells, model=tmp_path / "second.model")
    assert summary.skipped == 2
    assert bytes(collection.config.model) == bytes(disc_model)
    assert collection.config.levels == ["instances"]
    assert xr.open_zarr(tmp_path / "out.zarr/model", consolidated=False).attrs["model"]["task"] == "instances"

    other = model_of(decode(bytes(disc_model)).contents.model_copy(update={"credits": "someone"}))
    with pytest.raises(StoreError, match=f"model: first.model@{disc_model.digest} in the store, unsaved@"):
        run(wells, model=other)
    run(wells, overwrite=True, levels=["pre"])
    assert not (tmp_path / "out.zarr/model").exists()


def test_a_store_survives_the_loss_of_its_model_and_its_header(run, wells, disc_model, client, tmp_path):
    store = tmp_path / "out.zarr"
    run(wells, model=disc_model)
    shutil.rmtree(store / "model")
    (store / "zarr.json").write_bytes(b"")
    collection = modeseek.open(store)
    assert len(collection["in/full.tif"].regions("instances")) == 12
    with pytest.raises(SettingsError, match="lost its copy"):
        modeseek.run(wells, store, collection.config, client)
    assert set(modeseek.verify(store, client)) == {"model/zarr.json", "zarr.json"}
    assert run(wells, model=disc_model)[0].skipped == 2
    assert modeseek.verify(store, client) == {}


def test_the_advice_on_channels_can_be_followed(run, disc_model, tmp_path):
    image, truth = discs(9)
    write(tmp_path / "in/a.tif", np.stack([image, image // 2]))
    _, collection = run(tmp_path / "in", model=disc_model)
    assert "has 2: [0, 1]. Choose the right ones, as in --set 'input.channels=[0]'" in collection.metrics.error.item()
    _, collection = run(tmp_path / "in", model=disc_model, input={"channels": [0]})
    assert collection.metrics.n_regions.item() == truth.max()
    with pytest.raises(StoreError, match="other settings"):
        run(tmp_path / "in", model=disc_model, input={"channels": [1]})


def test_a_failed_image_has_no_count_and_no_score(run, wells, disc_model, tmp_path, client):
    (wells / "broken.tif").write_bytes(b"II*")
    summary, collection = run(wells, model=disc_model)
    collection.export(tmp_path / "csv", "csv")
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "csv/metrics.csv").n_regions, [np.nan, 0, 12])
    for name in ("broken", "full"):
        write(tmp_path / f"truth/{name}.tif", discs(9)[1])
    evaluation = modeseek.evaluate(summary.store, tmp_path / "truth", client)
    assert evaluation.skipped["in/broken.tif"] == "it failed in the run"
    assert not evaluation.unused_truths
