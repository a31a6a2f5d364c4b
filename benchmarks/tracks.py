"""Tracks against the known lineages of made-up movies. docs/quality.md has the figures, and says what is simulated.

    python benchmarks/tracks.py [tables] [images] [speed]

The tracker was tuned on seeds under 100, and these are from 100 on.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile

import modeseek
import movies
from modeseek.results.regions.relations import Overlaps
from modeseek.results.stacks.tracking import steps
from movies import Scene

FIRST_SEED = 100
SCENES = {
    "steps of 1, cover 3%": (Scene(), True),
    "the same, each step 0.7 of the last": (Scene(persistence=0.7), True),
    "the same random walk, by place and size alone": (Scene(), False),
    "steps of 0.5, cover 10%": (Scene(0.5, 0.1, shape=(400, 400)), True),
    "steps of 0.15, cover 30%": (Scene(0.15, 0.3, shape=(256, 256)), True),
    "steps of 1, cover 10%": (Scene(1, 0.1, shape=(400, 400)), True),
}


def report(name, scores, remark=""):
    total = movies.Score(*np.sum(scores, axis=0))
    print(
        f"{name}: links {total.links_found / total.true_links:.1%} found of {total.true_links}, "
        f"{total.links_right / total.links_made:.1%} right; "
        f"divisions {total.divisions_found / total.true_divisions:.1%} found of {total.true_divisions}, "
        f"{total.divisions_right / max(total.divisions_made, 1):.1%} right{remark}",
        flush=True,
    )


def tables(seeds=range(FIRST_SEED, FIRST_SEED + 5)):
    for name, (scene, with_traits) in SCENES.items():
        scores, confidences = [], []
        for seed in seeds:
            movie = movies.simulate(seed, scene)
            frames, truths = movies.detected(seed, movie, with_traits=with_traits)
            ancestry = steps.track(frames, np.array(scene.shape, float))
            scores.append(movies.score(movie, truths, ancestry.previous))
            confidences.append(np.nanmean(ancestry.confidence))
        report(name, scores, f"; confidence {np.mean(confidences):.3f}")


def true_rows(found, truth):
    """For each label of a plane, the row of the nucleus with which its IoU is over a half, or -1."""
    ours, theirs, shared = Overlaps.of(found, truth)
    areas, true_areas = np.bincount(found.ravel()), np.bincount(truth.ravel())
    is_match = (ours > 0) & (theirs > 0) & (3 * shared > areas[ours] + true_areas[theirs])
    rows = np.full(areas.size, -1)
    rows[ours[is_match]] = theirs[is_match] - 1
    return rows[np.flatnonzero(areas[1:]) + 1]


def previous_rows(labels, mother_of):
    """The row that each row of a table continues, by the numbers that users get."""
    latest, previous = {}, []
    for row, label in enumerate(labels):
        previous.append(latest.get(label, latest.get(mother_of.get(label), -1)))
        latest[label] = row
    return np.array(previous)


def images(seeds=range(FIRST_SEED, FIRST_SEED + 3)):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        known = {}
        for seed in seeds:
            movie = movies.simulate(seed, Scene())
            values, truth = movies.rendered(seed, movie)
            tifffile.imwrite(folder / f"{seed}.tif", values, imagej=True, metadata={"axes": "TYX"})
            known[f"{seed}.tif"] = movie, truth
        settings = {"model": "nuclei-fluorescent", "cluster": {"workers": 1}}
        collection = modeseek.open(modeseek.run(sorted(folder.glob("*.tif")), folder / "out.zarr", settings).store)

        tracked, linked, n_objects, n_matched, n_nuclei = [], [], 0, 0, 0
        for stack_id, (movie, truth) in known.items():
            stack = collection.stacks[stack_id]
            planes = (collection[image].level("instances") for image in stack.images.values)
            truths = np.concatenate([true_rows(*pair) for pair in zip(planes, truth, strict=True)])
            tracks = stack.track("instances")
            mother_of = tracks.lineage.set_index("label").parent.to_dict()
            tracked.append(movies.score(movie, truths, previous_rows(tracks.table.label, mother_of)))
            by_overlap = stack.link("instances")
            mother_of = by_overlap.objects.set_index("label").split_from.to_dict()
            linked.append(movies.score(movie, truths, previous_rows(by_overlap.regions.label, mother_of)))
            n_objects += truths.size
            n_matched += np.count_nonzero(truths >= 0)
            n_nuclei += np.count_nonzero(~movie.nuclei.time.isin(movie.dark))
    print(f"{n_objects} objects were found, of which {n_matched} are one of the {n_nuclei} nuclei")
    report("images, track", tracked)
    total = movies.Score(*np.sum(linked, axis=0))  # its divisions are of another kind: one daughter keeps the number
    print(f"images, link: links {total.links_found / total.true_links:.1%} found")


def speed(sides=(1440, 3200)):
    for side in sides:
        scene = Scene(0.5, 0.1, shape=(side, side), n_frames=9)
        frames, _ = movies.detected(FIRST_SEED, movies.simulate(FIRST_SEED, scene))
        started = time.process_time()
        steps.track(frames, np.array(scene.shape, float))
        print(f"{len(frames)} frames of {len(frames[0].sizes)} objects: {time.process_time() - started:.1f} CPU s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["tables", "images", "speed"]:
        {"tables": tables, "images": images, "speed": speed}[part]()
