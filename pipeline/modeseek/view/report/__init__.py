"""A static HTML report on a store: one file that opens from disk, with no network."""
