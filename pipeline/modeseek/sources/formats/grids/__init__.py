"""Arrays with named dimensions: DataArrays, NetCDF and Zarr."""
