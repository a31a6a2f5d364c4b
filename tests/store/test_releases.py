"""A store outlives the release that made it: it keeps opening, and never holds results of two methods."""

import re
import shutil

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import modeseek
from helpers import ROOT, assert_same_results, cli_here, editing, files_in, mosaic, write_images
from modeseek.core.boxes import Blocks
from modeseek.core.description import Facts, Georeference
from modeseek.engine import methods
from modeseek.flow.planning.survey import Image as SurveyedImage
from modeseek.flow.tiles.waves import Receipt
from modeseek.flow.tiles.workspace import InScratch
from modeseek.sources.fingerprint import Fingerprint
from modeseek.sources.image_file import ImageFile
from modeseek.store import encoding, header, upgrade
from modeseek.store.marker import Marker, Origin
from modeseek.store.root import Store


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.zarr"


def test_the_docs_list_every_field_of_the_marker():
    table = (ROOT / "docs/store.md").read_text().partition("## The marker")[2].partition("\n## ")[0]
    first_cells = [line.split("|")[1] for line in table.splitlines() if line.startswith("| `")]
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == set(Marker.model_fields)


def as_made_by(version, store):
    """Release 0.1.0 and what came before wrote down no methods."""
    with editing(store / "zarr.json") as attributes:
        attributes["modeseek"]["version"] = version
        del attributes["modeseek"]["methods"]


def test_a_store_of_the_first_release_takes_more_images(run, store, tmp_path, caplog):
    shutil.unpack_archive(ROOT / "tests/store/format-1.zip", store)
    caplog.set_level("WARNING", "modeseek")
    summary, collection = run(write_images(tmp_path / "more", 1))
    assert (summary.done, len(collection)) == (1, 3)
    assert collection.store.header.methods == methods.methods_for(collection.config)
    assert "slightly differently: filter, refine, scale space, merge tree" in caplog.text
    markers = [collection.store.marker(image_id) for image_id in collection]
    made_by = {marker.version: (marker.header or {}).get("revisions") for marker in markers}
    assert made_by == {"0.1.0": None, modeseek.__version__: methods.revisions_for(collection.config)}


def test_a_store_of_this_release_takes_more_images_without_a_word(run, images, caplog):
    caplog.set_level("WARNING", "modeseek")
    run(images)
    assert run(write_images(images, 4))[0].done == 1
    assert not caplog.text


def test_other_methods_are_refused_only_where_they_would_mix(run, images, store, monkeypatch):
    run(images)
    monkeypatch.setattr(methods, "_weights_digest", lambda: "refitted")
    assert run(images)[0].skipped == 3
    before = files_in(store)
    write_images(images, 4)
    with pytest.raises(modeseek.StoreError, match="merge tree: version 1, weights .* in the store, .*refitted now"):
        run(images)
    assert files_in(store) == before
    assert run(images, overwrite=True)[0].done == 4


def test_a_method_that_the_levels_do_not_use_does_not_matter(run, images, monkeypatch):
    run(images, levels=["refined"])
    monkeypatch.setattr(methods, "_weights_digest", lambda: "refitted")
    assert run(write_images(images, 4), levels=["refined"])[0].done == 1


def test_unknown_methods_are_refused(run, images, store):
    run(images)
    as_made_by("0.0.1", store)
    with pytest.raises(modeseek.StoreError, match="made by modeseek 0.0.1 with other methods"):
        run(write_images(images, 4))


def test_images_whose_value_scale_has_changed_are_redone(run, store, tmp_path):
    (plate := tmp_path / "plate").mkdir()
    wells = [mosaic(seed, n_channels=1)[..., 0] * np.uint16(9) for seed in range(3)]
    for seed in range(2):
        tifffile.imwrite(plate / f"{seed}.tif", wells[seed])
    run(plate)
    as_made_by("0.1.0", store)
    with editing(store / "images/plate/1.tif/zarr.json") as attributes:
        attributes["modeseek"]["value_scale"]["high"] = [65535.0]
    tifffile.imwrite(plate / "2.tif", wells[2])
    with pytest.raises(modeseek.StoreError, match="Add plate/1.tif to the inputs"):
        run(plate / "2.tif")
    summary, collection = run(plate)
    assert (summary.done, summary.skipped) == (2, 1)
    assert collection["plate/1.tif"].attrs["value_scale"]["high"] < [3000]
    Image.fromarray(mosaic(3)).save(tmp_path / "later.png")
    assert run(tmp_path / "later.png")[0].done == 1


def test_a_zarr_image_of_the_first_release_is_known_again(run, store, tmp_path):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=mosaic(0))
    run(path)
    with ImageFile(str(path), modeseek.Config().input) as file, editing(store / "images/a.zarr/zarr.json") as stored:
        stored["modeseek"]["source"] |= {
            "stamp": Fingerprint(file).stamp[:32],
            "content": Fingerprint(file).bytes_content,
        }
    assert run(path)[0].skipped == 1
    moved = shutil.move(path, tmp_path / "elsewhere/a.zarr")
    assert run(moved)[0].skipped == 1


def test_a_store_opens_with_a_setting_that_this_release_does_not_know(run, images, store, tmp_path):
    run(images)
    with editing(store / "zarr.json") as attributes:
        settings = attributes["modeseek"]["config"]
        settings["filter"]["old_threshold"] = settings["filter"].pop("stop_threshold")
        settings["gone"] = {"with": "its section"}
    assert_same_results(modeseek.open(store)["in/00.png"], modeseek.segment(mosaic(0)))
    assert "filter.old_threshold = 0.01" in cli_here("info", store).stdout
    assert modeseek.open(store).report(tmp_path / "report").exists()
    with pytest.raises(modeseek.StoreError, match="filter.old_threshold: 0.01 in the store; .* no such setting"):
        run(images)


def test_a_renamed_setting_keeps_its_value(run, images, store, monkeypatch):
    run(images, filter={"stop_threshold": 0.02})
    with editing(store / "zarr.json") as attributes:
        settings = attributes["modeseek"]["config"]["filter"]
        settings["old_threshold"] = settings.pop("stop_threshold")
    monkeypatch.setitem(upgrade.RENAMED_SETTINGS, "filter.old_threshold", "filter.stop_threshold")
    assert modeseek.open(store).config.filter.stop_threshold == 0.02
    assert run(images, filter={"stop_threshold": 0.02})[0].skipped == 3


@pytest.mark.parametrize(("format", "is_packed"), [(1, False), (2, True)])
def test_a_store_from_before_features_opens_unchanged_and_keeps_its_format(run, images, store, format, is_packed):
    assert run(images, output={"packed": is_packed})[1].store.header.format == 3
    with editing(store / "zarr.json") as attributes:
        attributes["modeseek"] |= {"format": format, "revisions": {}}
        del attributes["modeseek"]["features"]
    before = files_in(store)
    assert_same_results(modeseek.open(store)["in/00.png"], modeseek.segment(mosaic(0)))
    assert files_in(store) == before
    summary, collection = run(write_images(images, 4), output={"packed": is_packed})
    assert (summary.done, summary.skipped, collection.store.header.format) == (1, 3, format)
    assert (store / "images/in/03.png.zip").exists() == is_packed


def test_an_unknown_feature_is_refused_by_name(run, images, store):
    run(images)
    with editing(store / "zarr.json") as attributes:
        attributes["modeseek"]["features"] = ["holograms"]
    for attempt in (lambda: modeseek.open(store), lambda: run(images, overwrite=True)):
        with pytest.raises(modeseek.StoreError, match="does not know: holograms. Upgrade"):
            attempt()


def test_a_georeference_has_the_keys_that_the_digests_of_stored_sources_include():
    facts = Facts(georeference=Georeference(epsg=None, transform=None)).as_dict()
    assert list(facts["georeference"]) == ["epsg", "transform", "wkt", "control_points", "rpcs", "centres", "tags"]


@pytest.mark.parametrize("is_listed", [False, True])
def test_an_image_of_the_first_release_whose_source_is_gone_stays(run, store, tmp_path, is_listed, caplog):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", mosaic(0, n_channels=1)[..., 0])
    run(tmp_path / "a.tif")
    as_made_by("0.1.0", store)
    (tmp_path / "a.tif").unlink()
    (tmp_path / "list.txt").write_text("a.tif\nb.tif\n" if is_listed else "b.tif\n")
    caplog.set_level("WARNING", "modeseek")
    summary, collection = run(tmp_path / "list.txt")
    assert (summary.done, summary.failed, list(collection)) == (1, {}, ["a.tif", "b.tif"])
    assert "a.tif keep the value scale of modeseek 0.1.0" in caplog.text


def test_an_interrupted_tiled_image_keeps_no_shard_of_other_codecs(tmp_path, monkeypatch):
    config = modeseek.Config()
    store = Store(str(tmp_path), header.Header.new(config, {}))
    image = SurveyedImage("a", "a.png", "", {}, (1, 40, 40), Origin(path="a.png"))
    blocks = Blocks((40, 40), (16, 16))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(encoding, "VERSION", encoding.VERSION - 1)
        interrupted = InScratch(image, blocks, [], store, config).scratch
        interrupted.begin()
        interrupted.finish("labels", Receipt())
        assert interrupted.outcome("labels", Receipt)
    resumed = InScratch(image, blocks, [], store, config).scratch
    resumed.begin()
    assert resumed.outcome("labels", Receipt) is None
