"""A made-up plate, and the settings of a whole assay on it."""

import numpy as np
import tifffile
import xarray as xr

import simulated

NUCLEI = {"model": "nuclei-fluorescent", "channels": ["DAPI"]}
SETS = {
    "nuclei": NUCLEI,
    "cells": {"seeds": "nuclei", "channels": ["actin"]},
    "cytoplasm": {"inside": "cells", "outside": "nuclei"},
    "ring": {"seeds": "nuclei", "distance": "2 um", "outside": "nuclei"},
    "foci": {"method": "spots", "channels": ["gH2AX"], "parent": "nuclei"},
}
ASSAY = {
    "input": {"pattern": "{well}.ome.tif"},
    "objects": SETS,
    "measures": {"ratio": "(nuclei.median_GFP - 100) / (cytoplasm.median_GFP - 100)"},
    "gates": {"positive": "ratio > 1.4"},
}


def write_field(path, image):
    metadata = {"axes": "CYX", "Channel": {"Name": simulated.CHANNELS}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, image, ome=True, metadata=metadata)


def write_plate(folder, shape=(230, 290)):
    fields = {
        well: simulated.cell_field(seed, shape, ratio=2.5, positive=share)
        for seed, (well, share) in enumerate([("A01", 0.2), ("A02", 0.8)])
    }
    for well, field in fields.items():
        write_field(folder / f"{well}.ome.tif", field.image)
    return fields


def as_array(image):
    coords = {"c": simulated.CHANNELS}
    return xr.DataArray(np.asarray(image), coords, ("c", "y", "x"))
