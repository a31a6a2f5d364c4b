"""A static HTML report on a store: one file that opens from disk, with no network."""

import base64
import io
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, TypedDict

import jinja2
import numpy as np
import xarray as xr
from PIL import Image

from modeseek.config import Config, flatten
from modeseek.core.locations import Place
from modeseek.core.outputs import local_path, replacing, require_free
from modeseek.results.collection import Collection, done_rows
from modeseek.results.overview import overview
from modeseek.results.result import Result
from modeseek.results.windows import overview_window
from modeseek.view import drawing

MEASURES = ("n_regions", "U", "E")
_OVERLAY_PIXELS = 520
_OUTLIERS_A_LEVEL = 8
# In robust standard deviations from the median (Iglewicz and Hoaglin's rule).
_OUTLIER_SCORE = 3.5


class Outlier(TypedDict):
    """As the page's script reads it."""

    image: int  # its place among the ids
    measure: str
    side: Literal["high", "low"]
    score: float


class Overlay(TypedDict):
    """As the page's script reads it. The pictures are data URLs."""

    image: int
    picture: str
    outlines: dict[str, str]  # by level


def report(collection: Collection, folder: Place, *, n_overlays: int = 48, overwrite: bool = False) -> Path:
    """Write `folder`/index.html, and return its path. Outliers get overlays first, then an even sample."""
    path = local_path(folder) / "index.html"
    require_free([path], overwrite)
    done = done_rows(collection.metrics)
    levels = collection.config.stored_levels
    ids = done["image"].values.tolist()
    outliers = {level: find_outliers(done.sel(level=level)) for level in levels}
    worst_first = sorted((entry for found in outliers.values() for entry in found), key=lambda entry: -entry["score"])
    unusual = list(dict.fromkeys(entry["image"] for entry in worst_first))[: n_overlays // 2]
    spread = np.linspace(0, len(ids) - 1, min(len(ids), n_overlays)).round().astype(int).tolist()
    shown = list(dict.fromkeys(unusual + spread))[:n_overlays]
    facts = overview(collection)
    data = {
        "ids": ids,
        "levels": levels,
        "coords": {name: _plain(done[name].values) for name in done.coords if name not in ("image", "level")},
        "metrics": {level: {name: _plain(done[name].sel(level=level).values) for name in MEASURES} for level in levels},
        "outliers": outliers,
        "failures": list(facts.failures.items()),
        "overlays": [_overlay(index, collection[ids[index]]) for index in shown],
    }
    page = files(__package__) / "report_page"
    template = jinja2.Environment(autoescape=True).from_string((page / "page.html").read_text("utf-8"))
    with replacing(path) as written:
        template.stream(
            facts=facts,
            settings=flatten(facts.config),
            defaults=flatten(Config().model_dump(mode="json")),
            data=data,
            style=(page / "style.css").read_text("utf-8"),
            script=(page / "script.js").read_text("utf-8"),
        ).dump(str(written), encoding="utf-8")
    return path


def find_outliers(level: xr.Dataset) -> list[Outlier]:
    """The images furthest from the rest, on a logarithmic scale of regions, of 1 - U or of E."""
    found: dict[int, Outlier] = {}
    for name in MEASURES:
        values = level[name].values
        if name == "U":
            values = 1 - values
        logs = np.log(np.maximum(values, 0.5 if name == "n_regions" else 1e-6))
        if np.isfinite(logs).sum() < 5:
            continue
        deviations = np.nan_to_num(logs - np.nanmedian(logs))
        # The median deviation, times 1.4826, estimates the standard one. The floor spares near-equal images.
        scores = np.abs(deviations) / max(1.4826 * np.median(np.abs(deviations)), 0.2)
        for index in np.argsort(-scores)[:_OUTLIERS_A_LEVEL].tolist():
            score = float(scores[index])
            to_beat = found[index]["score"] if index in found else _OUTLIER_SCORE
            if score > to_beat:
                is_high = deviations[index] < 0 if name == "U" else deviations[index] > 0
                found[index] = Outlier(image=index, measure=name, side="high" if is_high else "low", score=score)
    return sorted(found.values(), key=lambda entry: -entry["score"])[:_OUTLIERS_A_LEVEL]


def _plain(values: Any) -> list[Any]:
    if values.dtype.kind != "f":
        return list(values.tolist())
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values.tolist()]


def _overlay(index: int, result: Result) -> Overlay:
    window = overview_window(result.shape, _OVERLAY_PIXELS)
    outlines = {}
    for level in result.levels:
        image = Image.fromarray(drawing.outline(result.level(level, window)).astype(np.uint8))
        image.putpalette([0, 0, 0, *drawing.OUTLINE])
        outlines[level] = _data_url(image, "png", transparency=0)
    rgb, _ = drawing.background(result, window)
    return Overlay(image=index, picture=_data_url(Image.fromarray(rgb), "jpeg", quality=82), outlines=outlines)


def _data_url(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
