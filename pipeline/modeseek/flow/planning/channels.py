"""A store's results are pooled, so all must be from the same stains or bands, whichever run adds them."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from modeseek.config import Config
from modeseek.core.description import numbers_by_name
from modeseek.core.errors import some
from modeseek.core.locations import printable
from modeseek.core.names import CHANNEL, NamePattern
from modeseek.core.text import caseless
from modeseek.flow.cluster.checks import Job
from modeseek.flow.failures import Failure
from modeseek.flow.planning.survey import Image
from modeseek.store.root import Store, walk_markers

log = logging.getLogger("modeseek")


class _Channels(NamedTuple):
    names: tuple[str, ...]
    is_joined: bool  # from several files

    @classmethod
    def of(cls, image: Image) -> "_Channels":
        return cls(image.channel_names, bool(image.channel_files))


class _Accepted:
    """The channels that the store has, or is going to have."""

    def __init__(self, config: Config) -> None:
        settings = config.input
        self.stored: Counter[_Channels] = Counter()
        self._takes_all = settings.channels is None
        self._numbers = _chosen_numbers(config)
        self._joins_by_pattern = bool(settings.pattern) and CHANNEL in NamePattern(settings.pattern or "").names
        self._joined: tuple[str, ...] = ()  # the names of the first joined image
        self._places: dict[str, tuple[int, tuple[str, ...]]] = {}  # by name: its number, and among which names

    def may_object_to(self, channels: _Channels) -> bool:
        is_by_place = self._numbers or self._takes_all
        return bool(channels.names and (is_by_place or (self._joins_by_pattern and channels.is_joined)))

    def add(self, channels: _Channels) -> None:
        if channels.is_joined and not self._joined:
            self._joined = channels.names
        for name, number in numbers_by_name(channels.names).items():
            self._places.setdefault(name, (number, channels.names))

    def objection_to(self, channels: _Channels) -> str | None:
        if channels.is_joined and self._joins_by_pattern and self._joined:
            if lacking := _not_among(self._joined, channels.names):
                return (
                    f"it has no file for the channel {some(lacking, 20)}, which the store's images have. "
                    "Add that file, leave this image out, or use another store."
                )
            if self._takes_all and (further := _not_among(channels.names, self._joined)):
                return (
                    f"it has the channel {some(further, 20)}, which the store's images were segmented without. "
                    "Leave that file out with input.exclude, or use another store."
                )
        # Microscopes name one stain in many ways, so only a name that has moved proves anything.
        for name, number in numbers_by_name(channels.names).items():
            usual_number, usual_names = self._places.get(name, (number, ()))
            if usual_number != number and self._numbers & {number, usual_number}:
                return (
                    f"its channels are {some(channels.names, 20)}, but those of other images are "
                    f"{some(usual_names, 20)}. So a number in the settings would choose another channel here. "
                    "Choose the channels by name in a new store, or leave this image out."
                )
        # Where all channels are segmented, a later image may not have only some of those that every stored one has.
        lacks = [_not_among(each.names, channels.names) for each in self.stored]
        is_part = all(not _not_among(channels.names, each.names) for each in self.stored)
        if self._takes_all and channels.names and lacks and all(lacks) and is_part:
            return (
                f"it lacks the channel {some(lacks[0], 20)}, which the store's images were segmented on. "
                "Choose the channels by name in a new store, or leave this image out."
            )
        return None


def _chosen_numbers(config: Config) -> set[int]:
    """The channels that the run, or one of its sets, takes by number."""
    choices = [config.input.channels, *(own.channels for own in config.objects.values())]
    return {channel for channels in choices for channel in channels or () if isinstance(channel, int)}


def _warn_of_other_names(accepted: Iterable[_Channels], config: Config) -> None:
    """DAPI and Hoechst stand for one stain, and DAPI and Cy5 do not. Only the user can tell."""
    for number in sorted(_chosen_numbers(config)):
        names = {caseless(each.names[number]): each.names[number] for each in accepted if number < len(each.names)}
        if len(names) > 1:
            log.warning(printable(f"Channel {number} has the names {some(names.values())}. Its results are pooled."))


def _not_among(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(map(caseless, others))
    return [name for name in names if caseless(name) not in known]


def without_other_channels(images: list[Image], job: Job) -> tuple[list[Image], list[Failure]]:
    """Fail the images that would be segmented on other channels than the rest. Those in the store go first."""
    accepted = _Accepted(job.config)
    new = Counter(_Channels.of(image) for image in images if image.needs_work)
    if not any(map(accepted.may_object_to, new)):
        return images, []
    if job.store:
        accepted.stored = _stored_channels(images, job.store)
    for channels in _fullest_first(accepted.stored):
        accepted.add(channels)

    objections = {}
    for channels in _fullest_first(new):
        if channels not in accepted.stored and (objection := accepted.objection_to(channels)):
            objections[channels] = objection
        else:
            accepted.add(channels)
    _warn_of_other_names([*accepted.stored, *(each for each in new if each not in objections)], job.config)
    failures = {
        image.id: Failure(image.id, image.location, image.coords, f"{printable(image.location)}: {objection}")
        for image in images
        if image.needs_work and (objection := objections.get(_Channels.of(image)))
    }
    images = [image._replace(is_wanted=False) if image.id in failures else image for image in images]
    return images, list(failures.values())


def _fullest_first(counts: Counter[_Channels]) -> list[_Channels]:
    return sorted(counts, key=lambda channels: (-len(channels.names), -counts[channels], channels))


def _stored_channels(images: Sequence[Image], store: Store) -> Counter[_Channels]:
    """Count the channels of the results that stay. The survey has told those of the run's own images."""
    counts = Counter(_Channels.of(image) for image in images if image.is_wanted and not image.needs_work)
    surveyed = {image.id for image in images if image.is_wanted or image.is_outdated}
    for _, marker in walk_markers(store.image_folder(""), surveyed, packed=store.header.is_packed):
        if marker:
            counts[_Channels(tuple(marker.channel_names or ()), bool(marker.source.channels))] += 1
    return counts
