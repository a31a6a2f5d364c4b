"""`Result` and `Collection` as users get them: the classes of `results`, with methods that draw and export.

`view` and `export` are written against `results`, so `results` cannot call them. These subclasses lie above both.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from modeseek.config import ClusterSettings
from modeseek.core.boxes import Window
from modeseek.core.locations import Place
from modeseek.flow.progress import Progress
from modeseek.results.collections import collection
from modeseek.results.images import result
from modeseek.results.series.stacks import Stack, Stacks

if TYPE_CHECKING:  # matplotlib and the exporters' libraries are imported when they are needed
    from distributed import Client
    from matplotlib.figure import Figure


class Result(result.Result):
    """The segmentation of one image. `segment` returns one, and a `Collection` holds many.

    Arrays of a stored result are read when their values are asked for. Such a result is one version of its image:
    if a run replaces that, or its data is damaged, reads raise a `StoreError`.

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

    def plot(self, levels: Sequence[str] | str | None = None, window: Window | None = None) -> "Figure":
        """Draw the source, M(s), the boundaries of some levels, the lifetime map and the trees.

        Parameters
        ----------
        levels
            The levels to draw. By default, those of refined, stable and objects that the result has.
        window
            The rows and columns to draw, as two slices. By default, the whole image.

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
        from modeseek.view.figures import plot

        return plot(self, levels, window)


class Collection(collection.Collection[Result]):
    """The finished images of a store, as a lazy mapping from id to `Result`. `open` returns one.

    The ids and the metrics are read once, so open the store again to see new images. An id that is unknown, or
    whose image failed, raises a `NotFoundError`.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
    >>> len(collection), collection["a"].shape
    (2, (32, 32))
    """

    _result_type = Result

    @cached_property
    def stacks(self) -> Stacks:
        """Each `Stack` by its id: the planes of one file, or images that differ only in t or z.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> movie = xr.DataArray([squares, np.roll(squares, 2, 1)], dims=("time", "y", "x"))
        >>> modeseek.open(modeseek.run(movie, "movie.zarr").store).stacks["stack"].labels.dims
        ('t', 'level', 'y', 'x')
        """
        return Stacks(self)

    def stack_of(self, image_id: str) -> Stack | None:
        """Find the stack that an image is a plane of.

        Parameters
        ----------
        image_id
            The whole id of a finished image.

        Returns
        -------
        Stack or None
            None if no stack has that image.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> movie = xr.DataArray([squares, np.roll(squares, 2, 1)], dims=("time", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(movie, "movie.zarr").store)
        >>> collection.stack_of(next(iter(collection)))
        <modeseek.Stack 'stack': t: 2>
        """
        return self.stacks.with_plane(image_id)

    def report(self, folder: Place, *, n_overlays: int = 48, overwrite: bool = False) -> Path:
        """Write an HTML report that opens from disk, with no network.

        Parameters
        ----------
        folder
            The local folder to write index.html into.
        n_overlays
            How many images to draw: the worst first, then an even sample. The fewer, the more pixels each has.
        overwrite
            Replace a report that is there already.

        Returns
        -------
        pathlib.Path
            The page.

        Raises
        ------
        SettingsError
            If the page exists and `overwrite` is off, or it cannot be written.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> collection.report("report", overwrite=True).name
        'index.html'
        """
        from modeseek.view.report.page import report

        return report(self, folder, n_overlays=n_overlays, overwrite=overwrite)

    def export(
        self,
        folder: Place,
        format: str,
        levels: Sequence[str] | str | None = None,
        *,
        pixels: bool = False,
        simplify: float = 0.0,
        stack: bool = False,
        link: bool = False,
        channel_names: bool = False,
        parent: str | None = None,
        overwrite: bool = False,
        client: "Client | None" = None,
        cluster: ClusterSettings | None = None,
        progress: Progress | None = None,
    ) -> list[Path]:
        """Write labels, polygons or tables for other programs.

        Parameters
        ----------
        folder
            The local folder to write into.
        format
            "tiff", "ome-zarr", "geojson", "gpkg", "csv" or "parquet".
        levels
            The levels to write, which may be cuts such as "merge_n50". By default, all that are stored.
        pixels
            Write polygons in pixel coordinates, even where the source has a georeference.
        simplify
            Smooth away steps of about this many pixels from polygons. Neighbours still fit each other.
        stack
            Write one TIFF, OME-Zarr or GeoJSON for each of `stacks`, in place of one for each plane.
        link
            Give each object one number throughout its stack, as `Stack.link` does. CSV, Parquet and GeoPackage
            also get the table `linked`, with one row for each.
        channel_names
            Name the columns of channels by their names, in place of their numbers.
        parent
            A level. Each row then says which of its regions the row's lies in.
        overwrite
            Replace files that are there already. Without it, nothing is written if one of them exists.
        client
            The Dask cluster to work on. Its workers must see `folder`.
        cluster
            The cluster to start if there is no `client`, as in `Config.cluster`. By default a small export is done
            in this process, and a large one on this machine's cores.
        progress
            Is updated as images are written, for another thread to read.

        Returns
        -------
        list of pathlib.Path
            What was written.

        Raises
        ------
        NotFoundError
            If there is no such level.
        SettingsError
            If there is no such format, or a file is in the way or cannot be written.
        ClusterError
            If the cluster cannot do the work.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> [path.name for path in collection.export("labels", "tiff", "refined", overwrite=True)]
        ['a.refined.tif', 'b.refined.tif']
        """
        from modeseek.export.request import Request
        from modeseek.export.steps import Export

        request = Request(
            format,
            [levels] if isinstance(levels, str) else list(levels or ()),
            pixels=pixels,
            simplify=simplify,
            stack=stack,
            link=link,
            channel_names=channel_names,
            parent=parent,
        )
        export = Export(self, folder, request)
        export.run(overwrite=overwrite, client=client, cluster=cluster, progress=progress or Progress())
        return list(export.paths())
