"""The tracks of a stored movie, and their files."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

import modeseek
from helpers import cli_here, mosaic
from modeseek.results.stacks.movie import Movie
from modeseek.results.stacks.tracking import steps
from moving import DARK, DRIFT, N_FRAMES, places_at, write_movie

SETS = {
    "nuclei": {"model": "nuclei-fluorescent"},
    "cells": {"seeds": "nuclei", "distance": 3},
    "given": {"inside": "nuclei", "parent": "cells"},
}


@pytest.fixture(scope="module")
def collection(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracks")
    settings = {"objects": SETS, "measures": {"step": "nuclei.area / 2"}}
    return modeseek.open(modeseek.run(write_movie(folder / "movie.tif"), folder / "out.zarr", settings, client).store)


@pytest.fixture(scope="module")
def tracks(collection):
    return collection.stacks["movie.tif"].track("nuclei")


@pytest.fixture(scope="module")
def number_of(tracks):
    """The number of each drawn nucleus, which must be the same in all its frames."""
    labels = tracks.labels.values
    seen = {(name, labels[t][place]) for t in range(N_FRAMES) for name, place in places_at(t).items()}
    assert len(seen) == len(dict(seen)) == len({number for _, number in seen}) == labels.max()
    return dict(seen)


def test_the_lineage_has_the_division_and_bridges_the_gaps(tracks, number_of):
    lineage = tracks.lineage.set_index("label")
    assert lineage.parent[lineage.parent > 0].to_dict() == {number_of[name]: number_of["mother"] for name in "de"}
    assert lineage.index[lineage.divides].tolist() == [number_of["mother"]]
    assert lineage.loc[number_of["d"], ["founder", "generation", "first_frame"]].tolist() == [number_of["mother"], 1, 5]
    assert lineage.loc[number_of["missed"], ["first_frame", "last_frame", "n_frames"]].tolist() == [0, 7, 6]
    assert repr(tracks) == "<modeseek.Tracks 'movie.tif': nuclei, 9 tracks, 1 division>"


def test_speeds_are_in_pixels_and_in_the_files_units(tracks, number_of):
    table = tracks.table
    assert table.columns[:5].tolist() == ["label", "frame", "t", "image", "plane_label"]
    assert DARK not in table.frame.values and (table.seconds == 120 * table.frame).all()
    assert (table.step == table.area / 2).all() and "track_step" in table
    # Centroids of found outlines are good to about half a pixel.
    np.testing.assert_allclose(tracks.drift[["drift_y", "drift_x"]], np.outer(tracks.drift.frame, DRIFT), atol=1)
    runner = table[table.label == number_of["runner"]]
    speed = np.hypot(DRIFT[0], DRIFT[1] + 14)
    assert np.isnan(runner.speed.iloc[0])
    np.testing.assert_allclose(runner.speed[1:], speed, atol=0.7)
    np.testing.assert_allclose(runner.speed_corrected[1:], 14, atol=0.7)
    np.testing.assert_allclose(runner.displacement, speed * runner.frame, atol=0.7)
    np.testing.assert_allclose(runner.speed_physical, runner.speed / 2)
    np.testing.assert_allclose(runner.speed_physical_per_second, runner.speed / 2 / 120)
    whole = tracks.lineage.set_index("label").loc[number_of["runner"]]
    assert [whole.speed, whole.path_length, whole.displacement] == pytest.approx([speed, 7 * speed, 7 * speed], 0.03)


def test_sets_share_their_tracks_and_parents_have_theirs(collection, tracks):
    stack = collection.stacks["movie.tif"]
    nuclei = tracks.labels.values
    np.testing.assert_array_equal(stack.track("cells").labels.values[nuclei > 0], nuclei[nuclei > 0])
    table = stack.track("given").table
    assert table.parent.tolist() == table.label.tolist() != table.plane_label.tolist()


def test_parents_are_tracked_once_and_with_the_same_options(collection):
    with mock.patch.object(steps, "track", wraps=steps.track) as track:
        tracks = collection.stacks["movie.tif"].track("given", max_gap=1, divisions=False)
        pd.testing.assert_frame_equal(tracks.table, tracks.table)
    assert [call.kwargs for call in track.call_args_list] == [{"max_gap": 1, "divisions": False}] * 2


def test_overlaps_agree_with_shifting_whole_planes(collection, monkeypatch):
    monkeypatch.setattr("modeseek.results.windows.BLOCK", 70)
    movie = Movie(collection.stacks["movie.tif"]._planes, "nuclei")
    before, after = (collection[shot.image].level("nuclei") for shot in movie.shots[:2])
    moved = np.pad(before, 9)[9 - 4 : -9 - 4, 9 + 3 : -9 + 3]
    pairs = [[(moved == a, after == b) for b in movie.shots[1].labels] for a in movie.shots[0].labels]
    expected = [[(a & b).sum() / (a | b).sum() for a, b in row] for row in pairs]
    np.testing.assert_allclose(movie.overlaps(0, 1, np.array([4.2, -3.0])).toarray(), expected)
    assert not movie.overlaps(0, 1, np.array([500.0, 0])).nnz


def test_napari_gets_rows_in_order_of_track(tracks, number_of):
    layer = tracks.to_napari()
    rows = tracks.table.sort_values(["label", "frame"])
    np.testing.assert_allclose(layer["data"], rows[["label", "frame", "centroid_y", "centroid_x"]])
    np.testing.assert_allclose(layer["features"].speed, rows.speed.fillna(0))
    assert layer["graph"] == {number_of[name]: [number_of["mother"]] for name in "de"}


def test_the_challenges_tracks_have_no_gaps(tracks, tmp_path):
    (tmp_path / "mask100.tif").write_text("the user's")
    with pytest.raises(modeseek.SettingsError, match="mask100.tif would be overwritten"):
        tracks.export(tmp_path, "ctc")
    text, *files = tracks.export(tmp_path, "ctc", overwrite=True)
    assert [file.name for file in files] == [f"mask{t:03}.tif" for t in range(N_FRAMES)]
    assert (tmp_path / "mask100.tif").exists()
    masks = np.array([tifffile.imread(file) for file in files])
    ours = tracks.labels.values
    assert masks.dtype == np.uint16 and ((masks > 0) == (ours > 0)).all()
    rows = np.loadtxt(text, int).tolist()
    assert [row[0] for row in rows] == np.unique(masks)[1:].tolist()
    track_of = {0: 0} | {number: np.unique(ours[masks == number]).item() for number, *_ in rows}
    last_of = {number: last for number, _, last, _ in rows}
    lineage = tracks.lineage.set_index("label")
    for number, first, last, parent in rows:
        assert np.flatnonzero((masks == number).any(axis=(1, 2))).tolist() == list(range(first, last + 1))
        track = track_of[number]
        assert track_of[parent] == (lineage.parent[track] if first == lineage.first_frame[track] else track)
        if parent:
            assert last_of[parent] == np.flatnonzero((ours[:first] == track_of[parent]).any(axis=(1, 2)))[-1]


def test_the_command_writes_a_folder_for_each_movie(collection, tracks, tmp_path):
    command = ["track", collection.store.location, "-o", tmp_path]
    assert "movie.tif: 9 tracks and 1 division" in cli_here(*command).stdout
    written = pd.read_csv(tmp_path / "movie.tif.nuclei/tracks.csv")
    assert written.columns.tolist() == tracks.table.columns.tolist()
    np.testing.assert_allclose(written.speed, tracks.table.speed)
    assert pd.read_csv(tmp_path / "movie.tif.nuclei/lineage.csv").parent.tolist() == tracks.lineage.parent.tolist()
    for options, message in [
        ([], "--overwrite"),
        (["--format", "cvs"], "'csv'"),
        (["--level", "nucleus"], "'nuclei'"),
        (["--images", "*t0"], "has no movie"),
    ]:
        refused = cli_here(*command, *options)
        assert refused.returncode == 2 and message in refused.stderr
    cli_here(*command, "--format", "ctc")
    shorter = cli_here(*command, "--format", "ctc", "--images", "*t[0-6]", "--no-divisions", "--overwrite")
    assert "0 divisions" in shorter.stdout and len(list(tmp_path.glob("*/mask*.tif"))) == 7


@pytest.mark.parametrize(
    ("views", "warning"),
    [
        (range(8), "links of nuclei may be wrong"),
        ([0] * 6 + [1] * 2, "links of nuclei into frame 6 may be"),
        ([0] * 8, ""),
    ],
    ids=["shuffled", "one jump to strangers", "steady"],
)
def test_doubtful_links_are_not_silent(collection, monkeypatch, caplog, views, warning):
    caplog.set_level("WARNING", "modeseek")
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 60, (N_FRAMES, 40, 2))[list(views)] + rng.normal(0, 0.3, (N_FRAMES, 40, 2))
    read = Movie._shot

    def replaced(self, image, time):
        shot = read(self, image, time)
        alike = {"sizes": np.full(40, 9.0), "traits": np.zeros((40, 0)), "is_cut": np.zeros(40, bool)}
        return shot._replace(labels=np.arange(1, 41), frame=shot.frame._replace(centroids=places[time], **alike))

    monkeypatch.setattr(Movie, "_shot", replaced)
    monkeypatch.setattr(Movie, "overlaps", None)  # the stored labels are of other objects
    collection.stacks["movie.tif"].track("nuclei")
    assert warning in caplog.text and bool(caplog.text) == bool(warning)


def test_a_z_stack_is_not_silently_taken_for_a_movie(run, tmp_path, caplog):
    caplog.set_level("WARNING", "modeseek")
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 2}
    tifffile.imwrite(
        tmp_path / "z.tif", np.ones((2, 16, 16), np.uint8), imagej=True, resolution=(2, 2), metadata=metadata
    )
    run(tmp_path / "z.tif", levels=["refined"])[1].stacks["z.tif"].track("refined")
    assert "slices, which are 2 µm apart, are tracked as frames" in caplog.text


def test_a_movie_with_no_object_has_empty_tables(run, tmp_path, caplog):
    caplog.set_level("WARNING", "modeseek")
    tifffile.imwrite(tmp_path / "pages.tif", np.zeros((2, 40, 40), np.uint8), photometric="minisblack")
    (stack,) = run(tmp_path / "pages.tif", model="nuclei-fluorescent")[1].stacks.values()
    tracks = stack.track("instances")
    assert "no object" in caplog.text and not tracks.labels.values.any()
    assert tracks.table.empty and tracks.lineage.empty and tracks.to_napari()["data"].shape == (0, 4)
    assert len(tracks.export(tmp_path / "out")) == len(tracks.export(tmp_path / "out", "ctc")) == 3


def test_volumes_are_refused_and_one_slice_is_tracked(run):
    values = xr.DataArray([[mosaic(0)] * 2] * 2, dims=("t", "z", "y", "x", "c"))
    _, collection = run(values, levels=["objects"])
    (stack,) = collection.stacks.values()
    with pytest.raises(modeseek.SettingsError, match=r"select\(z=0\)"):
        stack.track("merge_n3")
    (stack,) = collection.select(z=1).stacks.values()
    tracks = stack.track("merge_n3")
    assert tracks.labels.dims == ("t", "y", "x") and tracks.table.label.tolist() == [1, 2, 3] * 2
    with pytest.raises(modeseek.SettingsError, match="max_gap"):
        stack.track("merge_n3", max_gap=-1)


def test_the_time_between_frames_is_read_from_an_ome_header(run, tmp_path):
    metadata = {"axes": "TYX", "TimeIncrement": 250, "TimeIncrementUnit": "ms"}
    tifffile.imwrite(tmp_path / "m.ome.tif", np.ones((5, 16, 16), np.uint8), metadata=metadata)
    collection = run(tmp_path / "m.ome.tif", levels=["refined"])[1]
    (every_other,) = collection.select("*t[024]").stacks.values()
    assert every_other.track("refined").table.seconds.tolist() == [0, 0.5, 1]
