"""The segmentation of one image, whether in memory or in a store."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from modeseek.config import Config, ConfigLike, as_config
from modeseek.config.levels import TREE_LEAVES
from modeseek.core.boxes import Window
from modeseek.core.description import Description
from modeseek.core.errors import NotFoundError
from modeseek.core.metrics import level_metrics
from modeseek.results.windows import WHOLE, read_window
from modeseek.sources.arrays import from_array
from modeseek.store import layout

if TYPE_CHECKING:  # the engine is imported when it is needed: numba is slow to load
    from matplotlib.figure import Figure

    from modeseek.results.tree import Tree


def segment(array: ArrayLike, config: ConfigLike = None, mask: ArrayLike | None = None) -> "Result":
    """Segment one image of shape (y, x) or (y, x, c) in this process. `mask` is True where pixels are valid."""
    from modeseek.engine.segment import segment as segment_picture

    config = as_config(config)
    picture = from_array(array, config.input, mask)
    products = segment_picture(picture, config)
    arrays = layout.image_arrays(products)
    del arrays["regions/level"]  # a Result finds rows by their counts, and xarray would copy this several times
    groups: dict[str, dict[str, Any]] = {}
    for path, values in arrays.items():
        group, _, name = path.rpartition("/")
        groups.setdefault(group, {})[name] = (layout.IMAGE_VARIABLES[path].dims, values)
    datasets = {group: xr.Dataset(variables) for group, variables in groups.items()}
    original = partial(nullcontext, partial(_window_of, picture.values))
    return Result(None, config, products.description, set(arrays), datasets.__getitem__, original)


def _window_of(values: NDArray[Any], window: Window) -> NDArray[Any]:
    return values[..., *window]


def region_columns(n_channels: int, physical: bool) -> dict[str, str]:
    """The columns of a region table, with their types."""
    columns = {"label": "uint32", "area": "int64", "centroid_y": "float64", "centroid_x": "float64"}
    columns |= dict.fromkeys(("top", "left", "bottom", "right", "perimeter"), "int64")
    columns |= {f"{name}_{channel}": "float64" for name in ("mean", "std") for channel in range(n_channels)}
    lengths = {f"{name}_physical": "float64" for name in ("area", "perimeter", "centroid_y", "centroid_x")}
    return columns | lengths | {"unit": "string"} if physical else columns


class Result:
    """Arrays of a stored result are read when their values are asked for."""

    def __init__(
        self, image_id: str | None, config: Config, description: Description, paths: set[str],
        open_group: Callable[[str], xr.Dataset], open_original: Callable[[], Any] | None,
    ) -> None:  # fmt: skip
        self.id, self.config = image_id, config
        self.description = description
        is_stored = image_id is not None
        self.attrs = description.as_dict(mode="json" if is_stored else "python")
        for name in ("checksums", "header", "run"):
            self.attrs.pop(name, None)
        """The value scale that was used and, where the source has them, channel names, pixel size and georeference."""
        self._paths, self._open_group, self._open_original = paths, open_group, open_original

    @property
    def levels(self) -> list[str]:
        return list(self.attrs["levels"])

    @property
    def shape(self) -> tuple[int, int]:
        return self.attrs["height"], self.attrs["width"]

    @cached_property
    def labels(self) -> xr.DataArray:
        """(level, y, x). Regions are 1..n in raster order of their first pixel, and 0 is no-data."""
        return self._open_group("labels/stack")["label"]

    @cached_property
    def convergence(self) -> xr.DataArray:
        """M(s), (y, x): how many pixels' paths end at each pixel."""
        return self._group_with("convergence")["convergence"]

    @cached_property
    def filtered(self) -> xr.DataArray:
        """F(s), (c, y, x), in the source's units and type."""
        filtered = self._group_with("filtered")["filtered"]
        return filtered.assign_coords(c=self.attrs["channel_names"]) if "channel_names" in self.attrs else filtered

    @cached_property
    def metrics(self) -> xr.Dataset:
        """U, E, U_literal, E_literal and n_regions, over level."""
        rows = [level_metrics(self.description, level) for level in self.levels]
        return xr.Dataset({name: ("level", [row[name] for row in rows]) for name in rows[0]}, {"level": self.levels})

    @cached_property
    def trees(self) -> Mapping[str, "Tree"]:
        """The region trees by name: "scale" and "merge", where the levels needed them."""
        return _Trees(self, [name for name in TREE_LEAVES if f"trees/{name}/parent" in self._paths])

    def has(self, name: str) -> bool:
        """Whether "filtered", "convergence", "regions" or "trees" was computed and kept."""
        return any(path.partition("/")[0] == name for path in self._paths)

    def level(self, name: str, window: Window = WHOLE) -> NDArray[Any]:
        """The labels (y, x) of one level, in memory. A `window` such as `np.s_[::8, ::8]` reads a part."""
        plane = self.labels.variable[self._index(name)]
        return read_window(lambda part: plane[part].values, self.shape, window)

    def read(self, name: str, window: Window = WHOLE) -> NDArray[Any]:
        """A window of "filtered" or "convergence", in memory."""
        return read_window(lambda part: getattr(self, name).variable[..., *part].values, self.shape, window)

    @contextmanager
    def pixels(self) -> Iterator[tuple[Callable[[Window], NDArray[Any]] | None, str]]:
        """Give a reader of windows (c, y, x) of the source, or of F if that is gone, and which it is."""
        with (self._open_original or nullcontext)() as original:
            if original:
                yield original, "source"
            elif self.has("filtered"):
                yield partial(self.read, "filtered"), "F(s), in place of the source"
            else:
                yield None, "the source is gone"

    def regions(self, level: str) -> pd.DataFrame:
        """One row a region, in order of label. Values are in the source's units."""
        counts = [sums["regions"] for sums in self.attrs["levels"].values()]
        first = sum(counts[: self._index(level)])
        rows = self._group_with("regions/area").isel(region=slice(first, first + counts[self._index(level)]))
        label, area, centroid, bbox, perimeter, mean, std = (
            rows[name].values.T for name in ("label", "area", "centroid", "bbox", "perimeter", "mean", "std")
        )
        values = [label, area, *centroid, *bbox, perimeter, *mean, *std]
        if "pixel_size" in self.attrs:
            height, width = self.attrs["pixel_size"]
            side = width if abs(height / width - 1) < 0.001 else np.nan  # the table does not tell the sides apart
            values += [area * height * width, perimeter * side, centroid[0] * height, centroid[1] * width]
            values += [np.full(len(label), self.attrs["unit"], object)]
        columns = region_columns(len(mean), "pixel_size" in self.attrs)
        return pd.DataFrame(dict(zip(columns, values, strict=True))).astype(columns)

    def region_means(self, level: str) -> NDArray[Any]:
        """(region, c), in the source's units."""
        return self.regions(level).filter(regex=r"^mean_").to_numpy()

    def mean_color(self, level: str, window: Window = WHOLE) -> NDArray[Any]:
        """The picture (y, x, c) in which each pixel has its region's mean; NaN for no-data."""
        means = self.region_means(level)
        return np.vstack([np.full(means.shape[1], np.nan), means])[self.level(level, window)]

    def adjacency(self, level: str) -> pd.DataFrame:
        """The pairs of labels a < b that touch, with the length of their border in pixel sides."""
        from modeseek.results.tree import adjacency

        return adjacency(partial(self.level, level), self.shape)

    def plot(self, levels: Sequence[str] | str | None = None, window: Window | None = None) -> "Figure":
        """A figure of the source, M(s), the boundaries of some levels, the lifetime map and the trees."""
        from modeseek.view.figures import plot

        return plot(self, levels, window)

    def boundaries(self) -> xr.Dataset:
        """Song et al.'s maps B, B0 (spurious) and B1 (on an edge): a boundary pixel's label in `pre`, else 0."""
        from modeseek.engine.presegment import boundaries
        from modeseek.engine.structures import graph

        pre, settings = self.level("pre"), self.config.refine
        on_edge = boundaries.edge_pixels(
            self.convergence.values, pre > 0, window=settings.edge_window, count=settings.edge_count
        )
        maps = boundaries.boundary_maps(pre, graph.find_contacts(pre), on_edge)
        return xr.Dataset({name: (("y", "x"), values) for name, values in maps._asdict().items()})

    def _index(self, level: str) -> int:
        if level not in self.attrs["levels"]:
            raise NotFoundError("level", level, self.levels)
        return self.levels.index(level)

    def _group_with(self, path: str) -> xr.Dataset:
        if path not in self._paths:
            name = path.partition("/")[0]
            raise NotFoundError(
                f"This result has no {name}: output.{name} was off, or none of its levels needed that. "
                "Segment the image again with other settings."
            )
        return self._open_group(path.rpartition("/")[0])

    def __repr__(self) -> str:
        counts = ", ".join(f"{level} {sums['regions']:,}" for level, sums in self.attrs["levels"].items())
        name = f" {self.id!r}" if self.id else ""
        return f"<modeseek.Result{name}: {self.shape[0]} x {self.shape[1]} pixels; regions: {counts}>"

    def _repr_html_(self) -> str:
        title = f"{escape(self.id or 'Result')}: {self.shape[0]} x {self.shape[1]} pixels"
        return f"<p>{title}</p>{self.metrics.to_dataframe().to_html()}"


class _Trees(Mapping[str, "Tree"]):
    def __init__(self, result: Result, names: list[str]) -> None:
        self._result, self._names = result, names
        self._loaded: dict[str, Tree] = {}

    def __getitem__(self, name: str) -> "Tree":
        from modeseek.engine.structures.hierarchy import Hierarchy
        from modeseek.results.tree import Tree

        if name not in self._names:
            raise NotFoundError("tree", name, self._names)
        if name not in self._loaded:
            result = self._result
            arrays = result._open_group(f"trees/{name}")
            hierarchy = Hierarchy(*(arrays[field].values for field in Hierarchy._fields))
            self._loaded[name] = Tree(name, hierarchy, result)
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<trees: {', '.join(self._names) or 'none'}>"
