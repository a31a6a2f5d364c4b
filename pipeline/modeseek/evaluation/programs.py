"""Shapes as ImageJ, LabelMe and the writers of COCO save them. All count pixels from the image's top left corner."""

import base64
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import roifile
import shapely
from PIL import Image
from shapely.geometry import mapping

from modeseek.core.arrays import Array
from modeseek.evaluation.features import (
    IGNORED_CLASS,
    Drawing,
    DrawnFile,
    Feature,
    Geometry,
    ImageGrid,
    StackPlace,
    class_key,
)

_IMAGEJ_LINES = (roifile.ROI_TYPE.LINE, roifile.ROI_TYPE.FREELINE, roifile.ROI_TYPE.POLYLINE, roifile.ROI_TYPE.ANGLE)
_IMAGEJ_REMARKS = (roifile.ROI_SUBTYPE.TEXT, roifile.ROI_SUBTYPE.ARROW, roifile.ROI_SUBTYPE.IMAGE)
# The ROI Manager names a ROI by its place, and in a stack first by its plane. Scripts use numbers or UUIDs.
_NAME_WITH_PLANE = re.compile(r"(\d{4,})-\d{4,}-\d{4,}")
_AUTOMATIC_NAME = re.compile(r"[\d-]*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_COPY_NUMBER = re.compile(r"-\d+$")  # which it adds to a name that is taken
# Roboflow renames a.png to a_png.rf.<hash>.jpg.
_ROBOFLOW_ENDING = re.compile(r"_([A-Za-z]{3,4})\.rf\.\w+\.\w+$")


def read_imagej(encoded_rois: Iterable[bytes]) -> DrawnFile:
    """A ROI's class is its group if any has one, and else the name that it was given."""
    rois = [roifile.ImagejRoi.frombytes(encoded) for encoded in encoded_rois]
    rois = [roi for roi in rois if roi.subtype not in _IMAGEJ_REMARKS]
    has_groups = any(roi.group for roi in rois)
    features = []
    for roi in rois:
        name = None if _AUTOMATIC_NAME.fullmatch(roi.name) else class_key(_COPY_NUMBER.sub("", roi.name))
        key = (roi.group or None) if has_groups else name
        features.append(Feature(_geometry_of_roi(roi), key, "annotation", _plane_of_roi(roi)))
    return DrawnFile.of(Drawing(features))


def _geometry_of_roi(roi: roifile.ImagejRoi) -> Geometry:
    if roi.composite:  # a ring within another is a hole
        rings = [np.asarray(ring) for ring in roi.coordinates(multi=True) if len(ring) > 2]
        areas = (shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False) for ring in rings)
        return mapping(reduce(shapely.symmetric_difference, areas))
    if roi.roitype in (roifile.ROI_TYPE.RECT, roifile.ROI_TYPE.OVAL):
        corner = (roi.xd, roi.yd) if roi.subpixelrect else (roi.left, roi.top)
        size = (roi.widthd, roi.heightd) if roi.subpixelrect else (roi.right - roi.left, roi.bottom - roi.top)
        if roi.roitype == roifile.ROI_TYPE.OVAL:
            radii = np.divide(size, 2)
            return _ellipse(radii + corner, radii)
        radius = min(roi.rounded_rect_arc_size, 0.999 * min(size)) / 2
        inner = shapely.box(*np.add(corner, radius), *np.add(corner, size) - radius)
        return mapping(inner.buffer(radius) if radius else inner)
    points = np.asarray(roi.coordinates(), float)
    # The corners of an area lie between pixels, but points and lines run through their centres.
    if roi.roitype == roifile.ROI_TYPE.POINT:
        return {"type": "MultiPoint", "coordinates": (points + 0.5).tolist()}
    if roi.roitype in _IMAGEJ_LINES:
        return {"type": "LineString", "coordinates": (points + 0.5).tolist()}
    return _polygon(points)


def _plane_of_roi(roi: roifile.ImagejRoi) -> StackPlace | None:
    """ImageJ counts from 1, and 0 is a position that was not set."""
    if roi.z_position or roi.t_position:
        return StackPlace(t=max(roi.t_position - 1, 0), z=max(roi.z_position - 1, 0))
    named = _NAME_WITH_PLANE.match(roi.name)
    position = roi.position or (int(named[1]) if named else 0)
    return StackPlace(z=position - 1, is_along_any_axis=True) if position else None


def read_labelme(document: dict[str, Any]) -> DrawnFile:
    """Shapes that share a label and a group are the parts of one object."""
    parts_of: dict[tuple[str, str], list[Geometry]] = defaultdict(list)
    for index, shape in enumerate(document["shapes"]):
        group = f"shape {index}" if shape.get("group_id") is None else f"group {shape['group_id']}"
        parts_of[shape["label"], group].append(_geometry_of_labelme(shape))
    features = []
    for (label, _), parts in parts_of.items():
        if label == "_background_":
            features.append(Feature(_joined(parts), 0, "background"))
        else:
            features.append(Feature(_joined(parts), IGNORED_CLASS if label == "__ignore__" else class_key(label)))
    drawing = Drawing(features, shape=_stated_shape(document.get("imageHeight"), document.get("imageWidth")))
    return DrawnFile.of(drawing, [document["imagePath"]] if document.get("imagePath") else [])


def _geometry_of_labelme(shape: dict[str, Any]) -> Geometry:
    points = np.array(shape["points"], float)
    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle" | "rotation":
            return _polygon(points)
        case "rectangle":
            return mapping(shapely.box(*points.min(axis=0), *points.max(axis=0)))
        case "circle":
            centre, on_rim = points
            return _ellipse(centre, np.full(2, np.linalg.norm(on_rim - centre)))
        case "line" | "linestrip":
            return {"type": "LineString", "coordinates": points.tolist()}
        case "point" | "points":
            return {"type": "MultiPoint", "coordinates": points.tolist()}
        case "mask":
            mask = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
            return _outline(np.asarray(mask) != 0, *points[0].astype(int).tolist())
        case other:
            raise ValueError(f"the shape_type {other!r} is not known")


def read_coco(document: dict[str, Any]) -> DrawnFile:
    """Read a file of instances. An image that it lists without annotations has no objects."""
    names = {category["id"]: class_key(category["name"]) for category in document.get("categories", [])}
    annotations_of = defaultdict(list)
    for annotation in document["annotations"]:
        if not annotation.get("segmentation"):
            raise ValueError("an annotation has no segmentation, and a box alone outlines nothing")
        annotations_of[annotation["image_id"]].append(annotation)
    images = {_ROBOFLOW_ENDING.sub(r".\1", image["file_name"]): image for image in document["images"]}
    if len(images) < len(document["images"]):
        raise ValueError("it lists an image twice, perhaps as augmented copies")
    # Some programs call every mask of pixels a crowd. One is CVAT, which also adds attributes.
    has_crowds = not all(annotation.get("iscrowd") for annotation in document["annotations"])

    def key_of(annotation: dict[str, Any]) -> str | int | None:
        category = annotation.get("category_id")
        return names.get(category, class_key(category))

    def feature_of(annotation: dict[str, Any]) -> Feature:
        is_crowd = has_crowds and annotation.get("iscrowd") and "attributes" not in annotation
        return Feature(_geometry_of_coco(annotation["segmentation"]), key_of(annotation), "crowd" if is_crowd else None)

    def drawing(name: str | None, grid: ImageGrid | None) -> Drawing:
        if name is None and len(images) != 1:
            raise ValueError(f"none of its {len(images):,} images has this image's name")
        image = images[name or next(iter(images))]
        features = [feature_of(annotation) for annotation in annotations_of[image["id"]]]
        return Drawing(features, shape=_stated_shape(image.get("height"), image.get("width")))

    return DrawnFile(set(map(key_of, document["annotations"])), list(images), drawing)


def _geometry_of_coco(segmentation: Any) -> Geometry:
    if isinstance(segmentation, list):
        return _joined([_polygon(np.array(ring, float).reshape(-1, 2)) for ring in segmentation])
    counts = segmentation["counts"]
    runs = _unpacked_runs(counts) if isinstance(counts, str) else counts
    # The runs go down the columns. They are of background and of the object by turns.
    height, width = segmentation["size"]
    if sum(runs) != height * width:
        raise ValueError("the runs of a mask do not add up to its size")
    mask = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T
    return _outline(mask, x=0, y=0)


def _unpacked_runs(text: str) -> list[int]:
    """Decode COCO's text form of run lengths.

    A character, less 48, holds five bits of a signed number, the lowest first, and a sixth if more follow. From the
    fourth on, a number is the difference from the run before the last.
    """
    runs: list[int] = []
    for digits in re.findall(r"[P-o]*[0-O]", text):
        n_bits = 5 * len(digits)
        number = sum((ord(digit) - 48) % 32 << 5 * place for place, digit in enumerate(digits))
        if number >= 2 ** (n_bits - 1):
            number -= 2**n_bits
        runs.append(number + runs[-2] if len(runs) > 2 else number)
    return runs


def _stated_shape(height: Any, width: Any) -> tuple[int, int] | None:
    return (int(height), int(width)) if height and width else None


def _polygon(corners: Array) -> Geometry:
    """A slip of the mouse leaves fewer than three corners, which enclose nothing."""
    ring = corners.tolist()
    return {"type": "Polygon", "coordinates": [[*ring, ring[0]]] if len(ring) > 2 else []}


def _ellipse(centre: Array, radii: Array) -> Geometry:
    circle = shapely.get_coordinates(shapely.Point(0, 0).buffer(1, quad_segs=32))
    return _polygon(centre + radii * circle[:-1])


def _outline(mask: Array, x: int, y: int) -> Geometry:
    """Trace the pixels of a mask whose first pixel is at this place in the image."""
    from rasterio import Affine
    from rasterio.features import shapes

    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not rows.size:
        return _joined([])
    cropped = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(np.uint8)
    corner = Affine.translation(x + columns[0], y + rows[0])
    return _joined([piece for piece, _ in shapes(cropped, cropped, transform=corner)])


def _joined(parts: Sequence[Geometry]) -> Geometry:
    """Make one geometry of an object's parts."""
    simple = [inner for part in parts for inner in part.get("geometries", [part])]
    drawn = [part for part in simple if part["coordinates"]]
    return drawn[0] if len(drawn) == 1 else {"type": "GeometryCollection", "geometries": drawn}
