"""Each trap of the manifest, on a file that the test makes, and then the manifest itself."""

import csv
import io
import logging
import struct
import zlib
from itertools import product

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image, ImageOps

from helpers import mosaic
from modeseek import InputError
from modeseek.config import InputSettings
from modeseek.core.description import Facts
from modeseek.sources.image_file import ImageFile

RGB = mosaic(0, (40, 50))
GREY = RGB[..., 0]
STACK = np.arange(2 * 3 * 4 * 20 * 30, dtype=np.uint16).reshape(2, 3, 4, 20, 30)


def read(path, **settings):
    with ImageFile(str(path), InputSettings(**settings)) as file:
        return {suffix: file.read(suffix) for suffix in file.planes}


def assert_reads(path, expected, is_rgb, **settings):
    picture = read(path, **settings)[""]
    np.testing.assert_array_equal(picture.values, np.moveaxis(np.atleast_3d(expected), 2, 0), strict=True)
    assert picture.is_rgb == is_rgb
    return picture


@pytest.fixture
def tif(tmp_path):
    def write(data, name="a.tif", **options):
        tifffile.imwrite(tmp_path / name, data, **options)
        return tmp_path / name

    return write


def test_every_row_of_the_manifest(data):
    for row in csv.DictReader((data / "manifest.csv").open()):
        pictures = list(read(data / row["file"]).values())
        assert len(pictures) == int(row["n_images"]), row
        for key, actual in [
            ("channels", [p.values.shape[0] for p in pictures]),
            ("height", [p.values.shape[1] for p in pictures]),
            ("width", [p.values.shape[2] for p in pictures]),
            ("dtype", [p.values.dtype for p in pictures]),
        ]:
            assert list(map(str, actual)) == (row[key].split(";") * len(pictures))[: len(pictures)], row
        assert sum((~p.valid).sum() for p in pictures) == int(row["nodata_pixels"] or 0), row
        if row["valid_min"]:
            values = np.concatenate(
                [p.values[:, p.valid].ravel() for p in pictures if p.values.dtype == pictures[0].values.dtype]
            )
            values = values[values != 0] if row["nodata"] == "0" else values
            assert (values.min(), values.max()) == pytest.approx((float(row["valid_min"]), float(row["valid_max"]))), (
                row
            )
        if row["right_call"].startswith("Image"):
            with (data / row["file"]).open("rb") as file:
                expected = ImageOps.exif_transpose(Image.open(file)).convert("RGB" if row["channels"] == "3" else "L")
            np.testing.assert_allclose(
                np.moveaxis(pictures[0].values, 0, 2), np.atleast_3d(expected).astype(int), atol=1, err_msg=row["file"]
            )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bigtiff": True, "byteorder": ">"},
        {"tile": (16, 32), "compression": "lzw"},
        {"rowsperstrip": 7, "compression": "zlib"},
    ],
)
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_layouts_orientations_and_windows(tif, options, planar, orientation):
    stored = np.moveaxis(RGB, 2, 0) if planar else RGB
    path = tif(
        stored * np.uint16(200),
        photometric="rgb",
        planarconfig=1 + planar,
        extratags=[(274, 3, 1, orientation)],
        **options,
    )
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    whole = assert_reads(path, np.asarray(ImageOps.exif_transpose(image)) * np.uint16(200), True)
    with ImageFile(str(path), InputSettings()) as file:
        for window in [(slice(5, 37), slice(17, 23)), (slice(30, 99), slice(0, 35))]:
            np.testing.assert_array_equal(file.read("", window).values, whole.values[:, *window])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_exif_orientation(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(RGB).save(tmp_path / name, exif=exif)
    assert_reads(tmp_path / name, np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / name))), True)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.bmp"])
def test_palettes_and_single_bits(tmp_path, name):
    path, indexed = tmp_path / name, Image.fromarray(RGB).quantize(16)
    indexed.save(path)
    assert_reads(path, np.asarray(indexed.convert("RGB")), True)
    indexed.putpalette([255 - 9 * i for i in range(16) for _ in range(3)])
    indexed.save(path)
    assert_reads(path, np.asarray(indexed.convert("L")), False)
    Image.fromarray(GREY > 99).save(path)
    assert_reads(path, (GREY > 99) * np.uint8(255), False)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.tif"), ("CMYK", "a.jpg"), ("LAB", "a.tif"), ("YCbCr", "a.tif")])
def test_other_colour_models_become_rgb(tmp_path, mode, name):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name, **{"quality": 100} if name == "a.jpg" else {})
    picture = read(tmp_path / name)[""]
    assert picture.is_rgb and np.abs(np.moveaxis(picture.values, 0, 2) - RGB.astype(int)).mean() < 2


def test_tiff_meanings(tif):
    assert_reads(tif(GREY, photometric="miniswhite"), 255 - GREY, False)
    assert_reads(tif(GREY > 99, photometric="miniswhite"), (GREY <= 99) * np.uint8(255), False)
    assert_reads(
        tif(GREY, imagej=True, colormap=np.random.default_rng(0).integers(0, 65535, (3, 256), np.uint16)), GREY, False
    )
    assert_reads(tif(GREY.astype(np.float16)), GREY.astype(np.float32), False)
    assert_reads(tif(mosaic(0, n_channels=6)), mosaic(0, n_channels=6), False)  # written as a page a row
    jpeg = read(tif(RGB, compression="jpeg", subsampling=(1, 1)))[""]
    assert np.abs(np.moveaxis(jpeg.values, 0, 2) - RGB.astype(int)).mean() < 6


@pytest.mark.parametrize(
    ("encode", "n_samples"),
    [*product([imagecodecs.png_encode], [1, 2, 3, 4]), *product([imagecodecs.jpeg2k_encode], [1, 3, 4])],
)
@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
def test_depth_and_alpha_whatever_the_name(tmp_path, encode, n_samples, gain):
    values = mosaic(1, n_channels=n_samples) * gain
    values[:2, :, -1] = 0
    values[5:, :, -1] = 255 * gain
    (tmp_path / "a.jpg").write_bytes(encode(values.squeeze()))
    picture = assert_reads(tmp_path / "a.jpg", values[..., : 3 if n_samples > 2 else 1], n_samples > 2)
    assert (~picture.valid).sum() == (0 if n_samples % 2 else 60)


def test_a_transparent_colour_is_no_data(tmp_path):
    for image, transparency in [(GREY, int(GREY[0, 0])), (GREY * np.uint16(257), 257 * int(GREY[0, 0]))]:
        Image.fromarray(image).save(tmp_path / "a.png", transparency=transparency)
        np.testing.assert_array_equal(assert_reads(tmp_path / "a.png", image, False).valid, GREY[0, 0] != GREY)


def test_tiff_alpha_can_be_a_band(tif):
    values = np.dstack([RGB, np.uint8(255) * (GREY > 99)])
    np.testing.assert_array_equal(assert_reads(tif(values), RGB, True).valid, GREY > 99)
    assert assert_reads(tif(values), values, False, alpha=False).valid.all()


@pytest.mark.parametrize(
    ("dtype", "text", "one_band_is_enough"),
    [("u1", "0", False), ("i2", "-9999", True), ("f4", "-3.39999999999999996e+38", True)],
)
def test_gdal_no_data(tif, dtype, text, one_band_is_enough):
    values = RGB.astype(dtype)
    values[0, 0] = values[1, 1, 0] = float(text)
    valid = read(tif(values, photometric="rgb", extratags=[(42113, "s", 0, text)]))[""].valid
    assert np.argwhere(~valid).tolist() == [[0, 0], [1, 1]][: 1 + one_band_is_enough]


def test_overviews_and_masks_are_not_images_but_smaller_pages_are(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(RGB, metadata=None)
        tiff.write(GREY > 99, subfiletype=4, photometric="mask", metadata=None)
        tiff.write(RGB[::2, ::2], subfiletype=1, metadata=None)
        tiff.write(GREY[::2, ::2], metadata=None)
    pictures = read(tmp_path / "a.tif")
    assert {suffix: p.values.shape for suffix, p in pictures.items()} == {"@p0": (3, 40, 50), "@p1": (1, 20, 25)}
    np.testing.assert_array_equal(pictures["@p0"].valid, GREY > 99)


def test_a_slide_is_its_baseline_at_the_chosen_level(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.svs") as tiff:
        for image, tile in [(RGB, (16, 16)), (RGB[::4, ::4], None), (RGB[::2, ::2], (16, 16))]:
            tiff.write(image, tile=tile, description="Aperio Image Library v1\n|MPP = 0.25", metadata=None)
    assert assert_reads(tmp_path / "a.svs", RGB, True).facts == Facts(pixel_size=[0.25, 0.25], unit="µm")
    assert assert_reads(tmp_path / "a.svs", RGB[::2, ::2], True, pyramid_level=1).facts.pixel_size == [0.5, 0.5]
    with pytest.raises(InputError, match="levels 0 to 1"):
        read(tmp_path / "a.svs", pyramid_level=2)


@pytest.mark.parametrize("options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}, {}])
def test_stacks_have_a_plane_for_each_time_and_slice(tif, options):
    path = tif(STACK, metadata={"axes": "TZCYX"}, photometric="minisblack", **options)
    pictures = read(path)
    assert list(pictures) == [f"@t{t}z{z}" for t in range(2) for z in range(3)]
    np.testing.assert_array_equal([picture.values for picture in pictures.values()], STACK.reshape(6, 4, 20, 30))
    assert list(read(path, t=[1], z=[0, 2])) == ["@t1z0", "@t1z2"]
    with pytest.raises(InputError, match="no plane"):
        read(path, z=[7])


def test_three_slices_are_not_a_colour_image_and_axes_can_be_overridden(tif):
    path = tif(STACK[0, :, 0], photometric="minisblack", metadata=None)
    assert list(read(path)) == ["@p0", "@p1", "@p2"]
    path = tif(STACK[0, :, 0], imagej=True, metadata={"axes": "ZYX"})
    assert list(read(path)) == ["@z0", "@z1", "@z2"]
    assert_reads(path, np.moveaxis(STACK[0, :, 0], 0, 2), False, axes="CYX")
    with pytest.raises(InputError, match="one letter for each axis"):
        read(path, axes="tzyx")


def test_ome_names_and_pixel_size(tif):
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "Channel": {"Name": ["DAPI", "GFP"]}}
    picture = read(tif(STACK[0, 0, :2], "a.ome.tif", metadata=metadata), channels=["gfp"])[""]
    assert picture.facts == Facts(pixel_size=[0.25, 0.5], unit="µm", channel_names=["DAPI", "GFP"])
    assert picture.channels == (1,)


def test_a_users_mask(tif, tmp_path):
    Image.fromarray(GREY > 99).save(tmp_path / "a_mask.png")
    np.testing.assert_array_equal(read(tif(RGB), mask="{folder}/{stem}_mask.png")[""].valid, GREY > 99)
    with pytest.raises(InputError, match="40 x 9 pixels"):
        read(tif(RGB[:, :9]), mask=str(tmp_path / "a_mask.png"))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_plain_zarr(tmp_path, zarr_format):
    def saved(values, name):
        zarr.create_array(tmp_path / name, data=values, zarr_format=zarr_format)
        return tmp_path / name

    assert_reads(saved(GREY, "a"), GREY, False)
    assert_reads(saved(RGB, "b"), RGB, True)
    with pytest.raises(InputError, match="input.axes"):
        read(saved(STACK[0, 0], "c"))
    assert len(read(tmp_path / "c", axes="zyx")) == 4


@pytest.mark.parametrize(("dim", "suffix"), [("time", "@t1"), ("Z", "@z1"), ("depth", "@p1"), ("run", "@p1")])
def test_the_names_of_zarr_axes_give_the_ids(tmp_path, dim, suffix):
    zarr.create_array(tmp_path / "a", data=STACK[:, 0], dimension_names=[dim, "band", "lat", "lon"])
    np.testing.assert_array_equal(read(tmp_path / "a")[suffix].values, STACK[1, 0])


def encoded(format, **options):
    buffer = io.BytesIO()
    Image.fromarray(mosaic(0, (90, 90))).save(buffer, format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("format", ["TIFF", "PNG", "JPEG", "JPEG2000", "WEBP", "BMP", "GIF", "AVIF", "PPM"])
@pytest.mark.parametrize("share", [0, 0.002, 0.6])
def test_a_file_cut_short_is_refused(tmp_path, format, share):
    whole = encoded(format)
    (tmp_path / "a.tif").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match="a.tif: "):
        read(tmp_path / "a.tif")


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {"metadata": None}, {"compression": "zlib"}])
@pytest.mark.parametrize("is_silenced", [False, True])
def test_a_stack_cut_short_is_not_a_shorter_stack(tif, options, is_silenced, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", is_silenced)
    path = tif(STACK.reshape(-1, 20, 30), **options)
    whole = path.read_bytes()
    for size in [*range(8, len(whole) - 100, len(whole) // 40), len(whole) - 100]:
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            read(path)


def test_an_imagej_stack_with_one_directory_is_not_cut_to_one_plane(tif):
    path = tif(STACK.reshape(-1, 20, 30), imagej=True, truncate=True)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="lacks planes that its ImageJ header lists"):
        read(path)


def test_dicom_with_no_image_of_its_own_is_read_if_it_is_a_tiff_too(tmp_path):
    path = tmp_path / "a.dcm"
    path.write_bytes(struct.pack("<4sI", b"II*\0", 500_000).ljust(128, b"\0") + b"DICM" + bytes(99))
    with pytest.raises(InputError, match="DICOM"):
        read(path)
    plane = STACK[0, 0, 0]
    tags = {256: 30, 257: 20, 258: 8 * plane.itemsize, 262: 1, 273: 132, 279: plane.nbytes}
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", code, 4, 1, tags[code]) for code in tags)
    path.write_bytes(b"II*\0\x08\0\0\0" + directory.ljust(120, b"\0") + b"DICM" + plane.tobytes())
    np.testing.assert_array_equal(read(path)[""].values[0], plane)


def test_a_huge_header_is_refused_before_decoding(tmp_path):
    png = bytearray(encoded("PNG"))
    png[16:24] = struct.pack(">II", 2_000_000, 2_000_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(InputError, match="past the limit"):
        ImageFile(str(tmp_path / "a.png"), InputSettings())


@pytest.mark.parametrize(
    ("name", "shape"),
    [("hopper.gif", (3, 128, 128)), ("hopper.avif", (3, 128, 128)), ("16_bit_binary.pgm", (1, 100, 20))],
)
def test_the_pictures_of_the_second_manifest(data, name, shape):
    expected = Image.open(data / "formats" / name)
    expected = np.atleast_3d(expected.convert("RGB") if shape[0] == 3 else expected)
    values = read(data / "formats" / name)[""].values
    assert values.shape == shape
    np.testing.assert_array_equal(values, np.moveaxis(expected, 2, 0))


def test_the_frames_of_a_gif_may_differ_in_their_palettes(tmp_path):
    frames = [Image.fromarray(GREY).convert("P"), Image.fromarray(RGB).quantize(16)]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:])
    for picture, frame in zip(read(tmp_path / "a.gif").values(), frames, strict=True):
        np.testing.assert_array_equal(np.moveaxis(picture.values, 0, 2), frame.convert("RGB"))


def test_a_transparent_entry_of_a_palette_is_no_data(tmp_path):
    indexed = Image.fromarray(RGB).quantize(16)
    for name in ("a.png", "a.gif"):
        indexed.save(tmp_path / name, transparency=3)
        picture = assert_reads(tmp_path / name, np.asarray(indexed.convert("RGB")), True)
        np.testing.assert_array_equal(picture.valid, np.asarray(indexed) != 3)


@pytest.mark.parametrize("white", [15, 255, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_pnm_keeps_its_numbers(tmp_path, magic, white):
    is_rgb = magic in ("P3", "P6")
    values = ((RGB if is_rgb else GREY).astype(int) * white // 255).astype(np.uint8 if white < 256 else np.uint16)
    as_text = " ".join(map(str, values.ravel())).encode()
    body = as_text if magic in ("P2", "P3") else values.astype(values.dtype.newbyteorder(">")).tobytes()
    (tmp_path / "a.pnm").write_bytes(f"{magic}\n# a comment\n50 40\n{white}\n".encode() + body)
    assert_reads(tmp_path / "a.pnm", values, is_rgb)


@pytest.mark.parametrize("bits", [10, 12])
def test_avif_keeps_its_depth(tmp_path, bits):
    values = RGB.astype(np.uint16) << (bits - 8)
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(values, level=100, bitspersample=bits, speed=10))
    assert assert_reads(tmp_path / "a.avif", values, True).full_scale == 2**bits - 1


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>Not found", "web page"),
        (b"NRRD0004", "NRRD"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"RIFF\0\0\0\0AVI LIST", "video"),
        (b"Some other format", "not of a format"),
    ],
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(tmp_path, content, kind):
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(InputError, match=kind) as refusal:
        read(tmp_path / "a.tif")
    assert "damaged" not in str(refusal.value).removeprefix(str(tmp_path))


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 2), "metadata": {"axes": "ZYX", "unit": "um", "spacing": 1.5}},
        {
            "imagej": True,
            "resolution": (2, 2),
            "metadata": {"axes": "ZYX", "unit": "um", "spacing": 1500, "zunit": "nm"},
        },
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 1.5}},
    ],
)
def test_the_step_between_slices(tif, options):
    facts = read(tif(STACK[0, 0, :2], **options))["@z1"].facts
    assert (facts.z_step, facts.unit) == (1.5, "µm")
