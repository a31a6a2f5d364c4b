"""Shapes from ImageJ, LabelMe, COCO, Shapefiles and GeoPackages."""

import base64
import io
import json
import zipfile

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from modeseek import InputError
from modeseek.core.description import Facts, Georeference
from modeseek.core.locations import filesystem
from modeseek.evaluation.features import ImageGrid
from modeseek.evaluation.matching import match_truths
from modeseek.evaluation.truth import meaning_of
from truths import RING, SHAPE, TWO_PARTS, covered, read

BOX, TRIANGLE = TWO_PARTS.geoms
PACKED = "TV13U16K5J3MO1O1O2N1O1O101N1O1O1O1O2N1Oi1"  # the triangle's pixels, as pycocotools encodes them


def corners(polygon):
    return shapely.get_coordinates(polygon.exterior)[:-1]


def test_imagej_rois_of_every_kind_are_objects(tmp_path):
    rectangle = ImagejRoi(roitype=ROI_TYPE.RECT, left=30, top=2, right=36, bottom=9, name="r")
    oval = ImagejRoi(roitype=ROI_TYPE.OVAL, left=4, top=28, right=14, bottom=38, name="o")
    # A path has 0 before a ring's first point, 1 before each other, and 4 at its end.
    rings = [shapely.get_coordinates(ring) for ring in (RING.exterior, *RING.interiors)]
    path = np.concatenate([[*np.column_stack([np.arange(len(ring)) > 0, ring]).ravel(), 4] for ring in rings])
    composite = ImagejRoi(roitype=ROI_TYPE.RECT, shape_roi_size=path.size, multi_coordinates=np.float32(path), name="c")
    roiwrite(tmp_path / "a.zip", [rectangle, oval, composite, ImagejRoi.frompoints(corners(TRIANGLE))])
    shapes = [BOX, shapely.Point(9, 33).buffer(5), RING, TRIANGLE]
    expected = sum(number * covered(shape) for number, shape in enumerate(shapes, start=1))
    np.testing.assert_array_equal(read(tmp_path / "a.zip").labels, expected)
    rectangle.tofile(tmp_path / "a.roi")
    np.testing.assert_array_equal(read(tmp_path / "a.roi").labels, covered(BOX))


def test_a_rois_class_is_its_group_or_else_its_name(tmp_path):
    point = ImagejRoi.frompoints([[3, 5]], name="tumor-1")
    point.roitype = ROI_TYPE.POINT
    rois = [ImagejRoi.frompoints(corners(BOX), name="tumor"), point]
    roiwrite(tmp_path / "named.zip", rois)
    assert meaning_of([str(tmp_path / "named.zip")], "classes").class_names == {1: "tumor"}
    rois[0].group, rois[1].group = 4, 7
    roiwrite(tmp_path / "grouped.zip", rois)
    expected = 4 * covered(BOX)
    expected[5, 3] = 7
    np.testing.assert_array_equal(read(tmp_path / "grouped.zip", "classes", "unlabelled").labels, expected)
    roiwrite(tmp_path / "plain.zip", [ImagejRoi.frompoints(corners(BOX), name="0005-0033")])
    with pytest.raises(InputError, match="give every ROI a name or a group"):
        read(tmp_path / "plain.zip", "classes", "unlabelled")


def test_rois_label_the_planes_that_they_are_on(tmp_path):
    planes = [f"movie.tif@t{t}" for t in range(3)]
    rois = [ImagejRoi.frompoints(corners(BOX), position=1), ImagejRoi.frompoints(corners(TRIANGLE), t=2)]
    roiwrite(tmp_path / "movie_RoiSet.zip", rois)
    matches = match_truths(planes, tmp_path.as_posix())
    assert list(matches.truth_of) == planes[1:]
    for image_id, shape in zip(planes[1:], [BOX, TRIANGLE], strict=True):
        np.testing.assert_array_equal(read(matches.truth_of[image_id], image_id=image_id).labels, covered(shape))
    roiwrite(tmp_path / "movie_RoiSet.zip", [ImagejRoi.frompoints(corners(BOX))], mode="w")
    assert "which plane" in match_truths(planes, tmp_path.as_posix()).ambiguous[planes[0]]


def test_labelme_shapes_are_objects_and_groups_join_them(tmp_path):
    encoded = io.BytesIO()
    Image.fromarray(np.uint8([[0, 1], [1, 1]])).save(encoded, "PNG")
    shapes = [
        {"label": "cell", "shape_type": "rectangle", "points": [[36, 9], [30, 2]], "group_id": 1},
        {"label": "cell", "shape_type": "polygon", "points": corners(TRIANGLE).tolist(), "group_id": 1},
        {"label": "cell", "shape_type": "circle", "points": [[15, 14], [15, 24]], "group_id": None},
        {"label": "_background_", "shape_type": "circle", "points": [[15, 14], [19, 14]]},
        {"label": "dot", "shape_type": "mask", "points": [[2, 30], [3, 31]]},
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[10, 30], [20, 40]]},
    ]
    shapes[4]["mask"] = base64.b64encode(encoded.getvalue()).decode()
    path = tmp_path / "a.json"
    path.write_text(json.dumps({"shapes": shapes, "imagePath": "..\\in\\a.tif", "imageHeight": 40, "imageWidth": 50}))
    expected = covered(TWO_PARTS) + 2 * covered(shapely.Point(15, 14).buffer(10) - shapely.Point(15, 14).buffer(4))
    expected[[30, 31, 31], [3, 2, 3]] = 3
    labels, known = read(path)
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_array_equal(~known, covered(shapely.box(10, 30, 20, 40)))
    np.testing.assert_array_equal(read(path, "classes", "background").labels, np.array([0, 1, 1, 2])[expected])
    with pytest.raises(InputError, match=r"drawn on an image of the size \(40, 50\)"):
        read(path, shape=(80, 100))


def test_one_coco_file_is_the_truth_of_the_images_that_it_lists(tmp_path):
    names = ["p1\\a.tif", "p2/a.tif", "b_tif.rf.0c1f.jpg", "empty.tif"]
    box_runs = [30 * 40 + 2, *[7, 33] * 5, 7, 31 + 14 * 40]
    annotations = [
        {"image_id": 0, "segmentation": [corners(part).ravel().tolist() for part in TWO_PARTS.geoms]},
        {"image_id": 1, "segmentation": {"size": SHAPE, "counts": PACKED}},
        {"image_id": 2, "segmentation": {"size": SHAPE, "counts": box_runs}, "iscrowd": 1},
    ]
    document = {
        "images": [{"id": n, "file_name": name, "height": 40, "width": 50} for n, name in enumerate(names)],
        "categories": [{"id": 0, "name": "all"}, {"id": 3, "name": "cell"}],
        "annotations": [annotation | {"category_id": 3} for annotation in annotations],
    }
    path = tmp_path / "_annotations.coco.json"
    path.write_text(json.dumps(document))
    ids = ["in/p1/a.tif", "in/p2/a.tif", "in/b.tif", "in/empty.tif"]
    for truth in (tmp_path, path):
        assert match_truths([*ids, "in/c.tif"], truth.as_posix()).truth_of == dict.fromkeys(ids, path.as_posix())
    polygons, packed, crowd, empty = (read(path, image_id=image_id) for image_id in ids)
    np.testing.assert_array_equal(polygons.labels, covered(TWO_PARTS))
    np.testing.assert_array_equal(packed.labels, covered(TRIANGLE))
    np.testing.assert_array_equal(~crowd.known, covered(BOX))
    assert empty.known.all() and not empty.labels.any()
    assert meaning_of([str(path)], "classes").class_names == {1: "cell"}
    np.testing.assert_array_equal(read(path, "classes", "background", image_id="b.tif").labels, covered(BOX))


def scene(east):
    """The grid of an image whose left edge is so many pixels east of the first one's."""
    transform = [10, 0, 500_000 + 10 * east, 0, -10, 5_000_000]
    wkt = rasterio.CRS.from_epsg(32633).to_wkt()
    return ImageGrid(SHAPE, Facts(georeference=Georeference(epsg=32633, transform=transform, wkt=wkt)))


def write_layer(path, shapes, layer_options=None, layer=None, **attributes):
    on_map = shapely.transform(shapes, lambda xy: xy * [10, -10] + [5e5, 5e6])
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in attributes.values()]
    options = {"geometry_type": "Unknown", "crs": "EPSG:32633", "layer": layer, "layer_options": layer_options}
    pyogrio.raw.write(str(path), shapely.to_wkb(on_map), columns, list(attributes), **options)
    return path


@pytest.mark.parametrize("attribute", ["classification", "object_type"])
@pytest.mark.parametrize("name", ["a.shp", "a.gpkg", "a.zip", "a.geojson"])
def test_a_layer_is_read_as_qgis_saves_it(tmp_path, name, attribute):
    options = {"RFC7946": "YES"} if name == "a.geojson" else None  # longitude and latitude, with no system named
    path = tmp_path / name
    attributes = {attribute[: 10 if name in ("a.shp", "a.zip") else None]: ["forêt", "water"], "id": [7, 8]}
    write_layer(tmp_path / name.replace(".zip", ".shp"), [RING, TWO_PARTS], layer_options=options, **attributes)
    if name == "a.zip":
        parts = list(tmp_path.iterdir())
        with zipfile.ZipFile(path, "w") as archive:
            for part in parts:
                archive.write(part, part.name)
    assert meaning_of([str(path)], "classes").class_names == {1: "forêt", 2: "water"}
    labels, _ = read(path, "classes", "background", facts=scene(0).facts)
    np.testing.assert_array_equal(labels, covered(RING) + 2 * covered(TWO_PARTS))
    with pytest.raises(InputError, match="none of its shapes lies on the image"):
        read(path, facts=scene(900).facts)


@pytest.mark.parametrize("name", ["survey.gpkg", "survey.geojson"])
def test_one_layer_is_the_truth_of_every_scene_that_it_has_shapes_on(tmp_path, name):
    path = write_layer(tmp_path / name, [RING, shapely.transform(BOX, lambda xy: xy + [100, 0])])
    grids = {"a.tif": scene(0), "b.tif": scene(100), "c.tif": scene(200)}
    matches = match_truths(grids, tmp_path.as_posix(), grid_of=grids.get)
    assert matches.truth_of == dict.fromkeys(["a.tif", "b.tif"], path.as_posix()) and not matches.unused
    np.testing.assert_array_equal(read(path, image_id="b.tif", facts=grids["b.tif"].facts).labels, covered(BOX))

    write_layer(tmp_path / "last year.shp", [TRIANGLE])
    assert "Give one of those" in match_truths(grids, tmp_path.as_posix(), grid_of=grids.get).ambiguous["a.tif"]
    assert match_truths(grids, path.as_posix(), grid_of=grids.get).truth_of == matches.truth_of


@pytest.mark.parametrize("told_by", ["layer", "attribute"])
def test_scenes_of_the_same_ground_get_the_shapes_that_name_them(tmp_path, told_by):
    path = tmp_path / "all.gpkg"
    if told_by == "layer":
        write_layer(path, [RING], layer="may")
        write_layer(path, [BOX], layer="june")
        with pytest.raises(InputError, match="one named as each image, but has may, june"):
            read(path, facts=scene(0).facts)
    else:
        write_layer(path, [RING, BOX], image=["in/may.tif", "in/june.tif"])
    matches = match_truths(["may.tif", "june.tif", "july.tif"], tmp_path.as_posix())
    assert set(matches.truth_of) == {"may.tif", "june.tif"}
    np.testing.assert_array_equal(read(path, image_id="june.tif", facts=scene(0).facts).labels, covered(BOX))


def test_a_shapefile_is_read_from_object_storage(tmp_path, s3):
    write_layer(tmp_path / "a.shp", [RING])
    for part in tmp_path.glob("a.*"):
        filesystem("s3://lab").put_file(str(part), f"s3://lab/truth/{part.name}")
    location = match_truths(["a.tif"], "s3://lab/truth").truth_of["a.tif"]
    np.testing.assert_array_equal(read(location, facts=scene(0).facts).labels, covered(RING))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.zip", "no zip", "ImageJ ROIs"),
        ("a.roi", "no ROI", "ImageJ ROI"),
        ("a.shp", "no shapes", "Shapefile.*shx"),
        ("a.gpkg", "no layers", "GeoPackage"),
        ("a.json", '{"images": [], "annotations": [{"image_id": 1, "bbox": [1, 1, 5, 5]}]}', "a box alone"),
        ("a.json", '{"shapes": [{"label": "a", "shape_type": "cuboid", "points": [[1, 1]]}]}', "cuboid"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name} is not .*{cause}"):
        read(tmp_path / name)
