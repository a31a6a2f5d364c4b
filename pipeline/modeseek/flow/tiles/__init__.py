"""A large image as a graph of steps on tiles, which pass their data through scratch/.

A step that takes a tile does pixel work. One that does not sees graphs, bins or sums, and hands
each tile only its own part of a table. A `base` is a label image that levels are mapped from:
pre, patches, scale or fixed.
"""
