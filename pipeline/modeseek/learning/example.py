"""What a model is fitted to, and how fitting shares out its work."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from modeseek.core.arrays import Array
from modeseek.core.description import ValueScale
from modeseek.core.picture import Picture
from modeseek.engine.values.scale import apply_scale


class Example(NamedTuple):
    """A labelled image, or a crop of one."""

    picture: Picture
    scale: ValueScale  # of the whole image
    truth: Array  # (y, x) uint32: objects or classes; 0 is background
    known: Array  # (y, x): where the truth holds. Elsewhere nobody has labelled, or there is no data

    def scaled(self) -> Array:
        """The segmented channels (c, y, x), as the engine gives them to a model."""
        return apply_scale(self.scale, self.picture.values, self.picture.valid)


class Workers(Protocol):
    def __call__(self, stage: str, function: Callable[..., Any], items: Sequence[Any], *args: Any) -> list[Any]:
        """Give function(item, *args) for each item, in order. `stage` names the work for the progress bar."""
        ...


def in_this_process(stage: str, function: Callable[..., Any], items: Sequence[Any], *args: Any) -> list[Any]:
    return [function(item, *args) for item in items]
