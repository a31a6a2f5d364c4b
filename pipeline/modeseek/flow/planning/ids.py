"""An id is a folder of the store. These checks keep any two images from sharing one, on any disk."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from modeseek.core.errors import InputError, StoreError
from modeseek.core.locations import filesystem
from modeseek.core.names import split_plane
from modeseek.core.text import caseless
from modeseek.flow.planning.survey import Image
from modeseek.store import pack
from modeseek.store.root import Store, parents_of


class StoredNames:
    """The folders and packs under images/ along some ids. Each group on the way is listed once."""

    def __init__(self, store: Store | None, file_ids: Iterable[str]) -> None:
        self.paths: set[str] = set()
        self._suffixes: dict[str, list[str]] = defaultdict(list)
        if store is None:
            return
        # In sorted order, a group comes after the one that holds it.
        for group in sorted({group for file_id in file_ids for group in parents_of(file_id)}):
            if group and group not in self.paths:
                continue
            for name in store.names_in(group):
                path = f"{group}/{name}" if group else name
                self.paths.add(path)
                self._suffixes[path].append("")
                file_id, suffix = split_plane(path)
                if suffix:
                    self._suffixes[file_id].append(suffix)

    def suffixes_of(self, file_id: str) -> list[str]:
        """Of the planes of a file that have a folder or a pack."""
        return self._suffixes.get(file_id, [])


def refuse_shared_folders(image_ids: Sequence[str], stored: StoredNames, store: Store | None) -> None:
    """Refuse an id that lies inside another, or that differs from another only in letter case."""
    groups = {group for image_id in image_ids for group in parents_of(image_id)[1:]}
    for group in sorted(groups.intersection(image_ids) | _images_among(groups & stored.paths, store)):
        inner = next(image_id for image_id in image_ids if image_id.startswith(f"{group}/"))
        raise InputError(f"The ids {group!r} and {inner!r} cannot both be images, as one is in the other. Rename one.")

    spellings = {caseless(path): path for path in stored.paths}
    for path in sorted(groups.union(image_ids) - stored.paths):
        other = spellings.setdefault(caseless(path), path)
        if other != path:
            first = f"{other!r}, which is in the store," if other in stored.paths else repr(other)
            raise InputError(
                f"{first} and {path!r} differ only in letter case or in how an accent is coded, so they would be "
                "one folder of the store on a macOS or Windows disk. Rename one, or use another store."
            )
        if caseless(path.rpartition("/")[2]) == "zarr.json":
            raise InputError(f"{path!r} cannot be in an id, as Zarr keeps that name for itself. Rename it.")


def refuse_names_of_packs(image_ids: Sequence[str], stored: StoredNames) -> None:
    """In a packed store, refuse a path that is the name of another id's pack: it may need a folder of that name."""
    asked = {path for image_id in image_ids for path in (image_id, *parents_of(image_id))}
    spellings = {caseless(path): path for path in stored.paths | asked}
    for path in sorted(stored.paths | asked):
        longer = spellings.get(caseless(path + pack.SUFFIX))
        if longer and (path in asked or longer in asked):
            raise InputError(
                f"{path!r} and {longer!r} cannot both be in a packed store, which may keep the first under the name "
                "of the second. Rename one."
            )


def _images_among(paths: Iterable[str], store: Store | None) -> set[str]:
    if store is None:
        return set()
    return {path for path in paths if store.look_up(path).is_image}


def refuse_taken_ids(images: Sequence[Image], store: str) -> None:
    """A file that differs from the stored one at another path is another image, unless it moved.

    It moved if the old path is gone, and most files that took the same way are unchanged.
    """
    votes: Counter[tuple[str, str]] = Counter()
    for image in images:
        if image.stored_path not in (None, image.source.path):
            votes[_move(image)] += -1 if image.state == "taken" else 1
    taken = [
        image
        for image in images
        if image.state == "taken"
        and (votes[_move(image)] < 0 or filesystem(str(image.stored_path)).exists(image.stored_path))
    ]
    if taken:
        lines = [f"  {image.id}: stored from {image.stored_path}, now {image.source.path}" for image in taken[:10]]
        remedy = "name the folder above the inputs, so that their ids differ"
        if taken[0].mosaic and len(taken[0].shape) == 3:  # a volume's id has its folder, as a file's does
            remedy = "give the earlier files too, since a mosaic is made anew from all of them"
        raise StoreError(
            f"{store} holds other files under the ids of {len(taken):,} of these images:\n"
            + "\n".join(lines)
            + f"\nUse another store, or {remedy}."
        )


def _move(image: Image) -> tuple[str, str]:
    old = str(image.stored_path).split("/")
    new = image.source.path.split("/")
    shared = len(os.path.commonprefix([old[::-1], new[::-1]]))
    return "/".join(old[: len(old) - shared]), "/".join(new[: len(new) - shared])
