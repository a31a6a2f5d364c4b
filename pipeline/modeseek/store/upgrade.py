"""How the stores of earlier releases differ from today's. No other module names a release.

What is read from a store passes through here, in memory. A store may hold images of several releases, so each
header, marker and table is judged by itself.
"""

import hashlib
import json
from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from modeseek.config import Config
from modeseek.config.settings import given_settings
from modeseek.core.text import natural_order
from modeseek.store import layout

if TYPE_CHECKING:
    from xarray import Dataset

# Stores keep the names that their settings had. A release that renames one adds "old.name": "new.name" here.
RENAMED_SETTINGS: dict[str, str] = {}

# Settings that came after release 0.1.0. At their defaults they are left out of the digest, which so stays the
# same as in the stores that were written before them.
_LATER_SETTINGS = (
    *("model", "object_diameter", "instances.min_area", "instances.max_area", "instances.keep_at_edge"),
    *("input.mask_values", "values.transform", "output.packed"),
    *("input.mosaic", "input.mosaic_by", "input.volumes", "input.spacing", "input.spacing_unit"),
)

# Release 0.1.0 did not write down the versions of its methods.
_METHODS_OF_FIRST_RELEASE = {
    "reading": "1",
    "value scale": "1",
    "filter": "1",
    "refine": "1",
    "scale space": "1",
    "merge tree": "1, weights d1f82fcb",
    "measure": "1",
}


def digest_of(result_settings: Mapping[str, Any]) -> str:
    """The digest that every release gives these settings."""
    settings = dict(result_settings)
    defaults = Config().result_settings()
    for name in _LATER_SETTINGS:
        if settings[name] == defaults[name]:
            del settings[name]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def header(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Add what an older header only implies. It keeps its format, so the release that made it can still read it."""
    implied: dict[str, Any] = {}
    if fields["format"] == 2:  # before features had names, this number meant just that
        implied["features"] = [layout.PACKED]
    if fields["version"] == "0.1.0":
        implied["methods"] = _METHODS_OF_FIRST_RELEASE
    return {**implied, **fields}


def guessed_header(digest: str, version: str, guesses: Iterable[Config]) -> dict[str, Any] | None:
    """Markers of release 0.1.0 have no copy of the header, but their digest tells the right settings among guesses."""
    for config in guesses:
        if digest_of(given_settings(config)) == digest and config.values.range != "collection":
            settings = json.loads(config.model_dump_json(exclude={"cluster"}))
            return {"format": 1, "version": version, "config": settings, "digest": digest}
    return None


def georeference(fields: Any) -> Any:
    """Release 0.1.0 kept GeoTIFF's tags, where later ones store what those mean."""
    if not (isinstance(fields, dict) and fields.get("tags")):
        return fields
    from modeseek.sources.formats.maps.geotiff import georeference_in  # here, since it loads tifffile and GDAL

    found = georeference_in(fields["tags"])
    # The stored transform stands: it may be of a pyramid level.
    return (found.model_dump() if found else fields) | {"transform": fields["transform"], "tags": None}


def unmeasured_columns(paths: Container[str]) -> frozenset[str]:
    """The columns that were never measured for the region table among these arrays. Readers derive what they can.

    Release 0.1.0 measured none of the three. Later ones leave out `missing` only where it would be all zeros.
    """
    return frozenset() if "regions/extremes" in paths else frozenset({"extremes", "moments", "missing"})


def metrics(table: "Dataset") -> "Dataset":
    """Release 0.1.0 sorted the ids by their characters, and its tables lack the attribute that says otherwise."""
    if table.attrs.get("order") == "natural":
        return table
    image_ids = table["image"].values.tolist()
    return table.isel(image=sorted(range(len(image_ids)), key=lambda row: natural_order(image_ids[row])))
