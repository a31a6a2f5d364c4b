"""Draw levels.jpg and coffee.jpg from a bundled photograph. Run it as `python docs/draw_levels.py`."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import modeseek
from modeseek.view.drawing import outline


def save(figure: Figure, name: str) -> None:
    for axes in figure.axes:
        axes.set_axis_off()
    figure.savefig(Path(__file__).with_name(name), pil_kwargs={"quality": 72, "optimize": True})


def draw_mean_colors(result: modeseek.Result) -> None:
    figure = Figure((12, 8.9), dpi=90, layout="constrained")
    for axes, level in zip(figure.subplots(3, 3).flat, result.levels, strict=True):
        labels = result.level(level)
        picture = result.mean_color(level) / 255
        picture[outline(labels)] = 0
        axes.imshow(picture)
        axes.set_title(f"{level}: {labels.max():,} regions")
    save(figure, "levels.jpg")


def draw_boundaries(result: modeseek.Result, photograph: np.ndarray) -> None:
    figure = Figure((12, 2.3), dpi=150, layout="constrained")
    first, *others = figure.subplots(1, 4)
    first.imshow(result.convergence, cmap="gray_r", vmax=3)
    first.set_title("convergence map M(s)")
    for axes, level in zip(others, ("refined", "stable", "objects"), strict=True):
        labels = result.level(level)
        picture = photograph.copy()
        picture[outline(labels)] = (255, 230, 0)
        axes.imshow(picture)
        axes.set_title(f"{level}: {labels.max():,} regions")
    save(figure, "coffee.jpg")


def main() -> None:
    with (files("modeseek") / "samples/coffee.png").open("rb") as file:
        photograph = np.asarray(Image.open(file))
    result = modeseek.segment(photograph)
    draw_mean_colors(result)
    draw_boundaries(result, photograph)


if __name__ == "__main__":
    main()
