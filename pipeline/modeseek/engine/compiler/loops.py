"""Loops that skip work: ask one question of 64 pixels at once, and visit only those that answer yes.

The answers are a *word*, a uint64 whose bit i stands for pixel i. So a flat area costs a few instructions for 64
pixels, and the only branch that cannot be predicted is the end of each word. This visits the ends of runs::

    for start in range(0, labels.size - 1, WORD):
        for bit in ones(differing(labels, start, start + 1, labels.size - 1 - start)):
            visit(start + bit)

Arrays are flat. A `count` is how many pixels are left; the bits from there on are 0.
`simd.py` explains intrinsics.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper
from modeseek.engine.compiler.simd import in_every_lane

_INT = ir.IntType(64)


class _Loop(types.SimpleIteratorType):
    """numba's type for an iterator of integers."""


class _Ones(_Loop):
    """Its state is the bits that it has not given yet."""


class _OneByOne(_Loop):
    """Its state is the next number, and the count."""


@register_model(_Ones)
@register_model(_OneByOne)
class _LoopModel(models.PrimitiveModel):
    """An iterator is the address of its state, which LLVM then keeps in registers."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _INT.as_pointer())


def _new_state(builder: Any, *numbers: Any) -> Any:
    room = cgutils.alloca_once(builder, ir.ArrayType(_INT, len(numbers)))
    state = builder.bitcast(room, _INT.as_pointer())
    for index, number in enumerate(numbers):
        builder.store(number, builder.gep(state, [_INT(index)]))
    return state


@intrinsic
def ones(typing: Any, word: Any) -> Any:
    """Iterate over the places of the bits of a uint64 that are 1, from the lowest."""
    return _Ones("ones", types.intp)(types.uint64), lambda context, builder, _, args: _new_state(builder, *args)


@lower_builtin("iternext", _Ones)
@iternext_impl(RefType.UNTRACKED)
def _next_one(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    (state,) = args
    word = builder.load(state)
    result.set_valid(builder.icmp_unsigned("!=", word, _INT(0)))
    result.yield_(builder.cttz(word, cgutils.false_bit))
    builder.store(builder.and_(word, builder.sub(word, _INT(1))), state)  # clears the lowest 1


@intrinsic
def one_by_one(typing: Any, count: Any) -> Any:
    """Iterate as `range(count)` does, in a loop that LLVM neither unrolls nor vectorises.

    That is for loops of a few turns, such as over channels. LLVM takes any loop to be long, and the code that it
    makes for that is slow to enter, and slow to compile.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _new_state(builder, _INT(0), *args)

    return _OneByOne("one_by_one", types.intp)(types.intp), build


@lower_builtin("iternext", _OneByOne)
@iternext_impl(RefType.UNTRACKED)
def _next_number(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    (state,) = args
    number = builder.load(state)
    count = builder.load(builder.gep(state, [_INT(1)]))
    result.set_valid(builder.icmp_signed("<", number, count))
    builder.assume(builder.icmp_signed(">=", number, _INT(0)))  # spares numba's test for a negative index
    result.yield_(number)
    # The next number passes through an empty instruction, so LLVM cannot tell how many turns there will be.
    hidden = builder.asm(ir.FunctionType(_INT, [_INT]), "", "=r,0", [builder.add(number, _INT(1))], side_effect=False)
    hidden.attributes.add("readnone")
    builder.store(hidden, state)


WORD = 64
Word = Any  # in annotations

_WORD = ir.IntType(WORD)
_ONE = np.uint64(1)


@helper
def first_bits(count: int) -> Word:
    """Make the word whose first `count` bits are 1. The count must not be negative."""
    return (_ONE << np.uint64(count)) - _ONE if count < WORD else ~np.uint64(0)


@helper
def differing(values: Array, here: int, there: int, count: int) -> Word:
    """Ask whether `values[here + i] != values[there + i]`."""
    if max(here, there) + WORD <= values.size:
        return _differing(values, here, there) & first_bits(count)
    word = np.uint64(0)
    while count > 0:  # at the array's end, where a whole word cannot be read
        count -= 1
        word = word << _ONE | np.uint64(values[here + count] != values[there + count])
    return word


@helper
def having(flags: Array, start: int, wanted: np.uint8) -> Word:
    """Ask whether `flags[start + i]` has any of the `wanted` bits, as far as the array goes."""
    if start + WORD <= flags.size:
        return _having(flags, start, wanted)
    word = np.uint64(0)
    place = flags.size
    while place > start:
        place -= 1
        word = word << _ONE | np.uint64(flags[place] & wanted != 0)
    return word


@helper
def is_one(word: Word, bit: int) -> bool:
    return word >> np.uint64(bit) & _ONE != 0


def _load(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit a load of WORD elements, which LLVM splits among as many registers as it takes."""
    first = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    elements = ir.VectorType(context.get_data_type(array_type.dtype), WORD)
    return builder.load(builder.bitcast(first, elements.as_pointer()), align=1)


@intrinsic
def _differing(typing: Any, values: Any, here: Any, there: Any) -> Any:
    if values.layout != "C":
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, *starts = args
        a, b = (_load(context, builder, values, array, start) for start in starts)
        return builder.bitcast(builder.icmp_unsigned("!=", a, b), _WORD)

    return types.uint64(values, types.intp, types.intp), build


@intrinsic
def _having(typing: Any, flags: Any, start: Any, wanted: Any) -> Any:
    if flags.layout != "C":
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, index, bits = args
        loaded = _load(context, builder, flags, array, index)
        zeros = ir.Constant(loaded.type, None)
        in_all_lanes = in_every_lane(builder, bits, WORD)
        return builder.bitcast(builder.icmp_unsigned("!=", builder.and_(loaded, in_all_lanes), zeros), _WORD)

    return types.uint64(flags, types.intp, flags.dtype), build


@intrinsic
def count_ones(typing: Any, word: Any) -> Any:
    return types.intp(types.uint64), lambda context, builder, signature, args: builder.ctpop(*args)
