"""Figures, the report, and the napari plug-in."""
