"""Named sets of objects: cells grown from seeds, spots, compartments and given labels, and their further measures."""
