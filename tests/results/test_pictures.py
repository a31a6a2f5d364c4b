import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import modeseek
from helpers import cli, mosaic, write_images
from modeseek.view.drawing import OUTLINE, outline

NAME = "<img src=x onerror=alert(1)><script>$\\x$.png"


def panels(figure):
    return {axes.get_title(): axes for axes in figure.axes}


def naive_outline(labels):
    marked = np.zeros(labels.shape, bool)
    for y, x in np.ndindex(labels.shape):
        below_and_right = [*labels[y + 1 : y + 2, x], *labels[y, x + 1 : x + 2]]
        marked[y, x] = any(other != labels[y, x] for other in below_and_right)
    return marked


def test_an_outline_is_above_and_left_of_each_border_also_that_of_no_data():
    labels = np.array([[1, 1, 2], [1, 1, 2], [0, 1, 1]])
    assert outline(labels).tolist() == [[False, True, False], [True, True, True], [True, False, False]]


def test_a_plot_shows_the_source_while_it_is_the_same(run, images):
    result = run(images)[1]["in/01.png"]
    shown = panels(result.plot(["pre"]))
    np.testing.assert_array_equal(shown["source"].images[0].get_array(), mosaic(1))
    drawn = shown[f"pre: {result.level('pre').max()} regions"].images[0].get_array()
    np.testing.assert_array_equal((drawn == OUTLINE).all(axis=2), naive_outline(result.level("pre")))
    assert [title.split()[0] for title in shown] == ["source", "M(s):", "pre:", "lifetime", "scale", "merge"]
    Image.fromarray(mosaic(9)).save(images / "01.png")
    assert "F(s), in place of the source" in panels(result.plot())


@pytest.mark.parametrize(
    "image", [np.zeros((1, 1)), np.full((5, 5), np.nan), mosaic(0, n_channels=2), mosaic(0, n_channels=7)]
)
def test_any_result_can_be_drawn(image):
    assert modeseek.segment(image).plot()._repr_png_().startswith(b"\x89PNG")


def test_samples_of_two_settings_are_compared(tmp_path):
    write_images(tmp_path / "in", 9)
    for name, size in [("a", 0), ("b", 100)]:
        cli("run", "in", "-o", name, "--sample", 3, "--set", f"refine.min_size={size}", cwd=tmp_path)
    found = json.loads(cli("compare", "a", "b", "--json", "-o", "both.png", cwd=tmp_path).stdout)
    assert len(found["images"]) == 3 and found["settings"] == {"refine.min_size": {"a": 0, "b": 100}}
    assert found["levels"]["refined"]["a"]["n_regions"] > found["levels"]["refined"]["b"]["n_regions"]
    assert (
        Image.open(tmp_path / "both.png").width > 1000
        and "refine.min_size" in cli("compare", "a", "b", cwd=tmp_path).stdout
    )


@pytest.fixture
def browse():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        surprises = []
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("dialog", lambda dialog: surprises.append(dialog.dismiss()))
        page.on("request", lambda request: request.url.endswith("index.html") or surprises.append(request.url))
        yield lambda path: page.goto(path.as_uri()) and page
    assert surprises == []


def test_the_report_in_a_browser(run, tmp_path, browse):
    images = write_images(tmp_path / "in", 8)
    Image.fromarray(np.full((24, 30, 3), 9, np.uint8)).save(images / NAME)
    (images / "<script>.png").touch()
    _, collection = run(images)
    page = browse(collection.report(tmp_path / "report"))
    assert "<script>.png: the file is empty" in page.inner_text("#failures")
    assert page.locator("script").count() == 2 and page.locator("#images img").count() == 0

    before = page.locator("#overlays img").nth(3).get_attribute("src")
    page.select_option("#level", "pre")
    assert page.locator("#overlays img").nth(3).get_attribute("src") != before
    assert page.evaluate("[...document.images].every(image => image.naturalWidth === 30)")
    assert NAME.replace("\\", "%5C") in page.inner_text("#outliers") and page.locator("#histograms figure").count() == 3
    for _ in range(2):
        page.click("#images th button:has-text('Regions')")
    counts = sorted(collection.metrics.n_regions.sel(level="pre").values.tolist(), reverse=True)[:-1]
    assert list(map(int, page.locator("#images td:nth-child(2)").all_inner_texts())) == counts


def test_the_report_of_100_000_images_draws_one_page_of_rows(run, images, tmp_path, browse):
    _, small = run(images, levels=["refined"])
    names = np.array([f"well{number}.png" for number in range(100_000)], object)
    many = small.metrics.isel(image=np.arange(100_000) % 3).assign_coords(image=names)
    page = browse(modeseek.Collection(small.store, chosen=many).report(tmp_path / "report", n_overlays=0))
    assert "1 to 15 of 100,000" in page.inner_text("#images") and page.locator("*").count() < 1000
    page.fill("#images input", "well99999")
    assert page.locator("#images td:first-child").all_inner_texts() == ["well99999.png"]
