"""The tables of settings: their names, defaults, limits and meanings, declared once."""

import datetime
from os import PathLike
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
    ValidationInfo,
    field_validator,
    model_validator,
)

from modeseek.config.model import Model, ModelReference, reference_to
from modeseek.core.names import NamePattern
from modeseek.core.units import UNITS, symbol_of

ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Finite = Annotated[float, Field(allow_inf_nan=False)]


def _ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("the low end must be under the high end")
    return pair


_Range = Annotated[tuple[Finite, Finite], AfterValidator(_ascending)]


def as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.strip("[]").split(",")]
    return [value] if isinstance(value, int) else value


def _as_model(value: Any) -> Model | ModelReference | None:
    if value is None or isinstance(value, Model | ModelReference):
        return value
    if not isinstance(value, str | PathLike):
        raise ValueError(f"{value!r} does not fit: give the path of a model file, a bundled name or a Model")
    return Model.load(value)


def _model_as_field(model: Model | ModelReference | None, info: SerializationInfo) -> Any:
    return str(reference_to(model)) if model and info.mode_is_json() else model


# Only the settings that are read from a store's header hold a mere reference.
ModelSetting = Annotated[Model | ModelReference | None, PlainValidator(_as_model), PlainSerializer(_model_as_field)]


class Section(BaseModel):
    """A table of settings. The docstring under each field is its comment in `modeseek config`."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, ser_json_inf_nan="strings")


class InputSettings(Section):
    """How files become images."""

    pattern: str | None = Field(None, examples=["{plate}/{well}_s{site}_w{channel}.tif"])
    """The end of each file's path. Files that differ only in {channel} are one image; other fields are coordinates."""
    exclude: list[str] = Field([], examples=[["*_overview.tif", "old/*"]])
    """Leave out the files and folders whose paths end like one of these patterns."""
    mosaic: bool = False
    """True joins georeferenced files on one grid into one image, so that regions and classes cross their seams."""
    mosaic_by: list[str] | None = Field(None, examples=[["date"]])
    """Make one mosaic for each value of these coordinates. By default, of all that do not merely name a file."""
    axes: str | None = Field(None, min_length=2, examples=["zyx"])
    """The stored axes, where a file's or an array's own are wrong or missing: y, x, c (channel), z, t and p (page)."""
    volumes: bool = False
    """True makes each stack with z one image, so that regions and objects are found in three dimensions."""
    spacing: list[Annotated[Finite, Field(gt=0)]] | None = Field(None, examples=[[2, 0.8, 0.8]])
    """The size of a voxel along z, y and x, for volumes whose files do not give it. By default they are cubes."""
    spacing_unit: str = "um"
    """The unit of that."""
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
    nodata: Finite | None = Field(None, examples=[-9999])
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

    _one_or_many = field_validator("channels", "z", "t", "page", "mask_values", "mosaic_by", "spacing", mode="before")(
        as_list
    )

    @field_validator("spacing")
    @classmethod
    def _of_a_voxel(cls, sides: list[float] | None, info: ValidationInfo) -> list[float] | None:
        if sides is not None and len(sides) != 3:
            raise ValueError("give three lengths, along z, y and x, as in [2, 0.8, 0.8]")
        if sides and not info.data.get("volumes"):
            raise ValueError("this is the size of a voxel, so set input.volumes = true too")
        return sides

    @field_validator("spacing_unit")
    @classmethod
    def _a_length(cls, unit: str) -> str:
        if symbol_of(unit) not in UNITS:
            raise ValueError(f"{unit!r} is no unit of length. Give one of {', '.join(UNITS)}")
        return unit

    @model_validator(mode="after")
    def _suits_volumes(self) -> Self:
        if self.volumes and self.z:
            raise ValueError("a volume has all its slices. Leave z out, or set volumes = false")
        if self.volumes and self.mosaic:
            raise ValueError("a mosaic is made of planes. Leave mosaic or volumes out")
        return self

    @field_validator("mask_values")
    @classmethod
    def _with_a_mask(cls, values: list[int] | None, info: ValidationInfo) -> list[int] | None:
        if values and not info.data.get("mask"):
            raise ValueError("these are values of a mask, so set input.mask too")
        return values

    @field_validator("mosaic_by")
    @classmethod
    def _with_mosaics(cls, names: list[str] | None, info: ValidationInfo) -> list[str] | None:
        if names is not None and not info.data.get("mosaic"):
            raise ValueError("these coordinates tell mosaics apart, so set input.mosaic = true too")
        return names


class ValueSettings(Section):
    """How values are scaled to about 0..1, the unit of every range bandwidth and distance."""

    kind: Annotated[Literal["auto", "color", "measurement"], ANY_CASE] = "auto"
    """Either "color" (sRGB, divided by its full scale), "measurement" (by percentiles) or "auto"."""
    range: Annotated[Literal["image", "collection"], ANY_CASE] | _Range | list[_Range] = "image"
    """Either "image", "collection" (one range for all images), [low, high], or a pair for each of input.channels."""
    transform: Annotated[Literal["none", "log"], ANY_CASE] = "none"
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
    """h_d, in pixels. Larger values smooth over larger details; time grows with its square.
    In a volume it is in a voxel's shortest sides, time grows with its cube, and it is 2 if you leave it out."""
    range_bandwidth: float = Field(0.1, ge=0.001, le=10)
    """h_r, in scaled values. Larger values smooth over stronger edges."""
    color_space: Annotated[Literal["rgb", "lab", "luv"], ANY_CASE] = "lab"
    """Where colour images are filtered: "rgb", "lab" for (L, 2a, 2b) / 100, or "luv" for (L, u, v) / 100."""
    stop_threshold: float = Field(0.01, gt=0, le=1)
    """A path ends after a step whose squared length, in bandwidths, is under this."""


class RefineSettings(Section):
    """The levels pre and refined."""

    link_distance: Finite = Field(0.15, ge=0)
    """h_r2. Neighbours whose F differ by at most this are linked. Larger values give fewer regions."""
    merge_distance: Finite = Field(0.15, ge=0)
    """T_r. Regions with no edge between them merge if their modes differ by less than this."""
    edge_window: int = Field(3, ge=1, le=15)
    """W, the odd side of the window in which pixels with M = 0 are counted."""
    edge_count: int = Field(8, ge=0)
    """n0. A boundary pixel is on an edge if its window has this many. Larger values merge more.
    In a volume, the window must have this many for every W x W of its voxels."""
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
    spatial_unit: Annotated[Literal["height"], ANY_CASE] | Annotated[float, Field(ge=1)] = "height"
    """r0: "height", a number of pixels (of a voxel's shortest sides), or inf to cluster by colour alone."""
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
    precision: Annotated[Literal["fast", "balanced", "fine", "literal"], ANY_CASE] = "balanced"
    """How finely points are binned: "fast", "balanced", "fine", or "literal" (not at all; small images)."""
    lifetime: Annotated[Literal["linear", "log"], ANY_CASE] = "linear"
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

    link_distance: Finite = Field(0.04, ge=0)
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

    kind: Annotated[Literal["local", "slurm", "pbs", "sge"], ANY_CASE] = "local"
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
