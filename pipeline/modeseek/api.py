"""Work on a finished store that runs on Dask. Like the command line, this joins analysis to flow."""

from collections.abc import Sequence

from distributed import Client, KilledWorker

from modeseek.analysis import evaluation
from modeseek.analysis.collection import Collection, done_rows
from modeseek.analysis.truth import match_truths
from modeseek.config import ClusterSettings
from modeseek.errors import ClusterError, StoreError
from modeseek.flow.checks import Job, check_workers
from modeseek.flow.pool import batches, connect
from modeseek.flow.progress import Progress
from modeseek.locations import Place, locate
from modeseek.opening import open as open_store
from modeseek.store import metrics_table, runs


def evaluate(
    store: Place,
    truth: Place,
    client: Client | None = None,
    *,
    cluster: ClusterSettings | None = None,
    progress: Progress | None = None,
) -> evaluation.Evaluation:
    """Score every level, and both trees over their cuts, against the label images or .mat files in `truth`."""
    collection, progress = open_store(store), progress or Progress()
    matches = match_truths(collection, locate(truth))
    pairs, outcomes = list(matches.truth_of.items()), {}
    if pairs:
        with connect(cluster or ClusterSettings(), client, progress, len(pairs)) as pool:
            pool.wait_for_worker()
            check_workers(pool.client, Job(collection.config, collection.store), [pairs[0][1]])
            progress.begin("scoring", len(pairs))
            for (image_id, _), outcome in pool.map(evaluation.score_image, pairs, collection.store):
                outcomes[image_id] = "its worker died" if isinstance(outcome, KilledWorker) else outcome
                progress.completed += 1
    return evaluation.summarize(outcomes, matches, collection)


def verify(
    store: Place,
    client: Client | None = None,
    *,
    cluster: ClusterSettings | None = None,
    progress: Progress | None = None,
) -> dict[str, list[str]]:
    """Check every object against its checksum, and return the faults by image id.

    Damaged images are marked, so that the next run segments them again.
    """
    collection, progress = open_store(store), progress or Progress()
    faults = _lost_markers(collection)
    with connect(cluster or ClusterSettings(), client, progress, len(collection)) as pool:
        pool.wait_for_worker()
        progress.begin("verifying", len(collection))
        for batch, found in pool.map(
            _verify_images, batches(list(collection), 50), Job(collection.config, collection.store)
        ):
            if isinstance(found, KilledWorker):
                raise ClusterError("Workers kept dying while they checked the store. Look at their logs.")
            faults |= found
            progress.completed += len(batch)
    return dict(sorted(faults.items()))


def _lost_markers(collection: Collection) -> dict[str, list[str]]:
    """Faults that need no mark: every run writes metrics/, and redoes the images that have no marker."""
    if runs.records(collection.store):  # metrics/ is not expected to be up to date
        return {}
    if not metrics_table.is_whole(collection.store):
        return {"metrics/": ["is missing or damaged"]}
    done = done_rows(collection.metrics)["image"].values
    return {image_id: ["zarr.json is missing or damaged"] for image_id in set(done) - set(collection)}


def _verify_images(image_ids: Sequence[str], job: Job) -> dict[str, list[str]]:
    store = job.reach_store()
    faults = {image_id: found for image_id in image_ids if (found := store.damage(image_id))}
    for image_id, found in faults.items():
        try:
            store.amend(image_id, {"damaged": True})
        except StoreError:
            found.append("the store is read-only, so the next run cannot know of this")
    return faults
