"""The planes of a z-stack or a time series as one array, and the objects that are followed through them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.core.errors import NotFoundError, SettingsError, some
from modeseek.results.collections.batches import lazy_labels
from modeseek.results.images.levels import checked_level
from modeseek.results.placing import map_coordinates, placed
from modeseek.results.regions.table import as_frame
from modeseek.results.stacks import linking
from modeseek.results.stacks.layout import StackLayout, stack_layouts
from modeseek.results.stacks.linking import PlaneOpener, linked_values, numbered_regions
from modeseek.results.stacks.tracking import MAX_GAP
from modeseek.results.windows import block_side, dims_of
from modeseek.store.root import Store

if TYPE_CHECKING:
    from modeseek.results.stacks.tracks import Tracks


class Stack:
    """Images that differ only in t or z. `Collection.stacks` has them.

    In a store of volumes, a stack is a movie. What is called a plane here is then a volume, (z, y, x).

    Attributes
    ----------
    id : str
        The id of the planes' file, or what the planes' ids have in common.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> movie = xr.DataArray([squares, np.roll(squares, 2, 1)], dims=("time", "y", "x"))
    >>> (stack,) = modeseek.open(modeseek.run(movie, "movie.zarr").store).stacks.values()
    >>> stack.labels.sel(level="refined").shape
    (2, 32, 32)
    >>> stack.link("refined").objects.n_planes.tolist()[:4]
    [2, 2, 2, 2]
    """

    def __init__(self, store: Store, layout: StackLayout) -> None:
        self.id = layout.id
        self._config = store.config
        self._layout = layout
        self._planes = PlaneOpener(store, layout)

    @cached_property
    def images(self) -> xr.DataArray:
        """The id of each plane, over t, z or both. It is "" where a plane is missing or failed."""
        ids = np.full(self._layout.counts, "", object)
        for position, image_id in self._layout.planes.items():
            ids[position] = image_id
        coords = {dim: list(values) for dim, values in self._layout.axes.items()}
        return xr.DataArray(ids, coords, tuple(coords), name="image")

    @property
    def labels(self) -> xr.DataArray:
        """The labels of all planes as one Dask-backed array, such as (t, z, level, y, x).

        Each plane has its own numbers; `link` and `track` give shared ones. A missing or failed plane is 0.
        """
        return self._lazy_labels(self._config.stored_levels)

    def link(self, level: str, min_overlap: float = linking.MIN_OVERLAP) -> "Linked":
        """Follow the regions of one level through the planes, so that one object keeps one number.

        Slices are linked into volumes, and those are followed in t. Each region continues at most one other: the
        pairs with the greatest intersection over union are taken first. Sets that share their numbers, such as cells
        and their nuclei, all follow the level that gives those.

        Parameters
        ----------
        level
            A stored level, or any cut.
        min_overlap
            The share of the smaller of two regions that must lie in the other. Smaller values follow faster
            objects, and join more that only pass each other.

        Returns
        -------
        Linked
            The labels and the tables of the objects.

        Raises
        ------
        NotFoundError
            If there is no such level.
        SettingsError
            If `min_overlap` is not between 0 and 1, the planes lie at different places of a map, or they are volumes.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> movie = xr.DataArray([squares, np.roll(squares, 2, 1)], dims=("time", "y", "x"))
        >>> (stack,) = modeseek.open(modeseek.run(movie, "movie.zarr").store).stacks.values()
        >>> stack.link("refined").labels[:, 0, 8].values.tolist()
        [1, 1]
        """
        if self._config.input.volumes:
            raise SettingsError(
                f"{self.id}: `link` joins planes, and this is a movie of volumes, whose objects have one number in all "
                "slices already. Follow them through time with `track`."
            )
        if not 0 <= min_overlap <= 1:
            raise SettingsError(f"min_overlap is a share between 0 and 1, not {min_overlap}.")
        level = checked_level(level, self._config)
        return Linked(self, level, min_overlap)

    def track(self, level: str, *, max_gap: int = MAX_GAP, divisions: bool | None = None) -> "Tracks":
        """Follow the objects of one level through time, across drift, gaps and divisions.

        How far the objects move and how much they change is measured in the movie, so there is no distance to set.
        Sets that share their numbers, such as cells and their nuclei, all follow the level that gives those. A stack
        that has only z, as a TIFF of plain pages does, is tracked along that.

        Parameters
        ----------
        level
            A stored level, or any cut.
        max_gap
            In how many frames in a row an object may be missed. Frames that are dark or missing do not count.
        divisions
            Whether objects may divide. By default, all but spots may.

        Returns
        -------
        Tracks
            The labels, the table and the lineage.

        Raises
        ------
        NotFoundError
            If there is no such level, or `output.regions` was off.
        SettingsError
            If the level has classes, the stack has several slices at each time, or `max_gap` is under 0.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> movie = xr.DataArray([squares, np.roll(squares, 2, 1)], dims=("time", "y", "x"))
        >>> (stack,) = modeseek.open(modeseek.run(movie, "movie.zarr").store).stacks.values()
        >>> stack.track("refined").labels[:, 0, 8].values.tolist()
        [1, 1]
        """
        from modeseek.results.stacks.tracks import Tracks  # here, since SciPy's solvers are slow to load

        if not max_gap >= 0:
            raise SettingsError(f"max_gap is a number of frames, 0 or more, not {max_gap}.")
        level = checked_level(level, self._config)
        return Tracks(self._planes, self._numbered_labels, level, max_gap, divisions)

    def _numbered_labels(self, level: str, numbers: dict[str, linking.Numbers]) -> xr.DataArray:
        return self._lazy_labels([level], numbers).isel(level=0)

    def _lazy_labels(self, levels: Sequence[str], numbers: dict[str, linking.Numbers] | None = None) -> xr.DataArray:
        first = self._planes.first
        images = self.images
        block = [block_side(first.shape)] * len(first.shape)
        levels_a_chunk = max(1, math.prod(block) // math.prod(first.shape))
        chunks = (*[1] * images.ndim, levels_a_chunk, *block)
        lazy = lazy_labels(self._planes, images.values, levels, first.shape, chunks, numbers)
        coords = {**images.coords, "image": images, "level": list(levels)}
        labels = xr.DataArray(lazy, coords, (*images.dims, "level", *dims_of(first.shape)), name="label")
        return placed(labels, map_coordinates(first.description), nodata=0)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}: {len(values)}" for dim, values in self._layout.axes.items())
        return f"<modeseek.Stack {self.id!r}: {sizes}>"


class Stacks(Mapping[str, Stack]):
    """The stacks of a collection, by id."""

    def __init__(self, store: Store, metrics: xr.Dataset) -> None:
        self._store = store
        self._image_ids = metrics.indexes["image"]
        self._layouts = {layout.id: layout for layout in stack_layouts(metrics)}

    def __getitem__(self, stack_id: str) -> Stack:
        if stack_id not in self._layouts:
            if self._store.config.input.volumes and stack_id in self._image_ids:
                raise NotFoundError(
                    f"{stack_id} is one volume, whose objects have one number in all slices already, so there is "
                    f"nothing to link. Take collection[{stack_id!r}]. Only a movie of volumes is a stack."
                )
            raise NotFoundError("stack", stack_id, self._layouts)
        return Stack(self._store, self._layouts[stack_id])

    def with_plane(self, image_id: str) -> Stack | None:
        layout = self._layout_by_plane.get(image_id)
        return Stack(self._store, layout) if layout else None

    @cached_property
    def _layout_by_plane(self) -> dict[str, StackLayout]:
        return {image_id: layout for layout in self._layouts.values() for image_id in layout.planes.values()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._layouts)

    def __len__(self) -> int:
        return len(self._layouts)

    def __repr__(self) -> str:
        return f"<stacks: {some(list(self._layouts)) or 'none'}>"


class Linked:
    """The objects of one level of a `Stack`, numbered from 1 in order of their first appearance.

    `Stack.link` returns one.

    Attributes
    ----------
    level : str
        The level that was linked.
    """

    def __init__(self, stack: Stack, level: str, min_overlap: float) -> None:
        self.level = level
        self._stack = stack
        self._link = partial(linking.link, stack._layout, stack._planes, min_overlap=min_overlap)
        self._links = self._link(level)

    @property
    def labels(self) -> xr.DataArray:
        """The objects' numbers as one Dask-backed array, such as (t, z, y, x)."""
        return self._stack._numbered_labels(self.level, self._links.numbers)

    @property
    def objects(self) -> pd.DataFrame:
        """One row an object: its voxels, its first and last t and z, its centroid and box, and its pooled values."""
        return as_frame(linked_values(self._stack._planes, self.level, self._links))

    @property
    def regions(self) -> pd.DataFrame:
        """The region tables of all planes. `label` is the object's number, and `plane_label` the plane's own."""
        parent = linking.parent_of(self._stack._config, self.level)
        parents = self._link(parent).numbers if parent else None
        return numbered_regions(self._stack._planes, self.level, self._links.numbers, parents)

    def __repr__(self) -> str:
        count = max(int(numbers.objects.max()) for numbers in self._links.numbers.values())
        return f"<modeseek.Linked {self._stack.id!r}: {self.level}, numbered up to {count:,}>"
