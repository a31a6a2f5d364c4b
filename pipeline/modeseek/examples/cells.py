"""Made-up fields of a microscope, whose cells are known."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import ndimage, spatial

from modeseek.core.arrays import Array

Shape = tuple[int, int]
CHANNELS = ["DAPI", "actin", "GFP", "gH2AX", "membrane"]


class Field(NamedTuple):
    image: Array  # (c, y, x) uint16, of CHANNELS
    nuclei: Array
    cells: Array
    ratios: Array  # by cell: GFP in the nucleus over that in the cytoplasm
    n_foci: Array


def scattered(rng: Generator, shape: Shape, spacing: float, share: float, margin: int = 0) -> Array:
    """Points on a jittered grid, at least 0.6 of `spacing` apart."""
    rows, columns = (np.arange(margin + spacing / 2, side - margin - spacing / 4, spacing) for side in shape)
    points = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2)
    points = points[rng.random(len(points)) < share]
    return points + rng.uniform(-0.2, 0.2, points.shape) * spacing


def add_spots(plane: Array, points: Array, sigmas: ArrayLike, heights: ArrayLike) -> None:
    for (y, x), sigma, height in zip(points, *np.broadcast_arrays(sigmas, heights, points[:, 0])[:2], strict=True):
        window = tuple(slice(max(int(at - 5 * sigma), 0), int(at + 5 * sigma) + 2) for at in (y, x))
        rows, columns = np.indices(plane[window].shape)
        squares = (rows + window[0].start - y) ** 2 + (columns + window[1].start - x) ** 2
        plane[window] += height * np.exp(-squares / (2 * sigma**2))


def round_cells(rng: Generator, shape: Shape, spacing: float, share: float) -> tuple[Array, Array, Array]:
    """Round cells of differing sizes, which flatten where they meet, and an oval nucleus in each."""
    centres = scattered(rng, shape, spacing, share)
    pixels = np.indices(shape).reshape(2, -1).T
    distance, owner = spatial.KDTree(centres).query(pixels)
    cells = np.where(distance < (rng.uniform(0.42, 0.62, len(centres)) * spacing)[owner], owner + 1, 0)
    angle = rng.uniform(0, np.pi, len(centres))[owner]
    down, across = (pixels - centres[owner]).T
    radius = (rng.uniform(0.19, 0.23, len(centres)) * spacing)[owner]
    along = (down * np.cos(angle) + across * np.sin(angle)) / 1.12
    nuclei = np.where(np.hypot(along, across * np.cos(angle) - down * np.sin(angle)) < radius, owner + 1, 0)
    return centres, nuclei.reshape(shape), cells.reshape(shape)


def cell_field(
    seed: int, shape: Shape = (400, 400), ratio: float = 2.0, positive: float = 1.0, spacing: float = 56
) -> Field:
    """A share of the cells has that ratio of GFP, and the others 0.8. The camera adds 100 to every value."""
    rng = np.random.default_rng(seed)
    centres, nuclei, cells = round_cells(rng, shape, spacing, 0.8)
    count = len(centres)

    def painted(labels: Array, values: Array) -> Array:
        return np.append(0, values)[labels]

    ratios = np.where(rng.random(count) < positive, ratio, 0.8)
    expression = rng.uniform(600, 1400, count)
    is_border = ndimage.maximum_filter(cells, 3) != ndimage.minimum_filter(cells, 3)
    planes = [
        painted(nuclei, rng.uniform(1500, 2500, count)),
        painted(cells, rng.uniform(500, 1200, count)),
        painted(cells, expression) + painted(nuclei, expression * (ratios - 1)),
        painted(nuclei, rng.uniform(150, 300, count)),
        is_border * 1000.0,
    ]
    planes = [ndimage.gaussian_filter(plane, 0.7) for plane in planes]
    n_foci = rng.integers(0, 4, count)
    turns = [rng.uniform(0, 2 * np.pi) + 2 * np.pi / 3 * np.arange(number) for number in n_foci]
    offsets = np.array([[np.sin(turn), np.cos(turn)] for turn in np.concatenate(turns)]) * 0.1 * spacing
    add_spots(planes[3], centres.repeat(n_foci, axis=0) + offsets, 1.3, 400)
    image = rng.poisson(np.array(planes) + 20) + 80 + rng.normal(0, 3, (len(planes), *shape))
    return Field(image.round().astype(np.uint16), nuclei, cells, ratios, n_foci)


def rod_field(seed: int, shape: Shape = (224, 224)) -> tuple[Array, Array]:
    """Dark rods with bright halos, as bacteria are in phase contrast, among round crumbs. Only the rods have labels."""
    rng = np.random.default_rng(seed)
    labels = np.zeros(shape, np.uint16)
    for _ in range(70):
        rod = _capsule(rng, shape, length=rng.uniform(10, 24), radius=rng.uniform(4.2, 5.2))
        if not labels[rod].any():
            labels[rod] = labels.max() + 1
    dark = labels > 0
    for _ in range(30):
        crumb = _capsule(rng, shape, length=0, radius=rng.uniform(3.5, 5))
        if not (ndimage.binary_dilation(crumb, iterations=3) & dark).any():
            dark |= crumb
    is_rim = ndimage.maximum_filter(labels, 3) != ndimage.minimum_filter(labels, 3)
    density = np.where(is_rim, 0.6, 1) * dark
    halo = ndimage.gaussian_filter(density, 4)
    image = 150 - 150 * ndimage.gaussian_filter(density, 0.8) + 110 * halo + rng.normal(0, 5, shape)
    return image.clip(0, 255).astype(np.uint8), labels


def _capsule(rng: Generator, shape: Shape, length: float, radius: float) -> Array:
    """The pixels within `radius` of a line, at a random place and angle."""
    rows, columns = np.indices(shape)
    down = rows - rng.uniform(0, shape[0])
    across = columns - rng.uniform(0, shape[1])
    angle = rng.uniform(0, np.pi)
    along = down * np.cos(angle) + across * np.sin(angle)
    aside = across * np.cos(angle) - down * np.sin(angle)
    past_the_end = np.maximum(np.abs(along) - length / 2, 0)
    return np.hypot(past_the_end, aside) < radius
