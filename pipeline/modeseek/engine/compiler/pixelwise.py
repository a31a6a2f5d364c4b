"""Formulas on vectors as functions of whole planes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES, load_each, store


def pixelwise(n_results: int) -> Callable[[Callable[..., Any]], Callable[..., Array]]:
    """Make a decorator that turns a formula on vectors into a compiled function of whole planes.

    The formula returns a tuple of `n_results` vectors. The function takes planes of one shape, or numbers
    after the first plane, and returns a float32 array (result, y, x)::

        @pixelwise(2)
        def sum_and_product(a: Vector, b: Vector) -> tuple[Vector, Vector]:
            return a + b, a * b

        sums, products = sum_and_product(plane, 0.5)
    """

    def compile_formula(formula: Callable[..., Any]) -> Callable[..., Array]:
        compiled_formula = helper(formula)

        def apply(sources: tuple[Any, ...], out: Array) -> None:
            size = out.shape[1]
            for first in range(0, size, LANES):
                # The last vector moves back to end with the array. The pixels that it repeats get the same results.
                start = min(first, size - LANES)
                results = compiled_formula(*load_each(sources, start))
                for index in range(n_results):
                    store(out, index * size + start, results[index])

        # The cache must tell apart formulas that have the same name in different modules.
        apply.__module__ = formula.__module__
        compiled_apply = pixel_kernel(apply)

        def apply_to_planes(*sources: Any) -> Array:
            shape = sources[0].shape
            size = sources[0].size
            flat_sources = tuple(_flattened(source, shape) if np.ndim(source) else float(source) for source in sources)
            out = np.empty((n_results, max(size, LANES)), np.float32)
            compiled_apply(flat_sources, out)
            return np.ascontiguousarray(out[:, :size]).reshape(n_results, *shape)

        return apply_to_planes

    return compile_formula


def _flattened(plane: Array, shape: tuple[int, ...]) -> Array:
    """Check a plane's shape and flatten it to float32. One that is shorter than a vector is repeated to fill one."""
    if plane.shape != shape:
        raise ValueError(f"Planes of the shapes {shape} and {plane.shape} do not match.")
    if plane.size < LANES:
        plane = np.resize(plane, LANES)
    return plain(plane, np.float32).ravel()
