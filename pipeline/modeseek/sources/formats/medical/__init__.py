"""NIfTI and DICOM, whose libraries come with the `medical` extra."""
