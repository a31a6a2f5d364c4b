"""TIFF, with the headers of OME, ImageJ, microscopes and slide scanners."""
