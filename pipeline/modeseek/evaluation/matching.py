"""Which file in a folder is the truth of which image."""

import logging
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from modeseek.core.errors import InputError, some
from modeseek.core.locations import child, filesystem, is_remote, listed_location, printable
from modeseek.core.names import plane_numbers, split_plane
from modeseek.core.text import caseless
from modeseek.evaluation.drawings import DRAWN_EXTENSIONS, is_drawn, read_drawn
from modeseek.evaluation.features import Feature, ImageGrid, MapPlace, StackPlace, place
from modeseek.evaluation.masks import Mask, overlay_of
from modeseek.evaluation.rasters import counterpart, open_raster, planes_in, volumes_in
from modeseek.sources.by_products import MASK_TAGS, is_export, stem_of, without_image_tag, without_mask_tag
from modeseek.sources.folders import is_hidden_folder
from modeseek.sources.formats.grids.zarr_images import MARKS
from modeseek.sources.grouping import is_mosaic_id

log = logging.getLogger("modeseek")
# Of several files for one image, those of the first group are taken. Later ones are often what they were made from,
# or notes and previews that only have the name.
_PREFERRED = (
    (".png", ".tif", ".tiff", ".mat", ".geojson"),
    (".zip", ".roi", ".gpkg", ".shp"),
    (".nii", ".nii.gz", ".zarr"),
    (".json",),
    (".bmp", ".gif", ".jpg", ".jpeg"),
    (".npy",),
)
_EXTENSIONS = tuple(extension for group in _PREFERRED for extension in group)
_FILES_OF_SCENES = (".czi", ".nd2", ".lif")  # whose pages are scenes, named or not
_NOT_IN_FILE_NAMES = re.compile(r'[\\/:*?"<>|]')

GridOf = Callable[[str], ImageGrid | None]


class Matches(NamedTuple):
    truth_of: dict[str, str]  # location, by image id
    ambiguous: dict[str, str]  # why, by image id
    unused: list[str]

    def waiting(self, image_ids: Iterable[str]) -> list[str]:
        """Pick the images of which nothing is settled."""
        return [image_id for image_id in image_ids if image_id not in self.truth_of and image_id not in self.ambiguous]

    def followed_by(self, later: "Matches") -> "Matches":
        """Add what a later step made of the images and truths that were left."""
        return Matches(self.truth_of | later.truth_of, self.ambiguous | later.ambiguous, later.unused)


def match_truths(
    image_ids: Iterable[str],
    truth: str,
    images: Collection[str] = (),
    *,
    scenes: Mapping[str, str] | None = None,
    grid_of: GridOf | None = None,
) -> Matches:
    """Find the truth of each image, in a folder or in one file.

    Each step takes the images and truths that the earlier ones left:

    1. Equal names, and then those that differ by a tag such as `_mask`. Where a name occurs more than once, the
       folders above it decide.
    2. Shapes with the name of a scene or a stack are the truth of those planes that they are on. A stack of
       labels is that of the stack of its name, plane by plane.
    3. A file such as COCO's is the truth of the images that it names.
    4. Our own exports come last, since they are truths only if someone has corrected them.
    5. If nothing has matched, an only layer on a map is the truth of every image that it has shapes on. A mosaic
       has no file's name, so for mosaics the layer may also be a raster.

    `images` are the locations of files that are no truths, even if they lie in the folder. `scenes` has the names of
    the images that have one, and `grid_of` gives an image's place on a map.
    """
    image_ids = list(image_ids)
    found = _truth_files(truth, images, image_ids)
    exports = set(filter(is_export, found))
    matches = _pair_by_name(image_ids, [path for path in found if path not in exports])
    matches = matches.followed_by(_pair_stacks(image_ids, matches, scenes or {}))
    matches = matches.followed_by(_pair_named_within(matches.waiting(image_ids), matches.unused))
    if exports:
        matches = _with_exports(image_ids, matches, sorted(exports))
    if matches.truth_of or matches.ambiguous:
        return matches
    is_meant_for_any = found == [truth] or (len(found) == 1 and _is_only_a_tag(found[0]))
    if is_meant_for_any and len(image_ids) == 1 and not split_plane(image_ids[0])[1]:
        return Matches({image_ids[0]: found[0]}, {}, [])
    return _pair_by_map(image_ids, found, grid_of) if grid_of else matches


def _with_exports(image_ids: Sequence[str], earlier: Matches, exports: list[str]) -> Matches:
    matches = earlier.followed_by(_pair_by_name(earlier.waiting(image_ids), exports))
    matches = matches.followed_by(_pair_label_stacks(_planes_by_file(image_ids), matches))
    if taken := sorted(set(exports) - set(matches.unused)):
        log.warning(
            "These truths are exports of modeseek. Check that someone corrected them: %s.", printable(some(taken))
        )
    return matches._replace(unused=sorted(earlier.unused + matches.unused))


def name_in_file(image_id: str, names: Collection[str]) -> str | None:
    """Choose an image's own among the names that a file has for images."""
    by_ending = _names_by_ending(tuple(names))
    parts = _name_parts(image_id)
    for depth in range(len(parts), 0, -1):
        if candidates := by_ending.get(tuple(parts[:depth])):
            # Only extensions, or the folders above the id, can still tell them apart.
            return min(candidates, key=lambda name: (not _slashed(name).endswith(posixpath.basename(image_id)), name))
    return None


def drawn_on(image_id: str, features: Sequence[Feature], location: str) -> list[Feature]:
    """Keep the shapes of one plane, from the file at a location that was matched with it."""
    numbers = plane_numbers(image_id)
    is_named_for_it = bool(numbers) and plane_numbers(_untagged_truth(location)[0]) == numbers
    # Each scene is an image of its own to QuPath, so its shapes are on the first plane whichever page it is.
    is_of_a_scene = numbers.keys() == {"page"} and all(feature.plane == StackPlace() for feature in features)
    if is_named_for_it or is_of_a_scene:
        return list(features)
    return [feature for feature in features if feature.plane is None or feature.plane.is_of(image_id)]


def lies_in(location: str, truth: str) -> bool:
    """Tell whether a file is in the folder of truths, or is the one file that was given."""
    return child(_identity(location), "").startswith(child(_identity(truth), ""))


def _name_parts(path: str) -> list[str]:
    """A path in lower case and without its extension, from the name upwards. A plane's suffix stays."""
    folder, name = posixpath.split(caseless(path))
    return [_without_extensions(name), *reversed(folder.split("/"))]


def _without_extensions(name: str) -> str:
    """Make a@z1 of a.tif@z1.geojson."""
    file_name, suffix = split_plane(stem_of(name, _EXTENSIONS))
    return stem_of(file_name, _EXTENSIONS) + suffix


def _untagged_truth(path: str) -> list[str]:
    """A file whose whole name is a tag, such as a/RoiSet.zip, has the name of its folder."""
    name, *folders = _name_parts(path)
    return folders if _is_only_a_tag(path) else [_without_extensions(without_mask_tag(name)), *folders]


def _untagged_image(path: str) -> list[str]:
    name, *folders = _name_parts(path)
    return [without_image_tag(name), *folders]


def _is_only_a_tag(path: str) -> bool:
    return re.fullmatch(MASK_TAGS, _name_parts(path)[0]) is not None


def _slashed(name: str) -> str:
    return name.replace("\\", "/")


@lru_cache(maxsize=1)  # a file may name thousands of images, each of which asks
def _names_by_ending(names: tuple[str, ...]) -> dict[tuple[str, ...], list[str]]:
    return _by_ending(names, lambda name: _name_parts(_slashed(name)))


def _by_ending(paths: Iterable[str], parts_of: Callable[[str], list[str]]) -> dict[tuple[str, ...], list[str]]:
    """File each path under all its endings."""
    by_ending = defaultdict(list)
    for path in paths:
        parts = parts_of(path)
        for depth in range(1, len(parts) + 1):
            by_ending[tuple(parts[:depth])].append(path)
    return by_ending


def _truth_files(truth: str, images: Collection[str], image_ids: Sequence[str]) -> list[str]:
    fs = filesystem(truth)
    if _zarr_folder(truth) != truth and any(fs.isfile(child(truth, mark)) for mark in MARKS):
        return [truth]  # such as a.ome.zarr/labels/nuclei
    if fs.isdir(truth):
        listed = _with_zarr_as_files([listed_location(truth, path) for path in fs.find(truth)], truth)
        listed = [path for path in listed if not any(map(is_hidden_folder, path[len(truth) :].split("/")))]
    else:
        listed = [truth] if fs.isfile(truth) else []
    image_files = set(map(_identity, images))
    image_files |= {_zarr_folder(path) for path in image_files}
    others = [path for path in listed if _identity(path) not in image_files]
    found = [path for path in others if path.lower().endswith(_EXTENSIONS)]
    if not found:
        seen = f" It has only {some(map(posixpath.basename, others))}." if others else ""
        if listed and not others:
            seen = " It has only the images themselves. Beside a.tif, name its truth a_masks.png."
        raise InputError(
            printable(f"{truth} is not a folder with {', '.join(_EXTENSIONS)} files in it.{seen} Check --truth.")
        )

    rivals = defaultdict(list)
    for path in found:
        name, *folders = _name_parts(path)
        rivals[is_export(path), without_image_tag(without_mask_tag(name)), *folders].append(path)
    image_names = {caseless(posixpath.basename(split_plane(image_id)[0])) for image_id in image_ids}
    image_stems = {_name_parts(image_id)[0] for image_id in image_ids}
    return [path for group in rivals.values() for path in _preferred(group, image_names, image_stems)]


def _with_zarr_as_files(paths: list[str], truth: str) -> list[str]:
    """A Zarr folder is one truth. Our own exports are none, since the image is what they hold first."""
    above = posixpath.dirname(truth)
    whole = dict.fromkeys(above + _zarr_folder(path.removeprefix(above)) for path in paths)
    return [path for path in whole if not (path.endswith(".zarr") and is_export(path))]


def _zarr_folder(path: str) -> str:
    """Make a.zarr of a.zarr/0/zarr.json. Any other path stays as it is."""
    return re.sub(r"(?is)(?<=\.zarr)/.*", "", path)


def _identity(location: str) -> str:
    """One file may be reached through several links."""
    return printable(location if is_remote(location) else os.path.realpath(location))


def _preferred(rivals: list[str], image_names: set[str], image_stems: set[str]) -> list[str]:
    """Choose among the files of a folder whose names differ only in tags and extensions."""
    own_names = {_name_parts(path)[0] for path in rivals} & image_stems
    if len(rivals) == 1 or len(own_names) > 1:  # a and a_gt are then both images
        return rivals
    # A file with an image's very name may be that image, copied here or moved since it was segmented.
    namesakes = [path for path in rivals if caseless(posixpath.basename(path)) in image_names]
    others = [path for path in rivals if path not in namesakes]
    has_tagged_mask = any(_is_tagged_mask(path) for path in others)
    if others and (has_tagged_mask or not all(map(_holds_labels, namesakes))):
        rivals = others
    by_group = ([path for path in rivals if path.lower().endswith(extensions)] for extensions in _PREFERRED)
    chosen = next(filter(None, by_group))
    # Shapes beside a label image may be what it was made from, or they may be the real truth.
    if drawn := [path for path in rivals if path not in chosen and path.lower().endswith(_PREFERRED[1])]:
        log.warning(printable(f"{some(chosen)} is the truth, and not {some(drawn)}. If that is wrong, move it."))
    return chosen


def _is_tagged_mask(path: str) -> bool:
    name = _name_parts(path)[0]
    return without_mask_tag(name) != name and not path.lower().endswith((".npy", *DRAWN_EXTENSIONS))


def _holds_labels(location: str) -> bool:
    with suppress(InputError), open_raster(location, suffix=planes_in(location)[0]) as raster:
        return not Mask(raster).is_soft
    return False


def _pair_by_name(image_ids: Sequence[str], found: Sequence[str]) -> Matches:
    matches = _pair_equal_names(image_ids, found)
    matches = matches.followed_by(_pair_names(matches.waiting(image_ids), matches.unused, _untagged_truth))
    return matches.followed_by(
        _pair_names(matches.waiting(image_ids), matches.unused, _untagged_truth, _untagged_image)
    )


def _pair_equal_names(image_ids: Sequence[str], found: Sequence[str]) -> Matches:
    """Extensions do not count, unless they alone tell images apart, as for a.tif.geojson and a.png.geojson."""
    loose = _pair_names(image_ids, found)
    free = sorted(set(found) - set(loose.truth_of.values()))
    exact = _pair_names(
        list(loose.ambiguous), free, lambda path: _whole_parts(posixpath.splitext(path)[0]), _whole_parts
    )
    ambiguous = {image_id: why for image_id, why in loose.ambiguous.items() if image_id not in exact.truth_of}
    return Matches(loose.truth_of | exact.truth_of, ambiguous, loose.unused)


def _whole_parts(path: str) -> list[str]:
    return path.lower().split("/")[::-1]


def _planes_by_file(image_ids: Sequence[str]) -> dict[str, list[str]]:
    planes_of_file = defaultdict(list)
    for image_id in image_ids:
        file_id, suffix = split_plane(image_id)
        if suffix:
            planes_of_file[file_id].append(image_id)
    return planes_of_file


def _pair_stacks(image_ids: Sequence[str], earlier: Matches, scenes: Mapping[str, str]) -> Matches:
    """Pair the truths that have several planes. A scene is named as a@p1, or as QuPath names it."""
    planes_of_file = _planes_by_file(image_ids)
    planes_of_scene = defaultdict(list)
    with_scenes = {file_id for file_id, planes in planes_of_file.items() if _are_of_scenes(file_id, planes, scenes)}
    for file_id in with_scenes:
        for plane_id in planes_of_file[file_id]:
            for name in _names_of_scene(plane_id, scenes.get(plane_id)):
                planes_of_scene[name].append(plane_id)

    matches = earlier.followed_by(_pair_label_stacks(planes_of_file, earlier))
    for planes_of in (planes_of_scene, planes_of_file):  # files of shapes
        waiting = {name: matches.waiting(planes) for name, planes in planes_of.items()}
        paired = _pair_by_name([name for name in waiting if waiting[name]], list(filter(is_drawn, matches.unused)))
        truth_of: dict[str, str] = {}
        ambiguous = {plane_id: why for name, why in paired.ambiguous.items() for plane_id in waiting[name]}
        for name, location in paired.truth_of.items():
            if name in with_scenes and len({plane_numbers(plane_id)["page"] for plane_id in planes_of[name]}) > 1:
                stem = posixpath.basename(posixpath.splitext(location)[0])
                why = f"{location} does not say which scene it is of. Name it {stem}@p0 for the first, and so on"
                ambiguous |= dict.fromkeys(waiting[name], why)
                continue
            is_scene = planes_of is planes_of_scene or name in with_scenes
            on_planes = _pair_planes(waiting[name], location, is_scene=is_scene)
            truth_of |= on_planes.truth_of
            ambiguous |= on_planes.ambiguous
        unused = sorted(set(matches.unused) - set(truth_of.values()))
        matches = matches.followed_by(Matches(truth_of, ambiguous, unused))
    return matches


def _pair_label_stacks(planes_of_file: Mapping[str, list[str]], earlier: Matches) -> Matches:
    """Both must have the same planes. Otherwise, either may be a part, and count from another start."""
    stacks = [file_id for file_id, plane_ids in planes_of_file.items() if earlier.waiting(plane_ids)]
    paired = _pair_by_name(stacks, [path for path in earlier.unused if not is_drawn(path)])
    truth_of: dict[str, str] = {}
    for file_id, location in paired.truth_of.items():
        if any(_are_counterparts(planes_of_file[file_id], listing(location)) for listing in (planes_in, volumes_in)):
            truth_of |= dict.fromkeys(earlier.waiting(planes_of_file[file_id]), location)
    return Matches(truth_of, {}, sorted(set(earlier.unused) - set(truth_of.values())))


def _are_counterparts(plane_ids: Iterable[str], suffixes: Sequence[str]) -> bool:
    return {counterpart(split_plane(plane_id)[1], suffixes) for plane_id in plane_ids} == set(suffixes)


def _are_of_scenes(file_id: str, plane_ids: Sequence[str], scenes: Mapping[str, str]) -> bool:
    """Tell whether a file's pages are images of their own, and not the planes of one stack."""
    numbers = [plane_numbers(plane_id) for plane_id in plane_ids]
    if not all("page" in each for each in numbers):
        return False
    names = [scenes[plane_id] for plane_id in plane_ids if scenes.get(plane_id)]
    has_own_names = bool(names) and len(set(names)) == len(plane_ids)
    return has_own_names or any(len(each) > 1 for each in numbers) or file_id.lower().endswith(_FILES_OF_SCENES)


def _names_of_scene(plane_id: str, scene: str | None) -> list[str]:
    file_id = split_plane(plane_id)[0]
    names = [f"{file_id}@p{plane_numbers(plane_id)['page']}"]
    if scene:
        folder, file_name = posixpath.split(file_id)
        starts = dict.fromkeys([file_name, stem_of(file_name)])
        names += [posixpath.join(folder, f"{start} - {_NOT_IN_FILE_NAMES.sub('', scene)}") for start in starts]
    return names


def _pair_planes(plane_ids: list[str], location: str, *, is_scene: bool) -> Matches:
    """Pair a file with those planes of one stack that it has shapes on."""
    if is_scene and plane_numbers(plane_ids[0]).keys() == {"page"}:
        return Matches(dict.fromkeys(plane_ids, location), {}, [])
    try:
        planes = {feature.plane for feature in read_drawn(location).drawing(None, None).features}
    except InputError:
        return Matches(dict.fromkeys(plane_ids, location), {}, [])  # opening it for these planes reports the cause
    if None in planes and len(plane_ids) > 1:
        why = f"{location} does not say which plane each shape is on. Save a file for each, named like movie@t3z0"
        return Matches({}, dict.fromkeys(plane_ids, why), [])
    drawn = [plane_id for plane_id in plane_ids if any(plane is None or plane.is_of(plane_id) for plane in planes)]
    return Matches(dict.fromkeys(drawn, location), {}, [])


def _pair_named_within(image_ids: Sequence[str], found: Sequence[str]) -> Matches:
    """Pair images with the names that files have for them. Each stands as a file within its file, as a.png.json."""
    location_of: dict[str, str] = {}
    for location in found if image_ids else ():
        if is_drawn(location) and not location.lower().endswith(".geojson"):
            with suppress(InputError):
                names = read_drawn(location).image_names
                location_of |= {f"{location}/{_slashed(name)}.json": location for name in names}
    paired = _pair_equal_names(image_ids, list(location_of))
    truth_of = {image_id: location_of[name] for image_id, name in paired.truth_of.items()}
    return Matches(truth_of, paired.ambiguous, sorted(set(found) - set(truth_of.values())))


def _pair_by_map(image_ids: Sequence[str], found: Sequence[str], grid_of: GridOf) -> Matches:
    """Two layers may be two years or two splits, so the user must choose."""
    are_mosaics = all(map(is_mosaic_id, image_ids))
    candidates = [location for location in found if is_drawn(location) or (are_mosaics and not is_export(location))]
    grids = {image_id: grid_of(image_id) for image_id in image_ids} if candidates else {}
    on_map = {image_id: grid for image_id, grid in grids.items() if grid and grid.facts.georeference}
    pairs = []
    for location in candidates if on_map else ():
        images_under = _images_under_shapes if is_drawn(location) else _images_under_raster
        pairs += [(image_id, location) for image_id in images_under(location, on_map)]
    layers = sorted({location for _, location in pairs})
    if len(layers) > 1:
        why = f"no truth has its name, and {some(layers)} all lie on the images. Give one of those files as --truth"
        why += ", or merge them into one" if are_mosaics else ""
        return Matches({}, {image_id: why for image_id, _ in pairs}, list(found))
    return Matches(dict(pairs), {}, sorted(set(found) - set(layers)))


def _images_under_raster(location: str, grids: Mapping[str, ImageGrid]) -> Iterator[str]:
    """List the images that a label image reaches, by the map."""
    with suppress(InputError), open_raster(location) as raster:
        for image_id, grid in grids.items() if MapPlace.of(raster.georeference) else ():
            overlay = overlay_of(Mask(raster), grid)  # None if both have the same pixels
            if overlay is None or overlay.extent(grid.shape):
                yield image_id


def _images_under_shapes(location: str, grids: Mapping[str, ImageGrid]) -> Iterator[str]:
    """List the images that a file has shapes on, by the map."""
    with suppress(InputError):
        file = read_drawn(location)
        for image_id, grid in grids.items():
            with suppress(InputError):
                drawing = file.drawing(None, grid)
                if place(location, drawing, grid).is_on_map and drawn_on(image_id, drawing.features, location):
                    yield image_id


def _pair_names(
    image_ids: Sequence[str],
    found: Sequence[str],
    parts_of_truth: Callable[[str], list[str]] = _name_parts,
    parts_of_image: Callable[[str], list[str]] = _name_parts,
) -> Matches:
    """The longest ending that a truth shares with an image is the match."""
    truths, images = _by_ending(found, parts_of_truth), _by_ending(image_ids, parts_of_image)
    truth_of: dict[str, str] = {}
    ambiguous: dict[str, str] = {}
    taken: set[str] = set()
    for ending in sorted(truths.keys() & images.keys(), key=len, reverse=True):
        candidates = [path for path in truths[ending] if path not in taken]
        waiting = [name for name in images[ending] if name not in truth_of and name not in ambiguous]
        if len(candidates) == len(waiting) == 1:
            truth_of[waiting[0]] = candidates[0]
        elif candidates:
            why = f"its name does not decide between {some(waiting)} and {some(candidates)}"
            ambiguous |= dict.fromkeys(waiting, f"{why}. Give each image and its truth a name of their own")
        taken.update(candidates if waiting else ())
    return Matches(truth_of, ambiguous, sorted(set(found) - taken))
