"""Mean-shift clustering of position and colour, at one scale and as a tree over scales."""
