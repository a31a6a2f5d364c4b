"""What was found in the images of a report: counts of objects, areas of classes, and the shares that pass gates."""

from typing import TypedDict

import numpy as np
from matplotlib.colors import to_hex

from modeseek.config.levels import Kind
from modeseek.config.settings import formulas_of
from modeseek.core.class_colours import class_colour
from modeseek.core.errors import NotFoundError
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import done_ids
from modeseek.view.report.groups import Groups, Quantity
from modeseek.view.report.sentences import level_origin


class Gate(TypedDict):
    """The counts are by image, and 0 for one that failed."""

    name: str
    formula: str  # with the threshold that was found for any `auto`
    level: str  # whose objects are counted: the one that gives its family their numbers
    passed: list[int]
    judged: list[int]  # the objects for which the gate has a value
    nPassed: int
    nJudged: int
    share: Quantity


class Class(TypedDict):
    name: str
    color: str
    share: float | None  # of all classified area


class Findings(TypedDict):
    """Of one level."""

    origin: str  # how it was found, and by which model
    classes: list[Class] | None  # None for objects
    quantities: list[Quantity]  # for objects, the first is their count


def all_gates(collection: Collection, groups: Groups) -> tuple[list[Gate], list[str]]:
    """Give the gates that can be computed, and a notice for each level whose gates cannot."""
    config = collection.config
    gates: list[Gate] = []
    notices = []
    for level in config.stored_levels:
        names = [name for name in formulas_of(config, level) if name in config.gates]
        if not names or config.family_of(level)[0] != level or not groups.is_done.any():
            continue
        try:
            gates += _gates_of(collection, groups, level, names)
        except NotFoundError as error:
            notices.append(f"The gates of {level} are left out: {', '.join(names)}. {error}")
    return gates, notices


def _gates_of(collection: Collection, groups: Groups, level: str, names: list[str]) -> list[Gate]:
    summary = collection.summary(level, by="image")
    ids = collection.metrics["image"].values
    gates = []
    for name in names:
        judged_by_row = summary[f"n_judged_{name}"].astype(float)
        passed_by_row = (summary[f"percent_{name}"] * judged_by_row / 100).round()
        # A level of classes has several rows an image.
        passed, judged = (
            counts.groupby("image").sum().reindex(ids).to_numpy(int) for counts in (passed_by_row, judged_by_row)
        )
        gates.append(
            Gate(
                name=name,
                formula=collection.gates[name],
                level=level,
                passed=passed.tolist(),
                judged=judged.tolist(),
                nPassed=int(passed.sum()),
                nJudged=int(judged.sum()),
                share=groups.quantity(f"{name}, % of {level}", "share", passed, per=judged),
            )
        )
    return gates


def all_findings(collection: Collection, groups: Groups, gates: list[Gate]) -> tuple[dict[str, Findings], list[str]]:
    """Give those of each level that has any, and a notice for class areas that are left out."""
    config = collection.config
    findings = {}
    notices = []
    for level in config.stored_levels:
        kind = config.kind_of(level)
        if kind is Kind.INSTANCES or any(gate["level"] == level for gate in gates):
            findings[level] = _counts(collection, groups, level)
        if kind is not Kind.CLASSES or not groups.is_done.any():
            continue
        if not config.output.regions:
            notices.append(f"The store has no class areas of {level}, since output.regions was off.")
            continue
        try:
            findings[level] = _class_areas(collection, groups, level)
        except NotFoundError as error:  # a wrong formula spoils the table that it is part of
            notices.append(f"The class areas of {level} are left out. {error}")
    return findings, notices


def _counts(collection: Collection, groups: Groups, level: str) -> Findings:
    """The metrics have the summary's `n_regions`, so no region table is read."""
    counts = collection.metrics["n_regions"].sel(level=level).values
    total = groups.quantity("Objects", "total", counts)
    mean = groups.quantity("Objects per image", "mean", counts, per=groups.is_done)
    return Findings(origin=level_origin(level, collection.config), classes=None, quantities=[total, mean])


def _class_areas(collection: Collection, groups: Groups, level: str) -> Findings:
    """They are physical if every image has a pixel size, and else in pixels."""
    summary = collection.summary(level, by="image")
    measured = summary[summary["n_images"] > 0]
    column, unit = "area", "pixels"
    if "area_physical" in measured and measured[["area_physical", "unit"]].notna().all(axis=None):
        column, unit = "area_physical", f"{measured['unit'].iloc[0]}²"
    by_class = measured[column].astype(float).unstack("class").reindex(collection.metrics["image"].values).fillna(0)

    # The summary has a class's name where the model has names, and else its number. 0 is no class.
    names = collection[done_ids(collection.metrics)[0]].class_names(level)
    keys = names or {int(number): number for number in by_class if number}
    areas = {number: by_class[key].to_numpy() for number, key in sorted(keys.items()) if key in by_class}
    classified = np.sum(list(areas.values()), axis=0)
    classes, shares, totals = [], [], []
    for number, area in areas.items():
        name = names.get(number, f"Class {number}")
        share = groups.quantity(f"{name}, share", "share", area, per=classified)
        shares.append(share)
        totals.append(groups.quantity(f"{name}, {unit}", "total", area))
        classes.append(Class(name=name, color=to_hex(class_colour(number)), share=share["overall"]))
    return Findings(origin=level_origin(level, collection.config), classes=classes, quantities=[*shares, *totals])
