"""What a run enters in the store's ledger, so that every image is counted however the run ends."""

import posixpath
from collections.abc import Collection, Sequence
from functools import cache

from modeseek.core.locations import filesystem, parent, printable
from modeseek.core.names import place_of, split_plane
from modeseek.flow.failures import Failure
from modeseek.flow.planning.plan import Plan
from modeseek.flow.planning.survey import Image
from modeseek.flow.upkeep.presence import Presence
from modeseek.sources.patterns import InputFile
from modeseek.store import metrics_table
from modeseek.store.root import Store
from modeseek.store.runs import FailureRow, Failures, Ledger, Runs

_NOT_REACHED = "No run has finished it yet."
_WITHDRAWN = "Its file has changed, and its old result is withdrawn."


def earlier_ledger(store: Store) -> Ledger:
    """The ledger, with the failures of unfinished runs. One that is lost is restored from metrics/."""
    runs = Runs(store.folder)
    ledger = runs.current_ledger()
    if runs.ledger() is None:
        restored = metrics_table.ledger_in(store)
        return Ledger(failures=restored.failures | ledger.failures, missing=restored.missing)
    return ledger


def ledger_during(plan: Plan, redone: Collection[str], files: Sequence[InputFile], earlier: Ledger) -> Ledger:
    """The ledger from the start of a run. `files` are all its inputs, also those that a sample leaves out."""
    missing = _still_asked_for(earlier, plan, files)
    missing |= {image.id: _row(image, _WITHDRAWN) for image in plan.images if image.is_outdated}

    # A file that has gained or lost an axis has the same plane under another id.
    id_at = {place_of(image.id): image.id for image in plan.wanted}
    missing = {image_id: row for image_id, row in missing.items() if id_at.get(place_of(image_id)) in (None, image_id)}

    missing |= {image.id: _row(image, _NOT_REACHED) for image in plan.images if image.needs_work or image.id in redone}
    missing |= {failure.id: failure._replace(error=_NOT_REACHED).row() for failure in plan.failures}

    # The failures that this run does not try again stay, as long as their files exist.
    failures = {
        image_id: row
        for image_id, row in earlier.failures.items()
        if image_id not in plan.retried
        and row.source not in plan.fully_retried
        and filesystem(row.source).exists(row.source)
    }
    return Ledger(failures=failures, missing=missing)


def close_ledger(presence: Presence, done: Collection[str]) -> None:
    """In a turn: strike out the images that are done, and enter the run's failures."""
    earlier = presence.runs.ledger() or Ledger()
    failures = {image_id: row for image_id, row in earlier.failures.items() if image_id not in done}
    missing = {image_id: row for image_id, row in earlier.missing.items() if image_id not in done}
    presence.runs.write_ledger(presence.id, Ledger(failures=failures | presence.failures, missing=missing))


def _row(image: Image, cause: str) -> FailureRow:
    return Failure(image.id, image.location, image.coords, cause).row()


def _still_asked_for(earlier: Ledger, plan: Plan, files: Sequence[InputFile]) -> Failures:
    """Leave out the images that the run tries again, perhaps under other ids, and those whose files were deleted."""
    file_ids = {file.id for file in files}
    inputs = {printable(location) for file in files for location in file.locations}
    names_in = cache(_names_in)

    def is_still_asked_for(image_id: str, source: str) -> bool:
        if image_id in plan.retried:
            return False
        if source in inputs:
            return split_plane(image_id)[0] in file_ids
        if source.startswith("array["):
            return True
        names = names_in(parent(source))
        if names is None:  # its disk may only be unmounted. But a path that failed may never have been right.
            return image_id not in earlier.failures
        return posixpath.basename(source) in names

    return {image_id: row for image_id, row in earlier.missing.items() if is_still_asked_for(image_id, row.source)}


def _names_in(folder: str) -> set[str] | None:
    """None if the folder cannot be listed."""
    try:
        return {printable(posixpath.basename(path.rstrip("/"))) for path in filesystem(folder).ls(folder, detail=False)}
    except OSError:
        return None
