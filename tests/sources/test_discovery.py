import os

import pytest
import zarr

from modeseek import InputError
from modeseek.config import InputSettings
from modeseek.sources.discovery import find_images


@pytest.fixture
def tree(tmp_path, monkeypatch):
    for name in [
        "plate1/A01.tif", "plate1/a.png", "plate1/a.JPG", "plate1/é #1 [x], 5%.png", "plate2/A01.tif",
        "plate1/notes.txt", "plate1/.DS_Store", "plate1/._a.png", "plate2/deep/b.oir", "plate2/deep/c.OIR",
    ]:  # fmt: skip
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).touch()
    (tmp_path / "data/plate2/loop").symlink_to("..")
    (tmp_path / "data/self").symlink_to("self")
    os.mkfifo(tmp_path / "data/pipe.tif")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


def ids(*inputs, **options):
    return [file.id for file in find_images(inputs, InputSettings(**options)).files]


def test_a_folder(tree):
    names = ["plate1/A01.tif", "plate1/a.JPG", "plate1/a.png", "plate1/é #1 [x], 5%.png", "plate2/A01.tif"]
    assert ids("data/") == ids("data", "data/plate1") == [f"data/{name}" for name in names]
    assert find_images(["data"]).passed_over == {".oir": 2, "hidden": 2, ".txt": 1, "special": 1, "no extension": 1}


def test_files_and_patterns(tree):
    assert ids("data/plate1/é #1 [x], 5%.png") == ["é #1 [x], 5%.png"]
    assert ids("data/plate1/A01.tif", "data/plate2/A01.tif") == ["plate1/A01.tif", "plate2/A01.tif"]
    assert ids("data/plate1/*.jpg") == ["plate1/a.JPG"]
    assert ids("data/**/A*.tif") == ids("data/plate?/A01.tif") == ["data/plate1/A01.tif", "data/plate2/A01.tif"]
    assert ids(*tree.glob("plate1/*")) == ["A01.tif", "a.JPG", "a.png", "é #1 [x], 5%.png"]


def test_masks_are_not_inputs(tree):
    assert ids("data/plate1/a.*", mask="{folder}/{stem}.png") == ["plate1/a.JPG"]


def test_nothing_found_says_what_was_looked_for(tree):
    with pytest.raises(InputError, match=r"\.tif.*2 \.oir"):
        ids("data/plate2/deep")


CLEAN = 'path,dose,well id\nplate1/A01.tif,0.5,007\n"plate1/é #1 [x], 5%.png",2,B\n'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace("/", "\\").replace("path", "Path").encode(),
        f"Screen of 3 May,,\n,,\n{CLEAN}\n,,\n".encode(),
        "sep=;\ndose;File name;well id\n0,5;plate1/A01.tif;007\n2;plate1/é #1 [x], 5%.png;B".encode("cp1252"),
        "path\tdose\twell id\r\nplate1/A01.tif\t0.5\t007\r\nplate1/é #1 [x], 5%.png\t2\tB\r\n".encode("utf-16"),
    ],
)
def test_a_list_as_people_save_it(tree, saved):
    (tree / "list.CSV").write_bytes(saved)
    assert [(file.id, file.coords) for file in find_images([tree / "list.CSV"]).files] == [
        ("plate1/A01.tif", {"dose": 0.5, "well_id": "007"}),
        ("plate1/é #1 [x], 5%.png", {"dose": 2.0, "well_id": "B"}),
    ]


def test_a_plain_list(tree):
    (tree / "list.txt").write_text(
        f"# mine\nplate1/é #1 [x], 5%.png\n\n{tree}/plate2/A01.tif \ndata/plate1/a.png\ngone.tif\n"
    )
    assert ids("data/list.txt") == ["gone.tif", "plate1/a.png", "plate1/é #1 [x], 5%.png", "plate2/A01.tif"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("raw,mask\nplate1/a.png,plate1/A01.tif", "more than one column"),
        ("plate1/a.png,plate1/A01.tif", "more than one column"),
        ("path,dose\nplate1/a.png,1\n,2", "line 3"),
        ("path,dose\nplate1/a.png,0,5", "line 2"),
        ("path,dose\nplate1/a.png,1\nplate1/a.png,2", "listed twice"),
    ],
)
def test_an_ambiguous_list_is_refused(tree, text, message):
    (tree / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        ids("data/list.csv")


def coords_from(tree, text):
    (tree / "list.csv").write_text(text)
    return [file.coords for file in find_images([tree / "list.csv"]).files]


@pytest.mark.parametrize("blank", ["", "NA", "n/a", "#N/A", "NaN", "null"])
def test_a_blank_cell_is_an_explicit_none(tree, blank):
    text = f"path,drug,dose,note\nplate1/A01.tif,taxol,2,{blank}\nplate2/A01.tif,,{blank},{blank}\n"
    assert coords_from(tree, text) == [
        {"drug": "taxol", "dose": 2, "note": None},
        {"drug": None, "dose": None, "note": None},
    ]


@pytest.mark.parametrize("other", ["mask", "file", "image"])
def test_the_heading_path_settles_which_column_has_the_images(tree, other):
    assert coords_from(tree, f"{other},path\nplate1/a.png,plate1/A01.tif\n")[0].popitem()[1] == "plate1/a.png"


def test_a_heading_may_be_any_word_even_the_name_of_a_folder(tree):
    assert coords_from(tree, "dose,plate1\n2,plate1/A01.tif\n") == [{"dose": 2}]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,000", "2"], ["1,000", "2"]),
        (["1,000", "2,5"], [1.0, 2.5]),
        (["1.5", "2,5"], ["1.5", "2,5"]),
        (["1e-3", ".5"], [0.001, 0.5]),
    ],
)
def test_only_numbers_beyond_doubt_are_numbers(tree, cells, values):
    text = f"path;dose\nplate1/A01.tif;{cells[0]}\nplate2/A01.tif;{cells[1]}\n"
    assert [coords["dose"] for coords in coords_from(tree, text)] == values


def test_na_among_words_is_a_word(tree):
    assert coords_from(tree, "path,ion\nplate1/A01.tif,K\nplate2/A01.tif,Na\n") == [{"ion": "K"}, {"ion": "Na"}]


def test_a_file_listed_twice_keeps_the_values_that_are_given(tree):
    text = "path,dose,drug,note\nplate1/a.png,0,,\nplate1/a.png,,taxol,\n"
    assert coords_from(tree, text) == [{"dose": 0, "drug": "taxol", "note": None}]


def test_a_blank_leaves_a_plate_its_own_coordinate(tree):
    plate = zarr.create_group(tree / "plate.zarr", attributes={"ome": {"plate": {"wells": [{"path": "A/1"}]}}})
    plate.create_group("A/1", attributes={"ome": {"well": {"images": [{"path": "0"}]}}})
    assert coords_from(tree, "path,well,row,dose\nplate.zarr,,top,\n") == [
        {"row": "top", "column": "1", "well": "A1", "field": 0, "dose": None}
    ]
