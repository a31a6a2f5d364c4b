"""Track objects through time, from tables of centroids with any number of axes. `steps.py` has the steps in order."""

MAX_GAP = 3  # the good frames in a row in which an object may be missed, by default
