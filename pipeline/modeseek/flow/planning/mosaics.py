"""What a run says of mosaics: that one would help, and that the store has the same files in another."""

import logging
from collections.abc import Sequence

from modeseek.config import Config
from modeseek.config.levels import Kind
from modeseek.config.settings import levels_of_kind
from modeseek.core.errors import some
from modeseek.flow.planning.survey import Image
from modeseek.sources.footprints import has_neighbours
from modeseek.store.root import Store, walk_markers

log = logging.getLogger("modeseek")


def offer_mosaic(images: Sequence[Image], config: Config) -> None:
    """A class depends on a pixel's surroundings, which end at the edge of its image."""
    has_classes = bool(levels_of_kind(config, Kind.CLASSES))
    if config.input.mosaic or not has_classes or not any(image.needs_work for image in images):
        return
    if has_neighbours(image.footprint for image in images if image.footprint):
        log.warning(
            "Some of these scenes adjoin, and their classes may not meet at the seams. "
            "To classify them as one image, use a new store and --mosaic (input.mosaic = true)."
        )


def warn_of_regrouping(images: Sequence[Image], store: Store | None) -> None:
    """Other coordinates give a mosaic another id. The old result stays, and would be counted beside the new."""
    files = {file for image in images if image.mosaic and image.state == "new" for file in image.source.files}
    if store is None or not files:
        return
    others = walk_markers(store.image_folder(""), {image.id for image in images}, packed=store.header.is_packed)
    planes = {image.suffix for image in images}
    earlier = [name for name, marker in others if marker and marker.plane in planes and marker.source.files & files]
    if earlier:
        log.warning(
            f"{store.location} has some of these files in {some(earlier)} already, so their ground would count twice. "
            "To drop the earlier results, run all inputs with --overwrite."
        )
