"""From a mask of `simd.py` to a list of the lanes that it picks, without a branch."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from modeseek.engine.compiler.simd import LANES, in_every_lane, mask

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
