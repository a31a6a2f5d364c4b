"""Save paintings as the GeoJSON that `learn` reads, and a model, and give the commands that use them.

A label image cannot say which of its zeros are background. A frame can, so a few painted objects do not teach that
the others are background, whatever options `learn` is given.
"""

import json
import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import shapely
from affine import Affine
from rasterio.features import shapes
from shapely.geometry import mapping

from modeseek.config import Config, InputSettings, Model
from modeseek.core.class_colours import class_colour
from modeseek.core.errors import SettingsError
from modeseek.core.locations import as_file_name, is_remote
from modeseek.core.names import NamePattern
from modeseek.core.outputs import replacing, writing_to
from modeseek.evaluation.features import FRAME_CLASS
from modeseek.export.geojson import plane_in_file, qupath_annotation, qupath_plane
from modeseek.learning.examples import rim_width
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import done_rows
from modeseek.sources.patterns import files_of
from modeseek.view.interactive.painting import PaintedTask, Painting, SheetKind
from modeseek.view.interactive.source import marker_of

_FRAME_COLOUR = (0.0, 0.0, 0.7)
# What `learn` is told of unpainted pixels. The truths of objects have frames, which say where they are background.
ZERO: dict[PaintedTask, Literal["unlabelled"] | None] = {"instances": None, "classes": "unlabelled"}
_PLACES_IN_A_FILE = ["page", "t", "z"]
# What `learn` takes from these, the model then brings to a run.
_LEARNED_WITH = ("values.", "filter.", "merge_tree.link_distance", "merge_tree.min_size")


def write_truth(painting: Painting, task: PaintedTask, folder: Path) -> Path:
    """Write the file that has the image's name."""
    # A truth counts the pixels of a pyramid's finest level.
    down, across = painting.result.description.downsample or (1, 1)
    plane = qupath_plane(plane_in_file(str(painting.result.id), painting.result.description))
    features = [
        {
            "type": "Feature",
            "geometry": mapping(shapely.transform(shape, lambda points: points * (across, down))) | plane,
            "properties": properties,
        }
        for shape, properties in (_objects(painting) if task == "instances" else _classes(painting))
    ]
    path = folder.joinpath(*map(as_file_name, f"{painting.result.id}.geojson".split("/")))
    with replacing(path) as written:
        written.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def _classes(painting: Painting) -> list[tuple[shapely.Polygon, dict[str, Any]]]:
    return [(piece, _annotation(str(label))) for label, piece in _pieces(painting, "classes")]


def _objects(painting: Painting) -> list[tuple[shapely.Polygon, dict[str, Any]]]:
    """Each piece is an object, so only those that touch need different labels."""
    objects = [piece for _, piece in _pieces(painting, "instances")]
    known = [piece for _, piece in [*_pieces(painting, "background"), *_pieces(painting, "complete")]]
    if objects:
        known += list(shapely.buffer(objects, rim_width(shapely.area(objects)), quad_segs=2))
    frames = shapely.get_parts(shapely.union_all(known))
    return [
        *((shape, {"objectType": "detection"}) for shape in objects),
        *((frame, _annotation(FRAME_CLASS)) for frame in frames),
    ]


def _annotation(class_name: str) -> dict[str, Any]:
    """A painted class is named by its number."""
    return qupath_annotation(class_name, _FRAME_COLOUR if class_name == FRAME_CLASS else class_colour(int(class_name)))


def _pieces(painting: Painting, kind: SheetKind) -> list[tuple[int, shapely.Polygon]]:
    """Outline each connected piece of each label, across the squares that it lies in."""
    parts = defaultdict(list)
    for square, labels in painting.squares(kind):
        values, numbered = np.unique(labels, return_inverse=True)  # GDAL traces no uint32
        corner = Affine.translation(*square.start[::-1])
        for outline, number in shapes(numbered.astype(np.int32), mask=labels > 0, transform=corner):
            parts[int(values[int(number)])].append(shapely.geometry.shape(outline))
    return [(label, piece) for label in sorted(parts) for piece in shapely.get_parts(shapely.union_all(parts[label]))]


class Saved(NamedTuple):
    """`learn` and `run` are the words of two commands. Each is empty if it would have no files or model to work on."""

    folder: Path
    learn: list[str]
    run: list[str]


def save(
    collection: Collection, paintings: Sequence[Painting], task: PaintedTask, model: Model | None, parent: Path
) -> Saved:
    """Write into a folder that this makes in `parent`, so that no file can be replaced."""
    if not paintings and model is None:
        raise SettingsError("There is nothing to save yet. Paint some labels first.")
    if parent.resolve().is_relative_to(Path(collection.store.location).resolve()):
        raise SettingsError(f"{parent} lies in the store, which only a run writes to. Choose another folder.")
    with writing_to(parent):
        folder = _new_folder(parent.absolute(), task)
        examples, truths = write_examples(collection, paintings, task, folder)
        _write_list(collection, folder / "images.csv")
        if model:
            model.save(folder / f"{task}.model")

        zero = ZERO[task]
        learn = ["modeseek", "learn", str(examples), "--truth", str(truths), "--task", task]
        learn += ["--zero", zero] if zero else []
        learn += ["-o", str(folder / "again.model"), *_changes(collection.config, ("input.", *_LEARNED_WITH))]
        run = ["modeseek", "run", str(folder / "images.csv"), "-o", str(folder / f"{task}.zarr")]
        run += ["--model", str(folder / f"{task}.model"), *_changes(collection.config, ("input.",))]
        saved = Saved(folder, learn if examples.exists() else [], run if model else [])
        lines = [f"{quoted(words)}\n" for words in (saved.run, saved.learn) if words]
        (folder / "commands.txt").write_text("".join(lines), "utf-8", "surrogateescape")
    return saved


def write_examples(
    collection: Collection, paintings: Sequence[Painting], task: PaintedTask, folder: Path
) -> tuple[Path, Path]:
    """Write what `learn` takes: the list of the painted files, and the folder of their truths."""
    images = folder / "examples.csv"
    truths = folder / "labels"
    for painting in paintings:
        write_truth(painting, task, truths)
    _write_list(collection.select([str(painting.result.id) for painting in paintings]), images)
    return images, truths


def quoted(words: Iterable[str], *, for_powershell: bool = os.name == "nt") -> str:
    """Join the words of a command, so that a shell expands nothing in them."""
    if not for_powershell:
        return shlex.join(words)
    doubled = {ord(quote): quote * 2 for quote in "'\u2018\u2019\u201a\u201b"}  # it takes all of these for one
    return " ".join(word if word.lstrip("-").isalpha() else f"'{word.translate(doubled)}'" for word in words)


def _new_folder(parent: Path, task: PaintedTask) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    folder = next(path for number in count(1) if not os.path.lexists(path := parent / f"{task}-{number}"))
    folder.mkdir()
    return folder


def _changes(config: Config, prefixes: tuple[str, ...]) -> list[str]:
    """The options that give those of a store's settings that are not the defaults."""
    ours = config.updated({"model": None, "object_diameter": None}).model_dump(mode="json")
    defaults = Config().model_dump(mode="json")
    words = []
    for section in ("input", "values", "filter", "merge_tree"):
        for key, value in ours[section].items():
            if f"{section}.{key}".startswith(prefixes) and value != defaults[section][key]:
                words += ["--set", f"{section}.{key}={json.dumps(value, ensure_ascii=False)}"]
    return words


def _write_list(collection: Collection, path: Path) -> None:
    """List the files of a collection, with the coordinates that a run would not find by itself."""
    done = done_rows(collection.metrics)
    is_file = [os.path.isabs(source) or is_remote(source) for source in done["source"].values.tolist()]  # or an array
    done = done.isel(image=np.flatnonzero(is_file))
    if not done.sizes["image"]:
        return
    coords = {str(name): coord.values for name, coord in done.coords.items() if coord.dims == ("image",)}
    table = pd.DataFrame(coords, index=pd.Index(done["source"].values.tolist(), name="path"))
    if done["source"].to_series().duplicated().any() or marker_of(collection[table["image"].iloc[0]]).plane:
        table = table.drop(columns=_PLACES_IN_A_FILE, errors="ignore")
    varying = table.columns[(table.groupby("path").nunique() > 1).any()].difference(["image"])
    table = table[~table.index.duplicated()].drop(columns=varying)
    files = _with_channel_files(collection, table, collection.config.input)
    files.drop(columns="image").to_csv(path, index=False, errors="surrogateescape")


def _with_channel_files(collection: Collection, table: pd.DataFrame, settings: InputSettings) -> pd.DataFrame:
    """The metrics name only the first file of an image that is joined from several."""
    table = table.drop(columns="path", errors="ignore")
    match = NamePattern(settings.pattern).match(table.index[0]) if settings.pattern else None
    table = table.drop(columns=[name for name in match.fields if name != "image"] if match else [], errors="ignore")
    first = marker_of(collection[table["image"].iloc[0]]).source
    if not (first.channels or first.mosaic):
        return table.reset_index()
    members = [marker_of(collection[image_id]).source.members for image_id in table["image"]]
    if not first.channels or (match and "channel" in match.fields):  # the settings join them again
        return table.reset_index().assign(path=list(map(files_of, members))).explode("path")
    by_channel = pd.DataFrame([member for own in members for member in own]).add_prefix("file_")
    rows = np.repeat(np.arange(len(table)), list(map(len, members)))
    return pd.concat([by_channel, table.iloc[rows].reset_index(drop=True)], axis=1)
