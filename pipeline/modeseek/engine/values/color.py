"""sRGB to and from the colour spaces in which distances are measured (D65 white)."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper
from modeseek.engine.compiler.pixelwise import pixelwise
from modeseek.engine.compiler.simd import Vector, where
from modeseek.engine.compiler.vector_math import power

_TO_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])
_WHITE_X, _, _WHITE_Z = _TO_XYZ.sum(axis=1)
_WHITE_U, _WHITE_V = np.array([4 * _WHITE_X, 9]) / (_WHITE_X + 15 + 3 * _WHITE_Z)
# Here x, y and z are shares of white's, so each row sums to 1.
_TO_RELATIVE = _TO_XYZ / _TO_XYZ.sum(axis=1, keepdims=True)
_FROM_RELATIVE = np.linalg.inv(_TO_RELATIVE)
_KNEE = 6 / 29
# Chroma counts double in "lab", which separates objects better than equal weights do.
_A, _B = 2 * 5.0, 2 * 2.0

Triple = tuple[Vector, Vector, Vector]


def from_rgb(rgb: Array, space: str) -> Array:
    """Convert (3, y, x) sRGB in 0..1 to "lab", (L, 2a, 2b) / 100, or to "luv", (L, u, v) / 100."""
    return rgb if space == "rgb" else {"lab": _lab, "luv": _luv}[space](*rgb)


def to_rgb(colors: Array, space: str) -> Array:
    """Undo `from_rgb`."""
    return colors if space == "rgb" else {"lab": _rgb_of_lab, "luv": _rgb_of_luv}[space](*colors)


@helper
def _mix(matrix: Array, a: Vector, b: Vector, c: Vector) -> Triple:
    """A matrix whose rows sum to 1 times (a, b, c), written so that grey stays exactly grey."""
    return (
        b + (a - b) * matrix[0, 0] + (c - b) * matrix[0, 2],
        b + (a - b) * matrix[1, 0] + (c - b) * matrix[1, 2],
        b + (a - b) * matrix[2, 0] + (c - b) * matrix[2, 2],
    )


@helper
def _decode(value: Vector) -> Vector:
    return where(value > 0.04045, power((value + 0.055) * (1 / 1.055), 2.4), value * (1 / 12.92))


@helper
def _encode(light: Vector) -> Vector:
    return where(light > 0.0031308, 1.055 * power(light, 1 / 2.4) - 0.055, light * 12.92)


@helper
def _root(light: Vector) -> Vector:
    return where(light > _KNEE**3, power(light, 1 / 3), light * (1 / (3 * _KNEE**2)) + 4 / 29)


@helper
def _cube(root: Vector) -> Vector:
    return where(root > _KNEE, root * root * root, (root - 4 / 29) * (3 * _KNEE**2))


@helper
def _xyz(red: Vector, green: Vector, blue: Vector) -> Triple:
    return _mix(_TO_RELATIVE, _decode(red), _decode(green), _decode(blue))


@helper
def _rgb(x: Vector, y: Vector, z: Vector) -> Triple:
    red, green, blue = _mix(_FROM_RELATIVE, x, y, z)
    return _encode(red), _encode(green), _encode(blue)


@pixelwise(3)
def _lab(red: Vector, green: Vector, blue: Vector) -> Triple:
    x, y, z = _xyz(red, green, blue)
    root_y = _root(y)
    return 1.16 * root_y - 0.16, _A * (_root(x) - root_y), _B * (root_y - _root(z))


@pixelwise(3)
def _luv(red: Vector, green: Vector, blue: Vector) -> Triple:
    x, y, z = _xyz(red, green, blue)
    lightness = 1.16 * _root(y) - 0.16
    gain = 13 * lightness / max(_WHITE_X * x + 15 * y + 3 * _WHITE_Z * z, 1e-6)
    tint = _WHITE_X * (x - y) + 3 * _WHITE_Z * (z - y)  # what the denominator has more than grey's
    return lightness, gain * (4 * _WHITE_X * (x - y) - _WHITE_U * tint), gain * (-_WHITE_V * tint)


@pixelwise(3)
def _rgb_of_lab(lightness: Vector, a: Vector, b: Vector) -> Triple:
    root_y = (lightness + 0.16) * (1 / 1.16)
    return _rgb(_cube(root_y + a * (1 / _A)), _cube(root_y), _cube(root_y - b * (1 / _B)))


@pixelwise(3)
def _rgb_of_luv(lightness: Vector, u: Vector, v: Vector) -> Triple:
    y, share = _cube((lightness + 0.16) * (1 / 1.16)), 1 / (13 * max(lightness, 1e-6))
    u, v = u * share + _WHITE_U, max(v * share + _WHITE_V, 1e-3)
    return _rgb(y * 9 * u / (v * (4 * _WHITE_X)), y, y * (12 - 3 * u - 20 * v) / (v * (4 * _WHITE_Z)))
