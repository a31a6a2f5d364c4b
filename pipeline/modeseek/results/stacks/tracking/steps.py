"""The steps of tracking: measure the objects' habits, follow them, and judge their divisions with hindsight."""

from collections.abc import Sequence

import numpy as np

from modeseek.core.arrays import Array
from modeseek.results.stacks.tracking import MAX_GAP
from modeseek.results.stacks.tracking.following import Rules, follow
from modeseek.results.stacks.tracking.frames import Ancestry, Frame, OverlapReader
from modeseek.results.stacks.tracking.habits import Changes, Habits
from modeseek.results.stacks.tracking.lineage import with_overlooked_divisions, without_false_divisions

_TRIALS = 3
_CLIPS = 3
_FRAMES_A_CLIP = 5


def track(
    frames: Sequence[Frame],
    field: Array,
    overlaps: OverlapReader | None = None,
    *,
    max_gap: int = MAX_GAP,
    divisions: bool = True,
) -> Ancestry:
    """Link the objects of frames that are in order of time. Leave out the frames that have none.

    `field` is the length of the field of view along each axis.
    """
    if not frames:
        return Ancestry.of_strangers(0, 0, field.size)
    habits = measured_habits(frames, field)
    ancestry = follow(frames, field, habits, Rules(max_gap, divisions, fusions=True), overlaps)
    if divisions:
        ancestry = without_false_divisions(ancestry, frames)
        ancestry = with_overlooked_divisions(ancestry, frames, habits)
    return ancestry


def measured_habits(frames: Sequence[Frame], field: Array) -> Habits:
    """Link some clips from all over the movie by a guess, measure those links, and link again by what was measured."""
    if len(frames) <= _CLIPS * _FRAMES_A_CLIP:
        clips = [frames]
    else:
        starts = np.linspace(0, len(frames) - _FRAMES_A_CLIP, _CLIPS).astype(int)
        clips = [frames[start : start + _FRAMES_A_CLIP] for start in starts]
    habits = Habits.guessed([frame for clip in clips for frame in clip], field)
    for _ in range(_TRIALS):
        changes = [Changes.along(clip, follow(clip, field, habits, Rules(max_gap=0))) for clip in clips]
        habits = habits.fitted(Changes.joined(changes))
    return habits
