"""Fit a model to labelled examples."""
