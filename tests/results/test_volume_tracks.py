"""Named sets, tracks and exports of a movie of volumes."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from ome_zarr_models.v05.image import Image as OmeImage
from skimage.measure import regionprops

import modeseek
from helpers import cli_here

SHAPE = (20, 56, 64)
SPACING = np.array([2, 0.8, 0.8])
N_FRAMES = 7
DRIFT = np.array([1, 0.8, 1.6])  # µm a frame


def places_at(time):
    """In µm. Two balls lie above each other, one sinks, one is missed once, and one divides along z."""
    places = {"upper": (7, 7, 7), "lower": (24, 7, 7), "still": (10, 32, 33), "sinker": (6 + 3 * time, 7, 32)}
    places |= {"mother": (16, 22, 20)} if time < 4 else {"d": (11.5, 22, 20), "e": (20.5, 22, 20)}
    places |= {} if time == 2 else {"missed": (22, 32, 7)}
    return {name: place + time * DRIFT for name, place in places.items()}


def truth_at(time):
    """The numbers say nothing of who is who."""
    labels = np.zeros(SHAPE, np.uint8)
    voxels = np.moveaxis(np.indices(SHAPE), 0, -1) * SPACING
    places = places_at(time)
    for number, name in enumerate(np.random.default_rng(time).permutation(list(places)), start=1):
        labels[np.linalg.norm(voxels - places[name], axis=-1) < (3.6 if name in ("d", "e") else 4.5)] = number
    return labels


@pytest.fixture(scope="module")
def collection(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("movie")
    (folder / "masks").mkdir()
    truth = np.stack([truth_at(time) for time in range(N_FRAMES)])
    values = np.random.default_rng(0).poisson(20 + 100 * (truth > 0)).astype(np.uint8)
    metadata = {"axes": "TZYX", "unit": "um", "spacing": 2, "finterval": 30}
    for path, movie in {"movie.tif": values, "masks/movie.tif": truth}.items():
        tifffile.imwrite(folder / path, movie, imagej=True, resolution=(1.25, 1.25), metadata=metadata)
    objects = {"nuclei": {"labels": str(folder / "masks")}, "cells": {"seeds": "nuclei", "distance": 2}}
    settings = {"input": {"volumes": True}, "objects": objects, "gates": {"small": "nuclei.volume_physical < 280"}}
    return modeseek.open(modeseek.run(folder / "movie.tif", folder / "out.zarr", settings, client).store)


@pytest.fixture(scope="module")
def tracks(collection):
    return collection.stacks["movie.tif"].track("nuclei")


def number_at(labels, time, name):
    return labels[time, *np.rint(places_at(time)[name] / SPACING).astype(int)]


def test_named_sets_have_physical_columns_and_their_relatives(collection):
    result = collection["movie.tif@t5"]
    nuclei, cells = result.regions("nuclei"), result.regions("cells")
    diameters = np.where(nuclei["small"], 7.2, 9)
    assert nuclei["small"].sum() == 2
    np.testing.assert_allclose(nuclei["surface_physical"], np.pi * diameters**2, rtol=0.1)
    regions = regionprops(result.level("nuclei"), spacing=SPACING)
    np.testing.assert_allclose(nuclei["feret_diameter_max_physical"], [each.feret_diameter_max for each in regions])
    np.testing.assert_array_equal(cells["nuclei_volume_physical"], nuclei["volume_physical"])
    assert not {"nuclei_first_z", "nuclei_centroid_z"} & set(cells)
    summary = collection.summary("nuclei", "t").loc[5]
    assert summary["coverage"] == pytest.approx(np.mean(truth_at(5) > 0))
    assert summary["density_per_mm3"] == pytest.approx(7 / np.prod(SHAPE * SPACING / 1000))


def test_each_ball_keeps_its_number(tracks):
    assert tracks.labels.dims == ("t", "z", "y", "x")
    labels = tracks.labels.values
    numbers = {}
    for time in range(N_FRAMES):
        for name in places_at(time):
            assert numbers.setdefault(name, number_at(labels, time, name)) == number_at(labels, time, name), name
    assert sorted(numbers.values()) == list(range(1, 9))
    parents = tracks.lineage.set_index("label")["parent"]
    assert parents[parents > 0].to_dict() == {numbers["d"]: numbers["mother"], numbers["e"]: numbers["mother"]}


def test_motion_is_in_three_axes_with_the_spacing(tracks):
    table = tracks.table
    sinker = table[table["label"] == number_at(tracks.labels.values, 0, "sinker")]
    way = np.linalg.norm(places_at(N_FRAMES - 1)["sinker"] - places_at(0)["sinker"])
    assert sinker["displacement_physical"].iloc[-1] == pytest.approx(way, rel=0.02)
    assert sinker["speed_physical_per_second"].mean() == pytest.approx(way / (30 * (N_FRAMES - 1)), rel=0.02)
    drift = tracks.drift[["drift_z", "drift_y", "drift_x"]].iloc[-1]
    np.testing.assert_allclose(drift, DRIFT * (N_FRAMES - 1) / SPACING, atol=0.75)
    by_track = table.sort_values(["label", "frame"])[["label", "frame", "centroid_z", "centroid_y", "centroid_x"]]
    np.testing.assert_allclose(tracks.to_napari()["data"], by_track)


def test_the_command_writes_tables_and_masks(collection, tracks, tmp_path):
    for format in ("csv", "ctc"):
        done = cli_here("track", collection.store.location, "-o", tmp_path, "--format", format)
        assert "8 tracks and 1 division" in done.stdout
    folder = tmp_path / "movie.tif.nuclei"
    np.testing.assert_allclose(pd.read_csv(folder / "tracks.csv")["centroid_z"], tracks.table["centroid_z"])
    mask = tifffile.imread(folder / "mask001.tif")
    assert mask.dtype == np.uint16
    np.testing.assert_array_equal(mask, tracks.labels[1])


def test_a_movie_is_exported_as_one_file(collection, tmp_path):
    labels = collection.stacks["movie.tif"].labels.sel(level="cells")
    [path] = collection.export(tmp_path, "tiff", "cells", stack=True)
    with tifffile.TiffFile(path) as file:
        assert file.series[0].axes == "TZYX" and file.imagej_metadata["frames"] == N_FRAMES
        np.testing.assert_array_equal(file.asarray(), labels)
    [path] = collection.export(tmp_path, "ome-zarr", "cells", stack=True)
    image = zarr.open_group(path, mode="r")
    [multiscale] = OmeImage.from_zarr(image).ome_attributes.multiscales
    assert "".join(axis.name for axis in multiscale.axes) == "tczyx"
    assert multiscale.datasets[0].coordinateTransformations[0].scale[-3:] == SPACING.tolist()
    np.testing.assert_array_equal(image["labels/cells/0"], labels)


def test_volumes_are_not_linked(collection):
    with pytest.raises(modeseek.SettingsError, match="with `track`"):
        collection.stacks["movie.tif"].link("nuclei")
    with pytest.raises(modeseek.NotFoundError, match="nothing to link"):
        collection.stacks["movie.tif@t0"]


def test_the_scenes_of_a_file_of_volumes_are_no_slices(run, tmp_path):
    with tifffile.TiffWriter(tmp_path / "scenes.tif", ome=True) as writer:
        for time in range(2):
            writer.write(truth_at(time)[:5, :16, :16], metadata={"axes": "ZYX"})
    _, collection = run(tmp_path / "scenes.tif", levels=["modes"], input={"volumes": True})
    assert len(collection) == 2 and not collection.stacks
