"""Vectors at the ends of a row, where only some lanes have a pixel. `simd.py` explains vectors and intrinsics.

Memory under the other lanes is not touched, so a row of any length needs no margin and no loop for its rest::

    for x in range(0, values.size, LANES):
        store_part(values, x, values.size - x, load_part(values, x, values.size - x) * 2)
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from modeseek.engine.compiler.simd import LANES, vector

_INT = ir.IntType(32)
_INDEX = ir.IntType(64)
_INTS = ir.VectorType(_INT, LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_FLOATS, None)
_ALIGNMENT = 4


def _lanes_before(builder: Any, end: Any) -> Any:
    """Emit a mask of the lanes before `end`."""
    zeros = ir.Constant(_INTS, None)
    in_first_lane = builder.insert_element(zeros, builder.trunc(end, _INT), _INT(0))
    ends = builder.shuffle_vector(in_first_lane, zeros, zeros)
    return builder.icmp_signed("<", ir.Constant(_INTS, list(range(LANES))), ends)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    if array_type.dtype != types.float32 or array_type.layout != "C":
        raise TypeError(f"Vectors need a contiguous array of float32, not {array_type}.")
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _call_masked(builder: Any, operation: str, result_type: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result_type, [arg.type for arg in args])
    name = f"llvm.masked.{operation}.v{LANES}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def _load(builder: Any, address: Any, first: Any, end: Any) -> Any:
    """Emit a load of the lanes from `first` to `end`. Masks are slow on some processors, so a whole one has none."""
    loaded = cgutils.alloca_once(builder, _FLOATS)
    is_whole = builder.and_(builder.icmp_signed("<=", first, _INDEX(0)), builder.icmp_signed(">=", end, _INDEX(LANES)))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(address, align=_ALIGNMENT), loaded)
        with part:
            mask = builder.and_(_lanes_before(builder, end), builder.not_(_lanes_before(builder, first)))
            builder.store(_call_masked(builder, "load", _FLOATS, address, _INT(_ALIGNMENT), mask, _ZEROS), loaded)
    return builder.load(loaded)


@intrinsic
def load_between(typing: Any, array: Any, index: Any, first: Any, end: Any) -> Any:
    """Read the lanes from `first` to `end` - 1 of the vector at a flat index. The others are 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start, *lanes = args
        return _load(builder, _address(context, builder, array, source, start), *lanes)

    return vector(array, types.intp, types.intp, types.intp), build


@intrinsic
def load_part(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Read up to `count` values from a flat index on. The other lanes are 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start, end = args
        return _load(builder, _address(context, builder, array, source, start), _INDEX(0), end)

    return vector(array, types.intp, types.intp), build


@intrinsic
def load_parts(typing: Any, arrays: Any, index: Any, count: Any) -> Any:
    """Do `load_part` for each of a tuple of arrays."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sources, start, end = args
        vectors = [
            _load(builder, _address(context, builder, array_type, source, start), _INDEX(0), end)
            for array_type, source in zip(arrays, cgutils.unpack_tuple(builder, sources), strict=True)
        ]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(vector, len(arrays))(arrays, types.intp, types.intp), build


@intrinsic
def store_part(typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Write up to `count` lanes from a flat index on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, start, end, lanes = args
        address = _address(context, builder, array, target, start)
        with builder.if_else(builder.icmp_signed(">=", end, _INDEX(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(lanes, address, align=_ALIGNMENT)
            with part:
                mask = _lanes_before(builder, end)
                _call_masked(builder, "store", ir.VoidType(), lanes, address, _INT(_ALIGNMENT), mask)

    return types.none(array, types.intp, types.intp, vector), build


@intrinsic
def pair_sums(typing: Any, first: Any, second: Any) -> Any:
    """Add each even lane to the next, through two vectors: a0 a1 a2 a3 | b0 b1 b2 b3 gives a01 a23 b01 b23."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        evens, odds = (
            builder.shuffle_vector(*args, ir.Constant(_INTS, list(range(lane, 2 * LANES, 2)))) for lane in range(2)
        )
        return builder.fadd(evens, odds)

    return vector(vector, vector), build
