"""Runs of letters that documents share with queries, whatever their case, spacing and punctuation.

Here a text's *letters* are its letters and digits after NFKC and case folding, and a *run* is `length` of them in a
row. Wherever a run lies, it holds a whole *seed*: a shorter stretch that starts at a multiple of a stride. So only the
seeds of a document are looked up, and then the runs around those that some query has too.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from unicodedata import normalize

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tokmap.arrays import Bools, Int64s, edges, ranges
from tokmap.mapped.spans import groups
from tokmap.order.hashing import GOLDEN, Keys
from tokmap.readers.choosing.matching import Array, Found, Patterns, batches
from tokmap.readers.choosing.token_text import Texts

FEWEST_LETTERS = 20  # a shorter query would match by chance
_SEED = 24  # letters, at the most
_AT_ONCE = 1 << 22  # letters that are compared
# Each letter of the queries has a code, from 3 on.
_IGNORED, _OTHER, _BETWEEN_QUERIES = range(3)


def _folded(text: str) -> str:
    return normalize("NFKC", text).casefold()


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


@cache
def _is_letter() -> Bools:
    return np.char.isalnum(np.arange(0x110000, dtype="<u4").view("<U1"))


def letters(text: str) -> str:
    points = _code_points(_folded(text))
    return points[_is_letter()[points]].tobytes().decode("utf-32-le")


class SharedRuns:
    """Finds, for each text and query, the first run that they share. A query that is shorter must occur whole."""

    def __init__(self, queries: Sequence[str], length: int) -> None:
        """Takes the letters of each query."""
        sizes = np.array([*map(len, queries)])
        self.longest = min(length, int(sizes.max()))
        points = _code_points("".join("\0" + query for query in queries))
        alphabet = np.flatnonzero(np.bincount(points))
        self._codes = _is_letter().astype(np.min_scalar_type(len(alphabet) + 1))
        self._codes[alphabet] = _BETWEEN_QUERIES + np.arange(len(alphabet))
        coded, starts = self._codes[points], edges(sizes + 1)[:-1] + 1
        self._codes[0] = _IGNORED
        long, short = np.flatnonzero(sizes >= length), np.flatnonzero(sizes < length)
        self._finders: list[tuple[_Runs | Patterns, Int64s]] = []
        if len(long):
            self._finders.append((_Runs(coded, starts[long], sizes[long], length), long))
        if len(short):
            self._finders.append((Patterns([coded[starts[at] :][: sizes[at]] for at in short], coded), short))
        self._count = len(queries)

    def find(self, texts: Texts) -> tuple[Int64s, Int64s, Int64s]:
        """For each match the number of its text, its place in `texts.data`, and its query."""
        plain = [texts.text(number) for number in range(len(texts.starts))]
        folded = [*map(_folded, plain)]
        codes = self._codes.take(_code_points("\0".join(["", *folded, ""])))
        joints = edges([len(text) + 1 for text in folded])
        codes[joints] = _OTHER
        kept = np.flatnonzero(codes != _IGNORED)
        coded, joints = codes.take(kept), kept.searchsorted(joints)  # text `i` lies between joints `i` and `i + 1`
        found = [np.empty((2, 0), np.int64)]
        for finder, queries in self._finders:
            parts = finder.find(coded, joints) if isinstance(finder, _Runs) else [finder.find(coded)]
            found += [self._firsts(positions, queries[which], joints) for positions, which in parts]
        positions, queries = np.concatenate(found, axis=1)
        positions, queries = self._firsts(positions, queries, joints)
        numbers = joints.searchsorted(positions) - 1
        places = kept[positions] - kept[joints[numbers]] - 1  # which is right for ASCII
        for number, some in groups(numbers):
            if not plain[number].isascii():
                first, stop = joints[number] + 1, joints[number + 1]
                places[some] = _byte_places(plain[number], stop - first, positions[some] - first)
        return numbers, texts.starts[numbers] + places, queries

    def _firsts(self, positions: Int64s, queries: Int64s, joints: Int64s) -> Int64s:
        """Two rows: the least position for each text and query, and the query."""
        order = positions.argsort()
        pairs = joints.searchsorted(positions[order]) * self._count + queries[order]
        firsts = order[np.unique(pairs, return_index=True)[1]]
        return np.array([positions[firsts], queries[firsts]])


class _Runs:
    """Every run of some queries, sorted by a key: its hash, with the code of the letter before it in the low bits."""

    def __init__(self, coded: Array, starts: Int64s, sizes: Int64s, length: int) -> None:
        self._length, self._seed = length, min(_SEED, (length + 1) // 2)
        self._runs = sliding_window_view(coded, length)
        self._low_bits = np.uint64(2 ** int(coded.max()).bit_length() - 1)
        self._seeds = np.sort(_hashes(coded, ranges(starts, sizes - self._seed + 1), self._seed))
        self._shift = np.uint64(64 - min(len(self._seeds).bit_length() + 3, 28))
        self._may_be_seed = np.zeros(2 ** (64 - int(self._shift)), bool)
        self._may_be_seed[self._seeds >> self._shift] = True
        counts = sizes - length + 1
        places, queries = ranges(starts, counts), np.arange(len(starts)).repeat(counts)
        self._keys, kept = _distinct(self._keys_at(coded, places), queries)
        self._places, self._queries = places[kept], queries[kept]

    def _keys_at(self, coded: Array, places: Int64s) -> Keys:
        keys: Keys = _hashes(coded, places, self._length) & ~self._low_bits | coded[places - 1]
        return keys

    def find(self, coded: Array, joints: Int64s) -> Iterator[Found]:
        """Shared runs, among them the first for each text and query."""
        places = self._near_seeds(coded)
        keys, kept = _distinct(self._keys_at(coded, places), joints.searchsorted(places))
        # A query with the same letter before the run shares an earlier one too. Leaving those out makes a licence that
        # a thousand queries quote cost a thousand steps in each document, and not a thousand for each of its letters.
        starts = self._keys.searchsorted(keys & ~self._low_bits), self._keys.searchsorted(keys, "right")
        stops = self._keys.searchsorted(keys), self._keys.searchsorted(keys | self._low_bits, "right")
        firsts, places = np.concatenate(starts), np.tile(places[kept], 2)
        counts = np.concatenate(stops) - firsts
        for some in batches(counts * self._length, _AT_ONCE) if counts.any() else ():
            entries, positions = ranges(firsts[some], counts[some]), places[some].repeat(counts[some])
            is_same = (sliding_window_view(coded, self._length)[positions] == self._runs[self._places[entries]]).all(1)
            yield positions[is_same], self._queries[entries[is_same]]

    def _near_seeds(self, coded: Array) -> Int64s:
        """In order, the starts of the runs that hold a seed which some query has."""
        stride = self._length - self._seed + 1
        places = np.arange(0, len(coded) - self._seed + 1, stride)
        hashes = _hashes(coded, places, self._seed)
        passed = np.flatnonzero(self._may_be_seed[hashes >> self._shift])
        passed = passed[hashes[passed].argsort()]  # a search for keys in order keeps to memory that it has just read
        is_seed = self._seeds.take(self._seeds.searchsorted(hashes[passed]), mode="clip") == hashes[passed]
        starts: Int64s = (places[np.sort(passed[is_seed]), None] + np.arange(1 - stride, 1)).ravel()
        return starts[(starts > 0) & (starts + self._length <= len(coded))]


def _hashes(coded: Array, places: Int64s, count: int) -> Keys:
    """Of the `count` letters from each place on, taken eight bytes at a time."""
    padded = np.concatenate([coded.view(np.uint8), np.zeros(8, np.uint8)])
    size, hashes = count * coded.itemsize, np.zeros(len(places), np.uint64)
    for offset in range(0, size if len(places) else 0, 8):
        words = np.ndarray(len(coded) - count + 1, "<u8", padded, offset, (coded.itemsize,))[places]
        hashes += words if offset + 8 <= size else words & np.uint64(256 ** (size - offset) - 1)
        hashes *= np.uint64(GOLDEN)
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _distinct(keys: Keys, owners: Int64s) -> tuple[Keys, Int64s]:
    """The keys in order, each once for an owner, and where each first stood. The owners must be in order."""
    order = keys.argsort(kind="stable")
    keys, owners = keys[order], owners[order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])
    return keys[is_first], order[is_first]


def _byte_places(text: str, total: int, wanted: Int64s) -> Int64s:
    """Where in a text's UTF-8 the characters start that give these of its `total` letters."""
    points = _code_points(text)
    counts, wide = _is_letter().take(points).astype(np.int64), np.flatnonzero(points > 0x7F)
    distinct, which = np.unique(points[wide], return_inverse=True)
    counts[wide] = np.array([_count_letters(chr(point)) for point in distinct.tolist()])[which]
    if counts.sum() != total:  # up to three Hangul letters compose into one
        before = ((text[max(at - 2, 0) : at], text[at]) for at in wide.tolist())
        counts[wide] = [_count_letters(start + last) - _count_letters(start) for start, last in before]
    characters = counts.cumsum()[:-1].searchsorted(wanted, "right")
    return np.flatnonzero(np.frombuffer(text.encode(), np.uint8) & 0xC0 != 0x80)[characters]


@lru_cache(1 << 16)
def _count_letters(text: str) -> int:
    return sum(map(str.isalnum, _folded(text)))
