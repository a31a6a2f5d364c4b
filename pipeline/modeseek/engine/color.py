"""sRGB to and from the colour spaces in which distances are measured (D65 white)."""

import numpy as np

from modeseek.engine.jit import Array, helper, kernel

_TO_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])
_WHITE_X, _, _WHITE_Z = _TO_XYZ.sum(axis=1)
_WHITE_U, _WHITE_V = np.array([4 * _WHITE_X, 9]) / (_WHITE_X + 15 + 3 * _WHITE_Z)
_TO_RELATIVE = _TO_XYZ / _TO_XYZ.sum(axis=1, keepdims=True)
_FROM_RELATIVE = np.linalg.inv(_TO_RELATIVE)
_KNEE = 6 / 29
# Chroma counts double in "lab", which separates objects better than equal weights do.
_A, _B = 2 * 5.0, 2 * 2.0

# The three power laws, as tables on 0..1: interpolation is several times faster than pow.
_AT = np.linspace(0, 1, 8193)
_DECODE = np.where(_AT <= 0.04045, _AT / 12.92, ((_AT + 0.055) / 1.055) ** 2.4)
_ENCODE = np.where(_AT <= 0.0031308, _AT * 12.92, 1.055 * _AT ** (1 / 2.4) - 0.055)
_ROOT = np.where(_AT <= _KNEE**3, _AT / (3 * _KNEE**2) + 4 / 29, np.cbrt(_AT))


def from_rgb(rgb: Array, space: str) -> Array:
    """Convert (3, y, x) sRGB in 0..1 to "lab", (L, 2a, 2b) / 100, or to "luv", (L, u, v) / 100."""
    if space == "rgb":
        return rgb
    return _from_rgb(
        rgb.reshape(3, -1), space == "luv", _DECODE, _ROOT, np.empty((3, rgb[0].size), np.float32)
    ).reshape(rgb.shape)


def to_rgb(colors: Array, space: str) -> Array:
    """Undo `from_rgb`."""
    if space == "rgb":
        return colors
    return _to_rgb(colors.reshape(3, -1), space == "luv", _ENCODE, np.empty((3, colors[0].size), np.float32)).reshape(
        colors.shape
    )


@helper
def _curve(table: Array, value: float) -> float:
    """Interpolate, and go on in a straight line past the ends."""
    at = value * (table.size - 1)
    below = np.uint32(min(max(at, 0.0), table.size - 2.0))
    return table[below] + (at - below) * (table[below + 1] - table[below])


@helper
def _mix(matrix: Array, a: float, b: float, c: float) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c,
        matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c,
        matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c,
    )


@helper
def _cube(root: float) -> float:
    return root * root * root if root > _KNEE else (root - 4 / 29) * (3 * _KNEE**2)


@kernel
def _from_rgb(rgb: Array, luv: bool, decode: Array, root: Array, out: Array) -> Array:
    for i in range(rgb.shape[1]):
        red, green, blue = _curve(decode, rgb[0, i]), _curve(decode, rgb[1, i]), _curve(decode, rgb[2, i])
        x, y, z = _mix(_TO_RELATIVE, red, green, blue)
        root_y = _curve(root, y)
        out[0, i] = lightness = 1.16 * root_y - 0.16
        if luv:
            share = 1 / max(x * _WHITE_X + 15 * y + 3 * _WHITE_Z * z, 1e-6)
            out[1, i] = 13 * lightness * (4 * _WHITE_X * x * share - _WHITE_U)
            out[2, i] = 13 * lightness * (9 * y * share - _WHITE_V)
        else:
            out[1, i], out[2, i] = _A * (_curve(root, x) - root_y), _B * (root_y - _curve(root, z))
    return out


@kernel
def _to_rgb(colors: Array, luv: bool, encode: Array, out: Array) -> Array:
    for i in range(colors.shape[1]):
        root_y = (colors[0, i] + 0.16) * (1 / 1.16)
        y = _cube(root_y)
        if luv:
            share = 1 / (13 * max(colors[0, i], 1e-6))
            u, v = colors[1, i] * share + _WHITE_U, max(colors[2, i] * share + _WHITE_V, 1e-3)
            x, z = y * 9 * u / (4 * v * _WHITE_X), y * (12 - 3 * u - 20 * v) / (4 * v * _WHITE_Z)
        else:
            x, z = _cube(root_y + colors[1, i] * (1 / _A)), _cube(root_y - colors[2, i] * (1 / _B))
        red, green, blue = _mix(_FROM_RELATIVE, x, y, z)
        out[0, i], out[1, i], out[2, i] = _curve(encode, red), _curve(encode, green), _curve(encode, blue)
    return out
