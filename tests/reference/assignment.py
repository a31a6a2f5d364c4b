"""The best choice of events, and the chance of each, by trying every subset."""

import math
from itertools import combinations


def choices(events):
    """Every set of events, given as (tracks, objects, gain), in which no track or object is used twice."""
    for count in range(len(events) + 1):
        for chosen in combinations(events, count):
            tracks = [track for event in chosen for track in event[0]]
            objects = [each for event in chosen for each in event[1]]
            if len(set(tracks)) == len(tracks) and len(set(objects)) == len(objects):
                yield chosen


def gain(chosen):
    return sum(event[2] for event in chosen)


def best_gain(events):
    return max(map(gain, choices(events)))


def chances(events):
    weighted = [(chosen, math.exp(gain(chosen))) for chosen in choices(events)]
    total = sum(weight for _, weight in weighted)
    return [sum(weight for chosen, weight in weighted if event in chosen) / total for event in events]
