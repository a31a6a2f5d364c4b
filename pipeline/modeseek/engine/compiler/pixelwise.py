"""Formulas on vectors as functions of whole planes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import aligned_zeros, helper, pixel_kernel, plain
from modeseek.engine.compiler.lanes import load_part, load_parts, pair_sums, store_part
from modeseek.engine.compiler.loops import one_by_one
from modeseek.engine.compiler.simd import LANES, load, load_each, splat, store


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


def halving(n_results: int) -> Callable[[Callable[..., Any]], Callable[..., Array]]:
    """Make a decorator like `pixelwise`, whose function gives the results at half the resolution.

    The function takes weights of 0 or 1, and then the formula's planes. It returns (1 + result, y, x): the sum of
    the weights in each square of 2 x 2 pixels, and then each result's weighted mean there, or 0. An odd last row
    or column counts twice.
    """

    def compile_formula(formula: Callable[..., Any]) -> Callable[..., Array]:
        compiled_formula = helper(formula)

        def halve(weights: Array, planes: tuple[Array, ...], terms: Array, out: Array) -> None:
            height, width = weights.shape
            _, n_rows, n_columns = out.shape
            for y in range(n_rows):
                for x in range(0, n_columns, LANES):
                    # The four vectors of the squares: the upper left and right, and the lower left and right.
                    for corner in one_by_one(4):
                        column = 2 * x + corner % 2 * LANES
                        index = min(2 * y + corner // 2, height - 1) * width + column
                        weight = load_part(weights, index, width - column)
                        results = compiled_formula(*load_parts(planes, index, width - column))
                        store(terms, corner * LANES, weight)
                        for result in range(n_results):
                            store(terms, (4 * (1 + result) + corner) * LANES, results[result] * weight)
                    gain = splat(1)
                    for plane in one_by_one(1 + n_results):
                        first = 4 * plane * LANES
                        lefts = load(terms, first) + load(terms, first + 2 * LANES)
                        rights = load(terms, first + LANES) + load(terms, first + 3 * LANES)
                        sums = pair_sums(lefts, rights)
                        store_part(out, (plane * n_rows + y) * n_columns + x, n_columns - x, sums * gain)
                        if plane == 0:
                            gain = 1 / max(sums, 1)

        halve.__module__ = formula.__module__
        compiled_halve = pixel_kernel(halve)

        def halve_planes(weights: Array, *planes: Array) -> Array:
            for plane in planes:
                _require_shape(plane, weights.shape)
            height, width = weights.shape
            out = np.empty((1 + n_results, (height + 1) // 2, (width + 1) // 2), np.float32)
            terms = aligned_zeros((len(out), 4, LANES), np.float32)
            compiled_halve(plain(weights, np.float32), tuple(plain(plane, np.float32) for plane in planes), terms, out)
            if width % 2:
                out[0, :, -1] *= 2
            return out

        return halve_planes

    return compile_formula


def _require_shape(plane: Array, shape: tuple[int, ...]) -> None:
    if plane.shape != shape:
        raise ValueError(f"Planes of the shapes {shape} and {plane.shape} do not match.")


def _flattened(plane: Array, shape: tuple[int, ...]) -> Array:
    """Check a plane's shape and flatten it to float32. One that is shorter than a vector is repeated to fill one."""
    _require_shape(plane, shape)
    if plane.size < LANES:
        plane = np.resize(plane, LANES)
    return plain(plane, np.float32).ravel()
