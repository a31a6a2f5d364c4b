"""Named sets of objects in runs: what they find, whole and tiled, and adding them to a store."""

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from scipy import ndimage

import modeseek
import simulated
from assays import ASSAY, NUCLEI, SETS, write_field
from modeseek import InputError, StoreError


@pytest.fixture(scope="module")
def whole(plate, client, tmp_path_factory):
    summary = modeseek.run(plate[0], tmp_path_factory.mktemp("assay") / "out.zarr", ASSAY, client)
    assert not summary.failed
    return modeseek.open(summary.store)


def assert_same_sets(first, second):
    assert list(first) == list(second)
    for image_id in first:
        np.testing.assert_array_equal(first[image_id].labels, second[image_id].labels)
    for level in first.config.stored_levels:
        pd.testing.assert_frame_equal(first.regions(level).compute(), second.regions(level).compute(), rtol=1e-9)
    for name in ("focus", "saturation", "debris", "n_regions"):
        np.testing.assert_allclose(first.metrics[name], second.metrics[name], rtol=1e-9)


def test_a_plate_gives_its_cells_ratios_foci_and_shares(plate, whole):
    summary = whole.summary("nuclei", by="well")
    for (well, field), result in zip(plate[1].items(), whole.values(), strict=True):
        cells = result.regions("cells")
        assert cells.label.tolist() == result.regions("nuclei").label.tolist()
        true = field.cells[centres(result)] - 1
        assert sorted(true) == list(range(field.ratios.size))
        np.testing.assert_allclose(cells.area, np.bincount(field.cells.ravel())[1:][true], rtol=0.06)
        np.testing.assert_allclose(cells.ratio, field.ratios[true], rtol=0.03)
        assert cells.n_foci.tolist() == field.n_foci[true].tolist()
        assert (cells.area == cells.nuclei_area + cells.cytoplasm_area).all()
        row = summary.loc[well]
        assert row.percent_positive == pytest.approx(100 * np.mean(field.ratios > 1))
        assert row.n_foci == field.n_foci.sum()
        assert row.ratio_median == cells.ratio.median()
        assert row.density_per_mm2 == pytest.approx(len(cells) / (field.cells.size * 0.0005**2))


def centres(result):
    nuclei = result.regions("nuclei")
    return nuclei.centroid_y.to_numpy(int), nuclei.centroid_x.to_numpy(int)


def test_a_ring_is_as_wide_as_its_distance(whole):
    result = next(iter(whole.values()))
    distance = ndimage.distance_transform_edt(result.level("nuclei") == 0)
    np.testing.assert_array_equal(result.level("ring") > 0, (distance > 0) & (distance <= 4))


def test_tiles_give_the_whole_images_sets(plate, whole, run):
    summary, tiled = run(plate[0], **ASSAY, tile_size=150)
    assert not summary.failed
    assert_same_sets(whole, tiled)


def test_a_set_opens_in_xarray_alone_and_every_object_is_checked(whole, client):
    image_id, result = next(iter(whole.items()))
    folder = f"{whole.store.location}/images/{image_id}/objects/cells"
    np.testing.assert_array_equal(
        xr.open_zarr(f"{folder}/labels/stack").label.sel(level="cells"), result.level("cells")
    )
    table = xr.open_zarr(f"{folder}/regions")
    np.testing.assert_array_equal(table.details.sel(detail="solidity"), result.regions("cells").solidity)
    assert modeseek.verify(whole.store.location, client) == {}
    assert whole.config.objects["nuclei"].model == modeseek.Model.load("nuclei-fluorescent")


def chunks_of(store, name):
    return {path: path.stat().st_mtime_ns for path in store.glob(f"images/*/*/objects/{name}/**/c.*")}


@pytest.mark.parametrize(("packed", "tile_sizes"), [(False, (4096, 4096)), (True, (4096, 4096)), (True, (4096, 200))])
def test_adding_sets_computes_only_those(plate, whole, run, tmp_path, packed, tile_sizes):
    shared = {"input": ASSAY["input"], "output": {"packed": packed}}
    _, first = run(plate[0], **shared, objects={"nuclei": NUCLEI}, tile_size=tile_sizes[0])
    before = chunks_of(tmp_path / "out.zarr", "nuclei")
    assert packed or before
    summary, added = run(plate[0], **ASSAY | shared, tile_size=tile_sizes[1])
    assert (summary.done, summary.failed) == (2, {})
    assert packed or chunks_of(tmp_path / "out.zarr", "nuclei") == before
    assert_same_sets(whole, added)
    assert run(plate[0], **ASSAY | shared)[0].skipped == 2


def test_sets_join_a_store_of_other_levels(plate, run):
    levels = {"levels": ["refined"], "input": {"channels": [0]}, "model": "nuclei-fluorescent"}
    _, first = run(plate[0], **levels)
    before = first.regions("refined").compute()
    _, added = run(plate[0], **levels, objects={"cells": {"seeds": "instances", "distance": 5, "parent": "refined"}})
    assert added.config.stored_levels == ["refined", "instances", "cells"]
    pd.testing.assert_frame_equal(added.regions("refined").compute()[before.columns], before)
    result = next(iter(added.values()))
    assert result.labels.shape == (3, *result.shape) and result.has("filtered")
    cells = result.regions("cells")
    assert cells.parent.tolist() == result.regions("cells", parent=result.level("refined")).parent.tolist()
    assert result.regions("refined").n_cells.sum() == len(cells) == result.n_regions("instances")


def test_what_cannot_be_added_leaves_the_store_as_it_was(plate, run, tmp_path):
    foci = {"method": "spots", "channels": ["gH2AX"]}
    run(plate[0], objects={"foci": foci})
    with pytest.raises(InputError, match=r"objects\.more\.channels"):
        run(plate[0], objects={"foci": foci, "more": foci | {"channels": ["Cy5"]}})
    with pytest.raises(StoreError, match=r"objects\.foci\.threshold: unset in the store, 9"):
        run(plate[0], objects={"foci": foci | {"threshold": 9}})
    with pytest.raises(StoreError, match="not asked for now"):
        run(plate[0], objects={"other": foci})
    with pytest.raises(StoreError, match="only to all images.*A02"):
        run(plate[0], objects={"foci": foci, "more": foci}, input={"exclude": ["A02*"]})
    assert len(modeseek.open(tmp_path / "out.zarr")) == 2


def test_a_damaged_part_is_not_kept(plate, run, tmp_path, client):
    foci = {"method": "spots", "channels": ["gH2AX"]}
    run(plate[0], objects={"foci": foci})
    next(iter(chunks_of(tmp_path / "out.zarr", "foci"))).write_bytes(b"")
    assert not run(plate[0], objects={"foci": foci, "halo": {"seeds": "foci", "distance": 2}})[0].failed
    assert modeseek.verify(tmp_path / "out.zarr", client) == {}


def test_gates_change_without_any_segmenting(plate, run, whole):
    automatic = modeseek.open(whole.store.location, gates={"positive": "ratio > auto"})
    assert 0.9 < float(automatic.gates["positive"].rpartition(" ")[2]) < 2.3
    assert automatic.regions("nuclei").compute().positive.equals(whole.regions("nuclei").compute().positive)

    foci = {"foci": {"method": "spots", "channels": ["gH2AX"]}}
    run(plate[0], objects=foci, gates={"bright": "foci.max_3 > 0"})
    summary, collection = run(plate[0], objects=foci, gates={"bright": "foci.max_3 < 0"})
    assert summary.skipped == 2
    assert collection.summary("foci").percent_bright.tolist() == [0, 0]


@pytest.mark.parametrize("tile_size", [4096, 128])
def test_given_labels_keep_their_numbers_and_are_read_again_when_they_change(run, tmp_path, tile_size):
    field = simulated.cell_field(3, (170, 230))
    (tmp_path / "in/masks").mkdir(parents=True)
    for name in ("a", "b", "c"):
        write_field(tmp_path / f"in/{name}.tif", field.image)
    given = (field.nuclei * 1_000_003).astype(np.uint32)
    tifffile.imwrite(tmp_path / "in/masks/a_cp_masks.tif", given)
    imagecodecs.imwrite(tmp_path / "in/masks/b.png", (given > 0) * np.uint8(255))
    sets = {"given": {"labels": tmp_path / "in/masks"}, "near": {"seeds": "given", "distance": 3}}
    summary, collection = run(tmp_path / "in", objects=sets, tile_size=tile_size)
    assert list(summary.failed) == ["in/c.tif"] and "no label image" in summary.failed["in/c.tif"]
    np.testing.assert_array_equal(collection["in/a.tif"].level("given"), given)
    assert collection["in/b.tif"].n_regions("near") == field.ratios.size

    given[given == given.max()] = 0
    tifffile.imwrite(tmp_path / "in/masks/a_cp_masks.tif", given)
    summary, collection = run(tmp_path / "in", objects=sets, tile_size=tile_size)
    assert (summary.done, summary.skipped) == (1, 1)
    assert collection["in/a.tif"].regions("near").label.tolist() == np.unique(given)[1:].tolist()


def test_an_empty_field_has_no_objects_and_all_columns(whole, run, tmp_path):
    (tmp_path / "in").mkdir()
    write_field(tmp_path / "in/B01.ome.tif", np.random.default_rng(0).poisson(100, (5, 120, 120)).astype(np.uint16))
    summary, collection = run(tmp_path / "in", **ASSAY)
    assert not summary.failed
    for level in SETS:
        assert collection.regions(level).compute().empty
        assert list(collection.regions(level).compute()) == list(whole.regions(level).compute())
    row = collection.summary("nuclei").iloc[0]
    assert row.n_regions == 0 and np.isnan(row.percent_positive)


def test_a_set_is_not_found_in_another_stain_where_the_channels_have_moved(run, tmp_path):
    image = simulated.cell_field(0, (60, 60)).image[:2]
    for name, channels in (("a", ["DAPI", "GFP"]), ("b", ["DAPI", "GFP"]), ("c", ["GFP", "DAPI"])):
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", image, metadata={"axes": "CYX", "Channel": {"Name": channels}})
    summary, _ = run(f"{tmp_path}/*.tif", objects={"foci": {"method": "spots", "channels": [1]}})
    ((image_id, error),) = summary.failed.items()
    assert image_id.endswith("c.ome.tif") and "another channel" in error


def test_spots_beside_tiles_of_no_data_are_those_of_the_whole_image(run, tmp_path):
    image = simulated.spot_field(7, (200, 600), snr=3, sigmas=(1, 1.3))[0].astype(np.float32)
    image[:, 190:] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", image)
    sets = {"spots": {"method": "spots"}}
    (tiled,) = run(tmp_path / "a.tif", objects=sets, tile_size=100)[1].values()
    whole = modeseek.segment(image, {"objects": sets})
    assert whole.n_regions("spots") > 5
    pd.testing.assert_frame_equal(tiled.regions("spots"), whole.regions("spots"), rtol=1e-9)


def test_a_set_that_fails_for_one_image_can_be_changed_or_dropped(run, tmp_path):
    image = simulated.spot_field(0, (80, 80), snr=20)[0]
    tifffile.imwrite(tmp_path / "a.ome.tif", image, metadata={"PhysicalSizeX": 1, "PhysicalSizeY": 1})
    tifffile.imwrite(tmp_path / "b.tif", image)
    inputs = f"{tmp_path}/*.tif"
    spots = {"spots": {"method": "spots"}}
    run(inputs, objects=spots)
    for length, mended in [("2 um", spots), ("4 um", spots | {"near": {"seeds": "spots", "distance": 3}})]:
        summary, collection = run(inputs, objects=spots | {"near": {"seeds": "spots", "distance": length}})
        assert len(summary.failed) == len(collection) == 1
        summary, collection = run(inputs, objects=mended)
        assert not summary.failed
        first, second = collection.values()
        assert first.levels == list(mended)
        np.testing.assert_array_equal(first.labels, second.labels)
