"""Facts about stores, as text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from modeseek.config import Config, flatten


def inert(text: str) -> str:
    """Text with its control characters spelled out, so that a file name cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is flush left, and the others flush right."""
    cells = [list(headings), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(
            first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)), sep="  "
        )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "-" if value is None else inert(str(value))


def print_overview(facts: dict[str, Any]) -> None:
    print(f"{facts['store']}: format {facts['format']}, made by modeseek {facts['version']}")
    print(f"Images: {facts['done']:,} done, {facts['failed']:,} failed")
    for run in facts["unfinished_runs"]:
        advice = "; run the same command to finish it" * (run["state"] == "interrupted")
        print(f"A run of {run['total']:,} images from {run['host']} is {run['state']}{advice}.")
    defaults = flatten(Config().model_dump(mode="json"))
    changed = [f"{name} = {value}" for name, value in flatten(facts["config"]).items() if value != defaults.get(name)]
    print("Settings: the defaults" + ", but for" * bool(changed), *changed, sep="\n  ")
    for family, scale in facts["value_scales"].items():
        print(f"Value range of {family}: {scale['low']} to {scale['high']}")
    print()
    print_table(
        ["level", "fewest regions", "median", "most", "median U", "median E"],
        (
            [level, *m["n_regions"].values(), m["U"]["median"], m["E"]["median"]]
            for level, m in facts["metrics"].items()
        ),
    )
    for error in list(facts["failures"].values())[:20]:
        print(f"Failed: {inert(error)}")
    if facts["failed"] > 20:
        print("--json lists all the failures.")


def print_evaluation(scores: dict[str, Any]) -> None:
    print(f"Scored {scores['n_images']:,} images. Higher is better, but for VI.\n")
    headings = ["covering", "PRI", "VI", "boundary precision", "recall", "F", "regions"]
    print_table(["level", *headings], ([level, *row.values()] for level, row in scores["levels"].items()))
    if scores["trees"]:
        print()
        print_table(
            ["tree, ODS / OIS", *headings[:3], "boundary F", "best height for covering"],
            (
                [tree, *(f"{row[f'{m}_ods']:.3f} / {row[f'{m}_ois']:.3f}" for m in ("covering", "pri", "vi", "f"))]
                + [row["covering_ods_height"]]
                for tree, row in scores["trees"].items()
            ),
        )
    notes = [f"Not scored: {name}: {why}" for name, why in scores["skipped"].items()]
    notes += [f"No image has the name of {path}" for path in scores["unused_truths"]]
    for note in notes[:20]:
        print(inert(note))
    if len(notes) > 20:
        print(
            f"--json lists all {len(scores['skipped']):,} images and {len(scores['unused_truths']):,} truths left out."
        )


def print_comparison(facts: dict[str, Any], names: Sequence[str]) -> None:
    print_table(["setting", *names], ([key, *values.values()] for key, values in facts["settings"].items()))
    for measure in ("n_regions", "U", "E"):
        print()
        rows = (
            [level, *(found.get(name, {}).get(measure) for name in names)] for level, found in facts["levels"].items()
        )
        print_table([f"median {measure}", *names], rows)
    print(f"\nOver the {len(facts['images']):,} images that all these stores have.")
