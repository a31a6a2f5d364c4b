"""Many images of a store: the `Collection`, and its tables, summaries and overview."""
