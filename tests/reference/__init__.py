"""Slow, literal versions of each method, in float64. They import nothing from the package."""
