"""Parquet and GeoPackage, cuts, and exports on a cluster."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars
import pyarrow.parquet
import pyogrio
import pytest
import rasterio
import shapely
import tifffile
import zarr
from ome_zarr_models.v05.image import Image as OmeImage

import modeseek
from helpers import cli, cli_here, editing, files_in, mosaic, photo, write_map
from modeseek.core.outputs import scratch_in
from modeseek.export import steps, tables, tasks
from modeseek.export.options import ExportOptions
from modeseek.export.table_formats import Csv

LEVELS = ["refined", "objects"]
SYSTEMS = {"utm": "EPSG:32633", "own": "+proj=laea +lat_0=45 +lon_0=11 +ellps=GRS80 +units=m"}
TRANSFORM = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)


@pytest.fixture(scope="module")
def mixed(client, tmp_path_factory):
    """Images that differ in channels and coordinate system, one that fails, and a list with awkward columns."""
    folder = tmp_path_factory.mktemp("mixed")
    for seed, (name, crs) in enumerate(SYSTEMS.items()):
        write_map(folder / f"{name}.tif", np.moveaxis(mosaic(seed), 2, 0), crs=crs, transform=TRANSFORM)
    tifffile.imwrite(folder / "grey.tif", mosaic(3)[..., 0])
    (folder / "broken.tif").write_bytes(b"II*")
    rows = ["utm.tif,A1,7,x,big,1", "own.tif,A1,7,y,big,", "grey.tif,B2,7,z,small,3", "broken.tif,C3,7,z,big,4"]
    (folder / "list.csv").write_text("\n".join(["path,well,fid,geom,Perimeter_Physical,dose", *rows]))
    return modeseek.open(modeseek.run(folder / "list.csv", folder / "out.zarr", {"levels": LEVELS}, client).store)


def test_pandas_polars_and_duckdb_read_parquet(mixed, tmp_path, client):
    levels = ["refined", "merge_n3"]
    metrics, regions = mixed.export(tmp_path, "parquet", levels, client=client)
    first, *others = [pyarrow.parquet.read_schema(part) for part in regions.iterdir()]
    assert others == [first, first]
    table = pd.read_parquet(regions)
    for (image_id, level), rows in table.groupby(["image", "level"]):
        expected = mixed[image_id].regions(level)
        pd.testing.assert_frame_equal(rows[list(expected)].reset_index(drop=True), expected, check_dtype=False)
    assert table.mean_2.isna().tolist() == (table.image == "grey.tif").tolist()
    areas = {"A1": 4 * 720, "B2": 2 * 720}
    assert table.groupby("well").area.sum().to_dict() == areas
    assert dict(polars.read_parquet(regions).group_by("well").agg(polars.col("area").sum()).rows()) == areas
    assert dict(duckdb.sql(f"select well, sum(area) from '{regions}/*.parquet' group by well").fetchall()) == areas

    scores = pd.read_parquet(metrics).set_index(["image", "level"])
    assert scores.n_regions.dropna().to_dict() == table.groupby(["image", "level"]).size().to_dict()
    assert scores.U["utm.tif", "merge_n3"] == mixed["utm.tif"].metrics_of("merge_n3")["U"]
    assert len(polars.read_parquet(metrics)) == len(duckdb.sql(f"from '{metrics}'").fetchall()) == 8

    mixed.select("grey.tif").export(tmp_path, "parquet", overwrite=True)
    assert set(pd.read_parquet(regions).image) == {"grey.tif"}
    assert sorted(tmp_path.iterdir()) == [metrics, regions]
    mixed.select("broken.tif").export(tmp_path, "parquet", overwrite=True)
    assert pd.read_parquet(regions).empty


def test_a_geopackage_has_a_layer_for_each_system(mixed, tmp_path):
    (path,) = mixed.export(tmp_path, "gpkg", "objects")
    layers = {"grey": "objects_no_crs", "own": "objects_crs_2", "utm": "objects_epsg_32633"}
    assert {name for name, _ in pyogrio.list_layers(path)} == {*layers.values(), "metrics"}
    for name, layer in layers.items():
        meta, table = pyogrio.read_arrow(path, layer=layer)
        assert rasterio.CRS.from_user_input(meta["crs"]) == SYSTEMS[name] if name in SYSTEMS else meta["crs"] is None
        shapes = shapely.from_wkb(table["geom"].to_numpy())
        expected = mixed[f"{name}.tif"].regions("objects")
        assert table["label"].to_pylist() == expected.label.tolist() and shapely.is_valid(shapes).all()
        np.testing.assert_allclose(shapely.area(shapes), expected.area * (900 if name in SYSTEMS else 1))
    first = table.to_pylist()[0]
    assert (first["fid_2"], first["geom_2"], first["Perimeter_Physical_2"]) == (7, "x", "big")


@pytest.mark.parametrize("format", ["csv", "tiff", "geojson"])
def test_a_cluster_writes_the_same_files(mixed, tmp_path, client, format, monkeypatch):
    progress = modeseek.Progress()
    mixed.export(tmp_path / "there", format, client=client, progress=progress)
    assert progress.completed == progress.total
    monkeypatch.setattr(tables, "_BYTES_A_PART", 1)
    monkeypatch.setattr(steps.Export, "_on_dask", None)  # a small export starts none
    mixed.export(tmp_path / "here", format)
    here, there = ({p.name: data for p, data in files_in(tmp_path / name).items()} for name in ("here", "there"))
    assert here == there and here


def test_what_is_not_quoted_in_csv_is_a_number(mixed, tmp_path):
    for path in mixed.export(tmp_path, "csv"):
        heading, *rows = csv.reader(path.read_text().splitlines(), quoting=csv.QUOTE_NONNUMERIC)
        assert "dose" in heading and {len(row) for row in rows} == {len(heading)}


def test_a_worker_says_that_it_cannot_see_the_folder(mixed, tmp_path, client):
    order = tasks.ExportJob(mixed.store, ExportOptions("tiff", LEVELS), tmp_path, tmp_path / "only on the driver", {})
    with pytest.raises(modeseek.ClusterError, match="cannot see the folder"):
        client.submit(tasks.export_on_worker, tasks.ExportBatch(0, [], None), order).result()


@pytest.mark.parametrize("format", ["tiff", "csv"])
def test_a_failure_leaves_no_half_file(run, images, tmp_path, format):
    summary, collection = run(images, levels=["refined"])
    before = collection.export(tmp_path / "out", format)
    whole = files_in(tmp_path / "out")
    for chunk in Path(summary.store, "images/in/01.png").rglob("c.*"):
        chunk.write_bytes(b"damaged")
    with pytest.raises(modeseek.StoreError, match="damaged"):
        collection.export(tmp_path / "out", format, overwrite=True)
    assert files_in(tmp_path / "out") == whole and not list((tmp_path / "out").glob(".*")) and before


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("tiff", {"simplify": 1}),
        ("gpkg", {"simplify": -1}),
        ("gpkg", {"simplify": np.nan}),
        ("tiff", {"parent": "pre"}),
    ],
)
def test_an_option_that_cannot_apply_is_refused(mixed, tmp_path, format, options):
    with pytest.raises(modeseek.SettingsError, match=next(iter(options))):
        mixed.export(tmp_path / "out", format, **options)
    assert not (tmp_path / "out").exists()


def test_ome_zarr_keeps_names_colours_and_place(run, tmp_path):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/photo.tif", mosaic(0))
    stains = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP", "Cy5"]}, "PhysicalSizeX": 2, "PhysicalSizeY": 2}
    tifffile.imwrite(tmp_path / "in/s.ome.tif", np.moveaxis(mosaic(1), 2, 0), photometric="minisblack", metadata=stains)
    _, collection = run(tmp_path / "in", levels=LEVELS)
    paths = collection.export(tmp_path / "first", "ome-zarr")
    group = zarr.open_group(paths[1])
    ome = group.attrs["ome"]
    shift = {"type": "translation", "translation": [0, 10, 20]}
    ome["multiscales"][0]["datasets"][0]["coordinateTransformations"].append(shift)
    group.attrs["ome"] = ome

    _, again = run(paths, overwrite=True, levels=LEVELS)
    photograph, stained = (result.description for result in again.values())
    assert (photograph.value_scale.kind, photograph.channel_names) == ("color", None)
    assert (stained.value_scale.kind, stained.channel_names) == ("measurement", ["DAPI", "GFP", "Cy5"])
    path = again.export(tmp_path / "second", "ome-zarr")[1]
    OmeImage.from_zarr(zarr.open_group(path, mode="r"))
    for member in (path, path / "labels/objects"):
        (dataset,) = zarr.open_group(member).attrs["ome"]["multiscales"][0]["datasets"]
        assert dataset["coordinateTransformations"][1]["translation"][-2:] == [10, 20]


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
def test_polygons_of_a_pyramid_level_cover_the_finest(run, tmp_path, name):
    image = photo(reduce=1)[:20]
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(image, subifds=1)
        tiff.write(image[::2, ::2], subfiletype=1)
    run(tmp_path / "a.ome.tif", levels=["refined"])[1].export(tmp_path, "ome-zarr")[0].rename(tmp_path / "a.ome.zarr")
    _, collection = run(tmp_path / name, overwrite=True, levels=["refined"], input={"pyramid_level": 1})
    (path,) = collection.export(tmp_path / "out", "geojson", simplify=1)
    shapes = [shapely.geometry.shape(feature["geometry"]) for feature in json.loads(path.read_text())["features"]]
    assert shapely.union_all(shapes).equals(shapely.box(0, 0, 600, 20))


def test_channel_names_and_parents_from_the_command(run, tmp_path):
    for name, channels in [("a", ["DAPI", "GFP"]), ("b", ["GFP", "DAPI"]), ("c", ["DAPI", "Cy5"])]:
        values = np.moveaxis(mosaic(ord(name), n_channels=2), 2, 0)
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", values, metadata={"axes": "CYX", "Channel": {"Name": channels}})
    summary, collection = run(sorted(tmp_path.glob("*.tif")), levels=LEVELS)
    options = ["--format", "csv", "--level", "refined", "--channel-names", "--parent", "merge_n2", "--images", "[ab]*"]
    done = cli("export", summary.store, "-o", tmp_path, *options, "--workers", 1)
    assert done.returncode == 0, done.stderr
    table = pd.read_csv(tmp_path / "regions.csv").set_index("image")
    expected = collection["b.ome.tif"].regions("refined", parent="merge_n2", channel_names=True)
    for column in ("mean_DAPI", "parent"):
        np.testing.assert_allclose(table[column]["b.ome.tif"], expected[column])
    table = pd.read_csv(collection.export(tmp_path / "all", "csv", channel_names=True)[1])
    assert table.mean_Cy5.notna().tolist() == (table.image == "c.ome.tif").tolist() == table.mean_GFP.isna().tolist()


def test_the_summary_command(mixed, tmp_path):
    arguments = ["summary", mixed.store.location, "--level", "merge_n2", "--by", "well"]
    assert cli(*arguments, "-o", tmp_path / "wells.csv").returncode == 0
    table = pd.read_csv(tmp_path / "wells.csv", index_col="well")
    pd.testing.assert_series_equal(table.area, pd.Series({"A1": 1440, "B2": 720, "C3": np.nan}), check_names=False)
    assert [line.split()[0] for line in cli_here(*arguments).stdout.splitlines()] == ["well", "A1", "B2", "C3"]


def test_a_cut_scores_as_its_own_truth(mixed, tmp_path, client):
    tifffile.imwrite(tmp_path / "grey.tif", mixed["grey.tif"].level("merge_n3"))
    evaluation = modeseek.evaluate(mixed.store.location, tmp_path, client, levels=["merge_n3", "refined"])
    assert list(evaluation.levels.index) == ["merge_n3", "refined"] and evaluation.levels.covering["merge_n3"] == 1


def test_an_image_without_regions_adds_nothing_to_a_csv(tmp_path):
    rows = pyarrow.table({"image": ["a"], "area": [3]})
    none = rows.schema.empty_table()
    Csv().write_part(pyarrow.concat_tables([none, rows, none, rows, none]), tmp_path / "part")
    assert (tmp_path / "part").read_bytes() == b'"a",3\n"a",3\n'


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_overwriting_leaves_no_table_of_the_earlier_export(mixed, tmp_path, format):
    linked = mixed.export(tmp_path, format, link=True)[-1]
    assert linked.name == f"linked.{format}" and linked.exists()
    written = mixed.export(tmp_path, format, overwrite=True)
    assert sorted(tmp_path.iterdir()) == written

    linked.write_text("a table of the user's own")
    mixed.export(tmp_path, format, overwrite=True)
    assert linked.exists()


def test_overwriting_keeps_what_users_added(mixed, tmp_path):
    mixed.export(tmp_path, "csv", link=True)
    mixed.export(tmp_path, "parquet", link=True)
    image = mixed.export(tmp_path, "ome-zarr", ["patches", "merge_n2"])[0]
    shutil.copytree(image / "labels/patches", image / "labels/corrected")
    with editing(image / "labels/zarr.json") as attributes:
        attributes["ome"]["labels"].append("corrected")
    mine = files_in(image / "labels/corrected")
    for path in [tmp_path / "regions.parquet/_notes.txt", tmp_path / "linked.parquet/notes.txt", image / "0/notes"]:
        mine[path] = b"mine"
    mine[tmp_path / "linked.csv"] = (tmp_path / "linked.csv").read_bytes()  # saved again, as by R
    for path, content in mine.items():
        path.write_bytes(content)

    for format in ("csv", "parquet", "ome-zarr"):
        mixed.export(tmp_path, format, "merge_n2", overwrite=True)
    assert {path: path.read_bytes() for path in mine} == mine
    assert zarr.open_group(image / "labels").attrs["ome"]["labels"] == ["merge_n2", "corrected"]
    assert not (image / "labels/patches").exists() and not list(tmp_path.glob("linked.parquet/*.parquet"))
    assert set(pd.read_parquet(tmp_path / "regions.parquet").level) == {"merge_n2"}
    assert not [*tmp_path.glob(".*"), *tmp_path.glob("*.old-*")]


def test_overwriting_refuses_what_it_could_not_keep(mixed, tmp_path):
    (package,) = mixed.export(tmp_path, "gpkg", "merge_0.1")
    mixed.export(tmp_path, "gpkg", "merge_0.1", overwrite=True)
    pyogrio.write_arrow(pyarrow.table({"note": ["mine"]}), package, "checked", "GPKG")
    zarr.create_array(tmp_path / f"{next(iter(mixed))}.ome.zarr", data=np.ones((4, 4)), zarr_format=2)
    before = files_in(tmp_path)
    for format, cause in {"gpkg": "would be lost: checked", "ome-zarr": "is no export of modeseek"}.items():
        with pytest.raises(modeseek.SettingsError, match=cause):
            mixed.export(tmp_path, format, "patches", overwrite=True)
    assert files_in(tmp_path) == before


def test_the_hidden_folder_of_a_killed_export_goes_and_no_other(mixed, tmp_path):
    dying = (
        "import os, pathlib, sys; from modeseek.core.outputs import scratch_in\n"
        "with scratch_in(pathlib.Path(sys.argv[1])) as scratch: (scratch / 'part').touch(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", dying, tmp_path], check=True)
    assert list(tmp_path.glob(".partial-*/part"))
    silent, elsewhere, mine = (tmp_path / f".partial-{end}" for end in ("00000000", "11111111-00000000-7", "mine"))
    for folder in (silent, elsewhere, mine):
        folder.mkdir()
    for folder in (silent, mine):
        os.utime(folder, (0, 0))
    with scratch_in(tmp_path) as under_way:
        mixed.export(tmp_path, "csv")
        assert set(tmp_path.glob(".*")) == {under_way, elsewhere, mine}
