"""Greedy merging with lazy repricing, on dictionaries: no heap and no linked lists."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Border:
    number: int  # breaks ties between prices
    sums: np.ndarray
    price: float = np.nan


def lazy_merge(regions, ends, borders, cost, area_column, growth=1.1):
    """Merge until no border of finite price is left. Return each node's parent, and the price of each merge.

    `cost` takes the sums of two regions and of their border. A merged region keeps the number of its larger part.
    """
    regions = dict(enumerate(regions))
    between = {frozenset(pair): Border(number, borders[number]) for number, pair in enumerate(ends.tolist())}
    node_of = {region: region for region in regions}
    parent = list(regions)
    prices = []

    def area(region):
        return float(regions[region][area_column])

    def reprice(pairs):
        for pair in pairs:
            a, b = pair
            between[pair].price = cost(regions[a], regions[b], between[pair].sums)

    reprice(between)
    area_when_priced = {region: area(region) for region in regions}
    while between:
        cheapest = min(between, key=lambda pair: (between[pair].price, between[pair].number))
        price = between[cheapest].price
        if price == np.inf:
            break
        reprice([cheapest])
        if between[cheapest].price > price:
            continue

        kept, gone = sorted(cheapest, key=lambda region: (-area(region), region))
        node = len(parent)
        parent.append(node)
        parent[node_of[kept]] = node
        parent[node_of[gone]] = node
        node_of[kept] = node
        prices.append(price)

        regions[kept] = regions[kept] + regions.pop(gone)
        del between[cheapest]
        for pair in [pair for pair in between if gone in pair]:
            border = between.pop(pair)
            new_pair = (pair - {gone}) | {kept}
            if new_pair in between:
                between[new_pair].sums = between[new_pair].sums + border.sums
            else:
                between[new_pair] = border
            reprice([new_pair])

        if area(kept) > growth * area_when_priced[kept]:
            area_when_priced[kept] = area(kept)
            reprice([pair for pair in between if kept in pair])
    return parent, prices
