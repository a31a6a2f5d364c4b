"""Python's garbage collector, in the workers that we start. Left alone, it takes a twelfth of the time to compile."""

import gc

from numba.core import event

# New objects between two collections. Python's own figure is 700 or 2,000.
_WHILE_COMPILING = 100_000


class _Compiling(event.Listener):
    """Between compilations the usual threshold holds, since a cycle may then hold an image."""

    def __init__(self) -> None:
        self._usual = gc.get_threshold()
        self._depth = 0  # a kernel compiles those that it calls

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        gc.set_threshold(_WHILE_COMPILING)

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if not self._depth:
            gc.set_threshold(*self._usual)


def collect_seldom_while_compiling() -> None:
    event.register("numba:compile", _Compiling())
