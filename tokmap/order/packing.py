"""Best-fit decreasing bin packing, run over a histogram of lengths instead of item by item."""

from bisect import bisect_left, insort

import numpy as np

from tokmap.arrays import Int64s, edges, ranges


def pack(lengths: Int64s, capacity: int) -> tuple[Int64s, Int64s]:
    """Put items of lengths 1 to `capacity` into rows. Row `r` holds `items[bounds[r]:bounds[r + 1]]`."""
    narrow = np.min_scalar_type(capacity)  # numpy sorts 16-bit keys in linear time
    longest_first = (capacity - lengths).astype(narrow).argsort(kind="stable")
    sizes, counts = np.unique(lengths, return_counts=True)
    rows = _OpenRows(capacity)
    for length, count in zip(sizes[::-1].tolist(), counts[::-1].tolist(), strict=True):
        rows.place(length, count)
    firsts, runs, each = np.array(rows.placements, np.int64).reshape(-1, 3).T
    row_of = ranges(firsts, runs).repeat(each.repeat(runs))
    return longest_first[row_of.argsort(kind="stable")], edges(np.bincount(row_of))


class _OpenRows:
    """Open rows, kept as runs of consecutive rows with equal room."""

    def __init__(self, capacity: int) -> None:
        self.placements: list[tuple[int, int, int]] = []  # first row, number of rows, items put in each
        self._rooms = [capacity]  # sorted
        self._runs = {capacity: [(0, 2**62)]}  # room -> (first row, number of rows); empty rows never run out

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
            self.placements.append((first, used, each))
            self._add(room, first + used, rows - used)
            self._add(room - each * length, first, used)
            count -= used * each

    def _add(self, room: int, first: int, rows: int) -> None:
        if room and rows:
            if room not in self._runs:
                insort(self._rooms, room)
            self._runs.setdefault(room, []).append((first, rows))
