"""Stacks, linked objects, and their exports."""

import json

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from ome_zarr_models.v05.image import Image as OmeImage
from ome_zarr_models.v05.image_label import ImageLabel
from rasterio.features import rasterize

import modeseek
from helpers import cli_here, editing, mosaic, write_map
from modeseek.results.stacks import linking
from modeseek.results.stacks.layout import StackLayout, stack_layouts, z_step
from reference import linking as reference


def layouts_of(ids, source="file", failed=(), height=8, **coords):
    by_image = {
        "source": [source] * len(ids),
        "status": ["failed" if name in failed else "done" for name in ids],
        **{name: np.broadcast_to(height, len(ids)) for name in ("height", "width", "channels")},
    }
    coords = {name: ("image", values) for name, values in coords.items()}
    metrics = xr.Dataset({name: ("image", values) for name, values in by_image.items()}, {"image": ids, **coords})
    return {layout.id: layout for layout in stack_layouts(metrics)}


def test_the_planes_of_each_file_and_scene_are_a_stack():
    ids = ["a.czi@p0t0", "a.czi@p0t1", "a.czi@p1t0", "a.czi@p1t1", "b.tif@p0", "b.tif@p1", "lone.tif", "x@t7"]
    nan = np.nan
    found = layouts_of(ids, page=[0, 0, 1, 1, 0, 1, nan, nan], t=[0, 1, 0, 1, nan, nan, nan, nan])
    assert {name: (list(each.axes), list(each.planes.values())) for name, each in found.items()} == {
        "a.czi@p0": (["t"], ids[:2]),
        "a.czi@p1": (["t"], ids[2:4]),
        "b.tif": (["z"], ids[4:6]),
    }


@pytest.mark.parametrize(
    ("times", "axis"),
    [
        ([0, 2, 3, 10], range(11)),
        ([0, 2], range(3)),
        ([0, 10, 30], range(0, 31, 10)),
        ([20200101, 20200102, 20210101], [20200101, 20200102, 20210101]),
        (["day2", "day10"], ["day2", "day10"]),
    ],
)
def test_a_missing_plane_keeps_its_place(times, axis):
    (layout,) = layouts_of([f"A1_t{t}.tif" for t in times], t=times).values()
    assert layout.axes == {"t": axis}
    assert [axis[index] for (index,) in layout.planes] == times


def test_wells_plates_and_sizes_are_kept_apart(caplog):
    rows = [(plate, well, t) for plate in (1, 2) for well in ("A1", "B1") for t in (0, 1, 2)][1:]
    ids = [f"plate{plate}/t{t}/{well}.tif" for plate, well, t in rows]
    found = layouts_of(ids, failed=ids[-1:], well=[row[1] for row in rows], t=[row[2] for row in rows])
    assert list(found) == ["plate1/A1.tif", "plate1/B1.tif", "plate2/A1.tif", "plate2/B1.tif"]
    assert {layout.counts for layout in found.values()} == {(3,)}
    assert list(found["plate1/A1.tif"].planes) == [(1,), (2,)]
    assert list(found["plate2/B1.tif"].planes) == [(0,), (1,)]
    assert not layouts_of(["t0.tif", "t1.tif"], height=[8, 9], t=[0, 1]) and "differ in size" in caplog.text


def test_a_stack_never_takes_the_id_of_another_image():
    assert list(layouts_of(["a.tif", "a_t0.tif", "a_t1.tif"], t=[np.nan, 0, 1])) == ["a_t0.tif"]


def test_the_times_of_an_array_are_a_stack_for_each_image():
    days = ["2020-01-09", "2020-02-10"]
    ids = [f"{name}_{day}" for name in ("a", "a_b", "c") for day in days]
    found = layouts_of(ids, "array 12", t=[0, 1] * 3, time=days * 3, cloud=[0.1, 0.4] * 3)
    assert [(name, list(each.planes.values())) for name, each in found.items()] == [
        ("a", ids[:2]),
        ("a_b", ids[2:4]),
        ("c", ids[4:]),
    ]
    (in_parts,) = layouts_of(days, "array 12", t=[0, 0], time=days).values()
    assert in_parts.axes == {"t": days}


class Drawn:
    """Stands for a result whose labels the test chooses."""

    config = modeseek.Config()

    def __init__(self, labels):
        self.labels = labels
        self.shape = labels.shape

    def level(self, name, window):
        return self.labels[window]

    def n_regions(self, name):
        return int(self.labels.max())


def link_drawn(labels, missing=()):
    planes = {position: str(position) for position in np.ndindex(labels.shape[:2]) if position not in missing}
    layout = StackLayout("drawn", {"t": range(labels.shape[0]), "z": range(labels.shape[1])}, planes)
    images = {name: Drawn(labels[position]) for position, name in planes.items()}
    links = linking.link(layout, images.get, "objects", linking.MIN_OVERLAP)
    linked = np.zeros_like(labels)
    for position, name in planes.items():
        linked[position] = links.numbers[name][labels[position]]
    return linked, links


def test_instances_with_gaps_in_their_labels_are_linked_into_numbers_without():
    layout = StackLayout("drawn", {"t": range(2)}, {(0,): "a", (1,): "b"})
    images = {"a": Drawn(np.array([[3, 0, 9, 0]])), "b": Drawn(np.array([[0, 20, 4, 0]]))}
    links = linking.link(layout, images.get, "instances", linking.MIN_OVERLAP)
    linked = [links.numbers[name][image.labels].tolist() for name, image in images.items()]
    assert linked == [[[1, 0, 2, 0]], [[0, 3, 2, 0]]]


@pytest.mark.parametrize("seed", range(6))
def test_linking_agrees_with_comparing_every_pair(seed, monkeypatch):
    monkeypatch.setattr("modeseek.results.windows.BLOCK", 5)
    coarse = np.random.default_rng(seed).integers(0, 7, (3, 3, 4, 4))
    dense = [np.unique(np.append(plane, 0), return_inverse=True)[1][:-1] for plane in coarse.reshape(9, 16)]
    labels = np.reshape(dense, coarse.shape).repeat(2, 2).repeat(3, 3)
    np.testing.assert_array_equal(link_drawn(labels)[0], reference.link(labels))


def bars(*frames):
    """A time series of one row, in which each object is given by its first and last column."""
    labels = np.zeros((len(frames), 1, 1, 40), np.uint32)
    for row, frame in zip(labels[:, 0, 0], frames, strict=True):
        for label, (first, last) in enumerate(frame, start=1):
            row[first : last + 1] = label
    return labels


def test_a_cell_moves_divides_and_merges():
    frames = [[(20, 29)], [(0, 3), (23, 32)], [(22, 25), (26, 35)], [], [(22, 35)]]
    linked, links = link_drawn(bars(*frames), missing=[(3, 0)])
    assert [[linked[t, 0, 0, first] for first, _ in frame] for t, frame in enumerate(frames)] == [
        [1],
        [2, 1],
        [3, 1],
        [],
        [1],
    ]
    assert links.split_from == links.merged_into == {3: 1}


def test_a_chain_of_touching_cells_stays_apart():
    linked, _ = link_drawn(bars(*([(6 * cell + t, 6 * cell + t + 5) for cell in range(5)] for t in (0, 2, 4))))
    assert [np.unique(frame).tolist() for frame in linked] == [[0, 1, 2, 3, 4, 5]] * 3


@pytest.fixture(scope="module")
def movie(client, tmp_path_factory):
    """Two balls that drift, (t, z, y, x), beside an image that is no stack."""
    folder = tmp_path_factory.mktemp("movie")
    t, z, y, x = np.indices((3, 4, 32, 48))
    balls = [(y - 10) ** 2 + (x - 10 - 2 * t) ** 2 + 4 * (z - 1) ** 2 < 49, (y - 20) ** 2 + (x - 36 + t) ** 2 < 36 + z]
    values = (20 + (100 + z) * balls[0] + 220 * balls[1]).astype(np.uint8)
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2.0}
    tifffile.imwrite(folder / "m.ome.tif", values, photometric="minisblack", metadata={"axes": "TZYX", **sizes})
    tifffile.imwrite(folder / "lone.tif", values[0, 0])
    store = modeseek.run(sorted(folder.glob("*.tif")), folder / "out.zarr", {"levels": ["refined"]}, client).store
    return values, modeseek.open(store)


def test_a_linked_object_has_one_row(movie):
    values, collection = movie
    assert list(collection.stacks) == ["m.ome.tif"]
    stack = collection.stacks["m.ome.tif"]
    assert stack.labels.dims == ("t", "z", "level", "y", "x")
    np.testing.assert_array_equal(stack.labels[2, 1], collection["m.ome.tif@t2z1"].labels)
    linked = stack.link("refined")
    labels = linked.labels.values
    np.testing.assert_array_equal(labels, reference.link(stack.labels.values[:, :, 0]))
    assert len(linked.objects) == 3
    for row in linked.objects.itertuples():
        t, z, y, x = np.nonzero(labels == row.label)
        inside = values[t, z, y, x]
        assert (row.voxels, row.first_t, row.last_t, row.first_z, row.last_z) == (t.size, 0, 2, z.min(), z.max())
        assert (row.top, row.left, row.bottom, row.right) == (y.min(), x.min(), y.max() + 1, x.max() + 1)
        found = [row.centroid_z, row.centroid_y, row.centroid_x, row.mean_0, row.std_0]
        assert found == pytest.approx([z.mean(), y.mean(), x.mean(), inside.mean(), inside.std()], abs=1e-5)
    assert linked.regions.groupby("label").area.sum().tolist() == linked.objects.voxels.tolist()


def test_the_step_between_slices_gives_volumes(movie, tmp_path):
    _, collection = movie
    assert z_step(StackLayout("every third", {"z": range(0, 9, 3)}, {}), collection["m.ome.tif@t0z0"].description) == 6
    objects = collection.stacks["m.ome.tif"].link("refined").objects
    np.testing.assert_allclose(objects.volume_physical, objects.voxels / 3 * 0.5 * 0.25 * 2)
    with tifffile.TiffFile(collection.export(tmp_path, "tiff", stack=True)[1]) as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[f"PhysicalSize{axis}"] for axis in "ZYX"] == [2, 0.25, 0.5]
    model = OmeImage.from_zarr(zarr.open_group(collection.export(tmp_path, "ome-zarr", stack=True)[1], mode="r"))
    assert model.ome_attributes.multiscales[0].datasets[0].coordinateTransformations[0].scale == [1, 1, 2, 0.25, 0.5]


def test_every_format_has_the_linked_numbers(movie, tmp_path, client):
    _, collection = movie
    linked = collection.stacks["m.ome.tif"].link("refined")
    labels = linked.labels.values
    for format in ("tiff", "ome-zarr", "geojson", "gpkg", "csv", "parquet"):
        collection.export(tmp_path, format, link=True)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "m.ome.tif@t2z1.refined.tif"), labels[2, 1])
    np.testing.assert_array_equal(zarr.open(tmp_path / "m.ome.tif@t2z1.ome.zarr/labels/refined/0"), labels[2, 1])
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "lone.tif.refined.tif"), collection["lone.tif"].labels[0])
    features = json.loads((tmp_path / "m.ome.tif@t2z1.refined.geojson").read_text())["features"]
    assert all(feature["geometry"]["plane"] == {"c": -1, "z": 1, "t": 2} for feature in features)
    burnt = rasterize([(each["geometry"], each["properties"]["label"]) for each in features], labels.shape[2:])
    np.testing.assert_array_equal(burnt, labels[2, 1])

    def layer(name):
        return pyogrio.read_arrow(tmp_path / "regions.gpkg", layer=name)[1].to_pandas()

    for regions, objects in [
        [pd.read_csv(tmp_path / f"{name}.csv") for name in ("regions", "linked")],
        [pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("regions", "linked")],
        [layer("refined"), layer("linked")],
    ]:
        assert regions.groupby(["stack", "label"]).area.sum().tolist() == objects.voxels.tolist()
        assert objects.voxels[objects["stack"] == "m.ome.tif"].tolist() == linked.objects.voxels.tolist()
        assert objects.n_planes[objects["stack"] == "lone.tif"].tolist() == [1, 1, 1]

    collection.export(tmp_path / "whole", "geojson", link=True, stack=True, client=client)
    features = json.loads((tmp_path / "whole/m.ome.tif.refined.geojson").read_text())["features"]
    found = [(each["geometry"]["plane"]["t"], each["geometry"]["plane"]["z"]) for each in features]
    assert found == list(zip(linked.regions.t, linked.regions.z, strict=True))


def test_a_stack_is_one_file_in_which_no_plane_shifts(run, tmp_path):
    (tmp_path / "in").mkdir()
    for t in (0, 2, 3):
        tifffile.imwrite(tmp_path / f"in/A1_t{t}.tif", mosaic(t))
    (tmp_path / "in/A1_t4.tif").write_bytes(b"II*")
    summary, collection = run(tmp_path / "in", levels=["refined"], input={"pattern": "{well}_t{t}.tif"})
    expected = np.zeros((5, 24, 30), np.uint32)
    for t in (0, 2, 3):
        expected[t] = collection[f"in/A1_t{t}.tif"].level("refined")
    np.testing.assert_array_equal(collection.stacks["in/A1.tif"].labels[:, 0], expected)

    assert cli_here("export", summary.store, "-o", tmp_path, "--format", "tiff", "--stack").returncode == 0
    with tifffile.TiffFile(tmp_path / "in/A1.tif.refined.tif") as tiff:
        assert tiff.series[0].axes == "TYX"
        np.testing.assert_array_equal(tiff.asarray(), expected)
    (path,) = collection.export(tmp_path, "ome-zarr", stack=True)
    ImageLabel.from_zarr(zarr.open_group(path / "labels/refined", mode="r"))
    np.testing.assert_array_equal(zarr.open(path / "labels/refined/0"), expected)
    np.testing.assert_array_equal(zarr.open(path / "0")[2], np.moveaxis(mosaic(2), 2, 0))
    assert run(tmp_path / "in", levels=["refined"], input={"pattern": "{well}_t{t}.tif"})[0].passed_over == {
        "exports of modeseek": 2
    }


def test_scenes_at_different_places_are_not_linked(run, tmp_path):
    for t in (0, 1):
        transform = rasterio.Affine(30, 0, 500_000 + 300 * t, 0, -30, 4_000_000)
        write_map(tmp_path / f"t{t}.tif", np.moveaxis(mosaic(0), 2, 0), crs="EPSG:32633", transform=transform)
    _, collection = run(sorted(tmp_path.glob("*.tif")), levels=["refined"], input={"pattern": "t{t}.tif"})
    with pytest.raises(modeseek.SettingsError, match="different places"):
        collection.stacks["stack.tif"].link("refined")


def test_a_cut_is_linked_along_z_and_written_in_tiles(run, tmp_path, monkeypatch):
    monkeypatch.setattr("modeseek.export.tiff._TILE", 16)
    slices = np.array([mosaic(seed, n_channels=1)[..., 0] for seed in (0, 0, 0, 1)], np.float32)
    slices[2, :, 1:] = np.nan
    _, collection = run(xr.DataArray(slices, dims=("z", "y", "x")), levels=["refined", "objects"])
    (stack,) = collection.stacks.values()
    linked = stack.link("merge_n3").labels.values
    cut = np.array([collection[image].level("merge_n3") for image in stack.images.values])
    np.testing.assert_array_equal(linked, reference.link(cut[np.newaxis])[0])
    (path,) = collection.export(tmp_path, "tiff", "merge_n3", stack=True, link=True)
    np.testing.assert_array_equal(tifffile.imread(path), linked)
    table = pd.read_csv(collection.export(tmp_path, "csv", "merge_n3", link=True, parent="merge_n3")[1])
    assert table.parent.tolist() == table.label.tolist() != table.plane_label.tolist()


@pytest.mark.parametrize("level", ["refined", "merge_n2"])
def test_values_that_are_no_number_are_left_out_of_pooled_ones(run, tmp_path, level):
    values = np.zeros((3, 2, 24, 30), np.float32)
    values[:, 0, :, 15:] = 100
    values[:, 1] = np.random.default_rng(0).random((3, 24, 30)) + 10 * np.arange(3)[:, None, None]
    values[0, 1, :, :15] = values[1, 1, :20] = np.nan
    movie = xr.DataArray(values, dims=("t", "c", "y", "x"))
    _, collection = run(movie, levels=["refined", "objects"], input={"channels": [0]})
    assert collection.summary(level, by=[]).mean_1.item() == pytest.approx(np.nanmean(values[:, 1]))

    (stack,) = collection.stacks.values()
    linked = stack.link(level)
    inside = pd.Series(values[:, 1].ravel(), dtype=float).groupby(linked.labels.values.ravel())
    expected = np.transpose([inside.mean(), inside.std(ddof=0), inside.min(), inside.max(), inside.sum()])
    exported = pd.read_parquet(collection.export(tmp_path, "parquet", level, link=True)[-1])
    for objects in (linked.objects, exported):
        np.testing.assert_allclose(objects[["mean_1", "std_1", "min_1", "max_1", "sum_1"]], expected)


def test_links_are_not_applied_to_a_plane_that_was_redone(run, tmp_path, client):
    paths = [tmp_path / f"t{t}.tif" for t in range(2)]
    for path in paths:
        tifffile.imwrite(path, mosaic(0))
    settings = {"levels": ["refined"], "input": {"pattern": "t{t}.tif"}}
    linked = run(paths, **settings)[1].stacks["stack.tif"].link("refined")
    np.testing.assert_array_equal(linked.labels.compute(scheduler=client), linked.labels.values)
    tifffile.imwrite(paths[1], mosaic(0)[::-1])
    assert run(paths, **settings)[0].done == 1
    for read in (lambda: linked.labels.compute(scheduler=client), lambda: linked.objects, lambda: linked.regions):
        with pytest.raises(modeseek.StoreError, match="t1.tif was written anew"):
            read()


def test_a_run_adds_the_step_between_slices_to_results_that_lack_it(run, tmp_path):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0}
    tifffile.imwrite(tmp_path / "z.ome.tif", np.ones((2, 16, 16), np.uint8), metadata={"axes": "ZYX", **sizes})
    run(tmp_path / "z.ome.tif", levels=["refined"])
    for z in range(2):  # as release 0.1.0 left them
        with editing(tmp_path / f"out.zarr/images/z.ome.tif@z{z}/zarr.json") as attributes:
            del attributes["modeseek"]["z_step"]
    summary, collection = run(tmp_path / "z.ome.tif", levels=["refined"])
    assert summary.skipped == 2
    assert collection.stacks["z.ome.tif"].link("refined").objects.volume_physical.tolist() == [256]


def test_a_cut_is_linked_without_region_tables(run):
    movie = xr.DataArray([mosaic(0)] * 2, dims=("t", "y", "x", "c"))
    (stack,) = run(movie, levels=["objects"], output={"regions": False})[1].stacks.values()
    assert stack.link("merge_n3").labels.max(["y", "x"]).values.tolist() == [3, 3]


def test_an_export_says_that_it_found_no_stack(run, images, tmp_path, caplog):
    caplog.set_level("WARNING", "modeseek")
    run(images, levels=["refined"])[1].export(tmp_path / "out", "tiff", link=True)
    assert "No images form a stack" in caplog.text
