"""Windows paths, on any system. ci/wine.sh tries them with a Windows Python.

`locations` is given Windows's path rules. The files are real: here C:/data is a relative path, through a
folder named "C:", and //tmp/x is /tmp/x.
"""

import glob
import ntpath
import nturl2path
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from PIL import Image

from helpers import mosaic
from modeseek.config import InputSettings
from modeseek.core import locations
from modeseek.core.locations import locate, locate_from, parent
from modeseek.sources.discovery import find_images
from modeseek.sources.image_file import ImageFile

WORKING_FOLDER = "C:\\work"


class WindowsPaths:
    """ntpath, which away from Windows has no working folder of that kind."""

    def __getattr__(self, name):
        return getattr(ntpath, name)

    def abspath(self, path):
        return ntpath.normpath(ntpath.join(WORKING_FOLDER, path))


@pytest.fixture
def windows(monkeypatch, tmp_path):
    posix_glob = glob.glob

    def windows_glob(pattern, root_dir):
        return [path.replace("/", "\\") for path in posix_glob(pattern, root_dir=root_dir)]

    windows = SimpleNamespace(name="nt", path=WindowsPaths(), fspath=os.fspath, access=os.access, F_OK=os.F_OK)
    monkeypatch.setattr(locations, "os", windows)
    monkeypatch.setattr(locations, "url2pathname", nturl2path.url2pathname)
    monkeypatch.setattr(glob, "glob", windows_glob)
    monkeypatch.setenv("USERPROFILE", "C:\\Users\\me")
    monkeypatch.chdir(tmp_path)
    for name in [
        "C:/work/data/p1/a.png", "C:/work/data/p2/a.png", "C:/work/data/p2/masks/a.png", "C:/work/[x]/b.png",
        "D:/work/data/p1/a.png", "E:/top.png", "E:/DCIM/100/c.JPG", "E:/$RECYCLE.BIN/deleted.jpg",
    ]:  # fmt: skip
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(*inputs, **options):
    return {file.id: file.location for file in find_images(inputs, InputSettings(**options)).files}


@pytest.mark.parametrize(
    ("typed", "location"),
    [
        (r"C:\data\a.tif", "C:/data/a.tif"),
        ("c:/data\\sub\\..\\", "C:/data"),
        ("C://data//a.tif", "C:/data/a.tif"),
        ("d:\\", "D:/"),
        (r"data\a.tif", "C:/work/data/a.tif"),
        (r"\data", "C:/data"),
        (r"~\data", "C:/Users/me/data"),
        (r"\\server\share\a.tif", "//server/share/a.tif"),
        ("\\\\server\\share\\", "//server/share"),
        (r"\\?\C:\data", "C:/data"),
        (r"\\?\UNC\server\share\data", "//server/share/data"),
        ("file:///C:/my%20data/a.tif", "C:/my data/a.tif"),
        ("file://server/share/a.tif", "//server/share/a.tif"),
        ("s3://lab/a\\b.tif", "s3://lab/a\\b.tif"),
    ],
)
def test_every_spelling_gives_one_location(windows, typed, location):
    assert locate(typed) == location
    assert locate(location) == location


def test_away_from_windows_a_backslash_is_part_of_a_name():
    assert locate("/data/a\\b.tif") == "/data/a\\b.tif"
    assert locate(Path("/my data/a.tif").as_uri()) == "/my data/a.tif"


@pytest.mark.parametrize(
    ("location", "folder"),
    [("C:/a", "C:/"), ("C:/", "C:/"), ("/a", "/"), ("//server/share/a", "//server/share"), ("s3://lab/a", "s3://lab")],
)
def test_the_parent_of_a_location_is_a_location(location, folder):
    assert parent(location) == folder


@pytest.mark.parametrize(
    ("folder", "path", "location"),
    [
        ("D:/lists", r"..\a.tif", "D:/a.tif"),
        ("D:/lists", r"\data\a.tif", "D:/data/a.tif"),
        ("D:/lists", r"\\server\share\a.tif", "//server/share/a.tif"),
        ("D:/lists", "s3://lab/a.tif", "s3://lab/a.tif"),
        ("s3://lab/lists", "p1/a.tif", "s3://lab/lists/p1/a.tif"),
        ("s3://lab/lists", r"C:\a.tif", "C:/a.tif"),
    ],
)
def test_a_path_from_a_folder(windows, folder, path, location):
    assert locate_from(folder, path) == location


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([r"C:\work\data\p1", "c:/work/data/p1/"], {"p1/a.png": "C:/work/data/p1/a.png"}),
        ([r"data\p1\a.png"], {"a.png": "C:/work/data/p1/a.png"}),
        ([r"data\p?\*.PNG"], {"data/p1/a.png": "C:/work/data/p1/a.png", "data/p2/a.png": "C:/work/data/p2/a.png"}),
        ([r"C:\work\**\masks\*"], {"work/data/p2/masks/a.png": "C:/work/data/p2/masks/a.png"}),
        ([r"C:\work\[x]\*.*g"], {"[x]/b.png": "C:/work/[x]/b.png"}),
        (["E:\\"], {"DCIM/100/c.JPG": "E:/DCIM/100/c.JPG", "top.png": "E:/top.png"}),
        ([r"E:\*.png"], {"top.png": "E:/top.png"}),
        ([r"E:\**\*.jpg"], {"DCIM/100/c.JPG": "E:/DCIM/100/c.JPG"}),
        (
            [r"C:\work\data\p1", r"D:\work\data\p1"],
            {"C/work/data/p1/a.png": "C:/work/data/p1/a.png", "D/work/data/p1/a.png": "D:/work/data/p1/a.png"},
        ),
    ],
)
def test_ids_and_locations(windows, inputs, expected):
    assert found(*inputs) == expected


def test_a_share(windows, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/a.png").touch()
    share = "\\" + str(tmp_path / "shared").replace("/", "\\")
    assert found(share) == found(share + r"\*.png") == {"shared/a.png": f"/{tmp_path}/shared/a.png"}


def test_a_list(windows):
    cells = [r"DCIM\100\c.JPG", r"data\p2\a.png", r"D:\work\data\p1\a.png", r"F:\gone.png", "C://work/[x]/b.png"]
    Path("E:/list.txt").write_text("\n".join(cells))
    assert found(r"E:\list.txt") == {
        "DCIM/100/c.JPG": "E:/DCIM/100/c.JPG",
        "p2/a.png": "C:/work/data/p2/a.png",
        "p1/a.png": "D:/work/data/p1/a.png",
        "gone.png": "F:/gone.png",
        "[x]/b.png": "C:/work/[x]/b.png",
    }


@pytest.mark.parametrize(
    "mask", [r"{folder}\masks\{stem}.png", "{folder}/masks/{name}", r"c:\work\data\p2\masks\{name}"]
)
def test_a_mask_is_applied_and_is_no_input(windows, mask):
    valid = np.tri(24, 30, dtype=bool)
    Image.fromarray(mosaic(0)).save("C:/work/data/p2/a.png")
    Image.fromarray(valid).save("C:/work/data/p2/masks/a.png")
    (location,) = found(r"C:\work\data\p2", mask=mask).values()
    with ImageFile(location, InputSettings(mask=mask)) as file:
        np.testing.assert_array_equal(file.read().valid, valid)


def test_an_export_is_named_as_windows_allows(run, monkeypatch, tmp_path):
    images = xr.DataArray([mosaic(0)], dims=("image", "y", "x", "c"), coords={"image": ["at 12:30?"]})
    _, collection = run(images)
    (unchanged,) = collection.export(tmp_path / "here", "tiff", "objects")
    monkeypatch.setattr(locations, "_on_windows", lambda: True)
    (escaped,) = collection.export(tmp_path / "there", "tiff", "objects")
    assert unchanged.name == "at 12:30?.objects.tif"
    assert escaped == tmp_path / "there/at 12%3A30%3F.objects.tif"
    assert escaped.read_bytes() == unchanged.read_bytes()
