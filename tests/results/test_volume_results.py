"""The tables, cuts and exports of volumes."""

import json

import numpy as np
import ome_types
import pandas as pd
import pytest
import tifffile
import zarr
from ome_zarr_models.v05.image import Image as OmeImage
from ome_zarr_models.v05.image_label import ImageLabel
from skimage.measure import regionprops

import modeseek
from helpers import cli_here
from modeseek.config.levels import Kind
from modeseek.core.description import Facts
from modeseek.export import ome_zarr, tiff
from modeseek.results import windows
from modeseek.results.regions.solids import AXES
from modeseek.results.regions.table import region_columns

SHAPE = (12, 26, 35)
SPACING = (2, 0.5, 0.8)
CENTROID = ["centroid_z", "centroid_y", "centroid_x"]
FORMULAS = {"measures": {"bulk": "modes.volume / modes.surface"}, "gates": {"large": "modes.volume > 900"}}
SETTINGS = {"levels": ["modes"], "scale_tree": {"spatial_unit": float("inf")}, **FORMULAS}


def cells(seed):
    """Each voxel has the two values of the nearest of some points, (z, c, y, x)."""
    rng = np.random.default_rng(seed)
    places = np.moveaxis(np.indices(SHAPE), 0, -1)[..., None, :]
    nearest = np.linalg.norm(places - rng.uniform(0, SHAPE, (12, 3)), axis=-1).argmin(axis=-1)
    values = np.array([(30 + 55 * (n % 4), 30 + 90 * (n // 4)) for n in range(12)])[nearest]
    return np.moveaxis(values + rng.integers(-2, 3, values.shape), -1, 1).astype(np.uint8)


def write_volume(path, values, spacing=SPACING, axes="ZCYX"):
    sizes = {f"PhysicalSize{axis}": side for axis, side in zip("ZYX", spacing, strict=False) if side}
    tifffile.imwrite(path, values, ome=True, photometric="minisblack", metadata={"axes": axes, **sizes})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The third file gives no step between its slices, and the fourth is broken."""
    folder = tmp_path_factory.mktemp("volumes")
    for seed, spacing in enumerate([SPACING, SPACING, (None, 0.5, 0.8)]):
        write_volume(folder / f"d{seed // 2}_{seed}.tif", cells(seed), spacing)
    (folder / "d1_3.tif").write_bytes(b"no image")
    return folder


@pytest.fixture(scope="module")
def stores(folder, client, tmp_path_factory):
    settings = SETTINGS | {"input": {"volumes": True, "pattern": "d{depth}_{volume}.tif"}}
    layouts = {"whole": {}, "tiled": {"tile_size": 16}, "packed": {"output": {"packed": True}}}
    parent = tmp_path_factory.mktemp("stores")
    return {
        name: modeseek.run(sorted(folder.iterdir()), parent / f"{name}.zarr", settings | more, client).store
        for name, more in layouts.items()
    }


@pytest.fixture(params=["whole", "tiled", "packed"])
def any_layout(request, stores):
    return modeseek.open(stores[request.param])


@pytest.fixture
def collection(stores):
    return modeseek.open(stores["whole"])


@pytest.fixture
def result(collection):
    return collection["d0_0.tif"]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(windows, "_BLOCK_OF_VOLUMES", 11)


def assert_as_scikit_image(table, labels, values):
    for ending, spacing in {"": (1, 1, 1), "_physical": SPACING}.items():
        regions = regionprops(labels, np.moveaxis(values, 1, -1), spacing=spacing)
        inertia = np.array([region.inertia_tensor_eigvals for region in regions])
        expected = {
            "volume": [region.area for region in regions],
            "axis_major_length": [region.axis_major_length for region in regions],
            "axis_middle_length": np.sqrt(np.maximum(10 * inertia @ (1, -1, 1), 0)),
            "axis_minor_length": np.sqrt(np.maximum(10 * inertia @ (-1, 1, 1), 0)),
            **dict(zip(CENTROID, np.transpose([region.centroid for region in regions]), strict=True)),
        }
        for name, column in expected.items():
            # scikit-image takes the root of a rounding error where a region is flat.
            np.testing.assert_allclose(table[name + ending], column, atol=1e-5, err_msg=name + ending)
    assert table["label"].tolist() == [region.label for region in regions]
    boxes = table[["first_z", "top", "left", "last_z", "bottom", "right"]] + [0, 0, 0, 1, 0, 0]
    np.testing.assert_array_equal(boxes, [region.bbox for region in regions])
    np.testing.assert_allclose(table[["mean_0", "mean_1"]], [region.intensity_mean for region in regions])
    on_faces = np.concatenate([labels.take([0, -1], axis).ravel() for axis in range(3)])
    np.testing.assert_array_equal(table["touches_edge"], table["label"].isin(on_faces))


@pytest.mark.parametrize("level", ["modes", "scale_n5"])
def test_the_columns_are_those_of_scikit_image(any_layout, level, small_blocks):
    result = any_layout["d0_0.tif"]
    table = result.regions(level)
    declared = region_columns(Kind.PARTITION, 2, physical=True, named=False, n_axes=3)
    assert len(table) > 1 and table[list(declared)].dtypes.astype(str).to_dict() == declared
    assert list(table) == [*declared, *(["bulk", "large"] if level == "modes" else [])]
    assert_as_scikit_image(table, result.level(level), cells(0))


def test_the_labels_of_a_cut_are_measured_as_a_stored_level_is(result, small_blocks):
    tree = result.trees["scale"]
    of_leaves = result.regions(result.level("modes"))
    pd.testing.assert_frame_equal(of_leaves, result.regions("modes")[of_leaves.columns])
    pieces = tree.cut(n_regions=4, connected=True)
    assert pieces.max() > 4
    assert_as_scikit_image(result.regions(pieces), pieces, cells(0))


def test_a_voxel_that_lacks_a_side_gives_no_physical_columns(collection):
    assert not [name for name in collection["d1_2.tif"].regions("modes") if "physical" in name or name == "unit"]
    table = collection.regions("modes").compute()
    assert table.groupby("image")["volume_physical"].count().astype(bool).tolist() == [True, True, False]


def test_formulas_take_the_columns_of_volumes(result, stores):
    table = result.regions("modes")
    np.testing.assert_allclose(table["bulk"], table["volume"] / table["surface"])
    assert table["large"].tolist() == (table["volume"] > 900).tolist() and table["large"].nunique() == 2
    with pytest.raises(modeseek.NotFoundError, match="area"):
        modeseek.open(stores["whole"], gates={"wide": "modes.area > 3"})["d0_0.tif"].regions("modes")
    with pytest.raises(modeseek.SettingsError, match="name is taken"):
        modeseek.open(stores["whole"], measures={"volume": "modes.mean_0"})


def test_planes_keep_the_names_that_only_volumes_take(run, tmp_path):
    tifffile.imwrite(tmp_path / "d0.5.tif", cells(0)[0, 0])
    settings = {"input": {"pattern": "d{depth}.tif"}, "measures": {"volume": "modes.area * 2"}}
    _, collection = run(tmp_path / "d0.5.tif", levels=["modes"], **settings)
    assert collection.metrics.coords["depth"].item() == 0.5 and "pixel_depth" not in collection.metrics
    summary = collection.summary("modes", "depth").iloc[0]
    assert summary["volume_mean"] == pytest.approx(2 * summary["area_mean"])


def test_relations_and_pictures(result, small_blocks):
    labels, coarse = result.level("modes"), result.level("scale_n3")
    pairs = [np.sort([np.delete(labels, 0, axis).ravel(), np.delete(labels, -1, axis).ravel()], 0) for axis in range(3)]
    pairs = np.hstack(pairs).T
    touching, faces = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0, return_counts=True)
    np.testing.assert_array_equal(result.adjacency("modes"), np.column_stack([touching, faces]))
    parents = result.regions("modes", parent="scale_n3")["parent"].to_numpy()
    np.testing.assert_array_equal(parents[labels - 1], coarse)
    window = np.s_[1::3, 2:20, ::4]
    np.testing.assert_array_equal(result.mean_color("modes", window), result.region_means("modes")[labels[window] - 1])
    assert "12 x 26 x 35 voxels" in repr(result) and "12 x 26 x 35 voxels" in result._repr_html_()


def test_the_tree_of_a_volume(result):
    tree = result.trees["scale"]
    cut = tree.cut(n_regions=4)
    np.testing.assert_array_equal(tree.window(slice(3, 9), slice(None)).cut(n_regions=4), cut[:, 3:9])
    np.testing.assert_array_equal(tree.window(slice(3), slice(5), z=slice(2, 4)).cut(n_regions=4), cut[2:4, :3, :5])
    node = tree.node_at(20, 30, n_regions=4, z=7)
    np.testing.assert_array_equal(tree.mask(node), cut == cut[7, 20, 30])
    assert tree.area[node] == tree.mask(node).sum()
    assert tree.mean_color(n_regions=4).shape == (*SHAPE, 2)
    assert tree.simplify().shape == tree.lifetime_map().shape == SHAPE
    with pytest.raises(modeseek.SettingsError, match="Give the slice"):
        tree.node_at(7, 20, 30)


def test_the_strong_boundaries_are_those_of_a_cut(result):
    tree = result.trees["scale"]
    height = np.median(tree.birth[tree.n_leaves :])
    cut = tree.cut(height)
    differs = [np.diff(cut, axis=axis, append=cut.take([-1], axis)) != 0 for axis in range(3)]
    assert np.any(differs)
    np.testing.assert_array_equal(tree.boundary_strength() > height, np.any(differs, axis=0))
    # Each place of the finer grid lies between 1, 2, 4 or 8 voxels.
    doubled = np.pad(np.kron(cut, np.ones((2, 2, 2), int)), 1, "edge")
    around = np.lib.stride_tricks.sliding_window_view(doubled, (2, 2, 2))
    is_between = np.ptp(around, axis=(3, 4, 5)) > 0
    np.testing.assert_array_equal(tree.boundary_strength(between_pixels=True) > height, is_between)


def test_the_metrics_have_the_depth(any_layout):
    metrics = any_layout.metrics
    assert metrics["depth"].values.tolist() == [12, 12, 12, 0]
    np.testing.assert_array_equal(metrics["pixel_depth"], [2, 2, np.nan, np.nan])
    assert metrics.coords["list_depth"].values.tolist() == [0, 0, 1, 1]
    assert any_layout.labels.dims == ("image", "level", "z", "y", "x")
    np.testing.assert_array_equal(any_layout.level("scale_n5")[1], any_layout["d0_1.tif"].level("scale_n5"))
    assert not any_layout.stacks


def test_the_summary_is_of_volumes(collection):
    table = collection.regions("modes").compute()
    assert table["list_volume"].unique().tolist() == [0, 1, 2]
    summary = collection.summary("modes", "list_depth")
    assert not [name for name in summary if "area" in name]
    sized, own = summary.loc[0], table[table["list_depth"] == 0]
    assert sized["volume"] == 2 * np.prod(SHAPE)
    assert sized["volume_physical"] == pytest.approx(sized["volume"] * np.prod(SPACING))
    assert sized["volume_median"] == own["volume"].median()
    assert sized["percent_large"] == pytest.approx(100 * own["large"].mean())
    assert sized["density_per_mm3"] == pytest.approx(len(own) / sized["volume_physical"] * 1e9)
    assert summary.loc[1, ["volume_physical", "density_per_mm3"]].isna().all()


def test_the_commands_take_volumes(stores, cli_on_cluster):
    store = stores["tiled"]
    info = cli_here("info", store).stdout
    assert "Voxels of 2 x 0.5 x 0.8 µm along z, y and x: 2 volumes" in info and "taken as cubes: 1 volume" in info
    assert json.loads(cli_here("info", store, "--json").stdout)["voxels"][0]["size"] == list(SPACING)
    assert "volume_median" in cli_here("summary", store, "--level", "modes").stdout
    assert "All 3 images are whole" in cli_on_cluster("verify", store).stdout


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_exported_tables(collection, tmp_path, format):
    paths = collection.export(tmp_path, format, "scale_n5")
    read = pd.read_csv if format == "csv" else pd.read_parquet
    tables = {path.name.partition(".")[0]: read(path) for path in paths}
    columns = ["volume", "first_z", "surface_physical", *AXES]
    np.testing.assert_allclose(tables["regions"][columns], collection.regions("scale_n5").compute()[columns])
    assert tables["metrics"]["depth"].tolist() == [12, 12, 12, 0]


def test_a_tiff_is_a_stack_with_its_spacing(any_layout, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "_STRIP", 5)
    path, _, lacking_depth = any_layout.export(tmp_path, "tiff", "scale_n5")
    with tifffile.TiffFile(path) as file:
        assert file.series[0].axes == "ZYX" and not file.pages.first.is_tiled
        np.testing.assert_array_equal(file.asarray(), any_layout["d0_0.tif"].level("scale_n5"))
        pixels = ome_types.from_xml(file.ome_metadata).images[0].pixels
        assert (pixels.physical_size_z, pixels.physical_size_y, pixels.physical_size_x) == SPACING
        assert [file.imagej_metadata[key] for key in ("slices", "spacing", "unit")] == [12, 2, "um"]
        assert file.pages.first.resolution == (1 / 0.8, 1 / 0.5)
    with tifffile.TiffFile(lacking_depth) as file:
        assert "PhysicalSizeZ" not in file.ome_metadata and "spacing" not in file.imagej_metadata


def test_an_ome_zarr_has_z_and_its_scale(any_layout, tmp_path, monkeypatch):
    for name, value in {"_CHUNK": 10, "_CHUNK_OF_VOLUMES": (5, 10, 10), "_BLOCK_OF_VOLUMES": (5, 20, 20)}.items():
        monkeypatch.setattr(ome_zarr, name, value)
    [path] = any_layout.select("d0_0.tif").export(tmp_path, "ome-zarr")
    image = zarr.open_group(path, mode="r")
    labels = image["labels/modes"]
    for group, model, names in [(image, OmeImage, "czyx"), (labels, ImageLabel, "zyx")]:
        [multiscale] = model.from_zarr(group).ome_attributes.multiscales
        assert "".join(axis.name for axis in multiscale.axes) == names and multiscale.axes[-3].unit == "micrometer"
        scales = [dataset.coordinateTransformations[0].scale[-3:] for dataset in multiscale.datasets]
        assert scales == [[2, 0.5 * step, 0.8 * step] for step in (1, 2, 4)]
    for resolution, step in enumerate((1, 2, 4)):
        np.testing.assert_array_equal(image[str(resolution)], cells(0).swapaxes(0, 1)[..., ::step, ::step])
        np.testing.assert_array_equal(labels[str(resolution)], any_layout["d0_0.tif"].level("modes")[:, ::step, ::step])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["geojson"], "polygons of geojson are flat"), (["gpkg"], "flat"), (["tiff", "--link"], "modeseek track")],
)
def test_what_is_for_planes_is_refused(stores, tmp_path, arguments, message):
    done = cli_here("export", stores["whole"], "-o", tmp_path / "out", "--format", *arguments)
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "out").exists()


@pytest.mark.parametrize("shape", [(1, 3, 4), (3, 1, 4), (4, 3, 1), (2, 5, 3)])
def test_a_tiff_keeps_the_axes_of_a_thin_volume(shape, tmp_path):
    labels = np.arange(np.prod(shape)).reshape(shape)
    tiff.write_volumes(tmp_path / "a.tif", {"t": 2}, shape, [None, labels.__getitem__], Facts(), "<é>")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert file.pages.first.shape == shape[1:] and ome_types.from_xml(file.ome_metadata).images[0].name == "<é>"
        np.testing.assert_array_equal(file.asarray().reshape(2, *shape), [0 * labels, labels])
