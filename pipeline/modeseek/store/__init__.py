"""The Zarr layout, declared once; writing, committing and reading."""
