"""Georeferenced files on one grid as one image: which files join, what is read, and what is refused."""

import json
import logging
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio.features
from PIL import Image
from rasterio import Affine

import modeseek
from helpers import assert_same_results, mosaic, write_map
from modeseek import InputError, Progress, SettingsError, StoreError
from modeseek.config import InputSettings
from modeseek.config.levels import Kind
from modeseek.core.boxes import Box
from modeseek.learning.examples import input_files, pair_with_truths
from modeseek.learning.steps import Lesson, learn_from
from modeseek.sources.by_products import is_export
from modeseek.sources.discovery import find_images
from modeseek.sources.footprints import Footprint, has_neighbours
from modeseek.sources.image_file import ImageFile
from modeseek.store.header import Header
from modeseek.view.interactive import saving
from teaching import EFFORTS, fields, in_this_process

GRID = Affine(10, 0, 500_000, 0, -10, 4_000_000)
SCENE = np.moveaxis(mosaic(0, (24, 36)), 2, 0).astype(np.uint16)
WEST, EAST = Box((0, 0), (24, 17)), Box((0, 17), (24, 36))


def moved(down, across, grid=GRID):
    a, b, c, d, e, f = grid[:6]
    return Affine(a, b, c + a * across + b * down, d, e, f + d * across + e * down)


def write(path, values, start=(0, 0), *, grid=GRID, crs="EPSG:32633", names=None, scales=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_map(path, values, crs=crs, transform=moved(*start, grid), **options)
    if names or scales:
        with rasterio.open(path, "r+") as file:
            file.descriptions = names or file.descriptions
            file.scales = scales or file.scales
    return path


def cut(path, box, values=SCENE, **options):
    return write(path, values[..., *box.window], box.start, **options)


def quarter(folder, values=SCENE, name="{}.tif", **options):
    """Cut unevenly. The file that comes first is not the one at the top left corner."""
    for part, box in zip(
        "dbca", Box.of(values.shape[-2:]).tiles((values.shape[-2] - 9, values.shape[-1] - 13)), strict=True
    ):
        cut(folder / name.format(part), box, values, **options)
    return folder


def find(*inputs, **settings):
    return find_images(inputs, InputSettings(mosaic=True, **settings)).files


def opened(*inputs, **settings):
    (found,) = find(*inputs, **settings)
    return ImageFile(found.location, InputSettings(mosaic=True, **settings), found.channel_files, found.mosaic)


def read(*inputs, **settings):
    with opened(*inputs, **settings) as file:
        return file.read()


@pytest.mark.parametrize("seed", range(3))
def test_windows_agree_with_painting_each_pixel_from_the_first_file_that_has_it(tmp_path, seed):
    rng = np.random.default_rng(seed)
    expected = np.zeros((2, 30, 42), np.uint8)
    for number, start in enumerate([(0, 0), (4, 9), (15, 3), (18, 30), (11, 20)]):
        values = rng.integers(1, 255, (2, 12, 12), dtype=np.uint8) * (rng.random((12, 12)) < 0.7)
        write(tmp_path / f"{number + 8}.tif", values, start, nodata=0)  # 9 comes before 10
        for y, x in np.ndindex(12, 12):
            if not expected[:, start[0] + y, start[1] + x].any():
                expected[:, start[0] + y, start[1] + x] = values[:, y, x]
    with opened(tmp_path) as file:
        for box in [Box.of((30, 42)), *Box.of((30, 42)).tiles((9, 14))]:
            picture = file.read("", box.window)
            np.testing.assert_array_equal(picture.values, expected[:, *box.window], strict=True)
            np.testing.assert_array_equal(picture.valid, expected[:, *box.window].any(axis=0))


@pytest.mark.parametrize(
    "place",
    [
        {},
        {"crs": "EPSG:4326", "grid": Affine(1 / 3600, 0, 11.1, 0, -1 / 3600, 47.3)},
        {"grid": Affine(8, 6, 500_000, 6, -8, 4_000_000)},
    ],
)
def test_the_facts_are_those_of_the_uncut_scene(tmp_path, place):
    options = {"names": ["r", "g", "n"], "scales": [0.5, 2, 2]} | place
    with ImageFile(str(write(tmp_path / "whole.tif", SCENE, **options)), InputSettings()) as file:
        whole = file.read()
    joined = read(quarter(tmp_path / "in", **options))
    assert joined.facts == whole.facts
    np.testing.assert_array_equal(joined.values, whole.values, strict=True)


def test_each_plane_of_a_stack_is_a_mosaic(tmp_path):
    with opened(quarter(tmp_path), axes="tyx", t=[0, 2]) as file:
        assert [plane.coords for plane in file.planes.values()] == [{"t": 0}, {"t": 2}]
        np.testing.assert_array_equal(file.read("@t2").values, SCENE[2:])
    write(tmp_path / "e.tif", SCENE[:2], (0, 36))
    with pytest.raises(InputError, match=r"e\.tif, which has 2 planes beside this one's 3"):
        opened(tmp_path, axes="tyx")


def test_bands_are_matched_by_name_and_so_is_their_no_data(tmp_path):
    values = SCENE.astype(np.float32)
    values[0, 3, 30] = values[2, 4, 30] = np.nan
    cut(tmp_path / "a.tif", WEST, values, names=["red", "green", "nir"])
    cut(tmp_path / "b.tif", EAST, values[[2, 0, 1]], names=["NIR", "red", "green"])
    picture = read(tmp_path, channels=[0])
    np.testing.assert_array_equal(picture.values, values)
    assert np.argwhere(~picture.valid).tolist() == [[3, 30]]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"crs": "EPSG:32634"}, "is in EPSG:32634, not in EPSG:32633"),
        ({"crs": None}, "is in an unstated coordinate system"),
        ({"grid": Affine(20, 0, 500_000, 0, -20, 4_000_000)}, "has pixels of 20 x -20, not of 10 x -10"),
        ({"grid": moved(0, 0.5)}, "is off the grid, by 0.50 of a pixel across"),
        ({"values": SCENE.astype(np.float32)}, "holds float32, not uint16"),
        ({"values": SCENE[:2]}, "has 2 bands, not 3"),
        ({"scales": [1, 0.5, 1]}, "has the scale 1 and offset 0 in band 1, not no scale"),
        ({"names": ["x", "y", "z"]}, "has the bands x, y, z, not without names"),
        ({"grid": moved(9000, 9000)}, "lies furthest out"),
    ],
)
def test_a_file_that_does_not_fit_is_named(tmp_path, changes, cause):
    cut(tmp_path / "a.tif", WEST)
    cut(tmp_path / "b.tif", EAST, **changes)
    with pytest.raises(InputError, match=rf"b\.tif(, which)? {cause}.*input\.exclude"):
        opened(tmp_path)


def test_a_file_that_is_on_no_map_or_damaged_is_named(tmp_path):
    cut(tmp_path / "a.tif", WEST)
    Image.fromarray(mosaic(0)).save(tmp_path / "b.png")
    with pytest.raises(InputError, match=r"b\.png has no regular grid on a map"):
        opened(tmp_path)
    (tmp_path / "b.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"b\.png: the file is empty"):
        opened(tmp_path)


@pytest.mark.parametrize("name", ["0.tif", "z.tif"])
@pytest.mark.parametrize("box", [Box.of((24, 36)), Box((2, 10), (14, 24))])
def test_other_values_for_the_same_ground_are_refused_wherever_they_come(tmp_path, name, box):
    quarter(tmp_path)
    cut(tmp_path / name, box)
    np.testing.assert_array_equal(read(tmp_path).values, SCENE)  # the same values hide nothing
    cut(tmp_path / name, box, SCENE + 1)
    with pytest.raises(InputError, match=r"other values for the same ground.*\{date\}/\*\.tif") as refusal:
        opened(tmp_path)
    assert name in str(refusal.value)


def test_files_of_one_extent_with_data_in_different_parts_join(tmp_path):
    is_west = np.arange(36) < 17
    write(tmp_path / "a.tif", SCENE * is_west)
    write(tmp_path / "b.tif", SCENE * ~is_west)
    np.testing.assert_array_equal(read(tmp_path, nodata=0).values, SCENE)


def test_a_cloud_in_one_file_is_filled_from_the_next(tmp_path):
    west = Box((0, 0), (24, 22))
    clouds = np.zeros((24, 36), np.uint8)
    clouds[5:9, 12:20] = 9
    cut(tmp_path / "in/a.tif", west, np.where(clouds, 9999, SCENE))
    cut(tmp_path / "in/b.tif", EAST)
    cut(tmp_path / "clouds/a.tif", west, clouds)
    cut(tmp_path / "clouds/b.tif", EAST, 0 * clouds)
    picture = read(tmp_path / "in", mask="{folder}/../clouds/{stem}.tif", mask_values=[9])
    np.testing.assert_array_equal(~picture.valid, (clouds > 0) & (np.arange(36) < 17))
    np.testing.assert_array_equal(picture.values[:, picture.valid], SCENE[:, picture.valid])


def test_one_mask_for_all_files_needs_its_place(tmp_path):
    for number, box in enumerate(Box.of((24, 36)).tiles((12, 18))):
        cut(tmp_path / f"in/{number}.tif", box)
    wanted = (SCENE[0] > SCENE[0].mean()).astype(np.uint8)
    np.testing.assert_array_equal(read(tmp_path / "in", mask=str(write(tmp_path / "m.tif", wanted))).valid, wanted)
    Image.fromarray(wanted).save(tmp_path / "m.png")
    with pytest.raises(InputError, match=r"m\.png serves several files of its mosaic, but has no georeference"):
        opened(tmp_path / "in", mask=str(tmp_path / "m.png"))


@pytest.mark.parametrize("field", ["scene", "product"])
def test_scenes_with_a_file_for_each_band_join(tmp_path, field):
    for number, band in enumerate(SCENE):
        quarter(tmp_path, band, f"{{}}_B{number}.tif")
    pattern = f"{{{field}}}_B{{channel}}.tif"
    picture = read(tmp_path, pattern=pattern, channels=["2", "0"])
    np.testing.assert_array_equal(picture.values, SCENE)
    assert picture.channels == (2, 0)
    (tmp_path / "c_B1.tif").unlink()
    with pytest.raises(InputError, match=r"c_B0\.tif: it has no file for the channel 1"):
        opened(tmp_path, pattern=pattern)


def test_coordinates_tell_mosaics_apart(tmp_path):
    for name in ["2020_n", "2020_s", "2021_n", "2021_s"]:
        (tmp_path / f"{name}.tif").touch()

    def groups(*inputs, **settings):
        return {file.id: [Path(each).stem for each in file.locations] for file in find(*inputs, **settings)}

    by_year = {"mosaic_2020": ["2020_n", "2020_s"], "mosaic_2021": ["2021_n", "2021_s"]}
    assert groups(tmp_path, pattern="{year}_*.tif") == groups(tmp_path, pattern="{year}_{tile}.tif") == by_year
    assert find(tmp_path, pattern="{year}_{tile}.tif")[0].coords == {"year": 2020, "tile": None}
    with pytest.raises(SettingsError, match=r"would join nothing.*side, year.*input\.mosaic_by"):
        find(tmp_path, pattern="{year}_{side}.tif")
    assert groups(tmp_path, pattern="{year}_{side}.tif", mosaic_by="Year") == by_year
    assert list(groups(tmp_path, pattern="{year}_{side}.tif", mosaic_by=[])) == ["mosaic"]
    with pytest.raises(SettingsError, match="Did you mean 'year'"):
        find(tmp_path, pattern="{year}_{side}.tif", mosaic_by="yaer")
    with pytest.raises(SettingsError, match=r"set input\.mosaic = true too"):
        modeseek.Config(input={"mosaic_by": ["year"]})

    rows = ["path,date,cloud", "2020_s.tif,1/2@t0,3", "2020_n.tif,1/2@t0,5", "2021_n.tif,../x,8"]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    expected = {"mosaic_..%2Fx": ["2021_n"], "mosaic_1%2F2%40t0": ["2020_n", "2020_s"]}
    assert groups(tmp_path / "list.csv") == expected


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="open files are counted in /proc")
def test_no_file_stays_open_and_a_window_opens_only_those_that_it_meets(tmp_path):
    with opened(quarter(tmp_path)) as file:
        held = [os.path.realpath(entry) for entry in Path("/proc/self/fd").iterdir()]
        assert not [path for path in held if path.startswith(str(tmp_path))]
        (tmp_path / "b.tif").unlink()
        np.testing.assert_array_equal(file.read("", np.s_[:, :9]).values, SCENE[:, :, :9])
        with pytest.raises(InputError, match=r"b\.tif: No such file"):
            file.read()


@pytest.mark.parametrize(
    ("start", "expected"), [((0, 30), True), ((5, 25), True), ((0, 31), False), ((1, 1), False), ((0, 29.5), False)]
)
def test_neighbours_touch_on_one_grid_and_show_different_ground(start, expected):
    transforms = [GRID, moved(*start)]
    assert has_neighbours(Footprint((20, 30), transform[:6], "EPSG:32633") for transform in transforms) == expected


def test_the_digest_of_a_store_without_mosaics_is_that_of_earlier_releases():
    digests = [Header.new(modeseek.Config(input={"mosaic": is_on}), {}).digest for is_on in (False, True)]
    assert digests[0] == "7494e0bd9426ddb1" != digests[1]


@pytest.mark.parametrize("tile_size", [4096, 20])
def test_a_cut_scene_gives_the_results_of_the_whole(run, client, tmp_path, tile_size):
    whole = modeseek.run(write(tmp_path / "whole.tif", SCENE), tmp_path / "whole.zarr", client=client)
    collection = run(quarter(tmp_path / "in"), input={"mosaic": True}, tile_size=tile_size)[1]
    assert list(collection) == ["mosaic"]
    assert_same_results(collection["mosaic"], modeseek.open(whole.store)["whole.tif"])


def test_a_mosaic_is_kept_moved_redone_and_shown(run, client, tmp_path, caplog):
    folder = quarter(tmp_path / "in")
    settings = {"levels": ["pre"], "input": {"mosaic": True}}
    run(folder, **settings)
    folder = folder.rename(tmp_path / "moved")
    summary, collection = run(folder, **settings)
    assert (summary.done, summary.skipped) == (0, 1)
    with collection["mosaic"].pixels() as (pixels, name):
        assert name == "source"
        np.testing.assert_array_equal(pixels(np.s_[:, :]), SCENE)

    collection.export(folder, "tiff", client=client)
    with rasterio.open(folder / "mosaic.pre.tif") as file:
        assert (file.transform, file.crs.to_epsg(), file.shape) == (GRID, 32633, (24, 36))
    assert is_export(str(folder / "mosaic_2020.scale_0.1.tif"))
    assert run(folder, **settings)[0].skipped == 1  # the export is no input

    write(folder / "e.tif", SCENE, (0, 36))
    assert run(folder, **settings)[1]["mosaic"].shape == (24, 72)
    write(folder / "e.tif", SCENE[::-1], (0, 36))
    assert run(folder, **settings)[0].done == 1
    (folder / "a.tif").unlink()
    labels = run(folder, **settings)[1]["mosaic"].level("pre")
    assert np.count_nonzero(labels == 0) == 9 * 13 == np.count_nonzero(labels[15:, 23:36] == 0)

    with pytest.raises(StoreError, match="give the earlier files too"):
        run(quarter(tmp_path / "other"), **settings)
    with pytest.raises(StoreError, match=r"input\.mosaic: True in the store, False now"):
        run(folder, levels=["pre"])
    caplog.set_level("WARNING", "modeseek")
    collection = run(folder, levels=["pre"], input={"mosaic": True, "pattern": "{place}/*.tif"})[1]
    assert list(collection) == ["mosaic", "mosaic_moved"]
    assert "has some of these files in mosaic already" in caplog.text


@pytest.mark.parametrize("joined_by", ["nothing", "pattern", "list"])
def test_the_viewers_command_finds_the_same_mosaics(run, tmp_path, joined_by):
    rows = ["file_one,file_two,year"]
    for year in (2020, 2021):
        for name, band in zip(["one", "two"], SCENE[:2], strict=True):
            cut(tmp_path / f"{year}/west_{name}.tif", WEST, band)
            cut(tmp_path / f"{year}/east_{name}.tif", EAST, band)
        rows += [f"{year}/{side}_one.tif,{year}/{side}_two.tif,{year}" for side in ("west", "east")]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    inputs, pattern = {
        "nothing": ("20*/*_one.tif", "{year}/*.tif"),
        "pattern": ("20*", "{year}/{scene}_{channel}.tif"),
        "list": ("list.csv", None),
    }[joined_by]
    collection = run(tmp_path / inputs, levels=["pre"], input={"mosaic": True, "pattern": pattern})[1]
    assert collection.metrics["year"].values.tolist() == [2020, 2021]
    saved = saving.save(collection, [], "instances", modeseek.Model.load("nuclei-fluorescent"), tmp_path)
    assert "input.mosaic=true" in saved.run
    assert find(saved.run[2], pattern=pattern) == find(tmp_path / inputs, pattern=pattern)


def write_layer(path, truth):
    features = [
        {"type": "Feature", "geometry": geometry, "properties": {"class": int(number)}}
        for geometry, number in rasterio.features.shapes(truth, truth > 0, transform=GRID)
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def pairs_of(inputs, truth):
    settings = InputSettings(mosaic=True)
    return pair_with_truths(input_files(inputs, str(truth), settings), str(truth), settings, in_this_process)


@pytest.mark.parametrize("given", ["in/survey.tif", "in/truth", "layer"])
def test_one_raster_or_layer_of_any_name_is_the_truth(tmp_path, given):
    image, truth = fields(0)
    quarter(tmp_path / "in", image)
    path = tmp_path / {"in/truth": "in/truth/survey.tif", "layer": "layer/survey.geojson"}.get(given, given)
    path.parent.mkdir(exist_ok=True)
    if given == "layer":
        write_layer(path, truth)
    else:
        cut(path, Box((5, 5), (40, 60)), truth)
    (pair,) = pairs_of(tmp_path / "in", tmp_path / given)
    assert (pair.id, pair.truth, len(pair.mosaic)) == ("mosaic", str(path), 4)


def test_a_truth_for_each_file_is_refused_with_the_remedy(tmp_path):
    image, truth = fields(0)
    with pytest.raises(InputError, match="merge them into one"):
        pairs_of(quarter(tmp_path / "in", image), quarter(tmp_path / "truth", truth))


def test_classes_are_learned_found_and_scored_across_the_seams(run, client, cli_on_cluster, tmp_path, caplog):
    image, truth = fields(0)
    folder = quarter(tmp_path / "in", image)
    pairs = pairs_of(folder, write(tmp_path / "truth/survey.tif", truth).parent)
    lesson = Lesson(Kind.CLASSES, "background", EFFORTS["classes"])
    model = learn_from(pairs, lesson, modeseek.Config(input={"mosaic": True}), in_this_process, Progress())
    model.save(tmp_path / "a.model")

    with caplog.at_level(logging.WARNING, "modeseek"):
        expected = run(write(tmp_path / "whole.tif", image), model=model)[1]["whole.tif"].level("classes")
        assert "--mosaic" not in caplog.text
        run(folder, model=model)
        assert caplog.text.count("--mosaic") == 1

    for tile_size in (4096, 40):
        store = tmp_path / f"{tile_size}.zarr"
        options = ["--mosaic", "--model", tmp_path / "a.model", "--set", f"tile_size={tile_size}"]
        done = cli_on_cluster("run", folder, "-o", store, *options)
        assert (done.returncode, "--mosaic" in done.stderr) == (0, False)
        np.testing.assert_array_equal(modeseek.open(store)["mosaic"].level("classes"), expected)

    write(folder / "survey.tif", truth)  # the mosaic's own files, beside it, are no truths
    scores = modeseek.evaluate(store, folder, zero="background", client=client)
    assert scores.levels["accuracy"].item() == pytest.approx(np.mean(expected == truth))
