"""Delete what modeseek wrote into a store, and nothing that someone else has put there."""

import re

from modeseek.store import encoding, layout, pack, scratch
from modeseek.store.folder import PARTIAL, Folder, parse_metadata
from modeseek.store.root import Store, entry_of, walk_markers
from modeseek.store.runs import FailureRow, Ledger, Runs

_CHUNK = re.compile(r"c(\.\d+)+")
_DELETED = "A run with --overwrite deleted its result, and was interrupted."
_ARRAY_ENDINGS = tuple(f"/{path}" for path in layout.IMAGE_VARIABLES)


def clear(store: Store, run_id: str) -> None:
    """Delete all results, on behalf of one run. Markers go first, so that an interruption leaves no half image."""
    metrics = store.folder / layout.METRICS
    metrics.remove("zarr.json")
    runs = Runs(store.folder)
    ledger = runs.ledger() or Ledger()
    # After an interruption, the results that are left must not pass for all.
    deleted = {
        image_id: FailureRow(source=marker.source.path, error=_DELETED, coords=marker.coords)
        for image_id, marker in walk_markers(store.image_folder(""), packed=store.header.is_packed)
        if marker and marker.digest == store.header.digest
    }
    ledger.missing |= deleted
    runs.write_ledger(run_id, ledger)
    for image_id in deleted:
        store.retract(image_id)
    remove_own(metrics)
    remove_own(store.image_folder(""), packed=store.header.is_packed)
    remove_own(store.folder / layout.MODEL)
    remove_own(store.folder / layout.OBJECTS)
    scratch.discard(store)
    scratch.tidy(store)
    runs.write_ledger(run_id, Ledger())
    for other, record in runs.records().items():
        if other != run_id and not record.is_live():
            runs.remove_record(other)


def remove_replaced_folder(store: Store, image_id: str) -> None:
    """Delete the folder that an image had while it was tiled, now that it is a pack."""
    if store.header.is_packed and isinstance(store.look_up(image_id).container, pack.Pack):
        folder = store.image_folder(image_id)
        if entry_of(folder).is_image:
            remove_own(folder)


def remove_own(folder: Folder, *, packed: bool = False) -> bool:
    """Delete our groups, arrays and perhaps packs in and under a folder, and say whether there were any.

    A folder goes only if that empties it. Links inside it are not followed.
    """
    entries = folder.entries()
    data = folder.get("zarr.json") if "zarr.json" in entries else None
    metadata = parse_metadata(data)
    if metadata and "format" in metadata["attributes"].get("modeseek", ()):
        return False  # another store
    is_foreign = bool(data) and not encoding.is_own_metadata(data or b"")
    is_array = metadata is not None and metadata.get("node_type") == "array"
    if is_foreign and is_array:
        return False

    # Tiles write their chunks before there is any metadata, so the place tells those.
    has_own_chunks = not is_foreign and (is_array or folder.location.endswith(_ARRAY_ENDINGS))
    found = False
    for name, is_folder in entries.items():
        is_own_chunk = has_own_chunks and _CHUNK.fullmatch(name)
        if is_folder and not (folder / name).is_link():
            found |= remove_own(folder / name, packed=packed)
        elif PARTIAL.fullmatch(name) or is_own_chunk or (packed and _is_own_pack(folder, name)):
            folder.remove(name)
            found = True
    if data is not None and not is_foreign:
        folder.remove("zarr.json")
        found = True
    if found:
        folder.remove_if_empty()
    return found


def _is_own_pack(folder: Folder, name: str) -> bool:
    """Also one that a power cut has emptied."""
    if not name.endswith(pack.SUFFIX):
        return False
    return entry_of(pack.Pack(folder, name)).is_image or folder.get_end(name, 1) == b""
