"""NIfTI and DICOM: files that the two libraries write, and the samples that come with pydicom."""

import shutil
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest

from modeseek import InputError
from modeseek.config import InputSettings
from modeseek.sources.discovery import find_images
from modeseek.sources.image_file import ImageFile
from modeseek.view.report.private import plain_cause

nibabel = pytest.importorskip("nibabel")
pydicom = pytest.importorskip("pydicom")

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
VOLUME = np.random.default_rng(0).integers(1, 4000, (5, 6, 8)).astype(np.uint16)
AFFINE = np.array([[0, -0.8, 0, 10], [0.5, 0, 0, -20], [0, 0, 2.5, 30], [0, 0, 0, 1]])
SERIES_UID = "1.2.826.0.1.3680043.8.498.77"


def read(path, **settings):
    with ImageFile(str(path), InputSettings(**settings)) as file:
        return {suffix: file.read(suffix) for suffix in file.planes}


def grey(pictures):
    return np.stack([picture.values[0] for picture in pictures.values()])


def write_nifti(path, zyx, affine=AFFINE, kind=nibabel.Nifti1Image):
    nibabel.save(kind(zyx.T, affine), path)
    return path


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def dicom(pixels, photometric="MONOCHROME2", bits=None, **tags):
    dataset = item(SOPClassUID=pydicom.uid.CTImageStorage, PatientName="Roe^Jane", PatientID="MRN-4711")
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.update(tags)
    return dataset


def save(dataset, path):
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_slice(path, pixels, position, **tags):
    usual = {"SeriesInstanceUID": SERIES_UID, "SeriesNumber": 3, "PixelSpacing": [0.8, 0.5]}
    usual |= {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "ImagePositionPatient": list(position)}
    return save(dicom(pixels, **usual | tags), path)


def write_series(folder, depths=(0, 2.5, 5, 7.5, 10), name="IM{}", volume=VOLUME, **tags):
    """Neither the names nor the instance numbers are in the order of the slices."""
    return [
        write_slice(folder / name.format(number), pixels, (10, 20, depth), InstanceNumber=number, **tags)
        for number, pixels, depth in zip([3, 1, 4, 0, 2], volume, depths, strict=False)
    ]


@pytest.mark.parametrize("name", ["a.nii", "a.NII.GZ"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_is_a_stack_with_its_spacing_and_matrix(tmp_path, name, kind):
    write_nifti(tmp_path / name, VOLUME, kind=kind)
    (found,) = find_images([tmp_path]).files
    pictures = read(found.location)
    assert list(pictures) == [f"@z{z}" for z in range(5)]
    np.testing.assert_array_equal(grey(pictures), VOLUME, strict=True)
    facts = pictures["@z3"].facts
    assert (facts.pixel_size, facts.z_step, facts.unit) == ([0.8, 0.5], 2.5, "mm")
    np.testing.assert_allclose(facts.voxel_to_patient, AFFINE, atol=1e-6)  # NIfTI-1 has float32
    with ImageFile(found.location, InputSettings()) as file:
        np.testing.assert_array_equal(file.read("@z1", np.s_[1:4, 2:7]).values[0], VOLUME[1, 1:4, 2:7])


def test_nifti_with_times_channels_a_scale_and_no_place(tmp_path):
    values = np.arange(2 * 3 * VOLUME.size, dtype=np.int16).reshape(2, 3, *VOLUME.shape)
    image = nibabel.Nifti1Image(values.T, None)
    image.header.set_zooms((3, 4, 5, 1500, 1))
    image.header.set_xyzt_units("micron", "msec")
    image.header.set_slope_inter(0.5, -10)
    nibabel.save(image, tmp_path / "a.nii.gz")
    picture = read(tmp_path / "a.nii.gz")["@t2z1"]
    np.testing.assert_array_equal(picture.values, values[:, 2, 1] * np.float32(0.5) - 10, strict=True)
    assert picture.facts.as_dict() == {"pixel_size": [4, 3], "unit": "µm", "z_step": 5, "t_step": 1.5}


def test_nifti_in_colour(tmp_path):
    rgb = np.random.default_rng(0).integers(0, 256, (2, 6, 8, 3), np.uint8)
    picture = read(write_nifti(tmp_path / "a.nii", rgb.view([(name, "u1") for name in "RGB"])[..., 0]))["@z1"]
    assert picture.is_rgb
    np.testing.assert_array_equal(picture.values, rgb[1].transpose(2, 0, 1))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_that_is_cut_short_fails(tmp_path, name):
    path = write_nifti(tmp_path / name, VOLUME)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=f"{name}.*cut short"):
        read(path)


def test_a_mask_is_no_input_and_must_run_as_its_image_does(tmp_path):
    image = write_nifti(tmp_path / "a.nii.gz", VOLUME)
    write_nifti(tmp_path / "a_mask.nii.gz", VOLUME % 2)
    assert [file.location for file in find_images([tmp_path]).files] == [str(image)]
    np.testing.assert_array_equal(read(image, mask="{folder}/{stem}_mask.nii.gz")["@z2"].valid, VOLUME[2] % 2)
    write_nifti(tmp_path / "a_mask.nii.gz", VOLUME % 2, AFFINE @ np.diag([1, -1, 1, 1]))
    with pytest.raises(InputError, match="flipped or turned against the image, along y"):
        read(image, mask="{folder}/{stem}_mask.nii.gz")


@pytest.mark.parametrize("name", ["IM{}", "{}.DCM", "1.2.840.113619.{}"])
def test_a_series_is_one_stack_in_order_of_position(tmp_path, name):
    paths = write_series(tmp_path, name=name)
    (found,) = find_images([tmp_path]).files
    assert found.location == str(min(paths))
    assert len(find_images(paths).files) == 1
    pictures = read(paths[2])
    assert list(pictures) == [f"@z{z}" for z in range(5)]
    np.testing.assert_array_equal(grey(pictures), VOLUME, strict=True)
    facts = pictures["@z0"].facts
    assert (facts.pixel_size, facts.z_step, facts.unit) == ([0.8, 0.5], 2.5, "mm")


def test_the_matrix_places_each_voxel_of_a_tilted_stack_as_the_standard_does(tmp_path):
    across, down = np.array([[0, 0.6, 0.8], [0, 0.8, -0.6]])
    corners = [(10 - 2 * z, 20 + 0.5 * z, 30) for z in range(5)]
    for z, corner in enumerate(corners):
        path = write_slice(tmp_path / f"{9 - z}", VOLUME[z], corner, ImageOrientationPatient=[*across, *down])
    pictures = read(path)
    np.testing.assert_array_equal(grey(pictures), VOLUME)
    facts = pictures["@z0"].facts
    assert facts.z_step == 2
    for z, y, x in np.ndindex(VOLUME.shape):
        left, back, up = corners[z] + x * 0.5 * across + y * 0.8 * down
        np.testing.assert_allclose(np.dot(facts.voxel_to_patient, [x, y, z, 1]), [-left, -back, up, 1])


def test_each_slice_has_its_own_rescaling_and_padding_is_no_data(tmp_path):
    stored = VOLUME.astype(np.int16)
    stored[:, 0, 0] = -2000
    for z in range(5):
        path = write_slice(tmp_path / f"{z}", stored[z], (0, 0, z), RescaleSlope=1 + z / 2, RescaleIntercept=-z)
        dataset = pydicom.dcmread(path)
        dataset.add_new("PixelPaddingValue", "SS", -2000)
        save(dataset, path)
    for z, picture in enumerate(read(path).values()):
        np.testing.assert_array_equal(picture.values[0], stored[z] * np.float32(1 + z / 2) - z, strict=True)
        np.testing.assert_array_equal(picture.valid, stored[z] != -2000)


def test_series_in_one_folder_stay_apart_and_strays_do_no_harm(tmp_path):
    first = write_series(tmp_path, name="{}a")
    write_series(tmp_path, name="{}b", volume=VOLUME + 1, SeriesInstanceUID=SERIES_UID + "1", SOPInstanceUID="1.2")
    shutil.copy(first[0], tmp_path / "copy")
    shutil.copy(SAMPLES / "dicomdirtests/DICOMDIR", tmp_path)
    (tmp_path / "README").write_text("Two scans")
    found = find_images([tmp_path])
    assert found.passed_over == {"DICOM with no image": 1, "no extension": 1}
    np.testing.assert_array_equal([grey(read(file.location)) for file in found.files], [VOLUME, VOLUME + 1])


def test_a_scout_and_echoes_are_pages_and_repeats_are_times(tmp_path):
    for echo, t, z in np.ndindex(2, 3, 2):
        pixels = VOLUME[z] + 10 * t + echo
        write_slice(tmp_path / f"{echo}{z}{9 - t}", pixels, (0, 0, z), EchoNumbers=echo, InstanceNumber=t)
    scout = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "InstanceNumber": 99}
    pictures = read(write_slice(tmp_path / "scout", VOLUME[4], (0, 0, 0), **scout))
    assert len(pictures) == 13
    np.testing.assert_array_equal(pictures["@p1t2z1"].values[0], VOLUME[1] + 21)
    np.testing.assert_array_equal(pictures["@p2"].values[0], VOLUME[4])


@pytest.mark.parametrize(
    ("depths", "message"),
    [
        ((0, 2, 6, 8, 10), "seems to be missing: IM1 and IM4 are 4 mm apart, and others 2 mm"),
        ((0, 2, 6), "seems to be missing: IM1 and IM4"),
        ((0, 2, 4, 7, 10), "unevenly spaced: IM4 and IM0 are 3 mm apart, and others 2 mm"),
        ((0, 2, 2, 4, 6), "2 images at the position of IM1, but 1 at that of IM3"),
    ],
)
def test_slices_that_make_no_even_stack_are_refused(tmp_path, depths, message):
    with pytest.raises(InputError, match=message):
        read(write_series(tmp_path, depths)[0])


def test_rounded_positions_are_even(tmp_path):
    assert read(write_series(tmp_path, (0, 0.63, 1.25, 1.88, 2.5))[0])["@z0"].facts.z_step == 0.625


@pytest.mark.parametrize("n_bytes", [200, -10])
def test_a_slice_that_is_cut_short_fails_until_it_is_copied_again(tmp_path, n_bytes):
    paths = write_series(tmp_path)
    whole = paths[-1].read_bytes()
    paths[-1].write_bytes(whole[:n_bytes])
    with pytest.raises(InputError, match="IM2.*cut short") as raised:
        for file in find_images([tmp_path]).files:
            read(file.location)
    in_a_report = plain_cause(str(raised.value), str(paths[0]))
    assert "cut short" in in_a_report and "(" not in in_a_report and str(tmp_path) not in in_a_report
    paths[-1].write_bytes(whole)
    np.testing.assert_array_equal(grey(read(paths[0])), VOLUME)


def test_the_frames_of_an_enhanced_file_have_their_own_places_and_scales(tmp_path):
    order = [3, 1, 4, 0, 2]
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[0.8, 0.5])],
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[10, 20, 2.5 * z])],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=z)],
        )
        for z in order
    ]
    dataset = dicom(VOLUME[order], SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames)
    pictures = read(save(dataset, tmp_path / "a.dcm"))
    np.testing.assert_array_equal(grey(pictures), VOLUME + np.arange(5)[:, None, None])
    assert pictures["@z0"].facts == read(write_series(tmp_path / "slices")[0])["@z0"].facts


@pytest.mark.parametrize(
    ("tags", "suffix", "step"),
    [({"FrameTime": 40}, "@t4", {"t_step": 0.04}), ({"SpacingBetweenSlices": -3}, "@z4", {"z_step": 3})],
)
def test_frames_without_positions_stay_in_their_order(tmp_path, tags, suffix, step):
    pictures = read(save(dicom(VOLUME, PixelSpacing=[1, 2], **tags), tmp_path / "a.dcm"))
    np.testing.assert_array_equal(grey(pictures), VOLUME)
    assert pictures[suffix].facts.as_dict() == {"pixel_size": [1, 2], "unit": "mm"} | step


def test_white_is_high_in_monochrome1(tmp_path):
    picture = read(save(dicom(VOLUME[0], "MONOCHROME1", 12), tmp_path / "a.dcm"))[""]
    np.testing.assert_array_equal(picture.values[0], 4095 - VOLUME[0])


def test_a_palette_gives_colours(tmp_path):
    colours = np.random.default_rng(0).integers(0, 2**16, (3, 256)).astype("<u2")
    indices = VOLUME[0].astype(np.uint8)
    dataset = dicom(indices, "PALETTE COLOR")
    for name, table in zip(["Red", "Green", "Blue"], colours, strict=True):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", table.tobytes())
    picture = read(save(dataset, tmp_path / "a.dcm"))[""]
    assert picture.is_rgb
    np.testing.assert_array_equal(picture.values, colours[:, indices])


@pytest.mark.parametrize("name", ["ybr_full_422_uncompressed", "rgb_jpeg_dcmtk", "rgb_jpeg_gdcm", "rgb_jls_lossy_line"])
def test_colour_comes_as_rgb(name):
    picture = read(SAMPLES / f"SC_{name}.dcm")[""]
    assert picture.is_rgb
    # The bands of this card are red, green and blue there. Some of the files are lossy.
    np.testing.assert_allclose(picture.values[:, [5, 25, 45], 50], 255 * np.eye(3), atol=6)


@pytest.mark.parametrize("name", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_every_encoding_gives_the_same_values(tmp_path, name):
    picture = read(shutil.copy(SAMPLES / f"MR_small_{name}.dcm", tmp_path))[""]
    np.testing.assert_array_equal(picture.values[0], pydicom.dcmread(SAMPLES / "MR_small.dcm").pixel_array)


@pytest.mark.parametrize("bits", [12, 16])
def test_lossless_jpeg_keeps_negative_values(tmp_path, bits):
    values = VOLUME[0].astype(np.int16) - 2000
    encoded = imagecodecs.jpeg8_encode(values.view(np.uint16) & 2**bits - 1, lossless=True, bitspersample=bits)
    dataset = dicom(values, bits=bits, PixelData=pydicom.encaps.encapsulate([encoded]))
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    np.testing.assert_array_equal(read(save(dataset, tmp_path / "a.dcm"))[""].values[0], values)


def test_a_scan_that_is_a_tiff_too_is_rescaled(tmp_path):
    picture = read(shutil.copy(SAMPLES / "CT_small.dcm", tmp_path))[""]
    np.testing.assert_array_equal(picture.values[0], pydicom.dcmread(SAMPLES / "CT_small.dcm").pixel_array - 1024)


def test_a_mosaic_is_not_taken_for_one_slice(tmp_path):
    with pytest.raises(InputError, match="dcm2niix"):
        read(write_slice(tmp_path / "a.ima", VOLUME[0], (0, 0, 0), ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"]))


@pytest.mark.parametrize("package", ["nibabel", "pydicom"])
def test_without_the_extra_the_error_has_the_command(tmp_path, monkeypatch, package):
    write_nifti(tmp_path / "a.nii.gz", VOLUME) if package == "nibabel" else write_series(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"medical extra. Run `pip install {package}`"):
        read(find_images([tmp_path]).files[0].location)


def test_a_series_in_a_bucket(tmp_path, s3):
    from modeseek.core.locations import filesystem

    for path in write_series(tmp_path / "ct"):
        filesystem("s3://lab").pipe_file(f"s3://lab/ct/{path.name}", path.read_bytes())
    (found,) = find_images(["s3://lab/ct"]).files
    np.testing.assert_array_equal(grey(read(found.location)), VOLUME)


def test_a_run_keeps_the_orientation_but_nothing_of_the_patient_and_notices_a_changed_slice(tmp_path, run):
    paths = write_series(tmp_path / "ct", SeriesDescription="Roe, follow-up")
    summary, collection = run(tmp_path / "ct", levels=["pre"])
    assert list(collection.stacks) == ["ct/IM0"]
    expected = [[-0.5, 0, 0, -10], [0, -0.8, 0, -20], [0, 0, 2.5, 0], [0, 0, 0, 1]]
    result = collection["ct/IM0@z2"]
    assert result.description.voxel_to_patient == result.attrs["voxel_to_patient"] == expected
    assert set(collection.metrics["series"].values.tolist()) == {3}
    stored = b"".join(path.read_bytes() for path in Path(summary.store).rglob("*") if path.is_file())
    assert b"voxel_to_patient" in stored
    assert not any(text.encode() in stored for text in ("Roe^Jane", "follow-up", "MRN-4711", SERIES_UID))

    write_slice(paths[2], np.ones_like(VOLUME[0]), (10, 20, 5))
    _, collection = run(tmp_path / "ct", levels=["pre"])
    assert collection["ct/IM0@z2"].regions("pre")["max_0"].max() == 1
