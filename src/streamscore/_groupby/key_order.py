"""Sorts keys by the orders that their inputs declare, such as those of ordered categoricals."""

import graphlib
import heapq
import itertools
from collections.abc import Sequence

import numpy as np

from streamscore._conversion.arrays import Integers
from streamscore._groupby.hash_table import GroupHashTable


def sort_by_declared_orders(keys: Integers, orders: Sequence[Integers]) -> Integers:
    """Return the indices that sort the distinct `keys` consistently with each of `orders`.

    `keys` are in their default order, which breaks ties, and which is kept if `orders` contradict each other. A key
    that no order contains follows the others. The result does not depend on the sequence of `orders`.
    """
    hash_table = GroupHashTable(1)
    hash_table.get_or_insert_ids(orders[0] if len(orders) == 1 else _merge_orders(keys, orders))
    return hash_table.get_or_insert_ids(keys).argsort()


def _merge_orders(keys: Integers, orders: Sequence[Integers]) -> Integers:
    """Sort the elements of `orders` topologically. Return none of them if there is a cycle."""
    default_indices = {key: index for index, key in enumerate(keys.tolist())}
    sorter = graphlib.TopologicalSorter[int]()
    for order in orders:
        sorter.add(int(order[0]))
        for previous_key, key in itertools.pairwise(order.tolist()):
            sorter.add(key, previous_key)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return keys[:0]
    ready: list[tuple[int, int]] = []
    merged = []
    while sorter.is_active():
        for key in sorter.get_ready():
            heapq.heappush(ready, (default_indices.get(key, -1), key))
        merged.append(heapq.heappop(ready)[1])
        sorter.done(merged[-1])
    return np.array(merged, np.int64)
