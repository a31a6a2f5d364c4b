"""Which images of a store are committed, told with as few reads of their markers as is safe."""

import os
from collections.abc import Iterable

from modeseek.core.locations import is_remote
from modeseek.core.text import natural_order
from modeseek.store import layout
from modeseek.store.root import Store


class Vouched:
    """The images for which a current metrics/ vouches: it lists them as done, and their markers are older than it.

    A run marks metrics/ as behind before it changes an image. The times catch all else: a marker that was deleted
    or edited by hand, or withdrawn after the table was read. With no time, nothing is vouched for.
    """

    def __init__(self, store: Store, done: Iterable[str], written_at: int | None) -> None:
        self.done = dict.fromkeys(done)  # in natural order
        self._images = f"{store.location}/{layout.IMAGES}"
        self._written_at = written_at

    def __contains__(self, image_id: object) -> bool:
        if self._written_at is None or image_id not in self.done:
            return False
        changed_at = _time_of(f"{self._images}/{image_id}/zarr.json")
        return changed_at is not None and changed_at < self._written_at


def metrics_written_at(store: Store) -> int | None:
    """Ask before reading metrics/, so that the time is never that of a later table."""
    return None if is_remote(store.location) else _time_of(f"{store.location}/{layout.METRICS}/zarr.json")


def _time_of(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def all_committed(store: Store, vouched: Vouched) -> list[str]:
    """Every committed image, in natural order."""
    found = set(store.image_ids(vouched))
    if found <= vouched.done.keys():
        return [image_id for image_id in vouched.done if image_id in found]  # sorting a million takes seconds
    return sorted(found, key=natural_order)


def still_committed(store: Store, vouched: Vouched) -> list[str]:
    """Those of the table's images that are committed."""
    return [image_id for image_id in vouched.done if image_id in vouched or store.marker(image_id)]
