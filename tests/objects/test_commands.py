"""The assays in configs/ as they are shipped, and the commands and exports on stores of named sets."""

import json
import re

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
import tifffile
import zarr

import modeseek
import simulated
from helpers import ROOT, cli_here
from teaching import learned, write, write_drawing

CONFIGS = ROOT / "configs"


def said(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def features(path):
    return json.loads(path.read_text())["features"]


@pytest.fixture(scope="module")
def translocation(plate, cli_on_cluster, tmp_path_factory):
    """The store, and what the run printed."""
    store = tmp_path_factory.mktemp("translocation") / "out.zarr"
    return store, said(cli_on_cluster("run", plate[0], "-o", store, "--config", CONFIGS / "translocation.toml"))


def test_translocation_gives_the_true_ratios_and_shares(plate, translocation, tmp_path):
    store, printed = translocation
    ratios = np.concatenate([field.ratios for field in plate[1].values()])
    net = "(nuclei.median_2 - cells.background_2) / (cytoplasm.median_2 - cells.background_2)"
    cells = modeseek.open(store, measures={"net": net}).regions("cells").compute()
    np.testing.assert_allclose(np.sort(cells.net), np.sort(ratios), rtol=0.03)
    np.testing.assert_allclose(cells.ratio, cells.nuclei_median_2 / cells.cytoplasm_median_2)
    info = said(cli_here("info", store))
    assert "objects.cells.seeds = nuclei" in info and "min_area" not in info and "median focus" in info
    for text in (printed, info):
        assert f"{ratios.size} nuclei, {ratios.size} cells" in text
        assert f"percent_positive {100 * np.mean(ratios > 1):.4g}" in text

    formulas = ["--measure", "twice=2 * ratio", "--gate", "high=twice > auto"]
    table = said(cli_here("summary", store, "--level", "cells", *formulas))
    assert "percent_high" in table and "mean_0" not in table
    assert 1.8 < float(re.search(r"Gate high: twice > (.*)", table)[1]) < 4.6
    said(cli_here("summary", store, "--level", "cells", *formulas, "-o", tmp_path / "all.csv"))
    written = pd.read_csv(tmp_path / "all.csv")
    assert written.percent_high.equals(written.percent_positive) and "mean_0" in written
    unnamed = cli_here("summary", store, "--level", "cells", "--gate", "ratio >= 2")
    assert unnamed.returncode == 2 and "NAME=FORMULA" in unnamed.stderr


def test_sets_are_verified_and_scored(plate, translocation, cli_on_cluster, tmp_path):
    assert "All 2 images are whole" in said(cli_on_cluster("verify", translocation[0]))
    for well, field in plate[1].items():
        tifffile.imwrite(tmp_path / f"{well}.tif", field.cells.astype(np.uint16))
    assert "the best level is cells" in said(cli_on_cluster("evaluate", translocation[0], "--truth", tmp_path))


def test_tables_have_every_column_of_every_set(translocation, cli_on_cluster, tmp_path):
    store = translocation[0]
    said(cli_on_cluster("export", store, "-o", tmp_path, "--format", "csv", "--gate", "high=ratio > auto"))
    collection = modeseek.open(store, gates={"high": "ratio > auto"})
    collection.export(tmp_path, "parquet")
    collection.export(tmp_path, "gpkg")
    shared = [pd.read_csv(tmp_path / "regions.csv"), pd.read_parquet(tmp_path / "regions.parquet")]
    for level in collection.config.stored_levels:
        expected = collection.regions(level).compute().select_dtypes(["number", "bool"]).astype(float)
        layer = pyogrio.read_arrow(tmp_path / "regions.gpkg", layer=level, read_geometry=False)[1].to_pandas()
        for table in (*shared, layer):
            np.testing.assert_allclose(table[table.level == level][expected.columns].astype(float), expected)
    assert {"solidity", "cytoplasm_median_2", "ratio", "positive", "high"} <= set(layer)


def test_qupath_gets_cells_with_their_nuclei_and_their_class(translocation, tmp_path, monkeypatch):
    monkeypatch.setattr("modeseek.export.polygons.BLOCK", 100)
    # For the first cell, the factor is 0 / 0.
    gate = "ratio * ((cells.label - 1) / (cells.label - 1)) > 1.4"
    collection = modeseek.open(translocation[0], gates={"positive": gate}).select("*A01*")
    nuclei, cells, cytoplasm = map(features, collection.export(tmp_path, "geojson"))
    outlines = {nucleus["properties"]["label"]: nucleus["geometry"] for nucleus in nuclei}
    assert len(cells) == len(outlines) > 10
    for cell in cells:
        own = cell["properties"]
        assert own["objectType"] == "cell" and cell["nucleusGeometry"] == outlines[own["label"]]
        assert shapely.geometry.shape(cell["nucleusGeometry"]).area == own["measurements"]["nuclei_area"]
        expected = None if own["label"] == 1 else "Positive" if own["ratio"] > 1.4 else "Negative"
        assert own.get("classification", {}).get("name") == expected
    assert {other["properties"]["objectType"] for other in nuclei + cytoplasm} == {"detection"}


def test_foci_and_a_formula_that_is_put_right(plate, translocation, cli_on_cluster, tmp_path):
    field = plate[1]["A01"]
    write(tmp_path / "in/a.tif", field.image[[0, 3]])
    command = ["run", tmp_path / "in", "--config", CONFIGS / "foci.toml", "-o", tmp_path / "a.zarr"]
    wrong = cli_on_cluster(*command, "--set", "gates.positive=nuclei.mean_dab > 0.2")
    assert wrong.returncode == 1 and all(text in wrong.stdout for text in ("1 done", "'mean_dab'", "results are safe"))
    assert "'mean_dab'" in said(cli_here("info", tmp_path / "a.zarr"))
    printed = said(cli_on_cluster(*command))
    assert "1 skipped" in printed and f"percent_positive 0, n_foci_mean {field.n_foci.mean():.4g}" in printed

    changes = ["--set", "objects.nuclei.min_area=30", "--set", "gates.positive=nuclei.n_foci >= 2"]
    said(cli_on_cluster(*command[:-1], tmp_path / "b.zarr", *changes))
    compared = said(cli_here("compare", tmp_path / "a.zarr", tmp_path / "b.zarr"))
    assert re.search(r"objects.nuclei.min_area +- +30\n", compared)
    assert re.search(rf"nuclei percent_positive +0 +{100 * np.mean(field.n_foci >= 2):.4g}\n", compared)


def test_linked_sets_keep_their_families_and_their_parents(plate, run, tmp_path):
    field = plate[1]["A01"]
    # The second time has the same nuclei, numbered backwards up to the greatest label there is.
    backwards = np.where(field.nuclei > 0, 2**32 - field.nuclei, 0)
    for t, labels in enumerate([field.nuclei, backwards]):
        write(tmp_path / f"in/a_t{t}.tif", field.image[[0, 3]])
        write(tmp_path / f"masks/a_t{t}.tif", labels.astype(np.uint32))
    sets = {
        "nuclei": {"labels": tmp_path / "masks"},
        "cells": {"seeds": "nuclei", "distance": 3},
        "foci": {"method": "spots", "channels": [1], "parent": "nuclei"},
    }
    _, collection = run(tmp_path / "in", objects=sets, input={"pattern": "a_t{t}.tif"})
    options = {"stack": True, "link": True}
    for format in ("csv", "parquet", "gpkg"):
        collection.export(tmp_path / "to", format, **options)
    table = pd.read_csv(tmp_path / "to/regions.csv")
    foci = table[table.level == "foci"]
    assert foci.parent[foci.t == 0].tolist() == foci.parent[foci.t == 1].tolist()
    assert collection.stacks["in/a.tif"].link("foci").regions.parent.tolist() == foci.parent.tolist()
    assert (pd.read_csv(tmp_path / "to/linked.csv").n_planes == 2).all()

    nuclei, cells, _ = map(tifffile.imread, collection.export(tmp_path / "to", "tiff", **options))
    np.testing.assert_array_equal(nuclei, [field.nuclei] * 2)
    np.testing.assert_array_equal(cells[nuclei > 0], nuclei[nuclei > 0])
    (image,) = collection.export(tmp_path / "to", "ome-zarr", **options)
    np.testing.assert_array_equal(zarr.open_array(image / "labels/cells/0"), cells)
    for cell in features(collection.export(tmp_path / "to", "geojson", "cells", **options)[0]):
        assert cell["nucleusGeometry"]["plane"] == cell["geometry"]["plane"]
        assert shapely.geometry.shape(cell["nucleusGeometry"]).area == cell["properties"]["nuclei_area"]
    unlinked = collection.export(tmp_path / "plain", "geojson", "nuclei")[1]
    assert {nucleus["properties"]["label"] for nucleus in features(unlinked)} == set(backwards[backwards > 0])


def write_slide(path, seed):
    """Tumour on the left, and pink stroma with fewer positive nuclei on the right. Gives the DAB of each's nuclei."""
    tumour, _, of_tumour = simulated.stained_field(seed, (240, 192), positive=0.7)
    stroma, _, of_stroma = simulated.stained_field(seed + 1, (240, 120), positive=0.2)
    pink = (stroma * 10 ** (-0.15 * np.array([0.07, 0.99, 0.11]))).astype(np.uint8)
    path.parent.mkdir(parents=True)
    tifffile.imwrite(path, np.hstack([tumour, pink]), resolution=(2e4, 2e4), resolutionunit="centimeter")
    return {"tumour": of_tumour, "stroma": of_stroma}


def test_ki67_as_it_is_and_with_a_model_of_tissue(cli_on_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dab = write_slide(tmp_path / "in/a.tif", 0)
    grades = np.digitize(np.concatenate(list(dab.values())), [0.2, 0.4, 0.6])
    printed = said(cli_on_cluster("run", "in", "-o", "all.zarr", "--config", CONFIGS / "ki67.toml"))
    assert f"percent_positive {100 * np.mean(grades > 0):.4g}, h_score {100 * grades.mean():.4g}" in printed

    write_slide(tmp_path / "examples/images/a.tif", 2)
    widths = {"tumour": 192, "stroma": 120}
    truth = np.tile(np.repeat([1, 2], list(widths.values())), (240, 1))
    write_drawing(tmp_path / "examples/truth/a.geojson", truth, dict(enumerate(widths, start=1)))
    learned(tmp_path / "examples", "classes", "unlabelled").save(tmp_path / "tissue.model")
    text = re.sub(r"^# (?=\[objects|\w+ = )", "", (CONFIGS / "ki67.toml").read_text(), flags=re.MULTILINE)
    (tmp_path / "ki67.toml").write_text(text)
    said(cli_on_cluster("run", "in", "-o", "tissue.zarr", "--config", "ki67.toml"))
    collection = modeseek.open("tissue.zarr")
    nuclei = collection["in/a.tif"].regions("nuclei")
    assert nuclei.parent_class.tolist() == np.where(nuclei.centroid_x < 192, "tumour", "stroma").tolist()
    summary = collection.summary("nuclei", parent="tissue")
    for name, width in widths.items():
        row = summary.loc["in/a.tif", name]
        assert row.percent_positive == pytest.approx(100 * np.mean(dab[name] > 0))
        assert row.density_per_mm2 == pytest.approx(dab[name].size / (240 * width * 0.0005**2), rel=0.03)
    assert "tumour" in said(cli_here("summary", "tissue.zarr", "--level", "nuclei", "--parent", "tissue"))

    tissue, found = map(features, collection.export("to", "geojson", ["tissue", "nuclei"]))
    assert {area["properties"]["classification"]["name"] for area in tissue} == set(widths)
    classes = [nucleus["properties"]["classification"]["name"] for nucleus in found]
    assert sorted(classes) == sorted(np.array(["Negative", "1+", "2+", "3+"])[grades])
    collection.export("to", "csv", link=True)
    for name, column in [("regions", "parent_class"), ("linked", "mean_dab")]:
        exported = pd.read_csv(f"to/{name}.csv").query("level == 'nuclei'")
        assert exported[column].tolist() == pytest.approx(nuclei[column].tolist())
