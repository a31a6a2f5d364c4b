"""The segmentation of one image, whether in memory or in a store."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from modeseek.config import Config, ConfigLike, as_config
from modeseek.errors import NotFoundError
from modeseek.metrics import level_metrics
from modeseek.picture import from_array
from modeseek.store import layout

if TYPE_CHECKING:  # the engine is imported when it is needed: numba is slow to load
    from modeseek.analysis.tree import Tree


def segment(array: ArrayLike, config: ConfigLike = None, mask: ArrayLike | None = None) -> "Result":
    """Segment one image of shape (y, x) or (y, x, c) in this process. `mask` is True where pixels are valid."""
    from modeseek.engine.segment import segment as segment_picture

    config = as_config(config)
    products = segment_picture(from_array(array, config.input, mask), config)
    arrays = layout.image_arrays(products)
    groups: dict[str, dict[str, Any]] = {}
    for path, values in arrays.items():
        group, _, name = path.rpartition("/")
        groups.setdefault(group, {})[name] = (layout.IMAGE_VARIABLES[path].dims, values)
    datasets = {group: xr.Dataset(variables) for group, variables in groups.items()}
    return Result(None, config, products.description, set(arrays), datasets.__getitem__)


class Result:
    """Arrays of a stored result are read when their values are asked for."""

    def __init__(
        self, image_id: str | None, config: Config, attrs: dict[str, Any], paths: set[str],
        open_group: Callable[[str], xr.Dataset],
    ) -> None:  # fmt: skip
        self.id, self.config = image_id, config
        self.attrs = attrs
        """The value scale that was used and, where the source has them, channel names, pixel size and georeference."""
        self._paths, self._open_group = paths, open_group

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
        rows = [level_metrics(self.attrs, level) for level in self.levels]
        return xr.Dataset({name: ("level", [row[name] for row in rows]) for name in rows[0]}, {"level": self.levels})

    @cached_property
    def trees(self) -> Mapping[str, "Tree"]:
        """The region trees by name: "scale" and "merge", where the levels needed them."""
        return _Trees(self, [name for name in layout.TREE_LEAVES if f"trees/{name}/parent" in self._paths])

    def level(self, name: str) -> NDArray[Any]:
        """The labels (y, x) of one level, in memory."""
        return self.labels[self._index(name)].values

    def regions(self, level: str) -> pd.DataFrame:
        """One row a region, in order of label. Values are in the source's units."""
        counts = [sums["regions"] for sums in self.attrs["levels"].values()]
        first = sum(counts[: self._index(level)])
        rows = self._group_with("regions/area").isel(region=slice(first, first + counts[self._index(level)]))
        columns = {"label": rows["label"].values, "area": rows["area"].values}
        columns |= zip(("centroid_y", "centroid_x"), rows["centroid"].values.T, strict=True)
        columns |= zip(("top", "left", "bottom", "right"), rows["bbox"].values.T.astype(np.int64), strict=True)
        columns["perimeter"] = rows["perimeter"].values
        for name in ("mean", "std"):
            columns |= {f"{name}_{channel}": values for channel, values in enumerate(rows[name].values.T)}
        return pd.DataFrame(columns)

    def boundaries(self) -> xr.Dataset:
        """Song et al.'s maps B, B0 (spurious) and B1 (on an edge): a boundary pixel's label in `pre`, else 0."""
        from modeseek.engine import graph, refine

        pre, settings = self.level("pre"), self.config.refine
        on_edge = refine.edge_pixels(
            self.convergence.values, pre > 0, window=settings.edge_window, count=settings.edge_count
        )
        maps = refine.boundary_maps(pre, graph.find_contacts(pre), on_edge)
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


class _Trees(Mapping[str, "Tree"]):
    def __init__(self, result: Result, names: list[str]) -> None:
        self._result, self._names = result, names
        self._loaded: dict[str, Tree] = {}

    def __getitem__(self, name: str) -> "Tree":
        from modeseek.analysis.tree import Tree
        from modeseek.engine.hierarchy import Hierarchy

        if name not in self._names:
            raise NotFoundError("tree", name, self._names)
        if name not in self._loaded:
            result = self._result
            arrays = result._open_group(f"trees/{name}")
            hierarchy = Hierarchy(*(arrays[field].values for field in Hierarchy._fields))
            leaves = partial(result.level, layout.TREE_LEAVES[name])
            self._loaded[name] = Tree(name, hierarchy, leaves, result.config.scale_tree.lifetime)
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<trees: {', '.join(self._names) or 'none'}>"
