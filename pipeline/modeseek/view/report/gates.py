"""How many objects of each image pass each gate. The page adds these counts up, and only then divides."""

from typing import TypedDict

from modeseek.config.settings import formulas_of
from modeseek.core.errors import NotFoundError
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import done_ids


class Gate(TypedDict):
    """The counts are by image, and 0 for one that failed."""

    name: str
    formula: str  # with the threshold that was found for any `auto`
    level: str  # whose objects are counted: the one that gives its family their numbers
    passed: list[int]
    judged: list[int]  # the objects for which the gate has a value


def gate_counts(collection: Collection) -> tuple[list[Gate], list[str]]:
    """Give the gates that can be computed, and a notice for each level whose gates cannot."""
    config = collection.config
    gates: list[Gate] = []
    notices = []
    for level in config.stored_levels:
        names = [name for name in formulas_of(config, level) if name in config.gates]
        if not names or config.family_of(level)[0] != level or not done_ids(collection.metrics):
            continue
        try:
            gates += _of_level(collection, level, names)
        except NotFoundError as error:
            notices.append(f"The gates of {level} are left out: {', '.join(names)}. {error}")
    return gates, notices


def _of_level(collection: Collection, level: str, names: list[str]) -> list[Gate]:
    summary = collection.summary(level, by="image")
    ids = collection.metrics["image"].values
    gates = []
    for name in names:
        judged = summary[f"n_judged_{name}"].astype(float)
        passed = (summary[f"percent_{name}"] * judged / 100).round()
        # A level of classes has several rows an image.
        by_image = [counts.groupby("image").sum().reindex(ids).astype(int).tolist() for counts in (passed, judged)]
        formula = collection.gates[name]
        gates.append(Gate(name=name, formula=formula, level=level, passed=by_image[0], judged=by_image[1]))
    return gates
