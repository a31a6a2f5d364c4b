"""Work on a finished store that runs on Dask. Like the command line, this joins analysis to flow."""

from distributed import Client, KilledWorker

from modeseek.config import ClusterSettings
from modeseek.core.locations import Place, locate
from modeseek.evaluation import scoring
from modeseek.evaluation.truth import match_truths
from modeseek.flow.cluster.checks import Job, check_workers
from modeseek.flow.cluster.pool import connect
from modeseek.flow.progress import Progress
from modeseek.flow.verifying import verify_store
from modeseek.opening import open as open_store


def evaluate(
    store: Place,
    truth: Place,
    client: Client | None = None,
    *,
    cluster: ClusterSettings | None = None,
    progress: Progress | None = None,
) -> scoring.Evaluation:
    """Score every level, and both trees over their cuts, against the label images or .mat files in `truth`."""
    collection, progress = open_store(store), progress or Progress()
    matches = match_truths(collection, locate(truth))
    pairs, outcomes = list(matches.truth_of.items()), {}
    if pairs:
        with connect(cluster or ClusterSettings(), client, progress, len(pairs)) as pool:
            pool.wait_for_worker()
            check_workers(pool.client, Job(collection.config, collection.store), [pairs[0][1]])
            progress.begin("scoring", len(pairs))
            for (image_id, _), outcome in pool.map(scoring.score_image, pairs, collection.store):
                outcomes[image_id] = "its worker died" if isinstance(outcome, KilledWorker) else outcome
                progress.completed += 1
    return scoring.summarize(outcomes, matches, collection)


def verify(
    store: Place,
    client: Client | None = None,
    *,
    cluster: ClusterSettings | None = None,
    progress: Progress | None = None,
) -> dict[str, list[str]]:
    """Check every object against its checksum, and return the faults by image id.

    Damaged images are marked, so that the next run segments them again. The store's own records are repaired.
    """
    collection, progress = open_store(store), progress or Progress()
    with connect(cluster or ClusterSettings(), client, progress, len(collection)) as pool:
        pool.wait_for_worker()
        return verify_store(collection.store, list(collection), pool)
