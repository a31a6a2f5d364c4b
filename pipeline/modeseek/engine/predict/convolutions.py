"""The two convolutional networks of a model of instances, and running them with onnxruntime.

Each is written once, in terms of `Operations`. Here those build an ONNX graph; `learning.descent` has two more
kinds, which can be differentiated.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.predictors import Appearance, ConvolutionalNetwork
from modeseek.engine.predict.contrast import N_PLANES, contrast_planes

# For each pixel: the log-odds that it is in an object and on an outline, and its shift towards its object's centre.
IS_OBJECT, IS_OUTLINE, SHIFT_Y, SHIFT_X = range(4)
N_OUTPUTS = 4
# For each square of the probe, the log-odds of what it holds: objects of one of the sizes, nothing, or objects whose
# contrast is inverted. The sizes are diameters in the probe's pixels.
SIZES = 2 ** np.arange(1, 7.01, 1 / 3)
NOTHING = SIZES.size
INVERTED = NOTHING + 1


class Layer(NamedTuple):
    """A convolution. Its weights are a matrix: a row for each output, of (y, x, input) and then a constant."""

    n_inputs: int
    n_outputs: int
    side: int = 3
    stride: int = 1

    @property
    def padding(self) -> int:
        return (self.side - 1) // 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_outputs, self.side**2 * self.n_inputs + 1


class Operations(Protocol):
    def convolve(self, x: Any, name: str) -> Any: ...

    def relu(self, x: Any) -> Any: ...

    def add(self, x: Any, y: Any) -> Any: ...

    def doubled(self, x: Any) -> Any:
        """Repeat each pixel twice along both axes."""


@dataclass(frozen=True, eq=False)
class Architecture:
    layers: Mapping[str, Layer]
    forward: Callable[[Operations, Any], Any]
    multiple: int  # of which the sides of its input must be
    cell: int  # the side of the cells on which its contrast planes are measured


def _step(ops: Operations, x: Any, name: str) -> Any:
    return ops.relu(ops.convolve(x, name))


def _residual(ops: Operations, x: Any, name: str) -> Any:
    return ops.relu(ops.add(x, ops.convolve(_step(ops, x, f"{name} a"), f"{name} b")))


def _joined(ops: Operations, fine: Any, coarse: Any, name: str) -> Any:
    return ops.add(fine, ops.doubled(ops.convolve(coarse, name)))


def _shifts(ops: Operations, planes: Any) -> Any:
    """A U-Net that never works at full size. It gives the outputs of four pixels at each place of half the size."""
    half = _step(ops, _step(ops, planes, "to 2"), "at 2")
    quarter = _residual(ops, _step(ops, half, "to 4"), "at 4")
    eighth = _residual(ops, _step(ops, quarter, "to 8"), "at 8")
    sixteenth = _residual(ops, _step(ops, eighth, "to 16"), "at 16")
    eighth = _step(ops, _joined(ops, eighth, sixteenth, "from 16"), "back at 8")
    quarter = _residual(ops, _joined(ops, quarter, eighth, "from 8"), "back at 4")
    half = _step(ops, _joined(ops, half, quarter, "from 4"), "back at 2")
    return ops.convolve(half, "out")


def _sizes(ops: Operations, planes: Any) -> Any:
    quarter = _step(ops, _step(ops, _step(ops, planes, "to 2"), "to 4"), "at 4")
    eighth = _step(ops, _step(ops, quarter, "to 8"), "at 8")
    sixteenth = _residual(ops, _step(ops, eighth, "to 16"), "at 16")
    coarsest = _residual(ops, _step(ops, sixteenth, "to 32"), "at 32")
    return ops.convolve(_step(ops, _joined(ops, sixteenth, coarsest, "from 32"), "back at 16"), "out")


def _pair(name: str, width: int) -> dict[str, Layer]:
    return {f"{name} a": Layer(width, width), f"{name} b": Layer(width, width)}


SHIFT_NETWORK = Architecture(
    layers={
        "to 2": Layer(N_PLANES, 16, side=4, stride=2),
        "at 2": Layer(16, 16),
        "to 4": Layer(16, 48, stride=2),
        **_pair("at 4", 48),
        "to 8": Layer(48, 64, stride=2),
        **_pair("at 8", 64),
        "to 16": Layer(64, 96, stride=2),
        **_pair("at 16", 96),
        "from 16": Layer(96, 64, side=1),
        "back at 8": Layer(64, 64),
        "from 8": Layer(64, 48, side=1),
        **_pair("back at 4", 48),
        "from 4": Layer(48, 16, side=1),
        "back at 2": Layer(16, 16),
        "out": Layer(16, 4 * N_OUTPUTS),
    },
    forward=_shifts,
    multiple=16,
    cell=4,
)
SIZE_NETWORK = Architecture(
    layers={
        "to 2": Layer(N_PLANES, 16, side=4, stride=2),
        "to 4": Layer(16, 32, stride=2),
        "at 4": Layer(32, 32),
        "to 8": Layer(32, 48, stride=2),
        "at 8": Layer(48, 48),
        "to 16": Layer(48, 48, stride=2),
        **_pair("at 16", 48),
        "to 32": Layer(48, 48, stride=2),
        **_pair("at 32", 48),
        "from 32": Layer(48, 48, side=1),
        "back at 16": Layer(48, 48),
        "out": Layer(48, INVERTED + 1, side=1),
    },
    forward=_sizes,
    multiple=32,
    cell=8,
)


def kernel_of(weights: Any, layer: Layer) -> Any:
    """Give a layer's weights without the constants, as (output, y, x, input)."""
    return weights[:, :-1].reshape(layer.n_outputs, layer.side, layer.side, layer.n_inputs)


def planes_for(architecture: Architecture, values: Array, valid: Array, appearance: Appearance) -> Array:
    """Give the contrast planes of values (1 or 3, y, x), with no-data added below and to the right as is needed."""
    filling = [(0, -side % architecture.multiple) for side in valid.shape]
    return contrast_planes(np.pad(values, [(0, 0), *filling]), np.pad(valid, filling), appearance, architecture.cell)


def run_network(architecture: Architecture, network: ConvolutionalNetwork, planes: Array) -> Array:
    """Turn planes (N_PLANES, y, x) into outputs (output, y, x), on one thread."""
    return _session(architecture, network).run(None, {"planes": planes[np.newaxis]})[0][0]


@lru_cache(maxsize=4)
def _session(architecture: Architecture, network: ConvolutionalNetwork) -> Any:
    """A model file holds only numbers. The graph is always this code's own, so a file cannot bring another."""
    import onnxruntime  # slow to import, and a run without a model does not need it

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for each shape of window
    graph = _OnnxOperations(architecture, network)
    model = graph.model(architecture.forward(graph, "planes"))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class _OnnxOperations:
    """Each operation adds a node to the graph, and gives the name of its output."""

    def __init__(self, architecture: Architecture, network: ConvolutionalNetwork) -> None:
        import onnx

        self._onnx = onnx
        self._layers = architecture.layers
        self._weights = network.layers
        self._nodes: list[Any] = []

    def _node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"node {len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _constant(self, values: Array) -> str:
        return self._node("Constant", value=self._onnx.numpy_helper.from_array(values))

    def convolve(self, x: str, name: str) -> str:
        layer = self._layers[name]
        kernel = self._constant(kernel_of(self._weights[name], layer).transpose(0, 3, 1, 2))
        constants = self._constant(self._weights[name][:, -1])
        return self._node("Conv", x, kernel, constants, strides=[layer.stride] * 2, pads=[layer.padding] * 4)

    def relu(self, x: str) -> str:
        return self._node("Relu", x)

    def add(self, x: str, y: str) -> str:
        return self._node("Add", x, y)

    def doubled(self, x: str) -> str:
        scales = self._constant(np.array([1, 1, 2, 2], np.float32))
        return self._node("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")

    def model(self, output: str) -> bytes:
        helper = self._onnx.helper
        floats = self._onnx.TensorProto.FLOAT
        planes = helper.make_tensor_value_info("planes", floats, [1, N_PLANES, "y", "x"])
        graph = helper.make_graph(
            self._nodes, "network", [planes], [helper.make_tensor_value_info(output, floats, None)]
        )
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]).SerializeToString()
