"""The store's copy of its model: the model file's JSON, as the attributes of a group."""

import json

from modeseek.config import Config, Model
from modeseek.config.model_file import as_bytes
from modeseek.core.errors import SettingsError
from modeseek.store import encoding, layout
from modeseek.store.root import Store


def read_model(store: Store) -> Model | None:
    """None if the store was made without a model, or if its copy is lost or damaged."""
    reference = store.config.model
    if reference is None:
        return None
    try:
        model = Model(as_bytes((store.folder / layout.MODEL).attributes() or {}), reference.name)
    except SettingsError:
        return None
    return model if model.digest == reference.digest else None


def keep_model(store: Store, model: Model) -> None:
    """Write the copy, unless a whole one is there."""
    if read_model(store) is None:
        group = encoding.group(json.loads(bytes(model)))
        (store.folder / layout.MODEL).put({"zarr.json": encoding.to_json(group)})


def settings_with_model(store: Store) -> Config:
    """The store's settings, with the model itself in the place of the header's reference, if the copy is whole."""
    model = read_model(store)
    return store.config.model_copy(update={"model": model}) if model else store.config
