"""The regions of one image: their table, the rows of their unions, and how they lie to each other."""
