"""Arrays in, arrays out: numba kernels and their wrappers. No Dask, Zarr or image files."""
