"""Powers, logarithms and angles of vectors, each only as exact as its users need."""

import math

from modeseek.engine.compiler.jit import helper
from modeseek.engine.compiler.simd import Vector, shifted_bits, split, where

# Adding this rounds a float32 to a whole number n, and leaves the exponent bits of 2**n at the low end.
_ROUNDER = 1.5 * 2**23 + 127
# Weights under 2**-60 are exactly 0, which also keeps slow denormal numbers out of the sums.
_NEGLIGIBLE = 60
# Floats from 256 to 512 have 8 whole bits, and this one has those of the exponent of 1.
NO_DISTANCE = 256 + 127


@helper
def log2(value: Vector) -> Vector:
    """By the series of artanh."""
    exponent, mantissa = split(value)
    t = (mantissa - math.sqrt(2)) / (mantissa + math.sqrt(2))
    series = ((t * t * (1 / 7) + 1 / 5) * (t * t) + 1 / 3) * (t * t) + 1
    return series * t * (2 / math.log(2)) + (exponent + 0.5)


@helper
def log(value: Vector) -> Vector:
    return log2(value) * math.log(2)


@helper
def _exp2(times: Vector) -> Vector:
    rounded = times + _ROUNDER
    x = (times - (rounded - _ROUNDER)) * math.log(2)
    series = (((((x * (1 / 720) + 1 / 120) * x + 1 / 24) * x + 1 / 6) * x + 1 / 2) * x + 1) * x + 1
    return series * shifted_bits(rounded, 23)


@helper
def power(base: Vector, exponent: float) -> Vector:
    """Within 0.001%, for a positive base."""
    return _exp2(log2(base) * exponent)


@helper
def exact_gaussian(nearness: Vector) -> Vector:
    """2**-d, where `nearness` is NO_DISTANCE - d."""
    return where(nearness > NO_DISTANCE - _NEGLIGIBLE, _exp2(nearness - NO_DISTANCE), 0)


@helper
def gaussian(nearness: Vector) -> Vector:
    """A constant times `exact_gaussian`, within 0.4%, in six operations.

    With its whole bits moved into the exponent, the number is -2**-d at whole d, with straight lines
    between. A parabola in the mantissa bends those.
    """
    straight = shifted_bits(nearness, 8)
    mantissa = split(straight)[1]
    return where(nearness > NO_DISTANCE - _NEGLIGIBLE, straight * ((2.970525 - mantissa) * mantissa - 6.234778), 0)


@helper
def half_turns(y: Vector, x: Vector) -> Vector:
    """The direction of the line through 0 and (x, y), from 0 to 1, within 0.001."""
    slope = min(abs(x), abs(y)) / max(max(abs(x), abs(y)), 1e-30)
    angle = slope * (0.25 + (1 - slope) * (0.0779 + 0.0211 * slope))
    angle = where(abs(y) > abs(x), 0.5 - angle, angle)
    return where(x * y < 0, 1 - angle, angle)
