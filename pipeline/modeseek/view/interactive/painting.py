"""What the user has painted, kept on disk stroke by stroke, outside the store."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import platformdirs

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.outputs import replacing
from modeseek.results.collections.collection import Collection
from modeseek.results.images.result import Result
from modeseek.view.interactive.source import marker_of

PaintedTask = Literal["instances", "classes"]
# "background" is scribbled where there is no object. "complete" is 1 where every object has been painted.
SheetKind = Literal["instances", "background", "complete", "classes"]
SHEET_KINDS: dict[PaintedTask, tuple[SheetKind, ...]] = {
    "instances": ("instances", "background", "complete"),
    "classes": ("classes",),
}
_SQUARE = 512
_MOST_WHOLE_SIDE = 4096
_CANVAS_SIDE = 2048


def canvas_around(y: float, x: float, shape: Shape) -> Box:
    """The part of an image that is painted at one time: all of it, or on a slide a square around a point."""
    if max(shape) <= _MOST_WHOLE_SIDE:
        return Box.of(shape)
    start = [
        max(0, min(round(centre) - _CANVAS_SIDE // 2, size - _CANVAS_SIDE))
        for centre, size in zip((y, x), shape, strict=True)
    ]
    return Box.at(start, _CANVAS_SIDE).overlap(Box.of(shape))


class Painting:
    """One image's labels. Only the squares that were painted are kept, so a slide costs no more than its strokes."""

    def __init__(self, folder: Path, result: Result) -> None:
        self.folder = folder
        self.result = result

    def squares(self, kind: SheetKind) -> Iterator[tuple[Box, Array]]:
        """Each square that has labels, in raster order."""
        corners = sorted(tuple(map(int, path.stem.split("_")[1:])) for path in self.folder.glob(f"{kind}_*.npz"))
        for corner in corners:
            square = self._square_at(corner)
            if (labels := self._load(kind, square)).any():
                yield square, labels

    def has_labels(self, task: PaintedTask) -> bool:
        return any(next(self.squares(kind), None) for kind in SHEET_KINDS[task])

    def first_canvas(self) -> Box | None:
        """Where painting goes on when the image is opened. None for a slide that has no labels."""
        shape = self.result.shape
        if max(shape) <= _MOST_WHOLE_SIDE:
            return Box.of(shape)
        squares = (square for task in SHEET_KINDS for square, _ in self.squares(task))
        return next((canvas_around(square.start[0], square.start[1], shape) for square in squares), None)

    def read(self, kind: SheetKind, box: Box) -> Array:
        labels = np.zeros(box.shape, np.uint32)
        for square, in_square, in_box in self._overlaps(box):
            labels[in_box] = self._load(kind, square)[in_square]
        return labels

    def write(self, kind: SheetKind, box: Box, labels: Array, changed: Array) -> None:
        """Write only the `changed` pixels, so that two windows on one image do not undo each other's strokes."""
        for square, in_square, in_box in self._overlaps(box):
            if not changed[in_box].any():
                continue
            kept = self._load(kind, square)
            np.copyto(kept[in_square], labels[in_box], casting="unsafe", where=changed[in_box])
            if not (self.folder / "id").exists():
                with replacing(self.folder / "id") as path:
                    path.write_bytes(str(self.result.id).encode())
            with replacing(self._path(kind, square)) as path, path.open("wb") as file:
                np.savez_compressed(file, labels=kept)
                file.flush()
                os.fsync(file.fileno())

    def _overlaps(self, box: Box) -> Iterator[tuple[Box, Any, Any]]:
        """Each square that meets a box, with the window that they share in the square and in the box."""
        for part in box.aligned(_SQUARE).tiles(_SQUARE):
            square = self._square_at(part.start)
            shared = square.overlap(box)
            yield square, shared.within(square).window, shared.within(box).window

    def _square_at(self, start: tuple[int, ...]) -> Box:
        return Box.at(start, _SQUARE).overlap(Box.of(self.result.shape))

    def _path(self, kind: SheetKind, square: Box) -> Path:
        return self.folder / f"{kind}_{square.start[0]}_{square.start[1]}.npz"

    def _load(self, kind: SheetKind, square: Box) -> Array:
        path = self._path(kind, square)
        if not path.exists():
            return np.zeros(square.shape, np.uint32)
        with np.load(path) as arrays:
            return arrays["labels"]


class Paintings:
    """The paintings of one store's images. They lie in the user's data folder, or in MODESEEK_PAINTED."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        root = os.environ.get("MODESEEK_PAINTED") or platformdirs.user_data_path("modeseek") / "painted"
        location = collection.store.location
        self.folder = Path(root) / _digest(os.path.realpath(location) if os.path.exists(location) else location)

    def of(self, result: Result) -> Painting:
        """Another image that comes to have this id gets a painting of its own, and the old one stays."""
        return Painting(self.folder / _digest(result.id, result.shape, marker_of(result).source.content), result)

    def with_labels(self, task: PaintedTask) -> list[Painting]:
        ids = sorted({path.read_bytes().decode() for path in self.folder.glob("*/id")})
        paintings = (self.of(self._collection[image_id]) for image_id in ids if image_id in self._collection)
        return [painting for painting in paintings if painting.has_labels(task)]


class Sheet:
    """One kind of labels within a box, in memory. Change `labels`, and then `save`."""

    def __init__(self, painting: Painting, kind: SheetKind, box: Box) -> None:
        self.labels = painting.read(kind, box)
        self._painting = painting
        self._kind = kind
        self._box = box
        self._saved = self.labels.copy()

    def save(self) -> None:
        changed = self.labels != self._saved
        if changed.any():
            self._painting.write(self._kind, self._box, self.labels, changed)
            self._saved = self.labels.copy()


def with_accepted(painted: Array, found: Array, task: PaintedTask) -> Array:
    """Add what a model found to what was painted, which stays as it is."""
    if task == "classes":
        return np.where(painted > 0, painted, found)
    # What is left of an object beside a painted one would be a false object.
    is_new = (found > 0) & ~np.isin(found, np.unique(found[painted > 0]))
    return np.where(is_new, found + painted.max(), painted)


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]
