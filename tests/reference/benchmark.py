"""The BSDS500 measures, straight from their definitions, and greedy merging with no bookkeeping."""

from itertools import combinations

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist


def masks(labels):
    return [labels == label for label in np.unique(labels)]


def covering(labels, truth):
    return sum(t.mean() * max((t & r).sum() / (t | r).sum() for r in masks(labels)) for t in masks(truth))


def rand_index(labels, truth):
    agree = np.equal.outer(labels.ravel(), labels.ravel()) == np.equal.outer(truth.ravel(), truth.ravel())
    return agree[np.triu_indices(labels.size, 1)].mean()


def variation_of_information(labels, truth):
    def entropy(*parts):
        shares = np.unique(np.stack([part.ravel() for part in parts]), axis=1, return_counts=True)[1] / labels.size
        return -shares @ np.log2(shares)

    return 2 * entropy(labels, truth) - entropy(labels) - entropy(truth)


def n_matched(found, true, radius):
    near = csr_array(cdist(np.argwhere(found), np.argwhere(true)) <= radius)
    return np.count_nonzero(maximum_bipartite_matching(near) >= 0)


def greedy_merge(regions, borders, cost):
    """Merge the cheapest pair, pricing every border anew each time. Return the parents and the costs.

    `regions` are sums by node, `borders` are sums by frozenset of two nodes.
    """
    parent, costs, regions, borders = list(range(len(regions))), [], dict(enumerate(regions)), dict(borders)
    while borders:
        pairs = [frozenset(pair) for pair in combinations(regions, 2) if frozenset(pair) in borders]
        price, pair = min((cost(*(regions[node] for node in pair), borders[pair]), pair) for pair in pairs)
        new = len(parent)
        parent.append(new)
        costs.append(price)
        regions[new] = sum(regions.pop(node) for node in pair)
        del borders[pair]
        for node in pair:
            parent[node] = new
            for key in [key for key in borders if node in key]:
                moved = key - {node} | {new}
                borders[moved] = borders.get(moved, 0) + borders.pop(key)
    return parent, costs
