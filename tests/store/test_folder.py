"""Two runs may fill the folder of one new image at the same time."""

import os

from helpers import files_in
from modeseek.store.folder import Folder

OBJECTS = {"a/zarr.json": b"{}", "a/b/c.0": b"first", "c/d/c.0": b"second"}


def test_a_file_that_another_writer_has_begun_is_replaced_and_not_written_in_place(tmp_path, monkeypatch):
    image = tmp_path / "image"
    (image / "a/b").mkdir(parents=True)
    monkeypatch.setattr(os.path, "lexists", lambda path: False)  # the other writer came just after this was asked
    with open(image / "a/b/c.0", "xb", buffering=0) as others:
        Folder(str(image)).put_group(OBJECTS, b"marker")
        others.write(b"late")
    assert files_in(image) == {image / key: data for key, data in (OBJECTS | {"zarr.json": b"marker"}).items()}


def test_a_disk_may_take_a_few_bytes_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "write", lambda descriptor, data, write=os.write: write(descriptor, data[:2]))
    folder = Folder(str(tmp_path / "image"))
    folder.put_group(OBJECTS, b"marker")
    assert {key: folder.get(key) for key in OBJECTS} == OBJECTS
