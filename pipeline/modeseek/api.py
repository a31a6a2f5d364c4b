"""Every entry point.

Each imports what it needs when it is called: `open` does not load numba, and neither it nor `segment` loads
Dask's distributed scheduler. Those imports would take longer than most calls.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

from modeseek.config import ClusterSettings, Config, ConfigLike, Model, as_config

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from distributed import Client
    from numpy.typing import ArrayLike

    from modeseek.core.arrays import Array
    from modeseek.core.boxes import Shape
    from modeseek.core.description import Facts
    from modeseek.core.locations import Place
    from modeseek.evaluation.scoring import Evaluation, ImageScores
    from modeseek.evaluation.truth import Zero
    from modeseek.flow.parts import LabelFiles
    from modeseek.flow.progress import Progress, Run, Summary
    from modeseek.flow.steps import Inputs
    from modeseek.results.collections.collection import Collection
    from modeseek.results.images.result import Result


def segment(
    array: ArrayLike, config: ConfigLike = None, mask: ArrayLike | None = None, *, threads: int | None = None
) -> Result:
    """Segment one image in this process, and keep the result in memory.

    Parameters
    ----------
    array
        The image, (y, x) or (y, x, c). For another order, pass a DataArray with named dims or set `input.axes`.
        NaN and the masked values of a masked array are no-data. A DataArray also gives its fill value, scale and
        offset, band names, CRS and x/y.
    config
        The settings: a `Config`, a dict of its sections, or the path of a TOML file. None gives the defaults.
    mask
        (y, x), True where pixels are valid.
    threads
        How many cores to use. That changes no result. None takes one for each half megapixel, up to all of them;
        but only one in a call from another thread than the program's main one.

    Returns
    -------
    Result
        A label image for each level, with region tables and trees.

    Raises
    ------
    InputError
        If the array is not an image, or the mask has another shape.
    SettingsError
        If a setting is wrong.

    Examples
    --------
    >>> import numpy as np, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> modeseek.segment(squares, {"levels": ["refined"]})
    <modeseek.Result: 32 x 32 pixels; regions: refined 4>
    """
    from modeseek.flow.cluster.allocator import encourage_reuse
    from modeseek.flow.cores import threads_for
    from modeseek.flow.parts import described, segment_parts
    from modeseek.results.contents import ContentsInMemory
    from modeseek.results.images.result import Result
    from modeseek.sources.arrays import from_array

    encourage_reuse()
    config = as_config(config)
    picture = from_array(array, config.input, mask)
    labels_of = partial(_labels_for_array, config, picture.valid.shape)
    made = segment_parts(picture, config, config.parts, labels_of, n_threads=threads_for(picture.valid.size, threads))
    return Result(None, config, described(made, {}), ContentsInMemory(made, picture.values))


def _labels_for_array(config: Config, shape: Shape, level: str, facts: Facts) -> Array:
    """An array has no name to be paired by, so its labels are one file."""
    from modeseek.core.boxes import Box
    from modeseek.core.errors import SettingsError
    from modeseek.core.locations import filesystem, locate

    location = locate(str(config.objects[level].labels))
    files = label_files_for(config)
    if files is None or not filesystem(location).isfile(location):
        raise SettingsError(f"objects.{level}.labels: {location} is no file. For one array, name its label image.")
    return files.read(files.identify(location, "", shape), "", shape, facts, Box.of(shape))


def label_files_for(config: Config) -> LabelFiles | None:
    """What a run reads the user's own labels with, if a set has any."""
    if not any(own.labels for own in config.objects.values()):
        return None
    from modeseek.evaluation.given import GivenLabels

    return GivenLabels()


def run(
    inputs: Inputs,
    store: Place,
    config: ConfigLike = None,
    client: Client | None = None,
    *,
    overwrite: bool = False,
    sample: int | None = None,
) -> Summary:
    """Segment every image that is not in the store yet, and write the metrics.

    An image that fails is listed in the summary, and the run goes on.

    Parameters
    ----------
    inputs
        Files, folders, globs, lists or s3:// addresses. Or one DataArray, in memory or backed by Dask, with the
        dims y, x, perhaps one of channels, and any stack dims, as in (time, band, y, x). The coordinates of the
        stack dims, such as `image` or `time`, give the ids.
    store
        The folder or s3:// address of the store to make, or to add to.
    config
        The settings: a `Config`, a dict of its sections, or the path of a TOML file. None gives the defaults.
    client
        The Dask cluster to work on. Without one, the run starts the cluster that `config.cluster` describes,
        by default on this machine's cores.
    overwrite
        Delete the store's results first.
    sample
        Take this many images at random, the same ones every time.

    Returns
    -------
    Summary
        How many images were done and skipped, and why any failed.

    Raises
    ------
    SettingsError, InputError
        If a setting is wrong, or the inputs cannot be used.
    StoreError
        If the store cannot be written, or was made with other settings.
    ClusterError
        If the cluster cannot be reached, or cannot do the work.
    RunStopped
        If the run ended early. Call `run` again to go on.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> summary = modeseek.run(images, "squares.zarr")
    >>> summary.done + summary.skipped, summary.failed
    (2, {})
    """
    from modeseek.flow.progress import Progress
    from modeseek.flow.steps import drive

    config = as_config(config)
    files = label_files_for(config)
    return drive(
        inputs, store, config, Progress(), client=client, overwrite=overwrite, sample=sample, label_files=files
    )


def submit(
    inputs: Inputs,
    store: Place,
    config: ConfigLike = None,
    client: Client | None = None,
    *,
    overwrite: bool = False,
    sample: int | None = None,
) -> Run:
    """Start a run in the background, and return at once.

    Parameters
    ----------
    inputs, store, config, client, overwrite, sample
        As for `run`.

    Returns
    -------
    Run
        A handle with which to watch the run, wait for it or cancel it.

    Raises
    ------
    SettingsError
        If a setting is wrong. Every other error is raised by `Run.result`.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> run = modeseek.submit(images, "squares.zarr")
    >>> run.result().failed
    {}
    """
    from modeseek.flow.progress import Run
    from modeseek.flow.steps import drive

    config = as_config(config)
    files = label_files_for(config)
    return Run(
        partial(drive, inputs, store, config, client=client, overwrite=overwrite, sample=sample, label_files=files)
    )


def learn(
    inputs: Place | Iterable[Place],
    truth: Place,
    task: Literal["instances", "classes"],
    config: ConfigLike = None,
    client: Client | None = None,
    *,
    zero: Literal["background", "unlabelled"] | None = None,
    effort: float = 1,
    progress: Progress | None = None,
) -> Model:
    """Learn to find objects, or to tell classes apart, from labelled images.

    A trial model is first fitted without about a fifth of the examples, and scored on those. The model that is
    returned is fitted to all. The same examples give the same model.

    With `input.volumes`, instances are learned from sections of stacks of labels, in which only some slices need be
    labelled. The model serves planes and volumes alike.

    Parameters
    ----------
    inputs
        Files, folders, globs, lists or s3:// addresses. Images with no truth are passed over.
    truth
        A folder of label images, masks or files of shapes, each named as its image. It may be the images' own folder.
        Or one file for many images, such as COCO or a GeoPackage.
    task
        "instances" for separate objects on a background, or "classes" for a class at every pixel.
    config
        The settings: a `Config`, a dict of its sections, or the path of a TOML file. `input`, `values` and
        `cluster` count, and for classes also `filter` and `merge_tree`.
    client
        The Dask cluster to work on. Without one, the cluster that `config.cluster` describes is started.
    zero
        What 0 in a truth means. Classes need this if there is any. For instances it is background, unless this is
        "unlabelled": then only the rim of each labelled object is.
    effort
        For instances, how long to learn, as a multiple of the usual time. Over 1, that uses PyTorch if it is
        installed, and so a GPU if there is one.
    progress
        Is updated as the work goes on, for another thread to read.

    Returns
    -------
    Model
        The model, with its held-out `score`. Save it, or give it as the setting `model`.

    Raises
    ------
    InputError
        If no image has a truth, a file cannot be read, a truth does not fit its image or holds no labels, or the
        images have different channels.
    SettingsError
        If a setting is wrong, or `zero` is needed.
    ClusterError
        If the cluster cannot be reached, or cannot do the work.

    Examples
    --------
    >>> import modeseek
    >>> model = modeseek.learn("examples", "labels", task="instances")  # doctest: +SKIP
    >>> model.save("mine.model")  # doctest: +SKIP
    >>> summary = modeseek.run("everything", "all.zarr", {"model": model})  # doctest: +SKIP
    """
    from modeseek.flow.progress import Progress
    from modeseek.learning.steps import learn_on_cluster, lesson_of

    lesson = lesson_of(task, zero, effort)
    return learn_on_cluster(inputs, truth, lesson, as_config(config), client, progress or Progress())


def open(
    store: Place, *, gates: Mapping[str, str] | None = None, measures: Mapping[str, str] | None = None
) -> Collection:
    """Open a store for reading. Only its header is read until more is asked for.

    Parameters
    ----------
    store
        The folder or s3:// address of a store that `run` made.
    gates, measures
        Formulas by name, beside the store's own or in their place. The store does not change.

    Returns
    -------
    Collection
        A mapping from image id to `Result`.

    Raises
    ------
    StoreError
        If there is no store there, or it has a newer format than this release reads.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
    >>> list(collection)
    ['a', 'b']
    """
    from modeseek.core.locations import locate
    from modeseek.results.collections.collection import Collection
    from modeseek.store.opening import open_store
    from modeseek.store.root import Store, settings_with_model

    opened = open_store(locate(store))
    changes = {f"measures.{name}": text for name, text in (measures or {}).items()}
    changes |= {f"gates.{name}": text for name, text in (gates or {}).items()}
    if changes:
        opened = Store(opened.folder, opened.header.with_sets_of(settings_with_model(opened).updated(changes)))
    return Collection(opened)


def evaluate(
    store: Place,
    truth: Place,
    client: Client | None = None,
    *,
    task: Literal["partition", "instances", "classes"] | None = None,
    zero: Zero | None = None,
    levels: Sequence[str] | str | None = None,
    cluster: ClusterSettings | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score every level, and both trees over their cuts, against true segmentations.

    Parameters
    ----------
    store
        The store to score.
    truth
        A folder of label images, masks or files of shapes, each named as its image. It may be the images' own folder.
        Or one file for many images, such as COCO or a GeoPackage.
    client
        The Dask cluster to work on.
    task
        "partition", "instances" or "classes". By default it is the task of the store's model. With no model it is
        "partition", and "instances" too if a truth has a 0.
    zero
        What 0 is in a truth, and a pixel that no shape covers: "background", or "unlabelled" to leave it out.
        Classes need this if there is such a pixel.
    levels
        The levels to score, which may be cuts such as "merge_n50". By default, all that are stored.
    cluster
        The cluster to start if there is no `client`, as in `Config.cluster`. By default, this machine's cores.
    progress
        Is updated as images are scored, for another thread to read.

    Returns
    -------
    Evaluation
        The scores, and the images and truths that were left out.

    Raises
    ------
    InputError
        If the folder holds no truth, or no image could be scored.
    SettingsError
        If the store does not suit the task, or `zero` is needed.
    StoreError, ClusterError
        If the store cannot be read, or the cluster cannot do the work.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
    >>> import pathlib, tifffile
    >>> pathlib.Path("truth").mkdir(exist_ok=True)
    >>> _ = tifffile.imwrite("truth/a.tif", squares.astype("uint8"))
    >>> evaluation = modeseek.evaluate("squares.zarr", "truth")
    >>> float(evaluation.levels.covering["refined"]), evaluation.skipped
    (1.0, {'b': 'no truth has its name'})
    """
    from distributed import KilledWorker

    from modeseek.core.locations import locate
    from modeseek.evaluation import scoring
    from modeseek.evaluation.truth import refuse_if_none_is_readable
    from modeseek.flow.cluster.checks import Job, check_workers
    from modeseek.flow.cluster.pool import connect
    from modeseek.flow.progress import Progress

    collection = open(store)
    progress = progress or Progress()
    metrics = collection.metrics
    status_of = metrics["status"].to_series()
    failed = set(status_of.index[status_of != "done"])  # or missing
    matches = scoring.match_stored(collection, failed, locate(truth))
    refuse_if_none_is_readable(matches.truth_of.values() or matches.unused, volumes=collection.config.input.volumes)
    request = scoring.request_for(collection, matches.truth_of.values(), task, zero, levels)
    pairs = [pair for pair in matches.truth_of.items() if pair[0] not in failed]
    outcomes: dict[str, ImageScores | str] = {
        image_id: "it failed in the run" if status_of[image_id] == "failed" else "its result is missing"
        for image_id in failed & matches.truth_of.keys()
    }
    if pairs:
        with connect(cluster or ClusterSettings(), client, progress, len(pairs)) as pool:
            pool.wait_for_worker()
            check_workers(pool.client, Job(collection.config, collection.store), [pairs[0][1]])
            progress.begin("scoring", len(pairs))
            for (image_id, _), outcome in pool.map(scoring.score_image, pairs, collection.store, request):
                outcomes[image_id] = "its worker died" if isinstance(outcome, KilledWorker) else outcome
                progress.completed += 1
    return scoring.evaluation_of(outcomes, matches, collection, request)


def verify(
    store: Place,
    client: Client | None = None,
    *,
    cluster: ClusterSettings | None = None,
    progress: Progress | None = None,
) -> dict[str, list[str]]:
    """Check every object of a store against its checksum.

    Damaged images are marked, so that the next run segments them again. The store's own records are repaired.

    Parameters
    ----------
    store
        The store to check.
    client
        The Dask cluster to work on.
    cluster
        The cluster to start if there is no `client`, as in `Config.cluster`. By default, this machine's cores.
    progress
        Is updated as images are checked, for another thread to read.

    Returns
    -------
    dict
        The faults, by image id or by the path of a record. It is empty if all is whole.

    Raises
    ------
    StoreError, ClusterError
        If the store cannot be opened, or the cluster cannot do the work.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
    >>> modeseek.verify("squares.zarr")
    {}
    """
    from modeseek.flow.cluster.pool import connect
    from modeseek.flow.progress import Progress
    from modeseek.flow.upkeep.checking import verify_store

    collection = open(store)
    with connect(cluster or ClusterSettings(), client, progress or Progress(), len(collection)) as pool:
        pool.wait_for_worker()
        return verify_store(collection.store, list(collection), pool)
