"""Stacks of labels as the truths of volumes."""

import numpy as np
import pytest
import shapely
import tifffile
import zarr

import modeseek
from modeseek.core.boxes import Box
from modeseek.core.description import Facts
from modeseek.evaluation.given import GivenLabels
from modeseek.evaluation.matching import match_truths
from modeseek.evaluation.scores import best_settings, pooled, score_labels
from modeseek.evaluation.truth import meaning_of, open_truth, refuse_if_none_is_readable
from truths import BALLS, feature, read, write

SHAPE = BALLS.shape
WRITERS = {
    "pages.tif": lambda path, labels: tifffile.imwrite(path, labels, compression="zlib"),
    "named.ome.tif": lambda path, labels: tifffile.imwrite(path, labels, metadata={"axes": "ZYX"}),
    "channels.tif": lambda path, labels: tifffile.imwrite(path, labels, imagej=True, metadata={"axes": "CYX"}),
    "frames.tif": lambda path, labels: tifffile.imwrite(path, labels, imagej=True, metadata={"axes": "TYX"}),
    "a.npy": np.save,
    "bare.zarr": lambda path, labels: zarr.create_array(path, data=labels),
    "named.zarr": lambda path, labels: zarr.create_array(path, data=labels, dimension_names=list("zyx")),
}


def profile_of(path, labels):
    np.save(path, labels)
    with open_truth(str(path), meaning_of([], "instances"), "a.tif", labels.shape, Facts()) as truth:
        return truth.profile()


@pytest.mark.parametrize("name", WRITERS)
def test_a_stack_is_found_and_read_whatever_it_calls_its_axes(tmp_path, name):
    WRITERS[name](tmp_path / name, BALLS)
    image_id = name.split(".")[0] + ".czi"
    matches = match_truths([image_id, "other.czi"], tmp_path.as_posix())
    assert matches.truth_of == {image_id: (tmp_path / name).as_posix()} and not matches.unused
    refuse_if_none_is_readable(matches.truth_of.values(), volumes=True)
    np.testing.assert_array_equal(read(tmp_path / name, shape=SHAPE).labels, BALLS)


def test_an_array_within_a_zarr_group_can_be_the_one_truth(tmp_path):
    path = tmp_path / "a.zarr/labels/nuclei"
    zarr.create_array(path, data=BALLS)
    assert match_truths(["a.zarr"], path.as_posix()).truth_of == {"a.zarr": path.as_posix()}


@pytest.mark.parametrize("values", [(0, 255), (255, 0), (1, 2)])
def test_a_binary_stack_has_an_object_for_each_piece_in_space(tmp_path, values):
    tifffile.imwrite(tmp_path / "a.tif", np.take(values, BALLS > 0).astype(np.uint8))
    np.testing.assert_array_equal(read(tmp_path / "a.tif", shape=SHAPE).labels, BALLS)


def test_balls_of_one_number_that_lie_apart_are_two_objects(tmp_path):
    np.save(tmp_path / "a.npy", np.where(BALLS == 3, 1, BALLS))
    np.testing.assert_array_equal(read(tmp_path / "a.npy", shape=SHAPE).labels, BALLS)


@pytest.mark.parametrize("metadata", [{"axes": "TZYX"}, {}])
def test_a_movie_of_labels_is_the_truth_of_each_frame(tmp_path, metadata):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([0 * BALLS, BALLS]), metadata=metadata)
    assert len(match_truths(["a.tif@t0", "a.tif@t1"], tmp_path.as_posix()).truth_of) == 2
    np.testing.assert_array_equal(read(tmp_path / "a.tif", image_id="a.tif@t1", shape=SHAPE).labels, BALLS)


def test_what_is_no_volume_of_that_size_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "plane.tif", BALLS[5])
    tifffile.imwrite(tmp_path / "short.tif", BALLS[1:])
    np.save(tmp_path / "plane.npy", BALLS[5])
    write(tmp_path / "a.geojson", [feature(shapely.box(1, 1, 9, 9))])
    causes = {"plane.tif": "one plane", "short.tif": "has the size", "plane.npy": "one volume", "a.geojson": "shapes"}
    for name, cause in causes.items():
        with pytest.raises(modeseek.InputError, match=f"{name}.*{cause}"):
            read(tmp_path / name, shape=SHAPE)


@pytest.mark.parametrize("is_numbered", [True, False])
def test_given_labels_are_read_by_windows(tmp_path, is_numbered):
    expected = BALLS * 7 if is_numbered else BALLS
    tifffile.imwrite(tmp_path / "a.tif", expected if is_numbered else np.minimum(BALLS, 1))
    file = GivenLabels().identify(str(tmp_path / "a.tif"), "a.tif", SHAPE)
    box = Box((4, 10, 20), (12, 40, 45))
    assert file.is_numbered == is_numbered
    np.testing.assert_array_equal(GivenLabels().read(file, "a.tif", SHAPE, Facts(), box), expected[box.window])


def test_nifti_is_read_unless_it_is_flipped_against_its_scan(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    path = tmp_path / "a_seg.nii.gz"
    nibabel.save(nibabel.Nifti1Image(BALLS.T, np.eye(4)), path)
    (tmp_path / "a.json").write_text("{}")  # as dcm2niix leaves beside a scan
    assert match_truths(["a.nii.gz"], tmp_path.as_posix()).truth_of == {"a.nii.gz": path.as_posix()}
    alike, flipped = (Facts(voxel_to_patient=np.diag([1, y, 1, 1]).tolist()) for y in (1, -1))
    np.testing.assert_array_equal(read(path, shape=SHAPE, facts=alike).labels, BALLS)
    with pytest.raises(modeseek.InputError, match="a_seg.nii.gz is flipped"):
        read(path, shape=SHAPE, facts=flipped)
    given = GivenLabels()
    with pytest.raises(modeseek.InputError, match="a_seg.nii.gz is flipped"):
        given.read(given.identify(str(path), "a.nii.gz", SHAPE), "a.nii.gz", SHAPE, flipped, Box.of(SHAPE))


def test_the_profile_counts_voxels_and_faces(tmp_path):
    profile = profile_of(tmp_path / "a.npy", BALLS)
    for axis in range(3):
        by_section = np.moveaxis(BALLS, axis, 0)
        np.testing.assert_array_equal(profile.areas[axis], (by_section > 0).sum(axis=(1, 2)))
        # Each line that meets a ball enters and leaves it once.
        assert profile.faces[axis] == 2 * sum((by_section == ball).any(axis=0).sum() for ball in (1, 2, 3))
    assert not profile.skips_slices and not profile.is_numbered_by_slice


@pytest.mark.parametrize("kept", [[6], [4, 9], [5, 6, 7], range(7)])
@pytest.mark.parametrize("filler", [0, -1])
def test_slices_that_nobody_labelled_are_noticed(tmp_path, kept, filler):
    labels = np.full(SHAPE, filler)
    labels[kept] = BALLS[kept]
    profile = profile_of(tmp_path / "a.npy", labels)
    assert profile.skips_slices and set(profile.labelled_slices) <= set(kept)


def test_slices_that_are_numbered_each_by_itself_are_noticed(tmp_path):
    labels = np.stack([np.where(plane, (plane + z) % 3 + 1, 0) for z, plane in enumerate(BALLS)])
    assert profile_of(tmp_path / "a.npy", labels).is_numbered_by_slice


def test_a_volume_is_scored_as_a_partition_without_boundaries():
    found = np.roll(BALLS, 1, axis=0) + 1
    rows = score_labels(found, [BALLS])[None, None]
    laid_flat = score_labels(np.vstack(found), [np.vstack(BALLS)])[None, None]
    assert pooled(rows).equals(pooled(laid_flat)[["covering", "pri", "vi", "n_regions"]])
    assert {name.split("_")[0] for name in best_settings(rows, np.zeros(1))} == {"covering", "pri", "vi"}
