"""Formulas on vectors as functions of whole planes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES, load_each, store


def pixelwise(n_results: int) -> Callable[[Callable[..., Any]], Callable[..., Array]]:
    """Compile a formula from vectors to a tuple of them. It then takes planes or numbers, and gives (result, y, x)."""

    def compile_formula(formula: Callable[..., Any]) -> Callable[..., Array]:
        step = helper(formula)

        def apply(sources: tuple[Any, ...], out: Array) -> None:
            size = out.shape[1]
            for first in range(0, size, LANES):
                at = min(first, size - LANES)  # the last vector overlaps the one before
                results = step(*load_each(sources, at))
                for index in range(n_results):
                    store(out, index * size + at, results[index])

        apply.__module__ = formula.__module__  # whose source decides whether cached code still holds
        compiled = pixel_kernel(apply)

        def of_planes(*sources: Any) -> Array:
            shape, size = sources[0].shape, sources[0].size
            out = np.empty((n_results, max(size, LANES)), np.float32)
            compiled(tuple(_flat(source, shape) if np.ndim(source) else float(source) for source in sources), out)
            return np.ascontiguousarray(out[:, :size]).reshape(n_results, *shape)

        return of_planes

    return compile_formula


def _flat(plane: Array, shape: tuple[int, ...]) -> Array:
    """At least one vector long."""
    if plane.shape != shape:
        raise ValueError(f"Planes of the shapes {shape} and {plane.shape} do not match.")
    return plain(plane if plane.size >= LANES else np.resize(plane, LANES), np.float32).ravel()
