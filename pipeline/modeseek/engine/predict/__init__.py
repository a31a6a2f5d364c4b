"""Apply a learned model: to pixels, to the borders between regions, and to regions."""
