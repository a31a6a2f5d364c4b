"""Whether a run may add to a store: all of a store's results come from one set of settings and of methods."""

import logging
from collections.abc import Sequence

from modeseek.config import Config, every_plane
from modeseek.config.model import BUNDLED, reference_to
from modeseek.core.errors import StoreError, some
from modeseek.core.locations import filesystem
from modeseek.engine.methods import VALUE_SCALE, methods_for, revisions_for
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.planning import ranges
from modeseek.flow.planning.plan import ArrayOf, Plan
from modeseek.flow.planning.sets import changed_sets, unfinished_sets
from modeseek.flow.planning.survey import Image, stored_under
from modeseek.store.marker import Marker
from modeseek.store.root import Store, read_model
from modeseek.version import __version__

log = logging.getLogger("modeseek")
_START_AGAIN = "another store, or --overwrite to delete its results and start again."


def with_the_stores_model(store: Store, config: Config) -> Config:
    """A bundled model changes between releases, but a store must go on with the one that made its results."""
    for part, asked in config.models.items():
        stored = read_model(store, part) if asked.name in BUNDLED else None
        if stored is None or stored.name != asked.name or stored == asked or not store.names_in(""):
            continue
        log.warning(
            f"{store.location} was made with another release's {stored.name}, so the run goes on with the store's "
            "copy. To count with this release's, use another store, or run all inputs with --overwrite."
        )
        config = config.updated({f"objects.{part}.model" if part else "model": stored})
    return config


def must_start_again(store: Store, config: Config, *, is_in_use: bool) -> bool:
    """Tell whether the store has other settings. That is refused, unless there is no result to lose."""
    stored_config, unknown = store.header.settings()
    stored = stored_config.result_settings()
    asked = config.result_settings()
    differing = [name for name in asked if asked[name] != stored[name]]
    # Models are compared by their digests, but users know them by name.
    stored["model"] = stored_config.model and reference_to(stored_config.model)
    asked["model"] = config.model and reference_to(config.model)
    lines = [f"  {name}: {stored[name]} in the store, {asked[name]} now" for name in differing]
    lines += [
        f"  {name}: {value} in the store; modeseek {__version__} has no such setting" for name, value in unknown.items()
    ]
    of_sets = changed_sets(stored_config, config)
    if is_in_use:
        lines += of_sets
        lines += [f"  objects.{name}: not in the store" for name in config.objects.keys() - stored_config.objects]
    elif of_sets and any(store.image_ids()):
        # A set that is not finished may change, or its images would stay hidden. Recipes tell what still holds.
        lines += changed_sets(stored_config, config, but=unfinished_sets(store))
    if lines and (is_in_use or store.names_in("")):
        raise StoreError(
            "\n".join(
                [f"{store.location} was made with other settings:", *lines, f"Use its settings, or {_START_AGAIN}"]
            )
        )
    return bool(lines)


def changed_methods(store: Store) -> list[str]:
    stored = store.header.methods
    return [name for name, version in methods_for(store.config).items() if stored.get(name) != version]


def warn_of_revisions(plan: Plan, store: Store) -> None:
    """Say so if the run's results will lie beside some that were computed slightly differently."""
    ours = revisions_for(store.config)
    stored = store.header.revisions
    revised = [name for name in methods_for(store.config) if stored.get(name) != ours.get(name)]
    if revised and _kept_results(plan, store):
        log.warning(
            "%s has results of an earlier modeseek, which computed these slightly differently: %s. They stay, and "
            "score the same on average. To make all results alike, run all inputs with --overwrite.",
            store.location,
            ", ".join(revised),
        )


def _kept_results(plan: Plan, store: Store) -> list[str]:
    replaced = {image.id for image in plan.images if image.is_outdated}
    restored = {image.id for image in plan.images if image.state in ("amend", "partial")}
    return sorted(set(store.image_ids()) - replaced | restored)


def results_of_other_methods(plan: Plan, job: Job, pool: Pool, array_of: ArrayOf) -> set[str]:
    """The ids of stored images that today's methods would segment otherwise, and that this run can redo.

    Refuses the run if the store has any other such image. One whose source is gone can be neither checked
    nor redone, so it stays, and the run says so.
    """
    assert job.store is not None
    store = job.store
    made_by = store.header.version
    changed = changed_methods(store)
    if not changed:
        return set()
    kept = _kept_results(plan, store)
    if kept and changed != [VALUE_SCALE]:
        raise _refusal(store, changed, "Use the modeseek that made it, or")

    # All that this one method decides is in each marker, so choosing the scale again shows what it changes.
    markers = _markers_in_doubt(kept, store)
    named = {image.id: image for image in plan.wanted}
    images = [named.get(image_id) or _image_of(image_id, marker) for image_id, marker in markers.items()]
    is_at_hand = {image.id: image.id in named if array_of else _exists(image.location) for image in images}
    if gone := [image_id for image_id, at_hand in is_at_hand.items() if not at_hand]:
        log.warning("%s keep the value scale of modeseek %s: their sources are not at hand.", some(gone), made_by)

    any_plane = job._replace(config=job.config.model_copy(update={"input": every_plane(job.config.input)}))
    samples, failures = ranges.sample_images([i for i in images if is_at_hand[i.id]], any_plane, pool, array_of)
    if failures:
        raise _refusal(store, changed, f"It cannot be checked: {failures[0].error}\nMend that, or use")
    differing = set()
    for image_id, found in samples.items():
        if store.header.value_scales.get(found.picture.family, found.own_scale) != markers[image_id].value_scale:
            differing.add(image_id)
    if left_out := sorted(differing - set(named)):
        raise _refusal(store, changed, f"Add {some(left_out, 3)} to the inputs, to have them redone. Or use")
    if differing:
        log.warning("This release scales the values of %s otherwise, so it redoes them.", some(sorted(differing)))
    return differing


def _exists(location: str) -> bool:
    return bool(filesystem(location).exists(location))


def _image_of(image_id: str, marker: Marker) -> Image:
    shape = (marker.channels, *marker.shape)
    # Reading by windows is right for any file, and a large one may allow nothing else.
    image = Image(image_id, marker.source.path, marker.plane, marker.coords, shape, marker.source)
    return image._replace(has_windows=True, channel_files=marker.source.channels, mosaic=marker.source.mosaic)


def _markers_in_doubt(image_ids: Sequence[str], store: Store) -> dict[str, Marker]:
    """The images whose scale was chosen from their own values, or whose order of channels may change."""
    settings = store.config
    channels = settings.input.channels or []
    keeps_order = channels == sorted({channel for channel in channels if isinstance(channel, int)})
    if keeps_order and settings.values.range != "image":
        return {}
    markers = {}
    for image_id in image_ids:
        stored = stored_under(image_id, store)
        if stored is None:
            continue
        scale = stored.marker.value_scale
        is_8_bit_color = scale.kind == "color" and set(scale.high) == {255}
        if not (keeps_order and is_8_bit_color):
            markers[image_id] = stored.marker
    return markers


def _refusal(store: Store, changed: Sequence[str], remedy: str) -> StoreError:
    stored = store.header.methods
    ours = methods_for(store.config)
    lines = [f"  {name}: version {stored.get(name, 'unknown')} in the store, {ours[name]} now" for name in changed]
    title = f"{store.location} was made by modeseek {store.header.version} with other methods:"
    return StoreError("\n".join([title, *lines, f"{remedy} {_START_AGAIN}"]))
