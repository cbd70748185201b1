"""Every place where any of many patterns occurs in an array of ids or bytes, in a few passes of numpy."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Int64s, Tokens, edges, ranges, slices_within
from tokmap.mapped.reader import TokenReader
from tokmap.order.hashing import GOLDEN, Keys

Array = NDArray[Any]
Found = tuple[Int64s, Int64s]  # positions, and the pattern at each

_FEW = 3  # patterns, for which a comparison each is quicker than hashing
_SPREAD = 8  # bits of a hash beyond those that the patterns fill, so that few other words pass the table
_SINGLE = 6  # elements that are compared one at a time, which ends most candidates
_AT_ONCE = 1 << 21  # candidates or elements
_SAMPLES, _SAMPLE = 64, 1 << 10  # runs of tokens


class Patterns:
    """Some patterns to search arrays for. Each is looked for by its rarest part, and then compared whole."""

    def __init__(self, patterns: Sequence[Array], sample: Array) -> None:
        """`sample` is some of what will be searched. It decides only the speed."""
        self.lengths = np.array([len(pattern) for pattern in patterns], np.int64)
        self.longest = int(self.lengths.max())
        self._firsts = edges(self.lengths)[:-1]
        self._elements = np.concatenate(patterns).astype(sample.dtype)
        commonness = np.log1p(np.bincount(_narrow(sample), minlength=1 << 16))[_narrow(self._elements)]
        owners = np.arange(len(patterns)).repeat(self.lengths)
        # For each pattern, the offsets of its elements from the rarest on.
        self._by_rarity = np.lexsort((commonness, owners)) - self._firsts[owners]
        self._tables = [] if len(patterns) <= _FEW else list(self._word_tables(commonness))

    def _word_tables(self, commonness: Array) -> "Iterator[_WordTable]":
        full = 8 // _narrow(self._elements).itemsize  # elements in a word
        # A pattern of this length holds a whole aligned word wherever it lies, so only those need be looked at.
        is_long = self.lengths >= 2 * full - 1
        kinds = np.where(is_long, 0, np.minimum(self.lengths, full))
        sums = np.concatenate([[0], commonness.cumsum()])
        for kind in np.unique(kinds).tolist():
            width, stride, some = kind or full, 1 if kind else full, np.flatnonzero(kinds == kind)
            counts = self.lengths[some] - width + 1
            owners, offsets = some.repeat(counts), ranges(np.zeros_like(counts), counts)
            places, alignments = self._firsts[owners] + offsets, owners * stride + offsets % stride
            order = np.lexsort((sums[places + width] - sums[places], alignments))
            rarest = order[np.unique(alignments[order], return_index=True)[1]]
            words = _words(self._elements, width, 1)[places[rarest]]
            yield _WordTable(words, owners[rarest], offsets[rarest], width, stride)

    def find(self, data: Array) -> Found:
        found = [self._confirmed(data, *some) for some in self._candidates(data)]
        positions, patterns = np.concatenate([np.empty((2, 0), np.int64), *map(np.array, found)], axis=1)
        return positions, patterns

    def _candidates(self, data: Array) -> Iterator[Found]:
        for table in self._tables:
            yield from table.candidates(data)
        for pattern, first in enumerate(() if self._tables else self._firsts.tolist()):
            offset = self._by_rarity[first]
            if len(positions := np.flatnonzero(data == self._elements[first + offset])):
                yield positions - offset, np.full(len(positions), pattern)

    def _confirmed(self, data: Array, positions: Int64s, patterns: Int64s) -> Found:
        keep = (positions >= 0) & (positions + self.lengths[patterns] <= len(data))
        for rank in range(min(_SINGLE, self.longest)):
            positions, patterns = positions[keep], patterns[keep]
            if not len(positions):
                return positions, patterns
            firsts = self._firsts[patterns]
            offsets = self._by_rarity[firsts + np.minimum(rank, self.lengths[patterns] - 1)]
            keep = data[positions + offsets] == self._elements[firsts + offsets]
        long = np.flatnonzero(keep & (self.lengths[patterns] > _SINGLE))
        for some in slices_within(self.lengths[patterns[long]], _AT_ONCE):
            which = long[some]
            lengths = self.lengths[patterns[which]]
            ours = self._elements[ranges(self._firsts[patterns[which]], lengths)]
            keep[which] = np.logical_and.reduceat(data[ranges(positions[which], lengths)] == ours, edges(lengths)[:-1])
        return positions[keep], patterns[keep]


class _WordTable:
    """Words of `width` elements, each from a known offset of a pattern, to look for at every `stride`-th place."""

    def __init__(self, words: Keys, patterns: Int64s, offsets: Int64s, width: int, stride: int) -> None:
        order = words.argsort()
        self._words, self._patterns, self._offsets = words[order], patterns[order], offsets[order]
        self._width, self._stride = width, stride
        bits = min(len(words).bit_length() + _SPREAD, 22)  # so that the table stays in the processor's cache
        self._shift, self._is_known = np.uint64(64 - bits), np.zeros(1 << bits, bool)
        self._is_known[self._hashes(words)] = True

    def _hashes(self, words: Keys) -> Int64s:
        hashes = words * np.uint64(GOLDEN)
        hashes >>= self._shift
        return hashes.view(np.int64)

    def candidates(self, data: Array) -> Iterator[Found]:
        words = _words(data, self._width, self._stride)
        places = np.flatnonzero(self._is_known.take(self._hashes(words)))
        lows, highs = (self._words.searchsorted(words[places], side) for side in ("left", "right"))
        counts = highs - lows
        for some in slices_within(counts, _AT_ONCE):
            entries = ranges(lows[some], counts[some])
            yield places[some].repeat(counts[some]) * self._stride - self._offsets[entries], self._patterns[entries]


def sample_of(tokens: TokenReader) -> Tokens:
    """Runs of tokens from all over a cache that is not empty, to tell the rare from the common."""
    starts = np.linspace(0, max(tokens.num_tokens - _SAMPLE, 0), _SAMPLES).astype(np.int64)
    return tokens.gather(starts, min(_SAMPLE, tokens.num_tokens)).ravel()


def _narrow(data: Array) -> Array:
    """The low 16 bits tell ids apart well enough to look for them."""
    return data if data.itemsize <= 2 else data.astype(np.uint16)


def _words(data: Array, width: int, stride: int) -> Keys:
    """The `width` elements from every `stride`-th one on, as one number each."""
    narrow = _narrow(data)
    size, count = narrow.itemsize, max((len(data) - width) // stride + 1, 0)
    if width * size == 8:
        return np.ndarray(count, "<u8", narrow, strides=(stride * size,))
    padded = np.concatenate([narrow, np.zeros(8, narrow.dtype)])
    words: Keys = np.ndarray(count, "<u8", padded, strides=(stride * size,))
    return words & np.uint64(2 ** (8 * width * size) - 1)
