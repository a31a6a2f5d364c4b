"""A store or one segmentation, opened for reading."""
