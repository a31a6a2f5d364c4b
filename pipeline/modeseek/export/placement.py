"""Where an image's polygons go: onto its map, or into pixels."""

from typing import NamedTuple

import numpy as np

from modeseek.core.description import Description, Georeference
from modeseek.export.outlines import Outlines
from modeseek.results.georeference import completed
from modeseek.sources.formats.georeference import NO_TRANSFORM


class Placement(NamedTuple):
    transform: list[float]  # as in `Georeference`
    georeference: Georeference | None  # None if they are in pixels

    @classmethod
    def of(cls, description: Description, *, pixels: bool) -> "Placement":
        georeference = description.georeference
        if georeference and georeference.transform and not pixels:
            return cls(georeference.transform, georeference)
        down, across = description.downsample or (1, 1)  # QuPath counts pixels of the finest level
        return cls([across, 0, 0, 0, down, 0], None)

    def crs(self) -> str | None:
        """The coordinate system, by its code if it has one, and else as WKT."""
        if self.georeference is None:
            return None
        if self.georeference.epsg:
            return f"EPSG:{self.georeference.epsg}"
        return completed(self.georeference).wkt

    def apply(self, outlines: Outlines) -> Outlines:
        if self.transform == NO_TRANSFORM:
            return outlines
        a, b, c, d, e, f = self.transform
        x, y = outlines.vertices.T.astype(float)
        # No matrix product: its rounding may depend on the row, and neighbours must get the very same vertices.
        return outlines._replace(vertices=np.column_stack([a * x + b * y + c, d * x + e * y + f]))
