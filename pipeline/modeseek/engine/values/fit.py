"""Whether an image suits a model: which of its channels the model is to see, and whether it knows such values."""

import json
from collections.abc import Sequence

import numpy as np

from modeseek.config import Config, Model
from modeseek.config.levels import Kind
from modeseek.core.description import ValueScale, numbers_by_name
from modeseek.core.errors import InputError
from modeseek.core.picture import Picture
from modeseek.core.predictors import ClassPredictor
from modeseek.core.text import caseless
from modeseek.engine.values.sample import ValueSample, is_grey_as_color, segmented_names
from modeseek.engine.values.scale import sampled_log_values

# In widths of the examples' range: how far beyond it the median of some channel may lie, and the brightest
# hundredth of all channels. Clouds and snow in a part of a scene stay within both.
_FURTHEST_MEDIAN = 2
_FURTHEST_TOP = 9
# An image may be dark by nature. It is in other units if every channel stays under this share of the examples'
# highest value, for values of another type, for fractions of the same type, and of their lowest value for any.
_DARKEST_OF_OTHER_TYPE = 1 / 10
_DARKEST_FRACTIONS = 1 / 100
_DARKEST_OF_LOWEST = 1 / 4
_SQUARES_FOR_ODDNESS = 5000
_RADIUS_OF_A_CLASS = 0.6  # in the units of `UsualValues`


def channels_for(model: Model, picture: Picture, sample: ValueSample, *, are_chosen: bool) -> tuple[int, ...]:
    """Give the channels of a picture that the model is to see, or raise if it has others.

    `are_chosen` says that the user has listed the channels, and so vouches for those that have other names.
    """
    names = segmented_names(picture)
    wanted = [caseless(name) for name in model.channel_names or ()]
    place_of = numbers_by_name(names or ())
    if wanted and len(place_of.keys() & wanted) == len(wanted):
        return tuple(picture.channels[place_of[name]] for name in wanted)
    if model.n_channels == 1 and is_grey_as_color(picture, sample):
        return picture.channels[:1]
    count = len(picture.channels)
    if count == 1 and model.settings["values.kind"] == "auto":  # it knows grey pictures of its colours too
        return picture.channels
    if count != model.n_channels:
        listed = f" ({', '.join(model.channel_names)})" if model.channel_names else ""
        present: Sequence[str | int] = names or picture.channels
        raise InputError(
            f"the model {model.name} needs {model.n_channels} channel(s){listed}, but this image has {count}: "
            f"{json.dumps(present)}. Choose the right ones, as in --set 'input.channels={json.dumps(present[:1])}', "
            "or use a model that was learned from such images."
        )
    # An object looks alike in any stain of it, but a class is told by the values of certain channels.
    has_other_names = names and wanted and list(map(caseless, names)) != wanted
    if model.task == Kind.CLASSES and has_other_names and not are_chosen:
        raise InputError(
            f"the model {model.name} was learned from the channels {json.dumps(model.channel_names)}, but this image "
            f"has {json.dumps(names)}. If those are the same under other names, list them in the model's order, as in "
            f"--set 'input.channels={json.dumps(names)}'. Otherwise learn from such images."
        )
    return picture.channels


def require_known_values(model: Model, sample: ValueSample, scale: ValueScale, config: Config) -> None:
    """Raise if a model of classes that has a fixed range would get values far outside that."""
    if model.task != Kind.CLASSES or isinstance(config.values.range, str) or not sample.valid.any():
        return
    values = sample.blocks[list(scale.channels)][:, sample.valid]
    bottoms, medians, tops = np.percentile(values, [1, 50, 99], axis=1, method="nearest").astype(np.float64)
    lows, highs = np.array(scale.low), np.array(scale.high)

    is_median_far = np.maximum(lows - medians, medians - highs) > _FURTHEST_MEDIAN * scale.spans
    are_tops_far = (tops - highs > _FURTHEST_TOP * scale.spans).all()
    has_other_type = model.value_type not in (None, values.dtype.name)
    share = _DARKEST_OF_OTHER_TYPE if has_other_type else 0 if sample.whole_numbers else _DARKEST_FRACTIONS
    darkest = np.maximum(share * np.abs(highs), _DARKEST_OF_LOWEST * lows)
    magnitudes = np.maximum(np.abs(bottoms), np.abs(tops))
    is_blank = (bottoms == tops).all()
    is_too_dark = (magnitudes < darkest).all()
    if is_blank or not (is_median_far.any() or are_tops_far or is_too_dark or _is_odd(model, sample, scale, config)):
        return
    place = int((np.abs(medians - (lows + highs) / 2) / scale.spans).argmax())
    ranges = [[float(f"{end:.4g}") for end in ends] for ends in zip(lows, highs, strict=True)]
    raise InputError(
        f"its values lie far outside those that the model {model.name} knows. Channel {scale.channels[place]} has "
        f"mostly {bottoms[place]:.4g} to {tops[place]:.4g}, and the examples had {lows[place]:.4g} to "
        f"{highs[place]:.4g}. If the units differ, convert {ranges} to those of this image, and set values.range to "
        "that. If the order of channels differs, set input.channels. If most of the image is fill or cloud, set "
        "input.nodata or input.mask. Otherwise learn from such images."
    )


def _is_odd(model: Model, sample: ValueSample, scale: ValueScale, config: Config) -> bool:
    """Tell whether most pixels mix their channels as none of the examples' did. An offset or a gain does that.

    A user who sets the range has looked into the units, and is not refused for this.
    """
    pixels = model.predictor.pixels if isinstance(model.predictor, ClassPredictor) else None
    if pixels is None or config.values.range != model.settings["values.range"]:
        return False
    step = sample.valid.shape[-1] // _SQUARES_FOR_ODDNESS + 1
    whitened = (pixels.usual.whitening @ sampled_log_values(scale, sample, step)).T
    from_all, *from_classes = (np.linalg.norm(whitened - centre, axis=1) for centre in pixels.usual.centres)
    # A class that is rare in the examples, such as water, may fill another scene.
    is_odd = (from_all > 1) & (np.min(from_classes, axis=0) > _RADIUS_OF_A_CLASS)
    return 2 * np.count_nonzero(is_odd) > is_odd.size
