import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from scipy.cluster import hierarchy

import modeseek
from helpers import assert_same_results, holes, mosaic, same_partition
from modeseek.results.windows import read_window


@pytest.fixture
def collection(run, images):
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(images / "<b>.ome.tif", mosaic(4, n_channels=5).T, metadata=metadata)
    (images / "list.csv").write_text(
        "path,dose,drug\n00.png,1,a\n01.png,2,a\n02.png,2,b\n<b>.ome.tif,3,b\ngone.png,1,b"
    )
    return run(images / "list.csv")[1]


def never(*args, **options):
    raise AssertionError("computed")


def test_select(collection):
    scores = collection.metrics.E.sel(level="pre")
    assert list(collection.select(scores == scores.max())) == [scores.idxmax().item()]
    assert (
        list(collection.select("0*", dose=2)) == list(collection.select(["02.png", "01.png"])) == ["01.png", "02.png"]
    )
    chosen = collection.select(drug="b").select(dose=[1, 2])
    assert (
        list(chosen) == ["02.png"]
        and "00.png" not in chosen
        and chosen.metrics.status.values.tolist() == ["done", "failed"]
    )


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda c: c["00.jpg"], "'00.png'"),
        (lambda c: c["gone.png"], "failed"),
        (lambda c: c["00.png"].regions("object"), "'objects'"),
        (lambda c: c.regions("Refined"), "'refined'"),
        (lambda c: c["00.png"].trees["merged"], "'merge'"),
        (lambda c: c.select(dosis=1), "'dose'"),
        (lambda c: c["00.png"].adjacency(np.ones((24, 30), int)), "Only Result.regions"),
        (lambda c: c.regions(np.ones((24, 30), int)), "Only Result.regions"),
    ],
)
def test_a_wrong_name_lists_near_ones(collection, ask, message):
    with pytest.raises(KeyError, match=message):
        ask(collection)


def test_one_lazy_table_of_all_regions(collection, client):
    with dask.config.set(scheduler=never):
        lazy = collection.regions("refined")
    table = client.compute(lazy).result()
    assert table.groupby("image").area.sum().tolist() == [720] * 4
    assert table.groupby("drug").label.count().sum() == collection.metrics.n_regions.sel(level="refined").sum()
    own = collection["<b>.ome.tif"].regions("refined")
    pd.testing.assert_frame_equal(table[table.dose == 3][own.columns].reset_index(drop=True), own)
    assert own.area_physical.sum() == 180 and set(own.unit) == {"µm"} and table[table.dose < 3].mean_4.isna().all()
    assert collection.select("none").regions("pre").compute().empty


def test_one_lazy_array_of_labels(collection):
    with pytest.raises(modeseek.SettingsError, match="2 sizes"):
        _ = collection.labels
    with pytest.raises(modeseek.SettingsError, match="None of these images has a result"):
        _ = collection.select("none").labels
    with dask.config.set(scheduler=never):
        labels = collection.select(height=24).labels
    assert labels.dims == ("image", "level", "y", "x") and labels.dose.values.tolist() == [1, 2, 2]
    np.testing.assert_array_equal(labels.sel(image="01.png"), collection["01.png"].labels)
    np.testing.assert_array_equal(labels.max(["y", "x"]), collection.metrics.n_regions[:3])


def test_a_result_is_the_same_in_memory_and_in_a_store(collection):
    stored = collection["01.png"]
    in_memory = modeseek.segment(mosaic(1))
    assert isinstance(stored, modeseek.Result) and isinstance(collection.select("0*"), modeseek.Collection)
    assert_same_results(stored, in_memory)
    for name in ("labels", "filtered", "convergence"):
        xr.testing.assert_equal(getattr(stored, name), getattr(in_memory, name))
        assert getattr(stored, name).dtype == getattr(in_memory, name).dtype
    assert set(stored.attrs) - set(in_memory.attrs) == {"source", "plane", "coords", "seconds", "digest", "version"}


def test_region_tables_do_not_depend_on_the_order_of_json_keys(collection):
    before = collection["01.png"]
    tables = {level: before.regions(level) for level in before.levels}
    path = Path(collection.store.location) / "images/01.png/zarr.json"
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    after = collection["01.png"]
    assert after.levels == list(tables) != list(after.description.levels)
    for level, table in tables.items():
        pd.testing.assert_frame_equal(after.regions(level), table)


def test_opening_imports_no_compiler_and_reprs_escape(collection):
    script = (
        "import sys, modeseek; c = modeseek.open(sys.argv[1]); c.metrics, c['00.png'].labels.values, repr(c); "
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, collection.store.location], text=True) == "False\n"
    for shown in (collection, collection["<b>.ome.tif"]):
        assert "&lt;b&gt;" in shown._repr_html_() and "<b>" not in shown._repr_html_() and "objects" in repr(shown)


@pytest.mark.parametrize("name", ["scale", "merge"])
def test_nodes(name):
    image = mosaic(2)
    valid = holes(2, (24, 30))
    valid[:, 12] = False
    result = modeseek.segment(image, mask=valid)
    tree = result.trees[name]
    for node in range(len(tree)):
        mask = tree.mask(node)
        assert tree.area[node] == mask.sum() and tree.mean[node] == pytest.approx(image[mask].mean(axis=0))
        assert node < tree.n_leaves or (sum(map(tree.mask, tree.children(node))) == mask).all()
        assert tree.ancestors(node).tolist() == [n for n in range(node + 1, len(tree)) if tree.mask(n)[mask].all()]
    cut = tree.cut(n_regions=6)
    for y, x in [(0, 0), (7, 12), (20, 25)]:
        assert tree.node_at(y, x, n_regions=6) == (tree.nodes(n_regions=6)[cut[y, x] - 1] if valid[y, x] else None)
    np.testing.assert_array_equal(tree.window(slice(3, 20, 2), slice(5, None, 3)).cut(n_regions=6), cut[3:20:2, 5::3])
    np.testing.assert_allclose(tree.mean_color(n_regions=6)[cut == 2][0], image[cut == 2].mean(axis=0))
    np.testing.assert_allclose(tree.mean_color(0), result.mean_color({"scale": "modes", "merge": "patches"}[name]))

    pairs = [*zip(cut[1:].flat, cut[:-1].flat, strict=True), *zip(cut[:, 1:].flat, cut[:, :-1].flat, strict=True)]
    touching = Counter(tuple(sorted(pair)) for pair in pairs if min(pair) and pair[0] != pair[1])
    assert tree.adjacency(n_regions=6).set_index(["a", "b"]).length.to_dict() == touching

    linkage = tree.to_linkage()
    assert hierarchy.is_valid_linkage(linkage) and hierarchy.is_monotonic(linkage) and linkage[-1, 3] == tree.n_leaves
    for height in (0.01, 0.08, 0.2, 0.5):
        assert same_partition(
            np.append(0, hierarchy.fcluster(linkage, height, "distance"))[tree.cut(0)], tree.cut(height)
        )


def test_an_overview_reads_a_block_at_a_time():
    values = np.arange(5000 * 2100).reshape(5000, 2100)
    asked = []
    found = read_window(
        lambda window: asked.append(values[window].shape) or values[window], values.shape, np.s_[3::7, ::9]
    )
    np.testing.assert_array_equal(found, values[3::7, ::9])
    assert np.max(asked) <= 2048


@pytest.mark.parametrize("lazy", [False, True])
def test_a_dataarray_in_place_of_files(run, lazy):
    coords = {"image": ["a", "b/1", "b/2"], "dose": ("image", [1, 2, 3])}
    array = xr.DataArray([mosaic(seed) for seed in range(3)], coords, ("image", "y", "x", "c")).transpose("c", ...)
    array = array.chunk(image=2, y=10) if lazy else array
    assert run(array[:, :2])[0].done == 2
    summary, collection = run(array)
    assert (summary.done, summary.skipped) == (1, 2) and collection.metrics.dose.values.tolist() == [1, 2, 3]
    np.testing.assert_array_equal(collection["b/2"].labels, modeseek.segment(mosaic(2)).labels)
    with pytest.raises(modeseek.StoreError, match="other files under the ids"):
        run(array // 2)
    with pytest.raises(modeseek.InputError, match="relative paths"):
        run(array.assign_coords(image=["a", "../b", "c"]))
