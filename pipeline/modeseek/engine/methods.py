"""The version of each method. A store records these, so that it never holds results of two versions.

Raise one whenever a change can alter what the method gives for some image.
"""

import hashlib
import json
from importlib.resources import files

from modeseek.config import Config
from modeseek.config.levels import Base

VALUE_SCALE = "value scale"


def methods_for(config: Config) -> dict[str, str]:
    """The versions of the methods that these settings use."""
    bases = set(config.needed_bases)
    methods = {"reading": "1", VALUE_SCALE: "2", "measure": "1"}
    if bases & {Base.PRE, Base.PATCHES}:
        methods |= {"filter": "2", "refine": "1"}
    if bases & {Base.MODES, Base.FIXED}:
        methods["scale space"] = "1"
    if Base.PATCHES in bases:
        methods["merge tree"] = f"1, weights {_weights_digest()}"
    if Base.INSTANCES in bases:
        methods["instances"] = "1"
    if Base.CLASSES in bases:
        methods["classes"] = "1"
    return methods


def _weights_digest() -> str:
    """So that weights that were fitted again count as a new version by themselves."""
    weights = json.loads(files("modeseek.engine.merge_tree").joinpath("merge_weights.json").read_bytes())
    return hashlib.sha256(json.dumps(weights, sort_keys=True).encode()).hexdigest()[:8]
