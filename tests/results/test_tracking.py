"""Tracking on tables of centroids."""

import numpy as np
import pytest

import movies
from modeseek.results.stacks.tracking import assignment, steps
from modeseek.results.stacks.tracking.assignment import Events
from modeseek.results.stacks.tracking.frames import Frame
from modeseek.results.stacks.tracking.lineage import Lineage
from reference import assignment as reference

FIELD = np.array([400.0, 400.0])
BYSTANDERS = {f"b{n}": (y, x, 200) for n, (y, x) in enumerate([(40, 60), (70, 330), (320, 50), (350, 300), (60, 190)])}


def listed(events):
    return list(zip(events.tracks.tolist(), events.objects.tolist(), events.gains.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(10))
def test_the_assignment_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    tracks, objects = np.divmod(rng.choice(20, (10, 1), replace=False), 5)
    links = Events(tracks, objects, rng.integers(-2, 9, 10).astype(float))
    chosen = assignment.choose(links, Events.none(1, 2), Events.none(2, 1)).links
    assert chosen.gains.sum() == reference.best_gain(listed(links))


@pytest.mark.parametrize("gain", [4, 6, 8, 12])
def test_a_division_is_taken_only_if_it_gains_more_than_the_links_that_it_displaces(gain):
    links = Events(np.array([[0], [1], [1]]), np.array([[0], [1], [2]]), np.array([5.0, 4, 2]))
    division = Events(np.array([[0]]), np.array([[0, 1]]), np.array([float(gain)]))
    choice = assignment.choose(links, division, Events.none(2, 1))
    total = choice.links.gains.sum() + choice.divisions.gains.sum()
    assert total == reference.best_gain(listed(links) + listed(division))


@pytest.mark.parametrize("gains", [(6, 5.9, 5.9, 6), (7, 5, 6, 6), (9, 1, 2, 8)])
def test_the_chances_of_two_tracks_that_could_swap_agree_with_those_of_all_assignments(gains):
    links = Events(np.array([[0], [0], [1], [1]]), np.array([[0], [1], [0], [1]]), np.array(gains, float))
    exact = np.array(reference.chances(listed(links)))
    is_chosen = assignment.assigned(links)
    # The estimate leaves out the assignments that drop both links.
    np.testing.assert_allclose(assignment.chances(links, is_chosen), exact[is_chosen], atol=0.005)


def tracked(script, **options):
    """Track frames that are given as {name: (y, x, size)}. Gives each track's names, and those of its mother."""
    times = [time for time, objects in enumerate(script) if objects]
    tables = [np.array(list(script[time].values()), float) for time in times]
    frames = [
        Frame(time, table[:, :2], table[:, 2], np.empty((len(table), 0)), np.zeros(len(table), bool))
        for time, table in zip(times, tables, strict=True)
    ]
    names = np.array([name for objects in script for name in objects])
    lineage = Lineage.of(steps.track(frames, FIELD, **options).previous)
    tracks = ["+".join(dict.fromkeys(names[lineage.track_of == track])) for track in range(lineage.mothers.size)]
    found = [name + (f"<{tracks[m]}" if m >= 0 else "") for name, m in zip(tracks, lineage.mothers, strict=True)]
    return sorted(name for name in found if name not in BYSTANDERS)


def among_others(*script):
    return [objects | BYSTANDERS for objects in script]


CELL = {"m": (200, 200, 200)}
HALVES = {"d": (200, 192, 100), "e": (200, 208, 100)}
PAIR = {"p": (200, 190, 200), "q": (200, 210, 180)}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([CELL] * 3 + [HALVES] * 3, ["d<m", "e<m", "m"]),
        ([CELL] * 3 + [HALVES], ["d<m", "e<m", "m"]),
        ([CELL] * 3 + [{}] + [HALVES] * 3, ["d<m", "e<m", "m"]),
        ([CELL] * 3 + [{"d": HALVES["d"]}] + [HALVES] * 3, ["d<m", "e<m", "m"]),
        ([CELL] * 3 + [{"d": (200, 200, 200), "e": (200, 218, 200)}] * 3, ["d<m", "e<m", "m"]),
        ([CELL] * 3 + [{"m": (200, 196, 110), "piece": (200, 205, 90)}] + [CELL] * 3, ["m", "piece"]),
        ([CELL] * 3 + [CELL | {"speck": (200, 215, 60)}] + [CELL] * 3, ["m", "speck"]),
        ([PAIR] * 3 + [{"p": (200, 200, 380)}] * 2 + [PAIR] * 3, ["p", "q"]),
        ([CELL] * 3 + [{}] * 3 + [CELL] * 2, ["m"]),
        ([CELL] * 3 + [{}] * 4 + [CELL] * 2, ["m", "m"]),
    ],
    ids="division last-frame missed-both missed-one budding piece speck fusion gap long-gap".split(),  # noqa: SIM905
)
def test_what_became_of_a_cell(script, expected):
    assert tracked(among_others(*script)) == expected


def test_gaps_and_divisions_can_be_forbidden():
    assert tracked(among_others(CELL, CELL, {}, CELL), max_gap=0) == ["m", "m"]
    assert not any("<" in name for name in tracked(among_others(*[CELL] * 3, *[HALVES] * 3), divisions=False))


def test_dark_and_dim_frames_are_no_gap():
    dim = {"b0": BYSTANDERS["b0"]}
    assert tracked([*among_others(CELL, CELL), *[{}] * 6, dim, dim, *among_others(CELL, CELL)], max_gap=0) == ["m"]


def test_a_fast_cell_is_followed_by_itself_and_among_still_ones():
    script = [{"m": (200, 100 + 24 * time, 200)} for time in range(8)]
    assert tracked(script) == tracked(among_others(*script)) == ["m"]
    assert tracked([CELL]) == ["m"]
    assert tracked([{}, {}]) == []


def test_a_jump_of_the_stage_may_be_longer_than_the_way_between_cells():
    rng = np.random.default_rng(0)
    places = rng.uniform(100, 300, (40, 2))
    offsets = [(0, 0), (1, 0), (70, -55), (71, -55)]
    script = [{f"{n:02}": (*(place + offset), 100) for n, place in enumerate(places)} for offset in offsets]
    assert tracked(script) == list(script[0])


@pytest.mark.parametrize(
    "scene",
    [
        movies.Scene(0.5, 0.1, shape=(400, 400), n_frames=20),
        movies.Scene(0.5, 0.02, shape=(160, 240, 240), n_frames=15),
    ],
    ids=["planes", "volumes"],
)
def test_simulated_movies_are_tracked(scene):
    scores = []
    for seed in range(3):  # one movie has too few divisions to tell a share
        movie = movies.simulate(seed, scene)
        frames, truths = movies.detected(seed, movie)
        ancestry = steps.track(frames, np.array(scene.shape, float))
        scores.append(movies.score(movie, truths, ancestry.previous))
        # The mean of the cells' own steps passes for drift, so the error is of that size.
        error = np.diff(ancestry.drift - movie.drift[[frame.time for frame in frames]], axis=0)
        assert np.abs(error).mean() < movies.DIAMETER / 10
    score = movies.Score(*np.sum(scores, axis=0))
    assert score.links_found >= 0.98 * score.true_links and score.links_right >= 0.98 * score.links_made
    assert score.divisions_found >= 0.9 * score.true_divisions > 0
    assert score.divisions_right >= 0.9 * score.divisions_made
