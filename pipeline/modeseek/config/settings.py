"""`Config`, which holds all settings, and checks that they suit each other."""

import json
import re
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from modeseek.config.formulas import AUTO, Formula, parse
from modeseek.config.levels import TREE_LEAVES, Base, Kind, level_named
from modeseek.config.model import Model, ModelReference
from modeseek.config.objects import Name, ObjectSettings, check_for_volumes, check_references, in_order_of_work
from modeseek.config.sections import (
    ClusterSettings,
    FilterSettings,
    Finite,
    InputSettings,
    InstanceSettings,
    MergeTreeSettings,
    ModelSetting,
    OutputSettings,
    RefineSettings,
    ScaleTreeSettings,
    Section,
    ValueSettings,
)
from modeseek.core.description import OF_CHANNELS, SHAPE_DETAILS
from modeseek.core.errors import SettingsError, suggest
from modeseek.core.metrics import is_column
from modeseek.core.predictors import InstancePredictor, PixelNetworks
from modeseek.core.text import decoded

MAX_LEVELS = 64
_DEFAULT_LEVELS = ("pre", "refined", "modes", "scale_0.1", "scale_0.2", "scale_0.3", "stable", "patches", "objects")
# The merge tree's cues, and so the models of classes, are those of a plane.
_BASES_OF_PLANES = (Base.PATCHES, Base.EVEN, Base.CLASSES)
# The filter's window in a volume then has about as many voxels as it has pixels in a plane.
_BANDWIDTH_OF_VOLUMES = 2.0
# How far object_diameter may magnify an image for a model, and shrink it. Time grows with the one, and halos with
# the other.
_MOST_MAGNIFIED, _MOST_SHRUNK = 8, 20
# These choose the images and name them, and change no result.
_CHOICES_OF_IMAGES = ("input.z", "input.t", "input.page", "input.pattern", "input.exclude")
_COLUMN_OF_SETS = re.compile(
    "|".join([*SHAPE_DETAILS, "significance", "score", "class", "group", r"\w+_grade"])
    + rf"|({'|'.join(OF_CHANNELS)}|mean|std|min|max|sum|count|n)_\w+"
)


def _default_levels(settings: dict[str, Any]) -> list[str]:
    model = settings.get("model")
    if isinstance(model, Model):
        return [model.task]
    if settings.get("objects"):
        return []
    has_volumes = "input" in settings and settings["input"].volumes
    return [level for level in _DEFAULT_LEVELS if not (has_volumes and level_named(level).base in _BASES_OF_PLANES)]


class Config(Section):
    """All settings, checked and frozen. `modeseek config` prints each with its meaning and its default.

    Parameters
    ----------
    **settings
        Any of the attributes. Give a section as a dict of the settings to change.

    Attributes
    ----------
    model : Model or None
        What finds the level `instances` or `classes`. Give a `Model`, the path of one, or a bundled name.
    object_diameter : float or None
        The usual diameter of the objects in pixels. By default the model finds it, or takes that of its examples.
    objects : dict
        Named sets of objects, such as nuclei, cells and spots. Each is a level with its own labels and table.
    measures, gates : dict
        Formulas by name, which add columns to the tables when they are read.
    levels : list of str
        The label images to make. Only the work that they need is done. A model adds its own level, and makes
        that the only one unless `levels` is given.
    tile_size : int
        A run cuts an image with a longer side into tiles. That changes no result.
    input, values
        How files become images, and how their values are scaled.
    filter, refine, scale_tree, merge_tree, instances
        The methods.
    output
        What a store keeps beside the labels and the metrics.
    cluster
        Where the work runs.

    Raises
    ------
    SettingsError
        If a name is unknown or a value does not fit.

    Examples
    --------
    >>> import modeseek
    >>> config = modeseek.Config(levels=["refined"], filter={"range_bandwidth": 0.2})
    >>> config.filter.range_bandwidth, config.filter.spatial_bandwidth
    (0.2, 5.0)
    """

    # The model comes first, since the checks and the defaults of later settings read it.
    model: ModelSetting = Field(None, examples=["nuclei-fluorescent"])
    """A file that `modeseek learn` wrote, "nuclei-fluorescent" or "nuclei-stained". It adds the level instances
    or classes. Leave levels out, and that is the only one."""
    object_diameter: Finite | None = Field(None, gt=0, examples=[60])
    """The usual diameter of the objects in pixels. By default the model finds it, or takes that of its examples."""
    objects: dict[Name, ObjectSettings] = Field({}, max_length=MAX_LEVELS)
    """Named sets of objects, each a table such as [objects.nuclei]. Leave levels out, and they are the only ones."""
    input: InputSettings = InputSettings()
    levels: list[str] = Field(default_factory=_default_levels, max_length=MAX_LEVELS)
    """The planes of the label stack; only the work that they need is done. Also on offer:
    any cut (merge_<h>, merge_n<count>, scale_<h>, scale_n<count>), superpixels (merge_n<count>_even), top_level,
    longest_lifetime, fixed and grouped."""
    tile_size: int = Field(4096, ge=8, le=16_384)
    """An image with a longer side is cut into tiles, which workers share. That changes no result."""
    values: ValueSettings = Field(ValueSettings(), validate_default=True)
    filter: FilterSettings = Field(FilterSettings(), validate_default=True)
    refine: RefineSettings = RefineSettings()
    scale_tree: ScaleTreeSettings = ScaleTreeSettings()
    merge_tree: MergeTreeSettings = Field(MergeTreeSettings(), validate_default=True)
    instances: InstanceSettings = InstanceSettings()
    measures: dict[Name, str] = Field({}, examples=[{"ratio": "nuclei.mean_GFP / cytoplasm.mean_GFP"}])
    """More columns, each a formula of others. They are computed on reading, so they can change without a new run."""
    gates: dict[Name, str] = Field({}, examples=[{"positive": "nuclei.mean_dab > 0.2"}])
    """Tests that each object passes or fails, also computed on reading. A threshold may be auto, or three grades."""
    output: OutputSettings = OutputSettings()
    cluster: ClusterSettings = ClusterSettings()

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise SettingsError(_explain(error)) from None

    @field_validator("levels", mode="before")
    @classmethod
    def _split_levels(cls, value: Any) -> Any:
        return re.findall(r"[^\s,\[\]'\"]+", value) if isinstance(value, str) else value

    @field_validator("levels")
    @classmethod
    def _known_levels(cls, names: list[str], info: ValidationInfo) -> list[str]:
        sets = info.data.get("objects", {})
        levels = [level for level in dict.fromkeys(name.strip().lower() for name in names) if level not in sets]
        if not (levels or sets) and "objects" in info.data:
            raise ValueError("give at least one level, or leave this out")
        for level in levels:
            level_named(level)
        if "model" not in info.data or isinstance(info.data["model"], ModelReference):
            return levels  # the model has an error of its own, or the store that names it has checked this
        model = info.data["model"]
        for level in (level for level in levels if level_named(level).kind is not Kind.PARTITION):
            if model is None:
                raise ValueError(f"the level {level} needs a model. Set model, or give --model.")
            if level_named(level).kind is not Kind(model.task):
                raise ValueError(f"{model.name} finds {model.task}, not {level}. Leave {level} out, or change model.")
        return [*levels, model.task] if model and model.task not in levels else levels

    @field_validator("object_diameter")
    @classmethod
    def _suits_the_model(cls, diameter: float | None, info: ValidationInfo) -> float | None:
        if diameter is None or "model" not in info.data or isinstance(info.data["model"], ModelReference):
            return diameter
        model = info.data["model"]
        if model is None or not isinstance(model.predictor, InstancePredictor):
            raise ValueError("only a model of instances has a use for this. Set model to one, or leave this out.")
        least = min(model.predictor.seen_diameter / _MOST_MAGNIFIED, model.predictor.diameter)
        most = max(model.predictor.seen_diameter * _MOST_SHRUNK, model.predictor.diameter)
        if not least <= diameter <= most:
            raise ValueError(
                f"{model.name} can find objects of {least:.1f} to {most:.0f} pixels across, not {diameter:g}. "
                "Give the diameter in pixels. For larger objects, choose a coarser input.pyramid_level."
            )
        return diameter

    @field_validator("values", "filter", "merge_tree")
    @classmethod
    def _as_the_model_needs(cls, section: Section, info: ValidationInfo) -> Section:
        model = info.data.get("model")
        return _with_settings_of(model, str(info.field_name), section) if isinstance(model, Model) else section

    @field_validator("filter")
    @classmethod
    def _narrower_in_volumes(cls, section: FilterSettings, info: ValidationInfo) -> FilterSettings:
        given = section.model_fields_set
        if "input" not in info.data or not info.data["input"].volumes or "spatial_bandwidth" in given:
            return section
        # It stays a default, which `updated` chooses anew.
        settings: dict[str, Any] = dict(section) | {"spatial_bandwidth": _BANDWIDTH_OF_VOLUMES}
        return FilterSettings.model_construct(given, **settings)

    @model_validator(mode="after")
    def _levels_suit_each_other(self) -> Self:
        try:
            check_references(self.objects, {level: self.kind_of(level) for level in self.stored_levels})
        except ValueError as error:
            raise ValueError(f"objects: {error}") from None
        for name in self.objects:
            try:
                self.settings_of(name)
            except SettingsError as error:
                raise ValueError(f"objects.{name}: {error}") from None
        if self.input.volumes:
            self._require_levels_of_volumes()
            check_for_volumes(self.objects)
        if self._formulas_by_family() and not self.output.regions:
            raise ValueError("gates and measures need the region table. Leave output.regions on.")
        return self

    def _require_levels_of_volumes(self) -> None:
        for name in self.stored_levels:
            if self.kind_of(name) is Kind.CLASSES or (
                name in self.levels and level_named(name).base in _BASES_OF_PLANES
            ):
                raise ValueError(
                    f"input.volumes: the level {name} is made only on planes. For a volume, take refined, stable, "
                    "a cut such as scale_0.1, or a model of instances."
                )
        for model in self.models.values():
            predictor = model.predictor if isinstance(model, Model) else None
            if isinstance(predictor, InstancePredictor) and not isinstance(predictor.pixels, PixelNetworks):
                raise ValueError(f"input.volumes: {model.name} is of an early format. Learn it again for volumes.")

    @property
    def bases(self) -> list[Base]:
        """The label images that the levels are made from."""
        return list(_bases_of(tuple(self.levels)))

    @property
    def needed_bases(self) -> list[Base]:
        """The `bases`, and those that are made only on the way to them."""
        needed = {*self.bases, Base.PATCHES} if Base.CLASSES in self.bases else set(self.bases)
        return [base for base in Base if base in needed]

    @property
    def has_filtered(self) -> bool:
        """Whether a result has F(s) and M(s). What only a model of classes needs is not part of it."""
        return Base.PRE in self.bases or Base.PATCHES in self.bases

    @property
    def stored_levels(self) -> list[str]:
        """The levels of a result, in order: `levels`, the leaves of each tree that they need, and the `objects`.

        Examples
        --------
        >>> import modeseek
        >>> modeseek.Config(levels=["objects"]).stored_levels
        ['objects', 'patches']
        """
        leaves = [name for name in TREE_LEAVES.values() if name in self.bases]
        return list(dict.fromkeys([*self.levels, *leaves, *self.objects]))

    def kind_of(self, level: str) -> Kind:
        """Tell what the labels of a level mean.

        Parameters
        ----------
        level
            One of `stored_levels`, or a cut of a tree.

        Returns
        -------
        str
            "partition" for regions that cover the image, "instances" for objects on a background, or "classes".

        Examples
        --------
        >>> import modeseek
        >>> modeseek.Config().kind_of("merge_n50") == "partition"
        True
        """
        return self.objects[level].kind if level in self.objects else level_named(level).kind

    def settings_of(self, part: str) -> "Config":
        """Give the settings that one part of a result is made with.

        Parameters
        ----------
        part
            One of `objects`, or "" for all other levels, which share their channels and their label stack.

        Returns
        -------
        Config
            Settings with no `objects`. Those of a set have its model and its channels, and a level of its kind.

        Examples
        --------
        >>> import modeseek
        >>> config = modeseek.Config(objects={"foci": {"method": "spots", "channels": [1]}})
        >>> config.settings_of("foci").input.channels
        [1]
        """
        if not part:
            return self.model_copy(update={"objects": {}}) if self.objects else self
        own = self.objects[part]
        of_model = Config(
            model=own.model,
            object_diameter=own.model and own.object_diameter,
            instances=own.model_dump(include=set(InstanceSettings.model_fields)),
        )
        shared = {name: getattr(self, name) for name in ("tile_size", "output", "cluster")}
        channels = own.channels or self.input.channels
        changes = {"levels": [own.kind.value], "input": self.input.model_copy(update={"channels": channels})}
        settings: dict[str, Any] = dict(of_model) | shared | changes
        return SetConfig.model_construct(**settings, name=part, own=own)

    @property
    def models(self) -> dict[str, Model | ModelReference]:
        """Each model, by the part that it makes."""
        models = {"": self.model} | {name: own.model for name, own in self.objects.items()}
        return {part: model for part, model in models.items() if model}

    @property
    def parts(self) -> list[str]:
        """What `settings_of` takes, each after those whose labels it needs."""
        return ["", *in_order_of_work(self.objects)]

    def family_of(self, level: str) -> list[str]:
        """List the levels in which a number means the same object, such as nuclei and the cells that grow from them.

        Parameters
        ----------
        level
            Any level.

        Returns
        -------
        list of str
            First the level that gives the numbers.

        Examples
        --------
        >>> import modeseek
        >>> sets = {"nuclei": {"model": "nuclei-fluorescent"}, "cells": {"seeds": "nuclei", "distance": 6}}
        >>> modeseek.Config(objects=sets).family_of("cells")
        ['nuclei', 'cells']
        """

        def first_of(name: str) -> str:
            earlier = self.objects[name].numbered_as if name in self.objects else None
            return first_of(earlier) if earlier else name

        first = first_of(level)
        return [first, *(name for name in self.objects if name != first and first_of(name) == first)]

    def _formulas_by_family(self) -> dict[str, dict[str, Formula]]:
        """The measures and then the gates, by the first level of their objects' family."""
        by_family: dict[str, dict[str, Formula]] = {}
        family_of_name: dict[str, str] = {}
        for table in ("measures", "gates"):
            for name, text in getattr(self, table).items():
                try:
                    formula = parse(text)
                    family_of_name[name] = self._family_for(name, formula, table == "gates", family_of_name)
                except ValueError as error:
                    raise ValueError(f"{table}.{name}: {error}") from None
                by_family.setdefault(family_of_name[name], {})[name] = formula
        return by_family

    def _family_for(self, name: str, formula: Formula, is_gate: bool, earlier: Mapping[str, str]) -> str:
        is_ours = is_column(name, volumes=self.input.volumes) or _COLUMN_OF_SETS.fullmatch(name)
        if name in earlier or name == AUTO or is_ours:
            raise ValueError("that name is taken. Choose another")
        if is_gate and not formula.is_test:
            raise ValueError('a gate compares, as in "nuclei.mean_dab > 0.2". A number belongs under [measures]')
        if formula.automatic and not is_gate:
            raise ValueError("only a gate can have auto. Move it under [gates]")
        models = self.models.values()
        if all(isinstance(model, Model) for model in models):  # a mere reference does not know its classes
            classes = [name for model in models if isinstance(model, Model) for name in model.class_names.values()]
            for unknown in sorted(set(formula.class_names) - set(classes)):
                raise ValueError(f"no model has the class {unknown!r}. {suggest(unknown, classes)}")
        families = set()
        for level, column in formula.columns:
            if level is None and column not in earlier:
                raise ValueError(f"{column} is no earlier measure or gate. Put a level before a column: nuclei.area")
            if level is not None and level not in self.stored_levels:
                raise ValueError(f"there is no level {level!r}. {suggest(level, self.stored_levels)}")
            families.add(self.family_of(level)[0] if level else earlier[column])
        if len(families) > 1:
            raise ValueError(
                f"{' and '.join(sorted(families))} are different objects. To count one in the other, give it a parent"
            )
        return families.pop()

    def result_settings(self) -> dict[str, Any]:
        """List the settings that change what is stored for an image. Runs into one store must agree on them.

        Returns
        -------
        dict
            Plain values by dotted name. A setting that none of the levels uses has its default here.

        Examples
        --------
        >>> import modeseek
        >>> settings = modeseek.Config().result_settings()
        >>> settings["merge_tree.height"], "cluster.workers" in settings
        (0.5, False)
        """
        defaults = given_settings(Config())
        return {name: value if self._uses(name) else defaults[name] for name, value in given_settings(self).items()}

    def _uses(self, name: str) -> bool:
        """Tell whether a setting has any effect on what these levels store, or on what is read from that."""
        bases = self.needed_bases
        clusters = Base.MODES in bases or Base.FIXED in bases
        is_used = {
            "filter": Base.PRE in bases or Base.PATCHES in bases,
            "refine": Base.PRE in bases,
            "refine.merge_distance": "refined" in self.levels,
            "refine.min_size": "refined" in self.levels,
            "scale_tree": clusters,
            "scale_tree.first_scale": Base.MODES in bases,
            "scale_tree.last_scale": Base.MODES in bases,
            "scale_tree.scale_step": Base.MODES in bases,
            "scale_tree.lifetime": Base.MODES in bases or Base.PATCHES in self.bases,  # either tree can be simplified
            "scale_tree.fixed_scale": Base.FIXED in bases,
            "merge_tree": Base.PATCHES in bases,
            "merge_tree.height": "objects" in self.levels,
            "instances": Base.INSTANCES in bases,
            "output.filtered": self.has_filtered,
            "output.convergence": self.has_filtered,
            "output.trees": any(leaves in self.bases for leaves in TREE_LEAVES.values()),
        }
        return is_used.get(name, is_used.get(name.partition(".")[0], True))

    @classmethod
    def from_file(cls, path: str | PathLike[str], **settings: Any) -> Self:
        """Read settings from a TOML file.

        Parameters
        ----------
        path
            The file. What it leaves out keeps its default.
        **settings
            Attributes that take the place of the file's, such as the `model` that its other settings need.

        Returns
        -------
        Config
            The settings.

        Raises
        ------
        SettingsError
            If the file cannot be read, is not TOML, or holds a wrong setting.

        Examples
        --------
        >>> import modeseek
        >>> import pathlib
        >>> _ = pathlib.Path("settings.toml").write_text("refine.min_size = 30")
        >>> modeseek.Config.from_file("settings.toml").refine.min_size
        30
        """
        try:
            return cls(**_lower_keys(tomllib.loads(decoded(Path(path).read_bytes()))) | settings)
        except OSError as error:
            raise SettingsError(f"{path}: {error.strerror}. `modeseek config` prints a file to start from.") from None
        except tomllib.TOMLDecodeError as error:
            raise SettingsError(
                f"{path}: this is not valid TOML: {error}. Write `name = value`, with decimal points, "
                "text in double quotes and Windows paths in single quotes."
            ) from None
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from None

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """Make a copy with some settings replaced.

        Parameters
        ----------
        changes
            New values by dotted name.

        Returns
        -------
        Config
            The copy.

        Raises
        ------
        SettingsError
            If a name is unknown or a value does not fit.

        Examples
        --------
        >>> import modeseek
        >>> modeseek.Config().updated({"filter.range_bandwidth": 0.2}).filter.range_bandwidth
        0.2
        """
        settings = self.model_dump()
        for part, model in self.models.items():  # the dump has made a reference a dict
            (settings["objects"][part] if part else settings)["model"] = model
        if "levels" not in self.model_fields_set:
            del settings["levels"]  # the default depends on the model, and on input.volumes
        if "spatial_bandwidth" not in self.filter.model_fields_set:
            del settings["filter"]["spatial_bandwidth"]  # so does this one
        if isinstance(self.model, Model) and "model" in (name.strip().lower() for name in changes):
            _take_out_settings_of(self.model, settings)
        for name, value in changes.items():
            section, _, key = name.strip().lower().partition(".")
            if section == "objects" and "." in key:
                of_set, _, key = key.partition(".")
                settings[section].setdefault(of_set, {})[key] = value
            elif key and isinstance(settings.get(section), dict):
                settings[section][key] = value
            else:
                settings[name.strip().lower()] = value
        return type(self)(**settings)


class SetConfig(Config):
    """The settings with which the engine makes one named set of objects."""

    name: str
    own: ObjectSettings


def levels_of_kind(config: Config, kind: Kind) -> list[str]:
    """Those of the `stored_levels` whose labels mean this."""
    return [level for level in config.stored_levels if config.kind_of(level) is kind]


def formulas_of(config: Config, level: str) -> dict[str, Formula]:
    """The measures and then the gates that a level's table has."""
    return config._formulas_by_family().get(config.family_of(level)[0], {})


def set_settings(own: ObjectSettings) -> dict[str, Any]:
    """The settings of a set that change its results, without those at their defaults."""
    settings = json.loads(own.model_dump_json(exclude_defaults=True))
    if own.labels:
        settings["labels"] = True  # the files' content counts, and not their place
    return settings | {"model": own.model.digest} if own.model else settings


def given_settings(config: Config) -> dict[str, Any]:
    """The `result_settings` as they were given, also those that no level uses."""
    settings = flatten(
        json.loads(config.model_dump_json(exclude={"cluster", "tile_size", "objects", "measures", "gates"}))
    )
    settings["model"] = config.model.digest if config.model else None  # its name changes no result
    return {name: value for name, value in settings.items() if name not in _CHOICES_OF_IMAGES}


@lru_cache
def _bases_of(levels: tuple[str, ...]) -> tuple[Base, ...]:
    """The stages ask for these dozens of times an image."""
    used = {level_named(name).base for name in levels}
    used |= {Base.PATCHES} if Base.EVEN in used else set()  # superpixels come from the merge tree
    return tuple(base for base in Base if base in used)


def _with_settings_of(model: Model, section_name: str, section: Section) -> Section:
    """Put a model's settings in the place of the defaults. Its features would mean something else with others."""
    settings = section.model_dump()
    defaults = type(section)().model_dump()
    for name, needed in model.settings.items():
        key = name.removeprefix(f"{section_name}.")
        if key not in settings:
            continue
        if name == "values.range":
            # Numbers of the user's stand, for images in other units than the examples'.
            settings[key] = needed if isinstance(settings[key], str) else settings[key]
        elif settings[key] in (defaults[key], needed):
            settings[key] = needed
        else:
            raise ValueError(
                f"{model.name} was learned with {name} = {needed!r}, not {settings[key]!r}. "
                "Leave that setting out, or learn the model again with it."
            )
    chosen = {
        key: value for key, value in settings.items() if key in section.model_fields_set or value != defaults[key]
    }
    return type(section)(**chosen)


def _take_out_settings_of(model: Model, settings: dict[str, Any]) -> None:
    """Remove from nested settings what a model has added, so that none of it holds for the next model."""
    for name, value in model.settings.items():
        section, _, key = name.partition(".")
        if settings.get(section, {}).get(key) == value:
            del settings[section][key]
    if own_levels := [level for level in settings.pop("levels", []) if level != model.task]:
        settings["levels"] = own_levels


def every_plane(settings: InputSettings) -> InputSettings:
    """The settings without their choice of planes."""
    return settings.model_copy(update=dict.fromkeys(["z", "t", "page"]))


def setting_names() -> list[str]:
    """Every setting's dotted name."""
    return list(flatten(Config().model_dump()))


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings, by dotted name."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
    return flat


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {key.lower(): _lower_keys(v) if isinstance(v, dict) else v for key, v in table.items()}
    if len(lowered) < len(table):
        raise SettingsError("a name is given twice, in different letter case. Remove one.")
    return lowered


def _explain(error: ValidationError) -> str:
    reasons: dict[str, list[str]] = {}
    for problem in error.errors():
        names = setting_names()
        if problem["type"] == "default_factory_not_called":  # it only follows from another error
            continue
        place = [str(part) for part in problem["loc"]]
        if not place:  # a check of all settings names its own
            return str(problem["ctx"]["error"])
        if place[0] == "objects":
            names = [f"{'.'.join(place[:2])}.{key}" for key in ObjectSettings.model_fields]
            place = [".".join(place[:2]), *(key for key in place[2:3] if key != "[key]")]
        name = place[0] if place[0] in names else ".".join(place[:2])
        if problem["type"] == "extra_forbidden":
            same_key = [known for known in names if known.rpartition(".")[2] == name.rpartition(".")[2]]
            longer = [known for known in names if known.startswith(name)]
            hint = suggest(name, same_key + longer or [*names, *Config.model_fields])
            reason = f"there is no such setting. {hint}"
        elif problem["type"] == "value_error":
            reason = str(problem["ctx"]["error"])
        else:
            reason = f"{problem['input']!r} does not fit: {problem['msg'].replace('Input', 'it', 1)}"
        reasons.setdefault(name, []).append(reason)
    return "\n".join(f"{name}: {'; or '.join(dict.fromkeys(texts))}" for name, texts in reasons.items())


ConfigLike = Config | Mapping[str, Any] | str | PathLike[str] | None


def as_config(config: ConfigLike) -> Config:
    """Settings from a Config, a dict or a TOML file; None gives the defaults."""
    if isinstance(config, Config):
        return config
    return Config.from_file(config) if isinstance(config, str | PathLike) else Config(**config or {})
