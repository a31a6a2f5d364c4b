"""The Dask cluster of a run: start it, check it, and feed it tasks."""
