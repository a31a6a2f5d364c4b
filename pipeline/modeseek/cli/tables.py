"""Facts about stores, as text."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from modeseek.config import Config, flatten

if TYPE_CHECKING:  # `modeseek run` uses this module too, and needs none of these
    from modeseek.evaluation.scoring import PlainEvaluation
    from modeseek.results.collections.overview import Comparison, Overview


def inert(text: str) -> str:
    """Text with its control characters spelled out, so that a file name cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is flush left, and the others flush right."""
    cells = [list(map(inert, headings)), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(
            first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)), sep="  "
        )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "-" if value is None else inert(str(value))


def print_overview(overview: "Overview") -> None:
    print(f"{overview.store}: format {overview.format}, made by modeseek {overview.version}")
    print(f"Images: {overview.done:,} done, {overview.failed:,} failed, {overview.missing:,} missing")
    for run in overview.unfinished_runs:
        advice = "; run the same command to finish it" if run.state == "interrupted" else ""
        print(f"A run of {run.total:,} images from {run.host} is {run.state}{advice}.")
    defaults = flatten(Config().model_dump(mode="json"))
    changed = [f"{name} = {value}" for name, value in flatten(overview.config).items() if value != defaults.get(name)]
    print("Settings: the defaults, but for" if changed else "Settings: the defaults")
    for setting in changed:
        print(f"  {setting}")
    for family, scale in overview.value_scales.items():
        print(f"Value range of {family}: {list(scale.low)} to {list(scale.high)}")
    print()
    rows = []
    for level, spreads in overview.metrics.items():
        regions = spreads.n_regions
        rows.append([level, regions.min, regions.median, regions.max, spreads.U.median, spreads.E.median])
    print_table(["level", "fewest regions", "median", "most", "median U", "median E"], rows)
    for error in list(overview.failures.values())[:20]:
        print(f"Failed: {inert(error)}")
    if overview.failed > 20:
        print("--json lists all the failures.")


def print_evaluation(scores: "PlainEvaluation") -> None:
    print(f"Scored {scores['n_images']:,} images.")
    if "partition" in scores["tasks"]:
        _print_partition_scores(scores)
    if "instances" in scores["tasks"]:
        _print_object_scores(scores)
    if "classes" in scores["tasks"]:
        _print_class_scores(scores)
    _print_recommendation(scores)
    notes = [f"Not scored: {name}: {why}" for name, why in scores["skipped"].items()]
    notes += [f"No image has the name of {path}" for path in scores["unused_truths"]]
    for note in notes[:20]:
        print(inert(note))
    if len(notes) > 20:
        print(
            f"--json lists all {len(scores['skipped']):,} images and {len(scores['unused_truths']):,} truths left out."
        )


def _print_partition_scores(scores: "PlainEvaluation") -> None:
    print("\nAs partitions. Higher is better, but for VI.")
    headings = ["covering", "PRI", "VI", "boundary precision", "recall", "F", "regions"]
    measures = ["covering", "pri", "vi", "precision", "recall", "f", "n_regions"]
    print_table(["level", *headings], ([level, *map(row.get, measures)] for level, row in scores["levels"].items()))
    if not scores["trees"]:
        return
    # Where there are objects, the height that is best for covering often finds only their background.
    shows_height = "instances" not in scores["tasks"]
    rows = []
    for tree, row in scores["trees"].items():
        pairs = [f"{row[f'{name}_ods']:.3f} / {row[f'{name}_ois']:.3f}" for name in ("covering", "pri", "vi", "f")]
        rows.append([tree, *pairs, row["covering_ods_height"]] if shows_height else [tree, *pairs])
    tree_headings = ["tree, ODS / OIS", *headings[:3], "boundary F"]
    print()
    print_table([*tree_headings, "best height for covering"] if shows_height else tree_headings, rows)


def _print_object_scores(scores: "PlainEvaluation") -> None:
    print("\nAs objects on a background. Higher is better, but for the count error.")
    measures = ["f1", "object_precision", "object_recall", "ap", "aji", "count_error"]
    rows = [[level, *map(row.get, measures)] for level, row in scores["levels"].items()]
    for tree, row in scores["trees"].items():
        rows.append([f"{tree} tree at {row['f1_ods_height']:.3g}", *(row[f"{name}_ods"] for name in measures)])
    print_table(["level", "F1", "precision", "recall", "AP", "AJI", "count error"], rows)


def _print_class_scores(scores: "PlainEvaluation") -> None:
    best = scores["recommended"]["level"]
    if len(scores["levels"]) > 1:
        print_table(
            ["level", "accuracy", "mean IoU"], ([name, *row.values()] for name, row in scores["levels"].items())
        )
        print(f"\nThe rest is of the level {inert(best)}.")
    overall = scores["levels"][best]
    print(f"\nAccuracy {overall['accuracy']:.3f}, mean IoU {overall['mean_iou']:.3f}.")
    print("Each row is a true class: its IoU, and how many of its pixels were given each class.")
    found_classes = [inert(name) for name in next(iter(scores["confusion"].values()))]
    rows = [[name, scores["classes"][name]["iou"], *row.values()] for name, row in scores["confusion"].items()]
    print_table(["class", "IoU", *found_classes], rows)


def _print_recommendation(scores: "PlainEvaluation") -> None:
    best = scores["recommended"]
    if len(scores["levels"]) == 1:
        return
    measure = {"f1": "F1", "mean_iou": "mean IoU"}.get(best["measure"], best["measure"])
    print(f"\nBy {measure}, the best level is {best['level']}.")
    if best["merge_height"] is not None:
        print(f"The level objects is at its best with --set merge_tree.height={best['merge_height']:g}")


def print_comparison(comparison: "Comparison", names: Sequence[str]) -> None:
    print_table(["setting", *names], ([key, *values.values()] for key, values in comparison.settings.items()))
    for measure in ("n_regions", "U", "E"):
        rows = []
        for level, by_store in comparison.levels.items():
            medians = [getattr(by_store[name], measure) if name in by_store else None for name in names]
            rows.append([level, *medians])
        print()
        print_table([f"median {measure}", *names], rows)
    print(f"\nOver the {len(comparison.images):,} images that all these stores have.")
