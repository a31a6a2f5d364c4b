"""What a run says that it will write, against what it writes."""

import pytest
from PIL import Image

import modeseek
from helpers import files_in, photo
from modeseek.flow.planning import room


@pytest.mark.parametrize(
    ("reduce", "settings"),
    [
        (1, {}),
        (8, {}),
        (8, {"output": {"packed": True}}),
        (2, {"levels": ["objects"], "output": {"filtered": False}}),
        (2, {"levels": ["modes"], "tile_size": 160, "output": {"packed": True}}),
    ],
)
def test_the_files_are_exact_and_the_bytes_within_a_factor_of_two(run, tmp_path, reduce, settings):
    image = photo(reduce=reduce)
    Image.fromarray(image).save(tmp_path / "a.png")
    run(tmp_path / "a.png", **settings)
    files = files_in(tmp_path / "out.zarr/images")
    del files[tmp_path / "out.zarr/images/zarr.json"]
    expected = room.forecast([(3, *image.shape[:2])], modeseek.Config(**settings))
    assert expected.n_files == len(files)
    assert 0.5 < expected.n_bytes / sum(map(len, files.values())) < 2


@pytest.mark.parametrize(
    ("count", "packed", "is_said", "is_advised"),
    [(199, False, False, False), (10_000, False, True, True), (10_000, True, True, False)],
)
def test_only_a_large_run_is_announced(caplog, count, packed, is_said, is_advised):
    caplog.set_level("INFO", "modeseek")
    room.announce([(3, 64, 64)] * count, modeseek.Config(output={"packed": packed}))
    assert ("will write about" in caplog.text, "output.packed" in caplog.text) == (is_said, is_advised)


def test_a_run_announces_only_the_work_that_is_left(run, images, caplog, monkeypatch):
    monkeypatch.setattr(room, "_MANY_IMAGES", 3)
    caplog.set_level("INFO", "modeseek")
    for _ in range(2):
        run(images, output={"packed": True})
    assert caplog.text.count("This run will write about 3 files and") == 1


def test_the_notice_names_the_room_that_a_slide_needs_meanwhile(caplog):
    caplog.set_level("INFO", "modeseek")
    room.announce([(3, 70_000, 70_000), (3, 64, 64)], modeseek.Config())
    assert "19 GB. Its largest image needs about 110 GB until it is finished." in caplog.text
