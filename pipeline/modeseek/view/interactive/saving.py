"""Save labels and a model for the command line, and give the commands that use them."""

import json
import os
import shlex
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from modeseek.config import Config, InputSettings, Model
from modeseek.core.errors import SettingsError
from modeseek.core.locations import is_remote
from modeseek.core.name_pattern import NamePattern
from modeseek.core.outputs import writing_to
from modeseek.results.collection import Collection
from modeseek.results.status import done_rows
from modeseek.view.interactive.painting import Painting, Task
from modeseek.view.interactive.source import marker_of
from modeseek.view.interactive.truths import write_truth

# What `learn` is told of unpainted pixels. The truths of objects have frames, which say where they are background.
ZERO: dict[Task, Literal["unlabelled"] | None] = {"instances": None, "classes": "unlabelled"}
_PLACES_IN_A_FILE = ["page", "t", "z"]
# What `learn` takes from these, the model then brings to a run.
_LEARNED_WITH = ("values.", "filter.", "merge_tree.link_distance", "merge_tree.min_size")


class Saved(NamedTuple):
    """`learn` and `run` are the words of two commands. Each is empty if it would have no files or model to work on."""

    folder: Path
    learn: list[str]
    run: list[str]


def save(
    collection: Collection[Any], paintings: Sequence[Painting], task: Task, model: Model | None, parent: Path
) -> Saved:
    """Write into a folder that this makes in `parent`, so that no file can be replaced."""
    if not paintings and model is None:
        raise SettingsError("There is nothing to save yet. Paint some labels first.")
    if parent.resolve().is_relative_to(Path(collection.store.location).resolve()):
        raise SettingsError(f"{parent} lies in the store, which only a run writes to. Choose another folder.")
    with writing_to(parent):
        folder = _new_folder(parent.absolute(), task)
        examples, truths = write_examples(collection, paintings, task, folder)
        _write_list(collection, folder / "images.csv")
        if model:
            model.save(folder / f"{task}.model")

        zero = ZERO[task]
        learn = ["modeseek", "learn", str(examples), "--truth", str(truths), "--task", task]
        learn += ["--zero", zero] if zero else []
        learn += ["-o", str(folder / "again.model"), *_changes(collection.config, ("input.", *_LEARNED_WITH))]
        run = ["modeseek", "run", str(folder / "images.csv"), "-o", str(folder / f"{task}.zarr")]
        run += ["--model", str(folder / f"{task}.model"), *_changes(collection.config, ("input.",))]
        saved = Saved(folder, learn if examples.exists() else [], run if model else [])
        lines = [f"{quoted(words)}\n" for words in (saved.run, saved.learn) if words]
        (folder / "commands.txt").write_text("".join(lines), "utf-8", "surrogateescape")
    return saved


def write_examples(
    collection: Collection[Any], paintings: Sequence[Painting], task: Task, folder: Path
) -> tuple[Path, Path]:
    """Write what `learn` takes: the list of the painted files, and the folder of their truths."""
    images = folder / "examples.csv"
    truths = folder / "labels"
    for painting in paintings:
        write_truth(painting, task, truths)
    _write_list(collection.select([str(painting.result.id) for painting in paintings]), images)
    return images, truths


def quoted(words: Iterable[str], *, for_powershell: bool = os.name == "nt") -> str:
    """Join the words of a command, so that a shell expands nothing in them."""
    if not for_powershell:
        return shlex.join(words)
    doubled = {ord(quote): quote * 2 for quote in "'\u2018\u2019\u201a\u201b"}  # it takes all of these for one
    return " ".join(word if word.lstrip("-").isalpha() else f"'{word.translate(doubled)}'" for word in words)


def _new_folder(parent: Path, task: Task) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    folder = next(path for number in count(1) if not os.path.lexists(path := parent / f"{task}-{number}"))
    folder.mkdir()
    return folder


def _changes(config: Config, prefixes: tuple[str, ...]) -> list[str]:
    """The options that give those of a store's settings that are not the defaults."""
    ours = config.updated({"model": None, "object_diameter": None}).model_dump(mode="json")
    defaults = Config().model_dump(mode="json")
    words = []
    for section in ("input", "values", "filter", "merge_tree"):
        for key, value in ours[section].items():
            if f"{section}.{key}".startswith(prefixes) and value != defaults[section][key]:
                words += ["--set", f"{section}.{key}={json.dumps(value, ensure_ascii=False)}"]
    return words


def _write_list(collection: Collection[Any], path: Path) -> None:
    """List the files of a collection, with the coordinates that a run would not find by itself."""
    done = done_rows(collection.metrics)
    is_file = [os.path.isabs(source) or is_remote(source) for source in done["source"].values.tolist()]  # or an array
    done = done.isel(image=np.flatnonzero(is_file))
    if not done.sizes["image"]:
        return
    coords = {str(name): coord.values for name, coord in done.coords.items() if coord.dims == ("image",)}
    table = pd.DataFrame(coords, index=pd.Index(done["source"].values.tolist(), name="path"))
    if done["source"].to_series().duplicated().any() or marker_of(collection[table["image"].iloc[0]]).plane:
        table = table.drop(columns=_PLACES_IN_A_FILE, errors="ignore")
    varying = table.columns[(table.groupby("path").nunique() > 1).any()].difference(["image"])
    table = table[~table.index.duplicated()].drop(columns=varying)
    files = _with_channel_files(collection, table, collection.config.input)
    files.drop(columns="image").to_csv(path, index=False, errors="surrogateescape")


def _with_channel_files(collection: Collection[Any], table: pd.DataFrame, settings: InputSettings) -> pd.DataFrame:
    """The metrics name only the first file of an image that is joined from several."""
    table = table.drop(columns="path", errors="ignore")
    match = NamePattern(settings.pattern).match(table.index[0]) if settings.pattern else None
    table = table.drop(columns=[name for name in match.fields if name != "image"] if match else [], errors="ignore")
    if not marker_of(collection[table["image"].iloc[0]]).source.channels:
        return table.reset_index()
    sources = [marker_of(collection[image_id]).source for image_id in table["image"]]
    if match and "channel" in match.fields:  # the pattern joins them again
        paths = [list((source.channels or {"": source.path}).values()) for source in sources]
        return table.reset_index().assign(path=paths).explode("path")
    by_channel = pd.DataFrame([source.channels for source in sources]).add_prefix("file_")
    return pd.concat([by_channel, table.reset_index(drop=True)], axis=1)
