"""Whether a run may add to a store: all of a store's results come from one set of settings and of methods."""

import logging
from collections.abc import Sequence

from modeseek.config import Config
from modeseek.core.description import ValueScale
from modeseek.core.errors import StoreError, some
from modeseek.engine.methods import VALUE_SCALE, methods_for
from modeseek.flow import ranges
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.planning import ArrayOf, Plan
from modeseek.flow.survey import stored_under
from modeseek.store.root import Store
from modeseek.version import __version__

log = logging.getLogger("modeseek")
_START_AGAIN = "another store, or --overwrite to delete its results and start again."


def refuse_other_settings(store: Store, config: Config) -> None:
    stored_config, unknown = store.header.settings()
    stored, asked = stored_config.result_settings(), config.result_settings()
    lines = [
        f"  {name}: {stored[name]} in the store, {asked[name]} now" for name in asked if asked[name] != stored[name]
    ]
    lines += [
        f"  {name}: {value} in the store; modeseek {__version__} has no such setting" for name, value in unknown.items()
    ]
    if lines:
        raise StoreError(
            "\n".join(
                [f"{store.location} was made with other settings:", *lines, f"Use its settings, or {_START_AGAIN}"]
            )
        )


def changed_methods(store: Store) -> list[str]:
    stored = store.header.methods
    return [name for name, version in methods_for(store.config).items() if stored.get(name) != version]


def results_of_other_methods(plan: Plan, job: Job, pool: Pool, array_of: ArrayOf) -> set[str]:
    """The ids of stored images that today's methods would segment otherwise, and that this run can redo.

    Refuses the run if the store has any other such image, or one of which that cannot be told.
    """
    assert job.store is not None
    store = job.store
    changed = changed_methods(store)
    if not changed:
        return set()
    replaced = {image.id for image in plan.images if image.is_outdated}
    restored = {image.id for image in plan.images if image.state == "amend"}
    kept = sorted(set(store.image_ids()) - replaced | restored)
    if kept and changed != [VALUE_SCALE]:
        raise _refusal(store, changed, "Use the modeseek that made it, or")

    # All that this one method decides is in each marker, so choosing the scale again shows what it changes.
    scales = _scales_in_doubt(kept, store)
    images = [image for image in plan.wanted if image.id in scales]
    if absent := sorted(set(scales) - {image.id for image in images}):
        raise _refusal(store, changed, f"Name all its inputs in one run, to have {some(absent, 3)} checked. Or use")
    samples, _ = ranges.sample_images(images, job, pool, array_of)
    today = {
        name: store.header.value_scales.get(found.picture.family, found.own_scale) for name, found in samples.items()
    }
    differing = {image_id for image_id, scale in scales.items() if today.get(image_id) != scale}
    if differing:
        log.warning(
            "This release scales the values of %s otherwise, so it segments them again.", some(sorted(differing))
        )
    return differing


def _scales_in_doubt(image_ids: Sequence[str], store: Store) -> dict[str, ValueScale]:
    """The stored scales that were chosen from the image's values, or whose order of channels may change."""
    settings = store.config
    channels = settings.input.channels or []
    keeps_order = channels == sorted({channel for channel in channels if isinstance(channel, int)})
    if keeps_order and settings.values.range != "image":
        return {}
    scales = {}
    for image_id in image_ids:
        stored = stored_under(image_id, store)
        if stored is None:
            continue
        scale = stored.marker.value_scale
        is_8_bit_color = scale.kind == "color" and set(scale.high) == {255}
        if not (keeps_order and is_8_bit_color):
            scales[image_id] = scale
    return scales


def _refusal(store: Store, changed: Sequence[str], remedy: str) -> StoreError:
    stored, ours = store.header.methods, methods_for(store.config)
    lines = [f"  {name}: version {stored.get(name, 'unknown')} in the store, {ours[name]} now" for name in changed]
    title = f"{store.location} was made by modeseek {store.header.version} with other methods:"
    return StoreError("\n".join([title, *lines, f"{remedy} {_START_AGAIN}"]))
