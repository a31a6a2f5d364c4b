"""The inputs of the tutorials, which `modeseek example` writes. They are made here, so that a wheel has them."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rasterio
import rasterio.warp
import shapely
import tifffile
from PIL import Image
from scipy import ndimage

from modeseek.core.errors import SettingsError, suggest
from modeseek.core.outputs import put, scratch_in, writing_to
from modeseek.examples.cells import CHANNELS, cell_field, rod_field
from modeseek.examples.land import BANDS, CLASSES, landscape
from modeseek.examples.volumes import nuclei_in_volume

_CRS = "EPSG:32633"
_GRID = rasterio.Affine(10, 0, 500_000, 0, -10, 5_300_000)


def write_example(name: str) -> Path:
    """Write one of `EXAMPLES` into a new folder of its name, in the working folder."""
    if name not in EXAMPLES:
        raise SettingsError(f"There is no example {name!r}. {suggest(name, list(EXAMPLES))}")
    folder = Path(name)
    if folder.exists():
        raise SettingsError(f"{folder} is there already. Move it, or give this command in another folder.")
    with writing_to(folder), scratch_in(folder.parent) as scratch:
        written = scratch / name
        written.mkdir()
        EXAMPLES[name](written)
        put(written, folder)
    return folder


def _nuclei(folder: Path) -> None:
    shutil.copyfile(Path(__file__).parents[1] / "nuclei/field.png", folder / "field.png")


def _plate(folder: Path) -> None:
    """Two wells at each of three doses of a drug, which moves GFP into the nuclei of some of the cells."""
    channels = CHANNELS[:4]
    metadata = {"axes": "CYX", "Channel": {"Name": channels}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    doses = {"A01": 0, "B01": 0, "A02": 1, "B02": 1, "A03": 10, "B03": 10}
    responding = {0: 0.1, 1: 0.5, 10: 0.9}
    lines = ["path,well,dose"]
    for seed, (well, dose) in enumerate(doses.items()):
        field = cell_field(seed, (280, 280), ratio=2.5, positive=responding[dose])
        tifffile.imwrite(folder / f"{well}.ome.tif", field.image[: len(channels)], ome=True, metadata=metadata)
        lines.append(f"{well}.ome.tif,{well},{dose}")
    (folder / "wells.csv").write_text("\n".join(lines) + "\n")


def _rods(folder: Path) -> None:
    """Images to learn from and images to check the model on, each with its labels beside it."""
    for part, seeds in {"examples": range(5), "new": range(5, 8)}.items():
        (folder / part).mkdir()
        for seed in seeds:
            image, labels = rod_field(seed)
            Image.fromarray(image).save(folder / part / f"field{seed}.png")
            Image.fromarray(labels).save(folder / part / f"field{seed}_masks.png")


def _scene(folder: Path) -> None:
    """Two adjacent files, four small squares of each class to learn from, and random points to check the map at."""
    side = 200
    bands, cover = landscape(0, (side, 2 * side))
    (folder / "tiles").mkdir()
    for name, left in {"west": 0, "east": side}.items():
        place = {"crs": _CRS, "transform": _GRID @ rasterio.Affine.translation(left, 0)}
        size = {"height": side, "width": side, "count": len(BANDS), "dtype": bands.dtype}
        with rasterio.open(folder / f"tiles/{name}.tif", "w", driver="GTiff", **place, **size) as file:
            file.write(bands[..., left : left + side])
            file.descriptions = BANDS

    rng = np.random.default_rng(0)
    squares = []
    for number, name in enumerate(CLASSES):
        well_inside = np.argwhere(ndimage.binary_erosion(cover == number, np.ones((9, 9))))
        squares += [(shapely.box(x - 3, y - 3, x + 4, y + 4), name) for y, x in rng.choice(well_inside, 4)]
    _write_shapes(folder / "training.geojson", squares)
    pixels = rng.integers(0, cover.shape, (300, 2))
    points = [(shapely.Point(x + 0.5, y + 0.5), CLASSES[cover[y, x]]) for y, x in pixels]
    _write_shapes(folder / "checked.geojson", points)


def _stack(folder: Path) -> None:
    """Crowded nuclei in slices that are three pixels apart, with their labels beside them."""
    image, labels = nuclei_in_volume((24, 110, 110), (1.5, 0.5, 0.5), 10, 1000, closest=0.95, blur=(1.5, 0.5, 0.5))
    metadata = {"axes": "ZYX", "spacing": 1.5, "unit": "um"}
    for name, values in {"tissue": image, "tissue_masks": labels}.items():
        tifffile.imwrite(folder / f"{name}.tif", values, imagej=True, resolution=(2, 2), metadata=metadata)


def _write_shapes(path: Path, shapes: list[tuple[shapely.Geometry, str]]) -> None:
    """From pixels to longitude and latitude, as plain GeoJSON has them."""
    features = []
    for shape, name in shapes:
        on_the_map = shapely.transform(shape, lambda xy: np.transpose(_GRID @ tuple(xy.T)))
        geometry = rasterio.warp.transform_geom(_CRS, "EPSG:4326", on_the_map)
        features.append({"type": "Feature", "geometry": geometry, "properties": {"class": name}})
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


EXAMPLES: dict[str, Callable[[Path], None]] = {
    "nuclei": _nuclei,
    "plate": _plate,
    "rods": _rods,
    "scene": _scene,
    "stack": _stack,
}
