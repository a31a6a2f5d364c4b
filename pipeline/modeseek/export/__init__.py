"""A store's results in the formats that other programs read.

`steps.py` has the steps of an export in order. A format is either a file for each image or stack, which `tasks.py`
lists, or tables of all images, which `tables.py` gathers and `table_formats.py` writes. A level of classes reaches
them through `class_maps.py`, which finds its connected pieces with `pieces.py`.
"""
