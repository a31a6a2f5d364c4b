"""Gather what the report shows of a store, and fill its page.

The other modules each make one part of its data. `assets` has the page, which draws that data.
"""

import base64
import gzip
import json
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import xarray as xr

from modeseek.config import Config, flatten
from modeseek.config.levels import Kind
from modeseek.config.objects import ObjectSettings
from modeseek.core.arrays import Array
from modeseek.core.locations import Place
from modeseek.core.outputs import local_path, replacing, require_free
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import has_status
from modeseek.results.collections.overview import overview
from modeseek.results.collections.region_parts import image_columns
from modeseek.view.report.columns import given, plain, with_blanks
from modeseek.view.report.findings import all_findings, all_gates
from modeseek.view.report.groups import Groups
from modeseek.view.report.pictures import draw_all
from modeseek.view.report.private import last_part, plain_cause, without_folders
from modeseek.view.report.sentences import level_meaning, run_notices, source_notices, why_not_drawn
from modeseek.view.report.wells import find_wells
from modeseek.view.report.worst import images_to_draw, measures_of, rankings
from modeseek.view.sets import opening_level, outlines_of

# In the order in which they are joined into one script. Only the last one does anything when it is loaded.
_SCRIPTS = ["text", "address", "table", "lines", "layers", "camera", "viewer"]
_SCRIPTS += ["gallery", "sets", "scores", "images", "findings", "plates", "main"]
# Mail encodes a file in a third more bytes, and commonly allows 25 million.
_PAGE_BYTES = 17_000_000
_LEAST_PICTURE_BYTES = 8_000_000
_MOST_UNPACKED_BYTES = 1_000_000
# Unless more are asked for. Thousands of tiny images would fit, but each takes time to draw.
_MOST_PICTURES = 500


def report(collection: Collection, folder: Place, *, n_overlays: int | None = None, overwrite: bool = False) -> Path:
    """Write `folder`/index.html, and return its path. The worst images are drawn first, then an even sample."""
    path = local_path(folder) / "index.html"
    require_free([path], overwrite)
    metrics = collection.metrics
    levels = collection.config.stored_levels
    kinds = {level: collection.config.kind_of(level) for level in levels}
    first_level = opening_level(collection.config)
    worst = {level: rankings(metrics, level, kind) for level, kind in kinds.items()}
    table, of_tables = _table(collection)
    packed = _packed(table)

    rows = images_to_draw(metrics, worst, first_level, _MOST_PICTURES if n_overlays is None else n_overlays)
    results = (collection[image_id] for image_id in metrics["image"].values[rows].tolist())
    room = max(_PAGE_BYTES - len(_as_json(packed)), _LEAST_PICTURE_BYTES)
    pictures = draw_all(rows, results, room, stop_when_full=n_overlays is None)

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
        "table": packed,
        "pictures": pictures,
        "whyNotDrawn": why_not_drawn(n_overlays, len(rows), len(pictures)),
    }
    notices = run_notices(collection.store) + source_notices(Counter(picture["shows"] for picture in pictures))
    _write_page(path, collection, data, notices + list(map(without_folders, of_tables)))
    return path


def _table(collection: Collection) -> tuple[dict[str, Any], list[str]]:
    """All that has a value for each image, failed ones included, or for each group; and notices of what is left out.

    Elsewhere an image is named by its row here.
    """
    metrics = collection.metrics
    config = collection.config
    is_done = has_status(metrics, "done")
    is_missing = has_status(metrics, "missing")
    coords = image_columns(metrics, [str(name) for name in metrics.coords if name not in ("image", "level")])
    ids = metrics["image"].values.tolist()
    causes = zip(is_done, metrics["error"].values, metrics["source"].values, strict=True)
    levels = config.stored_levels
    table = {
        "ids": ids,
        "errors": [None if done else plain_cause(error, source) for done, error, source in causes],
        "missing": is_missing.astype(int).tolist() if is_missing.any() else None,
        "coords": {name: given(values) for name, values in coords.items()},
        "scores": {level: _scores(metrics.sel(level=level), measures_of(metrics, level), is_done) for level in levels},
    }
    if not config.gates and all(config.kind_of(level) is Kind.PARTITION for level in levels):
        return table | {"wells": None, "groupings": [], "gates": [], "findings": {}}, []
    wells = find_wells(ids, coords)
    groups = Groups(metrics, coords, wells)
    gates, of_gates = all_gates(collection, groups)
    findings, of_classes = all_findings(collection, groups, gates)
    table |= {"wells": wells, "groupings": groups.groupings, "gates": gates, "findings": findings}
    return table, of_gates + of_classes


def _scores(level: xr.Dataset, measures: list[str], is_done: Array) -> dict[str, list[Any]]:
    """Rounded to the digits that the page shows, since the rest would be most of a large page."""
    scores = {"n_regions": with_blanks(level["n_regions"].values, ~is_done), "U": plain(level["U"].values.round(5))}
    for name in (name for name in measures if name not in ("n_regions", "U")):
        scores[name] = plain(np.array([float(f"{value:.4g}") for value in level[name].values.tolist()]))
    return scores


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
    # The cluster changes no result, and its settings tell of the sender's machines.
    others = flatten({name: value for name, value in config.items() if name not in ("objects", "cluster")})
    return {name: _without_paths(value) for name, value in (sets | others).items()}


def _without_paths(setting: Any) -> Any:
    if isinstance(setting, list):
        return list(map(_without_paths, setting))
    return last_part(setting) if isinstance(setting, str) else setting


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
