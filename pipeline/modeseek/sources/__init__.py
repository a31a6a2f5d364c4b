"""Find input files, and read one image of them, or a window of it, with its mask and its facts.

From the user's arguments to pixels, each thing has one name:

`InputFile` (patterns.py)
    A file or a Zarr image that a run was asked for: its id, location and coordinates. It is not open, so it can
    be sent to a worker. `Found` holds them all, and counts the files that were passed over. discovery.py
    finds them. With input.pattern or a list, one may stand for several files, one for each channel. With
    input.mosaic, grouping.py makes one of all that are to be a mosaic, which are its members. With
    input.volumes it does the same for files that are the slices of one volume.
`ImageFile` (image_file.py)
    That file once it is open, together with its mask. It has planes.
`Series` (formats/series.py)
    One array of a file, as it is stored, with any number of axes. It is all that a format's reader gives. Most
    files have one; a TIFF whose pages differ has several.
`Plane` (planes.py)
    One 2-D image with its channels, not yet read: of a series, joined from several files', or a mosaic (mosaics.py).
    Each becomes one result.
`Picture` (core/picture.py)
    The pixels of a plane or of a window, in memory and upright, and which of them are valid. arrays.py makes one
    straight from a user's array.
`Facts` (core/description.py)
    What a file says beside its pixels: channel names, pixel size, georeference and calibration.

The modules here import those in formats/, and never the other way round.
"""
