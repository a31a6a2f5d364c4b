"""Evaluate a perceptron. Each input's result depends on that input alone, to the last bit, so tiles agree."""

from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.predictors import Network
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES, load, registers, splat, store

# A step of the kernel gives _GROUP outputs for _VECTORS vectors of inputs, which about fills the registers.
_GROUP = 4
_VECTORS = 4 if LANES == 16 else 2
_SUMS = _GROUP * _VECTORS
# Inputs are evaluated this many at a time, one in each lane.
CHUNK = _VECTORS * LANES


class Packed(NamedTuple):
    """A network as the kernels read it. Each layer's outputs are padded to whole groups."""

    weights: Array  # layer after layer, each as (group, 1 + input, _GROUP) with the constants first
    sizes: Array  # (layer, 2): the numbers of inputs and of groups

    @classmethod
    def of(cls, network: Network) -> Self:
        parts = []
        for layer in network.layers:
            padded = np.pad(np.roll(layer, 1, axis=1), ((0, -len(layer) % _GROUP), (0, 0)))
            parts.append(padded.reshape(-1, _GROUP, layer.shape[1]).transpose(0, 2, 1))
        sizes = [(part.shape[1] - 1, len(part)) for part in parts]
        return cls(np.concatenate([part.ravel() for part in parts]), np.array(sizes, np.int64))

    @property
    def widest(self) -> int:
        """The most inputs or outputs of any layer."""
        return int(max(self.sizes[:, 0].max(), _GROUP * self.sizes[:, 1].max()))


def evaluate_chunks(network: Packed, inputs: Array) -> Array:
    """Turn inputs (chunk, input, CHUNK) into outputs (chunk, output, CHUNK), with those that are padding."""
    if inputs.shape[1:] != (network.sizes[0, 0], CHUNK):
        raise ValueError(f"The network takes {network.sizes[0, 0]} inputs, not chunks of the shape {inputs.shape[1:]}.")
    outputs = np.empty((len(inputs), _GROUP * network.sizes[-1, 1], CHUNK), np.float32)
    between = np.empty((2, network.widest, CHUNK), np.float32)
    _evaluate(network, plain(inputs, np.float32), between, outputs)
    return outputs


def evaluate_rows(network: Network, rows: Array) -> Array:
    """Turn inputs (row, input) into outputs (row, output)."""
    padded = np.zeros((len(rows) + -len(rows) % CHUNK, rows.shape[1]), np.float32)
    padded[: len(rows)] = rows
    outputs = evaluate_chunks(Packed.of(network), padded.reshape(-1, CHUNK, rows.shape[1]).transpose(0, 2, 1))
    return outputs.transpose(0, 2, 1).reshape(-1, outputs.shape[1])[: len(rows), : network.n_outputs]


@pixel_kernel
def _evaluate(network: Packed, inputs: Array, between: Array, outputs: Array) -> None:
    n_layers = len(network.sizes)
    for chunk in range(len(inputs)):
        position = 0
        source = inputs[chunk]
        for layer in range(n_layers):
            is_last = layer == n_layers - 1
            target = outputs[chunk] if is_last else between[layer % 2]
            floor = np.float32(-np.inf) if is_last else np.float32(0)
            n_inputs = network.sizes[layer, 0]
            for group in range(network.sizes[layer, 1]):
                _evaluate_group(network.weights[position:], n_inputs, source, floor, target, group * _GROUP)
                position += (1 + n_inputs) * _GROUP
            source = target


@helper
def _evaluate_group(weights: Array, n_inputs: int, source: Array, floor: float, target: Array, first: int) -> None:
    sums = registers(_SUMS)
    for output in range(_GROUP):
        for vector in range(_VECTORS):
            sums[output * _VECTORS + vector] = splat(weights[output])
    for index in range(n_inputs):
        for output in range(_GROUP):
            weight = splat(weights[np.uint64((1 + index) * _GROUP + output)])
            for vector in range(_VECTORS):
                sums[output * _VECTORS + vector] += weight * load(source, index * CHUNK + vector * LANES)
    for output in range(_GROUP):
        for vector in range(_VECTORS):
            store(target, (first + output) * CHUNK + vector * LANES, max(sums[output * _VECTORS + vector], floor))


@helper
def evaluate_one(network: Packed, values: Array) -> np.float32:
    """Give the first output for the one input at the start of `values`, which has room for twice `widest`."""
    source = values[: values.size // 2]
    target = values[values.size // 2 :]
    position = 0
    for layer in range(len(network.sizes)):
        n_inputs = network.sizes[layer, 0]
        floor = np.float32(-np.inf) if layer == len(network.sizes) - 1 else np.float32(0)
        for group in range(network.sizes[layer, 1]):
            sums = _sums_of_group(network.weights[position:], n_inputs, source)
            for output in range(_GROUP):
                target[group * _GROUP + output] = max(sums[output], floor)
            position += (1 + n_inputs) * _GROUP
        source, target = target, source
    return source[0]


@helper
def _sums_of_group(weights: Array, n_inputs: int, source: Array) -> tuple[float, float, float, float]:
    """Each addition to a sum must wait for the one before, so the _GROUP sums are made side by side."""
    first, second, third, fourth = weights[0], weights[1], weights[2], weights[3]
    for index in range(n_inputs):
        value = source[index]
        row = weights[np.uint64((1 + index) * _GROUP) :]
        first += row[0] * value
        second += row[1] * value
        third += row[2] * value
        fourth += row[3] * value
    return first, second, third, fourth
