"""What is read of a result whose tables and trees are large. Small parts stand in for a slide's."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from rasterio import Affine

import modeseek
from helpers import holes, write_map
from modeseek.results.collections import batches
from modeseek.results.contents import ContentsInStore
from modeseek.store.reading import Snapshot

ROWS_A_PART = 7


def squares(seed):
    """Twenty squares of random colours, (24, 30, 3)."""
    return np.kron(np.random.default_rng(seed).integers(0, 255, (4, 5, 3)), np.ones((6, 6, 1))).astype(np.uint8)


@pytest.fixture(scope="module")
def collection(client, tmp_path_factory):
    """A flat image between two of many regions. They span the globe, and a channel that is not segmented has gaps."""
    folder = tmp_path_factory.mktemp("slides") / "in"
    folder.mkdir()
    for name, image in {"a": squares(0), "b": np.ones((24, 30, 3)), "c": squares(1)}.items():
        bands = np.moveaxis(image, 2, 0).astype(np.float32)
        bands[2, ::3] = np.nan
        write_map(folder / f"{name}.tif", bands, crs=4326, transform=Affine(6, 0, 0, 0, -6, 80))
    settings = {"levels": ["objects"], "input": {"channels": [0, 1]}}
    return modeseek.open(modeseek.run(folder, folder.with_name("out.zarr"), settings, client).store)


@pytest.fixture
def rows_read(monkeypatch):
    """The number of rows of each read of a region table."""
    counts = []
    regions = ContentsInStore.regions
    monkeypatch.setattr("modeseek.results.images.levels._FEW_ROWS", 0)
    monkeypatch.setattr(
        ContentsInStore, "regions", lambda self, rows: counts.append(rows.stop - rows.start) or regions(self, rows)
    )
    return counts


@pytest.mark.parametrize("level", ["patches", "merge_n9"])
@pytest.mark.parametrize("rows", [slice(3), slice(2, 6), slice(-2, None), slice(5, 2), slice(4, 10**6)])
def test_some_rows_are_those_of_the_whole_table(collection, rows_read, level, rows):
    result = collection["in/a.tif"]
    part = result.columns(level, parent="objects", rows=rows)
    for name, values in result.columns(level, parent="objects").items():
        np.testing.assert_array_equal(part[name], values[rows])
    np.testing.assert_array_equal(result.n_missing(level, rows=rows), result.n_missing(level)[rows])


def test_rows_with_a_step_are_refused(collection):
    with pytest.raises(modeseek.SettingsError, match="no step"):
        collection["in/a.tif"].columns("patches", rows=slice(None, None, 2))


def test_a_long_table_is_summarized_listed_and_exported_by_parts(collection, rows_read, monkeypatch, tmp_path):
    def answers(folder):
        exported = pd.read_csv(collection.export(folder, "csv")[1])
        listed = pd.concat(collection.region_tables("patches"), ignore_index=True)
        return exported, listed, collection.summary("patches")

    at_once = answers(tmp_path / "at once")
    assert max(rows_read) > 2 * ROWS_A_PART
    rows_read.clear()
    monkeypatch.setattr(batches, "_ROWS_A_BATCH", ROWS_A_PART)
    monkeypatch.setattr(batches, "_IMAGES_A_BATCH", ROWS_A_PART)
    for found, expected in zip(answers(tmp_path / "by parts"), at_once, strict=True):
        pd.testing.assert_frame_equal(found, expected)
    assert max(rows_read) == ROWS_A_PART
    assert collection.regions("patches").label.compute().tolist() == at_once[1].label.tolist()


def test_a_cut_reads_the_rows_of_its_leaves_once(collection, rows_read):
    result = collection["in/a.tif"]
    for query in (result.regions, result.metrics_of, result.region_means, result.n_missing):
        query("merge_n5")
    assert rows_read == [result.n_regions("patches")]


def test_a_window_is_painted_from_its_own_rows(collection, rows_read):
    result = collection["in/a.tif"]
    window = np.s_[8:10, 8:16]  # on two squares
    np.testing.assert_array_equal(result.mean_color("patches", window), result.mean_color("patches")[window])
    assert rows_read[0] == 2


def test_a_window_with_no_data_is_painted_blank():
    valid = np.ones((24, 30), bool)
    valid[:6] = False
    assert np.isnan(modeseek.segment(squares(0), mask=valid).mean_color("patches", np.s_[:6, :])).all()


def test_a_first_look_reads_no_rows_and_no_whole_tree(collection, rows_read, monkeypatch, tmp_path):
    nodes_read = []
    read = Snapshot.read

    def counting(self, paths, selection=()):
        arrays = read(self, paths, selection)
        nodes_read.extend(values.size for path, values in zip(paths, arrays, strict=True) if path.startswith("trees/"))
        return arrays

    monkeypatch.setattr(Snapshot, "read", counting)
    monkeypatch.setattr("modeseek.results.images.tree._NODES_AT_ONCE", 10)
    result = collection["in/a.tif"]
    assert "merge" in result.trees and "objects" in repr(result) and isinstance(result.metrics, xr.Dataset)
    collection.report(tmp_path)
    assert nodes_read == []
    result.plot()
    assert rows_read == [] and max(nodes_read) == 10 < len(result.trees["merge"])


@pytest.mark.parametrize("name", ["merge", "scale"])
@pytest.mark.parametrize("n_nodes", [0, 6, 10_000])
def test_a_crown_is_the_top_of_its_tree(monkeypatch, name, n_nodes):
    monkeypatch.setattr("modeseek.results.images.tree._NODES_AT_ONCE", 10)
    valid = holes(2, (24, 30))
    valid[:, 12] = False  # so that the merge tree has several roots
    result = modeseek.segment(squares(2), mask=valid)
    tree = result.trees[name]
    last = range(len(tree))[::-1][:n_nodes]
    nodes = sorted({*last, *tree.roots, *(child for node in last for child in tree.children(node))})
    crown = result.trees.crown(name, n_nodes)
    assert [nodes[parent] for parent in crown.parent] == tree.parent[nodes].tolist()
    np.testing.assert_array_equal([crown.birth, crown.death], [tree.birth[nodes], tree.death[nodes]])
