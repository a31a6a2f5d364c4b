"""`Collection.summary` against sums over the pixels themselves. It is here because it needs the learned models."""

import numpy as np
import pandas as pd
import pytest
import tifffile

import modeseek
from modeseek.config.model import decode, model_of
from modeseek.results.collections import batches
from teaching import CLASS_NUMBERS, discs, fields

EMPTY = np.random.default_rng(0).normal(200, 25, (72, 96)).astype(np.uint16)
# The pixels, the well, and the side of a pixel with its unit. No pixels make a failure.
PLATE = {
    "a": (discs(10)[0], "A2", 0.5, "µm"),
    "b": (discs(11, (48, 48))[0] * 2, "A2", 250, "nm"),
    "c": (None, "A2", None, None),
    "d": (EMPTY, "A10", 0.5, "µm"),
    "e": (None, "B1", None, None),
    "f": (discs(12)[0], "B2", 0.5, "µm"),
    "g": (discs(13)[0], "B2", None, None),
    "h": (discs(14)[0], "", 0.5, "µm"),
}


def write_sized(path, pixels, side, unit):
    metadata = {"axes": "CYX"[-pixels.ndim :]}
    for axis in "XY" if side else "":
        metadata |= {f"PhysicalSize{axis}": side, f"PhysicalSize{axis}Unit": unit}
    tifffile.imwrite(path, pixels, photometric="minisblack", metadata=metadata)


@pytest.fixture(scope="module")
def plate(client, disc_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plate")
    rows = ["path,well,dose,coverage"]
    for number, (name, (pixels, well, side, unit)) in enumerate(PLATE.items()):
        if pixels is not None:
            write_sized(folder / f"{name}.ome.tif", pixels, side, unit)
        rows.append(f"{name}.ome.tif,{well},{[10, 2, ''][number % 3]},low")
    (folder / "list.csv").write_text("\n".join(rows))
    settings = {"model": disc_model, "levels": ["instances", "objects"]}
    return modeseek.open(modeseek.run(folder / "list.csv", folder / "out.zarr", settings, client).store)


def objects_in(plate, name):
    """The values of the pixels of each object."""
    labels = plate[f"{name}.ome.tif"].level("instances")
    return [PLATE[name][0][labels == label] for label in range(1, labels.max() + 1)]


@pytest.mark.parametrize("images_a_batch", [1, 200])
def test_a_well_pools_its_regions_and_pixels(plate, monkeypatch, images_a_batch):
    monkeypatch.setattr(batches, "_IMAGES_A_BATCH", images_a_batch)
    a, b = objects_in(plate, "a"), objects_in(plate, "b")
    pixels = np.concatenate(a + b)
    physical = sum(map(len, a)) * 0.5**2 + sum(map(len, b)) * 0.25**2
    row = plate.summary("instances", by="well").loc["A2"].to_dict()
    assert row.pop("unit") == "µm" and len(a) != len(b) > 0
    assert row == pytest.approx(
        {
            "n_images": 2,
            "n_failed": 1,
            "n_missing": 0,
            "n_regions": len(a + b),
            "area": pixels.size,
            "area_mean": pixels.size / len(a + b),
            "area_physical": physical,
            "area_physical_mean": physical / len(a + b),
            "coverage": pixels.size / (72 * 96 + 48 * 48),
            "mean_0": pixels.mean(),
            "region_mean_0": np.mean([values.mean() for values in a + b]),
        }
    )


def test_empty_failed_unsized_and_blank_wells_are_told_apart(plate):
    table = plate.summary("instances", by="well")
    assert table.index[:-1].tolist() == ["A2", "A10", "B1", "B2"] and pd.isna(table.index[-1])
    empty, failed, partly_sized, blank = (table.iloc[row] for row in range(1, 5))
    assert empty[["n_images", "n_regions", "area", "area_physical", "coverage"]].tolist() == [1, 0, 0, 0, 0]
    assert empty[["area_mean", "mean_0"]].isna().all()
    assert failed[["n_images", "n_failed"]].tolist() == [0, 1]
    assert failed.drop(["n_images", "n_failed", "n_missing", "unit"]).isna().all()
    assert partly_sized.area > 0 and pd.isna(partly_sized.area_physical)
    assert blank.n_regions == len(objects_in(plate, "h"))


def test_several_coordinates_and_none(plate):
    table = plate.summary("instances", by=["dose", "coverage"]).reset_index()
    np.testing.assert_array_equal(table.dose, [2, 10, np.nan])
    assert table.list_coverage.tolist() == ["low"] * 3
    assert table.n_regions.tolist() == [sum(len(objects_in(plate, n)) for n in names) for names in ("bh", "adg", "f")]
    assert plate.summary("instances", by=[]).n_regions.tolist() == [table.n_regions.sum()]
    assert plate.select("none").summary("instances", by="well").empty
    assert plate.select(well="B1").summary("instances", by="well").n_failed.tolist() == [1]
    with pytest.raises(modeseek.NotFoundError, match="'well'"):
        plate.summary("instances", by="wel")


def test_every_parent_has_a_row(plate):
    table = plate.summary("instances", parent="merge_n3")
    for image_id, result in plate.items():
        parents = result.regions("instances", parent="merge_n3").parent.tolist()
        expected = {label: parents.count(label) for label in range(1, result.level("merge_n3").max() + 1)}
        assert table.loc[image_id].n_regions.to_dict() == expected
    assert table.loc["c.ome.tif"].n_failed.tolist() == [1]
    with pytest.raises(modeseek.SettingsError, match="cannot be pooled"):
        plate.summary("instances", by="well", parent="objects")


@pytest.mark.parametrize("names", [{}, dict(zip(CLASS_NUMBERS, ["wood", "field", "water"], strict=True))])
def test_classes_have_a_row_each_with_their_share_of_the_ground(run, field_model, tmp_path, names):
    model = model_of(decode(bytes(field_model)).contents.model_copy(update={"class_names": names}))
    whole, truth = fields(9)
    only_wood = whole[:, truth == CLASS_NUMBERS[0]].reshape(2, 24, -1)
    sides = {"a": 1, "b": 3, "c": 1}
    for (name, side), pixels in zip(sides.items(), [whole, only_wood, only_wood], strict=True):
        write_sized(tmp_path / f"{name}.ome.tif", pixels, side, "m")
    (tmp_path / "list.csv").write_text("path,site\na.ome.tif,north\nb.ome.tif,north\nc.ome.tif,south\n")
    _, collection = run(tmp_path / "list.csv", model=model, levels=["classes", "patches"])
    labels = {name: collection[f"{name}.ome.tif"].level("classes") for name in sides}
    ground = {name: np.array([(labels[name] == n).sum() * sides[name] ** 2 for n in CLASS_NUMBERS]) for name in sides}

    table = collection.summary("classes", by="site")
    assert table.index.names == ["site", "class"]
    for site, areas in {"north": ground["a"] + ground["b"], "south": ground["c"]}.items():
        assert table.loc[site].index.tolist() == list(names.values() if names else CLASS_NUMBERS)
        np.testing.assert_allclose(table.loc[site].area_physical, areas)
        np.testing.assert_allclose(table.loc[site].share, areas / areas.sum())
    assert (table.loc["south"].area == 0).sum() == 2

    patches = collection.summary("patches", by="site", parent="classes").loc["north"]
    both = np.concatenate([labels["a"].ravel(), labels["b"].ravel()])
    assert patches.area.tolist() == [(both == number).sum() for number in (0, *CLASS_NUMBERS)]
