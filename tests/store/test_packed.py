"""With output.packed an untiled image is one file, and is as safe as a folder."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import modeseek
from helpers import ROOT, assert_same_results, assert_same_stores, files_in, mosaic, on_both_layouts, write_images
from modeseek.store import pack
from modeseek.store.folder import Folder
from modeseek.store.header import Header
from modeseek.store.runs import RunRecord, Runs

packed = pytest.mark.parametrize("run", ["packed"], indirect=True)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.zarr"


@packed
def test_a_pack_holds_the_objects_of_the_folder_and_tiled_images_keep_theirs(run, client, images, store, tmp_path):
    Image.fromarray(mosaic(7, (40, 50))).save(images / "tiled.png")
    run(images, tile_size=32)
    plain = tmp_path / "plain.zarr"
    modeseek.run(images, plain, {"tile_size": 32}, client)
    assert_same_stores(store, plain)
    names = ["00.png.zip", "01.png.zip", "02.png.zip", "tiled.png", "zarr.json"]
    assert sorted(os.listdir(store / "images/in")) == names
    folder = plain / "images/in/00.png"
    expected = {path.relative_to(folder).as_posix(): data for path, data in files_in(folder).items()}
    with zipfile.ZipFile(store / "images/in/00.png.zip") as archive:
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
        found = {name: archive.read(name) for name in archive.namelist()}
    assert found.pop("zarr.json") and expected.pop("zarr.json")
    assert found == expected
    assert [modeseek.open(each).store.header.features for each in (plain, store)] == [[], ["packed"]]
    assert modeseek.verify(store, client) == {}


def test_the_digest_of_the_first_release_stands():
    with zipfile.ZipFile(ROOT / "tests/store/format-1.zip") as archive:
        header = Header.read(json.loads(archive.read("zarr.json"))["attributes"]["modeseek"], "")
    assert Header.new(header.settings()[0], {}).digest == header.digest


def test_the_docs_open_a_pack_with_xarray_alone(client, tmp_path):
    (tmp_path / "samples").mkdir()
    Image.fromarray(mosaic(0, (60, 70))).save(tmp_path / "samples/coffee.png")
    modeseek.run(tmp_path / "samples", tmp_path / "packed.zarr", {"output": {"packed": True}}, client)
    example = re.search(r"## A packed store.*?```python\n(.*?)```", (ROOT / "docs/store.md").read_text(), re.DOTALL)[1]
    script = f"import sys\nsys.modules['modeseek'] = None\n{example}"
    script += "import numpy\nnumpy.savez('read', labels=labels, area=regions.area[regions.level == 'objects'])"
    subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, check=True)
    expected = modeseek.segment(mosaic(0, (60, 70)))
    with np.load(tmp_path / "read.npz") as read:
        np.testing.assert_array_equal(read["labels"], expected.labels)
        np.testing.assert_array_equal(read["area"], expected.regions("objects").area)


@pytest.mark.parametrize("first", [False, True])
def test_a_store_changes_its_layout_only_by_overwriting(run, images, store, first):
    run(images, output={"packed": first})
    with pytest.raises(modeseek.StoreError, match=f"output.packed: {first} in the store, {not first} now"):
        run(images, output={"packed": not first})
    with zipfile.ZipFile(store / "images/in/mine.zip", "w") as mine:
        mine.writestr("zarr.json", "{}")
    assert list(run(images / "00.png", overwrite=True, output={"packed": not first})[1]) == ["00.png"]
    assert os.listdir(store / "images/in") == ["mine.zip"]


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0xFF
    path.write_bytes(data)


def flip_in(path, key):
    with zipfile.ZipFile(path) as archive:
        flip(path, archive.getinfo(key).header_offset + 30 + len(key) + 20)


@packed
def test_verify_finds_every_kind_of_damage_and_the_next_run_repairs_it(run, client, store, tmp_path):
    images = write_images(tmp_path / "in", 8)
    run(images)
    packs = sorted(store.glob("images/in/*.zip"))
    packs[0].write_bytes(b"")
    os.truncate(packs[1], packs[1].stat().st_size // 2)
    packs[2].write_bytes(bytes(packs[2].stat().st_size))
    flip_in(packs[3], "zarr.json")
    flip_in(packs[4], "labels/stack/label/c.0.0.0")
    flip(packs[5], 0)
    packs[6].unlink()
    with pytest.raises(modeseek.StoreError, match="04.png.zip/labels/stack/label/c.0.0.0 is damaged"):
        modeseek.open(store)["in/04.png"].level("pre")
    assert list(modeseek.verify(store, client)) == [f"in/0{number}.png" for number in range(7)]
    summary, collection = run(images)
    assert (summary.done, summary.skipped, modeseek.verify(store, client)) == (7, 1, {})
    assert_same_results(collection["in/04.png"], modeseek.segment(mosaic(4)))


@packed
@pytest.mark.parametrize("is_amended", [False, True])
def test_after_a_power_cut_the_packs_of_the_unfinished_run_are_checked(run, images, store, tmp_path, is_amended):
    run(images)
    if is_amended:
        images = shutil.move(images, tmp_path / "moved/in")
        run(images)
    runs = Runs(Folder(str(store)))
    runs.write_record(runs.ledger().last_run, RunRecord())
    flip_in(store / "images/in/00.png.zip", "regions/mean/c.0.0")
    (store / f"images/in/01.png.zip.{'0' * 32}.partial").touch()
    (store / "zarr.json").write_bytes(b"")
    assert run(images)[0].done == 1
    assert not list(store.rglob("*.partial"))
    assert modeseek.open(store).store.header.features == ["packed"]


@on_both_layouts
def test_a_held_result_outlives_an_amended_marker_but_not_a_new_image(run, images, tmp_path):
    collection = run(images)[1]
    amended, replaced = collection["in/00.png"], collection["in/01.png"]
    moved = shutil.move(images, tmp_path / "a much longer path/in")
    Image.fromarray(mosaic(9)).save(f"{moved}/01.png")
    assert run(moved)[0].done == 1
    assert_same_results(amended, modeseek.segment(mosaic(0)))
    for read in (replaced.level, replaced.regions):
        with pytest.raises(modeseek.StoreError, match="written anew"):
            read("pre")


@packed
def test_a_withdrawn_pack_comes_back_without_work(run, images):
    run(images)
    original = (images / "00.png").read_bytes()
    (images / "00.png").write_bytes(b"broken")
    assert list(run(images)[1].store.image_ids()) == ["in/01.png", "in/02.png"]
    (images / "00.png").write_bytes(original)
    summary, collection = run(images)
    assert summary.skipped == 3
    assert_same_results(collection["in/00.png"], modeseek.segment(mosaic(0)))


@packed
def test_an_image_that_grows_or_shrinks_past_the_tile_size_has_one_form(run, store, tmp_path):
    for seed, (shape, name) in enumerate([((24, 30), "a.png.zip"), ((40, 50), "a.png"), ((24, 30), "a.png.zip")]):
        Image.fromarray(mosaic(seed, shape)).save(tmp_path / "a.png")
        assert_same_results(run(tmp_path / "a.png", tile_size=32)[1]["a.png"], modeseek.segment(mosaic(seed, shape)))
        assert sorted(os.listdir(store / "images")) == [name, "zarr.json"]


def array_of(*ids):
    return xr.DataArray([mosaic(0)] * len(ids), {"image": list(ids)}, ("image", "y", "x", "c"))


@packed
@pytest.mark.parametrize("ids", [("a", "a.zip/b"), ("a.ZIP", "a")])
def test_no_id_may_be_the_name_of_anothers_pack(run, ids):
    with pytest.raises(modeseek.InputError, match="cannot both be in a packed store"):
        run(array_of(*ids))
    run(array_of(ids[0]))
    with pytest.raises(modeseek.InputError, match="cannot both be in a packed store"):
        run(array_of(ids[1]))


@packed
def test_an_image_whose_pack_cannot_be_written_fails_alone(run, store):
    run(array_of("first"))
    (store / "images/blocked").write_text("mine")
    summary, collection = run(array_of("long" * 70, "long" * 60, "blocked/a"))
    assert sorted(summary.failed) == ["blocked/a", "long" * 70]
    assert list(collection) == ["first", "long" * 60]


def test_a_marker_may_be_longer_than_the_tail_that_is_read_first(tmp_path):
    written = pack.Pack(Folder(str(tmp_path)), "a.zip")
    written.put_group({"a/c.0": b"values"}, b"m" * 700_000)
    assert (written.get("zarr.json"), written.get("a/c.0"), written.get("b/c.0")) == (b"m" * 700_000, b"values", None)
