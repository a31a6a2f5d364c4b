"""scratch/: what the tiles of one image pass to each other, until the image is committed."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

from modeseek.store import layout
from modeseek.store.folder import Folder
from modeseek.store.records import Damaged, pack, unpack
from modeseek.store.root import PLAIN_GROUP, Store

Value = TypeVar("Value")
_ALIVE = "alive"
_DIGEST = re.compile("[0-9a-f]{24}")


class ScratchGone(Exception):
    """The scratch data went while it was in use: it is damaged, or another run has taken the image."""


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]


def discard(store: Store, image_ids: Iterable[str]) -> None:
    """Delete these images' scratch data, and no other's."""
    root = store.folder / layout.SCRATCH
    if names := set(root.subfolders()):
        for name in names.intersection(map(_digest, image_ids)):
            _withdraw(root / name, keep=None)
            (root / name).remove_tree()


def discard_all(store: Store) -> None:
    root = store.folder / layout.SCRATCH
    for name in filter(_DIGEST.fullmatch, root.subfolders()):
        _withdraw(root / name, keep=None)
        (root / name).remove_tree()
    tidy(store)


def tidy(store: Store) -> None:
    """Delete scratch/ itself if no image has data there. An image that begins meanwhile makes it again."""
    root = store.folder / layout.SCRATCH
    if root.names() == ["zarr.json"]:
        root.remove("zarr.json")
    root.remove_if_empty()


def _withdraw(image: Folder, keep: str | None) -> None:
    for recipe in set(image.subfolders()) - {keep}:
        (image / recipe).remove(_ALIVE)  # first, so that no task trusts what is left
        (image / recipe).remove_tree()


class Scratch:
    """The data of one image under one `recipe`: whatever else would change that data."""

    def __init__(self, store: Store, image_id: str, recipe: object) -> None:
        self._root = store.folder / layout.SCRATCH
        self._name = _digest(recipe)
        self._image = self._root / _digest(image_id)
        self.folder = self._image / self._name

    def has_begun(self) -> bool:
        return bool(self.folder.get(_ALIVE))

    def begin(self) -> None:
        """Go on with what an interrupted run left under this recipe, and drop any other."""
        _withdraw(self._image, keep=self._name if self.has_begun() else None)
        self._root.put({"zarr.json": PLAIN_GROUP})
        self.folder.put({_ALIVE: b"1"})

    def require_alive(self) -> None:
        """Call this before writing: the image may be committed, or be another run's, by now."""
        if not self.has_begun():
            raise ScratchGone

    def save(self, key: str, record: Any) -> None:
        data = pack(record)
        self.require_alive()
        self.folder.put({key: data})

    def load(self, key: str, kind: type[Value]) -> Value:
        try:
            return unpack(self.folder.get(key) or b"", kind)
        except Damaged:
            self.folder.remove(_ALIVE)  # as after a power cut; the next run starts the image again
            raise ScratchGone from None

    def finish(self, task: str, outcome: Any) -> None:
        self.save(f"done/{task}", outcome)

    def outcome(self, task: str, kind: type[Value]) -> Value | None:
        """What `finish` noted for a task, or None if it has not finished."""
        with suppress(Damaged):
            return unpack(self.folder.get(f"done/{task}") or b"", kind)
        return None
