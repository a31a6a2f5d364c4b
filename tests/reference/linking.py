"""Linking by overlap, on whole arrays and one pair of objects at a time."""

from fractions import Fraction

import numpy as np


def link_along(frames, min_overlap):
    """Renumber a list of label arrays of any shape."""
    linked = []
    count = 0
    for frame in frames:
        labels = sorted(set(frame.ravel().tolist()) - {0})
        pairs = []
        for old in sorted(set(linked[-1].ravel().tolist()) - {0}) if linked else []:
            for new in labels:
                a, b = linked[-1] == old, frame == new
                shared = int((a & b).sum())
                if shared and shared >= min_overlap * min(a.sum(), b.sum()):
                    pairs.append((-Fraction(shared, int((a | b).sum())), old, new))
        number_of = {}
        for _, old, new in sorted(pairs):
            if new not in number_of and old not in number_of.values():
                number_of[new] = old
        renumbered = np.zeros_like(frame)
        for label in labels:
            if label not in number_of:
                count += 1
                number_of[label] = count
            renumbered[frame == label] = number_of[label]
        linked.append(renumbered)
    return np.array(linked)


def link(labels, min_overlap=0.25):
    """Link (t, z, y, x): the slices of each time, and then the volumes."""
    return link_along([link_along(volume, min_overlap) for volume in labels], min_overlap)
