"""No image and no column is lost to another's name, and no error of one image ends the run."""

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import modeseek
from helpers import mosaic, on_both_layouts, write_images
from modeseek.flow import tasks


def array_of(*ids, **coords):
    coords = {name: ("image", values) for name, values in coords.items()}
    return xr.DataArray([mosaic(0)] * len(ids), {"image": list(ids), **coords}, ("image", "y", "x", "c"))


CLASHES = [("a", "a/b"), ("a/b/c", "a"), ("a", "A"), ("p/a", "P/b"), ("\u00e9", "e\u0301")]


@pytest.mark.parametrize("ids", CLASHES)
@on_both_layouts
def test_ids_that_would_share_a_folder_are_refused(run, tmp_path, ids):
    with pytest.raises(modeseek.InputError, match="Rename one"):
        run(array_of(*ids))
    assert not (tmp_path / "out.zarr").exists()
    run(array_of(ids[0]))
    with pytest.raises(modeseek.ModeseekError, match="Rename"):
        run(array_of(ids[1]))
    assert list(modeseek.open(tmp_path / "out.zarr")) == [ids[0]]


def test_files_whose_names_differ_only_in_case_are_refused_by_name(run, images):
    Image.fromarray(mosaic(5)).save(images / "00.PNG")
    with pytest.raises(modeseek.InputError, match="'in/00.PNG' and 'in/00.png' differ only in letter case"):
        run(images)


def test_an_id_may_not_be_the_name_of_zarrs_metadata(run):
    with pytest.raises(modeseek.InputError, match="Zarr keeps that name"):
        run(array_of("a/Zarr.json"))


def test_headings_that_differ_only_in_case_are_kept_apart(run, images, tmp_path):
    (images / "list.csv").write_text("path,Height,u,Dose,dose\n00.png,7,8,9,10\n")
    row = run(images / "list.csv")[1].metrics.isel(image=0)
    assert [int(row[name]) for name in ("height", "list_Height", "list_u", "Dose", "list_dose")] == [24, 7, 8, 9, 10]
    names = [path.name.lower() for path in (tmp_path / "out.zarr/metrics").iterdir()]
    assert len(set(names)) == len(names)


def test_coordinates_that_would_get_one_name_are_refused(run):
    with pytest.raises(modeseek.InputError, match="both be named 'a_b'"):
        run(array_of("x", **{"a b": [1], "a_b": [2]}))


def test_an_infinite_coordinate_is_a_blank(run):
    np.testing.assert_array_equal(run(array_of("a", "b", dose=[np.inf, 1]))[1].metrics.dose, [np.nan, 1])


@pytest.mark.parametrize("tile_size", [4096, 16])
def test_an_image_that_cannot_be_stored_under_its_id_fails_alone(run, tmp_path, tile_size):
    run(array_of("first"))
    (tmp_path / "out.zarr/images/blocked").write_text("mine")
    summary, collection = run(array_of("long" * 70, "blocked", "fine"), tile_size=tile_size)
    assert sorted(summary.failed) == ["blocked", "long" * 70]
    assert list(collection) == ["fine", "first"]


@pytest.mark.parametrize("tile_size", [4096, 16])
@on_both_layouts
def test_any_error_in_a_commit_fails_its_image_alone(run, client, images, tile_size):
    def spoil_markers():
        def encode(image, made, *rest, original=tasks.encode):
            products = made[""]
            spoilt = products.description.model_copy(update={"greatest_variance": np.nan})  # which JSON cannot hold
            return original(image, {"": products._replace(description=spoilt)} if "01" in image.id else made, *rest)

        encode.original = tasks.encode
        tasks.encode = encode

    def restore():
        tasks.encode = tasks.encode.original

    client.run(spoil_markers)
    try:
        summary, collection = run(images, tile_size=tile_size)
    finally:
        client.run(restore)
    assert list(summary.failed) == ["in/01.png"]
    assert len(collection) == 2


def test_many_small_tiled_images_on_one_worker(tmp_path):
    images = write_images(tmp_path / "in", 40, (50, 56))
    settings = {"tile_size": 48, "levels": ["pre"], "cluster": {"workers": 1}}
    summary = modeseek.run(images, tmp_path / "out.zarr", settings)
    assert (summary.done, summary.failed) == (40, {})
    assert not (tmp_path / "out.zarr/scratch").exists()
