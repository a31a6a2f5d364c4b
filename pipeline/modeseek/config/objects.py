"""The settings of one named set of objects, and the rules by which sets depend on each other."""

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, field_validator, model_validator

from modeseek.config.levels import LEVELS, Kind, tree_cut_by
from modeseek.config.model import Model
from modeseek.config.sections import ANY_CASE, Finite, InstanceSettings, ModelSetting, as_list
from modeseek.core.errors import suggest
from modeseek.core.predictors import InstancePredictor, PixelNetworks
from modeseek.core.units import UNITS, symbol_of

# How far a cell can reach from its seed, in pixels. Tiles read that far around them.
MOST_DISTANCE = 400
MOST_SPOT_DIAMETER = 40
# The same in a volume, where what a block reads grows with the cube of that.
_MOST_DISTANCE_IN_VOLUMES = 100
_MOST_SPOT_DIAMETER_IN_VOLUMES = 16
_LENGTH = re.compile(r"(\d+\.?\d*|\.\d+) *(\D*)")
# A set's name is part of columns such as nuclei_area and n_foci. These would give columns that exist already.
_TAKEN_NAMES = ("mean", "count", "regions", "images", "failed", "missing")
# The settings that name another level, whose labels the set is made from or placed in.
ROLES = ("seeds", "inside", "outside", "parent")


def most_distance(*, is_volume: bool) -> int:
    return _MOST_DISTANCE_IN_VOLUMES if is_volume else MOST_DISTANCE


def _as_length(value: Any) -> Any:
    """Pixels become a number, and any other length gets one spelling."""
    if not isinstance(value, str):
        return value
    match = _LENGTH.fullmatch(value.strip())
    unit = match and symbol_of(match[2])
    if not match or not float(match[1]) or (unit and unit not in UNITS):
        raise ValueError(f'{value!r} is no length. Give pixels, as in 6, or a length with its unit, as in "2.5 um"')
    return f"{float(match[1]):g} {unit}" if unit else float(match[1])


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise ValueError(f"{name!r} is no name. Begin with a letter, and use only letters, digits and _")
    return name


Name = Annotated[str, ANY_CASE, AfterValidator(_checked_name)]
_LevelName = Annotated[str | None, ANY_CASE]


class ObjectSettings(InstanceSettings):
    """A set of objects: a level with its own labels and table. Give model, seeds, method, inside or labels."""

    model: ModelSetting = Field(None, examples=["nuclei-fluorescent"])
    """Find the objects, or classes, with this model. With seeds, it guides their growth."""
    channels: list[NonNegativeInt | str] | None = Field(None, min_length=1, examples=[["DAPI"]])
    """Those that the objects are found in, by number from 0 or by name. All channels are measured."""
    object_diameter: Finite | None = Field(None, gt=0, examples=[30])
    """The usual diameter of a model's objects, or of spots, in pixels. By default it is found."""
    seeds: _LevelName = Field(None, examples=["nuclei"])
    """Grow each object of this level into one with the same number: by distance, over channels, or with a model."""
    distance: Annotated[Finite | str | None, BeforeValidator(_as_length)] = Field(None, examples=["3 um"])
    """How far seeds grow, in pixels or with a unit. With channels or a model it is only the limit."""
    stain: Annotated[Literal["auto", "cytoplasm", "membrane", "phase"], ANY_CASE] = "auto"
    """What the channels that seeds grow over show: "cytoplasm", "membrane" or "phase". "auto" tells by image."""
    inside: _LevelName = Field(None, examples=["cells"])
    """Take the objects of this level, with their numbers."""
    outside: _LevelName = Field(None, examples=["nuclei"])
    """With seeds or inside: leave out the pixels of this level's objects. That gives a ring, or the cytoplasm."""
    method: Annotated[Literal["spots"] | None, ANY_CASE] = Field(None, examples=["spots"])
    """Give "spots" for small bright ones, such as foci or FISH."""
    threshold: Finite | None = Field(None, ge=3, examples=[8])
    """How many times the noise a spot must stand out by. By default, so far that 1 in 200 would be noise."""
    labels: str | None = Field(None, examples=["masks/"])
    """Your own label images: a folder in which they are named as truths are."""
    parent: _LevelName = Field(None, examples=["nuclei"])
    """The level that each object is placed in. That adds the column parent here, and a count to that level."""

    _one_or_many = field_validator("channels", mode="before")(as_list)

    @field_validator("labels", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return value.__fspath__() if hasattr(value, "__fspath__") else value

    @model_validator(mode="after")
    def _one_way_to_make_them(self) -> Self:
        given = {name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default}
        way = next((way for way in _SETTINGS_BY_WAY if way in given), None)
        if way is None:
            raise ValueError("say how these objects are found: give model, seeds, method, inside or labels")
        of_objects = () if self.kind is Kind.CLASSES else (*InstanceSettings.model_fields, "parent")
        if unused := sorted(given - {way, *of_objects, *_SETTINGS_BY_WAY[way]}):
            raise ValueError(f"{' and '.join(unused)} cannot go with this {way}. Leave one of them out")
        if self.seeds:
            self._check_growth(given)
        if self.method and (self.object_diameter or 0) > MOST_SPOT_DIAMETER:
            raise ValueError(f"spots are at most {MOST_SPOT_DIAMETER} pixels across. Use a model for larger objects")
        return self

    def _check_growth(self, given: set[str]) -> None:
        if not given & {"distance", "channels", "model"}:
            raise ValueError("say how the seeds grow: give distance, channels or model")
        if "stain" in given and (self.model or not self.channels):
            raise ValueError("stain is for seeds that grow over channels, with no model. Leave it out")
        if "object_diameter" in given and not self.model:
            raise ValueError("object_diameter is for a model. To limit the growth, give distance")
        if isinstance(self.distance, float) and not 1 <= self.distance <= MOST_DISTANCE:
            raise ValueError(f"distance must be from 1 to {MOST_DISTANCE} pixels, or have a unit")
        if isinstance(self.model, Model):
            predictor = self.model.predictor
            if not (isinstance(predictor, InstancePredictor) and isinstance(predictor.pixels, PixelNetworks)):
                raise ValueError(f"{self.model.name} cannot guide seeds. Learn a model of instances from whole cells")

    @property
    def kind(self) -> Kind:
        return Kind(self.model.task) if self.model else Kind.INSTANCES

    @property
    def others(self) -> dict[str, str]:
        """The levels whose labels it needs, by their role."""
        return {role: getattr(self, role) for role in ROLES if getattr(self, role)}

    @property
    def numbered_as(self) -> str | None:
        """The level whose numbers its objects keep."""
        return self.seeds or self.inside


# By the setting that says how a set is made: the others that it has a use for, beside its limits and its parent.
_SETTINGS_BY_WAY = {
    "seeds": ("model", "channels", "object_diameter", "distance", "stain", "outside"),
    "inside": ("outside",),
    "method": ("channels", "object_diameter", "threshold"),
    "labels": (),
    "model": ("channels", "object_diameter"),
}


def in_order_of_work(sets: Mapping[str, ObjectSettings]) -> list[str]:
    """Each set after those that it needs."""
    needs = {name: settings.others.values() for name, settings in sets.items()}
    try:
        return [name for name in TopologicalSorter(needs).static_order() if name in sets]
    except CycleError as error:
        raise ValueError(f"these need each other: {', '.join(error.args[1][1:])}. Break the circle") from None


def check_for_volumes(sets: Mapping[str, ObjectSettings]) -> None:
    for name, own in sets.items():
        if isinstance(own.distance, float) and own.distance > _MOST_DISTANCE_IN_VOLUMES:
            raise ValueError(
                f"objects.{name}.distance: in a volume, seeds grow by at most {_MOST_DISTANCE_IN_VOLUMES} pixels. "
                "Give less, or shrink the images"
            )
        if own.method and (own.object_diameter or 0) > _MOST_SPOT_DIAMETER_IN_VOLUMES:
            raise ValueError(
                f"objects.{name}.object_diameter: in a volume, spots are at most {_MOST_SPOT_DIAMETER_IN_VOLUMES} "
                "pixels across. Use a model for larger objects"
            )


def check_references(sets: Mapping[str, ObjectSettings], kinds: Mapping[str, Kind]) -> None:
    """`kinds` has every stored level."""
    for name, settings in sets.items():
        if name in LEVELS or tree_cut_by(name) or name.partition("_")[0] in _TAKEN_NAMES:
            raise ValueError(f"the name {name} is taken, by a built-in level or a column. Give the set another")
        for role, other in settings.others.items():
            if other not in kinds:
                raise ValueError(f"{name}.{role} is {other!r}, but there is no such level. {suggest(other, kinds)}")
            if role != "parent" and kinds[other] is not Kind.INSTANCES:
                raise ValueError(f"{name}.{role} must be a level of separate objects, and {other} is not")
    in_order_of_work(sets)
