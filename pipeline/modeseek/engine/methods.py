"""The version and the revision of each method. A store records both.

Raise one of them whenever a change can alter what the method gives for some image:

- the revision, if the method is only computed in another way, within the same bounds of its reference and with the
  same scores. A store may then hold results of both, and a run says so.
- otherwise the version. A store never holds results of two versions.
"""

import hashlib
import json
from functools import cache
from importlib.resources import files

from modeseek.config import Config, SetConfig
from modeseek.config.levels import Base

VALUE_SCALE = "value scale"
_VALUE_SCALE_VERSION = "2"
# A method that is not named has revision 0.
_REVISIONS = {"filter": 1, "refine": 1, "scale space": 1, "merge tree": 1, "instances": 1, "measure": 1}


def methods_for(config: Config) -> dict[str, str]:
    """The versions of the methods that these settings use."""
    bases = set(config.needed_bases)
    methods = {"reading": "1", VALUE_SCALE: _VALUE_SCALE_VERSION}
    if bases & {Base.PRE, Base.PATCHES}:
        methods |= {name: _versions_of_patches()[name] for name in ("filter", "refine")}
    if bases & {Base.MODES, Base.FIXED}:
        methods["scale space"] = "1"
    if Base.PATCHES in bases:
        methods |= _versions_of_patches()
    if Base.EVEN in bases:
        methods["superpixels"] = "1"
    if isinstance(config, SetConfig):
        way = "spots" if config.own.method else "growth" if config.own.seeds else "sets"
        methods |= {way: "1", "details": "1"}
    for name in config.objects:
        methods |= methods_for(config.settings_of(name))
    if Base.INSTANCES in bases:
        methods["instances"] = "1"
    if Base.CLASSES in bases:
        methods["classes"] = "1"
    return methods | {"measure": "1"}


def methods_of_models() -> dict[str, str]:
    """The versions of all that a model's numbers can depend on. A model records those that its own do."""
    return {
        "contrast planes": "1",
        "convolutional networks": "1",
        "shift maps": "1",
        "region features": "1",
        "pixel features": "1",
        "patch features": "1",
        "pixel classes": "1",
        VALUE_SCALE: _VALUE_SCALE_VERSION,
        **_versions_of_patches(),
    }


def methods_of_task(task: str) -> dict[str, str]:
    """The versions that a model which is learned now depends on."""
    of_instances = ("contrast planes", "convolutional networks", "shift maps", "region features")
    of_classes = ("pixel classes", "patch features", VALUE_SCALE, *_versions_of_patches())
    return {name: methods_of_models()[name] for name in (of_instances if task == "instances" else of_classes)}


def _versions_of_patches() -> dict[str, str]:
    return {"filter": "1", "refine": "1", "merge tree": f"1, weights {_weights_digest()}"}


def revisions_for(config: Config) -> dict[str, int]:
    """The revisions of the methods that these settings use."""
    return {name: _REVISIONS[name] for name in methods_for(config) if name in _REVISIONS}


@cache
def _weights_digest() -> str:
    """So that weights that were fitted again count as a new version by themselves."""
    weights = json.loads(files("modeseek.engine.merge_tree").joinpath("merge_weights.json").read_bytes())
    return hashlib.sha256(json.dumps(weights, sort_keys=True).encode()).hexdigest()[:8]
