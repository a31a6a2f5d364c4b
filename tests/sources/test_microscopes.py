"""CZI, ND2 and LIF: files that the tests make, and one real file of each."""

import csv
import io
import struct
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from modeseek import InputError
from modeseek.config import InputSettings
from modeseek.sources import image_file
from modeseek.sources.formats import microscopes
from modeseek.sources.image_file import ImageFile

ND2_MAGIC = b"\xda\xce\xbe\x0a"


def numbered(*shape, dtype="uint16"):
    return np.random.default_rng(0).integers(1, 250, shape).astype(dtype)


def opened(path, **settings):
    return ImageFile(str(path), InputSettings(**settings))


def write_czi(path, tiles, **header):
    """Each tile is its pixels and the arguments that place it."""
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(path)) as out:
        for pixels, place in tiles:
            out.write(np.atleast_3d(pixels), **place)
        out.write_metadata(**header)
    return path


def test_czi_has_scenes_times_slices_and_channels(tmp_path):
    data = numbered(2, 2, 3, 2, 20, 30)
    tiles = [
        (data[s, t, z, c], {"scene": s, "plane": {"T": t, "Z": z, "C": c}, "location": (100 * s - 7, 5)})
        for s, t, z, c in np.ndindex(data.shape[:4])
    ]
    path = write_czi(tmp_path / "a.czi", tiles, channel_names={0: "DAPI", 1: "GFP"}, scale_x=2e-7, scale_y=3e-7)
    with opened(path) as file:
        assert len(file.planes) == 12
        picture = file.read("@p1t0z2")
        np.testing.assert_array_equal(picture.values, data[1, 0, 2], strict=True)
        window = file.read("@p0t1z1", (slice(3, 9), slice(11, 30)))
        np.testing.assert_array_equal(window.values, data[0, 1, 1, :, 3:9, 11:])
    assert picture.facts.as_dict() == {"channel_names": ["DAPI", "GFP"], "pixel_size": [0.3, 0.2], "unit": "µm"}


def test_czi_scenes_may_differ_in_their_slices(tmp_path):
    places = [(0, 0), (1, 0), (1, 1)]
    tiles = [(numbered(8, 9), {"scene": scene, "plane": {"Z": z}}) for scene, z in places]
    with opened(write_czi(tmp_path / "a.czi", tiles)) as file:
        assert list(file.planes) == ["@p0", "@p1z0", "@p1z1"]


def test_czi_colour_is_bgr(tmp_path):
    rgb = numbered(20, 30, 3, dtype="uint8")
    with opened(write_czi(tmp_path / "a.czi", [(rgb[..., ::-1], {})])) as file:
        picture = file.read()
    assert picture.is_rgb
    np.testing.assert_array_equal(picture.values, rgb.transpose(2, 0, 1))


def test_czi_mosaic_is_one_image_whose_gaps_are_no_data(tmp_path):
    tile = numbered(10, 12)
    path = write_czi(tmp_path / "a.czi", [(tile, {"location": (-5, 3)}), (tile, {"location": (7, 13)})])
    expected = np.kron(np.eye(2, dtype="uint16"), tile)
    with opened(path) as file:
        for window in [(slice(None), slice(None)), (slice(11, 20), slice(5, 15))]:
            picture = file.read("", window)
            np.testing.assert_array_equal(picture.values[0], expected[window])
            np.testing.assert_array_equal(picture.valid, expected[window] > 0)


def test_each_plane_of_a_czi_has_its_own_gaps(tmp_path):
    places = [(0, 0, 0), (0, 0, 12), (0, 1, 0), (0, 1, 12), (1, 0, 0)]  # the acquisition stopped there
    tiles = [(numbered(10, 12), {"plane": {"T": t, "Z": z}, "location": (x, 0)}) for t, z, x in places]
    with opened(write_czi(tmp_path / "a.czi", tiles)) as file:
        assert [file.read(suffix).valid.mean() for suffix in file.planes] == [1, 1, 0.5, 0]


def test_czi_pyramid_level(tmp_path, monkeypatch):
    coarse = numbered(10, 15)
    path = write_czi(tmp_path / "a.czi", [(coarse.repeat(2, 0).repeat(2, 1), {})], scale_x=2e-7, scale_y=2e-7)
    with pytest.raises(InputError, match="no pyramid"):
        opened(path, pyramid_level=1)
    images_in = microscopes._czi_images

    def with_overview(reader):
        """The library writes no pyramids, but reads any file at any zoom."""
        [image] = images_in(reader)
        image.coarsest = 2
        return [image]

    monkeypatch.setattr(microscopes, "_czi_images", with_overview)
    with opened(path, pyramid_level=1) as file:
        picture = file.read("", (slice(2, 9), slice(3, 15)))
    np.testing.assert_array_equal(picture.values[0], coarse[2:9, 3:])
    assert picture.facts.pixel_size == [0.4, 0.4]


def write_lif(path, pixels, dimensions, channels):
    """`dimensions` are (id, length, bytes between entries), with 0.5 µm between; `channels` are XML elements."""
    pytest.importorskip("liffile")
    described = "".join(
        f'<DimensionDescription DimID="{number}" NumberOfElements="{n}" Origin="0" Length="{(n - 1) * 5e-7}" '
        f'Unit="m" BytesInc="{stride}" BitInc="0"/>'
        for number, n, stride in dimensions
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children><Element Name="well 1"><Data><Image>'
        f"<ImageDescription><Channels>{''.join(channels)}</Channels><Dimensions>{described}</Dimensions>"
        f'</ImageDescription></Image></Data><Memory Size="{pixels.nbytes}" MemoryBlockID="m"/></Element></Children>'
        "</Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, pixels.nbytes, 0x2A, 1) + "m".encode("utf-16-le")
    path.write_bytes(header + block + pixels.tobytes())
    return path


def lif_channel(offset, dye="", tag=0, unit="", low=0, high=255):
    return (
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="8" NameOfMeasuredQuantity="" Min="{low}" '
        f'Max="{high}" Unit="{unit}" LUTName="Red" IsLUTInverted="0" BytesInc="{offset}" BitInc="0">'
        f"<ChannelProperty><Key>DyeName</Key><Value>{dye}</Value></ChannelProperty></ChannelDescription>"
    )


@pytest.mark.parametrize("order", ["zcyx", "czyx", "zycx"])
def test_lif_has_slices_channels_and_names(tmp_path, order):
    data = numbered(3, 2, 20, 30, dtype="uint8")
    stored = np.ascontiguousarray(np.einsum(f"zcyx->{order}", data))
    stride = dict(zip(order, stored.strides, strict=True))
    dimensions = [(1, 30, 1), (2, 20, stride["y"]), (3, 3, stride["z"])]
    channels = [lif_channel(0, "Leica/DAPI"), lif_channel(stride["c"], "Leica/EGFP")]
    with opened(write_lif(tmp_path / "a.lif", stored, dimensions, channels)) as file:
        picture = file.read("@z2")
        assert file.planes["@z2"].coords == {"scene": "well 1", "z": 2}
    np.testing.assert_array_equal(picture.values, data[2])
    assert picture.facts.channel_names == ["DAPI", "EGFP"]
    assert picture.facts.pixel_size == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("stored_width", [30, 32])
def test_lif_colour_with_or_without_padded_rows(tmp_path, stored_width):
    bgr = numbered(20, stored_width, 3, dtype="uint8")
    channels = [lif_channel(offset, tag=3 - offset) for offset in range(3)]
    with opened(write_lif(tmp_path / "a.lif", bgr, [(1, 30, 3), (2, 20, 3 * stored_width)], channels)) as file:
        picture = file.read()
    assert picture.is_rgb
    np.testing.assert_array_equal(picture.values, bgr[:, :30, ::-1].transpose(2, 0, 1))


def test_lif_values_with_a_unit_are_calibrated(tmp_path):
    data = numbered(20, 30, dtype="uint8")
    channels = [lif_channel(0, unit="ns", low=1, high=26.5)]
    with opened(write_lif(tmp_path / "a.lif", data, [(1, 30, 1), (2, 20, 30)], channels)) as file:
        np.testing.assert_allclose(file.read().values[0], 1 + 0.1 * data, rtol=1e-6)  # single precision


def test_lif_of_line_scans_is_not_called_damaged(tmp_path):
    path = write_lif(tmp_path / "a.lif", numbered(30, dtype="uint8"), [(1, 30, 1)], [lif_channel(0)])
    with pytest.raises(InputError, match="no 2-D image"):
        opened(path)


def fake_nd2(monkeypatch, path, data, n_frames):
    """No library writes ND2, so stand in for its reader. `data` is (t, position, c, y, x, sample)."""
    n_times, n_positions, n_channels, height, width, n_samples = data.shape
    points = [SimpleNamespace(name=f"A{number}") for number in range(n_positions)]
    reader = SimpleNamespace(
        sizes={name: size for name, size in zip("TPCYXS", data.shape, strict=True) if size > 1},
        attributes=SimpleNamespace(
            componentCount=n_channels * n_samples,
            heightPx=height,
            widthPx=width,
            sequenceCount=n_frames,
            compressionType=None,
        ),
        components_per_channel=n_samples,
        dtype=data.dtype,
        is_legacy=False,
        metadata=SimpleNamespace(channels=[]),
        voxel_size=lambda: (1, 1, 1),
        experiment=[SimpleNamespace(type="XYPosLoop", parameters=SimpleNamespace(points=points))],
        read_frame=lambda number: data.reshape(n_times * n_positions, *data.shape[2:])[number].squeeze(),
    )
    monkeypatch.setattr(pytest.importorskip("nd2"), "ND2File", lambda _: nullcontext(reader))
    path.write_bytes(ND2_MAGIC)
    return path


def test_nd2_has_named_positions_and_no_made_up_planes(tmp_path, monkeypatch):
    data = numbered(2, 3, 2, 20, 30, 1)
    with opened(fake_nd2(monkeypatch, tmp_path / "a.nd2", data, n_frames=5)) as file:
        picture = file.read("@p1t1")
        assert file.planes["@p1t1"].coords == {"scene": "A1", "page": 1, "t": 1}
        with pytest.raises(InputError, match="stopped before"):
            file.read("@p2t1")
    np.testing.assert_array_equal(picture.values, data[1, 1, ..., 0])
    assert picture.facts.pixel_size is None


def test_the_black_frame_that_nd2_makes_up_is_no_data(tmp_path, monkeypatch):
    data = numbered(3, 1, 2, 20, 30, 1)
    data[1] = 0
    data[2, :, :, 1:] = 0  # dark, but not missing
    with opened(fake_nd2(monkeypatch, tmp_path / "a.nd2", data, n_frames=3)) as file:
        assert [file.read(suffix, np.s_[5:, :]).valid.mean() for suffix in file.planes] == [1, 0, 1]


def test_a_frame_that_a_real_nd2_lacks_is_no_data(data, tmp_path):
    pytest.importorskip("nd2")
    before, _, after = (data / "formats/example-multichannel.nd2").read_bytes().rpartition(b"ImageDataSeq|0!")
    (tmp_path / "a.nd2").write_bytes(before + b"ImageDataSeq|1!" + after)
    with opened(tmp_path / "a.nd2") as file:
        assert not file.read().valid.any()


def test_nd2_colour_is_bgr(tmp_path, monkeypatch):
    data = numbered(1, 1, 1, 20, 30, 3, dtype="uint8")
    with opened(fake_nd2(monkeypatch, tmp_path / "a.nd2", data, n_frames=1)) as file:
        picture = file.read()
    assert picture.is_rgb
    np.testing.assert_array_equal(picture.values, data[0, 0, 0, ..., ::-1].transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("start", "package"), [(b"ZISRAWFILE", "pylibCZIrw"), (ND2_MAGIC, "nd2"), (b"p\0\0\0\n\0\0\0*", "liffile")]
)
def test_without_the_extra_the_error_has_the_command(tmp_path, monkeypatch, start, package):
    monkeypatch.setitem(sys.modules, package, None)
    (tmp_path / "a.bin").write_bytes(start)
    with pytest.raises(InputError, match=f"microscopy extra. Run `pip install {package}`"):
        opened(tmp_path / "a.bin")


def library_array(path):
    """Read the first image of a file with its library alone, as (c, y, x)."""
    if path.suffix == ".nd2":
        return pytest.importorskip("nd2").imread(path)
    if path.suffix == ".lif":
        return pytest.importorskip("liffile").imread(path)
    with pytest.importorskip("pylibCZIrw.czi").open_czi(str(path)) as reader:
        return reader.read(scene=0).transpose(2, 0, 1)


@pytest.mark.parametrize(("extension", "n_planes"), [(".czi", 4), (".nd2", 1), (".lif", 24)])
def test_rows_of_the_manifest(data, extension, n_planes):
    rows = csv.DictReader((data / "formats/manifest.csv").read_text("utf-8").splitlines())
    [row] = [row for row in rows if row["file"].endswith(extension)]
    path = data / "formats" / row["file"]
    expected = library_array(path)
    with opened(path) as file:
        pictures = [file.read(suffix) for suffix in file.planes]
    assert len(pictures) == n_planes
    np.testing.assert_array_equal(pictures[0].values, expected, strict=True)
    facts = pictures[0].facts
    size = float(row["pixel_size_and_unit"].split()[0])
    assert (facts.pixel_size, facts.unit) == (pytest.approx([size, size], rel=1e-4), "µm")
    assert "; ".join(facts.channel_names or []) == row["channel_names"]


@pytest.mark.parametrize("name", ["example-multichannel.nd2", "LeicaLASX_wavelength-sweep_example.lif"])
def test_nd2_and_lif_are_read_from_a_handle_as_in_object_storage(data, monkeypatch, name):
    path = data / "formats" / name
    expected = library_array(path)
    handle = io.BytesIO(path.read_bytes())
    monkeypatch.setattr(image_file, "open_file", lambda _: handle)
    monkeypatch.setattr(microscopes, "is_remote", lambda _: True)
    with opened(path) as file:
        np.testing.assert_array_equal(file.read(next(iter(file.planes))).values, expected)
