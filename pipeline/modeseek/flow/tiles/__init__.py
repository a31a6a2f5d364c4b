"""A large image as many blocks on Dask. The engine's stages are the same; their slots go through scratch/."""
