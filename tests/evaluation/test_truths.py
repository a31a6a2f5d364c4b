import json
import tracemalloc

import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from PIL import Image
from rasterio.warp import transform_geom

from helpers import same_partition, write_map
from modeseek import InputError, SettingsError
from modeseek.config import InputSettings
from modeseek.core.boxes import Box
from modeseek.core.description import Facts
from modeseek.evaluation.matching import match_truths
from modeseek.evaluation.truth import meaning_of, open_truth
from modeseek.sources.discovery import find_images
from modeseek.sources.image_file import ImageFile
from modeseek.store import upgrade
from truths import RING, SHAPE, TWO_PARTS, annotation, covered, feature, read, write


@pytest.mark.parametrize("kind", ["grey.png", "rgb.png", "bit.tif", "float.tif"])
def test_each_piece_of_a_mask_is_an_object(tmp_path, kind):
    mask = covered(TWO_PARTS)
    if kind.endswith(".png"):
        Image.fromarray(mask).convert("RGB" if kind == "rgb.png" else "L").save(tmp_path / kind)
    else:
        tifffile.imwrite(
            tmp_path / kind, mask if kind == "bit.tif" else mask.astype(np.float32), photometric="minisblack"
        )
    labels, known = read(tmp_path / kind)
    np.testing.assert_array_equal(labels, covered(TWO_PARTS.geoms[0]) + 2 * covered(TWO_PARTS.geoms[1]))
    assert known.all()


def test_a_label_in_two_pieces_is_one_object_even_in_a_box_that_has_no_other(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 70_000 * covered(TWO_PARTS) + 5 * covered(RING))
    np.testing.assert_array_equal(
        read(tmp_path / "a.tif", box=Box((0, 28), (40, 50))).labels, covered(TWO_PARTS)[:, 28:]
    )


def test_a_large_truth_is_never_held_whole(tmp_path):
    shape = (12_288, 12_288)
    tiles = (np.full((512, 512), index == 25, np.uint8) for index in range(24 * 24))
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=shape, dtype=np.uint8, tile=(512, 512), compression="zstd")
    tracemalloc.start()
    labels, _ = read(tmp_path / "a.tif", "classes", "background", Box((500, 500), (600, 600)), shape=shape)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert labels.sum() == 88 * 88 and peak < np.prod(shape) / 10


def test_a_pyramid_gives_the_level_of_the_images_size(tmp_path):
    coarse = covered(RING).astype(np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(np.kron(coarse, np.ones((2, 2), np.uint8)), subifds=1)
        file.write(coarse, subfiletype=1)
    np.testing.assert_array_equal(read(tmp_path / "a.tif").labels, coarse)
    with pytest.raises(InputError, match=r"has the size \(80, 100\)"):
        read(tmp_path / "a.tif", shape=(20, 25))


@pytest.mark.parametrize("name", ["a.tif", "a.geojson"])
def test_classes_with_a_zero_need_its_meaning(tmp_path, name):
    tifffile.imwrite(tmp_path / "a.tif", 7 * covered(RING).astype(np.uint8))
    write(tmp_path / "a.geojson", [feature(RING, fid=1, landcover=7.0)])
    with pytest.raises(SettingsError, match=f"{name}.*--zero background.*--zero unlabelled"):
        read(tmp_path / name, "classes")
    labels, known = read(tmp_path / name, "classes", "unlabelled")
    np.testing.assert_array_equal(labels, 7 * covered(RING))
    np.testing.assert_array_equal(known, covered(RING))
    assert read(tmp_path / name, "classes", "background").known.all()


def test_classes_are_numbered_alike_in_all_files_and_as_the_model_has_them(tmp_path):
    first = write(tmp_path / "a.geojson", [annotation(RING, "Tumor")])
    second = write(tmp_path / "b.geojson", [feature(RING, Class="Tumor"), feature(TWO_PARTS, Class="Stroma")])
    Image.fromarray(np.uint8(covered(RING)[..., None] * [255, 0, 16])).save(tmp_path / "c.png")
    paths = [str(first), str(second), str(tmp_path / "c.png")]
    meaning = meaning_of(paths, "classes", "background")
    assert meaning.class_names == {1: "#ff0010", 2: "Stroma", 3: "Tumor"}
    for path, number in zip(paths, [3, 3, 1], strict=True):
        with open_truth(path, meaning, "a.tif", SHAPE, Facts()) as truth:
            assert set(truth.read().labels[covered(RING)]) == {number}
    assert meaning_of(paths[:2], "classes", None, {1: "Tumor"}).class_names == {1: "Tumor", 2: "Stroma"}


@pytest.mark.parametrize("form", ["collection", "list", "utf-16", "coarser level", "under the x axis"])
def test_polygons_cover_the_pixels_whose_centres_they_hold(tmp_path, form):
    factors = {"coarser level": [4, 2], "under the x axis": [1, -1]}.get(form, 1)
    features = [feature(shapely.transform(each, lambda xy: xy * factors)) for each in (RING, TWO_PARTS)]
    features.append({"type": "Feature", "geometry": None, "properties": None})
    path = write(tmp_path / "a.geojson", features, "utf-16" if form == "utf-16" else "utf-8")
    if form == "list":
        path.write_text(json.dumps(features))
    facts = Facts(downsample=[2, 4]) if form == "coarser level" else None
    expected = covered(RING) + 2 * covered(TWO_PARTS)
    np.testing.assert_array_equal(read(path, facts=facts).labels, expected)
    for box in Box.of(SHAPE).tiles(17):
        assert same_partition(read(path, box=box, facts=facts).labels, expected[box.window])


@pytest.mark.parametrize(
    ("system", "is_named"), [(32633, True), (32633, False), (3857, True), (4326, True), (4326, False)]
)
def test_map_coordinates_follow_the_images_georeference(tmp_path, system, is_named):
    transform = rasterio.Affine(10, 2, 500_000, 2, -10, 5_000_000)
    write_map(tmp_path / "a.tif", np.zeros(SHAPE, np.uint8), crs="EPSG:32633", transform=transform)
    with ImageFile(str(tmp_path / "a.tif"), InputSettings()) as file:
        facts = file.planes[""].facts
    on_map = shapely.transform(RING, lambda xy: xy @ [[10, 2], [2, -10]] + [500_000, 5_000_000])
    drawn = shapely.geometry.shape(transform_geom("EPSG:32633", f"EPSG:{system}", on_map))
    name = "urn:ogc:def:crs:OGC:1.3:CRS84" if system == 4326 else f"urn:ogc:def:crs:EPSG::{system}"
    members = {"crs": {"type": "name", "properties": {"name": name}}} if is_named else {}
    path = write(tmp_path / "a.geojson", [feature(drawn)], **members)
    np.testing.assert_array_equal(read(path, facts=facts).labels, covered(RING))

    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        tags = {str(tag.code): tag.value for tag in file.pages.first.tags if 33550 <= tag.code <= 34737}
    of_first_release = Facts(
        georeference=upgrade.georeference({"epsg": 32633, "transform": transform[:6], "tags": tags})
    )
    np.testing.assert_array_equal(read(path, facts=of_first_release).labels, covered(RING))

    elsewhere = shapely.transform(drawn, lambda xy: xy * 1.01)
    with pytest.raises(InputError, match="none of its shapes lies on the image"):
        read(write(path, [feature(elsewhere)], **members), facts=facts)


def test_lines_and_points_label_classes_but_outline_no_object(tmp_path):
    line, points = shapely.LineString([(2.5, 3.5), (9.5, 3.5)]), shapely.MultiPoint([(20.9, 30.1), (5.5, 8.5)])
    field = shapely.box(0, 0, 12, 6)
    path = write(tmp_path / "a.geojson", [annotation(line, "b"), annotation(points, "c"), annotation(field, "a")])
    expected = covered(field).astype(int)
    expected[3, 2:10] = 2
    expected[[30, 8], [20, 5]] = 3
    np.testing.assert_array_equal(read(path, "classes", "unlabelled").labels, expected)
    with pytest.raises(InputError, match="2 points or lines"):
        read(path)


@pytest.mark.parametrize("frame", [annotation(shapely.box(2, 2, 28, 28)), annotation(RING.convex_hull, "Region*")])
def test_a_cells_nucleus_is_the_object_and_only_its_frame_is_known(tmp_path, frame):
    nucleus, ignored = shapely.box(13, 12, 17, 16), shapely.box(8, 8, 11, 11)
    cell = feature(nucleus.buffer(2), objectType="cell") | {"nucleusGeometry": shapely.geometry.mapping(nucleus)}
    path = write(tmp_path / "a.geojson", [frame, cell, annotation(ignored, "Ignore*")])
    labels, known = read(path)
    np.testing.assert_array_equal(labels, covered(nucleus))
    np.testing.assert_array_equal(known, covered(shapely.geometry.shape(frame["geometry"])) & ~covered(ignored))
    with open_truth(str(path), meaning_of([], "instances"), "a.tif", SHAPE, Facts()) as truth:
        assert truth.labelled_boxes(10) == [Box((10, 10), (20, 20))]
        assert known[truth.extent.window].sum() == known.sum() and truth.extent.stop[1] < 30


def test_one_file_labels_the_planes_of_a_stack_that_it_has_shapes_on(tmp_path):
    on_third = annotation(TWO_PARTS)
    on_third["geometry"]["plane"] = {"c": -1, "z": 2, "t": 0}
    path = write(tmp_path / "stack.geojson", [annotation(RING), on_third])
    matches = match_truths([f"stack.ome.tif@z{z}" for z in range(3)], str(tmp_path))
    assert list(matches.truth_of) == ["stack.ome.tif@z0", "stack.ome.tif@z2"] and not matches.unused
    for image_id, drawn in zip(matches.truth_of, [RING, TWO_PARTS], strict=True):
        np.testing.assert_array_equal(read(path, image_id=image_id).labels, covered(drawn))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"features": [', "is not GeoJSON"),
        ('{"exposure": 3}', "is not GeoJSON"),
        ('[{"type": "Polygon", "coordinates": [[["a", "b"]]]}]', "is not GeoJSON"),
        ('{"type": "Point", "coordinates": [900, 900]}', "none of its shapes"),
        (json.dumps([annotation(RING)]), "a shape with no class"),
    ],
)
def test_a_bad_drawing_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(InputError, match=f"a.geojson.*{cause}"):
        read(tmp_path / "a.geojson", "classes", "background")


def test_a_drawing_with_no_shapes_is_an_empty_well(tmp_path):
    labels, known = read(write(tmp_path / "a.geojson", []))
    assert known.all() and not labels.any()


def test_names_of_classes_are_the_same_in_any_letter_case(tmp_path):
    path = write(tmp_path / "a.geojson", [annotation(RING, "Water"), annotation(TWO_PARTS, "water")])
    np.testing.assert_array_equal(read(path, "classes", "unlabelled").labels, covered(RING) | covered(TWO_PARTS))


def test_classes_that_cannot_be_told_apart_or_matched_are_refused(tmp_path, caplog):
    named = str(write(tmp_path / "a.geojson", [annotation(RING, "road")]))
    numbered, empty = str(tmp_path / "b.tif"), str(tmp_path / "c.tif")
    tifffile.imwrite(numbered, covered(RING).astype(np.uint8))
    tifffile.imwrite(empty, np.zeros(SHAPE, np.uint8))
    assert meaning_of([named, empty], "classes").class_names == {1: "road"}
    with pytest.raises(InputError, match="a.geojson gives classes names .*b.tif gives them numbers"):
        meaning_of([named, numbered], "classes")
    with pytest.raises(InputError, match="have the classes road, and the model water"):
        meaning_of([named], "classes", None, {1: "water"})
    meaning_of([numbered], "classes", None, {1: "water"})
    assert "read as the model has them: 1 water" in caplog.text


def test_a_drawn_class_0_is_not_dropped(tmp_path):
    path = write(tmp_path / "a.geojson", [feature(RING, Class=0), feature(TWO_PARTS, Class=1)])
    with pytest.raises(InputError, match="Number the classes from 1"):
        read(path, "classes", "unlabelled")


@pytest.mark.parametrize("frame", [shapely.box(1, 1, 24, 30), shapely.Polygon([(1, 1), (23, 2), (24, 30), (2, 29)])])
def test_frames_are_no_objects_if_skewed_or_empty(tmp_path, frame):
    objects = [shapely.Point(8, 8).buffer(3), shapely.box(12, 18, 18, 24), shapely.Point(16, 9).buffer(2)]
    empty = shapely.box(30, 5, 45, 30)
    labels, known = read(write(tmp_path / "a.geojson", [annotation(shape) for shape in (frame, empty, *objects)]))
    np.testing.assert_array_equal(labels > 0, covered(shapely.union_all(objects)))
    np.testing.assert_array_equal(known, covered(frame) | covered(empty))


def test_a_truths_name_may_have_a_tag(tmp_path):
    names = {"a.tif": "A_mask.png", "b.tif": "b.tif.instances.tif", "c.tif": "c.png", "c_gt.tif": "c_gt.png"}
    for name in (*names.values(), "d_mask.png", "d_labels.png"):
        (tmp_path / name).touch()
    matches = match_truths([*names, "d.tif"], tmp_path.as_posix())
    assert matches.truth_of == {image_id: (tmp_path / name).as_posix() for image_id, name in names.items()}
    assert list(matches.ambiguous) == ["d.tif"]


def test_truths_may_be_told_apart_by_the_extensions_of_their_images(tmp_path):
    for name in ("a.tif.geojson", "a.png.geojson", "b.png"):
        (tmp_path / name).touch()
    matches = match_truths(["in/a.tif", "in/a.png", "in/b.tif", "in/b.jpg"], tmp_path.as_posix())
    assert matches.truth_of == {f"in/{name}": f"{tmp_path}/{name}.geojson" for name in ("a.tif", "a.png")}
    assert set(matches.ambiguous) == {"in/b.tif", "in/b.jpg"}


def cell(x, y):
    return feature(shapely.Point(x, y).buffer(3), objectType="cell", classification={"name": "Tumor"})


@pytest.mark.parametrize("task", ["instances", "classes"])
@pytest.mark.parametrize("form", ["flat", "nested", "release 0.2"])
def test_cores_of_a_tissue_microarray_are_frames_if_they_hold_labels(tmp_path, task, form):
    labelled, untouched = shapely.Point(13, 20).buffer(12), shapely.Point(38, 20).buffer(11)
    cells = [cell(8, 20), cell(18, 20)]
    cores = [feature(each, objectType="tmaCore", name="A-1", isMissing=False) for each in (labelled, untouched)]
    if form == "release 0.2":
        cores = [feature(each, name="A-1") | {"id": "TMACoreObject"} for each in (labelled, untouched)]
    if form == "nested":
        cores[0]["properties"]["childObjects"] = cells
    labels, known = read(
        write(tmp_path / "a.geojson", cores if form == "nested" else cores + cells), task, "background"
    )
    np.testing.assert_array_equal(labels > 0, covered(shapely.MultiPoint([(8, 20), (18, 20)]).buffer(3)))
    np.testing.assert_array_equal(known, covered(labelled))


def test_a_frame_within_a_core_is_all_that_is_known_of_it(tmp_path):
    core, frame = feature(shapely.Point(20, 20).buffer(19), objectType="tmaCore"), shapely.box(10, 14, 22, 26)
    tile = feature(shapely.box(24, 14, 30, 20), objectType="tile")
    labels, known = read(write(tmp_path / "a.geojson", [core, annotation(frame, "Region*"), cell(16, 20), tile]))
    assert labels.max() == 1
    np.testing.assert_array_equal(known, covered(frame))


@pytest.mark.parametrize("suffixes", [["z0", "z1"], [""]])
def test_a_drawing_belongs_to_one_scene_and_must_say_which(tmp_path, suffixes):
    scenes = {f"a.ome.tif@p{page}{suffix}": f"well {page}" for page in range(3) for suffix in suffixes}
    path = write(tmp_path / "a.geojson", [annotation(RING)])
    matches = match_truths(scenes, tmp_path.as_posix(), scenes=scenes)
    assert not matches.truth_of and "Name it a@p0" in matches.ambiguous[f"a.ome.tif@p1{suffixes[0]}"]
    for name in ("a@p1.geojson", "a.ome.tif - well 1.geojson", "a - well 1.geojson"):
        path = path.rename(tmp_path / name)
        (image_id,) = match_truths(scenes, tmp_path.as_posix(), scenes=scenes).truth_of
        assert image_id == f"a.ome.tif@p1{suffixes[0]}"
        np.testing.assert_array_equal(read(path, image_id=image_id).labels, covered(RING))


@pytest.mark.parametrize(
    ("images", "files", "expected"),
    [
        (["a.tif"], ["a_cp_masks.png", "a_seg.npy", "a_rois.zip", "a_flows.tif"], ["a_cp_masks.png"]),
        (["a.tif"], ["a.tif", "a_masks.png"], ["a_masks.png"]),  # the folder was moved after the run
        (["a.tif"], ["a.png", "a.json", "a.jpg"], ["a.png"]),
        (["0_img.png", "image_1.tif"], ["0_masks.png", "mask_1.png"], ["0_masks.png", "mask_1.png"]),
        (["a.tif", "b.tif"], ["a.tif_RoiSet.zip", "b/RoiSet.zip"], ["a.tif_RoiSet.zip", "b/RoiSet.zip"]),
        (["a.tif"], ["RoiSet.zip", "__MACOSX/a.png"], ["RoiSet.zip"]),
        (["m.tif@z1"], ["m@z1_mask.png"], ["m@z1_mask.png"]),
        (["m.tif@z1"], ["m.tif@z1.instances.tif"], ["m.tif@z1.instances.tif"]),
    ],
)
def test_truths_are_found_as_programs_name_them(tmp_path, images, files, expected):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = match_truths(images, tmp_path.as_posix()).truth_of
    assert found == {image_id: (tmp_path / name).as_posix() for image_id, name in zip(images, expected, strict=True)}


def test_a_stack_of_labels_is_the_truth_of_a_stack_with_the_same_planes(tmp_path):
    labels = np.stack([np.roll(covered(RING), z, axis=0) for z in range(5)]).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a_masks.tif", labels)
    planes = [f"a.tif@z{z}" for z in range(6)]
    assert not match_truths(planes, tmp_path.as_posix()).truth_of
    assert list(match_truths(planes[:5], tmp_path.as_posix()).truth_of) == planes[:5]
    np.testing.assert_array_equal(read(tmp_path / "a_masks.tif", image_id=planes[3]).labels, labels[3])


def test_an_export_is_the_truth_only_of_an_image_that_has_no_other(tmp_path, caplog):
    caplog.set_level("WARNING", "modeseek")
    for name in ("a.tif.instances.tif", "a_RoiSet.zip", "b.tif.instances.tif"):
        (tmp_path / name).touch()
    matches = match_truths(["a.tif", "b.tif"], tmp_path.as_posix())
    assert [path.rpartition("/")[2] for path in matches.truth_of.values()] == ["a_RoiSet.zip", "b.tif.instances.tif"]
    assert matches.unused == [f"{tmp_path.as_posix()}/a.tif.instances.tif"]
    assert "b.tif.instances.tif" in caplog.text


def test_a_mask_is_neither_a_field_nor_a_channel(tmp_path):
    for name in ("A01_DAPI.tif", "A01_GFP.tif", "A01_masks.tif", "A01_DAPI_nuclei_mask.tif"):
        (tmp_path / name).touch()
    (joined,) = find_images([tmp_path], InputSettings(pattern="{well}_{channel}.tif")).files
    assert list(joined.channel_files) == ["DAPI", "GFP"]
