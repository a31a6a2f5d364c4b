"""Figures of one result, and of several side by side. They need no screen and no pyplot."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL.ImageColor import getrgb

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.class_colours import N_CLASS_COLOURS, class_colour
from modeseek.core.errors import SettingsError
from modeseek.core.locations import Place
from modeseek.core.outputs import local_path, replacing, require_free
from modeseek.core.text import counted
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.results.images.result import Result
from modeseek.results.images.tree import Tree, path_to_root
from modeseek.view.drawing import channel_key, with_outline
from modeseek.view.sets import outlines_of
from modeseek.view.sheets import Sheet, sheet_of

_PANEL_INCHES = 4.6
_DPI = 130
# About as many pixels as a panel has, or thin boundaries would be lost when it is drawn.
_PANEL_PIXELS = 640
_BRANCHES = 40
# Enough of a tree's last nodes to hold that many branches, also where some nodes have only one child.
_CROWN_NODES = 1000
_CLASS_OPACITY = 0.5
_KEYS_A_ROW = 5
_LEGEND_INCHES = 0.4  # for each row


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def save(figure: Figure, place: Place, overwrite: bool) -> Path:
    path = local_path(place)
    kind = path.suffix[1:].lower() or "png"
    if kind not in figure.canvas.get_supported_filetypes():
        raise SettingsError(f"{path}: a picture cannot be written as .{kind}. Name a .png, .jpg, .pdf or .svg file.")
    require_free([path], overwrite)
    with replacing(path) as written, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a letter of a file name that the font lacks
        figure.savefig(written, format=kind)
    return path


def _grid(n_rows: int, n_columns: int, shape: Sequence[int]) -> tuple[Figure, list[Any]]:
    height = _PANEL_INCHES * min(max(shape[0] / shape[1], 0.45), 1) + 0.35
    figure = _NotebookFigure((_PANEL_INCHES * n_columns, height * n_rows + 0.3), _DPI, layout="constrained")
    panels = list(figure.subplots(n_rows, n_columns, squeeze=False).flat)
    for axes in panels:
        axes.set_axis_off()
    return figure, panels


def _show(axes: Any, title: str, pixels: Any, **options: Any) -> Any:
    axes.set_title(title, fontsize=10, parse_math=False)  # a $ in a file name is not mathematics
    return axes.imshow(pixels, interpolation="auto", **options)


def _level_title(result: Result, level: str) -> str:
    count = result.n_regions(level)
    if result.config.kind_of(level) is not Kind.PARTITION:
        return f"{level}: {count:,}"
    return f"{level}: {counted(count, 'region')}"


def _show_classes(axes: Any, result: Result, level: str, rgb: Array, labels: Array) -> None:
    """Tint each class, since outlines alone do not tell which is which. A class has one colour in every image."""
    tinted = rgb / 255
    names = result.class_names(level)
    legend = []
    for number in np.unique(labels[labels > 0]).tolist():
        color = class_colour(number)
        inside = labels == number
        tinted[inside] += _CLASS_OPACITY * (color - tinted[inside])
        legend.append(Patch(color=color, label=f"{number} {names.get(number, '')}"))
    _show(axes, _level_title(result, level), tinted)
    if 0 < len(legend) <= N_CLASS_COLOURS:
        for text in axes.legend(handles=legend, fontsize=7, loc="upper right").get_texts():
            text.set_parse_math(False)


def _show_sets(axes: Any, result: Result, rgb: Array, planes: Mapping[str, Array]) -> None:
    """`planes` has the labels of each set to draw."""
    outlines = outlines_of(result.config)
    for level in (level for level in outlines if level in planes):
        rgb = with_outline(rgb, planes[level], getrgb(outlines[level].colour))
    _show(axes, "sets of objects", rgb)
    keys = [Patch(fc=outlines[level].colour, ec="0.3", label=_level_title(result, level)) for level in planes]
    figure = axes.figure
    figure.set_figheight(figure.get_figheight() + _LEGEND_INCHES * math.ceil(len(keys) / _KEYS_A_ROW))
    figure.legend(handles=keys, fontsize=9, ncols=_KEYS_A_ROW, loc="outside lower center", frameon=False)


def _shown_levels(result: Result, levels: Sequence[str] | str | None) -> Sequence[str]:
    if isinstance(levels, str):
        return [levels]
    of_models = [level for level in result.levels if result.config.kind_of(level) is not Kind.PARTITION]
    hidden = [level for level, outline in outlines_of(result.config).items() if not outline.is_shown]
    usual = [level for level in (*of_models, "refined", "stable", "objects") if level in result.levels]
    usual = [level for level in usual if level not in hidden]
    return levels or usual or result.levels[:3]


def plot(result: Result, levels: Sequence[str] | str | None = None, window: Window | None = None) -> Figure:
    levels = _shown_levels(result, levels)
    sheet = sheet_of(result, _PANEL_PIXELS, levels, window)
    trees = result.trees
    planes = {level: sheet.of(partial(result.level, level)) for level in levels}
    outlines = outlines_of(result.config)
    sets = {level: labels for level, labels in planes.items() if level in outlines}
    alone = {level: labels for level, labels in planes.items() if level not in outlines}
    rgb, name = sheet.background(result)
    has_lifetimes = "scale" in trees
    count = 1 + result.has("convergence") + bool(sets) + len(alone) + has_lifetimes + len(trees)
    n_columns = min(count, 3 if count in (5, 6, 9) else 4)
    figure, panels = _grid(math.ceil(count / n_columns), n_columns, rgb.shape)
    figure.suptitle(_with_caption(result.id or "", sheet), parse_math=False)
    key = channel_key(result) if name == "source" else ""
    _show(panels.pop(0), f"{name}: {key}" if key else name, rgb)
    if sets:
        _show_sets(panels.pop(0), result, rgb, sets)
    if result.has("convergence"):
        counts = sheet.of(partial(result.read, "convergence"))
        _show(panels.pop(0), "M(s): white is 0, on edges", counts, cmap="gray_r", vmin=0, vmax=3)
    for level, labels in alone.items():
        if result.config.kind_of(level) is Kind.CLASSES:
            _show_classes(panels.pop(0), result, level, rgb, labels)
        else:
            _show(panels.pop(0), _level_title(result, level), with_outline(rgb, labels))
    if has_lifetimes:
        lifetimes = sheet.of(partial(_lifetimes, trees["scale"]), blank=np.nan)
        axes = panels.pop(0)
        shown = _show(axes, "lifetime of the stable regions", lifetimes, cmap="gray_r", vmin=0)
        figure.colorbar(shown, cax=axes.inset_axes((1.02, 0, 0.03, 1)))
    for tree_name in trees:
        _dendrogram(panels.pop(0), tree_name, trees.crown(tree_name, _CROWN_NODES))
    return figure


def _with_caption(title: str, sheet: Sheet) -> str:
    return "\n".join(filter(None, [title, sheet.caption]))


def _lifetimes(tree: Tree, window: Window) -> Array:
    *along_z, rows, columns = window
    return tree.window(rows, columns, z=along_z[0] if along_z else None).lifetime_map()


def _dendrogram(axes: Any, name: str, tree: Hierarchy) -> None:
    """The top of a tree, down to its largest few branches."""
    axes.set_axis_on()
    axes.set(xticks=[], ylabel="h" if name == "scale" else "height")
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    tips = np.unique(tree.with_regions(_BRANCHES))[-3 * _BRANCHES :]
    axes.set_title(f"{name} tree, down to {tips.size} regions", fontsize=10)
    # Ordering the tips by their paths from the root keeps branches from crossing.
    paths = sorted(path_to_root(tree.parent, tip)[::-1] for tip in tips.tolist())
    under: dict[int, list[int]] = {}
    for place, path in enumerate(paths):
        for node in path:
            under.setdefault(node, []).append(place)
    x = {node: (places[0] + places[-1]) / 2 for node, places in under.items()}
    lines = [[(x[n], tree.birth[n]), (x[n], tree.death[n]), (x[tree.parent[n]], tree.death[n])] for n in x]
    axes.add_collection(LineCollection(lines, color="0.2", linewidth=0.8))
    axes.autoscale()


def comparison_figure(rows: Sequence[Mapping[str, Result]], level: str) -> Figure:
    """A row for each image: its background, then its boundaries in each store."""
    panels: list[tuple[str, Array]] = []
    for row in rows:
        first = next(iter(row.values()))
        shared = sheet_of(first, _PANEL_PIXELS, [level])
        panels.append((_with_caption(str(first.id), shared), shared.background(first)[0]))
        for name, result in row.items():
            # The same sections of a volume, unless the stores have it at different sizes.
            sheet = shared if result.shape == first.shape else sheet_of(result, _PANEL_PIXELS, [level])
            drawn = with_outline(sheet.background(result)[0], sheet.of(partial(result.level, level)))
            panels.append((f"{name}, {_level_title(result, level)}", drawn))
    figure, grid = _grid(len(rows), 1 + len(rows[0]), panels[0][1].shape)
    for axes, (title, pixels) in zip(grid, panels, strict=True):
        _show(axes, title, pixels)
    return figure
