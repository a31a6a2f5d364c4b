"""Facts about stores, as text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from modeseek.config import Config, flatten
from modeseek.config.objects import ObjectSettings
from modeseek.core.metrics import QUALITIES
from modeseek.core.text import counted

if TYPE_CHECKING:  # `modeseek run` uses this module too, and needs none of these
    import pyarrow as pa

    from modeseek.evaluation.scoring import PlainEvaluation
    from modeseek.results.collections.overview import Comparison, Findings, Overview

_MOST_VOXEL_SIZES = 5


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
    for voxels in overview.voxels[:_MOST_VOXEL_SIZES]:
        sides = " x ".join(f"{side:.4g}" for side in voxels.size or ())
        size = f"of {sides} {voxels.unit} along z, y and x" if sides else "of no known size, which are taken as cubes"
        print(inert(f"Voxels {size}: {counted(voxels.n_images, 'volume')}"))
    if len(overview.voxels) > _MOST_VOXEL_SIZES:
        print("--json lists all the sizes of voxels.")
    for run in overview.unfinished_runs:
        advice = "; run the same command to finish it" if run.state == "interrupted" else ""
        print(f"A run of {run.total:,} images from {run.host} is {run.state}{advice}.")
    defaults = flatten(Config().model_dump(mode="json"))
    settings = flatten(overview.config)
    for name in overview.config.get("objects", ()):
        defaults |= {f"objects.{name}.{key}": field.default for key, field in ObjectSettings.model_fields.items()}
        settings |= flatten({f"objects.{name}": settings.pop(f"objects.{name}")})
    changed = [f"{name} = {value}" for name, value in settings.items() if value != defaults.get(name)]
    print("Settings: the defaults, but for" if changed else "Settings: the defaults")
    for setting in changed:
        print(f"  {inert(setting)}")
    for family, scale in overview.value_scales.items():
        print(f"Value range of {family}: {list(scale.low)} to {list(scale.high)}")
    print()
    medians = {
        name: [getattr(spreads, name).median for spreads in overview.metrics.values()]
        for name in ("U", "E", *QUALITIES)
    }
    medians = {name: values for name, values in medians.items() if any(value is not None for value in values)}
    rows = []
    for (level, spreads), *own in zip(overview.metrics.items(), *medians.values(), strict=True):
        regions = spreads.n_regions
        rows.append([level, regions.min, regions.median, regions.max, *own])
    print_table(["level", "fewest regions", "median", "most", *(f"median {name}" for name in medians)], rows)
    if overview.findings:
        print()
        print_findings(overview.findings)
    for error in list(overview.failures.values())[:20]:
        print(f"Failed: {inert(error)}")
    if overview.failed > 20:
        print("--json lists all the failures.")


def print_findings(findings: "Findings") -> None:
    if findings.counts:
        print(f"Objects: {', '.join(f'{count:,} {level}' for level, count in findings.counts.items())}")
    for line in gate_lines(findings.gates):
        print(line)
    is_sample = findings.n_images_read < findings.n_images
    where = f" in {findings.n_images_read:,} of the {findings.n_images:,} images" if is_sample else ""
    for level, values in findings.values.items():
        if values:
            print(f"Of {level}{where}: {', '.join(f'{name} {_cell(value)}' for name, value in values.items())}")
    if findings.fault:
        print(f"A gate or a measure cannot be computed. {inert(findings.fault)}")
        print("The results are safe. Correct the formula and run the same command: no image is segmented again.")


def gate_lines(gates: Mapping[str, str]) -> list[str]:
    return [inert(f"Gate {name}: {formula}") for name, formula in gates.items()]


def print_summary(table: "pa.Table", keys: Sequence[str], config: Config) -> None:
    """`keys` are the columns that tell the rows apart. An assay has too many others for a terminal."""
    from modeseek.results.collections.overview import headline_columns
    from modeseek.results.collections.region_parts import is_assay

    names = shown = table.column_names
    if is_assay(config):
        lacking = [name for name in ("n_failed", "n_missing") if any(table[name].to_pylist())]
        found = headline_columns(config, names) or [name for name in names if name.startswith("region_mean_")]
        wanted = [*keys, "n_images", *lacking, "n_regions", *found, "share"]
        wanted += ["density_per_mm3", "volume_median"] if config.input.volumes else ["density_per_mm2", "area_median"]
        shown = [name for name in wanted if name in names]
    print_table(shown, (list(row.values()) for row in table.select(shown).to_pylist()))
    if len(shown) < len(names):
        print(f"\n-o FILE.csv writes all {len(names)} columns.")


def print_evaluation(scores: "PlainEvaluation") -> None:
    print(f"Scored {counted(scores['n_images'], 'image')}.")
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
    of_regions = {"covering": "covering", "pri": "PRI", "vi": "VI"}
    has_boundaries = all("f" in row for row in scores["levels"].values())  # volumes have none
    of_boundaries = {"precision": "boundary precision", "recall": "recall", "f": "F"} if has_boundaries else {}
    headings = of_regions | of_boundaries | {"n_regions": "regions"}
    levels = scores["levels"].items()
    print_table(["level", *headings.values()], ([level, *map(row.get, headings)] for level, row in levels))
    if not scores["trees"]:
        return
    # Where there are objects, the height that is best for covering often finds only their background.
    shows_height = "instances" not in scores["tasks"]
    of_trees = of_regions | ({"f": "boundary F"} if has_boundaries else {})
    rows = []
    for tree, row in scores["trees"].items():
        pairs = [f"{row[f'{name}_ods']:.3f} / {row[f'{name}_ois']:.3f}" for name in of_trees]
        rows.append([tree, *pairs, row["covering_ods_height"]] if shows_height else [tree, *pairs])
    tree_headings = ["tree, ODS / OIS", *of_trees.values()]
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
        rows = [[name, *row.values()] for name, row in scores["levels"].items()]
        print_table(["level", "accuracy", "mean IoU", "kappa"], rows)
        print(f"\nThe rest is of the level {inert(best)}.")
    overall = scores["levels"][best]
    kappa = "" if overall["kappa"] is None else f" Kappa {overall['kappa']:.3f}."
    print(f"\nAccuracy {overall['accuracy']:.3f}, mean IoU {overall['mean_iou']:.3f}.{kappa}")
    print("Each row is a true class: its IoU, and how many of its pixels were given each class.")
    found_classes = [inert(name) for name in next(iter(scores["confusion"].values()))]
    rows = [[name, scores["classes"][name]["iou"], *row.values()] for name, row in scores["confusion"].items()]
    print_table(["class", "IoU", *found_classes], rows)
    print("\nUser's accuracy is how much of a class on the map is right, and producer's how much of it was found.")
    rows = [[name, row["users_accuracy"], row["producers_accuracy"]] for name, row in scores["classes"].items()]
    print_table(["class", "user's accuracy", "producer's accuracy"], rows)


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
    _print_compared_findings(comparison.findings, names)
    print(f"\nOver the {len(comparison.images):,} images that all these stores have.")


def _print_compared_findings(findings: Mapping[str, "Findings"], names: Sequence[str]) -> None:
    rows: dict[str, dict[str, object]] = {}
    for name, own in findings.items():
        entries: dict[str, object] = {f"number of {level}": count for level, count in own.counts.items()}
        entries |= {f"gate {gate}": formula for gate, formula in own.gates.items()}
        entries |= {f"{level} {key}": value for level, values in own.values.items() for key, value in values.items()}
        if own.n_images_read < own.n_images:
            entries["images read for those"] = own.n_images_read
        for heading, value in entries.items():
            rows.setdefault(heading, {})[name] = value
    if rows:
        print()
        print_table(["finding", *names], ([heading, *map(row.get, names)] for heading, row in rows.items()))
    for name, own in findings.items():
        if own.fault:
            print(inert(f"{name}: a gate or a measure cannot be computed. {own.fault}"))
