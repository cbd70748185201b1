from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fuzz
from tokmap.order.packing import pack


def best_fit_decreasing(lengths, capacity):
    rooms = []
    for length in sorted(lengths, reverse=True):
        room = min((room for room in rooms if room >= length), default=None)
        if room is not None:
            rooms.remove(room)
        rooms.append((capacity if room is None else room) - length)
    return sorted(rooms)


@fuzz(150)
@given(st.integers(1, 300).flatmap(lambda top: st.tuples(st.just(top), st.lists(st.integers(1, top), max_size=80))))
def test_it_fills_rows_exactly_as_item_by_item_best_fit_does(case):
    capacity, lengths = case
    lengths = sorted(lengths, reverse=True)
    packing = pack([[side[::-1] for side in np.unique(np.array(lengths, np.int64), return_counts=True)]], capacity)
    items, given, bounds = packing.items(np.arange(packing.group_rows[-1]))
    assert given.tolist() == [lengths[item] for item in items]
    assert sorted(items.tolist()) == list(range(len(lengths)))
    rooms = [capacity - sum(lengths[item] for item in items[a:b]) for a, b in pairwise(bounds)]
    assert sorted(rooms) == best_fit_decreasing(lengths, capacity)


def test_sets_of_items_share_no_row_and_are_numbered_on():
    histograms = [([6, 2], [1, 1]), ([], []), ([7, 2], [2, 1])]
    packing = pack([np.array(histogram, np.int64) for histogram in histograms], 10)
    items, lengths, bounds = packing.items(np.arange(packing.group_rows[-1]))
    assert (items.tolist(), lengths.tolist(), bounds.tolist()) == ([0, 1, 2, 4, 3], [6, 2, 7, 2, 7], [0, 2, 4, 5])
