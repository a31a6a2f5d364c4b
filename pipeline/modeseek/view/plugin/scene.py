"""The layers that show one image of a store."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from napari.layers import Image, Labels, Layer, Tracks
from napari.utils import CyclicLabelColormap

from modeseek import Collection, NotFoundError
from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.results.images.result import Result
from modeseek.results.windows import LazyArray, Position
from modeseek.view.interactive.looks import Look, class_colours, label_colours, looks_of, pixel_scale
from modeseek.view.interactive.pyramids import Resolution, as_arrays, result_pyramid, steps_for
from modeseek.view.interactive.source import OpenSource, StackSources
from modeseek.view.plugin.widgets import as_text
from modeseek.view.sets import opening_level, outlines_of
from modeseek.view.sheets import crossing_in

CONVERGENCE = "M(s)"
_CONVERGENCE_LIMITS = (0, 10)
_MOST_FEATURE_ROWS = 200_000  # a longer table would stall the window


def style_of(kind: Kind) -> dict[str, Any]:
    """Outlines leave the image its colours. Classes are areas, which outlines would not tell apart."""
    if kind is Kind.CLASSES:
        return {"opacity": 0.4, "colormap": CyclicLabelColormap(colors=class_colours())}
    return {"opacity": 1, "contour": 1}


class Scene:
    """Layers are slow to make, so those of the last image are given the next one's data wherever they fit it."""

    def __init__(self, viewer: Any, collection: Collection) -> None:
        self.viewer = viewer
        self.collection = collection
        self.source: OpenSource | None = None  # None where a stack has no plane
        self.stack: StackSources | None = None
        self.layers: dict[str, Layer] = {}  # by our own keys: users and napari rename layers
        self._tables: dict[str, Callable[[], pd.DataFrame]] = {}  # that wait for their layer to be shown
        self.table_error = ""  # why a layer of this image has no table
        self._outlines = outlines_of(collection.config)
        self._is_visible = {level: outline.is_shown for level, outline in self._outlines.items()}
        self._is_visible[opening_level(collection.config)] = True
        self._form: object = None  # what two images must share for one's layers to take the other's data
        self._shape: Shape = ()
        self._needs_fitting = False
        self.n_axes = 3 if collection.config.input.volumes else 2  # of each image
        self._scale = (1.0,) * self.n_axes
        self._unit = "pixel"

    @property
    def result(self) -> Result | None:
        return self.source.result if self.source else None

    @property
    def position(self) -> Position:
        """Where the sliders of the stack are."""
        n_sliders = self.stack.planes.ndim if self.stack else 0
        return tuple(self.viewer.dims.current_step[-self.n_axes - n_sliders : -self.n_axes])

    def set_sliders(self, position: Position) -> None:
        for axis, index in enumerate(position, start=self.viewer.dims.ndim - self.n_axes - len(position)):
            self.viewer.dims.set_current_step(axis, index)

    def show(self, planes: xr.DataArray, position: Position) -> None:
        has_lost_sliders = planes.ndim and self.viewer.dims.ndim < self.n_axes + planes.ndim  # with a deleted layer
        earlier_form = self._form
        if self.stack is None or not self.stack.planes.equals(planes) or has_lost_sliders:
            self._show_stack(StackSources(self.collection, planes), position)
        assert self.stack is not None
        self.set_sliders(position)
        self.source = self.stack.at(position)
        if self.source:
            self._show_result(self.source.result)
        else:
            self.remove(CONVERGENCE, *self.collection.config.stored_levels)
        if self._form != earlier_form:
            self._set_up_viewer([str(dim) for dim in planes.dims])

    def fit_view(self) -> None:
        """Images of one size keep the zoom. Call this once all layers are of the new image."""
        if self._needs_fitting:
            self.viewer.reset_view()
            if self.n_axes == 3 and self.result:
                self._show_slice_with_objects(self.result)
        self._needs_fitting = False

    def _show_slice_with_objects(self, result: Result) -> None:
        z, _, _ = crossing_in(result, Box.of(result.shape), [opening_level(result.config)])
        self.viewer.dims.set_point(self.viewer.dims.ndim - 3, z * self._scale[0])

    def _show_stack(self, stack: StackSources, position: Position) -> None:
        source = stack.at(position)
        assert source is not None
        description = source.result.description
        looks = looks_of(description, source.overview, source.name, is_rgb=source.is_rgb) if source.has_pixels else []
        pyramids = [stack.arrays(look, source) for look in looks]
        self._scale, self._unit = pixel_scale(description, self.n_axes)
        kinds = [(look.name, look.is_rgb, each[0].dtype, len(each)) for look, each in zip(looks, pyramids, strict=True)]
        shape = source.result.shape
        axes = dict(stack.planes.sizes)
        form = (shape if len(steps_for(shape)) > 1 else "no pyramid", axes, self._scale, self._unit, kinds)
        is_alike = form == self._form
        if not is_alike:
            self.remove(*self.layers)
        if self.stack:
            self.stack.close()
        self.stack = stack
        self._form = form
        for number, (look, pyramid) in enumerate(zip(looks, pyramids, strict=True)):
            self._put_source(number, look, pyramid, len(axes))
        if not looks and axes:  # the sliders need a layer with their axes
            blank = np.zeros(stack.planes.shape + (1,) * self.n_axes, np.uint8)
            self._put_source(0, Look(source.name, (0,), "gray", (0, 1)), [blank], len(axes))
        self._needs_fitting = not is_alike or shape != self._shape
        self._shape = shape

    def _set_up_viewer(self, stack_axes: Sequence[str]) -> None:
        """Call this once the layers of another form of image are all there."""
        names = (*stack_axes, *"zyx"[-self.n_axes :])
        self.viewer.dims.axis_labels = (*self.viewer.dims.axis_labels[: -len(names)], *names)
        self.viewer.canvas.overlays.scale_bar.visible = self._unit != "pixel"
        self.viewer.layers.selection.active = self.get(opening_level(self.collection.config))

    def _put_source(self, number: int, look: Look, pyramid: Sequence[LazyArray | Array], n_stack_axes: int) -> None:
        key = f"source {number}"
        limits = (0, 255) if look.is_rgb else look.limits
        if layer := self.get(key):
            _replace_data(layer, pyramid)
        else:
            layer = Image(
                _as_data(pyramid),
                name=as_text(look.name),
                rgb=look.is_rgb,
                multiscale=len(pyramid) > 1,
                colormap=look.colour,
                contrast_limits=limits,
                blending="additive" if number else "translucent_no_depth",
                visible=look.is_shown,
                scale=(1,) * n_stack_axes + self._scale,
                units=("pixel",) * n_stack_axes + (self._unit,) * self.n_axes,
            )
            self.layers[key] = layer
            self.viewer.layers.insert(number, layer)
        if not look.is_rgb:
            low, high = limits
            layer.contrast_limits_range = (min(low, 0), high + (high - low))
            layer.contrast_limits = limits

    def _show_result(self, result: Result) -> None:
        if result.has("convergence"):
            pyramid = result_pyramid(partial(result.read, "convergence"), result.shape)
            self.put(Image, CONVERGENCE, as_arrays(pyramid), colormap="magma", contrast_limits=_CONVERGENCE_LIMITS)
        self.table_error = ""
        beneath = [level for level in result.levels if level not in self._outlines]
        for level in (*beneath, *self._outlines):
            style = style_of(result.config.kind_of(level))
            if level in self._outlines:
                style["colormap"] = CyclicLabelColormap(colors=["transparent", self._outlines[level].colour])
            self.put(Labels, level, as_arrays(self.pyramid_of(result, level)), **style)
            self.describe(level, result, level)

    @staticmethod
    def pyramid_of(result: Result, level: str) -> list[Resolution]:
        return result_pyramid(partial(result.level, level), result.shape)

    def get(self, key: str) -> Any:
        """The layer, unless there is none or the user has deleted it."""
        layer = self.layers.get(key)
        return layer if layer is not None and layer in self.viewer.layers else None

    def put(
        self,
        kind: type[Layer],
        key: str,
        pyramid: Sequence[Any],
        box: Box | None = None,
        *,
        is_painted: bool = False,
        contour: int = 0,
        **options: Any,
    ) -> Any:
        """Show data that covers the image or a box of it. The `options` count only for a new layer."""
        corner = np.multiply(box.start if box else 0, self._scale)
        if layer := self.get(key):
            _replace_data(layer, pyramid)
            if box:
                layer.translate = corner
            return layer
        options.setdefault("visible", self._is_visible.get(key, False))
        if kind is Labels:
            options.setdefault("colormap", CyclicLabelColormap(colors=label_colours()))
        layer = kind(
            _as_data(pyramid),
            name=key.removeprefix("_"),  # that keeps a key of ours apart from the name of any set
            multiscale=len(pyramid) > 1,
            scale=self._scale,
            units=(self._unit,) * self.n_axes,
            translate=corner,
            **options,
        )
        if isinstance(layer, Labels):
            layer.contour = contour
        if isinstance(layer, Labels) and not is_painted:  # strokes here would not be kept
            layer.editable = False
            layer.events.editable.connect(lambda: setattr(layer, "editable", False))  # new data turns it on
        layer.events.visible.connect(lambda: self._load_table(key))
        self.layers[key] = layer
        self.viewer.add_layer(layer)
        return layer

    def put_tracks(self, key: str, arguments: dict[str, Any]) -> None:
        """Show tracks over a stack that has one slider."""
        self.remove(key)
        selected = self.viewer.layers.selection.active
        layer = Tracks(**arguments, scale=(1, *self._scale), units=("pixel",) + (self._unit,) * self.n_axes)
        self.layers[key] = layer
        self.viewer.add_layer(layer)
        self.viewer.layers.selection.active = selected

    def describe(self, key: str, result: Result, level: str, numbers: Callable[[], Array] | None = None) -> None:
        """Give a layer the region table of a level, once it is shown. `numbers` are its values, if not the labels."""

        def table() -> pd.DataFrame:
            if not result.has("regions") or result.n_regions(level) > _MOST_FEATURE_ROWS:
                return pd.DataFrame()
            try:
                regions = result.regions(level)
            except NotFoundError as error:  # a wrong formula must not cost the picture
                self.table_error = str(error)
                return pd.DataFrame()
            for name in regions.select_dtypes(exclude=["number", "bool"]):
                regions[name] = regions[name].map(lambda value: as_text(str(value)))
            return regions.assign(index=numbers() if numbers else regions["label"])

        self._tables[key] = table
        if not self.get(key).features.empty:
            self.get(key).features = pd.DataFrame()
        self._load_table(key)

    def _load_table(self, key: str) -> None:
        layer = self.get(key)
        if layer and layer.visible and key in self._tables:
            layer.features = self._tables.pop(key)()

    def hide(self, *keys: str) -> None:
        for layer in filter(None, map(self.get, keys)):
            layer.visible = False

    def remove(self, *keys: str) -> None:
        if shown := {key: layer for key in keys if (layer := self.get(key))}:
            with self.viewer.layers.batched_update():  # or napari collects all garbage after each
                for key, layer in shown.items():
                    self._is_visible[key] = layer.visible
                    self.viewer.layers.remove(layer)
        for key in keys:
            self.layers.pop(key, None)
            self._tables.pop(key, None)

    def pixel_at(self, world: Sequence[float]) -> tuple[int, int]:
        return round(world[-2] / self._scale[-2]), round(world[-1] / self._scale[-1])

    def close(self) -> None:
        self.remove(*self.layers)
        if self.stack:
            self.stack.close()
        self.stack = None
        self.source = None
        self._form = None


def _replace_data(layer: Layer, pyramid: Sequence[Any]) -> None:
    layer.data = _as_data(pyramid)
    if not layer.visible:
        layer.translate = layer.translate  # only this tells napari that a hidden layer has a new size


def _as_data(pyramid: Sequence[Any]) -> Any:
    return list(pyramid) if len(pyramid) > 1 else pyramid[0]
