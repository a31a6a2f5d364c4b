"""The type, colours and names of a raster of classes, in the forms that GDAL reads."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import escape

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.class_colours import class_colour

_BACKGROUND_COLOUR = (255, 255, 255)
_NOT_IN_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
# The columns of the attribute table, with GDAL's codes for their type (GFT_*) and their use (GFU_*).
_FIELDS = {"Value": (0, 5), "Class": (2, 2), "Red": (0, 6), "Green": (0, 7), "Blue": (0, 8)}


def side_car_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.aux.xml")


class Legend(NamedTuple):
    names: dict[int, str]  # of every class, in order. 0 is there if it is a background
    dtype: np.dtype[Any]
    no_data: int

    @classmethod
    def of(cls, numbers: Iterable[int], given_names: Mapping[int, str]) -> Self:
        """Take the smallest type. No-data is 0, or if that is a background, the type's greatest free value."""
        usual = {number: f"Class {number}" if number else "Background" for number in sorted(numbers)}
        names = {number: _NOT_IN_XML.sub(" ", given_names.get(number, name)) for number, name in usual.items()}
        if 0 not in names:
            return cls(names, np.min_scalar_type(max(names)), 0)
        dtype = np.min_scalar_type(max(*names, len(names)))  # so that one value is free
        no_data = next(value for value in range(np.iinfo(dtype).max, 0, -1) if value not in names)
        return cls(names, dtype, no_data)

    def colour_map(self) -> Array | None:
        """Give TIFF's table (3, value) of 16-bit colours. Only types of up to 16 bits can have one."""
        if self.dtype.itemsize > 2:
            return None
        table = np.zeros((3, np.iinfo(self.dtype).max + 1), np.uint16)
        for number in self.names:
            table[:, number] = np.multiply(_colour(number), 257)
        return table

    def metadata(self) -> bytes:
        """Give GDAL's tag of a TIFF. Its attribute table is read from GDAL 3.12 on, and its other items by all."""
        root = Element("GDALMetadata")
        for number, name in self.names.items():
            # GDAL undoes the escapes of an item twice.
            SubElement(root, "Item", name=f"CLASS_{number}", sample="0").text = escape(name)
        SubElement(root, "Item", name="DEFAULT_RASTER_ATTRIBUTE_TABLE", sample="0", role="rat").append(self._table())
        return tostring(root, "utf-8")

    def side_car(self) -> bytes:
        """Give the .aux.xml, which is the only place for category names, and for an earlier GDAL's table."""
        root = Element("PAMDataset")
        band = SubElement(root, "PAMRasterBand", band="1")
        if self.dtype.itemsize <= 2:  # the list has an entry for every value up to the greatest
            categories = SubElement(band, "CategoryNames")
            for number in range(max(self.names) + 1):
                SubElement(categories, "Category").text = self.names.get(number)
        band.append(self._table())
        return tostring(root, "utf-8")

    def _table(self) -> Element:
        table = Element("GDALRasterAttributeTable", tableType="thematic")
        for index, (heading, codes) in enumerate(_FIELDS.items()):
            field = SubElement(table, "FieldDefn", index=str(index))
            for tag, value in zip(("Name", "Type", "Usage"), (heading, *codes), strict=True):
                SubElement(field, tag).text = str(value)
        for index, (number, name) in enumerate(self.names.items()):
            row = SubElement(table, "Row", index=str(index))
            for value in (number, name, *_colour(number)):
                SubElement(row, "F").text = str(value)
        return table


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in class_colour(number)) if number else _BACKGROUND_COLOUR
