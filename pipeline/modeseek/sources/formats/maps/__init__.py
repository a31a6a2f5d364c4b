"""Files with a place on the Earth, as GDAL reads them."""
