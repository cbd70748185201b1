"""Best-fit decreasing bin packing, run over a histogram of lengths instead of item by item.

Items are numbered from the longest to the shortest. The result never lists them, so its size depends on how many
lengths there are, and not on how many items. With rows of 10, five items of 6 and seven of 2 give:

    first row   rows   items in each   length        row     0        1        2        3       4
        0         5          1           6           items   0 5 6    1 7 8    2 9 10   3 11    4
        0         3          2           2
        3         1          1           2

Those three placements cut the rows into three groups that are alike: rows 0 to 2, row 3, and row 4.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Int64s, edges, ranges


class Packing(NamedTuple):
    """Rows, in groups whose rows take their items from the same placements."""

    group_rows: Int64s  # the first row of each group, then the number of rows
    group_placements: Int64s  # the first of each group's placements in the arrays below, then their number
    origins: Int64s  # row `r` gets the items from `origin + r * each` on
    each: Int64s  # the items that a placement puts in each row
    lengths: Int64s  # of those items

    def items(self, rows: Int64s) -> tuple[Int64s, Int64s, Int64s]:
        """The items of these rows end to end, their lengths, and where each row's begin among them."""
        groups = self.group_rows.searchsorted(rows, "right") - 1
        firsts = self.group_placements[groups]
        counts = self.group_placements[groups + 1] - firsts
        placements = ranges(firsts, counts)
        each = self.each[placements]
        items = ranges(self.origins[placements] + rows.repeat(counts) * each, each)
        return items, self.lengths[placements].repeat(each), edges(each)[edges(counts)]


def pack(histograms: Iterable[tuple[Int64s, Int64s]], capacity: int) -> Packing:
    """Pack sets of items, no two of which share a row. Rows and items are numbered on from one set to the next.

    A histogram has lengths from 1 to `capacity`, the longest first, and the number of items of each.
    """
    placements, rows_before = [np.empty((0, 4), np.int64)], 0
    for sizes, counts in histograms:
        open_rows = _OpenRows(capacity, rows_before)
        for length, count in zip(sizes.tolist(), counts.tolist(), strict=True):
            open_rows.place(length, count)
        placements.append(np.array(open_rows.placements, np.int64).reshape(-1, 4))
        rows_before = int(placements[-1][:, :2].sum(axis=1).max(initial=rows_before))
    firsts, rows, each, lengths = np.concatenate(placements).T
    origins = edges(rows * each)[:-1] - firsts * each
    group_rows = np.unique(np.concatenate([[0], firsts, firsts + rows]))
    first_groups = group_rows.searchsorted(firsts)
    spanned = group_rows.searchsorted(firsts + rows) - first_groups
    groups = ranges(first_groups, spanned)
    by_group = np.arange(len(firsts)).repeat(spanned)[groups.argsort(kind="stable")]
    return Packing(group_rows, edges(np.bincount(groups)), origins[by_group], each[by_group], lengths[by_group])


class _OpenRows:
    """Open rows, kept as runs of consecutive rows with equal room."""

    def __init__(self, capacity: int, first: int) -> None:
        self.placements: list[tuple[int, int, int, int]] = []  # first row, rows, items put in each, their length
        self._rooms = [capacity]  # sorted
        self._runs = {capacity: [(first, 2**62)]}  # room -> (first row, number of rows); empty rows never run out

    def place(self, length: int, count: int) -> None:
        while count:
            at = bisect_left(self._rooms, length)
            room = self._rooms[at]
            first, rows = self._runs[room].pop()
            if not self._runs[room]:
                del self._runs[room], self._rooms[at]
            # A row that was the tightest fit for one item is tighter still for the next.
            each = min(room // length, count)
            used = min(rows, count // each)
            self.placements.append((first, used, each, length))
            self._add(room, first + used, rows - used)
            self._add(room - each * length, first, used)
            count -= used * each

    def _add(self, room: int, first: int, rows: int) -> None:
        if room and rows:
            if room not in self._runs:
                insort(self._rooms, room)
            self._runs.setdefault(room, []).append((first, rows))
