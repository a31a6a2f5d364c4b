"""Powers, logarithms and angles of vectors, each only as exact as its users need.

The polynomials are Taylor series or minimax fits: those whose largest error is least.
`tests/engine/test_vectors.py` makes the fits again, and checks each stated error.
The bits of a float32 are drawn in `simd.py`.
"""

import math

from modeseek.engine.compiler.jit import helper
from modeseek.engine.compiler.simd import EXPONENT_BIAS, FRACTION_BITS, Vector, bits_plus, shifted_bits, split, where

# From 2**23 to 2**24 every float32 is whole, so adding 1.5 * 2**23 rounds a small number to a whole one, n.
# With the bias added too, the lowest bits of the sum are n + 127: the exponent bits of 2**n.
_ROUNDER = 1.5 * 2**FRACTION_BITS + EXPONENT_BIAS

# The gaussians take the *nearness* NO_DISTANCE - d of a squared distance d, and return the weight 2**-d.
# Callers start their sum of squares from this constant, so the offset that `gaussian` needs costs nothing.
_WHOLE_BITS = 8
NO_DISTANCE = 2**_WHOLE_BITS + EXPONENT_BIAS
# Weights under this are exactly 0, which also keeps slow denormal numbers out of the sums.
NO_WEIGHT = 2.0**-60
_LEAST_NEARNESS = NO_DISTANCE + int(math.log2(NO_WEIGHT))
# The papers' weight is e**-(d / h)^2. Scaling lengths by sqrt(LOG2_E) / h makes that 2**-d^2.
LOG2_E = math.log2(math.e)

# m**2 - LINEAR * m + CONSTANT is the minimax parabola, in relative error, for 2**(m - 1) / m on 1 <= m <= 2.
# It is divided by its leading coefficient, which saves a product and makes it too large by the gain.
GAUSSIAN_GAIN = 4.279
_GAUSSIAN_LINEAR = 2.970525
_GAUSSIAN_CONSTANT = 6.234778

# s / 4 + s * (1 - s) * (CONSTANT + LINEAR * s) is the minimax cubic for arctan(s) / pi on 0 <= s <= 1, among
# those that are exact at both ends.
_ARCTAN_CONSTANT = 0.0779
_ARCTAN_LINEAR = 0.0211


@helper
def log2(value: Vector) -> Vector:
    """Take the binary logarithm of positive values.

    For a value m * 2**n it is n + 1/2 + log2(m / sqrt(2)). With t = (m - sqrt(2)) / (m + sqrt(2)),

        ln(m / sqrt(2)) = 2 artanh(t) = 2 t (1 + t**2 / 3 + t**4 / 5 + t**6 / 7 + ...).

    Since |t| < 0.172, the terms left out change the result by less than 5e-8.
    """
    exponent, mantissa = split(value)
    t = (mantissa - math.sqrt(2)) / (mantissa + math.sqrt(2))
    t_squared = t * t
    series = ((t_squared * (1 / 7) + 1 / 5) * t_squared + 1 / 3) * t_squared + 1
    return series * t * (2 / math.log(2)) + (exponent + 0.5)


@helper
def log(value: Vector) -> Vector:
    """Take the natural logarithm of positive values."""
    return log2(value) * math.log(2)


@helper
def _exp2(exponent: Vector) -> Vector:
    """Raise 2 to an exponent from -126 to 127.

    With n the nearest whole number, that is 2**n * e**x, where x = (exponent - n) ln 2. Since |x| < 0.347,
    the Taylor series of e**x up to x**6 is within a share of 2e-7.
    """
    rounded = exponent + _ROUNDER
    whole = rounded - _ROUNDER
    x = (exponent - whole) * math.log(2)
    series = (((((x * (1 / 720) + 1 / 120) * x + 1 / 24) * x + 1 / 6) * x + 1 / 2) * x + 1) * x + 1
    two_to_the_whole = shifted_bits(rounded, FRACTION_BITS)
    return series * two_to_the_whole


@helper
def power(base: Vector, exponent: float) -> Vector:
    """Raise a positive base to a power, within 0.001%."""
    return _exp2(log2(base) * exponent)


@helper
def logistic(log_odds: Vector) -> Vector:
    """Turn log-odds into a chance."""
    return 1 / (1 + _exp2(min(max(log_odds, -30), 30) * (-1 / math.log(2))))


@helper
def exact_gaussian(nearness: Vector) -> Vector:
    """Compute the weight 2**-d, where `nearness` is NO_DISTANCE - d."""
    return where(nearness > _LEAST_NEARNESS, _exp2(nearness - NO_DISTANCE), 0)


@helper
def gaussian(nearness: Vector) -> Vector:
    """Compute GAUSSIAN_GAIN times `exact_gaussian`, within 0.4%, in six operations. The gain cancels in a mean.

    Write -d = n + f, with n whole and 0 <= f < 1. A nearness that counts lies between 256 and 512, where the
    first 8 bits of a float32's fraction hold its whole part, less 256. A shift makes them the exponent::

                          sign   exponent   fraction
        nearness           0     10000111   n + 127 (8 bits), f (15 bits)
        shifted left by 8  1     n + 127    f (15 bits), 00000000

    That is the number -m * 2**n, with the mantissa m = 1 + f. It equals -2**-d at whole d, and runs in
    straight lines between. A parabola in m supplies the missing factor, -2**(m - 1) / m.
    """
    straight = shifted_bits(nearness, _WHOLE_BITS)
    _, mantissa = split(straight)
    correction = (_GAUSSIAN_LINEAR - mantissa) * mantissa - _GAUSSIAN_CONSTANT
    return where(nearness > _LEAST_NEARNESS, straight * correction, 0)


@helper
def rough_gaussian(nearness: Vector) -> Vector:
    """Compute -2.076 times `exact_gaussian`, within 0.8%, in four operations. The factor cancels in a weighted mean.

    The straight lines of `gaussian` are right at whole d, and 6% too high halfway between. Those for d - 1/2,
    which adding to their bits gives, are right where the first are worst. So their sum is nearly even in error.
    """
    straight = shifted_bits(nearness, _WHOLE_BITS)
    half_nearer = bits_plus(straight, 2 ** (FRACTION_BITS - 1))
    return where(nearness > _LEAST_NEARNESS, straight + half_nearer * math.sqrt(0.5), 0)


@helper
def half_turns(y: Vector, x: Vector) -> Vector:
    """Find the direction of the line through 0 and (x, y), as a share of 180 degrees, within 0.001."""
    # Mirror the point to between 0 and 45 degrees, where the cubic holds. The point (0, 0) gets the slope 0.
    shorter = min(abs(x), abs(y))
    longer = max(abs(x), abs(y))
    slope = shorter / max(longer, 1e-30)
    angle = slope * (0.25 + (1 - slope) * (_ARCTAN_CONSTANT + _ARCTAN_LINEAR * slope))
    # Mirror it back: about the diagonal, then about the y axis.
    angle = where(abs(y) > abs(x), 0.5 - angle, angle)
    return where(x * y < 0, 1 - angle, angle)
