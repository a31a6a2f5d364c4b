"""True segmentations, and scores against them.

matching.py      which file is the truth of which image
truth.py         a truth of any kind, read by boxes, and the numbers of its classes; it builds on
  rasters.py     label images, masks and BSDS files
  masks.py       what their values stand for, and where they lie on an image by the map
  slices.py      whether all slices of a volume were labelled
  drawings.py    files of shapes: GeoJSON, and those read by
    programs.py  ImageJ, LabelMe and COCO
    layers.py    Shapefiles and GeoPackages
  features.py    the shapes, where they lie on an image, and which only say where the labelling was done
scores.py        scores of instances, classes and partitions, on plain arrays
scoring.py       those scores for each image of a store, pooled into an `Evaluation`
"""
