"""A vector of float32 for numba kernels, in portable LLVM IR, as wide as the processor's own.

Vectors support `+`, `-`, `*` and `/`. LLVM picks the instructions, so the same code runs on any target.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from modeseek.engine.jit import helper

_FEATURES = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _FEATURES is None else _FEATURES).split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)

Vector = Any  # in annotations; `vector` below is numba's name for it


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    type_callable(symbol)(lambda context: lambda a, b: vector if a == b == vector else None)
    lower_builtin(symbol, vector, vector)(lambda context, ir_, _, args: getattr(ir_, instruction)(*args))


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), f"f{_name}")
    _define_operator(getattr(operator, f"i{_name}"), f"f{_name}")
_define_operator(operator.truediv, "fdiv")


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _is_float32_buffer(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """One number in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_FLOATS, ir.Undefined), args[0], _INT(0))
        return _shuffle(builder, first, [0] * LANES)

    return vector(types.float32), build


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The LANES values from a flat index on. Bounds are not checked."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return (vector(array, types.intp), build) if _is_float32_buffer(array) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write LANES values from a flat index on. Bounds are not checked."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return (types.none(array, types.intp, vector), build) if _is_float32_buffer(array) else None


@intrinsic(prefer_literal=True)
def registers(typing: Any, count: Any) -> Any:
    """Room for a constant number of vectors, which LLVM keeps in registers while they fit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(_FLOATS, count.literal_value))
        return builder.bitcast(room, _FLOATS.as_pointer())

    return (types.CPointer(vector)(count), build) if isinstance(count, types.IntegerLiteral) else None


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return vector(vector, vector, vector), build


@intrinsic
def where_less(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where a < b, and `no` in the others."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return vector(vector, vector, vector, vector), build


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, half = args[0], LANES // 2
        while half:
            low, high = list(range(half)), list(range(half, 2 * half))
            sums = builder.fadd(_shuffle(builder, sums, low), _shuffle(builder, sums, high))
            half //= 2
        return builder.extract_element(sums, _INT(0))

    return types.float32(vector), build


@intrinsic
def _add_to_exponent(typing: Any, value: Any, rounded: Any) -> Any:
    """value * 2**n, where the low bits of `rounded` hold the integer n."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, power = (builder.bitcast(arg, _INTS) for arg in args)
        shifted = builder.shl(power, ir.Constant(_INTS, [23] * LANES))
        return builder.bitcast(builder.add(bits, shifted), _FLOATS)

    return vector(vector, vector), build


@intrinsic
def _split(typing: Any, value: Any) -> Any:
    """The exponent n and the mantissa m in 1..2 of positive values m * 2**n."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], _INTS)
        shift, bias, low, one = (ir.Constant(_INTS, [n] * LANES) for n in (23, 127, 2**23 - 1, 127 << 23))
        exponent = builder.sitofp(builder.sub(builder.lshr(bits, shift), bias), _FLOATS)
        mantissa = builder.bitcast(builder.or_(builder.and_(bits, low), one), _FLOATS)
        return context.make_tuple(builder, signature.return_type, [exponent, mantissa])

    return types.UniTuple(vector, 2)(vector), build


@helper
def log2(value: Vector) -> Vector:
    """Within 0.00002, by the series of artanh."""
    exponent, mantissa = _split(value)
    t = (mantissa - splat(1)) / (mantissa + splat(1))
    series = fma(fma(fma(splat(1 / 7), t * t, splat(1 / 5)), t * t, splat(1 / 3)), t * t, splat(1))
    return fma(series * t, splat(2.88539008), exponent)


# Adding this to a float32 rounds it to an integer, which is then the low bits of the sum.
_ROUNDER = 1.5 * 2**23
# Weights under 2**-60 are exactly 0, which also keeps slow denormal numbers out of the sums.
_NEGLIGIBLE = 60.0


@helper
def halve(times: Vector) -> Vector:
    """2**-times, for times >= 0, within 0.01%."""
    rounded = splat(_ROUNDER) - times
    rest = (rounded - splat(_ROUNDER)) + times
    power = fma(fma(fma(splat(-0.05500893), rest, splat(0.24221096)), rest, splat(-0.69328293)), rest, splat(1))
    return where_less(times, splat(_NEGLIGIBLE), _add_to_exponent(power, rounded), splat(0))
