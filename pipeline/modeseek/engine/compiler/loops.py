"""Two things to loop over in compiled code, besides a range. `simd.py` explains intrinsics."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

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
