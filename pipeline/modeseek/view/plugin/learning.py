"""Learn a model from paintings, and try it on an image. This uses no Qt, so it can run on any thread."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

import modeseek
from modeseek import Collection, Config, InputError, Model, Progress
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.locations import locate
from modeseek.core.text import counted
from modeseek.results.images.result import Result
from modeseek.view.interactive.painting import PaintedTask, Painting
from modeseek.view.interactive.saving import ZERO, write_examples
from modeseek.view.interactive.source import OpenSource


def learn_painted(
    collection: Collection, paintings: Sequence[Painting], task: PaintedTask, progress: Progress
) -> Model:
    """Learn from the files that Save would write, so that its `modeseek learn` gives the same model."""
    if not any(next(painting.squares(task), None) for painting in paintings):
        raise InputError("Nothing is painted yet. Paint some objects, or scribble on two or more classes.")
    progress.begin("reading the labels")
    for painting in paintings:
        source = OpenSource(painting.result)
        source.close()
        source.require_original()
    with tempfile.TemporaryDirectory(prefix="modeseek-labels-") as folder:
        images, truths = write_examples(collection, paintings, task, Path(folder))
        try:
            return modeseek.learn(images, truths, task, collection.config, zero=ZERO[task], progress=progress)
        except InputError as error:  # to the user, a truth is an image's labels and no file
            raise InputError(str(error).replace(f"{locate(truths)}/", "").replace(".geojson", "")) from None


def found_by(model: Model, source: OpenSource, box: Box) -> Array:
    """The labels that a model gives a box of an image."""
    picture = source.picture(box)
    names = picture.facts.channel_names
    image = xr.DataArray(picture.values, {"c": names} if names else None, ("c", "y", "x"))
    ranges = _ranges_of_a_run(model, source.result)
    if ranges is None and picture.full_scale and model.settings["values.kind"] == "color":
        ranges = [(0, picture.full_scale)] * 3  # an array does not say what white is, as its file does
    config = Config(model=model, input={"channels": picture.channels}, values={"range": ranges or "image"})
    try:
        return modeseek.segment(image, config, picture.valid).level(config.levels[0])
    except InputError as error:  # a model has no name until it is saved
        raise InputError(f"Nothing is found here: {error}".replace(f"model {model.name}", "model")) from None


def summary_of(found: Array, model: Model, result: Result, box: Box) -> str:
    """Say what was found in a box, and how far to trust it."""
    count = int(np.count_nonzero(np.unique(found)))
    what = counted(count, "object") if model.task == "instances" else counted(count, "class", "classes")
    is_part = box.shape != result.shape
    where = " in the framed square" if is_part else ""
    sentences = [f"Found {what}{where}."]
    if is_part and _ranges_of_a_run(model, result) is None:
        sentences.append("Its values were scaled apart from the rest of the image, so a run may find others.")
    if model.score:
        sentences.append(f"On held-out labels, {model.score.name} is {model.score.value:.2f}; 1 is best.")
    return " ".join(sentences)


def _ranges_of_a_run(model: Model, result: Result) -> list[tuple[float, float]] | None:
    """The range of each channel that a run of the model would take for an image, if that is known."""
    needed = model.settings
    if needed["values.range"] != "image":
        return list(needed["values.range"])
    scale = result.description.value_scale
    is_of_this_image = result.config.values.range == "image"
    is_same_kind = scale.kind == needed["values.kind"] and scale.is_log == (needed.get("values.transform") == "log")
    if is_of_this_image and is_same_kind and len(scale.channels) == model.n_channels:
        return list(zip(scale.low, scale.high, strict=True))
    return None
