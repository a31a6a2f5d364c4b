"""A vector of float32 for numba kernels, in portable LLVM IR, as wide as the processor's own.

Vectors support `+`, `-`, `*`, `/`, `<`, `>`, `abs`, `min` and `max`, with each other and with numbers.
LLVM picks the instructions, and fuses a product with its sum where the processor can.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _FEATURES is None else _FEATURES).split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4

_INT = ir.IntType(32)
_FLOATS, _INTS, _FLAGS = (ir.VectorType(lane, LANES) for lane in (ir.FloatType(), _INT, ir.IntType(1)))

Vector = Any  # in annotations; `vector` below is numba's name for it


class _Lanes(types.Type):
    pass


vector, mask = _Lanes(f"float32x{LANES}"), _Lanes(f"boolx{LANES}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS if numba_type == vector else _FLAGS)


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _spread(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, _INT(0)), [0] * LANES)


def _as_lanes(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return value if isinstance(kind, _Lanes) else _spread(builder, context.cast(builder, value, kind, types.float32))


def _lowering(build: Callable[..., Any]) -> Callable[..., Any]:
    """Call `build(builder, *operands)`, with each number among the operands in every lane of a vector."""
    return lambda context, builder, signature, args: build(
        builder, *(_as_lanes(context, builder, *operand) for operand in zip(signature.args, args, strict=True))
    )


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _define(symbol: Callable[..., Any], result: Any, build: Callable[..., Any]) -> None:
    def typer(a: Any, b: Any) -> Any:
        return result if vector in (a, b) and all(x == vector or isinstance(x, types.Number) for x in (a, b)) else None

    type_callable(symbol)(lambda context: typer)
    for operands in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(symbol, *operands)(_lowering(build))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), vector, _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), vector, _arithmetic(_instruction))
_define(operator.lt, mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.gt, mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define(min, vector, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, vector, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
type_callable(abs)(lambda context: lambda a: vector if a == vector else None)
lower_builtin(abs, _Lanes)(_lowering(lambda builder, a: _call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, a)))


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """One number in every lane."""
    return vector(value), _lowering(lambda builder, lanes: lanes)


@intrinsic
def where(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    return vector(mask, yes, no), _lowering(lambda builder, *operands: builder.select(*operands))


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    return vector(vector), _lowering(lambda builder, a: _call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, a))


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def build(builder: Any, sums: Any) -> Any:
        half = LANES // 2
        while half:
            low, high = list(range(half)), list(range(half, 2 * half))
            sums = builder.fadd(_shuffle(builder, sums, low), _shuffle(builder, sums, high))
            half //= 2
        return builder.extract_element(sums, _INT(0))

    return types.float32(vector), _lowering(build)


@intrinsic
def shifted_bits(typing: Any, value: Any, places: Any) -> Any:
    """The floats whose bits are those of `value`, moved left, or right by a negative number of places."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, count = builder.bitcast(args[0], _INTS), _spread(builder, args[1])
        is_right = builder.icmp_signed("<", args[1], _INT(0))
        moved = builder.select(is_right, builder.lshr(bits, builder.neg(count)), builder.shl(bits, count))
        return builder.bitcast(moved, _FLOATS)

    return vector(vector, types.int32), build


@intrinsic
def split(typing: Any, value: Any) -> Any:
    """The exponent n and the mantissa m in 1..2 of positive values m * 2**n."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], _INTS)
        shift, bias, low, one = (ir.Constant(_INTS, [n] * LANES) for n in (23, 127, 2**23 - 1, 127 << 23))
        exponent = builder.sitofp(builder.sub(builder.lshr(bits, shift), bias), _FLOATS)
        mantissa = builder.bitcast(builder.or_(builder.and_(bits, low), one), _FLOATS)
        return context.make_tuple(builder, signature.return_type, [exponent, mantissa])

    return types.UniTuple(vector, 2)(vector), build


@intrinsic(prefer_literal=True)
def registers(typing: Any, count: Any) -> Any:
    """Room for a constant number of vectors, which LLVM keeps in registers while they fit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # An empty instruction that keeps one vector on the stack, so that LLVM aligns those it spills too.
        anchor = cgutils.alloca_once(builder, _FLOATS)
        builder.asm(ir.FunctionType(ir.VoidType(), [anchor.type]), "", "r", [anchor], side_effect=True)
        room = cgutils.alloca_once(builder, ir.ArrayType(_FLOATS, count.literal_value))
        return builder.bitcast(room, _FLOATS.as_pointer())

    return (types.CPointer(vector)(count), build) if isinstance(count, types.IntegerLiteral) else None


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _is_float32_buffer(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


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


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line at a flat index, without waiting for it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _INT(0), _INT(3), _INT(1))  # to read, and keep, data

    return types.none(array, types.intp), build


@intrinsic(prefer_literal=True)
def store_totals(typing: Any, array: Any, vectors: Any, count: Any) -> Any:
    """Write the `total` of each of some `registers`, in half the operations. It may write LANES values more."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        even, odd = (ir.Constant(_INTS, list(range(first, 2 * LANES, 2))) for first in (0, 1))
        sums = [builder.load(builder.gep(args[1], [_INT(index)])) for index in range(count.literal_value)]
        for _ in range(LANES.bit_length() - 1):  # neighbouring lanes add up, and two vectors become one
            pairs = zip(sums[::2], [*sums[1::2], sums[-1]], strict=False)
            sums = [builder.fadd(*(builder.shuffle_vector(*pair, lanes) for lanes in (even, odd))) for pair in pairs]
        for index, value in enumerate(sums):
            builder.store(value, _address(context, builder, array, args[0], _INT(index * LANES)), align=4)

    fits = isinstance(count, types.IntegerLiteral) and _is_float32_buffer(array)
    return (types.none(array, vectors, count), build) if fits else None


@intrinsic
def load_each(typing: Any, sources: Any, index: Any) -> Any:
    """A vector from each of a tuple of arrays and numbers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            builder.load(_address(context, builder, kind, source, args[1]), align=4)
            if isinstance(kind, types.Array)
            else _as_lanes(context, builder, kind, source)
            for kind, source in zip(sources, cgutils.unpack_tuple(builder, args[0]), strict=True)
        ]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(vector, len(sources))(sources, types.intp), build
