"""The sentences of a report that depend on its store: what a level is, and what the reader must be warned of."""

from collections import Counter

from modeseek.config import Config
from modeseek.config.levels import Cut, CutToCount, EvenCut, Kind, level_named, tree_cut_by
from modeseek.config.objects import ObjectSettings
from modeseek.core.text import counted
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import has_status
from modeseek.store.root import Store
from modeseek.store.runs import RunRecord, Runs
from modeseek.view.report.pictures import Shown

_MEANINGS = {
    "pre": "the first, fine regions of similar colour, which “refined” merges",
    "refined": "areas of one colour, with small details kept",
    "modes": "the finest groups by place and colour, which are the leaves of the scale tree",
    "stable": "the groups by place and colour that last longest as the scale grows",
    "top_level": "stable groups by place and colour, chosen from the top of the scale tree down",
    "longest_lifetime": "the groups that live longest on their branch of the scale tree",
    "fixed": "groups by place and colour at one fixed scale",
    "grouped": "the groups of “fixed”, with close ones joined",
    "patches": "superpixels, which are the leaves of the merge tree",
    "objects": "whole things and their large parts, much as a person would outline them",
}
_MEANINGS_OF_KINDS = {
    Kind.INSTANCES: "the separate objects that the model {} found",
    Kind.CLASSES: "the class that the model {} gave each pixel",
}


def level_meaning(level: str, config: Config) -> str:
    if level in config.objects:
        return _set_meaning(config.objects[level])
    if config.model and config.kind_of(level) in _MEANINGS_OF_KINDS:
        return _MEANINGS_OF_KINDS[config.kind_of(level)].format(config.model.name)
    match tree_cut_by(level), level_named(level).rule:
        case str(tree), Cut(height):
            return f"the {tree} tree, cut at the height {height}"
        case str(tree), CutToCount(n_regions):
            return f"the {tree} tree, cut to about {counted(n_regions, 'region')}"
        case _, EvenCut(n_regions):
            return f"{counted(n_regions, 'superpixel')} of about one size"
    return _MEANINGS.get(level, f"regions that are joined from those of “{level_named(level).base}”")


def level_origin(level: str, config: Config) -> str:
    """Its meaning, and that of the set that its objects come from, since that names the model."""
    first = config.family_of(level)[0]
    meaning = level_meaning(level, config)
    return meaning if first == level else f"{meaning}. Those of “{first}” are {level_meaning(first, config)}"


def _set_meaning(own: ObjectSettings) -> str:
    if own.seeds:
        words = f"the objects of “{own.seeds}”, grown"
        if own.model:
            words += f" with the model {own.model.name}"
    elif own.model:
        words = _MEANINGS_OF_KINDS[own.kind].format(own.model.name)
    elif own.inside:
        words = f"the objects of “{own.inside}”"
    else:
        words = "small bright spots" if own.method else "the objects of your own label images"
    if own.channels:
        names = [name if isinstance(name, str) else f"channel {name}" for name in own.channels]
        words += f" {'over' if own.seeds else 'in'} {' and '.join(names)}"
    if own.distance:
        length = own.distance if isinstance(own.distance, str) else f"{own.distance:g} pixels"
        words += f" by at most {length}" if own.channels or own.model else f" by {length}"
    if own.outside:
        words += f", without the pixels of “{own.outside}”"
    if own.parent:
        words += f", counted in “{own.parent}”"
    return words


def why_not_drawn(n_asked: int | None, n_chosen: int, n_drawn: int) -> str:
    """Why a finished image has no picture. Of the `n_chosen` images, `n_drawn` had room."""
    if n_asked is not None:
        cause = f"This report was asked for {counted(n_asked, 'picture')}."
    elif n_drawn < n_chosen:
        cause = "No more pictures fit in a file that can be mailed."
    else:
        cause = f"A report stops at {counted(n_chosen, 'picture')}."
    return f"{cause} “modeseek report --overlays N” draws more, and “modeseek show” draws any image."


def source_notices(shown: Counter[Shown]) -> list[str]:
    """`shown` counts the pictures by what lies under their boundaries."""
    cause = "The source is missing, has changed or is too large to read for"
    notices = []
    if count := shown["filtered"]:
        notices.append(
            f"{cause} {counted(count, 'picture')}. F(s), the filtered image, stands in for it. "
            "F(s) is smoother than the source, so boundaries look better on it than they are."
        )
    if count := shown["nothing"]:
        notices.append(f"{cause} {counted(count, 'picture')}, and the store has no F(s). Only boundaries are drawn.")
    return notices


def run_notices(store: Store) -> list[str]:
    """One for each run that has not finished."""
    runs = Runs(store.folder)
    unfinished = {run_id: record for run_id, record in runs.records().items() if record.is_writing}
    if not unfinished:
        return []
    # Of the whole store, since the report may be of a selection.
    metrics = Collection(store).metrics
    settled = set(metrics["image"].values[~has_status(metrics, "missing")].tolist())
    return [_run_notice(record, _n_left(store, run_id, record, settled)) for run_id, record in unfinished.items()]


def _n_left(store: Store, run_id: str, record: RunRecord, settled: set[str]) -> int:
    """Counted from the images, since the record's own count is some seconds old when a run is killed."""

    def is_from_this_run(image_id: str) -> bool:
        marker = store.marker(image_id)
        return image_id in record.failures or (marker is not None and marker.run == run_id)

    # A run's claims name its images, except those whose content is known only once they are decoded.
    claims = Runs(store.folder).claims(run_id)
    named = set(claims.contents if claims else ())
    n_unnamed = record.total - len(named)
    if n_unnamed > 0:
        n_unnamed -= sum(map(is_from_this_run, settled - named))
    return len(named - settled) + max(n_unnamed, 0)


def _run_notice(record: RunRecord, n_left: int) -> str:
    left = f"{n_left:,} of its {counted(record.total, 'image')} left" if record.total else "an unknown number left"
    if record.is_live():
        return f"A run is under way, with {left}. This report lacks them."
    return f"A run was interrupted, with {left}. This report lacks them. Start the same run again to finish it."
