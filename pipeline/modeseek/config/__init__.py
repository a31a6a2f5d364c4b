"""The settings, and the list of levels that they can ask for."""

from modeseek.config.model import Model
from modeseek.config.sections import ClusterSettings, InputSettings, ScaleTreeSettings, Section, ValueSettings
from modeseek.config.settings import Config, ConfigLike, SetConfig, as_config, every_plane, flatten

__all__ = [
    "ClusterSettings",
    "Config",
    "ConfigLike",
    "InputSettings",
    "Model",
    "ScaleTreeSettings",
    "Section",
    "SetConfig",
    "ValueSettings",
    "as_config",
    "every_plane",
    "flatten",
]
