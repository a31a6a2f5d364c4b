"""One image from several files, by a pattern or by a list; and what is not an input."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from rasterio import Affine

import modeseek
from helpers import mosaic, write_map
from modeseek import InputError, SettingsError
from modeseek.config import InputSettings
from modeseek.sources.discovery import find_images
from modeseek.sources.image_file import ImageFile, mask_location

STAINS = np.moveaxis(mosaic(0, (24, 36)), 2, 0)
PATTERN = "{plate}/{well}_s{site}_w{channel}.tif"
UNIQUE = ["0A1B2C3D-1111-2222-3333-44445555666" + digit for digit in "0123"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def find(*inputs, **settings):
    return find_images(inputs, InputSettings(**settings))


def read_only_image(*inputs, window=None, **settings):
    (found,) = find(*inputs, **settings).files
    with ImageFile(found.location, InputSettings(**settings), found.channel_files) as file:
        return file.read("", window)


def write_band(path, values, side, corner=(500_000, 4_000_000), **options):
    transform = Affine(side, 0, corner[0], 0, -side, corner[1])
    write_map(path, values, crs="EPSG:32633", transform=transform, **options)


@pytest.fixture
def plate(tmp_path):
    (tmp_path / "p1").mkdir()
    for well in ("A01", "B02"):
        for channel, stain in zip((1, 2, 10), STAINS, strict=True):
            tifffile.imwrite(tmp_path / f"p1/{well}_s1_w{channel}.tif", stain)
    return tmp_path / "p1"


def test_a_plate_is_joined_resumed_and_shown(run, plate):
    settings = {"levels": ["refined"], "input": {"pattern": PATTERN}, "tile_size": 16}
    collection = run(plate, **settings)[1]
    assert list(collection) == ["p1/A01_s1.tif", "p1/B02_s1.tif"]
    assert [collection.metrics[name].values.tolist() for name in ("plate", "well", "site")] == [
        ["p1"] * 2,
        ["A01", "B02"],
        [1, 1],
    ]
    result = collection["p1/A01_s1.tif"]
    assert result.attrs["channel_names"] == ["1", "2", "10"]
    whole = modeseek.segment(np.moveaxis(STAINS, 0, 2), {"levels": ["refined"], "values": {"kind": "measurement"}})
    np.testing.assert_array_equal(result.level("refined"), whole.level("refined"))
    with result.pixels() as (read, name):
        assert name == "source"
        np.testing.assert_array_equal(read(np.s_[:, :]), STAINS)

    tifffile.imwrite(plate / "B02_s1_w10.tif", STAINS[0])
    summary = run(plate, **settings)[0]
    assert (summary.done, summary.skipped) == (1, 1)
    (plate / "B02_s1_w1.tif").unlink()
    summary, collection = run(plate, **settings)
    assert "no file for the channel 1," in summary.failed["p1/B02_s1.tif"]
    assert list(collection) == ["p1/A01_s1.tif"]


def test_the_command_suggests_a_pattern(cli_on_cluster, plate, tmp_path):
    done = cli_on_cluster("run", plate, "-o", tmp_path / "out.zarr", "--set", "levels=pre", "--sample", 1)
    assert "--set 'input.pattern={name}_w{channel}.tif'" in done.stdout


@pytest.mark.parametrize(
    ("pattern", "names", "image_id", "coords"),
    [
        ("{well}_w{channel}.tif", ["my_A01_W1.TIF", "my_A01_w2.tif"], "my_A01.TIF", {"well": "my_A01"}),
        ("{channel}/{well}.tif", ["DAPI/A1.tif", "GFP/A1.tif"], "A1.tif", {"well": "A1"}),
        ("{well}\\{channel}.tif", ["A1/DAPI.tif", "A1/GFP.tif"], "A1.tif", {"well": "A1"}),
        ("{channel}_{row:1}{column}.png", ["a_B12.png", "b_B12.png"], "B12.png", {"row": "B", "column": 12}),
        ("{well}_w{channel:1}*.tif", [f"A1_w{c}{UNIQUE[c]}.tif" for c in (1, 2)], "A1.tif", {"well": "A1"}),
        ("{scene}_B{channel}_*.jp2", ["T1_B02_10m.jp2", "T1_B8A_20m.jp2"], "T1.jp2", {"scene": "T1"}),
        ("f{field}p{z}-ch{channel}.tif", ["f01p02-ch1.tif", "f01p02-ch2.tif"], "f01p02.tif", {"field": "01", "z": 2}),
        ("{level}_{channel}.tif", ["x_a.tif", "x_b.tif"], "x.tif", {"list_level": "x"}),
    ],
)
def test_names_as_instruments_write_them(tmp_path, pattern, names, image_id, coords):
    found = find(touch(tmp_path / "in", *names, "overview.bmp"), pattern=pattern)
    (image,) = found.files
    assert (image.id, image.coords) == (f"in/{image_id}", coords)
    assert image.locations == [str(tmp_path / "in" / name) for name in names]
    assert found.passed_over == {"unlike input.pattern": 1}


def test_a_pattern_with_no_channel_gives_coordinates(tmp_path):
    files = find(touch(tmp_path / "in", "A1_5.png", "A2_0.5.png"), pattern="{well}_{dose}.png").files
    assert [(file.id, file.coords["dose"]) for file in files] == [("in/A1_5.png", 5), ("in/A2_0.5.png", 0.5)]


@pytest.mark.parametrize(
    ("pattern", "error", "message"),
    [
        ("{well}_x{channel}.tif", InputError, "No path ends like"),
        ("*_w{channel}.tif", InputError, "both be the channel 1"),
        ("{well_w{channel}.tif", SettingsError, "braces"),
        ("{row}{column}.tif", SettingsError, "width"),
    ],
)
def test_a_pattern_that_does_not_fit(plate, pattern, error, message):
    with pytest.raises(error, match=message):
        find_images([plate], modeseek.Config(input={"pattern": pattern}).input)


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        ([f"{well}_s1_w{c}.TIF" for well in "AB" for c in (1, 2)], "{name}_w{channel}.TIF"),
        ([f"A_w{c}{UNIQUE[c]}.tif" for c in (1, 2, 3)], "{name}_w{channel:1}*.tif"),
        ([f"r{r}c01f01p01-ch{c}sk1fk1fl1.tiff" for r in (1, 2) for c in (1, 2)], "{name}-ch{channel}sk1fk1fl1.tiff"),
        ([f"LC08_SR_B{band}.TIF" for band in (2, 3, 10)], "{name}_B{channel}.TIF"),
        ([*(f"LC08_SR_B{band}.TIF" for band in range(1, 8)), "LC08_ST_B10.TIF"], "{name}_SR_B{channel}.TIF"),
        (["T_B02_10m.jp2", "T_B03_10m.jp2", "T_B11_20m.jp2"], "{name}_B{channel:2}*.jp2"),
        ([f"{well} {stain}.png" for well in "AB" for stain in ("DAPI", "GFP")], "{name} {channel}.png"),
        ([f"plate_{row}0{column}.tif" for row in "ABC" for column in (1, 2)], None),
        ([f"plate_B0{column}.tif" for column in (1, 2)] + ["cat.png", "dog.png"], None),
        (["img_1.png", "img_2.png"], None),
        (["a_red.png", "a_car.png", "a_dog.png", "a_cat.png", "a_cow.png"], None),
    ],
)
def test_a_pattern_is_suggested_only_where_it_is_plain(tmp_path, names, pattern):
    assert find(touch(tmp_path, *names)).suggested_pattern == pattern


def test_coarser_bands_and_masks_are_brought_to_the_finest(tmp_path):
    clouds = np.where(STAINS[2, ::6, ::6] > 99, 9, 0).astype(np.uint8)
    write_band(tmp_path / "T_B01.tif", STAINS[0, ::2, ::2] * np.uint16(9), 20)
    write_band(tmp_path / "T_B02.tif", STAINS[1], 10)
    write_band(tmp_path / "T_SCL.tif", np.pad(clouds, 1), 60, corner=(499_940, 4_000_060))
    settings = {"pattern": "{scene}_{channel}.tif", "mask": "{folder}/{scene}_SCL.tif", "mask_values": [3, 9]}
    picture = read_only_image(tmp_path, **settings)
    np.testing.assert_array_equal(picture.values, [np.kron(STAINS[0, ::2, ::2], np.full((2, 2), 9)), STAINS[1]])
    np.testing.assert_array_equal(picture.valid, np.kron(clouds, np.ones((6, 6))) == 0)
    assert picture.facts.pixel_size == [10, 10]
    window = np.s_[3:17, 5:30]
    part = read_only_image(tmp_path, window=window, **settings)
    np.testing.assert_array_equal(part.values, picture.values[:, *window])
    np.testing.assert_array_equal(part.valid, picture.valid[window])


def test_a_band_of_another_place_or_shape_fails(tmp_path):
    write_band(tmp_path / "T_B1.tif", STAINS[0], 10)
    write_band(tmp_path / "T_B2.tif", STAINS[1], 10, corner=(500_100, 4_000_000))
    with pytest.raises(InputError, match="channel 2 does not cover"):
        read_only_image(tmp_path, pattern="{scene}_B{channel}.tif")
    tifffile.imwrite(tmp_path / "T_B2.tif", STAINS[1, :20])
    with pytest.raises(InputError, match="channel 2 has 20 x 36"):
        read_only_image(tmp_path, pattern="{scene}_B{channel}.tif")


def test_only_the_segmented_bands_decide_what_is_no_data(tmp_path):
    write_band(tmp_path / "T_a.tif", STAINS[0], 10)
    write_band(tmp_path / "T_b.tif", STAINS[1] * (STAINS[2] > 99), 10, nodata=0)
    np.testing.assert_array_equal(read_only_image(tmp_path, pattern="T_{channel}.tif").valid, STAINS[2] > 99)
    assert read_only_image(tmp_path, pattern="T_{channel}.tif", channels=["a"]).valid.all()


def test_the_classes_of_a_mask_are_its_numbers_and_not_their_colours(tmp_path):
    classes = Image.fromarray(STAINS[1] % 4).convert("P")
    classes.putpalette([200, 0, 0] * 4)
    classes.save(tmp_path / "classes.png")
    tifffile.imwrite(tmp_path / "a.tif", STAINS[0])
    picture = read_only_image(tmp_path, mask=str(tmp_path / "classes.png"), mask_values=[2])
    np.testing.assert_array_equal(picture.valid, STAINS[1] % 4 != 2)
    with pytest.raises(SettingsError, match="input.mask too"):
        modeseek.Config(input={"mask_values": 2})


@pytest.mark.parametrize(
    "text",
    [
        "FileName_DNA,PathName_DNA,FileName_GFP,PathName_GFP,well\nA01_s1_w1.tif,{0},A01_s1_w2.tif,{0}/,A",
        "Image_PathName_DNA;Image_FileName_DNA;Image_PathName_GFP;Image_FileName_GFP;well\np1;A01_s1_w1.tif;p1;A01_s1_w2.tif;A",
        "URL_DNA,URL_GFP,well\nfile:{0}/A01_s1_w1.tif,file://{0}/A01_s1_w2.tif,A",
        "URL_DNA,FileName_DNA,PathName_DNA,FileName_GFP,PathName_GFP,FileName_IllumDNA,PathName_IllumDNA,well\n"
        "file:{0}/A01_s1_w1.tif,A01_s1_w1.tif,{0},A01_s1_w2.tif,{0},B02_s1_w1.tif,{0},A",
        "Plate 1\n\nwell,DNA,GFP\nA,p1/A01_s1_w1.tif,p1\\A01_s1_w2.tif\n",
        "FileName_DNA,FileName_GFP,ObjectsFileName_Nuclei,FileName_GT,well\n"
        "p1/A01_s1_w1.tif,p1/A01_s1_w2.tif,p1/B02_s1_w1.tif,p1/B02_s1_w2.tif,A",
        "folder,DNA file,GFP file,well\np1,A01_s1_w1.tif,A01_s1_w2.tif,A",
    ],
)
def test_a_list_with_a_column_for_each_channel(plate, tmp_path, text):
    (tmp_path / "list.csv").write_text(text.format(plate))
    picture = read_only_image(tmp_path / "list.csv")
    np.testing.assert_array_equal(picture.values, STAINS[:2])
    assert picture.facts.channel_names == ["DNA", "GFP"]
    assert find(tmp_path / "list.csv").files[0].coords["well"] == "A"


@pytest.mark.parametrize("row", ["p1/B02_s1_w1.tif,", "p1/B02_s1_w1.tif,p1/gone.tif"])
def test_a_row_that_lacks_a_channel_fails_alone(run, plate, tmp_path, row):
    (tmp_path / "list.csv").write_text(f"DNA,GFP\n{row}\np1/A01_s1_w1.tif,p1/A01_s1_w2.tif\n")
    summary = run(tmp_path / "list.csv", levels=["pre"])[0]
    assert summary.done == 1 and "channel GFP" in summary.failed["p1/B02_s1_w1.tif"]


@pytest.mark.parametrize(
    ("text", "coords"),
    [
        ("Path,FileName\n{0},A01_s1_w1.tif", None),
        ("folder,file\np1,p1/A01_s1_w1.tif", {"folder": "p1"}),
        ("path,mask\np1/A01_s1_w1.tif,p1/A01_s1_w2.tif", {"mask": "p1/A01_s1_w2.tif"}),
        ("file://localhost{0}/A01%5Fs1_w1.tif", {}),
        ("path,n\np1/A01_s1_w1.tif,2\nTOTAL:,2\nMean,2", {"n": 2}),
        ("drug,path,n\nx,p1/A01_s1_w1.tif,2\nx Total,,2\nGrand total,,2", {"drug": "x", "n": 2}),
        (",path,drug,\n0,p1/A01_s1_w1.tif,x,blurred", {"drug": "x"}),
        ("path\tdrug\np1/A01_s1_w1.tif\tx\tblurred", {"drug": "x"}),
        ("path;a;b;c;d\np1/A01_s1_w1.tif;0,25;1.200;1.200,5;0.5", {"a": 0.25, "b": 1200, "c": 1200.5, "d": 0.5}),
        ('path,a,b,c\np1/A01_s1_w1.tif,"0,25",1.200,0.5', {"a": "0,25", "b": "1.200", "c": 0.5}),
        ("FileName_DNA,FileName_GFP\np1/A01_s1_w1.tif,p1/A01_s1_w1.tif", {}),
        ("path,dose\n,mM\np1/A01_s1_w1.tif,2", {"dose": 2}),
        ("Plate 1\n,dose\np1/A01_s1_w1.tif,2", {"dose": 2}),
        ("raw,cropped\ngone.tif,p1/A01_s1_w1.tif", {"raw": "gone.tif"}),
        ("path;a;b\np1/A01_s1_w1.tif;0.25;1.200", {"a": 0.25, "b": 1.2}),
    ],
)
def test_a_list_of_one_file_as_people_keep_it(plate, tmp_path, text, coords):
    (tmp_path / "list.csv").write_text(text.format(plate))
    (file,) = find(tmp_path / "list.csv").files
    assert file.locations == [str(plate / "A01_s1_w1.tif")]
    assert coords is None or file.coords == coords


def test_thumbnails_are_no_inputs_but_thumbs_are(tmp_path):
    images = ["a_w1.tif", f"b_w1{UNIQUE[0]}.tif", "left_index.png", "left_thumb.png"]
    thumbnails = ["a_w1_Thumb.TIF", f"b_w1_thumb{UNIQUE[1]}.tif", "thumbnails/a_w1.jpg", "thumb_left_index.png"]
    found = find(touch(tmp_path / "in", *images, *thumbnails))
    assert [file.id for file in found.files] == [f"in/{name}" for name in images]
    assert found.passed_over == {"thumbnails": 4}


def test_our_exports_are_no_inputs_unless_there_is_nothing_else(run, images):
    collection = run(images, levels=["refined", "scale_0.2"])[1]
    collection.export(images, "tiff", ["refined", "scale_0.2"])
    collection.export(images / "for napari", "ome-zarr")
    touch(images, "scan.tif.old.tif")
    found = find(images)
    assert [file.id for file in found.files] == [*collection, "in/scan.tif.old.tif"]
    assert found.passed_over == {"exports of modeseek": 9}
    assert len(find(images / "for napari").files) == 3


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        ("*_old.TIF", ["a.tif", "old/b.tif", "old/deep/c.tif"]),
        ("old", ["a.tif", "a_old.tif"]),
        ("old/*", ["a.tif", "a_old.tif"]),
        ("**/deep/**", ["a.tif", "a_old.tif", "old/b.tif"]),
        (["a*", "old\\b.tif"], ["old/deep/c.tif"]),
    ],
)
@pytest.mark.parametrize("argument", ["", "**/*.tif"])
def test_exclude(tmp_path, exclude, left, argument):
    folder = touch(tmp_path / "archive/old/in", "a.tif", "a_old.tif", "old/b.tif", "old/deep/c.tif")
    assert [file.id for file in find(folder / argument, exclude=exclude).files] == [f"in/{name}" for name in left]


@pytest.mark.parametrize(
    ("heading", "second", "channels"),
    [
        ("FileName_DNA,FileName_CellMask", "p1/A01_s1_w2.tif", ["DNA", "CellMask"]),
        ("DAPI,GFP", "p1/gone.tif", ["DAPI", "GFP"]),
        ("ch1,ch2", "p1/gone.tif", ["ch1", "ch2"]),
    ],
)
def test_no_channel_of_a_list_is_dropped(plate, tmp_path, heading, second, channels):
    (tmp_path / "list.csv").write_text(f"{heading}\np1/A01_s1_w1.tif,{second}")
    assert list(find(tmp_path / "list.csv").files[0].channel_files) == channels


def test_z_and_t_choose_among_the_numbers_in_names(tmp_path):
    touch(tmp_path / "in", *(f"t{t}p0{z}-ch{c}.tif" for t in (1, 2) for z in (1, 2) for c in (1, 2)))
    found = find(tmp_path / "in", pattern="t{t}p{z}-ch{channel}.tif", z=[2], t=[1])
    assert [file.id for file in found.files] == ["in/t1p02.tif"]
    assert found.passed_over == {"of another z or t": 3}


@pytest.mark.parametrize("root", ["/", "s3://"])
def test_a_mask_in_a_folder_beside_that_of_the_image(root):
    settings = InputSettings(pattern="*/{scene}_B{channel}_*.jp2", mask="{folder}/../R20m/{scene}_SCL_20m.jp2")
    assert mask_location(f"{root}s2/R10m/T_B02_10m.jp2", settings) == f"{root}s2/R20m/T_SCL_20m.jp2"


def test_the_export_of_envi_data_is_no_input(tmp_path):
    found = find(touch(tmp_path / "in", "a.dat", "a.hdr", "out/in/a.dat.refined.tif"))
    assert [file.id for file in found.files] == ["in/a.dat"]


def test_a_channel_that_only_late_rows_have_is_a_channel(plate, tmp_path):
    rows = ["DNA,GFP", *["p1/A01_s1_w1.tif,"] * 40, "p1/B02_s1_w1.tif,p1/B02_s1_w2.tif"]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    assert [len(file.locations) for file in find(tmp_path / "list.csv").files] == [1, 2]


def test_masks_are_no_inputs_if_their_images_are(tmp_path):
    images = ["0_img.png", "a.ome.tif", "b.tif", "face_mask.png", "images/c.tif"]
    masks = ["0_masks.png", "a_cp_masks.png", "a_flows.tif", "b.tif_Labels.TIF", "labels/b.png", "masks/c.png"]
    masks.append("a@z1_mask.png")
    found = find(touch(tmp_path / "in", *images, *masks))
    assert [file.id for file in found.files] == [f"in/{name}" for name in images]
    assert found.passed_over == {"masks": 7}
    (tmp_path / "list.txt").write_text("in/a.ome.tif\nin/a_cp_masks.png")
    assert len(find(tmp_path / "list.txt").files) == 2
