"""Run many chains of dependent steps side by side on one stream of tasks."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

# A chain yields a list of steps and of other chains, which may all run at once. It is sent their outcomes.
Chain: TypeAlias = Generator[list[Any], list[Any], Any]


@dataclass
class _Wait:
    chain: Chain
    parent: "tuple[_Wait, int] | None"
    outcomes: list[Any] = field(default_factory=list)
    pending: int = 0


class Chains:
    """Iterating gives the steps that are ready. More become ready as outcomes are reported."""

    def __init__(self, chains: Iterable[Chain], enough: Callable[[], int]) -> None:
        """A new chain starts only while fewer than `enough()` steps are under way, which bounds scratch data."""
        self._unstarted, self._enough = iter(chains), enough
        self._ready: deque[Any] = deque()
        self._waiting: dict[int, tuple[_Wait, int]] = {}

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self.has_ready():
            raise StopIteration
        return self._ready.popleft()

    def has_ready(self) -> bool:
        while not self._ready and len(self._waiting) < self._enough() and (chain := next(self._unstarted, None)):
            self._advance(_Wait(chain, None), None)
        return bool(self._ready)

    def report(self, step: Any, outcome: Any) -> None:
        self._settle(*self._waiting.pop(id(step)), outcome)

    def _settle(self, wait: _Wait, index: int, outcome: Any) -> None:
        wait.outcomes[index] = outcome
        wait.pending -= 1
        if not wait.pending:
            self._advance(wait, wait.outcomes)

    def _advance(self, wait: _Wait, outcomes: Any) -> None:
        try:
            while not (parts := wait.chain.send(outcomes)):
                outcomes = []
        except StopIteration as end:
            if wait.parent:
                self._settle(*wait.parent, end.value)
            return
        wait.outcomes, wait.pending = [None] * len(parts), len(parts)
        for index, part in enumerate(parts):
            if isinstance(part, Generator):
                self._advance(_Wait(part, (wait, index)), None)
            else:
                self._waiting[id(part)] = wait, index
                self._ready.append(part)
