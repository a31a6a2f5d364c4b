"""Every image that a run was asked for is counted once, in its own group, and is measured on the right channel."""

import os
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

import modeseek
from helpers import mosaic, on_both_layouts
from modeseek.flow import steps
from modeseek.results.collections.overview import overview
from modeseek.store.root import Store

LEVELS = ["refined"]
BY_WELL = {"levels": LEVELS, "input": {"pattern": "{well}_s{site}.tif"}}


def write(folder, *names):
    folder.mkdir(exist_ok=True)
    for seed, name in enumerate(names):
        tifffile.imwrite(folder / name, mosaic(seed)[..., 0])
    return folder


def write_stack(path, seeds):
    planes = np.stack([mosaic(seed)[..., 0] for seed in seeds])
    tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "TYX"})


def write_stains(path, *names):
    pixels = np.stack([np.full((24, 30), {"DAPI": 10, "GFP": 200}.get(name, 50), np.uint8) for name in names])
    tifffile.imwrite(path, pixels, photometric="minisblack", metadata={"axes": "CYX", "Channel": {"Name": names}})
    return path


def counts(collection, by):
    """Done, failed and missing."""
    table = collection.summary("refined", by=by)[["n_images", "n_failed", "n_missing"]]
    return dict(zip(table.index, table.to_numpy().tolist(), strict=True))


def statuses(collection):
    return collection.metrics.status.to_series().to_dict()


@contextmanager
def interrupted_after(n_images):
    segment = steps.RunSteps._segment

    def segment_some(self, work):
        segment(self, work[:n_images])
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(steps.RunSteps, "_segment", segment_some)
        yield


@pytest.fixture
def plate(tmp_path):
    return write(tmp_path / "p", "A1_s1.tif", "A1_s2.tif", "B1_s1.tif")


@on_both_layouts
def test_what_an_interrupted_run_has_left_is_missing_until_it_is_run(run, plate, tmp_path, caplog):
    caplog.set_level("WARNING", "modeseek")
    with interrupted_after(1):
        run(plate, **BY_WELL)
    collection = modeseek.open(tmp_path / "out.zarr")
    assert counts(collection, "well") == {"A1": [1, 0, 1], "B1": [0, 0, 1]}
    assert "2 of 3 images are missing" in caplog.text
    assert pd.isna(collection.summary("refined", by="well").n_regions["B1"])
    facts = overview(collection)
    assert (facts.done, facts.failed, facts.missing) == (1, 0, 2)
    with pytest.raises(modeseek.NotFoundError, match="has no result"):
        collection["p/B1_s1.tif"]

    caplog.clear()
    collection.export(tmp_path / "tables", "csv")
    exported = pd.read_csv(tmp_path / "tables/metrics.csv")
    assert exported.status.tolist() == ["done", "missing", "missing"] and exported.n_regions.count() == 1
    assert "2 of 3 images are missing" in caplog.text

    # A run of other images finishes, and writes the stored table. From that, a lost ledger is restored.
    other = write(tmp_path / "q", "C1_s1.tif")
    run(other, **BY_WELL)
    assert xr.open_zarr(tmp_path / "out.zarr/metrics").status.values.tolist().count("missing") == 2
    (tmp_path / "out.zarr/runs/zarr.json").write_bytes(b"")
    assert counts(run(other, **BY_WELL)[1], "well") == {"A1": [1, 0, 1], "B1": [0, 0, 1], "C1": [1, 0, 0]}

    caplog.clear()
    assert counts(run(plate, **BY_WELL)[1], "well") == {"A1": [2, 0, 0], "B1": [1, 0, 0], "C1": [1, 0, 0]}
    assert "missing" not in caplog.text and "interrupted" not in caplog.text


def test_a_missing_image_is_forgotten_with_its_file_but_not_with_its_disk(run, plate, tmp_path):
    with interrupted_after(1):
        run(plate, **BY_WELL)
    other = write(tmp_path / "q", "C1_s1.tif")
    plate.rename(tmp_path / "away")
    assert overview(run(other, **BY_WELL)[1]).missing == 2
    (tmp_path / "away").rename(plate)
    (plate / "B1_s1.tif").unlink()
    assert counts(run(other, **BY_WELL)[1], "well") == {"A1": [1, 0, 1], "C1": [1, 0, 0]}


def test_files_that_come_again_under_other_ids_are_not_missing(run, tmp_path):
    folder = write(tmp_path / "p", "A1_w1.tif", "A1_w2.tif")
    with interrupted_after(0):
        run(folder, levels=LEVELS)
    assert statuses(run(folder, levels=LEVELS, input={"pattern": "{well}_w{channel}.tif"})[1]) == {"p/A1.tif": "done"}


def test_an_overwrite_that_is_interrupted_while_it_deletes(run, plate, tmp_path, monkeypatch):
    run(plate, **BY_WELL)
    retract = Store.retract

    def retract_one(store, image_id):
        retract(store, image_id)
        raise KeyboardInterrupt

    monkeypatch.setattr(Store, "retract", retract_one)
    with pytest.raises(KeyboardInterrupt):
        run(plate, overwrite=True, **BY_WELL)
    assert counts(modeseek.open(tmp_path / "out.zarr"), "well") == {"A1": [1, 0, 1], "B1": [1, 0, 0]}


def test_withdrawn_planes_stay_in_their_groups(run, tmp_path):
    path = tmp_path / "a.tif"
    done, failed, missing = np.eye(3, dtype=int).tolist()
    write_stack(path, [0])
    run(path, levels=LEVELS)
    write_stack(path, [0, 1, 2])
    assert counts(run(path, levels=LEVELS)[1], "t") == {0: done, 1: done, 2: done}
    write_stack(path, [3, 4, 5])
    assert counts(run(path, levels=LEVELS, input={"t": [1]})[1], "t") == {0: missing, 1: done, 2: missing}
    write_stack(path, [6, 7])
    assert counts(run(path, levels=LEVELS)[1], "t") == {0: done, 1: done, 2: missing}
    path.write_bytes(b"rubbish")
    assert counts(run(path, levels=LEVELS)[1], "t") == {0: failed, 1: failed, 2: failed}
    write_stack(path, [6, 7, 8])
    assert counts(run(path, levels=LEVELS)[1], "t") == {0: done, 1: done, 2: done}


@pytest.mark.parametrize("in_one_run", [True, False])
@pytest.mark.parametrize(
    ("fields", "groups"),
    [
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1E1", "10"], ["1E1", "10"]),
        (["2E3", "NA", "x"], ["2E3", "NA", "x"]),
        (["0.50", "1e1", "2"], [0.5, 2, 10]),
        (["100000000000000001", "100000000000000002", "0.5"], ["0.5", "100000000000000001", "100000000000000002"]),
    ],
)
def test_fields_that_differ_are_different_groups(run, tmp_path, fields, groups, in_one_run):
    paths = [write(tmp_path, f"{field}_a.tif") / f"{field}_a.tif" for field in fields]
    for inputs in [paths] if in_one_run else paths:
        _, collection = run(inputs, levels=LEVELS, input={"pattern": "{clone}_a.tif"})
    assert counts(collection, "clone") == {group: [1, 0, 0] for group in groups}
    assert set(collection.metrics.coords) == {"image", "level", "clone"}


def test_cells_that_differ_are_different_groups(run, plate):
    rows = zip(sorted(os.listdir(plate)), ["1.1,1", "1.10,1.0", "2,0.5"], strict=True)
    (plate / "list.csv").write_text("\n".join(["path,clone,dose", *map(",".join, rows)]))
    metrics = run(plate / "list.csv", levels=LEVELS)[1].metrics
    assert (metrics.clone.values.tolist(), metrics.dose.values.tolist()) == (["1.1", "1.10", "2"], [1, 1, 0.5])


@pytest.mark.parametrize(
    ("first", "later", "channels", "cause"),
    [
        ("12", "2", [0], "no file for the channel 1"),
        ("12", "13", None, "no file for the channel 2"),
        ("2", "12", [0], "would choose another channel"),
        ("1", "12", None, "has the channel 2"),
        ("1", "12", [0], None),
    ],
)
def test_a_later_plate_with_other_channels(run, tmp_path, first, later, channels, cause):
    settings = {"levels": LEVELS, "input": {"pattern": "{plate}/{well}_w{channel}.tif", "channels": channels}}
    run(write(tmp_path / "p1", *(f"A1_w{channel}.tif" for channel in first)), **settings)
    summary, collection = run(write(tmp_path / "p2", *(f"A1_w{channel}.tif" for channel in later)), **settings)
    assert counts(collection, "plate") == {"p1": [1, 0, 0], "p2": [0, 1, 0] if cause else [1, 0, 0]}
    assert cause is None or cause in summary.failed["p2/A1.tif"]


def test_a_number_may_not_choose_another_stain(run, tmp_path):
    stains = {"a": ["DAPI", "GFP"], "b": ["GFP"], "c": ["Hoechst", "GFP"], "d": ["GFP", "DAPI"]}
    paths = [write_stains(tmp_path / f"{name}.ome.tif", *names) for name, names in stains.items()]
    run(paths[:3], levels=LEVELS, input={"channels": [0]})
    _, collection = run(paths[3], levels=LEVELS, input={"channels": [0]})
    assert list(statuses(collection).values()) == ["done", "failed", "done", "failed"]


def test_no_mean_is_over_two_stains(run, tmp_path, caplog):
    caplog.set_level("WARNING", "modeseek")
    stains = {"a": ["DAPI", "GFP", "Cy5"], "b": ["GFP", "DAPI", "Cy5"]}
    paths = [write_stains(tmp_path / f"{name}.ome.tif", *names) for name, names in stains.items()]
    _, collection = run(paths, levels=LEVELS, input={"channels": ["DAPI"]})
    by_number = collection.summary("refined", by=[])[["mean_0", "region_mean_1", "mean_2"]]
    np.testing.assert_array_equal(by_number, [[np.nan, np.nan, 50]])
    assert "--channel-names" in caplog.text
    assert collection.summary("refined").mean_0.tolist() == [10, 200]
    assert collection.summary("refined", by=[], channel_names=True).mean_DAPI.tolist() == [10]


def test_a_later_file_may_not_have_only_some_of_the_segmented_channels(run, tmp_path):
    run(write_stains(tmp_path / "a.ome.tif", "DAPI", "GFP"), levels=LEVELS)
    summary, _ = run(write_stains(tmp_path / "b.ome.tif", "GFP"), levels=LEVELS)
    assert "lacks the channel DAPI" in summary.failed["b.ome.tif"]


def test_a_number_that_chooses_channels_of_two_names_gets_a_notice(run, tmp_path, caplog):
    caplog.set_level("WARNING", "modeseek")
    paths = [write_stains(tmp_path / f"{name}.ome.tif", name, "GFP") for name in ("DAPI", "Cy5")]
    run(paths, levels=LEVELS, input={"channels": [0]})
    assert "Channel 0 has the names Cy5, DAPI" in caplog.text
