"""The header of a store: the settings and the methods that made all of its results."""

import json
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from modeseek.config import Config, flatten
from modeseek.config.model import ModelReference
from modeseek.core.description import ValueScale
from modeseek.core.errors import SettingsError, StoreError, some
from modeseek.store import layout, upgrade
from modeseek.version import __version__

_OPEN_TO_CHANGE = ("objects", "measures", "gates")


class Span(BaseModel):
    """The lowest and highest value of each segmented channel."""

    low: tuple[float, ...]
    high: tuple[float, ...]


class Header(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")  # what a later release adds is kept

    format: int
    features: list[str] = []  # what a reader must know of, or it would misread the store
    version: str
    config: dict[str, Any]  # as the release that made the store named it
    digest: str  # of the settings that change results; the store's markers have the same
    kinds: dict[str, str] = {}  # of the named sets
    methods: dict[str, str] = {}
    revisions: dict[str, int] = {}  # of the latest results; each marker's copy of the header has its own
    # With values.range = "collection", by family of images: the scale, and how far the images that gave it reach.
    value_scales: dict[str, ValueScale] = {}
    value_reach: dict[str, Span] = {}

    @classmethod
    def new(cls, config: Config, methods: Mapping[str, str]) -> Self:
        return cls(
            format=layout.FORMAT,
            features=[layout.PACKED] * config.output.packed + [layout.VOLUMES] * config.input.volumes,
            version=__version__,
            config=json.loads(config.model_dump_json(exclude={"cluster"})),
            digest=upgrade.digest_of(config.result_settings()),
            methods=dict(methods),
        ).with_sets_of(config)

    def with_sets_of(self, config: Config) -> Self:
        """Take over the settings that can change in a finished store: the named sets, and the formulas."""
        settings = {name: value for name, value in self.config.items() if name not in _OPEN_TO_CHANGE}
        given = json.loads(config.model_dump_json(include=set(_OPEN_TO_CHANGE)))
        settings |= {name: table for name, table in given.items() if table}
        if not settings.keys() & set(_OPEN_TO_CHANGE) and layout.OBJECTS not in self.features:
            return self.model_copy(update={"config": settings})
        changes = {
            "format": layout.FORMAT,
            "features": list(dict.fromkeys([*self.features, layout.OBJECTS])),
            "config": settings,
            "kinds": {name: own.kind.value for name, own in config.objects.items()},
        }
        return self.model_copy(update=changes)

    @classmethod
    def read(cls, fields: Mapping[str, Any], location: str) -> Self:
        """The header as this or an earlier release wrote it."""
        if fields["format"] > layout.FORMAT:
            raise StoreError(
                f"{location} has store format {fields['format']}, written by modeseek {fields.get('version')}, "
                f"which is newer than format {layout.FORMAT} of this modeseek, {__version__}. Upgrade modeseek."
            )
        if unknown := [name for name in fields.get("features", ()) if name not in layout.FEATURES]:
            raise StoreError(
                f"{location}, written by modeseek {fields.get('version')}, has features that this modeseek, "
                f"{__version__}, does not know: {some(unknown)}. Upgrade modeseek."
            )
        return cls.model_validate(upgrade.header(fields))

    @property
    def is_packed(self) -> bool:
        return layout.PACKED in self.features

    def settings(self) -> tuple[Config, dict[str, Any]]:
        """The settings under today's names, and apart from them those that this release does not know."""
        fixed = flatten({name: value for name, value in self.config.items() if name not in _OPEN_TO_CHANGE})
        stored = {upgrade.RENAMED_SETTINGS.get(name, name): value for name, value in fixed.items()}
        known = flatten(Config().model_dump())
        unknown = {name: value for name, value in stored.items() if name not in known}
        if stored.get("model"):
            stored["model"] = ModelReference.parse(stored["model"])
        changes = {name: value for name, value in stored.items() if name in known}
        changes |= {name: dict(self.config.get(name, {})) for name in _OPEN_TO_CHANGE}
        for name, own in changes["objects"].items():
            if own.get("model"):
                changes["objects"][name] = own | {"model": ModelReference.parse(own["model"], self.kinds[name])}
        try:
            return Config().updated(changes), unknown
        except SettingsError as error:
            raise StoreError(
                f"The store's settings, written by modeseek {self.version}, do not suit modeseek {__version__}:\n"
                f"{error}\nUpgrade modeseek."
            ) from None
