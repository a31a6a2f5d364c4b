"""Made-up movies of nuclei whose lineage is known, for benchmarks/tracks.py and the tests. docs/tracks.md has more."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage, spatial

from modeseek.results.stacks.tracking.frames import Frame, diameters

DIAMETER = 16  # of the median nucleus, in pixels
CYCLE = 50  # frames from one division to the next, on average
_BEYOND = 6 * DIAMETER  # the world is this much wider than the field, and its opposite sides meet


class Scene(NamedTuple):
    step: float = 1.0  # the mean length of a nucleus's own step, in median diameters
    cover: float = 0.03  # the share of the field that nuclei cover at first. It grows by half in 30 frames
    persistence: float = 0.0  # the correlation of one step with the next
    shape: tuple[int, ...] = (640, 640)
    n_frames: int = 30


class Movie(NamedTuple):
    scene: Scene
    nuclei: pd.DataFrame  # one row for each nucleus whose centre is in the field, in each frame
    places: np.ndarray  # of those rows
    mother_of: dict[int, int]
    dark: list[int]  # the frames that show nothing
    drift: np.ndarray  # (frame, axis)


def simulate(seed, scene):
    rng = np.random.default_rng(seed)
    n_axes = len(scene.shape)
    world = np.add(scene.shape, _BEYOND)
    usual_size = (DIAMETER / diameters(1, n_axes)) ** n_axes
    count = round(scene.cover * world.prod() / usual_size)
    mean_length = math.sqrt(2) * math.gamma((n_axes + 1) / 2) / math.gamma(n_axes / 2)  # of a normal vector
    phase = rng.random(count)
    cells = pd.DataFrame(
        {
            "cell": np.arange(count),
            "phase": phase,
            "cycle": CYCLE * rng.lognormal(0, 0.15, count),
            "size": usual_size * rng.lognormal(0, 0.2, count) * 2 ** (phase - 0.5),
            "brightness": rng.lognormal(0, 0.25, count),
            "pace": scene.step * DIAMETER / mean_length * rng.lognormal(-(0.3**2) / 2, 0.3, count),
            "aspect": rng.uniform(1, 1.5, count),
            "angle": rng.uniform(0, np.pi, count),
        }
    )
    places = rng.uniform(0, world, (count, n_axes))
    headings = rng.normal(size=places.shape)

    shifts = 0.3 * DIAMETER * _directions(rng, 1, n_axes) + rng.normal(0, 0.15 * DIAMETER, (scene.n_frames, n_axes))
    shifts[rng.integers(1, scene.n_frames)] += 4 * DIAMETER * _directions(rng, 1, n_axes)[0]  # the stage is knocked
    drift = np.cumsum(shifts, axis=0) - shifts[0]
    third = scene.n_frames // 3
    single, double = rng.integers(1, third + 1), rng.integers(third + 2, scene.n_frames - 2)

    mother_of, tables, seen_at = {}, [], []
    for time in range(scene.n_frames):
        places = _pushed_apart(places, diameters(cells["size"].to_numpy(), n_axes), world)
        in_field = (places + drift[time]) % world
        is_inside = (in_field < scene.shape).all(axis=1)
        tables.append(cells[is_inside].assign(time=time))
        seen_at.append(in_field[is_inside])

        # Each nucleus has 0, 1 or 2 rows in the next frame.
        n_rows = np.where(rng.random(len(cells)) < 0.002, 0, 1 + (cells.phase >= 1))
        rows = np.arange(len(cells)).repeat(n_rows)
        cells, places, headings = cells.iloc[rows].reset_index(drop=True), places[rows], headings[rows]
        daughters = np.flatnonzero(n_rows[rows] == 2)
        sides = np.tile([1, -1], daughters.size // 2)
        numbers = count + len(mother_of) + np.arange(daughters.size)
        mother_of |= zip(numbers.tolist(), cells.cell[daughters], strict=True)
        apart = diameters(cells["size"].to_numpy()[daughters], n_axes) * sides / 2
        places[daughters] += apart[:, None] * _directions(rng, daughters.size // 2, n_axes).repeat(2, axis=0)
        headings[daughters] = rng.normal(size=(daughters.size, n_axes))
        cells.loc[daughters, "cell"] = numbers
        cells.loc[daughters, "phase"] = 0.0
        cells.loc[daughters, "size"] *= 0.5 + sides * rng.normal(0, 0.03, daughters.size // 2).repeat(2)
        cells.loc[daughters, "brightness"] *= rng.lognormal(0, 0.1, daughters.size)
        cells.loc[daughters, "aspect"] = rng.uniform(1, 1.5, daughters.size)

        headings = scene.persistence * headings + math.sqrt(1 - scene.persistence**2) * rng.normal(size=places.shape)
        places = places + cells.pace.to_numpy()[:, None] * headings
        cells["phase"] += 1 / cells.cycle
        cells["size"] *= 2 ** (1 / cells.cycle)
        cells["angle"] += rng.normal(0, 0.3, len(cells))
    nuclei = pd.concat(tables, ignore_index=True)
    # From frame to frame, a nucleus wavers about its own size, brightness and shape.
    for name, noise in {"size": 0.04, "brightness": 0.04, "aspect": 0.06}.items():
        nuclei[name] *= rng.lognormal(0, noise, len(nuclei))
    return Movie(scene, nuclei, np.concatenate(seen_at), mother_of, [single, double, double + 1], drift)


def _directions(rng, count, n_axes):
    vectors = rng.normal(size=(count, n_axes))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _pushed_apart(places, widths, world):
    """Nuclei may touch, but do not pass into each other."""
    for _ in range(5):
        places = places % world % world  # the first can round up to the world's width
        first, second = spatial.KDTree(places, boxsize=world).query_pairs(widths.max(), output_type="ndarray").T
        offsets = (places[second] - places[first] + world / 2) % world - world / 2
        distances = np.linalg.norm(offsets, axis=1)
        pushes = offsets * (np.maximum((widths[first] + widths[second]) / 2 - distances, 0) / distances / 2)[:, None]
        np.subtract.at(places, first, pushes)
        np.add.at(places, second, pushes)
    return places


def detected(seed, movie, *, with_traits=True):
    """Give the frames that a segmentation with faults would, and the row of `nuclei` of each object, or -1."""
    rng = np.random.default_rng(seed)
    shape = np.array(movie.scene.shape)
    frames, truths = [], []
    for time, nuclei in movie.nuclei.groupby("time"):
        if time in movie.dark:
            continue
        found = nuclei.index[rng.random(len(nuclei)) > 0.02].to_numpy()
        n_false = rng.binomial(len(nuclei), 0.01)
        looks = movie.nuclei.loc[np.concatenate([found, rng.choice(nuclei.index, n_false)])]
        places = np.vstack([movie.places[found], rng.uniform(0, shape, (n_false, shape.size))])
        places += rng.normal(0, 0.5, places.shape)
        sizes = looks["size"].to_numpy() * np.append(np.ones(found.size), rng.uniform(0.2, 1, n_false))
        to_edge = np.minimum(places, shape - places).min(axis=1)
        in_view = np.clip(0.5 + to_edge / diameters(sizes, shape.size), 0.5, 1)
        traits = np.log(looks[["brightness", "aspect"] if with_traits else []].to_numpy(float))
        traits[in_view < 1, 1:] = np.nan  # the shape of a nucleus that the edge cuts is not known
        order = rng.permutation(len(places))
        frames.append(Frame(time, places[order], (sizes * in_view)[order], traits[order], in_view[order] < 1))
        truths.append(np.append(found, np.full(n_false, -1))[order])
    return frames, np.concatenate(truths)


def rendered(seed, movie):
    """Give images (t, y, x) of grainy ellipses, blurred, bleaching and noisy, and 1 + the row of each pixel."""
    rng = np.random.default_rng(seed)
    labels = np.zeros((movie.scene.n_frames, *movie.scene.shape), np.uint32)
    for nucleus, place in zip(movie.nuclei.itertuples(), movie.places, strict=True):
        radius = math.sqrt(nucleus.size / math.pi)
        spans = zip(place, movie.scene.shape, strict=True)
        window = tuple(slice(max(int(at - 2 * radius), 0), min(int(at + 2 * radius) + 1, side)) for at, side in spans)
        down, across = (axis - at for axis, at in zip(np.ogrid[window], place, strict=True))
        along = down * math.cos(nucleus.angle) + across * math.sin(nucleus.angle)
        aside = across * math.cos(nucleus.angle) - down * math.sin(nucleus.angle)
        is_inside = along**2 / nucleus.aspect + aside**2 * nucleus.aspect < radius**2
        labels[nucleus.time][window][is_inside] = nucleus.Index + 1
    labels[movie.dark] = 0
    brightness = np.append(0, movie.nuclei.brightness)
    images = np.empty(labels.shape, np.uint16)
    for time, plane in enumerate(labels):
        grain = 1 + ndimage.gaussian_filter(rng.normal(0, 0.6, plane.shape), 1.2)
        light = ndimage.gaussian_filter(400 * 0.99**time * brightness[plane] * grain, 1)
        images[time] = rng.poisson(light + 20 * (time not in movie.dark)) + rng.normal(100, 3, plane.shape)
    return images, labels


class Score(NamedTuple):
    links_found: int  # of the true ones
    true_links: int
    links_right: int  # of those that were made
    links_made: int
    divisions_found: int
    true_divisions: int
    divisions_right: int
    divisions_made: int


def score(movie, truths, previous):
    """Compare the object that each continues with the truth. `truths` has each object's row of `nuclei`, or -1.

    A true link joins two successive sightings of a nucleus, or a mother's last and a daughter's first. If the nucleus
    was outside the field in between, the link is right but is not asked for. An object that is no nucleus, such as a
    speck or two fused nuclei, is stepped over. A division is right only if both of its links are.
    """
    cell_of, time_of = movie.nuclei.cell.tolist(), movie.nuclei.time.tolist()
    in_field = set(zip(cell_of, time_of, strict=True))
    latest, true, asked, made = {}, {}, set(), {}
    for row in np.flatnonzero(truths >= 0).tolist():
        cell, time = cell_of[truths[row]], time_of[truths[row]]
        mother = movie.mother_of.get(cell)
        if (earlier := latest.get(cell, latest.get(mother))) is not None:
            true[row] = earlier
            between = range(time_of[truths[earlier]] + 1, time)
            if all((cell, at) in in_field or (mother, at) in in_field for at in between):
                asked.add(row)
        latest[cell] = row
        earlier = previous[row]
        while earlier >= 0 and truths[earlier] < 0:
            earlier = previous[earlier]
        if earlier >= 0:
            made[row] = int(earlier)

    def divisions(links):
        following = {}
        for row, earlier in links.items():
            following.setdefault(earlier, []).append(row)
        return {(earlier, *rows) for earlier, rows in following.items() if len(rows) > 1}

    right = {row for row in made if made[row] == true.get(row)}
    wanted = divisions({row: true[row] for row in sorted(asked)})
    n_divisions_made = np.count_nonzero(np.bincount(previous[previous >= 0]) > 1)  # also those into a speck
    return Score(
        *(len(right & asked), len(asked), len(right), len(made)),
        *(len(wanted & divisions(made)), len(wanted), len(divisions(true) & divisions(made)), n_divisions_made),
    )
