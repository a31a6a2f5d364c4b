"""The report, as a reader meets it in a browser."""

import base64
import io
import shutil
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy import ndimage

import modeseek
import simulated
from assays import ASSAY, write_field
from clusters import until
from helpers import ROOT, mosaic, write_images
from modeseek.flow.failures import Failure
from modeseek.store.runs import Runs
from modeseek.view.drawing import outline
from modeseek.view.report import pictures
from modeseek.view.report.private import plain_cause
from modeseek.view.report.wells import find_wells
from teaching import discs, fields, write

NAME = "<img src=x onerror=alert(1)><script>$ #&image=1+%41.png"
OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
OFFLINE += ["--disable-component-update", "--disable-sync"]
INSTANCES = ROOT / "tests/learning/format-1-instances.model"
CLASSES = ROOT / "tests/learning/format-1-classes.model"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def browse(browser):
    """Open a report. No test may meet an error, an alert or a request for anything but the page."""
    page = browser.new_page(offline=True)
    page.set_default_timeout(20_000)
    surprises = []
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("dialog", lambda dialog: surprises.append(dialog.dismiss()))
    page.on("request", lambda request: "index.html" in request.url or surprises.append(request.url))

    def browse(path, address="", width=1000):
        page.set_viewport_size({"width": width, "height": 700})
        page.goto(path.as_uri() + address)
        return page

    yield browse
    page.close()
    assert surprises == []


@pytest.fixture(scope="module")
def photos(client, tmp_path_factory):
    """Thirty ordinary images, one flat, one all noise, one half black and half white, and one that fails."""
    folder = tmp_path_factory.mktemp("photos") / "in"
    folder.mkdir()
    for number in range(30):
        Image.fromarray(mosaic(number)).save(folder / f"t{number}.png")
    Image.fromarray(np.full((24, 30, 3), 9, np.uint8)).save(folder / NAME)
    Image.fromarray(mosaic(0, noise=70)).save(folder / "noise_in-every-pixel_of_the_picture.png")
    Image.fromarray(np.kron([[0, 255]], np.ones((24, 15))).astype(np.uint8)).convert("RGB").save(folder / "halves.png")
    (folder / "<script>.png").touch()
    settings = {"levels": ["pre", "refined", "objects", "merge_n3"]}
    return modeseek.open(modeseek.run(folder, folder.with_name("out.zarr"), settings, client).store)


@pytest.fixture(scope="module")
def photo_report(photos, tmp_path_factory):
    return photos.report(tmp_path_factory.mktemp("report"))


def column(page, holder, number):
    return page.locator(f"{holder} tbody td:nth-child({number})").all_inner_texts()


def drawn(page):
    return page.locator("#overlays .name").all_text_contents()


def address(page):
    return {name: value for name, (value,) in parse_qs(urlsplit(page.url).fragment).items()}


def picture_box(page):
    return page.locator("#stage .sheet").bounding_box()


def screenshot(page, level):
    expect(page.locator("#stage canvas")).to_have_attribute("data-level", level)
    page.evaluate("new Promise(requestAnimationFrame)")
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")).astype(int)


def test_a_picture_opens_large_and_zooms_and_pans_by_mouse_and_keyboard(photo_report, browse):
    page = browse(photo_report)
    page.locator("#overlays .frame").first.click()
    fitted = picture_box(page)
    assert fitted["height"] > 500
    page.mouse.move(300, 200)
    page.mouse.wheel(0, -120)
    page.wait_for_function("() => !page.viewer.camera.isFitted")
    zoomed = picture_box(page)
    assert zoomed["width"] == pytest.approx(1.5 * fitted["width"], abs=1)
    assert 300 - zoomed["x"] == pytest.approx(1.5 * (300 - fitted["x"]), abs=1)  # what was under the mouse stays there
    page.mouse.down()
    page.mouse.move(340, 230)
    page.mouse.up()
    page.keyboard.press("ArrowRight")
    moved = picture_box(page)
    assert (moved["x"] - zoomed["x"], moved["y"] - zoomed["y"]) == pytest.approx((40 - 80, 30), abs=1)
    page.keyboard.press("l")
    assert picture_box(page) == moved and address(page)["level"] == "merge_n3"
    page.keyboard.press("0")
    assert picture_box(page) == fitted
    page.keyboard.press("+")
    assert picture_box(page)["width"] == zoomed["width"]
    place = drawn(page).index(address(page)["image"])
    page.keyboard.press("n")
    assert address(page)["image"] == drawn(page)[place + 1]
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()
    expect(page.locator("#overlays .frame").nth(place)).to_be_focused()


def test_the_address_keeps_the_zoom(photo_report, browse):
    page = browse(photo_report, "#image=in/t3.png")
    for key in ("+", "+", "ArrowLeft"):
        page.keyboard.press(key)
    zoomed = picture_box(page)
    page.keyboard.press("n")
    assert "zoom" not in address(page) and picture_box(page)["width"] < zoomed["width"]
    page.go_back()
    expect(page.locator("#viewer-name")).to_have_text("in/t3.png")
    assert picture_box(page) == pytest.approx(zoomed, abs=0.5)
    page.reload()
    assert picture_box(page) == pytest.approx(zoomed, abs=0.5)
    page.keyboard.press("0")
    page.wait_for_function("() => !location.hash.includes('zoom')")


def test_a_pinch_zooms_about_the_fingers(photo_report, browse):
    page = browse(photo_report, "#image=in/t3.png", width=390)
    fitted = picture_box(page)
    screen = page.context.new_cdp_session(page)

    def touch(kind, *places):
        points = [{"x": x, "y": 400, "id": finger} for finger, x in enumerate(places)]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    touch("touchStart", 130, 170)
    touch("touchMove", 90, 210)
    touch("touchEnd")
    page.wait_for_function("() => location.hash.includes('zoom')")
    zoomed = picture_box(page)
    assert zoomed["width"] == pytest.approx(3 * fitted["width"], abs=1)
    assert 150 - zoomed["x"] == pytest.approx(3 * (150 - fitted["x"]), abs=1)
    touch("touchStart", 200)
    touch("touchMove", 240)
    touch("touchEnd")
    assert picture_box(page) == pytest.approx(zoomed | {"x": zoomed["x"] + 40}, abs=1)


def test_lines_are_thin_and_show_on_light_and_on_dark(photo_report, browse):
    page = browse(photo_report, "#level=refined&image=in/halves.png")
    with_lines = screenshot(page, "refined")[350]
    page.uncheck("#viewer-outlines")
    without = screenshot(page, "refined")[350]
    line, shadow = np.flatnonzero((with_lines != without).any(axis=1))
    assert (line, shadow) == (499, 500) and not page.is_checked("#outlines")
    assert without[line].mean() < 20 and with_lines[line].tolist() == [255, 235, 0]
    assert without[shadow].mean() > 235 and with_lines[shadow].mean() < 128


def test_lines_lie_between_the_regions_of_the_chosen_level(photos, photo_report, browse):
    page = browse(photo_report, "#image=in/t3.png")
    for level in ("pre", "merge_n3"):
        page.select_option("#viewer-level", level)
        is_line = (screenshot(page, level) == (255, 235, 0)).all(axis=2)
        box = picture_box(page)
        scale = box["width"] / 30
        labels = photos["in/t3.png"].level(level)

        def has_line(y, x, box=box, scale=scale, is_line=is_line):
            row, column = round(box["y"] + scale * y), round(box["x"] + scale * x)
            return is_line[row - 2 : row + 2, column - 2 : column + 2].any()

        upright = [[has_line(y + 0.5, x + 1) for x in range(29)] for y in range(24)]
        flat = [[has_line(y + 1, x + 0.5) for x in range(30)] for y in range(23)]
        np.testing.assert_array_equal(upright, labels[:, 1:] != labels[:, :-1])
        np.testing.assert_array_equal(flat, labels[1:] != labels[:-1])


@pytest.fixture(scope="module")
def scanned(client, tmp_path_factory):
    """A long slide whose left part is bare glass, and its collection."""
    slide = np.full((120, 3200), 240, np.uint8)
    slide[:, 1300:] = np.kron(np.random.default_rng(0).integers(0, 200, (12, 190)), np.ones((10, 10)))
    path = write(tmp_path_factory.mktemp("slide") / "slide.tif", slide)
    settings = {"levels": ["pre"], "filter": {"spatial_bandwidth": 2}}
    return slide, modeseek.open(modeseek.run(path, path.with_name("out.zarr"), settings, client).store)


def test_a_slide_gets_crops_of_its_tissue_at_full_resolution(scanned, tmp_path, browse):
    slide, collection = scanned
    page = browse(collection.report(tmp_path / "report"))
    whole, *crops = page.evaluate("report.pictures[0].parts")
    assert whole["width"] >= 1024 and crops and page.locator("#overlays figure").count() == 1 + len(crops)
    for crop in crops:
        top, left, bottom, right = crop["box"]
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(crop["picture"].partition(",")[2]))).convert("L"))
        assert pixels.shape == (bottom - top, right - left) and (left + right) / 2 > 1400
        assert np.corrcoef(pixels.ravel(), slide[top:bottom, left:right].ravel())[0, 1] > 0.98
    page.locator("#overlays .frame").first.click()
    expect(page.locator("#viewer-note")).to_contain_text("reduced")
    page.locator(".crop-frame a").first.click()
    page.reload()
    expect(page.locator("#parts [aria-pressed=true]")).to_have_text("Crop 1")
    assert page.locator("#stage img").get_attribute("src") == crops[0]["picture"]


def test_pictures_have_fewer_pixels_where_bytes_are_scarce(scanned):
    results = [scanned[1]["slide.tif"]] * 2
    roomy = pictures.draw_all([0, 1], results, 10_000_000)
    n_bytes = len(str(roomy)) // 2
    tight = pictures.draw_all([0, 1], results, n_bytes)
    assert 0.75 * n_bytes < len(str(tight)) <= n_bytes
    assert tight[0]["parts"][0]["width"] < roomy[0]["parts"][0]["width"]


def test_a_slide_uses_its_room(scanned, monkeypatch):
    result = scanned[1]["slide.tif"]
    monkeypatch.setattr(pictures, "_SIZES", [pictures._Size(512, 1, 64), pictures._Size(1024, 2, 100)])
    (many,) = pictures.draw_all([0], [result], 10_000_000)
    n_bytes = len(str(many)) * 9 // 10
    (fewer,) = pictures.draw_all([0], [result], n_bytes)
    assert 5 < len(fewer["parts"]) < len(many["parts"]) and 0.9 * n_bytes < len(str(fewer)) <= n_bytes


def test_an_image_with_room_is_drawn_whole_and_alike_in_strips(scanned, monkeypatch):
    result = scanned[1]["slide.tif"]
    monkeypatch.setattr(pictures, "_SIZES", [pictures._SIZES[0], pictures._Size(3200, 1, 256)])
    (at_once,) = pictures.draw_all([0], [result], 10_000_000)
    assert [(part["height"], part["width"]) for part in at_once["parts"]] == [result.shape]
    monkeypatch.setattr(pictures, "_USUAL_SIDE", 400)
    assert pictures.draw_all([0], [result], 10_000_000) == [at_once]


def test_the_switches_stay_in_reach_and_names_stay_whole_in_a_narrow_window(photo_report, browse):
    page = browse(photo_report, width=340)
    page.locator("#failures").scroll_into_view_if_needed()
    for switch in ("#level", "#outlines"):
        expect(page.locator(switch)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    pieces = page.locator("#images .name > span, #overlays .name > span")
    lines = "pieces => pieces.map(piece => new Set([...piece.getClientRects()].map(box => box.top)).size)"
    assert set(pieces.evaluate_all(lines)) == {1} and "in-every-pixel_" in pieces.all_text_contents()
    page.locator("#overlays .frame").last.click()
    for switch in ("#viewer-level", "#viewer-outlines", "#close"):
        expect(page.locator(switch)).to_be_in_viewport(ratio=1)


def test_the_worst_are_drawn(photos, tmp_path, browse):
    def worst(level, count):
        scores = photos.metrics.sel(level=level).to_dataframe()
        return {*scores.U.nsmallest(count).index, *scores.E.nlargest(count).index}

    worst_of_each = set().union(*(worst(level, 1) for level in photos.config.stored_levels))
    page = browse(photos.report(tmp_path / "few", n_overlays=len(worst_of_each)))
    assert set(drawn(page)) == worst_of_each
    page = browse(photos.report(tmp_path / "more", n_overlays=24))
    assert worst("objects", 10) <= set(drawn(page)) and len(set(drawn(page))) == 24
    assert set(page.locator("#worst a").all_text_contents()) == worst("objects", 10)


def test_the_gallery_is_in_order_for_the_chosen_level(photos, photo_report, browse):
    page = browse(photo_report)
    for level, order, measure, sign in [("pre", "Lowest U", "U", 1), ("merge_n3", "Highest E", "E", -1)]:
        page.select_option("#level", level)
        page.select_option("[name=order]", order)
        scores = sign * photos.metrics[measure].sel(level=level).to_series().dropna()
        assert drawn(page)[:10] == scores.nsmallest(10).index.tolist() and len(drawn(page)) == len(scores)
        # The others are ordered by the digits that the page shows.
        assert scores[drawn(page)].tolist() == pytest.approx(sorted(scores), rel=1e-5 if measure == "U" else 1e-3)
    page.locator("#worst a").first.click()
    expect(page.locator("#viewer-place")).to_have_text("Lowest U: 1 of 10")
    page.keyboard.press("n")
    assert address(page)["image"] == page.locator("#worst a").nth(1).text_content()


def test_outliers_are_the_worst_and_never_the_best(photo_report, browse):
    page = browse(photo_report, "#level=refined")
    assert "noise_in-every-pixel" in page.inner_text("#outliers")
    for level in page.locator("#level option").all_inner_texts():
        page.select_option("#level", level)
        listed = page.inner_text("#outliers") + page.inner_text("#worst")
        assert "onerror" not in listed and "halves" not in listed


def test_a_line_says_what_the_scores_and_the_level_are(photo_report, browse):
    page = browse(photo_report)
    said = page.inner_text("#meanings")
    assert "higher is better" in said and "lower is better" in said and "objects: whole things" in said
    page.select_option("#level", "merge_n3")
    assert "the merge tree, cut to about 3 regions" in page.inner_text("#meanings")
    assert page.locator("#histograms figure").count() == 3 and page.inner_text("#notices") == ""


def test_the_address_keeps_the_level_and_the_image(photo_report, browse):
    page = browse(photo_report)
    page.select_option("#level", "pre")
    page.locator("#images a", has_text="onerror").click()
    page.reload()
    assert address(page) == {"level": "pre", "image": f"in/{NAME}", "list": "images"}
    assert page.text_content("#viewer-name") == f"in/{NAME}" and page.input_value("#viewer-level") == "pre"
    page.click("#close")
    page.go_back()
    expect(page.locator("#stage img")).to_be_visible()
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    assert page.input_value("#level") == "pre"
    page.go_back()
    expect(page.locator("#level")).to_have_value("objects")


@pytest.mark.parametrize(("button", "place"), [("#previous", -1), ("#next", 0)])
def test_an_image_with_no_picture_lies_between_the_last_and_the_first(photo_report, browse, button, place):
    page = browse(photo_report, "#image=nowhere.png")
    page.click(button)
    assert address(page)["image"] == drawn(page)[place]


def test_users_text_stays_text_also_in_the_address(photo_report, browse):
    markup = "<img src=x onerror=alert(1)>"
    page = browse(photo_report, f"#level=__proto__&crop=-1.5&x=%E0%A4%A&image={quote(markup)}")
    assert page.text_content("#viewer-name") == markup and "no image of that name" in page.inner_text("#viewer-note")
    assert page.input_value("#level") == "objects" and "<script>.png: the file is empty" in page.inner_text("#failures")
    assert page.locator("script").count() == 2 and page.locator("img:not([src^='data:'])").count() == 0
    assert [path.name for path in photo_report.parent.iterdir()] == ["index.html"]


def test_the_filter_ignores_spaces_at_its_ends_and_finds_failures(photo_report, browse):
    page = browse(photo_report)
    for typed, found in [("  T17.png ", "in/t17.png"), ("/<script>", "in/<script>.png"), ("empty ", "in/<script>.png")]:
        page.fill("#images input", typed)
        assert column(page, "#images", 1) == [found]
    assert "the file is empty" in page.inner_text("#images tbody")


def test_names_sort_naturally_and_sorting_by_keyboard_keeps_the_focus(photos, photo_report, browse):
    page = browse(photo_report, "#level=pre")
    page.fill("#images input", "in/t")
    assert column(page, "#images", 1) == [f"in/t{number}.png" for number in range(15)]
    heading = page.locator("#images th button", has_text="Regions")
    heading.focus()
    for _ in range(2):
        page.keyboard.press("Enter")
        expect(heading).to_be_focused()
    counts = photos.select("in/t*").metrics.n_regions.sel(level="pre").values.tolist()
    assert list(map(int, column(page, "#images", 2))) == sorted(counts, reverse=True)[:15]


def test_it_says_when_the_filtered_image_stands_in_for_the_source(run, images, tmp_path, browse):
    _, collection = run(images, levels=["refined"])
    (images / "01.png").unlink()
    page = browse(collection.report(tmp_path / "report"), "#image=in/01.png")
    assert "for 1 picture. F(s), the filtered image, stands in" in page.inner_text("#notices")
    assert "F(s)" in page.inner_text("#viewer-note")
    assert page.locator("#overlays figure", has_text="F(s)").locator(".name").all_text_contents() == ["in/01.png"]


@pytest.mark.parametrize("kind", ["files", "planes"])
def test_it_says_how_many_images_an_interrupted_run_has_left(run, images, client, tmp_path, browse, kind):
    summary, _ = run(images, levels=["refined"])  # these three are no part of the next run
    if kind == "files":
        more = write_images(tmp_path / "more", 40, (150, 200))
    else:
        more = tmp_path / "more.zarr"
        planes = np.stack([mosaic(0, (150, 200), 1)[..., 0]] * 40)
        zarr.create_array(more, data=planes, dimension_names=["t", "y", "x"])
    running = modeseek.submit(more, summary.store, {"levels": ["refined"]}, client)
    until(lambda: running.progress.stage == "segmenting" and running.progress.done)
    running.cancel()
    until(lambda: not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))
    collection = modeseek.open(summary.store)
    runs = Runs(collection.store.folder)
    ((run_id, record),) = runs.records().items()
    runs.write_record(run_id, record.model_copy(update={"done": 0}))  # as if killed before its next heartbeat
    page = browse(collection.select("in/*").report(tmp_path / "report", n_overlays=0))
    n_left = 40 - len(modeseek.open(summary.store).select("more*"))
    assert 0 < n_left < 40 and f"interrupted, with {n_left} of its 40 images left" in page.inner_text("#notices")
    page = browse(modeseek.open(summary.store).report(tmp_path / "whole", n_overlays=0))
    assert f"0 failed, {n_left} missing" in page.inner_text("header.bar") and page.inner_text("#failures") == "None."


def test_counts_lead_as_plate_maps(run, tmp_path, browse):
    for number, name in enumerate(["p2/A1_s1", "p2/a01_s2", "p2/B3_s1", "p10/A1_s1"]):
        write(tmp_path / f"in/{name}.tif", discs(number, (72, 96 + 24 * number))[0])
    write(tmp_path / "in/p2/A2_s1.tif", np.full((40, 40), 200, np.uint16))
    for name in ("p2/B3_s2", "p2/C4_s1"):
        (tmp_path / f"in/{name}.tif").touch()
    _, collection = run(tmp_path / "in", model=INSTANCES, input={"pattern": "{plate}/{Metadata_Well}_s{site}.tif"})
    page = browse(collection.report(tmp_path / "report", n_overlays=2))
    assert page.locator("h2").first.inner_text() == "Counts"
    assert drawn(page) == ["in/p2/A2_s1.tif", "in/p10/A1_s1.tif"]  # the fewest and the most
    assert page.locator(".plate caption").all_inner_texts() == ["Plate p2", "Plate p10"]
    first = page.locator(".plate").first
    assert first.locator(".well").all_inner_texts() == ["27", "0", "", "", "", "", "18", "", "", "", "", "×"]
    for kind, well in [("empty", "A02"), ("partly-failed", "B03"), ("failed", "C04")]:
        assert first.locator(f".{kind}").get_attribute("title").startswith(well)
    first.locator("button").first.click()
    assert set(column(page, "#images", 1)) == {"in/p2/A1_s1.tif", "in/p2/a01_s2.tif"}
    page.select_option("#groups select", "site")
    expected = collection.summary("instances", by="site")
    for number, name in enumerate(["n_images", "n_failed", "n_regions"], start=2):
        assert list(map(int, column(page, "#groups", number))) == expected[name].tolist()


@pytest.mark.parametrize(
    ("coords", "places"),
    [
        ({"WELL": ["B3", "b03", "r02c03", "blank"]}, ["B03", "B03", "B03", None]),
        ({"Row": ["a", "AF", "", "C"], "COL": [1.0, 48.0, 2.0, np.nan]}, ["A01", "AF48", None, None]),
        ({"Metadata_Row": [1, 2, 3, 4], "Metadata_Column": ["01", "2", "3", "4"]}, ["A01", "B02", "C03", "D04"]),
        ({"well": ["north", "south", "", "A0"]}, None),
        ({"row": [1, 2, 3, 4]}, None),
    ],
)
def test_wells_are_found_however_they_are_written(coords, places):
    wells = find_wells(list("abcd"), {name: np.array(values) for name, values in coords.items()})
    assert (wells and wells["names"]) == places


def test_plates_with_no_coordinate_are_told_by_their_folders():
    coords = {"well": np.array(["A1", "A2", "A1"])}
    assert find_wells(["x.zarr/A/1/0", "x.zarr/A/2/0", "y.zarr/A/1/0"], coords)["plates"] == ["x", "x", "y"]
    assert find_wells(["A1/s1.tif", "A2/s1.tif", "A1/s2.tif"], coords)["plates"] == ["", "", ""]


def test_plates_that_are_named_by_paths_stay_apart_without_them():
    coords = {"well": np.array(["A1"] * 3), "plate": np.array(["/home/jo/may/p1", "/home/jo/june/p1", "/home/jo/p2"])}
    assert find_wells(list("abc"), coords)["plates"] == ["…/p1 (1)", "…/p1 (2)", "…/p2"]


LONG = "20270103" * 8


@pytest.fixture(scope="module")
def plate(client, tmp_path_factory):
    """Sixty fields whose wells and drugs are only in a list. B7 has one field of two, and one of C10 is damaged."""
    folder = tmp_path_factory.mktemp("plate") / "Jo Doe, her own disk b07"
    wells = [f"{row}{number}" for row in "ABC" for number in range(1, 11)] + ["D1"]
    places = [(well, site) for well in wells for site in (1, 2) if (well, site) != ("B7", 2)]
    rows = []
    for number, (well, site) in enumerate(places):
        path = write(folder / f"in/{LONG}{number * 7 % 61:02}.tif", discs(number, (24, 48 + 24 * (number % 3)))[0])
        drug = "taxol" if well[0] == "B" else "" if well == "D1" else "DMSO"
        rows.append({"path": path, "well": well, "site": site, "drug": drug, "notes": folder / f"{well[0]}.txt"})
        if (well, site) == ("C10", 2):
            tifffile.imwrite(path, discs(0)[0], compression="zlib")
            path.write_bytes(path.read_bytes()[:-500] + bytes(500))
    pd.DataFrame(rows).to_csv(folder / "list.csv", index=False)
    return modeseek.open(modeseek.run(folder / "list.csv", folder / "out.zarr", {"model": INSTANCES}, client).store)


@pytest.fixture(scope="module")
def plate_report(plate, tmp_path_factory):
    return plate.report(tmp_path_factory.mktemp("report"))


def well(page, name):
    return page.locator(f".well[title^={name}]")


def test_the_numbers_match_the_menus_after_back_and_forward(plate, plate_report, browse):
    page = browse(plate_report)
    total = plate.summary("instances", by="well").n_regions["A1"]
    by_drug = plate.summary("instances", by="drug")
    page.select_option("[name=show]", "Objects per image")
    page.select_option("[name=by]", "drug")

    def assert_shown(show, by):
        expect(page.locator("[name=show]")).to_have_value(show)
        expect(page.locator("[name=by]")).to_have_value(by)
        assert float(well(page, "A01").inner_text()) == (total if show == "Objects" else total / 2)
        assert column(page, "#groups", 1)[0] == ("A01" if by == "well" else "DMSO")

    page.goto("about:blank")
    page.go_back()
    assert_shown("Objects per image", "drug")
    page.go_back()
    page.go_back()
    assert_shown("Objects", "well")
    page.go_forward()
    page.go_forward()
    assert_shown("Objects per image", "drug")
    assert column(page, "#groups", 1) == ["DMSO", "taxol", ""]
    for number, name in enumerate(["n_images", "n_failed", "n_regions"], start=2):
        assert list(map(int, column(page, "#groups", number))) == by_drug[name].tolist()
    means = by_drug.n_regions / by_drug.n_images
    assert list(map(float, column(page, "#groups", 5))) == [round(mean, 1) for mean in means]
    assert f"{by_drug.n_regions.sum()} objects in 60 images" in page.inner_text("#total")
    assert "the model format-1-instances" in page.inner_text("#total")


def test_as_many_images_are_drawn_as_fit_and_the_rest_say_why(plate, plate_report, tmp_path, browse, monkeypatch):
    page = browse(plate_report)
    assert len(drawn(page)) == 60 and page.inner_text("#drawn").startswith("60 of 60 images. Click")
    n_bytes = page.evaluate("JSON.stringify(report.pictures).length") // 6
    monkeypatch.setattr("modeseek.view.report.page._PAGE_BYTES", 0)
    monkeypatch.setattr("modeseek.view.report.page._LEAST_PICTURE_BYTES", n_bytes)
    page = browse(plate.report(tmp_path))
    assert 0.8 * n_bytes < page.evaluate("JSON.stringify(report.pictures).length") <= n_bytes
    assert "No more pictures fit" in page.inner_text("#drawn")
    page.locator("#images .undrawn").first.click()
    expect(page.locator("#viewer-note")).to_contain_text("No more pictures fit")


def test_a_long_gallery_comes_in_parts(plate_report, tmp_path, browse):
    shorter = tmp_path / "index.html"
    shorter.write_bytes(plate_report.read_bytes().replace(b"TILES_AT_ONCE = 96", b"TILES_AT_ONCE = 40"))
    page = browse(shorter)
    first = drawn(page)
    page.click("#more")
    assert len(first) == 40 and drawn(page)[:40] == first and len(drawn(page)) == 60 and page.is_hidden("#more")


def test_next_stays_in_the_well_and_back_returns_to_the_map(plate, plate_report, browse):
    page = browse(plate_report)
    well(page, "B03").click()
    names = sorted(plate.select(well="B3"))
    assert column(page, "#images", 1) == names and address(page)["well"] == "B03"
    page.locator("#images a").first.click()
    expect(page.locator("#viewer-place")).to_have_text("Images of well B03: 1 of 2")
    page.keyboard.press("n")
    site = plate.metrics.site.sel(image=names[1]).item()
    coordinates = f"Well B03, drug taxol, notes …/B.txt, site {site}, well B3"
    assert page.text_content("#viewer-name") == names[1] and page.inner_text("#viewer-coordinates") == coordinates
    page.reload()
    page.keyboard.press("n")
    assert page.text_content("#viewer-name") == names[0]
    for _ in range(4):
        page.go_back()
    expect(page.locator("#chosen-well")).to_be_hidden()
    expect(well(page, "B03")).to_be_in_viewport()
    assert len(column(page, "#images", 1)) == 15


def test_the_filters_cover_the_columns_shown_and_are_in_the_address(plate, plate_report, browse):
    page = browse(plate_report)
    page.locator("#images input").press_sequentially("B07")
    assert column(page, "#images", 1) == list(plate.select(well="B7"))
    page.go_back()
    expect(page.locator("#images input")).to_have_value("")
    page.fill("#images input", "Taxol")
    page.fill("#groups input", "taxol b1")
    page.reload()
    assert page.inner_text("#images [role=status]") == "1 to 15 of 19" and column(page, "#groups", 1) == ["B10"]
    assert page.input_value("#images input") == "Taxol"


def test_a_well_that_lacks_a_field_is_marked(plate_report, browse):
    page = browse(plate_report)
    marked = page.locator(".plate .uneven").get_attribute("title")
    assert marked.startswith("B07") and "in 1 image; other wells have 2 images" in marked
    assert "not the usual 2 images" in page.inner_text("#plates .legend")
    assert page.locator(".plate .partly-failed").get_attribute("title").startswith("C10")


def test_values_are_in_sight_beside_long_names_on_a_phone(plate_report, browse):
    page = browse(plate_report, "#by=image", width=390)
    rightmost = "cells => Math.max(...cells.map(cell => cell.getBoundingClientRect().right))"
    for cells in ("#worst td", "#images td", "#groups td", "#failures td", ".plate td", ".name > span"):
        assert 0 < page.locator(cells).evaluate_all(rightmost) <= 390, cells
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.locator("#overlays .frame").first.click()
    expect(page.locator("#close")).to_be_in_viewport(ratio=1)
    assert page.locator("#stage").bounding_box()["height"] > 350


def test_the_page_has_no_folder_of_the_sender_and_no_raw_error(plate, plate_report, browse):
    (error,) = plate.select(status="failed").metrics.error.values
    assert "Jo Doe" in error and "Error: " in error
    text = plate_report.read_text("utf-8")
    assert "Jo Doe" not in text and str(plate_report.parents[1]) not in text and str(ROOT) not in text
    (cause,) = column(browse(plate_report), "#failures", 2)
    assert cause.endswith(".tif: it cannot be decoded, and may be cut short or damaged. Copy or export it again.")


def test_the_settings_show_no_folder(run, images, tmp_path):
    mask = write(tmp_path / "my own masks/all.tif", np.ones((24, 30), np.uint8))
    _, collection = run(images, levels=["refined"], input={"mask": str(mask)})
    text = collection.report(tmp_path / "report", n_overlays=0).read_text("utf-8")
    assert "…/all.tif" in text and "my own masks" not in text and str(tmp_path) not in text


@pytest.mark.parametrize(
    ("source", "error", "plain"),
    [
        ("/a b, c/in/x.tif", "its mask /a b, c/masks/x.png is 3 x 4, not 5/6.", "its mask x.png is 3 x 4, not 5/6."),
        ("/a/x.tif", "/mnt/My Masks/ has no file for in/x.tif.", "My Masks/ has no file for in/x.tif."),
        ("C:\\Jo Doe\\x.tif", "see 'D:\\lab\\y.tif' and \\\\nas\\lab\\z.tif.", "see 'y.tif' and z.tif."),
        ("s3://lab/jo/x.tif", "its header is in s3://other/y.xml.", "its header is in y.xml."),
        ("/a/x (1).tif", "it is not valid XML (no element (x): line 1). Copy it.", "it is not valid XML. Copy it."),
        ("/a/x.tif", "it has 3 channels (0 to 2). Change that.", "it has 3 channels (0 to 2). Change that."),
    ],
)
def test_a_cause_loses_its_folders_and_quoted_errors_and_nothing_else(source, error, plain):
    name = source.replace("\\", "/").rpartition("/")[2]
    assert plain_cause(f"{source}: {error}", source) == f"{name}: {plain}"


def test_a_fault_of_our_own_is_told_without_its_error():
    image = Failure("x.tif", "/home/jo/x.tif", {}, "")
    error = Failure.of(image, KeyError("a (b).\nC")).error
    assert plain_cause(error, image.location) == "x.tif: modeseek failed. Please report this."


def test_class_areas_lead_by_the_users_coordinates(run, tmp_path, browse):
    for number, name in enumerate(["day2_a", "day2_b", "day10_a"]):
        write(tmp_path / f"in/{name}.tif", fields(number, (48, 60 + 12 * number))[0])
    (tmp_path / "in/day11_a.tif").touch()
    _, collection = run(tmp_path / "in", model=CLASSES, input={"pattern": "day{day}_{side}.tif"})
    page = browse(collection.report(tmp_path / "report"))
    assert page.locator("h2").first.inner_text() == "Class areas" and column(page, "#groups", 1) == ["2", "10", "11"]
    expected = collection.summary("classes", by="day").xs(700, level="class").iloc[:2]
    headings = page.locator("#groups th").all_inner_texts()
    shares, areas = (column(page, "#groups", headings.index(f"Class 700, {kind}") + 1) for kind in ("share", "pixels"))
    assert shares == [*(f"{share:.1%}" for share in expected["share"]), ""]
    assert areas == [*(f"{area:,}" for area in expected["area"]), ""]
    assert "Class 65535" in page.inner_text("main .class-legend") and page.locator("#overlays .tint").count() == 3


CYAN, ORANGE, WHITE = (0, 229, 255), (255, 149, 0), (255, 255, 255)


@pytest.fixture(scope="module")
def assay(client, tmp_path_factory):
    """Named sets alone. A1 has a full and a sparse field, A2 a blurred one, A3 a saturated one, B1 an empty one."""
    folder = tmp_path_factory.mktemp("assay")
    full = simulated.cell_field(0, (170, 170), ratio=2.5).image
    sparse = simulated.cell_field(1, (110, 110), positive=0).image
    empty = np.random.default_rng(0).poisson(100, sparse.shape).astype(np.uint16)
    blurred = ndimage.gaussian_filter(sparse, (0, 3, 3))
    for name, image in {
        "A1_1": full,
        "A1_2": sparse,
        "A2_1": blurred,
        "A3_1": full.clip(0, 1500),
        "B1_1": empty,
    }.items():
        write_field(folder / f"{name}.tif", image)
    (folder / "B2_1.tif").touch()
    settings = ASSAY | {"input": {"pattern": "{well}_{site}.tif"}}
    return modeseek.open(modeseek.run(folder, tmp_path_factory.mktemp("store") / "out.zarr", settings, client).store)


def test_sets_are_explained_ranked_by_quality_and_outlined_together(assay, tmp_path, browse):
    page = browse(assay.report(tmp_path / "report"))
    assert "the model nuclei-fluorescent found in DAPI" in page.inner_text("#sets")
    lists = [text.split() for text in page.locator("#worst > div").all_inner_texts()]
    assert [words[1] for words in lists] == ["objects", "objects", "focus", "saturation", "debris", "U", "E"]
    assert "A2_1" in "".join(lists[2][2:4]) and "A3_1" in "".join(lists[3][2:4])
    page.select_option("#level", "cells")
    assert "grown over actin" in page.inner_text("#total") and "model nuclei-fluorescent" in page.inner_text("#total")
    page.select_option("#level", "nuclei")
    tile = page.locator("#overlays figure", has_text="A1_1")
    assert "DAPI blue, actin green, gH2AX red" in tile.inner_text()
    tile.locator(".frame").click()

    def colours():
        pixels = screenshot(page, "nuclei")[150:-100, 300:-300]
        return [colour for colour in (CYAN, ORANGE, WHITE) if (pixels == colour).all(axis=2).any()]

    assert colours() == [CYAN, ORANGE, WHITE]
    page.uncheck("#viewer [data-set=cells]")
    page.wait_for_function("() => page.viewer.layers.outlines.length === 3")
    assert colours() == [CYAN, WHITE] and not page.is_checked("main [data-set=cells]")


def test_a_figure_outlines_the_sets_together(assay):
    result = next(iter(assay.values()))
    figure = result.plot()
    keys = [text.get_text() for text in figure.legends[0].get_texts()]
    assert keys == [f"{level}: {result.n_regions(level)}" for level in ("nuclei", "cells", "ring", "foci")]
    pixels = np.asarray(figure.axes[1].images[0].get_array())
    nuclei, cells, foci = (outline(result.level(level)) for level in ("nuclei", "cells", "foci"))
    for colour, expected in [(WHITE, foci), (CYAN, nuclei & ~foci), (ORANGE, cells & ~nuclei & ~foci)]:
        np.testing.assert_array_equal((pixels == colour).all(axis=2), expected)


def test_a_gate_is_pooled_by_the_objects_that_it_can_judge(assay, tmp_path, browse):
    measures = ASSAY["measures"] | {"if_foci": "ratio * nuclei.n_foci / nuclei.n_foci"}  # blank with no foci
    gated = modeseek.open(assay.store.location, measures=measures, gates={"positive": "if_foci > 1.4"})
    cells = gated.select(well="A1").regions("nuclei").compute()
    judged = cells[cells.if_foci.notna()]
    by_image = judged.groupby("image").positive.mean()
    assert len(judged) < len(cells) and judged.positive.mean() != by_image.mean()
    page = browse(gated.report(tmp_path / "report", n_overlays=0))
    wells = page.locator(".plate .well").all_inner_texts()
    assert wells[0] == column(page, "#groups", 4)[0] == f"{judged.positive.mean():.1%}" and wells[3:5] == ["–", "×"]
    page.select_option("[name=by]", "site")
    assert column(page, "#groups", 4) == [f"{p:.1f}%" for p in gated.summary("nuclei", by="site").percent_positive]
    place = page.locator("#images th").all_inner_texts().index("positive, % of nuclei")
    assert column(page, "#images", place + 1)[:2] == [f"{share:.1%}" for share in by_image]


@pytest.mark.parametrize(("threshold", "is_other_kept"), [("1", True), ("auto", False)])
def test_a_gate_with_a_wrong_column_costs_only_gates(assay, tmp_path, browse, threshold, is_other_kept):
    gates = {"positive": f"nuclei.mean_GPF > {threshold}", "bright": "foci.max_3 > 0"}
    page = browse(modeseek.open(assay.store.location, gates=gates).report(tmp_path / "report", n_overlays=1))
    assert "gates of nuclei are left out" in page.inner_text("#notices") and "GPF" in page.inner_text("#notices")
    assert ("bright: 100.0% of foci" in page.inner_text("#gates")) == is_other_kept and len(drawn(page)) == 1


def test_a_report_of_failures_alone(photos, tmp_path, browse):
    page = browse(photos.select(status="failed").report(tmp_path / "report"))
    assert column(page, "#images", 1) == ["in/<script>.png"] and drawn(page) == []


def test_100_000_images_are_one_page_of_rows_in_a_file_that_can_be_mailed(photos, tmp_path, browse):
    rng = np.random.default_rng(0)
    names = np.array([f"well{number}.png" for number in range(100_000)], object)
    many = photos.select("in/t*").metrics.isel(image=np.arange(100_000) % 30).assign_coords(image=names)
    for name, values in [("U", rng.uniform(0.9, 1, many.U.shape)), ("E", rng.lognormal(5, 1, many.U.shape))]:
        many[name] = many[name].copy(data=values)
    path = modeseek.Collection(photos.store, chosen=many).report(tmp_path / "report", n_overlays=0)
    assert path.stat().st_size < 8_000_000
    page = browse(path)
    page.wait_for_selector("#images :text('1 to 15 of 100,000')")
    assert page.locator("*").count() < 1500
    page.click("#images th button:text-is('U')")
    assert column(page, "#images", 3)[0] == f"{float(many.U.sel(level='objects').min()):.5f}"
    page.fill("#images input", "well99999")
    assert column(page, "#images", 1) == ["well99999.png"]
