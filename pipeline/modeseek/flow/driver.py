"""The start of a run: find the inputs, start the cluster, and hand over to the run's steps."""

import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias, cast

from distributed import Client

from modeseek.config import Config
from modeseek.core.errors import SettingsError
from modeseek.core.locations import Place, locate
from modeseek.engine.usable import usable_predictor
from modeseek.flow.cluster.pool import connect
from modeseek.flow.planning import compatibility, overwriting
from modeseek.flow.planning.array_inputs import ArrayInput
from modeseek.flow.planning.plan import ArrayOf, sampled
from modeseek.flow.progress import Progress, Summary
from modeseek.flow.steps import Order, Steps
from modeseek.sources.discovery import find_images
from modeseek.sources.patterns import Found
from modeseek.store.opening import find_store
from modeseek.store.runs import Runs

if TYPE_CHECKING:
    from xarray import DataArray

Inputs: TypeAlias = "Place | Iterable[Place] | DataArray"


def drive(
    inputs: Inputs,
    store: Place,
    config: Config,
    progress: Progress,
    *,
    client: Client | None,
    overwrite: bool,
    sample: int | None,
) -> Summary:
    started = time.monotonic()
    location = locate(store)
    if config.model:
        usable_predictor(config.model)  # or else every image would fail by itself
    # These refusals are made again when the run has its turn. Here they spare the user a wait.
    existing = find_store(location, config)
    if existing:
        existing.folder.require_writable()
    if existing and overwrite:
        overwriting.refuse_while_others_write(Runs(existing.folder).live().values(), location)
    elif existing:
        config = compatibility.with_the_stores_model(existing, config)
        compatibility.must_start_again(existing, config, is_in_use=bool(Runs(existing.folder).live()))

    progress.begin("finding images")
    found, array_of = _find(inputs, location, config)
    if existing and not array_of:
        overwriting.refuse_inputs_in_store(found.files, config.input, location)
    order = Order(found.files, array_of, location, config, overwrite, sample)

    progress.begin("starting workers")
    with connect(config.cluster, client, progress, len(sampled(found.files, sample))) as pool:
        failures = Steps(order, pool).run()
    errors = {image_id: failures[image_id].error for image_id in sorted(failures)}
    seconds = time.monotonic() - started
    return Summary(
        location, progress.done, progress.skipped, errors, found.passed_over, seconds, found.suggested_pattern
    )


def _find(inputs: Inputs, store: str, config: Config) -> tuple[Found, ArrayOf]:
    if hasattr(inputs, "dims"):
        if config.input.mask:
            raise SettingsError("input.mask is for files. In an array, make no-data NaN or set input.nodata.")
        arrays = ArrayInput(inputs, config.input)
        return Found(arrays.files, {}), arrays.data_of
    if getattr(inputs, "ndim", 1) > 1:
        raise SettingsError("An array needs named dims. Pass xarray.DataArray(array, dims=('image', 'y', 'x')).")
    places = [inputs] if isinstance(inputs, str | os.PathLike) else cast(Iterable[Place], inputs)
    return find_images(places, config.input, store=store), None
