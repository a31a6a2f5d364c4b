"""Plans the work, owns Dask and runs the reduction."""
