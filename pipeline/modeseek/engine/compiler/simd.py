"""A vector of float32 for numba kernels, in portable LLVM IR, as wide as the processor's own.

A vector holds LANES numbers, its lanes, and an operation acts on all of them at once. Vectors support `+`,
`-`, `*`, `/`, `<`, `>`, `abs`, `min` and `max`, with each other and with numbers. A comparison gives a mask,
for `where`. LLVM picks the instructions, and fuses a product with its sum where the processor can.
This doubles an array whose length is a multiple of LANES::

    for start in range(0, values.size, LANES):
        store(values, start, load(values, start) * 2)

The operations exist only in compiled code. Each is a numba *intrinsic*: a function that numba calls while it
compiles, with the types of the arguments. It returns a signature, written `result(arguments)`, and a function
that emits the instructions; or None, to refuse those types. Callers leave out its first argument, `typing`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _count_lanes() -> int:
    """Count the float32 that fit a register of the processor that numba compiles for."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = get_host_cpu_features()
    names = features.split(",")
    if "+avx512f" in names:
        return 16
    if "+avx" in names:
        return 8
    return 4


LANES = _count_lanes()

# A float32 is (1 + fraction / 2**23) * 2**(exponent - 127), with this sign:
#
#     bit 31   30 ...... 23   22 ...................... 0
#       sign     exponent              fraction
FRACTION_BITS = 23
EXPONENT_BIAS = 127

# LLVM's types.
_INT = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(_INT, LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)
# Vectors are loaded from any element of an array, so they are aligned only as a float32 is.
ALIGNMENT = 4

Vector = Any  # in annotations; `vector` below is numba's name for it


class _Lanes(types.Type):
    """numba's type for LANES values of one kind."""


vector = _Lanes(f"float32x{LANES}")
mask = _Lanes(f"boolx{LANES}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    """The link from numba's `vector` and `mask` to LLVM's types."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS if numba_type == vector else _FLAGS)


def _pick_lanes(builder: Any, value: Any, lanes: list[int]) -> Any:
    """Emit a vector made of the given lanes of `value`."""
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def in_every_lane(builder: Any, number: Any, n_lanes: int = LANES) -> Any:
    """Emit a vector that repeats a number."""
    empty = ir.Constant(ir.VectorType(number.type, n_lanes), ir.Undefined)
    in_first_lane = builder.insert_element(empty, number, _INT(0))
    return _pick_lanes(builder, in_first_lane, [0] * n_lanes)


def _constant_ints(number: int) -> Any:
    """Make a constant vector that repeats an integer."""
    return ir.Constant(INTS, [number] * LANES)


def _as_lanes(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Turn a number into a vector, and leave a vector or a mask as it is."""
    if isinstance(numba_type, _Lanes):
        return value
    return in_every_lane(builder, context.cast(builder, value, numba_type, types.float32))


def _on_vectors(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt `emit(builder, *operands)` to numba's interface, turning each number among the operands into a vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        typed_args = zip(signature.args, args, strict=True)
        operands = [_as_lanes(context, builder, numba_type, value) for numba_type, value in typed_args]
        return emit(builder, *operands)

    return build


def call_llvm(builder: Any, name: str, result_type: Any, *args: Any) -> Any:
    """Emit a call of one of LLVM's built-in functions."""
    function_type = ir.FunctionType(result_type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, args)


def _define_binary(operation: Callable[..., Any], result_type: Any, emit: Callable[..., Any]) -> None:
    """Teach numba a Python operation on two vectors, or on a vector and a number in either order."""

    def type_of_result(a: Any, b: Any) -> Any:
        are_numeric = all(operand == vector or isinstance(operand, types.Number) for operand in (a, b))
        return result_type if are_numeric and vector in (a, b) else None

    type_callable(operation)(lambda context: type_of_result)
    for operand_types in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(operation, *operand_types)(_on_vectors(emit))


def _define_arithmetic(operation: Callable[..., Any], in_place: Callable[..., Any], instruction: str) -> None:
    """Teach numba an operator, such as `+`, and its other form, such as `+=`."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        # "contract" lets LLVM fuse a product with a sum, but not reorder sums.
        return getattr(builder, instruction)(a, b, flags=("contract",))

    _define_binary(operation, vector, emit)
    _define_binary(in_place, vector, emit)


def _define_abs() -> None:
    """Teach numba `abs` of a vector."""

    def type_of_result(value: Any) -> Any:
        return vector if value == vector else None

    def emit(builder: Any, value: Any) -> Any:
        return call_llvm(builder, f"llvm.fabs.v{LANES}f32", FLOATS, value)

    type_callable(abs)(lambda context: type_of_result)
    lower_builtin(abs, _Lanes)(_on_vectors(emit))


_define_arithmetic(operator.add, operator.iadd, "fadd")
_define_arithmetic(operator.sub, operator.isub, "fsub")
_define_arithmetic(operator.mul, operator.imul, "fmul")
_define_arithmetic(operator.truediv, operator.itruediv, "fdiv")
# An "ordered" comparison is false for NaN, so `min` and `max` then give their second operand.
_define_binary(operator.lt, mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define_binary(operator.gt, mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define_binary(min, vector, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define_binary(max, vector, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define_abs()


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """Put one number in every lane."""
    return vector(value), _on_vectors(lambda builder, lanes: lanes)


@intrinsic
def where(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    """Choose, lane by lane, `yes` where the condition holds and `no` elsewhere. Both are always computed."""
    return vector(mask, yes, no), _on_vectors(lambda builder, *operands: builder.select(*operands))


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    """Take the square root of each lane."""

    def emit(builder: Any, lanes: Any) -> Any:
        return call_llvm(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, lanes)

    return vector(vector), _on_vectors(emit)


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """Sum the lanes in a fixed order: add the upper half to the lower, until one lane is left."""

    def emit(builder: Any, sums: Any) -> Any:
        half = LANES // 2
        while half:
            lower = _pick_lanes(builder, sums, list(range(half)))
            upper = _pick_lanes(builder, sums, list(range(half, 2 * half)))
            sums = builder.fadd(lower, upper)
            half //= 2
        return builder.extract_element(sums, _INT(0))

    return types.float32(vector), _on_vectors(emit)


@intrinsic
def shifted_bits(typing: Any, value: Any, places: Any) -> Any:
    """Shift the bits of each lane left, or right by a negative number of places, and read them as floats again."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, count = args
        bits = builder.bitcast(floats, INTS)
        counts = in_every_lane(builder, count)
        goes_right = builder.icmp_signed("<", count, _INT(0))
        right = builder.lshr(bits, builder.neg(counts))
        left = builder.shl(bits, counts)
        return builder.bitcast(builder.select(goes_right, right, left), FLOATS)

    return vector(vector, types.int32), build


@intrinsic
def bits_plus(typing: Any, value: Any, number: Any) -> Any:
    """Add a whole number to the bits of each lane, and read them as floats again."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, addend = args
        bits = builder.bitcast(floats, INTS)
        return builder.bitcast(builder.add(bits, in_every_lane(builder, addend)), FLOATS)

    return vector(vector, types.int32), build


@intrinsic
def split(typing: Any, value: Any) -> Any:
    """Split values m * 2**n into the exponent n and the mantissa m, with 1 <= m < 2.

    A negative value gives the mantissa of its magnitude, and an exponent that means nothing.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (floats,) = args
        bits = builder.bitcast(floats, INTS)
        biased_exponent = builder.lshr(bits, _constant_ints(FRACTION_BITS))
        exponent = builder.sitofp(builder.sub(biased_exponent, _constant_ints(EXPONENT_BIAS)), FLOATS)
        fraction = builder.and_(bits, _constant_ints(2**FRACTION_BITS - 1))
        bits_of_one = _constant_ints(EXPONENT_BIAS << FRACTION_BITS)
        mantissa = builder.bitcast(builder.or_(fraction, bits_of_one), FLOATS)
        return context.make_tuple(builder, signature.return_type, [exponent, mantissa])

    return types.UniTuple(vector, 2)(vector), build


@intrinsic(prefer_literal=True)
def registers(typing: Any, count: Any) -> Any:
    """Reserve room for `count` vectors, to be indexed like a list. They start with no defined value.

    `count` must be a constant. LLVM keeps the vectors in registers while they fit, once it has unrolled the
    loops that index them.
    """
    if not isinstance(count, types.IntegerLiteral):
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # An empty instruction that keeps one vector on the stack, so that LLVM aligns those it spills too.
        anchor = cgutils.alloca_once(builder, FLOATS)
        builder.asm(ir.FunctionType(ir.VoidType(), [anchor.type]), "", "r", [anchor], side_effect=True)
        room = cgutils.alloca_once(builder, ir.ArrayType(FLOATS, count.literal_value))
        return builder.bitcast(room, FLOATS.as_pointer())

    return types.CPointer(vector)(count), build


def vector_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit the address of the vector that begins at a flat index of an array of float32."""
    if array_type.dtype != types.float32 or array_type.layout != "C":
        raise TypeError(f"Vectors need a contiguous array of float32, not {array_type}.")
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), FLOATS.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Read LANES values from a flat index on. Bounds are not checked, even under NUMBA_BOUNDSCHECK."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start = args
        return builder.load(vector_address(context, builder, array, source, start), align=ALIGNMENT)

    return vector(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write LANES values from a flat index on. Bounds are not checked, even under NUMBA_BOUNDSCHECK."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, start, lanes = args
        builder.store(lanes, vector_address(context, builder, array, target, start), align=ALIGNMENT)

    return types.none(array, types.intp, vector), build


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line at a flat index, without waiting for it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start = args
        data = context.make_array(array)(context, builder, source).data
        line = builder.bitcast(builder.gep(data, [start]), cgutils.voidptr_t)
        for_reading = _INT(0)
        keep_in_every_cache = _INT(3)
        as_data = _INT(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, for_reading, keep_in_every_cache, as_data)

    return types.none(array, types.intp), build


def add_neighbouring_lanes(builder: Any, vectors: list[Any]) -> list[Any]:
    """Emit the sums of neighbouring lanes, which pack each two vectors into one. An odd last one pairs with itself.

    With four lanes, two rounds leave the totals of a, b and c in order::

        a0 a1 a2 a3 | b0 b1 b2 b3 | c0 c1 c2 c3
        a01 a23 b01 b23 | c01 c23 c01 c23
        a0123 b0123 c0123 c0123
    """
    even_lanes = ir.Constant(INTS, list(range(0, 2 * LANES, 2)))
    odd_lanes = ir.Constant(INTS, list(range(1, 2 * LANES, 2)))
    packed = []
    for index in range(0, len(vectors), 2):
        first = vectors[index]
        second = vectors[min(index + 1, len(vectors) - 1)]
        evens = builder.shuffle_vector(first, second, even_lanes)
        odds = builder.shuffle_vector(first, second, odd_lanes)
        packed.append(builder.fadd(evens, odds))
    return packed


@intrinsic(prefer_literal=True)
def store_totals(typing: Any, array: Any, vectors: Any, count: Any) -> Any:
    """Write the sum of the lanes of `vectors[i]` to `array[i]`, for a constant `count` of `registers`.

    This takes half the operations of a `total` for each. It writes whole vectors, so the array needs room
    for `count + LANES` values.
    """
    if not isinstance(count, types.IntegerLiteral):
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, room, _ = args
        sums = [builder.load(builder.gep(room, [_INT(index)])) for index in range(count.literal_value)]
        lanes_per_sum = LANES
        while lanes_per_sum > 1:
            sums = add_neighbouring_lanes(builder, sums)
            lanes_per_sum //= 2
        for index, lanes in enumerate(sums):
            builder.store(lanes, vector_address(context, builder, array, target, _INT(index * LANES)), align=ALIGNMENT)

    return types.none(array, vectors, count), build


@intrinsic
def totals(typing: Any, array: Any, index: Any) -> Any:
    """Read LANES vectors from a flat index on, and give the sum of the lanes of the i-th in lane i."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start = args
        first = vector_address(context, builder, array, source, start)
        sums = [builder.load(builder.gep(first, [_INT(place)]), align=ALIGNMENT) for place in range(LANES)]
        while len(sums) > 1:
            sums = add_neighbouring_lanes(builder, sums)
        return sums[0]

    return vector(array, types.intp), build


@intrinsic
def load_each(typing: Any, sources: Any, index: Any) -> Any:
    """Make a vector of each item of a tuple: `load` from an array at `index`, or `splat` a number."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items, start = args
        vectors = []
        for numba_type, item in zip(sources, cgutils.unpack_tuple(builder, items), strict=True):
            if isinstance(numba_type, types.Array):
                vectors.append(builder.load(vector_address(context, builder, numba_type, item, start), align=ALIGNMENT))
            else:
                vectors.append(_as_lanes(context, builder, numba_type, item))
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(vector, len(sources))(sources, types.intp), build
