"""The planes of a z-stack or a time series, and the objects that are followed through them."""
