"""Draw docs/levels.jpg: the default levels of a bundled photograph. Run it as `python docs/draw_levels.py`."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import modeseek
from modeseek.view.drawing import outline


def main() -> None:
    with (files("modeseek") / "samples/coffee.png").open("rb") as file:
        result = modeseek.segment(np.asarray(Image.open(file)))
    figure = Figure((12, 8.9), dpi=90, layout="constrained")
    for axes, level in zip(figure.subplots(3, 3).flat, result.levels, strict=True):
        labels = result.level(level)
        picture = result.mean_color(level) / 255
        picture[outline(labels)] = 0
        axes.imshow(picture)
        axes.set_title(f"{level}: {labels.max():,} regions")
        axes.set_axis_off()
    figure.savefig(Path(__file__).with_name("levels.jpg"), pil_kwargs={"quality": 72, "optimize": True})


if __name__ == "__main__":
    main()
