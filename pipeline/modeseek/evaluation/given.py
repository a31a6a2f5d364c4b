"""The user's own label images as a set of objects. They are paired with images, and understood, as truths are."""

import hashlib
import math
from collections.abc import Iterable, Sequence

import numpy as np

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.core.locations import filesystem, printable
from modeseek.core.names import split_plane
from modeseek.core.picture import MAX_PIXELS
from modeseek.evaluation.drawings import is_drawn
from modeseek.evaluation.masks import Mask
from modeseek.evaluation.matching import match_truths
from modeseek.evaluation.rasters import open_raster, require_aligned, scanned
from modeseek.evaluation.truth import Meaning, open_truth, refuse_shapes_on_volume
from modeseek.flow.parts import LabelFile

# By the number of axes. A mask is read whole for each block, and a volume has far more blocks than a plane of its size.
_MOST_UNNUMBERED = {2: MAX_PIXELS, 3: 2**27}


class GivenLabels:
    """The `LabelFiles` of a run."""

    def match(self, image_ids: Sequence[str], folder: str, inputs: Iterable[str]) -> dict[str, str | InputError]:
        try:
            matches = match_truths(image_ids, folder, set(inputs))
        except InputError as error:
            raise InputError(str(error).replace("--truth", "the setting labels")) from None
        lacking = f"no label image in {printable(folder)} has its name. Add one, or leave this image out"
        return {
            image_id: matches.truth_of.get(image_id) or InputError(f"{matches.ambiguous.get(image_id, lacking)}.")
            for image_id in image_ids
        }

    def identify(self, location: str, image_id: str, shape: Shape) -> LabelFile:
        """The digest of numbered labels is of their pixels, so that one plane of a stack can change alone."""
        refuse_shapes_on_volume(location, len(shape))
        digest = hashlib.sha256()
        if not is_drawn(location):
            with open_raster(location, shape, split_plane(image_id)[1]) as raster:
                mask = Mask(raster)
                n_numbers = sum(value > 0 for value in mask.areas)
                is_plain = not (raster.is_coloured or mask.is_soft)
                is_numbered = n_numbers != 1 and is_plain and mask.surrounding_value() == 0
                for box in raster.blocks:
                    digest.update(mask.values(box).tobytes())
            if is_numbered and raster.shape == shape:
                return LabelFile(location, digest.hexdigest(), is_numbered=True)
        else:
            digest.update(filesystem(location).cat_file(location))
        if math.prod(shape) > _MOST_UNNUMBERED[len(shape)]:
            raise InputError(f"{printable(location)} must have a number for each object, since the image is so large.")
        return LabelFile(location, digest.hexdigest(), is_numbered=False)

    def read(self, file: LabelFile, image_id: str, shape: Shape, facts: Facts, box: Box) -> Array:
        if file.is_numbered:
            with open_raster(file.location, shape, split_plane(image_id)[1]) as raster:
                require_aligned(raster, facts)
                labels = np.empty(box.shape, np.uint32)
                for part in scanned(box):
                    labels[part.within(box).window] = np.maximum(raster.values(part), 0)
            return labels
        # Only all of a mask or a drawing tells which number an object gets.
        with open_truth(file.location, Meaning(Kind.INSTANCES, None, {}), image_id, shape, facts) as truth:
            return truth.read().labels[box.window]
