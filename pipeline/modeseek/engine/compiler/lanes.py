"""Vectors of which only some lanes count: those that a mask picks, and those at a row's ends. See `simd.py`.

Memory under the other lanes is not touched, so a row of any length needs no margin and no loop for its rest::

    for x in range(0, values.size, LANES):
        store_part(values, x, values.size - x, load_part(values, x, values.size - x) * 2)
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from modeseek.engine.compiler.simd import (
    ALIGNMENT,
    FLOATS,
    INTS,
    LANES,
    add_neighbouring_lanes,
    call_llvm,
    in_every_lane,
    mask,
    vector,
    vector_address,
)

# A mask is taken this many lanes at a time. Their flags, read as a number, are a row of `_PICKED`.
_PART = min(LANES, 8)
# Each row lists the bits that are set in its number, and is filled up with zeros.
_PICKED = [bytes(bit for bit in range(_PART) if row >> bit & 1).ljust(_PART, b"\0") for row in range(2**_PART)]

# LLVM's types.
_INDEX = ir.IntType(64)
_ROW = ir.VectorType(ir.IntType(8), _PART)
_NUMBERS = ir.VectorType(ir.IntType(32), _PART)


@intrinsic
def append_lanes(typing: Any, array: Any, count: Any, condition: Any, first: Any) -> Any:
    """Append `first + lane` to the `count` numbers in an array, for each lane in which the condition holds.

    Return the new count. The array holds uint32, and up to LANES values past the old count are overwritten.
    """
    if array.dtype != types.uint32 or array.layout != "C":
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, end, flags, first_number = args
        data = context.make_array(array)(context, builder, target).data
        table = context.insert_unique_const(builder.module, "picked_lanes", cgutils.make_bytearray(b"".join(_PICKED)))
        rows = builder.bitcast(table, _ROW.as_pointer())
        bits = builder.zext(builder.bitcast(flags, ir.IntType(LANES)), _INDEX)
        firsts = in_every_lane(builder, builder.trunc(first_number, _NUMBERS.element), _PART)
        for lane in range(0, LANES, _PART):
            row = builder.and_(builder.lshr(bits, _INDEX(lane)), _INDEX(2**_PART - 1))
            picked = builder.zext(builder.load(builder.gep(rows, [row]), align=1), _NUMBERS)
            numbers = builder.add(builder.add(firsts, _NUMBERS([lane] * _PART)), picked)
            builder.store(numbers, builder.bitcast(builder.gep(data, [end]), _NUMBERS.as_pointer()), align=4)
            end = builder.add(end, builder.ctpop(row))
        return end

    return types.intp(array, types.intp, mask, types.intp), build


_INT = ir.IntType(32)
_ZEROS = ir.Constant(FLOATS, None)


def _lanes_before(builder: Any, end: Any) -> Any:
    """Emit a mask of the lanes before `end`."""
    ends = in_every_lane(builder, builder.trunc(end, _INT))
    return builder.icmp_signed("<", ir.Constant(INTS, list(range(LANES))), ends)


def _call_masked(builder: Any, operation: str, result_type: Any, *args: Any) -> Any:
    return call_llvm(builder, f"llvm.masked.{operation}.v{LANES}f32.p0", result_type, *args)


def _load(builder: Any, address: Any, first: Any, end: Any) -> Any:
    """Emit a load of the lanes from `first` to `end`. Masks are slow on some processors, so a whole one has none."""
    loaded = cgutils.alloca_once(builder, FLOATS)
    is_whole = builder.and_(builder.icmp_signed("<=", first, _INDEX(0)), builder.icmp_signed(">=", end, _INDEX(LANES)))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(address, align=ALIGNMENT), loaded)
        with part:
            mask = builder.and_(_lanes_before(builder, end), builder.not_(_lanes_before(builder, first)))
            builder.store(_call_masked(builder, "load", FLOATS, address, _INT(ALIGNMENT), mask, _ZEROS), loaded)
    return builder.load(loaded)


@intrinsic
def load_between(typing: Any, array: Any, index: Any, first: Any, end: Any) -> Any:
    """Read the lanes from `first` to `end` - 1 of the vector at a flat index. The others are 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start, *lanes = args
        return _load(builder, vector_address(context, builder, array, source, start), *lanes)

    return vector(array, types.intp, types.intp, types.intp), build


@intrinsic
def load_part(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Read up to `count` values from a flat index on. The other lanes are 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start, end = args
        return _load(builder, vector_address(context, builder, array, source, start), _INDEX(0), end)

    return vector(array, types.intp, types.intp), build


@intrinsic
def load_parts(typing: Any, arrays: Any, index: Any, count: Any) -> Any:
    """Do `load_part` for each of a tuple of arrays."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sources, start, end = args
        vectors = [
            _load(builder, vector_address(context, builder, array_type, source, start), _INDEX(0), end)
            for array_type, source in zip(arrays, cgutils.unpack_tuple(builder, sources), strict=True)
        ]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(vector, len(arrays))(arrays, types.intp, types.intp), build


@intrinsic
def store_part(typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Write up to `count` lanes from a flat index on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, start, end, lanes = args
        address = vector_address(context, builder, array, target, start)
        with builder.if_else(builder.icmp_signed(">=", end, _INDEX(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(lanes, address, align=ALIGNMENT)
            with part:
                mask = _lanes_before(builder, end)
                _call_masked(builder, "store", ir.VoidType(), lanes, address, _INT(ALIGNMENT), mask)

    return types.none(array, types.intp, types.intp, vector), build


@intrinsic
def pair_sums(typing: Any, first: Any, second: Any) -> Any:
    """Add each even lane to the next, through two vectors: a0 a1 a2 a3 | b0 b1 b2 b3 gives a01 a23 b01 b23."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return add_neighbouring_lanes(builder, list(args))[0]

    return vector(vector, vector), build
