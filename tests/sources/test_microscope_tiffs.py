"""The headers that instruments, ImageJ and OME put into TIFF."""

import io
import json
import shutil
import struct

import numpy as np
import pytest
import tifffile

from modeseek import InputError
from modeseek.config import InputSettings
from modeseek.sources import image_file
from modeseek.sources.formats.tiff import decoding, ome
from modeseek.sources.image_file import ImageFile

DATA = np.random.default_rng(0).integers(1, 4000, (3, 2, 32, 48)).astype("uint16")
PLANE = DATA[0, 0]
OME = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {}>{}</OME>'


def opened(path, **settings):
    return ImageFile(str(path), InputSettings(**settings))


def first_picture(path, **settings):
    with opened(path, **settings) as file:
        return file.read(next(iter(file.planes)))


@pytest.fixture
def tif(tmp_path):
    def write(data, name="a.tif", **options):
        tifffile.imwrite(tmp_path / name, data, **{"metadata": None} | options)
        return tmp_path / name

    return write


def metaseries(state):
    values = [("state", "bool", state), ("x", "float", 0.2), ("y", "float", 0.3), ("units", "string", "um")]
    props = "".join(f'<prop id="spatial-calibration-{n}" type="{kind}" value="{value}"/>' for n, kind, value in values)
    return {"software": "MetaSeries", "description": f"<MetaData><PlaneInfo>{props}</PlaneInfo></MetaData>"}


def bytes_tag(code, content):
    return {"extratags": [(code, "B", len(content), content, True)]}


def tvips():
    old = np.zeros(1, tifffile.TIFF.TVIPS_HEADER_V1)
    new = np.zeros(1, tifffile.TIFF.TVIPS_HEADER_V2)
    old["Version"] = 2
    new["Magic"], new["PixelSizeX"], new["PixelSizeY"] = 0xAAAAAAAA, 200, 300
    return bytes_tag(37706, old.tobytes() + new.tobytes())


def fluoview():
    header = np.zeros(1, tifffile.TIFF.MM_HEADER)
    header["Dimensions"][0, :2] = [(b"X", 48, 0, 0.2, b"um"), (b"Y", 32, 0, 300, b"nm")]
    return {"extratags": [*bytes_tag(34361, header.tobytes())["extratags"], (34362, "d", 8, [0] * 8, True)]}


def philips():
    spacing = '<Attribute Name="DICOM_PIXEL_SPACING">"0.0003" "0.0002"</Attribute>'
    level = f'<DataObject ObjectType="PixelDataRepresentation">{spacing}</DataObject>'
    xml = f"<DataObject><Array>{level}</Array></DataObject>"
    return {"software": "Philips DP v1.0", "description": xml, "tile": (16, 16)}


INSTRUMENTS = {
    "metaseries": (metaseries("on"), [0.3, 0.2]),
    "metaseries without calibration": (metaseries("off"), None),
    "fei": (bytes_tag(34682, b"[Scan]\r\nPixelWidth=2e-007\r\nPixelHeight=3e-007\r\n"), [0.3, 0.2]),
    "fei without a scan": (bytes_tag(34682, b"[User]\r\nUser=a\r\n"), None),
    "zeiss": (bytes_tag(34118, b"0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 250 nm\r\n"), [0.25, 0.25]),
    "old zeiss": (bytes_tag(34118, b"0\r\n0\r\n0\r\n4.8e-008\r\n"), [1.024, 1.024]),
    "tvips": (tvips(), [0.3, 0.2]),
    "fluoview": (fluoview(), [0.3, 0.2]),
    "philips": (philips(), [0.3, 0.2]),
    "aperio": ({"description": "Aperio Image Library\n48x32|MPP = 0,25", "tile": (16, 16)}, [0.25, 0.25]),
    "ventana": ({"software": "Ventana", **bytes_tag(700, b'<iScan ScanRes="0.25"/>')}, [0.25, 0.25]),
}


@pytest.mark.parametrize("instrument", INSTRUMENTS)
def test_pixel_size_of_an_instrument(tif, instrument):
    options, size = INSTRUMENTS[instrument]
    picture = first_picture(tif(PLANE, **options))
    np.testing.assert_array_equal(picture.values[0], PLANE)
    assert picture.facts.pixel_size == (size and pytest.approx(size))
    assert picture.facts.unit == (size and "µm")


def test_stk_has_its_planes_and_calibration(tif):
    # Its fractions and strings lie elsewhere in the file, and the header has their offsets.
    extras = struct.pack("<5I", 1, 5, 3, 10, 3) + b"um\0"
    planes = [1, 1, 2451545, 0, 2451545, 0] * 3

    def write(at):
        header = [3, 1, 4, at, 5, at + 8, 6, at + 16]
        tags = [(33628, 4, 8, header, True), (33629, 5, 9, planes, True), (65000, "B", len(extras), extras, True)]
        return tif(PLANE, "a.stk", extratags=tags)

    path = write(write(0).read_bytes().index(extras))
    # These two tags count entries and planes, where TIFF counts numbers.
    content = path.read_bytes().replace(struct.pack("<HHI", 33628, 4, 8), struct.pack("<HHI", 33628, 4, 4))
    content = content.replace(struct.pack("<HHI", 33629, 5, 9), struct.pack("<HHI", 33629, 5, 3))
    path.write_bytes(content + DATA[1:, 0].tobytes())
    with opened(path) as file:
        picture = file.read("@z2")
    np.testing.assert_array_equal(picture.values[0], DATA[2, 0])
    assert (picture.facts.pixel_size, picture.facts.unit) == ([0.3, 0.2], "µm")


def test_three_stains_of_an_lsm_are_not_rgb(tmp_path):
    header = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    header["MagicNumber"], header["StructureSize"] = 50350412, header.nbytes
    for axis, size in {"X": 48, "Y": 32, "Z": 1, "Channels": 3, "Time": 1}.items():
        header[f"Dimension{axis}"] = size
    header["VoxelSizeX"], header["VoxelSizeY"] = 2e-7, 3e-7
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.lsm") as out:
        out.write(DATA[:, 0], **options, **bytes_tag(34412, header.tobytes()))
        out.write(np.zeros((3, 8, 12), "uint8"), subfiletype=1, **options)
    with opened(tmp_path / "a.lsm") as file:
        picture = file.read()
    np.testing.assert_array_equal(picture.values, DATA[:, 0])
    assert (picture.is_rgb, picture.facts.pixel_size) == (False, [0.3, 0.2])


def test_scn_leaves_out_the_photograph_of_the_slide(tmp_path):
    images = "".join(
        f'<image name="i{page}"><pixels><dimension r="0" ifd="{page}"/></pixels><view {view}/></image>'
        for page, view in enumerate(['sizeX="90000" sizeY="70000"', 'sizeX="9600" sizeY="9600"'])
    )
    xml = f'<scn xmlns="urn:scn"><collection sizeX="90000" sizeY="70000">{images}</collection></scn>'
    with tifffile.TiffWriter(tmp_path / "a.scn") as out:
        out.write(DATA[1, 1], description=xml, metadata=None, tile=(16, 16))
        out.write(PLANE, metadata=None, tile=(16, 16))
    with opened(tmp_path / "a.scn") as file:
        picture = file.read()
    np.testing.assert_array_equal(picture.values[0], PLANE)
    assert picture.facts.pixel_size == [0.3, 0.2]


@pytest.mark.parametrize(("filters", "names"), [(["DAPI", "Cy5"], ["DAPI", "Cy5"]), (["Cy5", "Cy5"], ["CD0", "CD1"])])
def test_qptiff_has_names_and_a_pyramid_and_no_extras(tmp_path, filters, names):
    def write(out, pixels, text=""):
        xml = f'<?xml version="1.0" encoding="utf-16"?><PerkinElmer-QPI>{text}</PerkinElmer-QPI>'
        options = {"resolution": (20000, 20000), "resolutionunit": "centimeter", "tile": (16, 16)}
        out.write(pixels, software="PerkinElmer-QPI", description=xml, metadata=None, **options)

    extra = np.zeros((8, 12, 3), "uint8")
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as out:
        for c, name in enumerate(filters):
            write(out, DATA[0, c], f"<Name>{name}</Name><Biomarker>CD{c}</Biomarker>")
        for pixels in (extra, *DATA[0, :, ::2, ::2], extra, extra):
            write(out, pixels)
    with opened(tmp_path / "a.qptiff", pyramid_level=1) as file:
        picture = file.read()
    np.testing.assert_array_equal(picture.values, DATA[0, :, ::2, ::2])
    assert (picture.facts.channel_names, picture.facts.pixel_size) == (names, [1, 1])


def ome_image(files, name="a", size='PhysicalSizeX="0.5" PhysicalSizeY="0.5"'):
    """An image of DAPI and GFP. `files` has the file name and page of each."""
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="{page}" PlaneCount="1"><UUID FileName="{file}">urn:{file}</UUID></TiffData>'
        for c, (file, page) in enumerate(files)
    )
    return (
        f'<Image Name="{name}"><StageLabel Name="{name}"/><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="48" '
        f'SizeY="32" SizeC="2" SizeZ="1" SizeT="1" {size}><Channel Name="DAPI"/><Channel Name="GFP"/>{planes}'
        "</Pixels></Image>"
    )


def write_micro_manager(path, position, start, summary, descriptions=()):
    """Write two planes as Micro-Manager lays them out. `start` makes its part of the header from the index's offset.

    Returns the offsets of the planes' pixels.
    """
    summary = json.dumps(summary).encode().ljust(256)
    texts = [text.encode() + b"\0" for text in descriptions]
    first = 8 + len(start(0)) + 8 + len(summary)
    second = first + 162 + 12 * len(texts) + PLANE.nbytes
    at_resolution = second + 162 + PLANE.nbytes
    of_plane = b'{"Camera": "test"}\0\0'
    tail = struct.pack("<II", 20000, 1) + of_plane
    text_tags = []
    for text in texts:
        text_tags.append((270, 2, len(text), at_resolution + len(tail)))
        tail += text
    body = b""
    offsets = []
    for c, (at, following, own_tags) in enumerate([(first, second, text_tags), (second, 0, [])]):
        offsets.append(at + 162 + 12 * len(own_tags))
        tags = [(256, 4, 1, 48), (257, 4, 1, 32), (258, 3, 1, 16), (259, 3, 1, 1), (262, 3, 1, 1), *own_tags]
        tags += [(273, 4, 1, offsets[c]), (277, 3, 1, 1), (278, 3, 1, 32), (279, 4, 1, PLANE.nbytes)]
        tags += [(282, 5, 1, at_resolution), (283, 5, 1, at_resolution), (296, 3, 1, 3)]
        tags += [(51123, 2, len(of_plane), at_resolution + 8)]
        body += struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        body += struct.pack("<I", following) + DATA[position, c].tobytes()
    index = struct.pack("<12I", 3453623, 2, 0, 0, 0, position, first, 1, 0, 0, position, second)
    header = b"II*\0" + struct.pack("<I", first) + start(at_resolution + len(tail))
    path.write_bytes(header + struct.pack("<II", 2355492, len(summary)) + summary + body + tail + index)
    return offsets


@pytest.mark.parametrize("has_ome", [True, False])
def test_micro_manager_positions_over_several_files(tmp_path, has_ome):
    names = [f"run_MMStack_Pos{position}.ome.tif" for position in range(3)]
    summary = {"MicroManagerVersion": "2.0", "Prefix": "run", "Frames": 1, "Channels": 2, "Positions": 3}
    descriptions = ["ImageJ=1.51\nimages=2\nchannels=2\nunit=um\n"]
    if has_ome:
        images = [ome_image([(name, 0), (name, 1)], f"P{position}") for position, name in enumerate(names)]
        descriptions.insert(0, OME.format("", "".join(images)))
    else:
        summary |= {"ChNames": ["DAPI", "GFP"], "StagePositions": [{"Label": f"P{p}"} for p in range(3)]}

    def start(at_index):
        return struct.pack("<6I", 54773648, at_index, 0, 0, 0, 0)

    for position, name in enumerate(names):
        write_micro_manager(tmp_path / name, position, start, summary, descriptions)
    with opened(tmp_path / names[0]) as file:
        picture = file.read("@p2")
        assert file.planes["@p2"].coords == {"scene": "P2", "page": 2}
        assert file.companions == [(tmp_path / name).as_posix() for name in names[1:]]
    np.testing.assert_array_equal(picture.values, DATA[2])
    assert picture.facts.as_dict() == {"channel_names": ["DAPI", "GFP"], "pixel_size": [0.5, 0.5], "unit": "µm"}


def test_ndtiff_has_the_channels_of_its_index(tmp_path):
    path = tmp_path / "a_NDTiffStack.tif"
    offsets = write_micro_manager(path, 0, lambda _: struct.pack("<3I", 483729, 3, 0), {"PixelSize_um": 0.25})
    index = b""
    for name, offset in zip(["GFP", "DAPI"], offsets, strict=True):
        for text in (json.dumps({"channel": name}), path.name):
            index += struct.pack("<I", len(text)) + text.encode()
        index += struct.pack("<8I", offset, 48, 32, 1, 0, 0, 0, 0)
    (tmp_path / "NDTiff.index").write_bytes(index)
    picture = first_picture(path)
    np.testing.assert_array_equal(picture.values, DATA[0])
    assert (picture.facts.channel_names, picture.facts.pixel_size) == (["GFP", "DAPI"], [0.25, 0.25])


@pytest.mark.parametrize("holder", ["set.companion.ome", "c0.tif"])
def test_ome_header_in_another_file_is_followed(tif, tmp_path, holder):
    header = OME.format(f'UUID="urn:{holder}"', ome_image([("c0.tif", 0), ("c1.tif", 0)]))
    (tmp_path / holder).write_text(header)
    for c, name in enumerate(["c0.tif", "c1.tif"]):
        pointer = OME.format(f'UUID="urn:{name}"', f'<BinaryOnly MetadataFile="{holder}"/>')
        path = tif(DATA[0, c], name, description=header if name == holder else pointer)
    with opened(path) as file:
        picture = file.read()
        assert file.companions == [(tmp_path / "c0.tif").as_posix()]
        assert (tmp_path / holder).as_posix() in file.parts
    np.testing.assert_array_equal(picture.values, DATA[0])
    assert (picture.facts.channel_names, picture.facts.pixel_size) == (["DAPI", "GFP"], [0.5, 0.5])


def test_without_its_companion_a_file_is_read_alone_with_one_warning(tif, caplog):
    path = tif(PLANE, description=OME.format("", '<BinaryOnly MetadataFile="gone.companion.ome"/>'))
    for _ in range(2):
        np.testing.assert_array_equal(first_picture(path).values[0], PLANE)
    assert caplog.text.count("gone.companion.ome is missing") == 1


@pytest.mark.parametrize("own_id", ["", 'UUID="urn:old.tif"', 'UUID="urn:other"'])
def test_a_renamed_ome_tiff_keeps_its_header(tif, own_id):
    path = tif(DATA[0], "new.tif", description=OME.format(own_id, ome_image([("old.tif", 0), ("old.tif", 1)])))
    picture = first_picture(path)
    np.testing.assert_array_equal(picture.values, DATA[0])
    assert picture.facts.channel_names == ["DAPI", "GFP"]


def test_a_copy_of_an_ome_tiff_does_not_read_its_original(tif, tmp_path):
    path = tif(DATA[0], "old.tif", description=OME.format("", ome_image([("old.tif", 0), ("old.tif", 1)])))
    with opened(shutil.copy(path, tmp_path / "new.tif")) as file:
        assert file.companions == []


def test_one_position_of_an_ome_set_has_its_own_facts(tif):
    absent = ome_image([("a.tif", 0), ("a.tif", 1)], size="")
    present = ome_image([("b.tif", 0), ("b.tif", 1)])
    path = tif(DATA[0], "b.tif", description=OME.format('UUID="urn:b.tif"', absent + present))
    assert first_picture(path).facts.pixel_size == [0.5, 0.5]


def test_an_ome_tiff_in_object_storage_is_opened_by_its_header(tif, monkeypatch):
    path = tif(DATA[0], "new.tif", description=OME.format("", ome_image([("old.tif", 0), ("old.tif", 1)])))
    sizes = []

    class Counted(io.BytesIO):
        def read(self, size=-1):
            content = super().read(size)
            sizes.append(len(content))
            return content

    monkeypatch.setattr(image_file, "open_file", lambda _: Counted(path.read_bytes()))
    monkeypatch.setattr(ome, "is_remote", lambda _: True)
    with opened(path) as file:
        assert max(sizes) < PLANE.nbytes
        np.testing.assert_array_equal(file.read().values, DATA[0])


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "height", "symbol"),
    [("µm", "nm", 0.003, "µm"), ("Å", "pm", 0.03, "Å"), ("in", "cm", 3 / 2.54, "inch"), ("µm", "pixel", None, None)],
)
def test_each_ome_axis_has_its_own_unit(tif, x_unit, y_unit, height, symbol):
    sizes = {"PhysicalSizeX": 2, "PhysicalSizeXUnit": x_unit, "PhysicalSizeY": 3, "PhysicalSizeYUnit": y_unit}
    facts = first_picture(tif(PLANE, ome=True, metadata=sizes)).facts
    assert (facts.pixel_size, facts.unit) == (height and pytest.approx([height, 2]), symbol)


def test_each_imagej_axis_has_its_own_unit(tif):
    path = tif(PLANE, imagej=True, resolution=(5, 0.01), metadata={"unit": r"\u00B5m", "yunit": "nm"})
    facts = first_picture(path).facts
    assert (facts.pixel_size, facts.unit) == (pytest.approx([0.1, 0.2]), "µm")


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["DAPI", "GFP\nmore"] * 3, ["DAPI", "GFP"]),
        (["DAPI", "GFP", "", "", "", ""], ["DAPI", "GFP"]),
        (["c:1/2 - a.czi #1", "c:2/2 - a.czi #1"] * 3, None),
        (["a_w1.tif", "a_w2.tif"] * 3, None),
        (["cells"] * 6, None),
        ([f"slice {number}" for number in range(6)], None),
    ],
)
def test_imagej_labels_are_names_only_if_they_tell_channels(tif, labels, names):
    path = tif(DATA, imagej=True, metadata={"axes": "ZCYX", "Labels": labels})
    assert first_picture(path).facts.channel_names == names


@pytest.mark.parametrize(
    ("dtype", "function", "expected"),
    [
        ("uint16", {"cf": 0, "c0": -32768, "c1": 1, "vunit": "Gray Value"}, DATA[0] - 32768.0),
        ("int16", {"cf": 0, "c0": -32768, "c1": 1, "vunit": "Gray Value"}, DATA[0]),
        ("uint16", {"cf": 0, "c0": 2, "c1": 0.5, "vunit": "HU"}, 2 + DATA[0] / 2),
        ("uint16", {"cf": 1, "c0": 2, "c1": 0.5, "c2": 1}, DATA[0]),
    ],
)
def test_imagej_straight_line_calibration(tif, dtype, function, expected):
    path = tif(DATA[0].astype(dtype), imagej=True, metadata={"axes": "CYX"} | function)
    np.testing.assert_array_equal(first_picture(path).values, expected)


@pytest.mark.parametrize(("code", "name"), [(32809, "THUNDERSCAN"), (40000, "number 40000")])
def test_a_compression_without_a_decoder_is_named(tif, code, name):
    path = tif(PLANE)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["Compression"].overwrite(code)
    with pytest.raises(InputError, match=f"compression {name}, for which there is no decoder"):
        opened(path)


def per_centimetre(resolution):
    return {"resolution": (resolution, resolution), "resolutionunit": "centimeter"}


def of_micro_manager(side):
    return {"extratags": [(51123, "s", 0, json.dumps({"PixelSizeUm": side}), True)]}


def in_imagej(resolution, unit):
    return {"imagej": True, "resolution": (resolution, resolution), "metadata": {"unit": unit}}


@pytest.mark.parametrize(
    ("options", "side"),
    [
        (per_centimetre((2**32 - 1, 1)) | of_micro_manager(0), None),
        (per_centimetre(10_000) | of_micro_manager(0), None),
        (per_centimetre(10_000) | of_micro_manager(0.25), 0.25),
        (per_centimetre((2**31 - 1, 1)), None),
        (in_imagej(72, "inch"), None),
        (in_imagej(37.8, "cm"), None),
        (in_imagej(40, "cm"), 0.025),
        ({"ome": True, "metadata": {"PhysicalSizeX": 352.7778, "PhysicalSizeY": 352.7778}}, None),
    ],
)
def test_a_resolution_that_nobody_measured_is_no_pixel_size(tif, options, side):
    assert first_picture(tif(PLANE, **options)).facts.pixel_size == (side and pytest.approx([side, side]))


@pytest.mark.parametrize(
    ("index", "in_tags", "side"),
    [("Index.idx.xml", 6.45, 0.993), ("Index.xml", 6.45, 0.993), (None, 6.45, None), (None, 0.6, 0.6)],
)
def test_the_pixel_of_an_operetta_is_not_that_of_its_camera(tif, tmp_path, index, in_tags, side):
    path = tif(PLANE, "r02c02f01p01-ch1sk1fk1fl1.tiff", **per_centimetre(1e4 / in_tags))
    if index:
        sizes = "\n".join(f'<ImageResolution{axis} Unit="m">9.93E-07</ImageResolution{axis}>' for axis in "XY")
        (tmp_path / index).write_text(f"<Data>{' ' * (2**20 - 50)}<Image>{sizes}</Image></Data>")  # across two blocks
    assert first_picture(path).facts.pixel_size == (side and pytest.approx([side, side]))


@pytest.mark.parametrize(("axes", "step"), [("ZYX", 1), ("TYX", None)])
def test_imagej_does_not_write_a_step_of_one(tif, axes, step):
    path = tif(DATA[:, 0], imagej=True, resolution=(4, 4), metadata={"axes": axes, "unit": "micron"})
    assert first_picture(path).facts.z_step == step


def test_the_data_bar_of_an_fei_microscope_is_no_data(tif):
    path = tif(PLANE, **bytes_tag(34682, b"[Image]\r\nResolutionX=48\r\nResolutionY=26\r\n"))
    with opened(path) as file:
        valid = file.read("", (slice(20, 32), slice(3, 9))).valid
    assert valid[:6].all() and not valid[6:].any()


def test_a_ventana_slide_is_refused_only_if_its_tiles_overlap(tif):
    def slide(overlap):
        joint = f'<EncodeInfo><TileJointInfo OverlapX="{overlap}" OverlapY="0"/></EncodeInfo>'
        return tif(PLANE, software="Ventana", **bytes_tag(700, joint.encode()))

    np.testing.assert_array_equal(first_picture(slide(0)).values[0], PLANE)
    with pytest.raises(InputError, match="tiles overlap"):
        opened(slide(24))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("by_windows", [True, False])
def test_the_tiles_that_a_slide_lacks_are_no_data(tif, monkeypatch, compression, by_windows):
    if not by_windows:
        monkeypatch.setattr(decoding, "LARGE_SEGMENT", 1)
    glass = np.full((16, 16, 3), 240, "uint8")
    is_stored = np.array([[1, 0, 1], [0, 1, 1]], bool)
    tiles = (glass if stored else None for stored in is_stored.flat)
    path = tif(tiles, shape=(30, 40, 3), dtype="uint8", photometric="rgb", compression=compression, **philips())
    expected = is_stored.repeat(16, 0).repeat(16, 1)[:30, :40]
    with opened(path) as file:
        for window in [np.s_[:, :], np.s_[5:20, 14:35], np.s_[20:, 20:]]:
            picture = file.read("", window)
            assert type(picture.values) is type(picture.valid) is np.ndarray
            np.testing.assert_array_equal(picture.valid, expected[window])
            np.testing.assert_array_equal(picture.values[0], 240 * expected[window])


def test_a_missing_tile_counts_only_in_its_own_plane_and_channel(tif):
    tiles = (None if number == 3 else np.ones((16, 16), "uint8") for number in range(8))
    options = {"shape": (2, 2, 16, 32), "dtype": "uint8", "tile": (16, 16), "compression": "zlib"}
    path = tif(tiles, ome=True, metadata={"axes": "ZCYX"}, **options)
    with opened(path) as file:
        assert [file.read(suffix).valid.mean() for suffix in file.planes] == [0.5, 1]
    assert first_picture(path, channels=[0]).valid.all()
