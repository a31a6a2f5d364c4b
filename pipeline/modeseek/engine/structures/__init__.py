"""Data structures that several methods share: union-find, heap, region graph and hierarchy."""
