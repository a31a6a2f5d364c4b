"""Find the store at a location, also when a power cut has taken its header."""

from collections.abc import Iterable

from modeseek.config import Config
from modeseek.core.errors import StoreError
from modeseek.store import layout, upgrade
from modeseek.store.folder import PARTIAL, Folder, folder_at
from modeseek.store.header import Header
from modeseek.store.root import PLAIN_GROUP, Store, walk_markers
from modeseek.store.runs import RUN_ID

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


def open_store(location: str) -> Store:
    if store := find_store(location):
        return store
    raise StoreError(f"{location}: there is no store here. Check the path, or make one with `modeseek run`.")


def find_store(location: str, config: Config | None = None) -> Store | None:
    """The store at a location, or None if nothing is there. Anything else there is an error.

    `config` is a guess at the store's settings, which helps only where the header is lost.
    """
    folder = folder_at(location)
    names = {name for name in folder.names() if not PARTIAL.fullmatch(name)} - _LITTER
    metadata = folder.metadata()
    fields = metadata["attributes"].get("modeseek") if metadata else None
    if isinstance(fields, dict) and "format" in fields:
        return Store(folder, Header.read(fields, location))

    if metadata is None and _looks_like_a_store(folder, names):
        header = _header_from_markers(folder, [config, Config()] if config else [Config()])
        return Store(folder, header) if header else None
    # A run announces itself in runs/ before it makes the store.
    if names <= {layout.RUNS} and all(map(RUN_ID.fullmatch, (folder / layout.RUNS).names())):
        return None
    raise StoreError(f"{location} is not a modeseek store, and is not empty. Name a store, or a new folder for one.")


def mend_header(store: Store) -> bool:
    """Write the header if it was lost, and say whether it was."""
    is_lost = store.folder.attributes() is None
    if is_lost:
        store.write_header()
    return is_lost


def _looks_like_a_store(folder: Folder, names: set[str]) -> bool:
    images = (folder / layout.IMAGES).get("zarr.json")
    if images is not None:
        return images == PLAIN_GROUP or _is_emptied(images)
    # The power may have failed just as the store was made.
    return names - {layout.RUNS} == {"zarr.json"} and _is_emptied(folder.get("zarr.json") or b"")


def _is_emptied(data: bytes) -> bool:
    """A power cut leaves a file that was not flushed with no bytes, or with zeros."""
    return not data.strip(b"\0")


def _header_from_markers(folder: Folder, guesses: Iterable[Config]) -> Header | None:
    """None if there is no image, and so nothing to restore."""
    header = None
    for _, marker in walk_markers(folder / layout.IMAGES, packed=True):
        assert marker is not None
        if marker.header is None and header is not None:
            continue
        fields = marker.header or upgrade.guessed_header(marker.digest, marker.version, guesses)
        if fields is None:
            raise StoreError(
                f"{folder.location}/zarr.json is damaged. Run `modeseek run` with the settings that made the store to "
                'repair it. With values.range = "collection", restore the file from a backup, or use another store.'
            )
        copy = Header.read(fields, folder.location)
        if marker.header and copy.settings()[0].values.range != "collection":
            return copy
        # Each family of images added its range when it came, so no one copy need have them all.
        if header is None or len(copy.value_scales) >= len(header.value_scales):
            header = copy
    return header
