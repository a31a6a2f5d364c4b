"""A store that someone has zipped whole can be read, and not written."""

import inspect
import shutil
import zipfile

import pytest
from PIL import Image

import modeseek
from helpers import ROOT, assert_same_stores, cli_here, files_in, mosaic, on_both_layouts
from modeseek.store.folder import Folder, folder_at


def zip_as_macos_does(store, path):
    """Deflated, in a top folder, with litter, and with names in UTF-8 that are not marked as such."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._out.zarr", b"litter")
        archive.writestr("out.zarr/.DS_Store", b"litter")
        for file, data in files_in(store).items():
            name = file.relative_to(store.parent).as_posix().replace("é", "@@")
            archive.writestr(name, data)
            archive.writestr(f"__MACOSX/{name}", b"litter")
    path.write_bytes(path.read_bytes().replace(b"@@.png", "é.png".encode()))
    return path


@on_both_layouts
def test_a_zipped_store_reads_as_its_folder_does(run, client, images, tmp_path):
    Image.fromarray(mosaic(7, (40, 50))).save(images / "é.png")
    run(images, tile_size=32)
    store = tmp_path / "out.zarr"
    expected = modeseek.open(store).regions("objects").compute(scheduler="sync")
    for archive in (shutil.make_archive(tmp_path / "bare", "zip", store), zip_as_macos_does(store, tmp_path / "m.zip")):
        assert_same_stores(archive, store)
        assert modeseek.verify(archive, client) == {}
        assert client.compute(modeseek.open(archive).regions("objects")).result().equals(expected)
        for overwrite in (False, True):
            with pytest.raises(modeseek.StoreError, match="can only be read. Unzip it"):
                modeseek.run(images, archive, client=client, overwrite=overwrite)


def test_every_method_of_a_zipped_folder_either_only_reads_or_is_refused():
    reads = {"afresh", "attributes", "entries", "is_link", "metadata", "names", "subfolders"}
    folder = folder_at(str(ROOT / "tests/store/format-1.zip"))
    writes = [name for name in vars(Folder) if not name.startswith(("_", "get")) and name not in reads]
    assert "put" in writes
    for method in (getattr(folder, name) for name in writes):
        with pytest.raises(modeseek.StoreError, match="can only be read"):
            method(**dict.fromkeys(inspect.signature(method).parameters))


def test_a_zipped_store_of_the_first_release_is_drawn_and_exported(tmp_path):
    archive = ROOT / "tests/store/format-1.zip"
    assert "made by modeseek 0.1.0" in cli_here("info", archive).stdout
    collection = modeseek.open(archive)
    assert collection.report(tmp_path / "report").exists()
    collection.export(tmp_path / "out", "tiff", ["objects"])
    assert len(list(tmp_path.glob("out/in/*.tif"))) == 2


def test_damage_in_a_zipped_store_is_found(run, client, images, tmp_path):
    run(images)
    (tmp_path / "out.zarr/images/in/00.png/convergence/c.0.0").write_bytes(b"rot")
    faults = modeseek.verify(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "out.zarr"), client)
    assert list(faults) == ["in/00.png"]
    assert faults["in/00.png"][0] == "convergence/c.0.0 is damaged"


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a.txt"], "no modeseek store"), (["a/zarr.json", "b/zarr.json"], "several"), ([], "cannot be read as a zipped")],
)
def test_other_zips_are_refused(tmp_path, names, message):
    (tmp_path / "a.zip").write_bytes(b"PK, cut short")
    for name in names:
        with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
            archive.writestr(name, "{}")
    with pytest.raises(modeseek.StoreError, match=message):
        modeseek.open(tmp_path / "a.zip")
