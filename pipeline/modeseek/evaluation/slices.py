"""How the objects of a volume's truth lie across its slices, since people often label only a few of those."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape

# Objects taper off towards an empty slice. If so much of their widest area is left, someone stopped labelling there.
_ABRUPT = 0.85
# That counts only for slices with this share of the fullest one's area, since a speck may end in any way.
_SUBSTANTIAL = 0.25
# Of the voxels of objects that have one beneath them, over this share differ if each slice was numbered by itself.
_RENUMBERED = 0.5


class Profile(NamedTuple):
    """Counts of a volume's voxels that are objects."""

    areas: tuple[Array, ...]  # by axis: in each section across that axis
    faces: Array  # by axis: where an object ends along it, not counting the volume's own faces
    n_stacked: int  # that have another in the slice before
    n_renumbered: int  # those whose other has a different number

    @classmethod
    def of(cls, shape: Shape, columns: Iterable[tuple[Box, Iterable[Array]]]) -> Self:
        """Count by boxes that span all slices. Each comes with its slices (y, x), in which the background is 0."""
        areas = tuple(np.zeros(length, np.int64) for length in shape)
        faces = np.zeros(3, np.int64)
        n_stacked = n_renumbered = 0
        for box, slices in columns:
            _, rows, across = box.window
            before = None
            for z, objects in enumerate(slices):
                is_object = objects != 0
                areas[0][z] += is_object.sum()
                areas[1][rows] += is_object.sum(axis=1)
                areas[2][across] += is_object.sum(axis=0)
                faces[1] += _count_faces(objects[:-1], objects[1:])
                faces[2] += _count_faces(objects[:, :-1], objects[:, 1:])
                if before is not None:
                    faces[0] += _count_faces(before, objects)
                    is_stacked = is_object & (before != 0)
                    n_stacked += int(is_stacked.sum())
                    n_renumbered += int((is_stacked & (before != objects)).sum())
                before = objects
        return cls(areas, faces, n_stacked, n_renumbered)

    @property
    def labelled_slices(self) -> list[int]:
        return np.flatnonzero(self.areas[0]).tolist()

    @property
    def skips_slices(self) -> bool:
        """Whether the objects stop short at an empty slice, which nobody has labelled then."""
        areas = self.areas[0]
        for (run,) in ndimage.find_objects(ndimage.label(areas > 0)[0]):
            ends = [areas[run.start]] * (run.start > 0) + [areas[run.stop - 1]] * (run.stop < areas.size)
            if max(ends, default=0) >= max(_ABRUPT * areas[run].max(), _SUBSTANTIAL * areas.max()):
                return True
        return False

    @property
    def is_numbered_by_slice(self) -> bool:
        """Whether an object has another number in each slice, so that only slices show it whole."""
        return self.n_renumbered > _RENUMBERED * self.n_stacked


def _count_faces(here: Array, there: Array) -> int:
    """Two objects that touch each have a face there."""
    differs = here != there
    return int(np.count_nonzero(here[differs]) + np.count_nonzero(there[differs]))
