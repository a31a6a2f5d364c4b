"""Gather what the report shows of a store, and fill its page.

The other modules each make one part of its data. `assets` has the page, which draws that data.
"""

import base64
import gzip
import json
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any, TypedDict

import jinja2
import numpy as np
import xarray as xr
from matplotlib.colors import to_hex

from modeseek.config import Config, flatten
from modeseek.config.levels import Kind
from modeseek.config.objects import ObjectSettings
from modeseek.core.arrays import Array
from modeseek.core.class_colours import class_colour
from modeseek.core.errors import NotFoundError
from modeseek.core.locations import Place
from modeseek.core.outputs import local_path, replacing, require_free
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import done_ids, has_status
from modeseek.results.collections.overview import overview
from modeseek.view.report.gates import Gate, gate_counts
from modeseek.view.report.pictures import draw_all
from modeseek.view.report.sentences import level_meaning, run_notices, source_notices
from modeseek.view.report.wells import find_wells
from modeseek.view.report.worst import images_to_draw, measures_of, rankings
from modeseek.view.sets import opening_level, outlines_of

# In the order in which they are joined into one script. Only the last one does anything when it is loaded.
_SCRIPTS = ["text", "address", "table", "lines", "layers", "camera", "viewer"]
_SCRIPTS += ["gallery", "sets", "scores", "images", "groups", "plates", "main"]
# Mail encodes a file in a third more bytes, and commonly allows 25 million.
_PAGE_BYTES = 17_000_000
_LEAST_PICTURE_BYTES = 8_000_000
_MOST_UNPACKED_BYTES = 1_000_000


class ClassArea(TypedDict):
    name: str
    color: str
    areas: list[float]  # by image; 0 for one that failed


class ClassAreas(TypedDict):
    unit: str  # of area
    classes: list[ClassArea]


def _class_areas(collection: Collection, level: str) -> ClassAreas | None:
    """Physical if every image has a pixel size, and else in pixels. None if the store has no areas."""
    ids = collection.metrics["image"].values
    done = done_ids(collection.metrics)
    if not done or not collection.config.output.regions:
        return None
    summary = collection.summary(level, by="image")
    measured = summary[summary["n_images"] > 0]
    column, unit = "area", "pixels"
    if "area_physical" in measured and measured[["area_physical", "unit"]].notna().all(axis=None):
        column, unit = "area_physical", f"{measured['unit'].iloc[0]}²"
    areas = measured[column].astype(float).unstack("class").reindex(ids).fillna(0)

    # The summary has a class's name where the model has names, and else its number. 0 is no class.
    names = collection[done[0]].class_names(level)
    keys = names or {int(number): number for number in areas if number}
    classes = [
        ClassArea(name=key if names else f"Class {key}", color=to_hex(class_colour(number)), areas=areas[key].tolist())
        for number, key in sorted(keys.items())
        if key in areas
    ]
    return ClassAreas(unit=unit, classes=classes)


def report(collection: Collection, folder: Place, *, n_overlays: int = 48, overwrite: bool = False) -> Path:
    """Write `folder`/index.html, and return its path. The worst images are drawn first, then an even sample."""
    path = local_path(folder) / "index.html"
    require_free([path], overwrite)
    metrics = collection.metrics
    levels = collection.config.stored_levels
    kinds = {level: collection.config.kind_of(level) for level in levels}
    first_level = opening_level(collection.config)
    worst = {level: rankings(metrics, level, kind) for level, kind in kinds.items()}
    gates, of_tables = gate_counts(collection)
    classes: dict[str, ClassAreas | None] = dict.fromkeys(levels)
    for level in (level for level in levels if kinds[level] is Kind.CLASSES):
        try:
            classes[level] = _class_areas(collection, level)
        except NotFoundError as error:  # a wrong formula spoils the table that it is part of
            of_tables.append(f"The class areas of {level} are left out. {error}")
    table = _packed(_table(collection, kinds, classes, gates))

    rows = images_to_draw(metrics, worst, first_level, n_overlays)
    results = (collection[image_id] for image_id in metrics["image"].values[rows].tolist())
    pictures = draw_all(rows, results, max(_PAGE_BYTES - len(_as_json(table)), _LEAST_PICTURE_BYTES))

    data = {
        "levels": levels,
        "kinds": kinds,
        "meanings": {level: level_meaning(level, collection.config) for level in levels},
        "firstLevel": first_level,
        "measures": {level: measures_of(metrics, level) for level in levels},
        "sets": [
            {"level": level, "color": outline.colour, "isShown": outline.is_shown}
            for level, outline in outlines_of(collection.config).items()
        ],
        "worst": worst,
        "table": table,
        "pictures": pictures,
    }
    notices = run_notices(collection.store) + source_notices(Counter(picture["shows"] for picture in pictures))
    if Kind.CLASSES in kinds.values() and not collection.config.output.regions:
        notices.append("The store has no class areas, since output.regions was off.")
    _write_page(path, collection, data, notices + of_tables)
    return path


def _table(
    collection: Collection, kinds: dict[str, Kind], classes: dict[str, ClassAreas | None], gates: list[Gate]
) -> dict[str, Any]:
    """All that has a value for each image, failed ones included. Elsewhere an image is named by its row here."""
    metrics = collection.metrics
    is_done = has_status(metrics, "done")
    is_missing = has_status(metrics, "missing")
    coords = {str(name): metrics[name].values for name in metrics.coords if name not in ("image", "level")}
    ids = metrics["image"].values.tolist()
    has_model = any(kind is not Kind.PARTITION for kind in kinds.values())
    return {
        "ids": ids,
        "errors": _with_blanks(metrics["error"].values, is_done),
        "missing": is_missing.astype(int).tolist() if is_missing.any() else None,
        "coords": {name: _plain(values) for name, values in coords.items()},
        "scores": {level: _scores(metrics.sel(level=level), measures_of(metrics, level), is_done) for level in kinds},
        "classes": classes,
        "gates": gates,
        "wells": find_wells(ids, coords) if has_model or gates else None,
    }


def _scores(level: xr.Dataset, measures: list[str], is_done: Array) -> dict[str, list[Any]]:
    """Rounded to the digits that the page shows, since the rest would be most of a large page."""
    scores = {"n_regions": _with_blanks(level["n_regions"].values, ~is_done), "U": _plain(level["U"].values.round(5))}
    for name in (name for name in measures if name not in ("n_regions", "U")):
        scores[name] = _plain(np.array([float(f"{value:.4g}") for value in level[name].values.tolist()]))
    return scores


def _plain(values: Array) -> list[Any]:
    """JSON has no NaN, so a blank is None."""
    is_blank = ~np.isfinite(values) if values.dtype.kind == "f" else values.astype(object) == ""
    return _with_blanks(values, is_blank)


def _with_blanks(values: Array, is_blank: Array) -> list[Any]:
    objects = values.astype(object)
    objects[is_blank] = None
    return list(objects)


def _as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _packed(table: dict[str, Any]) -> dict[str, Any] | str:
    """A large table becomes gzip in base64. A small one stays as it is, so that the page shows it at once."""
    text = _as_json(table)
    if len(text) <= _MOST_UNPACKED_BYTES:
        return table
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """By dotted name. A named set has only those that were given, since most do not apply to it."""
    unset = {name: field.default for name, field in ObjectSettings.model_fields.items()}
    sets = {
        f"objects.{name}.{key}": value
        for name, own in config.get("objects", {}).items()
        for key, value in own.items()
        if value != unset.get(key)
    }
    return sets | flatten({name: value for name, value in config.items() if name != "objects"})


def _write_page(path: Path, collection: Collection, data: dict[str, Any], notices: list[str]) -> None:
    def read(name: str) -> str:
        return (files(__package__) / "assets" / name).read_text("utf-8")

    environment = jinja2.Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    facts = overview(collection)
    page = environment.from_string(read("page.html")).stream(
        facts=facts,
        name=facts.store.rpartition("/")[2],
        notices=notices,
        settings=_settings(facts.config),
        defaults=flatten(Config().model_dump(mode="json")),
        data=data,
        style=read("style.css"),
        script="\n".join(read(f"{name}.js") for name in _SCRIPTS),
    )
    with replacing(path) as written:
        page.dump(str(written), encoding="utf-8", errors="replace")
