"""sRGB to and from the colour spaces in which distances are measured (D65 white).

    sRGB  <->  linear light  <->  x, y, z  <->  CIE L*a*b* or L*u*v*

Here x, y and z are CIE X, Y and Z as shares of white's, and L*, a*, b*, u* and v* are divided by 100.
The formulas are arranged so that a grey pixel has a chroma of exactly 0, whatever the rounding.
"""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper
from modeseek.engine.compiler.pixelwise import pixelwise
from modeseek.engine.compiler.simd import Vector, where
from modeseek.engine.compiler.vector_math import power

# sRGB's transfer curve is a straight line near black, and a power above.
_SRGB_SLOPE = 12.92
_SRGB_GAMMA = 2.4
_SRGB_OFFSET = 0.055
_SRGB_GAIN = 1.055
_SRGB_KNEE_VALUE = 0.04045
_SRGB_KNEE_LIGHT = 0.0031308

# Linear red, green and blue to X, Y and Z. White is (1, 1, 1), and its Y is 1.
_TO_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])
_WHITE_X, _, _WHITE_Z = _TO_XYZ.sum(axis=1)
# The same for shares of white's, so that each row sums to 1.
_TO_RELATIVE = _TO_XYZ / _TO_XYZ.sum(axis=1, keepdims=True)
_FROM_RELATIVE = np.linalg.inv(_TO_RELATIVE)

# CIE's curve f is a cube root, and a straight line below f = 6 / 29 that gives black f = 4 / 29.
_CIE_KNEE = 6 / 29
_CIE_BLACK = 4 / 29
# CIE has a* = 500 (f(x) - f(y)) and b* = 200 (f(y) - f(z)). Chroma counts double in "lab", which separates
# objects better than equal weights do.
_CHROMA_WEIGHT = 2
_A_GAIN = _CHROMA_WEIGHT * 5.0
_B_GAIN = _CHROMA_WEIGHT * 2.0
# White's chromaticity: u' = 4 X / D and v' = 9 Y / D, where D = X + 15 Y + 3 Z.
_WHITE_DENOMINATOR = _WHITE_X + 15 + 3 * _WHITE_Z
_WHITE_U = 4 * _WHITE_X / _WHITE_DENOMINATOR
_WHITE_V = 9 / _WHITE_DENOMINATOR

Triple = tuple[Vector, Vector, Vector]


def from_rgb(rgb: Array, space: str) -> Array:
    """Convert (3, y, x) sRGB in 0..1 to "lab", (L, 2a, 2b) / 100, or to "luv", (L, u, v) / 100.

    For "rgb", return the same array.
    """
    return rgb if space == "rgb" else from_light(light_of(rgb), space)


def light_of(srgb: Array) -> Array:
    """Convert sRGB values of any shape to linear light."""
    return _decode_srgb(srgb)[0]


def from_light(light: Array, space: str) -> Array:
    """Convert (3, y, x) linear light to "lab" or "luv"."""
    convert = {"lab": _lab_of_light, "luv": _luv_of_light}[space]
    return convert(*light)


def to_rgb(colors: Array, space: str) -> Array:
    """Undo `from_rgb`."""
    if space == "rgb":
        return colors
    convert = {"lab": _rgb_of_lab, "luv": _rgb_of_luv}[space]
    return convert(*colors)


@helper
def _mix(matrix: Array, a: Vector, b: Vector, c: Vector) -> Triple:
    """Multiply (a, b, c) by a matrix whose rows sum to 1.

    The middle column is 1 less the other two, so the product is b plus multiples of a - b and c - b.
    Those are exactly 0 for grey, which therefore stays exactly grey.
    """
    return (
        b + (a - b) * matrix[0, 0] + (c - b) * matrix[0, 2],
        b + (a - b) * matrix[1, 0] + (c - b) * matrix[1, 2],
        b + (a - b) * matrix[2, 0] + (c - b) * matrix[2, 2],
    )


@pixelwise(n_results=1)
def _decode_srgb(value: Vector) -> tuple[Vector]:
    """Convert an sRGB value to linear light."""
    curved = power((value + _SRGB_OFFSET) * (1 / _SRGB_GAIN), _SRGB_GAMMA)
    straight = value * (1 / _SRGB_SLOPE)
    return (where(value > _SRGB_KNEE_VALUE, curved, straight),)


@helper
def _encode_srgb(light: Vector) -> Vector:
    """Convert linear light to an sRGB value."""
    curved = _SRGB_GAIN * power(light, 1 / _SRGB_GAMMA) - _SRGB_OFFSET
    straight = light * _SRGB_SLOPE
    return where(light > _SRGB_KNEE_LIGHT, curved, straight)


@helper
def _cie_root(light: Vector) -> Vector:
    """Apply CIE's curve f."""
    curved = power(light, 1 / 3)
    straight = light * (1 / (3 * _CIE_KNEE**2)) + _CIE_BLACK
    return where(light > _CIE_KNEE**3, curved, straight)


@helper
def _cie_cube(root: Vector) -> Vector:
    """Undo `_cie_root`."""
    curved = root * root * root
    straight = (root - _CIE_BLACK) * (3 * _CIE_KNEE**2)
    return where(root > _CIE_KNEE, curved, straight)


@helper
def _rgb_of_xyz(x: Vector, y: Vector, z: Vector) -> Triple:
    """Convert x, y and z to sRGB."""
    red, green, blue = _mix(_FROM_RELATIVE, x, y, z)
    return _encode_srgb(red), _encode_srgb(green), _encode_srgb(blue)


@pixelwise(n_results=3)
def _lab_of_light(red: Vector, green: Vector, blue: Vector) -> Triple:
    """Convert linear light to "lab". CIE's lightness is L* = 116 f(y) - 16."""
    x, y, z = _mix(_TO_RELATIVE, red, green, blue)
    root_y = _cie_root(y)
    lightness = 1.16 * root_y - 0.16
    a = _A_GAIN * (_cie_root(x) - root_y)
    b = _B_GAIN * (root_y - _cie_root(z))
    return lightness, a, b


@pixelwise(n_results=3)
def _luv_of_light(red: Vector, green: Vector, blue: Vector) -> Triple:
    """Convert linear light to "luv": u* = 13 L* (u' - white's u'), and v* likewise.

    The differences are put over the denominator D of u' and v'. Their numerators are then multiples of
    x - y and z - y, which are exactly 0 for grey.
    """
    x, y, z = _mix(_TO_RELATIVE, red, green, blue)
    lightness = 1.16 * _cie_root(y) - 0.16
    denominator = max(_WHITE_X * x + 15 * y + 3 * _WHITE_Z * z, 1e-6)  # black would give 0
    gain = 13 * lightness / denominator
    tint = _WHITE_X * (x - y) + 3 * _WHITE_Z * (z - y)  # D, less that of the grey with the same y
    u = gain * (4 * _WHITE_X * (x - y) - _WHITE_U * tint)
    v = gain * (-_WHITE_V * tint)
    return lightness, u, v


@pixelwise(n_results=3)
def _rgb_of_lab(lightness: Vector, a: Vector, b: Vector) -> Triple:
    """Convert "lab" to sRGB."""
    root_y = (lightness + 0.16) * (1 / 1.16)
    x = _cie_cube(root_y + a * (1 / _A_GAIN))
    y = _cie_cube(root_y)
    z = _cie_cube(root_y - b * (1 / _B_GAIN))
    return _rgb_of_xyz(x, y, z)


@pixelwise(n_results=3)
def _rgb_of_luv(lightness: Vector, u: Vector, v: Vector) -> Triple:
    """Convert "luv" to sRGB, by X = 9 Y u' / (4 v') and Z = Y (12 - 3 u' - 20 v') / (4 v')."""
    y = _cie_cube((lightness + 0.16) * (1 / 1.16))
    # The two floors keep black, and colours that no light has, from dividing by 0.
    per_chroma = 1 / (13 * max(lightness, 1e-6))
    u_prime = u * per_chroma + _WHITE_U
    v_prime = max(v * per_chroma + _WHITE_V, 1e-3)
    x = y * 9 * u_prime / (v_prime * (4 * _WHITE_X))
    z = y * (12 - 3 * u_prime - 20 * v_prime) / (v_prime * (4 * _WHITE_Z))
    return _rgb_of_xyz(x, y, z)
