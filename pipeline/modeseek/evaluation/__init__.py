"""Scores against true segmentations."""
