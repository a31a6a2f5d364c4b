"""Fit a convolutional network by gradient descent, differentiated by autograd on numpy, or by PyTorch.

Both take planes and give outputs as (image, y, x, channel), and both give the same numbers but for rounding.

The steps are those of Muon (Jordan et al., 2024): each layer moves equally far in all directions of its gradient.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, Self

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from numpy.lib.stride_tricks import sliding_window_view

from modeseek.core.arrays import Array
from modeseek.engine.predict.convolutions import Architecture, Layer, kernel_of

Weights = Mapping[str, Array]
# The outputs, and a function from the gradient of a loss in the outputs to its gradient in the weights.
Pass = tuple[Array, Callable[[Array], Weights]]
Differentiate = Callable[[Architecture, Weights, Array], Pass]

_MOMENTUM = 0.9
_DECAY = 0.03
# The rate rises over the first of these shares of the steps, and falls to 0 over the last.
_RISING = 0.03
_FALLING = 0.7
# Directions of a gradient under this share of the strongest are mostly noise, and are not raised in full.
_FAINTEST = 0.01


def with_numpy(architecture: Architecture, weights: Weights, planes: Array) -> Pass:
    def forward(traced: Weights) -> Any:
        return architecture.forward(_NumpyOperations(architecture.layers, traced), planes)

    backward, outputs = autograd.make_vjp(forward)(dict(weights))
    return outputs, backward


def with_torch(architecture: Architecture, weights: Weights, planes: Array) -> Pass:
    """Works on a GPU if there is one."""
    import torch

    device = torch.accelerator.current_accelerator(check_available=True)
    traced = {name: torch.tensor(matrix, device=device, requires_grad=True) for name, matrix in weights.items()}
    inputs = torch.as_tensor(planes, device=device).permute(0, 3, 1, 2)
    operations = _TorchOperations(architecture.layers, traced, torch.nn.functional)
    outputs = architecture.forward(operations, inputs).permute(0, 2, 3, 1)

    def backward(slope: Array) -> Weights:
        gradients = torch.autograd.grad(outputs, list(traced.values()), torch.as_tensor(slope, device=device))
        return {name: gradient.cpu().numpy() for name, gradient in zip(traced, gradients, strict=True)}

    return outputs.detach().cpu().numpy(), backward


class _TorchOperations(NamedTuple):
    layers: Mapping[str, Layer]
    weights: Mapping[str, Any]
    functions: ModuleType  # PyTorch's, which is loaded only if it is used

    def convolve(self, x: Any, name: str) -> Any:
        layer = self.layers[name]
        kernel = kernel_of(self.weights[name], layer).contiguous().permute(0, 3, 1, 2)
        return self.functions.conv2d(x, kernel, self.weights[name][:, -1].contiguous(), layer.stride, layer.padding)

    def relu(self, x: Any) -> Any:
        return x.relu_()

    def add(self, x: Any, y: Any) -> Any:
        return x + y

    def doubled(self, x: Any) -> Any:
        return self.functions.interpolate(x, scale_factor=2)


class _NumpyOperations(NamedTuple):
    layers: Mapping[str, Layer]
    weights: Mapping[str, Any]

    def convolve(self, x: Any, name: str) -> Any:
        layer = self.layers[name]
        n_images, height, width, _ = x.shape
        rows = _affine(_windows(x, layer), self.weights[name])
        return anp.reshape(rows, (n_images, height // layer.stride, width // layer.stride, -1))

    def relu(self, x: Any) -> Any:
        return _relu(x)

    def add(self, x: Any, y: Any) -> Any:
        return x + y

    def doubled(self, x: Any) -> Any:
        return anp.repeat(anp.repeat(x, 2, axis=2), 2, axis=1)


@primitive
def _windows(x: Array, layer: Layer) -> Array:
    """Give a row for each pixel of the layer's output, with the inputs that it sees."""
    around = (layer.padding, layer.padding)
    windows = sliding_window_view(np.pad(x, ((0, 0), around, around, (0, 0))), (layer.side, layer.side), axis=(1, 2))
    return np.moveaxis(windows[:, :: layer.stride, :: layer.stride], 3, 5).reshape(-1, layer.shape[1] - 1)


def _from_windows(rows: Array, shape: tuple[int, ...], layer: Layer) -> Array:
    """Add each entry of the rows to the input that `_windows` took it from."""
    n_images, height, width, n_inputs = shape
    _, _, side, stride = layer
    windows = rows.reshape(n_images, height // stride, width // stride, side, side, n_inputs)
    padded = np.zeros((n_images, height + side, width + side, n_inputs), np.float32)
    for y, x in np.ndindex(side, side):
        padded[:, y : y + height : stride, x : x + width : stride] += windows[:, :, :, y, x]
    return padded[:, layer.padding :, layer.padding :][:, :height, :width]


# autograd's own forms of these two work in float64, at twice the time.
@primitive
def _affine(rows: Array, weights: Array) -> Array:
    return rows @ weights[:, :-1].T + weights[:, -1]


@primitive
def _relu(x: Array) -> Array:
    return np.maximum(x, 0)


defvjp(_windows, lambda _, x, layer: lambda slope: _from_windows(slope, x.shape, layer))
defvjp(_relu, lambda _, x: lambda slope: slope * (x > 0))
defvjp(
    _affine,
    lambda _, rows, weights: lambda slope: slope @ weights[:, :-1],
    lambda _, rows, weights: lambda slope: np.column_stack([slope.T @ rows, slope.sum(axis=0)]),
)


class TrainingBatch(NamedTuple):
    planes: Array  # (image, y, x, plane)
    loss: Callable[[Array], tuple[float, Array]]  # from the network's outputs, with its gradient in them


class Schedule(NamedTuple):
    n_steps: int
    rate: float

    def rate_at(self, step: int) -> float:
        done = (step + 0.5) / self.n_steps
        return self.rate * min(done / _RISING, 1, (1 - done) / _FALLING)


@dataclass
class Descent:
    """All that fitting needs in order to go on."""

    weights: dict[str, Array]
    momenta: dict[str, Array]
    step: int = 0

    @classmethod
    def starting_at(cls, weights: Weights) -> Self:
        momenta = {name: np.zeros_like(matrix) for name, matrix in weights.items()}
        return cls({name: matrix.copy() for name, matrix in weights.items()}, momenta)

    def advance(
        self, architecture: Architecture, differentiate: Differentiate, batch: TrainingBatch, schedule: Schedule
    ) -> float:
        """Take one step, and give the loss before it."""
        outputs, backward = differentiate(architecture, self.weights, batch.planes)
        loss, slope = batch.loss(outputs)
        rate = schedule.rate_at(self.step)
        for name, gradient in backward(slope).items():
            self.momenta[name] = _MOMENTUM * self.momenta[name] + gradient
            direction = _evened(gradient + _MOMENTUM * self.momenta[name])
            self.weights[name] = self.weights[name] * (1 - rate * _DECAY) - rate * direction
        self.step += 1
        return loss


def random_weights(architecture: Architecture, rng: np.random.Generator) -> dict[str, Array]:
    """Give weights that keep the size of what passes through. Those that add to a sum, and the last, start small."""
    weights = {}
    for name, layer in architecture.layers.items():
        gain = 0.2 if name.endswith((" b", "out")) else 1
        matrix = rng.normal(0, gain * np.sqrt(2 / layer.shape[1]), layer.shape)
        matrix[:, -1] = 0
        weights[name] = matrix.astype(np.float32)
    return weights


def _evened(gradient: Array) -> Array:
    """Give the matrix with the same singular vectors, whose singular values are about 1."""
    gradient = gradient / max(float(np.linalg.norm(gradient)), 1e-30)
    squares, vectors = np.linalg.eigh(gradient @ gradient.T)
    lengths = np.sqrt(np.abs(squares) + _FAINTEST**2 * squares[-1] + 1e-12)
    return (vectors / lengths) @ vectors.T @ gradient
