"""The settings, and the list of levels that they can ask for."""

from modeseek.config.model import Model
from modeseek.config.settings import (
    ClusterSettings,
    Config,
    ConfigLike,
    InputSettings,
    ScaleTreeSettings,
    Section,
    ValueSettings,
    as_config,
    every_plane,
    flatten,
)

__all__ = [
    "ClusterSettings",
    "Config",
    "ConfigLike",
    "InputSettings",
    "Model",
    "ScaleTreeSettings",
    "Section",
    "ValueSettings",
    "as_config",
    "every_plane",
    "flatten",
]
