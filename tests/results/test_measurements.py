"""The columns of the region table, against scikit-image and numpy, for stored levels, cuts and given labels."""

import subprocess
import sys
import zipfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from skimage.measure import regionprops

import modeseek
from modeseek.config.levels import Kind
from modeseek.core.boxes import Box
from modeseek.core.metrics import coordinate_name
from modeseek.engine.measure import shapes
from modeseek.engine.measure.regions import shapes_in
from modeseek.evaluation import scoring
from modeseek.results import windows
from modeseek.results.collections import overview
from modeseek.results.contents import RegionRows
from modeseek.results.regions import relations
from modeseek.results.regions.table import channel_columns, region_columns, region_values, rows_spanning, shape_columns
from modeseek.store import upgrade

CUTS = ["merge_0.03", "merge_n7", "merge_n1", "merge_n99999", "scale_0.15", "scale_n5"]
SHAPES = ["eccentricity", "axis_major_length", "axis_minor_length", "perimeter_crofton"]
FILL = np.finfo(np.float32).max


def blobs(dtype):
    """(y, x, 3). The last channel is not segmented, and as floats it has values that are no number."""
    rng = np.random.default_rng(0)
    smooth = ndimage.gaussian_filter(rng.normal(size=(70, 90, 3)), (4, 4, 0))
    image = (np.round(smooth * 15) * 25 + 120 + rng.normal(size=smooth.shape) * 2).clip(0, 255).astype(dtype)
    if image.dtype.kind == "f":
        image[20:24, 30:45, 0] = np.nan
        image[:25, :25, 2] = np.nan
        image[::7, ::5, 2] = FILL
    return image


SETTINGS = {"input": {"channels": [0, 1]}}


@pytest.fixture(scope="module", params=["uint8", "float32"])
def image(request):
    return blobs(request.param)


@pytest.fixture(scope="module")
def result(image):
    return modeseek.segment(image, SETTINGS)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(windows, "BLOCK", 32)
    monkeypatch.setattr("modeseek.engine.measure.regions._BLOCK", 32)


def assert_shapes(table, labels):
    regions = regionprops(labels)
    assert table["label"].tolist() == [region.label for region in regions]
    for name in ["area", *SHAPES]:
        # scikit-image takes the root of a rounding error where a region is round or a line.
        np.testing.assert_allclose(table[name], [region[name] for region in regions], atol=1e-6, err_msg=name)
    np.testing.assert_allclose(table[["centroid_y", "centroid_x"]], [region.centroid for region in regions])
    np.testing.assert_array_equal(table[["top", "left", "bottom", "right"]], [region.bbox for region in regions])
    # Its rounding also decides between +90 and -90 degrees, and the direction of a round region.
    turn = table["orientation"] - [region.orientation for region in regions]
    np.testing.assert_allclose(np.sin(turn[table["eccentricity"] > 0]), 0, atol=1e-9)
    on_edge = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    np.testing.assert_array_equal(table["touches_edge"], table["label"].isin(on_edge))
    masks = [np.pad(region.image, 1) for region in regions]
    assert table["perimeter"].tolist() == [np.diff(mask).sum() + np.diff(mask.T).sum() for mask in masks]


def assert_values(table, labels, image):
    for channel, plane in enumerate(np.moveaxis(image, 2, 0)):
        values = pd.Series(plane.ravel(), dtype=float).replace(float(FILL), np.nan).groupby(labels.ravel())
        expected = {"mean": values.mean(), "std": values.std(ddof=0), "min": values.min(), "max": values.max()}
        for name, column in (expected | {"sum": values.sum()}).items():
            np.testing.assert_allclose(table[f"{name}_{channel}"], column[table["label"]], 1e-10, 1e-9, err_msg=name)


@pytest.mark.parametrize("level", ["refined", "modes", "objects", *CUTS])
def test_the_columns_are_those_of_scikit_image(result, image, level, small_blocks):
    table = result.regions(level)
    assert table.dtypes.astype(str).to_dict() == region_columns(Kind.PARTITION, 3, physical=False, named=False)
    assert_shapes(table, result.level(level))
    assert_values(table, result.level(level), image)
    np.testing.assert_array_equal(result.region_means(level), table.filter(like="mean_"))


@pytest.mark.parametrize(
    "mask", [[[1]], np.ones((4, 4)), np.ones((2, 5)), np.ones((5, 2)), np.eye(3), np.eye(3)[::-1], np.tri(2)]
)
def test_symmetric_regions_have_the_orientation_of_scikit_image(mask):
    labels = np.pad(np.array(mask, np.uint32), 3)
    rows = RegionRows(label=None, mean=None, std=None, extremes=None, **shapes_in(labels, 1)._asdict())
    assert shape_columns(rows)["orientation"][0] == pytest.approx(regionprops(labels)[0].orientation)


def test_moments_neither_overflow_nor_cancel_on_a_slide():
    """Region 1 has a square at each end of a diagonal of 2**30 pixels. Region 2 is a small bar at the far end."""
    square = np.ones((1, 8, 8), np.uint32)
    total = shapes.OutlineSums.blank(2, 2)
    far = 2**30
    for row, corner, labels in [(0, (far, far), square), (0, (0, 0), square), (1, (far, far - 9), square[:, :2])]:
        total.add(np.array([row]), shapes.outlines(labels, Box.of(labels.shape[1:]), corner, [1]))
    rows = RegionRows(label=None, mean=None, std=None, extremes=None, **shapes.shapes_of(total)._asdict())
    columns = shape_columns(rows)
    variances = [Fraction(63, 12) + Fraction(far**2, 2), Fraction(63, 12)]
    np.testing.assert_allclose(columns["axis_major_length"], 4 * np.sqrt(np.array(variances, float)), 1e-12)
    assert columns["axis_minor_length"][1] == 2


def test_a_cut_on_request_is_the_stored_one_whole_and_tiled(result, image, client, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="minisblack", planarconfig="contig")
    settings = SETTINGS | {"levels": [*CUTS, "refined"]}
    summary = modeseek.run(tmp_path / "a.tif", tmp_path / "s.zarr", settings | {"tile_size": 40}, client=client)
    (tiled,) = modeseek.open(summary.store).values()
    for stored in (modeseek.segment(image, settings), tiled):
        for level in settings["levels"]:
            np.testing.assert_array_equal(result.level(level), stored.level(level))
            table = result.regions(level)
            pd.testing.assert_frame_equal(table, stored.regions(level), rtol=1e-10, atol=1e-9)
            pd.testing.assert_frame_equal(table[SHAPES], stored.regions(level)[SHAPES], check_exact=True)
            expected = stored.metrics_of(level) | ({"E_literal": np.nan} if level in CUTS else {})
            assert result.metrics_of(level) == pytest.approx(expected, nan_ok=True)


def test_a_cut_works_wherever_a_level_does(result):
    tree = result.trees["merge"]
    window = np.s_[5:60:3, 10::2]
    np.testing.assert_array_equal(result.level("merge_n7", window), tree.cut(n_regions=7)[window])
    np.testing.assert_allclose(result.mean_color("merge_n7"), tree.mean_color(n_regions=7))
    pd.testing.assert_frame_equal(result.adjacency("merge_n7"), tree.adjacency(n_regions=7))
    assert "merge_n7: 7 regions" in [axes.get_title() for axes in result.plot("merge_n7").axes]


@pytest.mark.parametrize("name", ["merge_n0", "merge_-1", "merge_nan", "merge_n1.5", "fixed", "tree_0.1"])
def test_a_name_that_is_no_cut_is_refused(result, name):
    with pytest.raises(modeseek.NotFoundError, match="No level named"):
        result.regions(name)


def test_a_cut_needs_its_tree():
    with pytest.raises(modeseek.NotFoundError, match="cut of the merge tree"):
        modeseek.segment(blobs("uint8"), {"levels": ["pre"]}).level("merge_n3")


def test_an_image_with_no_data_has_empty_cuts():
    result = modeseek.segment(np.full((8, 8), np.nan))
    for level in ("objects", "merge_n3", "scale_0.15", result.level("merge_n3")):
        assert result.regions(level, parent="pre").empty
    assert result.metrics_of("merge_n3")["n_regions"] == 0


def test_changing_columns_does_not_change_the_result(result):
    before = result.regions("objects")
    for values in result.columns("objects").values():
        values[:] = 0
    pd.testing.assert_frame_equal(result.regions("objects"), before)


@pytest.mark.parametrize("tree", ["merge", "scale"])
@pytest.mark.parametrize("connected", [False, True])
def test_the_labels_of_a_cut_have_a_table(result, image, tree, connected, small_blocks):
    labels = result.trees[tree].cut(n_regions=6, connected=connected).astype(np.int64)
    labels = np.where(labels == 2, 0, labels * 3)
    table = result.regions(labels)
    assert_shapes(table, labels)
    assert_values(table, labels, image)


def test_pieces_of_a_leaf_have_values_only_while_the_source_is_there(client, tmp_path):
    image = np.zeros((24, 24, 1), np.uint8)
    image[:, 11:13] = 200  # this line divides the one mode of the dark pixels
    tifffile.imwrite(tmp_path / "a.tif", image[..., 0])
    settings = {"levels": ["modes"], "scale_tree": {"spatial_unit": 1000}}
    (result,) = modeseek.open(modeseek.run(tmp_path / "a.tif", tmp_path / "s.zarr", settings, client).store).values()
    labels = result.trees["scale"].cut(0, connected=True)
    assert (result.n_regions("modes"), labels.max()) == (2, 3)
    assert_values(result.regions(labels), labels, image)
    (tmp_path / "a.tif").unlink()
    table = result.regions(labels)
    assert_shapes(table, labels)
    np.testing.assert_array_equal(table["mean_0"], [np.nan, 200, np.nan])


def test_other_labels_are_refused(result):
    labels = result.level("objects")
    for wrong, cause in [
        (np.indices(result.shape)[1] // 9 + 1, "no union"),
        (labels[1:], "shape"),
        (labels / 2, "integers"),
        (-labels.astype(int), "integers"),
    ]:
        with pytest.raises(modeseek.SettingsError, match=cause):
            result.regions(wrong)


def test_the_parent_has_most_of_a_region(result, small_blocks):
    other = modeseek.segment(blobs("uint8")[::-1])
    sparse = np.kron(np.random.default_rng(0).integers(0, 3, (7, 9)), np.ones((10, 10), int)) * 1000
    labels = result.level("refined")
    for parent, theirs in [
        ("scale_n5", result.level("scale_n5")),
        (sparse, sparse),
        ((other, "pre"), other.level("pre")),
    ]:
        expected = [np.bincount(theirs[labels == label]).argmax() for label in range(1, labels.max() + 1)]
        assert result.regions("refined", parent=parent)["parent"].tolist() == expected
    for wrong in (sparse[1:], other, (modeseek.segment(np.zeros((4, 4))), "pre")):
        with pytest.raises(modeseek.SettingsError, match="parent"):
            result.regions("refined", parent=wrong)


def test_a_parent_that_is_a_class_has_its_name():
    image = np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8)
    model = modeseek.Model.load(Path(__file__).parents[1] / "learning/format-1-classes.model")
    classified = modeseek.segment(image[..., : model.n_channels], {"model": model})
    classes = classified.regions("classes").set_index("label")["class"]
    table = modeseek.segment(image).regions("merge_n5", parent=(classified, "classes")).query("parent > 0")
    assert len(table)
    assert table["parent_class"].tolist() == classes[table["parent"]].tolist()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["DAPI", "Alexa 488 (nm)", "=", "405"], ["DAPI", "Alexa_488_nm", "2", "405"]),
        (["a", "A", "a_1"], ["a_0", "A_1_1", "a_1_2"]),
        (["1", ""], ["1_0", "1_1"]),
    ],
)
def test_channel_names_become_distinct_words(names, expected):
    renamed = channel_columns(names)
    assert [renamed[f"max_{channel}"] for channel in range(len(names))] == [f"max_{word}" for word in expected]


def test_named_channels_physical_lengths_and_cuts_of_a_store(client, tmp_path):
    (tmp_path / "truth").mkdir()
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP", "Cy 5"]}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(
        tmp_path / "a.ome.tif", np.moveaxis(blobs("uint8"), 2, 0), photometric="minisblack", metadata=metadata
    )
    stores = {
        name: modeseek.open(modeseek.run(tmp_path / "a.ome.tif", tmp_path / name, {"levels": [name]}, client).store)
        for name in ("objects", "merge_n7")
    }
    (result,) = stores["objects"].values()
    table = result.regions("merge_n7", channel_names=True)
    np.testing.assert_array_equal(table["sum_Cy_5"], result.regions("merge_n7")["sum_2"])
    for name in ("axis_major_length", "axis_minor_length", "perimeter_crofton"):
        np.testing.assert_allclose(table[f"{name}_physical"], table[name] / 2)
    medians = overview.compare(stores, ["merge_n7"]).levels["merge_n7"]
    assert medians["objects"].model_dump() == pytest.approx(medians["merge_n7"].model_dump())

    tifffile.imwrite(tmp_path / "truth/a.tif", result.level("merge_n7"))
    truth = str(tmp_path / "truth/a.tif")
    request = scoring.request_for(stores["objects"], [truth], None, None, ["merge_n7"])
    scores = scoring.score_image((result.id, truth), stores["objects"].store, request)
    assert list(scores.partitions) == list(scores.objects) == ["merge_n7"]
    assert scores.partitions["merge_n7"][:2].tolist() == [1, 1]

    script = f"""
import sys, modeseek
(result,) = modeseek.open({str(tmp_path / "objects")!r}).values()
result.regions("merge_n7", parent="merge_n2"), result.metrics_of("merge_0.1")
result.regions(result.trees["merge"].cut(0.1))
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_store_of_the_first_release_gives_shapes_and_cuts(tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "store/format-1.zip").extractall(tmp_path)
    store = min(tmp_path.rglob("zarr.json"), key=lambda path: len(path.parts)).parent
    for result in modeseek.open(store).values():
        for level in ("refined", "merge_n3", "scale_n2"):
            table = result.regions(level)
            assert_shapes(table, result.level(level))
            assert table.filter(regex="^(min|max)_").isna().all(axis=None)
            np.testing.assert_allclose(table["sum_0"], table["mean_0"] * table["area"])
            assert result.columns(level, rows=slice(1, 3))["orientation"].tolist() == table.orientation[1:3].tolist()
        stored = result.metrics_of("scale_0.1")
        assert result.metrics_of("scale_0.10") == pytest.approx(stored | {"E_literal": np.nan}, nan_ok=True)


def test_missing_values_are_counted_in_the_filtered_image_if_they_were_not_stored(small_blocks):
    expected = modeseek.segment(blobs("float32"), SETTINGS).regions("merge_n7").filter(regex="^(mean|std|sum)_")
    result = modeseek.segment(blobs("float32"), SETTINGS)  # another, since a result remembers its latest cut
    contents = result._contents
    for column in ("extremes", "moments", "missing"):
        del contents.shapes[f"regions/{column}"]
    contents.unmeasured = upgrade.unmeasured_columns(contents.shapes)
    pd.testing.assert_frame_equal(result.regions("merge_n7")[expected.columns], expected)


def test_no_coordinate_gets_the_name_of_a_column():
    for name in [*region_columns(Kind.PARTITION, 2, physical=True, named=False), "parent", "parent_class"]:
        assert coordinate_name(name) == f"list_{name}"


def test_instances_need_no_score(result):
    columns = result.columns("objects")
    assert list(region_values(Kind.INSTANCES, columns, {})) == list(columns)
    assert list(region_values(Kind.INSTANCES, {"score": columns["area"]} | columns, {})) == [*columns, "score"]


@pytest.mark.parametrize("seen", [[2], [0, 7, 8], [11], [3, 11]])
def test_the_rows_for_a_window_allow_for_gaps_in_the_labels(seen):
    in_table = np.array([2, 3, 7, 8, 11])
    assert set(seen) - {0} <= set(in_table[rows_spanning(np.array(seen), n_gaps=6)])


def test_adjacency_counts_faces_along_every_axis():
    volume = np.zeros((3, 4, 5), np.uint32)
    volume[0] = 1
    volume[1, :, :2] = 2
    volume[1, :, 2:] = 3
    assert relations.adjacency(volume.__getitem__, volume.shape).values.tolist() == [[1, 2, 8], [1, 3, 12], [2, 3, 4]]
