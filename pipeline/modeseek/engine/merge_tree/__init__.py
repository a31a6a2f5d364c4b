"""The tree that joins neighbouring patches, the cheapest first."""
