"""Draw docs/pictures/ from what the tutorials give. Usage: python docs/scripts/pictures.py [NAME...]

All inputs are bundled or made up, so the pictures may be shipped. ci/drive_napari.py takes napari.jpg.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np
import rasterio.warp
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

import modeseek
from following import DOCS, follow
from modeseek.view.drawing import background, outline, with_outline

WHOLE = np.s_[:, :]


def panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((9, height), dpi=110, layout="constrained")
    return figure, list(figure.subplots(1, count))


def show(axes: Axes, picture: np.ndarray, title: str, **style: object) -> None:
    axes.imshow(picture, **style)
    axes.set_title(title)
    axes.set_axis_off()


def save(figure: Figure, name: str) -> None:
    figure.savefig(DOCS / f"pictures/{name}.jpg", pil_kwargs={"quality": 75, "optimize": True, "subsampling": 0})


def outlined(result: modeseek.Result, colours: dict[str, tuple[int, int, int]]) -> np.ndarray:
    """The image with the outlines of some levels. A small one is enlarged first, so that the lines are thin."""
    zoom = round(500 / result.shape[1])
    picture = background(result, WHOLE)[0].repeat(zoom, 0).repeat(zoom, 1)
    for level, colour in colours.items():
        picture = with_outline(picture, result.level(level).repeat(zoom, 0).repeat(zoom, 1), colour)
    return picture


def nuclei() -> None:
    result = modeseek.open("nuclei.zarr")["nuclei/field.png"]
    figure, (left, right) = panels(2, 4.8)
    show(left, outlined(result, {}), "nuclei/field.png")
    show(right, outlined(result, {"instances": (255, 230, 0)}), f"{result.n_regions('instances')} nuclei")
    save(figure, "nuclei")


def assay() -> None:
    plate = modeseek.open("plate.zarr")
    figure, (left, right) = panels(2, 4.5)
    colours = {"cells": (255, 255, 255), "nuclei": (0, 220, 255), "foci": (255, 230, 0)}
    show(left, outlined(plate["A02.ome.tif"], colours), "Well A02: cells, nuclei and foci")
    by_dose = plate.regions("nuclei").compute().groupby("dose")
    rng = np.random.default_rng(0)
    for place, (_, cells) in enumerate(by_dose):
        right.plot(place + rng.uniform(-0.25, 0.25, len(cells)), cells.ratio, "o", color="tab:blue", alpha=0.5)
    right.set_xticks(
        range(len(by_dose)), [f"{dose:g}\n{cells.positive.mean():.0%} positive" for dose, cells in by_dose]
    )
    right.axhline(1.5, color="grey", linestyle="--")
    right.text(-0.25, 1.53, "The gate", color="grey")
    right.set(title="Each cell, by dose", ylabel="GFP in the nucleus / in the cytoplasm")
    save(figure, "assay")


def teach() -> None:
    figure, both = panels(2, 4.8)
    for axes, (store, model) in zip(
        both, {"before.zarr": "nuclei-fluorescent", "after.zarr": "rods.model"}.items(), strict=True
    ):
        result = modeseek.open(store)["new/field5.png"]
        show(axes, outlined(result, {"instances": (255, 0, 60)}), f"{model}: {result.n_regions('instances')} objects")
    save(figure, "teach")


def scene() -> None:
    result = modeseek.open("cover.zarr")["mosaic"]
    colours = {"crops": "#e8d56a", "forest": "#2e7d4f", "town": "#c8504a", "water": "#3d78c2"}
    figure = Figure((9, 5.2), dpi=110, layout="constrained")
    (source, classes), (confidence, key) = figure.subplots(2, 2)
    with result.pixels() as (read, _):
        rgb = read(tuple(slice(0, side) for side in result.shape))[2::-1].transpose(1, 2, 0)
    show(source, (rgb / 1800).clip(0, 1), "The scene, and the training polygons")
    place = result.attrs["georeference"]
    to_pixels = ~rasterio.Affine(*place["transform"])
    for feature in json.loads(Path("scene/training.geojson").read_text())["features"]:
        [ring] = rasterio.warp.transform_geom("EPSG:4326", place["wkt"], feature["geometry"])["coordinates"]
        source.plot(*(to_pixels @ tuple(np.transpose(ring))), color="white", linewidth=1, scalex=False, scaley=False)
    palette = ListedColormap([colours[name] for name in result.class_names("classes").values()])
    show(classes, result.level("classes"), "The map", cmap=palette, interpolation="nearest")
    show(confidence, result.confidence(), "Its confidence: dark is doubtful", cmap="gray", vmin=25, vmax=100)
    key.legend(
        handles=[Patch(color=colour, label=name) for name, colour in colours.items()],
        loc="upper center",
        ncols=2,
        frameon=False,
    )
    key.set_axis_off()
    save(figure, "scene")


def volume() -> None:
    figure = modeseek.open("stack.zarr")["stack/tissue.tif"].plot()
    figure.set_dpi(90)
    save(figure, "volume")


def levels() -> None:
    with (files("modeseek") / "samples/coffee.png").open("rb") as file:
        photograph = np.asarray(Image.open(file))
    result = modeseek.segment(photograph)

    def title(level: str) -> str:
        return f"{level}: {result.n_regions(level):,} regions"

    figure = Figure((10, 7.4), dpi=90, layout="constrained")
    for axes, level in zip(figure.subplots(3, 3).flat, result.levels, strict=True):
        picture = result.mean_color(level) / 255
        picture[outline(result.level(level))] = 0
        show(axes, picture, title(level))
    save(figure, "levels")

    figure = Figure((12, 2.3), dpi=110, layout="constrained")
    first, *others = figure.subplots(1, 4)
    show(first, result.convergence, "convergence map M(s)", cmap="gray_r", vmax=3)
    for axes, level in zip(others, ("refined", "stable", "objects"), strict=True):
        # Halved first, or else the lines would be too thin to see.
        show(axes, with_outline(photograph[::2, ::2], result.level(level)[::2, ::2]), title(level))
    save(figure, "coffee")


def give_command(arguments: list[str]) -> None:
    subprocess.run([sys.executable, "-m", "modeseek", *arguments], check=True)


def main() -> None:
    """A tutorial's function has the name of its page, and is called in the folder where that was followed."""
    tutorials = {page.stem: page for page in DOCS.glob("tutorials/*.md")}
    for name in sys.argv[1:] or ["levels", *tutorials]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            if name in tutorials:
                follow(tutorials[name], give_command)
            globals()[name]()


if __name__ == "__main__":
    main()
