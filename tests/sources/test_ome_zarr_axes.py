"""The order, units and translation of OME-Zarr's axes, from a source to what modeseek writes."""

import numpy as np
import pytest
import zarr

from modeseek.config import InputSettings
from modeseek.sources.image_file import ImageFile
from modeseek.store.layout import multiscales

DATA = np.arange(2 * 20 * 30, dtype="uint16").reshape(2, 20, 30)
MICROMETRES = {"y": "micrometer", "x": "micrometer"}


def steps(order, scale, translation):
    return [
        {"type": "scale", "scale": [scale.get(name, 1) for name in order]},
        {"type": "translation", "translation": [translation.get(name, 0) for name in order]},
    ]


def picture_of(path, order, units, levels, *, names=None, overall=(), pyramid_level=0):
    group = zarr.create_group(path, zarr_format=2)
    group.create_array("0", data=np.einsum(f"cyx->{order}", DATA))
    axes = [
        {"name": name, "type": "channel" if axis == "c" else "space"} | ({"unit": units[axis]} if axis in units else {})
        for axis, name in zip(order, names or order, strict=True)
    ]
    datasets = [{"path": "0", "coordinateTransformations": level} for level in levels]
    group.attrs["multiscales"] = [{"axes": axes, "datasets": datasets, "coordinateTransformations": list(overall)}]
    with ImageFile(str(path), InputSettings(pyramid_level=pyramid_level)) as file:
        return file.read()


@pytest.mark.parametrize(
    ("order", "names"), [("cyx", None), ("yxc", None), ("cxy", None), ("xcy", None), ("yxc", ["row", "col", "stain"])]
)
def test_axes_come_in_any_order_each_with_its_unit(tmp_path, order, names):
    level = steps(order, {"y": 300, "x": 0.2}, {"y": 12000, "x": 34})
    picture = picture_of(tmp_path, order, {"y": "nanometer", "x": "micrometer"}, [level], names=names)
    np.testing.assert_array_equal(picture.values, DATA)
    assert picture.facts.as_dict() == {"pixel_size": [0.3, 0.2], "unit": "µm", "translation": [12, 34]}


def test_the_whole_images_steps_come_after_a_levels_own(tmp_path):
    levels = [steps("cyx", {}, {}), steps("cyx", {"y": 2, "x": 2}, {"y": 0.5, "x": 0.5})]
    overall = steps("cyx", {"y": 4, "x": 8}, {"y": 100, "x": 200})
    facts = picture_of(tmp_path, "cyx", MICROMETRES, levels, overall=overall, pyramid_level=1).facts
    assert (facts.pixel_size, facts.translation, facts.downsample) == ([8, 16], [102, 204], [2, 2])


@pytest.mark.parametrize("units", [MICROMETRES, {"y": "angstrom", "x": "angstrom"}, {}])
def test_every_level_that_is_written_lies_on_its_source(tmp_path, units):
    place = {"y": 120, "x": 340}
    levels = [steps("cyx", {}, {}), steps("cyx", {"y": 2, "x": 2}, place)]
    facts = picture_of(tmp_path, "cyx", units, levels, pyramid_level=1).facts
    [written] = multiscales("cyx", ["0", "1"], facts, "a")["multiscales"]
    assert written["axes"][2].get("unit") == units.get("x")
    expected = [steps("cyx", {"y": side, "x": side}, place) for side in (2, 4)]
    assert [dataset["coordinateTransformations"] for dataset in written["datasets"]] == expected
