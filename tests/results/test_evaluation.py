import json

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
import tifffile
from PIL import Image
from scipy.io import savemat

import modeseek
from helpers import cli, holes, mosaic, same_partition, write_images, write_map
from modeseek.cli.tables import print_evaluation
from modeseek.engine.measure import agreement
from modeseek.evaluation.matching import match_truths
from modeseek.evaluation.rasters import read_segments
from modeseek.learning.examples import input_files, pair_with_truths
from reference import benchmark
from teaching import in_this_process

MEASURES = {"covering": benchmark.covering, "pri": benchmark.rand_index, "vi": benchmark.variation_of_information}


def truth(seed, shape=(24, 30)):
    return (
        np.unique(mosaic(seed, shape, noise=0).reshape(-1, 3), axis=0, return_inverse=True)[1]
        .reshape(shape)
        .astype(np.uint8)
    )


def test_scores_follow_their_definitions(run, images, tmp_path, client):
    summary, collection = run(images)
    truths = {"in/00.png": [truth(0)], "in/01.png": [truth(1)], "in/02.png": [truth(2), truth(3)]}
    (tmp_path / "truth").mkdir()
    Image.fromarray(mosaic(0, noise=0)).save(tmp_path / "truth/00.PNG")
    tifffile.imwrite(tmp_path / "truth/01.tif", truth(1).astype(np.int32) - 99)
    cells = np.empty((1, 2), object)
    cells[0] = [{"Segmentation": each} for each in truths["in/02.png"]]
    savemat(tmp_path / "truth/02.mat", {"groundTruth": cells})
    found = modeseek.evaluate(summary.store, tmp_path / "truth", client)

    for name, measure in MEASURES.items():
        weights = [1, 1, 2] if name == "covering" else None

        def each_image(labels_of, measure=measure):
            return [np.mean([measure(labels_of(collection[i]), t) for t in truths[i]]) for i in truths]

        expected = np.average(each_image(lambda result: result.level("refined")), weights=weights)
        assert found.levels[name]["refined"] == pytest.approx(expected)
        heights = 0.0501 * 1.1 ** np.arange(27)
        table = np.array([each_image(lambda result, h=h: result.trees["scale"].cut(h)) for h in heights])
        best = np.min if name == "vi" else np.max
        assert found.trees[f"{name}_ods"]["scale"] == pytest.approx(best(np.average(table, axis=1, weights=weights)))
        assert found.trees[f"{name}_ois"]["scale"] == pytest.approx(np.average(best(table, axis=0), weights=weights))
    assert found.trees.f_ods["merge"] >= found.levels.f["objects"] and 0.5 < found.levels.recall["refined"] <= 1


@pytest.mark.parametrize("seed", range(4))
def test_boundary_matchings_are_as_large_as_can_be(seed):
    shape, rng = (200, 300), np.random.default_rng(seed)
    true = agreement.boundary_of(truth(seed, shape), np.ones(shape, bool))
    strength = (np.roll(true, 2, axis=0) | np.roll(true, 1, axis=1)) * holes(seed, shape) * rng.random(shape)
    heights = np.array([0, 0.3, 0.8])
    counts = agreement.boundary_counts(strength, [true], heights)
    for height, row in zip(heights, counts, strict=True):
        matched = benchmark.n_matched(strength > height, true, 0.0075 * np.hypot(*shape))
        assert row.tolist() == [(strength > height).sum(), matched, true.sum(), matched]


def test_what_cannot_be_scored_is_reported(run, tmp_path, capsys):
    summary, _ = run(write_images(tmp_path / "in", 4), levels=["refined"])
    (tmp_path / "truth").mkdir()
    for name, labels in [("00", truth(0)), ("01", truth(1).T), ("other", truth(2))]:
        Image.fromarray(labels).save(tmp_path / f"truth/{name}.png")
    (tmp_path / "truth/02.mat").write_text("no")
    found = json.loads(cli("evaluate", summary.store, "--truth", tmp_path / "truth", "--json").stdout)
    assert found["n_images"] == 1 and found["unused_truths"] == [str(tmp_path / "truth/other.png")]
    for why, word in zip(found["skipped"].values(), ["size", "not a label image", "no truth"], strict=True):
        assert word in why
    print_evaluation(found)
    assert "Not scored: in/01.png" in capsys.readouterr().out


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("kind", ["grey.png", "deep.png", "palette.png", "alpha.png", "grey.tif", "palette.tif"])
def test_a_truth_keeps_its_segments_and_is_turned_upright(tmp_path, kind, orientation):
    labels = truth(0)
    path = tmp_path / kind
    if kind.endswith(".tif"):
        palette = {"colormap": np.zeros((3, 256), np.uint16)} if kind == "palette.tif" else {}
        tifffile.imwrite(path, labels, extratags=[(274, "H", 1, orientation)], **palette)
    else:
        other_samples = {
            "deep.png": labels.astype(np.uint16) + 1000,
            "alpha.png": np.dstack([0 * labels] * 3 + [labels]),
        }
        image = Image.fromarray(other_samples.get(kind, labels))
        if kind == "palette.png":
            image.putpalette([255, 0, 0] * 256)  # every label has the same colour
        exif = Image.Exif()
        exif[274] = orientation
        image.save(path, exif=exif)
    (found,) = read_segments(str(path))
    upright = np.rot90(labels, -1) if orientation == 6 else labels
    assert found.shape == upright.shape and same_partition(found, upright)


def test_a_stack_is_no_truth(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([truth(0)] * 5), metadata={"axes": "ZYX"})
    with pytest.raises(modeseek.InputError, match="Save each plane"):
        read_segments(str(tmp_path / "a.tif"))


def test_equal_names_are_told_apart_by_folder_or_not_at_all(tmp_path):
    for name in ("p1/A01.png", "p2/A01.png", "B02.png", "m@z1.png", "C.1.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    ids = ["x/p1/A01.tif", "x/p2/A01.tif", "x/p3/A01.tif", "x/p1/B02.tif", "x/p2/B02.tif", "m.ome.tif@z1", "C.2.tif"]
    matches = match_truths(ids, str(tmp_path))
    assert {name: path.removeprefix(f"{tmp_path}/") for name, path in matches.truth_of.items()} == {
        "x/p1/A01.tif": "p1/A01.png",
        "x/p2/A01.tif": "p2/A01.png",
        "m.ome.tif@z1": "m@z1.png",
    }
    assert list(matches.ambiguous) == ["x/p1/B02.tif", "x/p2/B02.tif"]


def test_the_merge_tree_reaches_its_scores_on_val(run, data, client):
    summary, _ = run(data / "bsds500/images/val", levels=["objects"])
    found = modeseek.evaluate(summary.store, data / "bsds500/groundTruth/val", client)
    tree = found.trees.loc["merge"]
    assert tree.covering_ods >= 0.620 and tree.covering_ois >= 0.675 and tree.pri_ods >= 0.815 and tree.vi_ods <= 1.53
    assert found.levels.covering["objects"] >= tree.covering_ods - 0.01


def test_masks_beside_their_images_are_truths_and_no_images(run, tmp_path, client, caplog):
    folder = write_images(tmp_path / "in", 2)
    Image.fromarray(truth(0)).save(folder / "00_masks.png")
    summary, collection = run(folder, levels=["refined"])
    assert list(collection) == ["in/00.png", "in/01.png"] and summary.passed_over == {"masks": 1}
    (tmp_path / "apart").mkdir()
    Image.fromarray(truth(0)).save(tmp_path / "apart/00.png")
    expected = modeseek.evaluate(summary.store, tmp_path / "apart", client)

    run(folder / "00_masks.png", levels=["refined"])  # by itself it is an image
    (tmp_path / "link").symlink_to(folder)
    for place in (folder, tmp_path / "link"):
        found = modeseek.evaluate(summary.store, place, client)
        assert found.levels.equals(expected.levels) and found.skipped["in/01.png"] == "no truth has its name"

    inverted = np.pad(np.zeros((4, 10), np.uint8), 10, constant_values=255)
    Image.fromarray(inverted).save(folder / "00_masks.png")
    modeseek.evaluate(summary.store, folder, client, task="instances")
    assert "00_masks.png: 255 is read as the background" in caplog.text


def test_truths_that_cannot_be_read_are_refused_before_a_cluster_is_needed(run, images):
    summary, _ = run(images, levels=["refined"])
    progress = modeseek.Progress()
    progress.begin = lambda stage, total=0: pytest.fail(stage) if stage != "finding images" else None
    for name, cause in [(None, "only the images themselves"), ("00_seg.npy", "Cellpose"), ("00.zip", "ImageJ")]:
        if name:
            (images / name).write_text("unreadable")
        with pytest.raises(modeseek.InputError, match=cause):
            modeseek.evaluate(summary.store, images, progress=progress)
        with pytest.raises(modeseek.InputError, match=cause):
            modeseek.learn(images, images, "instances", progress=progress)


def test_one_layer_scores_many_scenes(run, tmp_path, client):
    (tmp_path / "in").mkdir()
    for number in range(3):
        place = rasterio.Affine(10, 0, 500_000 + 1000 * number, 0, -10, 5_000_000)
        square = np.pad(np.full((10, 10), 200, np.uint8), 10)
        write_map(tmp_path / f"in/{number}.tif", square, crs="EPSG:32633", transform=place)
    fields = shapely.to_wkb([shapely.box(east + 100, 4_999_800, east + 200, 4_999_900) for east in (500_000, 502_000)])
    pyogrio.raw.write(str(tmp_path / "in/fields.gpkg"), fields, [], [], geometry_type="Polygon", crs="EPSG:32633")
    summary, _ = run(tmp_path / "in", levels=["refined"])
    found = modeseek.evaluate(summary.store, tmp_path / "in", client, task="instances")
    assert found.levels.f1["refined"] == 1 and list(found.skipped) == ["in/1.tif"]
    folder, settings = (tmp_path / "in").as_posix(), modeseek.Config().input
    pairs = pair_with_truths(input_files(folder, folder, settings), folder, settings, in_this_process)
    assert [pair.id for pair in pairs] == ["in/0.tif", "in/2.tif"]
