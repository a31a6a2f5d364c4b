"""The columns of an export's tables, settled before any rows are read, and the parts that share them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pandas as pd
import pyarrow as pa
import xarray as xr

from modeseek.export.options import Request
from modeseek.results.collections.batches import Reader
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import done_mask, done_rows
from modeseek.results.collections.region_parts import RegionQuery, column_types, coordinate_columns
from modeseek.results.regions.table import MODEL_COLUMNS
from modeseek.results.stacks.layout import DIMS, StackLayout
from modeseek.results.stacks.linking import linked_columns

REGIONS = "regions"
LINKED = "linked"
METRICS = "metrics"


class Schemas(NamedTuple):
    """Each table has the columns that tell whose a row is, and then the row's own."""

    regions: pa.Schema
    linked: pa.Schema
    images: pa.Table  # the id and the coordinates of each finished image, under their names in the tables


def schemas_for(collection: Collection, request: Request, stacks: Sequence[StackLayout]) -> Schemas:
    done = done_rows(collection.metrics)
    reader = Reader.of(collection.store, done)
    own: dict[str, str] = {}
    # Only a model's levels have columns of their own, so one of the others stands for them all.
    for level in {MODEL_COLUMNS.get(level): level for level in request.levels}.values():
        own |= column_types(reader, done, RegionQuery(level, request.parent, request.channel_names))
    if request.link:
        own = {"label": own["label"], "plane_label": own["label"]} | own
    linked = linked_columns(own, _types_along(stacks))
    ours = ["level", *own, *(["stack", *linked] if request.link else [])]
    images = pa.table({name: _as_arrow(values) for name, values in coordinate_columns(reader, done, ours).items()})

    image, *others = images.schema
    level = pa.field("level", pa.string())
    stack = [pa.field("stack", pa.string())] if request.link else []
    shared = [field for field in others if field.name not in DIMS]
    return Schemas(
        regions=pa.schema([image, level, *others, *stack, *_fields(own)]),
        linked=pa.schema([*stack, level, *shared, *_fields(linked)]),
        images=images,
    )


def metrics_table(metrics: xr.Dataset, levels: Sequence[str], of_cuts: pd.DataFrame) -> pa.Table:
    """Give a row for each image and level. `of_cuts` has those of the levels that are not stored, by both."""
    table = metrics.reindex(level=list(levels)).to_dataframe(["image", "level"])
    if len(of_cuts):
        table.loc[of_cuts.index, of_cuts.columns] = of_cuts
    table = table.reset_index()
    # In a spreadsheet, the 0 that the store has for an image with no result would pass for a count.
    table["n_regions"] = table["n_regions"].where(done_mask(table))
    arrays = {name: _as_arrow(table[name].to_numpy()) for name in table}
    return pa.table(arrays | {"n_regions": arrays["n_regions"].cast(pa.int64())})


def _types_along(stacks: Sequence[StackLayout]) -> dict[str, str]:
    """Give for each dim that any stack has a type that holds all its values."""
    types = {}
    for dim in DIMS:
        if found := {type(value) for stack in stacks for value in stack.axes.get(dim, ())}:
            types[dim] = "string" if str in found else "float64" if float in found else "int64"
    return types


def _fields(columns: Mapping[str, str]) -> list[pa.Field]:
    return [pa.field(name, pa.type_for_alias(dtype)) for name, dtype in columns.items()]


def _as_arrow(values: Any) -> pa.Array:
    if values.dtype.kind in "OTU":
        return pa.array(values.tolist(), pa.string(), from_pandas=True)
    return pa.array(values, from_pandas=True)


GEOMETRY = "\0geometry"  # no user's column has this name


class Destination(NamedTuple):
    """What a part is a part of."""

    table: str  # REGIONS or LINKED
    level: str | None  # None in a format whose parts mix the levels
    crs: str | None = None  # of polygons on a map


class Part(NamedTuple):
    destination: Destination
    path: Path


class Gathered(NamedTuple):
    """All that the tasks of an export gave."""

    levels: Sequence[str]
    metrics: pa.Table
    schemas: dict[str, pa.Schema]  # of the other tables, by name
    parts: list[Part]  # in order of their images

    def paths(self, destination: Destination) -> list[Path]:
        return [part.path for part in self.parts if part.destination == destination]


class TableFormat(Protocol):
    """A module that writes tables."""

    IS_BY_LEVEL: bool  # whether a part must hold one level only
    HAS_POLYGONS: bool

    def file_names(self, tables: Sequence[str]) -> list[str]:
        """What `assemble` makes, if there are these tables beside the metrics."""

    def files_of(self, table: Path) -> list[Path]:
        """The files of a table, one of the `file_names`, that are named as an export names them."""

    def require_replaceable(self, table: Path) -> None:
        """Refuse a file that holds more than an export puts there."""

    def write_part(self, table: pa.Table, path: Path) -> None:
        """Write some rows, on a worker."""

    def assemble(self, gathered: Gathered, folder: Path) -> None:
        """Make the files in `folder`. This uses up the parts."""
