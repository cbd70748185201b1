"""Finding the runs of `length` letters that a text shares with any of many queries, without hashing every run.

Letters are small numbers here. Take `length` 50. A *seed* is the 24 letters from a multiple of 27 on, and wherever a
run of 50 lies, it holds a whole seed: the run of letters 30 to 79 holds the seed of 54 to 77. So only a text's seeds
are looked up, among all stretches of 24 letters in the queries. Around each seed that is found, the 27 runs that hold
it are looked up in turn, and then compared letter by letter.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tokmap.arrays import Int64s, hash_spans, ranges, slices_within
from tokmap.order.hashing import Keys
from tokmap.readers.choosing.matching import Array, Found

_SEED = 24  # letters, at the most
_AT_ONCE = 1 << 22  # letters that are compared


class RunTable:
    """Every run of some queries, sorted by a key: the run's hash, with the letter before it in the low bits."""

    def __init__(self, coded: Array, starts: Int64s, sizes: Int64s, length: int) -> None:
        """Query `i` is `sizes[i]` letters of `coded` from `starts[i]` on. The one before it is in no text."""
        self._length, self._seed = length, min(_SEED, (length + 1) // 2)
        self._runs = sliding_window_view(coded, length)
        self._low_bits = np.uint64(2 ** int(coded.max()).bit_length() - 1)

        self._seeds = np.sort(_hashes(coded, ranges(starts, sizes - self._seed + 1), self._seed))
        bits = min(len(self._seeds).bit_length() + 3, 28)
        self._shift = np.uint64(64 - bits)
        self._may_be_seed = np.zeros(1 << bits, bool)  # by a hash's high bits; it spares most searches of `_seeds`
        self._may_be_seed[self._seeds >> self._shift] = True

        counts = sizes - length + 1
        places, queries = ranges(starts, counts), np.arange(len(starts)).repeat(counts)
        self._keys, kept = _distinct(self._keys_at(coded, places), queries)
        self._places, self._queries = places[kept], queries[kept]

    def find(self, coded: Array, borders: Int64s) -> Iterator[Found]:
        """Shared runs, among them the first for each text and query. Each text lies between two `borders`."""
        places = self._around_seeds(coded)
        keys, kept = _distinct(self._keys_at(coded, places), borders.searchsorted(places))
        # A query that has the same letter before the run shares an earlier run too. So take the entries with the same
        # hash that sort before this key, and those that sort after it. A licence that a thousand queries quote then
        # costs a thousand steps in each document, and not a thousand for each of its letters.
        search = self._keys.searchsorted
        firsts = np.concatenate([search(keys & ~self._low_bits), search(keys, "right")])
        stops = np.concatenate([search(keys), search(keys | self._low_bits, "right")])
        places, counts = np.tile(places[kept], 2), stops - firsts
        if not counts.any():
            return
        runs = sliding_window_view(coded, self._length)
        for some in slices_within(counts * self._length, _AT_ONCE):
            entries, positions = ranges(firsts[some], counts[some]), places[some].repeat(counts[some])
            is_same = (runs[positions] == self._runs[self._places[entries]]).all(1)
            yield positions[is_same], self._queries[entries[is_same]]

    def _keys_at(self, coded: Array, places: Int64s) -> Keys:
        keys: Keys = (_hashes(coded, places, self._length) & ~self._low_bits) | coded[places - 1]
        return keys

    def _around_seeds(self, coded: Array) -> Int64s:
        """In order, the starts of the runs that hold a seed which some query has."""
        stride = self._length - self._seed + 1
        places = np.arange(0, len(coded) - self._seed + 1, stride)
        hashes = _hashes(coded, places, self._seed)
        passed = np.flatnonzero(self._may_be_seed[hashes >> self._shift])
        passed = passed[hashes[passed].argsort()]  # a search for keys in order keeps to memory that it has just read
        is_seed = self._seeds.take(self._seeds.searchsorted(hashes[passed]), mode="clip") == hashes[passed]
        seeds = places[np.sort(passed[is_seed])]
        starts: Int64s = (seeds[:, None] + np.arange(1 - stride, 1)).ravel()
        return starts[(starts > 0) & (starts + self._length <= len(coded))]


def _hashes(coded: Array, places: Int64s, count: int) -> Keys:
    """A hash of the `count` letters from each place on."""
    return hash_spans(coded.view(np.uint8), places * coded.itemsize, count * coded.itemsize)


def _distinct(keys: Keys, owners: Int64s) -> tuple[Keys, Int64s]:
    """The keys in order, each once for an owner, and where each first stood. The owners must be in order."""
    order = keys.argsort(kind="stable")
    keys, owners = keys[order], owners[order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])
    return keys[is_first], order[is_first]
