"""Settings: their names, defaults, limits and meanings, declared once."""

import datetime
import json
import re
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from modeseek.config.levels import MODEL_LEVELS, TREE_LEAVES, Base, Kind, level_named
from modeseek.config.model import Model, ModelReference, reference_to
from modeseek.core.errors import SettingsError, suggest
from modeseek.core.names import NamePattern
from modeseek.core.predictors import InstancePredictor
from modeseek.core.text import decoded

MAX_LEVELS = 64
_DEFAULT_LEVELS = ("pre", "refined", "modes", "scale_0.1", "scale_0.2", "scale_0.3", "stable", "patches", "objects")
# How far object_diameter may magnify an image for a model, and shrink it. Time grows with the one, and halos with
# the other.
_MOST_MAGNIFIED, _MOST_SHRUNK = 8, 20
# These choose the images and name them, and change no result.
_CHOICES_OF_IMAGES = ("input.z", "input.t", "input.page", "input.pattern", "input.exclude")

_ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Finite = Annotated[float, Field(allow_inf_nan=False)]


def _ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("the low end must be under the high end")
    return pair


_Range = Annotated[tuple[_Finite, _Finite], AfterValidator(_ascending)]


def _as_model(value: Any) -> Model | ModelReference | None:
    if value is None or isinstance(value, Model | ModelReference):
        return value
    if not isinstance(value, str | PathLike):
        raise ValueError(f"{value!r} does not fit: give the path of a model file, a bundled name or a Model")
    return Model.load(value)


def _model_as_field(model: Model | ModelReference | None, info: SerializationInfo) -> Any:
    return str(reference_to(model)) if model and info.mode_is_json() else model


# Only the settings that are read from a store's header hold a mere reference.
_ModelSetting = Annotated[Model | ModelReference | None, PlainValidator(_as_model), PlainSerializer(_model_as_field)]


def _default_levels(settings: dict[str, Any]) -> list[str]:
    model = settings.get("model")
    return [model.task] if isinstance(model, Model) else list(_DEFAULT_LEVELS)


class Section(BaseModel):
    """A table of settings. The docstring under each field is its comment in `modeseek config`."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, ser_json_inf_nan="strings")


class InputSettings(Section):
    """How files become images."""

    pattern: str | None = Field(None, examples=["{plate}/{well}_s{site}_w{channel}.tif"])
    """The end of each file's path. Files that differ only in {channel} are one image; other fields are coordinates."""
    exclude: list[str] = Field([], examples=[["*_overview.tif", "old/*"]])
    """Leave out the files and folders whose paths end like one of these patterns."""
    axes: str | None = Field(None, min_length=2, examples=["zyx"])
    """The stored axes, where a file's or an array's own are wrong or missing: y, x, c (channel), z, t and p (page)."""
    channels: list[NonNegativeInt | str] | None = Field(None, min_length=1, examples=[[0, 2]])
    """Segment on these channels, in this order, by number from 0 or by name. [2, 1, 0] reads BGR as RGB."""
    z: list[NonNegativeInt] | None = Field(None, min_length=1, examples=[[0, 5]])
    """Take only these slices of a stack, counted from 0. All by default."""
    t: list[NonNegativeInt] | None = Field(None, min_length=1, examples=[[0]])
    """Take only these time points."""
    page: list[NonNegativeInt] | None = Field(None, min_length=1, examples=[[0]])
    """Take only these pages of a file that holds several images."""
    pyramid_level: NonNegativeInt = 0
    """Which resolution of a pyramid to segment; 0 is the finest."""
    alpha: bool = True
    """False makes a band that is tagged as alpha an ordinary channel, even where it behaves like alpha."""
    nodata: _Finite | None = Field(None, examples=[-9999])
    """A value that marks no-data, beside those that the file marks."""
    mask: str | None = Field(None, examples=["masks/{stem}.png"])
    """An image that is 0 where pixels are no-data. {stem}, {name}, {folder} and the fields of input.pattern
    stand for each input's."""
    mask_values: list[int] | None = Field(None, min_length=1, examples=[[3, 8, 9]])
    """The values of that mask that mark no-data, in place of 0, such as the classes of cloud."""

    @field_validator("axes")
    @classmethod
    def _known_axes(cls, axes: str | None) -> str | None:
        axes = axes and axes.lower()
        if axes and not ({"y", "x"} <= set(axes) <= set("yxcztp") and len(set(axes)) == len(axes)):
            raise ValueError(f"{axes!r} must hold y and x, and may hold c, z, t and p, each once")
        return axes

    @field_validator("pattern")
    @classmethod
    def _well_formed(cls, text: str | None) -> str | None:
        return text and NamePattern(text).text

    @field_validator("exclude", mode="before")
    @classmethod
    def _one_pattern_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("channels", "z", "t", "page", "mask_values", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [name.strip() for name in value.strip("[]").split(",")]
        return [value] if isinstance(value, int) else value

    @field_validator("mask_values")
    @classmethod
    def _with_a_mask(cls, values: list[int] | None, info: ValidationInfo) -> list[int] | None:
        if values and not info.data.get("mask"):
            raise ValueError("these are values of a mask, so set input.mask too")
        return values


class ValueSettings(Section):
    """How values are scaled to about 0..1, the unit of every range bandwidth and distance."""

    kind: Annotated[Literal["auto", "color", "measurement"], _ANY_CASE] = "auto"
    """Either "color" (sRGB, divided by its full scale), "measurement" (by percentiles) or "auto"."""
    range: Annotated[Literal["image", "collection"], _ANY_CASE] | _Range | list[_Range] = "image"
    """Either "image", "collection" (one range for all images), [low, high], or a pair for each of input.channels."""
    transform: Annotated[Literal["none", "log"], _ANY_CASE] = "none"
    """Either "none", or "log" to segment by ratios, as radar and high dynamic range need. Tables keep their units."""

    @model_validator(mode="after")
    def _suits_a_logarithm(self) -> Self:
        if self.transform == "log" and self.kind == "color":
            raise ValueError('with transform = "log", images are measurements. Leave kind out.')
        pairs = [self.range] if isinstance(self.range, tuple) else self.range
        if self.transform == "log" and not isinstance(pairs, str) and min(low for low, _ in pairs) <= 0:
            raise ValueError('with transform = "log", range must lie above 0. Give it in the units of the images.')
        return self


class FilterSettings(Section):
    """The mean-shift filter, which gives F(s) and M(s)."""

    spatial_bandwidth: float = Field(5.0, ge=0.5, le=64)
    """h_d, in pixels. Larger values smooth over larger details; time grows with its square."""
    range_bandwidth: float = Field(0.1, ge=0.001, le=10)
    """h_r, in scaled values. Larger values smooth over stronger edges."""
    color_space: Annotated[Literal["rgb", "lab", "luv"], _ANY_CASE] = "lab"
    """Where colour images are filtered: "rgb", "lab" for (L, 2a, 2b) / 100, or "luv" for (L, u, v) / 100."""
    stop_threshold: float = Field(0.01, gt=0, le=1)
    """A path ends after a step whose squared length, in bandwidths, is under this."""


class RefineSettings(Section):
    """The levels pre and refined."""

    link_distance: _Finite = Field(0.15, ge=0)
    """h_r2. Neighbours whose F differ by at most this are linked. Larger values give fewer regions."""
    merge_distance: _Finite = Field(0.15, ge=0)
    """T_r. Regions with no edge between them merge if their modes differ by less than this."""
    edge_window: int = Field(3, ge=1, le=15)
    """W, the odd side of the window in which pixels with M = 0 are counted."""
    edge_count: int = Field(8, ge=0)
    """n0. A boundary pixel is on an edge if its window has this many. Larger values merge more."""
    min_size: int = Field(0, ge=0)
    """Regions of fewer pixels join their most similar neighbour in refined. 0 is off."""

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self.edge_window % 2 == 0:
            raise ValueError(f"edge_window must be odd, not {self.edge_window}")
        if self.edge_count > self.edge_window**2:
            raise ValueError(f"edge_count must be at most {self.edge_window**2}, the pixels in edge_window")
        return self


class ScaleTreeSettings(Section):
    """The scale tree and its levels, and the levels fixed and grouped."""

    smoothing: float = Field(0.0, ge=0, le=16)
    """sigma0, in pixels: a Gaussian smoothing of the image first. 0 is off."""
    spatial_unit: Annotated[Literal["height"], _ANY_CASE] | Annotated[float, Field(ge=1)] = "height"
    """r0: "height", a number of pixels, or inf to cluster by colour alone."""
    color_unit: float = Field(100.0, ge=1, le=10_000)
    """beta0, in L*u*v* units or hundredths of a measurement's range. Larger values weigh colour less."""
    first_scale: float = Field(0.05, ge=0.01, le=10)
    """The h of the leaves. Smaller values give more leaves and take longer."""
    last_scale: float = Field(0.6, ge=0.01, le=10)
    """The tree ends at one mode, or at the last h that is not above this."""
    scale_step: float = Field(1.1, ge=1.01, le=4)
    """The factor from one h to the next."""
    merge_distance: float = Field(0.1, gt=0, le=1)
    """Modes closer than this share of h are one mode."""
    precision: Annotated[Literal["fast", "balanced", "fine", "literal"], _ANY_CASE] = "balanced"
    """How finely points are binned: "fast", "balanced", "fine", or "literal" (not at all; small images)."""
    lifetime: Annotated[Literal["linear", "log"], _ANY_CASE] = "linear"
    """What the simplifications compare: "linear" is death - birth, "log" is log(death / birth)."""
    fixed_scale: float = Field(0.1, ge=0.01, le=10)
    """The h of the levels fixed and grouped."""

    @model_validator(mode="after")
    def _scales_ascend(self) -> Self:
        if self.last_scale < self.first_scale:
            raise ValueError("last_scale must not be under first_scale")
        return self


class MergeTreeSettings(Section):
    """The merge tree, and its levels patches and objects."""

    link_distance: _Finite = Field(0.04, ge=0)
    """Patches are a pre-segmentation at this distance. Larger values give fewer."""
    min_size: int = Field(9, ge=0)
    """Patches of fewer pixels join their most similar neighbour."""
    height: float = Field(0.5, ge=0, le=1)
    """Where objects cuts the tree. Larger values give fewer, larger objects."""


class InstanceSettings(Section):
    """Which of a model's objects the level instances keeps."""

    min_area: int = Field(0, ge=0)
    """Drop objects of fewer pixels."""
    max_area: int | None = Field(None, ge=1, examples=[5000])
    """Drop objects of more pixels."""
    keep_at_edge: bool = True
    """False drops the objects that the image's edge cuts."""

    @model_validator(mode="after")
    def _areas_ascend(self) -> Self:
        if self.max_area is not None and self.max_area < self.min_area:
            raise ValueError("max_area must not be under min_area")
        return self


class OutputSettings(Section):
    """What a store keeps beside the labels and the metrics, and in what form."""

    filtered: bool = True
    """F(s), the filtered image."""
    convergence: bool = True
    """M(s), the convergence map."""
    regions: bool = True
    """The region table."""
    trees: bool = True
    """The region trees."""
    packed: bool = False
    """Keep each untiled image as one zip file, in place of a folder of some 50 files. For many small images."""


class ClusterSettings(Section):
    """Where the work runs. None of this changes a result, or is kept in the store."""

    kind: Annotated[Literal["local", "slurm", "pbs", "sge"], _ANY_CASE] = "local"
    """Either "local" for this machine's cores, or the batch system to submit to: "slurm", "pbs" or "sge"."""
    workers: int | None = Field(None, ge=1, le=10_000, examples=[8])
    """The most worker processes. By default, what the cores and memory allow, or 32 in a batch system."""
    scheduler: str | None = Field(None, examples=["tcp://head-node:8786"])
    """The address or scheduler file of a running Dask cluster, to use in place of a new one."""
    dashboard: bool = False
    """Serve Dask's dashboard, which needs the dashboard extra. It has no password, so every user of this machine can
    then read the run's task names, errors and logs."""
    tls_ca_file: str | None = Field(None, examples=["ca.pem"])
    """For a tls:// scheduler or a batch system: the certificate authority. By default it is from Dask's own
    configuration. Without one there, a cluster that modeseek starts makes credentials for the run."""
    tls_cert: str | None = Field(None, examples=["client.pem"])
    """Our certificate. In a batch system, the scheduler and the workers use it too."""
    tls_key: str | None = Field(None, examples=["client.key"])
    """Its private key, if that is not in the same file."""
    credentials_folder: str | None = Field(None, examples=["/scratch/me"])
    """Where a batch run keeps the credentials that it makes. The compute nodes must see it. By default, your home."""
    queue: str | None = Field(None, examples=["compute"])
    """The batch queue or partition."""
    account: str | None = Field(None, examples=["my-project"])
    """The account or project that jobs are charged to."""
    cores: int = Field(4, ge=1, le=1024)
    """Cores in each job. It runs one worker on each."""
    memory: str = Field("16GB", pattern=r"^\d+(\.\d+)? ?[KMGTkmgt]i?[Bb]?$")
    """Memory of each job. Its workers have equal shares."""
    check_memory: bool = True
    """False starts a run even if a step is estimated to need more memory than a worker has, or more room than
    the store's disk."""
    walltime: str = Field("02:00:00", pattern=r"^(\d+-)?\d+:\d\d:\d\d$")
    """Length of each job, as [days-]hours:minutes:seconds. Workers retire before it, and others follow."""
    interface: str | None = Field(None, examples=["ib0"])
    """The network interface between the scheduler and the workers."""
    directives: list[str] = []
    """More options for the batch system, such as "--constraint=avx512"."""
    prologue: list[str] = []
    """Shell lines that each job runs first, such as "module load python"."""

    @property
    def memory_bytes(self) -> int:
        from dask.utils import parse_bytes  # here, so that reading settings does not load Dask

        return parse_bytes(self.memory)

    @property
    def walltime_seconds(self) -> int:
        days, _, clock = self.walltime.rpartition("-")
        hours, minutes, seconds = map(int, clock.split(":"))
        length = datetime.timedelta(days=int(days or 0), hours=hours, minutes=minutes, seconds=seconds)
        return int(length.total_seconds())

    @field_validator("walltime", "account", "queue", mode="before")
    @classmethod
    def _unquoted(cls, value: Any) -> Any:
        return str(value) if isinstance(value, datetime.time | int) else value

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.scheduler and (self.workers or self.kind != "local"):
            raise ValueError("a running scheduler has its own workers: give scheduler, or workers and kind")
        return self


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
    model: _ModelSetting = Field(None, examples=["nuclei-fluorescent"])
    """A file that `modeseek learn` wrote, "nuclei-fluorescent" or "nuclei-stained". It adds the level instances
    or classes. Leave levels out, and that is the only one."""
    object_diameter: _Finite | None = Field(None, gt=0, examples=[60])
    """The usual diameter of the objects in pixels. By default the model finds it, or takes that of its examples."""
    levels: list[str] = Field(default_factory=_default_levels, min_length=1, max_length=MAX_LEVELS)
    """The planes of the label stack; only the work that they need is done. Also on offer:
    any cut (merge_<h>, merge_n<count>, scale_<h>, scale_n<count>), top_level, longest_lifetime, fixed and grouped."""
    tile_size: int = Field(4096, ge=8, le=16_384)
    """An image with a longer side is cut into tiles, which workers share. That changes no result."""
    input: InputSettings = InputSettings()
    values: ValueSettings = Field(ValueSettings(), validate_default=True)
    filter: FilterSettings = Field(FilterSettings(), validate_default=True)
    refine: RefineSettings = RefineSettings()
    scale_tree: ScaleTreeSettings = ScaleTreeSettings()
    merge_tree: MergeTreeSettings = Field(MergeTreeSettings(), validate_default=True)
    instances: InstanceSettings = InstanceSettings()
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
        levels = list(dict.fromkeys(name.strip().lower() for name in names))
        for level in levels:
            level_named(level)
        if "model" not in info.data or isinstance(info.data["model"], ModelReference):
            return levels  # the model has an error of its own, or the store that names it has checked this
        model = info.data["model"]
        for level in set(levels).intersection(MODEL_LEVELS):
            if model is None:
                raise ValueError(f"the level {level} needs a model. Set model, or give --model.")
            if model.task != level:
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
        """The levels of a result, in order: `levels`, then the leaves of each tree that they need.

        Examples
        --------
        >>> import modeseek
        >>> modeseek.Config(levels=["objects"]).stored_levels
        ['objects', 'patches']
        """
        leaves = [name for name in TREE_LEAVES.values() if name in self.bases]
        return list(dict.fromkeys(self.levels + leaves))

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
        return level_named(level).kind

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
        if "levels" not in self.model_fields_set:
            del settings["levels"]  # the default depends on the model
        if isinstance(self.model, Model) and "model" in (name.strip().lower() for name in changes):
            _take_out_settings_of(self.model, settings)
        for name, value in changes.items():
            section, _, key = name.strip().lower().partition(".")
            if key and isinstance(settings.get(section), dict):
                settings[section][key] = value
            else:
                settings[name.strip().lower()] = value
        return type(self)(**settings)


def given_settings(config: Config) -> dict[str, Any]:
    """The `result_settings` as they were given, also those that no level uses."""
    settings = flatten(json.loads(config.model_dump_json(exclude={"cluster", "tile_size"})))
    settings["model"] = config.model.digest if config.model else None  # its name changes no result
    return {name: value for name, value in settings.items() if name not in _CHOICES_OF_IMAGES}


@lru_cache
def _bases_of(levels: tuple[str, ...]) -> tuple[Base, ...]:
    """The stages ask for these dozens of times an image."""
    used = {level_named(name).base for name in levels}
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
    return type(section)(**settings)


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
    names = setting_names()
    reasons: dict[str, list[str]] = {}
    for problem in error.errors():
        if problem["type"] == "default_factory_not_called":  # it only follows from another error
            continue
        place = [str(part) for part in problem["loc"]]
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
