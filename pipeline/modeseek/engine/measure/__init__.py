"""Measurements of regions, and their agreement with a truth."""
