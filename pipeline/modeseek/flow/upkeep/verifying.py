"""`modeseek verify`: find all that is damaged in a store, and mend what needs no segmenting."""

from modeseek.core.errors import StoreError
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.upkeep import checking
from modeseek.flow.upkeep.checking import Faults, check_images, groups_above, lost_groups
from modeseek.flow.upkeep.presence import Presence
from modeseek.store import layout, metrics_table
from modeseek.store.opening import mend_header
from modeseek.store.root import Store, read_model
from modeseek.store.runs import Runs

MENDED = "was missing or damaged, and is repaired"


def verify_store(store: Store, image_ids: list[str], pool: Pool) -> Faults:
    job = Job(store.config, store)
    lost = lost_groups(store, image_ids) + _lost_records(store)
    faults = _lost_markers(store, image_ids)
    if store.config.model and read_model(store) is None:  # only a run has the model to copy again
        faults[f"{layout.MODEL}/zarr.json"] = [f"the copy of the model {store.config.model.name} is missing or damaged"]
    if lost:
        try:
            _mend(job, pool, image_ids, lost)
            faults |= {path: [MENDED] for path in lost}
        except StoreError as error:
            faults |= {path: [f"is missing or damaged. {error}"] for path in lost}
    pool.progress.begin("verifying", len(image_ids))
    faults |= {image_id: found for image_id, found in check_images(image_ids, job, pool).items() if found}
    return dict(sorted(faults.items()))


def _lost_records(store: Store) -> list[str]:
    runs = Runs(store.folder)
    if runs.records():  # the run that finishes writes both
        return []
    lost = [] if runs.ledger() else [f"{layout.RUNS}/zarr.json"]
    return lost if metrics_table.is_whole(store) else [*lost, f"{layout.METRICS}/"]


def _lost_markers(store: Store, image_ids: list[str]) -> Faults:
    """These need no mark, since a run redoes any image that has no marker."""
    metrics = metrics_table.read_current(store)
    if metrics is None:
        return {}
    done = metrics["image"].values[metrics["status"].values == "done"]
    return {image_id: ["zarr.json is missing or damaged"] for image_id in set(done.tolist()) - set(image_ids)}


def _mend(job: Job, pool: Pool, image_ids: list[str], lost: list[str]) -> None:
    assert job.store is not None
    store = job.store
    mend_header(store)
    store.mend_groups(groups_above(image_ids))
    with Presence(store.folder, pool.progress) as presence, presence.turn():
        if presence.runs.ledger() is None:
            presence.runs.write_ledger(presence.id, metrics_table.ledger_in(store))
        if f"{layout.METRICS}/" in lost:
            is_alone = not any(record.is_writing for record in presence.others().values())
            checking.reduce(job, pool, set(image_ids), behind=not is_alone)
        checking.flush_everywhere(job, pool, [])
        presence.leave()
