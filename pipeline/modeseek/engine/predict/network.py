"""Evaluate a perceptron. Each input's result depends on that input alone, to the last bit, so tiles agree."""

from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.predictors import Network
from modeseek.engine.compiler.jit import aligned_zeros, helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES, load, registers, splat, store

# A step of the kernel gives _GROUP outputs for _VECTORS vectors of inputs, which about fills the registers.
_GROUP = 4
_VECTORS = 4 if LANES == 16 else 2
_SUMS = _GROUP * _VECTORS
# Inputs are evaluated this many at a time, one in each lane.
CHUNK = _VECTORS * LANES


class Packed(NamedTuple):
    """A network as the kernels read it. Each layer's outputs are padded to whole groups."""

    weights: Array  # layer after layer, each as (group, 1 + input, output of the group) with the constants first
    sizes: Array  # (layer, 2): the numbers of inputs and of outputs

    @classmethod
    def of(cls, network: Network, group: int = _GROUP) -> Self:
        """The default suits `evaluate_chunk`, and groups of CHUNK suit `evaluate_one`."""
        parts = []
        sizes = []
        for layer in network.layers:
            padded = np.zeros((len(layer) + -len(layer) % group, layer.shape[1]), np.float32)
            padded[: len(layer), 0] = layer[:, -1]
            padded[: len(layer), 1:] = layer[:, :-1]
            parts.append(padded.reshape(-1, group, layer.shape[1]).transpose(0, 2, 1).ravel())
            sizes.append((layer.shape[1] - 1, len(padded)))
        weights = aligned_zeros((sum(part.size for part in parts),), np.float32)
        return cls(np.concatenate(parts, out=weights), np.array(sizes, np.int64))

    @property
    def widest(self) -> int:
        """The most inputs or outputs of any layer."""
        return int(self.sizes.max())


def evaluate_rows(network: Network, rows: Array) -> Array:
    """Turn inputs (row, input) into outputs (row, output)."""
    return evaluate_columns(network, rows.T).T


def evaluate_columns(network: Network, columns: Array) -> Array:
    """Turn inputs (input, column) into outputs (output, column)."""
    n_inputs, n_columns = columns.shape
    if n_inputs != network.n_inputs:
        raise ValueError(f"The network takes {network.n_inputs} inputs, not {n_inputs}.")
    packed = Packed.of(network)
    padded = np.zeros((n_inputs, n_columns + -n_columns % CHUNK), np.float32)
    padded[:, :n_columns] = columns
    inputs = plain(padded.reshape(n_inputs, -1, CHUNK).transpose(1, 0, 2), np.float32)
    outputs = np.empty((len(inputs), packed.sizes[-1, 1], CHUNK), np.float32)
    _evaluate(packed, inputs, aligned_zeros((2, packed.widest, CHUNK), np.float32), outputs)
    return outputs[:, : network.n_outputs].transpose(1, 0, 2).reshape(network.n_outputs, -1)[:, :n_columns]


@pixel_kernel
def _evaluate(network: Packed, inputs: Array, between: Array, outputs: Array) -> None:
    for chunk in range(len(inputs)):
        evaluate_chunk(network, inputs[chunk], between, outputs[chunk])


@helper
def evaluate_chunk(network: Packed, inputs: Array, between: Array, outputs: Array) -> None:
    """Turn inputs (input, CHUNK) into outputs (output, CHUNK), with those that are padding.

    `between` (2, widest, CHUNK) is working space.
    """
    n_layers = len(network.sizes)
    position = 0
    source = inputs
    for layer in range(n_layers):
        is_last = layer == n_layers - 1
        target = outputs if is_last else between[layer % 2]
        floor = np.float32(-np.inf) if is_last else np.float32(0)
        n_inputs = network.sizes[layer, 0]
        for first in range(0, network.sizes[layer, 1], _GROUP):
            _evaluate_group(network.weights[position:], n_inputs, source, floor, target, first)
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
    """Give the first output for the one input at the start of `values`, which has room for twice `widest`.

    Here the lanes hold outputs, so the network must be packed in groups of CHUNK.
    """
    source = values[: values.size // 2]
    target = values[values.size // 2 :]
    sums = registers(_VECTORS)
    position = 0
    for layer in range(len(network.sizes)):
        floor = np.float32(-np.inf) if layer == len(network.sizes) - 1 else np.float32(0)
        for first in range(0, network.sizes[layer, 1], CHUNK):
            for vector in range(_VECTORS):
                sums[vector] = load(network.weights, position + vector * LANES)
            position += CHUNK
            for index in range(network.sizes[layer, 0]):
                for vector in range(_VECTORS):
                    sums[vector] += source[index] * load(network.weights, position + vector * LANES)
                position += CHUNK
            for vector in range(_VECTORS):
                store(target, first + vector * LANES, max(sums[vector], floor))
        source, target = target, source
    return source[0]
