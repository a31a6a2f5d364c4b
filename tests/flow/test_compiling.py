"""The first compilation is shared out by levels."""

from types import SimpleNamespace

import pytest

from modeseek import Config
from modeseek.flow.compiling import compile_engine
from modeseek.flow.planning.survey import Image


def trials_for(shapes, **settings):
    trials = []
    pool = SimpleNamespace(progress=SimpleNamespace(begin=print), map=lambda _, items, job: trials.extend(items) or [])
    images = [Image(str(shape), "a.png", "", {}, shape, {}) for shape in shapes]
    compile_engine(images, SimpleNamespace(config=Config(**settings)), pool)
    return [(image.shape, levels) for image, levels in trials]


def test_the_smallest_image_of_each_kind_is_tried_with_each_half_of_the_levels():
    trials = trials_for([(3, 90, 90), (3, 50, 50), (1, 70, 70)], levels=["stable", "objects"])
    assert sorted(trials) == [
        (shape, [level]) for shape in [(1, 70, 70), (3, 50, 50)] for level in ("objects", "stable")
    ]


@pytest.mark.parametrize(
    ("shape", "settings"),
    [((3, 9000, 9000), {}), ((3, 50, 50), {"levels": ["objects"]}), ((3, 50, 50), {"model": "nuclei-stained"})],
)
def test_nothing_is_tried_where_it_would_not_help(shape, settings):
    assert trials_for([shape], **settings) == []
