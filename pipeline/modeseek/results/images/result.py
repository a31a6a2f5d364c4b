"""The segmentation of one image, whether in memory or in a store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from html import escape
from typing import TYPE_CHECKING, Any, cast

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from modeseek.config import Config
from modeseek.config.formulas import parse
from modeseek.config.levels import Kind
from modeseek.config.settings import formulas_of, levels_of_kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.description import Description
from modeseek.core.errors import NotFoundError, SettingsError, some
from modeseek.core.metrics import level_quality, metrics_from
from modeseek.results.contents import ALL_ROWS, Contents, ContentsOfSet
from modeseek.results.images.given_labels import checked_labels, rows_of_labels
from modeseek.results.images.levels import Levels, checked_level, is_among
from modeseek.results.images.tree import Trees
from modeseek.results.placing import map_coordinates, placed
from modeseek.results.regions.assay import Assay, FamilyRows, automatic_gates
from modeseek.results.regions.relations import adjacency, find_parents
from modeseek.results.regions.table import (
    as_frame,
    classes_of,
    ground_for,
    only_rows,
    painted,
    physical_columns,
    region_values,
    row_numbers,
    rows_spanning,
)
from modeseek.results.windows import WHOLE, WindowReader, dims_of, read_window
from modeseek.sources.formats.maps.ground import Ground

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Fields of a marker that concern only the store.
_BOOKKEEPING = ("checksums", "header", "run")


class Result:
    """The segmentation of one image. `segment` returns one, and a `Collection` holds many.

    Arrays of a stored result are read when their values are asked for. Such a result is one version of its image:
    if a run replaces that, or its data is damaged, reads raise a `StoreError`.

    A volume has (z, y, x) wherever a plane has (y, x), and its windows are three slices.

    Attributes
    ----------
    id : str or None
        The image's id in its store. None for a result of `segment`.
    config : Config
        The settings that made it.
    description : Description
        The size, value scale, channel names, pixel size, unit and georeference, as typed fields.

    Examples
    --------
    >>> import numpy as np, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> result = modeseek.segment(squares)
    >>> int(result.level("refined").max())
    4
    """

    def __init__(
        self,
        image_id: str | None,
        config: Config,
        description: Description,
        contents: Contents,
        find_gates: Callable[[], dict[str, str]] | None = None,
    ) -> None:
        """`find_gates` gives the formulas that have `auto`, with a collection's thresholds and not this image's."""
        self.id = image_id
        self.config = config
        self.description = description
        self._contents = contents
        voxel_size = description.voxel_size
        self._levels = Levels(config, description, contents, voxel_size)
        self._sets = {
            name: Levels(config, description.holding(name), ContentsOfSet(contents, name), voxel_size)
            for name in config.objects
        }
        self._find_gates = find_gates

    def _holding(self, level: str) -> Levels:
        return self._sets[level] if is_among(level, list(self._sets)) else self._levels

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """The `description` as plain values.

        It has `value_scale` and, where the source has them, `channel_names`, `pixel_size`, `unit` and `georeference`.
        """
        fields = self.description.as_dict(mode="python" if self.id is None else "json")
        if not fields.get("damaged"):  # users see this key only on an image that `verify` has marked
            fields.pop("damaged", None)
        return {name: value for name, value in fields.items() if name not in _BOOKKEEPING}

    @property
    def levels(self) -> list[str]:
        """The names of the stored levels, in the order of `labels`. Any cut of a tree can be asked for as well."""
        return self.config.stored_levels

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's height and width. A volume has its depth before them."""
        return self.description.shape

    @cached_property
    def labels(self) -> xr.DataArray:
        """The label images of all levels, (level, y, x) uint32.

        Regions are 1..n in raster order of their first pixel, and 0 is no-data. In a level of instances or
        classes, 0 is also the background, and classes have the numbers of their truth.

        If the source is on a map, this and the other rasters have its x, y and CRS, as rioxarray reads them.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> result.labels.sel(level="refined").shape
        (32, 32)
        """
        parts = [self._levels] * bool(self.config.levels) + list(self._sets.values())
        stacks = [part.contents.labels() for part in parts]
        if len(stacks) > 1:  # chunks keep those of a store unread
            stacks = [xr.concat([stack if self.id is None else stack.chunk({}) for stack in stacks], "level")]
        return placed(stacks[0], self._map_coordinates, nodata=0)

    @cached_property
    def convergence(self) -> xr.DataArray:
        """M(s), (y, x): how many pixels' mean-shift paths end at each pixel.

        Raises
        ------
        NotFoundError
            If no level needed the filter, or `output.convergence` was off.
        """
        self._levels.require("convergence")
        return placed(self._contents.convergence(), self._map_coordinates, nodata=0)

    @cached_property
    def filtered(self) -> xr.DataArray:
        """F(s), (c, y, x): the filtered image, in the source's units and type.

        Raises
        ------
        NotFoundError
            If no level needed the filter, or `output.filtered` was off.
        """
        self._levels.require("filtered")
        filtered = placed(self._contents.filtered(), self._map_coordinates)
        names = self.description.channel_names
        return filtered if names is None else filtered.assign_coords(c=names)

    @cached_property
    def metrics(self) -> xr.Dataset:
        """U, E, U_literal, E_literal and n_regions, over level. With objects or classes, also the field's quality."""
        rows = [self.metrics_of(level) for level in self.levels]
        judged = [self.config.kind_of(level) is not Kind.PARTITION for level in self.levels]
        for row, level, is_judged in zip(rows, self.levels, judged, strict=True):
            row |= level_quality(self.description, level, is_judged=is_judged) if any(judged) else {}
        return xr.Dataset({name: ("level", [row[name] for row in rows]) for name in rows[0]}, {"level": self.levels})

    @cached_property
    def trees(self) -> Trees:
        """Each `Tree` by its name: "scale" and "merge", where the levels needed them."""
        return Trees(self._levels, self.config.scale_tree.lifetime)

    def metrics_of(self, level: str) -> dict[str, float]:
        """Give U, E and the number of regions of one level.

        Parameters
        ----------
        level
            One of `levels`, or a cut such as "merge_0.03" or "scale_n12".

        Returns
        -------
        dict
            U, E, U_literal, E_literal and n_regions. E_literal needs the source's pixels, so it is NaN for a cut that
            the run did not store.

        Raises
        ------
        NotFoundError
            If there is no such level, or it is not stored and `output.regions` was off.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> modeseek.segment(squares).metrics_of("merge_n2")["n_regions"]
        2
        """
        return metrics_from(self._holding(level).sums(level), self.description.holding(level).greatest_variance)

    def n_regions(self, level: str) -> int:
        """Count the regions of one level, without reading its labels or its table.

        Parameters
        ----------
        level
            One of `levels`, or a cut such as "merge_0.03" or "scale_n12".

        Returns
        -------
        int
            For a level of instances the objects, and for one of classes those that the image has.

        Raises
        ------
        NotFoundError
            If there is no such level.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> modeseek.segment(squares).n_regions("merge_n3")
        3
        """
        return self._holding(level).count(level)

    def class_names(self, level: str) -> dict[int, str]:
        """Give the names of one level's classes.

        Parameters
        ----------
        level
            One of `levels`, or a cut such as "merge_0.03" or "scale_n12".

        Returns
        -------
        dict
            By label. It is empty if the level has no classes, or they have only numbers.
        """
        checked_level(level, self.config, self._contents.tree_names)
        return (
            dict(self.description.holding(level).class_names or {})
            if self.config.kind_of(level) is Kind.CLASSES
            else {}
        )

    def has(self, name: str, level: str | None = None) -> bool:
        """Tell whether a part of the result was computed and kept.

        Parameters
        ----------
        name
            "filtered", "convergence", "confidence", "regions" or "trees".
        level
            Ask for the "confidence" of this level. By default, that of any level will do.

        Returns
        -------
        bool
            False if no level needed it, or the store's `output` settings left it out.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> result.has("trees")
        True
        """
        if name == "confidence" and level is not None:
            return level in levels_of_kind(self.config, Kind.CLASSES) and name in self._holding(level).contents.shapes
        return self._contents.has(name)

    def level(self, name: str, window: Window = WHOLE) -> Array:
        """Read the labels of one level into memory.

        Parameters
        ----------
        name
            One of `levels`, or a cut such as "merge_0.03" or "scale_n12".
        window
            The rows and columns to read, as two slices. Steps, as in `np.s_[::8, ::8]`, give an overview.

        Returns
        -------
        labels : (y, x) uint32
            Regions are 1..n in raster order over the whole image, and 0 is no-data.

        Raises
        ------
        NotFoundError
            If there is no such level.
        SettingsError
            If the window holds no pixel.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> result.level("refined", np.s_[::16, ::16]).tolist()
        [[1, 2], [3, 4]]
        """
        return self._holding(name).labels(name, window)

    def confidence(self, level: str = "classes", window: Window = WHOLE) -> Array:
        """Read how sure the model is of each pixel's class.

        Parameters
        ----------
        level
            A level of classes: "classes", or a named set that a model of classes made.
        window
            The rows and columns to read, as two slices, which may have steps.

        Returns
        -------
        percent : (y, x) uint8
            The chance that the model gives the pixel's class, from 1 to 100. A background has one too, so only
            no-data is 0.

        Raises
        ------
        NotFoundError
            If that is no level of classes, or it was stored by a release that kept no confidence.
        """
        of_classes = levels_of_kind(self.config, Kind.CLASSES)
        if not is_among(level, of_classes):
            remedy = f"Give {some(of_classes)}." if of_classes else "Segment the image with a model of classes."
            raise NotFoundError(f"Only a level of classes has a confidence, and {level} is none here. {remedy}")
        if not self.has("confidence", level):
            raise NotFoundError(
                f"{self.id}: the level {level} has no confidence, since an earlier release stored it. "
                "Run it again with --overwrite."
            )
        contents = self._holding(level).contents
        return read_window(partial(contents.values, "confidence"), self.shape, window)

    def read(self, name: str, window: Window = WHOLE) -> Array:
        """Read F(s) or M(s) into memory.

        Parameters
        ----------
        name
            "filtered" or "convergence".
        window
            The rows and columns to read, as two slices, which may have steps.

        Returns
        -------
        values : (c, y, x) or (y, x)
            That part of `filtered` or `convergence`.

        Raises
        ------
        NotFoundError
            If the result does not have it.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> result.read("filtered", np.s_[:4, :8]).shape
        (1, 4, 8)
        """
        if name == "confidence":  # `has` takes this name too
            return self.confidence(window=window)
        self._levels.require(name)
        channels = (slice(None),) if name == "filtered" else ()
        return read_window(lambda part: self._contents.values(name, (*channels, *part)), self.shape, window)

    @contextmanager
    def pixels(self) -> Iterator[tuple[WindowReader | None, str]]:
        """Open the source image, or F(s) if the source is gone or has changed.

        Yields
        ------
        read : callable or None
            Gives the values (c, y, x) in a window of two slices without steps. None if there is neither image.
        name : str
            Which image it is, as a title for a picture.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> with result.pixels() as (read, name):
        ...     print(name, read(np.s_[:4, :8]).shape)
        source (1, 4, 8)
        """
        with self._contents.source() as read_source:
            if read_source:
                yield read_source, "source"
            elif self.has("filtered"):
                yield partial(self.read, "filtered"), "F(s), in place of the source"
            else:
                yield None, "the source is gone"

    def regions(
        self, level: str | ArrayLike, *, parent: "Parent | None" = None, channel_names: bool = False
    ) -> pd.DataFrame:
        """Read the region table of one level.

        Parameters
        ----------
        level
            One of `levels`; a cut such as "merge_0.03" or "scale_n12"; or the labels (y, x) that `Tree.cut` or
            `Tree.simplify` gave. Where `connected=True` has divided a leaf, the values are measured in the source,
            and are NaN if that is gone.
        parent
            Add the column `parent`: the label, in other regions, that most of each region's pixels have. That is 0
            if most lie in none. Give the name of a level, labels (y, x), or a pair of another result and the name
            of its level. A level of classes also adds `parent_class`.
        channel_names
            Name the columns as `mean_DAPI`, not `mean_0`, if the source names its channels.

        Returns
        -------
        pandas.DataFrame
            One row a region, in order of label: its size, place and shape, and the mean, standard deviation,
            minimum, maximum and sum of each channel in the source's units. A pixel size adds physical measures.
            The regions of a volume have `volume`, `surface` and three axes. Those take voxels as cubes, and their
            `_physical` twins have the voxels' true sides.

        Raises
        ------
        NotFoundError
            If there is no such level, or `output.regions` was off.
        SettingsError
            If labels or a parent have another shape than the image, or the labels are no union of a tree's leaves.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> result.regions("refined").area.tolist()
        [256, 256, 256, 256]
        >>> result.regions("merge_n1").max_0.tolist()
        [240.0]
        >>> result.regions("refined", parent=squares > 100).parent.tolist()
        [0, 0, 1, 1]
        """
        return as_frame(self.columns(level, parent=parent, channel_names=channel_names))

    def columns(
        self,
        level: str | ArrayLike,
        *,
        parent: "Parent | None" = None,
        channel_names: bool = False,
        rows: slice = ALL_ROWS,
    ) -> dict[str, Array]:
        """Read the columns of `regions` as arrays, which is faster for many small images.

        Parameters
        ----------
        level, parent, channel_names
            As for `regions`.
        rows
            Only these rows, as a slice with no step. Of a stored level no others are read, which suits a slide.

        Returns
        -------
        dict
            Each column by its name, in order.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> modeseek.segment(squares).columns("refined")["area"].tolist()
        [256, 256, 256, 256]
        """
        _require_no_step(rows)
        labels: WindowReader
        if isinstance(level, str):
            labels = partial(self.level, level)
            gates = self.gates if formulas_of(self.config, level) else {}
            columns = assay_rows(self, level, rows).columns(gates, channel_names=channel_names)
        else:
            given = checked_labels(level, self.shape, "level")
            labels = given.__getitem__
            measured = only_rows(self._levels.measured(rows_of_labels(given, self._levels)), rows)
            columns = self._finished(Kind.PARTITION, measured, labels, {})
            columns = self._assay.named(columns) if channel_names else columns
        own = self.config.objects.get(level) if isinstance(level, str) else None
        is_stored = own is not None and isinstance(parent, str) and parent == own.parent
        if parent is not None and not is_stored:
            columns.pop("parent_class", None)
            columns |= only_rows(parent_columns(self, labels, parent), rows)
        return columns

    def _own_columns(self, level: str, rows: slice) -> dict[str, Array]:
        """The columns that a level has without any other."""
        part = self._holding(level)
        columns = part.columns(level, rows) | part.details(level, rows)  # a spot's exact place replaces its centroid
        parent = self.config.objects[level].parent if level in self._sets else None
        if parent and self.config.kind_of(parent) is Kind.CLASSES:
            columns["parent_class"] = classes_of(columns["parent"], self.class_names(parent))
        return self._finished(self.config.kind_of(level), columns, partial(self.level, level), self.class_names(level))

    def _finished(
        self, kind: Kind, columns: dict[str, Array], labels: WindowReader, class_names: dict[int, str]
    ) -> dict[str, Array]:
        if self._ground:
            columns |= physical_columns(columns, self._ground, self.shape, labels)
        return region_values(kind, columns, class_names)

    @property
    def _assay(self) -> Assay:
        def whole_column(level: str, column: str) -> Array:
            return self._holding(level).whole_column(level, column)

        return Assay(self.config, self.description.channel_names, self._own_columns, whole_column)

    @cached_property
    def gates(self) -> dict[str, str]:
        """The formula of each gate, with the threshold that was found in the place of any `auto`."""
        if not any(parse(text).automatic for text in self.config.gates.values()):
            return dict(self.config.gates)
        found = (
            self._find_gates()
            if self._find_gates
            else automatic_gates(self.config, lambda level: [assay_rows(self, level)])
        )
        return self.config.gates | found

    def region_means(self, level: str) -> Array:
        """Read the mean values of one level's regions.

        Parameters
        ----------
        level
            One of `levels`, or a cut such as "merge_0.03" or "scale_n12".

        Returns
        -------
        means : (region, c) float64
            In the source's units, and in order of label. In a partition, label k is row k - 1.

        Raises
        ------
        NotFoundError
            As for `regions`.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> result.region_means("refined").tolist()
        [[0.0], [80.0], [160.0], [240.0]]
        """
        return self._holding(level).means(level)[1]

    def n_missing(self, level: str, *, rows: slice = ALL_ROWS) -> Array:
        """Count the values that the region table leaves out, since they are NaN, infinite or fill.

        Parameters
        ----------
        level
            One of `levels`, or a cut such as "merge_0.03" or "scale_n12".
        rows
            As for `columns`.

        Returns
        -------
        counts : (region, c) float64
            Only a channel that is not segmented can have any. NaN if an older store cannot tell.

        Raises
        ------
        NotFoundError
            As for `regions`.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> image = np.ones((16, 16, 2))
        >>> image[0, :3, 1] = np.nan
        >>> modeseek.segment(image, {"input": {"channels": [0]}}).n_missing("refined").tolist()
        [[0.0, 3.0]]
        """
        _require_no_step(rows)
        return self._holding(level).missing(level, rows)

    def mean_color(self, level: str, window: Window = WHOLE) -> Array:
        """Paint each region in its mean value.

        Parameters
        ----------
        level
            One of `levels`, or a cut such as "merge_0.03" or "scale_n12".
        window
            The rows and columns to paint, as two slices, which may have steps.

        Returns
        -------
        picture : (y, x, c) float64
            In the source's units, and NaN for no-data.

        Raises
        ------
        NotFoundError
            As for `regions`.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> result.mean_color("refined")[0, -1].tolist()
        [80.0]
        """
        labels = self.level(level, window)
        n_gaps = 0
        if self.config.kind_of(level) is not Kind.PARTITION:
            last_label, _ = self._holding(level).means(level, slice(-1, None))
            n_gaps = int(last_label.max(initial=0)) - self.n_regions(level)
        in_table, means = self._holding(level).means(level, rows_spanning(labels, n_gaps))
        return painted(means, row_numbers(in_table, labels))

    def adjacency(self, level: str) -> pd.DataFrame:
        """List the regions of one level that touch.

        Parameters
        ----------
        level
            One of `levels`, or a cut such as "merge_0.03" or "scale_n12".

        Returns
        -------
        pandas.DataFrame
            One row for each pair of labels `a` < `b`, with the `length` of their border in pixel sides, or in
            the faces of voxels.

        Raises
        ------
        NotFoundError
            If there is no such level.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> result.adjacency("refined").values.tolist()
        [[1, 2, 16], [1, 3, 16], [2, 4, 16], [3, 4, 16]]
        """
        return adjacency(partial(self.level, level), self.shape)

    def boundaries(self, window: Window = WHOLE) -> xr.Dataset:
        """Compute Song et al.'s boundary maps of the level `pre`.

        Parameters
        ----------
        window
            The rows and columns to compute, as two slices, which may have steps. They then lack any georeference.

        Returns
        -------
        xarray.Dataset
            Three maps (y, x): B has all boundary pixels, B0 the spurious ones, and B1 those on an edge. Such a
            pixel holds its label in `pre`, and every other holds 0.

        Raises
        ------
        NotFoundError
            If the result lacks the level `pre`, or M(s).

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> list(result.boundaries())
        ['B', 'B0', 'B1']
        """
        from modeseek.results.images.boundary_maps import NAMES, read_maps  # here, since it loads numba

        readers = partial(self.level, "pre"), partial(self.read, "convergence")
        maps = read_window(partial(read_maps, *readers, self.description, self.config.refine), self.shape, window)
        on_map = self._map_coordinates if window == WHOLE else {}
        rasters = (placed(xr.DataArray(values, dims=dims_of(self.shape)), on_map, nodata=0) for values in maps)
        return xr.Dataset(dict(zip(NAMES, rasters, strict=True)))

    def plot(self, levels: Sequence[str] | str | None = None, window: Window | None = None) -> "Figure":
        """Draw the source, M(s), the boundaries of some levels, the lifetime map and the trees.

        A volume is drawn as three sections at true proportions, which meet in an object of the first level.

        Parameters
        ----------
        levels
            The levels to draw. By default, those of models and named sets, and those of refined, stable and
            objects that the result has. Sets of objects share one panel, each in its own colour.
        window
            The rows and columns to draw, as two slices, or three with a volume's z. By default, the whole image.

        Returns
        -------
        matplotlib.figure.Figure
            It shows in a notebook, and needs no screen.

        Raises
        ------
        NotFoundError
            If there is no such level.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> result = modeseek.segment(squares)
        >>> result.plot("refined").savefig("squares.png")
        """
        from modeseek.view.figures import plot  # here, since `view` is written against this class

        return plot(self, levels, window)

    @cached_property
    def _map_coordinates(self) -> dict[str, xr.Variable]:
        return map_coordinates(self.description)

    @cached_property
    def _ground(self) -> Ground | None:
        return ground_for(self.description)

    @property
    def _size_as_text(self) -> str:
        return f"{' x '.join(map(str, self.shape))} {'pixels' if len(self.shape) == 2 else 'voxels'}"

    def __repr__(self) -> str:
        counts = ", ".join(f"{level} {self.n_regions(level):,}" for level in self.levels)
        name = f" {self.id!r}" if self.id else ""
        return f"<modeseek.Result{name}: {self._size_as_text}; regions: {counts}>"

    def _repr_html_(self) -> str:
        title = f"{escape(self.id or 'Result')}: {self._size_as_text}"
        return f"<p>{title}</p>{self.metrics.to_dataframe().to_html()}"


# The name of a level, labels (y, x), or another result and the name of its level.
Parent = str | ArrayLike | tuple[Result, str]


def assay_rows(result: Result, level: str, rows: slice = ALL_ROWS) -> FamilyRows:
    """Some rows of a level, for its formulas to be computed on."""
    return result._assay.rows(level, result._own_columns(level, rows))


def parent_columns(result: Result, labels: WindowReader, parent: Parent) -> dict[str, Array]:
    """Say where each of these labels but 0 lies, in their order."""
    match (result, parent) if isinstance(parent, str) else parent:
        case (Result() as other, str() as level):
            if other.shape != result.shape:
                raise SettingsError(
                    f"The parent has the shape {other.shape}, not {result.shape}. Give a result of the same image."
                )
            parents = find_parents(labels, partial(other.level, level), result.shape)
            if other.config.kind_of(level) is Kind.CLASSES:
                return {"parent": parents, "parent_class": classes_of(parents, other.class_names(level))}
            return {"parent": parents}
        case Result():
            raise SettingsError('Say which level of that result is the parent, as in parent=(other, "classes").')
    given = checked_labels(cast(ArrayLike, parent), result.shape, "parent")
    return {"parent": find_parents(labels, given.__getitem__, result.shape)}


def _require_no_step(rows: slice) -> None:
    if not isinstance(rows, slice) or rows.step not in (None, 1):
        raise SettingsError(f"rows must be a slice with no step, such as slice(1000), not {rows!r}.")
